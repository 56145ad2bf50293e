"""Who benefits: conditional effects, and learned rules."""

import re

import numpy as np
import pandas as pd
import pytest
from conftest import R, reference
from scipy.special import expit

import tmlepy as tp

GIVEN = {
    "outcome_model": tp.known({0: "q0", 1: "q1"}),
    "treatment_model": tp.known("g"),
    "effect_model": "glm",
}


def cohort(n=1500, seed=0, effect=lambda d: d.V):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["V", "W", "X"])
    data["A"] = 1 * (rng.random(n) < expit(0.6 * data.W))
    data["tau"] = effect(data)
    return data.assign(Y=data.W + data.A * data.tau + rng.normal(size=n))


def scored(**question):
    return tp.cate("Y ~ A | X1 + X2 + X3", reference("scores"), modifiers="X1 + X2", **question)


def figures(results):
    return np.c_[results.params, results.bse]


def expected(case, error="std_err"):
    return [(one["estimate"], one[error]) for one in R[case].values() if isinstance(one, dict)]


@pytest.mark.parametrize(
    ("case", "question", "variance"),
    [
        ("projection", {}, "calibrated"),
        ("projection_plain", {}, "ic"),
        ("projection_weights", {"weights": "weight"}, "ic"),
        ("projection_cluster", {"cluster": "clinic"}, "ic"),
    ],
)
def test_the_projection_is_grfs(case, question, variance):
    results = scored(**question).fit(**GIVEN, variance=variance)
    np.testing.assert_allclose(figures(results), expected(case), rtol=1e-6)
    np.testing.assert_allclose(results.predictions.score[:5], R[case]["first_scores"])


def test_groups_and_rate_are_grfs():
    results = scored().fit(**GIVEN)
    np.testing.assert_allclose(
        figures(results.groups(priority="priority"))[:5], expected("sorted_groups")
    )
    for priority, ties in (("priority", ""), ("round(priority)", "_ties")):
        rates = [expected(f"rate_{name}{ties}", "std_err_ic")[0] for name in ("autoc", "qini")]
        np.testing.assert_allclose(figures(results.rate(priority=priority)), rates, rtol=1e-6)


def test_the_default_learner_finds_a_box_and_says_which_modifiers_make_it():
    def box(d):
        return 2.0 * (d.V > 0) * (d.X < 0.5)

    data, new = cohort(2500, effect=box), cohort(500, 1, box)
    results = tp.cate("Y ~ A | V + W + X", data).fit(outcome_model="~ W + A", treatment_model="glm")
    assert (results.predictions.effect - data.tau).std() < 0.3
    assert (results.predict(new) - new.tau).std() < 0.3
    assert results.learners.weight["effect", "thresholds"] > 0.4
    importance = results.importance()
    assert importance.index.tolist() == ["V", "X", "W"] and importance.share["W"] < 0.01
    assert importance.p_value["X"] < 1e-4 < importance.p_value["W"]
    assert results.heterogeneity_test().pvalue < 1e-10
    assert results.groups().params[["group 1", "group 5"]].tolist() == pytest.approx(
        [0, 2], abs=0.3
    )
    assert results.rate(better="lower").params["qini"] == pytest.approx(
        results.rate().params["qini"], rel=0.05
    )
    assert "Test of heterogeneity" in results.summary().as_text()
    for kind in ("groups", "effect", "gain", "overlap"):
        assert results.plot(kind).get_title()
    assert results.plot(modifier="X").get_xlabel() == "X"


def test_the_default_learner_finds_a_box_with_three_sides():
    data = cohort(2000, effect=lambda d: 2.0 * (d.V > -0.5) * (d.W > -0.5) * (d.X < 0.5))
    results = tp.cate("Y ~ A | V + W + X", data).fit(outcome_model="~ W + A", treatment_model="glm")
    assert (results.predictions.effect - data.tau).std() < 0.3


def test_an_effect_is_out_of_fold():
    data = cohort(300)
    options = {"outcome_model": tp.known({0: 0, 1: 0}), "treatment_model": tp.known(0.5)}
    spoiled = data.assign(Y=data.Y + 100 * (data.index == 7))
    one, other = (
        tp.cate("Y ~ A | V", d).fit("glm", **options).predictions.effect for d in (data, spoiled)
    )
    assert one[7] == pytest.approx(other[7]) and (one - other).abs().median() > 0.1


def test_a_column_of_folds_keeps_each_folds_outcomes_from_its_effects():
    data = cohort(300).assign(fold=np.arange(300) % 3)
    options = {"outcome_model": tp.known({0: 0, 1: 0}), "treatment_model": tp.known(0.5)}
    one, other = (
        tp.cate("Y ~ A | V", d).fit("glm", folds="fold", **options).predictions.effect
        for d in (data, data.assign(Y=data.Y + 100 * (data.index == 7)))
    )
    assert (np.isclose(one, other) == (data.fold == 1)).all()


def test_the_test_keeps_its_size():
    """With every fold training the others, its statistic's variance would be about 2."""
    asked = (tp.cate("Y ~ A | W", cohort(200, k, lambda d: 1), modifiers="V") for k in range(200))
    z = np.array([one.fit("glm").heterogeneity_test().statistic for one in asked])
    assert abs(z.mean()) < 0.2 and 0.85 < z.std() < 1.15


def test_a_few_modifiers_average_over_everyone_though_overlap_varies():
    data = cohort(20_000, effect=lambda d: d.V + d.W**2)
    data["A"] = 1 * (np.random.default_rng(1).random(20_000) < expit(data.W))
    data["Y"] = data.A * data.tau
    model = tp.cate("Y ~ A | W", data, modifiers=["V"])
    results = model.fit("glm", outcome_model="~ A * (V + I(W^2))")
    assert results.predictions.effect.mean() == pytest.approx(1, abs=0.05)


def test_a_conditional_effect_on_a_risk_under_censoring():
    errors = []
    for seed in range(8):
        data, rng = cohort(2000, seed), np.random.default_rng(100 + seed)
        rates = [np.exp(0.4 * data.W - 1 + arm * 0.6 * data.V) for arm in (0, 1)]
        wait = rng.exponential(1 / np.where(data.A, *rates[::-1]))
        lost = rng.exponential(np.exp(1 - data.V / 2))
        data = data.assign(time=np.minimum(wait, lost), status=1 * (wait < lost))
        true = np.polyfit(data.V, np.exp(-rates[0]) - np.exp(-rates[1]), 1)[::-1]
        results = tp.cate("Surv(time, status) ~ A | W", data, modifiers="V", times=1).fit("glm")
        errors.append((results.params - true) / results.bse)
    assert np.abs(np.mean(errors, axis=0)).max() < 0.9 and results.bse.max() < 0.04


def test_groups_without_support_get_no_narrow_interval():
    data = cohort()
    data["A"] *= data.V < 0.8
    with pytest.warns(tp.TmlepyWarning, match="almost no outcome"):
        results = tp.cate("Y ~ A | V + W", data).fit("glm", truncation=0.01)
    errors = results.groups(priority="V").bse
    assert errors["group 5"] > 1.5 > 5 * errors["group 1"]


def test_the_rules_value_is_the_tmle_of_r():
    data, budget = reference("scores"), R["rule_value"]["budget"]
    data["fold"] = data.priority.rank() % 2  # Each fold's threshold is then almost that of all.

    class Priority(tp.learners.Learner):
        name = "priority"

        def fit(self, task):
            return Given(task.columns.origin[1])

    class Given(tp.learners.Fit):
        def __init__(self, origin):
            self.origin = origin

        def predict(self, x, model):
            return x[:, 1] + self.origin

    options = GIVEN | {"effect_model": Priority(), "evaluation": "cross-fitted", "folds": "fold"}
    for share, case, tolerance in ((None, R["rule_value"]["free"], 1e-6), (0.25, budget, 0.02)):
        model = tp.optimal_rule(
            "Y ~ A | X1", data, modifiers="priority", better="higher", budget=share
        )
        results = model.fit(**options, variance="ic", clip=5e-4)
        found = results.params["mean[rule]"], results.bse["mean[rule]"]
        assert found == pytest.approx((case["estimate"], case["std_err"]), rel=tolerance)


@pytest.mark.parametrize("better", ["higher", "lower"])
def test_a_rule_is_learned_and_valued(better):
    data, sign = cohort(4000), 1 if better == "higher" else -1
    results = tp.optimal_rule("Y ~ A | V + W + X", data, better=better).fit("glm")
    new = cohort(2000, 1)
    assert (results.predict(new) == (sign * new.V > 0)).mean() > 0.93
    treated = results.predictions["rule[1]"]
    assert treated.isna().mean() == 0.2
    error = results.params["ate[rule vs none]"] - (treated * data.tau).mean()
    assert abs(error) < 2.5 * results.bse["ate[rule vs none]"] < 0.1
    assert "It is not the value of the best" in " ".join(results.summary().as_text().split())
    again = tp.tmle("Y ~ A | V + W + X", new, regimes={"none": 0, "rule": results.rule}).fit("glm")
    assert again.params["ate[rule vs none]"] == pytest.approx(0.4 * sign, abs=0.1)
    with pytest.warns(tp.TmlepyWarning, match="learned from these very rows"):
        tp.tmle("Y ~ A | V + W + X", data, regimes={"rule": results.rule})


def test_a_rule_for_noise_is_worth_nothing():
    """Judged on its own rows, it would seem to gain over a standard error."""
    asked = (
        tp.optimal_rule("Y ~ A | V + W + X", cohort(200, k, lambda d: 0), better="higher")
        for k in range(60)
    )
    fits = [one.fit("glm", estimators="tmle") for one in asked]
    z = [one.params["ate[rule vs observed]"] / one.bse["ate[rule vs observed]"] for one in fits]
    assert abs(np.mean(z)) < 0.35 and 0.75 < np.std(z) < 1.25


def test_a_tree_prints_the_rule_that_it_applies_within_a_budget():
    data = cohort(3000, effect=lambda d: 2.0 * (d.V > 0) - 1)
    data["site"] = np.where(data.V > 0, "north", "south")
    results = tp.optimal_rule("Y ~ A | W + site", data, better="higher", depth=2).fit("glm")
    assert str(results.rule).splitlines() == [
        f"If site is not south ({(data.V > 0).mean():.0%} of people): A = 1.",
        f"If site is south ({(data.V <= 0).mean():.0%} of people): A = 0.",
    ]
    model = tp.optimal_rule(
        "Y ~ A | W", data, modifiers="site", better="higher", depth=1, budget=0.2
    )
    rationed = model.fit("glm")
    assert rationed.predictions["rule[1]"].mean() == pytest.approx(0.2)
    assert rationed.predict(data, seed=0).groupby(data.site).mean().tolist() == pytest.approx(
        [0.4, 0], abs=0.04
    )
    assert rationed.params["ate[rule vs none]"] == pytest.approx(0.2, abs=0.05)


def test_a_rule_chooses_among_three_arms_with_missing_outcomes_and_clusters():
    data, rng = cohort(3000), np.random.default_rng(1)
    data["A"], data["clinic"] = rng.choice(["a", "b", "c"], 3000), np.arange(3000) % 60
    gains = {"a": 0.5, "b": data.V, "c": -data.V}
    y = sum((arm == data.A) * gain for arm, gain in gains.items()) + rng.normal(size=3000)
    data["Y"] = y.mask(rng.random(3000) < expit(data.V - 1))
    results = tp.optimal_rule("Y ~ A | V", data, better="higher", cluster="clinic").fit("glm")
    assert results.predict(pd.DataFrame({"V": [-2, 0, 2]})).tolist() == ["c", "a", "b"]
    assert results.params["ate[rule vs a]"] == pytest.approx(0.4, abs=0.1)


def test_a_budget_spares_the_reference_whatever_the_order_of_the_levels():
    data = cohort(600)
    data["A"] = pd.Categorical.from_codes(np.arange(600) % 3, ["pill", "usual", "diet"])
    data["Y"] += (data.A != "usual") * (1 + data.V)
    model = tp.optimal_rule("Y ~ A | V", data, better="higher", budget=0.2, reference="usual")
    assert (model.fit("glm").predict(data) == "usual").mean() == pytest.approx(0.8, abs=0.01)


def test_a_tree_needs_only_what_it_asks_and_says_where_gaps_go():
    data = cohort(2000, effect=lambda d: 2.0 * (d.V > -0.5) - 1)
    data.loc[::4, "V"] = np.nan
    model = tp.optimal_rule("Y ~ A | V + W", data, better="higher", depth=1, missing="indicator")
    results = model.fit("glm")
    assert re.search(r"If V > -0.\d+ or missing .*: A = 1", str(results.rule))
    assert results.predict(pd.DataFrame({"V": [-2, None, 2]})).tolist() == [0, 1, 1]


def test_rankings_with_few_clusters_and_named_arms():
    data = cohort(900, effect=lambda d: -d.V).assign(site=np.arange(900) % 6)
    data["A"] = data.A.map({0: "placebo", 1: "drug"})
    results = tp.cate("Y ~ A | V + W", data, cluster="site").fit("glm")
    assert results.params["V"] < -0.8 and results.rate().bse.min() > 0.005
    assert results.heterogeneity_test(priority="V").pvalue < 0.05


def test_a_code_for_a_missing_priority_is_refused():
    data = cohort(200).assign(score=lambda d: d.X.mask(d.index < 5, -999))
    with pytest.raises(tp.TmlepyError, match="'score' holds -999"):
        tp.cate("Y ~ A | V", data).fit("glm").groups(priority="score")


def smart(n, seed):
    """The first treatment harms at once, but raises L, from which the second draws its benefit."""
    rng = np.random.default_rng(seed)
    w, (first, second) = rng.normal(size=n), rng.integers(2, size=(2, n))
    marker = 3 * first * np.sign(w) + rng.normal(size=n)
    y = marker * (2 * second - 1) * (marker > -1) - first + rng.normal(size=n)
    return pd.DataFrame({"W": w, "A1": first, "L": marker, "A2": second, "Y": y})


def test_backward_induction_looks_ahead_to_the_second_rule():
    """Under the second treatment as it was given, the first would help nobody."""
    formula = "Y ~ A1 + A2 | W | L"
    model = tp.optimal_rule(formula, smart(3000, 0), better="higher", modifiers=["W", "L"], depth=1)
    results = model.fit("glm", effect_model=["pairs"], treatment_model=tp.known(0.5))
    chosen = results.predict(pd.DataFrame({"W": [-1, 1], "L": [-0.5, 2]}))
    assert chosen.to_numpy().tolist() == [[0, 0], [1, 1]]
    again = tp.longitudinal(formula, smart(20_000, 1), regimes={"rule": results.rule}).fit("glm")
    true = (2 + 0.555) / 2
    assert again.params["mean[rule]"] == pytest.approx(true, abs=0.07)
    assert abs(results.params["mean[rule]"] - true) < 2.5 * results.bse["mean[rule]"] < 0.2


@pytest.mark.parametrize(
    ("ask", "question", "message"),
    [
        (tp.optimal_rule, {}, "better='higher' or 'lower'"),
        (tp.optimal_rule, {"better": "higher", "budget": 20}, "budget"),
        (tp.cate, {"missing": "impute"}, "own outcome into their ranking"),
        (tp.cate, {"modifiers": "Y"}, "is the outcome"),
        (tp.cate, {"times": 3}, "written Surv"),
    ],
)
def test_refusals_name_their_cause(ask, question, message):
    with pytest.raises(tp.TmlepyError, match=message):
        ask("Y ~ A | W", cohort(100), **question)
