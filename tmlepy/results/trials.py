"""What only a trial's results have: the precision gained, and the permutation test."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmlepy.errors import TmlepyError, check_count
from tmlepy.estimators.analysis import Analysis
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.permutation import permutation_test
from tmlepy.estimators.predictions import Fits
from tmlepy.inference.reported import Reported
from tmlepy.inputs.designs import TwoPhase
from tmlepy.results import numbers
from tmlepy.results.question import Question


class PermutationTest(NamedTuple):
    """A test that the treatment changed nobody's outcome."""

    statistic: float
    pvalue: float
    permutations: int

    def __repr__(self) -> str:
        return (
            f"Permutation test: statistic {self.statistic:.2f}, p {self.pvalue:.2g} from "
            f"{self.permutations:,} randomizations"
        )


def permute(question: Question, analysis: Analysis, n: int, seed: int) -> PermutationTest:
    check_count("The number of permutations", n, 1)
    check_count("seed", seed, 0)
    trial = question.trial
    if trial is None:
        raise TmlepyError(
            "A permutation test repeats the randomization: give design=tp.Randomized()."
        )
    if trial.design.scheme in ("biased-coin", "minimization"):
        raise TmlepyError(
            f"{trial.design.scheme} assignments depend on the order of entry, so they cannot be "
            "permuted."
        )
    if isinstance(question.design.sampling, TwoPhase):
        raise TmlepyError("The second phase may depend on the arm, so arms cannot be permuted.")
    sample = analysis.sample
    if len(np.unique(trial.group * sample.n_arms + sample.arm)) == trial.group.max() + 1:
        raise TmlepyError(
            "No units of different arms share a stratum and a probability, so none can swap."
        )
    rng = np.random.default_rng(seed)
    return PermutationTest(*permutation_test(analysis, trial.unit, trial.group, n, rng), n)


def precision_note(
    question: Question, analysis: Analysis, fits: Fits, reported: Reported, heading: str
) -> str:
    """How many patients an unadjusted analysis would need for the same standard error."""
    if question.trial is None or not question.effects or reported.working.draws is not None:
        return ""
    if not (question.trial.uniform and analysis.estimand.self_contained):
        return ""
    crude = replace(analysis, estimators={"": Estimator("unadjusted")})
    crude = replace(crude, plan=replace(crude.plan, repeats=1))
    row = question.effects[0]
    plain = question.report(crude.estimate([fits])[""].means, crude).working
    value, error, adjusted = plain.values[row], plain.std_err[row], reported.working.std_err[row]
    if not (error > 0 and adjusted > 0) or heading == "Unadjusted":
        return ""
    gain, units = (error / adjusted) ** 2, int(question.trial.unit.max()) + 1
    write = numbers.formatter([value], [error, adjusted])
    return (
        f"Unadjusted {question.parameters.names[row]}: {write(value)}, with standard error "
        f"{write(error)} against {heading}'s {write(adjusted)}. Without adjustment, that precision "
        f"takes {gain * units:,.0f} "
        f"{'patients' if units == len(question.trial.unit) else 'clusters'} in place of {units:,} "
        f"({gain - 1:+.0%})."
    )
