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
# No column is near that while the variance inflation factors are below this.
MOST_INFLATION = 1e7
BLOCK_CELLS = 2**15
# With fewer columns, a plain product is faster than the symmetric one that does half the work.
WIDE = 32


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
    if isinstance(x, ImplicitDesign):
        return x.times(coef)
    # numpy's matrix product is slow with one column, as in most fluctuations.
    return coef * x[:, 0] if x.shape[1] == 1 else coef @ x.T


def _blocks(x: Floats) -> Iterator[slice]:
    """Runs of rows that fit the processor's cache, which also spares a copy of the design."""
    size = max(1024, BLOCK_CELLS // x.shape[1])
    return (slice(start, start + size) for start in range(0, len(x), size))


def gram(x: Matrix, weights: Floats) -> Floats:
    """X'WX for weights that are not negative."""
    if isinstance(x, ImplicitDesign):
        return x.gram(weights)
    if x.shape[1] < WIDE:
        if x.size <= BLOCK_CELLS:
            return (x.T * weights) @ x
        return np.sum([(x[rows].T * weights[rows]) @ x[rows] for rows in _blocks(x)], axis=0)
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
    _, inverse, failed = lapack.dposv(matrix, np.eye(len(matrix), order="F"))
    if not failed and diagonal.dot(inverse.diagonal()) < MOST_INFLATION:
        return inverse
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
        if x.shape[1] == 1:
            return weights * inverse[0, 0] * x[:, 0] ** 2
        squares = np.empty(len(x))
        for rows in _blocks(x):
            np.einsum("pn,pn->n", inverse @ x[rows].T, x[rows].T, out=squares[rows])
        return weights * squares
    totals = sampling.totals(weights[None])[0]
    means = sampling.totals(x.T * weights) / np.where(totals > 0, totals, 1)
    values = leverage(means.T, totals, inverse=inverse)
    # A cluster with a coefficient of its own has no common residual left to restore.
    return sampling.leverage_by_row(np.where(values < ABSORBED, values, 0), totals)
