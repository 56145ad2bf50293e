"""What was assumed about a timeline, in words."""

from collections.abc import Iterator

import numpy as np

from tmlepy.inputs.longitudinal.timeline import Timeline


def order_of_events(timeline: Timeline) -> Iterator[str]:
    records, roles = timeline.records, timeline.records.roles
    for period in range(1 if records.time else len(records.row)):
        censored, *outcomes = (
            factor.label if factor else ""
            for factor in (roles.censored[period], roles.events[period], roles.competing[period])
        )
        treated = " and ".join(roles.treated[period])
        middle = (censored, treated) if timeline.panel.lost_first else (treated, censored)
        parts = [", ".join(roles.covariates[period].labels), *middle, *outcomes]
        when = "each period" if records.time else f"period {records.labels[period]}"
        yield f"Order in {when}: {' -> '.join(filter(None, parts))}."
    if roles.final:
        yield f"After the last period: {roles.final.label}."


def absorbing_notes(timeline: Timeline) -> Iterator[str]:
    panel, treatment = timeline.panel, timeline.studies[0].treatment
    if treatment and panel.settled.any():
        levels = [
            treatment.arms.labels[arm]
            for arm in np.unique(panel.arm[panel.settled])
            if arm < len(treatment.arms.labels)
        ]
        yield (
            f"Nobody leaves the level {' or '.join(levels)}, so staying on it is taken as certain."
        )
