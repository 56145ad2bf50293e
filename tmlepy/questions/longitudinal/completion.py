"""Settle each person's gaps and outcome, and sort the people by how long they were followed."""

from dataclasses import replace

import numpy as np

from tmlepy.errors import TmlepyError
from tmlepy.inputs.expressions import Factor, capture
from tmlepy.inputs.formula import Terms
from tmlepy.inputs.outcome import Outcome, read_outcome
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.source import DataOptions
from tmlepy.questions.longitudinal.records import Records, persons


def settle(source: DataOptions, records: Records) -> tuple[Records, Outcome]:
    records, outcome = _with_outcome(
        source, _complete(source, _with_earlier_outcomes(_unpadded(records)))
    )
    if source.missing_outcome == "drop":
        records = records.without(records.lost | records.left, "without an outcome")
        records, outcome = _with_outcome(source, records)
    # Those who leave after an outcome have one step more than those who end with it.
    steps = 2 * records.present.sum(axis=0) + records.left.any(axis=0)
    if not np.ptp(steps) and records.time is None:
        return records, outcome
    order = np.argsort(-steps, kind="stable")
    return records.keeping(order), replace(
        outcome, y=outcome.y[order], observed=outcome.observed[order]
    )


def _unpadded(records: Records) -> Records:
    """Blank rows at the end say no more than absent ones, if they have no outcome either."""
    roles, untreated = records.roles, records.gaps(records.roles.treated)
    unknown = records.lost
    if roles.final:
        unknown = records.gaps([roles.final.columns] * len(untreated))
    # Without covariates that change, only the treatment and the outcome can show it.
    blank = (records.blank & (untreated | unknown)) | (untreated & unknown & ~records.lost)
    blank = np.logical_and.accumulate((blank | ~records.present)[::-1])[::-1] & records.present
    blank[0] = False
    records = records.ending_before(blank & ~records.event.any(axis=0))
    _check_no_event(records)
    return records


def _check_no_event(records: Records) -> None:
    """Whoever stops early is censored, unless a yes-or-no outcome shows that it was the event."""
    final, table = records.roles.final, records.rows.table
    if final is None or len(final.columns) > 1 or not records.left.any():
        return
    (name,), early = final.columns, records.left.any(axis=0)
    codes = np.where(records.present, table.identifiers(name)[records.row], -1)
    own = codes.max(axis=0)
    once = ((codes == own) | (codes < 0)).all() and len(np.unique(own[own >= 0])) == 2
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


def _with_earlier_outcomes(records: Records) -> Records:
    """An outcome that is measured at every visit is a covariate of the next."""
    final, table = records.roles.final, records.rows.table
    for name in final.columns if final and records.time else ():
        codes, ends = table.identifiers(name)[records.row], records.present.sum(axis=0) - 1
        last, earlier = codes[ends, np.arange(len(ends))], records.present[1:] & (codes[:-1] >= 0)
        if not (earlier & (codes[:-1] != last) & (last >= 0)).any():
            continue
        if np.ptp(codes[:-1][earlier]) == 0:
            # Rows that stop as soon as the value changes are those of an event.
            if ((ends < len(codes) - 1) & (last >= 0) & (last != codes[:-1][earlier][0])).any():
                raise TmlepyError(
                    f"People's rows end when {name!r} changes, so it is an event. Write "
                    f"Event({final.label if final else name})."
                )
            continue
        lag, roles = Factor.column(f"lag({name}, 1)"), records.roles
        table = table.with_columns({lag.columns[0]: records.earlier(table, name, 1, first=False)})
        covariates = [Terms((*terms.terms, (lag,))) for terms in roles.covariates]
        note = f"The earlier values of {name} are adjusted for."
        rows = replace(records.rows, table=table).noting(note)
        records = replace(records, rows=rows, roles=replace(roles, covariates=covariates))
    return records


def _complete(source: DataOptions, records: Records) -> Records:
    """Deal with weights of zero and with gaps, person by person."""
    for name in filter(None, (source.weights, source.cluster)):
        records.by_person(records.rows.table.identifiers(name), repr(name))
    if source.weights is not None:
        weights = records.rows.table[source.weights]
        if isinstance(weights, np.ndarray):
            records = records.without(weights[records.row[:1]] == 0, "with weight zero")
    covariates = [terms.columns for terms in records.roles.covariates]
    records = replace(records, lost_first=_lost_first(records))
    if source.missing != "drop":
        return records
    gaps = records.gaps(records.roles.treated) & ~(records.lost & records.lost_first)
    gaps |= records.gaps(covariates)
    # Leaving people out for a later gap would leave out mostly those who survived.
    records = records.ending_before(gaps & ~gaps[0], "censored at their first missing value.")
    return records.without(gaps[:1], "with a missing treatment or covariate at baseline")


def _lost_first(records: Records) -> bool:
    """Whether the treatment is never known in the period of someone's censoring."""
    lost = records.lost & np.c_[[bool(own) for own in records.roles.treatments]]
    lost[-1] &= records.roles.final is None
    return bool(lost.any() and records.gaps(records.roles.treated)[lost].all())


def _with_outcome(source: DataOptions, records: Records) -> tuple[Records, Outcome]:
    """Without a final outcome someone is lost, in their last period."""
    if (factor := records.roles.final) is None:
        name = ", ".join(dict.fromkeys(event.label for event in records.roles.events if event))
        if source.bounds is not None or not records.event.any():
            raise TmlepyError(
                "An event has no bounds." if source.bounds else f"Nobody has the event {name}."
            )
        y = np.logical_or.reduce(records.event) * 1.0
        return records, Outcome(name, y, np.ones(len(y), dtype=bool), True, None, 0, 1)
    lost = records.lost | records.left
    stayed = np.flatnonzero(records.present[-1] & ~records.lost[-1])
    rows = Rows(records.rows.table.select(records.row[-1, stayed]))
    own = read_outcome(factor, rows, capture([factor], source.names), source.bounds)
    lost[-1, stayed] = ~own.observed
    y, observed = np.full(len(records.ids), own.y[0]), np.zeros(len(records.ids), dtype=bool)
    y[stayed], observed[stayed] = own.y, own.observed
    return replace(records, lost=lost, left=np.zeros_like(lost)), replace(
        own, y=y, observed=observed
    )
