"""Coverage of tp.semiparametric, and tp.importance's false discoveries under a global null."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from benchmarks.studies import study
from benchmarks.tables import percent

CURVED = "I(W^2) + W + V"
# The formula, the link, the true coefficients, and the rows.
QUESTIONS = [
    ("Y ~ A + A:V | W", "identity", [1, 0.5], 500),
    ("Z ~ B + B:V | W", "identity", [1, 0.5], 500),
    ("holed ~ A + A:V | W", "identity", [1, 0.5], 500),
    ("D ~ B | W + V", "log", [2], 1000),
    ("E ~ A | W + V", "log", [np.exp(0.2)], 1000),
]


def draw(n, rng):
    w, v = rng.uniform(-1.5, 1.5, n), rng.integers(2, size=n)
    signal = 0.5 * w + 0.6 * w**2 - 0.5
    a, b = signal + rng.uniform(-1.7, 1.7, n), rng.binomial(1, expit(signal))
    rest = 2 * signal + v + rng.normal(size=n) * (1 + 0.5 * v)
    y, risk = (1 + 0.5 * v) * a + rest, 0.18 * np.exp(0.6 * signal)
    return pd.DataFrame(
        {
            "W": w,
            "V": v,
            "A": a,
            "B": b,
            "Y": y,
            "Z": (1 + 0.5 * v) * b + rest,
            "holed": np.where(rng.random(n) < expit(1.5 + 0.5 * a - 0.5 * w), y, np.nan),
            "D": rng.binomial(1, risk * 2**b),
            "E": rng.binomial(1, risk * np.exp(0.2 * a)),
        }
    )


def covers(question, learners, right, seed):
    """`right` names the models that are given their true terms."""
    formula, link, truth, n = question
    effect = formula.partition("~")[2].partition("|")[0]
    true = {"outcome_model": f"~ {effect} + {CURVED}", "treatment_model": f"~ {CURVED}"}
    model = tp.semiparametric(formula, draw(n, np.random.default_rng(seed)), link=link)
    res = model.fit(learners, estimators=["tmle"], **{name: true[name] for name in right})
    lower, upper = res.conf_int().to_numpy().T
    return (lower <= truth) & (truth <= upper)


@study()
def semiparametric(run):
    """Semiparametric slopes and relative risks."""
    settings = {
        "Both right": ("glm", ["outcome_model", "treatment_model"]),
        "Q wrong": ("glm", ["treatment_model"]),
        "g wrong": ("glm", ["outcome_model"]),
        "Learners": (["glm", "gam"], []),
    }
    yield "Formula", "Link", "n", *settings
    for question in QUESTIONS:
        formula, link, _, n = question
        seeds = range(run.count(300))
        hits = (run.map(partial(covers, question, *one), seeds) for one in settings.values())
        yield f"`{formula}`", link, n, *(", ".join(map(percent, np.mean(h, axis=0))) for h in hits)


def discovers(genes, outcome):
    scan = tp.importance("Y ~ . | 1", genes.assign(Y=outcome)).fit(progress=False)
    return len(scan.discoveries()) > 0


@study()
def false_discoveries(run):
    """Scans with no true effect, where any discovery is false."""
    rng = np.random.default_rng(0)
    if run.genes:
        genes = pd.read_csv(run.genes).drop(columns="aml").copy()  # In one block, or pandas warns.
    else:
        shared = rng.normal(size=(38, 10)) @ rng.normal(size=(10, 3051)) / 3
        genes = pd.DataFrame(shared + rng.gamma(2, size=(38, 3051))).add_prefix("g")
    n = len(genes)
    outcomes = {
        "binary": lambda: rng.permutation(n) < 0.28 * n,
        "normal": lambda: rng.normal(size=n),
    }
    yield "Genes", "Outcome", "Scans with a discovery, %"
    for name, outcome in outcomes.items():
        found = run.map(partial(discovers, genes), [outcome() for _ in range(run.count(200))])
        yield "Golub's" if run.genes else "Simulated", name, percent(np.mean(found))
