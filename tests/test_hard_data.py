"""Rare events, long tails and long follow-up, each against a simulated truth."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import tmlepy as tp


def rare(n, rng):
    """Those who are seldom treated have the highest risk, and treatment does nothing."""
    w = rng.normal(size=n)
    a, y = rng.random((2, n)) < expit([1.3 * w - 2, -4.2 - 0.4 * w])
    return {"Y": y * 1, "A": a * 1, "W": w}


def costs(n, rng):
    """Both arms have a mean of 1."""
    return {"Y": rng.lognormal(-1.28, 1.6, n), "A": np.arange(n) % 2}


def coverage(generate, truth, formula, n, reps):
    def analysis(data):
        return tp.tmle(formula, data).fit("glm", estimators="tmle")

    frame = tp.simulate(tp.Scenario(generate, truth), analysis, n=n, reps=reps).summary_frame()
    return frame["coverage"].droplevel(1)


def test_events_that_were_never_seen_are_allowed_for():
    assert coverage(rare, {"ate": 0}, "Y ~ A | W", 1500, 150)["ate"] > 0.92


def test_a_long_tail_is_allowed_for():
    shares = coverage(costs, {"mean[0]": 1, "mean[1]": 1, "risk_ratio": 1}, "Y ~ A | 1", 300, 300)
    assert shares[["mean[0]", "mean[1]"]].mean() > 0.935 and shares["risk_ratio"] > 0.94


@pytest.mark.parametrize("name", ["ate", "risk_ratio"])
@pytest.mark.parametrize("factor", [0.5, 2])
def test_a_leaning_interval_reaches_no_effect_at_its_p_value(name, factor):
    data = pd.DataFrame(costs(300, np.random.default_rng(0)))
    res = tp.tmle("Y ~ A | 1", data.assign(Y=data["Y"] * factor ** data["A"])).fit("glm")
    limits = res.conf_int(res.pvalues[name]).loc[name]
    assert (limits - (name == "risk_ratio")).abs().min() < 1e-8


def test_a_trial_with_one_skewed_arm_keeps_its_level():
    def patients(n, rng):
        return {"Y0": rng.normal(1, 0.3, n), "Y1": rng.lognormal(-1.125, 1.5, n)}

    trial = tp.AdaptiveTrial("Y ~ A | 1", arms=(0, 1), p_treated="p", looks=[100, 200])
    done = trial.simulate(tp.Scenario(patients, truth=0), reps=200, progress=False)
    assert done.frame.loc["reject"].iloc[0] < 0.09


def followed(periods, seed, n=400):
    rng = np.random.default_rng(seed)
    marker, on, here, rows = rng.normal(size=n), np.zeros(n, bool), np.ones(n, bool), []
    for t in range(periods):
        marker = 0.9 * marker + 0.4 * rng.normal(size=n)
        on |= rng.random(n) < (0.03 if t else 0.3)
        event = rng.random(n) < expit(-5 - 0.5 * marker - 0.7 * on)
        now = {"id": np.arange(n), "t": t + 1, "L": marker, "A": on * 1, "Y": event * 1}
        rows.append(pd.DataFrame(now).assign(F=rng.binomial(1, expit(-marker)))[here])
        here &= ~event
    return pd.concat(rows)


@pytest.mark.parametrize("history", [None, 24])
def test_standard_errors_survive_many_periods_with_few_events(history):
    model = tp.longitudinal(
        "Event(Y) ~ A | L + F", followed(24, 11), id="id", time="t", history=history
    )
    errors = model.fit("glm").summary_frame()["std_err"].loc["ate[always vs never] at 24"]
    textbook = model.fit("glm", variance="ic", estimators="tmle").bse["ate[always vs never] at 24"]
    assert errors.between(0.5 * textbook, 1.7 * textbook).all()
    assert ("set history=" in str(model)) == (history is None)


def test_an_undetermined_epsilon_does_not_multiply_down_the_periods():
    model = tp.longitudinal("Event(Y) ~ A | L + F", followed(24, 0), id="id", time="t", history=24)
    assert model.fit("glm", estimators="tmle").bse["ate[always vs never] at 24"] < 0.1


def test_a_regime_that_few_follow_for_ten_periods():
    def analysis(data):
        question = {"id": "id", "time": "visit", "censored": "lost", "times": 10}
        model = tp.longitudinal("Event(death) ~ switched | cd4 + viral_load", data, **question)
        return model.fit("glm", estimators="tmle")

    frame = tp.simulate(tp.scenarios.when_to_switch(10), analysis, n=400, reps=60).summary_frame()
    assert frame["coverage"].filter(like="ate[").item() > 0.88


def test_a_sample_that_misses_the_heavy_weights_keeps_a_fair_error():
    """Over many samples, this risk has a standard deviation of 0.123."""
    cohort = tp.scenarios.when_to_switch(10)
    question = {"id": "id", "time": "visit", "censored": "lost", "times": 10}
    errors = [
        tp.longitudinal("Event(death) ~ switched | cd4 + viral_load", data, **question)
        .fit("glm", estimators="tmle")
        .bse["risk[never] at 10"]
        for data in (cohort.sample(500, seed) for seed in range(5000, 5020))
    ]
    assert np.median(errors) == pytest.approx(0.123, rel=0.08)


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
def test_pairs_converges_under_separation():
    rng = np.random.default_rng(33)
    w = rng.integers(2, size=(3, 200))
    a = rng.random(200) < expit(1.5 * w[0] + 4.5 * w[1] - 3 * w[2])
    data = pd.DataFrame(w.T).add_prefix("W").assign(A=a)
    fit = tp.super_learner("A ~ .", data).fit(["pairs", "mean"], nested=False)
    assert fit.weights["pairs"] > 0.8


def test_a_short_default_history_keeps_the_first_period():
    rng, (periods, n) = np.random.default_rng(0), (25, 150)
    level = rng.normal(size=(periods, n))
    on = np.tile(rng.random(n) < expit(level[0]), periods) * 1
    y = np.tile(2 * level[0] + rng.normal(size=n), periods)
    time, person = np.divmod(np.arange(periods * n), n)
    data = pd.DataFrame({"id": person, "t": time, "L": level.ravel(), "A": on, "Y": y})
    model = tp.longitudinal("Y ~ A | L", data, id="id", time="t")
    assert "set history=" in str(model)
    assert abs(model.fit("glm", estimators="gcomp").params["ate[always vs never]"]) < 0.5


def test_null_correlates_of_a_true_exposure_are_not_discovered():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 12))
    x[:, :5] = 0.9 * rng.normal(size=(200, 1)) + 0.436 * x[:, :5]
    x[:, 6] = x[:, 5] + 0.05 * x[:, 6]
    data = pd.DataFrame(x).add_prefix("g").assign(Y=x[:, 0] + x[:, 5] + rng.normal(size=200))
    scan = tp.importance("Y ~ . | 1", data).fit()
    groups = {
        frozenset({name, *own}) for name, own in scan.discoveries()["inseparable_from"].items()
    }
    assert groups == {frozenset({"g0"}), frozenset({"g5", "g6"})} and len(scan.discoveries()) == 2
    assert "cannot be told from" in str(scan.summary())
    assert len(tp.importance("Y ~ . | 1", data, max_correlation=0.75).fit().discoveries()) == 7
