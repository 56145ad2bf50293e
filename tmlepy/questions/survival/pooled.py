"""Regressions pooled over periods, and the error that their coefficients pass on to a risk."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.sandwich import ROOMY
from tmlepy.learners.families import Family
from tmlepy.learners.features import Features
from tmlepy.learners.linalg import ImplicitDesign, gram, invert, leverage
from tmlepy.learners.newton import GLMSolution, newton
from tmlepy.questions.survival.curve import Product, added
from tmlepy.record import record


@record
class Baselines(ImplicitDesign):
    """An intercept for each period in each stratum, and each person's own `features`.

    It is never built in full: people times periods times columns would not fit in memory.
    """

    features: Features
    stratum: Ints
    n_strata: int
    periods: int

    @cached_property
    def _members(self) -> Floats:
        return (self.stratum == np.arange(self.n_strata)[:, None]) * 1.0

    @cached_property
    def _kept(self) -> Ints:
        """The columns that the intercepts do not already hold."""
        x = self.features.x
        first = self._members.argmax(axis=1)[self.stratum]
        return np.flatnonzero([(line != line[first]).any() for line in x.T])

    @cached_property
    def _x(self) -> Floats:
        return self.features.x.T[self._kept].T

    @property
    def n_slopes(self) -> int:
        return len(self._kept)

    @property
    def shape(self) -> tuple[int, int]:
        return self.periods * len(self.stratum), self.n_strata * self.periods + len(self._kept)

    def split(self, coef: Floats) -> tuple[Floats, Floats]:
        """The (strata, periods) intercepts and the slopes, on the last axis."""
        cells = self.n_strata * self.periods
        slopes = np.zeros((*coef.shape[:-1], self.features.x.shape[1]))
        slopes[..., self._kept] = coef[..., cells:]
        return coef[..., :cells].reshape(*coef.shape[:-1], self.n_strata, -1), slopes

    def times(self, coef: Floats) -> Floats:
        intercepts, slopes = self.split(coef)
        return (intercepts.T @ self._members + self.features.x @ slopes).ravel()

    def __rmatmul__(self, values: Floats) -> Floats:
        values = values.reshape(self.periods, -1)
        return np.r_[(self._members @ values.T).ravel(), values.sum(axis=0) @ self._x]

    def gram(self, weights: Floats) -> Floats:
        weights = weights.reshape(self.periods, -1)
        cross = np.concatenate([weights @ (self._x.T * rows).T for rows in self._members])
        slopes = gram(self._x, weights.sum(axis=0)) if len(self._kept) else np.empty((0, 0))
        return np.block([[np.diag((self._members @ weights.T).ravel()), cross], [cross.T, slopes]])

    def under(self, coef: Floats, arm: int) -> Floats:
        intercepts, slopes = self.split(coef)
        own = self.features.linear(slopes, self.features.x @ slopes)
        return intercepts[arm % self.n_strata][:, None] + own[arm % len(own)]

    def gradient(self, loadings: Floats, products: Sequence[Product], arm: int) -> Floats:
        ends = loadings.shape[1]  # Later periods may have been fitted, but bear on no risk.
        cells = np.zeros((ends, self.n_strata, self.periods))
        for by_end, by_period in products:
            if by_end is None or by_end.shape[1] == 1:
                sums = by_period.sum(axis=1) * (1 if by_end is None else by_end)
            else:
                sums = by_end @ by_period.T
            cells[:, arm % self.n_strata, :ends] += np.tri(ends) * sums
        people = added(product.loaded(loadings) for product in products)
        x = self.features.under(arm).T[self._kept]
        return np.hstack([loadings @ cells.reshape(ends, -1), people @ x.T])

    def in_period(self, period: int) -> tuple[Floats, Ints]:
        """A period's own design, and the coefficients that its columns have."""
        cells = self.n_strata * self.periods
        return self._with_strata, np.r_[period : cells : self.periods, cells : self.shape[1]]

    @cached_property
    def _with_strata(self) -> Floats:
        return np.concatenate([self._members, self._x.T]).T

    def by_person(self, pull: Floats, residuals: Floats) -> Floats:
        intercepts, slopes = self.split(pull)
        total = slopes @ self.features.x.T * residuals.sum(axis=0)
        for lines, rows in zip(intercepts.transpose(1, 0, 2), self._members, strict=True):
            total += lines @ residuals * rows
        return total


@record
class Written:
    """A formula's own design, with a row for each period of each person."""

    features: Features
    periods: int

    def under(self, coef: Floats, arm: int) -> Floats:
        eta = self.features.under(arm) @ coef
        offset = 0 if self.features.offset is None else self.features.offset
        return (eta + offset).reshape(self.periods, -1)

    def gradient(self, loadings: Floats, products: Sequence[Product], arm: int) -> Floats:
        x = self._by_period(self.features.under(arm))
        total = np.zeros((len(loadings), len(x)))
        for by_end, by_period in products:
            later = np.zeros((len(loadings), 1))
            for t in reversed(range(loadings.shape[1])):
                later = later + loadings[:, [t]] * (1 if by_end is None else by_end[t])
                total += later * by_period[t] @ x[:, t].T
        return total

    def in_period(self, period: int) -> tuple[Floats, Ints]:
        x = self._by_period(self.features.x)
        return x[:, period].T, np.arange(len(x))

    def by_person(self, pull: Floats, residuals: Floats) -> Floats:
        return pull @ np.einsum("ptn,tn->pn", self._by_period(self.features.x), residuals)

    def _by_period(self, x: Floats) -> Floats:
        return x.T.reshape(x.shape[1], self.periods, -1)


@record
class Pooled:
    """A fitted hazard GLM. It keeps only what its influence curve needs."""

    design: Baselines | Written
    family: Family
    root: GLMSolution
    inverse: Floats
    scores: Floats
    at_risk: Flags
    sampling: Sampling
    # Each row's weight in the information, unless leverages are too small to need it.
    curvature: Floats | None

    @classmethod
    def fit(
        cls,
        design: Baselines | Written,
        y: Floats,
        at_risk: Flags,
        sampling: Sampling,
        family: Family,
        offset: Floats | float,
    ) -> Pooled:
        x = design if isinstance(design, Baselines) else design.features.x
        pooled = (at_risk * sampling.weights).ravel()
        root = newton(x, y.ravel(), pooled, family, offset=offset, tolerance=1e-14)
        inverse = invert(family.information(x, y.ravel(), pooled, root.eta, root.mean))
        scores = family.score(y.ravel(), root.eta, root.mean).reshape(y.shape) * at_risk
        without_rows = replace(root, eta=np.empty(0), mean=np.empty(0))
        curvature = None
        if len(y) == 1 or sampling.clusters is not None or at_risk.sum() < ROOMY * len(root.coef):
            curvature = (pooled * family.curvature(y.ravel(), root.eta, root.mean)).reshape(y.shape)
        return cls(design, family, without_rows, inverse, scores, at_risk, sampling, curvature)

    @property
    def roomy(self) -> bool:
        return self.curvature is None

    @cached_property
    def leverage(self) -> Floats:
        return self._leverage(None)

    @cached_property
    def shared(self) -> tuple[Floats, Floats] | None:
        """In each period, the mean residual of each person's cluster and its leverage."""
        if (sampling := self.sampling).clusters is None:
            return None
        total, size = (
            sampling.totals(one * sampling.weights) for one in (self.scores, self.at_risk)
        )
        return sampling.by_row((total / np.where(size > 0, size, 1)).T).T, self._leverage(sampling)

    def _leverage(self, sampling: Sampling | None) -> Floats:
        if self.curvature is None:
            return np.zeros((len(self.scores), 1))
        lines = []
        for period, weights in enumerate(self.curvature):
            x, own = self.design.in_period(period)
            lines.append(leverage(x, weights, sampling, self.inverse[own[:, None], own]))
        return np.array(lines)

    def influence(
        self, loadings: Floats, products: Sequence[Product], arm: int, scores: Floats
    ) -> Floats:
        """Each person's effect, by their `scores`, on sums with these derivatives under an arm."""
        pull = self.design.gradient(loadings, products, arm) @ self.inverse
        return self.design.by_person(pull, scores)
