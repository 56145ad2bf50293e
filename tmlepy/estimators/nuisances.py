"""The fitted Q and g as the estimators see them: bounded, and aware of their own error."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.estimators.learning import CENSORING, OUTCOME, SECOND_TREATMENT, TREATMENT
from tmlepy.estimators.predictions import Prediction
from tmlepy.estimators.sample import Sample
from tmlepy.inference.calibration import Dependence
from tmlepy.record import record

WEIGHTING = (TREATMENT, SECOND_TREATMENT, CENSORING)
# Keeps 1 / g finite when the user asks for no truncation.
SMALLEST_PROBABILITY = 1e-12
# Below this share of the rows, an arm's bound shrinks in proportion.
COMMON_ARM = 0.25


@dataclass(frozen=True)
class Percentile:
    """Truncation that caps the weights at their own percentile."""

    percent: float


type Truncation = float | tuple[float, float] | Percentile


def usual_bound(n: float) -> float:
    """Gruber's 5 / (sqrt(n) log n)."""
    return min(0.1, 5 / (math.sqrt(n) * math.log(max(n, 2))))


def default_truncation(sample: Sample) -> Floats:
    """The usual bound, lowered for a rare arm, whose every g is small."""
    share = sample.sampling.mean(sample.received)
    return usual_bound(max(float(sample.counts.sum()), 2)) * np.minimum(1, share / COMMON_ARM)


@record
class Nuisances:
    """One set of fits under one choice of `truncation` and `clip`."""

    sample: Sample
    fits: Mapping[str, Prediction]
    truncation: Truncation | None = None
    clip: float | None = None

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The outcome's range. By default it takes in the predictions, so that none is cut."""
        if self.sample.bounds is not None:
            return self.sample.bounds
        if self.sample.binary:
            return 0.0, 1.0
        y, q = self.sample.y, self.fits[OUTCOME].values
        return float(min(y.min(), q.min())), float(max(y.max(), q.max()))

    @property
    def unit_scale(self) -> tuple[float, float]:
        """The origin and the span that put the outcome on [0, 1]."""
        low, high = self.bounds
        return low, (high - low) or 1.0

    @cached_property
    def margin(self) -> float:
        """How far predictions are kept from the bounds, as a share of the range."""
        if self.clip is not None:
            return self.clip
        low, span = self.unit_scale
        seen = self.sample.sampling.weights * self.sample.observed
        mean = float(self.sample.y @ seen / seen.sum() - low) / span
        return max(min(mean, 1 - mean) / 1000, SMALLEST_PROBABILITY)

    @cached_property
    def q(self) -> Floats:
        """The initial Q. Only limits that the user set can change it."""
        values = self.fits[OUTCOME].values
        if self.sample.bounds is None and self.clip is None:
            return values
        low, high = self.bounds
        margin = (self.clip or 0) * (high - low)
        return np.clip(values, low + margin, high - margin)

    @cached_property
    def untruncated(self) -> Floats:
        """The probability of receiving each arm and being observed."""
        product = reduce(np.multiply, self._factors() or [np.ones(1)])
        return np.broadcast_to(product, self.sample.assigned.shape)

    @cached_property
    def floor(self) -> Floats:
        """The lower bound on g. It applies to the estimated factors, never to a known one."""
        known = self._factors(known=True)
        if len(known) == len(self._factors()):
            return np.zeros((1, 1))
        given = math.prod(known, start=np.ones((1, 1)))
        if isinstance(self.truncation, Percentile):
            weights = 1 / np.maximum(self.sample.own(self.untruncated), SMALLEST_PROBABILITY)
            cap = np.percentile(weights[self.sample.observed], self.truncation.percent)
            return np.minimum(1 / cap, given)
        if self.truncation is None:
            return default_truncation(self.sample)[:, None] * given
        lowest = self.truncation[0] if isinstance(self.truncation, tuple) else self.truncation
        return np.minimum(max(lowest, SMALLEST_PROBABILITY), given)

    @cached_property
    def g(self) -> Floats:
        if isinstance(self.truncation, tuple) and self.floor.any():
            return np.maximum(np.minimum(self.untruncated, self.truncation[1]), self.floor)
        if (self.untruncated >= self.floor).all():
            return self.untruncated
        return np.maximum(self.untruncated, self.floor)

    @cached_property
    def truncated(self) -> Flags:
        return self.g != self.untruncated

    @property
    def propensity(self) -> Floats:
        return self.fits[TREATMENT].values

    @cached_property
    def observed(self) -> Floats:
        """The bounded probability of being observed, in a row that stays on its own arm."""
        return self.view({CENSORING: CENSORING}).g

    def view(self, roles: Mapping[str, str], sample: Sample | None = None) -> Nuisances:
        """Some of the fits in other roles, as in {new role: fitted role}, with the same options."""
        fits = {new: self.fits[old] for new, old in roles.items() if old in self.fits}
        return Nuisances(sample or self.sample, fits, self.truncation, self.clip)

    def _factors(self, known: bool = False) -> list[Floats]:
        fits = [self.fits[role] for role in WEIGHTING if role in self.fits]
        return [fit.values for fit in fits if fit.known or not known]

    def dependence_on_q(self, arms: slice, by_q: Floats) -> Dependence | None:
        """Pass a derivative in `q[arms]` on to a parametric outcome model."""
        fit = self.fits[OUTCOME]
        if fit.regression is None:
            return None
        derivative = np.zeros(fit.values.shape)
        derivative[arms] = by_q if self.q is fit.values else by_q * (self.q == fit.values)[arms]
        return fit.dependence(derivative)
