"""Put records from irregular days on the planned visits, and count what that took.

A visit's covariates and treatment always come from one record, so none is read from after it.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import Note, TmlepyError, check_choice, count, prose
from tmlepy.inputs.columns import Column, Dates, Levels
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.rows import Count, Rows, describe_missing
from tmlepy.inputs.times import snapped
from tmlepy.questions.longitudinal.formats import MOST_PERIODS, Endings, Grid, check_complete
from tmlepy.questions.longitudinal.records import left_out, persons, so_far, to_come
from tmlepy.questions.longitudinal.roles import Roles
from tmlepy.questions.survival.follow_up import CENSORED, EVENT, FollowUp, Lives
from tmlepy.questions.survival.spells import Spells
from tmlepy.record import record

# Each row's planned time, where the start of Surv() is no column.
VISIT = "(visit)"

# What is counted, for the screen and for a paper.
AT_GAP = Note(
    "People censored at a gap between their rows",
    "We censored {person} at a gap between their records.",
)
STALE = Note(
    "Periods without a new record, which keep the last one's values",
    "The last values were carried forward into {period} without a new record.",
)
DEFERRED = Note(
    "Changes of treatment within a period, which count from the next",
    "We dated {change} of treatment within a period from the start of the next.",
)
OUTSIDE = Note(
    "Records outside every window, left out", "We excluded {record} that lay outside every window."
)
SURPLUS = Note(
    "Further records in a window, left out",
    "We excluded {record} whose window was represented by another.",
)
AT_SKIP = Note(
    "People censored at a skipped visit",
    "We censored {person} at the first visit that they skipped.",
)
CARRIED = Note(
    "Skipped visits given the last one's values, but no outcome",
    "The last values, other than the outcome, were carried forward to {visit} without a record.",
)


class Placed(NamedTuple):
    """(periods, people) arrays: each cell's `record` or -1, and then what `Grid` has by row."""

    record: Ints
    marks: Floats
    absent: Flags
    carried: Flags
    counts: dict[Note, int]


def read_visits(given: Any) -> Floats:
    try:
        visits = np.asarray(given)
        visits = snapped(visits.astype(float)) if visits.dtype.kind in "iuf" else np.empty(0)
    except TypeError, ValueError:
        visits = np.empty(0)
    if (
        visits.ndim != 1
        or not 2 <= len(visits) <= MOST_PERIODS
        or not (np.diff(visits) > 0).all()
        or np.isinf(visits).any()
    ):
        raise TmlepyError(
            f"visits must be 2 to {MOST_PERIODS} rising numbers, such as [0, 182, 365], not "
            f"{given!r}. With dates, they are days since each person's first record."
        )
    return visits


def on_visits(
    rows: Rows,
    roles: Roles,
    person: str,
    time: str,
    given: Any,
    skipped: str | None,
    origin: str | None,
) -> tuple[Rows, Grid]:
    """A row for each person and visit."""
    visits, table, timed = read_visits(given), rows.table, roles.timed
    if skipped is not None:
        check_choice("skipped", skipped, ("censor", "carry"))
    if timed and (holed := [name for name in timed.columns if table.missing(name).any()]):
        raise TmlepyError(
            f"Follow-up is missing in {describe_missing(table, holed)}. Fill it in or remove "
            "those people."
        )
    marks = np.array(Endings.of(roles, table))[:, 0]
    start, stop = timed.times(table) if timed else (None, None)
    day = start if timed and timed.start else _days(table, person, time, origin)
    assert day is not None
    spells = Spells.of(
        table, person, snapped(day, visits), day if stop is None else snapped(stop, visits)
    )
    visiting = Visiting(spells, visits, marks[:, spells.order], roles)
    if roles.exact:
        if skipped == "censor":
            raise TmlepyError(
                "With Surv(), follow-up goes on between records, so a skipped visit keeps the last "
                "values. To censor there would leave out those who were about to have the event."
            )
        placed, names = visiting.in_force(), visits[1:]
    else:
        placed, names = visiting.in_windows(skipped == "carry"), visits
    cells, counts = placed.record >= 0, placed.counts
    if not cells[0].any():
        raise TmlepyError(
            f"Nobody has a record for the first visit, at {visits[0]:g}. Check visits and their "
            "unit."
        )
    notes = [*rows.notes, visiting.rule]
    if origin is None and time in table.keys and _are_dates(table[time]):
        notes.append(
            Note(
                "Day 0 is each person's first record. If some lack their baseline visit, give its "
                "date as origin=.",
                "Time was counted from each person's first record.",
            )
        )
    late = Count(int(np.sum(~cells[0])), "with no record for the first visit")
    notes += [left_out(late)] * bool(late.number)
    for what, number in counts.items():
        nouns = {noun: count(number, noun) for noun in ("record", "period", "visit", "change")}
        sentence = prose(what).format(person=persons(number), **nouns)
        notes += [Note(f"{what}: {number:,}.", sentence)] * bool(number)
    planned = np.broadcast_to(visits[: len(cells), None], cells.shape)[cells]
    table = table.select(spells.order[placed.record[cells]]).with_columns({time: planned})
    marked = Endings(*placed.marks[:, cells][:, None])
    rows = Rows(table, tuple(notes), flow=(*rows.flow, Count(len(cells[0])), late))
    return rows, Grid(marked, names, placed.absent[cells], placed.carried[cells])


def _are_dates(column: Column) -> bool:
    return isinstance(column, Dates) and column.series.dtype.kind != "m"


def _days(table: Frame, person: str, time: str, origin: str | None) -> Floats:
    """The time since each person's origin, which for dates is by default their first record."""

    def days(name: str, role: str) -> Floats:
        check_complete(table, name, role)
        column = table[name]
        if isinstance(column, Levels) or _are_dates(column) != _are_dates(table[time]):
            raise TmlepyError(
                f"With visits, time and any origin must be numbers, or both be dates, unlike "
                f"{name!r}. See pd.to_datetime."
            )
        if not isinstance(column, Dates):
            return column
        series = column.series
        if _are_dates(column):
            series = pd.to_datetime(
                series.astype(str) if series.dtype.kind == "O" else series, utc=True
            )
            series = series - pd.Timestamp(0, tz="UTC")
        return (series / pd.Timedelta(days=1)).to_numpy(float)

    now = days(time, "time")
    if origin is not None:
        return now - days(table.find(origin, "origin"), "origin")
    if not _are_dates(table[time]):
        return now
    return now - pd.Series(now).groupby(table.groups([person], "id")).transform("min").to_numpy()


@record
class Visiting:
    """Records in the order of `spells`, with their `marks`: censoring, event and competing."""

    spells: Spells
    visits: Floats
    marks: Floats
    roles: Roles

    @property
    def rule(self) -> str:
        if self.roles.exact:
            return Note(
                "Each period has the record in force at its start, and is named by its end.",
                "Each period took the values in force at its start.",
            )
        return Note(
            "Each visit has a window that reaches halfway to the next, and takes the last record "
            "in it by the planned time, or else the first after.",
            "Each planned visit had a window that reached halfway to the next, and took the last "
            "record in it by the planned time, or else the first after.",
        )

    @property
    def _last(self) -> Ints:
        """Each person's last record."""
        return np.flatnonzero(np.roll(~self.spells.later, -1))

    def _cells(self, periods: Ints, records: Ints) -> Ints:
        """The latest of these records for each period and person, or -1."""
        cells = np.full((len(self.visits) + 1, self.spells.person[-1] + 1), -1)
        np.maximum.at(cells, (periods, self.spells.person[records]), records)
        return cells[:-1]

    def _exits(self, last: Ints, ends: Floats) -> tuple[Ints, Floats]:
        """The period in which each person's follow-up ended, and the marks of why."""
        marks = np.nan_to_num(self.marks[:, last])
        ended = marks[1:].any(axis=0)
        marks[0], marks[2] = ~ended, marks[2] * (1 - marks[1])
        lives = Lives(self.spells.stop[last], np.where(ended, EVENT, CENSORED))
        return FollowUp.of(lives, ends).exit, marks

    def _check_constant(self) -> None:
        """Surv(time, status) belongs to the person, and no record comes after it."""
        spells, timed = self.spells, self.roles.timed
        assert timed is not None
        for name in timed.columns:
            remedy = " For rows that each cover a stretch of time, write Surv(start, stop, status)."
            spells.refuse(spells.changes(name), f"more than one value of {name!r}", remedy)
        spells.refuse(
            spells.start > spells.stop, f"a record after the time in {timed.stop.label!r}"
        )

    def _check_distinct(self) -> None:
        spells = self.spells
        if not (twice := spells.later & (spells.start == np.roll(spells.start, 1))).any():
            return
        for name in {*self.roles.measured(), *self.roles.treated[0], *self.roles.results(0)}:
            spells.refuse(
                twice & spells.changes(name), f"two records at one time, which differ in {name!r}"
            )

    def in_force(self) -> Placed:
        """For an event at an exact time: each period has the last record by its start."""
        spells, visits, timed, counts = self.spells, self.visits, self.roles.timed, {}
        last, covered = self._last, np.ones(len(spells.start), dtype=bool)
        if timed and timed.start:
            spells.check(self.marks[1:, np.argsort(spells.order)].sum(axis=0) > 0)
            gap = (spells.pause > 0) & (spells.start > visits[0])
            gaps = np.cumsum(gap)
            covered = gaps == gaps[~spells.later][spells.person]
            last = np.flatnonzero(covered & np.roll(~spells.later | gap, -1))
            counts[AT_GAP] = int(np.sum(last != self._last))
        else:
            self._check_constant()
            self._check_distinct()
        if visits[-1] > (longest := spells.stop[last].max()):
            raise TmlepyError(
                f"The visit at {visits[-1]:g} is beyond follow-up, which ends at {longest:g}."
            )
        records = np.flatnonzero(covered)
        fresh = self._cells(np.searchsorted(visits, spells.start[records]), records)[:-1]
        record, periods = np.maximum.accumulate(fresh), np.c_[: len(fresh)]
        exit, marks = self._exits(last, visits[1:])
        present = (periods <= exit) & (record[0] >= 0) & (spells.stop[last] >= visits[0])
        present &= np.c_[visits[:-1]] < np.maximum(
            spells.stop[last], np.nextafter(visits[0], np.inf)
        )
        present &= (spells.stop[record[0]] > visits[0]) | (timed is None or timed.start is None)
        record, carried = np.where(present, record, -1), present & (fresh < 0)
        if timed and not timed.start:
            counts[STALE] = int(carried.sum())
        changed = np.any([spells.changes(name) for name in self.roles.treated[0]], axis=0)
        between = changed & covered & ~np.isin(spells.start, visits) & (spells.start < visits[-1])
        counts[DEFERRED] = int(between.sum())
        ending = marks[:, None] * (periods == exit)
        return Placed(record, ending, np.zeros_like(present), np.zeros_like(present), counts)

    def in_windows(self, carry: bool) -> Placed:
        """For outcomes that stand on the records. A mark on any record counts for its window."""
        spells, visits, timed = self.spells, self.visits, self.roles.timed
        self._check_distinct()
        edges = np.convolve(np.pad(visits, 1, "reflect", reflect_type="odd"), [0.5] * 2, "valid")
        window = np.searchsorted(edges, spells.start) - 1
        inside = np.flatnonzero((window >= 0) & (window < len(visits)))
        first = ~spells.later | (window != np.roll(window, 1))
        chosen = inside[(first | (spells.start <= visits[window.clip(0, len(visits) - 1)]))[inside]]
        fresh, periods = self._cells(window[chosen], chosen), np.c_[: len(visits)]
        marks = np.zeros((3, *fresh.shape))
        for line, own in zip(marks, self.marks[:2] if timed else self.marks, strict=False):
            line[fresh >= 0] = np.nan
            np.fmax.at(line, (window[inside], spells.person[inside]), own[inside])
        seen = fresh >= 0
        later = to_come(seen)
        present = later & seen[0] if carry else ~so_far(~seen)
        counts = {
            OUTSIDE: len(window) - len(inside),
            SURPLUS: len(inside) - int(seen.sum()),
            AT_SKIP: int(np.sum((later & ~present).any(axis=0) & seen[0])),
            CARRIED: int(np.sum(present & ~seen)),
        }
        last, absent = periods == present.sum(axis=0) - 1, np.zeros_like(present)
        if timed:
            # Whoever has no next visit died before its window closed, was lost, or stayed away.
            self._check_constant()
            exit, why = self._exits(self._last, edges[1:])
            over = last & (exit <= periods + 1)
            marks[2], absent = over * why[2], last & ~over
        record = np.where(present, np.maximum.accumulate(fresh), -1)
        return Placed(record, marks, absent, present & ~seen, counts)
