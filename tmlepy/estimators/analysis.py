"""A whole analysis on arrays, so that it can be sent to a worker and run again on other rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.expansion import calibrated, textbook
from tmlepy.estimators.learning import (
    OUTCOME,
    CrossFitting,
    Model,
    Prediction,
    is_adaptive,
    learn,
)
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.sample import Sample, Target
from tmlepy.estimators.tmle import unit_scale
from tmlepy.inference.calibration import Support
from tmlepy.inference.estimate import Estimate, pool
from tmlepy.parallel import ALONE, Resources, replicate

VARIANCES = ("calibrated", "ic")
Fits = dict[str, Prediction]


@dataclass(frozen=True)
class Answer:
    """One estimator's means. `nuisances` and `targeted` come from the first split."""

    means: Estimate
    nuisances: Nuisances
    targeted: Floats | None
    converged: bool


@dataclass(frozen=True)
class Analysis:
    """The data and every choice of method. `variance=None` skips the standard errors."""

    sample: Sample
    targets: Sequence[Target]
    reference: int
    models: Mapping[str, Model]
    estimators: Mapping[str, Estimator]
    plan: CrossFitting
    variance: str | None

    @property
    def roles(self) -> list[str]:
        """The models that some estimator needs. Only these are fitted."""
        needed = {role for one in self.estimators.values() for role in one.kind.roles}
        return [role for role in self.models if role in needed]

    @cached_property
    def support(self) -> Support:
        sample, rows = self.sample, []
        for target in self.targets:
            followed = (target.policy * sample.received[target.arms]).any(axis=0)
            rows.append(
                followed if target.population is None else followed & (target.population > 0)
            )
        return Support(np.sum(rows, axis=1), np.sum(rows & (sample.y != 0), axis=1), sample.binary)

    def adaptive(self, roles: Sequence[str]) -> bool:
        return any(is_adaptive(self.models[role]) for role in roles if role in self.models)

    def why_no_interval(self, estimator: Estimator) -> str | None:
        if estimator.name == "matching":
            return "neither an influence curve nor the bootstrap is valid for nearest neighbours"
        if estimator.name == "gcomp" and self.adaptive([OUTCOME]):
            return "no valid one exists for the mean of an adaptive learner's predictions"
        return None

    def learn(self, resources: Resources = ALONE) -> list[Fits]:
        """Fit the models once for each repeat of the cross-fitting."""
        fit = partial(learn, self.sample, {role: self.models[role] for role in self.roles})
        if self.plan.repeats == 1:
            return [fit(self.plan, resources)]
        return replicate(partial(fit, resources=ALONE), self.plan.splits(), resources, "repeat")

    def estimate(self, splits: Sequence[Fits]) -> dict[str, Answer]:
        """Run every estimator on fitted models, and pool the repeats."""
        first, *others = (
            self._estimate(fits, plan) for fits, plan in zip(splits, self._plans(), strict=True)
        )
        for label, answer in first.items() if others else ():
            repeats = [answer, *(answers[label] for answers in others)]
            first[label] = replace(
                answer,
                means=pool([one.means for one in repeats], self.reference),
                converged=all(one.converged for one in repeats),
            )
        return first

    def take(self, rows: Ints) -> Analysis:
        """The same analysis, without standard errors, of some rows."""
        return replace(
            self,
            sample=self.sample.take(rows),
            targets=[target.take(rows) for target in self.targets],
            models={role: self.models[role].take(rows) for role in self.roles},
            variance=None,
        )

    def check_arms(self) -> None:
        """Refuse a target whose population has no outcome from one of its arms."""
        if not self.support.outcomes.all():
            raise TmlepyError("An arm has no rows with an observed outcome.")

    def _plans(self) -> list[CrossFitting]:
        return [self.plan] if self.plan.repeats == 1 else self.plan.splits()

    def _estimate(self, fits: Fits, plan: CrossFitting) -> dict[str, Answer]:
        data: dict[float | None, tuple[Sample, Fits]] = {None: (self.sample, fits)}
        shared: dict[tuple[object, ...], Nuisances] = {}
        answers = {}
        for label, estimator in self.estimators.items():
            options = estimator.options
            key = winsorize, truncation, clip = options.winsorize, options.truncation, options.clip
            if winsorize is not None and winsorize not in data:
                sample = self.sample.winsorized(winsorize)
                refit = {role: self.models[role] for role in fits if role == OUTCOME}
                data[winsorize] = sample, fits | learn(sample, refit, plan, ALONE)
            if key not in shared:
                shared[key] = Nuisances(*data[winsorize], truncation, clip)
            answers[label] = self._answer(estimator, shared[key])
        return answers

    def _answer(self, estimator: Estimator, nuisances: Nuisances) -> Answer:
        sampling = self.sample.sampling
        means = estimator.means(nuisances, self.targets)
        if self.variance is None or self.why_no_interval(estimator):
            estimate = Estimate.of(np.array([mean.value for mean in means]), None, sampling)
        elif self.variance == "ic":
            estimate = textbook(means, nuisances)
        else:
            estimate = calibrated(means, nuisances, self.adaptive(estimator.kind.roles))
            if self.sample.binary:
                fit = nuisances.fits[OUTCOME] if OUTCOME in estimator.kind.roles else None
                exact = bool(fit and fit.regression and fit.regression.is_exact)
                estimate = estimate.widened(self.support.unseen_variance(exact))
        updates = [(mean.arms, mean.update) for mean in means if mean.update]
        targeted = None
        if updates and self.variance:
            targeted, (low, span) = np.empty(nuisances.q.shape), unit_scale(nuisances)
            for arms, update in updates:
                targeted[arms] = low + span * update.targeted
        converged = all(update.converged for _, update in updates)
        return Answer(estimate, nuisances, targeted, converged)
