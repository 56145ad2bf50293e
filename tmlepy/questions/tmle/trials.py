"""The permutation test, which only a trial's results have."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.nuisance import OUTCOME, Learned
from tmlepy.designs.sampling import Sampling
from tmlepy.designs.schemes import group_means
from tmlepy.errors import TmlepyError, check_count
from tmlepy.inputs.designs import TwoPhase
from tmlepy.parallel import ALONE
from tmlepy.results.labels import Labels

BATCH_CELLS = 2**20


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


def permute(question: Labels, analysis: Analysis, n: int, seed: int) -> PermutationTest:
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
    data = analysis.data
    if len(np.unique(trial.group * data.n_arms + data.arm)) == trial.group.max() + 1:
        raise TmlepyError(
            "No units of different arms share a stratum and a probability, so none can swap."
        )
    return _test(analysis, trial.unit, trial.group, n, np.random.default_rng(seed))


def _residuals_without_treatment(analysis: Analysis) -> Floats:
    """Fit Q blind to the arms. With no effect, any assignment would have left these residuals."""
    data, model = analysis.data, analysis.models[OUTCOME]
    arm = np.zeros_like(data.arm)
    if isinstance(model, Learned):
        model = Learned(model.learner, model.features.assign(arm))
    blind = replace(data, arm=arm, n_arms=1 if isinstance(model, Learned) else data.n_arms)
    fits = analysis.estimand.learn(blind, {OUTCOME: model}, analysis.plan, ALONE)
    return data.y - fits[OUTCOME].values[0]


def _test(
    analysis: Analysis, unit: Ints, group: Ints, n: int, rng: np.random.Generator
) -> PermutationTest:
    """Deal each group's arms anew `n` times."""
    data = analysis.data
    weights = data.sampling.weights * data.observed
    first = np.unique(unit, return_index=True)[1]
    members = np.bincount(group[first])[group[first]]
    order = np.lexsort([group[first], members])
    arm, group = data.arm[first][order], group[first][order]
    # Groups of one size are shuffled together, as the lines of one table.
    arm = arm.astype(np.min_scalar_type(data.n_arms))
    tables = [arm[members[order] == size].reshape(-1, size) for size in np.unique(members)]
    residuals = _residuals_without_treatment(analysis)
    by_unit = Sampling(weights, unit).totals(np.array([weights * residuals, weights]))
    totals, sizes = by_unit[:, order]
    level, size = group_means(np.array([totals, sizes]), group)
    totals = totals - sizes * level / np.maximum(size, 1e-300)
    observed = float(_statistic(arm[None], totals, sizes)[0])
    extreme, batch = 0, max(1, BATCH_CELLS // len(arm))
    for start in range(0, n, batch):
        copies = (np.tile(table, (min(batch, n - start), 1, 1)) for table in tables)
        dealt = np.hstack([rng.permuted(one, axis=2).reshape(len(one), -1) for one in copies])
        extreme += int((_statistic(dealt, totals, sizes) >= observed * (1 - 1e-9) - 1e-9).sum())
    return PermutationTest(observed, (1 + extreme) / (1 + n), n)


def _statistic(arms: Ints, totals: Floats, sizes: Floats) -> Floats:
    """Wald's statistic that the arms' mean residuals agree, for each line of assignments.

    Each arm has its own variance, so the test also holds where the effect is only zero on average.
    """
    terms = np.array([sizes, totals, totals**2, totals * sizes, sizes**2]).T
    sums = np.array([(arms == arm) @ terms for arm in range(arms.max() + 1)])
    size, total, squares, products, size_squares = sums.transpose(2, 0, 1)
    size = np.maximum(size, 1e-300**0.25)
    mean = total / size
    spread = squares - 2 * mean * products + mean**2 * size_squares
    precision = size**2 / np.maximum(spread, 1e-9 * (totals @ totals) + 1e-100)
    pooled = (precision * mean).sum(axis=0) / precision.sum(axis=0)
    return (precision * (mean - pooled) ** 2).sum(axis=0)
