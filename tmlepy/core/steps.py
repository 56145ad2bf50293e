"""The arithmetic of a TMLE, one step to a function. Every fit of `tp.tmle` goes through these."""

from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.learners.families import BINOMIAL, GAUSSIAN
from tmlepy.learners.newton import newton


def scale(values: Any, bounds: tuple[float, float]) -> Floats:
    """Put an outcome, or its predictions, on [0, 1].

    Examples
    --------
    >>> import tmlepy as tp
    >>> tp.steps.scale([2, 4, 10], (2, 10)).tolist()
    [0.0, 0.25, 1.0]
    """
    low, high = bounds
    if (low, high) == (0, 1):
        return np.asarray(values, dtype=float)
    return (np.asarray(values) - low) / ((high - low) or 1.0)


def unscale(values: Any, bounds: tuple[float, float]) -> Floats:
    """Put means or predictions back in the outcome's own unit.

    Examples
    --------
    >>> import tmlepy as tp
    >>> float(tp.steps.unscale(0.25, (2, 10)))
    4.0
    """
    low, high = bounds
    if (low, high) == (0, 1):
        return np.asarray(values, dtype=float)
    return low + ((high - low) or 1.0) * np.asarray(values)


def clever_covariate(g: Any, chance: Any = 1.0) -> Floats:
    """H for one arm: its `chance` under the rule, over its probability `g` in the data.

    Examples
    --------
    >>> import tmlepy as tp
    >>> tp.steps.clever_covariate([0.5, 0.1]).tolist()
    [2.0, 10.0]
    """
    return np.divide(chance, g)


def epsilon(y: Any, q: Any, h: Any, weights: Any = None, linear: bool = False) -> Floats:
    """Regress the outcomes on H, with logit `q` as the offset and no intercept.

    Give the rows of one arm. `h` may have a line for each of several covariates.

    Examples
    --------
    >>> import tmlepy as tp
    >>> tp.steps.epsilon([1, 1, 1, 0], [0.5] * 4, [2.0] * 4).round(3).tolist()
    [0.549]
    """
    y, family = np.asarray(y, dtype=float), GAUSSIAN if linear else BINOMIAL
    weights = np.ones(len(y)) if weights is None else np.asarray(weights)
    return newton(np.atleast_2d(h).T, y, weights, family, offset=family.link(np.asarray(q))).coef


def update(q: Any, h: Any, epsilon: Any, linear: bool = False) -> Floats:
    """Move every row's prediction by epsilon times H, on the logit scale.

    Examples
    --------
    >>> import tmlepy as tp
    >>> tp.steps.update([0.5, 0.5], [2.0, 4.0], 0.549).round(2).tolist()
    [0.75, 0.9]
    """
    q, epsilon, family = np.asarray(q), np.atleast_1d(epsilon), GAUSSIAN if linear else BINOMIAL
    shift = epsilon.dot(np.asarray(h).reshape(len(epsilon), -1))
    return family.mean(family.link(q) + shift.reshape(q.shape))


def estimate(q: Any, weights: Any = None) -> float:
    """Average one arm's predictions over all rows, with any `weights` of mean one.

    Examples
    --------
    >>> import tmlepy as tp
    >>> tp.steps.estimate([0.25, 0.75])
    0.5
    """
    return float(np.mean(q) if weights is None else np.dot(q, weights) / len(q))


def weighted_residual(y: Any, q: Any, h: Any, received: Any) -> Floats:
    """H (Y - Q) in the rows that `received` the arm, and 0 in the others.

    Adding Q less its mean gives that arm's influence curve.

    Examples
    --------
    >>> import tmlepy as tp
    >>> tp.steps.weighted_residual([1, 1], [0.75, 0.75], [2, 2], [True, False]).tolist()
    [0.5, 0.0]
    """
    return np.multiply(h, np.asarray(received)) * np.subtract(np.asarray(y), q)
