"""Numbers as a paper would print them."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tmlepy.arrays import Floats


def formatter(values: ArrayLike, errors: ArrayLike = ()) -> Callable[[Any], str]:
    """One format for figures that are read together: two digits of the smallest error, or more."""
    sizes, spreads = (
        [abs(one) for one in np.asarray(given, dtype=float).ravel().tolist() if math.isfinite(one)]
        for given in (values, errors)
    )
    largest = max(sizes, default=0) or 1
    step = min((one for one in spreads if one > 1e-9 * largest), default=largest / 100)
    decimals = max(1 - math.floor(math.log10(step)), 2 if largest < 100 else 0)
    style = f".{decimals}f" if decimals <= 7 and largest < 1e9 else ".3e"

    def write(value: float) -> str:
        if math.isnan(value):
            return ""
        return format(value, "z" + style if abs(value) < 1e3 * max(largest, 1e3) else ".1e")

    return write


def p_value(value: float) -> str:
    if math.isnan(value):
        return ""
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def level(alpha: float) -> str:
    return f"{100 * (1 - alpha):.6g}%"


def span(values: Floats, digits: int) -> str:
    return " to ".join(dict.fromkeys(f"{end:.{digits}g}" for end in (values.min(), values.max())))
