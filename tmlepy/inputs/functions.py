"""The functions that a formula may call: formulaic's, and those that R users expect."""

from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform

from tmlepy.errors import unknown
from tmlepy.inputs.columns import label


@stateful_transform
def ns(
    x: Any, df: int = 1, knots: Any = None, Boundary_knots: Any = None, _state: Any = None
) -> Any:
    """R's natural spline: `df` columns, with knots at quantiles."""
    if knots is None:
        knots = _state.setdefault("quantiles", np.quantile(x, np.arange(1, df) / df))
    lowest, highest = _state.setdefault("range", Boundary_knots or (np.min(x), np.max(x)))
    inner = sorted({knot for knot in np.ravel(knots) if lowest < knot < highest})
    if not inner:
        return x
    return TRANSFORMS["cr"](
        x, knots=inner, lower_bound=lowest, upper_bound=highest, constraints="center", _state=_state
    )


@stateful_transform
def bs(x: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
    """B-splines that, like R's, go on past the range that they were fitted on."""
    return TRANSFORMS["bs"](x, *args, **{"extrapolation": "extend", **options}, _state=_state)


@stateful_transform
def cr(x: Any, *args: Any, _state: Any = None, **options: Any) -> Any:
    """Cubic regression splines that leave the constant to the intercept."""
    return TRANSFORMS["cr"](x, *args, **{"constraints": "center", **options}, _state=_state)


@stateful_transform
def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    right: bool = True,
    include_lowest: bool = False,
    _state: Any = None,
) -> Any:
    bands, _state["breaks"] = pd.cut(
        x, _state.get("breaks", breaks), right, labels, retbins=True, include_lowest=include_lowest
    )
    return bands


def ifelse(condition: Any, yes: Any, no: Any) -> pd.Series:
    return pd.Series(np.where(condition, yes, no))


def log(x: Any, base: float | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


@stateful_transform
def relevel(x: Any, ref: Any, _state: Any = None) -> pd.Series:
    x = pd.Series(np.asarray(x, dtype=object)).map(label)
    if "levels" not in _state:
        if label(ref) not in set(x):
            raise unknown("level in relevel:", ref, sorted(set(x)))
        _state["levels"] = [label(ref), *sorted(set(x) - {label(ref)})]
    return x.astype(pd.CategoricalDtype([*dict.fromkeys([*_state["levels"], *x])]))


def interaction(*columns: Any) -> pd.Series:
    rows = zip(*(np.asarray(column, dtype=object) for column in columns), strict=True)
    return pd.Series([".".join(map(label, row)) for row in rows], dtype=object)


def quantile(x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1)) -> Any:
    return np.quantile(x, probs)


def seq(start: float, to: float, by: float = 1) -> Any:
    return np.arange(start, to + by / 2, by)


def as_numeric(x: Any) -> pd.Series:
    return pd.to_numeric(pd.Series(np.asarray(x))).astype(float)


_FORMULAIC = "C I np contr Treatment Sum Poly Helmert Diff cc center scale standardize poly"
_NUMPY = "abs cos exp floor log10 log1p log2 max mean median min round sign sin sqrt sum"
_OURS = (as_numeric, bs, cr, cut, ifelse, interaction, log, ns, quantile, relevel, seq)
FUNCTIONS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in _FORMULAIC.split()},
    **{name: getattr(np, name) for name in _NUMPY.split()},
    **{function.__name__: function for function in _OURS},
    "as_integer": lambda x: np.trunc(as_numeric(x)),
    "c": lambda *values: [one for value in values for one in np.ravel(value).tolist()],
    "ceiling": np.ceil,
    "pmax": lambda *values: reduce(np.maximum, values),
    "pmin": lambda *values: reduce(np.minimum, values),
    "sd": lambda x: np.std(x, ddof=1),
    "Inf": np.inf,
    "pi": np.pi,
}
