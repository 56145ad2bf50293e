"""What is reported: the estimated means, and contrasts of them on several scales."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.inference.calibration import EventCounts
from tmlepy.inference.estimate import Estimate
from tmlepy.record import record

SCALES = ("identity", "log", "logit", "cloglog", "loglog")


@record
class Parameter:
    """A signed sum of means on a scale. Off the identity scale it is the logarithm of a ratio.

    With `over`, it is divided by that second sum. A `tested` one is an effect, not a level.
    A `constant` is added last. One that belongs to a `time` has another name without it.
    """

    name: str
    terms: dict[int, float]
    scale: str = "identity"
    tested: bool = True
    over: dict[int, float] | None = None
    constant: float = 0.0
    time: float | None = None
    timeless: str = ""

    @property
    def is_ratio(self) -> bool:
        return self.scale != "identity"

    def moved(self, by: int, stride: int = 1) -> Parameter:
        """The same function of other means: mean i becomes mean `by + stride * i`."""

        def renumbered(terms: dict[int, float]) -> dict[int, float]:
            return {by + stride * mean: sign for mean, sign in terms.items()}

        return replace(self, terms=renumbered(self.terms), over=self.over and renumbered(self.over))

    def at(self, time: float, written: str) -> Parameter:
        return replace(self, name=f"{self.name} at {written}", time=time, timeless=self.name)

    def suffixed(self, suffix: str) -> Parameter:
        return replace(self, name=self.name + suffix, timeless=self.timeless + suffix)


@record
class Parameters:
    """The parameters of a question, as functions of its means."""

    members: Sequence[Parameter]

    @cached_property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.members]

    @cached_property
    def ratios(self) -> Flags:
        return np.array([parameter.is_ratio for parameter in self.members])

    @cached_property
    def contrasts(self) -> Flags:
        return np.array([parameter.tested for parameter in self.members])

    @cached_property
    def quotients(self) -> list[int]:
        return [row for row, parameter in enumerate(self.members) if parameter.over]

    @cached_property
    def _signs(self) -> Floats:
        """The (parameters, means) matrix of signs."""
        return self._matrix([parameter.terms for parameter in self.members])

    @cached_property
    def _divisors(self) -> Floats:
        return self._matrix([self.members[row].over or {} for row in self.quotients])

    def _matrix(self, sums: Sequence[dict[int, float]]) -> Floats:
        means = 1 + max(max([*one.terms, *(one.over or ())]) for one in self.members)
        matrix = np.zeros((len(sums), means))
        for row, terms in zip(matrix, sums, strict=True):
            row[list(terms)] = list(terms.values())
        return matrix

    def fractions(self, means: Estimate) -> list[Estimate]:
        """Each quotient's numerator and denominator."""
        pairs = map(np.array, zip(self._signs[self.quotients], self._divisors, strict=True))
        return [means.linear(pair) for pair in pairs]

    @cached_property
    def _constants(self) -> Floats:
        return np.array([parameter.constant for parameter in self.members])

    def limits(self, low: float, high: float) -> Floats:
        """The range of each difference or level, given that of every mean."""
        ends = np.sort([self._signs * low, self._signs * high], axis=0).sum(axis=2)
        ends += self._constants
        ends[:, self.ratios] = ends[:, self.quotients] = [[-np.inf], [np.inf]]
        return ends

    @cached_property
    def _scales(self) -> Ints:
        return np.array([SCALES.index(parameter.scale) for parameter in self.members])

    @cached_property
    def _has_ratios(self) -> bool:
        return bool(self.ratios.any())

    def derive(self, means: Estimate, event_counts: EventCounts) -> Estimate:
        """The parameters, with ratios as logarithms. A ratio needs events in each arm."""
        absent: Floats | float = 0.0
        p, jacobian = means.values, self._signs
        with np.errstate(divide="ignore", invalid="ignore"):
            if self._has_ratios:
                no_events = event_counts.events == 0
                certain = no_events | (event_counts.binary & (event_counts.scarcer == 0))
                absent = self._sum(np.where([0 * certain, no_events, *[certain] * 3], np.nan, 0))
                slopes = 1 / np.array(
                    [p**0, p, p * (1 - p), (p - 1) * np.log(1 - p), p * np.log(p)]
                )
                jacobian = np.where(jacobian, jacobian * slopes[self._scales], 0)
            if rows := self.quotients:
                jacobian, values = jacobian.copy(), self.working(p)[rows, None]
                divisors = self._divisors @ p
                jacobian[rows] = (jacobian[rows] - values * self._divisors) / divisors[:, None]
        return means.transform(lambda values: self.working(values) + absent, jacobian)

    def working(self, means: Floats) -> Floats:
        """The parameters from means on the last axis, with ratios as logarithms."""
        if not (self._has_ratios or self.quotients):
            return means @ self._signs.T + self._constants
        with np.errstate(divide="ignore", invalid="ignore"):
            log, rest = np.log(means), np.log(1 - means)
            sums = self._sum(np.array([means, log, log - rest, np.log(-rest), np.log(-log)]))
            sums += self._constants
            if self.quotients:
                sums[..., self.quotients] /= means @ self._divisors.T
        return sums

    def _sum(self, by_scale: Floats) -> Floats:
        """Add each parameter's terms on its own scale, untouched by the other means."""
        own = by_scale[self._scales].transpose(*range(1, by_scale.ndim - 1), 0, -1)
        return (np.where(self._signs, own, 0) * self._signs).sum(axis=-1)

    def natural(self, working: Floats) -> Floats:
        """Turn the logarithms of ratios back into ratios."""
        if not self._has_ratios:
            return working
        with np.errstate(over="ignore"):
            return np.where(self.ratios, np.exp(working), working)

    def on_natural_scale(self, working: Estimate) -> Estimate:
        if not self._has_ratios:
            return working
        slopes = np.where(self.ratios, self.natural(working.values), 1)
        return working.transform(self.natural, np.diag(slopes))
