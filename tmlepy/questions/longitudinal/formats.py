"""Read a long or a wide frame into the same records of who did what in each period."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError, listing
from tmlepy.inputs.codes import check_codes, check_known
from tmlepy.inputs.columns import Dates, Levels, as_levels
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor, capture
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.meanings import meanings
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.spelling import as_literal, written
from tmlepy.inputs.times import snapped
from tmlepy.questions.longitudinal.records import Records, persons, shifted, so_far, to_come
from tmlepy.questions.longitudinal.roles import Roles

MOST_PERIODS = 200
IRREGULAR = " If visits were irregular, give their planned times as visits=."
CENSORING_WORDS = {"censored": 1, "lost": 1, "uncensored": -1, "not censored": -1, "observed": -1}


class Endings(NamedTuple):
    """(periods, people) marks: 1, 0, or NaN where missing."""

    censored: Floats
    event: Floats
    competing: Floats

    @classmethod
    def of(cls, roles: Roles, table: Frame) -> Endings:
        """A line for each period that `roles` describe, and a column for each row of the table."""
        return cls(
            np.array([_marks(one, table, CENSORING_WORDS) for one in roles.censored]),
            np.array([_marks(one, table, {}) for one in roles.events]),
            np.array([_marks(one, table, {}) for one in roles.competing]),
        )

    @property
    def lost(self) -> Flags:
        """An unknown event is a loss too."""
        return (self.censored == 1) | (np.isnan(self.event) & (self.competing != 1))

    @property
    def ended(self) -> Flags:
        return self.lost | (self.event == 1) | (self.competing == 1)


def _marks(factor: Factor | None, table: Frame, words: Mapping[str, int]) -> Floats:
    values = np.zeros(len(table))
    if factor is None:
        return values
    seen = ~Rows(table).missing_any(factor.columns)
    values[~seen] = np.nan
    if seen.any():
        check_known([factor], table)
        check_codes([factor], table)
        column = evaluate(factor, table.take(seen), capture([factor], table.names))
        levels = as_levels(column)
        signs = [
            words.get(one.strip().casefold(), sign)
            for one, sign in zip(levels.labels, meanings(levels.labels), strict=True)
        ]
        if signs in ([0, -1], [-1, 0]) and isinstance(column, Levels):
            signs = [sign or 1 for sign in signs]
        if not all(signs):
            example = as_literal(levels.levels[len(signs) - 1 - signs[::-1].index(0)])
            raise TmlepyError(
                f"{factor.label!r} must be 0 or 1, unlike {listing(levels.labels)}. Write an "
                f"expression, such as {written(factor)} == {example}."
            )
        values[seen] = np.greater(signs, 0)[levels.codes]
    return values


def _refuse(
    faulty: Flags, records: Records, before: str, after: str = "", remedy: str = ""
) -> None:
    """Name the first person at fault, with their period between the two texts."""
    if (people := faulty.any(axis=0)).any():
        period = records.labels[int(faulty[:, people.argmax()].argmax())]
        raise TmlepyError(
            f"{records.first(people)} has {before} {period}{after} "
            f"({persons(int(people.sum()))} in all).{remedy}"
        )


def _check_flag(records: Records, marks: Endings) -> None:
    """Refuse a censoring flag whose 1 marks those who stayed."""
    if not any((roles := records.roles).censored):
        return
    treated = ~records.gaps(roles.treated) & ~records.blank
    went_on, treats = marks.event == 1, np.c_[[*map(bool, roles.treated)]][1:]
    went_on[:-1] |= (records.present & treated)[1:] & treats
    telling = records.present & treated
    if roles.final:
        went_on[-1] = ~records.gaps([roles.final.columns] * len(went_on))[-1]
    else:
        went_on[:-1] |= ~np.isnan(marks.event[1:]) & ~treats
        telling[-1] &= len(telling) == 1
    for factor in dict.fromkeys(filter(None, roles.censored)):
        own = telling & np.c_[[one == factor for one in roles.censored]]
        flagged, others = (went_on[own & (marks.censored == value)] for value in (1, 0))
        if len(flagged) > len(others) and flagged.mean() > others.sum() / max(len(others), 1) + 0.1:
            raise TmlepyError(
                f"In {factor.label!r}, 1 must mean censored, but it marks those who were still "
                f"observed. Give {f'!{written(factor)}'!r} in its place."
            )


def _marked(
    rows: Rows, roles: Roles, ids: pd.Index, periods: Levels, row: Ints, marks: Endings
) -> Records:
    """The records as the marks alone give them, with everyone still present."""
    competing, event = marks.competing == 1, marks.event == 1
    nobody = np.zeros(row.shape, dtype=bool)
    return Records(
        rows=rows,
        roles=roles,
        ids=ids,
        times=_times(periods),
        labels=periods.labels,
        row=row,
        present=~nobody,
        lost=marks.lost,
        event=event,
        competed=nobody if roles.final else competing & ~marks.lost & ~event,
        died=competing & (marks.censored != 1) if roles.final else nobody,
        left=nobody,
        absent=nobody,
        unmeasured=nobody,
    )


def _until_the_end(records: Records, marks: Endings) -> Records:
    over = shifted(so_far(marks.ended), 1) & records.present
    # Blank rows after the end say no more than absent ones.
    if records.time is not None and over.any():
        after = "rows after an event, censoring or an unknown outcome, as in period"
        _refuse(over & ~records.blank, records, after)
    records = records.during(~over)
    both, why = records.lost & records.event, ", though censoring hides the outcome"
    _refuse(both, records, "both censoring and the event in period", why)
    return records


class Grid(NamedTuple):
    """Rows that were put on planned visits, with their `marks` and each period's name in `times`.

    The rows of those who did not come to the next visit are `absent`, and some are `carried`.
    """

    marks: Endings
    times: Floats
    absent: Flags
    carried: Flags


def read_long(
    rows: Rows, roles: Roles, person: str, time: str, grid: Grid | None = None
) -> Records:
    table = rows.table
    check_complete(table, person, "id")
    check_complete(table, time, "time")
    periods, (who, ids) = _periods(table, time), table.stored(person).factorize(sort=True)
    numbers = isinstance(table[time], np.ndarray)
    table = table.with_columns(
        {time: np.array(periods.levels)[periods.codes] if numbers else periods}
    )
    size = len(periods.levels)
    cells = periods.codes * len(ids) + who
    counts = np.bincount(cells, minlength=size * len(ids)).reshape(size, len(ids))
    present, row = counts > 0, np.zeros(counts.shape, dtype=np.intp)
    row[periods.codes, who] = np.arange(len(table))

    by_row = Endings.of(roles, table) if grid is None else grid.marks
    marks = Endings(*(np.where(present, line[row], 0) for (line,) in by_row))
    # A mark on everyone who reached the end is that of the end of the study, not of a loss.
    if not roles.timed and (np.nansum(marks, axis=0)[-1] >= 1)[present[-1]].all():
        marks.censored[-1] = 0
    periods = periods if grid is None else as_levels(grid.times[:size])
    rows, ids = replace(rows, table=table), pd.Index(ids, name=person)
    records = _marked(rows, roles.repeated(size), ids, periods, row, marks)
    left = present & ~marks.ended & ~shifted(present, -1)
    left[-1] = False
    records = replace(records, present=present, left=left, time=time)
    _refuse(counts > 1, records, f"more than one row with {time} =", "", IRREGULAR)
    skipped = to_come(present) & ~present
    _refuse(skipped, records, f"no row with {time} =", ", but has later ones", IRREGULAR)
    if grid is None:
        _check_flag(records, marks)
    else:
        absent, carried = left & grid.absent[row], present & grid.carried[row]
        records = replace(records, left=left & ~absent, absent=absent, unmeasured=carried)
    return _until_the_end(records, marks)


def check_complete(table: Frame, name: str, role: str) -> None:
    if table.holed([name]):
        table.groups([name], role)  # Refuses the gaps.


def _periods(table: Frame, time: str) -> Levels:
    column = table[time]
    if isinstance(column, Dates):
        codes, dates = column.series.factorize(sort=True)
        periods = Levels(codes, dates.astype(str).tolist(), ranked=True)
    elif isinstance(column, np.ndarray):
        periods = as_levels(snapped(column))
    elif column.ranked:
        periods = column
    elif all(isinstance(level, Real) for level in column.levels):
        periods = column.keeping(np.argsort(column.levels))
    else:
        raise TmlepyError(
            f"The periods in {time!r} must be numbers, dates or ordered categories, not "
            f"{listing(column.labels, 3)}. Put them in order, as in data[{time!r}] = "
            f"pd.Categorical(data[{time!r}], [...], ordered=True)."
        )
    if len(periods.levels) > MOST_PERIODS:
        raise TmlepyError(
            f"{time!r} has {len(periods.levels):,} values, and the limit is {MOST_PERIODS} "
            f"periods.{IRREGULAR}"
        )
    return periods


def _times(periods: Levels) -> Floats | Ints:
    """The periods' own numbers or, for categories, 1, 2 and so on."""
    if not all(isinstance(level, Real) for level in periods.levels):
        return np.arange(len(periods.levels)) + 1
    times = np.array(periods.levels, dtype=float)
    return times if (times % 1).any() else times.astype(int)


def read_wide(table: Frame, roles: Roles) -> Records:
    rows = Rows(table).without_idle(roles.treated[0][0], None)
    marks = Endings.of(roles, rows.table)
    periods = as_levels(np.arange(len(roles.treatments)) + 1.0)
    row = np.broadcast_to(np.arange(len(rows.table)), marks.event.shape)
    records = _marked(rows, roles, rows.table.labels, periods, row, marks)
    _check_flag(records, marks)
    return _until_the_end(records, marks)
