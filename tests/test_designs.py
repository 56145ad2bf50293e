"""Trials, case-control and two-phase studies, against closed forms and statsmodels."""

import itertools

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from conftest import confounded
from scipy.special import expit

import tmlepy as tp

ADJUSTMENTS = ["ancova", "ancova_ii", "koch", "leon", "targeted_ancova"]


def trial(n=240, seed=0):
    """Blocks of two within `S`, which predicts the outcome."""
    rng = np.random.default_rng(seed)
    s, w, v = np.sort(rng.integers(3, size=n // 2)).repeat(2), *rng.normal(size=(2, n))
    a = rng.permuted(np.tile([0, 1], (n // 2, 1)), axis=1).ravel()
    y = a * (1 + 0.5 * w) + w + 2 * s + rng.normal(size=n)
    positive = rng.gamma(5, 0.2 / (1.5 - 0.3 * a + 0.3 * np.tanh(w)))
    columns = {"Y": y, "A": a, "W": w, "V": v, "S": s, "pair": np.arange(n) // 2}
    return pd.DataFrame(columns | {"G": positive, "K": rng.poisson(4 * positive), "B": (y > 2) * 1})


def case_control(cases=150, controls=400, seed=0):
    cohort = tp.scenarios.rare_disease(2).sample(20_000, seed)
    return pd.concat([cohort.query("Y == 1")[:cases], cohort.query("Y == 0")[:controls]])


def crude(formula, data, design, variance="ic", **question):
    return tp.tmle(formula, data, design=design, **question).fit(
        "glm", estimators="unadjusted", variance=variance
    )


def test_blocks_have_the_variance_of_a_stratified_difference():
    data = trial(2000)
    cells = data.groupby(["S", "A"])["Y"].agg(["mean", "var", "size"]).unstack()
    shares, effects = cells["size"].sum(axis=1) / 2000, cells["mean"][1] - cells["mean"][0]
    within = shares**2 @ (cells["var"] / cells["size"]).sum(axis=1)
    between = shares @ (effects - shares @ effects) ** 2 / 2000
    blocked = crude("Y ~ A | 1", data, tp.Randomized(0.5, strata="S"))
    assert blocked.bse["ate"] ** 2 == pytest.approx(within + between, rel=0.005)
    simple = crude("Y ~ A | 1", data, tp.Randomized(0.5, strata="S", scheme="minimization"))
    assert simple.bse["ate"] > 1.3 * blocked.bse["ate"]
    # An arm's mean still varies with the strata's sizes.
    spread = shares @ (cells["mean"][0] - shares @ cells["mean"][0]) ** 2
    expected = 2 * shares @ cells["var"][0] + spread
    assert blocked.bse["mean[0]"] ** 2 * 2000 == pytest.approx(expected, rel=0.005)
    resampled = blocked.bootstrap(400, progress=False).bse
    np.testing.assert_allclose(resampled, blocked.bse, rtol=0.12)


def test_pairs_give_the_paired_standard_error():
    data = trial()
    differences = data.pivot(index="pair", columns="A", values="Y").diff(axis=1)[1]
    res = crude("Y ~ A | 1", data, tp.Randomized(pairs="pair"))
    assert res.bse["ate"] == pytest.approx(differences.sem())
    assert "120 pairs" in str(res)


def test_copies_in_a_randomized_cluster_add_nothing():
    data = trial().rename_axis("id").reset_index()
    for design in (tp.Randomized(strata="S"), tp.Randomized(pairs="pair")):
        copied = crude("Y ~ A | 1", pd.concat([data] * 3), design, cluster="id")
        np.testing.assert_allclose(copied.bse, crude("Y ~ A | 1", data, design).bse)
    assert "Clusters were randomized" in str(copied)


@pytest.mark.filterwarnings("ignore:The Inverse")
@pytest.mark.parametrize(
    ("family", "outcome", "theirs"),
    [
        ("gaussian", "Y", sm.families.Gaussian),
        ("binomial", "B", sm.families.Binomial),
        ("poisson", "K", sm.families.Poisson),
        ("gamma", "G", sm.families.Gamma),
        ("inverse_gaussian", "G", sm.families.InverseGaussian),
    ],
)
def test_standardization_in_the_canonical_families(family, outcome, theirs):
    data = trial()
    glm = smf.glm(f"{outcome} ~ A + W", data, family=theirs()).fit([1, 0, 0], tol=1e-12)
    q = [glm.predict(data.assign(A=a)) for a in (0, 1)]
    curves = [2 * (data["A"] == a) * (data[outcome] - q[a]) + q[a] for a in (0, 1)]
    res = tp.tmle(f"{outcome} ~ A | W", data, design=tp.Randomized(0.5)).fit(
        outcome_model=tp.learners.GLM(family=family), variance="ic"
    )
    for estimator in ("gcomp", "aiptw", "tmle"):
        assert res[estimator].params["ate"] == pytest.approx((q[1] - q[0]).mean(), rel=1e-4)
    assert res.bse["ate"] == pytest.approx((curves[1] - curves[0]).sem(), rel=1e-4)
    if family == "poisson":
        assert res.params["risk_ratio"] == pytest.approx(np.exp(glm.params["A"]))


def test_chapter_12s_estimators():
    data = trial().sample(100, random_state=1)
    res = tp.tmle("Y ~ A | W + V", data, design=tp.Randomized()).fit(estimators=ADJUSTMENTS)
    w, g = ["W", "V"], data["A"].mean()
    control, treated = (part[[*w, "Y"]] for _, part in data.groupby("A"))
    own = [smf.ols("Y ~ W + V", part).fit().params[w] for part in (control, treated)]
    koch = control.cov() / len(control) + treated.cov() / len(treated)
    leon = (1 - g) * treated.cov(ddof=0) + g * control.cov(ddof=0)
    slopes = {
        "ancova": smf.ols("Y ~ A + W + V", data).fit().params[w],
        "ancova_ii": (1 - g) * own[1] + g * own[0],
        "koch": np.linalg.solve(koch.loc[w, w], koch.loc[w, "Y"]),
        "leon": np.linalg.solve(data[w].cov(ddof=0), leon.loc[w, "Y"]),
        "targeted_ancova": smf.wls("Y ~ W + V", data, weights=np.where(data["A"], g, 1 - g) ** -2)
        .fit()
        .params[w],
    }
    gap, robust = (
        treated.mean() - control.mean(),
        smf.ols("Y ~ A + W + V", data).fit(cov_type="HC3"),
    )
    for name, gamma in slopes.items():
        assert res[name].params["ate"] == pytest.approx(gap["Y"] - gap[w] @ np.asarray(gamma))
        assert res[name].bse["ate"] == pytest.approx(robust.bse["A"], rel=0.05)
    assert "shrinks the effect toward zero" in " ".join(str(res).split())


def test_a_trial_fluctuates_when_its_allocation_varies():
    data = confounded(20_000)
    data["p"] = expit(0.7 * data["W"] + 0.4 * (data["group"] == "west") - 0.2)
    res = tp.tmle("Y ~ A | W", data, design=tp.Randomized("p")).fit(outcome_model="~ A")
    assert res["gcomp"].params["ate"] > 2.8
    assert res.params["ate"] == pytest.approx(2, abs=3 * res.bse["ate"])
    assert "unadjusted" not in res.estimators


def test_the_adjustment_with_the_least_variance_is_chosen():
    data = trial(60).assign(**{f"N{i}": trial(60, i)["V"] for i in range(1, 21)})
    noise = "~ A + " + " + ".join(f"N{i}" for i in range(1, 21))
    model = tp.tmle("Y ~ A | W + S", data, design=tp.Randomized(0.5))

    def choose(library):
        return model.fit(
            outcome_model=tp.learners.SuperLearner(library, method="discrete", loss="variance")
        )

    res = choose({"noise": noise})
    assert res.learners["weight"].tolist() == [1, 0]
    assert res.params["ate"] == pytest.approx(res["unadjusted"].params["ate"])
    unadjusted = crude("Y ~ A | 1", data, tp.Randomized()).bse["ate"]
    assert res.learners["cv_risk"].iloc[0] == pytest.approx(unadjusted**2)
    assert choose({"noise": noise, "right": "glm"}).learners["weight"].tolist() == [0, 0, 1]
    default = model.fit()
    assert default.learners.index[0] == ("outcome", "no adjustment")
    worth = 60 * (default["unadjusted"].bse["ate"] / default.bse["ate"]) ** 2
    assert f"takes {worth:.0f} patients in place of 60" in " ".join(str(default).split())


def test_permutations_follow_the_randomization():
    data = trial(16, seed=3)
    differences = data.pivot(index="pair", columns="A", values="Y").diff(axis=1)[1].to_numpy()
    sums = np.abs(np.array([*itertools.product([-1, 1], repeat=8)]) @ differences)
    exact = np.mean(sums >= abs(differences.sum()) - 1e-9)
    paired = tp.tmle("Y ~ A | 1", data, design=tp.Randomized(pairs="pair")).fit("glm")
    assert paired.permutation_test(40_000).pvalue == pytest.approx(exact, abs=0.01)
    null = [
        tp.tmle("V ~ A | W", trial(20, seed), design=tp.Randomized())
        .fit("glm")
        .permutation_test(99)
        .pvalue
        for seed in range(150)
    ]
    assert np.mean(null) == pytest.approx(0.5, abs=0.07)
    learned = tp.tmle("Y ~ A | W + S", trial(), design=tp.Randomized()).fit(["glm", "lasso"])
    assert learned.permutation_test(999).pvalue == 0.001


def test_case_control_weights_enter_every_step():
    """By hand, with a wrong Q, so that the fluctuation has work to do."""
    data, q0 = case_control(), 0.05
    w, binomial = np.where(data["Y"], q0 / 150, (1 - q0) / 400), sm.families.Binomial()
    q = smf.glm("Y ~ A", data, family=binomial, var_weights=w).fit(tol=1e-14)
    g = smf.glm("A ~ W1", data, family=binomial, var_weights=w).fit(tol=1e-14).fittedvalues
    curves, means = [], []
    for a, h in enumerate([1 / (1 - g), 1 / g]):
        own, logit = data["A"] == a, q.params @ np.array([1, a])
        fit = sm.GLM(
            data["Y"], own * h, binomial, offset=np.full(550, logit), var_weights=w * own + 1e-300
        ).fit(tol=1e-14)
        targeted = expit(logit + fit.params.item() * h)
        means.append(w @ targeted)
        curves.append(own * h * (data["Y"] - targeted) + targeted)
    by_status = (curves[1] - curves[0]).groupby(data["Y"])
    variance = np.array([1 - q0, q0]) ** 2 @ by_status.sem() ** 2

    def fit(**design):
        model = tp.tmle("Y ~ A | W1", data, design=tp.CaseControl(q0, **design))
        return model.fit("glm", outcome_model="~ A", truncation=0, variance="ic")

    res = fit()
    assert res.params["ate"] == pytest.approx(means[1] - means[0], rel=1e-5)
    assert abs(res.params["ate"] - res["gcomp"].params["ate"]) > 0.03
    assert res.bse["ate"] ** 2 == pytest.approx(variance, rel=1e-4)
    more = by_status.mean().diff()[1] ** 2 * q0 * (1 - q0) / 500
    assert fit(cohort_size=500).bse["ate"] ** 2 == pytest.approx(variance + more, rel=1e-4)


def test_the_prevalence_is_as_uncertain_as_its_cohort():
    data = case_control()
    known = crude("Y ~ 1 | 1", data, tp.CaseControl(0.05))
    assert (known.params["mean"], known.bse["mean"]) == pytest.approx((0.05, 0))
    counted = crude("Y ~ 1 | 1", data, tp.CaseControl(0.05, cohort_size=2000))
    assert counted.bse["mean"] == pytest.approx(np.sqrt(0.05 * 0.95 / 2000))
    resampled = counted.bootstrap(400, progress=False)
    assert resampled.bse["mean"] == pytest.approx(counted.bse["mean"], rel=0.12)


def test_the_crude_odds_ratio_has_woolfs_error():
    data = case_control()
    cells = pd.crosstab(data["A"], data["Y"]).to_numpy()
    res = crude("Y ~ A | 1", data, tp.CaseControl(0.05))
    assert res.params["odds_ratio"] == pytest.approx(
        cells[0, 0] * cells[1, 1] / cells[0, 1] / cells[1, 0]
    )
    relative = res.bse["odds_ratio"] / res.params["odds_ratio"]
    assert relative == pytest.approx(np.sqrt((1 / cells).sum()), rel=0.005)


def test_rare_disease_iptw():
    data = case_control()
    g = smf.logit("A ~ W1", data.query("Y == 0")).fit(disp=0).predict(data)
    weights = 1 / np.where(data["A"], g, 1 - g)
    expected = smf.glm("Y ~ A", data, family=sm.families.Binomial(), var_weights=weights).fit()
    for prevalence in (0.01, 0.2):
        model = tp.tmle("Y ~ A | W1", data, design=tp.CaseControl(prevalence))
        res = model.fit("glm", estimators="iptw_rare", truncation=0)
        assert res.params["odds_ratio"] == pytest.approx(np.exp(expected.params["A"]), rel=1e-6)


def matched_study(seed, cases=600):
    """The exposure doubles a risk that `M` sets, and `M` also makes exposure likelier."""
    rng = np.random.default_rng(seed)
    base, exposed = np.array([0.01, 0.08]), np.array([0.2, 0.6])
    risk = base * (1 + exposed)
    m = np.tile((rng.random(cases) < risk[1] / risk.sum()) * 1, 3)
    y = np.repeat([1, 0, 0], cases)
    chance = np.where(y, (2 * base * exposed / risk)[m], ((1 - 2 * base) * exposed / (1 - risk))[m])
    columns = {"Y": y, "A": (rng.random(len(y)) < chance) * 1, "M": m, "risk": risk[m]}
    return pd.DataFrame(columns | {"set": np.tile(range(cases), 3)})


@pytest.mark.parametrize("sets", ["set", None])
def test_matched_studies_find_the_truth_with_the_right_error(sets):
    design = tp.CaseControl(0.07, stratum_risk="risk", sets=sets)
    fits = [
        tp.tmle("Y ~ A | M", matched_study(seed), design=design).fit("glm", estimators="tmle")
        for seed in range(300)
    ]
    values, errors = (
        pd.DataFrame([getattr(res, name) for res in fits]) for name in ("params", "bse")
    )
    for name, truth in (("mean[0]", 0.045), ("ate", 0.045)):
        assert values[name].mean() == pytest.approx(truth, rel=0.06)
        assert errors[name].mean() == pytest.approx(values[name].std(), rel=0.15)
    assert fits[0].bootstrap(300, progress=False).bse["mean[0]"] == pytest.approx(
        fits[0].bse["mean[0]"], rel=0.2
    )


def test_two_phases_recover_the_whole_cohort():
    cohort, formula = tp.datasets.load("nwtco"), "rel ~ histol | C(stage) + age"
    whole = tp.tmle(formula, cohort).fit("glm")
    cohort["kept"] = cohort["in_subcohort"] | (cohort["rel"] == 1)
    hidden = cohort.assign(histol=cohort["histol"].where(cohort["kept"]))
    res, name = tp.tmle(formula, hidden, design=tp.TwoPhase()).fit("glm"), "ate[2 vs 1]"
    assert res.nobs == 1154
    assert abs(res.params[name] - whole.params[name]) < np.sqrt(
        res.bse[name] ** 2 - whole.bse[name] ** 2
    )
    marked = tp.tmle(formula, cohort, design=tp.TwoPhase("kept")).fit("glm")
    pd.testing.assert_frame_equal(marked.summary_frame(), res.summary_frame())
    # The local pathologist's reading, known for everyone, makes good strata.
    finer = tp.tmle(formula, hidden, design=tp.TwoPhase(strata="instit")).fit("glm")
    assert whole.bse[name] < finer.bse[name] < res.bse[name]
    risk = crude("rel ~ 1 | 1", cohort, tp.TwoPhase("kept"))
    assert risk.bse["mean"] == pytest.approx(cohort["rel"].std(ddof=0) / np.sqrt(len(cohort)))
    known = cohort.assign(p=np.where(cohort["rel"], 1, 583 / 3457))
    assert crude("rel ~ 1 | 1", known, tp.TwoPhase("kept", probability="p")).params[
        "mean"
    ] == pytest.approx(cohort["rel"].mean())


def test_the_status_stays_a_stratum():
    cohort = tp.datasets.load("nwtco")
    sampled = cohort["in_subcohort"] | (cohort["rel"] == 1)
    hidden, early = (
        cohort.assign(histol=cohort["histol"].where(sampled)),
        "(rel == 1) & (edrel < 365)",
    )
    res = crude(f"{early} ~ 1 | histol", hidden, tp.TwoPhase())
    assert res.params["mean"] == pytest.approx(cohort.eval(early).mean())
    hidden.loc[sampled.idxmin(), "rel"] = np.nan
    with pytest.raises(tp.TmlepyError, match="rel = nan is in the second phase"):
        crude("rel ~ histol | 1", hidden, tp.TwoPhase(strata="instit"))
    with pytest.raises(tp.TmlepyError, match="marks the sample"):
        crude("rel ~ histol | 1", hidden.assign(p=0.3), tp.TwoPhase(probability="p"))


def test_a_risk_score_is_on_the_populations_scale():
    fit = tp.super_learner("Y ~ A + W1", case_control(), design=tp.CaseControl(0.0524)).fit(
        ["mean", "glm"]
    )
    assert fit.learners.loc["mean", "cv_risk"] == pytest.approx(0.0524 * 0.9476, rel=0.001)
    cohort = tp.scenarios.rare_disease(2).sample(20_000, 5)
    assert fit.predict(cohort).mean() == pytest.approx(0.0524, rel=0.2)


def test_other_questions_take_a_design():
    data, design = trial(), tp.Randomized(0.5, strata="S")
    plain = tp.tmle("Y ~ A | W", data, design=design).fit("glm", variance="ic")
    others = {
        "A": tp.msm("Y ~ A | W", data, design=design),
        "itt": tp.iv("Y ~ B | W", data, instrument="A", design=design),
    }
    for name, model in others.items():
        res = model.fit("glm", variance="ic")
        assert (res.params[name], res.bse[name]) == pytest.approx(
            (plain.params["ate"], plain.bse["ate"]), rel=1e-3
        )
    mediated = tp.mediation("Y ~ A | W", data, mediator="V", design=design).fit(
        "glm", variance="ic"
    )
    assert mediated.bse["ate"] == pytest.approx(plain.bse["ate"], rel=0.02)


@pytest.mark.parametrize(
    ("design", "question", "message"),
    [
        (tp.Randomized(0.2), {}, "cannot have given these arms"),
        (tp.Randomized(pairs="S"), {}, "same arm twice"),
        (tp.Randomized(strata="A"), {}, "lacks an arm"),
        (tp.Randomized(strata="site"), {}, "Unknown column for strata"),
        (tp.CaseControl(0.1), {}, "must be yes or no"),
        (tp.CaseControl(0.1, case="B"), {"weights": "G"}, "leave out weights"),
        (tp.CaseControl(0.1, case="B", sets="pair", stratum_risk="r"), {}, "have no c"),
        (tp.CaseControl(0.5, case="B", stratum_risk="r"), {}, "imply a prevalence of 0.1"),
        (tp.TwoPhase("S > 0"), {}, "on what the sampling depended"),
        (tp.TwoPhase(strata="S"), {}, "every row here is in the sample"),
        (tp.TwoPhase("S > 0", strata="S"), {}, "with S = 0 is in the second phase"),
        ("randomized", {}, "design takes"),
    ],
)
def test_designs_that_do_not_fit_the_data(design, question, message):
    with pytest.raises(tp.TmlepyError, match=message):
        tp.tmle("Y ~ A | W", trial().assign(r=0.1), design=design, **question)


def test_methods_that_do_not_fit_the_design(data):
    plain = tp.tmle("B ~ A | W", data)
    with pytest.raises(tp.TmlepyError, match="does not answer"):
        plain.fit("glm", estimators="koch")
    with pytest.raises(tp.TmlepyError, match="repeats the randomization"):
        plain.fit("glm").permutation_test()
    with pytest.raises(tp.TmlepyError, match="draws new outcomes"):
        tp.tmle("B ~ A | W", data, design=tp.CaseControl(0.1)).fit("glm").eta_bias()
    with pytest.raises(tp.TmlepyError, match="stratum_risk"):
        tp.CaseControl(0.1, sets="set")
