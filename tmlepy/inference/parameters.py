"""What is reported: the estimated means, and contrasts of them on three scales."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.inference.calibration import Support
from tmlepy.inference.estimate import Estimate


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

    def derive(self, means: Estimate, support: Support) -> Estimate:
        """The parameters, with ratios as logarithms. A ratio needs events in each arm."""
        certain = support.binary & (support.scarcer == 0)
        degenerate = {"log": support.events == 0, "logit": certain | (support.events == 0)}
        with np.errstate(divide="ignore", invalid="ignore"):
            p = means.values
            slopes = {"identity": np.ones_like(p), "log": 1 / p, "logit": 1 / (p * (1 - p))}
        jacobian = np.zeros((len(self.members), len(p)))
        absent = np.zeros(len(self.members))
        for row, parameter in enumerate(self.members):
            for mean, sign in parameter.terms.items():
                jacobian[row, mean] = sign * slopes[parameter.scale][mean]
                if parameter.is_ratio and degenerate[parameter.scale][mean]:
                    absent[row] = np.nan
        return means.transform(lambda values: self.working(values) + absent, jacobian)

    def working(self, means: Floats) -> Floats:
        """The parameters from means on the last axis, with ratios as logarithms."""
        with np.errstate(divide="ignore", invalid="ignore"):
            log = np.log(means.T)
            scaled = {"identity": means.T, "log": log, "logit": log - np.log(1 - means.T)}
            sums = [
                sum(sign * scaled[parameter.scale][mean] for mean, sign in parameter.terms.items())
                for parameter in self.members
            ]
        return np.array(sums).T

    def natural(self, working: Floats) -> Floats:
        """Turn the logarithms of ratios back into ratios."""
        with np.errstate(over="ignore"):
            return np.where(self.ratios, np.exp(working), working)

    def on_natural_scale(self, working: Estimate) -> Estimate:
        slopes = np.where(self.ratios, self.natural(working.values), 1)
        return working.transform(self.natural, np.diag(slopes))
