"""Data on which the usual intervals fail: no support, rare events, long tails, curved surfaces."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from benchmarks.coverage.scenarios import coin, kang_schafer
from benchmarks.studies import SEED, study
from benchmarks.tables import percent

GRID = np.random.default_rng(0).normal(size=1_000_000)
HEADER = "Case", "n", "Parameter", "Bias", "RMSE", "Coverage", "Mean length"


# Each case draws a sample, and returns a question with the true values of some of its parameters.
def never_treatable(n, rng):
    """People over 70 are never treated, and treatment would harm them."""
    age, w = rng.normal(65, 10, n), rng.normal(size=n)
    a = coin(rng, expit(0.4 * w) * (age < 70))
    y = a * np.where(age < 70, 1, -1) + w + rng.normal(size=n)
    model = tp.tmle("Y ~ A | age + W", pd.DataFrame({"Y": y, "A": a, "age": age, "W": w}))
    return model, {"ate": 2 * np.mean(GRID < 0.5) - 1}


def never_followed(n, rng):
    """Those who enter late are all censored by time 2, and gain from treatment only after it."""
    late, a = rng.integers(2, size=(2, n))
    wait = rng.exponential(10, n)
    time = np.where(wait < 2, wait, 2 + (wait - 2) / np.where(late > a, 3, 1))
    end = rng.uniform(1, 2, n) + 4 * (1 - late)
    data = {"time": np.minimum(time, end), "status": (time <= end) * 1, "A": a, "late": late}
    model = tp.survival("Surv(time, status) ~ A | late", pd.DataFrame(data), times=5)
    return model, {"ate at 5": (np.exp(-1.1) - np.exp(-0.5)) / 2}


def rare_event(over_time, n, rng):
    """A risk of 2%, which is lowest in those who are seldom treated."""
    w = rng.normal(size=n)
    a, time = coin(rng, expit(1.3 * w - 2)), rng.exponential(np.exp(4.2 - 0.7 * w))
    end = rng.uniform(1, 3, n)
    data = pd.DataFrame(
        {"time": np.minimum(time, end), "status": (time <= end) * 1, "A": a, "W": w}
    )
    risk = np.mean(-np.expm1(-np.exp(0.7 * GRID - 4.2)))
    if over_time:
        model = tp.survival("Surv(time, status) ~ A | W", data, times=1, grid=4)
        return model, {"risk[1] at 1": risk, "ate at 1": 0}
    return tp.tmle("Y ~ A | W", data.assign(Y=(time <= 1) * 1)), {"mean[1]": risk, "ate": 0}


def informative_censoring(n, rng):
    w = rng.normal(size=n)
    a = coin(rng, expit(0.6 * w))
    time, end = rng.exponential(np.exp([1 - w + 0.5 * a, -w - 0.3 * a]))
    data = pd.DataFrame(
        {"time": np.minimum(time, end), "status": (time <= end) * 1, "A": a, "W": w}
    )
    free = [np.exp(-1.5 * np.exp(GRID - 1 - 0.5 * arm)).mean() for arm in (0, 1)]
    model = tp.survival("Surv(time, status) ~ A | W", data, times=1.5)
    return model, {"ate at 1.5": free[0] - free[1]}


def costs(n, rng):
    w = rng.normal(size=n)
    a = coin(rng, expit(0.7 * w))
    y = (rng.random(n) < 0.7) * np.exp(0.7 * w + 0.4 * a + 1.5 * rng.normal(size=n))
    base = 0.7 * np.exp((0.7**2 + 1.5**2) / 2)
    truth = {"mean[0]": base, "ate": base * np.expm1(0.4), "risk_ratio": np.exp(0.4)}
    return tp.tmle("Y ~ A | W", pd.DataFrame({"Y": y, "A": a, "W": w})), truth


def distorted(n, rng):
    return tp.tmle("Y ~ A | W1 + W2 + W3 + W4", kang_schafer(n, rng)), {"ate": 10}


def curved(dose, n, rng):
    """A sine, a square and a product confound, among five covariates."""
    w = rng.normal(size=(5, n))
    signal = np.sin(1.5 * w[0]) + 0.6 * w[1] * w[2] + 0.3 * (w[3] ** 2 - 1)
    a = signal + rng.normal(size=n) if dose else coin(rng, expit(0.8 * signal))
    y = a + 1.5 * signal + w[4] + rng.normal(size=n)
    data = pd.DataFrame(w.T).add_prefix("W").assign(A=a, Y=y)
    return (tp.semiparametric if dose else tp.tmle)("Y ~ A | .", data), {"A" if dose else "ate": 1}


def errors(case, n, learners, variances, number):
    """For each variance and parameter: the estimate and the limits, less the truth."""
    model, truth = case(n, np.random.default_rng([SEED, number]))
    fit = partial(model.fit, learners, estimators="tmle", progress=False, n_jobs=1)
    frames = (fit(variance=one).summary_frame().droplevel(1) for one in variances)
    figures = [frame.loc[[*truth], ["estimate", "ci_lower", "ci_upper"]] for frame in frames]
    return [*truth], np.array(figures) - np.c_[[*truth.values()]]


def table(run, cases, learners, variances):
    for name, (case, n, reps) in cases.items():
        found = run.map(partial(errors, case, n, learners, variances), range(run.count(reps)))
        error, low, high = np.transpose([figures for _, figures in found], (3, 2, 1, 0))
        covered, lengths = np.mean((low <= 0) & (high >= 0), -1), np.mean(high - low, -1)
        for place, parameter in enumerate(found[0][0]):
            own, label = error[place, 0], f"`{parameter}`"
            pairs = zip(covered[place], lengths[place], strict=True)
            cells = [cell for share, length in pairs for cell in (percent(share), f"{length:.3g}")]
            yield name, n, label, f"{own.mean():z.2g}", f"{np.mean(own**2) ** 0.5:.2g}", *cells


@study()
def hard_glm(run):
    """No support, rare events and long tails, with GLMs."""
    yield *HEADER, "Textbook coverage", "Textbook length"
    cases = {
        "Never treated over 70": (never_treatable, 2000, 400),
        "Half never followed": (never_followed, 2000, 200),
        "2% risk, poor overlap": (partial(rare_event, False), 2000, 1000),
        "2% risk, poor overlap, over time": (partial(rare_event, True), 2000, 500),
        "Informative censoring": (informative_censoring, 800, 300),
        "Lognormal costs": (costs, 500, 1000),
    }
    yield from table(run, cases, "glm", ["calibrated", "ic"])


@study()
def hard_learners(run):
    """Curved confounding, with the default learners."""
    yield HEADER
    cases = {
        "Kang-Schafer": (distorted, 1000, 100),
        "Curves and a product": (partial(curved, False), 500, 200),
        "Curves and a product, a slope": (partial(curved, True), 500, 600),
    }
    yield from table(run, cases, None, ["calibrated"])


def band_covers(number):
    model, _ = rare_event(True, 2000, np.random.default_rng([SEED, number]))
    curve = model.fit("glm", estimators="tmle").curves().loc["A = 1"]
    truth = -np.expm1(-np.c_[curve.index] * np.exp(0.7 * GRID[:50_000] - 4.2)).mean(axis=1)
    low, high = curve["band_lower"], curve["band_upper"]
    return ((low <= truth) & (truth <= high)).all(), (high - low).iloc[-1]


@study()
def rare_band(run):
    """The simultaneous band of the treated arm's curve, with a 2% risk and poor overlap."""
    covered, length = np.mean(run.map(band_covers, range(run.count(400))), axis=0)
    yield "n", "Bands that cover", "Mean length at the end"
    yield 2000, percent(covered), f"{length:.3g}"


def skewed_arm(n, rng):
    """Both arms have a mean of 1."""
    spreads = np.c_[[0.3, 1.5]]
    usual, skewed = np.exp(spreads * rng.normal(size=(2, n)) - spreads**2 / 2)
    return {"age": rng.normal(60, 10, n), "Y0": usual, "Y1": skewed}


@study()
def skewed_trial(run):
    """An adaptive trial with one lognormal arm and no effect."""
    trial = tp.AdaptiveTrial("Y ~ A | age", arms=(0, 1), p_treated="p", looks=[100, 200, 300])
    done = trial.simulate(tp.Scenario(skewed_arm, truth=0), seed=SEED, **run.replicates(1000))
    yield "Looks", "Trials that reject, %"
    yield "100, 200, 300", percent(done.frame.loc["reject"].iloc[0])


def treated_effect(data):
    model = tp.tmle("y ~ z | .", data, population="treated")
    res = model.fit(estimators="tmle", progress=False, n_jobs=1)
    return res.params["att"], *res.conf_int().loc["att"]


@study("acic")
def acic(run):
    """The 2016 Atlantic Causal Inference Conference's competition, beside its best entries."""
    yield "Method", "RMSE", "Median error", "Coverage", "Mean length"
    if run.acic is None:
        return
    folder, columns = run.acic.parent, ["estimate", "lower", "upper"]
    x, truth = pd.read_csv(folder / "x.csv.gz"), pd.read_csv(folder / "truth.csv", index_col=0)
    sets = dict([*pd.read_csv(run.acic).groupby("setting")][: run.count(len(truth))])
    frames = (x.assign(z=one["z"].to_numpy(), y=one["y"].to_numpy()) for one in sets.values())
    answers = {"tmlepy": pd.DataFrame(run.map(treated_effect, frames), [*sets], columns)}
    answers |= dict(iter(pd.read_csv(folder / "entries.csv", index_col=1).groupby("method")))
    rows = []
    for name, own in answers.items():
        scaled = own[columns].sub(truth["satt"], axis=0).div(truth["sd"], axis=0).loc[[*sets]]
        error, low, high = scaled.to_numpy().T
        rmse, covered = np.mean(error**2) ** 0.5, np.mean((low <= 0) & (high >= 0))
        rows.append((rmse, name, np.median(np.abs(error)), covered, np.mean(high - low)))
    best = sorted(row for row in rows[1:] if np.isfinite(row[0]))[:3]
    for rmse, name, median, covered, length in (rows[0], *best):
        yield name, f"{rmse:.4f}", f"{median:.4f}", percent(covered), f"{length:.3f}"
