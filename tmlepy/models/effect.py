"""`fit`, which every question about an effect shares."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from tmlepy.errors import TmlepyError, check_choice, count, listing, unknown, warn
from tmlepy.estimators.analysis import VARIANCES, Analysis
from tmlepy.estimators.catalogue import DEFAULT_ESTIMATORS, Estimator, Options, choose_estimators
from tmlepy.estimators.estimands import Estimand
from tmlepy.estimators.learning import ANCOVA, CENSORING, OUTCOME, TREATMENT, CrossFitting, Known
from tmlepy.estimators.learning import Model as Nuisance
from tmlepy.estimators.predictions import Fits
from tmlepy.inference.parameters import Parameters
from tmlepy.inputs.folds import read_folds
from tmlepy.inputs.formula import Term, Terms, split
from tmlepy.inputs.known import KnownValue
from tmlepy.inputs.models import read_model
from tmlepy.inputs.study import Study
from tmlepy.learners.library import TRIAL_LIBRARY, SuperLearner
from tmlepy.models.base import MOST_TERMS, Model, abridged
from tmlepy.parallel import Resources
from tmlepy.results.question import Question, Words
from tmlepy.results.results import Results


class Slot(NamedTuple):
    """A model that the user may choose. It is read as the `kind` of model of a `study`, and
    fitted once for each of its `roles`. `response` is what it predicts, if not the usual.

    A `default` comes before `learners`. With `by_variance`, a list of learners is weighed by the
    variance of the effect.
    """

    roles: Sequence[str]
    kind: str
    study: Study
    response: str | None = None
    default: Any = None
    by_variance: bool = False


def split_effect(formula: str, example: str) -> tuple[str, str, str]:
    """The outcome, what the effect is about, and what is adjusted for."""
    outcome, parts = split(formula, example)
    if len(parts) != 2:
        raise TmlepyError(
            f"The formula needs one '|' between the treatment and the covariates, as in "
            f"{example!r}, unlike {formula!r}. To adjust for nothing, end it with '| 1'."
        )
    return outcome, parts[0], parts[1]


class Effect(Model):
    """A question about an effect. Print it to read it, and call `fit` to answer it."""

    _analysis: ClassVar[type[Analysis]] = Analysis
    _results: type[Results] = Results
    _estimators: Sequence[str] = (*DEFAULT_ESTIMATORS, "unadjusted")

    def _estimand(self) -> Estimand:
        raise NotImplementedError

    def _question(self) -> Question:
        raise NotImplementedError

    def _estimand_in_words(self) -> str:
        raise NotImplementedError

    def _assumptions(self) -> str:
        if self._study.treatment is None and not self._study.variables.others:
            return ""
        if self._trial:
            return "the covariates were measured before the randomization"
        return (
            "the covariates come before the treatment and hold all its confounders, and every "
            "level is possible at every value of them"
        )

    def _slots(self) -> dict[str, Slot | str]:
        """Each model by the stem of its keyword, or the reason that this question needs none."""
        study, sample = self._study, self._study.sample
        slots: dict[str, Slot | str] = {
            role: Slot([role], role, study) for role in (OUTCOME, TREATMENT, CENSORING)
        }
        if sample.n_arms == 1:
            slots[TREATMENT] = "there is no treatment"
        elif self._trial:
            slots[TREATMENT] = Slot([TREATMENT], TREATMENT, study, default=self._trial.allocation)
        if sample.complete:
            slots[CENSORING] = "no outcome is missing"
        return slots

    def _default_estimators(self) -> Sequence[str]:
        return DEFAULT_ESTIMATORS

    def _models(
        self, models: dict[str, Nuisance], estimators: Iterable[Estimator]
    ) -> dict[str, Nuisance]:
        """Add any model that a comparator brings with it."""
        return models

    def _settled(self, analysis: Analysis, fits: Fits) -> Analysis:
        """Finish an estimand that is defined by the fitted models."""
        return analysis

    def fit(
        self,
        learners: Any = None,
        *,
        outcome_model: Any = None,
        treatment_model: Any = None,
        censoring_model: Any = None,
        estimators: Sequence[str | Estimator] | Mapping[str, str | Estimator] | None = None,
        truncation: float | tuple[float, float] | None = None,
        max_weight: float | str | None = None,
        fluctuation: str | None = None,
        clip: float | None = None,
        variance: str = "calibrated",
        folds: Any = None,
        repeats: int = 1,
        nested: bool = False,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool = True,
        **other_models: Any,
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
            By default ``"gcomp"``, ``"iptw"``, ``"aiptw"`` and ``"tmle"``. There are also
            ``"unadjusted"`` and the book's comparators, such as ``"iptw_ht"`` and ``"wls"``.
            A dict names variants made by `tp.estimator`.
        truncation, max_weight
            The lower bound on each arm's probability, or both its bounds; or a cap on its
            inverse, as a number or a percentile such as ``"99%"``.
        fluctuation
            ``"covariate"`` (the default), ``"weighted"``, ``"single"`` or ``"linear"``.
        clip
            How far initial predictions are kept from the outcome's bounds, as a share of its range.
        variance
            ``"calibrated"``, or ``"ic"`` for the textbook interval.
        folds, repeats, nested, seed
            The cross-fitting of adaptive learners. `folds` is a number, a column or a scikit-learn
            splitter; ``folds=1`` turns it off.
        n_jobs, progress
            The number of workers, and whether a slow fit shows a progress bar.
        other_models
            Those that only some questions have, such as `mediator_model`.
        """
        given = {OUTCOME: outcome_model, TREATMENT: treatment_model, CENSORING: censoring_model}
        slots = self._slots()
        extras: dict[str, list[Term]] = {stem: [] for stem in slots}
        for keyword, model in other_models.items():
            if not keyword.endswith("_model") or keyword.removesuffix("_model") not in slots:
                keywords = [*inspect.signature(self.fit).parameters][:-1]
                raise unknown("option", keyword, keywords + [f"{stem}_model" for stem in slots])
            given[keyword.removesuffix("_model")] = model
        check_choice("variance", variance, VARIANCES)
        resources, question = Resources(n_jobs, progress), self._question()
        options = Options.of(max_weight, truncation=truncation, fluctuation=fluctuation, clip=clip)
        chosen = choose_estimators(
            self._default_estimators() if estimators is None else estimators, options
        )
        # Only a question over periods has records, whose people may span several rows.
        folds = read_folds(folds, self._study, seed, getattr(self, "_records", None))
        analysis = self._analysis(
            self._study.sample,
            self._estimand(),
            question.reference,
            self._models(self._read_models(slots, given, learners, extras), chosen.values()),
            chosen,
            CrossFitting.of(folds, repeats, nested, seed),
            variance,
        )
        self._check_estimators(analysis)
        analysis = _without_idle_options(analysis, options, slots, given)
        censoring = given[CENSORING]
        by_column = isinstance(censoring, KnownValue) and isinstance(censoring.value, str)
        if (extras[CENSORING] or by_column) and analysis.sample.n_arms > 1:
            analysis = _only_weighted_by_censoring(analysis)
        if extras[OUTCOME]:  # What the outcome's formula adjusts for is checked for balance too.
            wider = self._study.recast(self._study.variables.adjusting_for(extras[OUTCOME]))
            question = replace(
                question,
                baseline=wider.baseline,
                n_covariates=wider.n_covariates,
                words=question.words._replace(adjusted=wider.covariates.labels),
            )
        if markers := Terms(tuple(extras[CENSORING])).columns:
            note = f"The censoring model also uses {', '.join(markers)}, only through the weights."
            question = replace(question, notes=[*question.notes, note])
        splits = analysis.learn(resources)
        analysis = self._settled(analysis, splits[0])
        results = self._results(question, analysis, splits)
        for finding in results._serious():
            warn(str(finding))
        return results

    def _read_models(
        self,
        slots: Mapping[str, Slot | str],
        given: Mapping[str, Any],
        default: Any,
        extras: Mapping[str, list[Term]],
    ) -> dict[str, Nuisance]:
        if isinstance(default, KnownValue):
            raise TmlepyError("tp.known describes one model. Give it as treatment_model, say.")
        models: dict[str, Nuisance] = {}
        for stem, slot in slots.items():
            if isinstance(slot, Slot):
                choices = given.get(stem), slot.default, default
                chosen = next((one for one in choices if one is not None), None)
                models |= self._read_model(chosen, slot, extras[stem])
        return models

    def _read_model(self, chosen: Any, slot: Slot, extras: list[Term]) -> dict[str, Nuisance]:
        if slot.by_variance and (chosen is None or isinstance(chosen, list | tuple | Mapping)):
            chosen = SuperLearner(TRIAL_LIBRARY if chosen is None else chosen, loss="variance")
        return dict.fromkeys(
            slot.roles, read_model(chosen, slot.kind, slot.study, slot.response, extras)
        )

    def _check_estimators(self, analysis: Analysis) -> None:
        for estimator in analysis.estimators.values():
            if estimator.name not in self._estimators:
                raise TmlepyError(
                    f"The estimator {estimator.name!r} does not answer this question. The "
                    f"choices are {listing(self._estimators, 16)}."
                )
            special = estimator.options.winsorize is not None or estimator.submodel.single
            if special and not analysis.estimand.self_contained:
                raise TmlepyError(
                    "This question takes neither winsorize nor a single clever covariate."
                )

    def _ask(
        self, title: str, parameters: Parameters, labels: Sequence[str], **more: Any
    ) -> Question:
        study, notes = self._study, [*more.pop("notes", ()), *self._sampling_notes()]
        if missing := self._missing_outcomes():
            notes.append(f"{missing}, and taken to be missing at random.")
        arms = study.treatment.arms if study.treatment else None
        alignment = study.rows.alignment
        return Question(
            title,
            arms,
            parameters,
            labels,
            study.baseline,
            study.n_covariates,
            alignment,
            notes,
            words=Words(self._estimand_in_words(), self._assumptions(), self._adjusted()),
            complete=not (missing or study.rows.fills or study.rows.table.rows is not None),
            design=study.source.design,
            trial=self._trial,
            **more,
        )

    def _statement(self) -> Iterator[str]:
        study, question = self._study, self._question()
        yield question.title
        yield f"Estimand: {self._estimand_in_words()}."
        yield f"Parameters: {abridged(question.parameters.names, MOST_TERMS // 2)}."
        yield f"Adjusted for: {self._covariates()}."
        if self._assumptions():
            yield f"Assumes: {self._assumptions()}."
        sizes = study.sample.assigned.sum(axis=1)
        arms = "; ".join(f"{size:,} with {question.arm(arm)}" for arm, size in enumerate(sizes))
        yield f"Data: {count(sizes.sum(), 'row')}" + (f" ({arms})." if study.treatment else ".")
        yield from question.notes


def _only_weighted_by_censoring(analysis: Analysis) -> Analysis:
    """What only the censoring model knows may have come after the treatment. In a clever
    covariate it would enter the predictions under the other arm, so it must stay a weight."""
    estimators = dict(analysis.estimators)
    for label, one in estimators.items():
        if one.name == "ctmle" or (one.options.fluctuation and not one.submodel.weighted):
            raise TmlepyError(
                "The censoring model rests on a column that is no covariate and may have come "
                "after the treatment, which only the TMLE with fluctuation='weighted' allows. "
                "Use that or, if the column came first, add it to the question's covariates."
            )
        if "fluctuation" in one.kind.options and not one.options.fluctuation:
            estimators[label] = replace(one, options=replace(one.options, fluctuation="weighted"))
    return replace(analysis, estimators=estimators)


def _without_idle_options(
    analysis: Analysis, options: Options, slots: Mapping[str, Slot | str], given: Mapping[str, Any]
) -> Analysis:
    """Say so where an option has nothing to act on."""
    for stem, slot in slots.items():
        if given.get(stem) is None:
            continue
        if isinstance(slot, str):
            warn(f"{stem}_model has no effect, as {slot}.")
        elif slot.roles[0] not in analysis.roles:
            warn(f"{stem}_model has no effect on the estimates, as no chosen estimator uses it.")
    weighting = [model for role, model in analysis.models.items() if role not in (OUTCOME, ANCOVA)]
    if options.truncation and all(isinstance(model, Known) for model in weighting):
        warn("truncation has no effect, as a known probability is never truncated.")
    plan = analysis.plan
    searches = any(one.name == "ctmle" for one in analysis.estimators.values())
    if (
        (searches and not plan.nested)
        or analysis.adaptive()
        or (plan.folds in (None, 1) and plan.repeats == 1 and not plan.nested)
    ):
        return analysis
    warn(
        "folds, repeats and nested have no effect, as GLMs are fitted on all rows. To cross-fit "
        "one, put it in a list: learners=['glm']."
    )
    return replace(analysis, plan=CrossFitting(seed=plan.seed))
