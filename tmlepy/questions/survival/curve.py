"""Risk curves from hazards, and how each period's hazard bears on each risk (A.12)."""

from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, running
from tmlepy.record import record

# Keeps a ratio of two vanishing chances finite.
TINY = 1e-100


class Product(NamedTuple):
    """The derivative of the risk by period k in something of a person's at period t <= k.

    It is `by_end[k] * by_period[t]`, which spares an array over both; None stands for 1.
    """

    by_end: Floats | None
    by_period: Floats

    def total(self) -> Floats:
        """Each person's sum over the periods up to each end."""
        sums = running(self.by_period)
        return sums if self.by_end is None else sums * self.by_end

    def loaded(self, loadings: Floats) -> Floats:
        """Some combinations of those totals."""
        if self.by_end is None:
            return loadings @ np.tri(len(self.by_period)) @ self.by_period
        if self.by_end.shape[1] == 1:
            return Product(None, self.by_period).loaded(loadings * self.by_end.T)
        return loadings @ self.total()


def added(arrays: Iterable[Floats]) -> Floats:
    """Their sum. Unlike `sum`, it does not copy a lone one."""
    return reduce(np.add, arrays)


def inner(these: Iterable[Floats], those: Iterable[Floats]) -> Floats:
    """The sum of their products, pair by pair."""
    return added(map(np.multiply, these, those, strict=True))


@record
class Curve:
    """Under one arm: the hazard of the event and, given no event, that of any competing one.

    With `any_cause`, the risk is that of the first event of either kind.
    """

    hazards: Sequence[Floats]
    any_cause: bool = False

    @cached_property
    def survival(self) -> Floats:
        """The chance of no event of any kind by the end of each period."""
        event, *other = self.hazards
        return running((1 - event) * (1 - other[0]) if other else 1 - event, np.multiply)

    @cached_property
    def entering(self) -> Floats:
        return np.concatenate([np.ones_like(self.survival[:1]), self.survival[:-1]])

    @cached_property
    def risk(self) -> Floats:
        return 1 - self.survival if self.any_cause else running(self.entering * self.hazards[0])

    @cached_property
    def stakes(self) -> list[list[Product]]:
        """For each hazard, the terms of how much its happening at t raises the risk by k.

        With one cause that is S(k) / S(t), the book's clever covariate without its weight.
        """
        inverse = 1 / (positive := np.maximum(self.survival, TINY))
        if len(self.hazards) == 1:
            return [[Product(positive, inverse)]]
        spared = inverse * (1 - self.hazards[1])
        if self.any_cause:
            return [[Product(self.survival, spared)], [Product(self.survival, inverse)]]
        # The chance of the event after each period; summed from the end, so exact when small.
        later = np.zeros_like(self.survival)
        if len(later) > 1:
            later[-2::-1] = running((self.survival[:-1] * self.hazards[0][1:])[::-1])
        return [
            [Product(None, 1 - later * spared), Product(later, spared)],
            [Product(None, -later * inverse), Product(later, inverse)],
        ]

    def products(self, factors: Sequence[Floats]) -> list[Product]:
        """The stakes, each hazard's times its own factor, added up."""
        return [
            Product(like[0].by_end, inner([one.by_period for one in like], factors))
            for like in zip(*self.stakes, strict=True)
        ]
