"""Read a long or a wide frame into the same records of who did what in each period."""

from collections.abc import Mapping
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError, listing
from tmlepy.inputs.columns import Levels, not_dates
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor, capture
from tmlepy.inputs.longitudinal.records import Records, persons
from tmlepy.inputs.longitudinal.roles import Roles
from tmlepy.inputs.outcome import EVENTS, NON_EVENTS
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.table import Table

MOST_PERIODS = 200
YES_OR_NO = dict.fromkeys(NON_EVENTS, 0) | dict.fromkeys(EVENTS, 1)
CENSORED_OR_NOT = YES_OR_NO | {"censored": 1, "uncensored": 0}


class Endings(NamedTuple):
    """(periods, people) marks: 1, 0, or NaN where missing."""

    censored: Floats
    event: Floats
    competing: Floats

    @classmethod
    def of(cls, roles: Roles, table: Table) -> Endings:
        """A line for each period that `roles` describe, and a column for each row of the table."""
        return cls(
            np.array([_marks(one, table, CENSORED_OR_NOT) for one in roles.censored]),
            np.array([_marks(one, table, YES_OR_NO) for one in roles.events]),
            np.array([_marks(one, table, YES_OR_NO) for one in roles.competing]),
        )

    @property
    def lost(self) -> Flags:
        """An unknown event is a loss too."""
        return (self.censored == 1) | (np.isnan(self.event) & (self.competing != 1))

    @property
    def ended(self) -> Flags:
        return self.lost | (self.event == 1) | (self.competing == 1)


def _marks(factor: Factor | None, table: Table, words: Mapping[str, int]) -> Floats:
    values = np.zeros(len(table))
    if factor is None:
        return values
    seen = ~Rows(table).missing_any(factor.columns)
    values[~seen] = np.nan
    if seen.any():
        column = evaluate(factor, table.take(seen), capture([factor], table.names))
        if isinstance(column, Levels):
            marks = [words.get(one.strip().casefold(), -1) for one in column.labels]
            column = np.array(marks)[column.codes]
        if not np.isin(column, (0, 1)).all():
            raise TmlepyError(
                f"{factor.label!r} must be 0 or 1. Write an expression, such as "
                f"{factor.label} == 2."
            )
        values[seen] = column
    return values


def _refuse(faulty: Flags, records: Records, before: str, after: str = "") -> None:
    """Name the first person at fault, with their period between the two texts."""
    if (people := np.logical_or.reduce(faulty)).any():
        period = records.labels[int(faulty[:, people.argmax()].argmax())]
        raise TmlepyError(
            f"{records.first(people)} has {before} {period}{after} "
            f"({persons(int(people.sum()))} in all)."
        )


def _unambiguous(records: Records) -> Records:
    both, why = records.lost & records.event, ", though censoring hides the outcome"
    _refuse(both, records, "both censoring and the event in period", why)
    return records


def read_long(table: Table, roles: Roles, person: str, time: str) -> Records:
    rows = Rows(table).without_idle(person, None)
    table = rows.table
    for name, role in ((person, "id"), (time, "time")):
        table.groups([name], role)  # Refuses gaps.
    periods, (who, ids) = _periods(table, time), table.stored(person).factorize(sort=True)
    size = len(periods.levels)
    cells = periods.codes * len(ids) + who
    counts = np.bincount(cells, minlength=size * len(ids)).reshape(size, len(ids))
    present, row = counts > 0, np.zeros(counts.shape, dtype=np.intp)
    row[periods.codes, who] = np.arange(len(table))

    marks = Endings(*(np.where(present, line[row], 0) for (line,) in Endings.of(roles, table)))
    # A mark on everyone who reached the end is that of the end of the study, not of a loss.
    if (np.nansum(marks, axis=0)[-1] >= 1)[present[-1]].all():
        marks.censored[-1] = 0
    left = present & ~marks.ended
    left[:-1] &= ~present[1:]
    left[-1] = False
    records = Records(
        rows=rows,
        roles=roles.repeated(size),
        ids=pd.Index(ids, name=person),
        times=_times(periods),
        labels=periods.labels,
        row=row,
        present=present,
        lost=marks.lost,
        event=marks.event == 1,
        left=left,
        time=time,
    )
    _refuse(counts > 1, records, f"more than one row with {time} =")
    later = np.logical_or.accumulate(present[::-1])[::-1]
    _refuse(later & ~present, records, f"no row with {time} =", ", but has later ones")
    after = "rows after an event, censoring or an unknown outcome in period"
    _refuse(marks.ended[:-1] & present[1:], records, after)
    return _unambiguous(records)


def _periods(table: Table, time: str) -> Levels:
    if isinstance(column := not_dates(table[time], time), Levels) and not column.declared:
        raise TmlepyError(
            f"The periods in {time!r} must be numbers or ordered categories, not "
            f"{listing(column.labels, 3)}."
        )
    periods = table.levels(time)
    if len(periods.levels) > MOST_PERIODS:
        raise TmlepyError(
            f"{time!r} has {len(periods.levels):,} values, and the limit is {MOST_PERIODS} "
            "periods. Number the visits, the same for everyone."
        )
    return periods


def _times(periods: Levels) -> Floats | Ints:
    """The periods' own numbers or, for categories, 1, 2 and so on."""
    if not all(isinstance(level, Real) for level in periods.levels):
        return np.arange(len(periods.levels)) + 1
    times = np.array(periods.levels, dtype=float)
    return times if (times % 1).any() else times.astype(int)


def read_wide(table: Table, roles: Roles) -> Records:
    rows = Rows(table).without_idle(roles.treated[0][0], None)
    marks, times = Endings.of(roles, rows.table), np.arange(len(roles.treatments)) + 1
    present = np.ones(marks.event.shape, dtype=bool)
    present[1:] = ~np.logical_or.accumulate(marks.ended)[:-1]
    records = Records(
        rows=rows,
        roles=roles,
        ids=rows.table.labels,
        times=times,
        labels=[*map(str, times)],
        row=np.broadcast_to(np.arange(len(rows.table)), present.shape),
        present=present,
        lost=marks.lost & present,
        event=(marks.event == 1) & present,
        left=np.zeros_like(present),
        time=None,
    )
    return _unambiguous(records)
