"""The inverse chance of having followed a regime so far."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats, final
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.stage import Weighting
from tmlepy.core.truncation import (
    SMALLEST_PROBABILITY,
    lower_bound,
    usual_bound,
)
from tmlepy.inference.calibration import Dependence
from tmlepy.questions.longitudinal.mechanism import ASSIGNMENT, KINDS, REDUCED, Mechanism
from tmlepy.questions.longitudinal.panel import Panel, Regime
from tmlepy.record import record


@record
class CumulativeWeights(Weighting):
    """Those of the regime with this `number`, at each step of a `span`, for the people present."""

    panel: Panel
    regime: Regime
    number: int
    span: range
    nuisances: BoundedFits

    def _mechanisms(self, roles: Iterable[str]) -> dict[str, Mechanism]:
        fits = self.nuisances.fits
        return {role: fit for role in roles if isinstance(fit := fits.get(role), Mechanism)}

    def _counts(self, role: str, number: int) -> bool:
        """A treatment that is left as it was received needs no weight."""
        left = self.regime.chances[self.panel.steps[number].period] is None
        return not (left and role.endswith(ASSIGNMENT))

    def _chances(self, roles: Iterable[str], known: bool = False) -> list[Floats]:
        """At each step, the product of these mechanisms' chances so far, or of the `known` ones."""
        total, lines, mechanisms = np.ones(len(self.panel.x)), [], self._mechanisms(roles)
        for number in self.span:
            total = total[: self.panel.steps[number].size]
            for role, one in mechanisms.items():
                if self._counts(role, number) and (not known or number in one.given):
                    total = total * one.values[self.number % len(one.values), number, : len(total)]
            lines.append(np.maximum(total, SMALLEST_PROBABILITY**4))
        return lines

    @cached_property
    def followed(self) -> list[Floats]:
        return self.regime.followed(self.panel, self.span)

    @cached_property
    def untruncated(self) -> list[Floats]:
        return [*map(np.divide, self.followed, self._chances(KINDS), strict=True)]

    @cached_property
    def values(self) -> list[Floats]:
        mechanisms, sampling = self._mechanisms(KINDS).values(), self.nuisances.data.sampling
        if all(one.known for one in mechanisms):
            return self.untruncated
        known: list[Floats] = [np.ones(1)] * len(self.span)
        if any(one.given for one in mechanisms):
            known = self._chances(KINDS, known=True)
        outcomes = float(np.count_nonzero(~self.panel.steps[self.span[0]].lost))
        lines, following = [], np.zeros(sampling.n_rows)
        for followed, weights, given in zip(self.followed, self.untruncated, known, strict=True):
            following[: len(followed)] = followed
            share = sampling.mean(following)
            bound = lower_bound(self.nuisances.truncation, outcomes, share, given, weights.view)
            lines.append(np.minimum(weights, 1 / np.maximum(bound, 1e-300)))
        return lines

    def last(self, steps: int | None = None) -> Floats:
        """Each person's weight at the last of the first `steps` at which they were present."""
        return final(self.values[:steps], len(self.panel.x))

    def truncated(self) -> Flags:
        rows = np.zeros(len(self.panel.x), dtype=bool)
        for kept, whole in zip(self.values, self.untruncated, strict=True):
            rows[: len(kept)] |= kept != whole
        return rows

    @cached_property
    def reducing(self) -> list[Floats] | None:
        """A.16: the weights under which the reduced covariates are the only confounders."""
        if not self._mechanisms(REDUCED):
            return None
        ratios = map(np.divide, self._chances(REDUCED), self._chances(KINDS), strict=True)
        return [np.minimum(ratio, 1 / usual_bound(len(self.panel.x))) for ratio in ratios]

    def dependences(self, by_log_g: Sequence[Floats]) -> Iterator[Dependence]:
        """A step's chance is in the weight of every stage from there on."""
        later, by_step = np.zeros((len(by_log_g[0]), len(self.panel.x))), {}
        for place, lines in reversed([*enumerate(by_log_g)]):
            size = lines.shape[-1]
            later[:, :size] += lines.sum(axis=1) * (self.values[place] == self.untruncated[place])
            by_step[self.span[place]] = later[:, :size].copy()
        for role, mechanism in self._mechanisms(KINDS).items():
            own = {number: by for number, by in by_step.items() if self._counts(role, number)}
            for part in mechanism.parts[self.number % len(mechanism.parts)]:
                if part.fit.glm is not None and not own.keys().isdisjoint(part.rows):
                    yield part.dependence(own)
