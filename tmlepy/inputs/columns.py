"""One column, whatever its dtype, as numbers, levels or dates."""

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError, count, listing
from tmlepy.record import record

# Whole numbers below this are their own codes, which spares a sort.
MOST_COUNTED = 100


@record
class Levels:
    """A categorical column; code -1 is missing. `declared`: the user said that it is one.

    It is `ranked` if the user called its levels a scale, and `ordered` if they at least put them
    in an order other than the alphabet's.
    """

    codes: Ints
    levels: Sequence[Any]
    declared: bool = True
    ranked: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Ints | Flags) -> Levels:
        return Levels(self.codes[rows], self.levels, self.declared, self.ranked)

    @cached_property
    def labels(self) -> list[str]:
        return [label(level) for level in self.levels]

    @property
    def ordered(self) -> bool:
        labels = self.labels
        alphabetical = sorted(labels), sorted(labels, key=str.casefold)
        return self.ranked or (isinstance(self.levels[0], str) and labels not in alphabetical)

    @cached_property
    def counts(self) -> Ints:
        return np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]

    def keeping(self, positions: Sequence[int] | Ints) -> Levels:
        """Reorder the levels. Those left out become missing."""
        recode = [-1] * (len(self.levels) + 1)
        for new, old in enumerate(positions):
            recode[old] = new
        levels = [self.levels[i] for i in positions]
        return Levels(np.array(recode).take(self.codes), levels, self.declared, self.ranked)

    def used(self) -> Levels:
        return self.keeping(np.flatnonzero(self.counts)) if 0 in self.counts.tolist() else self


@record
class Dates:
    """Dates or durations, which a formula may use only through `.dt`."""

    series: pd.Series

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: Ints | Flags) -> Dates:
        return Dates(self.series.iloc[rows])


type Column = Floats | Levels | Dates


def label(level: Any) -> str:
    """Write a level the same way whether it was stored as an integer or a float."""
    if isinstance(level, (float, np.floating)):
        return str(int(level)) if float(level).is_integer() else f"{level:.7g}"
    return str(level).removesuffix(" 00:00:00") if isinstance(level, datetime.date) else str(level)


def read_column(values: Any, name: str) -> Column:
    """From a series or an array. Blank text is missing, and booleans are 0 and 1."""
    dtype = values.dtype
    if dtype.kind in "biuf":
        if isinstance(dtype, np.dtype):
            return np.asarray(values, dtype=float)
        return values.to_numpy(dtype=float, na_value=np.nan)
    values = values.array if isinstance(values, pd.Series) else values
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        return Dates(pd.Series(values))
    if isinstance(dtype, pd.CategoricalDtype):
        codes = values.codes.astype(np.intp)
        return _without_blanks(Levels(codes, dtype.categories.tolist(), ranked=dtype.ordered))
    try:
        codes, uniques = pd.factorize(values)
    except (TypeError, NotImplementedError) as error:
        raise TmlepyError(f"{name!r} holds lists or other objects, not numbers or text.") from error
    column = _without_blanks(Levels(codes, uniques.tolist(), dtype.name.startswith("dictionary")))
    levels = column.levels
    if levels and (column.declared or all(isinstance(level, str) for level in levels)):
        return column.keeping(sorted(range(len(levels)), key=levels.__getitem__))
    if all(
        isinstance(level, Number | np.bool_) and not isinstance(level, complex) for level in levels
    ):
        return np.array([*levels, np.nan], dtype=float)[column.codes]
    if all(
        isinstance(level, datetime.date | datetime.time | datetime.timedelta) for level in levels
    ):
        return Dates(pd.Series(values))
    text = [isinstance(level, str) for level in levels]
    examples = [level for level in levels if isinstance(level, str)] or levels
    raise TmlepyError(
        f"{name!r} mixes kinds of value: text in {count(column.counts[text].sum(), 'row')} and "
        f"other things in the rest, as in {listing(examples, 3)}. Make it all numbers "
        "(pd.to_numeric) or all text."
    )


def _without_blanks(column: Levels) -> Levels:
    levels = [
        level.decode(errors="backslashreplace") if isinstance(level, bytes) else level
        for level in column.levels
    ]
    kept = [i for i, level in enumerate(levels) if not isinstance(level, str) or level.strip()]
    column = replace(column, levels=levels)
    return column if len(kept) == len(levels) else column.keeping(kept)


def is_missing(column: Column) -> Flags:
    if isinstance(column, Levels):
        return column.codes < 0
    return column.series.isna().to_numpy() if isinstance(column, Dates) else np.isnan(column)


def extent(values: Floats) -> tuple[float, float]:
    """The least and the greatest. Both are NaN if any is."""
    return float(np.minimum.reduce(values)), float(np.maximum.reduce(values))


def as_levels(column: Floats | Levels) -> Levels:
    """The distinct values of a column without missing ones, in order."""
    if isinstance(column, Levels):
        return column.used()
    low, high = extent(column) if len(column) else (0, 0)
    if 0 <= low <= high < MOST_COUNTED and ((codes := column.astype(np.intp)) == column).all():
        return Levels(codes, [*map(float, range(int(high) + 1))], declared=False).used()
    levels, codes = np.unique(column, return_inverse=True)
    return Levels(codes, levels.tolist(), declared=False)


def combinations(lines: Iterable[Ints], size: int) -> Ints:
    """Number the combinations of some codes from 0, in order. A code may be -1."""
    group = np.zeros(size, dtype=np.intp)
    for codes in lines:
        keys = group * (int(codes.max()) + 2) + codes + 1
        if keys.max() > 4 * size:
            group = np.unique(keys, return_inverse=True)[1]
        else:  # Counting is several times faster than sorting.
            group = (np.bincount(keys).astype(bool).cumsum() - 1)[keys]
    return group


def as_series(column: Column) -> pd.Series:
    """The column as a formula's functions see it."""
    if isinstance(column, Levels):
        return pd.Series(pd.Categorical.from_codes(column.codes, pd.Index(column.levels)))
    return column.series.reset_index(drop=True) if isinstance(column, Dates) else pd.Series(column)


def not_dates(column: Column, name: str) -> Floats | Levels:
    if isinstance(column, Dates):
        raise TmlepyError(
            f"{name!r} holds dates or durations in {count(len(column), 'row')}. Turn them into "
            "numbers in a unit of your choice, as in (end - start).dt.days."
        )
    return column
