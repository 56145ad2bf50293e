"""What is reported: the estimated means, and contrasts of them on three scales."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.inference.calibration import Support
from tmlepy.inference.estimate import Estimate

SCALES = ("identity", "log", "logit")


@dataclass(frozen=True)
class Parameter:
    """A signed sum of means on a scale. Off the identity scale it is the logarithm of a ratio."""

    name: str
    terms: dict[int, float]
    scale: str = "identity"

    @property
    def is_contrast(self) -> bool:
        return len(self.terms) > 1

    @property
    def is_ratio(self) -> bool:
        return self.scale != "identity"


@dataclass(frozen=True)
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
        return np.array([parameter.is_contrast for parameter in self.members])

    @cached_property
    def _signs(self) -> Floats:
        """The (parameters, means) matrix of signs."""
        signs = np.zeros((len(self.members), 1 + max(max(one.terms) for one in self.members)))
        for row, parameter in zip(signs, self.members, strict=True):
            row[list(parameter.terms)] = list(parameter.terms.values())
        return signs

    @cached_property
    def _scales(self) -> Ints:
        return np.array([SCALES.index(parameter.scale) for parameter in self.members])

    @cached_property
    def _has_ratios(self) -> bool:
        return bool(self.ratios.any())

    def derive(self, means: Estimate, support: Support) -> Estimate:
        """The parameters, with ratios as logarithms. A ratio needs events in each arm."""
        if not self._has_ratios:
            return means.transform(self.working, self._signs)
        p, no_events = means.values, support.events == 0
        certain = no_events | (support.binary & (support.scarcer == 0))
        absent = self._sum(np.where([0 * certain, no_events, certain], np.nan, 0))
        with np.errstate(divide="ignore", invalid="ignore"):
            slopes = 1 / np.array([p**0, p, p * (1 - p)])
            jacobian = np.where(self._signs, self._signs * slopes[self._scales], 0)
        return means.transform(lambda values: self.working(values) + absent, jacobian)

    def working(self, means: Floats) -> Floats:
        """The parameters from means on the last axis, with ratios as logarithms."""
        if not self._has_ratios:
            return means @ self._signs.T
        with np.errstate(divide="ignore", invalid="ignore"):
            log = np.log(means)
            return self._sum(np.array([means, log, log - np.log(1 - means)]))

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
