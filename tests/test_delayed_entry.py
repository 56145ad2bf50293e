"""Delayed entry, several rows and landmarks, against R's survival package and a known truth."""

import numpy as np
import pandas as pd
import pytest
from conftest import R, assert_same, reference
from scipy.special import expit
from statsmodels.duration.hazard_regression import PHReg

import tmlepy as tp

pytestmark = pytest.mark.filterwarnings("ignore::tmlepy.TmlepyWarning")
ANY, ROWS = "Surv(entry, exit, status > 0)", "Surv(start, stop, status > 0)"
CASES = {
    "km": (ANY, {}),
    "km_rows": (ROWS, {"id": "id"}),
    "km_weights": (ANY, {"weights": "weight"}),
    "aj": ("Surv(entry, exit, status)", {"cause": 1}),
    "aj_rows": ("Surv(start, stop, status)", {"cause": 1, "id": "id"}),
    "landmark": (ANY, {"origin": 4, "times": [12, 18, 24]}),
}


def check(res, theirs, factor):
    risks = {name: [*one.values()] for name, one in theirs.items() if name.startswith("risk")}
    for label in res.estimators:
        ours = np.c_[res[label].params[[*risks]], res[label].bse[[*risks]] * factor]
        np.testing.assert_allclose(ours, [*risks.values()], rtol=2e-6)


@pytest.mark.parametrize("name", CASES)
def test_without_covariates_every_estimator_is_rs(name):
    left, options = CASES[name]
    data = reference("entry_rows" if "id" in options else "entry")
    res = tp.survival(f"{left} ~ A | 1", data, **{"times": [6, 12, 24]} | options).fit(
        variance="ic"
    )
    check(res, R[f"entry_{name}"], np.sqrt(1 - 1 / res.nobs))  # R divides by n, not n - 1.
    if name == "km":
        counts = res.curves()["at_risk"].loc[:, [6, 12, 24]]
        assert counts.sort_index().tolist() == R["entry_greenwood"]["at_risk"]


def test_saturated_models_standardize_kaplan_meier():
    model = tp.survival(f"{ANY} ~ A | W", reference("entry"), times=[6, 12, 24])
    cells = dict.fromkeys(["outcome_model", "censoring_model", "entry_model"], "~ C(t) * A * W")
    res = model.fit("glm", **cells, truncation=0, variance="ic", estimators=["aiptw", "tmle"])
    check(res, R["entry_standardized"], 1)


def test_cox_is_rs_with_either_handling_of_ties():
    data = reference("entry")
    model = tp.survival(f"{ANY} ~ A | W", data, times=12)
    res = model.fit("glm", estimators="cox", variance="ic")
    ratio, error = (one.item() for one in (res.hazard_ratios().params, res.hazard_ratios().bse))
    assert [np.log(ratio), error / ratio] == pytest.approx([*R["entry_cox"]["A"].values()])
    columns = data["exit"], data[["A", "W"]], data["status"] > 0
    efron = PHReg(*columns, entry=data["entry"] + 0.5, ties="efron").fit()
    assert np.log(res.hazard_ratios("efron").params.item()) == pytest.approx(
        np.asarray(efron.params)[0]
    )
    robust = model.fit("glm", estimators="cox").hazard_ratios().bse.item()
    assert robust != error and robust == pytest.approx(error, rel=0.06)


def enrolled(n, seed):
    """Entry depends on W, and only those still alive enter."""
    rng = np.random.default_rng(seed)
    w = rng.integers(2, size=n)
    a = rng.binomial(1, expit(w - 0.5))
    entry = rng.uniform(-1, 3 + 3 * w).clip(0)
    wait, end = rng.exponential(8 * np.exp(0.5 * a - w)), entry + rng.uniform(1, 9, n)
    data = {"entry": entry, "exit": np.minimum(wait, end), "status": wait < end, "A": a, "W": w}
    return pd.DataFrame(data)[wait > entry]


def test_a_coarse_grid_finds_the_risk_in_those_enrolled():
    data = enrolled(60_000, 0)
    res = tp.survival("Surv(entry, exit, status) ~ A | W", data, times=6, grid=6).fit("glm")
    for arm in (0, 1):
        rate = np.exp(data["W"] - 0.5 * arm) / 8
        assert res.params[f"risk[{arm}] at 6"] == pytest.approx(
            -np.expm1(-6 * rate).mean(), abs=0.01
        )
    assert "iptw" not in res.estimators and "not doubly robust" in " ".join(str(res).split())


def test_targeting_removes_most_of_a_wrong_hazards_bias():
    """Not all of it, since the weights for late entry rest on the hazard too."""
    data = enrolled(60_000, 0)
    model = tp.survival("Surv(entry, exit, status) ~ A | W", data, times=6, grid=6)
    res = model.fit("glm", outcome_model="~ A")
    risks = [-np.expm1(-6 * np.exp(data["W"] - 0.5 * arm) / 8).mean() for arm in (0, 1)]
    before, after = (
        abs(res[name].params["ate at 6"] - (risks[1] - risks[0])) for name in ("gcomp", "tmle")
    )
    assert before > 0.05 and after < before / 2


def test_the_age_scale_is_a_shift_of_time():
    data = enrolled(1500, 1)
    aged = data.assign(entry=data["entry"] + 50, exit=data["exit"] + 50)
    plain, shifted = (
        tp.survival("Surv(entry, exit, status) ~ A | W", one, times=time).fit("glm")
        for one, time in ((data, 5), (aged, 55))
    )
    np.testing.assert_allclose(
        plain.summary_frame().iloc[:, :5], shifted.summary_frame().iloc[:, :5], rtol=1e-4
    )
    assert "from 50" in str(shifted) and shifted.plot().get_xticks()[0] == 50


def test_a_landmark_takes_each_person_as_they_then_stood():
    heart = tp.datasets.load("heart")
    formula = "Surv(start, stop, event) ~ transplant | age"
    res = tp.survival(formula, heart, id="id", origin=30, times=300).fit("glm")
    last = heart.groupby("id")[["stop", "event"]].last()
    then = heart.query("start <= 30 < stop").drop(columns=["stop", "event"]).join(last, on="id")
    by_hand = tp.survival("Surv(stop - 30, event) ~ transplant | age", then, times=270).fit("glm")
    np.testing.assert_allclose(res.params, by_hand.params, rtol=1e-6)
    with pytest.raises(tp.TmlepyError, match=r"change over time.*tp.longitudinal"):
        tp.survival(formula, heart, id="id")


def test_a_persons_gap_is_imputed_once():
    rows, people = reference("entry_rows"), reference("entry")
    rows, people = (one.assign(W=one["W"].mask(one["id"] % 5 == 0)) for one in (rows, people))
    options = {"missing": tp.Impute(2), "times": 12}
    rows = rows.sort_values(["id", "start"])
    joined = tp.survival(f"{ROWS} ~ A | W", rows, id="id", **options).fit("glm")
    assert_same(joined, tp.survival(f"{ANY} ~ A | W", people, **options).fit("glm"))


def test_an_arm_that_enters_late_is_refused_and_a_thin_one_warns():
    data = enrolled(1500, 2)
    data = data[(data["A"] == 0) | (data["entry"] > 1)]
    with pytest.raises(tp.TmlepyError, match=r"Nobody with A = 1 is followed.*origin=1.2"):
        tp.survival("Surv(entry, exit, status) ~ A | W", data)
    start = data.query("A == 1")["entry"].nsmallest(3).max()
    with pytest.warns(tp.TmlepyWarning, match="at risk is as low as [3-9] "):
        tp.survival("Surv(entry, exit, status) ~ A | W", data, origin=start).fit("glm")


def test_people_of_a_kind_who_all_enter_late_widen_the_interval():
    data = enrolled(4000, 3)
    ask = {"formula": "Surv(entry, exit, status) ~ A | W", "times": 4}
    usual = tp.survival(data=data, **ask).fit("glm")
    late = tp.survival(data=data[(data["W"] == 0) | (data["entry"] > 3)], **ask).fit("glm")
    assert "widened" in str(late) and "widened" not in str(usual)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d, {}, "Give id="),
        (lambda d: d.assign(start=(d["start"] - 0.5).clip(0)), {"id": "id"}, "overlap"),
        (lambda d: d.assign(start=d["start"] + 0.5), {"id": "id"}, "a gap between rows"),
        (lambda d: d.assign(status=1), {"id": "id"}, "rows after an event"),
        (lambda d: d.assign(start=d["start"] + 9), {"id": "id"}, "comes before"),
        (
            lambda d: d.assign(stop=d["stop"].mask(d.index == 0, d["start"])),
            {"id": "id"},
            "never at",
        ),
        (lambda d: d, {"id": "id", "origin": 10, "times": 6}, "above 10"),
    ],
)
def test_refusals(change, options, message):
    with pytest.raises(tp.TmlepyError, match=message):
        tp.survival(f"{ROWS} ~ A | W", change(reference("entry_rows")), **options)


@pytest.mark.parametrize(("name", "message"), [("iptw", "no IPCW"), ("ctmle", "late entry")])
def test_estimators_that_need_time_zero(name, message):
    with pytest.raises(tp.TmlepyError, match=message):
        tp.survival(f"{ANY} ~ A | W", reference("entry")).fit("glm", estimators=name)


def test_short_stays_get_short_periods():
    rng, n = np.random.default_rng(2), 6000
    entry, wait = rng.uniform(48, 90, n), rng.exponential(25, n)
    data = pd.DataFrame({"entry": entry, "exit": entry + wait.clip(0.01, 1), "status": wait < 1})
    data = data.assign(A=rng.integers(2, size=n), W=rng.normal(size=n))
    ask = {"formula": "Surv(entry, exit, status) ~ A | W", "data": data, "origin": 50, "times": 85}
    res = tp.survival(**ask).fit("glm", estimators=["unadjusted", "tmle"])
    np.testing.assert_allclose(res.params[:2], res["unadjusted"].params[:2], atol=0.05)
    with pytest.raises(tp.TmlepyError, match="larger grid="):
        tp.survival(**ask, grid=30)


def test_a_hazard_ratio_is_for_everyone():
    model = tp.survival(f"{ANY} ~ A | W", reference("entry"), population="treated", times=12)
    with pytest.raises(tp.TmlepyError, match="compares the arms in everyone"):
        model.fit("glm", estimators="cox").hazard_ratios()


def test_a_very_short_stay_is_still_one():
    data = enrolled(500, 4).reset_index(drop=True)
    data.loc[0, ["entry", "exit", "status"]] = 2.5, 2.5 + 1e-9, True
    longer = data.assign(exit=data["exit"].mask(data.index == 0, 2.5001))
    one, other = (
        tp.survival("Surv(entry, exit, status) ~ A | 1", d, times=4) for d in (data, longer)
    )
    assert_same(one.fit(), other.fit(), rtol=1e-3)
