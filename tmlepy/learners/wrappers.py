"""Learners made from other learners: on some columns only, or refitted whole inside each fold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.learners.base import Fit, Learner, RecodedFits, SeparateFits, Task
from tmlepy.record import record


@dataclass(frozen=True)
class Wrapper(Learner):
    """Stands in for `learner` in tables and on progress bars."""

    learner: Learner

    @property
    def label(self) -> str:
        return self.learner.label

    @property
    def tunes(self) -> bool:
        return self.learner.tunes

    def suits(self, task: Task) -> bool:
        return self.learner.suits(task)


@dataclass(frozen=True)
class WhereSuited(Wrapper):
    """A learner that earns its time only on few enough `columns`, with so many rows for each."""

    columns: float = np.inf
    rows_per_column: tuple[float, float] = (0, np.inf)

    def suits(self, task: Task) -> bool:
        (rows, columns), (fewest, most) = task.x.shape, self.rows_per_column
        return columns <= self.columns and fewest <= rows / columns <= most

    def fit(self, task: Task) -> Fit:
        return self.learner.fit(task)


@dataclass(frozen=True)
class OnColumns(Wrapper):
    """A learner that sees only its own part of a design that serves several formulas."""

    kept: Sequence[int]

    def fit(self, task: Task) -> Fit:
        return RecodedFits(self._own, self.learner.fit(task.with_columns(np.asarray(self.kept))))

    def _own(self, x: Floats) -> Floats:
        return x.T[list(self.kept)].T


@dataclass(frozen=True)
class Nested(Wrapper):
    """Chapter 27: tuning and ensemble weights are chosen anew without each fold."""

    @property
    def size(self) -> int:
        return self.learner.size

    def fit(self, task: Task) -> NestedFits:
        fits = task.threads.map(
            lambda model: self.learner.fit(task.training(model, folds=self.tunes)), task.models
        )
        return NestedFits([fit.predict_new for fit in fits], fits)


@record
class NestedFits(SeparateFits):
    fits: list[Fit]
