"""`tp.tmle`: the mean outcome under each level of a treatment given at one time, or under rules."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.core.analysis import Analysis
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS, KINDS, LINEAR_ADJUSTMENTS, OF_LIKELIHOOD
from tmlepy.core.estimand import Estimand
from tmlepy.core.intervention import Intervention
from tmlepy.core.nuisance import OUTCOME, Fits, Learned, Model
from tmlepy.errors import Note, TmlepyError, checks_keywords, prose, together
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.designs import CaseControl
from tmlepy.inputs.formula import Term
from tmlepy.inputs.models import ModelReader, outcome_reader, usual_readers
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.subgroups import read_by
from tmlepy.inputs.variables import listed, read_variables
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import TRIAL_LIBRARY, SuperLearner
from tmlepy.questions import contrasts
from tmlepy.questions.base import AND_THAT, Question, labelled, split_effect
from tmlepy.questions.compared import DIFFERENCES, Compared, needed_for
from tmlepy.questions.imputation import imputable
from tmlepy.questions.tmle.comparators import ANCOVA
from tmlepy.questions.tmle.elsewhere import ABSENT, Elsewhere, TransportedResults
from tmlepy.questions.tmle.estimand import Means
from tmlepy.questions.tmle.policies import Policies, ShiftResults
from tmlepy.questions.tmle.results import TMLEResults
from tmlepy.questions.tmle.transport import POPULATION
from tmlepy.record import record
from tmlepy.results.labels import Labels


@checks_keywords
@imputable
def tmle(
    formula: str,
    data: Any,
    *,
    reference: Any = None,
    population: Any = "all",
    population_weights: str | None = None,
    by: str | Sequence[str] | None = None,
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
        ``"treated"`` or ``"untreated"`` for the effect in that group, ``"overlap"`` for that in
        people whose treatment was in doubt, or a frame of covariates for that in its rows.
    population_weights
        That frame's column of sampling weights; by default the study's own, if it has that.
    by
        A column or an expression, for the effect within each of its levels; or a list of them.
    regimes
        Named rules to compare in place of the levels, such as
        ``{"never": 0, "if old": "age > 60", "half": 0.5}``. One that reads the treatment changes
        what was received, as ``"dose - 5"`` does, and so does `tp.odds_times`.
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
    if attributable not in (True, False):
        raise TmlepyError(f"attributable must be True or False, not {attributable!r}.")
    outcome, treatment, covariates = split_effect(formula, "Y ~ A | W1 + W2")
    source = DataOptions.of(data, weights, cluster, missing, missing_outcome, design, bounds)
    treatments = listed(treatment, source.names).factors
    if attributable and not treatments:
        raise TmlepyError("attributable needs a treatment in the formula.")
    variables = read_variables(source.names, outcome, treatments, covariates, source.taken)
    group = read_by(by, source.names)
    variables = needed_for(variables, source, group, regimes)
    if not isinstance(population, str):
        if group or regimes is not None or attributable or not treatments:
            raise TmlepyError(
                "A frame as the population takes a treatment's own levels, without by=, regimes= "
                "or attributable=. For a subgroup, give that part of the frame."
            )
        return Comparison.read(source, variables, reference, "all", (), None).in_frame(
            population, population_weights
        )
    if population_weights is not None:
        raise TmlepyError("population_weights is for a frame given as population=.")
    if attributable and population == "overlap":
        raise TmlepyError("attributable compares with the cohort as it was, not with its overlap.")
    asked = Comparison.read(source, variables, reference, population, group, regimes)
    if attributable and asked.moves:
        raise TmlepyError("attributable is for arms. A change of dose is set against 'observed'.")
    if attributable:
        rules = [*asked.rules, Intervention.as_received(asked.encoded.data)]
        asked = replace(asked, rules=rules, attributable=True)
    return asked.question()


@record
class Comparison(Compared):
    """If `attributable`, the last of its rules leaves everyone as they were."""

    attributable: bool = False

    def question(self) -> Question:
        encoded, trial, readers = self.encoded, self.encoded.trial, usual_readers(self.encoded)
        if self.moves:
            groups = self.subgroups.members if self.subgroups else ()
            populations = np.vstack([np.ones(len(encoded.data.y)), *groups])
            estimand = Policies(self.moves, encoded.variables.doses, populations)
            return Question(encoded, estimand, self._labels(), readers, results=ShiftResults)
        if trial:
            readers[OUTCOME] = ByVariance(outcome_reader(encoded))
        return Question(
            encoded,
            self._estimand(self.rules, checked=not (self._plain or self.fitted)),
            self._labels(),
            readers,
            results=TMLEResults,
            # A trial's reader looks for the unadjusted comparison first.
            estimators=("unadjusted",)
            * bool(trial and trial.uniform and not (self.odds or self.population == "overlap"))
            + DEFAULT_ESTIMATORS,
            comparators={ANCOVA: Learned(GLM(family="gaussian"), encoded.features)},
            settle=self._settled if self.fitted else None,
        )

    def in_frame(self, frame: Any, weights: str | None) -> Question:
        other, labels = Elsewhere(frame, self.encoded, weights), self._labels()
        words = labels.words._replace(
            estimand=Note(
                labels.words.estimand.replace("had everyone", "had the other population"),
                prose(labels.words.estimand).replace("had everyone", "had the target population"),
            ),
            assumptions=together(
                labels.words.assumptions,
                AND_THAT,
                "the covariates hold everything that changes the outcome and differs between the "
                "study and that population, in which every kind of person is one that the "
                "study has",
            ),
        )
        labels = replace(
            labels,
            title=f"{labels.title}, in another population",
            words=words,
            notes=[*other.notes, *labels.notes],
            absent=ABSENT,
            takes_regimes=False,
            harmless=[POPULATION],
            cohort=other.below(labels.cohort),
        )
        readers = usual_readers(self.encoded) | other.readers()
        return Question(self.encoded, other.estimand(), labels, readers, results=TransportedResults)

    @property
    def _plain(self) -> bool:
        return self.population == "all" and not (
            self.subgroups or self.of_regimes or self.attributable
        )

    def _estimators(self) -> list[str]:
        """Every estimator that this question and design allow."""
        if self.population == "overlap":
            return [*DEFAULT_ESTIMATORS]
        if not self._plain:
            return [*Estimand.estimators, "iptw_ht", "sdr"]
        design, trial = self.encoded.source.design.sampling, self.encoded.trial
        barred = {"cox", *OF_LIKELIHOOD, *(() if trial and trial.uniform else LINEAR_ADJUSTMENTS)}
        if not (isinstance(design, CaseControl) and design.case is None and self.arms):
            barred.add("iptw_rare")
        return [name for name in KINDS if name not in barred]

    def _estimand(self, rules: Sequence[Intervention], checked: bool) -> Means:
        overall = self.in_population(rules)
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
        return self._estimand(self.settled(analysis, fits), checked=True)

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
        if compared is None:
            return [Parameter("mean", {0: 1}, tested=False)], []
        allowed, notes = contrasts.scales(self.encoded, DIFFERENCES[self.population]), self.notes
        members = contrasts.means_and_contrasts(compared, allowed)
        if treatment and len(treatment.parts) == 2 and not self.of_regimes:
            members += contrasts.interactions(treatment.parts[0], treatment.parts[1], allowed)
        if self.attributable:
            said = compared.chosen or compared.named
            unexposed = compared.reference if said else compared.baseline("attributable=True")
            members += contrasts.attributable(
                len(compared.labels), unexposed, "risk_ratio" in allowed
            )
            notes.append(
                Note(
                    f"par and paf are against {self._means()[unexposed]} for everyone.",
                    "The population attributable risk compared the outcome as observed with that "
                    f"with {compared.name} set to {compared.labels[unexposed]}.",
                )
            )
        return members, notes

    def _labels(self) -> Labels:
        encoded, compared, among = self.encoded, self.compared, self.among
        outcome = encoded.outcome.description
        words = f"the {'risk' if encoded.data.binary else 'mean'} of {outcome}"
        if compared is None:
            title, words = f"Mean of {outcome}", f"{words}, had it been observed in every row"
        else:
            title, words = self.title(outcome), f"{words} had {self.intervention}"
        parameters, notes = self._parameters()
        paper = self.in_paper(words)
        more: dict[str, Any] = {"among": among, "reference": compared.reference if compared else 0}
        more |= self.labels | {
            "assumptions": self.assumptions,
            "in_overlap": self.population == "overlap",
        }
        if (subgroups := self.subgroups) is not None:
            title += f", by {subgroups.name}"
            words += f", overall and within each level of {subgroups.name}"
            parameters, levels, gaps = contrasts.by_subgroup(parameters, len(self.rules), subgroups)
            more |= {"subgroups": levels, "modification": gaps}
        return labelled(
            encoded, title, Note(words, paper), parameters, self._means(), notes=notes, **more
        )


@record
class ByVariance:
    """In a trial, a list of learners for the outcome is weighed by the variance of the effect."""

    reader: ModelReader
    default = None

    def read(self, given: Any, extras: list[Term]) -> dict[str, Model]:
        if given is None or isinstance(given, list | tuple | Mapping):
            given = SuperLearner(TRIAL_LIBRARY if given is None else given, loss="variance")
        return self.reader.read(given, extras)
