"""One estimator of a treatment over time: from its regressions or weights to coefficients."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.designs.sampling import Sampling
from tmlepy.estimators.longitudinal.errors import first_order_error
from tmlepy.estimators.longitudinal.estimand import Regimes
from tmlepy.estimators.longitudinal.iptw import error_of_weighting, weighted_counts
from tmlepy.estimators.longitudinal.mechanism import REDUCED
from tmlepy.estimators.longitudinal.panel import final
from tmlepy.estimators.longitudinal.projection import Cells, Counts, Projection, Solution
from tmlepy.estimators.longitudinal.regressions import Regressions, Stage
from tmlepy.estimators.longitudinal.weights import Weights
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.record import record


class Sums(NamedTuple):
    """What is kept of some cells' regressions, which may be too large to keep themselves.

    By regime and person: the `predicted` outcome at the start, and the same once `corrected` as
    the estimator does. `errors` is what the residuals add to each of the equations.
    """

    predicted: Floats
    corrected: Floats
    errors: Floats | float


class Solved(NamedTuple):
    """A projection's coefficients, with their influence curves unless there is no variance."""

    values: Floats
    curves: Floats | None


@record
class Run:
    """An estimator with its fitted chances. `variance` is None where it has no interval."""

    estimand: Regimes
    name: str
    nuisances: Nuisances
    variance: str | None

    @cached_property
    def regimes(self) -> list[Weights]:
        numbers = range(len(self.estimand.regimes))
        return [self.estimand.weights(number, self.nuisances) for number in numbers]

    @property
    def chain(self) -> object:
        """Estimators with the same chain have the same regressions; None stands for none."""
        if self.name in ("iptw", "unadjusted"):
            return None
        targeting = self.name == "tmle", self.name == "tmle" and self.nuisances.truncation
        return targeting, self.nuisances.clip, REDUCED.keys().isdisjoint(self.nuisances.fits)

    @property
    def _sampling(self) -> Sampling:
        return self.nuisances.sample.sampling

    def bases(self, projection: Projection) -> list[Floats]:
        """For each of the cells, the weight of its risks in the projection's equations."""
        if not projection.hazard:
            return [cells.x for cells in projection.cells]
        # Only the direction of the update needs these fitted hazards.
        counts = weighted_counts(self.estimand, projection, self.regimes)
        return projection.bases(projection.solve(counts, self._sampling).fitted)

    def regress(self, regressions: Regressions, cells: Cells, basis: Floats) -> list[list[Stage]]:
        return replace(regressions, margin=self.nuisances.clip).backward(
            [self.regimes[regime] for regime in cells.regimes],
            self.estimand.span(cells),
            basis if self.name == "tmle" else None,
            cells.h,
        )

    def sums(self, cells: Cells, basis: Floats, stages: list[list[Stage]]) -> Sums:
        low, width = self.estimand.scale
        regimes, people = [self.regimes[r] for r in cells.regimes], self._sampling.n_rows
        predicted = low + width * np.array([final([own[0].mean], people) for own in stages])
        textbook = self.variance == "ic" and self.name != "gcomp"
        residuals = np.zeros(predicted.shape)
        if self.name == "aiptw" or textbook:
            for total, own, weights in zip(residuals, stages, regimes, strict=True):
                for stage, line in zip(own, weights.values, strict=False):
                    total[: len(line)] += width * line * stage.residual
        errors: Floats | float = 0.0
        if textbook:
            errors = (basis * cells.h * residuals).sum(axis=1)
        elif self.variance:
            repair = self.variance == "calibrated"
            errors = width * first_order_error(
                self.name, stages, regimes, basis, cells.h, self._sampling, repair
            )
        return Sums(predicted, predicted + residuals if self.name == "aiptw" else predicted, errors)

    def from_regressions(self, projection: Projection, sums: Sequence[Sums]) -> Solved:
        predicted, corrected, errors = zip(*sums, strict=True)
        solution = projection.solve(projection.counts(corrected), self._sampling)
        return self._solved(projection, projection.counts(predicted), solution, sum(errors))

    def from_weights(self, projection: Projection) -> Solved:
        counts = weighted_counts(self.estimand, projection, self.regimes)
        # As in R's ltmle, the textbook curve takes the weights to average one.
        nominal = self.name == "iptw" and self.variance == "ic" and not projection.hazard
        solution = projection.solve(counts, self._sampling, nominal)
        errors: Floats | float = 0.0
        if self.variance == "calibrated":
            errors = error_of_weighting(
                self.estimand, projection, self.regimes, counts, solution, self._sampling
            )
        return self._solved(projection, counts, solution, errors)

    def _solved(
        self, projection: Projection, counts: Counts, solution: Solution, errors: Floats | float
    ) -> Solved:
        if self.variance is None:
            return Solved(solution.coef, None)
        scores = sum(part.sum(axis=1) for part in projection.scores(counts, solution))
        return Solved(solution.coef, solution.inverse @ (scores + errors))

    def effective(self) -> list[float]:
        """The people behind each mean. A working model borrows from other regimes and times."""
        if not self.estimand.of_outcome:
            return []
        means = (projection.cells[0] for projection in self.estimand.projections)
        return [
            self.regimes[one.regimes[0]].effective(len(self.estimand.span(one))) for one in means
        ]
