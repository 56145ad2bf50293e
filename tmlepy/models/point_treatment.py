"""`tp.tmle`: the mean outcome under each level of a treatment given at one time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tmlepy.errors import TmlepyError, check_choice, checks_keywords, count, warn
from tmlepy.estimators.analysis import VARIANCES, Analysis
from tmlepy.estimators.catalogue import DEFAULT_ESTIMATORS, Estimator, Options, choose_estimators
from tmlepy.estimators.learning import CENSORING, OUTCOME, TREATMENT, CrossFitting, Known
from tmlepy.estimators.learning import Model as Nuisance
from tmlepy.estimators.sample import Target
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inputs.formula import split
from tmlepy.inputs.known import KnownValue
from tmlepy.inputs.models import read_model
from tmlepy.inputs.study import read_study
from tmlepy.models.base import Model
from tmlepy.parallel import Resources
from tmlepy.results.question import Question
from tmlepy.results.results import Results

EXAMPLE = "Y ~ A | W1 + W2"


@checks_keywords
def tmle(
    formula: str,
    data: Any,
    *,
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    missing: str = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> PointTreatment:
    """Ask what the mean outcome would be had everyone received each level of a treatment.

    Parameters
    ----------
    formula
        ``"outcome ~ treatment | covariates"``; ``.`` is every other column. ``"Y ~ 1 | W"`` asks
        for the mean of an outcome with missing values. A formula is code, and must be trusted.
    data
        A pandas or polars data frame.
    reference
        The level that the others are compared with; by default the first.
    weights, cluster
        The columns that hold sampling weights and name the independent unit.
    missing
        For a missing treatment or covariate: ``"raise"``, ``"drop"`` or, for covariates,
        ``"indicator"``.
    missing_outcome
        ``"model"`` takes outcomes to be missing at random; ``"drop"`` leaves those rows out.
    bounds
        The known range of a continuous outcome.

    Examples
    --------
    >>> import tmlepy as tp
    >>> model = tp.tmle("wt82_71 ~ qsmk | sex + age + wt71", tp.datasets.load("nhefs"))
    >>> model.fit(learners="glm").params.index.tolist()
    ['mean[0]', 'mean[1]', 'ate']
    """
    outcome, parts = split(formula, EXAMPLE)
    if len(parts) != 2:
        raise TmlepyError(
            f"The formula needs one '|' between the treatment and the covariates, as in "
            f"{EXAMPLE!r}, unlike {formula!r}. To adjust for nothing, write 'Y ~ A | 1'."
        )
    study = read_study(
        data,
        outcome,
        parts[0],
        parts[1],
        reference=reference,
        weights=weights,
        cluster=cluster,
        missing=missing,
        missing_outcome=missing_outcome,
        bounds=bounds,
    )
    return PointTreatment(study)


class PointTreatment(Model):
    """The question that `tp.tmle` asks. Print it to read it, and call `fit` to answer it."""

    @checks_keywords
    def fit(
        self,
        learners: Any = None,
        *,
        outcome_model: Any = None,
        treatment_model: Any = None,
        censoring_model: Any = None,
        estimators: Sequence[str | Estimator] | Mapping[str, str | Estimator] = DEFAULT_ESTIMATORS,
        truncation: float | None = None,
        max_weight: float | str | None = None,
        fluctuation: str | None = None,
        clip: float | None = None,
        variance: str = "calibrated",
        folds: int | None = None,
        repeats: int = 1,
        nested: bool = False,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> Results:
        """Fit Q and g once, and run every estimator on them.

        Parameters
        ----------
        learners
            The default for each model below; left out, the default super learner. A model is a
            name such as ``"glm"``, a formula such as ``"~ A * W"``, a learner from
            `tp.learners`, a scikit-learn estimator, a list or dict of these, or `tp.known`.
        outcome_model, treatment_model, censoring_model
            Q, g, and the probability that the outcome is observed.
        estimators
            From ``"gcomp"``, ``"iptw"``, ``"aiptw"``, ``"tmle"``, ``"unadjusted"``,
            ``"iptw_ht"``, ``"wls"``, ``"strata"`` and ``"matching"``. A dict names variants
            made by `tp.estimator`.
        truncation, max_weight
            The lower bound on each arm's probability; or a cap on its inverse, as a number or
            a percentile such as ``"99%"``.
        fluctuation
            ``"covariate"`` (the default), ``"weighted"``, ``"single"`` or ``"linear"``.
        clip
            How far initial predictions are kept from the outcome's bounds, as a share of its range.
        variance
            ``"calibrated"``, or ``"ic"`` for the textbook interval.
        folds, repeats, nested, seed
            The cross-fitting of adaptive learners. ``folds=1`` turns it off.
        n_jobs, progress
            The number of workers, and whether a slow fit shows a progress bar.
        """
        check_choice("variance", variance, VARIANCES)
        sample, resources = self._study.sample, Resources(n_jobs, progress)
        options = Options.of(max_weight, truncation=truncation, fluctuation=fluctuation, clip=clip)
        given = {OUTCOME: outcome_model, TREATMENT: treatment_model, CENSORING: censoring_model}
        question = self._question()
        analysis = Analysis(
            sample,
            [Target.static(arm) for arm in range(sample.n_arms)],
            question.arms.reference if question.arms else 0,
            self._models(given, learners),
            choose_estimators(estimators, options),
            CrossFitting(folds, repeats, nested, seed),
            variance,
        )
        analysis = _without_idle_options(analysis, options)
        results = Results(question, analysis, analysis.learn(resources))
        for finding in results._serious():
            warn(str(finding))
        return results

    def _models(self, given: Mapping[str, Any], default: Any) -> dict[str, Nuisance]:
        sample = self._study.sample
        if isinstance(default, KnownValue):
            raise TmlepyError("tp.known describes one model. Give it as treatment_model, say.")
        idle = {TREATMENT: "there is no treatment"} if sample.n_arms == 1 else {}
        idle |= {CENSORING: "no outcome is missing"} if sample.complete else {}
        for role, reason in idle.items():
            if given[role] is not None:
                warn(f"{role}_model has no effect, as {reason}.")
        return {
            role: read_model(default if model is None else model, role, self._study)
            for role, model in given.items()
            if role not in idle
        }

    def _question(self) -> Question:
        study = self._study
        notes = self._sampling_notes()
        if missing := self._missing_outcomes():
            notes.append(f"{missing}, and taken to be missing at random.")
        return Question(
            self._title(),
            study.treatment.arms if study.treatment else None,
            self._parameters(),
            study.baseline,
            study.n_covariates,
            study.rows.alignment,
            notes,
        )

    def _title(self) -> str:
        outcome, treatment = self._study.outcome.description, self._study.treatment
        if treatment is None:
            return f"Mean of {outcome}"
        labels = treatment.arms.labels
        base = labels[treatment.arms.reference]
        others = ", ".join(label for label in labels if label != base)
        return f"Effect of {treatment.source} ({others} vs {base}) on {outcome}"

    def _parameters(self) -> Parameters:
        outcome, treatment = self._study.outcome, self._study.treatment
        if treatment is None:
            return Parameters([Parameter("mean", {0: 1})])
        arms, (low, high) = treatment.arms, self._study.sample.bounds or (outcome.low, outcome.high)
        scales = {"ate": "identity"}
        if low >= 0:
            scales["risk_ratio"] = "log"
            if high <= 1:
                scales["odds_ratio"] = "logit"
        members = [Parameter(f"mean[{label}]", {arm: 1}) for arm, label in enumerate(arms.labels)]
        for name, scale in scales.items():
            for arm, label in enumerate(arms.labels):
                if arm != arms.reference:
                    pair = (
                        "" if arms.is_indicator else f"[{label} vs {arms.labels[arms.reference]}]"
                    )
                    members.append(Parameter(name + pair, {arm: 1, arms.reference: -1}, scale))
        return Parameters(members)

    def _statement(self) -> Iterator[str]:
        study, question = self._study, self._question()
        measure = "risk" if study.sample.binary else "mean"
        estimand = f"Estimand: the {measure} of {study.outcome.description}"
        yield question.title
        if study.treatment is None:
            yield f"{estimand}, had it been observed in every row."
        else:
            yield f"{estimand} had everyone received each level of {study.treatment.source}."
        yield f"Parameters: {', '.join(question.parameters.names)}."
        yield f"Adjusted for: {self._covariates()}."
        if study.treatment is not None:
            yield (
                "Assumes: these come before the treatment and hold all its confounders, and "
                "every level is possible at every value of them."
            )
        sizes = study.sample.assigned.sum(axis=1)
        arms = "; ".join(f"{size:,} with {question.arm(arm)}" for arm, size in enumerate(sizes))
        yield f"Data: {count(sizes.sum(), 'row')}" + (f" ({arms})." if study.treatment else ".")
        yield from question.notes


def _without_idle_options(analysis: Analysis, options: Options) -> Analysis:
    """Say so where an option has nothing to act on."""
    weighting = [model for role, model in analysis.models.items() if role != OUTCOME]
    if options.truncation and all(isinstance(model, Known) for model in weighting):
        warn("truncation has no effect, as a known probability is never truncated.")
    plain = CrossFitting(seed=analysis.plan.seed)
    if analysis.adaptive(analysis.roles) or analysis.plan in (plain, replace(plain, folds=1)):
        return analysis
    warn(
        "folds, repeats and nested have no effect, as GLMs are fitted on all rows. To cross-fit "
        "one, put it in a list: learners=['glm']."
    )
    return replace(analysis, plan=plain)
