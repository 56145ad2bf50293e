"""Variables as the user knows them: age, where the formula has ns(age, 3)."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.inputs.columns import Dates, Levels, as_levels, as_series
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor, alias
from tmlepy.inputs.formula import columns_of
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.rows import marker
from tmlepy.record import record

CATEGORIES = ("C", "factor", "ordered", "relevel")
MOST_LEVELS = 30


class Line(NamedTuple):
    """A variable's numbers or, for one `level` of it, 0 and 1. They are NaN in its gaps."""

    variable: str
    level: str | None
    values: Floats

    @property
    def label(self) -> str:
        return self.variable if self.level is None else f"{self.variable} = {self.level}"

    def lagged(self, back: int) -> Line:
        """As a formula would name it, `back` periods later."""
        lag = re.fullmatch(r"lag\((.+), (\d+)\)", self.variable)
        name, back = (lag[1], back + int(lag[2])) if lag else (self.variable, back)
        return self._replace(variable=f"lag({name}, {back})" if back > 1 else f"lag({name})")


@record
class Measured:
    """The columns that some `factors` read, in some `rows` (None: all). Nothing is read until used.

    Another population's rows may stand `below`. `gaps` are over the user's whole frame.
    """

    table: Frame
    factors: Sequence[Factor]
    rows: Ints | None = None
    below: Frame | None = None
    gaps: Mapping[str, Flags] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """Results that are saved, or sent to a worker, hold no columns but these."""

        def bare(table: Frame) -> Frame:
            columns = {name: table[name] for name in self.names}
            keys = {name: name for name in columns}
            return Frame(None, keys, set(), table.index, table.rows, columns)

        return vars(self) | {"table": bare(self.table), "below": self.below and bare(self.below)}

    @property
    def names(self) -> list[str]:
        return columns_of(self.factors)

    @property
    def recorded(self) -> list[str]:
        """Without the columns that mark gaps."""
        markers = {*map(marker, self.names)}
        return [name for name in self.names if name not in markers]

    def lines(self) -> Iterator[Line]:
        declared = {one.columns[0]: one for one in self.factors if _declares_levels(one)}
        rows = slice(None) if self.rows is None else self.rows
        for name in self.names:
            column = self._column(name, declared.get(name))
            blank = np.where(self.unrecorded(name), np.nan, 0)
            if isinstance(column, Levels):
                for code, level in enumerate(column.labels):
                    yield Line(name, level, (column.codes[rows] == code) + blank)
            else:
                yield Line(name, None, column[rows] + blank)

    def unrecorded(self, name: str) -> Flags:
        """Where a value was filled in or imputed."""
        tables = [self.table, *filter(None, [self.below])]
        filled = np.concatenate(
            [
                np.asarray(one[marker(name)]) == 1
                if marker(name) in one.keys
                else np.zeros(len(one), dtype=bool)
                for one in tables
            ]
        )
        if name in self.gaps:
            filled[: len(self.table)] |= self.gaps[name][self.table.places]
        return filled if self.rows is None else filled[self.rows]

    def _column(self, name: str, declared: Factor | None) -> Floats | Levels:
        own = self.table[name]
        if isinstance(own, Levels) or declared:
            own = self.table.levels(name)
            if self.below:
                other = self.below.levels(name)
                codes = pd.Index(own.labels).get_indexer(other.labels)[other.codes]
                own = replace(own, codes=np.r_[own.codes, codes])
            if declared:
                return _relabelled(own, declared)
            return own if Factor.column(name) in self.factors else _commonest(own)
        return np.concatenate([_numbers(one[name]) for one in (self.table, self.below) if one])


def _declares_levels(factor: Factor) -> bool:
    """Whether it takes a column's own values as categories, as factor(x) does."""
    if factor.plain:
        return factor.declared
    node = factor.outermost
    return (
        isinstance(node, ast.Call)
        and ast.unparse(node.func) in CATEGORIES
        and [*map(ast.unparse, node.args[:1])] == [*map(alias, factor.columns)]
    )


def _relabelled(column: Levels, factor: Factor) -> Levels:
    """With any names and order that the formula itself gives the levels."""
    if factor.plain or any(alias(name, "u") in factor.code for name in factor.names):
        return column
    table = Frame.of(pd.DataFrame({factor.columns[0]: as_series(column)}))
    return as_levels(evaluate(factor, table, {}))


def _commonest(column: Levels) -> Levels:
    """An expression may pick a few out of thousands of codes."""
    return column.keeping(np.sort(np.argsort(-column.counts, kind="stable")[:MOST_LEVELS]))


def _numbers(column: Any) -> Floats:
    """A date counts in years, and a duration in days."""
    if not isinstance(column, Dates):
        return column
    parts = column.series.dt
    if column.series.dtype.kind == "m":
        return parts.total_seconds().to_numpy(float) / 86_400
    return (parts.year + (parts.day_of_year - 1) / 366).to_numpy(float)
