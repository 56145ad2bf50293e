"""Without covariates: the crude curve at every event time, and nothing of people times times."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.survfunc import CumIncidenceRight, SurvfuncRight

import tmlepy as tp
from tmlepy.questions.survival import every_time

PLAIN = "Surv(time, cause > 0) ~ A | 1"


def cohort(n):
    rng = np.random.default_rng(n)
    site = rng.integers(15, size=n)
    wait, lost = rng.exponential(np.exp(site / 10 - 0.7)), rng.exponential(2, n)
    time = np.ceil(np.minimum(wait, lost) * 1e4)
    columns = {"time": time, "cause": (wait < lost) * rng.choice([1, 1, 2], n), "site": site}
    columns |= {"A": rng.integers(2, size=n), "B": rng.integers(3, size=n)}
    entry = np.floor(time * rng.uniform(-1, 1, n)).clip(0)
    return pd.DataFrame(columns | {"entry": entry, "w": rng.uniform(1, 4, n)})


@pytest.fixture(autouse=True)
def few_knots(monkeypatch):
    """As in a large study."""
    monkeypatch.setattr(every_time, "KNOT_CELLS", 0)


@pytest.mark.parametrize("late", [False, True])
def test_the_curve_and_greenwoods_errors_at_every_event_time(late):
    data, formula = cohort(3000), f"Surv({'entry, ' * late}time, cause > 0) ~ C(B) | 1"
    res = tp.survival(formula, data, times=15_000, scale="survival").fit(variance="ic")
    assert res.summary_frame()["estimate"].unstack().std(axis=1).max() < 1e-9
    curves = res.curves()
    for name, (_, rows) in zip(curves.index.unique(0), data.groupby("B"), strict=True):
        entry = rows["entry"] + 0.5 if late else None
        km = SurvfuncRight(rows["time"], rows["cause"] > 0, entry=entry)
        kept = km.surv_times <= 15_000
        ours = curves.loc[name].loc[km.surv_times[kept]]
        np.testing.assert_allclose(ours["survival"], km.surv_prob[kept])
        # With late entry, the influence curve's variance only tends to Greenwood's.
        greenwood = km.surv_prob_se[kept] * (3000 / 2999) ** 0.5
        np.testing.assert_allclose(ours["std_err"], greenwood, rtol=0.1 if late else 1e-7)
        np.testing.assert_array_equal(ours["at_risk"], km.n_risk[kept])


def test_the_crude_curve_of_a_subgroup_is_aalen_johansens():
    data = cohort(1200)
    model = tp.survival("Surv(time, cause) ~ A | 1", data, times=15_000, cause="all", by="B")
    curves = model.fit("glm", estimators="unadjusted", variance="ic").curves()
    rows = data.query("A == 1 and B == 2")
    theirs = CumIncidenceRight(rows["time"], rows["cause"])
    kept = np.isin(theirs.times, curves.index.unique(1))
    ours = curves.loc["A = 1 and B = 2, cause=2"].loc[theirs.times[kept]]
    assert kept.sum() > 80
    np.testing.assert_allclose(ours["risk"], theirs.cinc[1][kept], atol=1e-12)
    np.testing.assert_allclose(ours["std_err"], theirs.cinc_se[1][kept], rtol=0.05, atol=1e-9)


@pytest.mark.parametrize("design", [{}, {"weights": "w", "cluster": "site"}])
def test_it_is_the_tmle_with_a_period_for_each_event_time(design):
    data = cohort(240)
    ask = {"times": [4000, 9000], "cause": 1, **design}
    crude, periods = (
        tp.survival("Surv(entry, time, cause) ~ 1 | 1", data, grid=grid, **ask)
        for grid in (None, data.query("cause > 0 and time < 9000")["time"])
    )
    one, other = (m.fit(estimators="tmle", variance="ic").curves() for m in (crude, periods))
    pd.testing.assert_frame_equal(*(c.filter(regex="risk|std|ci") for c in (one, other)), rtol=1e-5)
    # The band's level is from a formula in one, and from a simulation in the other.
    reach = [c["band_upper"] - c["risk"] for c in (one, other)]
    np.testing.assert_allclose(*reach, rtol=0.08 if design else 0.015)
    one, other = (m.fit(estimators=["unadjusted", "tmle"]) for m in (crude, periods))
    np.testing.assert_allclose(one.params, other.params)
    repairs = [res.bse / res["unadjusted"].bse - 1 for res in (one, other)]
    np.testing.assert_allclose(*repairs, rtol=0.3)


@pytest.mark.filterwarnings("ignore:The rows with")
def test_without_censoring_the_mean_time_is_a_plain_mean():
    """The last person is a whole risk set, whose leverage of 1 must do no harm."""
    data = cohort(200)
    model = tp.survival("Surv(time) ~ 1 | 1", data, times=10**6)
    res = model.fit(variance="ic")
    assert res.params.iloc[-1] == pytest.approx(data["time"].mean())
    assert res.bse.iloc[-1] == pytest.approx(data["time"].sem())
    assert model.fit().bse.iloc[0] == pytest.approx(1.5 / 200)  # The rule of three.


def test_other_models_use_the_periods_and_say_so():
    model = tp.survival(PLAIN, cohort(300), times=9000)
    res, own = model.fit(), model.fit(outcome_model="~ t + A")
    assert "divided into" not in res.methods_text()
    assert "For g-computation, A-IPCW and TMLE, follow-up was divided into 30" in own.methods_text()
    assert len(own.curves()) == 60 < len(res.curves())
    assert "differ a little" in " ".join(str(res.explain()).split())
    np.testing.assert_allclose(res.predictions["risk[1] at 9000"], res.params["risk[1] at 9000"])


def test_memory_is_not_people_times_event_times():
    model = tp.survival(PLAIN, cohort(4000), times=15_000)
    tracemalloc.start()
    rows = len(model.fit().curves())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows > 4000 and peak < 30e6


@pytest.mark.parametrize("covariates", ["1", "W"])
def test_people_who_were_censored_are_no_evidence_of_a_certain_risk(covariates):
    time = np.tile(np.arange(1.0, 51), 3)
    data = pd.DataFrame({"time": time, "A": np.repeat([0, 1, 2], 50), "W": time % 2})
    # In arm 1, the 44 who stay all die. In arm 2 nobody does, but only 10 stay to the end.
    data["dead"] = np.r_[time[:50] < 40, time[:50] > 6, np.zeros(50)]
    data.loc[140:, "time"] = 50
    res = tp.survival(f"Surv(time, dead) ~ A | {covariates}", data, times=50).fit("glm")
    assert res.bse["risk[1] at 50"] >= 0.999 * 1.5 / 44
    assert res.bse["risk[2] at 50"] >= 0.999 * 1.5 / 10
    assert "A = 1 by time 50 have 0 non-events" in res.diagnostics().frame.to_csv()
    if covariates == "1":
        assert res.conf_int().loc["risk[1] at 50"].iloc[0] == pytest.approx(1 - 3 / 44, abs=0.005)
