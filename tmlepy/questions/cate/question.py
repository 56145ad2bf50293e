"""`tp.cate`: how a treatment's effect varies from one kind of person to another."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.errors import Note, TmlepyError, checks_keywords, count, joined, listing
from tmlepy.inference.parameters import Parameters
from tmlepy.inputs.formula import Terms
from tmlepy.inputs.modifiers import UNIMPUTED, Modifiers, read_modifiers
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.surv import read_surv
from tmlepy.inputs.variables import one_treatment, read_variables
from tmlepy.learners.features import Features
from tmlepy.learners.linalg import invert
from tmlepy.questions import contrasts
from tmlepy.questions.base import ONLY_TMLE, Question, abridged, split_effect
from tmlepy.questions.cate.estimand import Projected
from tmlepy.questions.cate.results import CateResults, Learning
from tmlepy.questions.compared import Compared
from tmlepy.questions.survival.events import by_person, read_events
from tmlepy.questions.survival.question import Survival
from tmlepy.questions.tmle.question import Comparison
from tmlepy.results.labels import Labels
from tmlepy.results.results import Results

EXAMPLE = "Y ~ A | W1 + W2"
# With fewer rows for each coefficient, the projection is only the mean.
ROWS_PER_TERM = 3


@checks_keywords
def cate(
    formula: str,
    data: Any,
    *,
    modifiers: Any = None,
    times: float | None = None,
    cause: Any = None,
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: str = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> Cate:
    """Ask how the effect of a treatment with two levels varies with some covariates.

    Parameters
    ----------
    formula
        ``"outcome ~ treatment | covariates"``, where the outcome may be ``Surv(time, status)``.
        The arguments not listed here are those of `tp.tmle`.
    modifiers
        The covariates along which the effect may vary, as in ``"age + sex"``; by default all.
        They are adjusted for too.
    times, cause
        For ``Surv``: the one time by which risks are compared, and the event if there are several.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs = tp.datasets.load("nhefs")
    >>> res = tp.cate("wt82_71 ~ qsmk | sex + age + wt71", nhefs, modifiers="age").fit("glm")
    >>> res.params.index.tolist()
    ['Intercept', 'age']
    """
    outcome, treatment, covariates = split_effect(formula, EXAMPLE)
    source = DataOptions.of(
        data, weights, cluster, missing, missing_outcome, design, bounds, UNIMPUTED
    )
    terms = read_modifiers(modifiers, source.names)
    if read_surv(outcome, source.names) is None:
        if times is not None or cause is not None:
            raise TmlepyError("times and cause are for an outcome written Surv(time, status).")
        means = arm_means(formula, source, terms, reference)
        return Cate(means, terms, 1, f"the mean of {means._encoded.outcome.description}")
    if times is None or np.size(times) != 1 or bounds is not None:
        raise TmlepyError("With Surv(), give one time in times=, and no bounds.")
    treatments = [one_treatment(treatment, source.names)]
    events, variables, source = read_events(outcome, treatments, covariates, source, cause)
    if events.causes[1:]:
        raise TmlepyError("A conditional effect is for one cause at a time. Name one in cause=.")
    variables = variables.adjusting_for(terms.terms if terms else ())
    events, source = by_person(events, variables, source, None, None)
    risks = Survival(Compared.read(source, variables, reference), events, times, None, "risk", None)
    return Cate(risks, terms, 2, f"the risk of {events.name} by {np.ravel(times)[0]:g}")


def arm_means(
    formula: str, source: DataOptions, modifiers: Terms | None, reference: Any
) -> Question:
    """Ask for each arm's mean outcome, adjusted for the modifiers too."""
    outcome, treatment, covariates = split_effect(formula, EXAMPLE)
    treatments = [one_treatment(treatment, source.names)]
    variables = read_variables(source.names, outcome, treatments, covariates, source.taken)
    variables = variables.adjusting_for(modifiers.terms if modifiers else ())
    return Comparison.read(source, variables, reference).question()


class Cate(Question):
    """The question that `tp.cate` asks. Print it to read it, and call `fit` to answer it."""

    def __init__(self, means: Question, terms: Terms | None, stride: int, what: str) -> None:
        """`means` asks for the arms' own, which are `stride` apart, of `what`."""
        encoded, arms = means._encoded, means._labels.arms
        assert arms is not None
        if len(arms.labels) > 2:
            raise TmlepyError(
                f"A conditional effect compares two arms, and {arms.name!r} has "
                f"{listing(arms.labels)}. Give the rows of two, or use tp.optimal_rule to choose "
                "among them all."
            )
        arms = replace(arms, reference=arms.control)  # Drug against placebo, not the reverse.
        self._modifiers = Modifiers(encoded, terms, encoded.covariates)
        design, notes = self._design()
        pair = [stride * arms.others[0], stride * arms.reference]
        super().__init__(
            encoded,
            Projected(means._estimand, pair, design),
            self._labelled(replace(means._labels, arms=arms), design, what, notes),
            means._readers,
            results=CateResults,
            estimators=["aiptw"],
        )

    def _design(self) -> tuple[Features, list[str]]:
        """The modifiers' columns that the projection can hold."""
        features = self._modifiers.encoded.baseline
        x, names = features.x, np.array(features.columns.names)
        kept = np.arange(x.shape[1]) == 0
        if roomy := ROWS_PER_TERM * x.shape[1] <= len(x):
            kept = invert(x.T @ x).diagonal() != 0
        why = "they repeat its other terms" if roomy else "there are too few rows for them all"
        note = Note(
            f"The projection leaves out {listing(names[~kept].tolist())}, as {why}.",
            f"The projection left out {count(int((~kept).sum()), 'term')}, as {why}.",
        )
        return features.only(np.flatnonzero(kept)), [note] * (not kept.all())

    def _labelled(self, labels: Labels, design: Features, what: str, notes: list[str]) -> Labels:
        assert labels.arms is not None
        names = design.columns.names
        effect = f"effect of {labels.arms.name} ({labels.arms.comparison}) on {what}"
        estimand = (
            f"the {effect} as a function of {abridged(self._modifiers.labels, 8)}, by a super "
            "learner of the doubly robust score, and its best linear projection"
        )
        paper = (
            f"the {effect.replace(' vs ', ' versus ')} as a function of "
            f"{joined(labels.words.english.terms(self._modifiers.labels))}, and its best linear "
            "projection on those terms"
        )
        return replace(
            labels,
            title=f"Best linear projection of the {effect}",
            parameters=Parameters(contrasts.coefficients(design.columns, range(len(names)))),
            means=[f"the term {name}" for name in names],
            notes=[*notes, *labels.notes],
            words=labels.words._replace(estimand=Note(estimand, paper)),
            reference=0,
            shown=names[1:] or names,
            absent=ONLY_TMLE,
            takes_regimes=False,
        )

    def fit(self, learners: Any = None, *, effect_model: Any = None, **options: Any) -> Results:  # type: ignore[override]
        """Fit Q and g, and learn the effect. It takes the options of `tp.tmle`'s ``fit``.

        Parameters
        ----------
        effect_model
            What regresses the score on the modifiers, written as any other model is. By default
            `learners` or, without those, a library that suits a weak signal.
        """
        chosen, (model, new_data) = copy.copy(self), self._modifiers.model(effect_model, learners)
        learning = Learning(model, new_data, self._modifiers.encoded.rows.table)
        chosen._labels = replace(self._labels, predictor=learning)
        results = Question.fit(chosen, learners, **options)
        assert isinstance(results, CateResults)
        results._effects.fit.warn_of_failures()
        return results
