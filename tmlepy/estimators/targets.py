"""A mean outcome under a rule, in a population, and its clever covariate."""

from dataclasses import replace
from functools import reduce

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.estimators import steps
from tmlepy.estimators.learning import CENSORING, TREATMENT
from tmlepy.estimators.nuisances import WEIGHTING, Nuisances
from tmlepy.estimators.sample import Sample
from tmlepy.inference.calibration import Dependence
from tmlepy.record import record


@record
class Target:
    """The mean outcome had each row received one of `arms`, with the chances in `policy`.

    `policy` is (arms, rows), or has one row where all rows agree. With the remaining chance,
    `keep`, a row stays on the arm that it received. The mean is over the rows that `population`
    weighs (None: everyone) and, with `among`, only over those that received that arm.
    """

    arms: slice
    policy: Floats
    keep: Floats | None = None
    population: Floats | None = None
    among: int | None = None

    @classmethod
    def static(cls, arm: int) -> Target:
        return cls(slice(arm, arm + 1), np.ones((1, 1)))

    @classmethod
    def rule(cls, policy: Floats, keep: Floats | None = None) -> Target:
        """A target with a line of `policy` for every arm."""
        return cls(slice(0, len(policy)), policy, keep)

    @classmethod
    def as_received(cls, sample: Sample) -> Target:
        """The mean with everyone on the arm that they received."""
        return cls.rule(np.zeros((sample.n_arms, 1)), np.ones(len(sample.y)))

    def over_all(self, n_arms: int) -> Target:
        policy = np.zeros((n_arms, self.policy.shape[1]))
        policy[self.arms] = self.policy
        return replace(self, arms=slice(0, n_arms), policy=policy)

    def within(self, rows: Floats) -> Target:
        return replace(self, population=rows if self.population is None else rows * self.population)

    def take(self, rows: Ints) -> Target:
        keep, population = (v if v is None else v[rows] for v in (self.keep, self.population))
        policy = self.policy if self.policy.shape[1] == 1 else self.policy[:, rows]
        return Target(self.arms, policy, keep, population, self.among)

    def _scale(self, sample: Sample) -> Floats | float:
        """`population`, divided by the size of the whole target population."""
        if self.among is None and self.population is None:
            return 1.0
        weights = 1.0 if self.population is None else self.population
        members = weights * (np.ones(1) if self.among is None else sample.assigned[self.among])
        return weights / sample.sampling.mean(members)

    def share(self, sample: Sample) -> Floats | float:
        """Each row's weight in the target population, with mean 1."""
        scale = self._scale(sample)
        return scale if self.among is None else scale * sample.assigned[self.among]

    def chances(self, sample: Sample) -> Floats:
        """Each row's chance of each arm under the rule."""
        return (
            self.policy
            if self.keep is None
            else self.policy + self.keep * sample.assigned[self.arms]
        )

    def weights(self, sample: Sample) -> Floats:
        """The weight of each Q(a, W) in the mean."""
        return self.share(sample) * self.chances(sample)

    def followers(self, sample: Sample) -> Flags:
        """The rows whose observed outcomes bear on this mean; none, if its population is empty."""
        rows = (self.chances(sample) * sample.received[self.arms]).sum(axis=0) > 0
        if self.among is None and self.population is None:
            return rows
        inside = True if self.population is None else self.population > 0
        return rows & inside & (self.among is None or (sample.assigned[self.among] & inside).any())

    def clever_covariate(self, nuisances: Nuisances) -> Floats:
        """H(a, W): 1 / g(a | W) for one arm's mean, and g(1 | W) / g(a | W) among the treated."""
        return self._scale(nuisances.sample) * reduce(np.add, self._parts(nuisances))

    def _parts(self, nuisances: Nuisances) -> list[Floats]:
        """The part of H for rows that the rule moves to an arm, and any part for rows that stay."""
        g = nuisances.g[self.arms]
        if self.among is None and self.keep is None:
            return [steps.clever_covariate(g, self.policy)]
        moving, staying = self.policy, 0.0 if self.keep is None else self.keep
        if self.among is not None:
            own = (np.arange(len(nuisances.g))[self.arms] == self.among)[:, None]
            staying = own * (self.policy + staying)
            moving = ~own * self.policy * (1 if own.all() else nuisances.propensity[self.among])
        observed = nuisances.observed[self.arms] if CENSORING in nuisances.fits else 1.0
        return [steps.clever_covariate(g, moving), np.asarray(staying / observed)]

    def truncated(self, nuisances: Nuisances) -> Flags:
        """The rows in which truncation changed this clever covariate."""
        cut = nuisances.truncated[self.arms]
        if self.among is not None or not self.policy.all():
            cut = cut & (self._parts(nuisances)[0] != 0)
        rows = np.logical_or.reduce(cut)
        return rows if self.population is None else rows & (self.population > 0)

    def dependence_on_g(self, nuisances: Nuisances, by_log_g: Floats) -> list[Dependence]:
        """Pass a derivative in the logarithm of H's denominator on to the parametric models."""
        fits = {
            role: fit for role in WEIGHTING if (fit := nuisances.fits.get(role)) and fit.regression
        }
        by_moving, by_staying = by_log_g, None
        if fits and (self.among is not None or self.keep is not None):
            moving, staying = self._parts(nuisances)
            by_moving = by_log_g * moving / np.where(moving + staying, moving + staying, 1)
            by_staying = by_log_g - by_moving
        dependences = []
        for role, fit in fits.items():
            by_log = np.zeros(fit.values.shape)
            by_log[self.arms] = np.where(nuisances.truncated[self.arms], 0, by_moving)
            if role == TREATMENT and self.among is not None:
                by_log[self.among] -= by_moving.sum(axis=0)
            if role == CENSORING and by_staying is not None:
                by_log[self.arms] += by_staying * (nuisances.observed == fit.values)[self.arms]
            by_log /= np.maximum(fit.values, 1e-300)
            dependences.append(fit.dependence(by_log))
        return dependences
