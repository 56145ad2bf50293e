"""The observed data."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.learners.base import outcome_strata
from tmlepy.record import record


@record
class Data:
    """Outcomes and arms. Where an outcome is not `observed`, `y` holds any observed value."""

    y: Floats
    observed: Flags
    arm: Ints
    n_arms: int
    sampling: Sampling
    binary: bool
    bounds: tuple[float, float] | None = None

    @cached_property
    def complete(self) -> bool:
        return bool(self.observed.all())

    @cached_property
    def assigned(self) -> Flags:
        """I(A = a), for each arm."""
        return self.arm == np.arange(self.n_arms)[:, None]

    @cached_property
    def received(self) -> Floats:
        """I(A = a and the outcome is observed), for each arm."""
        return (self.assigned & self.observed).astype(float)

    @cached_property
    def counts(self) -> Floats:
        """The number of observed outcomes in each arm."""
        return self.received.sum(axis=1)

    def own(self, by_arm: Floats) -> Floats:
        """Each row's value under the arm that it received."""
        return by_arm[self.arm, np.arange(len(self.arm))]

    def folds(self, number: int, seed: int) -> Ints:
        """Folds that share out each arm's events and missing outcomes."""
        outcome = np.where(self.observed, outcome_strata(self.y, self.binary), 2)
        return self.sampling.folds(number, 3 * self.arm + outcome, seed)

    def take(self, rows: Ints) -> Data:
        return replace(
            self,
            y=self.y[rows],
            observed=self.observed[rows],
            arm=self.arm[rows],
            sampling=self.sampling.take(rows),
        )

    def with_outcome(self, y: Floats, binary: bool) -> Data:
        """The same rows, with a variable that is never missing as the outcome."""
        return replace(self, y=y, observed=np.ones(len(y), dtype=bool), binary=binary, bounds=None)

    def winsorized(self, share: float) -> Data:
        """Pull that share of each tail in to its quantile, which becomes a bound."""
        ordered = np.sort(self.y[self.observed])
        ranks = np.arange(len(ordered))
        low, high = np.interp([share * ranks[-1], (1 - share) * ranks[-1]], ranks, ordered)
        return replace(self, y=np.clip(self.y, low, high), bounds=(low, high))
