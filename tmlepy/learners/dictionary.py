"""Products of functions of the columns: too many to build, so searched for those that help."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.learners.base import Task
from tmlepy.learners.shapes import Shape

MOST_FOUND = 40
# Every pair is tried among so many columns. Any other joins only terms that are in use.
MOST_PAIRED = 100
# A product is penalized so much more for each further factor, as there are so many more of them.
PRICE = 1.2

# The numbers of the factors that are multiplied.
type Term = tuple[int, ...]


class Factor(NamedTuple):
    """A standardized `shape` of one `column` of the design."""

    column: int
    shape: Shape
    centre: float
    spread: float

    def __call__(self, x: Floats) -> Floats:
        return (self.shape(x[:, self.column]) - self.centre) / self.spread


class Dictionary:
    """Terms of up to `degree` covariates, and the treatment.

    A column's first shape is its `plain` one. Those of the treatment are `free` of any penalty.
    """

    def __init__(
        self,
        task: Task,
        shapes: Callable[[Floats], Iterable[tuple[Shape, float]]],
        degree: int,
        centred: bool,
    ) -> None:
        self.x, self.degree = np.asfortranarray(task.x), degree
        self.factors: list[Factor] = []
        lines, prices = [], list[float]()
        for column in np.flatnonzero(np.ptp(self.x, axis=0)).tolist():
            own, costs = zip(*shapes(self.x[:, column]), strict=True)
            prices += costs
            values = np.array([shape(self.x[:, column]) for shape in own], dtype=float)
            centres, spreads = values.mean(axis=1) * centred, values.std(axis=1)
            self.factors += map(partial(Factor, column), own, centres, spreads, strict=True)
            # Single precision is enough to choose terms, and twice as fast.
            lines.append(((values - centres[:, None]) / spreads[:, None]).astype(np.float32))
        self._lines = np.concatenate(lines)
        self._prices = np.array(prices)
        self._squares = self._lines**2
        columns = np.array([factor.column for factor in self.factors])
        self._plain = np.unique(columns, return_index=True)[1]
        self._treated = np.isin(columns, task.columns.varying)
        self.free: list[Term] = [(), *zip(self._plain[self._treated[self._plain]].tolist())]
        self._values: dict[int, Floats] = {}
        self._sizes: dict[Term, Floats] = {}

        pulls = np.abs(self._lines[self._plain] @ (task.y - task.y.mean()))
        self._paired = np.sort(self._plain[np.argsort(-pulls)[:MOST_PAIRED]])
        self._pair_lines, squares = self._lines[self._paired], self._squares[self._paired]
        self._pair_sizes = np.maximum(PRICE * np.sqrt(squares @ squares.T / len(self.x)), 1e-3)

    def design(self, terms: Sequence[Term]) -> Floats:
        """A line for each term."""
        lines = np.ones((len(terms), len(self.x)))
        for line, term in zip(lines, terms, strict=True):
            for number in term:
                if number not in self._values:
                    self._values[number] = self.factors[number](self.x)
                line *= self._values[number]
        return lines

    def price(self, term: Term) -> float:
        """The factor on its penalty."""
        return math.prod(self._prices[list(term)].tolist()) * PRICE ** max(len(term) - 1, 0)

    def has_room(self, term: Term) -> bool:
        """Whether another covariate may join it."""
        return sum(not self._treated[number] for number in term) < self.degree

    def wanted(self, residuals: Floats, parents: Sequence[Term]) -> dict[Term, float]:
        """The terms on which these weighted residuals pull most, with the penalty that each bears.

        They are sought among each parent times one more factor, and among pairs of columns.
        """
        residuals = residuals.astype(np.float32)
        found = self._children(residuals, parents)
        if self.degree > 1:
            pulls = np.abs((self._pair_lines * residuals) @ self._pair_lines.T) / self._pair_sizes
            for i, j in _largest(np.triu(pulls)):
                if i <= j:
                    found[int(self._paired[i]), int(self._paired[j])] = float(pulls[i, j])
        return found

    def _children(self, residuals: Floats, parents: Sequence[Term]) -> dict[Term, float]:
        lines = np.array([self._lines[list(one)].prod(axis=0) for one in parents])
        if new := [i for i, one in enumerate(parents) if one not in self._sizes]:
            sizes = np.sqrt(lines[new] ** 2 @ self._squares.T / len(residuals))
            for i, size in zip(new, sizes, strict=True):
                self._sizes[parents[i]] = np.maximum(
                    size * self._prices * self.price(parents[i]) * PRICE ** bool(parents[i]), 1e-3
                )
        pulls = np.abs((lines * residuals) @ self._lines.T)
        pulls /= [self._sizes[one] for one in parents]
        # One shape of a column at a time, as its others say much the same.
        best, ends = np.maximum.reduceat(pulls, self._plain, axis=1), [*self._plain, None]
        found = {}
        for i, j in _largest(best):
            number = int(self._plain[j] + pulls[i, ends[j] : ends[j + 1]].argmax())
            found[tuple(sorted((*parents[i], number)))] = float(best[i, j])
        return found


def _largest(pulls: Floats) -> Ints:
    """The row and the column of each of the largest."""
    places = np.argpartition(-pulls.ravel(), min(MOST_FOUND, pulls.size - 1))[:MOST_FOUND]
    return np.transpose(np.unravel_index(places, pulls.shape))
