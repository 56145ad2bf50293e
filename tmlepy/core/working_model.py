"""A working model for many means (sections 9.6, 24.3, 24.6 and 24.9): their best fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.catalogue import Estimator
from tmlepy.core.estimators import MeanEstimate, iptw
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.support import Gap
from tmlepy.core.variance import ErrorTerms, Solved, predicted, regression_error, weighting_error
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError
from tmlepy.learners.families import GAUSSIAN, Family
from tmlepy.learners.linalg import gram, invert, leverage
from tmlepy.learners.newton import newton
from tmlepy.record import record

UNDETERMINED = "The data cannot determine the working model. Use fewer terms."


class Cells(NamedTuple):
    """Some means that are targeted together, with their (terms, means, rows) design.

    `h` weighs them. Both have one column where all rows agree. In a model for the hazard, cells
    that `follow` hold the same means as those before them, one period later.
    """

    x: Floats
    h: Floats
    follow: bool = False

    def take(self, rows: Ints) -> Cells:
        x, h = (part if part.shape[-1] == 1 else part[..., rows] for part in (self.x, self.h))
        return self._replace(x=x, h=h)


class Counts(NamedTuple):
    """For one of the cells, by mean and row: totals, out of so many trials."""

    totals: Floats
    trials: Floats


class Sums(NamedTuple):
    """What is kept of some cells' regressions, which may be too large to keep themselves.

    By mean and row: the `outcomes` that the estimator averages, with their `weights`, and the
    `predicted` ones. Without regressions there are none of the latter, but the `means`.
    """

    outcomes: Floats
    weights: Floats
    solved: Solved
    predicted: Floats | None = None
    terms: ErrorTerms | None = None
    means: Sequence[MeanOutcome] = ()

    @classmethod
    def of(cls, estimates: Sequence[MeanEstimate], loadings: Floats, variance: str | None) -> Sums:
        totals = np.array([one.total for one in estimates])
        solved = Solved.of(np.empty(0), 0.0, None, estimates[0].mean.sampling, estimates)
        if not estimates[0].fitted:
            weights = np.array([one.trials for one in estimates])
            means = [replace(one.mean) for one in estimates]  # Without their regressions.
            return cls(totals / np.where(weights > 0, weights, 1), weights, solved, means=means)
        terms = regression_error(estimates, loadings, variance) if variance else None
        return cls(totals, np.ones((1, 1)), solved, np.array([*map(predicted, estimates)]), terms)


@record
class Projection:
    """The working model's design, and its link."""

    cells: Sequence[Cells]
    family: Family = GAUSSIAN

    def take(self, rows: Ints) -> Projection:
        return Projection([cells.take(rows) for cells in self.cells], self.family)

    def estimate(
        self,
        estimators: Sequence[tuple[Estimator, str | None]],
        means: Callable[[int], Sequence[MeanOutcome]],
        sampling: Sampling,
        nominal: bool = False,
    ) -> list[Solved]:
        """Each estimator's coefficients, under its variance. `means` builds those of some cells."""
        sums: list[list[Sums]] = [[] for _ in estimators]
        for place, basis in enumerate(self._bases(means, sampling)):
            group, h = means(place), self.cells[place].h
            for own, (estimator, variance) in zip(sums, estimators, strict=True):
                own.append(Sums.of(estimator.together(group, basis, h), basis * h, variance))
        return [
            self._solved(own, variance, sampling, nominal and variance == "ic")
            for own, (_, variance) in zip(sums, estimators, strict=True)
        ]

    def gaps(
        self, of_means: Sequence[Sequence[Sequence[Gap]]], y: Floats, sampling: Sampling
    ) -> list[list[Gap]]:
        """Weigh the gaps of each of the cells' means by their pull on each coefficient."""
        found = [list[Gap]() for _ in self.cells[0].x]
        if not any(map(any, of_means)):
            return found
        level = np.clip(y.mean(keepdims=True), 0.01, 0.99)
        slopes = [self.family.slope(level)] * len(self.cells)
        inverse = invert(gram(self._design, self._stacked(slopes, sampling)))
        for cells, own in zip(self.cells, of_means, strict=True):
            for pulls, gaps in zip((cells.x * cells.h).swapaxes(0, 1), own, strict=True):
                for line, pull in zip(found, inverse @ pulls, strict=True) if gaps else ():
                    line += [gap.times(pull) for gap in gaps]
        return found

    def _bases(
        self, means: Callable[[int], Sequence[MeanOutcome]], sampling: Sampling
    ) -> list[Floats]:
        """The weight of each risk in the equations; it also enters the next period's hazard."""
        bases = [cells.x for cells in self.cells]
        if any(cells.follow for cells in self.cells):
            # Only the direction of the update needs these fitted hazards.
            sums = [Sums.of([*map(iptw, means(place))], x, None) for place, x in enumerate(bases)]
            _, fitted = self._fit(self._counts(sums, [one.outcomes for one in sums]), sampling)
            for place, cells in enumerate(self.cells):
                if cells.follow:
                    bases[place - 1] = bases[place - 1] - cells.x * (1 - fitted[place])
        return bases

    def _counts(self, sums: Sequence[Sums], risks: Sequence[Floats]) -> list[Counts]:
        """The cells' risks themselves or, for a hazard, a period's events among those left."""
        earlier = [risks[place - 1] if one.follow else 0.0 for place, one in enumerate(self.cells)]
        return [
            Counts(one.weights * (risk - before), one.weights * (1 - before))
            for one, risk, before in zip(sums, risks, earlier, strict=True)
        ]

    def _fit(self, counts: Sequence[Counts], sampling: Sampling) -> tuple[Floats, list[Floats]]:
        totals, trials = (self._stacked(own, sampling) for own in zip(*counts, strict=True))
        root = newton(self._design, totals / np.where(trials > 0, trials, 1), trials, self.family)
        if not root.converged:
            raise TmlepyError(UNDETERMINED)
        return root.coef, [
            self.family.mean(np.einsum("j,jmn->mn", root.coef, one.x)) for one in self.cells
        ]

    @cached_property
    def _design(self) -> Floats:
        return np.hstack([cells.x.reshape(len(cells.x), -1) for cells in self.cells]).T

    def _stacked(self, values: Sequence[Floats], sampling: Sampling) -> Floats:
        """Weighted values beside the design's rows, summed over the data's where those agree."""
        lines = []
        for cells, own in zip(self.cells, values, strict=True):
            weighted = cells.h * own * (sampling.weights / sampling.n_rows)
            lines.append(weighted.sum(axis=1) if cells.x.shape[2] == 1 else weighted.ravel())
        return np.concatenate(lines)

    def _solved(
        self, sums: Sequence[Sums], variance: str | None, sampling: Sampling, nominal: bool
    ) -> Solved:
        counts = self._counts(sums, [one.outcomes for one in sums])
        weighting = sums[0].predicted is None
        coef, fitted = self._fit(counts, sampling)
        curvatures = [
            (1 if nominal and weighting else one.trials) * self.family.slope(own)
            for one, own in zip(counts, fitted, strict=True)
        ]
        inverse = invert(gram(self._design, self._stacked(curvatures, sampling)))
        if not inverse.diagonal().all():
            raise TmlepyError(UNDETERMINED)
        solved = replace(Solved.join([one.solved for one in sums], sums[0].predicted), values=coef)
        if variance is None:
            return solved
        if not weighting:
            counts = self._counts(sums, [np.asarray(one.predicted) for one in sums])
        scores = [
            cells.x * (cells.h * (totals - trials * own))
            for cells, (totals, trials), own in zip(self.cells, counts, fitted, strict=True)
        ]
        plug_in: Floats | float = 0.0
        if weighting:
            parts = zip(self.cells, sums, scores, curvatures, strict=True)
            terms = [_weighted_cells(*part, inverse, sampling, variance) for part in parts]
        else:
            terms = [one.terms for one in sums if one.terms]
            plug_in = inverse @ sum(own.sum(axis=1) for own in scores)
        weights = [one.weights for one in terms if one.weights is not None]
        whole = ErrorTerms(
            inverse @ sum(one.error for one in terms), inverse @ sum(weights) if weights else None
        )
        found = Solved.of(coef, plug_in, whole, sampling)
        return replace(solved, curves=found.curves, noise=found.noise)


def _weighted_cells(
    cells: Cells,
    sums: Sums,
    scores: Floats,
    curvature: Floats,
    inverse: Floats,
    sampling: Sampling,
    variance: str,
) -> ErrorTerms:
    """The error of a weighted regression of the observed outcomes."""
    x = np.broadcast_to(cells.x, scores.shape)
    lines = cells.h * curvature * sampling.weights if variance == "calibrated" else ()
    inverse = inverse / sampling.n_rows
    pulls = [leverage(x[:, mean].T, line, sampling, inverse) for mean, line in enumerate(lines)]
    weights = x * (cells.h * sums.weights)
    return weighting_error(
        sums.means, [*scores.swapaxes(0, 1)], [*weights.swapaxes(0, 1)], pulls, variance
    )
