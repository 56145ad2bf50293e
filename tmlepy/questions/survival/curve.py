"""Risk curves from hazards, and how each period's hazard bears on each risk (A.12)."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tmlepy.arrays import Floats, Ints, running
from tmlepy.questions.survival.follow_up import CENSORED, EVENT, OTHER, Lives
from tmlepy.questions.survival.pooled import Product
from tmlepy.record import record

# Keeps a ratio of two vanishing chances finite.
TINY = 1e-100


@record
class Curve:
    """Under one arm: the hazard of the event and, given no event, that of any competing one."""

    hazards: Sequence[Floats]

    @cached_property
    def survival(self) -> Floats:
        """The chance of no event of any kind by the end of each period."""
        event, *other = self.hazards
        return running((1 - event) * (1 - other[0]) if other else 1 - event, np.multiply)

    @cached_property
    def entering(self) -> Floats:
        return np.concatenate([np.ones_like(self.survival[:1]), self.survival[:-1]])

    @property
    def risk(self) -> Floats:
        return running(self.entering * self.hazards[0])

    @cached_property
    def later(self) -> Floats:
        """The chance of the event after each period; summed from the end, so exact when small."""
        later = np.zeros_like(self.survival)
        if len(later) > 1:
            later[-2::-1] = running((self.survival[:-1] * self.hazards[0][1:])[::-1])
        return later

    @cached_property
    def clever_covariates(self) -> list[tuple[Floats, Floats]]:
        """For each hazard, (a, b): its happening at t raises the risk by k by a[t] + b[t] later[k].

        With one cause that is S(k) / S(t), the book's clever covariate without its weight.
        """
        b = 1 / np.maximum(self.survival, TINY)
        if len(self.hazards) == 1:
            return [(1 - self.later * b, b)]
        spared = b * (1 - self.hazards[1])
        return [(1 - self.later * spared, spared), (-self.later * b, b)]

    def products(self, factors: Sequence[Floats]) -> list[Product]:
        """The stakes, each hazard's times its own factor, added up."""
        pairs = [(a * f, b * f) for (a, b), f in zip(self.clever_covariates, factors, strict=True)]
        a, b = pairs[0] if len(pairs) == 1 else map(np.add, *pairs, strict=True)
        return [Product(None, a), Product(self.later, b)]


class AnyCause(Curve):
    """The risk of the first event of either kind, which is one less event-free survival."""

    @property
    def risk(self) -> Floats:
        return 1 - self.survival

    @cached_property
    def later(self) -> Floats:
        return self.survival

    @cached_property
    def clever_covariates(self) -> list[tuple[Floats, Floats]]:
        b = 1 / np.maximum(self.survival, TINY)
        return [(0 * b, b * (1 - self.hazards[1])), (0 * b, b)]


def kaplan_meier(
    lives: Lives, weights: Floats, ends: Floats, restricted: float | None
) -> tuple[Floats, Floats]:
    """The risks by `ends` and then any share of time lost, with their influence curves."""
    times, place = np.unique(lives.time, return_inverse=True)
    exits = np.array([np.bincount(place, weights * (lives.status == code)) for code in range(3)])
    remaining = exits.sum(axis=0)[::-1].cumsum()[::-1]
    entered: Ints = np.zeros_like(place)
    if lives.entry is not None:
        entered = np.searchsorted(times, lives.entry, side="right")
        remaining -= np.bincount(entered, weights, len(times) + 1)[::-1].cumsum()[-2::-1]
    at_risk = np.maximum([remaining, remaining - exits[EVENT]], 1e-12)
    hazards = np.minimum(exits[1:] / at_risk, 1)
    curve, values, curves = Curve(list(hazards)), [], []
    reach = [(times <= end) * 1.0 for end in ends]
    if restricted is not None:
        reach.append(np.maximum(restricted - times, 0) / (restricted - lives.origin))
    for counts in reach:
        gains = curve.entering * hazards[0] * counts
        # What is still to come for someone who gets through each time.
        future = (gains[::-1].cumsum()[::-1] - gains) / np.maximum(curve.survival, 1e-12)
        clever_covariates = (
            np.array([counts - (1 - hazards[1]) * future, -future]) * curve.entering / at_risk[0]
        )
        expected = clever_covariates * hazards
        own = np.where(lives.status == EVENT, (clever_covariates[0] + expected[1])[place], 0)
        own = np.where(lives.status == OTHER, clever_covariates[1, place], own)
        values.append(gains.sum())
        so_far = np.r_[0, expected.sum(axis=0).cumsum()]
        curves.append((own - so_far[place + 1] + so_far[entered]) * len(place) * (weights > 0))
    return np.array(values), np.array(curves)


def nelson_aalen(lives: Lives) -> list[Floats]:
    """Each person's cumulative hazard of any event while at risk and, if late, by their entry."""
    times, events = np.unique(lives.time[lives.status != CENSORED], return_counts=True)
    entry = np.full(len(lives.time), -np.inf) if lives.entry is None else lives.entry
    entered, left = (np.searchsorted(np.sort(one), times) for one in (entry, lives.time))
    total = np.r_[0, np.cumsum(events / (entered - left))]
    before, after = (total[np.searchsorted(times, one, "right")] for one in (entry, lives.time))
    return [after - before, *[before] * (lives.entry is not None)]
