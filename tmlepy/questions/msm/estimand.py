"""A working model's coefficients, as an estimand."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from tmlepy.arrays import Flags, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.data import Data
from tmlepy.core.estimand import Estimand
from tmlepy.core.intervention import Intervention
from tmlepy.core.knots import AtKnots
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.support import Following, Gap, Support
from tmlepy.core.variance import Solved
from tmlepy.core.working_model import Projection
from tmlepy.record import record

# Support is searched for in so many groups of doses.
GROUPS = 5


@record
class Coefficients(Estimand):
    """The projection of the means under each arm (section 9.6)."""

    of_outcome, self_contained = False, True

    projection: Projection

    def followers(self, data: Data) -> list[Flags]:
        ((x, h, _),) = self.projection.cells
        return list(((x != 0) & (h * data.received > 0)).any(axis=1))

    def take(self, rows: Ints) -> Coefficients:
        return Coefficients(self.projection.take(rows))

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        data, of_arms = analysis.data, analysis.arm_support().moved
        return self.projection.gaps([of_arms], self.outcomes(data), data.sampling)

    def truncated(self, nuisances: BoundedFits) -> Flags:
        return (nuisances.truncated & (self.projection.cells[0].h != 0)).any(axis=0)

    def estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        data, rows = nuisances.data, self.truncated(nuisances)
        chosen = [(one, analysis.variance_of(one)) for one in estimators]
        means = [Intervention.static(arm).mean(nuisances) for arm in range(data.n_arms)]
        found = self.projection.estimate(chosen, lambda _: means, data.sampling)
        return [
            replace(own, truncated=rows, predicted=own.predicted if one.kind.targets else None)
            for one, own in zip(estimators, found, strict=True)
        ]


@record
class DoseCoefficients(AtKnots):
    """The projection of the means at the knots. A row counts toward the two knots beside it."""

    of_outcome = False

    projection: Projection

    def followers(self, data: Data) -> list[Flags]:
        return [data.observed] * len(self.projection.cells[0].x)

    def take(self, rows: Ints) -> Self:
        return replace(AtKnots.take(self, rows), projection=self.projection.take(rows))

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        """Only holes count, since a working model smooths over thin ends."""
        data, edges = analysis.data, np.quantile(self.dose, np.arange(1, GROUPS) / GROUPS)
        support, group = Support(analysis.covariates, data.sampling), edges.searchsorted(self.dose)
        each = [support.gaps(Following(data.observed & (group == k))) for k in range(GROUPS)]
        holes = [[gap for gap in each[k] if gap.sharp] for k in edges.searchsorted(self.knots)]
        return self.projection.gaps([holes], self.outcomes(data), data.sampling)

    def estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        weighting, sampling = self.weighting(nuisances), nuisances.data.sampling
        # Each knot counts by the weights that fell to it, or a thin tail that happens to lack its
        # heavy rows would have its Q corrected only in part.
        sizes = sampling.mean(self.shares * weighting.values * nuisances.data.observed)[:, None]
        weighted = replace(self.projection, cells=[self.projection.cells[0]._replace(h=sizes)])
        means = [
            MeanOutcome([weighting.stage(line, factor)], sampling, weighting)
            for line, factor in enumerate(self.shares / np.maximum(sizes, 1e-100), 1)
        ]
        solved = []
        for one in estimators:
            projection = weighted if one.kind.uses_g else self.projection
            solved += projection.estimate(
                [(one, analysis.variance_of(one))], lambda _: means, sampling
            )
        return [replace(one, truncated=weighting.truncated(), predicted=None) for one in solved]
