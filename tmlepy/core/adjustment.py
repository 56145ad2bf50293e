"""Choose the adjustment that gives the effect the least cross-validated variance (A.19, A.23)."""

from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.data import Data
from tmlepy.learners.ensemble import Risk, best_weights
from tmlepy.learners.losses import squared_error

NO_ADJUSTMENT = "no adjustment"


def arm_means(data: Data) -> Floats:
    """The Q that adjusts for nothing."""
    weights = data.received * data.sampling.weights
    means = weights @ data.y / weights.sum(axis=1)
    return np.broadcast_to(means[:, None], weights.shape)


def least_variance(
    candidates: dict[str, Floats],
    risks: list[Risk],
    data: Data,
    g: Floats,
    fold: Ints,
    convex: bool,
) -> tuple[Floats, list[Risk]]:
    """Each row's weights on held-out (arms, rows) predictions, and `risks` with variances in them.

    The influence curve is linear in Q, so this is least squares on the candidates' curves. A
    fold's weights come from the other folds, or a small trial's interval would be too short.
    """
    g = np.broadcast_to(g, data.assigned.shape)

    def errors(rows: Ints) -> Floats:
        part = data.take(rows)
        return np.array([_errors(q[:, rows], part, g[:, rows]) for q in candidates.values()])

    def without(number: int) -> Floats:
        lines = errors(np.flatnonzero(fold != number))
        return best_weights(lines, 0 * lines[0], np.ones(lines.shape[1]), squared_error, convex)

    weights = np.array([without(number) for number in range(fold.max() + 1)])
    measured = {
        name: Risk(name, float(squares.sum()), float(squares.std() * len(squares) ** 0.5), weight)
        for name, squares, weight in zip(
            candidates,
            errors(np.arange(len(fold))) ** 2,
            weights.mean(axis=0).tolist(),
            strict=True,
        )
    }
    rows = [Risk(NO_ADJUSTMENT, np.nan, np.nan, 0.0), *risks]
    return weights[fold], [measured.get(row.learner, replace(row, weight=0.0)) for row in rows]


def _errors(q: Floats, data: Data, g: Floats) -> Floats:
    """Units' errors, whose squares add up to the mean variance of a difference between arms."""
    sampling, arms = data.sampling, data.n_arms
    h = data.received / g
    h /= np.maximum(sampling.mean(h), 1e-300)[:, None]
    targeted = q + sampling.mean(h * (data.y - q))[:, None]
    curves = h * (data.y - targeted) + targeted - sampling.mean(targeted)[:, None]
    contrasts = np.linalg.eigh(np.eye(arms) - 1 / arms)[1][:, 1:].T * np.sqrt(2 / (arms - 1))
    return sampling.deviations(contrasts @ curves * sampling.weights).ravel()
