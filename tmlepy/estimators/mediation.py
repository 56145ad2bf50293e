"""Natural and controlled direct effects, and chapter 8's direct effect among the exposed."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Flags, Ints
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.estimands import Estimand, Means
from tmlepy.estimators.expansion import Expansion
from tmlepy.estimators.learning import (
    CENSORING,
    OUTCOME,
    SECOND_TREATMENT,
    TREATMENT,
    CrossFitting,
    Model,
    View,
)
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits
from tmlepy.estimators.sample import Sample
from tmlepy.estimators.targets import Target
from tmlepy.estimators.two_steps import (
    ODDS,
    given_later,
    learn_in_two_steps,
    nested_role,
    two_step_mean,
)
from tmlepy.parallel import Resources
from tmlepy.record import record

MEDIATOR = "mediator"
# The treatment and the binary mediator in each of their four joint arms.
ARM_OF, LEVEL_OF = np.array([[0], [0], [1], [1]]), np.array([[0], [1], [0], [1]])


@record
class Mediation(Estimand):
    """In order: the means under the `reference`, under the other arm, and under the other arm
    with the reference's mediators; the first two again, for the exposed with their own mediators;
    and, given a binary `mediator`, the four means with it set.
    """

    self_contained = False

    reference: int
    mediator: Ints | None

    @property
    def _order(self) -> tuple[int, int]:
        return self.reference, 1 - self.reference

    def take(self, rows: Ints) -> Mediation:
        return replace(self, mediator=None if self.mediator is None else self.mediator[rows])

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        roles = estimator.kind.roles
        nested = (nested_role(0), nested_role(1)) * (OUTCOME in roles)
        return (*roles, *nested, *(ODDS, MEDIATOR) * (TREATMENT in roles))

    def _joint(self, sample: Sample) -> Sample:
        assert self.mediator is not None
        return replace(sample, arm=2 * sample.arm + self.mediator, n_arms=4)

    def followers(self, sample: Sample) -> list[Flags]:
        base, other = self._order
        rows = sample.received[[base, other, other, base, other]]
        return [*(rows > 0), *(() if self.mediator is None else self._joint(sample).received > 0)]

    def learn(
        self, sample: Sample, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        views = {ODDS: View(sample, TREATMENT)}
        if self.mediator is not None:
            views[MEDIATOR] = View(sample.with_outcome(self.mediator.astype(float), True), OUTCOME)
            views |= {role: View(self._joint(sample), role) for role in (OUTCOME, CENSORING)}
        return learn_in_two_steps(sample, models, plan, resources, views, self._at_own_mediator)

    def _at_own_mediator(self, fits: Fits) -> Fits:
        if self.mediator is not None:
            # One fit serves both: at each joint arm, and at each row's own mediator.
            for role in {OUTCOME, CENSORING} & fits.keys():
                fits[f"joint {role}"] = fits[role]
                fits[role] = fits[role].select(np.array([[0], [2]]) + self.mediator)
        return fits

    def means(self, estimator: Estimator, nuisances: Nuisances) -> list[Expansion]:
        base, other = self._order
        pairs = (base, base), (other, other), (other, base)
        means = [two_step_mean(estimator, nuisances, *pair) for pair in pairs]
        exposed = Means(
            [replace(Target.static(arm), among=other) for arm in (base, other)], [(1, 0)]
        )
        means += exposed.means(estimator, given_later(nuisances))
        if self.mediator is None:
            return means
        joint = nuisances.view(
            {role: f"joint {role}" for role in (OUTCOME, CENSORING)}, self._joint(nuisances.sample)
        )
        if MEDIATOR in nuisances.fits:
            weighting = {
                TREATMENT: nuisances.fits[TREATMENT].select(ARM_OF),
                SECOND_TREATMENT: nuisances.fits[MEDIATOR].select(ARM_OF, complement=LEVEL_OF == 0),
            }
            joint = replace(joint, fits={**joint.fits, **weighting})
        return means + estimator.means(joint, [Target.static(arm) for arm in range(4)])
