"""A complex survey's variance: from its strata and primary sampling units, or its replicates."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.designs.schemes import draw_within, group_means
from tmlepy.errors import TmlepyError
from tmlepy.record import record

LONELY = ("raise", "adjust", "average", "certainty")


@record
class Strata:
    """`psu` is each row's primary sampling unit. The rest is for every unit of the whole design,
    with rows or without: its `stratum`, and the `fraction` of that stratum's units that was drawn.

    The fractions count only if the population is `finite`.
    """

    psu: Ints
    stratum: Ints
    fraction: Floats
    lonely: str
    finite: bool = False

    def take(self, rows: Ints) -> Strata:
        return replace(self, psu=self.psu[rows])

    @cached_property
    def _sizes(self) -> Ints:
        return np.bincount(self.stratum)

    def deviations(self, totals: Floats) -> Floats:
        """A unit without rows has a total of zero, and still counts in its stratum."""
        every = np.zeros((len(totals), len(self.stratum)))
        every[:, self.psu] = totals
        sizes = self._sizes[self.stratum]
        within = every - group_means(every, self.stratum)
        within *= np.sqrt(sizes / np.maximum(sizes - 1, 1))
        if self.lonely == "adjust":
            within = np.where(sizes > 1, within, every)
        elif self.lonely == "average":
            present = self._sizes[np.unique(self.stratum[self.psu])]
            within *= np.sqrt(len(present) / max(int(np.sum(present > 1)), 1))
        return within * np.sqrt(1 - self.fraction) if self.finite else within

    def df(self, members: Floats) -> Floats:
        """For each line: the units that have any members, less their strata."""
        strata = (self.stratum[self.psu[line != 0]] for line in members)
        return np.array([max(len(own) - len(np.unique(own)), 1) for own in strata], dtype=float)

    def draw(self, rng: np.random.Generator) -> Ints:
        """Rao and Wu's bootstrap draws one unit fewer than a stratum has.

        A lonely unit that is not certain comes twice or not at all.
        """
        lone = 1 if self.lonely == "certainty" else 2 * rng.integers(2, size=len(self._sizes))
        drawn = draw_within(self.stratum, np.where(self._sizes > 1, self._sizes - 1, lone), rng)
        times = np.bincount(drawn, minlength=len(self.stratum))
        return np.arange(len(self.psu)).repeat(times[self.psu])

    @property
    def rescaling(self) -> Floats:
        """The factor on each row's weight that makes up for that."""
        return (self._sizes / np.maximum(self._sizes - 1, 1))[self.stratum[self.psu]]


@record
class Replicates:
    """Each replicate's `weights`, and its `scale` in the variance. `full` are the survey's own."""

    weights: Floats
    full: Floats
    scale: Floats
    degrees: float

    def take(self, rows: Ints) -> Replicates:
        return replace(self, weights=self.weights[:, rows], full=self.full[rows])

    def deviations(self, totals: Floats) -> Floats:
        """How far each replicate moves the estimate: exactly for a mean, else to first order."""
        moves = totals * (self.full.sum() / self.full) @ self.weights.T
        moves /= np.maximum(self.weights.sum(axis=1), 1e-300)
        moves = (moves - moves.mean(axis=1, keepdims=True)) * np.sqrt(self.scale / 2)
        # A jackknife's moves lean against the estimate, so none is read as its skewness.
        return np.hstack([moves, -moves])

    def df(self, members: Floats) -> Floats:
        return np.full(len(members), self.degrees)

    def draw(self, rng: np.random.Generator) -> Ints:
        raise TmlepyError(
            "Replicate weights are the survey's own resampling, and hide its units, so there is "
            "no bootstrap. The intervals already come from them."
        )


def implied_scale(factors: Floats) -> Floats:
    """The multipliers under which each row adds its own square to the variance of a total, once.

    `factors` are the (replicates, rows) weights over the full ones. This holds for the
    jackknife, balanced and Fay's replication, successive differences and the bootstrap.
    """
    scale: Floats = np.ones(len(factors))
    if np.count_nonzero(factors == 0, axis=0).max() == 1:
        # In a jackknife, the rest of a stratum of n units is raised by n / (n - 1).
        raised = (line[line >= (1 + line.max()) / 2] for line in factors)
        scale = 1 / np.array([np.median(own) if len(own) else 1 for own in raised])
    spread = scale @ (factors - 1) ** 2
    return scale / np.median(spread[spread > 1e-6 * spread.max()])
