"""R's vectors and logic. A test is 1 or 0, so that sums count, and NaN where it is undefined."""

import operator
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.errors import unknown


def c(*values: Any) -> Any:
    parts = [
        [*value] if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        for value in values
    ]
    items = [item for part in parts for item in part]
    return np.array(items, float if all(map(_is_number, items)) else object)


def seq(from_: Any = None, to: Any = None, by: Any = None, length_out: Any = None) -> Any:
    if any(map(np.ndim, (from_, to, by, length_out))):
        raise ValueError("seq() and ':' take single numbers. For a product, write a * b")
    if length_out is not None:
        steps = np.arange(np.ceil(length_out))
        if from_ is None or to is None:
            steps *= 1 if by is None else by
            return steps + (1 if from_ is None else from_) if to is None else to - steps[::-1]
        if by is not None:
            raise ValueError("seq() takes at most three of from, to, by and length.out")
        return np.linspace(from_, to, len(steps))
    if to is None and by is None:
        from_, to = 1, from_
    from_, to = (1 if end is None else end for end in (from_, to))
    by = np.copysign(1, to - from_) if by is None else by
    if (to - from_) * by < 0:
        raise ValueError("'by' has the wrong sign")
    # R's allowance for rounding, which lets seq(0, 0.3, 0.1) reach its end.
    values = from_ + np.arange(int((to - from_) / by + 1e-10) + 1.0) * by
    return np.clip(values, *sorted((from_, to)))


def written(value: Any) -> str:
    """A value as text, which is how R matches a number with a level."""
    return f"{value + 0.0:.15g}" if _is_number(value) else str(value)


def as_character(x: Any) -> Any:
    if not np.ndim(x):
        return written(x)
    codes, values = pd.Series(x).factorize()
    return pd.Series(np.array([*map(written, values), None], dtype=object)[codes], dtype=object)


def as_numeric(x: Any) -> Any:
    numbers = pd.to_numeric(pd.Series(np.atleast_1d(x))).astype(float)
    return numbers if np.ndim(x) else numbers[0]


def counted(x: Any) -> Any:
    """Booleans as numbers: numpy's sum of two is their 'or'."""
    return x * 1.0 if pd.api.types.is_bool_dtype(getattr(x, "dtype", None)) else x


def compare(left: Any, test: str, right: Any) -> Any:
    if test in ("eq", "ne") and (_is_text(left) or _is_text(right)):
        for column, level in ((left, right), (right, left)):
            if is_categorical(column) and not np.ndim(level):
                levels = [*map(written, column.dtype.categories)]
                if written(level) not in levels:
                    raise unknown("level", written(level), levels)
        left, right = as_character(left), as_character(right)
    return _truth(getattr(operator, test)(left, right), pd.isna(left) | pd.isna(right))


def within(x: Any, values: Any) -> Any:
    values = c(values)
    if _is_text(x) or _is_text(values):
        return _truth(as_character(c(x)).isin(as_character(values)))
    return _truth(np.isin(x, values))


def negate(x: Any) -> Any:
    return 1 - _logical(x)


def both(left: Any, right: Any) -> Any:
    left, right = _logical(left), _logical(right)
    return _truth(left * right == 1, np.isnan(left * right) & (left != 0) & (right != 0))


def either(left: Any, right: Any) -> Any:
    return negate(both(negate(left), negate(right)))


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    for branch in (yes, no):
        if is_categorical(branch) and not _is_text(branch.dtype.categories):
            raise ValueError("categories that are numbers need as.character() inside ifelse()")
    if _is_text(yes) or _is_text(no):
        yes, no = as_character(yes), as_character(no)
    test = _logical(test)
    chosen = counted(np.where(test, yes, no))
    return pd.Series(chosen).mask(np.isnan(test)) if chosen.ndim else chosen[()]


def is_categorical(x: Any) -> bool:
    return isinstance(getattr(x, "dtype", None), pd.CategoricalDtype)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real | np.bool_)


def _is_text(x: Any) -> bool:
    return is_categorical(x) or pd.api.types.infer_dtype(np.ravel(x)) in ("string", "mixed-integer")


def _logical(x: Any) -> Any:
    if _is_text(x):
        raise ValueError("categories are neither true nor false. Compare them, as in x == 'yes'")
    return _truth(np.not_equal(x, 0), pd.isna(x))


def _truth(holds: Any, undefined: Any = False) -> Any:
    values = np.where(undefined, np.nan, holds)
    return pd.Series(values) if values.ndim == 1 else values[()]


# What the operators are translated to, under names that no formula can hide.
OPERATORS: Mapping[str, Any] = {
    "_range": seq,
    "_where": ifelse,
    **{f"_{one.__name__}": one for one in (both, compare, counted, either, negate, within)},
}
