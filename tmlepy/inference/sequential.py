"""Boundaries of two-sided group sequential tests, by Lan and DeMets' alpha spending."""

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.lazy import load, special

SPENDING = {"obrien-fleming": "O'Brien-Fleming", "pocock": "Pocock"}
# In standard deviations: where the normal density underflows, and where it stops mattering.
HIGHEST, WIDEST = 40, 10
POINTS_PER_SD = 8


def alpha_spent(fractions: Floats, alpha: float, spending: str | float) -> Floats:
    """The type I error allowed by each fraction of the trial. A number is a power of it."""
    if spending == "obrien-fleming":
        return 4 * special().ndtr(special().ndtri(alpha / 4) / np.sqrt(fractions))
    if spending == "pocock":
        return alpha * np.log1p((np.e - 1) * fractions)
    return alpha * fractions ** float(spending)


def boundaries(fractions: Floats, spent: Floats) -> Floats:
    """The |z| that a Brownian motion first passes at each look with the probability spent there.

    The paths that have not stopped are carried from look to look as masses on a grid.
    """
    steps = np.sqrt(np.diff(fractions, prepend=0))
    points: Floats = np.zeros(1)
    masses, found = np.ones(1), []
    for look, share in enumerate(np.diff(spent, prepend=0)):
        scale, step = np.sqrt(fractions[look]), steps[look]
        found.append(_crossed_with(share, points / scale, masses, step / scale))
        reach = min(found[-1], WIDEST) * scale
        grid, weights = _simpson(reach, steps[look : look + 2].min() / POINTS_PER_SD)
        kernel = np.exp(-(((grid[:, None] - points) / step) ** 2) / 2) / (step * np.sqrt(2 * np.pi))
        points, masses = grid, weights * (kernel @ masses)
    return np.array(found)


def futility_bounds(fractions: Floats, final: float, power: float) -> Floats:
    """The |z| below which, on the trend so far, the chance to pass `final` is under `power`."""
    bounds = np.sqrt(fractions) * (final + special().ndtri(power) * np.sqrt(1 - fractions))
    return np.where(fractions < 1, bounds.clip(0), np.nan)


def _crossed_with(probability: float, points: Floats, masses: Floats, step: float) -> float:
    def excess(boundary: float) -> float:
        return 2 * masses @ special().ndtr((points - boundary) / step) - probability

    return load("scipy.optimize").brentq(excess, 0, HIGHEST) if probability > 0 else np.inf


def _simpson(reach: float, spacing: float) -> tuple[Floats, Floats]:
    half = int(reach / spacing) + 1
    weights = np.r_[1, np.tile([4, 2], half)[:-1], 1] * reach / (3 * half)
    return np.linspace(-reach, reach, 2 * half + 1), weights
