"""Who was at risk of what in each period, and how continuous times become periods."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.record import record

# The roles of the three hazards, which are also the codes of `status`.
DROPOUT, HAZARD, COMPETING = HAZARDS = ("dropout", "hazard", "competing")
ENTRY = "entry"
CENSORED, EVENT, OTHER = range(3)
PERIODS = 30
MOST_EXACT = 60


class Node(NamedTuple):
    """One hazard's data."""

    at_risk: Flags
    happened: Flags


class Lives(NamedTuple):
    """Each person's `time` and `status`, and their `entry` if any came after the `origin`.

    Where several causes are asked about, `cause` numbers each person's, or is -1.
    """

    time: Floats
    status: Ints
    entry: Floats | None = None
    origin: float = 0.0
    cause: Ints | None = None

    def take(self, rows: Ints) -> Lives:
        entry, cause = (one if one is None else one[rows] for one in (self.entry, self.cause))
        return Lives(self.time[rows], self.status[rows], entry, self.origin, cause)  # type: ignore[arg-type]

    def fates(self, causes: Sequence[str] = ()) -> dict[str, Flags]:
        """How each person's follow-up ended. Several `causes` that are asked about go by name."""
        ends = {"the event": self.status == EVENT}
        if self.cause is not None and causes:
            ends = {name: self.cause == number for number, name in enumerate(causes)}
        ends["a competing event"] = (self.status == OTHER) & ~np.any([*ends.values()], axis=0)
        ends["censoring"] = self.status == CENSORED
        each = {f"Follow-up ended by {name}": rows for name, rows in ends.items()}
        return {name: rows for name, rows in each.items() if rows.any()}

    def at_risk(self, times: Floats, rows: Flags | slice = slice(None)) -> Ints:
        """How many of these people were under observation just before each time."""
        left = np.searchsorted(np.sort(self.time[rows]), times)
        if self.entry is None:
            return len(self.time[rows]) - left
        entry = np.where(self.entry[rows] <= self.origin, -np.inf, self.entry[rows])
        return np.searchsorted(np.sort(entry), times) - left

    def open_at(self, times: Floats) -> Flags:
        """For each time, those who were censored before it or had yet to enter."""
        lost = (self.status == CENSORED) & (self.time < times[:, None])
        return lost if self.entry is None else lost | (self.entry >= times[:, None])

    def hazards(self) -> tuple[Floats, Floats]:
        """The times of events of any kind, and the share of those at risk who then had one."""
        times, events = np.unique(self.time[self.status != CENSORED], return_counts=True)
        return times, events / self.at_risk(times)

    def worth_at(self, time: float) -> float:
        """Peto's effective sample size by a time: those last at risk, over the share left."""
        last, (times, hazards) = min(time, float(self.time.max())), self.hazards()
        left = max(np.prod(1 - hazards[times < last]), 1e-12)
        return float(np.clip(self.at_risk(np.array([last]))[0] / left, 1, len(self.time)))

    def event_times(self, last: float) -> Floats:
        return np.unique(self.time[(self.status != CENSORED) & (self.time <= last)])


def of_cause(role: str, number: int) -> str:
    """The role of a hazard, where the cause with this number is the event."""
    return f"{role} {number + 1}" if number else role


@record
class FollowUp:
    """The `ends` of the periods, and each person's `exit` period and any `first` one."""

    lives: Lives
    ends: Floats
    exit: Ints
    # The mean time of each period's events.
    middles: Floats
    first: Ints | None = None
    causes: int = 1

    @property
    def time(self) -> Floats:
        return self.lives.time

    @property
    def status(self) -> Ints:
        return self.lives.status

    @classmethod
    def of(cls, lives: Lives, ends: Floats) -> FollowUp:
        """Someone censored after half of a period's events counts as having got through it.

        That rounding is exact if all those events share one time, and is otherwise the actuarial
        correction, which leaves an error in the square of the periods' length. Someone who enters
        after any of a period's events is first at risk in the next.
        """
        time, status, entry, _, cause = lives
        exit: Ints = np.searchsorted(ends, time)
        events = np.sort(time[status != CENSORED])
        before = np.searchsorted(events, np.hstack([-np.inf, ends, np.inf]), side="right")
        passed = np.searchsorted(events, time, side="right") - before[exit]
        through = 2 * passed >= np.diff(before)[exit]
        if len(empty := np.flatnonzero(np.diff(before)[exit] == 0)):
            through[empty] = time[empty] >= np.append(ends, np.inf)[exit[empty]]
        own = np.where(status == EVENT, exit, len(ends))
        counts, totals = (np.bincount(own, line, len(ends) + 1)[:-1] for line in (None, time))
        middles = np.where(counts > 0, totals / np.maximum(counts, 1), ends)
        exit, first = exit + (through & (status == CENSORED)), None
        if entry is not None:
            first = np.searchsorted(ends, entry, side="right")
            first += np.searchsorted(events, entry, side="right") > before[first]
            first[first > exit] = len(ends) + 1
        return cls(lives, ends, exit, middles, first, 1 if cause is None else int(cause.max()) + 1)

    def recoded(self, status: Ints) -> FollowUp:
        """With other causes as the event."""
        return FollowUp.of(self.lives._replace(status=status, cause=None), self.ends)

    @cached_property
    def by_cause(self) -> list[FollowUp]:
        """The same, with each further cause as the event."""
        others = np.where(self.status == CENSORED, CENSORED, OTHER)
        each = (np.where(self.lives.cause == k, EVENT, others) for k in range(1, self.causes))
        return [*map(self.recoded, each)]

    @property
    def passed_over(self) -> tuple[int, int]:
        """How many events come in the period of a late entry, and of how many."""
        ended = (self.status != CENSORED) & (self.exit < len(self.ends))
        missed = 0 if self.first is None else np.sum(ended & (self.first > self.exit))
        return int(missed), int(ended.sum())

    @property
    def starts(self) -> Floats:
        return np.r_[self.lives.origin, self.ends[:-1]]

    @property
    def exact(self) -> bool:
        """Whether events happened only at the periods' ends."""
        return np.allclose(self.middles, self.ends, rtol=1e-9, atol=0)

    def take(self, rows: Ints) -> FollowUp:
        first = None if self.first is None else self.first[rows]
        return replace(self, lives=self.lives.take(rows), exit=self.exit[rows], first=first)

    def until(self, periods: int) -> FollowUp:
        return replace(self, ends=self.ends[:periods], middles=self.middles[:periods], causes=1)

    @cached_property
    def nodes(self) -> dict[str, Node]:
        periods = np.arange(len(self.ends))[:, None]
        at_risk, last, nodes = periods <= self.exit, periods == self.exit, {}
        if self.first is not None:
            nodes[ENTRY] = Node(periods <= self.first, periods == self.first)
            at_risk &= periods >= self.first
        for code, role in enumerate(HAZARDS):
            nodes[role] = Node(at_risk, at_risk & last & (self.status == code))
            at_risk = at_risk & ~nodes[role].happened
        for number, other in enumerate(self.by_cause, 1):
            nodes |= {of_cause(role, number): other.nodes[role] for role in (HAZARD, COMPETING)}
        return nodes

    def restricted_mean(self, period: int) -> Floats:
        """The weights on each period's risk that give the share of time lost by that one's end."""
        lost = np.maximum(self.ends[period] - self.middles, 0) * (self.ends <= self.ends[period])
        return -np.diff(lost, append=0) / (self.ends[period] - self.lives.origin)


def choose_ends(lives: Lives, times: Floats, periods: int | None) -> Floats:
    """The event times if few, or else periods that are even in time, events and exits."""
    time, status = lives.time, lives.status
    for last in (np.inf, times[-1]) if periods is None else ():
        if len(kept := lives.event_times(last)) <= MOST_EXACT:
            return np.union1d(kept, times)
    # Equal steps on a mix of three clocks, so that no period is long by any of them.
    distinct, counts = np.unique(time, return_counts=True)
    cuts = distinct[distinct < times[-1]]
    left = len(time) - counts.cumsum()[: len(cuts)]
    happened = np.searchsorted(np.sort(time[status != CENSORED]), cuts, side="right")
    clocks = cuts - lives.origin, happened, np.log(len(time) / np.maximum(left, 1))
    mixed = np.mean([clock / (clock.max(initial=0) or 1) for clock in clocks], axis=0)
    steps = np.linspace(0, mixed.max(initial=0), (periods or PERIODS) + 1)[1:-1]
    return np.union1d(cuts[np.searchsorted(mixed, steps)] if len(cuts) else [], times)
