"""Array types, and a few operations on them.

Per-row quantities keep the rows on the last axis: predictions are (arms, rows) and influence
curves (parameters, rows), so that they broadcast against the outcome. Only design matrices are
(rows, columns), stored column by column.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]
type Flags = NDArray[np.bool_]

ALL_LINES = slice(None)


def take_rows(matrix: Floats, rows: Ints) -> Floats:
    """Select rows of a design matrix and keep it column-major."""
    return matrix.T.take(rows, axis=1).T


def running(values: Floats, operation: np.ufunc = np.add) -> Floats:
    """Accumulate down the first axis. With long lines a loop is several times numpy's own speed."""
    if values[0].size < 256:
        return operation.accumulate(values, axis=0)
    totals = np.empty_like(values)
    totals[0] = values[0]
    for (before, line), own in zip(pairwise(totals), values[1:], strict=True):
        operation(before, own, out=line)
    return totals


def over_lines(values: Floats) -> Floats:
    """Sum the last axis but one. Most often it holds one line, which needs no copy."""
    return values[..., 0, :] if values.shape[-2] == 1 else values.sum(axis=-2)


def scaled(values: Floats, factor: Floats | float) -> Floats:
    """Their product. Most often the factor is a lone 1, which needs no copy."""
    if isinstance(factor, np.ndarray) and factor.size == 1 and factor.ndim <= values.ndim:
        factor = float(factor.item())
    return values if isinstance(factor, float) and factor == 1 else values * factor


def evenly_spaced(size: int, most: int) -> Ints:
    """Up to `most` positions among `size`, from the first to the last."""
    return np.unique(np.linspace(0, size - 1, most).round().astype(int))


def final(lines: Iterable[Floats], rows: int) -> Floats:
    """Each row's value in the last line that is long enough to hold it; 0 if none is."""
    values = np.zeros(rows)
    for line in lines:
        values[: len(line)] = line
    return values


def padded(values: Floats, rows: int) -> Floats:
    """Fill the last axis up to so many rows with zeros."""
    if values.shape[-1] == rows:
        return values
    whole = np.zeros((*values.shape[:-1], rows))
    whole[..., : values.shape[-1]] = values
    return whole
