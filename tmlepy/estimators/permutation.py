"""A test of no effect in anyone that rests on the randomization alone."""

from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.designs.schemes import group_means
from tmlepy.estimators.analysis import Analysis
from tmlepy.estimators.learning import OUTCOME, Learned, learn
from tmlepy.parallel import ALONE

BATCH_CELLS = 2**20


def residuals_without_treatment(analysis: Analysis) -> Floats:
    """Fit Q blind to the arms. With no effect, any assignment would have left these residuals."""
    sample, model = analysis.sample, analysis.models[OUTCOME]
    arm = np.zeros_like(sample.arm)
    if isinstance(model, Learned):
        model = Learned(model.learner, model.features.assign(arm))
    blind = replace(sample, arm=arm, n_arms=1 if isinstance(model, Learned) else sample.n_arms)
    return sample.y - learn(blind, {OUTCOME: model}, analysis.plan, ALONE)[OUTCOME].values[0]


def permutation_test(
    analysis: Analysis, unit: Ints, group: Ints, n: int, rng: np.random.Generator
) -> tuple[float, float]:
    """The observed statistic and its p-value, from dealing each group's arms anew `n` times."""
    sample = analysis.sample
    weights = sample.sampling.weights * sample.observed
    first = np.unique(unit, return_index=True)[1]
    members = np.bincount(group[first])[group[first]]
    order = np.lexsort([group[first], members])
    arm, group = sample.arm[first][order], group[first][order]
    # Groups of one size are shuffled together, as the lines of one table.
    arm = arm.astype(np.min_scalar_type(sample.n_arms))
    tables = [arm[members[order] == size].reshape(-1, size) for size in np.unique(members)]
    residuals = residuals_without_treatment(analysis)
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
    return observed, (1 + extreme) / (1 + n)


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
