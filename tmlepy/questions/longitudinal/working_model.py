"""The design of a working model over regimes, times and starting periods."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.working_model import Cells, Projection
from tmlepy.errors import TmlepyError, listing
from tmlepy.inputs.columns import Levels, not_dates
from tmlepy.inputs.encoding import Encoder, check_distinct, encode
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import capture, expression
from tmlepy.inputs.formula import Terms, split_model
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.regimes import WorkingModel
from tmlepy.inputs.variables import listed
from tmlepy.learners.families import BINOMIAL, GAUSSIAN
from tmlepy.questions.longitudinal.estimand import Course
from tmlepy.questions.longitudinal.panel import Regime
from tmlepy.questions.longitudinal.timeline import Timeline


class Summary(NamedTuple):
    """A working model with its courses and its terms' names, encoder and order of columns."""

    projection: Projection
    courses: list[Course]
    names: list[str]
    encoder: Encoder
    order: list[int]


def read_working_model(
    model: WorkingModel,
    timeline: Timeline,
    keys: Sequence[Any],
    regimes: Sequence[Regime],
    ends: Sequence[int],
) -> Summary:
    """`regimes` has each of the user's `keys` at each start."""
    starts = dict.fromkeys(regime.start for regime in regimes)
    spans = [(start, end) for start in starts for end in ends if end >= start]
    terms, grid = _grid(model, timeline, _describe(model, timeline, keys, spans, regimes), spans)
    features, encoder = encode(terms, grid, capture(terms.factors, grid.names))
    x, names = encoder.as_written(features.x, terms)
    check_distinct(x, names)
    designs, cells, courses = x.T.reshape(len(names), len(spans), len(keys), -1), [], []
    for place, (start, end) in enumerate(spans):
        numbers = [number for number, regime in enumerate(regimes) if regime.start == start]
        h = _projection_weights(model, timeline, [regimes[number] for number in numbers], end)
        cells.append(Cells(designs[:, place], h, follow=model.hazard and end > start))
        courses.append(Course(numbers, start, end))
    family = BINOMIAL if timeline.people.data.binary else GAUSSIAN
    return Summary(Projection(cells, family), courses, names, encoder, encoder.in_order_of(terms))


def _grid(
    model: WorkingModel, timeline: Timeline, cells: pd.DataFrame, spans: Sequence[tuple[int, int]]
) -> tuple[Terms, Frame]:
    """The model's terms, and a row for each of the cells or, given modifiers, each person in it."""
    records, table = timeline.records, timeline.studies[0].rows.table
    terms = listed(split_model(model.formula)[1], tuple(dict.fromkeys([*cells, *table.names])))
    modifiers = [name for name in terms.columns if name not in cells]
    if unknown := [name for name in modifiers if name not in records.roles.measured(0)]:
        raise TmlepyError(
            f"The working model may use {listing(cells)} and the first period's covariates, not "
            f"{listing(unknown)}."
        )
    if "dose" in terms.columns and cells["dose"].isna().any():
        raise TmlepyError(
            "dose differs between people under these regimes, or no level is clearly untreated. "
            "Describe each by a number, with summaries=."
        )
    if not modifiers:
        return terms, Frame.of(cells)
    starts = np.repeat([start for start, _ in spans], len(cells) // len(spans))
    rows = records.row[starts].ravel()
    grid = Frame.of(cells).select(np.arange(len(cells)).repeat(len(records.ids)))
    return terms, grid.with_columns(
        {name: not_dates(table[name], name)[rows] for name in modifiers}
    )


def _projection_weights(
    model: WorkingModel, timeline: Timeline, regimes: Sequence[Regime], end: int
) -> Floats:
    """The (regimes, people) weights of regimes that share a start."""
    records, panel, start = timeline.records, timeline.panel, regimes[0].start
    h: Floats = np.ones((len(regimes), 1))
    if model.projection == "empirical":
        followed = np.array([regime.completed(panel.span(start, end)) for regime in regimes])
        h = timeline.people.data.sampling.mean(followed)[:, None]
    if start or model.eligible:
        h = h * records.present[start] * _eligible(model, timeline)[records.row[start]]
    return h


def _describe(
    model: WorkingModel,
    timeline: Timeline,
    keys: Sequence[Any],
    spans: Sequence[tuple[int, int]],
    regimes: Sequence[Regime],
) -> pd.DataFrame:
    """A row for each regime over each span, with what a working model may say about it."""
    records, rows = timeline.records, []
    untreated = [s.treatment.arms.untreated if s.treatment else 0 for s in timeline.studies]
    for start, end in spans:
        own = (regime for regime in regimes if regime.start == start)
        for key, regime in zip(keys, own, strict=True):
            dose, present = np.nan, records.present[end].sum()
            if regime.plan is not None and None not in untreated:
                doses = (regime.plan[:, :present] != np.c_[untreated])[start : end + 1].sum(axis=0)
                dose = np.nan if np.ptp(doses) else doses[0]
            row = {
                "regime": key,
                "time": records.times[end],
                "start": records.times[start],
                "dose": dose,
            }
            row |= {records.time: row["time"]} if records.time else {}
            for name, values in (model.summaries or {}).items():
                if not isinstance(values, Mapping) or key not in values:
                    raise TmlepyError(
                        f"The summary {name!r} needs a value for each regime, as in {{{key!r}: 1}}."
                    )
                row[name] = np.broadcast_to(values[key], records.times.shape)[end]
            rows.append(row)
    cells = pd.DataFrame(rows)
    if not pd.api.types.is_numeric_dtype(cells["regime"]):
        cells["regime"] = pd.Categorical(cells["regime"].astype(str), [str(key) for key in keys])
    return cells


def _eligible(model: WorkingModel, timeline: Timeline) -> Floats:
    text, table, lags = timeline.with_lags(model.eligible or "")
    if not text:
        return np.ones(len(table))
    timeline.check_start(lags)
    factor = expression(text, table.names)
    known = [*timeline.records.roles.measured(0), *lags, timeline.records.time]
    values = evaluate(factor, table, capture([factor], table.names))
    if isinstance(values, Levels) or not factor.is_test or not set(factor.columns) <= set(known):
        raise TmlepyError(
            "eligible must be a condition on covariates and earlier treatments, as in 'lag(A) == "
            "0'."
        )
    return values
