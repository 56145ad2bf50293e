"""Why a column is unknown, which is often that the file's header was misread."""

import re
import weakref
from collections.abc import Collection, Iterable
from typing import Any, Self

import pandas as pd

from tmlepy.errors import TmlepyError, unknown

SEARCHED_ROWS = 30
SEPARATORS = (";", "\t", ",", "|", r"\s+")
# The byte-order mark, and what it becomes when read as Latin-1.
BOM = re.compile("^(\ufeff|ï»¿)")


class Header(tuple[str, ...]):
    """A table's names. They are keys of caches, so they must not keep the table alive."""

    table: weakref.ref[Any]

    def __new__(cls, table: Any) -> Self:
        header = super().__new__(cls, table.keys)
        header.table = weakref.ref(table)
        return header

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def unknown_column(
    name: object, columns: Collection[str], what: str = "column", others: Iterable[str] = ()
) -> TmlepyError:
    """`others` are further names that could have been meant."""
    wanted = str(name)
    if cause := _in_rows(wanted, columns) or _in_names(wanted, columns):
        return TmlepyError(f"Unknown {what} {name!r}. {cause}")
    error = unknown(what, name, [*columns, *others])
    if what == "column" and any(
        wanted in column and not column.replace(".", "_").isidentifier() for column in columns
    ):
        return TmlepyError(f"{error} Write a name with spaces or signs in `backticks`.")
    return error


def _in_names(name: str, columns: Collection[str]) -> str | None:
    for column in columns:
        if _bare(column) == name and (mark := BOM.match(column)):
            return (
                f"The header {column!r} starts with a byte-order mark (BOM), {mark[0]!r}. Read the "
                "file again with encoding='utf-8-sig'."
            )
        if column.strip() == name:
            return (
                f"The header {column!r} has stray spaces. Remove them with "
                "data.columns = [name.strip() for name in data.columns]."
            )
    # A header that was not split leaves one column, or a few if its names hold commas.
    for column in columns:
        separator = _separator(name, column, spaces=len(columns) == 1)
        if separator and len(re.split(_pattern(separator), column)) > len(columns):
            return (
                f"The file was read with the wrong separator: one column is named "
                f"{column[:60]!r}. {_read_again(separator)}"
            )
    return None


def _in_rows(name: str, columns: Collection[str]) -> str | None:
    table = columns.table() if isinstance(columns, Header) else None
    if table is None:
        return None
    top = table.frame.head(SEARCHED_ROWS)
    if isinstance(top, pd.DataFrame):
        # Under a title of one cell, pandas takes all columns but the last for the index.
        cells = top.reset_index(drop=top.index.dtype.kind != "O", allow_duplicates=True)
        rows = cells.to_numpy(object).tolist()
    else:
        rows = top.rows()
    found = [
        (number, separator)
        for number, row in enumerate(rows)
        for cell in row
        if isinstance(cell, str)
        if (separator := _separator(name, cell, spaces=False)) or _bare(cell) == name
    ]
    # A header stands once, and holds no numbers: otherwise the name is only a level.
    if len(found) != 1:
        return None
    number, separator = found[0]
    if not all(isinstance(cell, str) or pd.isna(cell) is True for cell in rows[number]):
        return None
    line = number + (not all(column.isdecimal() for column in columns))
    return (
        f"It stands as a value in row {number + 1}, so the header was read as data, as happens "
        f"below a title. {_read_again(separator, line)}"
    )


def _bare(text: str) -> str:
    return BOM.sub("", text).strip().strip('"')


def _pattern(separator: str) -> str:
    return re.escape(separator) if len(separator) == 1 else separator


def _separator(name: str, text: str, spaces: bool) -> str | None:
    """The separator that makes the name one of the text's several fields."""
    for separator in SEPARATORS if spaces else SEPARATORS[:-1]:
        fields = re.split(_pattern(separator), text)
        if len(fields) > 1 and name in map(_bare, fields):
            return separator
    return None


def _read_again(separator: str | None, line: int | None = None) -> str:
    """Unlike skiprows=, header= passes over blank lines, as the rows that we counted did."""
    options = [("sep", "separator", separator), ("header", "skip_rows", line)]
    given = [option for option in options if option[-1] is not None]
    pandas, polars = (", ".join(f"{one[i]}={one[-1]!r}" for one in given) for i in (0, 1))
    other = "" if separator == SEPARATORS[-1] else f" (in polars, {polars})"
    decimals = " If its decimals are commas, add decimal=','." * (separator == ";")
    return f"Read the file again with {pandas}{other}.{decimals}"
