"""Which rows a design sampled, and then the weights and units of those that are analysed."""

from collections.abc import Sequence

from tmlepy.designs.sampling import Sampling
from tmlepy.inputs.biased import Cohort, case_control, second_phase
from tmlepy.inputs.designs import CaseControl, Survey, TwoPhase
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.outcome import Outcome
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.survey import Surveyed, surveyed

# What a design must remember of the rows that it leaves out.
type Whole = Cohort | Surveyed | None


def sampled(
    source: DataOptions, rows: Rows, outcome: Factor, needed: Sequence[str]
) -> tuple[Whole, Rows]:
    """Leave out the rows beyond a second phase, which lack what is `needed`, or a subpopulation."""
    design = source.design.sampling
    if isinstance(design, TwoPhase):
        return second_phase(design, rows, outcome, needed, source.missing != "raise")
    return surveyed(design, rows) if isinstance(design, Survey) else (None, rows)


def weighed(
    source: DataOptions, whole: Whole, rows: Rows, outcome: Outcome
) -> tuple[Rows, Sampling]:
    if isinstance(design := source.design.sampling, CaseControl):
        return case_control(design, rows, outcome)
    if whole is not None:
        return whole.sampling(rows)
    return rows, rows.sampling(source.weights, source.cluster)
