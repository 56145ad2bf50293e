"""A regression whose terms can be added, deleted or substituted, with all moves scored at once.

The scores come from the fit's weighted cross-products. They are exact for least squares. For a
logistic fit they are score and Wald statistics, so the few best moves are fitted and compared.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise, product

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.lazy import special
from tmlepy.learners.base import Task
from tmlepy.learners.families import Family
from tmlepy.learners.glm import RIDGE
from tmlepy.learners.linalg import invert
from tmlepy.learners.newton import newton, null_start
from tmlepy.record import record

# A variable or a column, and the knot below which it is flat. A term is a sorted product of them.
type Factor = tuple[int, float]
type Term = tuple[Factor, ...]

LINEAR = -np.inf
INTERCEPT: Factor = (0, LINEAR)
SHORTLIST = 3
BLOCK_CELLS = 2**16
KEPT_CELLS = 2**23
# A candidate is redundant when the fit leaves less than this share of its sum of squares.
REDUNDANT = 1e-7


def evaluate(lines: Floats, products: Sequence[Term]) -> Floats:
    """A line for each product of the columns' `lines`."""
    depth = max(map(len, products))
    factors = np.array([one + (INTERCEPT,) * (depth - len(one)) for one in products])
    values = np.ones((len(products), lines.shape[1]))
    for columns, knots in factors.transpose(1, 2, 0):
        factor, bent = lines[columns.astype(np.intp)], knots > LINEAR
        factor[bent] = np.maximum(factor[bent] - knots[bent, None], 0)
        values *= factor
    return values


@record
class Equation:
    """A fitted sum of products of the design's columns, each column plus its `shift`."""

    products: list[Term]
    coef: Floats
    shift: Floats
    family: Family

    def __call__(self, x: Floats) -> Floats:
        return self.family.mean(self.coef @ evaluate((x + self.shift).T, self.products))


@record
class Regression:
    """Terms with their fit. `basis` has a centred line for each of `coef`."""

    terms: list[Term]
    equation: Equation
    basis: Floats
    coef: Floats
    mean: Floats
    deviance: float
    criterion: float


class Search:
    """Fits and moves on one model's training rows, judged with a `penalty` on each coefficient.

    `variables` lists the columns that enter and leave together; the first is the intercept. Only
    a search that takes products without their factors needs `raw` columns, in the user's units.
    """

    def __init__(
        self,
        task: Task,
        model: int,
        variables: Sequence[Sequence[int]],
        penalty: float,
        raw: bool = False,
    ) -> None:
        weights = task.training_weights(model)
        rows = np.flatnonzero(weights)
        self.shift = task.columns.origin * raw
        self.lines = np.ascontiguousarray((task.x[rows] + self.shift).T)
        self.y, self.weights = task.target(model)[rows], weights[rows] / weights[rows].mean()
        self.variables, self.penalty, self.task = variables, penalty, task
        # Otherwise the dispersion is estimated, for fractions too.
        self.bernoulli = task.binary and bool(np.isin(self.y, (0, 1)).all())
        self.entropy = special().entr(self.y) + special().entr(1 - self.y)
        # Below this, deviances differ by rounding alone.
        self.floor = len(rows) * (1e-10 * self.y.var() + 1e-20 * self.y.mean() ** 2) + 1e-300
        self._built: dict[Term, tuple[Floats, float]] = {}

    def products(self, term: Term) -> list[Term]:
        """The term's columns."""
        if len(self.variables) == len(self.lines):
            return [term]
        return [*product(*([(c, knot) for c in self.variables[v]] for v, knot in term))]

    def fit(self, terms: list[Term], near: Regression | None = None) -> Regression:
        self.task.threads.checkpoint()
        y, weights, family = self.y, self.weights, self.task.family
        products = [one for term in [(INTERCEPT,), *terms] for one in self.products(term)]
        basis, centre = self._centred(products)
        basis[0], centre[0] = 1, 0
        ridge = np.diag(np.r_[0, RIDGE * (basis[1:] ** 2 @ weights)])
        start = null_start(basis.T, y, weights, family)
        # Under separation, a neighbour's coefficients are a worse start than none.
        if near and self.task.binary and family.slope(near.mean).min() > 1e-9:
            known = dict(zip(near.equation.products, near.coef, strict=True))
            start = np.array([known.get(one, 0.0) for one in products])
        root = newton(basis.T, y, weights, family, penalty=ridge, start=start, tolerance=1e-11)
        coef, deviance = root.coef.copy(), self._deviance(root.mean)
        coef[0] -= coef @ centre
        equation = Equation(products, coef, self.shift, family)
        criterion = float(self._criterion(deviance, len(coef)))
        return Regression(terms, equation, basis, root.coef, root.mean, deviance, criterion)

    def add(self, fit: Regression, terms: Sequence[Term]) -> Regression | None:
        """The best fit with one more of these terms, unless the fit is already exact."""
        if not terms or fit.deviance <= self.floor:
            return None
        weights, inverse = self._curvature(fit)
        blocks = [self.products(term) for term in terms]
        score, left, _ = self._candidates(fit, [block[0] for block in blocks], weights, inverse)
        gains = score**2 / left
        for index, block in enumerate(blocks):
            if len(block) > 1:
                lines = self._centred(block)[0]
                cross = (lines * weights) @ fit.basis.T
                pull = lines @ (self.weights * (self.y - fit.mean))
                whole = (1 + RIDGE) * (lines * weights) @ lines.T
                gains[index] = pull @ invert(whole - cross @ inverse @ cross.T) @ pull
        sizes = len(inverse) + np.array([*map(len, blocks)])
        return self._best(fit, fit.deviance - gains, sizes, lambda i: [*fit.terms, terms[i]])

    def delete(self, fit: Regression, terms: Sequence[Term]) -> Regression | None:
        """The best fit without one of these terms."""
        if not terms:
            return None
        inverse, coef, places = self._curvature(fit)[1], fit.coef, self._places(fit)
        own = [places[term] for term in terms]
        costs = np.array([coef[at] @ invert(inverse[at, at]) @ coef[at] for at in own])
        sizes = np.array([len(coef) - len(coef[at]) for at in own])
        return self._best(
            fit, fit.deviance + costs, sizes, lambda i: [t for t in fit.terms if t != terms[i]]
        )

    def substitute(self, fit: Regression, pairs: Sequence[tuple[Term, Term]]) -> Regression | None:
        """The best fit with an old term replaced by a new one; each has a single column."""
        if not pairs:
            return None
        (weights, inverse), places = self._curvature(fit), self._places(fit)
        number = {term: at for at, term in enumerate(dict.fromkeys(new for _, new in pairs))}
        products = [self.products(term)[0] for term in number]
        score, left, slopes = self._candidates(fit, products, weights, inverse)
        old, new = np.array([(places[old].start, number[new]) for old, new in pairs]).T
        coef, slope = fit.coef[old], slopes[old, new]
        # What only the old term explained returns to the residual, and to the new term.
        unique = 1 / np.maximum(inverse[old, old], 1e-100)
        gains = (score[new] + slope * coef * unique) ** 2 / (left[new] + slope**2 * unique)

        def swapped(index: int) -> list[Term]:
            return [pairs[index][1] if term == pairs[index][0] else term for term in fit.terms]

        return self._best(fit, fit.deviance + coef**2 * unique - gains, len(inverse), swapped)

    def _deviance(self, mean: Floats) -> float:
        if not self.task.binary:
            return float((self.y - mean) ** 2 @ self.weights)
        p, y = mean.clip(1e-15, 1 - 1e-15), self.y
        return -2 * float((y * np.log(p) + (1 - y) * np.log(1 - p) + self.entropy) @ self.weights)

    def _centred(self, products: Sequence[Term]) -> tuple[Floats, Floats]:
        """Their lines, and the means taken out. Most are asked for again at every step."""
        if len(self._built) * len(self.y) > KEPT_CELLS:
            self._built.clear()
        if new := [one for one in products if one not in self._built]:
            lines = evaluate(self.lines, new)
            # From the first row's value, so that a constant becomes exactly zero.
            first = lines[:, 0].copy()
            lines -= first[:, None]
            centre = lines @ self.weights / len(self.y)
            lines -= centre[:, None]
            self._built |= zip(new, zip(lines, first + centre, strict=True), strict=True)
        found, means = zip(*(self._built[one] for one in products), strict=True)
        return np.array(found), np.array(means)

    def _places(self, fit: Regression) -> dict[Term, slice]:
        ends = np.cumsum([1, *(len(self.products(term)) for term in fit.terms)]).tolist()
        return {term: slice(*at) for term, at in zip(fit.terms, pairwise(ends), strict=True)}

    def _curvature(self, fit: Regression) -> tuple[Floats, Floats]:
        """The working weights, and the inverse of the information."""
        weights = self.weights * np.maximum(self.task.family.slope(fit.mean), 1e-10)
        information = (fit.basis * weights) @ fit.basis.T
        # The ridge makes each of two aliased columns free to delete.
        return weights, invert(information + np.diag(RIDGE * information.diagonal()))

    def _candidates(
        self, fit: Regression, products: Sequence[Term], weights: Floats, inverse: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Each column's score, its sum of squares beyond the basis, and its slopes on that."""
        against = np.vstack([self.weights * (self.y - fit.mean), fit.basis * weights])
        size = max(1, BLOCK_CELLS // len(self.y))
        parts = []
        for start in range(0, len(products), size):
            lines = self._centred(products[start : start + size])[0]
            parts.append(np.vstack([lines**2 @ weights, against @ lines.T]))
        table = np.hstack(parts)
        squares, cross, slopes = table[0], table[2:], inverse @ table[2:]
        left = squares - (cross * slopes).sum(axis=0)
        return table[1], np.where(left > REDUNDANT * squares, left, np.inf), slopes

    def _criterion(self, deviance: Floats | float, size: Ints | int) -> Floats:
        deviance = np.maximum(deviance, self.floor)
        misfit = deviance if self.bernoulli else len(self.y) * np.log(deviance)
        return np.asarray(misfit + self.penalty * size)

    def _best(
        self,
        near: Regression,
        deviances: Floats,
        sizes: Ints | int,
        move: Callable[[int], list[Term]],
    ) -> Regression:
        """Fit the terms of each `move` that is expected to do best, and return the best fit."""
        # A score statistic can exceed the whole deviance, so ties at the floor go to the larger.
        order = np.lexsort([deviances, self._criterion(deviances, sizes)])
        fits = (self.fit(move(i), near) for i in order[: SHORTLIST if self.task.binary else 1])
        return min(fits, key=lambda fit: fit.criterion)
