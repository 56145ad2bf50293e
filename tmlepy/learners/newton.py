"""The one GLM solver, behind the GLM and GAM learners and every fluctuation."""

import math

import numpy as np
from scipy.linalg import blas

from tmlepy.arrays import Floats, take_rows
from tmlepy.learners.families import Family, Gaussian, Reciprocal
from tmlepy.learners.linalg import Matrix, invert, predictor
from tmlepy.record import record

MOST_STEPS = 100
MOST_HALVINGS = 60
# A Hessian is reused only while each step cuts the remaining gain by this factor.
FAST = 0.01
# A new Hessian costs about one more step for so many columns.
COLUMNS_PER_STEP = 6
# A Hessian is as good as the root's own if no linear predictor has since moved further than this,
# which is usual once the gain per row is this small.
NEAR, NEAR_GAIN = 1e-6, 1e-14
# Primes, so that data stored in a repeating order are thinned evenly.
THINNINGS = (7, 23)


@record
class GLMSolution:
    """Coefficients that solve the score equations, with the fit that they give.

    It has the `inverse` of its information, if the last step happened to need that.
    """

    coef: Floats
    eta: Floats
    mean: Floats
    converged: bool
    separated: bool
    inverse: Floats | None = None


def newton(
    x: Matrix,
    y: Floats,
    weights: Floats,
    family: Family,
    *,
    offset: Floats | float = 0.0,
    penalty: Floats | None = None,
    start: Floats | None = None,
    information: Floats | None = None,
    tolerance: float = 1e-18,
) -> GLMSolution:
    """Maximize the weighted log-likelihood less `coef' penalty coef / 2`.

    `information` stands in for the first Hessian, and must be exact for least squares.
    `tolerance` is the log-likelihood per row left to gain at which to stop. Aliased columns keep
    their starting coefficients.
    """
    coef: Floats
    eta: Floats
    if start is None:
        coef, eta = np.zeros((*y.shape[:-1], x.shape[1])), np.zeros(y.shape) + offset
    else:
        coef, eta = start, predictor(x, start)
        eta += offset
    mean, size = family.mean(eta), float(weights.sum())
    goal, patience = tolerance * size, 1 + x.shape[1] // COLUMNS_PER_STEP
    # On the other links, a move in eta bounds the relative change in a row's curvature.
    unit_free = not isinstance(family, Reciprocal)

    def gradient_at(coef: Floats, eta: Floats, mean: Floats) -> Floats:
        score = family.score(y, eta, mean)
        score *= weights
        return (score @ x if penalty is None else score @ x - coef @ penalty).ravel()

    def inverse_of(information: Floats | None) -> Floats:
        if information is None:
            information = family.information(x, y, weights, eta, mean)
        return invert(information if penalty is None else information + penalty)

    gradient, inverse = gradient_at(coef, eta, mean), inverse_of(information)
    direction = inverse.dot(gradient)
    gain = float(gradient.dot(direction))
    # How far eta may be from where the Hessian was taken.
    drift = 0.0 if information is None else math.inf
    for _ in range(MOST_STEPS):
        step = direction.reshape(coef.shape)
        move = predictor(x, step)
        if isinstance(family, Gaussian):
            eta += move
            return GLMSolution(coef + step, eta, eta, True, False, inverse)
        reach = _largest(move)
        drift += reach if unit_free else 1
        if drift < 0.05 and gain * drift**2 < goal:  # This step needs no check, and is the last.
            eta += move
            kept = inverse if drift < NEAR else None
            return GLMSolution(coef + step, eta, family.mean(eta), True, False, kept)

        # Under separation the fit keeps moving although the likelihood has nothing left to gain.
        spent = penalty is None and unit_free and gain < 1e-10 * size
        separated = spent and reach > 0.05 and _largest(move * (weights > 0)) > 0.05
        for _ in range(MOST_HALVINGS):
            trial = eta + move
            mean = family.mean(trial)
            gradient = gradient_at(coef + step, trial, mean)
            slope = gradient.dot(direction)
            # Concavity makes a step safe if it ends uphill; a short one may overshoot a little.
            if slope >= 0 or gain < goal or (slope >= -gain / 2 and reach < 1):
                break
            step, move, reach = step / 2, move / 2, reach / 2
        coef, eta, last_gain = coef + step, trial, gain
        if separated:
            return GLMSolution(coef, eta, mean, converged=True, separated=True)

        direction = inverse.dot(gradient)
        gain = float(gradient.dot(direction))
        # A stand-in may be blind to a rare column, so it leaves the last step to a true Hessian.
        aim = NEAR_GAIN * size if drift == math.inf and penalty is None else 0
        rate = gain / max(last_gain, 1e-300)
        slow = rate > FAST or gain * rate**patience > max(aim, goal)
        if gain < aim or (slow and gain > goal):
            inverse, drift = inverse_of(None), 0.0
            direction = inverse.dot(gradient)
            gain = float(gradient.dot(direction))
        if gain < goal:
            return GLMSolution(coef, eta, mean, True, False, None if drift else inverse)
    return GLMSolution(coef, eta, mean, converged=False, separated=False)


def _largest(values: Floats) -> float:
    """The largest absolute value, in one pass and without a copy."""
    line = values.ravel()
    return abs(float(line[blas.idamax(line)])) if len(line) else 0.0


def null_start(x: Floats, y: Floats, weights: Floats, family: Family) -> Floats:
    """The intercept-only fit, for a design whose first column is the intercept."""
    mean = y @ weights / weights.sum()
    low, high = family.limits
    start = np.zeros((*y.shape[:-1], x.shape[1]))
    start[..., 0] = family.link(np.minimum(np.maximum(mean, low + 1e-10), high - 1e-10))
    return start


def quick_start(
    x: Floats, y: Floats, weights: Floats, family: Family
) -> tuple[Floats, Floats | None]:
    """A start and, with many rows, a stand-in for the information: both from a spread of rows."""
    start = null_start(x, y, weights, family)
    steps = [step for step in THINNINGS if len(x) >= step * max(1000, 30 * x.shape[1])]
    if isinstance(family, Gaussian) or not steps:
        return start, None
    rows = np.arange(0, len(x), max(steps))
    spread = take_rows(x, rows), y[..., rows], weights[rows] * max(steps)
    root = newton(*spread, family, start=start, tolerance=1e-6)
    if not root.converged or _largest(root.eta) >= 10:
        return start, None
    return root.coef, family.information(*spread, root.eta, root.mean)
