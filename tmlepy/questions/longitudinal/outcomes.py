"""Each period's outcome: who has one, who died in its place, and what it tells the next period."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import Note, TmlepyError
from tmlepy.inputs.expressions import Factor, capture
from tmlepy.inputs.formula import Terms
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.outcome import Outcome, read_outcome
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.source import DataOptions
from tmlepy.questions.longitudinal.records import Records, shifted, to_come


def with_earlier_outcomes(source: DataOptions, records: Records) -> Records:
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
        records, table = _with_stand_ins(records, table, name, source.missing == "impute")
        table = table.with_columns({lag.columns[0]: records.earlier(table, name, 1, first=False)})
        covariates = [Terms((*terms.terms, (lag,))) for terms in roles.covariates]
        note = f"The earlier values of {name} are adjusted for."
        if f"baseline({name})" not in roles.measured():
            note += (
                f" If its first came before any treatment, add baseline({name}) to the covariates."
            )
        records = replace(
            records,
            rows=replace(records.rows, table=table).noting(
                Note(note, f"Earlier values of {name} were also adjusted for.")
            ),
            roles=replace(roles, covariates=covariates),
            repeated=[*records.repeated, name],
        )
    return records


def _with_stand_ins(
    records: Records, table: Frame, name: str, impute: bool
) -> tuple[Records, Frame]:
    """Deal with gaps in an outcome that must not count as gaps in the next visit's covariate."""
    gaps = records.present & table.missing(name)[records.row]
    # After the first of the outcomes that are missing for good, rows say nothing more.
    beyond = shifted(~to_come(records.present & ~gaps), 1) & records.present
    records = records.ending_before(beyond & ~records.died.any(axis=0))
    unplanned = records.present & (gaps | ~records.present).all(axis=1)[:, None]
    filled = unplanned | (impute & gaps & shifted(records.present, -1))
    source = np.arange(len(table))
    source[records.row[filled]] = (~table.missing(name)).argmax()
    records = replace(records, unmeasured=records.unmeasured | unplanned)
    return records, table.with_columns({name: table[name][source]})


def with_outcome(
    source: DataOptions, records: Records, asked: Sequence[int], worst: float | None
) -> tuple[Records, Outcome, Floats]:
    """Without an outcome that is asked for, someone is lost, in that period."""
    if (factor := records.roles.final) is None:
        name = ", ".join(dict.fromkeys(event.label for event in records.roles.events if event))
        if source.bounds is not None or not records.event.any():
            raise TmlepyError(
                "An event has no bounds." if source.bounds else f"Nobody has the event {name}."
            )
        y = records.event.any(axis=0) * 1.0
        outcome = Outcome(name, y, np.ones(len(y), dtype=bool), True, None, 0, 1)
        return records, outcome, records.event * 1.0
    wanted = np.array([[period in asked] for period in range(len(records.row))])
    records = _with_unmeasured(records, factor, wanted)
    cells = records.present & wanted & ~records.unmeasured & ~records.lost
    if empty := [records.labels[t] for t in asked if not cells[t].any()]:
        raise TmlepyError(f"Nobody has the outcome {factor.label!r} in period {empty[0]}.")
    rows = Rows(records.rows.table.select(records.row[cells]))
    own = read_outcome(factor, rows, capture([factor], source.names), source.bounds)
    if worst is not None:
        if source.bounds and not source.bounds[0] <= worst <= source.bounds[1]:
            raise TmlepyError(f"competing_value={worst:g} lies outside bounds={source.bounds}.")
        binary = own.binary and worst in (0, 1)
        own = replace(own, low=min(own.low, worst), high=max(own.high, worst), binary=binary)
    # Without a value of their own the dead get the lowest, which a mean in survivors takes out.
    lowest = source.bounds[0] if source.bounds else own.low
    y = np.full(cells.shape, lowest if worst is None else worst, dtype=float)
    y[cells], seen = own.y, cells[asked[-1]]
    return records, replace(own, y=np.where(seen, y[asked[-1]], own.y[0]), observed=seen), y


def _with_unmeasured(records: Records, factor: Factor, wanted: Flags) -> Records:
    """Whoever has no outcome where it is `wanted`, or on their last row, died or is lost there."""
    present, periods = records.present, len(records.row)
    measured = wanted | bool(records.repeated)
    gaps = records.gaps([factor.columns] * periods)
    unmeasured = present & (records.unmeasured | gaps | ~measured)
    skipped = shifted(unmeasured & wanted, 1) & present
    why = "censored at a visit without its outcome, though they came back."
    records = replace(records, unmeasured=unmeasured).ending_before(skipped, why)
    if records.died.any() and not records.roles.timed:
        # As for an event, a row without the mark says that the person lived through its period.
        nobody = np.zeros_like(records.left)
        records = replace(records, absent=records.absent | records.left, left=nobody)
    lost = records.lost | (records.last & unmeasured & ~records.died & (wanted | ~records.absent))
    died = records.died.copy()
    died[-1] &= unmeasured[-1]  # A death after the last outcome does not bear on it.
    left, absent = records.left & ~lost, records.absent & ~lost
    return replace(records, lost=lost, left=left, absent=absent, died=died)
