"""CPU time and peak memory of every public call, and how they grow with rows and columns."""

from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import tmlepy as tp
from benchmarks.measure import seconds, traced_megabytes
from benchmarks.studies import note, study
from benchmarks.tables import duration

SIZES = (1000, 10), (4000, 10), (40_000, 10), (4000, 100)
QUIET = {"progress": False, "n_jobs": 1}
PLOTS = "forest", "overlap", "balance", "influence", "truncation", "sensitivity"
PLOTTED = "msm", "survival", "longitudinal", "importance", "Kaplan-Meier", "dose_response", "cate"
RETOLD = "diagnostics", "balance", "sensitivity", "explain", "methods_text", "report"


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
    others["dose"] = 0.5 * w[:, 0] + z + rng.normal(size=rows)
    others["measured"] = np.where(rng.random(rows) < 0.8, w[:, 0] + rng.normal(size=rows), np.nan)
    others["entry"] = rng.uniform(0, 3, rows) * z
    others["exit"] = others["entry"] + rng.exponential(5, rows)
    others["stratum"] = others["home"] % 20
    others["weight"] = rng.uniform(1, 4, rows)
    return pd.DataFrame(w).add_prefix("W").assign(**others)


def calls(data):
    """Each call by name, ready to run."""
    w = " + ".join(data.filter(regex="^W"))
    regimes, trial = {"never": 0, "always": 1}, tp.Randomized(0.5)
    more = {"more": "dose + 0.5"}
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
        "impute": partial(tp.tmle, f"Y ~ A | {w} + measured", missing=tp.Impute(5)),
        "survey": partial(
            tp.tmle, f"Y ~ A | {w}", design=tp.Survey("weight", strata="stratum", psu="home")
        ),
        "delayed entry": partial(tp.survival, f"Surv(entry, exit, Y) ~ A | {w}", times=6),
        "Kaplan-Meier": partial(tp.survival, "Surv(exit, Y) ~ A | 1", times=6),
        "visits": lambda data: tp.longitudinal(
            f"dose ~ A | {w}",
            data.assign(day=90 * (data.index % 4) + data["T"] * (data.index % 4 > 0)),
            id="home",
            time="day",
            visits=[0, 90, 180, 270],
        ),
        "policy": partial(tp.tmle, f"Y ~ dose | {w}", regimes=more),
        "policy, survival": partial(tp.survival, f"Surv(T, Y) ~ dose | {w}", regimes=more, times=5),
        "policy over time": lambda data: tp.longitudinal(
            f"Y ~ dose | {w}",
            data.assign(visit=data.index % 4),
            id="home",
            time="visit",
            regimes=more,
        ),
        "odds_times": partial(tp.tmle, f"Y ~ A | {w}", regimes=tp.odds_times()),
        "dose_response": partial(tp.dose_response, f"Y ~ dose | {w}"),
        "msm, dose": partial(tp.msm, f"Y ~ dose | {w}"),
        "overlap": partial(tp.tmle, f"Y ~ A | {w}", population="overlap"),
        "elsewhere": partial(tp.tmle, f"Y ~ A | {w}", population=data[data["Z"] == 1]),
        "cate": partial(tp.cate, f"Y ~ A | {w}"),
        "optimal_rule": partial(tp.optimal_rule, f"Y ~ A | {w}", better="higher", budget=0.5),
        "optimal_rule, tree": partial(tp.optimal_rule, f"Y ~ A | {w}", better="higher", depth=2),
        "optimal_rule, two decisions": partial(
            tp.optimal_rule, f"Y ~ A + coin | {w} | M", better="higher"
        ),
    }
    found = {k: lambda ask=ask: ask(data).fit("glm").summary() for k, ask in questions.items()}
    model = questions["tmle"](data)
    found["ctmle"] = lambda: model.fit("glm", estimators="ctmle").summary()
    found["default learners"] = lambda: questions["tmle"](data).fit(**QUIET).summary()
    prediction = tp.super_learner(f"Y ~ {w}", data)
    for name in (
        "glm",
        "lasso",
        "elastic_net",
        "gam",
        "pairs",
        "hal",
        "kernel",
        "net",
        "xgboost",
        "forest",
        "bayesglm",
        "mars",
    ):
        found[f"learner {name}"] = partial(prediction.fit, [name], **QUIET)
    res = model.fit("glm")
    for name in RETOLD:
        found[name] = lambda name=name: str(getattr(model.fit("glm"), name)())
    found["likelihood"] = lambda: (
        questions["longitudinal"](data).fit("glm", estimators="tmle_likelihood").summary()
    )
    for name in ("groups", "rate", "importance"):
        found[f"cate {name}"] = lambda name=name: getattr(
            questions["cate"](data).fit("glm"), name
        )()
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
    found["auc"] = lambda: prediction.fit(["glm", "mean"], **QUIET).auc()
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
    spent = seconds(call)
    return spent if spent > 0.3 else seconds(call, 3)


@study()
def scaling(run):
    """How each call grows with rows and columns. Most calls: the middle four fifths."""
    yield "From 4,000 x 10", "Most calls", "The most"
    sized = [calls(awkward(run.size(rows, 1000), run.size(columns, 10))) for rows, columns in SIZES]
    growth = {}
    for name in list(sized[0])[:: 8 if run.quick else 1]:
        sized[0][name]()  # Imports are paid once.
        small, usual, long, wide = (cpu(one[name]) for one in sized)
        less, more = (traced_megabytes(one[name]) for one in sized[1:3])
        growth[name] = long / usual, more / less, wide / usual
        times = ", ".join(map(duration, (small, usual, long, wide)))
        note(f"{name}: {times}; {less:.1f} MB, {more:.1f} MB")
    labels = (
        "Time for ten times the rows",
        "Memory for ten times the rows",
        "Time for ten times the columns",
    )
    for label, ratios in pd.DataFrame(growth, labels).iterrows():
        most = "{:.0f} to {:.0f} times".format(*ratios.quantile([0.1, 0.9]))
        yield label, most, "; ".join(f"{x:.1f} times: {k}" for k, x in ratios.nlargest(2).items())
