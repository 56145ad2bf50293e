"""The functions that a formula may call: formulaic's, and those that R users expect."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS

from tmlepy.inputs.categories import C, cut, factor, interaction, ordered, positions, relevel
from tmlepy.inputs.curves import bs, cr, ns, poly
from tmlepy.inputs.vectors import OPERATORS, as_character, as_numeric, c, ifelse, seq


def log(x: Any, base: float | None = None) -> Any:
    if base is None:
        return np.log(x)
    # The quotient is inexact at powers of the base, which matters to floor() and to tests.
    return np.log10(x) if base == 10 else np.log2(x) / np.log2(base)


def quantile(x: Any, probs: Any = (0, 0.25, 0.5, 0.75, 1)) -> Any:
    return np.quantile(x, probs)


def rounded(x: Any, digits: int = 0) -> Any:
    """R takes the nearer neighbour as stored, so 0.15 goes to 0.1 where numpy gives 0.2."""
    scale = 10.0**digits
    below = np.floor(x * scale)
    low, high = below / scale, np.ceil(x * scale) / scale
    down = (x - low < high - x) | ((x - low == high - x) & (below % 2 == 0))
    return low * down + high * (1 - down)


def _over_all(summary: Callable[[Any], Any]) -> Callable[..., Any]:
    """To numpy, a second argument would be an axis."""
    return lambda *values: summary(np.hstack(values))


_FORMULAIC = "I np contr Treatment Sum Poly Helmert Diff cc center scale standardize"
_NUMPY = "abs cos exp floor log10 log1p log2 mean median sign sin sqrt"
_CATEGORIES = (C, cut, factor, interaction, ordered, relevel)
_OTHERS = (as_character, as_numeric, bs, c, cr, ifelse, log, ns, poly, quantile, seq)
FUNCTIONS: dict[str, Any] = {
    **{name: TRANSFORMS[name] for name in _FORMULAIC.split()},
    **{name: getattr(np, name) for name in _NUMPY.split()},
    **{name: _over_all(getattr(np, name)) for name in ("max", "min", "sum")},
    **{function.__name__: function for function in (*_CATEGORIES, *_OTHERS)},
    "as_integer": lambda x: np.trunc(as_numeric(x)),
    "ceiling": np.ceil,
    "pmax": lambda *values: reduce(np.maximum, values),
    "pmin": lambda *values: reduce(np.minimum, values),
    "round": rounded,
    "sd": lambda x: np.std(x, ddof=1),
    "F": False,
    "Inf": np.inf,
    "T": True,
    "pi": np.pi,
}
CATEGORICAL = {function.__name__ for function in _CATEGORIES}
NAMESPACE = {**FUNCTIONS, **OPERATORS, "_positions": positions}
