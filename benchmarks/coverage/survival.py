"""Coverage of the default 95% intervals for risks over time, and the bias of the default grid."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from benchmarks.studies import study
from benchmarks.tables import percent

FORMULA = "Surv(time, status) ~ A | W + V"
# The rates of censoring and of a competing event, and the strength of W on the treatment.
COHORTS = {
    "Days, 30% censored": (0.0008, 0, 0.7),
    "Days, 70% censored": (0.004, 0, 0.7),
    "Competing events": (0.0008, 0.001, 0.7),
    "Poor overlap": (0.0008, 0, 2.3),
}


def rates(a, w, v, competing):
    return 0.002 * np.exp(0.7 * w + 0.3 * v - 0.5 * a), competing * np.exp(0.5 * w) + 1e-12


def generate(censoring, competing, strength, n, rng):
    w, v = rng.normal(size=n), rng.integers(2, size=n)
    a = (rng.random(n) < expit(strength * w)) * 1
    waits = rng.exponential(size=(3, n)) / [
        censoring * np.exp(0.4 * w + 0.3 * a),
        *rates(a, w, v, competing),
    ]
    return {"time": waits.min(axis=0), "status": waits.argmin(axis=0), "A": a, "W": w, "V": v}


def truth(competing):
    w, weights = np.polynomial.hermite_e.hermegauss(40)
    days = np.arange(301)[:, None, None]
    risks = []
    for a in (0, 1):
        own, other = rates(a, w, np.c_[[0, 1]], competing)
        risks.append(
            (own / (own + other) * -np.expm1(-(own + other) * days) @ weights).mean(1)
            / weights.sum()
        )
    effect = risks[1] - risks[0]
    lost = (effect[1:] + effect[:-1]).sum() / 2
    area = {"time_lost_difference at 300": lost} if competing else {"rmst_difference at 300": -lost}
    return {
        "risk[1] at 300": risks[1][300],
        "ate at 100": effect[100],
        "ate at 300": effect[300],
        **area,
    }


def analyse(learners, data, grid=None):
    model = tp.survival(FORMULA, data, times=[100, 300], cause=1, grid=grid)
    return model.fit(learners, estimators="tmle")


SCENARIOS = {k: tp.Scenario(partial(generate, *v), truth(v[1])) for k, v in COHORTS.items()}
HEADER = "Cohort", "n", *(f"`{parameter}`" for parameter in truth(0))


@study()
def survival_glm(run):
    """Time to an event, with GLMs."""
    yield HEADER
    for name, scenario in SCENARIOS.items():
        for n in (200, 1000):
            shares = run.simulate(scenario, partial(analyse, "glm"), n, 500)["coverage"]
            yield name, n, *(percent(shares[parameter, "tmle"]) for parameter in scenario.truth)


def covers(scenario, n, seed):
    effects = pd.Series(scenario.truth).iloc[1:]
    limits = analyse(None, scenario.sample(n, seed)).conf_int().loc[effects.index]
    return effects.between(*limits.to_numpy().T)


@study()
def survival_learners(run):
    """Time to an event, with the default learners."""
    yield *HEADER[:2], *HEADER[3:]
    name, n = "Days, 30% censored", 500
    hits = run.map(partial(covers, SCENARIOS[name], n), range(run.count(100)))
    yield name, n, *map(percent, np.mean(hits, axis=0))


def gap(scenario, n, seed):
    """To a grid eight times as fine, whose own bias is a 64th, in standard errors."""
    usual, fine = (analyse("glm", scenario.sample(n, seed), grid) for grid in (None, 192))
    return ((usual.params - fine.params) / fine.bse)[list(scenario.truth)]


@study()
def survival_grid(run):
    """The bias of the default grid of periods."""
    yield HEADER
    for name, scenario in list(SCENARIOS.items())[:3]:
        for n in (1000, 10_000):
            gaps = run.map(partial(gap, scenario, run.size(n, 1000)), range(run.count(8)))
            yield name, n, *map("{:.3f}".format, np.mean(gaps, axis=0))
