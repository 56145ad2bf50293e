"""The inverse chance of having followed a regime so far."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import TmlepyError
from tmlepy.estimators.longitudinal.mechanism import ASSIGNMENT, KINDS, REDUCED, Mechanism
from tmlepy.estimators.longitudinal.panel import Panel, Regime, final
from tmlepy.estimators.nuisances import (
    COMMON_ARM,
    SMALLEST_PROBABILITY,
    Nuisances,
    Percentile,
    usual_bound,
)
from tmlepy.inference.calibration import effective_size
from tmlepy.record import record


@record
class Weights:
    """Those of the regime with this `number`, at each step of a `span`, for the people present."""

    panel: Panel
    regime: Regime
    number: int
    span: range
    nuisances: Nuisances

    def _factors(self, roles: Sequence[str]) -> dict[str, Floats]:
        """Each mechanism's (steps, people) chances."""
        fits = self.nuisances.fits
        return {
            role: fits[role].values[self.number % len(fits[role].values)]
            for role in roles
            if role in fits
        }

    def _counts(self, role: str, number: int) -> bool:
        """A treatment that is left as it was received needs no weight."""
        left = self.regime.chances[self.panel.steps[number].period] is None
        return not (left and role.endswith(ASSIGNMENT))

    def _chances(self, roles: Sequence[str]) -> list[Floats]:
        """At each step, the product of these mechanisms' chances so far."""
        total, lines, factors = np.ones(len(self.panel.x)), [], self._factors(roles)
        for number in self.span:
            total = total[: self.panel.steps[number].size]
            for role, values in factors.items():
                if self._counts(role, number):
                    total = total * values[number, : len(total)]
            lines.append(np.maximum(total, SMALLEST_PROBABILITY**4))
        return lines

    @cached_property
    def followed(self) -> list[Floats]:
        return self.regime.followed(self.panel, self.span)

    @cached_property
    def untruncated(self) -> list[Floats]:
        return [*map(np.divide, self.followed, self._chances(list(KINDS)), strict=True)]

    @cached_property
    def values(self) -> list[Floats]:
        fits, bound = self.nuisances.fits, self.nuisances.truncation
        if isinstance(bound, tuple):
            raise TmlepyError("Here truncation is one lower bound, on the cumulative probability.")
        if all(fits[role].known for role in KINDS if role in fits):
            return self.untruncated
        lines, share = [], np.zeros(len(self.followed[0]))
        for followed, weights in zip(self.followed, self.untruncated, strict=True):
            share[: len(followed)] = followed
            if isinstance(bound, Percentile):
                cap = float(
                    np.percentile(weights[weights > 0] if weights.any() else 0, bound.percent)
                )
            elif bound is None:
                # Few follow any long regime, and that alone is no reason to truncate.
                cap = max(1, COMMON_ARM / max(share.mean(), 1e-300)) / usual_bound(len(share))
            else:
                cap = 1 / max(bound, SMALLEST_PROBABILITY)
            lines.append(np.minimum(weights, cap))
        return lines

    def last(self, steps: int | None = None) -> Floats:
        """Each person's weight at the last of the first `steps` at which they were present."""
        return final(self.values[:steps], len(self.panel.x))

    def effective(self, steps: int) -> float:
        """The number of people behind a mean's variance: a harmonic mean of each step's own.

        A step counts by its part in the variance, which is the square of the share of people whom
        the regime brings that far, over their effective number.
        """
        sampled = self.nuisances.sample.sampling.weights
        lines = [line * sampled[: len(line)] for line in self.values[:steps]]
        going_on = [line[: len(later)].sum() / (line.sum() or 1) for line, later in pairwise(lines)]
        sizes = np.maximum([*map(effective_size, lines)], 1)
        parts = np.cumprod([1, *going_on]) ** 2 / sizes
        return float(parts.sum() / (parts / sizes).sum())

    @property
    def truncated(self) -> Flags:
        rows = np.zeros(len(self.panel.x), dtype=bool)
        for kept, whole in zip(self.values, self.untruncated, strict=True):
            rows[: len(kept)] |= kept != whole
        return rows

    @cached_property
    def reducing(self) -> list[Floats] | None:
        """A.16: the weights under which the reduced covariates are the only confounders."""
        if not self._factors(list(REDUCED)):
            return None
        ratios = map(
            np.divide, self._chances(list(REDUCED)), self._chances(list(KINDS)), strict=True
        )
        return [np.minimum(ratio, 1 / usual_bound(len(self.panel.x))) for ratio in ratios]

    def influence(self, terms: Sequence[Floats]) -> Floats:
        """The error that the fitted chances pass on to (sums, people) terms at each step."""
        by_log = np.zeros((len(terms[0]), len(self.panel.steps), len(self.panel.x)))
        later, errors = np.zeros(by_log[:, 0].shape), np.zeros(by_log[:, 0].shape)
        for place in reversed(range(len(terms))):
            size = terms[place].shape[1]
            later[:, :size] -= terms[place] * (self.values[place] == self.untruncated[place])
            by_log[:, self.span[place]] = later
        for role in self._factors(list(KINDS)):
            if isinstance(mechanism := self.nuisances.fits[role], Mechanism):
                counts = [self._counts(role, number) for number in range(by_log.shape[1])]
                used = by_log if all(counts) else by_log * np.c_[counts]
                errors += mechanism.influence(self.number, used)
        return errors
