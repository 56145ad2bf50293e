"""The one GLM solver, behind the GLM and GAM learners and every fluctuation."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.learners.families import Family, Gaussian
from tmlepy.learners.linalg import invert

MOST_STEPS = 100
MOST_HALVINGS = 60
# A Hessian is reused while each step cuts the remaining gain by this factor.
FAST = 0.01


@dataclass(frozen=True)
class Root:
    """Coefficients that solve the score equations, with the fit that they give."""

    coef: Floats
    eta: Floats
    mean: Floats
    converged: bool
    separated: bool


def newton(
    x: Floats,
    y: Floats,
    weights: Floats,
    family: Family,
    *,
    offset: Floats | float = 0.0,
    penalty: Floats | None = None,
    start: Floats | None = None,
    information: Floats | None = None,
    tolerance: float = 1e-16,
) -> Root:
    """Maximize the weighted log-likelihood less `coef' penalty coef / 2`.

    `information` stands in for the first Hessian, and must be exact for least squares.
    `tolerance` is the gain in log-likelihood per row at which to stop. Aliased columns keep
    their starting coefficients.
    """
    coef = np.zeros((*y.shape[:-1], x.shape[1])) if start is None else start
    eta = coef @ x.T + offset
    mean = family.mean(eta)
    score = weights * family.score(y, eta, mean)
    size = float(weights.sum())

    def shrinkage(coef: Floats) -> Floats | float:
        return 0.0 if penalty is None else coef @ penalty

    def inverted(information: Floats) -> Floats:
        return invert(information if penalty is None else information + penalty)

    inverse = None if information is None else inverted(information)
    last_gain = np.inf
    for _ in range(MOST_STEPS):
        gradient = (score @ x - shrinkage(coef)).ravel()
        if inverse is None or gradient @ inverse @ gradient > FAST * last_gain:
            inverse = inverted(family.information(x, weights, eta, mean))
        step = (inverse @ gradient).reshape(coef.shape)
        gain = last_gain = float(gradient @ step.ravel())
        move = step @ x.T
        if isinstance(family, Gaussian):
            eta = eta + move
            return Root(coef + step, eta, eta, converged=True, separated=False)

        reach = float(np.abs(move).max())
        # Under separation the fit keeps moving although the likelihood has nothing left to gain.
        separated = penalty is None and gain < 1e-10 * size and _moving(move, weights)
        done = separated or gain < tolerance * size
        for _ in range(MOST_HALVINGS):
            trial = eta + move
            mean = family.mean(trial)
            score = weights * family.score(y, trial, mean)
            slope = np.vdot(score, move) - np.sum(step * shrinkage(coef + step))
            # Concavity makes a step safe if it ends uphill; a short one may overshoot a little.
            if done or slope >= (-gain / 2 if reach < 1 else 0):
                break
            step, move, reach, gain = step / 2, move / 2, reach / 2, gain / 2
        coef, eta = coef + step, trial
        if done:
            return Root(coef, eta, mean, converged=True, separated=separated)
    return Root(coef, eta, mean, converged=False, separated=False)


def _moving(move: Floats, weights: Floats) -> bool:
    return bool(((np.abs(move) > 0.05) & (weights > 0)).any())


def null_start(x: Floats, y: Floats, weights: Floats, family: Family) -> Floats:
    """The intercept-only fit, for a design whose first column is the intercept."""
    mean = y @ weights / weights.sum()
    low, high = family.limits
    start = np.zeros((*y.shape[:-1], x.shape[1]))
    start[..., 0] = family.link(np.clip(mean, low + 1e-10, high - 1e-10))
    return start
