import json
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from scipy.special import expit
from threadpoolctl import threadpool_limits

import tmlepy as tp

os.environ["MPLBACKEND"] = "Agg"
# Small problems are slower on several threads, and much slower on a busy machine.
threadpool_limits(1)
settings.register_profile(
    "quick",
    max_examples=25,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")
REFERENCE = Path(__file__).parent / "reference"
# What R's packages gave on those data.
R = {
    case["id"]: case["results"]
    for name in ("cohorts", "doses", "benefit")
    for case in json.loads((REFERENCE / f"{name}.json").read_text())
}


def confounded(n=400, seed=0):
    """The effect of A on Y is 2. `B` is a binary outcome, and `group` a text covariate."""
    rng = np.random.default_rng(seed)
    w, k = rng.normal(size=n), rng.integers(1, 9, n)
    group = rng.choice(["north", "south", "west"], n)
    a = (rng.random(n) < expit(0.7 * w + 0.4 * (group == "west") - 0.2)).astype(int)
    y = 2 * a + 1.5 * w + 0.05 * k**2 + (group == "west") + rng.normal(size=n)
    b = (rng.random(n) < expit(0.8 * a + w - 0.5)).astype(int)
    return pd.DataFrame({"Y": y, "B": b, "A": a, "W": w, "K": k, "group": group})


def reference(name):
    """A simulated data set on which R was run."""
    return pd.read_csv(REFERENCE / f"sim_{name}.csv")


def glm_fit(formula, data, **question):
    return tp.tmle(formula, data, **question).fit("glm")


def assert_influence(fit, data, name, rows=range(5), atol=0.05):
    """The influence curve is the estimate's derivative in each row's weight, the column `k`."""
    whole = fit(data.assign(k=1.0))
    nudged = [fit(data.assign(k=1 + 1e-3 * (data.index == row))).params[name] for row in rows]
    slopes = (nudged - whole.params[name]) * len(data) / 1e-3
    np.testing.assert_allclose(whole.influence[name][rows], slopes, atol=atol)


def assert_same(one, other, rtol=1e-7):
    """Every estimator's estimates, errors, intervals and p-values agree, whatever the labels."""
    np.testing.assert_allclose(one.summary_frame(), other.summary_frame(), rtol=rtol, atol=1e-10)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def data():
    return confounded()


@pytest.fixture(scope="session")
def nhefs():
    return tp.datasets.load("nhefs")
