"""New rows, encoded as the fitted ones were."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats, evenly_spaced
from tmlepy.errors import TmlepyError
from tmlepy.inputs.columns import Column, Levels, as_levels, as_series, not_dates
from tmlepy.inputs.encoding import Direct, Encoder
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.rows import Alignment, Rows, describe_missing, fill, typical
from tmlepy.record import record

GRID_POINTS = 60


@record
class NewData:
    """With `drop`, a row that lacks a covariate gets no prediction; otherwise it is refused.

    `periods` has the columns that describe each period, if a row is to be repeated for each.
    Columns that do not matter are `given` one value, so that new rows need not have them.
    """

    encoders: Sequence[Encoder]
    fills: Mapping[str, Any]
    drop: bool
    periods: Mapping[str, Floats] = field(default_factory=dict)
    given: Mapping[str, Column] = field(default_factory=dict)

    def encode(self, data: Any) -> tuple[Floats, Alignment]:
        table = Frame.of(data)
        first = np.zeros(len(table), dtype=np.intp)
        table = table.with_columns({name: one[first] for name, one in self.given.items()})
        rows = Rows(fill(table, self.fills))
        names = [*dict.fromkeys(name for encoder in self.encoders for name in encoder.sources)]
        names = [name for name in names if name not in self.periods]
        if holed := rows.table.holed(names):
            if not self.drop:
                raise TmlepyError(
                    f"The new data lack values in {describe_missing(rows.table, holed)}. Fill "
                    "them in or remove those rows."
                )
            rows = rows.without(rows.missing_any(holed), "with a missing covariate")
        table = rows.table
        if self.periods:
            people, periods = len(table), len(next(iter(self.periods.values())))
            table = table.select(np.tile(np.arange(people), periods)).with_columns(
                {name: line.repeat(people) for name, line in self.periods.items()}
            )
        return np.hstack([encoder.encode(table) for encoder in self.encoders]), rows.alignment


def check_repeatable(encoder: Encoder, table: Frame) -> None:
    """Refuse a term whose value in one row depends on the other rows, as a rank does."""
    some = np.arange(len(table)) < min(len(table) // 2, 100)
    for block in encoder.blocks:
        if not isinstance(block, Direct) and some.any():
            whole, part = block.lines(table)[:, some], block.lines(table.take(some))
            differs = np.abs(whole - part).max(axis=1) > 1e-9 * np.abs(whole).max(axis=1)
            if differs.any():
                raise TmlepyError(
                    f"{block.names[differs.argmax()]!r} depends on the other rows, so it has no "
                    "value for new ones. Use center() or scale(), or make it a column."
                )


@record
class Grid:
    """Values to plot over: each arm, by the range of one `modifier`, with the `others` typical."""

    treatment: str
    arms: Floats | Levels
    modifier: str | None
    values: Floats | Levels
    others: Mapping[str, Any]

    @property
    def axis(self) -> Any:
        return self.values.labels if isinstance(self.values, Levels) else self.values

    def frames(self) -> list[pd.DataFrame]:
        """One for each arm."""
        values = self.values.levels if isinstance(self.values, Levels) else self.values
        columns = {self.modifier: values} if self.modifier else {}
        index = range(len(self.values) if self.modifier else 1)
        return [
            pd.DataFrame({**self.others, **columns, self.treatment: arm}, index)
            for arm in as_series(self.arms)
        ]


def effect_grid(
    table: Frame, arms: Mapping[str, Floats | Levels], modifiers: Sequence[str]
) -> Grid:
    ((treatment, levels),) = arms.items()
    if not modifiers:
        return Grid(treatment, levels, None, levels, {})
    column = not_dates(table[modifiers[0]], modifiers[0])
    distinct = as_levels(column).levels
    values: Floats | Levels = Levels(np.arange(len(distinct)), distinct)
    if not isinstance(column, Levels) and len(distinct) > 2:
        values = np.array(distinct)[evenly_spaced(len(distinct), GRID_POINTS)]
    others = {name: typical(table, name) for name in modifiers[1:]}
    return Grid(treatment, levels, modifiers[0], values, others)
