"""Refuse covariates that give away a period's treatment or outcome, or that read other rows."""

from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError
from tmlepy.inputs.encoding import Direct, Encoder
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.leaks import SPARE_ROWS, Covariates
from tmlepy.questions.longitudinal.timeline import Timeline

OTHER_ROWS = (
    "reads other rows than a person's present and past. For an earlier value, write lag(x)."
)


def check_periods(
    timeline: Timeline, extra: Covariates | None = None, only: int | None = None
) -> None:
    """Check every period, or `only` one, with any `extra` covariates that a model brings."""
    records, panel, covariates = timeline.records, timeline.panel, extra
    for step in (panel.steps[number] for number in panel.treating):
        encoded, row = timeline.studies[step.period], records.row[step.period, : step.size]
        if records.time is None or not step.period:
            own = Covariates.of(encoded.features, encoded.encoder, encoded.rows.table)
            covariates = own if covariates is None else covariates.beside(own)
        if covariates is None or only not in (None, step.period):
            continue
        y = np.zeros(len(covariates.x))
        seen, free = np.zeros((2, len(y)), dtype=bool)
        y[row], seen[row] = step.y, ~step.lost & ~step.died
        free[row] = ~step.lost & ~panel.settled[step.period, : step.size]
        # Late events and switches may truly follow a threshold, once earlier ones have had theirs.
        last = records.roles.final is not None and step is panel.steps[-1]
        this_period = replace(covariates, by_order=not step.period)
        when = f"in period {records.labels[step.period]}"
        if _varies(y[seen]):
            (covariates if last else this_period).check(f"outcome {when}", y, seen, None)
        if encoded.treatment is not None and _varies(encoded.data.arm[free]):
            this_period.check("", None, free, encoded.treatment)


def _varies(values: Floats | Ints) -> bool:
    """In more rows than chance could match."""
    if not len(values):
        return False
    ranked = np.sort(values)  # Many times quicker than np.median.
    median = (ranked[(len(values) - 1) // 2] + ranked[len(values) // 2]) / 2
    return int(np.count_nonzero(values != median)) >= 2 * SPARE_ROWS


def check_row_order(encoder: Encoder, table: Frame) -> None:
    """A long frame's rows are rearranged, so x.shift(1) would be another person's."""
    for block in encoder.blocks:
        if not isinstance(block, Direct):
            backward = block.lines(table.select(np.arange(len(table))[::-1]))
            if not np.allclose(block.lines(table), backward[:, ::-1]):
                raise TmlepyError(f"The term {block.names[0]!r} {OTHER_ROWS}")
