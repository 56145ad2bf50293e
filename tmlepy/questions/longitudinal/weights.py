"""The inverse chance of having followed a regime so far."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, final
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.intervention import tilted
from tmlepy.core.stage import Weighting
from tmlepy.core.truncation import SMALLEST_PROBABILITY, lower_bound, usual_bound
from tmlepy.inference.calibration import Dependence
from tmlepy.questions.longitudinal.mechanism import ASSIGNMENT, KINDS, REDUCED, Mechanism
from tmlepy.questions.longitudinal.panel import Panel, Regime, Step
from tmlepy.record import record


class Tilt(NamedTuple):
    """One step's multiplied odds: each person's `weight`, that weight's `elasticity` in 1 / g, and
    the (arms, people) `drift` of the rule with the error in g."""

    weight: Floats
    elasticity: Floats
    drift: Floats

    @classmethod
    def of(cls, step: Step, regime: Regime, own: Floats) -> tuple[Floats, Tilt]:
        """From each person's chance of their `own` arm. The regime's chances come first."""
        factors, received = regime.odds[step.period], regime.panel.arm[step.period] == np.c_[:2]
        g = np.where(received, own, 1 - own)
        chances, slope = tilted(factors, g)
        weight = (factors * received).sum(axis=0) / (factors * g).sum(axis=0)
        lines = weight, 1 - slope / weight, slope * (received - g)
        return chances, cls(*(line[..., : step.size] for line in lines))


@record
class CumulativeWeights(Weighting):
    """Those of the regime with this `number`, at each step of a `span`, for the people present."""

    regime: Regime
    number: int
    span: range
    nuisances: BoundedFits
    tilts: Mapping[int, Tilt] = field(default_factory=dict)

    @classmethod
    def of(
        cls, regime: Regime, number: int, last: int, nuisances: BoundedFits
    ) -> CumulativeWeights:
        """With the chances of a regime that multiplies the odds."""
        chances, tilts, panel = [*regime.chances], {}, regime.panel
        span = panel.span(regime.start, last)
        for place in span if regime.odds and ASSIGNMENT in nuisances.fits else ():
            if (step := panel.steps[place]).treats and step.period in regime.odds:
                own = nuisances.fits[ASSIGNMENT].values[0, place]
                chances[step.period], tilts[place] = Tilt.of(step, regime, own)
        settled = replace(regime, chances=chances) if tilts else regime
        return cls(settled, number, span, nuisances, tilts)

    @property
    def panel(self) -> Panel:
        return self.regime.panel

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
                given = number in one.given or (role == ASSIGNMENT and number in self.tilts)
                if self._counts(role, number) and (given or not known):
                    total = total * one.values[self.number % len(one.values), number, : len(total)]
            lines.append(np.maximum(total, SMALLEST_PROBABILITY**4))
        return lines

    @property
    def followed(self) -> list[Floats]:
        return self.regime.followed[self.span.start : self.span.stop]

    @cached_property
    def untruncated(self) -> list[Floats]:
        return [*map(np.divide, self.followed, self._chances(KINDS), strict=True)]

    @cached_property
    def values(self) -> list[Floats]:
        if all(one.known for one in self._mechanisms(KINDS).values()):
            return self.untruncated
        pairs = zip(self.untruncated, self._bounds(), strict=True)
        return [np.minimum(weights, 1 / np.maximum(bound, 1e-300)) for weights, bound in pairs]

    def floors(self) -> Floats:
        return np.hstack([*self._bounds()])

    def _bounds(self) -> Iterator[Floats]:
        mechanisms, sampling = self._mechanisms(KINDS).values(), self.nuisances.data.sampling
        known: list[Floats] = [np.ones(1)] * len(self.span)
        if self.tilts or any(one.given for one in mechanisms):
            known = self._chances(KINDS, known=True)
        outcomes = float(np.count_nonzero(~self.panel.steps[self.span[0]].lost))
        following = np.zeros(sampling.n_rows)  # Whoever has ended keeps their last value.
        for followed, weights, given in zip(self.followed, self.untruncated, known, strict=True):
            following[: len(followed)] = followed
            share = sampling.mean(following)
            yield lower_bound(self.nuisances.truncation, outcomes, share, given, weights.view)

    def drift(self, place: int) -> Floats | None:
        """What the treatment model's error at a step does to the rule, for those who got there."""
        if (tilt := self.tilts.get(self.span[place])) is None:
            return None
        if self.panel.lost_first:  # The treatment is seen only in those who stay.
            return tilt.drift * self.values[place] / tilt.weight
        return tilt.drift * (self.values[place - 1][: len(tilt.weight)] if place else 1)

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
            if role == ASSIGNMENT:
                own |= {k: own[k] * one.elasticity for k, one in self.tilts.items() if k in own}
            yield from mechanism.dependences(self.number % len(mechanism.values), own)
