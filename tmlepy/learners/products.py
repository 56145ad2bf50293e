"""Lassos on products of functions of the covariates.

At each penalty, only the terms in use and those that the residuals call for are built.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from itertools import repeat
from typing import ClassVar

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import check_count
from tmlepy.learners.base import Fit, Learner, SeparateFits, Task
from tmlepy.learners.descent import Quadratic, damping
from tmlepy.learners.dictionary import MOST_FOUND, Dictionary, Factor, Term
from tmlepy.learners.families import Family
from tmlepy.learners.glm import Mean
from tmlepy.learners.linalg import gram
from tmlepy.learners.newton import null_start
from tmlepy.learners.shapes import Shape, curves, hinges, normal_scores, steps
from tmlepy.record import record

# The penalty falls by this factor, until the held-out risk has not improved `PATIENCE` times.
FALL = 0.65
MOST_PENALTIES = 18
PATIENCE = 2
MOST_PARENTS = 24
MOST_TREATMENTS = 6
# A term with next to no penalty keeps coordinate descent from converging under separation.
MOST_RELIEF = 30
STEPS_PER_KNOT = 4
CURVES = 4
# Columns get fewer shapes where all of them together would hold more numbers than this.
MOST_CELLS = 8_000_000
ROWS_PER_STEP = 20


@dataclass(frozen=True, kw_only=True)
class Products(Learner):
    """With `relief`, a term that is already strong is penalized less (Taddy's gamma lasso)."""

    n_knots: int
    max_degree: int
    max_rows: int = 40_000
    centred: ClassVar[bool]
    relief: ClassVar[float]

    def __post_init__(self) -> None:
        check_count("n_knots", self.n_knots, 1)
        check_count("max_degree", self.max_degree, 1)
        check_count("max_rows", self.max_rows, 100)

    @property
    def tunes(self) -> bool:
        return True

    @abstractmethod
    def shapes(self, column: Floats, most: int) -> Iterator[tuple[Shape, float]]:
        """About `most` functions of a column or fewer, each with a factor on its penalty."""

    def fit(self, task: Task) -> Fit:
        task = task.thinned(self.max_rows)
        if not (np.ptp(task.x, axis=0).any() and np.ptp(task.y)):
            return Mean().fit(task)
        numeric = sum(map(_is_numeric, task.x[:1000].T))
        most = max(MOST_CELLS // (len(task.y) * max(numeric, 1)), 8)
        terms = Dictionary(task, partial(self.shapes, most=most), self.max_degree, self.centred)
        paths = [_Path(terms, task, model, self.relief) for model in task.models]
        rows = np.arange(len(task.y))

        def tries() -> Iterator[tuple[Fit, Floats]]:
            alpha = 0.0
            for _ in range(MOST_PENALTIES):
                residuals = np.array([path.weights * (path.y - path.mean) for path in paths])
                wanted = terms.wanted(residuals, [path.parents() for path in paths])
                alpha = FALL * (alpha or max(1e-100, *(max(own.values()) for own in wanted)))
                each = zip(paths, wanted, repeat(alpha))
                fit = SeparateFits(task.threads.map(lambda given: _Path.advance(*given), each))
                yield fit, np.array([path.mean for path in paths])[task.fold, rows]

        return task.best(tries(), PATIENCE)


@dataclass(frozen=True, kw_only=True)
class Pairs(Products):
    """One lasso on splines, thresholds and their two-way products, each also by treatment.

    Parameters
    ----------
    n_knots
        The knots of each covariate's linear spline. There are four times as many thresholds.
    max_degree
        How many covariates a product may hold.
    max_rows
        Beyond this many rows it fits a random sample, which keeps rare events.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.Pairs(n_knots=4)
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'pairs']
    """

    name = "pairs"
    n_knots: int = 8
    max_degree: int = 2
    centred = True
    relief = 1.5

    def shapes(self, column: Floats, most: int) -> Iterator[tuple[Shape, float]]:
        yield np.positive, 1
        if _is_numeric(column):
            knots = min(self.n_knots, most // 2)
            thresholds = min(STEPS_PER_KNOT * knots, most - knots, len(column) // ROWS_PER_STEP)
            # Bends and jumps are many, so with few rows some would fit by chance.
            price = 1 + 250 / (len(column) + 100)
            rough = normal_scores(column), *hinges(column, knots), *steps(column, thresholds)
            yield from zip(curves(column, CURVES), repeat(1))
            yield from zip(rough, repeat(price))


@dataclass(frozen=True, kw_only=True)
class HAL(Products):
    """The highly adaptive lasso (Benkeser and van der Laan 2016): products of step functions.

    Products are sought among pairs of columns and among the terms already in use, times one
    more step, so not every one is tried.

    Parameters
    ----------
    n_knots
        The steps in each covariate, at its quantiles.
    max_degree
        How many steps a product may hold, beside the treatment.
    max_rows
        Beyond this many rows it fits a random sample, which keeps rare events.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.HAL(max_degree=2)
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'hal']
    """

    name = "hal"
    n_knots: int = 25
    max_degree: int = 3
    centred = False
    relief = 0.0

    def shapes(self, column: Floats, most: int) -> Iterator[tuple[Shape, float]]:
        return zip(steps(column, min(self.n_knots, most)), repeat(1))


def _is_numeric(column: Floats) -> bool:
    """Whether it has more than two values."""
    return bool(((column > column.min()) & (column < column.max())).any())


class _Path:
    """One model's lasso, as the penalty falls. `sizes` has each term's part in the fit."""

    def __init__(self, dictionary: Dictionary, task: Task, model: int, relief: float) -> None:
        self.dictionary, self.relief = dictionary, relief
        self.y, self.family, self.binary = task.target(model), task.family, task.binary
        self.weights = task.training_weights(model) / task.training_weights(model).sum()
        level = null_start(task.x, self.y, self.weights, self.family)[0]
        self.coef = dict.fromkeys(dictionary.free, 0.0) | {(): level}
        self.sizes: dict[Term, float] = {}
        self.eta = np.full(len(self.y), level)
        self.mean = self.family.mean(self.eta)

    def parents(self) -> list[Term]:
        """The terms that may gain a factor."""
        dictionary = self.dictionary
        strong = filter(dictionary.has_room, sorted(self.sizes, key=lambda one: -self.sizes[one]))
        parents = [(), *dictionary.free[1:][-MOST_TREATMENTS:], *[*strong][:MOST_PARENTS]]
        return [*dict.fromkeys(parents)]

    def advance(self, wanted: dict[Term, float], alpha: float) -> _Sum:
        """Add the terms that this penalty lets in, and refit."""
        new = [term for term, pull in wanted.items() if pull > alpha and term not in self.coef]
        terms = [*self.coef, *sorted(new, key=lambda one: -wanted[one])[:MOST_FOUND]]
        coef = np.array([self.coef.get(term, 0.0) for term in terms])
        x, free = self.dictionary.design(terms), len(self.dictionary.free)
        curvature = self.weights * self.family.slope(self.mean)
        spreads = np.sqrt(np.maximum(np.vecdot(x, x) / x.shape[1], 1e-6))
        price = spreads * [*map(self.dictionary.price, terms)]
        strength = np.abs(coef) * spreads * curvature.sum() / alpha
        price /= np.minimum(1 + self.relief * strength, MOST_RELIEF)
        near = Quadratic(gram(x.T, curvature) / price / price[:, None], np.arange(free))
        for _ in range(3 if self.binary else 1):
            residuals = self.y - self.mean
            scale = 1.0 if self.binary else float(self.weights @ residuals**2)
            gradient = x @ (self.weights * residuals) / price
            step = near.step(coef * price, gradient, alpha, scale, tolerance=1e-4) / price
            move = step @ x
            share = min(1, 2 * damping(move)) if self.binary else 1
            coef, self.eta = coef + share * step, self.eta + share * move
            self.mean = self.family.mean(self.eta)
            if near.size(step * price) < 1e-3 * curvature.sum():
                break
        sizes = np.abs(coef) * spreads
        kept = [i for i, size in enumerate(sizes) if i < free or size > 1e-9 * alpha]
        self.coef = {terms[i]: coef[i] for i in kept}
        self.sizes = {terms[i]: sizes[i] for i in kept[1:]}
        factors = {number: self.dictionary.factors[number] for term in self.coef for number in term}
        return _Sum(self.coef, factors, self.family)


@record
class _Sum:
    coef: dict[Term, float]
    factors: dict[int, Factor]
    family: Family

    def __call__(self, x: Floats) -> Floats:
        values = {number: factor(x) for number, factor in self.factors.items()}
        eta = np.zeros(len(x))
        for term, coef in self.coef.items():
            eta += coef * reduce(np.multiply, (values[number] for number in term), np.ones(1))
        return self.family.mean(eta)
