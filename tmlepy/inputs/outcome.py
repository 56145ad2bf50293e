"""The left side of a formula as numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import TmlepyError, count, listing
from tmlepy.inputs.columns import Levels, label
from tmlepy.inputs.evaluation import LARGEST, evaluate
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.text import check_not_numbers
from tmlepy.record import record

EVENTS = {"1", "yes", "y", "true", "t", "dead", "died", "death", "case", "event", "positive"}
NON_EVENTS = {
    "0",
    "no",
    "n",
    "false",
    "alive",
    "survived",
    "control",
    "censored",
    "negative",
    "none",
}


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
    context: Mapping[str, Any],
    bounds: tuple[float, float] | None,
    censored: bool = False,
) -> Outcome:
    name, observed = factor.label, ~rows.missing_any(factor.columns)
    if not observed.any():
        raise TmlepyError(f"The outcome {name!r} is missing in all {count(len(observed), 'row')}.")
    values, event = evaluate(factor, rows.table.take(observed), context), None
    if isinstance(values, Levels):
        values, event = _event(values.used(), name)
    values = np.where(np.abs(values) < 1 / LARGEST, 0, values)
    low, high = float(values.min()), float(values.max())
    if censored and low == 1:
        return Outcome(name, np.ones(len(observed)), observed, True, None, 0, 1)
    if low == high:
        raise TmlepyError(
            f"The outcome {name!r} is constant: it is {event or label(low)} in all "
            f"{count(len(values), 'row')}. Check its coding, or widen the sample."
        )
    two_valued = high - low == 1 and bool(((values == low) | (values == high)).all())
    if two_valued and low == 1 and bounds is None:
        raise _coded_1_and_2(name, len(values), [1, 2])
    if bounds is not None and (low < bounds[0] or high > bounds[1]):
        outside = count(((values < bounds[0]) | (values > bounds[1])).sum(), "row")
        raise TmlepyError(
            f"The outcome {name!r} lies outside bounds={bounds} in {outside}: it runs from "
            f"{low:g} to {high:g}. Widen the bounds or correct those values."
        )
    y = np.full(len(observed), values[0])
    y[observed] = values
    binary = two_valued and low == 0 and bounds in (None, (0, 1))
    return Outcome(name, y, observed, binary, event, low, high)


def _event(column: Levels, name: str) -> tuple[Floats, str]:
    """The second level is the event, unless the words themselves say otherwise."""
    labels = column.labels
    if len(labels) > 2:
        check_not_numbers(column, name)
        raise TmlepyError(
            f"The outcome {name!r} has {len(labels):,} levels: {listing(labels, 4)}. Convert it "
            f"to numbers, or name one event on the left, as in {name} == {column.levels[-1]!r}."
        )
    if sorted(labels) == ["1", "2"]:
        raise _coded_1_and_2(name, len(column), column.levels)
    first, last = labels[0].strip().casefold(), labels[-1].strip().casefold()
    event = 0 if first in EVENTS or last in NON_EVENTS else len(labels) - 1
    return (column.codes == event).astype(float), labels[event]


def _coded_1_and_2(name: str, rows: int, levels: Sequence[Any]) -> TmlepyError:
    return TmlepyError(
        f"The outcome {name!r} is coded 1 and 2 in {count(rows, 'row')}, and either could be the "
        f"event. Write {name} == {levels[0]!r} or {name} == {levels[1]!r} on the left or, if it "
        "is a quantity, give bounds=(1, 2)."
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
