"""`Surv(time, status)`: the follow-up, what the status codes mean, and the times asked for."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError, check_count, count, listing, unknown
from tmlepy.inputs.codes import check_codes
from tmlepy.inputs.columns import Levels, as_levels, label
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor, arguments, capture, expression
from tmlepy.inputs.leaks import Covariates
from tmlepy.inputs.limits import MOST_PERIODS, MOST_PERSON_PERIODS
from tmlepy.inputs.meanings import meanings
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.spelling import as_literal, written
from tmlepy.inputs.times import snapped
from tmlepy.inputs.treatment import AS_DIGITS
from tmlepy.questions.survival.follow_up import (
    CENSORED,
    EVENT,
    MOST_EXACT,
    OTHER,
    FollowUp,
    choose_ends,
)
from tmlepy.record import record

CENSORING_STEMS = ("cens", "ltfu", "lost", "withdr", "dropout", "dropped")
# Without covariates there is little to fit, so every event time can have a period of its own.
MOST_EXACT_CELLS = 2_000_000
FEWEST_AT_RISK, LEAST_SHARE_AT_RISK = 10, 0.1


@record
class Events:
    """The event's description, which also names its 0/1 column, and the levels of the status."""

    time: Factor
    status: Factor | None
    name: str
    codes: dict[str, int]
    note: str

    @property
    def factors(self) -> list[Factor]:
        return [self.time] if self.status is None else [self.time, self.status]

    def read(self, encoded: EncodedData) -> tuple[Floats, Ints]:
        table = encoded.rows.table
        time = evaluate(self.time, table, encoded.context)
        if isinstance(time, Levels):
            raise TmlepyError(
                f"The time {self.time.label!r} must be numbers, unlike {listing(time.labels, 3)}."
            )
        if (negative := time < 0).any():
            raise TmlepyError(
                f"The time {self.time.label!r} is negative in {count(negative.sum(), 'row')}, "
                f"first in row {encoded.rows.alignment.labels(np.flatnonzero(negative))[0]!r}. "
                "Follow-up starts at 0."
            )
        covariates = Covariates.of(encoded.features, encoded.encoder, table)
        if np.ptp(time):
            covariates.check(f"time {self.time.label!r}", time, np.ones(len(time), bool), None)
        if self.status is None:
            return time, np.full(len(time), EVENT)
        levels = as_levels(evaluate(self.status, table, encoded.context))
        return time, np.array([self.codes[one] for one in levels.labels])[levels.codes]


def read_events(text: str, source: DataOptions, cause: Any) -> tuple[Events, DataOptions]:
    """Also returns the source with a column that marks the event, to stand as the outcome."""
    given = arguments(text, "Surv")
    if given is None or len(given) > 2 or not all(given):
        raise TmlepyError(
            f"The left side must be Surv(time, status), not {text!r}. Everyone is followed from "
            "time 0: there is no delayed entry, and no interval censoring."
        )
    keyed: dict[str, str] = {}
    for key, argument in zip(("time", "event"), given, strict=False):
        named = re.fullmatch(r"(time|event)\s*=(?!=)\s*(.*)", argument, re.DOTALL)
        keyed |= {named[1]: named[2]} if named else {key: argument}
    if "time" not in keyed:
        raise TmlepyError(f"{text!r} needs a time, as in Surv(time, status).")
    time, table = expression(keyed["time"], source.names), source.table
    status = expression(keyed["event"], source.names) if "event" in keyed else None
    seen = ~Rows(table).missing_any([*time.columns, *(status.columns if status else ())])
    if not seen.any():
        raise TmlepyError(f"{text!r} is missing in every row.")
    marker = np.where(seen, 1.0, np.nan)
    events = Events(time, None, "the event", {}, "")
    if status is not None:
        check_codes([status], table)
        levels = as_levels(evaluate(status, table.take(seen), capture([status], source.names)))
        events = _coding(time, status, levels, cause)
        marker[seen] = np.array([events.codes[one] == EVENT for one in levels.labels])[levels.codes]
    elif cause is not None:
        raise TmlepyError("cause names a level of the status, but Surv() has none.")
    return events, replace(source, table=table.with_columns({events.name: marker}))


def _coding(time: Factor, status: Factor, levels: Levels, cause: Any) -> Events:
    name, note, labels, code = status.label, "", levels.labels, written(status)
    censored = [
        one
        for one, sign in zip(labels, meanings(labels), strict=True)
        if sign < 0 or one.strip().casefold().startswith(CENSORING_STEMS)
    ]
    if status.orders_levels and not censored:
        censored = labels[:1]  # As in R.
    wanted = None if cause is None else label(cause)
    wanted = wanted if wanted is None or wanted in labels else AS_DIGITS.get(wanted, wanted)
    if list(labels) == ["1", "2"] and wanted != "1":
        if wanted is not None:
            raise TmlepyError(
                f"{name!r} is coded 1 and 2, so 1 could be censoring or a competing event. For "
                f"censoring, leave out cause; for a competing event, write Surv({time.label}, 1 + "
                f"({code} == {as_literal(levels.levels[0])})) with cause=1."
            )
        censored, note = ["1"], f"{name} is read as R reads it: 1 is censored, and 2 the event."
    causes = [one for one in labels if one not in censored]
    if not censored and len(causes) > 1 and list(labels) != ["1", "2"]:
        example = levels.levels[labels.index(wanted) if wanted in labels else -1]
        test = f"{code} == {as_literal(example)}"
        raise TmlepyError(
            f"Which of {listing(labels)} in {name!r} means censored? Code it as 0 or 'censored'. "
            f"Or, if all but one do, write Surv({time.label}, {test}); if none does, write "
            f"Surv({time.label}, 2 - ({test})) with cause=1."
        )
    if not causes:
        raise TmlepyError(f"{name!r} is {labels[0]} in every row, so there are no events.")
    if wanted is None and len(causes) > 1:
        joined = ", ".join(as_literal(levels.levels[labels.index(one)]) for one in causes[:2])
        raise TmlepyError(
            f"{name!r} has the causes {listing(causes)}. Give cause= for one, and the others "
            "compete with it. Code any that is censoring as 0 or 'censored'. To join some, write "
            f"an expression, as in {code} %in% c({joined})."
        )
    if wanted is not None and wanted not in causes:
        raise unknown("cause", cause, causes)
    event = wanted or causes[0]
    codes = {
        one: CENSORED if one in censored else EVENT if one == event else OTHER for one in labels
    }
    if others := [one for one in causes if one != event]:
        note = f"Competing events: {name} = {', '.join(others)}."
    return Events(time, status, f"{name} = {event}" if status.plain else f"({name})", codes, note)


def _increasing(given: Any, what: str) -> Floats:
    try:
        values = np.atleast_1d(np.asarray(given))
        values = np.unique(values.astype(float)) if values.dtype.kind in "iufO" else np.empty(0)
    except TypeError, ValueError:
        values = np.empty(0)
    values = values[values != 0]  # Nothing has happened at the start.
    if not (len(values) and values[0] > 0 and np.isfinite(values).all()):
        raise TmlepyError(
            f"{what} must be numbers above 0, in the unit of the follow-up time, not {given!r}."
        )
    return values


def read_periods(
    time: Floats, status: Ints, groups: dict[str, Any], times: Any, grid: Any, adjusted: bool
) -> tuple[Floats, FollowUp]:
    """The times to report, and the follow-up cut into periods that end at them."""
    if times is not None:
        times = np.unique(snapped(_increasing(times, "times")))
    if np.ndim(grid):
        grid = np.unique(snapped(_increasing(grid, "grid"), times))
    elif grid is not None:
        check_count("grid, unless a list of times,", grid, 1)
    time = snapped(time, np.hstack([[], *(one for one in (grid, times) if np.ndim(one))]))
    times = _reported_times(times, time, status, groups)
    return times, _cut(time, status, times, grid, adjusted)


def _reported_times(
    times: Floats | None, time: Floats, status: Ints, groups: dict[str, Any]
) -> Floats:
    """The times asked for, or some round ones at which every group still has people at risk."""
    ordered = {name: np.sort(time[rows]) for name, rows in groups.items()}
    if times is None:
        reach = min(
            own[-max(min(FEWEST_AT_RISK, len(own) // 2), int(LEAST_SHARE_AT_RISK * len(own)), 1)]
            for own in ordered.values()
        )
        if reach <= 0:
            raise TmlepyError("Nearly everyone's follow-up time is 0. Check it, or give times.")
        steps = np.array([1, 2, 5]) * 10 ** np.floor(np.log10(reach / 2))
        step = max(steps[steps <= reach / 2].max(), float((time % 1 == 0).all()))
        ended = np.mean(time == reach) >= LEAST_SHARE_AT_RISK
        return np.union1d(
            np.round(step * np.arange(1, reach / step + 1e-9), 12), [reach] * bool(ended)
        )
    for name, own in ordered.items():
        # If the last to leave all had events, nothing is unknown.
        if times[-1] > own[-1] and CENSORED in status[groups[name] & (time == own[-1])]:
            raise TmlepyError(
                f"The time {label(times[-1])} is beyond follow-up: those with {name} were followed "
                f"until {label(own[-1])} at most."
            )
    return times


def _cut(time: Floats, status: Ints, times: Floats, grid: Any, adjusted: bool) -> FollowUp:
    if grid is None or np.ndim(grid) == 0:
        affordable = min(MOST_PERIODS - len(times), MOST_EXACT_CELLS // len(time))
        exact = MOST_EXACT if adjusted else max(MOST_EXACT, affordable)
        ends = choose_ends(time, status, times, grid and min(grid, len(time)), exact)
    else:
        ends = np.union1d(grid, times)
    if len(ends) > MOST_PERIODS or len(ends) * len(time) > MOST_PERSON_PERIODS:
        raise TmlepyError(
            f"{len(time):,} people in {len(ends):,} periods are too many. The limit is "
            f"{MOST_PERIODS:,} periods and {MOST_PERSON_PERIODS:,} person-periods: use fewer "
            "times, or a coarser grid."
        )
    return FollowUp.of(time, status, ends)
