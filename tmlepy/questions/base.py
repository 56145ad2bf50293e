"""What every question shares: it says in words what it will estimate, and `fit` answers it."""

import html
import inspect
import textwrap
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from types import MappingProxyType
from typing import Any

from tmlepy.arrays import Flags
from tmlepy.core.analysis import Analysis
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS, Estimator, Options
from tmlepy.core.estimand import Estimand
from tmlepy.core.fitting import CrossFitting
from tmlepy.core.nuisance import CENSORING, OUTCOME, TREATMENT, Fits, Known, Model
from tmlepy.core.variance import VARIANCES
from tmlepy.errors import Note, TmlepyError, check_choice, count, together, unknown, warn
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inputs.cohort import Cohort
from tmlepy.inputs.encoded import EncodedData, read_data
from tmlepy.inputs.folds import Visits, read_folds
from tmlepy.inputs.formula import Term, columns_of, split
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.gaps import Gaps, usual_gaps
from tmlepy.inputs.known import KnownValue
from tmlepy.inputs.models import Reader, usual_readers
from tmlepy.inputs.options import choose_estimators, read_options
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.trials import read_trial
from tmlepy.inputs.variables import Variables
from tmlepy.parallel import Resources
from tmlepy.results.arms import PointResults
from tmlepy.results.labels import Labels, Words
from tmlepy.results.results import Results
from tmlepy.results.table import WIDTH, Displayed, plain_html

MOST_TERMS = 30
# A paper gives the names by which a reviewer knows the assumptions.
CONFOUNDERS = Note(
    "the covariates come before the treatment and hold all its confounders",
    "the covariates come before the treatment and include all its confounders (exchangeability)",
)
POSITIVITY = Note(
    ", and every level is possible at every value of them",
    ", and that every level is possible at every value of them (positivity)",
)
AND_THAT = Note("; ", "; and that ")
ONLY_TMLE = {
    **{
        name: f"{name}() is only for the results of tp.tmle and tp.survival."
        for name in ("trim", "sensitivity")
    },
    "permutation_test": "permutation_test() is only for the results of tp.tmle.",
    "support": "support() is for a dose. For arms, see diagnostics().",
    "eta_bias": "eta_bias draws data from Q and g, and this question has more models.",
}


def abridged(labels: Sequence[str], most: int) -> str:
    return ", ".join(labels[:most]) + (f" and {len(labels) - most:,} more" if labels[most:] else "")


def split_effect(formula: str, example: str) -> tuple[str, str, str]:
    """The outcome, what the effect is about, and what is adjusted for."""
    outcome, parts = split(formula, example)
    if len(parts) != 2:
        raise TmlepyError(
            f"The formula needs one '|' between the treatment and the covariates, as in "
            f"{example!r}, unlike {formula!r}. To adjust for nothing, end it with '| 1'."
        )
    return outcome, parts[0], parts[1]


def read(source: DataOptions, variables: Variables, reference: Any = None) -> EncodedData:
    """The checked and encoded data, with any trial."""
    return read_trial(read_data(source, variables, reference))


def usual_assumptions(encoded: EncodedData) -> str:
    if encoded.treatment is None and not encoded.variables.others:
        return ""
    if encoded.trial:
        return "the covariates were measured before the randomization"
    return together(CONFOUNDERS, POSITIVITY)


def at_random(missing: str) -> Note:
    return Note(
        f"{missing}, and taken to be missing at random.",
        f"{missing.replace(' is ', ' was ')}, and was assumed to be missing at random.",
    )


def labelled(
    encoded: EncodedData,
    title: str,
    estimand: str,
    parameters: Sequence[Parameter],
    means: Sequence[str],
    *,
    assumptions: str | None = None,
    notes: Sequence[str] = (),
    absent: Mapping[str, str] | None = None,
    fates: Mapping[str, Flags] | None = None,
    targeting: str = "",
    writer: Any = None,
    **more: Any,
) -> Labels:
    """A question in words. `means` describe the rows behind each of its estimand's numbers."""
    notes = [*notes, *encoded.effect_notes]
    assumptions = usual_assumptions(encoded) if assumptions is None else assumptions
    if missing := encoded.missing_outcomes:
        notes.append(at_random(missing))
        also = "outcomes are missing at random given the other variables"
        assumptions = together(assumptions, AND_THAT, also) if assumptions else also
    return Labels(
        title,
        encoded.treatment.arms if encoded.treatment else None,
        Parameters(parameters),
        means,
        encoded.baseline,
        encoded.n_covariates,
        encoded.rows.alignment,
        notes,
        Cohort.of(encoded, fates),
        words=Words(
            estimand, assumptions, encoded.covariates.labels, encoded.english, targeting, writer
        ),
        complete=not (missing or encoded.rows.fills or encoded.rows.table.rows is not None),
        design=encoded.source.design,
        trial=encoded.trial,
        absent=ONLY_TMLE | dict(absent or {}),
        **more,
    )


def listed_covariates(labels: Sequence[str]) -> str:
    return abridged(labels, MOST_TERMS) or "nothing"


class Described(Displayed):
    """A checked question about a data frame. Nothing is fitted until `fit`."""

    # Arguments that were taken from the data, and that all imputed sets must share.
    _chosen: Mapping[str, Any] = MappingProxyType({})

    @abstractmethod
    def _statement(self) -> Iterator[str]: ...

    def as_text(self) -> str:
        return "\n".join(
            textwrap.fill(one, WIDTH, subsequent_indent="  ") for one in self._statement()
        )

    def as_html(self) -> str:
        return plain_html("p", "<br>".join(map(html.escape, self._statement())))


class Question(Described):
    """A question about an effect. Print it to read it, and call `fit` to answer it."""

    # In one of several imputed sets, the share of a column that was filled in.
    _imputed = 0.0

    def __init__(
        self,
        encoded: EncodedData,
        estimand: Estimand,
        labels: Labels,
        readers: Mapping[str, Reader | str] | None = None,
        *,
        results: type[Results] = PointResults,
        estimators: Sequence[str] = DEFAULT_ESTIMATORS,
        comparators: Mapping[str, Model] | None = None,
        settle: Callable[[Analysis, Fits], Estimand] | None = None,
        visits: Visits | None = None,
        chosen: Mapping[str, Any] | None = None,
    ) -> None:
        """`readers` has each model by the stem of its keyword, or the reason that it is not needed.

        `estimators` are the default ones, and `comparators` the models that others bring with
        them. `settle` finishes an estimand that is defined by the fitted models.
        """
        self._encoded, self._estimand, self._labels = encoded, estimand, labels
        self._readers = usual_readers(encoded) if readers is None else readers
        self._results, self._estimators, self._comparators = results, estimators, comparators or {}
        self._settle, self._visits, self._chosen = settle, visits, chosen or {}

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
            ``"covariate"``, ``"weighted"``, ``"single"`` or ``"linear"``. The default is the
            first or, for survival and over time, the second.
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
        for keyword, model in other_models.items():
            if keyword not in (stems := [f"{stem}_model" for stem in self._readers]):
                raise unknown(
                    "option", keyword, [*inspect.signature(self.fit).parameters][:-1] + stems
                )
            given[keyword.removesuffix("_model")] = model
        check_choice("variance", variance, VARIANCES)
        encoded, estimand = self._encoded, self._estimand
        options = read_options(
            max_weight, truncation=truncation, fluctuation=fluctuation, clip=clip
        )
        chosen = choose_estimators(self._estimators if estimators is None else estimators, options)
        for one in chosen.values():
            estimand.check(one, encoded.data)
            if self._labels.odds and not (one.kind.uses_q or one.kind.uses_g):
                raise TmlepyError(f"{one.name!r} has no treatment model, whose odds to multiply.")
        plan = CrossFitting.of(
            read_folds(folds, encoded, seed, self._visits), repeats, nested, seed
        )
        extras: dict[str, list[Term]] = defaultdict(list)
        learners = self._default_learners() if learners is None else learners
        models, idle = self._read_models(given, learners, extras, chosen.values())
        given_as = censoring_model.value if isinstance(censoring_model, KnownValue) else None
        late = bool(extras[CENSORING] or isinstance(given_as, str)) and encoded.data.n_arms > 1
        chosen = {label: _with_fluctuation(one, estimand, late) for label, one in chosen.items()}
        labels = self._with_extras(extras)
        data = encoded.data
        if self._imputed:
            data = replace(data, sampling=replace(data.sampling, copied=self._imputed))
        analysis = Analysis(
            data,
            labels.baseline,
            estimand,
            self._labels.reference,
            models,
            chosen,
            plan,
            variance,
            Resources(n_jobs, progress),
        )
        analysis = _without_idle_options(analysis, options, idle)
        splits = analysis.learn()
        if (g := splits[0].get(TREATMENT)) and g.risks:
            analysis = replace(
                analysis, scores=[*g.values[1:]] if len(g.values) == 2 else [*g.values]
            )
        if self._settle is not None:
            analysis = replace(analysis, estimand=self._settle(analysis, splits[0]))
        results = self._results(labels, analysis, splits)
        for finding in results._serious():
            warn(str(finding))
        return results

    def _gaps(self, table: Frame, auxiliary: Sequence[str]) -> Gaps:
        """What an imputation of the user's whole `table` must hold."""
        return usual_gaps(table, self._encoded, auxiliary)

    def _columns(self) -> list[str]:
        """Those that it reads."""
        return self._encoded.variables.columns

    def _default_learners(self) -> Any:
        """None stands for the default super learner."""
        return None

    def _read_models(
        self,
        given: Mapping[str, Any],
        default: Any,
        extras: Mapping[str, list[Term]],
        estimators: Iterable[Estimator],
    ) -> tuple[dict[str, Model], list[str]]:
        """Each role's model, and a message for each one that was given to no purpose."""
        if isinstance(default, KnownValue):
            raise TmlepyError("tp.known describes one model. Give it as treatment_model, say.")
        needed = {role for one in estimators for role in self._estimand.roles(one)}
        models: dict[str, Model] = {}
        idle = []
        for stem, reader in self._readers.items():
            if isinstance(reader, str):
                why = f", as {reader}"
            else:
                choices = given.get(stem), reader.default, default
                chosen = next((one for one in choices if one is not None), None)
                models |= (own := reader.read(chosen, extras[stem]))
                why = " on the estimates, as no chosen estimator uses it" * needed.isdisjoint(own)
            if why and given.get(stem) is not None:
                idle.append(f"{stem}_model has no effect{why}.")
        models |= {role: one for role, one in self._comparators.items() if role in needed}
        return models, idle

    def _with_extras(self, extras: Mapping[str, list[Term]]) -> Labels:
        """Name what the models' formulas use beyond the covariates."""
        labels, encoded = self._labels, self._encoded
        if extras[OUTCOME]:
            wider = encoded.recast(encoded.variables.adjusting_for(extras[OUTCOME]))
            words = labels.words._replace(adjusted=wider.covariates.labels)
            labels = replace(
                labels,
                baseline=wider.baseline,
                n_covariates=wider.n_covariates,
                words=words,
                cohort=labels.cohort.adjusting_for(wider.covariates),
            )
        if markers := columns_of(chain(*extras[CENSORING])):
            note = Note(f"The censoring model also uses {', '.join(markers)}.")
            labels = replace(labels, notes=[*labels.notes, note])
        return labels

    def _statement(self) -> Iterator[str]:
        labels = self._labels
        yield labels.title
        yield f"Estimand: {labels.words.estimand}."
        yield f"Parameters: {abridged(labels.parameters.names, MOST_TERMS // 2)}."
        yield f"Adjusted for: {listed_covariates(labels.words.adjusted)}."
        if labels.words.assumptions:
            yield f"Assumes: {labels.words.assumptions}."
        yield from self._about_data()
        yield from labels.notes

    def _about_data(self) -> Iterator[str]:
        sizes, labels = self._encoded.data.assigned.sum(axis=1), self._labels
        arms = "; ".join(f"{size:,} with {labels.arm(arm)}" for arm, size in enumerate(sizes))
        yield f"Data: {count(sizes.sum(), 'row')}" + (f" ({arms})." if labels.arms else ".")


def _with_fluctuation(estimator: Estimator, estimand: Estimand, late: bool) -> Estimator:
    """Fill in the default. What only the censoring model knows may have come `late`, after the
    treatment: in a clever covariate it would enter the predictions under the other arm."""
    kind, fluctuation = estimator.kind, estimator.options.fluctuation
    if late and (kind.searches or (fluctuation and not estimator.submodel.weighted)):
        raise TmlepyError(
            "The censoring model rests on a column that is no covariate and may have come after "
            "the treatment, which only the TMLE with fluctuation='weighted' allows. Use that or, "
            "if the column came first, add it to the question's covariates."
        )
    if fluctuation or kind.searches or not (kind.targets and estimand.fluctuations):
        return estimator
    return estimator.given(fluctuation="weighted" if late else estimand.fluctuations[0])


def _without_idle_options(analysis: Analysis, options: Options, idle: list[str]) -> Analysis:
    """Say so where an option has nothing to act on."""
    for message in idle:
        warn(message)
    weighting = [
        model for role, model in analysis.models.items() if role in analysis.estimand.g_roles
    ]
    if options.truncation and all(isinstance(model, Known) for model in weighting):
        warn("truncation has no effect, as a known probability is never truncated.")
    plan, searches = analysis.plan, any(one.kind.searches for one in analysis.estimators.values())
    searches |= analysis.estimand.splits_rows
    plain = plan.folds in (None, 1) and plan.repeats == 1 and not plan.nested
    if (searches and not plan.nested) or analysis.adaptive() or plain:
        return analysis
    warn(
        "folds, repeats and nested have no effect, as GLMs are fitted on all rows. To cross-fit "
        "one, put it in a list: learners=['glm']."
    )
    return replace(analysis, plan=CrossFitting(seed=plan.seed))
