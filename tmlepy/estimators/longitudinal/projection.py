"""Working models over regimes (24.3, 24.6, 24.9). A single mean is the least such model."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError
from tmlepy.estimators.msm import UNDETERMINED
from tmlepy.learners.families import GAUSSIAN, Family
from tmlepy.learners.linalg import gram, invert
from tmlepy.learners.newton import newton
from tmlepy.record import record


class Cells(NamedTuple):
    """Some regimes from one period to another, with their (terms, regimes, people) design.

    `h` weighs them. Both have one column where all people agree.
    """

    regimes: Sequence[int]
    start: int
    end: int
    x: Floats
    h: Floats

    def take(self, rows: Ints) -> Cells:
        x, h = (part if part.shape[-1] == 1 else part[..., rows] for part in (self.x, self.h))
        return self._replace(x=x, h=h)


class Counts(NamedTuple):
    """For each of a projection's cells, by regime and person: totals, out of so many trials."""

    totals: Sequence[Floats]
    trials: Sequence[Floats | float]


class Solution(NamedTuple):
    """The coefficients, the cells' fitted values, and the inverse of the equations' slope."""

    coef: Floats
    fitted: list[Floats]
    inverse: Floats


@record
class Projection:
    """With `hazard`, it is for the chance of the event in a period, given none before."""

    cells: Sequence[Cells]
    family: Family = GAUSSIAN
    hazard: bool = False

    @classmethod
    def mean(cls, regime: int, end: int) -> Projection:
        return cls([Cells([regime], 0, end, np.ones((1, 1, 1)), np.ones((1, 1)))])

    def take(self, rows: Ints) -> Projection:
        return Projection([cells.take(rows) for cells in self.cells], self.family, self.hazard)

    def before(self, place: int) -> int | None:
        """For a hazard, the cells of the period before."""
        cells = self.cells[place]
        return place - 1 if self.hazard and cells.end > cells.start else None

    def counts(self, risks: Sequence[Floats]) -> Counts:
        """The cells' risks themselves or, for a hazard, a period's events among those left."""
        places = map(self.before, range(len(risks)))
        earlier = [0.0 if place is None else risks[place] for place in places]
        return Counts(
            [*map(np.subtract, risks, earlier, strict=True)], [1 - risk for risk in earlier]
        )

    def solve(self, counts: Counts, sampling: Sampling, nominal: bool = False) -> Solution:
        """Fit the model. If `nominal`, the equations' slope takes everyone to have one trial."""
        design, weights = self._design, self._stacked(counts.trials, sampling)
        means = self._stacked(counts.totals, sampling) / np.where(weights > 0, weights, 1)
        root = newton(design, means, weights, self.family)
        if nominal:
            weights = self._stacked([1.0] * len(self.cells), sampling)
        inverse = invert(gram(design, weights * self.family.slope(root.mean)))
        if not (root.converged and inverse.diagonal().all()):
            raise TmlepyError(UNDETERMINED)
        fitted = [self.family.mean(np.tensordot(root.coef, cells.x, 1)) for cells in self.cells]
        return Solution(root.coef, fitted, inverse)

    @property
    def _design(self) -> Floats:
        return np.hstack([cells.x.reshape(len(cells.x), -1) for cells in self.cells]).T

    def _stacked(self, values: Sequence[Floats | float], sampling: Sampling) -> Floats:
        """Weighted values beside the design's rows, summed over people where those agree."""
        lines = []
        for cells, own in zip(self.cells, values, strict=True):
            weighted = cells.h * own * sampling.weights / sampling.n_rows
            lines.append(weighted.sum(axis=1) if cells.x.shape[2] == 1 else weighted.ravel())
        return np.concatenate(lines)

    def bases(self, fitted: Sequence[Floats]) -> list[Floats]:
        """The weight of each risk in the equations; it also enters the next period's hazard."""
        bases = [cells.x for cells in self.cells]
        for place, cells in enumerate(self.cells):
            if (before := self.before(place)) is not None:
                bases[before] = bases[before] - cells.x * (1 - fitted[place])
        return bases

    def scores(self, counts: Counts, solution: Solution) -> list[Floats]:
        """For each of the cells, the (terms, regimes, people) parts of the equations."""
        parts = zip(self.cells, *counts, solution.fitted, strict=True)
        return [
            cells.x * (cells.h * (total - trial * fitted)) for cells, total, trial, fitted in parts
        ]
