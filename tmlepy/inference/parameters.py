"""What is reported: the estimated means, and contrasts of them on several scales."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.inference.calibration import EventCounts
from tmlepy.inference.estimate import Estimate
from tmlepy.record import record


class Scale(NamedTuple):
    """A function of a mean, and one over its derivative."""

    link: Callable[[Floats], Floats]
    spread: Callable[[Floats], Floats]


SCALES = {
    "identity": Scale(np.positive, np.ones_like),
    "log": Scale(np.log, np.positive),
    "logit": Scale(lambda p: np.log(p) - np.log(1 - p), lambda p: p * (1 - p)),
    "cloglog": Scale(lambda p: np.log(-np.log(1 - p)), lambda p: (p - 1) * np.log(1 - p)),
    "loglog": Scale(lambda p: np.log(-np.log(p)), lambda p: p * np.log(p)),
}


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
        for row, terms in enumerate(sums):
            for mean, sign in terms.items():
                matrix[row, mean] = sign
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
        rising, falling, rest = self._extent
        return np.array([[low], [high]]) * rising + np.array([[high], [low]]) * falling + rest

    @cached_property
    def _extent(self) -> tuple[Floats, Floats, Floats]:
        """The sums of the signs above zero and below, and what is added to the two limits."""
        rising = np.maximum(self._signs, 0).sum(axis=1)
        free = [one.is_ratio or bool(one.over) for one in self.members]
        rest = np.where(free, [[-np.inf], [np.inf]], self._constants)
        return rising, self._signs.sum(axis=1) - rising, rest

    @cached_property
    def _scales(self) -> Ints:
        return np.array([[*SCALES].index(parameter.scale) for parameter in self.members])

    @cached_property
    def _used(self) -> list[str]:
        """The scales up to the last that some parameter has."""
        return [*SCALES][: max(self._scales.tolist()) + 1]

    @property
    def _has_ratios(self) -> bool:
        return len(self._used) > 1

    def derive(self, means: Estimate, event_counts: EventCounts) -> Estimate:
        """The parameters, with ratios as logarithms. A ratio needs events in each arm."""
        absent: Floats | float = 0.0
        p, jacobian = means.values, self._signs
        with np.errstate(divide="ignore", invalid="ignore"):
            if self._has_ratios:
                if not event_counts.scarcer.all():
                    none = event_counts.events == 0
                    certain = none | (event_counts.binary & (event_counts.scarcer == 0))
                    absent = self._sum(
                        np.where([0 * certain, none, *[certain] * 3][: len(self._used)], np.nan, 0)
                    )
                spreads = np.array([SCALES[scale].spread(p) for scale in self._used])
                jacobian = np.where(jacobian, jacobian / spreads[self._scales], 0)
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
            sums = self._sum(np.array([SCALES[scale].link(means) for scale in self._used]))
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
