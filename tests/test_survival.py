"""Survival: against Kaplan-Meier, Cox, simulated truths and numerical derivatives."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same
from scipy.special import expit
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight
from statsmodels.stats.proportion import proportion_confint

import tmlepy as tp

FORMULA = "Surv(time, status) ~ A | W + V"


def rate(a, w, v):
    return 0.002 * np.exp(0.8 * w - (0.3 + 0.5 * v) * a)


def cohort(n=600, seed=0, competing=0.0, step=1):
    """`W` confounds and drives the censoring. Times are in days, rounded up to a `step`."""
    rng = np.random.default_rng(seed)
    w, v = rng.normal(size=n), rng.integers(2, size=n)
    a = (rng.random(n) < expit(0.7 * w)) * 1
    rates = [0.001 * np.exp(0.7 * w + 0.3 * a), rate(a, w, v), competing * np.exp(0.5 * w) + 1e-12]
    waits = np.ceil(rng.exponential(size=(3, n)) / rates / step) * step + [[0.2], [0], [0.1]]
    time, status = np.floor(waits.min(axis=0)), waits.argmin(axis=0)
    columns = {"time": np.minimum(time, 800), "status": status * (time <= 800)}
    return pd.DataFrame(columns | {"A": a, "W": w, "V": v})


def true_risk(a, time, v=None, competing=0.0):
    w, weights = np.polynomial.hermite_e.hermegauss(40)
    own = rate(a, w, np.c_[[0, 1] if v is None else [v]])
    total = own + competing * np.exp(0.5 * w)
    return np.mean(own / total * (1 - np.exp(-total * time)) @ weights) / weights.sum()


@pytest.fixture(scope="module")
def res():
    return tp.survival(FORMULA, cohort(), times=[200, 500]).fit("glm")


def test_without_covariates_every_estimator_is_kaplan_meier():
    colon = tp.datasets.load("colon")
    res = tp.survival("Surv(time, event > 0) ~ rx | 1", colon, times=[365, 1825]).fit(variance="ic")
    frame = res.summary_frame()
    for arm, rows in colon.groupby("rx"):
        km = SurvfuncRight(rows["time"], rows["event"] > 0)
        for time in (365, 1825):
            last = np.searchsorted(km.surv_times, time, side="right") - 1
            ours = frame.loc[f"risk[{arm}] at {time}"]
            np.testing.assert_allclose(ours["estimate"], 1 - km.surv_prob[last], rtol=1e-7)
            greenwood = km.surv_prob_se[last] * np.sqrt(929 / 928)
            np.testing.assert_allclose(ours["std_err"], greenwood, rtol=1e-6)
        area = (
            np.diff(np.r_[0, km.surv_times[: last + 1], 1825]) @ np.r_[1, km.surv_prob[: last + 1]]
        )
        rmst = frame.loc[f"rmst[{arm}] at 1825"]
        np.testing.assert_allclose(rmst["estimate"], area, rtol=1e-7)
        np.testing.assert_allclose(rmst["std_err"], rmst["std_err"].iloc[0], rtol=1e-6)


@pytest.mark.parametrize("hazard", ["glm", "~ 1"])
def test_with_competing_events_it_is_aalen_johansen(hazard):
    """With a wrong hazard, only the targeting gets it there."""
    pbc = tp.datasets.load("pbc").dropna(subset="trt")
    grid = None if hazard == "glm" else pbc.query("status > 0")["time"]
    model = tp.survival("Surv(time, status) ~ trt | 1", pbc, times=2000, cause=2, grid=grid)
    frame = model.fit(outcome_model=hazard, variance="ic").summary_frame().loc["risk[1] at 2000"]
    rows = pbc.query("trt == 1")
    theirs = CumIncidenceRight(rows["time"], rows["status"])
    last = np.searchsorted(theirs.times, 2000, side="right") - 1
    same = frame.drop("gcomp")
    np.testing.assert_allclose(same["estimate"], theirs.cinc[1][last], rtol=1e-3)
    np.testing.assert_allclose(same["std_err"], theirs.cinc_se[1][last], rtol=0.02)
    assert (abs(frame.loc["gcomp", "estimate"] - theirs.cinc[1][last]) > 0.005) == (hazard != "glm")


@pytest.mark.parametrize("fluctuation", ["weighted", "covariate"])
@pytest.mark.parametrize("competing", [0, 0.001])
def test_either_set_of_models_may_be_wrong(competing, fluctuation):
    data = cohort(12_000, competing=competing)
    model, truth = (
        tp.survival(FORMULA, data, times=300, cause=1, grid=12),
        true_risk(0, 300, None, competing),
    )
    name, wrong_g = "risk[0] at 300", {"treatment_model": "mean", "censoring_model": "mean"}
    for wrong, biased in (({"outcome_model": "mean"}, "gcomp"), (wrong_g, "iptw")):
        frame = model.fit("glm", fluctuation=fluctuation, **wrong).summary_frame().loc[name]
        errors = (frame["estimate"] - truth).abs() / frame["std_err"]
        assert errors[["aiptw", "tmle"]].max() < 2.5
        assert errors[["unadjusted", biased]].min() > 4


@pytest.mark.parametrize("models", [{}, {"outcome_model": "~ t + A", "censoring_model": "~ t + W"}])
def test_influence_curves_are_the_estimates_derivatives(models):
    data = cohort(2000, competing=0.001, step=100).assign(weight=1.0)
    names = ["unadjusted", "gcomp", "iptw", "aiptw", "cox"]

    def fit(data):
        model = tp.survival(FORMULA, data, times=[200, 400], cause=1, weights="weight")
        return model.fit("glm", estimators=names, truncation=0, **models)

    direction = np.sign(data["W"]) * (data["status"] - 0.5) * (1 + data["A"]) / 3
    res, moved = fit(data), fit(data.assign(weight=1 + 1e-4 * direction))
    for name in names:
        slope = (moved[name].params - res[name].params) / 1e-4
        # The curves are a little larger, by their repair for leverage.
        gap = (direction @ res[name].influence / 2000 - slope) / (res[name].bse * 2000**0.5)
        assert gap.abs().max() < (0.01 if "iptw" in name else 1e-4)


def test_the_cox_comparator():
    data = cohort(1500)
    res = tp.survival(FORMULA, data, times=800).fit("glm", estimators="cox")
    cox = PHReg(data["time"], data[["A", "W", "V"]], data["status"], ties="efron").fit()
    ratio = res.hazard_ratios("efron")
    assert np.log(ratio.params["hazard_ratio"]) == pytest.approx(np.asarray(cox.params)[0])
    assert (ratio.bse / ratio.params).item() == pytest.approx(np.asarray(cox.bse)[0], rel=0.05)
    assert "Cox hazard_ratio in everyone" in str(res)


def test_the_default_grid_is_fine_enough():
    data = cohort(3000).assign(time=lambda d: d["time"] // 4 + 1)
    coarse = tp.survival(FORMULA, data, times=[50, 150])
    exact = tp.survival(FORMULA, data, times=[50, 150], grid=range(1, 151))
    assert {50, 150} < set(coarse.grid)
    assert len(coarse.grid) < 33
    one, other = (model.fit("glm", estimators="tmle") for model in (coarse, exact))
    assert ((one.params - other.params) / other.bse).abs().max() < 0.15


def test_early_events_and_late_censoring():
    rng = np.random.default_rng(0)
    a, w = rng.integers(2, size=4000), rng.normal(size=4000)
    event = np.where(rng.random(4000) < 0.05, rng.exponential(np.where(a, 500, 60)), np.inf)
    lost = rng.uniform(1000, 2000, 4000)
    data = pd.DataFrame({"A": a, "W": w, "time": np.minimum(event, lost), "status": event < lost})
    res, name = (
        tp.survival("Surv(time, status) ~ A | W", data, times=1800).fit("glm"),
        "rmst_difference at 1800",
    )
    assert res.params[name] == pytest.approx(
        res["unadjusted"].params[name], abs=0.1 * res.bse[name]
    )


def test_a_formula_is_for_the_rate():
    model = tp.survival(
        FORMULA, cohort(5000), times=[50, 500], grid=[10, 20, 30, 40, 100, 150, 200, 300, 400]
    )
    res = model.fit("glm", outcome_model="~ A * V + W", estimators="gcomp")
    assert res.params["risk[0] at 50"] == pytest.approx(true_risk(0, 50), rel=0.12)


@pytest.mark.filterwarnings("ignore:The rows with")
def test_an_arm_without_events_so_far():
    res = tp.survival(
        "Surv(time, status) ~ sex | age", tp.datasets.load("lung"), times=[0, 4, 365]
    ).fit("glm")
    assert res.average().params["ate[2 vs 1]"] == pytest.approx(
        res.params["ate[2 vs 1] at 365"] / 2
    )


def test_contrasts_and_the_survival_scale(res):
    zero, one = res.params[["risk[0] at 500", "risk[1] at 500"]]
    assert res.params["loglog_ratio at 500"] == pytest.approx(np.log(1 - one) / np.log(1 - zero))
    by_hand = res.contrast(
        lambda p: np.log(1 - p["risk[1] at 500"]) / np.log(1 - p["risk[0] at 500"])
    )
    assert res.bse["loglog_ratio at 500"] == pytest.approx(by_hand.bse.item(), rel=1e-5)
    other = tp.survival(FORMULA, cohort(), times=[200, 500], scale="survival").fit("glm")
    assert other.params["survival_ratio at 500"] == pytest.approx((1 - one) / (1 - zero))
    same = ["loglog_ratio at 500", "rmst[1] at 500", "rmst_difference at 500"]
    np.testing.assert_allclose(other.summary_frame().loc[same], res.summary_frame().loc[same])
    assert "on the risk of status = 1" in str(res)
    assert "on the survival without status = 1" in str(other)
    assert res.summary_frame().loc[("ate at 200", "tmle"), "time"] == 200


def test_averages_over_time(res):
    effects, errors = (
        res.params[["ate at 200", "ate at 500"]],
        res.bse[["ate at 200", "ate at 500"]],
    )
    equal = res.average()
    assert equal.bse["ate"] == pytest.approx(
        res.t_test("ate at 200 + ate at 500 = 0").sd.item() / 2
    )
    ratios = res.params[["risk_ratio at 200", "risk_ratio at 500"]]
    assert equal.params["risk_ratio"] == pytest.approx(ratios.prod() ** 0.5)
    assert res.average("inverse_variance").params["ate"] == pytest.approx(
        np.average(effects, weights=errors**-2)
    )


def test_curves_and_their_picture(res):
    curves = res.curves()
    treated = curves.loc["A = 1"]
    assert treated["risk"].is_monotonic_increasing
    assert treated.loc[200, ["risk", "std_err"]].tolist() == pytest.approx(
        [res.params["risk[1] at 200"], res.bse["risk[1] at 200"]]
    )
    assert ((curves["band_upper"] > curves["ci_upper"]) & (curves["band_lower"] >= 0)).all()
    at_risk = len(cohort().query("A == 1 and time >= 200"))
    assert treated.loc[200, "at_risk"] == at_risk
    assert str(at_risk) in [text.get_text() for text in res.plot().texts]


def test_effect_modification():
    data = cohort(8000)
    within = tp.survival("Surv(time, status) ~ A | W", data, times=300, by="V", grid=10).fit("glm")
    joint = tp.survival("Surv(time, status) ~ A + V | W", data, times=300, grid=10).fit("glm")
    effects = [true_risk(1, 300, v) - true_risk(0, 300, v) for v in (0, 1)]
    for res, name in ((within, "ate at 300 | V=1 vs 0"), (joint, "interaction at 300")):
        assert res.params[name] == pytest.approx(effects[1] - effects[0], abs=3 * res.bse[name])
        assert res.pvalues[name] < 0.01
    parts = within.params[["ate at 300 | V=0", "ate at 300 | V=1"]]
    assert within.params["ate at 300"] == pytest.approx(parts @ np.bincount(data["V"]) / 8000)


def test_weights_are_copies_and_copies_in_a_cluster_add_nothing():
    data = cohort(300, step=100).rename_axis("id").reset_index().assign(k=lambda d: 1 + d["id"] % 3)
    copied = tp.survival(FORMULA, data.loc[data.index.repeat(data["k"])], times=400, cluster="id")
    weighted = tp.survival(FORMULA, data, times=400, weights="k")
    assert_same(
        *(m.fit("glm", variance="ic", truncation=0.01) for m in (copied, weighted)), rtol=1e-3
    )


def test_a_trial_needs_no_treatment_model():
    colon, design = tp.datasets.load("colon"), tp.Randomized(1 / 3, strata="node4")
    blocked, simple = (
        tp.survival("Surv(time, event > 0) ~ rx | 1", colon, times=1825, grid=8, design=d).fit()
        for d in (design, tp.Randomized())
    )
    assert blocked.bse["ate[Obs vs Lev] at 1825"] < 0.98 * simple.bse["ate[Obs vs Lev] at 1825"]


def test_learners_keep_a_person_in_one_fold():
    data = cohort(500, step=100).assign(N=np.random.default_rng(0).normal(size=500))
    res = tp.survival(f"{FORMULA} + N", data, times=400).fit(
        "glm", outcome_model=["glm", "~ t + A", "forest"], folds=3
    )
    assert res.learners.loc[("outcome", "glm"), "weight"] > 0.5
    assert res.params["risk[1] at 400"] == pytest.approx(
        true_risk(1, 400), abs=3 * res.bse["risk[1] at 400"]
    )
    assert np.isnan(res["gcomp"].bse).all()


@pytest.mark.filterwarnings("ignore:The probability of some arm")
def test_the_collaborative_search_covers_both_models():
    data = cohort(1500, step=200)
    res = tp.survival(FORMULA, data, times=400).fit("glm", outcome_model="mean", estimators="ctmle")
    assert set(res.path["term"][1:3]) == {"W (treatment)", "W (censoring)"}
    truth = true_risk(1, 400) - true_risk(0, 400)
    assert res.path["estimate"][0] > truth + 0.08
    assert res.params["ate at 400"] == pytest.approx(truth, abs=2.5 * res.bse["ate at 400"])


def test_the_usual_members(res):
    copy = pickle.loads(pickle.dumps(res))
    np.testing.assert_allclose(
        copy["aiptw"].bootstrap(60, progress=False).bse, res["aiptw"].bse, rtol=0.35
    )
    assert res.bootstrap(3, refit="targeting", progress=False).bse.gt(0).all()
    assert res.predictions["risk_targeted[1] at 500"].mean() == pytest.approx(
        res.params["risk[1] at 500"]
    )
    assert "Censoring" in res.diagnostics().frame.index
    assert res.balance().loc["W", "after"] < 0.1 < res.balance().loc["W", "before"]
    assert res.truncation_path([0.001, 0.2])["truncated"].iloc[[0, -1]].diff().iloc[1] > 0.1
    for kind in ("forest", "overlap", "influence"):
        assert res.plot(kind).has_data()
    with pytest.raises(tp.TmlepyError):
        res.eta_bias()


@pytest.mark.parametrize(
    ("recode", "left"),
    [
        (lambda s: s == 1, "Surv(time, status)"),
        (lambda s: s + 1, "Surv(time, status)"),
        (lambda s: s.map({0: "Censored", 1: "relapse"}), "Surv(time, event = status)"),
        (lambda s: s.map({0: "b", 1: "a"}), "survival::Surv(time, status == 'a')"),
    ],
)
def test_ways_to_code_the_status(res, recode, left):
    data = cohort().sample(frac=1, random_state=0).assign(status=lambda d: recode(d["status"]))
    assert_same(tp.survival(f"{left} ~ A | .", data, times=[500, 200]).fit("glm"), res, rtol=1e-5)


def test_quiet_periods_and_complete_follow_up():
    data = cohort(400).query("status == 1 and (time < 100 or time > 300)")
    res = tp.survival("Surv(time) ~ A | W", data, times=[150, 250], grid=[50, 100, 200]).fit("glm")
    assert res.params["risk[1] at 150"] == pytest.approx(res.params["risk[1] at 250"])
    point = tp.tmle("time <= 150 ~ A | W", data).fit("glm")
    assert res["iptw"].params["ate at 150"] == pytest.approx(point["iptw"].params["ate"])


@pytest.mark.parametrize(
    ("change", "question", "message"),
    [
        ({"status": lambda d: d["status"] + d["V"]}, {}, "Give cause="),
        ({"status": lambda d: d["status"] + 1}, {"cause": 2}, "could be censoring or a competing"),
        ({"status": lambda d: d["status"].map({0: "x", 1: "y"})}, {}, "means censored"),
        ({"status": 0}, {}, "no events"),
        ({}, {"cause": 3}, "Unknown cause"),
        ({"time": lambda d: d["time"] - 5}, {}, "is negative in"),
        ({"time": lambda d: d["time"].mask(d["V"] == 1)}, {}, "missing='drop'"),
        ({}, {"times": 900}, "beyond follow-up: those with A = 0"),
        ({}, {"times": [-1, 5]}, "numbers above 0"),
        ({}, {"grid": np.arange(1, 2000)}, "limit is 1,000 periods"),
    ],
)
def test_refusals(change, question, message):
    with pytest.raises(tp.TmlepyError, match=message):
        tp.survival(FORMULA, cohort().assign(**change), **question)


def test_a_preordered_search_puts_confounders_first_under_a_wrong_hazard():
    data = tp.scenarios.sparse_survival("no").sample(500, seed=1)
    model = tp.survival("Surv(time, status) ~ A | W1 + W2 + W3 + W4 + W5", data, times=2)
    search = tp.estimator("ctmle", search="preordered")
    res = model.fit("glm", outcome_model="~ C(t) + A", censoring_model="mean", estimators=search)
    assert {term.split()[0] for term in res.path["term"][1:4]} == {"W1", "W2", "W3"}


def test_the_default_learners_fit_a_small_cohort():
    """Its person-periods are many, but the folds are those of the few people."""
    model = tp.survival(
        "Surv(time, status) ~ sex | age", tp.datasets.load("lung"), times=365, grid=5
    )
    learned, plain = model.fit(progress=False), model.fit("glm")
    assert not learned.learners["error"].any()
    assert (abs(learned.params - plain.params) < plain.bse / 2).all()


@pytest.mark.parametrize("events", [1, 3, 10])
def test_a_few_events_give_about_wilsons_interval(events):
    data = pd.DataFrame({"time": np.where(np.arange(100) < events, 1, 2)}).eval("status = time < 2")
    res = tp.survival("Surv(time, status) ~ 1 | 1", data, times=1).fit()
    lower, upper = proportion_confint(events, 100, method="wilson")
    assert res.conf_int().iloc[0, 0] == pytest.approx(lower, abs=0.005)
    assert res.conf_int().iloc[0, 1] == pytest.approx(upper, rel=0.1)
    assert res.curves()["band_upper"].iloc[0] < 1.1 * upper
