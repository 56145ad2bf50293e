"""Inverse probability weighting over time: each outcome has its person's last weight."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.designs.sampling import Sampling
from tmlepy.estimators.longitudinal.estimand import Regimes
from tmlepy.estimators.longitudinal.projection import Cells, Counts, Projection, Solution
from tmlepy.estimators.longitudinal.weights import Weights
from tmlepy.inference.calibration import MOST_LEVERAGE_HELD_OUT


def weighted_counts(
    estimand: Regimes, projection: Projection, regimes: Sequence[Weights]
) -> Counts:
    totals, trials = projection.counts([*map(estimand.outcomes, projection.cells)])
    weights = [
        np.array([regimes[regime].last(len(estimand.span(cells))) for regime in cells.regimes])
        for cells in projection.cells
    ]
    return Counts(
        [*map(np.multiply, weights, totals, strict=True)],
        [*map(np.multiply, weights, trials, strict=False)],
    )


def error_of_weighting(
    estimand: Regimes,
    projection: Projection,
    regimes: Sequence[Weights],
    counts: Counts,
    solution: Solution,
    sampling: Sampling,
) -> Floats:
    """What the fitted weights add, and what the heaviest take from their own residuals."""
    scores = projection.scores(counts, solution)
    errors = np.zeros(scores[0][:, 0].shape)
    parts = zip(projection.cells, scores, counts.trials, solution.fitted, strict=True)
    for cells, score, trials, fitted in parts:
        reach = np.einsum("jrn,jrn->rn", np.tensordot(solution.inverse, cells.x, 1), cells.x)
        curvature = cells.h * trials * projection.family.slope(fitted) * sampling.weights
        pull = np.minimum(curvature * reach / sampling.n_rows, MOST_LEVERAGE_HELD_OUT)
        errors += (score * pull / (1 - pull)).sum(axis=1)
        for regime, lines in zip(cells.regimes, score.transpose(1, 0, 2), strict=True):
            terms = [lines[:, : len(ends)] * ends for ends in _endings(estimand, cells)]
            errors += regimes[regime].influence(terms)
    return errors


def _endings(estimand: Regimes, cells: Cells) -> list[Flags]:
    """Of the people present at each step, those for whom it is the last."""
    sizes = [estimand.panel.steps[number].size for number in estimand.span(cells)]
    return [np.arange(size) >= going_on for size, going_on in pairwise([*sizes, 0])]
