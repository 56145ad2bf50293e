"""The likelihood of an additive effect along a submodel through the TMLE (chapter 28)."""

from collections.abc import Callable

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.data import Data
from tmlepy.core.variance import predicted
from tmlepy.inference.parameters import Parameter
from tmlepy.learners.families import BINOMIAL
from tmlepy.questions.tmle.estimand import Means

# Epsilon in its own standard errors: close together near 0, and out to 4,000 for a distant prior.
STEPS = np.sinh(np.arange(-45, 46) / 5)


def submodel(
    estimand: Means, estimator: Estimator, nuisances: BoundedFits, parameter: Parameter
) -> Floats | None:
    """The effect and the log-likelihood at each of `STEPS`, as two lines.

    None, unless this is the TMLE of the difference between two arms over everyone.
    """
    terms, data = parameter.terms, nuisances.data
    difference = sorted(terms.values()) == [-1, 1] and not (parameter.is_ratio or parameter.over)
    if not (estimator.kind.targets and difference) or estimator.kind.searches:
        return None
    pair = [estimand.interventions[mean] for mean in sorted(terms, key=terms.__getitem__)]
    for one in pair:
        if one.rule.size > 1 or any(
            v is not None for v in (one.stay_as_observed, one.population, one.among)
        ):
            return None
    groups = estimator.each([one.mean(nuisances) for one in pair])
    q = np.array([predicted(estimate) for group in groups for estimate in group])
    if data.binary and not ((q > 0) & (q < 1)).all():
        return None
    arms = [one.arms.start for one in pair]
    h = np.array([[-1], [1]]) / nuisances.g[arms]
    weights = data.sampling.weights / data.sampling.weights.sum()
    seen = data.received[arms] * weights
    move, information = (_binary if data.binary else _normal)(data, q, h, seen)
    tilt = q[1] - q[0] - weights @ (q[1] - q[0])
    information += weights @ tilt**2
    if not information > 0:
        return None

    def at(epsilon: float) -> tuple[float, float]:
        effects, outcomes = move(epsilon)
        top = (epsilon * tilt)[weights > 0].max()
        masses = weights * np.exp(np.minimum(epsilon * tilt - top, 0))
        # The rows' log masses average to minus the log of their total, as `tilt` has mean 0.
        return masses @ effects / masses.sum(), len(tilt) * (outcomes - top - np.log(masses.sum()))

    return np.array([*map(at, STEPS / np.sqrt(len(tilt) * information))]).T


# From epsilon to each row's effect, and to the outcomes' mean log-likelihood.
type Tilt = Callable[[float], tuple[Floats, float]]


def _binary(data: Data, q: Floats, h: Floats, seen: Floats) -> tuple[Tilt, float]:
    logit, cells = BINOMIAL.link(q), np.nonzero(seen)
    wrong_way, weights = 1 - 2 * data.y[cells[1]], seen[cells]

    def move(epsilon: float) -> tuple[Floats, float]:
        moved = logit + epsilon * h
        first, second = BINOMIAL.mean(moved)
        return second - first, -float(weights @ np.logaddexp(0, wrong_way * moved[cells]))

    return move, float((seen * h**2 * q * (1 - q)).sum())


def _normal(data: Data, q: Floats, h: Floats, seen: Floats) -> tuple[Tilt, float]:
    """The covariate is the residual variance times H, which makes the score the efficient one."""
    residuals = data.y - q
    variance = (seen * residuals**2).sum() / seen.sum()
    score, information = (seen * h * residuals).sum(), variance * (seen * h**2).sum()
    effects, slopes = q[1] - q[0], variance * (h[1] - h[0])

    def move(epsilon: float) -> tuple[Floats, float]:
        return effects + epsilon * slopes, epsilon * score - epsilon**2 * information / 2

    return move, float(information)
