"""The left side of a formula as numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import TmlepyError, count, listing
from tmlepy.inputs.codes import UNKNOWN, check_codes, check_known
from tmlepy.inputs.columns import Levels, extent, label
from tmlepy.inputs.evaluation import LARGEST, Context, evaluate
from tmlepy.inputs.expressions import Factor, expression
from tmlepy.inputs.meanings import absent_level
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.spelling import as_literal, written
from tmlepy.inputs.text import check_not_numbers
from tmlepy.record import record


@record
class Outcome:
    """Where not `observed`, `y` holds an observed value. `event` is the level coded 1."""

    name: str
    y: Floats
    observed: Flags
    binary: bool
    event: str | None
    low: float
    high: float

    @property
    def description(self) -> str:
        return self.name if self.event is None else f"{self.name} = {self.event}"


def read_outcome(
    factor: Factor,
    rows: Rows,
    context: Context,
    bounds: tuple[float, float] | None,
    censored: bool = False,
) -> Outcome:
    name, observed = factor.label, ~rows.missing_any(factor.columns)
    if not observed.any():
        raise TmlepyError(f"The outcome {name!r} is missing in all {count(len(observed), 'row')}.")
    check_known([factor], rows.table)
    if bounds is None:
        check_codes([factor], rows.table)
    values, event = evaluate(factor, rows.table.take(observed), context), None
    if isinstance(values, Levels):
        values, event = _event(values.used(), factor, rows)
    values = np.where(np.abs(values) < 1 / LARGEST, 0, values)
    low, high = extent(values)
    if censored and low == 1:
        return Outcome(name, np.ones(len(observed)), observed, True, None, 0, 1)
    if low == high:
        raise TmlepyError(
            f"The outcome {name!r} is constant: it is {event or label(low)} in all "
            f"{count(len(values), 'row')}. Check its coding, or widen the sample."
        )
    two_valued = high - low == 1 and bool(((values == low) | (values == high)).all())
    if two_valued and low == 1 and bounds is None:
        raise _unclear(factor, [1, 2], " or, if it is a quantity, give bounds=(1, 2)")
    if bounds is not None and (low < bounds[0] or high > bounds[1]):
        outside = count(((values < bounds[0]) | (values > bounds[1])).sum(), "row")
        raise TmlepyError(
            f"The outcome {name!r} lies outside bounds={bounds} in {outside}: it runs from "
            f"{low:g} to {high:g}. Widen the bounds or correct those values."
        )
    y = values
    if len(values) < len(observed):
        y = np.full(len(observed), values[0])
        y[observed] = values
    binary = two_valued and low == 0 and bounds in (None, (0, 1))
    return Outcome(name, y, observed, binary, event, low, high)


def _event(column: Levels, factor: Factor, rows: Rows) -> tuple[Floats, str]:
    """The level that the formula, the words or the categories' own order make the event."""
    labels, name = column.labels, factor.label
    if len(labels) > 2:
        check_not_numbers(column, name)
        example = min(column.levels[::-1], key=lambda level: bool(UNKNOWN.fullmatch(str(level))))
        test = f"{written(factor)} == {as_literal(example)}"
        check_known([expression(test, rows.table.names)], rows.table)
        raise TmlepyError(
            f"The outcome {name!r} has {len(labels):,} levels: {listing(labels, 4)}. Convert it "
            f"to numbers, or name one event in its place, as in {test}."
        )
    absent = 0 if len(labels) == 1 or factor.orders_levels else absent_level(labels)
    if absent is None and not column.ordered:
        raise _unclear(factor, column.levels)
    event = 0 if absent else len(labels) - 1
    return (column.codes == event).astype(float), labels[event]


def _unclear(factor: Factor, levels: Sequence[Any], otherwise: str = "") -> TmlepyError:
    one, other = map(as_literal, levels)
    return TmlepyError(
        f"{factor.label!r} is coded {one} and {other}, and either could be the event. Write "
        f"{written(factor)} == {one} or {written(factor)} == {other} in its place{otherwise}."
    )


def check_bounds(bounds: Any) -> tuple[float, float] | None:
    if bounds is None:
        return None
    try:
        low, high = map(float, bounds)
    except TypeError, ValueError:
        low = high = np.nan
    if not -np.inf < low < high < np.inf:
        raise TmlepyError(f"bounds must be two finite numbers, (low, high), not {bounds!r}.")
    return low, high
