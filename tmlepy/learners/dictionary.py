"""Products of functions of the columns: too many to build, so searched for those that help."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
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
# The search's large products are made in so many parts, which threads can share.
PARTS = 4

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
        self.x, self.degree, self._threads = np.asfortranarray(task.x), degree, task.threads

        def tabulate(column: int) -> tuple[list[Factor], Sequence[float], Floats]:
            # Shapes are quicker on values that are in order, and many values are repeats.
            values, position, counts = np.unique(
                self.x[:, column], return_inverse=True, return_counts=True
            )
            own, prices = zip(*shapes(values.repeat(counts)), strict=True)
            table, shares = np.array([shape(values) for shape in own], float), counts / len(self.x)
            means = table @ shares
            centres, spreads = means * centred, np.sqrt((table - means[:, None]) ** 2 @ shares)
            # Single precision is enough to choose terms, and twice as fast.
            table = ((table - centres[:, None]) / spreads[:, None]).astype(np.float32)
            factors = map(partial(Factor, column), own, centres, spreads, strict=True)
            return [*factors], prices, table.take(position, axis=1)

        varied = np.flatnonzero(np.ptp(self.x, axis=0)).tolist()
        factors, prices, lines = zip(*task.threads.map(tabulate, varied), strict=True)
        self.factors: list[Factor] = [*chain(*factors)]
        self._lines, self._prices = np.concatenate(lines), np.concatenate(prices)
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

    def wanted(self, residuals: Floats, parents: Sequence[list[Term]]) -> list[dict[Term, float]]:
        """The terms on which each model's weighted residuals pull most, and the penalty each bears.

        They are sought among its parents times one more factor, and among pairs of columns.
        """
        residuals = residuals.astype(np.float32)
        lines = {one: self._lines[list(one)].prod(axis=0) for one in dict.fromkeys(chain(*parents))}
        if new := [one for one in lines if one not in self._sizes]:
            squares = self._sums([lines[one] ** 2 for one in new], self._squares) / len(self.x)
            for one, size in zip(new, np.sqrt(squares) * self._prices, strict=True):
                self._sizes[one] = np.maximum(size * self.price(one) * PRICE ** bool(one), 1e-3)
        each = zip(parents, residuals, strict=True)
        sums = self._sums([lines[one] * line for own, line in each for one in own], self._lines)
        pulls = np.split(np.abs(sums), np.cumsum([*map(len, parents)]))

        def search(model: int) -> dict[Term, float]:
            return self._children(pulls[model], parents[model]) | self._pairs(residuals[model])

        return self._threads.map(search, range(len(parents)))

    def _sums(self, lines: list[Floats], factors: Floats) -> Floats:
        """The sum of each line times each factor."""
        stacked, parts = np.array(lines), np.array_split(factors, PARTS)
        return np.hstack(self._threads.map(lambda part: stacked @ part.T, parts))

    def _children(self, pulls: Floats, parents: Sequence[Term]) -> dict[Term, float]:
        pulls = pulls / [self._sizes[one] for one in parents]
        # One shape of a column at a time, as its others say much the same.
        best, ends = np.maximum.reduceat(pulls, self._plain, axis=1), [*self._plain, None]
        found = {}
        for i, j in _largest(best):
            number = int(self._plain[j] + pulls[i, ends[j] : ends[j + 1]].argmax())
            found[tuple(sorted((*parents[i], number)))] = float(best[i, j])
        return found

    def _pairs(self, residuals: Floats) -> dict[Term, float]:
        if self.degree == 1:
            return {}
        pulls = np.abs((self._pair_lines * residuals) @ self._pair_lines.T) / self._pair_sizes
        numbers, places = self._paired.tolist(), _largest(np.triu(pulls))
        return {(numbers[i], numbers[j]): float(pulls[i, j]) for i, j in places if i <= j}


def _largest(pulls: Floats) -> Ints:
    """The row and the column of each of the largest."""
    places = np.argpartition(-pulls.ravel(), min(MOST_FOUND, pulls.size - 1))[:MOST_FOUND]
    return np.transpose(np.unravel_index(places, pulls.shape))
