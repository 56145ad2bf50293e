"""Read a case-control or two-phase design from the frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.designs import biased
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import Note, TmlepyError, count
from tmlepy.inputs.columns import Levels, combinations
from tmlepy.inputs.designs import CaseControl, TwoPhase
from tmlepy.inputs.evaluation import evaluate, evaluate_levels
from tmlepy.inputs.expressions import Factor, capture
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.outcome import Outcome, read_outcome
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.variables import variable
from tmlepy.record import record

# How far the prevalence that matched cases imply may be from the stated one.
MOST_ERRORS, MOST_FACTOR = 5, 1.5


def _marked(text: str, rows: Rows, argument: str) -> Flags:
    factor = variable(text, rows.table.names, argument)
    marker = read_outcome(factor, rows, capture([factor], rows.table.names), None)
    return _flags(marker, f"{argument}={text!r}")


def _flags(marker: Outcome, what: str) -> Flags:
    if not (marker.binary and marker.observed.all()):
        raise TmlepyError(f"{what} must be yes or no in every row.")
    return marker.y == 1


def _chances(table: Frame, name: str, argument: str, certain: bool) -> Floats:
    values = evaluate(Factor.column(table.find(name, argument)), table)
    if isinstance(values, Levels) or not 0 < values.min() <= values.max() < 1 + 1e-12 * certain:
        limits = "above 0 and at most 1" if certain else "between 0 and 1"
        raise TmlepyError(f"{argument}={name!r} must hold probabilities {limits}.")
    return values


def case_control(design: CaseControl, rows: Rows, outcome: Outcome) -> tuple[Rows, Sampling]:
    if design.case is None:
        case = _flags(
            outcome, f"Without case=, the outcome {outcome.name!r} marks the cases, so it"
        )
    else:
        case = _marked(design.case, rows, "case")
    prevalence, cohort = design.prevalence, design.cohort_size
    if cohort is not None and cohort * prevalence < 1:
        raise TmlepyError(
            f"A cohort of {cohort:,} is too small to give a prevalence of {prevalence:g}."
        )
    source = "taken as exact" if cohort is None else f"from a cohort of {cohort:,}"
    if design.stratum_risk is None:
        shares = np.array([1 - prevalence, prevalence])
        kind, sampling = "Case-control", biased.stratified(case.astype(np.intp), shares, cohort)
        how = f"to a population prevalence of {prevalence:.3g} ({source})"
    else:
        kind, sampling = "Matched case-control", _matched(design, rows.table, case)
        how = (
            f"by each stratum's risk in {design.stratum_risk} ({source}), which implied a "
            f"prevalence of {sampling.mean(case * 1.0):.3g}"
        )
    note = Note(
        f"{kind} study of {count(case.sum(), 'case')} and {count((~case).sum(), 'control')}, "
        f"weighted {how.replace('a population ', 'a ')}.",
        f"The {kind.lower()} sample of {count(case.sum(), 'case')} and "
        f"{count((~case).sum(), 'control')} was weighted {how}.",
    )
    return rows.noting(note), sampling


def _matched(design: CaseControl, table: Frame, case: Flags) -> Sampling:
    assert design.stratum_risk is not None
    risk = _chances(table, design.stratum_risk, "stratum_risk", certain=False)
    name = design.stratum_risk if design.sets is None else design.sets
    group = table.groups([name], "sets")
    first = np.unique(group, return_index=True)[1]
    for fault, faulty in (
        ("no case", np.bincount(group, case) == 0),
        ("no control", np.bincount(group, ~case) == 0),
        ("several stratum risks", np.bincount(group, risk != risk[first][group]) > 0),
    ):
        if faulty.any():
            raise TmlepyError(
                f"The matched rows with {table.describe([name], faulty[group].argmax())} have "
                f"{fault} ({faulty.sum():,} of {len(faulty):,} groups do, among the rows "
                "analysed). Correct or remove those groups."
            )
    # Each case stands for 1 / risk people, so the cases alone imply a prevalence.
    people, stated = 1 / risk[case], 1 / design.prevalence
    gap = abs(people.mean() - stated)
    if gap > max(MOST_ERRORS * people.std() / len(people) ** 0.5, (MOST_FACTOR - 1) * stated):
        raise TmlepyError(
            f"The cases' stratum risks imply a prevalence of {1 / people.mean():.3g}, not "
            f"{design.prevalence:.3g}. Both must describe the population that the cases came from."
        )
    return biased.matched(case, group, risk, design.sets is not None, design.cohort_size)


def _status(factor: Factor, rows: Rows) -> Ints | None:
    """A variable with two values as codes, in which being missing is a third."""
    seen = ~rows.missing_any(factor.columns)
    values = evaluate_levels(factor, rows.table.take(seen))
    if len(values.levels) != 2:
        return None
    codes = np.full(len(seen), -1)
    codes[seen] = values.codes
    return codes


@record
class FirstPhase:
    """Everyone in the cohort, with their strata."""

    design: TwoPhase
    table: Frame
    stratum: Ints
    names: Sequence[str]
    outcome: Sequence[str]

    @classmethod
    def of(cls, design: TwoPhase, rows: Rows, outcome: Factor, outside: Flags) -> FirstPhase:
        table, given = rows.table, list(design.strata or ())
        lines = {name: table.groups([name], "strata") for name in given}
        if design.probability is None:
            # Sampling may follow a status from which the outcome is derived.
            for factor in dict.fromkeys([*map(Factor.column, outcome.columns), outcome]):
                status = _status(factor, rows)
                # One that only the sample has is no stratum.
                if status is not None and (status[outside] >= 0).any():
                    lines.setdefault(factor.label, status)
            if not lines:
                raise TmlepyError(
                    "tp.TwoPhase needs to know on what the sampling depended, as the outcome is "
                    "not a yes or no known in the whole cohort. Give strata or probability."
                )
        stratum = combinations(lines.values(), len(table))
        return cls(design, table, stratum, list(lines), outcome.columns * (len(lines) > len(given)))

    def sampling(self, rows: Rows) -> tuple[Rows, Sampling]:
        """Weigh the rows that are left, so that they stand for the whole cohort."""
        if (chance := self.design.probability) is not None:
            how = f"by 1 / {chance}"
            sampling = Sampling.of(1 / _chances(rows.table, chance, "probability", certain=True))
        else:
            stratum = self.stratum[self.table.positions(rows.table)]
            sizes = np.bincount(self.stratum)
            for empty in np.flatnonzero(np.bincount(stratum, minlength=len(sizes)) == 0):
                columns = dict.fromkeys([*(self.design.strata or ()), *self.outcome])
                where = self.table.describe(list(columns), (self.stratum == empty).argmax())
                raise TmlepyError(
                    f"None of the {count(sizes[empty], 'row')} with {where} is in the second "
                    "phase, so nobody can stand for them. Use coarser strata."
                )
            how = f"within strata of {' and '.join(self.names)}"
            sampling = biased.stratified(stratum, sizes / sizes.sum(), len(self.stratum))
        note = Note(
            f"Two-phase study: {len(rows.table):,} of {len(self.table):,} rows, weighted {how}.",
            f"The sample was the second phase of a cohort of {len(self.table):,}, and was weighted "
            f"{how}.",
        )
        return rows.noting(note), sampling


def second_phase(
    design: TwoPhase, rows: Rows, outcome: Factor, needed: Sequence[str], other_gaps: bool
) -> tuple[FirstPhase, Rows]:
    if design.sampled is not None:
        outside = ~_marked(design.sampled, rows, "sampled")
    else:
        outside = rows.missing_any(needed)
        if outside.any() and (design.probability is not None or other_gaps):
            raise TmlepyError(
                "With probability or missing=, a gap cannot mark a row as outside the second "
                "phase. Give tp.TwoPhase the column that marks the sample."
            )
    if design.probability is None and not outside.any():
        raise TmlepyError(
            "tp.TwoPhase counts its strata in the whole cohort, but every row here is in the "
            "sample, as far as the treatment and covariates show. Add the others, mark the "
            "sample with sampled=, or give probability."
        )
    cohort = FirstPhase.of(design, rows, outcome, outside)
    return cohort, replace(rows.without(outside, "outside the second phase"), notes=rows.notes)
