"""The data over time, with the tables on which each period's formulas and rules are read."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.fitting import fit_glm
from tmlepy.core.nuisance import TREATMENT, Known, Learned, usual_nuisances
from tmlepy.errors import Note, TmlepyError
from tmlepy.inputs.cohort import Cohort
from tmlepy.inputs.columns import Column, Levels
from tmlepy.inputs.doses import as_numbers, from_numbers, received
from tmlepy.inputs.encoded import EncodedData, read_data
from tmlepy.inputs.expressions import Factor, unquote
from tmlepy.inputs.formula import Terms
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.measured import Measured
from tmlepy.inputs.outcome import Outcome
from tmlepy.inputs.rows import Rows, fill
from tmlepy.inputs.samples import Whole, weighed
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.trials import read_trial
from tmlepy.inputs.variables import Variables
from tmlepy.learners.glm import GLM
from tmlepy.questions.longitudinal.completion import settle
from tmlepy.questions.longitudinal.layout import read_panel, read_steps
from tmlepy.questions.longitudinal.panel import Panel
from tmlepy.questions.longitudinal.records import Records, persons
from tmlepy.questions.longitudinal.roles import LAG, check_lags, with_baselines
from tmlepy.record import record

# A study needs an outcome, and a period's has none of its own.
ROW = "(row)"


@record
class Timeline:
    """`people` has a row for each person, and `studies` each period's treatment and covariates."""

    records: Records
    people: EncodedData
    studies: Sequence[EncodedData]
    panel: Panel
    bounds: tuple[float, float]
    # The same once a visit's outcome is known, where people leave after seeing it.
    after: Timeline | None = None

    def described(self, cohort: Cohort) -> Cohort:
        """The cohort of the `people`, with their follow-up."""
        records, first = self.records, self.studies[0]
        ends = {
            "Had the event": records.event,
            "Had a competing event": records.competed,
            "Died": records.died,
            "Censored": records.censored,
        }
        fates = {name: flags.any(axis=0) for name, flags in ends.items() if flags.any()}
        return replace(
            cohort,
            exposures=Measured(self.people.rows.table, first.variables.treatments),
            arms=first.treatment.arms if first.treatment else None,
            arm=np.where(records.treated[0], self.panel.arm[0], -1),
            flow=records.rows.flow,
            fates=fates | {"Followed to the end": ~np.any([*ends.values()], axis=(0, 1))},
            periods=[*map(self._measured, range(len(records.row)))],
            long=records.time is not None,
            followed_up=not records.roles.final or bool(records.repeated),
        )

    def _measured(self, period: int) -> tuple[Measured, Measured]:
        """A period's covariates and its treatment."""
        own, rows = self.studies[period], self.records.row[period]
        given = [Factor.column(name, own.data.n_arms > 2) for name in self.treatments(period)]
        covariates = Measured(own.rows.table, own.covariates.factors, rows)
        return covariates, replace(covariates, factors=given)

    def with_lags(self, text: str) -> tuple[str, Frame, dict[str, tuple[str, int]]]:
        """Make each lag(x, k) a column. Before period one, nobody is treated."""
        records, encoded = self.records, self.studies[0]
        table, lags = encoded.rows.table, {}

        def as_column(match: re.Match[str]) -> str:
            if records.time is None:
                raise TmlepyError(
                    "lag() is for a long frame. In a wide one, name the earlier column."
                )
            name, back = unquote(match[1]) if "`" in match[1] else match[1], int(match[2] or 1)
            if not back:
                raise TmlepyError(
                    f"{match[0]} is the present. Write {match[1]}, or go back a period."
                )
            lags[written := f"lag({name}, {back})"] = table.find(name, "lag"), back
            return f"`{written}`"

        check_lags(text)
        text = LAG.sub(as_column, with_baselines(text))
        for written, (name, back) in lags.items():
            if name in encoded.variables.doses:
                column = self._earlier_dose(name, back)
            elif name in self.treatments(0):
                column = self.assigned(0, name, back, self.panel.arm)
            elif name not in records.roles.results(0):
                column = records.earlier(table, name, back, first=True)
            elif f"lag({name}, 1)" in encoded.covariates.columns:
                column = records.earlier(table, f"lag({name}, 1)", back - 1, first=True)
            else:
                raise TmlepyError(f"{name!r} has no earlier values among those still followed.")
            table = table.with_columns({written: column})
        return text, table, lags

    def _earlier_dose(self, name: str, back: int) -> Floats | Levels:
        """Before the start it is 0, or the first level."""
        records, table = self.records, self.studies[0].rows.table
        lines = as_numbers({name: records.earlier(table, name, back, first=True)})
        lines[:, records.row[:back][records.present[:back]]] = 0
        return from_numbers(lines, received([name], table))[name]

    def check_start(self, lags: Mapping[str, tuple[str, int]]) -> None:
        """A rule that reads the last treatment needs the level that came before any."""
        treatment = self.studies[0].treatment
        for name, _ in lags.values():
            if treatment and name in self.treatments(0):
                treatment.arms.baseline(f"lag({name}) in the first period", by_reference=False)

    def treatments(self, period: int) -> list[str]:
        return self.records.roles.treated[period]

    def assigned(self, period: int, name: str, back: int, arms: Ints) -> Floats | Levels:
        """A treatment's column, `back` periods ago, under these (periods, people) arms."""
        treatment, records = self.studies[period].treatment, self.records
        assert treatment is not None
        arms = np.broadcast_to(arms, records.row.shape)
        if records.time is None:
            return treatment.values[name][arms[period]]
        padded = np.pad(arms, ((back, 0), (0, 0)), constant_values=treatment.arms.untreated or 0)
        return treatment.values[name][padded[: len(arms)][records.present]]


def read_timeline(
    source: DataOptions, records: Records, asked: Sequence[int], worst: float | None, dosed: bool
) -> Timeline:
    records, whole, outcome, y = settle(source, records, asked, worst)
    studies = _studies(source, records, dosed)
    low, high = source.bounds or (outcome.low, outcome.high)
    steps = [*read_steps(records, (y - low) / (high - low))]
    later = None
    if records.repeated and not all(step.treats for step in steps):
        later = [_after_outcome(records, studies[0])] * len(studies)
    panel = read_panel(records, studies, steps, later)
    people = _people(source, records, studies[0], outcome, whole)
    timeline = Timeline(records, people, studies, panel, (low, high))
    return replace(timeline, after=replace(timeline, studies=later)) if later else timeline


def _after_outcome(records: Records, study: EncodedData) -> EncodedData:
    """The study in which the last outcome is the visit's own, so that leaving may depend on it."""
    table, fills, columns = study.rows.table, study.rows.fills, {}
    for name in records.repeated:
        lag, own = f"lag({name}, 1)", np.arange(len(table))
        gaps = table.missing(name)
        columns[lag] = (
            table[name] if lag in fills else table[name][np.where(gaps, gaps.argmin(), own)]
        )
    table = fill(table.with_columns(columns), {lag: fills[lag] for lag in columns if lag in fills})
    features = replace(study.features, x=study.encoder.encode(table))
    return replace(study, rows=replace(study.rows, table=table), features=features)


def _studies(source: DataOptions, records: Records, dosed: bool) -> list[EncodedData]:
    """Each period's treatment and covariates. A long frame's periods share one study."""
    roles = records.roles
    table = records.rows.table.with_columns({ROW: np.ones(len(records.rows.table))})
    table = table.with_columns(_stand_ins(records))
    bare = DataOptions(table, None, None, source.missing, "model", None)
    variables = Variables(Factor.column(ROW), [], roles.covariates[0], lines=int(dosed))
    variables = replace(variables, censored=True, columns_only=True)
    if records.time is not None:
        encoded = read_data(bare, replace(variables, treatments=roles.treatments[0]))
        return [encoded] * len(records.row)
    # Gaps are dealt with once, for the columns of all periods.
    everything = Terms(tuple(dict.fromkeys(term for own in roles.covariates for term in own.terms)))
    others = {"treatment": [factor for own in roles.treatments for factor in own]}
    whole = read_data(bare, replace(variables, covariates=everything, others=others))
    periods = zip(roles.treatments, map(whole.rows.with_indicators, roles.covariates), strict=True)
    return [
        whole.recast(replace(variables, treatments=own, covariates=terms), leaks=False)
        for own, terms in periods
    ]


def _stand_ins(records: Records) -> dict[str, Column]:
    """Cells that are never read take any value that is, so that they are not gaps."""
    roles, table, treated = records.roles, records.rows.table, records.treated
    if treated.all():
        return {}
    needed: dict[str, Flags] = defaultdict(lambda: np.zeros(len(table), dtype=bool))
    for period, row in enumerate(records.row):
        for name in roles.covariates[period].columns:
            needed[name][row[records.present[period]]] = True
        for name in roles.treated[period]:
            needed[name][row[treated[period]]] = True
    columns = {}
    for name, rows in needed.items():
        if not rows.all():
            usable = (rows & ~table.missing(name)).argmax()
            column = table[name][np.where(rows, np.arange(len(rows)), usable)]
            columns[name] = column.used() if isinstance(column, Levels) else column
    return columns


def _people(
    source: DataOptions, records: Records, first: EncodedData, outcome: Outcome, whole: Whole
) -> EncodedData:
    notes = [*records.rows.notes, *first.rows.notes]
    if lost := int(records.censored.any(axis=0).sum()):
        notes.append(
            Note(
                f"{persons(lost)} censored or without an outcome, taken to be so at random given "
                "their past.",
                f"Follow-up was incomplete for {persons(lost)}, and this was assumed to be at "
                "random given their past.",
            )
        )
    rows = Rows(first.rows.table.select(records.row[0]), tuple(notes), first.rows.fills)
    rows, sampling = weighed(source, whole, rows, outcome)
    everyone = replace(outcome, observed=np.ones(len(outcome.y), dtype=bool))
    data = replace(first.data, sampling=sampling)
    encoded = replace(first, source=source, rows=rows, outcome=everyone, data=data)
    if source.design.trial:
        encoded = read_trial(encoded.recast(first.variables, leaks=False))
    return encoded.recast(replace(first.variables, treatments=[]), leaks=False)


def allocation(timeline: Timeline) -> Floats | None:
    """In a trial, each person's chance of their first arm."""
    if (trial := timeline.people.trial) is None:
        return None
    panel, model = timeline.panel, trial.allocation
    data = replace(timeline.people.data, arm=panel.arm[0], n_arms=panel.n_arms[0])
    if isinstance(model, Learned):
        model = Known(
            fit_glm(usual_nuisances(data)[TREATMENT], GLM(), model.features, data.sampling).values
        )
    return data.own(np.broadcast_to(model.values, data.assigned.shape))
