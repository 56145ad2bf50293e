"""The targeting step of link E[Y | A, W] = A * V'beta + r(W) (chapter 22 and A.15)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError
from tmlepy.learners.families import FAMILIES, GAUSSIAN, Family
from tmlepy.learners.linalg import gram, invert
from tmlepy.learners.newton import MOST_STEPS, newton
from tmlepy.record import record

# Nothing keeps a log-linear risk below 1, so the weight 1 / (1 - Q) needs a cap.
HIGHEST_RISK = 0.9
NO_FINITE_RATIO = (
    "The relative risk has no finite estimate: some group of the exposure and its modifiers has "
    "too few events. Use fewer modifiers, or link='identity'."
)


@record
class Exposure:
    """`a` is the exposure less its `origin`, and `v` has a line for each coefficient."""

    a: Floats
    v: Floats
    binary: bool
    origin: float = 0.0
    log: bool = False
    # What to write in place of terms that are too far from 0.
    remedy: str = ""

    @property
    def family(self) -> Family:
        return FAMILIES["poisson"] if self.log else GAUSSIAN

    def take(self, rows: Ints) -> Exposure:
        return replace(self, a=self.a[rows], v=self.v[:, rows])


class Fit(NamedTuple):
    """A regression in the model's form. `r` is its linear predictor at the exposure's origin."""

    beta: Floats
    r: Floats

    def eta(self, exposure: Exposure) -> Floats:
        return self.beta @ exposure.v * exposure.a + self.r

    def q(self, exposure: Exposure) -> Floats:
        return exposure.family.mean(self.eta(exposure))


class Move(NamedTuple):
    """A point of the submodel, its clever covariates, and each row's weight in their score."""

    fit: Fit
    clever: Floats
    emphasis: Floats


def move(exposure: Exposure, initial: Fit, g: Floats, epsilon: Floats, risks: bool) -> Move:
    """Add epsilon * V * (A - centre) to the linear predictor.

    The centre is such that the score has mean zero if either r or g is right.
    """
    a, v, beta = exposure.a, exposure.v, initial.beta + epsilon
    centre = g - exposure.origin
    emphasis: Floats = np.ones(len(a))
    if exposure.log and exposure.binary:
        q = exposure.family.mean(np.array([initial.r, initial.r + initial.beta @ v]))
        unexposed, exposed = 1 / (1 - risks * np.minimum(q, HIGHEST_RISK))
        g = np.clip(g, 0, 1)
        odds = g * exposed * exposure.family.mean(beta @ v)
        centre, emphasis = odds / (odds + (1 - g) * unexposed), np.where(a, exposed, unexposed)
    elif exposure.log:
        # The efficient centre needs the exposure's whole density. These weights need its mean.
        emphasis = exposure.family.mean(-beta @ v * a)
    return Move(Fit(beta, initial.r - epsilon @ v * centre), v * (a - centre), emphasis)


def target(
    y: Floats,
    exposure: Exposure,
    initial: Fit,
    g: Floats,
    weights: Floats,
    risks: bool = False,
    scoring: Floats | None = None,
) -> tuple[Fit, Floats]:
    """The targeted fit, and beta's textbook influence curves, which include the `weights`.

    `g` is E[A | W], and `risks` says that the outcome is binary. A row whose outcome is missing
    has weight zero. `scoring` replaces the weights in the curves, to reach held-out rows.
    """
    epsilon: Floats = np.zeros(len(initial.beta))
    offset = initial.eta(exposure)
    for _ in range(MOST_STEPS):
        _, clever, emphasis = move(exposure, initial, g, epsilon, risks)
        root = newton(clever.T, y, weights * emphasis, exposure.family, offset=offset)
        change, epsilon = (root.coef - epsilon) @ clever, root.coef
        if root.separated or not exposure.log or np.abs(change).max() < 1e-9:
            break
    else:
        raise TmlepyError(NO_FINITE_RATIO)
    if root.separated or not root.converged:
        raise TmlepyError(NO_FINITE_RATIO)
    fit, clever, emphasis = move(exposure, initial, g, epsilon, risks)
    clever = clever * emphasis
    slope = clever * weights @ (exposure.v * exposure.a * (y if exposure.log else 1)).T / len(y)
    # Solved through a cross-product, so that the modifiers' units do not matter.
    scale = invert(gram(exposure.v.T, weights))
    residuals = (y - fit.q(exposure)) * (weights if scoring is None else scoring)
    return fit, np.linalg.pinv(scale @ slope) @ scale @ clever * residuals
