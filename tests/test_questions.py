"""The treated, subgroups, rules, MSMs, mediation and instruments, against simulated truths."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import assert_same, glm_fit
from scipy.special import expit
from statsmodels.sandbox.regression.gmm import IV2SLS

import tmlepy as tp
from tmlepy.inference import calibration
from tmlepy.questions.tmle.estimand import target_q_and_g


def world(n, seed=0):
    """Y's true regression is on `Q`, and the observed outcomes are a biased two thirds."""
    rng = np.random.default_rng(seed)
    w, v = rng.uniform(-2, 2, n), rng.integers(2, size=n)
    g = expit(0.9 * w + 0.5 * v - 0.4)
    a, other = (rng.random(n) < g).astype(int), (rng.random(n) < expit(0.5 * w)).astype(int)
    y0, effect = 16 + 2 * w + v + other + rng.normal(size=n), 1 + w + v + other
    observed = rng.random(n) < expit(0.8 + 0.5 * w - 0.5 * a)
    columns = {"Y": np.where(observed, y0 + a * effect, np.nan), "A": a, "W": w, "V": v, "S": other}
    return pd.DataFrame(columns).assign(y0=y0, effect=effect, g=g)


RIGHT = {
    "outcome_model": "~ A * (W + V + S)",
    "treatment_model": "~ W + V",
    "censoring_model": "~ A + W",
}
WRONG = {
    "Q": {"outcome_model": "~ A"},
    "g": {"treatment_model": "~ 1", "censoring_model": "~ 1"},
}
QUESTIONS = {
    "att": ({"population": "treated"}, lambda d: d.effect[d.A == 1].mean()),
    "atc": ({"population": "untreated"}, lambda d: d.effect[d.A == 0].mean()),
    "ate | V=1": ({"by": "V"}, lambda d: d.effect[d.V == 1].mean()),
    "ate | (W > 0)=1 vs 0": (
        {"by": "W > 0"},
        lambda d: d.effect.groupby(d.W > 0).mean().diff().iloc[1],
    ),
    "att | V=0": (
        {"by": "V", "population": "treated"},
        lambda d: d.effect[(d.A == 1) & (d.V == 0)].mean(),
    ),
    "par": ({"attributable": True}, lambda d: (d.A * d.effect).mean()),
    "paf": (
        {"attributable": True},
        lambda d: (d.A * d.effect).sum() / (d.y0 + d.A * d.effect).sum(),
    ),
    "ate[rule vs never]": (
        {"regimes": {"never": 0, "rule": "W < 1"}},
        lambda d: (d.effect * (d.W < 1)).mean(),
    ),
    "ate[coin vs as is]": (
        {"regimes": {"as is": "A", "coin": lambda d: expit(-d.W)}},
        lambda d: (d.effect * (expit(-d.W) - d.A)).mean(),
    ),
}


@pytest.fixture(scope="module")
def large():
    return world(60_000)


def assert_near(res, name, truth, robust=("aiptw", "tmle")):
    for estimator in robust:
        one = res[estimator]
        assert abs(one.params[name] - truth) < 3.5 * one.bse[name] < 0.4, (estimator, name)


@pytest.mark.parametrize("wrong", WRONG)
@pytest.mark.parametrize("name", QUESTIONS)
def test_double_robustness(large, name, wrong):
    question, truth = QUESTIONS[name]
    res = tp.tmle("Y ~ A | W + V + S", large, **question).fit(**RIGHT | WRONG[wrong])
    assert_near(res, name, truth(large), ["aiptw", "tmle", "iptw" if wrong == "Q" else "gcomp"])
    broken = res["gcomp" if wrong == "Q" else "iptw"]
    assert abs(broken.params[name] - truth(large)) > 3 * broken.bse[name]


def test_the_tmle_among_the_treated_moves_g_and_solves_both_equations(large):
    model = tp.tmle("Y ~ A | W + V + S", large, population="treated")
    res = model.fit(**RIGHT | {"treatment_model": "~ V"}, variance="ic")
    q, treated = res.predictions, large["A"] == 1
    effect = q["q_targeted[1]"] - q["q_targeted[0]"]
    assert effect[treated].mean() == pytest.approx(res.params["att"])
    assert abs(res.influence["att"].mean()) < 1e-8
    # The initial g does not solve its equation, and the targeted one does.
    assert abs(np.average(effect, weights=q["g[1]"]) - res.params["att"]) > 0.3
    means = res._analysis.estimand
    _, moved, _ = target_q_and_g(
        tp.estimator("tmle"), res._nuisances, means.interventions, means.pairs
    )
    targeted = np.average(effect, weights=moved.propensity[1])
    assert targeted == pytest.approx(res.params["att"], abs=res.bse["att"] / np.log(len(large)))


def test_the_job_training_trial():
    formula = "re78 ~ treat | age + educ + black + re74 + re75"
    res = glm_fit(formula, tp.datasets.load("nsw"), population="treated")
    assert abs(res.params["att"] - 1794) < 0.3 * res.bse["att"]


def test_balance_among_the_treated_leaves_them_alone(data):
    res = glm_fit("Y ~ A | W", data, population="treated")
    g, control = res.predictions["g[1]"], data["A"] == 0
    gap = data["W"][~control].mean() - np.average(
        data["W"][control], weights=(g / (1 - g))[control]
    )
    crude = data["W"][~control].mean() - data["W"][control].mean()
    assert res.balance().loc["W", "after"] / res.balance().loc["W", "before"] == pytest.approx(
        gap / crude
    )


def test_subgroups_are_separate_analyses_under_separate_models(data):
    models = {"outcome_model": "~ A * group * W", "treatment_model": "~ group * W", "truncation": 0}
    res = tp.tmle("B ~ A | W", data, by="group").fit(**models, variance="ic", clip=1e-6)
    frame = res.summary_frame()
    for level, rows in data.groupby("group"):
        alone = tp.tmle("B ~ A | W", rows).fit(
            "glm", outcome_model="~ A * W", truncation=0, variance="ic", clip=1e-6
        )
        np.testing.assert_allclose(
            frame[frame["group"] == level][["estimate", "std_err"]],
            alone.summary_frame()[["estimate", "std_err"]],
            rtol=5e-3,
        )
    effects = res.summary_frame().xs("tmle", level=1).filter(regex=r"^ate \| group=\w+$", axis=0)
    precision = effects["std_err"] ** -2
    cochran = (
        precision @ (effects["estimate"] - np.average(effects["estimate"], weights=precision)) ** 2
    )
    assert res.effect_modification()[:2] == pytest.approx((cochran, 2))
    assert "subgroups of group do not differ" in str(res)


@pytest.mark.parametrize("wrong", [{"outcome_model": "~ A + S"}, {"treatment_model": "~ 1"}])
def test_joint_treatments(large, wrong):
    data = large.assign(Y=large.y0 + large.A * large.effect)
    res = tp.tmle("Y ~ A + S | W + V", data).fit(
        "glm", **{"outcome_model": "~ A * (W + V + S)"} | wrong
    )
    assert_near(res, "ate[1,0 vs 0,0]", 1.5)
    assert_near(res, "interaction", 1)
    assert_near(res, "interaction_ratio", (20 / 17.5) / (18 / 16.5))


def test_static_regimes_are_the_arms(data):
    data["A"] = data["A"].map({0: "none", 1: "drug"})
    expected = glm_fit("Y ~ A | W", data, reference="none").summary_frame().loc["ate[drug vs none]"]
    for always in (
        "drug",
        ["drug"],
        {"drug": 1, "none": 0},
        lambda d: "drug",
        "ifelse(W < 99, 'drug', 'none')",
    ):
        res = glm_fit("Y ~ A | W", data, regimes={"never": "none", "always": always})
        np.testing.assert_allclose(
            res.summary_frame().loc["ate[always vs never]"], expected, rtol=1e-6
        )


def test_the_treated_level_is_never_guessed(data):
    named = data.assign(A=data["A"].map({0: "placebo", 1: "drug"}))
    assert_same(
        glm_fit("Y ~ A | W", named, regimes={"never": "placebo", "rule": "W > 0"}),
        glm_fit("Y ~ A | W", data, regimes={"never": 0, "rule": "W > 0"}),
    )
    ours, expected = (glm_fit("Y ~ A | W", d, population="treated").params for d in (named, data))
    assert ours["att[placebo vs drug]"] == pytest.approx(-expected["att"])
    with pytest.raises(tp.TmlepyError, match="which level"):
        tp.tmle("Y ~ A | W", data.assign(A=data["A"] + 1), regimes={"rule": "W > 0"})


@pytest.mark.parametrize("rule", [tp.realistic, tp.intention_to_treat])
def test_rules_that_give_way(large, rule):
    regimes = {"never": 0, "treat": rule(1, alpha=0.3)}
    res = tp.tmle("Y ~ A | W + V + S", large, regimes=regimes).fit(**RIGHT | WRONG["Q"])
    possible = res.predictions["g[1]"] > 0.3
    treated = possible | (large.A == 1) & (rule is tp.intention_to_treat)
    assert 0.6 < possible.mean() < 0.8
    assert_near(res, "ate[treat vs never]", (large.effect * treated).mean())


def doses(n, seed=1):
    rng = np.random.default_rng(seed)
    w, v = rng.uniform(-2, 2, (2, n))
    a = (np.outer([0, 0.5, 1], w) + rng.gumbel(size=(3, n))).argmax(axis=0)
    return pd.DataFrame({"A": a, "W": w, "V": v, "U": rng.random(n), "E": rng.normal(size=n)})


@pytest.mark.parametrize("wrong", [{"outcome_model": "~ A"}, {"treatment_model": "~ 1"}])
@pytest.mark.parametrize("link", ["identity", "logit", "log"])
def test_msm_is_the_projection_of_the_true_means(link, wrong):
    def risk(d):
        return expit(-1 + 0.3 * d.A**2 + 0.3 * d.A * d.V + d.W)

    data = doses(40_000)
    data["Y"] = (risk(data) > data.U) * 1
    everyone = pd.concat([data.assign(A=a) for a in range(3)])
    family = {"identity": smf.ols, "logit": smf.logit, "log": smf.poisson}[link]
    truth = family("risk ~ A * V", everyone.assign(risk=risk(everyone))).fit(disp=0).params
    res = tp.msm("Y ~ A * V | W", data, link=link).fit(
        "glm", **{"outcome_model": "~ A * V + W"} | wrong
    )
    assert res.params.index.tolist() == truth.index.tolist()
    for name in truth.index:
        assert_near(res, name, truth[name])


def test_msm_by_weighting_is_weighted_regression(data):
    res = tp.msm("Y ~ A * K | W", data).fit("glm", truncation=0, variance="ic")
    weights = 1 / np.where(data["A"], res.predictions["g[1]"], res.predictions["g[0]"])
    oracle = smf.wls("Y ~ A * K", data, weights=weights).fit(cov_type="HC0")
    new = pd.DataFrame({"A": [0, 1, 1], "K": [2, 2, 7.5]}, index=list("xyz"))
    ours, theirs = res["iptw"].predict(new), oracle.get_prediction(new)
    np.testing.assert_allclose(res["iptw"].params, oracle.params)
    np.testing.assert_allclose(ours["estimate"], theirs.predicted_mean)
    reach = np.diff(theirs.conf_int()).ravel() / 2 * np.sqrt(len(data) / (len(data) - 1))
    np.testing.assert_allclose(ours["ci_upper"] - ours["estimate"], reach)
    assert ours.index.equals(new.index)


def test_a_saturated_msm_is_the_difference_of_means(data):
    ours = tp.msm("Y ~ A | W", data).fit("glm").summary_frame().loc["A"]
    expected = glm_fit("Y ~ A | W", data).summary_frame().loc["ate"]
    np.testing.assert_allclose(
        ours[["estimate", "std_err"]], expected[["estimate", "std_err"]], rtol=1e-5
    )


def mediated(n, binary, seed=2):
    """Y = A + Z + AZ + 2W. A moves a normal Z by 0.6, and a binary Z's log odds by 1."""
    rng = np.random.default_rng(seed)
    w = rng.uniform(-2, 2, n)
    a, noise = (rng.random(n) < expit(0.6 * w)).astype(int), rng.normal(size=n)
    u = rng.random(n)
    z0, z1 = (u < expit(0.5 * w - 0.5 + k) if binary else 0.6 * k + 0.3 * w + noise for k in (0, 1))
    z = np.where(a, z1, z0) * 1.0
    y = a + z + a * z + 2 * w + rng.normal(size=n)
    y[rng.random(n) > expit(1.2 + 0.5 * z)] = np.nan
    truth = {
        "nde": 1 + z0.mean(),
        "nie": 2 * (z1.mean() - z0.mean()),
        "nde_exposed": 1 + z1[a == 1].mean(),
    }
    truth |= {"cde[0]": 1, "cde[1]": 2} if binary else {}
    return pd.DataFrame({"Y": y, "A": a, "Z": z, "W": w, "Z2": rng.normal(size=n)}), truth


NO_WEIGHTS = dict.fromkeys(["treatment_model", "odds_model", "censoring_model"], "~ 1")


@pytest.mark.parametrize("wrong", ["Q", "g"])
@pytest.mark.parametrize("mediator", ["binary", "continuous", "two"])
def test_mediation(mediator, wrong):
    data, truth = mediated(60_000, mediator == "binary")
    models = {"outcome_model": "~ A", "nested_model": "~ 1"}
    if wrong == "g":
        models = NO_WEIGHTS | {"outcome_model": "~ A * Z + W", "nested_model": "~ A * ns(W, 3)"}
    res = tp.mediation("Y ~ A | W", data, mediator=["Z", "Z2"] if mediator == "two" else "Z").fit(
        "glm", **models
    )
    for name, value in truth.items():
        assert_near(res, name, value, ["aiptw", "tmle", "iptw" if wrong == "Q" else "gcomp"])
    assert res.params["nde"] + res.params["nie"] == pytest.approx(res.params["ate"])
    assert "nothing affected by the treatment confounds" in " ".join(str(res).split())


def test_linear_mediation_is_the_product_of_coefficients():
    data = mediated(500, binary=False)[0].dropna()
    res = tp.mediation("Y ~ A | W", data, mediator="Z").fit("glm")["gcomp"]
    outcome, mediator = (smf.ols(f, data).fit().params for f in ("Y ~ A + Z + W", "Z ~ A + W"))
    assert res.params[["nde", "nie"]].tolist() == pytest.approx(
        [outcome["A"], outcome["Z"] * mediator["A"]]
    )


def encouraged(n, strength=0.5, seed=3):
    """The effect of A is 2, and an unseen U confounds it."""
    rng = np.random.default_rng(seed)
    w, u = rng.uniform(-2, 2, (2, n))
    r = (rng.random(n) < expit(0.7 * w)).astype(int)
    a = (rng.random(n) < 0.25 + strength * r + 0.05 * (u + w)).astype(int)
    return pd.DataFrame({"Y": 2 * a + u + 2 * w + rng.normal(size=n), "A": a, "R": r, "W": w})


@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize(
    "wrong", [{"outcome_model": "~ R", "treatment_model": "~ R"}, {"instrument_model": "~ 1"}]
)
def test_instrument(wrong, missing):
    data = encouraged(100_000)
    if missing:  # Whether the outcome is seen depends on the treatment taken.
        data["Y"] = data["Y"].where(
            np.random.default_rng(0).random(len(data)) < expit(2 * data["A"])
        )
    assert_near(tp.iv("Y ~ A | W", data, instrument="R").fit("glm", **wrong), "iv", 2)


def test_linear_instrument_is_two_stage_least_squares():
    data = encouraged(800).assign(one=1)
    data["A"] += data["W"].abs()
    res = tp.iv("Y ~ A | W", data, instrument="R").fit("glm")["gcomp"]
    oracle = IV2SLS(data["Y"], data[["one", "A", "W"]], data[["one", "R", "W"]]).fit()
    assert res.params["iv"] == pytest.approx(oracle.params["A"])
    assert res.bse["iv"] == pytest.approx(oracle.bse["A"], rel=0.1)


def test_a_weak_instrument_warns_and_has_an_interval_without_limits():
    with pytest.warns(tp.TmlepyWarning, match="first-stage F"):
        weak = tp.iv("Y ~ A | W", encouraged(300, strength=0.01), instrument="R").fit("glm")
    assert weak.conf_int().loc["iv"].tolist() == [-np.inf, np.inf]
    strong = tp.iv("Y ~ A | W", encouraged(600), instrument="R").fit("glm")["gcomp"]
    for test in (weak.t_test("iv = 0"), weak.wald_test("iv = 0")):
        assert test.pvalue == pytest.approx(weak.pvalues["itt"])
    for limit in strong.conf_int().loc["iv"]:
        assert strong.t_test(f"itt = {limit} * first_stage").pvalue == pytest.approx(0.05)
        assert strong.t_test(f"iv = {limit}").pvalue == pytest.approx(0.05)


def test_an_instruments_labels_do_not_weaken_it():
    rng = np.random.default_rng(4)
    level, u = rng.integers(3, size=3000), rng.normal(size=3000)
    a = 2 * (level - 1) + u + rng.logistic(size=3000) > 0
    data = pd.DataFrame({"Y": 2 * a + u, "A": a, "R": np.array(["low", "average", "high"])[level]})
    assert_near(tp.iv("Y ~ A | 1", data, instrument="R").fit("glm"), "iv", 2)


def test_a_tiny_subgroup_loses_only_its_own_intervals(data):
    lone = data.index[data["A"] == 0][:1].union(data.index[data["A"] == 1][:5])
    res = glm_fit("Y ~ A | W", data.assign(V=data.index.isin(lone)), by="V")
    absent = res.conf_int()[0].isna()
    assert absent[absent].index.tolist() == ["mean[0] | V=1", "ate | V=1", "ate | V=1 vs 0"]
    assert res.contrast(lambda p: 2 * p["ate"]).bse.item() == pytest.approx(2 * res.bse["ate"])


def test_an_msm_takes_a_reference(data):
    res = tp.msm("Y ~ group | W", data, reference="west").fit("glm")
    expected = glm_fit("Y ~ group | W", data, reference="west").params["ate[north vs west]"]
    assert res.params["group[T.north]"] == pytest.approx(expected)


def asked(kind, data, **shared):
    if kind == "mediation":
        return tp.mediation("Y ~ A | W", data, mediator="S", **shared)
    if kind == "msm":
        return tp.msm("Y ~ A * W | V", data, **shared)
    if kind == "iv":
        return tp.iv(
            "Y ~ S | W", data.assign(S=data["S"] + 2 * data["A"]), instrument="A", **shared
        )
    return tp.tmle("Y ~ A | W + V", data, **QUESTIONS[kind][0], **shared)


KINDS = ["att", "ate | V=1", "paf", "ate[coin vs as is]", "msm", "mediation", "iv"]


@pytest.mark.parametrize("kind", KINDS)
def test_sandwich_is_the_derivative_in_a_rows_weight(kind, monkeypatch):
    """Exactly so, but for the TMLEs with a second targeting step, which agree to first order."""
    for cap in ("MOST_LEVERAGE", "MOST_LEVERAGE_HELD_OUT"):
        monkeypatch.setattr(calibration, cap, 0)
    data, step = world(300).assign(weight=1.0), 1e-4
    exact = ["gcomp", "iptw"] + ["aiptw"] * (kind not in ("mediation", "iv"))
    exact += ["tmle"] * (kind not in ("att", "mediation", "iv"))

    def fit(frame):
        return asked(kind, frame, weights="weight", bounds=(0, 50)).fit(
            "glm", truncation=0.1, clip=1e-4
        )

    res = fit(data)
    for row in (0, 1, 2):
        up, down = (fit(data.assign(weight=1 + s * step * (data.index == row))) for s in (1, -1))
        for name in res.estimators:
            slope = (up[name].params - down[name].params) / (2 * step) * len(data)
            spread = res[name].influence.std()
            gap = ((res[name].influence.loc[row] - slope) / spread).abs().max()
            assert gap < (1e-4 if name in exact else 0.1), (name, row)


@pytest.mark.parametrize("kind", KINDS)
def test_every_question_takes_learners_weights_clusters_and_the_checks(kind):
    data = world(600).assign(site=np.arange(600) // 6, weight=np.linspace(1, 2, 600))
    model = asked(kind, data, weights="weight", cluster="site")
    assert "Assumes" in repr(model)
    glm, learned = model.fit("glm"), model.fit(["mean", "glm"], repeats=2)
    assert ((learned.params - glm.params) / glm.bse).abs().max() < 1
    np.testing.assert_allclose(glm.bootstrap(150).bse, glm.bse, rtol=0.3)
    assert learned.bootstrap(5, refit="targeting").bse.notna().all()
    assert max(map(len, str(learned).splitlines())) <= 100
    assert len(learned.diagnostics().frame) > 5
    assert glm.balance().abs()["after"].max() < 0.3
    assert len(learned.truncation_path([0.05])) == len(learned.summary_frame())
    assert_same(
        pickle.loads(pickle.dumps(glm))["iptw"].contrast(lambda p: p.iloc[0]),
        glm["iptw"].contrast(lambda p: p.iloc[0]),
    )
    assert learned.plot().has_data()
    plt.close("all")


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda d: tp.tmle("Y ~ group | W", d, population="treated"), "two levels"),
        (lambda d: tp.tmle("Y ~ A | K", d, by="W"), "tp.msm"),
        (lambda d: tp.tmle("Y ~ A | W", d, by="A"), "'A' is the treatment"),
        (
            lambda d: tp.tmle("Y ~ A | W", d.assign(A=d.A * (d.K > 1)), by="K"),
            "no row with A = 1 and K = 1",
        ),
        (lambda d: tp.tmle("Y ~ A | W", d, regimes={"r": "Y > 0"}), "'Y' is the outcome"),
        (
            lambda d: tp.tmle("Y ~ A | W", d, regimes={"r": lambda f: f["K"] > 2}),
            "frame of the covariates",
        ),
        (lambda d: tp.tmle("Y ~ group | W", d, regimes={"r": "nort"}), "neither a level"),
        (lambda d: tp.tmle("Y ~ group | W", d, regimes={"r": "W > 0"}), "must give levels"),
        (
            lambda d: tp.tmle("Y ~ A | W", d, by="group").fit("glm", estimators=["strata"]),
            "does not answer",
        ),
        (lambda d: tp.msm("Y ~ A + I(2 * A) | W", d), "repeats its other terms"),
        (lambda d: tp.mediation("Y ~ A | W", d, mediator="K + B"), "inside I"),
        (
            lambda d: tp.tmle(
                "Y ~ A | K", d.assign(K=d.K[1:]), regimes={"r": "K > 2"}, missing="indicator"
            ),
            "missing in 'K'",
        ),
        (lambda d: tp.msm("Y ~ A | W", d, link="log"), "needs values from 0"),
        (lambda d: tp.mediation("Y ~ A | W + K", d, mediator="K"), "'K' is the mediator"),
        (lambda d: tp.mediation("Y ~ A | W", d, mediator="K").fit("glm").eta_bias(), "more models"),
        (lambda d: tp.iv("Y ~ A | W + B", d, instrument="B"), "'B' is the instrument"),
        (
            lambda d: tp.iv("Y ~ A | W", d, instrument="B").fit(mediator_model="glm"),
            "Unknown option",
        ),
    ],
)
def test_refused(data, ask, message):
    with pytest.raises(tp.TmlepyError, match=message):
        ask(data)
