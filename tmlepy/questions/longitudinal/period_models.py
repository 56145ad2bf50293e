"""From the ways of writing a model to a learner and its design in each period."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.nuisance import CENSORING, OUTCOME, TREATMENT, Model
from tmlepy.errors import TmlepyError, listing
from tmlepy.inputs.doses import Setting
from tmlepy.inputs.encoding import encode
from tmlepy.inputs.expressions import Factor, capture
from tmlepy.inputs.formula import Term, Terms, main_terms, parse, split_model
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.known import KnownValue, PerPeriod, check_staying, read_known
from tmlepy.inputs.leaks import Covariates
from tmlepy.inputs.models import ONLY_THE_DESIGN, as_model, not_a_covariate, on_own_columns
from tmlepy.learners.glm import GLM
from tmlepy.questions.longitudinal.designs import (
    Formula,
    History,
    PeriodModel,
    Read,
    Source,
    Stepwise,
)
from tmlepy.questions.longitudinal.foresight import check_periods, check_row_order
from tmlepy.questions.longitudinal.mechanism import KINDS
from tmlepy.questions.longitudinal.panel import Regime
from tmlepy.questions.longitudinal.roles import LAG
from tmlepy.questions.longitudinal.timeline import Timeline
from tmlepy.record import record


class Assignment(NamedTuple):
    """Where a column of a formula comes from: a period's treatment, or that `back` periods ago."""

    period: int
    name: str
    back: int


@record
class StepwiseReader:
    """Reads one `kind` of model. Without a formula it sees the `history`.

    With a `reduced` history, a second model sees only that.
    """

    default = None

    timeline: Timeline
    regimes: Sequence[Regime]
    kind: str
    history: History
    pooled: bool = False
    reduced: History | None = None
    # In a trial, each person's chance of the arm that they were given.
    allocation: Floats | None = None
    # For each regime that changes a dose, the columns that it gives.
    doses: Mapping[str, Setting] = field(default_factory=dict)
    # Whether formulas keep their sources, which only the likelihood's estimators need.
    sourced: bool = False
    formulas: dict[tuple[str, int], Formula] = field(default_factory=dict)

    def read(self, given: Any, extras: list[Term]) -> dict[str, Model]:
        role = next((role for role, kind in KINDS.items() if kind == self.kind), OUTCOME)
        models: dict[str, Model] = {role: self._model(given)}
        if self.reduced is not None:
            fewer = replace(self, history=self.reduced, pooled=False)
            models[f"reduced {role}"] = fewer._model("glm")
        return models

    def _model(self, given: Any) -> Stepwise:
        studies = self.timeline.studies
        each = [given] * len(studies)
        if isinstance(given, PerPeriod):
            each = list(given.models)
            if self.kind == TREATMENT and len(each) == sum(bool(s.settings) for s in studies):
                each += ["mean"] * (len(studies) - len(each))
            if self.pooled or len(each) != len(studies):
                raise TmlepyError(
                    f"per_period needs {len(studies)} models here, one for each period, and cannot "
                    "be pooled."
                )
        return Stepwise([self._period(one, period) for period, one in enumerate(each)], self.pooled)

    @property
    def _is_set(self) -> bool:
        """Whether it is also evaluated under the regimes, as a density ratio's classifier is."""
        return self.kind == OUTCOME or (self.kind == TREATMENT and bool(self.doses))

    @property
    def _with_arm(self) -> bool:
        return self._is_set or (self.kind == CENSORING and not self.timeline.panel.lost_first)

    def _period(self, given: Any, period: int) -> PeriodModel:
        encoded, panel = self.timeline.studies[period], self.timeline.panel
        if self.kind == TREATMENT and not encoded.settings:
            return PeriodModel(GLM())
        if self.allocation is not None and not period:
            return PeriodModel(None, known=self.allocation)
        if isinstance(given, KnownValue):
            return self._known(given, period)
        learner = as_model(given)
        if isinstance(learner, GLM):
            if self.kind == OUTCOME and learner.family not in (None, "binomial", "gaussian"):
                raise TmlepyError(
                    "Here the outcome is put on [0, 1], so its family is 'binomial' or 'gaussian'."
                )
            return PeriodModel(learner, [self._design(learner.formula, period)])
        designs = [self._design(None, period)]

        def width(design: History | Formula) -> int:
            if isinstance(design, Formula):
                return design.features.x.shape[1]
            return len(design.columns(panel, period, self._with_arm))

        def add(formula: str) -> int:
            designs.append(self._formula(formula, period))
            return width(designs[-1])

        return PeriodModel(on_own_columns(learner, width(designs[0]), add), designs)

    def _known(self, given: KnownValue, period: int) -> PeriodModel:
        encoded, records = self.timeline.studies[period], self.timeline.records
        if self._is_set:
            raise TmlepyError(ONLY_THE_DESIGN)
        if self.timeline.panel.lost_first and records.roles.final and records.lost[-1].any():
            raise TmlepyError(
                "With censoring before the treatment and missing outcomes after it, fit the "
                "models in place of tp.known."
            )
        values = read_known(given, self.kind, encoded).values
        own = encoded.data.own(np.broadcast_to(values, encoded.data.assigned.shape))
        if self.kind == CENSORING:
            present = records.present[period]
            check_staying(own[records.row[period, present]], ~records.lost[period, present])
        return PeriodModel(None, known=own[records.row[period]])

    def _design(self, formula: str | None, period: int) -> History | Formula:
        if formula is None and not self.pooled:
            return self.history
        return self._formula(formula or self._pooled_terms(), period)

    def _pooled_terms(self) -> str:
        """An intercept for each period, the covariates, and their lags and the treatment's."""
        timeline, window = self.timeline, self.history.window or 0
        names = [*timeline.records.roles.covariates[0].columns, *timeline.treatments(0)]
        lags = [f"lag(`{name}`, {back})" for back in range(1, window + 1) for name in names]
        dot = ["."] * bool(self._with_arm or timeline.studies[0].covariates.terms)
        return "~ " + " + ".join([f"C(`{timeline.records.time}`)", *dot, *lags])

    def _formula(self, formula: str, period: int) -> Formula:
        # A long frame's formula is encoded once, for all periods.
        key = formula, period * (self.timeline.records.time is None)
        if key not in self.formulas:
            own = self._encode(*key)
            if self.timeline.records.time is not None:
                own = replace(own, lags=[int(lag[2] or 1) for lag in LAG.finditer(formula)])
            self.formulas[key] = own
            if (after := self.timeline.after) is not None and self.kind != TREATMENT:
                moved = replace(self, timeline=after)._encode(*key, checked=False)
                self.formulas[key] = replace(own, after=moved)
        return self.formulas[key]

    def _encode(self, formula: str, period: int, checked: bool = True) -> Formula:
        terms, table, arms = self._terms(formula, period)
        features, encoder = encode(terms, table, capture(terms.factors, table.names))
        row, long = self.timeline.records.row, self.timeline.records.time is not None
        if long:
            check_row_order(encoder, table)
        known = {*self.timeline.records.roles.measured(period), *arms, self.timeline.records.time}
        if checked and (beyond := [one for one in terms.factors if known.isdisjoint(one.columns)]):
            alone = Terms(tuple((one,) for one in beyond))
            extra = encode(alone, table, capture(beyond, table.names))
            check_periods(self.timeline, Covariates.of(*extra, table), None if long else period)
        if not self._is_set:
            return Formula(features, row)
        each = (term for block in encoder.blocks for term in block.terms)
        varying = 1 + np.flatnonzero(
            [not arms.keys().isdisjoint(Terms((t,)).columns) for t in each]
        )

        def under(plan: Ints, assigned: Mapping[str, Assignment]) -> Floats:
            columns = {key: self.timeline.assigned(*at, plan) for key, at in assigned.items()}
            return encoder.encode(table.with_columns(columns)).T[varying]

        if self.doses:
            doses = self.timeline.treatments(period)
            tables = {
                (name, 0): (table, table.with_columns({dose: own[dose] for dose in doses}))
                for name, own in self.doses.items()
            }
            lines = {
                k: np.array([encoder.encode(t).T[varying] for t in own])
                for k, own in tables.items()
            }
            return Formula(features, row, varying, lines)
        planned = {
            (regime.name, regime.start): under(regime.plan, arms)[None]
            for regime in self.regimes
            if regime.plan is not None
        }
        if len(planned) == len(self.regimes):
            reads = {k: self._read(k, arms.get(k), period) for k in terms.columns if self.sourced}
            source = Source(encoder, table, reads) if self.sourced else None
            return Formula(features, row, varying, planned, source=source)
        now = {key: at for key, at in arms.items() if at.period == period and not at.back}
        levels = range(self.timeline.panel.n_arms[period])
        branched = np.array([under(np.array(level), now) for level in levels])
        return Formula(features, row, varying, planned, branched)

    def _read(self, key: str, arm: Assignment | None, period: int) -> Read:
        timeline, records = self.timeline, self.timeline.records
        if arm is not None:
            treatment = timeline.studies[arm.period].treatment
            assert treatment is not None
            values = treatment.values[arm.name]
            return Read(values, True, None if records.time else arm.period, arm.back)
        table = timeline.studies[period].rows.table
        if records.time is None:
            first = next((t for t in range(period) if key in records.roles.measured(t)), period)
            return Read(table[key], False, first)
        lag = re.fullmatch(r"lag\((.+), (\d+)\)", key)
        name, back = (lag[1], int(lag[2])) if lag else (key, 0)
        if name not in records.repeated:
            return Read(table[name], False, None, back)
        name = f"lag({name}, 1)"
        after = timeline.after.studies[0].rows.table[name] if timeline.after else None
        return Read(table[name], False, None, back - 1, after)

    def _terms(self, formula: str, period: int) -> tuple[Terms, Frame, dict[str, Assignment]]:
        """A formula's terms, a table with any lags, and the treatments among their columns."""
        timeline, roles = self.timeline, self.timeline.records.roles
        right, table, lags = timeline.with_lags(split_model(formula)[1])
        periods = range(period + self._with_arm)
        arms = {name: Assignment(t, name, 0) for t in periods for name in roles.treated[t]}
        dot = tuple(
            t for encoded in timeline.studies[: period + 1] for t in encoded.covariates.terms
        )
        terms = parse(right, table.names, (*dict.fromkeys(dot), *main_terms(arms)))
        arms |= {
            key: Assignment(0, *lag) for key, lag in lags.items() if lag[0] in roles.treated[0]
        }

        later = set(roles.measured())
        for t, names in enumerate(roles.treated):
            later.update(names, roles.results(t))
        later -= {*arms, *roles.measured(period), timeline.records.time}
        if misplaced := [name for name in terms.columns if name in later]:
            raise TmlepyError(
                f"The {self.kind} model {formula!r} cannot use {listing(misplaced)}, which is not "
                "known by then."
            )
        named = {*lags, *arms, timeline.records.time, *Terms(dot).columns}
        if self.kind == TREATMENT and (others := [n for n in terms.columns if n not in named]):
            raise not_a_covariate(others, self.kind)
        if terms.offsets or not terms.intercept:
            raise TmlepyError(
                f"Here a model's formula needs an intercept and no offset, unlike {formula!r}."
            )

        def as_arms(factor: Factor) -> Factor:
            name = factor.columns[0]
            many = factor.plain and name in arms and len(table.levels(name).levels) > 2
            return Factor.column(name, declared=True) if many and not self.doses else factor

        terms = timeline.studies[0].rows.with_indicators(terms.mapped(as_arms))
        return terms, table, {key: arms[key] for key in terms.columns if key in arms}
