"""The data over time, with the tables on which each period's formulas and rules are read."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError
from tmlepy.estimators.longitudinal.panel import Panel
from tmlepy.inputs.columns import Column, Levels
from tmlepy.inputs.expressions import Factor, unquote
from tmlepy.inputs.formula import Terms
from tmlepy.inputs.longitudinal.arrangement import build_panel
from tmlepy.inputs.longitudinal.completion import settle
from tmlepy.inputs.longitudinal.records import Records, persons
from tmlepy.inputs.longitudinal.roles import LAG
from tmlepy.inputs.outcome import Outcome
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.study import Source, Study, read_study
from tmlepy.inputs.table import Table
from tmlepy.inputs.variables import Variables
from tmlepy.record import record

# A study needs an outcome, and a period's has none of its own.
ROW = "(row)"


@record
class Timeline:
    """`people` has a row for each person, and `studies` each period's treatment and covariates."""

    records: Records
    people: Study
    studies: Sequence[Study]
    panel: Panel
    scale: tuple[float, float]

    def with_lags(self, text: str) -> tuple[str, Table, dict[str, tuple[str, int]]]:
        """Make each lag(x, k) a column. Before period one, nobody is treated."""
        records, study = self.records, self.studies[0]
        table, lags = study.rows.table, {}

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

        text = LAG.sub(as_column, text)
        for written, (name, back) in lags.items():
            if name in self.treatments(0):
                column = self.assigned(0, name, back, self.panel.arm)
            elif name not in records.roles.results(0):
                column = records.earlier(table, name, back, first=True)
            elif f"lag({name}, 1)" in study.covariates.columns:
                column = records.earlier(table, f"lag({name}, 1)", back - 1, first=True)
            else:
                raise TmlepyError(f"{name!r} has no earlier values among those still followed.")
            table = table.with_columns({written: column})
        return text, table, lags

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


def read_timeline(source: Source, records: Records) -> Timeline:
    records, outcome = settle(source, records)
    studies = _studies(source, records)
    low, high = source.bounds or (outcome.low, outcome.high)
    panel = build_panel(records, studies, (outcome.y - low) / (high - low))
    people = _people(source, records, studies[0], outcome)
    return Timeline(records, people, studies, panel, (low, high - low))


def _studies(source: Source, records: Records) -> list[Study]:
    """Each period's treatment and covariates. A long frame's periods share one study."""
    roles = records.roles
    table = records.rows.table.with_columns({ROW: np.ones(len(records.rows.table))})
    bare = Source(
        table.with_columns(_stand_ins(records)), None, None, source.missing, "model", None
    )
    variables = Variables(
        Factor.column(ROW), [], roles.covariates[0], censored=True, columns_only=True
    )
    if records.time is not None:
        study = read_study(bare, replace(variables, treatments=roles.treatments[0]))
        return [study] * len(records.row)
    # Gaps are dealt with once, for the columns of all periods.
    everything = Terms(tuple(dict.fromkeys(term for own in roles.covariates for term in own.terms)))
    others = {"treatment": [factor for own in roles.treatments for factor in own]}
    whole = read_study(bare, replace(variables, covariates=everything, others=others))
    periods = zip(roles.treatments, map(whole.rows.with_indicators, roles.covariates), strict=True)
    return [
        whole.recast(replace(variables, treatments=own, covariates=terms), leaks=False)
        for own, terms in periods
    ]


def _stand_ins(records: Records) -> dict[str, Column]:
    """Cells that are never read take any value that is, so that they are not gaps."""
    roles, table = records.roles, records.rows.table
    treated = records.present & ~(records.lost & records.lost_first)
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


def _people(source: Source, records: Records, first: Study, outcome: Outcome) -> Study:
    notes = [*records.rows.notes, *first.rows.notes]
    if lost := int((records.lost | records.left).any(axis=0).sum()):
        notes.append(
            f"{persons(lost)} censored or without an outcome, taken to be so at random given their "
            "past."
        )
    rows = Rows(first.rows.table.select(records.row[0]), tuple(notes), first.rows.fills)
    sample = replace(first.sample, sampling=rows.sampling(source.weights, source.cluster))
    everyone = replace(outcome, observed=np.ones(len(outcome.y), dtype=bool))
    study = replace(first, source=source, rows=rows, outcome=everyone, sample=sample)
    return study.recast(replace(first.variables, treatments=[]), leaks=False)
