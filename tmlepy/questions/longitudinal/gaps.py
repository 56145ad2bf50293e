"""What the imputation of a follow-up holds: each column in each period, and how it ended."""

from collections.abc import Iterator, Sequence

import numpy as np

from tmlepy.arrays import Ints, final
from tmlepy.core.imputation import Variable
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.gaps import Gaps, Measure
from tmlepy.questions.longitudinal.records import Records, constant
from tmlepy.questions.longitudinal.timeline import Timeline


def gaps_over_time(table: Frame, timeline: Timeline, auxiliary: Sequence[str]) -> Gaps:
    records, panel, roles = timeline.records, timeline.panel, timeline.records.roles
    places = np.where(records.present, records.rows.table.places[records.row], -1)
    read = _long if records.time else _wide
    measures = [*read(table, records, places, auxiliary)]
    # The last outcome, and how long it took to come, bear on every period.
    ends = final([np.where(step.lost, np.nan, step.y) for step in panel.steps], len(panel.x))
    seen = ~np.isnan(ends)
    derived = [Variable(ends, central=True, present=seen), Variable(seen * 1.0)]
    derived.append(Variable(records.present.sum(axis=0) * 1.0))
    for period, present in enumerate(records.present):
        happened = (records.event[period] | records.died[period]) * 1.0
        derived.append(Variable(happened, central=True, period=period, present=present))
        derived.append(Variable(present * 1.0, period=period))
    factors = [factor for terms in roles.covariates for factor in terms.factors]
    person = str(records.ids.name) if records.time else None
    return Gaps(table, measures, derived, factors, timeline.people.data.sampling, person)


def _wide(
    table: Frame, records: Records, places: Ints, auxiliary: Sequence[str]
) -> Iterator[Measure]:
    roles, found = records.roles, dict[str, Measure]()
    treated = np.where(records.treated, places, -1)
    for period, terms in enumerate(roles.covariates):
        for name in terms.columns:
            found.setdefault(name, Measure(name, places[period], period=period or None))
        found |= {
            name: Measure(name, treated[period], True, period) for name in roles.treated[period]
        }
    yield from found.values()
    yield from (Measure(name, places[0], kept=False) for name in auxiliary if name not in found)


def _long(
    table: Frame, records: Records, places: Ints, auxiliary: Sequence[str]
) -> Iterator[Measure]:
    roles = records.roles
    used = [name for name in roles.measured() if name in table.keys]
    for name in dict.fromkeys([*roles.treated[0], *used, *records.repeated, *auxiliary]):
        rows = np.where(records.treated, places, -1) if name in roles.treated[0] else places
        central = name in roles.treated[0] or name in records.repeated
        kept = central or name in used
        if name in records.repeated:  # A gap on a person's last row is censoring.
            gaps = table.missing(name)[places] | ~records.present
            rows = np.where(gaps & (records.last | np.c_[gaps.all(axis=1)]), -1, places)
        codes = np.where(rows >= 0, table.identifiers(name)[rows], -1)
        known = codes >= 0
        shown = (known.sum(axis=0) > 1).any() or not known[1:].any()
        if shown and constant(codes):
            yield Measure(name, rows[known.argmax(axis=0), range(len(rows.T))], central, kept=kept)
        else:
            yield from (
                Measure(name, own, central, period, kept) for period, own in enumerate(rows)
            )
