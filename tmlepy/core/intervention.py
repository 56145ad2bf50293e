"""A rule for a treatment at one time, in a population, with its clever covariate."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints, over_lines, scaled
from tmlepy.core import steps
from tmlepy.core.bounded import WEIGHTING, BoundedFits
from tmlepy.core.data import Data
from tmlepy.core.nuisance import CENSORING, TREATMENT
from tmlepy.core.stage import MeanOutcome, Stage, Weighting
from tmlepy.core.support import ArmSupport, Gap
from tmlepy.inference.calibration import Dependence
from tmlepy.record import record


@record
class Intervention:
    """Give each row one of `arms`, with the chances in `rule`.

    `rule` is (arms, rows), or has one row where all rows agree. With the remaining chance,
    `stay_as_observed`, a row keeps the arm that it received. The mean is over the rows that
    `population` weighs (None: everyone) and, with `among`, only over those that received that arm.
    Unless it `needs_overlap`, H stays bounded however small g is.
    """

    arms: slice
    rule: Floats
    stay_as_observed: Floats | None = None
    population: Floats | None = None
    among: int | None = None
    needs_overlap: bool = True

    @classmethod
    def static(cls, arm: int) -> Intervention:
        return cls(slice(arm, arm + 1), np.ones((1, 1)))

    @classmethod
    def of(cls, rule: Floats, stay_as_observed: Floats | None = None) -> Intervention:
        """A target with a line of `rule` for every arm."""
        return cls(slice(0, len(rule)), rule, stay_as_observed)

    @classmethod
    def as_received(cls, data: Data) -> Intervention:
        """The mean with everyone on the arm that they received."""
        return cls.of(np.zeros((data.n_arms, 1)), np.ones(len(data.y)))

    @classmethod
    def incremental(cls, factors: Floats, g: Floats) -> Intervention:
        """Multiply each arm's odds by its factor (Kennedy 2019).

        The new chances rest on g, whose error then counts. To first order, that is as if some
        rows kept their arm, and the rule gave the others what is left, which may be negative.
        """
        chances, slope = tilted(factors, g)
        return cls(slice(0, 2), chances - slope * g, slope, needs_overlap=False)

    def over_all(self, n_arms: int) -> Intervention:
        rule = np.zeros((n_arms, self.rule.shape[1]))
        rule[self.arms] = self.rule
        return replace(self, arms=slice(0, n_arms), rule=rule)

    def within(self, rows: Floats) -> Intervention:
        return replace(self, population=rows if self.population is None else rows * self.population)

    def take(self, rows: Ints) -> Intervention:
        stay_as_observed, population = (
            v if v is None else v[rows] for v in (self.stay_as_observed, self.population)
        )
        rule = self.rule if self.rule.shape[1] == 1 else self.rule[:, rows]
        return replace(self, rule=rule, stay_as_observed=stay_as_observed, population=population)

    def _scale(self, data: Data) -> Floats | float:
        """`population`, divided by the size of the whole target population."""
        if self.among is None and self.population is None:
            return 1.0
        weights = 1.0 if self.population is None else self.population
        members = weights * (np.ones(1) if self.among is None else data.assigned[self.among])
        return weights / data.sampling.mean(members)

    def share(self, data: Data) -> Floats | float:
        """Each row's weight in the target population, with mean 1."""
        scale = self._scale(data)
        return scale if self.among is None else scale * data.assigned[self.among]

    def chances(self, data: Data) -> Floats:
        """Each row's chance of each arm under the rule."""
        if self.stay_as_observed is None:
            return self.rule
        return self.rule + self.stay_as_observed * data.assigned[self.arms]

    def followers(self, data: Data) -> Flags:
        """The rows whose observed outcomes bear on this mean; none, if its population is empty."""
        rows = over_lines(scaled(data.received[self.arms], self.chances(data))) > 0
        if self.among is None and self.population is None:
            return rows
        inside = True if self.population is None else self.population > 0
        return rows & inside & (self.among is None or (data.assigned[self.among] & inside).any())

    def gaps(self, support: ArmSupport) -> list[Gap]:
        """The parts of the population that have no followers like them."""
        return self.gaps_by(
            support.data, lambda arm, stays: (support.staying if stays else support.moved)[arm]
        )

    def gaps_by(self, data: Data, find: Callable[[int, bool], Sequence[Gap]]) -> list[Gap]:
        """`find` has an arm's gaps, for rows that are moved to it or that stay on it."""
        if not self.needs_overlap:
            natural = replace(Intervention.as_received(data), population=self.population)
            return natural.gaps_by(data, find)
        found = []
        for arm, rule in zip(range(data.n_arms)[self.arms], self.rule, strict=True):
            staying = 0.0 if self.stay_as_observed is None else self.stay_as_observed
            if arm == self.among:
                staying = staying + rule
            else:
                found += [gap.times(rule) for gap in find(arm, False)]
            if np.count_nonzero(staying):
                found += [gap.times(staying * data.assigned[arm]) for gap in find(arm, True)]
        return [gap.times(self.share(data)) for gap in found]

    def mean(self, nuisances: BoundedFits) -> MeanOutcome:
        """The mean outcome, in one stage."""
        data, weighting = nuisances.data, ArmWeighting(self, self.bounding(nuisances))
        stage = self.stage(nuisances, self.clever_covariate(nuisances))
        return MeanOutcome([stage], data.sampling, weighting, self.share(data))

    def stage(self, nuisances: BoundedFits, h: Floats) -> Stage:
        data, arms = nuisances.data, self.arms
        return Stage(data.y, nuisances.initial(arms), self.chances(data), data.received[arms], h)

    def clever_covariate(self, nuisances: BoundedFits) -> Floats:
        """H(a, W): 1 / g(a | W) for one arm's mean, and g(1 | W) / g(a | W) among the treated."""
        ratio = ArmWeighting(self, self.bounding(nuisances)).ratio
        return scaled(ratio, self._scale(nuisances.data))

    def bounding(self, nuisances: BoundedFits) -> BoundedFits:
        return nuisances if self.needs_overlap else nuisances.with_whole_g


@record
class InOverlap(Intervention):
    """Each row counts by 1 / sum(1 / g), which for two arms is g (1 - g) (Li and Li 2019)."""

    needs_overlap: bool = False

    def _weights(self, nuisances: BoundedFits) -> tuple[Floats, Floats]:
        """Each row's weight in H, and in the mean. With a fitted g, the second is the first plus
        its first-order error, so that it depends on the arm received."""
        data, g = nuisances.data, nuisances.with_whole_g.propensity
        weights = 1 / (1 / g).sum(axis=0) * np.ones(len(data.y))
        share = weights if nuisances.fits[TREATMENT].known else (weights / data.own(g)) ** 2
        inside = 1 if self.population is None else self.population
        return tuple(np.array([weights, share]) * inside / data.sampling.mean(share * inside))

    def clever_covariate(self, nuisances: BoundedFits) -> Floats:
        return ArmWeighting(self, nuisances.with_whole_g).ratio * self._weights(nuisances)[0]

    def mean(self, nuisances: BoundedFits) -> MeanOutcome:
        return replace(super().mean(nuisances), share=self._weights(nuisances)[1])


def tilted(factors: Floats, g: Floats) -> tuple[Floats, Floats]:
    """Two arms' chances once their odds are multiplied, and the derivative of each in its own g."""
    total = (factors * g).sum(axis=0)
    return factors * g / total, factors.prod() / total**2


@record
class ArmWeighting(Weighting):
    """The fitted chances behind an intervention's H."""

    intervention: Intervention
    nuisances: BoundedFits

    @property
    def ratio(self) -> Floats:
        """H, but for the size of the population."""
        return reduce(np.add, self._parts)

    @property
    def _parts(self) -> list[Floats]:
        """Its part for rows that the rule moves to an arm, and any part for rows that stay."""
        one, nuisances = self.intervention, self.nuisances
        g, among = nuisances.g[one.arms], one.among if TREATMENT in nuisances.fits else None
        if among is None and one.stay_as_observed is None:
            return [steps.clever_covariate(g, one.rule)]
        moving, staying = one.rule, 0.0 if one.stay_as_observed is None else one.stay_as_observed
        if among is not None:
            own = (np.arange(len(nuisances.g))[one.arms] == among)[:, None]
            staying = own * (one.rule + staying)
            moving = ~own * one.rule * (1 if own.all() else nuisances.propensity[among])
        observed = nuisances.observed[one.arms] if CENSORING in nuisances.fits else 1.0
        return [steps.clever_covariate(g, moving), np.asarray(staying / observed)]

    def floors(self) -> Floats:
        return self.nuisances.floor.ravel()

    def truncated(self) -> Flags:
        one, cut = self.intervention, self.nuisances.truncated[self.intervention.arms]
        if one.among is not None or not one.rule.all():
            cut = cut & (self._parts[0] != 0)
        rows = np.logical_or.reduce(cut)
        return rows if one.population is None else rows & (one.population > 0)

    def dependences(self, by_log_g: Sequence[Floats]) -> Iterator[Dependence]:
        one, nuisances, arms = self.intervention, self.nuisances, self.intervention.arms
        fits = {role: nuisances.fits[role] for role in self._log_slopes}
        (by_moving,), by_staying = by_log_g, None
        some_stay = one.among is not None or one.stay_as_observed is not None
        if fits and some_stay and len(parts := self._parts) > 1:
            moving, staying = parts
            by_moving = by_log_g[0] * (moving / np.where(moving + staying, moving + staying, 1))
            by_staying = by_log_g[0] - by_moving
        for role, fit in fits.items():
            derivative = np.zeros((len(by_moving), *fit.values.shape))
            np.multiply(by_moving, self._log_slopes[role], out=derivative[:, arms])
            if role == TREATMENT and one.among is not None:
                derivative[:, one.among] -= by_moving.sum(axis=1) / (fit.values[one.among] + 1e-300)
            if role == TREATMENT and isinstance(one, InOverlap):
                inverse = 1 / fit.values
                derivative -= by_moving.sum(axis=1)[:, None] * (inverse**2 / inverse.sum(axis=0))
            if role == CENSORING and by_staying is not None:
                free = nuisances.observed == fit.values
                derivative[:, arms] += by_staying * (free / (fit.values + 1e-300))[arms]
            yield fit.dependence(derivative)

    @cached_property
    def _log_slopes(self) -> dict[str, Floats]:
        """The derivative of log g in each of its factors that is a GLM's: 0 where g was cut."""
        arms, fits = self.intervention.arms, self.nuisances.fits
        free = ~self.nuisances.truncated[arms]
        return {
            role: free / (fits[role].values[arms] + 1e-300)
            for role in WEIGHTING
            if role in fits and fits[role].glm
        }
