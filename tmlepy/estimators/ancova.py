"""Chapter 12's linear adjustments for a trial. They differ only in the covariates' slopes."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.estimators.aiptw import aiptw
from tmlepy.estimators.expansion import Derivatives, Expansion
from tmlepy.estimators.learning import ANCOVA, OUTCOME, TREATMENT
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Prediction
from tmlepy.estimators.targets import Target
from tmlepy.learners.linalg import invert


class Moments(NamedTuple):
    """For each arm: its size, the means of the covariates and Y, and their sums of products."""

    sizes: Floats
    means: Floats
    products: Floats

    def slopes(self, weights: Floats | list[float], between: float = 0.0) -> Floats:
        """Regress Y on the covariates, weighing each arm's products and the gap between arms."""
        gap = self.means[1] - self.means[0]
        total = np.tensordot(weights, self.products, 1) + between * np.outer(gap, gap)
        return invert(total[:-1, :-1]) @ total[:-1, -1]


def common_slopes(m: Moments) -> Floats:
    return m.slopes([1, 1])


def separate_slopes(m: Moments) -> Floats:
    return (m.sizes[1] * m.slopes([1, 0]) + m.sizes[0] * m.slopes([0, 1])) / m.sizes.sum()


def koch_slopes(m: Moments) -> Floats:
    return m.slopes(1 / (m.sizes * np.maximum(m.sizes - 1, 1e-9)))


def leon_slopes(m: Moments) -> Floats:
    gap = (m.means[1] - m.means[0])[:-1]
    spread = m.products.sum(axis=0)[:-1, :-1] + np.outer(gap, gap) / (1 / m.sizes).sum()
    return invert(spread) @ (m.sizes[::-1] / m.sizes @ m.products[:, :-1, -1])


def targeted_slopes(m: Moments) -> Floats:
    """Weighted by 1 / g^2, with no term for the arm: that is what shrinks the effect."""
    return m.slopes(m.sizes**-2, 1 / float(m.sizes.sum()))


def adjusted_mean(
    slopes: Callable[[Moments], Floats], nuisances: Nuisances, target: Target
) -> Expansion:
    """An arm's mean, less the slopes times its covariates' distance from everyone's."""
    sample, regression = nuisances.sample, nuisances.fits[ANCOVA].regression
    assert regression is not None
    if sample.n_arms != 2 or not sample.complete:
        raise TmlepyError("Chapter 12's estimators need two arms and no missing outcomes.")
    # The design's first column is the intercept, and its last the arm.
    lines = np.vstack([regression.features.x.T[1:-1], sample.y])
    weights = sample.assigned * sample.sampling.weights
    sizes = weights.sum(axis=1)
    means = weights @ lines.T / sizes[:, None]
    centred = lines - means[sample.arm].T
    gamma = slopes(Moments(sizes, means, np.array([centred * w @ centred.T for w in weights])))
    q = (means[:, -1] - means[:, :-1] @ gamma)[:, None] + gamma @ lines[:-1]
    fits = {OUTCOME: q, TREATMENT: np.broadcast_to(sizes[:, None] / sizes.sum(), q.shape)}
    known = {role: Prediction(values, known=True) for role, values in fits.items()}
    mean = aiptw(Nuisances(replace(sample, bounds=None), known), target)
    return replace(mean, derivatives=lambda: Derivatives(mean.residual(), regression.leverage))
