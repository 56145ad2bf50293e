"""The super learner of a censored time, and the scenarios with censoring."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import tmlepy as tp
from tmlepy.learners import Fit, Learner

LUNG = tp.datasets.load("lung")
FORMULA = "Surv(time, status) ~ age + sex"


def exponential(n, competing=0.0):
    """The event's rate is exp(W), and censoring depends on W too."""
    rng = np.random.default_rng(0)
    w = rng.uniform(-1, 1, n)
    times = rng.exponential(size=(3, n)) / [0.7 * np.exp(w), np.exp(w), 0 * w + competing + 1e-12]
    return pd.DataFrame({"time": times.min(axis=0), "status": times.argmin(axis=0), "W": w})


def test_leave_one_out_hazard_risk_matches_statsmodels():
    data = tp.scenarios.sparse_survival().sample(30)
    model = tp.super_learner("Surv(time, status) ~ W1", data, times=[2, 4])
    fit = model.fit("glm", folds=30)
    long = data.reset_index().merge(pd.DataFrame({"t": model.grid}), how="cross")
    long["y"] = 1.0 * (long["t"] == long["time"]) * long["status"]
    seen = long.query("t <= time")

    def hazard(train, rows):
        return smf.glm("y ~ W1 + t", train, family=sm.families.Binomial()).fit().predict(rows)

    losses = [
        ((own["y"] - hazard(seen.drop(own.index), own)) ** 2).sum()
        for _, own in seen.groupby("index")
    ]
    row = fit.summary_frame().iloc[-1]
    assert row["cv_risk"] == pytest.approx(np.mean(losses), rel=1e-4)
    assert row["std_err"] == pytest.approx(pd.Series(losses).sem(), rel=1e-4)
    surviving = (1 - hazard(seen, long.query("t <= 4"))).groupby(long["index"]).prod()
    np.testing.assert_allclose(fit.predict(data)["risk at 4"], 1 - surviving, atol=1e-5)


def test_ipcw_mean_is_kaplan_meier():
    data = tp.scenarios.survival_trial().sample(300)
    curve = sm.SurvfuncRight(data["time"], data["status"]).surv_prob
    model = tp.super_learner("Surv(time, status) ~ W1", data, times=4)
    for target, expected in {"risk": 1 - curve[3], "rmst": 1 + curve[:3].sum()}.items():
        fit = model.fit("mean", target=target, censoring_model="mean")
        np.testing.assert_allclose(fit.predict()[f"{target} at 4"], expected)


@pytest.mark.parametrize("competing", [0, 0.8])
@pytest.mark.parametrize("target", ["hazard", "risk", "rmst"])
def test_predictions_and_ipcw_risk_are_near_the_truth(target, competing):
    data = exponential(8000, competing)
    model = tp.super_learner("Surv(time, status) ~ W", data, times=1, cause=1)
    if competing and target == "rmst":
        with pytest.raises(tp.TmlepyError, match="target='time_lost'"):
            model.fit(target=target)
        target = "time_lost"
    fit = model.fit(["mean", "glm", "~ W + I(W^2)"], target=target, folds=2, nested=False)
    w = np.linspace(-1, 1, 201)
    rate = np.exp(w) + competing
    risk = np.exp(w) / rate * (1 - np.exp(-rate))
    lost = (np.exp(w) - risk) / rate
    truth = {"rmst": 1 - lost, "time_lost": lost}.get(target, risk)
    assert np.abs(fit.predict(pd.DataFrame({"W": w})).iloc[:, 0] - truth).mean() < 0.02
    if target == "risk":
        row = fit.summary_frame().iloc[-1]
        assert abs(row["cv_risk"] - np.mean(risk * (1 - risk))) < 3 * row["std_err"]


class Spy(Learner, Fit):
    name = "spy"

    def fit(self, task):
        self.tasks = [*getattr(self, "tasks", []), task]
        return self

    def predict(self, x, model):
        return np.full(len(x), 0.1)


def test_folds_hold_whole_clusters_and_learners_see_no_outcomes():
    spy, data = Spy(), LUNG.assign(pair=np.arange(len(LUNG)) // 2, copy=np.arange(len(LUNG)) // 2)
    model = tp.super_learner("Surv(time, status) ~ copy", data, times=365, cluster="pair")
    model.fit([spy, "mean"], folds=3)
    assert len(spy.tasks) == 4
    for task in spy.tasks:
        assert task.columns.names == ("Intercept", "copy", "t", "log period length")
        assert (pd.Series(task.fold).groupby(task.x[:, 1]).nunique() == 1).all()


def test_new_rows_are_predicted_as_the_fitted_ones():
    data = LUNG.rename(columns={"age": "t"}).assign(sex=LUNG["sex"].map({1: "m", 2: "f"}))
    model = tp.super_learner(
        "Surv(time, status) ~ t + sex + ph_ecog", data, times=[180, 365], missing="drop"
    )
    fit = model.fit(["glm", "~ ns(period_end, 3) + sex"], folds=3)
    new = data[["t", "sex", "ph_ecog"]].iloc[20:5:-1]
    pd.testing.assert_frame_equal(fit.predict(new), fit.predict().loc[new.index])
    assert fit.predict(new)["risk at 180"].isna().sum() == 1
    assert fit.predict_each(new).shape == (15, 4)
    assert "summed over their periods" in str(fit)
    assert fit.plot().has_data()


def test_refusals():
    for option in ("times", "grid", "cause"):
        with pytest.raises(tp.TmlepyError, match=f"{option} is only for"):
            tp.super_learner("time ~ age", LUNG, **{option: 1})
    model = tp.super_learner(FORMULA, LUNG, times=[180, 365])
    with pytest.raises(tp.TmlepyError, match="for one time"):
        model.fit("glm", target="risk")
    with pytest.raises(tp.TmlepyError, match="needs no censoring_model"):
        model.fit("glm", censoring_model="glm")
    with pytest.raises(tp.TmlepyError, match="same outcome"):
        tp.super_learner(FORMULA, LUNG, times=1).fit("glm", target="risk")


def test_import_leaves_survival_alone():
    code = (
        "import sys, tmlepy; print([m for m in sys.modules if 'tmlepy' in m and 'survival' in m])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("scenario", "time"),
    [(tp.scenarios.survival_trial(), 6), (tp.scenarios.drifting_covariates(0.2), 3)],
)
def test_trials_have_their_stated_truth(scenario, time):
    treated = scenario.sample(100_000).query("A == 1")
    curve = sm.SurvfuncRight(treated["time"], treated["status"])
    gap = curve.surv_prob[time - 1] - scenario.truth[f"survival[1] at {time}"]
    assert abs(gap) < 3 * curve.surv_prob_se[time - 1]


def test_wide_history_matches_the_time_and_status():
    data = tp.scenarios.drifting_covariates("high").sample(2000)
    assert ((data["Y3"] == 1) == (data["status"] == 1)).all()
    assert ((data["C2"] == 1) == ((data["time"] == 2) & (data["status"] == 0))).all()
    assert (data["W4_2"].notna() == (data["Y2"] == 0)).all()
