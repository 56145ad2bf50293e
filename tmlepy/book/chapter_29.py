"""Tables 29.1 to 29.3: a trial that learns its allocation, beside two fixed designs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import ndtri

from tmlepy.arrays import Floats
from tmlepy.book.recipe import Recipe, Run
from tmlepy.questions.adaptive_trial.allocation import (
    Allocation,
    Patients,
    randomize,
    targeted_means,
)
from tmlepy.simulation.drawing import Scenario

STRATA, SHARES = np.arange(1, 4), np.array([3, 2, 1]) / 6
SIZES = (100, 250, 500, 750, 1000, 2500, 5000)
RULE, UPDATE_EVERY = Allocation(burn_in=5, floor=0.01), 25


def _moments(u: Floats, v: Any) -> tuple[Floats, Floats]:
    """The outcome's mean and standard deviation under each arm."""
    base = 2 * u**2 + 2 * u + 1
    return np.array([base + 1 / (1 + v), base + v]), np.array([u + 1 / (1 + v), u + 1 + v])


def _patients(n: int, rng: Generator) -> dict[str, Any]:
    u, v = rng.random(n), rng.choice(STRATA, n, p=SHARES)
    mean, sd = _moments(u, v)
    y0, y1 = rng.gamma((mean / sd) ** 2, sd**2 / mean)
    return {"U": u, "V": v, "Y0": y0, "Y1": y1, "draw": rng.random(n)}


def _population() -> tuple[Floats, Floats]:
    """Each stratum's effect, and its variance under each arm. The quadrature is exact."""
    nodes, weights = np.polynomial.legendre.leggauss(2)
    mean, sd = _moments((nodes + 1) / 2, STRATA[:, None])
    return (mean[1] - mean[0]) @ weights / 2, sd**2 @ weights / 2


EFFECTS, VARIANCES = _population()
EFFECT = float(SHARES @ EFFECTS)
FIXED = {"balanced": np.full(3, 0.5), "optimal": 1 / (1 + np.sqrt(VARIANCES[0] / VARIANCES[1]))}
PATIENTS = Scenario(_patients, {"ate": EFFECT}, "Chapter 29")


def _designs(_: pd.DataFrame) -> dict[str, float]:
    figures: dict[str, float] = {}
    bounds = {}
    for name, g in FIXED.items():
        noise = VARIANCES[0] / (1 - g) + VARIANCES[1] / g
        bounds[name] = SHARES @ (noise + (EFFECTS - EFFECT) ** 2)
        figures |= {f"{name} design allocation_v{v}": g[v - 1] for v in STRATA}
        figures[f"{name} design eic_variance"] = bounds[name]
    ratio = bounds["optimal"] / bounds["balanced"]
    return figures | {"optimal_vs_balanced design variance_ratio": ratio}


def _adapt(so_far: Patients) -> Floats:
    """The book's strata all wait for the last of them."""
    return RULE(so_far) if so_far.by_cell().min() >= RULE.burn_in else FIXED["balanced"]


def _fits(data: pd.DataFrame) -> Iterator[tuple[str, int, float, float]]:
    """The effect and its standard error under each design, at each size."""
    n, draws = len(data), data["draw"].to_numpy()
    u, stratum = np.tile(data["U"], 2), np.tile(data["V"] - 1, 2)
    x = np.array([[u**0, u, np.full(2 * n, arm)] for arm in (0, 1)])
    y, arms = np.r_[data["Y0"], data["Y1"]], np.arange(2).repeat(n)
    worlds = Patients(y, arms, stratum, np.full(2 * n, 0.5), x, len(STRATA), False)
    trials = {
        "balanced": randomize(worlds, draws, lambda _: FIXED["balanced"], n),
        "optimal": randomize(worlds, draws, lambda _: FIXED["optimal"], n),
        "adaptive": randomize(worlds, draws, _adapt, UPDATE_EVERY),
    }
    for name, trial in trials.items():
        for size in SIZES:
            means = targeted_means(trial.take(np.arange(size)), RULE, calibrated=False)
            effect = means.linear(np.array([[-1.0, 1]]))
            yield name, size, effect.values[0], effect.std_err[0]


def _coverage(data: pd.DataFrame) -> dict[str, float]:
    return {
        f"{name}_n{size} tmle coverage": float(abs(value - EFFECT) <= ndtri(0.975) * error)
        for name, size, value, error in _fits(data)
    }


def _widths(data: pd.DataFrame) -> dict[str, float]:
    """A ratio of mean widths is that of their roots' mean squares, as for a relative MSE."""
    roots = {(name, size): np.sqrt(error) for name, size, _, error in _fits(data)}
    return {
        f"adaptive_vs_{fixed}_n{size} {role}": roots[name, size]
        for fixed in FIXED
        for size in SIZES
        for role, name in (("tmle", "adaptive"), ("fixed", fixed))
    }


BY_SIZE = r"(?P<row>.*)_(?P<column>n\d+)"
SETTINGS = (
    "The outcome is gamma, and the working model is linear in U and A within each of three "
    "strata. The adaptive design is updated every 25 patients once every arm of every stratum "
    "has five, and stays between 0.01 and 0.99. Standard errors are the book's."
)
CORRECTIONS = (
    "The working model is fitted twice, the first fit giving the second its variances and its "
    "reference design; the book takes that design from the first quarter of the patients. A "
    "stratum with fewer than two patients in an arm uses a fit to everyone."
)
TABLES = {
    "29.1": Recipe(
        "The balanced and the optimal allocation, and their efficiency bounds",
        "reproduces",
        2,
        lambda reps: [Run(PATIENTS, _designs, n=1, reps=2)],
        r"(?P<row>.*)",
        "The figures are integrals over the population, so replicates play no part.",
    ),
    "29.2": Recipe(
        "Coverage under balanced, optimal and adaptive allocation",
        "reproduces",
        1000,
        lambda reps: [Run(PATIENTS, _coverage, n=SIZES[-1])],
        BY_SIZE,
        SETTINGS,
        CORRECTIONS,
    ),
    "29.3": Recipe(
        "Width of the adaptive design's intervals, relative to fixed designs'",
        "within 0.01 from 2,500 patients; smaller trials do not reproduce",
        1000,
        lambda reps: [Run(Scenario(_patients, {"mean": 0}), _widths, n=SIZES[-1])],
        BY_SIZE,
        SETTINGS,
        f"{CORRECTIONS} The first update comes after about 87 patients, so the design that the "
        "book describes cannot give the gains that it prints for small trials.",
        baseline="fixed",
    ),
}
