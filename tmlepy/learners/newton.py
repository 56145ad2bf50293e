"""The one GLM solver, behind the GLM and GAM learners and every fluctuation."""

import numpy as np

from tmlepy.arrays import Floats, take_rows
from tmlepy.learners.families import Family, Gaussian, Reciprocal
from tmlepy.learners.linalg import Matrix, invert, predictor
from tmlepy.record import record

MOST_STEPS = 100
MOST_HALVINGS = 60
# A Hessian is reused while each step cuts the remaining gain by this factor.
FAST = 0.01
# Below this many multiplications, a new Hessian costs less than the steps that it saves.
CHEAP_HESSIAN = 50_000
# Primes, so that data stored in a repeating order are thinned evenly.
THINNINGS = (7, 23)


@record
class GLMSolution:
    """Coefficients that solve the score equations, with the fit that they give.

    Least squares also has the `inverse` of its information, which does not change with the fit.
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
    coef = np.zeros((*y.shape[:-1], x.shape[1])) if start is None else start
    eta = predictor(x, coef) + offset
    mean = family.mean(eta)
    size = float(weights.sum())
    separable = penalty is None and not isinstance(family, Reciprocal)
    fast = FAST if x.shape[0] * x.shape[1] ** 2 > CHEAP_HESSIAN else 0

    def gradient_at(coef: Floats, eta: Floats, mean: Floats) -> Floats:
        gradient = (weights * family.score(y, eta, mean)) @ x
        return (gradient if penalty is None else gradient - coef @ penalty).ravel()

    def inverted(information: Floats) -> Floats:
        return invert(information if penalty is None else information + penalty)

    gradient = gradient_at(coef, eta, mean)
    inverse = inverted(
        family.information(x, y, weights, eta, mean) if information is None else information
    )
    direction = inverse @ gradient
    gain = float(gradient @ direction)
    for _ in range(MOST_STEPS):
        step = direction.reshape(coef.shape)
        move = predictor(x, step)
        if isinstance(family, Gaussian):
            eta = eta + move
            return GLMSolution(
                coef + step, eta, eta, converged=True, separated=False, inverse=inverse
            )

        # Under separation the fit keeps moving although the likelihood has nothing left to gain.
        separated = separable and gain < 1e-10 * size and _moving(move, weights)
        for _ in range(MOST_HALVINGS):
            trial = eta + move
            mean = family.mean(trial)
            gradient = gradient_at(coef + step, trial, mean)
            slope = gradient @ direction
            # Concavity makes a step safe if it ends uphill; a short one may overshoot a little.
            if (
                slope >= 0
                or gain < tolerance * size
                or (slope >= -gain / 2 and abs(move).max() < 1)
            ):
                break
            step, move = step / 2, move / 2
        coef, eta, last_gain = coef + step, trial, gain
        direction = inverse @ gradient
        gain = float(gradient @ direction)
        if not separated and gain > max(fast * last_gain, tolerance * size):
            inverse = inverted(family.information(x, y, weights, eta, mean))
            direction = inverse @ gradient
            gain = float(gradient @ direction)
        if separated or gain < tolerance * size:
            return GLMSolution(coef, eta, mean, converged=True, separated=separated)
    return GLMSolution(coef, eta, mean, converged=False, separated=False)


def _moving(move: Floats, weights: Floats) -> bool:
    return bool(((np.abs(move) > 0.05) & (weights > 0)).any())


def null_start(x: Floats, y: Floats, weights: Floats, family: Family) -> Floats:
    """The intercept-only fit, for a design whose first column is the intercept."""
    mean = y @ weights / weights.sum()
    low, high = family.limits
    start = np.zeros((*y.shape[:-1], x.shape[1]))
    start[..., 0] = family.link(np.clip(mean, low + 1e-10, high - 1e-10))
    return start


def quick_start(x: Floats, y: Floats, weights: Floats, family: Family) -> Floats:
    """With many rows, the fit to a spread of them, which spares most of the full Hessians."""
    start = null_start(x, y, weights, family)
    steps = [step for step in THINNINGS if len(x) >= step * max(1000, 30 * x.shape[1])]
    if isinstance(family, Gaussian) or not steps:
        return start
    rows = np.arange(0, len(x), max(steps))
    root = newton(
        take_rows(x, rows), y[..., rows], weights[rows], family, start=start, tolerance=1e-8
    )
    return root.coef if root.converged and np.abs(root.eta).max() < 10 else start
