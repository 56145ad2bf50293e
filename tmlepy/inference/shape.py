"""How unevenly the units share an estimate's error."""

from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats


class Shape(NamedTuple):
    """The `variance` that each estimate's deviations give, and the sums of their `third` and
    `fourth` powers once that variance is scaled to 1."""

    units: int
    variance: Floats
    third: Floats
    fourth: Floats

    @classmethod
    def of(cls, deviations: Floats) -> Shape:
        variance, scaled = _normalized(deviations)
        squares = scaled * scaled
        third, fourth = np.vecdot(squares, scaled), np.vecdot(squares, squares)
        return cls(deviations.shape[1], variance, third, fourth)

    def df(self, beyond_skewness: bool = False) -> Floats:
        """Degrees of freedom that are few when a few units carry most of the variance.

        `beyond_skewness` leaves out the part of the variance's error that follows from the mean's,
        which for a plain proportion is all of it.
        """
        excess = self.units * (self.fourth - beyond_skewness * self.third**2) - 1
        return np.clip(2 * self.units / np.maximum(excess, 1e-12), 1, max(self.units - 2, 1))

    def skewness(self, std_err: Floats) -> Floats:
        """That of each estimate, whose standard error may hold more than this variance."""
        return self.third * (np.sqrt(self.variance) / np.where(std_err > 0, std_err, np.inf)) ** 3


class Moments(NamedTuple):
    """The joint moments of a few lines of deviations, which give the shape of any sum of them.

    They are taken of orthonormal lines, so that large terms do not cancel. `factor` leads back.
    """

    units: int
    factor: Floats
    third: Floats
    fourth: Floats

    @classmethod
    def of(cls, deviations: Floats) -> Moments:
        basis, factor = np.linalg.qr(deviations.T)
        pairs = _pairs(basis)
        return cls(len(basis), factor, pairs.T @ basis, pairs.T @ pairs)

    def shape(self, loadings: Floats) -> Shape:
        variance, scaled = _normalized(loadings @ self.factor.T)
        pairs = _pairs(scaled)
        third, fourth = np.vecdot(pairs @ self.third, scaled), np.vecdot(pairs @ self.fourth, pairs)
        return Shape(self.units, variance, third, fourth)


def _normalized(lines: Floats) -> tuple[Floats, Floats]:
    squares = np.vecdot(lines, lines)
    return squares, lines / np.sqrt(np.maximum(squares, 1e-300))[:, None]


def _pairs(rows: Floats) -> Floats:
    """The products of every two columns."""
    return (rows[:, :, None] * rows[:, None]).reshape(len(rows), -1)
