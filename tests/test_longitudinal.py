"""Treatments over time: closed forms, numerical derivatives, and long against wide."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same
from scipy.special import expit, logit
from scipy.stats import norm

import tmlepy as tp

pytestmark = pytest.mark.filterwarnings("ignore:The probability of some arm")
WIDE = "Y ~ A1 + A2 + A3 | W + L1 | L2 | L3"
LONG = {"id": "id", "time": "t"}
GAUSSIAN = tp.learners.GLM(family="gaussian")


def wide(n=800, seed=0, levels=2):
    """L = 0.5 lag(A) + noise, and Y = W + the sums of L and of A. Treatment follows L."""
    rng = np.random.default_rng(seed)
    columns, a = {"W": rng.normal(size=n)}, 0
    y = columns["W"] + rng.normal(size=n)
    for t in (1, 2, 3):
        columns[f"L{t}"] = level = 0.5 * a + rng.normal(size=n)
        columns[f"A{t}"] = a = rng.binomial(
            levels - 1, expit(0.7 * level + 0.3 * columns["W"] - 0.2)
        )
        y = y + level + a
    return pd.DataFrame(columns | {"Y": y})


def lengthen(data):
    long = pd.wide_to_long(data.assign(id=range(len(data))), ["L", "A"], "id", "t").reset_index()
    return long.sample(frac=1, random_state=0)


def start(data, left="Event(aids)", **question):
    regimes = {"late": tp.start_when("cd4 < 200"), "early": tp.start_when("cd4 < 350")}
    settings = {"id": "id", "time": "visit", "censored": "lost", "regimes": regimes} | question
    return tp.longitudinal(f"{left} ~ art | age + cd4", data, **settings)


@pytest.fixture(scope="module")
def cohort():
    return tp.scenarios.when_to_start().sample(3000)


def assert_near(res, truths, most=3):
    names = list(truths)
    assert ((res.params[names] - pd.Series(truths)) / res.bse[names]).abs().max() < most


def mean_under(chance):
    """Each treatment adds 1, and but for the last another 0.5 through the next L."""
    shares = [chance(0)]
    for _ in range(2):
        shares.append(shares[-1] * chance(1) + (1 - shares[-1]) * chance(0))
    return np.dot([1.5, 1.5, 1], shares)


@pytest.mark.parametrize("wrong", [{"outcome_model": "~ A"}, {"outcome_model": GAUSSIAN}])
def test_regimes_against_closed_forms(wrong):
    regimes = {
        "never": 0,
        "early": [1, 0, 0],
        "rule": "L > 0",
        "coin": 0.3,
        "as is": "A",
        "by hand": lambda frame: frame["L"] > 0,
    }
    data = wide(20_000)
    res = tp.longitudinal("Y ~ A | W + L", lengthen(data), regimes=regimes, **LONG).fit(
        "glm", **wrong
    )
    rule = mean_under(lambda a: norm.sf(-0.5 * a))
    truths = {"mean[never]": 0, "ate[early vs never]": 1.5, "mean[rule]": rule, "mean[coin]": 1.2}
    for name in ("iptw", "aiptw", "tmle"):
        assert_near(res[name], truths)
    assert res.params["mean[as is]"] == pytest.approx(data["Y"].mean())
    assert res.params["mean[by hand]"] == pytest.approx(res.params["mean[rule]"])
    assert (res["gcomp"].params["mean[never]"] > 0.5) == (wrong["outcome_model"] == "~ A")


def test_a_wrong_treatment_model_is_forgiven():
    res = tp.longitudinal(WIDE, wide(5000)).fit(outcome_model=GAUSSIAN, treatment_model="mean")
    assert_near(res, {"ate[always vs never]": 4})
    assert res["iptw"].params["ate[always vs never]"] > 5


def test_long_and_wide_agree():
    data = wide()
    short = tp.longitudinal(WIDE, data, regimes={"a": ["L1 > 0", "L2 > 0", 0.4], "b": 1})
    long = tp.longitudinal(
        "Y ~ A | .", lengthen(data), regimes={"a": ["L > 0", "L > 0", 0.4], "b": 1}, **LONG
    )
    assert_same(short.fit("glm"), long.fit("glm"), rtol=1e-6)
    q, g = ["~ A1 + L1", "~ A2 + A1 + L2", "~ A3 + A2 + L3"], ["~ L1", "~ L2 + A1", "~ L3 + A2"]
    assert_same(
        short.fit(outcome_model=tp.per_period(*q), treatment_model=tp.per_period(*g)),
        long.fit(outcome_model="~ A + lag(A) + L", treatment_model="~ L + lag(A)"),
        rtol=1e-6,
    )


def test_history_limits_what_the_models_see():
    long = lengthen(wide())
    limited = tp.longitudinal("Y ~ A | W + L", long, history=1, **LONG).fit("glm")
    terms = ["W + L", *["W + L + lag(L) + lag(A)"] * 2]
    written = tp.longitudinal("Y ~ A | W + L", long, **LONG).fit(
        outcome_model=tp.per_period(*(f"~ A + {t}" for t in terms)),
        treatment_model=tp.per_period(*(f"~ {t}" for t in terms)),
    )
    assert_same(limited, written, rtol=1e-6)


def test_one_period_is_the_point_tmle(data):
    res = tp.longitudinal("B ~ A | W + group", data).fit("glm", truncation=0)
    point = tp.tmle("B ~ A | W + group", data).fit("glm", truncation=0, fluctuation="weighted")
    columns = ["estimate", "std_err"]
    np.testing.assert_allclose(
        res.summary_frame()[columns], point.summary_frame()[columns], rtol=0.02
    )


@pytest.mark.parametrize(
    "msm", [None, "~ regime + time + age", tp.WorkingModel("~ regime + time", hazard=True)]
)
def test_influence_curves_are_the_estimates_derivatives(cohort, msm):
    cohort = cohort.drop(cohort.query("visit > 2 and id % 7 == 0").index).assign(weight=1.0)
    last = cohort.groupby("id").last()
    direction = np.sign(last["cd4"] - 330) * (last["aids"].fillna(0) - 0.3)
    res, moved = (
        start(frame, weights="weight", msm=msm, times=[2, 3]).fit("glm", truncation=0)
        for frame in (cohort, cohort.assign(weight=1 + 1e-4 * cohort["id"].map(direction)))
    )
    for name in res:
        slope = (moved[name].params - res[name].params) / 1e-4
        # The curves are a little larger, by their repair for leverage.
        gap = (direction @ res[name].influence / 3000 - slope) / (res[name].bse * 3000**0.5)
        assert gap.abs().max() < 0.012


@pytest.mark.parametrize("method", [{}, {"pooled": True}, {"stratify": True}, {"reduced": []}])
def test_when_to_start(method):
    scenario = tp.scenarios.when_to_start()
    res = start(scenario.sample(15_000, 1), times=[2, 4]).fit("glm", **method)
    assert_near(
        res, {name: scenario.truth[name] for name in res.params.index if name in scenario.truth}
    )
    assert "Nobody leaves the level 1" in str(res)


def test_rows_that_just_stop_are_censored_after_their_outcome():
    scenario = tp.scenarios.when_to_start()
    data = scenario.sample(20_000, 2)
    leaves = np.random.default_rng(0).random(len(data)) < expit(1 - data["cd4"] / 100)
    gone = leaves.groupby(data["id"]).shift(fill_value=False).groupby(data["id"]).cummax()
    res = start(data[~gone], times=4).fit("glm", estimators=["unadjusted", "iptw", "tmle"])
    truth = {"risk[early] at 4": scenario.truth["risk[early] at 4"]}
    assert_near(res, truth)
    assert_near(res["iptw"], truth)
    assert res["unadjusted"].params["risk[early] at 4"] != pytest.approx(
        truth["risk[early] at 4"], abs=0.015
    )


def test_censoring_may_come_before_the_treatment(cohort):
    hidden = cohort.assign(art=cohort["art"].mask(cohort["lost"] == 1))
    model = start(hidden)
    assert "age, cd4 -> lost -> art -> aids" in str(model)
    np.testing.assert_allclose(
        model.fit("glm").params[-5:-2], start(cohort).fit("glm").params[-5:-2], atol=0.005
    )


def test_competing_events_give_aalen_johansen():
    rng = np.random.default_rng(0)
    people = pd.DataFrame(
        {
            "time": rng.integers(1, 5, 600),
            "status": rng.integers(3, size=600),
            "A": rng.integers(2, size=600),
        }
    )
    long = people.loc[people.index.repeat(people["time"])].rename_axis("id").reset_index()
    long["t"] = long.groupby("id").cumcount() + 1
    long["ended"] = long["status"] * (long["t"] == long["time"])
    res = tp.longitudinal(
        "Event(ended == 1) ~ A | 1", long, competing="ended == 2", times=3, **LONG
    ).fit("glm", variance="ic")
    expected = tp.survival("Surv(time, status) ~ A | 1", people, times=3, cause=1).fit(
        variance="ic"
    )
    assert res.params["risk[always] at 3"] == pytest.approx(expected.params["risk[1] at 3"])
    for estimator in ("gcomp", "aiptw", "tmle"):
        errors = res[estimator].bse[["risk[never] at 3", "risk[always] at 3"]].tolist()
        assert errors == pytest.approx(expected.bse[["risk[0] at 3", "risk[1] at 3"]].tolist())


def test_several_levels_and_several_treatments():
    data = wide(12_000, levels=3)
    long = lengthen(data)
    res = tp.longitudinal("Y ~ A | W + L", long, **LONG).fit("glm", outcome_model=GAUSSIAN)
    assert_near(res, {"ate[1 vs 0]": 4, "ate[2 vs 0]": 8})
    two = lengthen(wide(12_000)).assign(B=np.random.default_rng(0).integers(2, size=36_000))
    two["Y"] += two.groupby("id")["B"].transform("sum")
    regimes = {"none": (0, 0), "both": (1, 1), "mixed": (0, 0.5)}
    res = tp.longitudinal("Y ~ A + B | W + L", two, regimes=regimes, **LONG).fit(
        "glm", outcome_model=GAUSSIAN
    )
    assert_near(res, {"ate[both vs none]": 7, "ate[mixed vs none]": 1.5})


def test_a_saturated_working_model_gives_back_the_risks(cohort):
    risks = start(cohort).fit("glm").params.filter(like="risk[").to_numpy().reshape(4, 2)
    res = start(cohort, msm="~ regime * C(time)").fit("glm")
    assert res.params["regime[T.early]"] == pytest.approx(logit(risks[0, 1]) - logit(risks[0, 0]))
    assert res.params[["Intercept", "C(time)[T.4]"]].sum() == pytest.approx(logit(risks[3, 0]))
    hazard = start(cohort, msm=tp.WorkingModel("~ regime * C(time)", hazard=True)).fit("glm")
    expected = (risks[3, 0] - risks[2, 0]) / (1 - risks[2, 0])
    assert hazard.params[["Intercept", "C(time)[T.4]"]].sum() == pytest.approx(
        logit(expected), rel=1e-5
    )


def test_dynamic_and_history_adjusted_working_models():
    long = lengthen(wide(10_000))
    model = tp.WorkingModel(
        "~ C(start) + dose + L", starts=[1, 2, 3], summaries={"z": {"no": 0, "yes": 1}}
    )
    res = tp.longitudinal("Y ~ A | W + L", long, regimes={"no": 0, "yes": 1}, msm=model, **LONG)
    last = tp.WorkingModel("~ z", starts=[2], eligible="lag(A) == 0", summaries=model.summaries)
    later = tp.longitudinal("Y ~ A | W + L", long, regimes={"no": 0, "yes": 1}, msm=last, **LONG)
    assert_near(later.fit("glm", outcome_model="~ A"), {"z": 2.5})
    # The doses 3, 2 and 1 have the effects 4, 2.5 and 1.
    assert_near(res.fit("glm"), {"dose": np.dot([3, 2, 1], [4, 2.5, 1]) / 14})
    rules = {cut: f"L > {cut}" for cut in (-1, 0, 1)}
    means = [mean_under(lambda a, cut=cut: norm.sf(cut - 0.5 * a)) for cut in rules]
    dynamic = tp.longitudinal("Y ~ A | W + L", long, regimes=rules, msm="~ regime", **LONG)
    assert_near(dynamic.fit("glm"), {"regime": (means[2] - means[0]) / 2})


def test_no_outcome_leaks_into_its_own_prediction():
    """With nothing to tune, a fold's outcomes cannot move its own predictions."""
    data = wide(200)
    moved = data.assign(Y=data["Y"].mask(data.index == 0, data["Y"].median()))
    before, after = (
        tp.longitudinal(WIDE, frame, bounds=(-20, 20))
        .fit(["forest"], estimators="gcomp", folds=3)
        .predictions.filter(like="q:")
        for frame in (data, moved)
    )
    change = (before - after).abs().max(axis=1)
    assert change[0] < 1e-4 * change.max()


def test_learners():
    data = wide(600)
    res = tp.longitudinal(WIDE, data).fit(["glm", "lasso", "~ W"], folds=3)
    assert_near(res, {"ate[always vs never]": 4})
    assert res.learners.index.unique(0).tolist() == [
        f"{m} {t}" for m in ("treatment", "outcome") for t in (1, 2, 3)
    ]


def test_what_it_prints_and_draws(cohort):
    model, first = start(cohort), cohort.query("visit == 1 and lost == 0")
    followers = (first["art"] == (first["cd4"] < 350)).sum()
    assert model.followers.loc["1", "following early"] == followers
    assert f"Following early: {followers:,}" in str(model)
    res = pickle.loads(pickle.dumps(model.fit("glm")))
    assert res.weights().loc["early", "mean"].between(0.9, 1.1).all()
    assert res.curves().loc[("early", 3), "risk"] == pytest.approx(res.params["risk[early] at 3"])
    assert "Cumulative weights" in res.diagnostics().frame.index
    assert res.influence.index.equals(res.predictions.index)
    assert all(res.plot(kind).has_data() for kind in (None, "weights", "forest"))
    last = start(cohort, times=2).fit("glm", estimators="tmle")
    np.testing.assert_allclose(last.bootstrap(60, progress=False).bse, last.bse, rtol=0.3)


def test_missing_values_and_quiet_periods(cohort):
    holed = cohort.assign(cd4=cohort["cd4"].mask(cohort.index % 50 == 0))
    whole = holed[~holed["cd4"].isna().groupby(holed["id"]).cummax()]
    assert_same(start(holed, missing="drop").fit("glm"), start(whole).fit("glm"))
    filled = start(
        cohort.assign(age=cohort["age"].mask(cohort["id"] % 9 == 0)), missing="indicator"
    )
    assert "filled in" in str(filled)
    quiet = cohort[~cohort["id"].isin(cohort.query("visit == 2 and aids != 0")["id"])]
    res = start(quiet).fit("glm")
    assert res.params["risk[early] at 2"] == pytest.approx(res.params["risk[early] at 1"])


@pytest.mark.parametrize(
    ("change", "question", "message"),
    [
        (
            lambda d: pd.concat([d, d.query("id == 7")]),
            {},
            "id 7 has more than one row with visit = 1",
        ),
        (lambda d: d.query("id != 8 or visit != 2"), {}, "id 8 has no row with visit = 2"),
        (
            lambda d: d.assign(aids=d["aids"].mask(d["id"] == 8, 1)),
            {},
            "id 8 has rows after an event",
        ),
        (lambda d: d, {"regimes": {"rule": "cd4 < 350"}}, "use tp.start_when"),
        (
            lambda d: d.query("visit == 1 and (art == 0) == (age % 2 == 0)"),
            {"regimes": {"r": "age % 2 == 0"}},
            "Nobody follows the regime 'r'",
        ),
        (lambda d: d, {"regimes": {"r": [1, 1]}}, "2 entries for 4 periods"),
        (lambda d: d, {"regimes": {"r": "aids == 1"}}, "not among the covariates"),
        (lambda d: d.assign(cd4=d["cd4"].mask(d["id"] == 3)), {}, "missing='drop'"),
        (lambda d: d, {"weights": "cd4"}, "same in all of a person's rows"),
        (lambda d: d, {"times": 9}, "Unknown period"),
        (lambda d: d, {"msm": "~ dose"}, "dose differs between people"),
    ],
)
def test_refusals(cohort, change, question, message):
    with pytest.raises(tp.TmlepyError, match=message):
        start(change(cohort), **question)


def test_labels_and_habits_do_not_change_the_answer(cohort):
    rule = {"none": 0, "r": "cd4 < 300 or lag(art) == 1"}
    expected = start(cohort, regimes=rule).fit("glm")
    words = cohort.assign(art=cohort["art"].map({0: "untreated", 1: "treated"}))
    named = {"none": "untreated", "r": "cd4 < 300 or lag(art) == 'treated'"}
    by_hand = {
        "none": 0,
        "r": lambda rows: (cohort["cd4"] < 300) | (cohort.groupby("id")["art"].shift() == 1),
    }
    at_the_end = cohort.assign(
        lost=cohort["lost"].mask((cohort["visit"] == 4) & (cohort["aids"] == 0), 1)
    )
    for data, regimes in ((words, named), (cohort, by_hand)):
        np.testing.assert_allclose(
            start(data, regimes=regimes).fit("glm").params, expected.params, rtol=1e-6
        )
    assert_same(start(at_the_end, regimes=rule).fit("glm"), expected)
    slopes = [start(d, regimes=None, msm="~ dose").fit("glm") for d in (cohort, words)]
    assert slopes[0].params["dose"] == pytest.approx(slopes[1].params["dose"])
    assert slopes[0].predict(pd.DataFrame({"dose": [0]}))["estimate"].item() == pytest.approx(
        expit(slopes[0].params["Intercept"])
    )
    with pytest.raises(tp.TmlepyError, match=r"Write Event\(aids\)"):
        start(cohort, "aids")
    with pytest.raises(tp.TmlepyError, match="no earlier values"):
        start(cohort).fit("glm", outcome_model="~ art + lag(aids)")


def test_an_outcome_at_every_visit_confounds_the_next_treatment():
    rng, y, frames = np.random.default_rng(0), np.zeros(5000), []
    for t in range(3):
        a = (rng.random(5000) < expit(y)) * 1
        y = y + rng.normal(size=5000)
        frames.append(pd.DataFrame({"id": range(5000), "t": t, "A": a, "Y": y}))
    res = tp.longitudinal("Y ~ A", pd.concat(frames), **LONG).fit("glm")
    assert_near(res, {"ate[always vs never]": 0})


def test_blank_cells_after_leaving_are_censoring():
    data = wide()
    gone = data.assign(**{name: data[name].mask(data["L2"] > 1) for name in ("L3", "A3", "Y")})
    long = lengthen(gone).dropna(subset="A")
    assert_same(
        tp.longitudinal(WIDE, gone).fit("glm"),
        tp.longitudinal("Y ~ A | W + L", long, **LONG).fit("glm"),
        rtol=1e-6,
    )


def test_a_model_cannot_see_the_future():
    with pytest.raises(tp.TmlepyError, match="cannot use 'L2'"):
        tp.longitudinal(WIDE, wide()).fit("glm", outcome_model="~ A1 + L2")


def test_a_regime_that_few_carry_warns_at_fit():
    cohort = tp.scenarios.when_to_switch(10).sample(2000, 249)
    question = {"id": "id", "time": "visit", "censored": "lost"}
    formula = "Event(death) ~ switched | cd4 + viral_load"
    with pytest.warns(tp.TmlepyWarning, match="followers of 'never' count as"):
        res = tp.longitudinal(formula, cohort, **question).fit("glm")
    assert "count as" in str(res)
    assert "count as" not in str(tp.longitudinal(formula, cohort, times=3, **question).fit("glm"))


def test_an_interval_has_no_more_freedom_than_the_followers_give():
    cohort = tp.scenarios.when_to_switch(10).sample(500, 12)
    formula = "Event(death) ~ switched | cd4 + viral_load"
    res = tp.longitudinal(formula, cohort, id="id", time="visit", censored="lost").fit("glm")
    df = res._reported.working.df
    effective = res.weights().loc["never", "effective"]
    assert df[0] < effective.iloc[5] < df[1]


def test_weighting_alone_can_be_resampled():
    cohort = tp.scenarios.when_to_switch(2).sample(800)
    model = tp.longitudinal(
        "Event(death) ~ switched | cd4", cohort, id="id", time="visit", censored="lost"
    )
    res = model.fit("glm", estimators="iptw")
    assert res.bootstrap(60).bse.iloc[:2].tolist() == pytest.approx(res.bse.iloc[:2], rel=0.3)


def test_censoring_before_the_treatment_beside_rows_that_just_stop():
    """Censoring first only changes how the chance of a treatment and of staying is factored."""
    rng, n = np.random.default_rng(0), 3000
    a = rng.integers(2, size=(n, 2))
    y = a.sum(axis=1) + rng.normal(size=n)
    long = pd.DataFrame({"id": np.repeat(range(n), 2), "t": np.tile([1, 2], n), "A": a.ravel()})
    fate = rng.choice(["stays", "lost", "stops"], n, p=[0.8, 0.1, 0.1])[long["id"]]
    long = long.assign(Y=y[long["id"]], lost=fate == "lost", A=long["A"].where(fate != "lost"))
    long = long[(fate == "stays") | (long["t"] == 1)]
    model = tp.longitudinal("Y ~ A | 1", long, censored="lost", **LONG)
    assert "lost -> A" in repr(model)
    res = model.fit("glm")
    assert res.nobs == n
    assert abs(res.params["ate[always vs never]"] - 2) < 3 * res.bse["ate[always vs never]"] < 0.3


def test_balance_judges_only_the_weights_that_a_regime_uses():
    """The sick are all but sure to be treated, which matters only to a regime that withholds it."""
    rng, n = np.random.default_rng(0), 3000
    data = pd.DataFrame({"L1": rng.exponential(size=n), "L2": rng.exponential(size=n)})
    for t in (1, 2):
        data[f"A{t}"] = rng.binomial(1, expit(4 * data[f"L{t}"] - 1))
    data["Y"] = rng.normal(size=n)

    def fit(regime, g="glm"):
        model = tp.longitudinal("Y ~ A1 + A2 | L1 | L2", data, regimes={"rule": regime})
        return model.fit(treatment_model=g, estimators="iptw", variance="ic")

    def advice(res):
        return res.diagnostics().frame.loc["Balance", "advice"]

    assert not advice(fit(1))
    assert advice(fit([1, 0]))
    wrong = fit(1, "~ 1")
    assert advice(wrong)
    gap = data.query("A1 * A2 == 1")["L2"].mean() - data.query("A1 == 1")["L2"].mean()
    means = wrong.balance().loc[(2, "L2"), ["mean_after[0]", "mean_after[1]"]]
    np.testing.assert_allclose(means, data["L2"].mean() + np.array([0, gap]))
    assert fit(["A1", 1]).balance().index.unique("period").tolist() == [2]


def test_later_periods_are_not_fitted(cohort):
    early = start(cohort, times=2).fit(["glm"], estimators="iptw", folds=2)
    assert len(early.learners.index.unique(0)) == 4
    cut = start(cohort.query("visit <= 3"), times=2).fit("glm")
    assert_same(start(cohort, times=2).fit("glm"), cut)


def test_a_variable_with_one_value_among_those_compared_is_balanced():
    data = tp.scenarios.when_to_start().sample(2000, seed=0)
    regimes = {"late": tp.start_when("cd4 < 200"), "early": tp.start_when("cd4 < 350")}
    columns = {"id": "id", "time": "visit", "censored": "lost"}
    model = tp.longitudinal("Event(aids) ~ art | age + cd4", data, regimes=regimes, **columns)
    after = model.fit("glm", estimators="iptw").balance()["after"]
    assert (after.xs("lag(art)", level="covariate") == 0).all()
