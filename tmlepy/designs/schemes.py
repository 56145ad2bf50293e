"""Designs that fix some counts, and so remove some of the error of a random sample."""

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.record import record


def group_means(values: Floats, group: Ints) -> Floats:
    """Give each column of a (k, n) array the mean of its group."""
    sizes = np.maximum(np.bincount(group), 1)
    means = np.array([np.bincount(group, line) / sizes for line in values])
    return means.reshape(len(values), len(sizes))[:, group]


def draw_within(cell: Ints, counts: Ints, rng: np.random.Generator) -> Ints:
    """Draw units with replacement, so many from each cell."""
    sizes = np.bincount(cell, minlength=len(counts))
    places = (sizes.cumsum() - sizes).repeat(counts) + rng.integers(sizes.repeat(counts))
    return np.argsort(cell, kind="stable")[places]


@record
class Quotas:
    """A fixed number was sampled from each cell, as with cases and controls."""

    cell: Ints

    def take(self, rows: Ints) -> Quotas:
        return Quotas(self.cell[rows])

    def deviations(self, totals: Floats) -> Floats:
        """Only what varies within cells is error. A lone unit shows no spread, so all counts."""
        sizes = np.bincount(self.cell)[self.cell]
        within = totals - group_means(totals, self.cell)
        return np.where(sizes > 1, within * np.sqrt(sizes / np.maximum(sizes - 1, 1)), totals)

    def draw(self, rng: np.random.Generator) -> Ints:
        return draw_within(self.cell, np.bincount(self.cell), rng)


@record
class Blocks:
    """Randomization kept the arms in balance within each stratum, whose size was left to chance."""

    stratum: Ints
    arm: Ints
    n_arms: int

    def take(self, rows: Ints) -> Blocks:
        return Blocks(self.stratum[rows], self.arm[rows], self.n_arms)

    @property
    def _cell(self) -> Ints:
        return self.stratum * self.n_arms + self.arm

    @property
    def _sizes(self) -> Ints:
        """The (strata, arms) table of counts."""
        cells = (self.stratum.max() + 1) * self.n_arms
        return np.bincount(self._cell, minlength=cells).reshape(-1, self.n_arms)

    def deviations(self, totals: Floats) -> Floats:
        """Remove what differs between a stratum's arms, if each has at least two units."""
        sizes = self._sizes[self.stratum]
        units = sizes.sum(axis=1)
        scale = np.sqrt((units - 1) / np.maximum(units - self.n_arms, 1))
        within = (totals - group_means(totals, self._cell)) * scale
        balanced = np.where(
            sizes.min(axis=1) > 1, within + group_means(totals, self.stratum), totals
        )
        return balanced * np.sqrt(len(units) / (len(units) - 1))

    def draw(self, rng: np.random.Generator) -> Ints:
        """Draw the strata's sizes, and fill their arms in proportion."""
        sizes = self._sizes
        units = sizes.sum(axis=1, keepdims=True)
        drawn = rng.multinomial(units.sum(), units.ravel() / units.sum())[:, None]
        edges = drawn * sizes.cumsum(axis=1) / np.maximum(units, 1) + rng.random(units.shape)
        counts = np.diff(edges.astype(np.intp), prepend=0)
        small = (sizes.min(axis=1) < 2) & (units.ravel() > 0)
        counts[small] = rng.multinomial(drawn[small, 0], sizes[small] / units[small])
        return draw_within(self._cell, counts.ravel(), rng)


@record
class Totals:
    """The weight of each group of rows is itself an estimate, with relative error `error`."""

    group: Ints
    error: Floats

    def take(self, rows: Ints) -> Totals:
        return Totals(self.group[rows], self.error)

    def deviations(self, influence: Floats) -> Floats:
        """Each group's error, shared among its rows so that none looks influential."""
        sizes = np.bincount(self.group)[self.group]
        return group_means(influence, self.group) * np.sqrt(sizes) * self.error[self.group]

    def draw(self, rng: np.random.Generator) -> Floats:
        """A factor on each row's weight."""
        return rng.lognormal(-(self.error**2) / 2, self.error)[self.group]
