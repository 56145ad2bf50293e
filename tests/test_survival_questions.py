"""What `tp.survival` shares with `tp.tmle`, checked against it and against a known truth."""

import numpy as np
import pandas as pd
import pytest
from conftest import confounded
from scipy.special import expit

import tmlepy as tp

pytestmark = pytest.mark.filterwarnings("ignore::tmlepy.TmlepyWarning")
RULES = {"never": 0, "high": "W > 0", "coin": 0.3, "same": "A", "able": tp.realistic(1, 0.3)}


@pytest.mark.parametrize("variance", ["ic", "calibrated"])
@pytest.mark.parametrize(
    "question",
    [
        {"population": "treated"},
        {"population": "untreated", "by": "K > 4"},
        {"regimes": RULES},
        {"regimes": {"never": 0, "high": "W > 0"}, "population": "treated"},
    ],
)
def test_one_period_without_censoring_is_tmle(question, variance):
    data = confounded(1500).assign(t=1)
    options = {"variance": variance, "estimators": ["gcomp", "iptw", "aiptw", "tmle"]}
    plain = tp.tmle("B ~ A | W", data, **question).fit("glm", **options)
    over_time = tp.survival("Surv(t, B) ~ A | W", data, times=1, **question).fit("glm", **options)
    for ours, theirs in ((over_time, plain), (over_time.trim(0.25), plain.trim(0.25))):
        frame = theirs.summary_frame().filter(regex=r"^\('(mean|at)", axis=0)
        frame = frame[~frame.index.get_level_values(0).str.contains(r"\|.* vs ")]
        for (name, label), row in frame.iterrows():
            first, _, group = name.replace("mean", "risk").partition(" | ")
            own = ours.summary_frame().loc[f"{first} at 1" + f" | {group}" * bool(group), label]
            # IPCW normalizes its weights in each arm of a rule, and IPTW over all of them.
            slack = 0.5 if label == "iptw" else 0.15
            assert abs(own["estimate"] - row["estimate"]) < slack * row["std_err"] + 1e-9
            if label != "iptw":
                assert own["std_err"] == pytest.approx(row["std_err"], rel=0.04)


def test_sensitivity_is_tmles():
    data = confounded(1500).assign(t=1)
    plain = tp.tmle("B ~ A | W", data).fit("glm").sensitivity().frame
    res = tp.survival("Surv(t, B) ~ A | W", data, times=1).fit("glm")
    assert res.sensitivity().frame.index.tolist() == ["ate at 1"]
    np.testing.assert_allclose(res.sensitivity().frame, plain, rtol=0.03)
    assert "ate at 1" in res.plot("sensitivity").get_title()


def cohort(n):
    rng = np.random.default_rng(0)
    w = rng.normal(size=n)
    a = rng.binomial(1, expit(0.8 * w))
    rates = np.exp([0.4 * w - 1.5, 0.7 * w - 1 - a * (w > 0), 0 * w - 2])
    waits = rng.exponential(size=(3, n)) / rates
    return pd.DataFrame({"t": waits.min(axis=0), "s": waits.argmin(axis=0), "A": a, "W": w})


def risk(w, a):
    own = np.exp(0.7 * w - 1 - a * (w > 0))
    return own / (own + np.exp(-2)) * -np.expm1(-2 * (own + np.exp(-2)))


@pytest.mark.parametrize("population", ["all", "treated"])
def test_targeting_mends_a_hazard_without_covariates(population):
    data, regimes = cohort(20_000), {"never": 0, "high": "W > 0"}
    question = {"times": 2, "cause": 1, "grid": 8, "regimes": regimes, "population": population}
    res = tp.survival("Surv(t, s) ~ A | W", data, **question).fit("glm", outcome_model="mean")
    w = data.query("A == 1" if population == "treated" else "A >= 0")["W"]
    truth = pd.Series(
        {"risk[never] at 2": risk(w, 0).mean(), "risk[high] at 2": risk(w, w > 0).mean()}
    )
    assert ((res.params - truth).dropna().abs() < 0.02).all()
    assert (res["gcomp"].params - truth).abs().max() > 0.05


def test_all_causes_come_from_one_fit():
    data, ask = cohort(1200), {"times": [1, 2], "grid": 8}
    res = tp.survival("Surv(t, s) ~ A | W", data, cause="all", **ask).fit("glm")
    for cause in (1, 2):
        alone = tp.survival("Surv(t, s) ~ A | W", data, cause=cause, **ask).fit("glm")
        for name in ("risk[1] at 2", "ate at 1", "time_lost_difference at 2"):
            own = res.summary_frame().loc[f"{name} | s={cause}"]
            np.testing.assert_allclose(own, alone.summary_frame().loc[name], rtol=1e-3)
        curve = res.curves().loc[f"A = 1, s={cause}"]
        np.testing.assert_allclose(curve, alone.curves().loc["A = 1"], rtol=1e-6)
    names = ["risk[0] at 2 | s=1", "risk[0] at 2 | s=2", "event_free[0] at 2"]
    assert res.params[names].sum() == pytest.approx(1, abs=0.003)
    assert res.cov_params().loc[names[0], names[1]] < 0
    assert "risk_targeted[1] at 2 | s=2" in res.predictions
    assert res.bootstrap(20).bse[names[1]] == pytest.approx(res.bse[names[1]], rel=0.5)


def test_the_error_in_the_treated_counts_the_fitting_of_their_odds():
    data, options = confounded(1500).assign(t=1), {"estimators": "aiptw"}
    plain = tp.tmle("B ~ A | W", data, population="treated").fit(
        "glm", outcome_model="~ A", **options
    )
    model = tp.survival("Surv(t, B) ~ A | W", data, times=1, population="treated")
    error = model.fit("glm", outcome_model="mean", **options).bse["risk[0] at 1"]
    assert error == pytest.approx(plain.bse["mean[0]"], rel=1e-3)
