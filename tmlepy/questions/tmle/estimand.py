"""The means under some rules. Among the treated (chapter 8 and A.13), the TMLE targets g too."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from tmlepy.arrays import Flags, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import LINEAR_ADJUSTMENTS, Estimator
from tmlepy.core.data import Data
from tmlepy.core.estimand import Staged, averages
from tmlepy.core.estimators import MeanEstimate
from tmlepy.core.fluctuation import FLUCTUATIONS, Part, Submodel, fluctuate
from tmlepy.core.intervention import InOverlap, Intervention
from tmlepy.core.nuisance import OUTCOME, TREATMENT, Nuisance, usual_nuisances
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.support import Gap
from tmlepy.core.truncation import SMALLEST_PROBABILITY
from tmlepy.core.variance import Solved, predicted, textbook
from tmlepy.questions.tmle.collaborative import collaborate
from tmlepy.questions.tmle.comparators import ANCOVA, COMPARATORS
from tmlepy.record import record

MOST_ROUNDS = 50


@record
class Means(Staged):
    """The mean under each intervention. Each of `pairs` holds the two means of a difference."""

    fluctuations = tuple(FLUCTUATIONS)
    self_contained = True

    interventions: Sequence[Intervention]
    pairs: Sequence[tuple[int, int]]
    estimators: Sequence[str] = ()

    def followers(self, data: Data) -> list[Flags]:
        return [one.followers(data) for one in self.interventions]

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        groups = (one.population for one in self.interventions if one.population is not None)
        support = analysis.arm_support([*{rows.tobytes(): rows for rows in groups}.values()])
        return [one.gaps(support) for one in self.interventions]

    def take(self, rows: Ints) -> Means:
        return replace(self, interventions=[one.take(rows) for one in self.interventions])

    def nuisances(self, data: Data) -> dict[str, Nuisance]:
        usual = usual_nuisances(data)
        return usual | {ANCOVA: usual[OUTCOME]}

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        roles = (ANCOVA,) if estimator.name in LINEAR_ADJUSTMENTS else super().roles(estimator)
        return (*roles, *[TREATMENT] * isinstance(self.interventions[0], InOverlap))

    def means(self, nuisances: BoundedFits) -> list[MeanOutcome]:
        return [one.mean(nuisances) for one in self.interventions]

    def solve(
        self,
        estimator: Estimator,
        means: Sequence[MeanOutcome],
        nuisances: BoundedFits,
        analysis: Analysis,
    ) -> Solved:
        variance = analysis.variance_of(estimator)
        if comparator := COMPARATORS.get(estimator.name):
            return Solved.join([comparator(one, nuisances, variance) for one in self.interventions])
        if estimator.kind.searches:
            return collaborate(estimator, self.interventions, self.pairs, nuisances, analysis)
        if estimator.kind.targets and self.interventions[0].among is not None:
            groups, _, rested = target_q_and_g(estimator, nuisances, self.interventions, self.pairs)
            solved = averages(groups, nuisances, variance)
            return replace(solved, converged=solved.converged and rested)
        return averages(estimator.each(means), nuisances, variance)


def target_q_and_g(
    estimator: Estimator,
    nuisances: BoundedFits,
    interventions: Sequence[Intervention],
    pairs: Sequence[tuple[int, int]],
) -> tuple[list[list[MeanEstimate]], BoundedFits, bool]:
    """Fluctuate Q along H, and logit g along the effect B(W) less its mean, until both rest."""
    data, among = nuisances.data, interventions[0].among
    assert among is not None
    member, sampling = data.assigned[among].astype(float), data.sampling
    inside = [1 if one.population is None else one.population for one in interventions]
    sizes = np.array([sampling.mean(member * inside[one]) for one, _ in pairs])
    for _ in range(MOST_ROUNDS):
        groups, fit = (
            [*estimator.each([one.mean(nuisances) for one in interventions])],
            nuisances.fits[TREATMENT],
        )
        if fit.known or not pairs:
            return groups, nuisances, True
        # Each row's targeted prediction less the mean, whichever arm the row received.
        own = [
            (predicted(one) - one.value) * rows
            for one, rows in zip(chain(*groups), inside, strict=True)
        ]
        covariates = np.array([own[one] - own[other] for one, other in pairs])
        g = np.clip(fit.values[[among]], SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        # Stop once the score is negligible beside the standard error. Going on would move g
        # along the noise that targeting leaves in a constant B.
        deviations = textbook(groups).deviations
        errors = [np.linalg.norm(deviations[one] - deviations[other]) for one, other in pairs]
        score = sampling.mean(covariates * (member - g))
        if (np.abs(score) <= np.array(errors) * sizes / np.log(sampling.n_rows)).all():
            return groups, nuisances, True
        g = fluctuate(
            [Part(member, g, covariates[:, None], np.ones(g.shape))], sampling, Submodel()
        )[0].targeted
        values = np.concatenate([1 - g, g] if among else [g, 1 - g])
        nuisances = replace(
            nuisances, fits={**nuisances.fits, TREATMENT: replace(fit, values=values)}
        )
    return groups, nuisances, False
