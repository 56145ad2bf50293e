"""CPU time and peak memory of every public call, and how they grow with rows and columns.

python benchmarks/scaling.py [WORD ...]   Only the calls whose names hold one of the words.
python benchmarks/scaling.py --large glm|learners
"""

import speed  # First, since it limits the threads.  # isort: skip

import argparse
import resource
import time
import tracemalloc
import warnings
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import tmlepy as tp

SMALL, USUAL, LONG, WIDE = (400, 10), (4000, 10), (40_000, 10), (4000, 100)
QUIET = {"progress": False, "n_jobs": 1}
PLOTS = "forest", "overlap", "balance", "influence", "truncation", "sensitivity"
PLOTTED = "msm", "survival", "longitudinal", "importance"


def awkward(rows, columns):
    """Data with five arms, 40 sites, a cluster for every four rows, and missing outcomes."""
    rng = np.random.default_rng(1)
    w, z = rng.normal(size=(rows, columns)), rng.integers(0, 2, rows)
    a = rng.binomial(1, expit(0.4 * w[:, 0] + 1.5 * z - 0.7))
    m = rng.binomial(1, expit(a - 0.5 + 0.3 * w[:, 1]))
    y = rng.binomial(1, expit(0.6 * a + 0.4 * m + w[:, 0] * w[:, 1] / 2 + w[:, 0] - 0.6))
    others = {"Y": y, "A": a, "Z": z, "M": m, "T": rng.integers(1, 11, rows)}
    others["gappy"] = np.where(rng.random(rows) < 0.85, y, np.nan)
    others["arm"] = rng.choice(list("abcde"), rows)
    others["site"] = pd.Series(rng.integers(0, 40, rows)).map("site {}".format)
    others["home"] = np.arange(rows) // 4
    others["coin"] = rng.integers(0, 2, rows)
    others["sampled"] = (y == 1) | (rng.random(rows) < 0.4)
    return pd.DataFrame(w).add_prefix("W").assign(**others)


def calls(data):
    """Each call by name, ready to run."""
    w = " + ".join(data.filter(regex="^W"))
    regimes, trial = {"never": 0, "always": 1}, tp.Randomized(0.5)
    questions = {
        "tmle": partial(tp.tmle, f"Y ~ A | {w}"),
        "tmle, 40 levels": partial(tp.tmle, f"Y ~ A | {w} + site"),
        "tmle, clusters": partial(tp.tmle, f"Y ~ A | {w}", cluster="home"),
        "tmle, five arms": partial(tp.tmle, f"Y ~ arm | {w}"),
        "tmle, missing outcomes": partial(tp.tmle, f"gappy ~ A | {w}"),
        "treated": partial(tp.tmle, f"Y ~ A | {w}", population="treated"),
        "subgroups": partial(tp.tmle, f"Y ~ A | {w} + T", by="T"),
        "trial": partial(tp.tmle, f"Y ~ coin | {w}", design=trial),
        "case-control": partial(tp.tmle, f"Y ~ A | {w}", design=tp.CaseControl(0.1)),
        "two-phase": partial(tp.tmle, f"Y ~ A | {w}", design=tp.TwoPhase("sampled", strata="Y")),
        "msm": partial(tp.msm, f"Y ~ A * Z | {w}"),
        "mediation": partial(tp.mediation, f"Y ~ A | {w}", mediator="M"),
        "iv": partial(tp.iv, f"Y ~ A | {w}", instrument="Z"),
        "semiparametric": partial(tp.semiparametric, f"Y ~ T | {w}"),
        "importance": partial(tp.importance, f"Y ~ {w} | Z"),
        "survival": partial(tp.survival, f"Surv(T, Y) ~ A | {w}", times=[5]),
        "longitudinal, long": lambda data: tp.longitudinal(
            f"Y ~ A | {w}", data.assign(visit=data.index % 4), id="home", time="visit"
        ),
        "longitudinal": partial(tp.longitudinal, f"Y ~ A + coin | {w} | M", regimes=regimes),
    }
    found = {k: lambda ask=ask: ask(data).fit("glm").summary() for k, ask in questions.items()}
    model = questions["tmle"](data)
    found["ctmle"] = lambda: model.fit("glm", estimators="ctmle").summary()
    found["default learners"] = lambda: questions["tmle"](data).fit(**QUIET).summary()
    prediction = tp.super_learner(f"Y ~ {w}", data)
    for name in ("glm", "lasso", "elastic_net", "gam", "kernel", "xgboost", "forest"):
        found[f"learner {name}"] = partial(prediction.fit, [name], **QUIET)
    res = model.fit("glm")
    for name in ("summary", "diagnostics", "balance", "sensitivity", "explain", "methods_text"):
        found[name] = lambda name=name: str(getattr(res, name)())
    found["truncation_path"], found["trim"] = res.truncation_path, res.trim
    found["bootstrap, 20"] = partial(res.bootstrap, 20, **QUIET)
    found["eta_bias, 20"] = partial(res.eta_bias, 20, **QUIET)
    found["posterior"] = lambda: res.posterior(stats.norm(0, 0.2)).credible_interval()
    found["permutation_test"] = questions["trial"](data).fit("glm").permutation_test
    found["t_test, contrast"] = lambda: str(res.t_test("ate = 0")) + str(res.contrast(np.sum))
    found["compare"] = lambda: str(tp.compare(res, res["iptw"]))
    censored = tp.super_learner(f"Surv(T, Y) ~ {w}", data, times=5)
    found["censored learner"] = partial(censored.fit, ["glm", "mean"], **QUIET)
    fitted = {name: questions[name](data).fit("glm") for name in PLOTTED}
    fitted["learners"] = prediction.fit(["glm", "mean"], **QUIET)
    found["predict"] = partial(fitted["learners"].predict, data)
    found["predict, msm"] = partial(fitted["msm"].predict, data)
    found["curves"] = lambda: questions["survival"](data).fit("glm", estimators="tmle").curves()
    protocol = tp.AdaptiveTrial(f"Y ~ coin | {w}", strata="Z", p_treated="p", looks=[len(data)])
    for name in ("allocation", "fit", "monitor"):
        found[f"adaptive {name}"] = partial(getattr(protocol, name), data.assign(p=0.5))
    plots = {kind: partial(res.plot, kind) for kind in PLOTS}
    plots |= {name: one.plot for name, one in fitted.items()}
    plots["path"] = partial(model.fit("glm", estimators="ctmle").plot, "path")
    plots["weights"] = partial(fitted["longitudinal"].plot, "weights")
    plots["manhattan"] = partial(fitted["importance"].plot, "manhattan")
    plots["posterior"] = res.posterior(stats.norm(0, 0.2)).plot
    for kind, draw in plots.items():
        found[f"plot {kind}"] = lambda draw=draw: (draw().figure.canvas.draw(), plt.close())
    found["simulate, 20"] = lambda: tp.simulate(
        tp.Scenario(lambda n, rng: data.sample(n, replace=True, random_state=rng), {"ate": 0}),
        lambda sample: questions["tmle"](sample).fit("glm"),
        n=len(data),
        reps=20,
        **QUIET,
    )
    return found


def cpu(call):
    start = time.process_time()
    call()
    spent = time.process_time() - start
    return spent if spent > 0.3 else speed.seconds(call, 3)


def megabytes(call):
    """The peak of Python's and numpy's memory; xgboost's own is not seen."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def growth(words):
    sized = [calls(awkward(*size)) for size in (SMALL, USUAL, LONG, WIDE)]
    print("| Call | 400 x 10 | 4,000 x 10 | Rows x 10 | Columns x 10 | MB | MB, rows x 10 |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name in sized[0]:
        if not words or any(word in name for word in words):
            sized[0][name]()  # Imports are paid once.
            small, usual, long, wide = (cpu(one[name]) for one in sized)
            less, more = (megabytes(one[name]) for one in sized[1:3])
            times = f"{small:.2g} s | {usual:.2g} s | {long / usual:.1f}x | {wide / usual:.1f}x"
            print(f"| {name} | {times} | {less:.1f} | {more / less:.1f}x |", flush=True)


def large(kind):
    rows, rng = {"glm": 10_000_000, "learners": 1_000_000}[kind], np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(20, rows)).T, copy=False).add_prefix("W")
    data["A"] = rng.binomial(1, expit(data["W0"] / 2))
    data["Y"] = rng.binomial(1, expit(data["W0"] + data["A"]))
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    print(tp.tmle("Y ~ A | .", data).fit("glm" if kind == "glm" else None).summary())
    added = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024
    size = data.memory_usage().sum()
    print(
        f"{time.perf_counter() - start:.0f} s; {added / size:.2f} times the frame's "
        f"{size / 1e6:,.0f} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--large", choices=["glm", "learners"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", tp.TmlepyWarning)
    large(arguments.large) if arguments.large else growth(arguments.words)
