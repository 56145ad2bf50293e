"""`tp.optimal_rule`: learn whom to treat, and estimate what following that rule would bring."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS
from tmlepy.core.intervention import Intervention
from tmlepy.errors import (
    Note,
    TmlepyError,
    check_between,
    check_choice,
    check_count,
    checks_keywords,
    joined,
    listing,
)
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inputs.formula import Terms, main_terms, split
from tmlepy.inputs.modifiers import UNIMPUTED, Modifiers, read_modifiers
from tmlepy.inputs.regimes import OBSERVED, Received
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.surv import read_surv
from tmlepy.inputs.treatment import Arms, Treatment
from tmlepy.questions.base import ONLY_TMLE, Question, abridged
from tmlepy.questions.cate.question import EXAMPLE, arm_means
from tmlepy.questions.cate.results import SIGNS
from tmlepy.questions.longitudinal.question import Longitudinal
from tmlepy.questions.longitudinal.reading import read_records
from tmlepy.questions.longitudinal.timeline import Timeline, read_timeline
from tmlepy.questions.optimal_rule.estimand import Values, ValuesOverTime
from tmlepy.questions.optimal_rule.learning import Learning
from tmlepy.questions.optimal_rule.results import PointRuleResults, RulesOverTimeResults
from tmlepy.questions.optimal_rule.rule import Decision, Goal
from tmlepy.results.labels import Labels
from tmlepy.results.results import Results

# An outcome model that misses whom the rule helps would give g-computation a sure, wrong answer.
ESTIMATORS = ("iptw", "aiptw", "tmle")
EVALUATIONS = ("sequential", "cross-fitted")

COMPARED = {"all": "treating everyone", "none": "treating nobody", OBSERVED: "observed practice"}


@checks_keywords
def optimal_rule(
    formula: str,
    data: Any,
    *,
    better: str | None = None,
    modifiers: Any = None,
    budget: float | None = None,
    depth: int | None = None,
    censored: Sequence[str | None] | None = None,
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: str = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> OptimalRule:
    """Learn which treatment to give each person, and estimate the mean outcome under that rule.

    Parameters
    ----------
    formula
        ``"outcome ~ treatment | covariates"`` or, for decisions in turn, that of a wide frame in
        `tp.longitudinal`: ``"Y ~ A1 + A2 | W | L2"``. Other arguments are those of `tp.tmle`.
    better
        ``"higher"`` or ``"lower"``: which outcomes the rule should bring about. It must be given.
    modifiers
        The covariates that the rule may use, as in ``"age + sex"``; by default all. For several
        decisions, a list with an entry for each.
    budget
        The largest share of people who may be treated.
    depth
        Make the rule a tree that asks at most so many questions of a person, and prints.
    censored
        For several decisions, a list with the column that marks a loss after each, or None.
    reference
        The level that counts as no treatment, where the labels do not say.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nsw = tp.datasets.load("nsw")
    >>> model = tp.optimal_rule("re78 ~ treat | age + educ", nsw, better="higher")
    >>> model.fit("glm").params.index[:4].tolist()
    ['mean[rule]', 'mean[all]', 'mean[none]', 'mean[observed]']
    """
    if better is None:
        raise TmlepyError("Say which outcomes the rule should seek: better='higher' or 'lower'.")
    check_choice("better", better, SIGNS)
    if budget is not None:
        check_between("budget", budget, 0, 1)
    if depth is not None:
        check_count("depth", depth, 1)
    goal = Goal(SIGNS[better], budget, depth)
    source = DataOptions.of(
        data, weights, cluster, missing, missing_outcome, design, bounds, UNIMPUTED
    )
    outcome, parts = split(formula, EXAMPLE)
    if read_surv(outcome, source.names):
        raise TmlepyError(
            "A rule takes no Surv(), and an event that censoring hides is not missing at random. "
            "For who benefits under censoring, use tp.cate."
        )
    if len(parts) > 2:
        if budget is not None or reference is not None:
            raise TmlepyError("budget and reference are for one decision, not for several.")
        records = read_records(formula, source, None, None, None, None, None, censored, None, None)
        ends = [len(records.row) - 1]
        return RulesOverTime(read_timeline(source, records, ends, None, False), modifiers, goal)
    if censored is not None:
        raise TmlepyError("censored is for several decisions. With one, leave the outcome missing.")
    terms = read_modifiers(modifiers, source.names)
    return PointRule(arm_means(formula, source, terms, reference), terms, goal)


class OptimalRule(Question):
    """The question that `tp.optimal_rule` asks. Print it to read it; `fit` answers it."""

    _goal: Goal
    _choices: Sequence[tuple[Treatment, Modifiers]]
    _values: Values | ValuesOverTime

    def fit(  # type: ignore[override]
        self,
        learners: Any = None,
        *,
        effect_model: Any = None,
        evaluation: str = "sequential",
        **options: Any,
    ) -> Results:
        """Learn the rule and estimate its value. It takes the options of `tp.tmle`'s ``fit``.

        Parameters
        ----------
        effect_model
            What learns each arm's benefit from the modifiers, as for `tp.cate`.
        evaluation
            ``"sequential"`` judges each fold by a rule from the folds before it.
            ``"cross-fitted"`` is the CV-TMLE, whose intervals are shorter, and too short when
            few benefit.
        """
        check_choice("evaluation", evaluation, EVALUATIONS)
        decisions = []
        for treatment, modifiers in self._choices:
            arms, (values,) = treatment.arms, treatment.values.values()
            model, new_data = modifiers.model(effect_model, learners)
            decisions.append(Decision(arms, values, model, new_data, modifiers.examples))
        chosen = copy.copy(self)
        learning = Learning(decisions, self._goal, evaluation == "sequential")
        chosen._labels = replace(self._labels, predictor=learning)
        chosen._settle = partial(self._values.settled, learning)
        return super(OptimalRule, chosen).fit(learners, **options)

    def _about(self, labels: Labels, others: Sequence[str]) -> Labels:
        """The rule comes first, and is set against each of the others."""
        names, outcome = ["rule", *others], self._encoded.outcome.description
        members = [Parameter(f"mean[{name}]", {i: 1}, tested=False) for i, name in enumerate(names)]
        members += [Parameter(f"ate[rule vs {k}]", {0: 1, i: -1}) for i, k in enumerate(others, 1)]
        (sign, budget, _), treatments = self._goal, [one.arms.name for one, _ in self._choices]
        aim = f"{'raise' if sign > 0 else 'lower'} {outcome}"
        aim += "" if budget is None else f", treating at most {budget:.0%}"
        read = [*dict.fromkeys(name for _, one in self._choices for name in one.labels)]
        estimand = (
            f"the mean of {outcome} had everyone followed a rule for {' and '.join(treatments)}, "
            f"learned from {abridged(read, 8)} on other rows in order to {aim}"
        )
        paper = (
            f"the mean of {outcome} had everyone followed a rule for {joined(treatments)}, learned "
            f"from {joined(labels.words.english.terms(read))} in order to {aim}. We compared it "
            f"with {joined(COMPARED.get(one, f'giving everyone {one}') for one in others)}"
        )
        return replace(
            labels,
            title=f"A learned rule for {' and '.join(treatments)}, to {aim}",
            parameters=Parameters(members),
            means=[f"the regime {name}" for name in names],
            words=labels.words._replace(estimand=Note(estimand, paper)),
            reference=0,
            absent={**labels.absent, **ONLY_TMLE},
            takes_regimes=False,
            curve_names=names * labels.periodic,
        )


def _fixed(arms: Arms) -> Mapping[str, int]:
    """The regimes that give everyone one arm."""
    if len(arms.labels) == 2 and (arms.chosen or arms.untreated is not None):
        return {"all": 1 - arms.control, "none": arms.control}
    return {label: arm for arm, label in enumerate(arms.labels)}


class PointRule(OptimalRule):
    """For one decision."""

    def __init__(self, means: Question, terms: Terms | None, goal: Goal) -> None:
        encoded = means._encoded
        assert encoded.treatment is not None
        if goal.budget is not None:
            encoded.treatment.arms.baseline("A budget")
        self._encoded, self._goal, fixed = encoded, goal, _fixed(encoded.treatment.arms)
        self._choices = [(encoded.treatment, Modifiers(encoded, terms, encoded.covariates))]
        observed = Intervention.as_received(encoded.data)
        # Written as the rule will be, so that it differs by exactly 0 from one that it equals.
        arms, rows = np.eye(encoded.data.n_arms), np.ones(len(encoded.data.y))
        static = (Intervention.of(arms[:, [k]] * rows) for k in fixed.values())
        self._values = Values([observed, *static, observed], [], DEFAULT_ESTIMATORS)
        labels = self._about(means._labels, [*fixed, OBSERVED])
        super().__init__(
            encoded,
            self._values,
            labels,
            means._readers,
            results=PointRuleResults,
            estimators=ESTIMATORS,
        )


class RulesOverTime(OptimalRule, Longitudinal):  # type: ignore[misc]
    """For several decisions."""

    def __init__(self, timeline: Timeline, modifiers: Any, goal: Goal) -> None:
        ends, regimes = [len(timeline.studies) - 1], {OBSERVED: Received.AS_IS}
        Longitudinal.__init__(self, timeline, regimes, None, None, ends, False, None, None)
        studies = [one for one in timeline.studies if one.treatment]
        each = [None] * len(studies) if modifiers is None else modifiers
        if not isinstance(each, list | tuple) or len(each) != len(studies):
            raise TmlepyError(
                f"modifiers needs a list with an entry for each of the {len(studies)} decisions, "
                "such as ['age', 'age + response']."
            )
        self._goal, self._choices = goal, [_choice(timeline, *one) for one in enumerate(each)]
        values = ValuesOverTime(**vars(self._regimes))
        arms = [one.arms for one, _ in self._choices]
        rules: dict[str, list[Floats | None]] = {"rule": [None] * len(arms)}
        for name in (name for name in _fixed(arms[0]) if all(name in _fixed(one) for one in arms)):
            rules[name] = [np.eye(len(one.labels))[:, [_fixed(one)[name]]] for one in arms]
        rules[OBSERVED] = rules["rule"]
        last = timeline.panel.treating[-1]
        asked = (values.regime(name, 0, chances) for name, chances in rules.items())
        followed = [one for one in asked if one.followed[last].any()]
        self._values = self._regimes = values.asking(followed)
        self._labels = self._about(self._labels, [one.name for one in followed[1:]])
        self._results, self._estimators = RulesOverTimeResults, ESTIMATORS

    _statement = Question._statement

    def _about_data(self) -> Any:
        yield f"Data: {len(self._records.ids):,} people."

    def fit(self, learners: Any = None, **options: Any) -> Results:  # type: ignore[override]
        if given := options.keys() & {"pooled", "stratify", "reduced"}:
            raise TmlepyError(f"A learned rule takes no {listing(sorted(given))}.")
        return super().fit(learners, **options)


def _choice(timeline: Timeline, period: int, given: Any) -> tuple[Treatment, Modifiers]:
    """A decision may rest on what is known by then, which includes the earlier treatments."""
    study, roles = timeline.studies[period], timeline.records.roles
    if study.treatment is None or study.treatment.parts:
        raise TmlepyError("A rule takes one treatment for each decision.")
    earlier = main_terms(name for names in roles.treated[:period] for name in names)
    measured = (term for one in timeline.studies[: period + 1] for term in one.covariates.terms)
    known = Terms((*dict.fromkeys(measured), *earlier))
    terms = read_modifiers(given, study.source.names)
    if terms and (later := [name for name in terms.columns if name not in known.columns]):
        raise TmlepyError(
            f"The rule for {study.treatment.arms.name!r} cannot use {listing(later)}, which is not "
            "among the formula's covariates by then."
        )
    return study.treatment, Modifiers(study, terms, known)
