"""`tp.tmle`: the mean outcome under each level of a treatment given at one time, or under rules."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tmlepy.errors import TmlepyError, check_choice, checks_keywords
from tmlepy.estimators.analysis import Analysis
from tmlepy.estimators.catalogue import DEFAULT_ESTIMATORS, KINDS, LINEAR_ADJUSTMENTS, Estimator
from tmlepy.estimators.estimands import Means
from tmlepy.estimators.learning import ANCOVA, OUTCOME, TREATMENT, Learned
from tmlepy.estimators.learning import Model as Nuisance
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits
from tmlepy.estimators.targets import Target
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inputs.designs import CaseControl
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.regimes import Feasible, check_regimes, read_regime, with_tailoring
from tmlepy.inputs.study import Source, Study, read_study
from tmlepy.inputs.subgroups import Subgroups, grouping, read_subgroups
from tmlepy.inputs.treatment import Arms
from tmlepy.inputs.variables import listed, read_variables, variable
from tmlepy.learners.glm import GLM
from tmlepy.models import contrasts
from tmlepy.models.effect import Effect, Slot, split_effect
from tmlepy.results.question import Question

DIFFERENCES = {"all": "ate", "treated": "att", "untreated": "atc"}


@checks_keywords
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
    missing: str = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> PointTreatment:
    """Ask what the mean outcome would be had everyone received each level of a treatment.

    Parameters
    ----------
    formula
        ``"outcome ~ treatment | covariates"``; ``.`` is every other column.
        ``A + B`` is a joint treatment. ``"Y ~ 1 | W"`` asks
        for the mean of an outcome with missing values. A formula is code, and must be trusted.
    data
        A pandas or polars data frame.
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
        `tp.Randomized`, `tp.CaseControl` or `tp.TwoPhase`, or a list of two.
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
    check_choice("population", population, DIFFERENCES)
    if attributable not in (True, False):
        raise TmlepyError(f"attributable must be True or False, not {attributable!r}.")
    outcome, treatment, covariates = split_effect(formula, "Y ~ A | W1 + W2")
    source = Source.of(data, weights, cluster, missing, missing_outcome, design, bounds)
    treatments = listed(treatment, source.names).factors
    if not treatments and (population != "all" or regimes is not None or attributable):
        raise TmlepyError("population, regimes and attributable need a treatment in the formula.")
    variables = read_variables(source.names, outcome, treatments, covariates, source.taken)
    group = None if by is None else variable(by, source.names, "by")
    if group is not None:
        variables = variables.adjusting_for([(grouping(group, source.table),)], modifiers=True)
    if regimes is None:
        study = read_study(source, variables, reference)
        return PointTreatment(study, population, group, attributable, None, None)
    regimes = check_regimes(regimes)
    study = read_study(source, with_tailoring(variables, regimes, source.table))
    return PointTreatment(study, population, group, attributable, regimes, reference)


class PointTreatment(Effect):
    """The question that `tp.tmle` asks. Print it to read it, and call `fit` to answer it."""

    def __init__(
        self,
        study: Study,
        population: str,
        by: Factor | None,
        attributable: bool,
        regimes: Mapping[str, Any] | None,
        reference_regime: Any,
    ) -> None:
        super().__init__(study)
        study = self._study
        self._population, self._attributable, self._regimes = population, attributable, regimes
        self._subgroups: Subgroups | None = None if by is None else read_subgroups(by, study)
        self._arms = study.treatment.arms if study.treatment else None
        # What is compared: the treatment's levels, or the regimes.
        self._compared, n_arms = self._arms, study.sample.n_arms
        self._rules = [Target.static(arm) for arm in range(n_arms)]
        if regimes is not None:
            self._compared = Arms("regime", list(regimes), named=True).against(reference_regime)
            self._rules = [read_regime(name, regime, study) for name, regime in regimes.items()]
        if attributable and (compared := self._compared):
            said = compared.chosen or compared.named
            self._unexposed = compared.reference if said else compared.baseline("attributable=True")
            self._rules.append(Target.as_received(study.sample))
        self._among = self._read_population()
        plain = population == "all" and by is None and regimes is None and not attributable
        self._estimators = self._comparators() if plain else (*Effect._estimators, "iptw_ht")
        if not plain and not self._feasible():
            self._check_followed(self._estimand())

    def _comparators(self) -> list[str]:
        """Every estimator of the arms' means that this design allows."""
        design, sample = self._study.source.design.sampling, self._study.sample
        barred = set() if self._trial and self._trial.uniform else set(LINEAR_ADJUSTMENTS)
        if not (isinstance(design, CaseControl) and design.case is None and sample.n_arms > 1):
            barred.add("iptw_rare")
        return [name for name in KINDS if name not in (*barred, "cox")]

    def _default_estimators(self) -> Sequence[str]:
        """A trial's reader looks for the unadjusted comparison first."""
        return ("unadjusted",) * bool(self._trial and self._trial.uniform) + DEFAULT_ESTIMATORS

    def _models(
        self, models: dict[str, Nuisance], estimators: Iterable[Estimator]
    ) -> dict[str, Nuisance]:
        if any(one.name in LINEAR_ADJUSTMENTS for one in estimators):
            return models | {ANCOVA: Learned(GLM(family="gaussian"), self._study.features)}
        return models

    def _slots(self) -> dict[str, Slot | str]:
        slots = super()._slots()
        if self._trial:
            slots[OUTCOME] = Slot([OUTCOME], OUTCOME, self._study, by_variance=True)
        return slots

    def _read_population(self) -> int | None:
        if self._population == "all" or self._arms is None:
            return None
        if len(self._arms.labels) != 2:
            raise TmlepyError(f"population={self._population!r} needs a treatment with two levels.")
        untreated = self._arms.baseline(f"population={self._population!r}", self._regimes is None)
        return 1 - untreated if self._population == "treated" else untreated

    def _feasible(self) -> dict[int, Feasible]:
        regimes = enumerate((self._regimes or {}).values())
        return {number: regime for number, regime in regimes if isinstance(regime, Feasible)}

    def _estimand(self, rules: Sequence[Target] | None = None) -> Means:
        overall = list(rules or self._rules)
        if self._among is not None:
            overall = [replace(rule, among=self._among) for rule in overall]
        members = self._subgroups.members if self._subgroups else ()
        targets = overall + [target.within(rows) for rows in members for target in overall]
        compared = self._compared
        pairs = [
            (start + other, start + compared.reference)
            for start in range(0, len(targets), len(overall))
            if compared
            for other in compared.others
        ]
        return Means(targets, pairs)

    def _settled(self, analysis: Analysis, fits: Fits) -> Analysis:
        if not (feasible := self._feasible()):
            return analysis
        g = analysis.completed(Nuisances(analysis.sample, fits)).fits[TREATMENT].values
        rules = [
            feasible[i].target(r, g) if i in feasible else r for i, r in enumerate(self._rules)
        ]
        estimand = self._estimand(rules)
        self._check_followed(estimand)
        return replace(analysis, estimand=estimand)

    def _check_followed(self, estimand: Means) -> None:
        for label, rows in zip(self._labels(), estimand.followers(self._study.sample), strict=True):
            if not rows.any():
                raise TmlepyError(
                    f"There is no row with {label} and an outcome, so its mean is unknown."
                )

    def _labels(self) -> list[str]:
        """Each mean's rows, in words."""
        compared = self._compared
        labels = (
            [f"{compared.name} = {label}" for label in compared.labels]
            if compared
            else ["the data"]
        )
        labels += ["any treatment"] * self._attributable
        groups = self._subgroups.descriptions if self._subgroups else []
        return labels + [f"{label} and {group}" for group in groups for label in labels]

    def _overall(self) -> list[Parameter]:
        study, compared = self._study, self._compared
        if compared is None or study.treatment is None:
            return [Parameter("mean", {0: 1}, tested=False)]
        allowed = contrasts.scales(study, DIFFERENCES[self._population])
        members = contrasts.means_and_contrasts(compared, allowed)
        if len(study.treatment.parts) == 2 and self._regimes is None:
            members += contrasts.interactions(
                study.treatment.parts[0], study.treatment.parts[1], allowed
            )
        if self._attributable:
            members += contrasts.attributable(
                len(compared.labels), self._unexposed, "risk_ratio" in allowed
            )
        return members

    def _question(self) -> Question:
        overall, compared, subgroups = self._overall(), self._compared, self._subgroups
        more: dict[str, Any] = {
            "among": self._among,
            "reference": compared.reference if compared else 0,
        }
        more["notes"] = notes = []
        if self._feasible():
            notes.append("A rule that depends on the fitted treatment model is taken as given.")
        if self._attributable:
            notes.append(f"par and paf are against {self._labels()[self._unexposed]} for everyone.")
        if subgroups is None:
            return self._ask(self._title(), Parameters(overall), self._labels(), **more)
        members, levels, gaps = contrasts.by_subgroup(overall, len(self._rules), subgroups)
        more |= {"subgroups": (subgroups.name, levels), "modification": gaps}
        return self._ask(self._title(), Parameters(members), self._labels(), **more)

    def _title(self) -> str:
        outcome, arms = self._study.outcome.description, self._arms
        if arms is None or self._compared is None:
            title = f"Mean of {outcome}"
        elif self._regimes is None:
            title = f"Effect of {arms.name} ({arms.comparison}) on {outcome}"
        else:
            title = f"Rules for {arms.name} ({self._compared.comparison}): effect on {outcome}"
        if arms is not None and self._among is not None:
            title += f", among those with {arms.name} = {arms.labels[self._among]}"
        return title + (f", by {self._subgroups.name}" if self._subgroups else "")

    def _estimand_in_words(self) -> str:
        study = self._study
        words = f"the {'risk' if study.sample.binary else 'mean'} of {study.outcome.description}"
        who = "everyone" if self._among is None else f"the {self._population}"
        if self._arms is None:
            words += ", had it been observed in every row"
        elif self._regimes is None:
            words += f" had {who} received each level of {self._arms.name}"
        else:
            words += f" had {who} followed each rule"
        return words + (
            f", overall and within each level of {self._subgroups.name}" if self._subgroups else ""
        )
