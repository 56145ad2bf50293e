"""`tp.tmle`: the mean outcome under each level of a treatment given at one time, or under rules."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS, KINDS, LINEAR_ADJUSTMENTS
from tmlepy.core.estimand import Estimand
from tmlepy.core.intervention import Intervention
from tmlepy.core.nuisance import OUTCOME, Fits, Learned, Model
from tmlepy.errors import TmlepyError, check_choice, checks_keywords
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.designs import CaseControl
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.formula import Term
from tmlepy.inputs.models import ModelReader, outcome_reader, usual_readers
from tmlepy.inputs.regimes import Feasible, check_regimes, read_regime, with_tailoring
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.subgroups import Subgroups, grouping, read_subgroups
from tmlepy.inputs.treatment import Arms
from tmlepy.inputs.variables import listed, read_variables, variable
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import TRIAL_LIBRARY, SuperLearner
from tmlepy.questions import contrasts
from tmlepy.questions.base import Question, labelled, read, split_effect
from tmlepy.questions.imputation import imputable
from tmlepy.questions.tmle.comparators import ANCOVA
from tmlepy.questions.tmle.estimand import Means
from tmlepy.questions.tmle.results import TMLEResults
from tmlepy.record import record
from tmlepy.results.labels import Labels

DIFFERENCES = {"all": "ate", "treated": "att", "untreated": "atc"}


@checks_keywords
@imputable
def tmle(
    formula: str,
    data: Any,
    *,
    reference: Any = None,
    population: str = "all",
    by: str | None = None,
    regimes: Mapping[str, Any] | None = None,
    attributable: bool = False,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: Any = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> Question:
    """Ask what the mean outcome would be had everyone received each level of a treatment.

    Parameters
    ----------
    formula
        ``"outcome ~ treatment | covariates"``; ``.`` is every other column.
        ``A + B`` is a joint treatment. ``"Y ~ 1 | W"`` asks
        for the mean of an outcome with missing values. A formula is code, and must be trusted.
    data
        A pandas or polars data frame, or `tp.Imputed`.
    reference
        The level or regime that the others are compared with; by default the first.
    population
        ``"treated"`` or ``"untreated"`` for the effect in that group.
    by
        A column or an expression, for the effect within each of its levels.
    regimes
        Named rules to compare in place of the levels, such as
        ``{"never": 0, "if old": "age > 60", "half": 0.5}``.
    attributable
        Add the population attributable risk and fraction.
    weights, cluster
        The columns that hold sampling weights and name the independent unit.
    design
        `tp.Randomized`, `tp.CaseControl`, `tp.TwoPhase` or `tp.Survey`, or a list of two.
    missing
        For a missing treatment or covariate: ``"raise"``, ``"impute"`` or `tp.Impute`, ``"drop"``
        or, for covariates, ``"indicator"``.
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
    check_choice("population", population, DIFFERENCES)
    if attributable not in (True, False):
        raise TmlepyError(f"attributable must be True or False, not {attributable!r}.")
    outcome, treatment, covariates = split_effect(formula, "Y ~ A | W1 + W2")
    source = DataOptions.of(data, weights, cluster, missing, missing_outcome, design, bounds)
    treatments = listed(treatment, source.names).factors
    if not treatments and (population != "all" or regimes is not None or attributable):
        raise TmlepyError("population, regimes and attributable need a treatment in the formula.")
    variables = read_variables(source.names, outcome, treatments, covariates, source.taken)
    group = None if by is None else variable(by, source.names, "by")
    if group is not None:
        variables = variables.adjusting_for([(grouping(group, source.table),)], modifiers=True)
    if regimes is None:
        encoded = read(source, variables, reference)
        compared = encoded.treatment.arms if encoded.treatment else None
        rules = [Intervention.static(arm) for arm in range(encoded.data.n_arms)]
    else:
        regimes = check_regimes(regimes)
        encoded = read(source, with_tailoring(variables, regimes, source.table))
        compared = Arms("regime", list(regimes), named=True).against(reference)
        rules = [read_regime(name, regime, encoded) for name, regime in regimes.items()]
    rules += [Intervention.as_received(encoded.data)] * attributable
    feasible = {
        i: one for i, one in enumerate((regimes or {}).values()) if isinstance(one, Feasible)
    }
    subgroups = None if group is None else read_subgroups(group, encoded)
    return Comparison(
        encoded, compared, rules, feasible, population, subgroups, attributable
    ).question()


@record
class Comparison:
    """What is `compared`: the treatment's levels or some regimes, each with one of the `rules`."""

    encoded: EncodedData
    compared: Arms | None
    rules: Sequence[Intervention]
    feasible: Mapping[int, Feasible]
    population: str
    subgroups: Subgroups | None
    attributable: bool

    def question(self) -> Question:
        encoded, trial, readers = self.encoded, self.encoded.trial, usual_readers(self.encoded)
        if trial:
            readers[OUTCOME] = ByVariance(outcome_reader(encoded))
        return Question(
            encoded,
            self._estimand(self.rules, checked=not (self._plain or self.feasible)),
            self._labels(),
            readers,
            results=TMLEResults,
            # A trial's reader looks for the unadjusted comparison first.
            estimators=("unadjusted",) * bool(trial and trial.uniform) + DEFAULT_ESTIMATORS,
            comparators={ANCOVA: Learned(GLM(family="gaussian"), encoded.features)},
            settle=self._settled if self.feasible else None,
        )

    @property
    def _arms(self) -> Arms | None:
        return self.encoded.treatment.arms if self.encoded.treatment else None

    @property
    def _of_regimes(self) -> bool:
        return self.compared is not self._arms

    @property
    def _plain(self) -> bool:
        return self.population == "all" and not (
            self.subgroups or self._of_regimes or self.attributable
        )

    @property
    def _among(self) -> int | None:
        if self.population == "all" or self._arms is None:
            return None
        if len(self._arms.labels) != 2:
            raise TmlepyError(f"population={self.population!r} needs a treatment with two levels.")
        untreated = self._arms.baseline(f"population={self.population!r}", not self._of_regimes)
        return 1 - untreated if self.population == "treated" else untreated

    def _estimators(self) -> list[str]:
        """Every estimator that this question and design allow."""
        if not self._plain:
            return [*Estimand.estimators, "iptw_ht"]
        design, trial = self.encoded.source.design.sampling, self.encoded.trial
        barred = {"cox", *(() if trial and trial.uniform else LINEAR_ADJUSTMENTS)}
        if not (isinstance(design, CaseControl) and design.case is None and self._arms):
            barred.add("iptw_rare")
        return [name for name in KINDS if name not in barred]

    def _estimand(self, rules: Sequence[Intervention], checked: bool) -> Means:
        overall = (
            rules if self._among is None else [replace(one, among=self._among) for one in rules]
        )
        members, compared = self.subgroups.members if self.subgroups else (), self.compared
        interventions = [*overall, *(one.within(rows) for rows in members for one in overall)]
        pairs = [
            (start + other, start + compared.reference)
            for start in range(0, len(interventions), len(overall))
            if compared
            for other in compared.others
        ]
        for label, one in zip(self._means(), interventions, strict=True) if checked else ():
            if not one.followers(self.encoded.data).any():
                raise TmlepyError(
                    f"There is no row with {label} and an outcome, so its mean is unknown."
                )
        return Means(interventions, pairs, self._estimators())

    def _settled(self, analysis: Analysis, fits: Fits) -> Means:
        g = analysis.completed(BoundedFits(analysis.data, fits)).propensity
        rules = [
            self.feasible[i].target(r, g) if i in self.feasible else r
            for i, r in enumerate(self.rules)
        ]
        return self._estimand(rules, checked=True)

    def _means(self) -> list[str]:
        """Each mean's rows, in words."""
        compared = self.compared
        labels = (
            [f"{compared.name} = {label}" for label in compared.labels]
            if compared
            else ["the data"]
        )
        labels += ["any treatment"] * self.attributable
        groups = self.subgroups.descriptions if self.subgroups else []
        return labels + [f"{label} and {group}" for group in groups for label in labels]

    def _parameters(self) -> tuple[list[Parameter], list[str]]:
        """Those for everyone, and any notes on them."""
        compared, treatment = self.compared, self.encoded.treatment
        if compared is None or treatment is None:
            return [Parameter("mean", {0: 1}, tested=False)], []
        allowed, notes = contrasts.scales(self.encoded, DIFFERENCES[self.population]), []
        members = contrasts.means_and_contrasts(compared, allowed)
        if len(treatment.parts) == 2 and not self._of_regimes:
            members += contrasts.interactions(treatment.parts[0], treatment.parts[1], allowed)
        if self.feasible:
            notes.append("A rule that depends on the fitted treatment model is taken as given.")
        if self.attributable:
            said = compared.chosen or compared.named
            unexposed = compared.reference if said else compared.baseline("attributable=True")
            members += contrasts.attributable(
                len(compared.labels), unexposed, "risk_ratio" in allowed
            )
            notes.append(f"par and paf are against {self._means()[unexposed]} for everyone.")
        return members, notes

    def _labels(self) -> Labels:
        encoded, arms, compared, among = self.encoded, self._arms, self.compared, self._among
        outcome, who = (
            encoded.outcome.description,
            "everyone" if among is None else f"the {self.population}",
        )
        words = f"the {'risk' if encoded.data.binary else 'mean'} of {outcome}"
        if arms is None or compared is None:
            title, words = f"Mean of {outcome}", f"{words}, had it been observed in every row"
        elif self._of_regimes:
            title = f"Rules for {arms.name} ({compared.comparison}): effect on {outcome}"
            words += f" had {who} followed each rule"
        else:
            title = f"Effect of {arms.name} ({arms.comparison}) on {outcome}"
            words += f" had {who} received each level of {arms.name}"
        if arms is not None and among is not None:
            title += f", among those with {arms.name} = {arms.labels[among]}"
        parameters, notes = self._parameters()
        more: dict[str, Any] = {"among": among, "reference": compared.reference if compared else 0}
        if (subgroups := self.subgroups) is not None:
            title += f", by {subgroups.name}"
            words += f", overall and within each level of {subgroups.name}"
            parameters, levels, gaps = contrasts.by_subgroup(parameters, len(self.rules), subgroups)
            more |= {"subgroups": (subgroups.name, levels), "modification": gaps}
        return labelled(encoded, title, words, parameters, self._means(), notes=notes, **more)


@record
class ByVariance:
    """In a trial, a list of learners for the outcome is weighed by the variance of the effect."""

    reader: ModelReader
    default = None

    def read(self, given: Any, extras: list[Term]) -> dict[str, Model]:
        if given is None or isinstance(given, list | tuple | Mapping):
            given = SuperLearner(TRIAL_LIBRARY if given is None else given, loss="variance")
        return self.reader.read(given, extras)
