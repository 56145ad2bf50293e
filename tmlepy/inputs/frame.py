"""The user's data frame, read one column at a time and never changed."""

import math
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Ints
from tmlepy.errors import TmlepyError, count
from tmlepy.inputs.columns import (
    Column,
    Levels,
    as_levels,
    as_series,
    combinations,
    extent,
    is_missing,
    label,
    not_dates,
    read_column,
)
from tmlepy.inputs.header import Header, unknown_column
from tmlepy.inputs.text import check_spelling
from tmlepy.record import record


def normalized(name: object) -> str:
    """An accent may be stored with its letter or apart from it."""
    return unicodedata.normalize("NFC", str(name))


@record
class Frame:
    """Some `rows` of a frame (None: all). `columns` holds those already read, or replaced.

    `keys` say where each stands: by position in pandas, else by name, or None if it was derived.
    """

    frame: Any
    keys: dict[str, Any]
    repeated: set[str]
    index: pd.Index
    rows: Ints | None = None
    columns: dict[str, Column] = field(default_factory=dict)
    _summaries: dict[tuple[str, Any], tuple[Column, Any]] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Any) -> Frame:
        if isinstance(data, Frame):
            return data
        if isinstance(data, pd.DataFrame):
            frame, index, labels = data.copy(deep=False), data.index, data.columns.tolist()
            keys: Iterable[Any] = range(len(labels))
        elif nw.dependencies.is_into_dataframe(data):
            frame = nw.from_native(data, eager_only=True)
            index, labels, keys = pd.RangeIndex(len(frame)), frame.columns, frame.columns
        else:
            raise TmlepyError(
                f"The data must be a pandas or polars data frame, not {type(data).__name__}."
            )
        if not len(index):
            raise TmlepyError("The data frame has no rows.")
        names = [*map(normalized, labels)]
        places = dict(zip(names, keys, strict=True))
        repeated = {name for name, key in zip(names, keys, strict=True) if places[name] != key}
        return cls(frame, places, repeated, index)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return Header(self)

    @property
    def labels(self) -> pd.Index:
        """These rows' own part of the frame's index."""
        return self.index if self.rows is None else self.index[self.rows]

    @property
    def places(self) -> Ints:
        """These rows' positions in the frame."""
        return np.arange(len(self.index)) if self.rows is None else self.rows

    def __len__(self) -> int:
        return len(self.index if self.rows is None else self.rows)

    def __getitem__(self, name: str) -> Column:
        if name not in self.columns:
            column = read_column(self._values(self._key(name)), name)
            if self.rows is not None:
                column = column[self.rows]
            if isinstance(column, Levels):
                column = column.used()
                check_spelling(column, name)
            self.columns[name] = column
        return self.columns[name]

    def levels(self, name: str) -> Levels:
        """A column without missing values as categories."""
        not_dates(self[name], name)
        return self._once(name, as_levels)

    def extent(self, name: str) -> tuple[float, float]:
        """The least and the greatest of a column of numbers, which settle most checks of it."""
        return self._once(name, extent)

    def _once[Summary](self, name: str, summarize: Callable[[Any], Summary]) -> Summary:
        """Tables that were made from one another share these, so the column must be the same."""
        column, known = self[name], self._summaries.get((name, summarize))
        if known is None or known[0] is not column:
            known = self._summaries[name, summarize] = column, summarize(column)
        return known[1]

    def find(self, name: object, role: str) -> str:
        """The column that an argument names."""
        if not isinstance(name, str | int):
            raise TmlepyError(f"{role} must be the name of a column, not {type(name).__name__}.")
        if normalized(name) not in self.keys:
            raise unknown_column(name, self.names, f"column for {role}")
        return normalized(name)

    def take(self, kept: Flags) -> Frame:
        if kept.all():
            return self
        part = self.select(np.flatnonzero(kept))
        used = {name: c.used() for name, c in part.columns.items() if isinstance(c, Levels)}
        return part.with_columns(used)

    def select(self, rows: Ints) -> Frame:
        """Rows by position, in any order and with repeats."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        rows = rows if self.rows is None else self.rows[rows]
        return replace(self, rows=rows, columns=columns, _summaries={})

    def with_columns(self, columns: Mapping[str, Column]) -> Frame:
        keys = self.keys | {name: None for name in columns if name not in self.keys}
        return replace(self, keys=keys, columns={**self.columns, **columns})

    def borrowing(self, sources: Mapping[str, Ints]) -> Frame:
        """With some columns taken from these rows. The others need not be read again."""
        keyed = {self.keys[name]: rows for name, rows in sources.items()}
        if self._pandas:
            frame = self.frame.copy(deep=False)
            for key, rows in keyed.items():
                frame.isetitem(key, frame.iloc[:, key].array.take(rows))
        else:
            frame = self.frame.with_columns(*(self.frame[k][r] for k, r in keyed.items()))
        kept = {name: column for name, column in self.columns.items() if name not in sources}
        return replace(self, frame=frame, columns=kept)

    def stored(self, name: str) -> pd.Series:
        """A column with the dtype that the user gave it."""
        if (key := self._key(name)) is None:
            return as_series(self.columns[name])
        series = self.frame.iloc[:, key] if self._pandas else pd.Series(self._values(key))
        return series if self.rows is None else series.iloc[self.rows]

    def missing(self, name: str) -> Flags:
        return is_missing(self[name])

    def holed(self, names: Iterable[str]) -> list[str]:
        """Those of these columns that have a missing value."""
        return [name for name in names if self._has_gaps(name)]

    def _has_gaps(self, name: str) -> bool:
        if isinstance(column := self[name], np.ndarray):
            return math.isnan(self.extent(name)[0])
        return bool(is_missing(column).any())

    def empty_rows(self, first: str) -> Flags:
        """Rows with nothing in any column. Looking at the `first` usually settles it."""
        if not self._has_gaps(first):
            return np.zeros(len(self), dtype=bool)
        empty = self.missing(first)
        for key in range(self.frame.shape[1]) if self._pandas else self.frame.columns:
            if not empty.any():
                break
            cells = self._values(key)[self.places[empty]]
            numbers = cells.dtype.kind in "biuf"
            empty[empty.copy()] = pd.isna(cells) if numbers else [*map(_is_blank, cells)]
        return empty

    def identifiers(self, name: str) -> Ints:
        """Number a column's distinct values, which may be too large for floats; -1 is missing."""
        if isinstance(column := self[name], Levels):
            return column.codes
        return np.where(is_missing(column), -1, self.stored(name).factorize()[0])

    def groups(self, names: Sequence[str], role: str) -> Ints:
        """Number the combinations of some columns' values from 0, none of which may be missing."""
        lines = [self.identifiers(self.find(name, role)) for name in names]
        for name, codes in zip(names, lines, strict=True):
            if gaps := np.count_nonzero(codes < 0):
                raise TmlepyError(
                    f"A value for {role} is missing in {name!r} ({count(int(gaps), 'row')}). Fill "
                    "it in or remove those rows."
                )
        return combinations(lines, len(self))

    def describe(self, names: Sequence[str], row: int | np.integer[Any]) -> str:
        """One row's values in some columns, for a message."""
        values = (as_series(self[normalized(name)]).iloc[row] for name in names)
        return " and ".join(
            f"{name} = {label(value)}" for name, value in zip(names, values, strict=True)
        )

    def positions(self, part: Frame) -> Ints:
        """Where the rows of a table that was taken from this one stand in it."""
        if part.rows is None:
            return np.arange(len(self))
        if self.rows is None:
            return part.rows
        order = np.argsort(self.rows)
        return order[np.searchsorted(self.rows, part.rows, sorter=order)]

    @property
    def _pandas(self) -> bool:
        return isinstance(self.frame, pd.DataFrame)

    def _key(self, name: str) -> Any:
        if name not in self.keys:
            raise unknown_column(name, self.names)
        if name in self.repeated:
            times = count([normalized(key) for key in self.frame.columns].count(name), "column")
            raise TmlepyError(f"{times} are named {name!r}. Rename or drop all but one.")
        return self.keys[name]

    def _values(self, key: Any) -> Any:
        """A whole column, as an array of numpy's or of pandas."""
        if self._pandas:
            labels = self.frame.columns  # A label finds a column in half the time of a position.
            column = self.frame[labels[key]] if labels.is_unique else self.frame.iloc[:, key]
            return column.values if isinstance(column.dtype, np.dtype) else column.array
        series = self.frame[key]
        if (dtype := series.dtype).is_nested():
            return pd.Series(series.to_list()).array
        if dtype in (nw.Int128, nw.UInt128):  # numpy has no such type.
            return pd.Series(series.to_list(), dtype=object).infer_objects().to_numpy()
        if dtype == nw.Enum:
            return pd.Categorical(series.to_numpy(), dtype.categories, True)
        return pd.Categorical(series.to_numpy()) if dtype == nw.Categorical else series.to_numpy()


def _is_blank(cell: Any) -> bool:
    return not cell.strip() if isinstance(cell, str | bytes) else pd.isna(cell) is True
