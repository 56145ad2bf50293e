"""A whole analysis on arrays, so that it can be sent to a worker and run again on other rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.collaboration import FOLDS, Path, allowing_for_choice
from tmlepy.estimators.estimands import Estimand
from tmlepy.estimators.expansion import Expansion, calibrated, textbook
from tmlepy.estimators.learning import CENSORING, OUTCOME, CrossFitting, Model, is_adaptive, learn
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits
from tmlepy.estimators.sample import Sample
from tmlepy.estimators.saturation import check_room
from tmlepy.inference.calibration import Noise, Support, Tails
from tmlepy.inference.estimate import Estimate, pool
from tmlepy.parallel import ALONE, Resources, replicate
from tmlepy.record import record

VARIANCES = ("calibrated", "ic")


@record
class Answer:
    """One estimator's means. The per-row members come from the first split.

    `targeted` is a TMLE's fit under each arm, from the first mean that targets it there.
    """

    means: Estimate
    nuisances: Nuisances
    converged: bool
    targeted: Floats | None = None
    truncated: Flags | None = None
    path: Path | None = None


def truncated_rows(means: Sequence[Expansion]) -> Flags:
    steps = (step for mean in means for step in mean.steps)
    return reduce(np.logical_or, (step.target.truncated(step.nuisances) for step in steps))


@record
class Analysis:
    """The data and every choice of method. `variance=None` skips the standard errors."""

    sample: Sample
    estimand: Estimand
    reference: int
    models: Mapping[str, Model]
    estimators: Mapping[str, Estimator]
    plan: CrossFitting
    variance: str | None

    @cached_property
    def roles(self) -> list[str]:
        """The models that some estimator needs. Only these are fitted."""
        needed = {role for one in self.estimators.values() for role in self.estimand.roles(one)}
        return [role for role in self.models if role in needed]

    @cached_property
    def _followers(self) -> Flags:
        return np.array(self.estimand.followers(self.sample))

    @cached_property
    def units(self) -> Ints:
        """The number of independent units behind each mean."""
        if self.sample.sampling.clusters is None:
            return self.support.outcomes
        return np.count_nonzero(self.sample.sampling.totals(self._followers * 1.0), axis=1)

    @cached_property
    def support(self) -> Support:
        return self.estimand.support(self.sample, self._followers)

    def adaptive(self, estimator: Estimator | None = None) -> bool:
        """Whether a model that this estimator needs, or that any needs, is cross-fitted."""
        roles = self.roles if estimator is None else self.estimand.roles(estimator)
        return any(is_adaptive(self.models[role]) for role in roles if role in self.models)

    def why_no_interval(self, estimator: Estimator) -> str | None:
        if estimator.name == "matching":
            return "neither an influence curve nor the bootstrap is valid for nearest neighbours"
        if estimator.name == "gcomp" and self.adaptive(estimator):
            return "no valid one exists for the mean of an adaptive learner's predictions"
        return None

    def learn(self, resources: Resources = ALONE) -> list[Fits]:
        """Fit the models once for each repeat of the cross-fitting."""
        fit = partial(
            self.estimand.learn, self.sample, {role: self.models[role] for role in self.roles}
        )
        if self.plan.repeats == 1:
            splits = [fit(self.plan, resources)]
        else:
            splits = replicate(
                partial(fit, resources=ALONE), self.plan.splits(), resources, "repeat"
            )
        for role, one in splits[0].items():
            if (glm := one.regression) is not None:
                check_room(
                    role, glm.features.x, glm.weights > 0, role != CENSORING and glm.is_exact
                )
        return splits

    def completed(self, nuisances: Nuisances) -> Nuisances:
        """Add the models that no estimator needed."""
        rest = {role: model for role, model in self.models.items() if role not in nuisances.fits}
        fits = self.estimand.learn(nuisances.sample, rest, self.plan, ALONE)
        return replace(nuisances, fits={**nuisances.fits, **fits})

    def estimate(self, splits: Sequence[Fits]) -> dict[str, Answer]:
        """Run every estimator on fitted models, and pool the repeats."""
        first, *others = (
            self._estimate(fits, plan)
            for fits, plan in zip(splits, self.plan.splits(), strict=True)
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
            estimand=self.estimand.take(rows),
            models={role: self.models[role].take(rows) for role in self.roles},
            plan=self.plan.take(rows),
            variance=None,
        )

    def check_arms(self) -> None:
        """Refuse a target whose population has no outcome from one of its arms."""
        if not self.support.outcomes.all():
            raise TmlepyError("An arm has no rows with an observed outcome.")

    def _estimate(self, fits: Fits, plan: CrossFitting) -> dict[str, Answer]:
        data: dict[float | None, tuple[Sample, Fits]] = {None: (self.sample, fits)}
        shared: dict[tuple[object, ...], Nuisances] = {}
        answers = {}
        # A TMLE needs the most memory, so it runs before the others' curves take up theirs.
        for label in sorted(self.estimators, key=lambda one: bool(self.estimators[one].kind.mean)):
            estimator = self.estimators[label]
            options = estimator.options
            key = winsorize, truncation, clip = options.winsorize, options.truncation, options.clip
            if winsorize is not None and winsorize not in data:
                sample = self.sample.winsorized(winsorize)
                refit = {role: self.models[role] for role in fits if role == OUTCOME}
                data[winsorize] = sample, fits | learn(sample, refit, plan, ALONE)
            if key not in shared:
                shared[key] = Nuisances(*data[winsorize], truncation, clip)
            answers[label] = self._answer(estimator, shared[key], plan)
        return {label: answers[label] for label in self.estimators}

    def from_curves(
        self, values: Floats, curves: Floats, effective: Sequence[float] = ()
    ) -> Estimate:
        """Means over time, from their influence curves and any `effective` numbers of people."""
        sampling = self.sample.sampling
        curves = (curves - sampling.mean(curves)[:, None]) * sampling.weights
        means = Estimate.of(values, curves, sampling)
        if self.variance != "calibrated":
            return means
        pairs = zip(means.covariance.diagonal(), effective, strict=False)
        noise = [Noise(variance, 1 / max(size, 1)) for variance, size in pairs]
        means = replace(means, tails=Tails(noise, kurtosis=True))
        if not self.support.binary:
            return means
        return means.widened(self.support.unseen_variance(fitted_exactly=False))

    def search_folds(self, plan: CrossFitting) -> Ints:
        folds = plan.folds if plan.folds and plan.folds > 1 else FOLDS
        return plan.fold(self.sample, min(folds, self.sample.sampling.n_units))

    def _answer(self, estimator: Estimator, nuisances: Nuisances, plan: CrossFitting) -> Answer:
        sampling, path = self.sample.sampling, None
        if estimator.name == "ctmle":
            fold = self.search_folds(plan)
            means, path = self.estimand.collaborate(estimator, nuisances, self.models, fold)
        else:
            means = self.estimand.means(estimator, nuisances)
        converged = all(step.update.converged for m in means for step in m.steps if step.update)
        if self.variance is None or self.why_no_interval(estimator):
            estimate = Estimate.of(np.array([mean.value for mean in means]), None, sampling)
        elif self.variance == "ic":
            estimate = textbook(means)
        else:
            estimate = calibrated(means, self.adaptive(estimator))
            if path is not None:
                full = calibrated(self.estimand.means(estimator, nuisances), False)
                estimate = allowing_for_choice(estimate, full, is_adaptive(self.models[OUTCOME]))
            if self.support.binary:
                fit = nuisances.fits[OUTCOME] if OUTCOME in estimator.kind.roles else None
                exact = bool(fit and fit.regression and fit.regression.is_exact)
                estimate = estimate.widened(self.support.unseen_variance(exact))
        if self.variance is None or "truncation" not in estimator.kind.options:
            return Answer(estimate, nuisances, converged)
        targeted = _targeted(means, nuisances) if estimator.kind.mean is None else None
        return Answer(estimate, nuisances, converged, targeted, truncated_rows(means), path)


def _targeted(means: Sequence[Expansion], nuisances: Nuisances) -> Floats:
    targeted = np.full(nuisances.q.shape, np.nan)
    for mean in reversed(means):
        *_, step = mean.steps
        if step.nuisances.sample is nuisances.sample:
            arms, used = step.target.arms, step.target.policy != 0
            if step.target.keep is not None:
                used = used | (step.target.keep != 0)
            np.copyto(targeted[arms], step.q, where=used)
    return targeted
