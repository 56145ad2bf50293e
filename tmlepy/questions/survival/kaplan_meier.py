"""The crude curve on the exact times: Kaplan-Meier or, with competing events, Aalen-Johansen.

Nothing here has the size of people times event times. A person's influence on the risk by any time
is a sum of three curves that everyone shares, with factors that change only at entry and at exit.
"""

from functools import cached_property

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.calibration import repair
from tmlepy.questions.survival.curve import added
from tmlepy.questions.survival.follow_up import CENSORED, EVENT, Lives


class KaplanMeier:
    """The `risk` by each of the `times`, among the people whose `members` weight is not zero."""

    def __init__(self, lives: Lives, members: Floats, sampling: Sampling) -> None:
        self._rows = rows = np.flatnonzero(members)
        self._lives, self._weights = lives, weights = lives.take(rows), members[rows]
        self._sampling, self.n_rows = sampling, sampling.n_rows
        self.times, self._exit = np.unique(np.r_[lives.time, lives.origin], return_inverse=True)
        self._exit, self._entry = self._exit[:-1], np.zeros(len(rows), dtype=np.intp)
        if lives.entry is not None:
            self._entry = np.searchsorted(self.times, lives.entry, side="right")
        self._kinds = np.array([lives.status == EVENT, lives.status != CENSORED])
        size = len(self.times) + 1
        net = np.bincount(self._exit + 1, weights, size) - np.bincount(self._entry, weights, size)
        self._at_risk = np.maximum(net[::-1].cumsum()[-2::-1], 1e-12)
        counts = [np.bincount(self._exit, weights * kind, len(self.times)) for kind in self._kinds]
        # Of the event, and of any event.
        self._hazards = np.minimum(counts / self._at_risk, 1)
        self._entering = np.r_[1, np.cumprod(1 - self._hazards[1])[:-1]]
        self.risk = np.cumsum(self._entering * self._hazards[0])

    def place(self, times: Floats | float) -> Ints:
        """The last of its own times that is no later than each of these."""
        return np.searchsorted(self.times, times, side="right") - 1

    @cached_property
    def _influence(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The three shared curves; what each person's entry and exit add to their factors; and
        the part of the latter that comes from the residual at the time of exit.

        An event at t moves the risk by k by (S(t-1) dM1 - (F(k) - F(t)) dM / (1 - hazard)) / R,
        where dM1 and dM are the residuals of the event and of any event, and R those at risk.
        """
        spared, none = 1 - self._hazards[1], np.zeros(len(self.times))
        onward = np.divide(1, spared, out=none.copy(), where=spared > 1e-12)
        stakes = np.array([[self._entering, self.risk * onward], [none, onward], [none, none]])
        stakes /= self._at_risk
        expected = np.pad((stakes * self._hazards).sum(axis=1).cumsum(axis=1), ((0, 0), (1, 0)))
        expected[2] = 1
        shared = np.array([none + 1, -self.risk, self.risk * expected[1, 1:] - expected[0, 1:]])
        own = (stakes[..., self._exit] * (self._kinds - self._hazards[:, self._exit])).sum(axis=1)
        return shared, expected[:, self._entry], own - expected[:, self._exit], own

    def by(self, ends: Floats, restricted: bool, repaired: bool) -> tuple[Floats, Floats]:
        """The risks by these `ends` and, if `restricted`, the share of the time until the last
        that is lost; with their influence curves, before any weights."""
        shared, *changes = self._influence
        places = self.place(ends)
        values, curves = self.risk[places], np.zeros((len(ends) + restricted, self.n_rows))
        moments = self._entry, self._exit, self._exit
        for line, place in zip(curves, places, strict=False):
            each = zip(changes, moments, strict=True)
            parts = [shared[:, place] @ change * (when <= place) for change, when in each]
            line[self._rows] = self._added(parts, place if repaired else None)
        if restricted:
            spans = np.diff(np.minimum(self.times, ends[-1]), append=ends[-1])
            spans /= ends[-1] - self._lives.origin
            onward = np.cumsum((shared * spans)[:, ::-1], axis=1)[:, ::-1]
            each = zip(changes, moments, strict=True)
            parts = [(onward[:, when] * change).sum(axis=0) for change, when in each]
            curves[-1, self._rows] = self._added(parts, places[-1] if repaired else None)
            values = np.r_[values, spans @ self.risk]
        return values, curves * self.n_rows

    def _added(self, parts: list[Floats], until: int | None) -> Floats:
        """Undo each unit's leverage on its risk sets `until` some place. The exit has that of its
        own time, and the time before it the mean of those at its start and its end."""
        entry, exit, own = parts
        if until is None:
            return entry + exit
        last = self._share(np.clip(until, self._entry, self._exit))
        spread = repair((self._first_share + last) / 2).factor
        return (entry + exit - own) * spread + own * repair(last).factor

    @cached_property
    def _first_share(self) -> Floats:
        eventful = np.r_[np.flatnonzero(self._hazards[1]), len(self.times)]
        return self._share(np.minimum(eventful[eventful.searchsorted(self._entry)], self._exit))

    def _share(self, places: Ints) -> Floats:
        """The share of each person's unit among those at risk. A survey's units need no repair."""
        if self._sampling.clusters is None or self._sampling.surveyed:
            return self._weights / self._at_risk[places]
        moments, totals = self._unit_totals
        return totals[moments.searchsorted(self._units + places, "right")] / self._at_risk[places]

    @cached_property
    def _units(self) -> Ints:
        """Numbers so far apart that, with a place added, they sort by unit and then by time."""
        units = self._sampling.by_row(np.arange(self._sampling.n_units))
        return units[self._rows] * (len(self.times) + 1)

    @cached_property
    def _unit_totals(self) -> tuple[Ints, Floats]:
        moments = np.r_[self._units + self._entry, self._units + self._exit + 1]
        order = np.argsort(moments)
        return moments[order], np.r_[0, np.r_[self._weights, -self._weights][order].cumsum()]

    def on_outcomes(self, ends: Floats) -> Floats:
        """For each end, a person's weight when their outcome became known; 0 if it never did."""
        weights = np.zeros((len(ends), self.n_rows))
        standing = self._entering / self._at_risk * self.n_rows
        for line, end, place in zip(weights, ends, self.place(ends), strict=True):
            known = (self._kinds[1] | (self._lives.time >= end)) & (self._entry <= place)
            line[self._rows] = standing[np.minimum(self._exit, place)] * known
        return weights

    def variances(self) -> Floats:
        """At every time, the sum of the squares of the units' influences: Greenwood's variance."""
        shared, entry, exit, _ = self._influence
        units, when = np.tile(self._units, 2), np.r_[self._entry, self._exit]
        order = np.argsort(units + when)
        units, changes = (
            units[order],
            np.hstack([entry * self._weights, exit * self._weights])[:, order],
        )
        after = changes.cumsum(axis=1)
        after -= (after - changes)[:, np.searchsorted(units, units)]
        # Each change adds (after + before) x (after - before) to the factors' cross-products.
        return added(
            np.bincount(when[order], both * change, len(self.times)).cumsum() * one * other
            for both, one in zip(2 * after - changes, shared, strict=True)
            for change, other in zip(changes, shared, strict=True)
        ).clip(0)

    def jitters(self) -> Floats:
        """The variance of each time's own step in the risk."""
        squares = np.bincount(self._exit, self._weights**2 * self._kinds[0], len(self.times))
        return squares * (self._entering / self._at_risk) ** 2 * (1 - self._hazards[0])


def nelson_aalen(lives: Lives) -> list[Floats]:
    """Each person's cumulative hazard of any event while at risk and, if late, by their entry."""
    times, hazards = lives.hazards()
    total = np.r_[0, np.cumsum(hazards)]
    after = total[np.searchsorted(times, lives.time, "right")]
    if lives.entry is None:
        return [after]
    before = total[np.searchsorted(times, lives.entry, "right")]
    return [after - before, before]
