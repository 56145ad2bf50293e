"""Who was present in each period, and what ended their follow-up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints, running
from tmlepy.errors import Note, TmlepyError, prose
from tmlepy.inputs.columns import Levels, label, not_dates
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.rows import Count, Rows
from tmlepy.questions.longitudinal.roles import Roles
from tmlepy.record import record

FLAGS = "present", "lost", "event", "competed", "left", "absent", "died", "unmeasured"


@record
class Records:
    """`row` is each person's row of the table; it and the flags are (periods, people).

    Someone is `lost` before a period's outcome, and has `left` if their rows stop after it.
    Those `absent` from the next visit are known not to have died. Where the outcome is
    measured, someone has `died` in their last period, before its outcome if that is `unmeasured`.
    """

    rows: Rows
    roles: Roles
    ids: pd.Index
    times: Any
    labels: Sequence[str]
    row: Ints
    present: Flags
    lost: Flags
    event: Flags
    # A competing event, where the outcome is an event too.
    competed: Flags
    left: Flags
    absent: Flags
    died: Flags
    unmeasured: Flags
    # A long frame's column for the period.
    time: str | None = None
    # Whether censoring comes before the treatment.
    lost_first: bool = False
    # The outcome's columns, if they are measured at every visit.
    repeated: Sequence[str] = ()

    @property
    def censored(self) -> Flags:
        return self.lost | self.left | self.absent

    @property
    def treated(self) -> Flags:
        """Whose treatment was seen."""
        return self.present & ~(self.lost & self.lost_first)

    @property
    def last(self) -> Flags:
        """Each person's last period."""
        return self.present & ~shifted(self.present, -1)

    @property
    def exits(self) -> list[tuple[Flags, Flags]]:
        """What may follow a period's outcome, in turn: who is lost, and who has died."""
        return [(self.left, self.died & ~self.unmeasured), (self.absent, np.zeros_like(self.died))]

    def first(self, flags: Flags) -> str:
        """The first flagged person, for a message."""
        return f"{self.ids.name or 'row'} {label(self.ids[flags.argmax()])}"

    def by_person(self, values: Ints, what: str) -> Ints:
        """One value for each person, which all their rows must share."""
        own = values[self.row]
        if (varies := (self.present & (own != own[0])).any(axis=0)).any():
            raise TmlepyError(
                f"{what} must be the same in all of a person's rows, unlike those of "
                f"{self.first(varies)}."
            )
        return own[0]

    def keeping(self, people: Ints) -> Records:
        """These people, in this order, in a table with only their rows."""
        row = self.row[:, people]
        kept = people if self.time is None else row[self.present[:, people]]
        renumbered = np.zeros(len(self.rows.table), dtype=np.intp)
        renumbered[kept] = np.arange(len(kept))
        rows = replace(self.rows, table=self.rows.table.select(kept))
        flags: dict[str, Any] = {name: getattr(self, name)[:, people] for name in FLAGS}
        return replace(self, rows=rows, ids=self.ids[people], row=renumbered[row], **flags)

    def during(self, present: Flags) -> Records:
        """With only these periods of each person."""
        return replace(self, **{name: getattr(self, name) & present for name in FLAGS})

    def ending_before(self, flags: Flags, why: str = "") -> Records:
        """End each person's follow-up just before their first flagged period."""
        if not flags.any():
            return self
        kept, cut = self.during(~so_far(flags)), flags.any(axis=0)
        some = persons(int(cut.sum()))
        note = Note(f"{some} {why}", f"In all, {some} {'was' if cut.sum() == 1 else 'were'} {why}")
        rows = self.rows.noting(note) if why else self.rows
        return replace(kept, rows=rows, left=np.where(cut, kept.last, self.left))

    def earlier(self, table: Frame, name: str, back: int, first: bool) -> Floats | Levels:
        """A long frame's column, `back` periods before.

        Before the start it has each person's `first` value, or else one value for all.
        """
        source = np.zeros(len(table), dtype=np.intp)
        start = self.row[0] if first else np.full(len(self.ids), (~table.missing(name)).argmax())
        before = np.vstack([np.tile(start, (back, 1)), self.row])[: len(self.row)]
        source[self.row[self.present]] = before[self.present]
        return not_dates(table[name], name)[source]

    def without(self, flags: Flags, why: str) -> Records:
        """Leave out whoever is flagged in any period."""
        unwanted = flags.any(axis=0)
        if not unwanted.any():
            return self
        if unwanted.all():
            raise TmlepyError(f"Nobody is left without those {why}.")
        count = Count(int(unwanted.sum()), why)
        rows = self.rows.noting(left_out(count)).counting(count)
        return replace(self, rows=rows).keeping(np.flatnonzero(~unwanted))

    @property
    def blank(self) -> Flags:
        """Rows after the first on which nothing was measured, as padding leaves them."""
        covariates, table = [terms.columns for terms in self.roles.covariates], self.rows.table
        blank = self.gaps(self.roles.treated) & self.gaps(covariates)
        # In a long frame, what never changes may have been copied to every row.
        missing = {
            name: table.missing(name)
            for name in table.holed(self.roles.measured())
            if self.time is None or self._changes(name)
        }
        for line, own, row in zip(blank, covariates, self.row, strict=True):
            if names := missing.keys() & own:
                line |= np.all([missing[name][row] for name in names], axis=0)
        blank[0] = False
        return blank & self.present

    def codes(self, name: str) -> Ints:
        """A column's values by number; -1 where it is missing or someone is not present."""
        return np.where(self.present, self.rows.table.identifiers(name)[self.row], -1)

    def differs(self, name: str) -> bool:
        """Whether anyone has two different values in a column."""
        return not constant(self.codes(name))

    def _changes(self, name: str) -> bool:
        """The same, where a gap counts as a value."""
        codes = self.codes(name)
        return bool((self.present & (codes != codes[0])).any())

    def gaps(self, names: Sequence[Sequence[str]]) -> Flags:
        """Who, while present, lacks any of each period's columns."""
        distinct = {*map(tuple, names)}
        if not self.rows.table.holed({name for own in distinct for name in own}):
            return np.zeros(self.present.shape, dtype=bool)
        found = {own: self.rows.missing_any(own) for own in distinct}
        pairs = zip(names, self.row, strict=True)
        return self.present & [found[tuple(own)][row] for own, row in pairs]


def shifted(flags: Flags, by: int) -> Flags:
    """Each period gets the flags of the one before (1), or of the one after (-1)."""
    nobody = np.zeros((1, flags.shape[1]), dtype=bool)
    return np.concatenate([nobody, flags[:-1]] if by == 1 else [flags[1:], nobody])


def so_far(flags: Flags) -> Flags:
    """Whether someone is flagged in a period or before it."""
    return running(flags, np.logical_or)  # type: ignore[arg-type, return-value]


def to_come(flags: Flags) -> Flags:
    """Whether someone is flagged in a period or after it."""
    return so_far(flags[::-1])[::-1]


def constant(codes: Ints) -> bool:
    """Whether everyone has just one code, apart from -1."""
    return bool(((codes < 0) | (codes == codes.max(axis=0))).all())


def persons(number: int) -> str:
    return "1 person" if number == 1 else f"{number:,} people"


def left_out(count: Count) -> Note:
    some = persons(count.number)
    return Note(f"{some} {count.why} left out.", f"We had excluded {some} {prose(count.why)}.")
