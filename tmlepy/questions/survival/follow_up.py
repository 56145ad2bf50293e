"""Who was at risk of what in each period, and how continuous times become periods."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.record import record

# The roles of the three hazards, which are also the codes of `status`.
DROPOUT, HAZARD, COMPETING = HAZARDS = ("dropout", "hazard", "competing")
CENSORED, EVENT, OTHER = range(3)
PERIODS = 30
MOST_EXACT = 60


class Node(NamedTuple):
    """One hazard's data."""

    at_risk: Flags
    happened: Flags


@record
class FollowUp:
    """Each person's `time` and `status`, the `ends` of the periods, and the `exit` period."""

    time: Floats
    status: Ints
    ends: Floats
    exit: Ints
    # The mean time of each period's events.
    middles: Floats

    @classmethod
    def of(cls, time: Floats, status: Ints, ends: Floats) -> FollowUp:
        """Someone censored after half of a period's events counts as having got through it.

        That rounding is exact if all those events share one time, and is otherwise the actuarial
        correction, which leaves an error in the square of the periods' length.
        """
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
        return cls(time, status, ends, exit + (through & (status == CENSORED)), middles)

    @property
    def exact(self) -> bool:
        """Whether events happened only at the periods' ends."""
        return np.allclose(self.middles, self.ends, rtol=1e-9, atol=0)

    def take(self, rows: Ints) -> FollowUp:
        return replace(self, time=self.time[rows], status=self.status[rows], exit=self.exit[rows])

    def until(self, periods: int) -> FollowUp:
        return replace(self, ends=self.ends[:periods], middles=self.middles[:periods])

    @cached_property
    def nodes(self) -> dict[str, Node]:
        periods = np.arange(len(self.ends))[:, None]
        at_risk, last, nodes = periods <= self.exit, periods == self.exit, {}
        for code, role in enumerate(HAZARDS):
            nodes[role] = Node(at_risk, last & (self.status == code))
            at_risk = at_risk & ~nodes[role].happened
        return nodes

    def restricted_mean(self, period: int) -> Floats:
        """The weights on each period's risk that give the share of time lost by that one's end."""
        lost = np.maximum(self.ends[period] - self.middles, 0) * (self.ends <= self.ends[period])
        return -np.diff(lost, append=0) / self.ends[period]


def choose_ends(
    time: Floats, status: Ints, times: Floats, periods: int | None, most_exact: int
) -> Floats:
    """The event times if few, or else periods that are even in time, events and exits."""
    events = np.unique(time[status != CENSORED])
    for kept in (events, events[events <= times[-1]]) if periods is None else ():
        if len(kept) <= most_exact:
            return np.union1d(kept, times)
    # Equal steps on a mix of three clocks, so that no period is long by any of them.
    distinct, counts = np.unique(time, return_counts=True)
    cuts = distinct[distinct < times[-1]]
    left = len(time) - counts.cumsum()[: len(cuts)]
    happened = np.searchsorted(np.sort(time[status != CENSORED]), cuts, side="right")
    clocks = cuts, happened, np.log(len(time) / np.maximum(left, 1))
    mixed = np.mean([clock / (clock.max(initial=0) or 1) for clock in clocks], axis=0)
    steps = np.linspace(0, mixed.max(initial=0), (periods or PERIODS) + 1)[1:-1]
    return np.union1d(cuts[np.searchsorted(mixed, steps)] if len(cuts) else [], times)
