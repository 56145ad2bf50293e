"""A whole analysis on arrays, so that it can be sent to a worker and run again on other rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.collaborative import FOLDS, Path, allowing_for_choice
from tmlepy.core.data import Data
from tmlepy.core.estimand import Estimand
from tmlepy.core.fitting import CrossFitting
from tmlepy.core.nuisance import CENSORING, OUTCOME, Fits, Model, check_room
from tmlepy.core.ratio import RATIO
from tmlepy.core.support import ArmSupport, Gap, allowance, overlaps, shares
from tmlepy.core.variance import Solved
from tmlepy.errors import TmlepyError
from tmlepy.inference.calibration import DegreesOfFreedom, EventCounts, missed_variance
from tmlepy.inference.estimate import Estimate, pool
from tmlepy.inference.tails import long_tail
from tmlepy.learners.features import Features
from tmlepy.parallel import ALONE, Resources, replicate
from tmlepy.record import record


@record
class Answer:
    """One estimator's means. The rest is from the first split, and is as in `Solved`."""

    means: Estimate
    nuisances: BoundedFits
    converged: bool
    predicted: Floats | None = None
    truncated: Flags | None = None
    path: Path | None = None


@record
class Analysis:
    """The data and every choice of method. `variance=None` skips the standard errors."""

    data: Data
    covariates: Features
    estimand: Estimand
    reference: int
    models: Mapping[str, Model]
    estimators: Mapping[str, Estimator]
    plan: CrossFitting
    variance: str | None
    resources: Resources = ALONE
    # Each arm's learned propensity, in which holes of any shape may show.
    scores: Sequence[Floats] = ()

    @cached_property
    def roles(self) -> list[str]:
        """The models that some estimator needs. Only these are fitted."""
        needed = {role for one in self.estimators.values() for role in self.estimand.roles(one)}
        return [role for role in self.models if role in needed]

    @cached_property
    def _followers(self) -> Flags:
        return np.array(self.estimand.followers(self.data))

    @cached_property
    def units(self) -> Ints:
        """The number of independent units behind each mean."""
        if self.data.sampling.clusters is None:
            return self.event_counts.outcomes
        return np.count_nonzero(self.data.sampling.totals(self._followers * 1.0), axis=1)

    @cached_property
    def event_counts(self) -> EventCounts:
        return self.estimand.event_counts(self.data, self._followers)

    def arm_support(self, groups: Sequence[Floats] = ()) -> ArmSupport:
        data, sampling = self.data, self.data.sampling
        return ArmSupport(
            self.covariates, sampling, data, groups, sampling.randomized, scores=self.scores
        )

    @cached_property
    def gaps(self) -> Sequence[Sequence[Gap]]:
        """Who has no support, for each mean."""
        return self.estimand.gaps(self)

    @cached_property
    def _unsupported(self) -> Floats:
        return shares(self.gaps, self.data.sampling)

    @cached_property
    def widened(self) -> bool:
        """Whether intervals allow for people without support."""
        return self.variance == "calibrated" and bool(self.roles and self._unsupported.any())

    @cached_property
    def tail(self) -> float:
        """How long a tail calibrated intervals allow for."""
        data, means = self.data, self.estimand.of_outcome or self.estimand.self_contained
        if self.variance != "calibrated" or data.binary or self.event_counts.binary or not means:
            return 0.0
        y = self.estimand.outcomes(data)
        return long_tail([y] if data.n_arms == 1 else [data.y[own > 0] for own in data.received])

    def adaptive(self, estimator: Estimator | None = None) -> bool:
        """Whether a model that this estimator needs, or that any needs, is cross-fitted."""
        return self._cross_fitted(self.estimand.roles(estimator) if estimator else self.roles)

    def _cross_fitted(self, roles: Sequence[str]) -> bool:
        return any(self.models[role].size for role in roles if role in self.models)

    def why_no_interval(self, estimator: Estimator) -> str:
        kind = estimator.kind
        if kind.uses_q and not kind.uses_g and self.adaptive(estimator):
            return "no valid one exists for the mean of an adaptive learner's predictions"
        return kind.no_interval

    def variance_of(self, estimator: Estimator) -> str | None:
        return None if self.why_no_interval(estimator) else self.variance

    def learn(self) -> list[Fits]:
        """Fit the models once for each repeat of the cross-fitting."""
        models = {role: self.models[role] for role in self.roles}
        if self.plan.repeats == 1:
            splits = [self.estimand.learn(self.data, models, self.plan, self.resources)]
        else:
            alone = partial(self.estimand.learn, self.data, models, resources=ALONE)
            splits = replicate(alone, self.plan.splits(), self.resources, "repeat")
        for role, one in splits[0].items():
            if (glm := one.glm) is not None:
                exact = role != CENSORING and glm.is_exact
                check_room(role, glm.features.x, glm.weights > 0, exact)
        return splits

    def completed(self, nuisances: BoundedFits) -> BoundedFits:
        """Add the models that no estimator needed."""
        rest = {role: model for role, model in self.models.items() if role not in nuisances.fits}
        fits = self.estimand.learn(nuisances.data, rest, self.plan, ALONE)
        return replace(nuisances, fits={**nuisances.fits, **fits})

    def estimate(self, splits: Sequence[Fits]) -> dict[str, Answer]:
        """Run every estimator on fitted models, and pool the repeats."""
        first, *others = (
            replace(self, plan=plan)._estimate(fits) if len(splits) > 1 else self._estimate(fits)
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
            data=self.data.take(rows),
            covariates=self.covariates.take(rows),
            estimand=self.estimand.take(rows),
            models={role: self.models[role].take(rows) for role in self.roles},
            plan=self.plan.take(rows),
            variance=None,
            scores=(),
            resources=ALONE,
        )

    def check_arms(self) -> None:
        """Refuse a target whose population has no outcome from one of its arms."""
        if not self.event_counts.outcomes.all():
            raise TmlepyError("An arm has no rows with an observed outcome.")

    def search_folds(self) -> Ints:
        folds = self.plan.folds if self.plan.folds and self.plan.folds > 1 else FOLDS
        return self.plan.fold(self.data, min(folds, self.data.sampling.n_units))

    def _estimate(self, fits: Fits) -> dict[str, Answer]:
        answers = {}
        winsorized: dict[float | None, tuple[Data, Fits]] = {None: (self.data, fits)}
        for labels in self._alike():
            estimators = [self.estimators[label] for label in labels]
            options = estimators[0].options
            if (share := options.winsorize) is not None and share not in winsorized:
                data = self.data.winsorized(share)
                refit = {role: self.models[role] for role in fits if role == OUTCOME}
                winsorized[share] = data, fits | self.estimand.learn(data, refit, self.plan, ALONE)
            nuisances = BoundedFits(*winsorized[share], options.truncation, options.clip)
            # The unadjusted estimate is the weighted one without any weights.
            used = nuisances if self.estimand.roles(estimators[0]) else nuisances.view({})
            solved = self.estimand.estimate(estimators, used, self)
            for label, one in zip(labels, estimators, strict=True):
                answers[label] = self._answer(one, solved.pop(0), nuisances)
        return {label: answers[label] for label in self.estimators}

    def _alike(self) -> list[list[str]]:
        """The estimators in groups that share their bounded fits, led by one with most options."""

        def settings(one: Estimator, taken: Sequence[str]) -> list[object]:
            shaping = (
                getattr(one.options, name) for name in ("truncation", "clip") if name in taken
            )
            return [bool(self.estimand.roles(one)), one.options.winsorize, *shaping]

        groups: list[list[str]] = []
        for label, one in sorted(self.estimators.items(), key=lambda x: -len(x[1].kind.options)):
            own = settings(one, one.kind.options)
            same = (g for g in groups if settings(self.estimators[g[0]], one.kind.options) == own)
            if (group := next(same, None)) is None:
                groups.append(group := [])
            group.append(label)
        return groups

    def _answer(self, estimator: Estimator, solved: Solved, nuisances: BoundedFits) -> Answer:
        means = self._means(estimator, solved)
        if solved.full is not None:
            learned = self._cross_fitted(self.estimand.q_roles)
            means = allowing_for_choice(means, self._means(estimator, solved.full), learned)
        if means.df_rule is not None and self.estimand.roles(estimator) and self.widened:
            means = means.allowing(self.allowance(estimator, means.values, nuisances))
        if solved.beside is not None:
            means = means.allowing(solved.beside)
        if solved.fits:
            nuisances = replace(nuisances, fits={**nuisances.fits, **solved.fits})
        truncated = solved.truncated if "truncation" in estimator.kind.options else None
        return Answer(means, nuisances, solved.converged, solved.predicted, truncated, solved.path)

    def allowance(self, estimator: Estimator, values: Floats, nuisances: BoundedFits) -> Floats:
        """What people without support add to the covariance of these values."""
        data, fit = self.data, nuisances.fits.get(OUTCOME)
        y = self.estimand.outcomes(data)
        if not self.estimand.of_outcome:
            values = np.full(len(values), y.mean())
        unexplained = float(y.std()) if estimator.kind.uses_q else None
        # With a dose, Q's first line is the one received.
        lines = len(fit.values) if fit and RATIO in self.estimand.g_roles else data.n_arms
        if estimator.kind.uses_q and fit and fit.values.shape == (lines, len(data.y)):
            unexplained = float((data.y - data.own(fit.values))[data.observed].std())
        binary = data.binary or self.event_counts.binary
        spreads = allowance(self._unsupported, values, None if binary else y, unexplained)
        return np.einsum("gi,gij,gj->ij", spreads, self._overlaps, spreads)

    @cached_property
    def _overlaps(self) -> Floats:
        return np.array([overlaps(self.gaps, sharp) for sharp in (True, False)])

    def _means(self, estimator: Estimator, solved: Solved) -> Estimate:
        """Every question's curves become a covariance and degrees of freedom here."""
        data, sampling, curves = self.data, self.data.sampling, solved.curves
        # Even a census misses the outcomes under other treatments.
        descriptive = self.estimand.self_contained and data.n_arms == 1 and data.complete
        if descriptive or self.variance == "ic":
            sampling = sampling.finite
        if curves is None or self.variance != "calibrated":
            weighted = None if curves is None else sampling.weighted(curves)
            return Estimate.of(solved.values, weighted, sampling)
        curves -= sampling.mean(curves)[:, None]
        # Only in one stage, with GLMs on independent rows, is the repair for leverage enough.
        kurtosis = solved.sequential or self.adaptive(estimator) or sampling.clusters is not None
        rule = DegreesOfFreedom(solved.noise, kurtosis, leans=self.estimand.leans)
        means = Estimate.of(solved.values, sampling.weighted(curves), sampling, rule)
        if not self.event_counts.binary:
            return means
        unseen = self.event_counts.unseen_variance(solved.exact)
        chained = solved.sequential and self.estimand.refits
        each = zip(solved.values.tolist(), solved.noise, strict=True)
        missed = [missed_variance(*mean, self._event_weight, chained) for mean in each]
        return means.widened(unseen + missed)

    @cached_property
    def _event_weight(self) -> float:
        """How much less than the other rows events weigh, as they do in a case-control study."""
        data, weights = self.data, self.data.sampling.weights
        if data.sampling.unweighted or not data.binary:
            return 1.0
        if not len(own := weights[data.observed & (data.y != 0)]):
            return 1.0
        ratio = float(own @ own / max(own.sum(), 1e-300) / (weights @ weights / weights.sum()))
        return ratio if ratio < 0.5 else 1.0
