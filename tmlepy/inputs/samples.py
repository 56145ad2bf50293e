"""Which rows a design sampled, and then the weights and units of those that are analysed."""

from collections.abc import Sequence

import numpy as np

from tmlepy.designs.sampling import Sampling
from tmlepy.inputs.biased import FirstPhase, case_control, second_phase
from tmlepy.inputs.designs import CaseControl, Survey, TwoPhase
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.outcome import Outcome
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.survey import Surveyed, surveyed

# What a design must remember of the rows that it leaves out.
type Whole = FirstPhase | Surveyed | None


def sampled(
    source: DataOptions, rows: Rows, outcome: Factor, needed: Sequence[str]
) -> tuple[Whole, Rows]:
    """Leave out rows outside the question, and those beyond a second phase or a subpopulation.

    A survey keeps the design of every row, while a second phase stands for the eligible.
    """
    design, whole = source.design.sampling, None
    if isinstance(design, Survey):
        whole, rows = surveyed(design, rows, source.missing == "drop")
    for why, name in source.ineligible.items():
        rows = rows.without(np.asarray(rows.table[name]) == 1, why)
    if source.missing_outcome == "drop":
        rows = rows.without(rows.missing_any(outcome.columns), "with a missing outcome")
    if isinstance(design, TwoPhase):
        return second_phase(design, rows, outcome, needed, source.missing != "raise")
    return whole, rows


def weighed(
    source: DataOptions, whole: Whole, rows: Rows, outcome: Outcome
) -> tuple[Rows, Sampling]:
    if isinstance(design := source.design.sampling, CaseControl):
        return case_control(design, rows, outcome)
    if whole is not None:
        return whole.sampling(rows)
    return rows, rows.sampling(source.weights, source.cluster)
