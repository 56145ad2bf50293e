"""No narrow interval around an extrapolation, and no wide one without it."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import tmlepy as tp

N = 1500
HOLES = {
    "age at least 71": lambda d: d["age"] > 70,
    "ward = c": lambda d: d["ward"] == "c",
    "ward other than b, c, d": lambda d: d["ward"] == "a",
    "age at most 60 and age at least 55": lambda d: d["age"].between(55, 60),
    "V = 1": lambda d: (d["V"] == 1) & (d["age"] > 60),
}
FORMULA = "Y ~ A | age + W + ward + V"


def cohort(hole, n=N):
    """Those in the hole are never treated, and would be harmed. Returns the true effect too."""
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"age": rng.normal(60, 10, n).round(), "W": rng.normal(size=n)})
    data = data.assign(ward=rng.choice(list("abcd"), n), V=rng.integers(2, size=n))
    effect = 1 - 2 * hole(data)
    data["A"] = (rng.random(n) < expit(0.4 * data["W"])) * (effect > 0) * 1
    return data.assign(Y=effect * data["A"] + data["W"] + rng.normal(size=n)), effect.mean()


def covered(res, name, truth):
    """By each estimator that adjusts, and that has an interval."""
    frame = (
        res.summary_frame().loc[name].drop("unadjusted", errors="ignore").dropna(subset="std_err")
    )
    return ((frame["ci_lower"] < truth) & (truth < frame["ci_upper"])).tolist()


def support(res):
    return res.diagnostics().frame.loc["Support"]


@pytest.mark.parametrize("words", HOLES)
def test_a_hole_widens_every_column_and_is_named(words):
    data, truth = cohort(HOLES[words])
    model = tp.tmle(FORMULA, data)
    with pytest.warns(tp.TmlepyWarning, match=words):
        res = model.fit("glm")
    assert covered(res, "ate", truth) == [True] * 4
    assert not any(covered(model.fit("glm", variance="ic"), "ate", truth))
    assert res.bse["mean[0]"] < 0.06
    assert "widened" in res.methods_text()


TRIALS = {
    "tmle": lambda d, **k: tp.tmle("Y ~ A | W", d, **k),
    "survival": lambda d, **k: tp.survival("Surv(time, status) ~ A | W", d, times=2, **k),
    "longitudinal": lambda d, **k: tp.longitudinal("Y ~ A | W", d, **k),
}


@pytest.mark.parametrize("question", TRIALS)
def test_in_a_trial_a_stretch_without_an_arm_is_chance_but_one_without_outcomes_is_not(question):
    rng, place = np.random.default_rng(0), np.arange(400)
    y, a = rng.integers(2, size=400), place % 2
    a[100:150] = 0
    data = pd.DataFrame({"W": place / 400, "A": a, "Y": y, "status": y})
    data["time"] = np.where(y, rng.integers(1, 3, 400), 2.0)

    def found(data, **design):
        res = TRIALS[question](data, **design).fit("glm")
        return "No kind of person" not in support(res).to_string()

    assert found(data)
    assert not found(data, design=tp.Randomized(0.5))
    assert not found(data, design=tp.Randomized())
    lost = data.copy()
    lost.loc[place > 320, ["Y", "time", "status"]] = np.nan, 0.5, 0
    assert found(lost, design=tp.Randomized(0.5))


def test_a_design_that_all_but_denies_an_arm_to_some_is_still_searched():
    data, _ = cohort(HOLES["age at least 71"])
    data["chance"] = np.where(data["age"] > 70, 0.001, expit(0.4 * data["W"]))
    with pytest.warns(tp.TmlepyWarning, match="age at least 71"):
        tp.tmle(FORMULA, data, design=tp.Randomized("chance")).fit("glm")


def test_a_few_exceptions_do_not_close_a_hole():
    data, truth = cohort(HOLES["age at least 71"])
    data.loc[data.index[data["age"] > 72][:4], "A"] = 1
    assert covered(tp.tmle(FORMULA, data).fit("glm"), "ate", truth) == [True] * 4


def test_rules_that_agree_in_a_hole_share_it():
    data, _ = cohort(HOLES["age at least 71"])
    res = tp.tmle(FORMULA, data, regimes={"all": 1, "older": "age > 50"}).fit("glm")
    assert res.bse["ate[older vs all]"] < 0.05 < 0.2 < res.bse["mean[all]"]


def test_a_ratio_of_small_risks_keeps_sensible_limits():
    data, _ = cohort(HOLES["age at least 71"])
    res = tp.tmle(FORMULA, data.assign(Y=(data["Y"] > 3.8) * 1)).fit("glm")
    for one in (res, res.bootstrap(30)):
        lower, upper = one.conf_int().loc["risk_ratio"]
        assert 3 < upper / lower < 1000


def test_a_learned_propensity_finds_a_hole_of_any_shape():
    data, truth = cohort(lambda d: (d["V"] == 1) & (d["age"] > 57) & (d["W"] > -0.3), 2500)
    res = tp.tmle(FORMULA, data).fit("glm", treatment_model="xgboost")
    assert covered(res, "ate", truth) == [True] * 4


def test_good_overlap_is_left_alone(nhefs):
    data, _ = cohort(lambda d: d["age"] < 0)
    smokers = tp.tmle("wt82_71 ~ qsmk | sex + race + age + C(education) + smokeyrs + wt71", nhefs)
    for model in (tp.tmle(FORMULA, data), smokers):
        res = model.fit("glm")
        assert res.bse["ate"] == pytest.approx(model.fit("glm", variance="ic").bse["ate"], rel=0.05)
        assert not support(res)["advice"] and "widened" not in str(res.summary())


def test_questions_that_avoid_the_hole_keep_a_narrow_interval():
    data, _ = cohort(HOLES["age at least 71"])
    rules = {"never": 0, "young": "age <= 70"}
    assert tp.tmle(FORMULA, data, population="treated").fit("glm").bse["att"] < 0.07
    assert tp.tmle(FORMULA, data, regimes=rules).fit("glm").bse["ate[young vs never]"] < 0.07
    assert tp.tmle(FORMULA, data, population="untreated").fit("glm").bse["atc"] > 0.3
    assert (
        tp.tmle(FORMULA, data).fit("glm", treatment_model="~ I(age > 70)").trim().bse["ate"] < 0.07
    )


def test_a_subgroup_does_not_hide_in_the_whole():
    data, _ = cohort(lambda d: (d["V"] == 1) & (d["age"] > 55) & (d["age"] < 65))
    res = tp.tmle(FORMULA, data, by="V").fit("glm")
    assert res.bse["ate | V=0"] < 0.1 < 0.5 < res.bse["ate | V=1"]


def test_the_bootstrap_and_the_other_questions_allow_for_it():
    data, truth = cohort(HOLES["ward = c"])
    assert all(covered(tp.tmle(FORMULA, data).fit("glm").bootstrap(100), "ate", truth))
    assert all(covered(tp.msm(FORMULA, data).fit("glm"), "A", truth))
    data["M"] = data["A"] + np.random.default_rng(0).normal(size=N)
    assert all(covered(tp.mediation(FORMULA, data, mediator="M").fit("glm"), "nde", truth))


def test_mediation_with_known_odds_still_finds_a_hole():
    data, truth = cohort(HOLES["ward = c"])
    data = data.assign(M=np.random.default_rng(0).normal(size=N), chance=expit(0.4 * data["W"]))
    res = tp.mediation(FORMULA, data, mediator="M").fit("glm", odds_model=tp.known("chance"))
    assert covered(res, "nde", truth) == [True] * 4


def test_outcomes_that_are_never_observed_in_some_people():
    data, _ = cohort(lambda d: d["age"] < 0)
    y = data["Y"] + 2 * (data["age"] > 68)
    res = tp.tmle("Y ~ 1 | age + W", data.assign(Y=y.mask(data["age"] > 68))).fit("glm")
    assert covered(res, "mean", y.mean()) == [True] * 4


def test_treatment_by_cluster_is_no_hole():
    site = np.arange(12).repeat(50)
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"site": site, "size": site, "A": site % 2, "Y": rng.normal(size=600)})
    assert "No kind" in support(tp.tmle("Y ~ A | size", data, cluster="site").fit("glm"))["finding"]


def test_a_large_table_is_judged_on_all_its_rows():
    data, _ = cohort(HOLES["ward = c"], 40_000)
    assert tp.tmle(FORMULA, data).fit("glm").bse["ate"] > 0.3
    # A hundred treated rows, which a search of every tenth row would pass over.
    few = data.index[(data["ward"] == "c") & (data.index % 10 == 5)][:100]
    data.loc[few, "A"] = 1
    assert "ward = c" not in support(tp.tmle(FORMULA, data).fit("glm"))["finding"]


def test_a_thin_end_widens_the_weighted_estimate_most():
    rng = np.random.default_rng(1)
    w = rng.normal(size=N)
    a = rng.binomial(1, expit(2.5 * w))
    model = tp.tmle("Y ~ A | W", pd.DataFrame({"W": w, "A": a, "Y": 3 * w + rng.normal(size=N)}))
    res = model.fit("glm", truncation=0.05)
    assert "extending the models" in support(res)["finding"]
    assert all(covered(res, "ate", 0)[1:]) and res["iptw"].bse["ate"] > 3 * res.bse["ate"]


def test_people_who_are_never_followed_until_the_time_asked():
    rng = np.random.default_rng(0)
    late, a = rng.integers(2, size=(2, N))
    wait, end = rng.exponential(10, N), rng.uniform(1, 2, N) + 4 * (1 - late)
    time = np.where(wait < 2, wait, 2 + (wait - 2) / np.where(late > a, 4, 1))
    data = pd.DataFrame({"t": np.minimum(time, end), "s": (time <= end) * 1, "A": a, "late": late})
    with pytest.warns(tp.TmlepyWarning, match="by time 5.* late = 1.* earlier time"):
        res = tp.survival("Surv(t, s) ~ A | late", data, times=[1, 5]).fit("glm")
    assert covered(res, "ate at 5", (np.exp(-1.4) - np.exp(-0.5)) / 2) == [True] * 4
    assert res.bse["ate at 1"] < 0.02
    errors = res.curves()["std_err"]
    assert errors.iloc[0] < 0.02 and errors.iloc[-1] > 0.1
    assert res.bse["rmst[0] at 5"] / 5 < 0.8 * res.bse["risk[0] at 5"]


def test_people_who_all_die_early_are_supported():
    rng = np.random.default_rng(0)
    frail, a = rng.integers(2, size=(2, N))
    time, end = rng.exponential(np.where(frail, 0.3, 10)), rng.uniform(0, 8, N)
    data = pd.DataFrame({"t": np.minimum(time, end), "s": (time <= end) * 1, "A": a, "F": frail})
    assert tp.survival("Surv(t, s) ~ A | F", data, times=5).fit("glm").bse["ate at 5"] < 0.035


@pytest.mark.parametrize("words", ["W = 1", "L at least 101.* in period 2"])
def test_a_regime_that_some_can_never_follow(words):
    rng = np.random.default_rng(0)
    w, level = rng.binomial(1, 0.3, N), rng.normal(size=N)
    first = rng.binomial(1, 0.5, N) * (1 - w if words == "W = 1" else 1)
    barred = w if words == "W = 1" else level + 0.5 * first > 1
    second = rng.binomial(1, 0.6, N) * (1 - barred)
    y = second * (1 - 3 * barred) + rng.normal(size=N)
    data = pd.DataFrame({"W": w, "A1": first, "L": 100 + level + 0.5 * first, "A2": second, "Y": y})
    with pytest.warns(tp.TmlepyWarning, match=f"regime always.* {words}"):
        res = tp.longitudinal("Y ~ A1 + A2 | W | L", data).fit("glm")
    assert covered(res, "ate[always vs never]", 1 - 3 * 0.3) == [True] * 4


def test_stretches_between_the_villages_of_a_trial_are_no_holes_in_another_population():
    rng, village = np.random.default_rng(0), np.repeat(np.arange(60), 20)
    height, a = rng.uniform(size=60)[village], village % 2
    trial = pd.DataFrame({"village": village, "height": height, "A": a})
    trial["Y"] = a + height + rng.normal(size=len(trial))

    def summary(highest):
        others = pd.DataFrame({"height": rng.uniform(0, highest, 2000)})
        model = tp.tmle("Y ~ A | height", trial, cluster="village", population=others)
        return str(model.fit("glm").summary())

    assert "without support" not in summary(1)
    assert "without support" in summary(2)
