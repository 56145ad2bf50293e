"""The estimators against closed forms, statsmodels, simulated truths and their own derivatives."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import assert_same, confounded, glm_fit
from scipy.special import expit, logit

import tmlepy as tp
from tmlepy.inference import calibration

FORMULA = "Y ~ A | W + K + group"
FLUCTUATIONS = ["covariate", "weighted", "single", "linear", "single_weighted", "single_linear"]


def test_ten_patients():
    patients = pd.DataFrame(
        {
            "A": [1] * 5 + [0] * 5,
            "smoke": [1, 1, 1, 0, 0, 1, 1, 0, 0, 0],
            "Y": [73, 78, 82, 95, 100, 43, 40, 57, 65, 72],
        }
    )
    frame = (
        tp.tmle("Y ~ A | smoke", patients).fit("glm", outcome_model="~ A * smoke").summary_frame()
    )
    assert frame.loc["ate", "estimate"].tolist() == pytest.approx([34.5] * 4)


@pytest.mark.parametrize("fluctuation", FLUCTUATIONS)
@pytest.mark.parametrize("outcome", ["Y", "B"])
def test_targeting_solves_the_influence_equation(data, outcome, fluctuation):
    model = tp.tmle(f"{outcome} ~ A | W + K", data)
    res = model.fit("glm", outcome_model="~ A + K", fluctuation=fluctuation, variance="ic")
    assert abs(res.influence["ate"].mean()) < 1e-8
    assert res.influence["ate"].std() / np.sqrt(len(data)) == pytest.approx(res.bse["ate"])
    assert abs(res.params["ate"] - res["gcomp"].params["ate"]) > 0.05


def test_single_fluctuation_is_chapter_4_by_hand(data):
    q = smf.logit("B ~ A + K", data).fit(disp=0)
    g = smf.logit("A ~ W + K", data).fit(disp=0).predict()
    h = data["A"] / g - (1 - data["A"]) / (1 - g)
    family = sm.families.Binomial()
    epsilon = sm.GLM(data["B"], h, family, offset=logit(q.predict())).fit().params.iloc[0]
    q1 = expit(logit(q.predict(data.assign(A=1))) + epsilon / g)
    q0 = expit(logit(q.predict(data.assign(A=0))) - epsilon / (1 - g))
    res = tp.tmle("B ~ A | W + K", data).fit(
        "glm", outcome_model="~ A + K", fluctuation="single", truncation=0
    )
    assert res.params["ate"] == pytest.approx((q1 - q0).mean())
    np.testing.assert_allclose(res.predictions["q_targeted[1]"], q1, rtol=1e-6)


@pytest.mark.parametrize(
    ("wrong", "biased"), [("outcome_model", "gcomp"), ("treatment_model", "iptw")]
)
def test_double_robustness(wrong, biased):
    model = tp.tmle("Y ~ A | W + I(K^2) + group", confounded(40_000, seed=1))
    ate = model.fit("glm", **{wrong: "~ A" if wrong == "outcome_model" else "~ 1"}).summary_frame()
    ate = ate.loc["ate"]
    assert ate.loc[biased, "estimate"] > 2.8
    for robust in ("aiptw", "tmle"):
        assert abs(ate.loc[robust, "estimate"] - 2) < 3 * ate.loc[robust, "std_err"] < 0.1


@pytest.mark.parametrize("wrong", [{"outcome_model": "~ 1"}, {"censoring_model": "~ 1"}])
def test_mean_with_missing_outcomes(wrong):
    rng = np.random.default_rng(2)
    w = rng.normal(size=30_000)
    y = np.where(rng.random(len(w)) < expit(1 + w), 5 + w + rng.normal(size=len(w)), np.nan)
    res = tp.tmle("Y ~ 1 | W", pd.DataFrame({"Y": y, "W": w})).fit("glm", **wrong)
    assert np.nanmean(y) > 5.2
    assert abs(res.params["mean"] - 5) < 3 * res.bse["mean"] < 0.06


def three_arms(n, seed=3):
    rng = np.random.default_rng(seed)
    w = rng.normal(size=n)
    arm = (np.outer([0, 0.6, -0.6], w) + rng.gumbel(size=(3, n))).argmax(axis=0)
    y = np.array([0, 2, 1])[arm] + w + rng.normal(size=n)
    return pd.DataFrame({"Y": y, "A": np.array(["a", "b", "c"])[arm], "code": arm, "W": w})


def test_three_arms_with_a_wrong_outcome_model():
    data = three_arms(20_000)
    res = tp.tmle("Y ~ A | W", data, reference="c").fit("glm", outcome_model="~ A")
    errors = (res.params[["ate[a vs c]", "ate[b vs c]"]] - [-1, 1]) / res.bse
    assert errors.abs().max() < 3
    oracle = smf.mnlogit("code ~ W", data).fit(disp=0).predict()
    np.testing.assert_allclose(res.predictions[["g[a]", "g[b]", "g[c]"]], oracle, rtol=1e-6)


def test_three_arms_with_learners_and_numeric_codes():
    data = three_arms(1500)
    res = tp.tmle("Y ~ A | W", data).fit(["mean", "glm"])
    assert abs(res.params["ate[b vs a]"] - 2) < 3 * res.bse["ate[b vs a]"]
    np.testing.assert_allclose(res.predictions.filter(regex=r"^g\[").sum(axis=1), 1)
    coded = tp.tmle("Y ~ code | W", data).fit("glm", outcome_model="~ code * W")
    assert_same(coded, tp.tmle("Y ~ A | W", data).fit("glm", outcome_model="~ A * W"))


def test_comparators_match_statsmodels(data):
    names = ["unadjusted", "gcomp", "iptw", "iptw_ht", "wls", "strata", "matching"]
    res = tp.tmle(FORMULA, data).fit("glm", estimators=names, truncation=0, variance="ic")
    ate, n = res.summary_frame().loc["ate"], len(data)
    g = smf.logit("A ~ W + K + group", data).fit(disp=0).predict()
    weights = np.where(data["A"], 1 / g, 1 / (1 - g))
    for name, formula, w in [
        ("unadjusted", "Y ~ A", 1),
        ("gcomp", "Y ~ A + W + K + group", 1),
        ("iptw", "Y ~ A", weights),
        ("wls", "Y ~ A + W + K + group", weights),
    ]:
        oracle = smf.wls(formula, data, weights=w).fit(cov_type="HC0")
        assert ate.loc[name, "estimate"] == pytest.approx(oracle.params["A"])
        assert ate.loc[name, "std_err"] == pytest.approx(oracle.bse["A"] * np.sqrt(n / (n - 1)))
    signed = weights * (2 * data["A"] - 1) * data["Y"]
    assert ate.loc["iptw_ht", ["estimate", "std_err"]].tolist() == pytest.approx(
        [signed.mean(), signed.sem()]
    )
    means = data.groupby([pd.qcut(g, 5), "A"], observed=True)["Y"].mean().unstack()
    assert ate.loc["strata", "estimate"] == pytest.approx((means[1] - means[0]).mean())
    a, y = data["A"].to_numpy(), data["Y"].to_numpy()
    nearest = np.where(a[:, None] == a, np.inf, abs(g[:, None] - g)).argmin(axis=1)
    assert ate.loc["matching", "estimate"] == pytest.approx(((2 * a - 1) * (y - y[nearest])).mean())
    assert np.isnan(ate.loc["matching", "std_err"])


def test_unequal_clusters_match_statsmodels(data):
    data["site"] = np.sqrt(np.arange(len(data))).astype(int)
    res = tp.tmle(FORMULA, data, cluster="site").fit("glm", variance="ic")
    options = {"groups": data["site"], "use_correction": False}
    oracle = smf.ols("Y ~ A + W + K + group", data).fit(cov_type="cluster", cov_kwds=options)
    assert res["gcomp"].bse["ate"] == pytest.approx(oracle.bse["A"] * np.sqrt(20 / 19))


def test_calibrated_gcomp_is_hc3(data):
    oracle = smf.ols("Y ~ A + W + K + group", data).fit(cov_type="HC3")
    assert glm_fit(FORMULA, data)["gcomp"].bse["ate"] == pytest.approx(oracle.bse["A"], rel=2e-3)


@pytest.mark.parametrize("fluctuation", ["covariate", "weighted", "single", "linear"])
@pytest.mark.parametrize("case", ["continuous", "binary", "missing", "three arms", "probit"])
def test_sandwich_is_the_derivative_in_a_rows_weight(case, fluctuation, monkeypatch):
    """Without the repair for leverage, the calibrated curve is the infinitesimal jackknife."""
    for cap in ("MOST_LEVERAGE", "MOST_LEVERAGE_HELD_OUT"):
        monkeypatch.setattr(calibration, cap, 0)
    data = confounded(200).assign(weight=np.linspace(0.5, 1.5, 200))
    if case == "binary":
        data["Y"] = data["B"]
    if case == "missing":
        data.loc[data.index % 5 == 1, "Y"] = np.nan
    if case == "three arms" and fluctuation != "single":
        data["A"] += data["K"] % 2
    names = ["gcomp", "iptw", "iptw_ht", "aiptw", "wls", "unadjusted", "tmle"]

    def fit(frame):
        bounds = None if case == "binary" else (-20, 30)
        return tp.tmle("Y ~ A | W + group", frame, weights="weight", bounds=bounds).fit(
            "glm",
            outcome_model="~ A * I(W^2)",
            treatment_model=tp.learners.GLM(family="probit" if case == "probit" else None),
            estimators=names,
            fluctuation=fluctuation,
            truncation=0.2,
        )

    res, step = fit(data), 1e-4
    for row in (0, 1, 57):
        nudge = step * (data.index == row)
        up, down = (fit(data.assign(weight=data["weight"] * (1 + s * nudge))) for s in (1, -1))
        for name in names:
            slope = (up[name].params - down[name].params) / (2 * step) * len(data)
            np.testing.assert_allclose(res[name].influence.loc[row], slope, rtol=1e-3, atol=1e-4)


def test_whole_weights_are_repeated_rows(data):
    data["weight"] = 1 + data["K"] % 3
    repeated = data.loc[data.index.repeat(data["weight"])]
    weighted = tp.tmle(FORMULA, data, weights="weight").fit("glm", truncation=0.05)
    plain = tp.tmle(FORMULA, repeated).fit("glm", truncation=0.05)
    np.testing.assert_allclose(
        weighted.summary_frame()["estimate"], plain.summary_frame()["estimate"]
    )


def test_counts_and_proportions(data):
    rng = np.random.default_rng(4)
    data["time"] = rng.uniform(1, 3, len(data))
    data["count"] = rng.poisson(data["time"] * np.exp(0.5 * data["A"] + 0.3 * data["W"]))
    poisson = tp.learners.GLM("~ A + W + offset(log(time))", family="poisson")
    res = tp.tmle("count ~ A | W", data).fit("glm", outcome_model=poisson, variance="ic")["gcomp"]
    oracle = smf.poisson("count ~ A + W", data, exposure=data["time"]).fit(disp=0, cov_type="HC0")
    assert res.params["risk_ratio"] == pytest.approx(np.exp(oracle.params["A"]))
    assert res.bse["risk_ratio"] / res.params["risk_ratio"] == pytest.approx(
        oracle.bse["A"], rel=2e-3
    )
    assert "odds_ratio" not in res.params
    assert "odds_ratio" in glm_fit("I(K / 10) ~ A | W", data).params
    assert "risk_ratio" not in glm_fit(FORMULA, data).params


def test_known_probability_is_never_truncated():
    rng = np.random.default_rng(5)
    p = rng.choice([0.004, 0.5], 3000)
    data = pd.DataFrame({"p": p, "A": rng.random(3000) < p, "Y": rng.normal(size=3000)})
    with pytest.warns(tp.TmlepyWarning, match="never truncated"):
        res = tp.tmle("Y ~ A | p", data).fit("glm", treatment_model=tp.known("p"), truncation=0.1)
    np.testing.assert_array_equal(res.predictions["g_truncated[1]"], p)


def test_default_truncation_spares_a_rare_exposure():
    rng = np.random.default_rng(6)
    w = rng.normal(size=4000)
    a = rng.random(4000) < expit(-4.8 + 0.6 * w)
    g = glm_fit(
        "Y ~ A | W", pd.DataFrame({"A": a, "W": w, "Y": w + rng.normal(size=4000)})
    ).predictions
    assert (g["g[1]"] < 5 / (np.sqrt(4000) * np.log(4000))).mean() > 0.4
    assert (g["g_truncated[1]"] > g["g[1]"]).mean() < 0.01


def test_default_clip_spares_a_rare_disease():
    rng = np.random.default_rng(7)
    w, a = rng.normal(size=100_000), rng.integers(2, size=100_000)
    data = pd.DataFrame({"A": a, "W": w, "Y": rng.random(100_000) < expit(-8.5 + 1.5 * w)})
    q = glm_fit("Y ~ A | W", data).predictions
    assert (q["q[0]"] < 0.0005).mean() > 0.5
    assert (q["q_targeted[0]"] / q["q[0]"]).median() == pytest.approx(1, abs=0.05)


def test_weight_caps(data):
    model = tp.tmle(FORMULA, data)
    assert_same(model.fit("glm", max_weight=4), model.fit("glm", truncation=0.25))
    g = model.fit("glm", max_weight="95%").predictions
    before, after = (
        1 / np.where(data["A"], g[f"{k}[1]"], g[f"{k}[0]"]) for k in ("g", "g_truncated")
    )
    for arm in (data["A"] == 0, data["A"] == 1):
        assert after[arm].max() == pytest.approx(np.percentile(before[arm], 95))


def test_two_sided_truncation(data):
    g = tp.tmle(FORMULA, data).fit("glm", truncation=(0.3, 0.7)).predictions
    np.testing.assert_allclose(g["g_truncated[1]"], g["g[1]"].clip(0.3, 0.7))
    np.testing.assert_allclose(g["g_truncated[0]"], 1 - g["g_truncated[1]"])


def test_variants_share_one_fit(data):
    model = tp.tmle(FORMULA, data)
    linear = tp.estimator("tmle", fluctuation="linear", truncation=0.2)
    res = model.fit("glm", estimators={"tmle": "tmle", "linear": linear})
    assert_same(res["linear"], model.fit("glm", fluctuation="linear", truncation=0.2)["tmle"])
    assert_same(res["tmle"], model.fit("glm")["tmle"])


def test_winsorizing_is_the_analysis_of_the_winsorized_outcome(data):
    low, high = data["Y"].quantile([0.05, 0.95])
    by_hand = glm_fit(FORMULA, data.assign(Y=data["Y"].clip(low, high)), bounds=(low, high))
    variant = tp.estimator("tmle", winsorize=0.05)
    assert_same(tp.tmle(FORMULA, data).fit("glm", estimators=[variant]), by_hand["tmle"])


def test_an_arm_without_events_has_an_interval_but_no_ratio(data):
    data.loc[data["A"] == 1, "B"] = 0
    with pytest.warns(tp.TmlepyWarning, match="0 events"):
        res = glm_fit("B ~ A | W", data)
    assert res.params[["risk_ratio", "odds_ratio"]].isna().all()
    assert res.conf_int().loc["mean[1]", 1] == pytest.approx(3 / data["A"].sum(), rel=0.05)
    assert "ratio is absent" in str(res.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 3}, "GLMs are fitted on all rows"),
        ({"repeats": 3}, "GLMs are fitted on all rows"),
        ({"censoring_model": "glm"}, "no outcome is missing"),
        ({"estimators": ["gcomp"], "fluctuation": "linear"}, "fluctuation has no effect"),
    ],
)
def test_an_idle_option_says_so(data, options, message):
    with pytest.warns(tp.TmlepyWarning, match=message):
        tp.tmle(FORMULA, data).fit("glm", **options)
