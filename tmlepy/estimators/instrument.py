"""An instrument's effects on the outcome and on the treatment (A.14), whose ratio is reported."""

from collections.abc import Mapping
from dataclasses import replace

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.estimands import Estimand
from tmlepy.estimators.expansion import Expansion
from tmlepy.estimators.learning import OUTCOME, TREATMENT, CrossFitting, Model, View
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits
from tmlepy.estimators.sample import Sample
from tmlepy.estimators.targets import Target
from tmlepy.estimators.two_steps import learn_in_two_steps, nested_role, two_step_mean
from tmlepy.parallel import Resources
from tmlepy.record import record

# The regression of the treatment on the instrument and the covariates.
UPTAKE = "uptake"


@record
class Instrument(Estimand):
    """The mean outcome under each level of the instrument, and then the mean treatment.

    The arms are the instrument's levels. Where outcomes are `missing`, that may depend on the
    treatment taken, so the outcome's means take two steps.
    """

    of_outcome = self_contained = False

    treatment: Floats
    binary: bool
    n_levels: int
    missing: bool

    def take(self, rows: Ints) -> Instrument:
        return replace(self, treatment=self.treatment[rows])

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        roles = estimator.kind.roles
        return (
            (*roles, UPTAKE, *map(nested_role, range(self.n_levels))) if OUTCOME in roles else roles
        )

    def followers(self, sample: Sample) -> list[Flags]:
        return [*(sample.received > 0), *sample.assigned]

    def learn(
        self, sample: Sample, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        views = {UPTAKE: View(sample.with_outcome(self.treatment, self.binary), OUTCOME)}
        return learn_in_two_steps(sample, models, plan, resources, views)

    def means(self, estimator: Estimator, nuisances: Nuisances) -> list[Expansion]:
        levels = range(self.n_levels)
        targets = [Target.static(level) for level in levels]
        if self.missing and estimator.name != "unadjusted":
            outcomes = [two_step_mean(estimator, nuisances, level, level) for level in levels]
        else:
            outcomes = estimator.means(nuisances, targets)
        sample = nuisances.sample.with_outcome(self.treatment, self.binary)
        uptake = nuisances.view({OUTCOME: UPTAKE, TREATMENT: TREATMENT}, sample)
        return outcomes + estimator.means(uptake, targets)
