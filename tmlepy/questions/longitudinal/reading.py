"""Which kind of frame the user gave, and which of its periods they ask about."""

from typing import Any

import numpy as np

from tmlepy.errors import TmlepyError, unknown
from tmlepy.inputs.columns import label
from tmlepy.inputs.formula import split
from tmlepy.inputs.regimes import WorkingModel
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.surv import read_surv
from tmlepy.inputs.times import snapped
from tmlepy.questions.longitudinal.formats import read_long, read_wide
from tmlepy.questions.longitudinal.records import Records
from tmlepy.questions.longitudinal.roles import LONG, read_roles
from tmlepy.questions.longitudinal.visits import VISIT, on_visits

# Each time reported has its own sequence of regressions.
MOST_TIMES_BY_DEFAULT, MOST_VISITS_BY_DEFAULT = 5, 12


def read_records(
    formula: str,
    source: DataOptions,
    person: Any,
    time: Any,
    visits: Any,
    skipped: str | None,
    *parts: Any,
) -> Records:
    """`parts` are the arguments censored, competing and regimes."""
    table, surv = source.table, read_surv(split(formula, LONG)[0], source.names)
    keys = [
        table.find(name, role)
        for role, name in (("id", person), ("time", time))
        if name is not None
    ]
    if surv and surv.start:
        start = surv.start.columns[0] if surv.start.plain else VISIT
        if person is None or keys[1:] not in ([], [start]):
            raise TmlepyError(
                "Surv(start, stop, status) needs id=, and its start takes the place of time=."
            )
        keys = [keys[0], start]
    if len(keys) == 1:
        raise TmlepyError("A long frame needs both id and time, and a wide one neither.")
    roles = read_roles(formula, source, keys, *parts)
    if visits is None and (roles.timed or skipped is not None):
        what = "Surv()" if roles.timed else "skipped"
        raise TmlepyError(
            f"{what} needs visits=, the times that bound the periods, such as [0, 30, 90]."
        )
    if not keys:
        if visits is not None:
            raise TmlepyError("visits is for a long frame, with id= and time=.")
        return read_wide(table, roles)
    rows, grid = Rows(table).without_idle(keys[0], None), None
    if visits is not None:
        rows, grid = on_visits(rows, roles, keys[0], keys[1], visits, skipped)
    return read_long(rows, roles, keys[0], keys[1], grid)


def periods(records: Records, given: Any, what: str) -> list[int]:
    labels, places = records.labels, set()
    for one in np.atleast_1d(given).tolist() or [""]:
        if isinstance(one, float):
            one = snapped(np.array([one]), records.times * 1.0)[0]
        if label(one) not in labels:
            raise unknown(f"period in {what}", label(one), labels)
        places.add(labels.index(label(one)))
    return sorted(places)


def reported_periods(
    records: Records, times: Any, msm: WorkingModel | None, trial: bool
) -> list[int]:
    every, final = list(range(len(records.row))), records.roles.final
    if final is None:
        if times is None:
            return every if msm or len(every) <= MOST_TIMES_BY_DEFAULT else every[-1:]
        ends = periods(records, times, "times")
        return every[: ends[-1] + 1] if msm and msm.hazard else ends
    if msm and (msm.hazard or times is not None):
        raise TmlepyError(
            "In a working model, times and a hazard are for an outcome written Event(...). This "
            "one is at the end of the study."
        )
    repeated = records.time is not None and any(map(records.differs, final.columns))
    if times is None:
        by_visit = trial and repeated and not msm and len(every) <= MOST_VISITS_BY_DEFAULT
        return [one for one in every if records.times[one] > 0] or every if by_visit else every[-1:]
    if not repeated:
        raise TmlepyError(
            "times is for an outcome that is measured at every visit of a long frame, or written "
            f"Event(...). {final.label!r} is at the end of the study."
        )
    return periods(records, times, "times")
