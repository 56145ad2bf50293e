"""A formula and a frame, checked and encoded once for every question."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from tmlepy.arrays import Ints
from tmlepy.core.data import Data
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import Note, TmlepyError, count
from tmlepy.inputs.codes import check_codes, check_known
from tmlepy.inputs.columns import extent
from tmlepy.inputs.doses import Setting, as_numbers, on_line, read_doses, received, with_lines
from tmlepy.inputs.encoding import Encoder, Settings, encode
from tmlepy.inputs.english import English
from tmlepy.inputs.evaluation import Context
from tmlepy.inputs.expressions import Factor, capture
from tmlepy.inputs.formula import Terms, columns_of
from tmlepy.inputs.leaks import LEAST_ROWS_TO_OVERLAP, Covariates
from tmlepy.inputs.outcome import Outcome, read_outcome
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.samples import sampled, weighed
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.treatment import Treatment, read_treatment
from tmlepy.inputs.variables import Variables
from tmlepy.learners.features import Features
from tmlepy.record import record

if TYPE_CHECKING:
    from tmlepy.inputs.trials import Trial


@record
class EncodedData:
    """`features` holds the intercept, the covariates and then the treatment's columns."""

    source: DataOptions
    variables: Variables
    context: Context
    rows: Rows
    outcome: Outcome
    treatment: Treatment | None
    features: Features
    encoder: Encoder
    data: Data
    trial: Trial | None = None

    @property
    def covariates(self) -> Terms:
        return self.variables.covariates

    @property
    def settings(self) -> Settings:
        return _settings(self.variables, self.treatment)

    def with_doses(self, settings: Sequence[Setting]) -> EncodedData:
        """Give Q a further line for each of these doses."""
        rows = replace(self.rows, table=with_lines(self.rows.table, settings))
        variables = replace(self.variables, lines=len(settings) + 1)
        return replace(self, rows=rows).recast(variables, leaks=False)

    @property
    def n_covariates(self) -> int:
        return len(self.covariates.columns) - len(self.rows.fills)

    @property
    def baseline(self) -> Features:
        """The design without the treatment, as a view."""
        x, columns = self.features.x, self.features.columns
        width = len(columns.names) - len(columns.varying)
        return Features.fixed(x[:, :width], columns.names[:width], columns.origin[:width])

    @property
    def notes(self) -> list[str]:
        """What was left out or filled in, and how the rows count."""
        notes, weights, cluster = list(self.rows.notes), self.source.weights, self.source.cluster
        if weights is not None:
            paper = f"Observations were weighted by {weights}."
            notes.append(Note(f"Weighted by {weights}.", paper))
        if cluster is not None:
            paper = f"Clusters were defined by {cluster}."
            notes.append(Note(f"The independent unit is {cluster}.", paper))
        return notes

    @property
    def english(self) -> English:
        variables, sampling = self.variables, self.source.design.sampling
        labels = {self.outcome.name, *self.covariates.labels}
        labels |= {one.label for one in variables.factors}
        labels |= {getattr(sampling, "subset", None) or variables.outcome.label}
        return English(frozenset(self.source.names), labels)

    @property
    def effect_notes(self) -> list[str]:
        """Those, with what marking gaps assumes of an effect."""
        assumed = Note(
            "Marking gaps assumes that a value confounds only where it was recorded. If it also "
            "does where it is missing, the estimate is biased; missing='impute' avoids that.",
            "The use of indicators assumes that a covariate confounds only where it was recorded.",
        )
        return self.notes + [assumed] * bool(self.rows.fills and not self.trial)

    @property
    def missing_outcomes(self) -> str:
        missing = len(self.data.observed) - np.count_nonzero(self.data.observed)
        return f"The outcome is missing in {count(missing, 'row')}" if missing else ""

    def check_leaks(self, features: Features, encoder: Encoder) -> None:
        outcome, covariates = self.outcome, Covariates.of(features, encoder, self.rows.table)
        predicts = not any(self.variables.reserved.values())
        if predicts and outcome.observed.sum() < LEAST_ROWS_TO_OVERLAP and self.data.binary:
            covariates = replace(covariates, by_order=False)
        covariates.check(f"outcome {outcome.name!r}", outcome.y, outcome.observed, self.treatment)
        for name in self.variables.doses:
            (dose,) = as_numbers(received([name], self.rows.table))
            everyone = np.ones(len(dose), dtype=bool)
            replace(covariates, by_order=False).check(f"dose {name!r}", dose, everyone, None)

    def recast(self, variables: Variables, leaks: bool = True) -> EncodedData:
        """The same rows and outcome, with the other variables in other parts."""
        known = {*self.variables.factors}
        new = [factor for factor in variables.covariates.factors if factor not in known]
        context = {**capture(new, self.source.names), **self.context}
        sampling = self.data.sampling
        encoded = _encode(self.source, variables, context, self.rows, self.outcome, sampling, None)
        return replace(_without_leaks(encoded) if leaks else encoded, trial=self.trial)


def read_data(source: DataOptions, variables: Variables, reference: Any = None) -> EncodedData:
    outcome, covariates = variables.outcome, variables.covariates
    variables.check(covariates, "a covariate")
    if not variables.treatments and reference is not None:
        raise TmlepyError("reference names a level of the treatment, but the formula has none.")
    others = [*chain(*variables.others.values())]
    context = capture([outcome, *covariates.factors, *variables.treatments, *others], source.names)

    rows = Rows(source.table, flow=source.flow).without_idle(outcome.columns[0], source.weights)
    check_codes([*variables.treatments, *others, *covariates.factors], rows.table)
    check_known([*variables.treatments, *others], rows.table)
    required = [name for names in variables.reserved.values() for name in names]
    required += [*columns_of(chain(*variables.modifiers)), *variables.defining]
    optional = [name for name in covariates.columns if name not in required]
    whole, rows = sampled(source, rows, outcome, [*required, *optional])
    unfilled, rows = rows, rows.handle_missing(required, optional, source.missing, source.imputable)
    # A filled-in baseline must not become part of a change from baseline.
    observed = read_outcome(
        outcome, unfilled if rows.fills else rows, context, source.bounds, variables.censored
    )
    if rows.fills:
        variables = replace(variables, covariates=rows.with_indicators(covariates))
    rows, sampling = weighed(source, whole, rows, observed)
    return _without_leaks(_encode(source, variables, context, rows, observed, sampling, reference))


def _without_leaks(encoded: EncodedData) -> EncodedData:
    low, high = extent(encoded.outcome.y)
    if low < high:
        encoded.check_leaks(encoded.features, encoded.encoder)
    return encoded


def _encode(
    source: DataOptions,
    variables: Variables,
    context: Context,
    rows: Rows,
    outcome: Outcome,
    sampling: Sampling,
    reference: Any,
) -> EncodedData:
    terms, treatment = variables.covariates, None
    arm: Ints = np.zeros(sampling.n_rows, dtype=np.intp)
    n_arms = 1
    if variables.lines:
        doses = dict(read_doses(variables.treatments, rows.table))
        rows = replace(rows, table=rows.table.with_columns(doses))
        terms = _with_treatments(variables, map(Factor.column, doses))
    elif variables.treatments:
        treatment = read_treatment(
            variables.treatments, rows.table, context, reference, variables.columns_only
        )
        arm, n_arms = treatment.arm, len(treatment.arms.labels)
        treatment.arms.check_observed(arm, outcome.observed)
        rows = replace(rows, table=rows.table.with_columns(treatment.columns))
        terms = _with_treatments(variables, [Factor.column(treatment.arms.name, declared=True)])
    features, encoder = encode(terms, rows.table, context, _settings(variables, treatment))
    data = Data(outcome.y, outcome.observed, arm, n_arms, sampling, outcome.binary, source.bounds)
    return EncodedData(
        source, variables, context, rows, outcome, treatment, features, encoder, data
    )


def _with_treatments(variables: Variables, treatments: Iterable[Factor]) -> Terms:
    own = ((one, *term) for one in treatments for term in ((), *variables.modifiers))
    return Terms((*variables.covariates.terms, *own))


def _settings(variables: Variables, treatment: Treatment | None) -> Settings:
    if treatment is not None:
        return treatment.values
    lines = range(variables.lines)
    return {name: tuple(on_line(name, line) for line in lines) for name in variables.doses}
