"""The data and the calls that both `speed` and `peers` time."""

import itertools
import statistics
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from benchmarks.measure import seconds
from benchmarks.tables import duration

TEXTBOOK = {"estimators": "tmle", "variance": "ic"}
COMPARISON = "Work", "tmlepy", "Compared with", "Ratio"
SERIAL = itertools.count()


def simulated(n, p):
    rng = np.random.default_rng(0)
    w = rng.normal(size=(p, n))
    a = (rng.random(n) < expit(0.5 * w[0] - 0.3 * w[1])).astype(int)
    y = (rng.random(n) < expit(0.5 * a + w[0] + 0.3 * w[2])).astype(int)
    return pd.DataFrame({"Y": y, "A": a, **{f"W{i}": line for i, line in enumerate(w)}}, copy=False)


def clinical(n, p):
    """Correlated covariates that all matter. A third are yes or no, and a third are skewed."""
    rng = np.random.default_rng(7)
    z = rng.normal(size=(p, n)) + 0.5 * rng.normal(size=n)
    first, second = rng.normal(size=(2, p)) / p**0.5
    a = (rng.random(n) < expit(0.7 * first @ z - 0.6)) * 1
    y = (rng.random(n) < expit(0.4 * a + second @ z - 1)) * 1
    scales = lambda z: 55 + 10 * z, lambda z: (z > 0.5) * 1, lambda z: np.exp(z / 3)
    covariates = {f"W{i}": scales[i % 3](line) for i, line in enumerate(z)}
    return pd.DataFrame({"Y": y, "A": a, **covariates}, copy=False)


def rhc(run):
    """The RHC study, coded as numbers. A trial run spares its download and its width."""
    if run.quick:
        return simulated(300, 4)
    rhc = tp.datasets.load("rhc")
    w = pd.get_dummies(rhc.drop(columns=["los", "death", "rhc"]), drop_first=True).astype(float)
    w.columns = [f"W{i}" for i in range(w.shape[1])]
    return pd.concat([rhc["los"].rename("Y"), rhc["rhc"].rename("A"), w], axis=1)


def question(data):
    return tp.tmle("Y ~ A | " + " + ".join(data.columns[2:]), data)


def one_estimator(data):
    return question(data).fit("glm", **TEXTBOOK).bse


def four_estimators(data):
    return question(data).fit("glm").summary_frame()


def followed(n, covariates, periods):
    data, rng = simulated(n, covariates).drop(columns="Y"), np.random.default_rng(1)
    event = rng.geometric(expit(0.4 * data["W0"] - 0.3 * data["A"]) / periods)
    lost = np.minimum(rng.geometric(expit(0.3 * data["W1"]) / (2 * periods)), periods)
    return data.assign(time=np.minimum(event, lost), status=(event <= lost) * 1)


def survival(data, learners="glm", **options):
    last = data["time"].max()
    return (
        tp.survival("Surv(time, status) ~ A | .", data, times=[last // 2, last])
        .fit(learners, **options)
        .bse
    )


def treated(n, periods):
    """Three baseline covariates, and three that change."""
    rng, columns = np.random.default_rng(0), {}
    w, level, a = rng.normal(size=(3, n)), np.zeros((3, n)), np.zeros(n)
    for t in range(periods):
        level = 0.6 * level + 0.2 * a + rng.normal(size=(3, n))
        a = (rng.random(n) < expit(0.4 * level[0] + 0.2 * w[0] + 4 * (a - 0.5) * (t > 0))) * 1
        columns |= {f"L{i}_{t}": line for i, line in enumerate(level)} | {f"A{t}": a}
    y = (rng.random(n) < expit(level[0] + w[1] - a)) * 1
    return pd.DataFrame({f"W{i}": line for i, line in enumerate(w)} | columns | {"Y": y})


def longitudinal(data, learners="glm", **options):
    treatments = [name for name in data if name[0] == "A"]
    parts = (" + ".join(f"L{i}_{name[1:]}" for i in range(3)) for name in treatments)
    baseline = " + ".join(name for name in data if name[0] == "W")
    formula = f"Y ~ {' + '.join(treatments)} | {baseline} + {' | '.join(parts)}"
    return tp.longitudinal(formula, data).fit(learners, **options).bse


def warm_up():
    """Imports are not timed, for us or for the peers."""
    question(simulated(1000, 4)).fit(progress=False)


def afresh(work, data, repeats=1):
    """The median time of `work(data)`. A covariate is renamed each time, to miss caches."""
    last = [name for name in data if name[0] == "W"][-1]
    copies = (data.rename(columns={last: f"{last}_{next(SERIAL)}"}) for _ in range(repeats))
    return statistics.median(seconds(partial(work, copy)) for copy in copies)


def comparison(work, ours, name, theirs):
    """A row under `COMPARISON`. A peer that was not given has no time."""
    other = ("", "") if np.isnan(theirs) else (f"{name} {duration(theirs)}", f"{theirs / ours:.2f}")
    return work, duration(ours), *other
