"""Weighted cross-products and their inverses, for designs that may be collinear."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from tmlepy.arrays import Floats
from tmlepy.designs.sampling import Sampling

# A column is aliased when the others leave less than this share of its sum of squares.
ALIASED = 1e-12
ABSORBED = 0.95
BLOCK_CELLS = 2**16
SMALL_CELLS = 2**13


class ImplicitDesign(ABC):
    """A design matrix that is too large to build, but knows its products."""

    # Makes numpy leave `array @ design` to us.
    __array_ufunc__ = None

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def times(self, coef: Floats) -> Floats: ...

    @abstractmethod
    def __rmatmul__(self, values: Floats) -> Floats: ...

    @abstractmethod
    def gram(self, weights: Floats) -> Floats: ...


type Matrix = Floats | ImplicitDesign


def predictor(x: Matrix, coef: Floats) -> Floats:
    return x.times(coef) if isinstance(x, ImplicitDesign) else coef @ x.T


def _blocks(x: Floats) -> Iterator[slice]:
    """Runs of rows that fit the processor's cache, which also spares a copy of the design."""
    size = max(1024, BLOCK_CELLS // x.shape[1])
    return (slice(start, start + size) for start in range(0, len(x), size))


def gram(x: Matrix, weights: Floats) -> Floats:
    """X'WX for weights that are not negative."""
    if isinstance(x, ImplicitDesign):
        return x.gram(weights)
    if x.size <= SMALL_CELLS:
        return (x.T * weights) @ x
    root = np.sqrt(weights)
    total = np.zeros((x.shape[1], x.shape[1]))
    for rows in _blocks(x):
        scaled = x[rows].T * root[rows]
        total += scaled @ scaled.T
    return total


def invert(matrix: Floats) -> Floats:
    """A generalized inverse of a cross-product matrix, with zeros for aliased columns."""
    if matrix.size == 1:
        return 1 / matrix if matrix[0, 0] > 1e-300 else 0 * matrix
    diagonal = matrix.diagonal()
    scale = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
    scaling = scale[:, None] * scale
    factor, pivots, rank, _ = lapack.dpstrf(matrix * scaling, tol=ALIASED)
    if not rank:
        return np.zeros(matrix.shape)
    # With R'R the kept columns' matrix, the inverse is the cross-product of R's inverse.
    half = np.zeros((len(matrix), rank))
    half[pivots[:rank] - 1] = lapack.dtrtrs(factor[:rank, :rank], np.eye(rank))[0]
    return half @ half.T * scaling


def leverage(
    x: Floats, weights: Floats, sampling: Sampling | None = None, inverse: Floats | None = None
) -> Floats:
    """How far each row pulls its own fitted value. Give the `inverse` of X'WX if it is at hand.

    Rows of a cluster share the leverage of the cluster's mean row, since that is what shrinks
    the residual that they have in common.
    """
    inverse = invert(gram(x, weights)) if inverse is None else inverse
    if sampling is None or sampling.clusters is None:
        squares = [np.einsum("pn,pn->n", inverse @ x[rows].T, x[rows].T) for rows in _blocks(x)]
        return weights * np.concatenate(squares)
    totals = sampling.totals(weights[None])[0]
    means = sampling.totals(x.T * weights) / np.where(totals > 0, totals, 1)
    values = leverage(means.T, totals, inverse=inverse)
    # A cluster with a coefficient of its own has no common residual left to restore.
    return sampling.leverage_by_row(np.where(values < ABSORBED, values, 0), totals)
