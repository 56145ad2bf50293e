"""Risk curves from hazards, and how each period's hazard bears on each risk (A.12)."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from tmlepy.arrays import Floats, running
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
