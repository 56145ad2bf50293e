"""Splines and polynomials with R's arguments and R's columns."""

from typing import Any

import numpy as np
from formulaic.materializers.types import FactorValues
from formulaic.transforms import TRANSFORMS, stateful_transform

from tmlepy.inputs.vectors import c
from tmlepy.lazy import load


@stateful_transform
def ns(
    x: Any,
    df: int = 1,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = None,
    _state: Any = None,
) -> Any:
    """Cubic splines that are straight beyond the boundary."""
    x = np.asarray(x, dtype=float)
    if not _state:
        _state["knots"] = _knots(x, df - 1 - intercept, knots, Boundary_knots)
    low, *inner, high = _state["knots"]
    if low == high:
        return x
    sequence = np.sort([*[low, high] * 4, *inner])
    basis = load("scipy.interpolate").BSpline(
        sequence, np.eye(len(inner) + 4)[:, 0 if intercept else 1 :], 3
    )
    straight = np.linalg.qr(basis([low, high], 2).T, "complete").Q[:, 2:]
    inside = np.clip(x, low, high)
    return _numbered((basis(inside) + (x - inside)[:, None] * basis(inside, 1)) @ straight)


@stateful_transform
def bs(
    x: Any,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    Boundary_knots: Any = None,
    _state: Any = None,
    **options: Any,
) -> Any:
    """B-splines that go on past the boundary. The `options` are formulaic's."""
    x = np.asarray(x, dtype=float)
    intercept = options.pop("include_intercept", intercept)
    bounds = options.pop("lower_bound", x.min()), options.pop("upper_bound", x.max())
    if not _state:
        number = 0 if df is None else df - degree - intercept
        _state["knots"] = _knots(
            x, number, knots, bounds if Boundary_knots is None else Boundary_knots
        )
    low, *inner, high = _state["knots"]
    options.setdefault("extrapolation", "extend")
    return TRANSFORMS["bs"](x, None, inner, degree, intercept, low, high, **options)


def _knots(x: Any, number: int, knots: Any, boundary: Any) -> list[float]:
    """The boundary around the given knots, or around `number` of them at quantiles."""
    low, high = (x.min(), x.max()) if boundary is None else np.sort(c(boundary))
    if knots is not None:
        knots = np.sort(c(knots))
        if ((knots < low) | (knots > high)).any():
            raise ValueError(f"its knots must lie from {low:g} to {high:g}, or in Boundary.knots")
    elif number < 0:
        raise ValueError(f"df is too small by {-number}")
    else:
        knots = np.quantile(x[(low <= x) & (x <= high)], np.linspace(0, 1, int(number) + 2)[1:-1])
        # R moves a quantile that falls on the boundary an eighth of the way to the next knot.
        for end in (low, high):
            if len(others := knots[knots != end]):
                knots[knots == end] += (others[np.abs(others - end).argmin()] - end) / 8
    return [low, *knots[(low < knots) & (knots < high)], high]


@stateful_transform
def cr(x: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
    """Cubic regression splines that leave the constant to the intercept."""
    return TRANSFORMS["cr"](x, *args, **{"constraints": "center", **options}, _state=_state)


@stateful_transform
def poly(x: Any, degree: int = 1, raw: bool = False, _state: Any = None) -> Any:
    if np.ndim(degree):
        raise ValueError("poly() takes one column. Write poly(a, 2) * poly(b, 2) for two")
    if not (raw or _state) and degree >= len(np.unique(x)):
        raise ValueError("its degree must be less than the number of distinct values")
    return _numbered(np.asarray(TRANSFORMS["poly"](x, degree, raw, _state=_state)))


def _numbered(matrix: Any) -> Any:
    return FactorValues(matrix, column_names=tuple(str(i + 1) for i in range(matrix.shape[1])))
