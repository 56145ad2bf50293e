"""Settle each person's gaps and outcome, and sort the people by how long they were followed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import TmlepyError
from tmlepy.inputs.columns import Column
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.outcome import Outcome
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.samples import Whole, sampled
from tmlepy.inputs.source import DataOptions
from tmlepy.questions.longitudinal.outcomes import with_earlier_outcomes, with_outcome
from tmlepy.questions.longitudinal.records import Records, constant, left_out, persons, to_come

# Columns of the table of people: whether they had the event, and whether they have any gap.
EVER, GAP = "the event", "(gap)"


class Settled(NamedTuple):
    """The records, and any design's memory of those that it left out.

    `outcome` is each person's last, and `y` has each period's where one is measured and asked for.
    """

    records: Records
    whole: Whole
    outcome: Outcome
    y: Floats


def settle(
    source: DataOptions, records: Records, asked: Sequence[int], worst: float | None
) -> Settled:
    """`asked` are the periods to report, and `worst` is any outcome that the dead are given."""
    _check_no_event(records := _unpadded(records))
    records = with_earlier_outcomes(source, records)
    records, whole = _sampled(source, replace(records, lost_first=_lost_first(records)))
    records, outcome, y = with_outcome(source, _complete(source, records), asked, worst)
    if source.missing_outcome == "drop":
        records = records.without(records.censored, "without an outcome")
        records, outcome, y = with_outcome(source, records, asked, worst)
    # Those who leave after an outcome have more steps than those who end with it.
    steps = 3 * records.present.sum(axis=0)
    for number, (lost, died) in enumerate(records.exits, 1):
        steps += number * (lost | died).any(axis=0)
    if np.ptp(steps) or records.time is not None:
        order = np.argsort(-steps, kind="stable")
        outcome = replace(outcome, y=outcome.y[order], observed=outcome.observed[order])
        records, y = records.keeping(order), y[:, order]
    return Settled(records, whole, outcome, y)


def _unpadded(records: Records) -> Records:
    """Blank rows at the end say no more than absent ones, if they have no outcome either."""
    roles, untreated = records.roles, records.gaps(records.roles.treated)
    unknown = records.lost
    if roles.final:
        unknown = records.gaps([roles.final.columns] * len(untreated))
    # Without covariates that change, only the treatment and the outcome can show it.
    blank = (records.blank & (untreated | unknown)) | (untreated & unknown & ~records.lost)
    blank = records.present & ~to_come(records.present & ~blank)
    blank[0] = False
    return records.ending_before(blank & ~(records.event | records.died).any(axis=0))


def _check_no_event(records: Records) -> None:
    """Whoever stops early is censored, unless a yes-or-no outcome shows that it was the event."""
    final = records.roles.final
    if final is None or len(final.columns) > 1 or not records.left.any():
        return
    (name,), early = final.columns, records.left.any(axis=0)
    own = (codes := records.codes(name)).max(axis=0)
    once = constant(codes) and len(np.unique(own[own >= 0])) == 2
    if once and (known := early & (own >= 0)).any():
        remedy = "Event(...) with a column for each period"
        if records.time:
            person, time = (f"data[{str(key)!r}]" for key in (records.ids.name, records.time))
            remedy = (
                f"Event(({final.label}) & last), after data['last'] = {time} == "
                f"{time}.groupby({person}).transform('max')"
            )
        raise TmlepyError(
            f"{name!r} is known for {persons(int(known.sum()))} whose follow-up stops early, first "
            f"{records.first(known)}. If it is an event that ends follow-up, write {remedy}. If "
            "they were lost, set it to missing for them or mark them with censored=."
        )


def _holes(records: Records) -> Flags:
    """Where a treatment or a covariate is missing."""
    gaps = records.gaps(records.roles.treated) & records.treated
    return gaps | records.gaps([terms.columns for terms in records.roles.covariates])


def _sampled(source: DataOptions, records: Records) -> tuple[Records, Whole]:
    """A design samples people, so it is read from a table with a row for each."""
    table, final = records.rows.table, records.roles.final
    for name in source.design.columns(source.names):
        if name not in records.roles.results(-1):
            records.by_person(table.identifiers(table.find(name, "the design")), repr(name))
    if source.design.sampling is None:
        return records, None
    columns: dict[str, Column] = {GAP: np.where(_holes(records).any(axis=0), np.nan, 0)}
    if final is None:
        final, columns[EVER] = Factor.column(EVER), records.event.any(axis=0) * 1.0
    else:
        ends = records.row[records.present.sum(axis=0) - 1, np.arange(len(records.ids))]
        columns |= {name: table[name][ends] for name in final.columns}
    people = Rows(table.select(records.row[0]).with_columns(columns))
    whole, kept = sampled(replace(source, missing_outcome="model"), people, final, [GAP])
    # The first counts have notes, which speak of rows. A second phase tells of its own count later.
    notes = map(left_out, kept.flow[: len(kept.notes)])
    rows = replace(records.rows, notes=(*records.rows.notes, *notes)).counting(*kept.flow)
    records = replace(records, rows=rows)
    return records.keeping(people.table.positions(kept.table)), whole


def _complete(source: DataOptions, records: Records) -> Records:
    """Deal with weights of zero and with gaps, person by person."""
    for name in filter(None, (source.weights, source.cluster)):
        records.by_person(records.rows.table.identifiers(name), repr(name))
    if source.weights is not None:
        weights = records.rows.table[source.weights]
        if isinstance(weights, np.ndarray):
            records = records.without(weights[records.row[:1]] == 0, "with weight zero")
    if source.missing != "drop":
        return records
    gaps = _holes(records)
    # Leaving people out for a later gap would leave out mostly those who survived.
    records = records.ending_before(gaps & ~gaps[0], "censored at their first missing value.")
    return records.without(gaps[:1], "with a missing treatment or covariate at baseline")


def _lost_first(records: Records) -> bool:
    """Whether the treatment is never known in the period of someone's censoring."""
    lost = records.lost & np.c_[[bool(own) for own in records.roles.treatments]]
    lost[-1] &= records.roles.final is None
    return bool(lost.any() and records.gaps(records.roles.treated)[lost].all())
