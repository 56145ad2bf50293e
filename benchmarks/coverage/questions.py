"""Coverage of the default 95% TMLE interval for the questions beyond the average effect.

A fifth of the outcomes are missing, and the effect varies with W and V.
"""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from benchmarks.coverage import by_parameter
from benchmarks.studies import study


def generate(n, rng):
    """`A` is confounded, `Z` a binary mediator, `M` a normal one, and `D` a dose that A moves."""
    w, v, u = rng.normal(size=n), rng.integers(2, size=n), rng.normal(size=n)
    a = (rng.random(n) < expit(0.7 * w + 0.4 * v - 0.4)) * 1
    s = (rng.random(n) < expit(0.4 * w)) * 1
    z = (rng.random(n) < expit(a + 0.5 * w - 0.5)) * 1
    m = 0.6 * a + 0.3 * w + rng.normal(size=n)
    strong, weak = ((rng.random(n) < expit(k * a + u - 1)) * 1 for k in (2, 0.3))
    level = 10 + w + v + rng.normal(size=n)
    level[rng.random(n) > expit(1.7 + 0.5 * w - 0.4 * a)] = np.nan
    effect = 1 + 0.5 * w + 0.5 * v
    outcomes = {
        "Y": level + a * effect,
        "B": np.where(np.isnan(level), np.nan, rng.random(n) < expit(a * effect / 2 + w / 2 - 1)),
        "YS": level + a * (effect + s),
        "YZ": level + a + z + a * z,
        "YM": level + a + m + a * m,
        "YD": level + 2 * strong + u,
        "YE": level + 2 * weak + u,
    }
    return {"W": w, "V": v, "A": a, "S": s, "Z": z, "M": m, "D": strong, "E": weak, **outcomes}


def truths():
    data = pd.DataFrame(generate(4_000_000, np.random.default_rng(0)))
    a, w, v = data["A"], data["W"], data["V"]
    effect, z0, z1 = 1 + 0.5 * w + 0.5 * v, expit(0.5 * w - 0.5), expit(0.5 * w + 0.5)
    risk0, risk1 = expit(w / 2 - 1), expit(effect / 2 + w / 2 - 1)
    risk = np.where(a, risk1, risk0).mean()
    log_odds = [np.log(r.mean() / (1 - r.mean())) for r in (risk0, risk1)]
    return {
        "Treated": {"att": effect[a == 1].mean()},
        "Untreated": {"atc": effect[a == 0].mean()},
        "Treated, binary": {"att": (risk1 - risk0)[a == 1].mean()},
        "Subgroups": {"ate | V=1": 1.5, "ate | V=1 vs 0": 0.5},
        "Joint treatment": {"interaction": 1},
        "Attributable, binary": {"par": risk - risk0.mean(), "paf": 1 - risk0.mean() / risk},
        "Rules": {"ate[rule vs never]": (effect * (w > 0)).mean(), "ate[coin vs never]": 0.375},
        "Linear MSM": {"A": 1, "A:W": 0.5},
        "Logistic MSM": {"A": log_odds[1] - log_odds[0]},
        "Binary mediator": {"nde": 1 + z0.mean(), "nie": 2 * (z1 - z0).mean(), "cde[1]": 2},
        "Normal mediator": {"nde": 1, "nie": 1.2, "nde_exposed": 1 + data["M"][a == 1].mean()},
        "Instrument": {"iv": 2},
        "Weak instrument": {"iv": 2},
    }


def question(name, data):
    tmle = partial(tp.tmle, data=data)
    rules = {"never": 0, "rule": "W > 0", "coin": 0.3}
    return {
        "Treated": lambda: tmle("Y ~ A | W + V", population="treated"),
        "Untreated": lambda: tmle("Y ~ A | W + V", population="untreated"),
        "Treated, binary": lambda: tmle("B ~ A | W + V", population="treated"),
        "Subgroups": lambda: tmle("Y ~ A | W", by="V"),
        "Joint treatment": lambda: tmle("YS ~ A + S | W + V"),
        "Attributable, binary": lambda: tmle("B ~ A | W + V", attributable=True),
        "Rules": lambda: tmle("Y ~ A | W + V", regimes=rules),
        "Linear MSM": lambda: tp.msm("Y ~ A * (W + V) | 1", data),
        "Logistic MSM": lambda: tp.msm("B ~ A | W + V", data),
        "Binary mediator": lambda: tp.mediation("YZ ~ A | W + V", data, mediator="Z"),
        "Normal mediator": lambda: tp.mediation("YM ~ A | W + V", data, mediator="M"),
        "Instrument": lambda: tp.iv("YD ~ D | W + V", data, instrument="A"),
        "Weak instrument": lambda: tp.iv("YE ~ E | W + V", data, instrument="A"),
    }[name]()


def analyse(name, learners, data):
    return question(name, data).fit(learners, estimators=["tmle"])


@study()
def questions(run):
    """Populations, subgroups, rules, MSMs, mediation and instruments."""
    scenarios = {name: tp.Scenario(generate, truth) for name, truth in truths().items()}
    columns = ("glm", 300, 1000), ("glm", 1000, 1000), (None, 500, 200)
    return by_parameter(run, "Question", scenarios, analyse, columns)
