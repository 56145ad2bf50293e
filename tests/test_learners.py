"""The learners against their libraries' own answers, the super learner, and cross-fitting."""

import pickle

import numpy as np
import pandas as pd
import pygam
import pytest
import statsmodels.formula.api as smf
import xgboost
from conftest import assert_same, confounded
from scipy.optimize import minimize
from sklearn import linear_model
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import tmlepy as tp
from tmlepy.designs.sampling import Sampling
from tmlepy.learners import GAM, GLM, ElasticNet, Lasso, Screened, XGBoost
from tmlepy.learners.descent import Quadratic
from tmlepy.learners.ensemble import best_weights
from tmlepy.learners.families import BINOMIAL
from tmlepy.learners.losses import log_loss, squared_error
from tmlepy.learners.newton import newton


class Memorizer(BaseEstimator):
    """Predicts a row's outcome if it has seen the row, and zero otherwise."""

    def fit(self, x, y):
        self.seen_ = dict(zip(x[:, -1].round(9), y, strict=True))
        return self

    def predict(self, x):
        return np.array([self.seen_.get(value, 0) for value in x[:, -1].round(9)])


class Broken(Memorizer):
    def fit(self, x, y):
        raise RuntimeError("out of cheese")


def predictions(formula, data, learner, **question):
    return tp.super_learner(formula, data, **question).fit(learner, nested=False).predict()


@pytest.mark.parametrize(("family", "oracle"), [("binomial", smf.logit), ("probit", smf.probit)])
def test_glm_matches_statsmodels(data, family, oracle):
    res = tp.tmle("Y ~ A | W + K + group", data).fit("glm", treatment_model=GLM(family=family))
    expected = oracle("A ~ W + K + group", data).fit(disp=0, tol=1e-12).predict()
    np.testing.assert_allclose(res.predictions["g[1]"], expected, rtol=1e-7)


def test_a_large_glm_with_a_rare_category_matches_statsmodels():
    data = confounded(30_000)
    data.loc[1:20, "group"] = "east"
    expected = smf.logit("A ~ W + group", data).fit(disp=0, tol=1e-12).predict()
    np.testing.assert_allclose(
        tp.tmle("Y ~ A | W + group", data).fit("glm").predictions["g[1]"], expected, rtol=1e-6
    )


def test_newton_finds_a_column_that_its_first_hessian_has_not_seen():
    rng, ones = np.random.default_rng(0), np.ones(300)
    data = pd.DataFrame({"W": rng.normal(size=300), "rare": (np.arange(300) < 9) * 1.0})
    data["Y"] = rng.integers(2, size=300) * 1.0
    x, y = np.c_[ones, data["W"], data["rare"]], data["Y"].to_numpy()
    without, whole = (smf.logit(f"Y ~ {terms}", data).fit(disp=0) for terms in ("W", "W + rare"))
    blind = np.pad(np.linalg.inv(without.cov_params()), (0, 1))
    root = newton(x, y, ones, BINOMIAL, start=np.r_[without.params, 0], information=blind)
    np.testing.assert_allclose(root.coef, whole.params, rtol=1e-7)


def test_newton_survives_a_large_offset():
    y = np.r_[np.ones(30), np.zeros(70)]
    root = newton(np.ones((100, 1)), y, np.ones(100), BINOMIAL, offset=12.0)
    assert root.converged
    assert root.mean[0] == pytest.approx(0.3)


@pytest.mark.parametrize(("outcome", "oracle"), [("Y", smf.ols), ("B", smf.logit)])
def test_cross_validated_glm_is_leave_one_out(outcome, oracle):
    data = confounded(40)
    fit = tp.super_learner(f"{outcome} ~ W + K", data).fit("glm", folds=40)
    expected = [
        oracle(f"{outcome} ~ W + K", data.drop(i)).fit(disp=0).predict(data.loc[[i]]).item()
        for i in data.index
    ]
    np.testing.assert_allclose(fit.predictions["cross_validated"], expected, atol=1e-4)


@pytest.mark.parametrize(("learner", "share"), [(Lasso, 1), (ElasticNet, 0.5)])
def test_lasso_matches_scikit_learn(data, learner, share):
    x = StandardScaler().fit_transform(data[["W", "K", "A"]])
    oracle = linear_model.ElasticNet(0.2, l1_ratio=share, tol=1e-10).fit(x, data["Y"])
    ours = predictions("Y ~ W + K + A", data, learner(alpha=0.2))
    np.testing.assert_allclose(ours, oracle.predict(x), atol=2e-3)


@pytest.mark.parametrize("rows", [15, 200])
@pytest.mark.parametrize("share", [1, 0.5])
def test_a_lasso_step_reaches_the_optimum_from_a_start_with_wrong_signs(rows, share):
    rng = np.random.default_rng(0)
    x, start = rng.normal(size=(rows, 20)), rng.normal(size=21)
    y = x[:, 0] - x[:, 1] + rng.normal(size=rows)
    oracle = linear_model.ElasticNet(0.1, l1_ratio=share, tol=1e-12, max_iter=10**5).fit(x, y)
    x = np.c_[np.ones(rows), x]
    near = Quadratic(x.T @ x / rows, np.arange(1))
    step = near.step(start, (y - x @ start) @ x / rows, 0.1, 1, share, tolerance=1e-12)
    np.testing.assert_allclose(start + step, [oracle.intercept_, *oracle.coef_], atol=1e-5)


def test_logistic_lasso_minimizes_its_objective(data):
    x = StandardScaler().fit_transform(data[["W", "K", "A"]])

    def mean(coef):
        return BINOMIAL.mean(coef[0] + x @ (coef[1:4] - coef[4:]))

    def objective(coef):
        return log_loss(data["B"], mean(coef)).mean() + 0.02 * coef[1:].sum()

    best = minimize(objective, np.zeros(7), bounds=[(None, None)] + [(0, None)] * 6, tol=1e-13)
    ours = predictions("B ~ W + K + A", data, Lasso(alpha=0.02))
    np.testing.assert_allclose(ours, mean(best.x), atol=2e-3)


def test_gam_matches_pygam(data):
    oracle = pygam.LinearGAM(pygam.s(0, n_splines=10, lam=3)).fit(data[["W"]], data["Y"])
    ours = predictions("Y ~ W", data, GAM(lam=3))
    np.testing.assert_allclose(ours, oracle.predict(data[["W"]]), atol=2e-3)


def test_xgboost_matches_its_own_wrapper(data):
    settings = {"n_estimators": 30, "max_depth": 2, "learning_rate": 0.1, "min_child_weight": 5}
    oracle = xgboost.XGBClassifier(**settings, max_bin=64, base_score=data["B"].mean())
    expected = oracle.fit(data[["K", "A"]], data["B"]).predict_proba(data[["K", "A"]])[:, 1]
    np.testing.assert_allclose(
        predictions("B ~ K + A", data, XGBoost(**settings)), expected, atol=1e-5
    )


def test_xgboost_grows_the_same_trees_when_it_skips_a_dummys_common_value():
    rng = np.random.default_rng(0)
    data = pd.DataFrame((rng.random((400, 4)) < [0.1, 0.2, 0.8, 0.9]) * 2.0, columns=[*"abcd"])
    data["y"] = data.a * data.c - data.b + data.d + rng.normal(size=400)
    new = pd.DataFrame(rng.uniform(-2, 4, (200, 4)), columns=[*"abcd"])
    model = tp.super_learner("y ~ .", data)
    sparse, dense = (
        model.fit(XGBoost(n_estimators=20, params=params), folds=2, nested=False).predict(new)
        for params in ({}, {"booster": "gbtree"})
    )
    np.testing.assert_allclose(sparse, dense, atol=1e-5)


@pytest.mark.parametrize("learner", ["kernel", "xgboost", "forest"])
def test_flexible_learners_find_an_interaction(learner):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-2, 2, (800, 2)), columns=["U", "V"])
    data["Y"] = data["U"] * data["V"] + rng.normal(size=800) / 2
    risks = tp.super_learner("Y ~ U + V", data).fit(["gam", learner], nested=False).learners
    assert risks.loc[learner, "cv_risk"] < 0.5 < 1.5 < risks.loc["gam", "cv_risk"]


@pytest.mark.parametrize("loss", [squared_error, log_loss, lambda y, p: (y - p) ** 4])
def test_weights_are_the_best_on_the_simplex(loss):
    rng = np.random.default_rng(1)
    truth = rng.uniform(0.2, 0.8, 300)
    y, candidates = rng.random(300) < truth, 0.8 * truth + rng.uniform(0, 0.2, (3, 300))
    weights = best_weights(candidates, y * 1.0, np.ones(300), loss, convex=True)
    rivals = rng.dirichlet(np.full(3, 0.5), 3000)
    assert weights.min() >= 0
    assert weights.sum() == pytest.approx(1)
    assert (
        loss(y, weights @ candidates).mean()
        <= loss(y, rivals @ candidates).mean(axis=1).min() + 1e-9
    )


def test_discrete_selection_and_a_users_loss(data):
    fit = tp.super_learner("Y ~ W + K", data).fit(
        {"flat": "mean", "line": "glm"}, method="discrete", loss=lambda y, p: abs(y - p)
    )
    assert fit.weights.to_dict() == {"flat": 0, "line": 1}
    assert fit.cv_risk == pytest.approx(
        (data["Y"] - fit.predictions["cross_validated"]).abs().mean()
    )


def test_the_ensembles_own_risk_is_honest():
    """Among many useless candidates, the best looks better than it is."""
    noise = pd.DataFrame(np.random.default_rng(2).normal(size=(60, 31))).add_prefix("x")
    library = [f"~ x{i}" for i in range(1, 31)]
    model = tp.super_learner("x0 ~ .", noise)
    assert model.fit(library).cv_risk > 1.05 * model.fit(library, nested=False).cv_risk


def test_screening_stays_inside_the_folds():
    noise = pd.DataFrame(np.random.default_rng(3).normal(size=(80, 301))).add_prefix("x")
    fit = tp.super_learner("x0 ~ .", noise).fit(["mean", Screened("glm", top=10)], nested=False)
    assert fit.learners.loc["screened glm", "cv_risk"] > fit.learners.loc["mean", "cv_risk"]
    assert ((fit.predict_each(noise)["screened glm"] - noise["x0"]) ** 2).mean() < 0.6 * noise[
        "x0"
    ].var()


@pytest.mark.parametrize("screen", [["W"], lambda x, y: np.arange(x.shape[1]) == 0])
def test_named_and_custom_screens(data, screen):
    screened = predictions("Y ~ W + K + group", data, Screened("glm", screen))
    np.testing.assert_allclose(screened, predictions("Y ~ W", data, "glm"), atol=1e-6)


def test_a_failing_learner_keeps_its_row(data):
    model = tp.tmle("Y ~ A | W", data)
    with pytest.warns(tp.TmlepyWarning, match=r"Broken failed.*out of cheese"):
        res = model.fit(["glm", Broken()])
    assert "out of cheese" in res.learners.loc[("outcome", "Broken"), "error"]
    assert_same(res, model.fit(["glm"]))
    with pytest.raises(tp.TmlepyError, match=r"Every learner failed.*out of cheese"):
        model.fit(Broken())


def test_duplicates_rare_dummies_and_separation(data):
    data.loc[0, "group"] = "east"
    data["B"] = (data["W"] + (data["group"] == "west") > 0.3).astype(int)
    res = tp.tmle("B ~ A | W + group", data).fit(["glm", "glm", "lasso", "gam", "kernel"])
    assert not res.learners["error"].any()
    assert res.learners["weight"].groupby(level=0).sum().tolist() == pytest.approx([1, 1])
    assert abs(res.params["ate"]) < 0.05


def test_users_estimators_are_copied_and_seeded(data):
    outcome = [
        make_pipeline(StandardScaler(), linear_model.Ridge()),
        pygam.LinearGAM(pygam.l(0) + pygam.s(1, n_splines=6)),
        xgboost.XGBRegressor(n_estimators=20, max_depth=2),
    ]
    forest = RandomForestClassifier(10, min_samples_leaf=40)
    before = pickle.dumps([outcome, forest])
    model = tp.tmle("Y ~ A | W", data.assign(weight=1 + data["K"] % 2), weights="weight")
    res = model.fit(outcome_model=outcome, treatment_model=forest, folds=3)
    assert res.learners.loc["outcome", "cv_risk"].max() < data["Y"].var() / 2
    assert_same(res, model.fit(outcome_model=outcome, treatment_model=forest, folds=3))
    assert pickle.dumps([outcome, forest]) == before


def test_fractional_targets_suit_classifiers(data):
    data["share"] = BINOMIAL.mean(data["Y"] / 4)
    ours = predictions("share ~ W + K", data, "glm")
    theirs = predictions(
        "share ~ W + K", data, linear_model.LogisticRegression(alpha=1e-8, tol=1e-9)
    )
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_weights_reach_the_learners(data):
    data["weight"] = np.exp(data["W"])
    ours = predictions("Y ~ K", data, "glm", weights="weight")
    np.testing.assert_allclose(
        ours, smf.wls("Y ~ K", data, weights=data["weight"]).fit().predict(), rtol=1e-5
    )


def test_folds_are_stratified_and_keep_clusters_whole():
    strata = (np.arange(200) < 10).astype(int)
    fold = Sampling.of(np.ones(200)).folds(5, strata, seed=1)
    assert np.bincount(fold, strata).tolist() == [2] * 5
    clusters = np.arange(200) // 7
    fold = Sampling.of(np.ones(200), clusters).folds(5, strata, seed=1)
    assert pd.Series(fold).groupby(clusters).nunique().max() == 1


@pytest.mark.parametrize("nested", [False, True])
def test_no_row_is_predicted_by_a_model_that_saw_it(data, nested):
    twice = pd.concat([data, data]).rename_axis("person").reset_index()
    options = {"outcome_model": [Memorizer(), "mean"], "treatment_model": "glm", "nested": nested}
    by_person = tp.tmle("Y ~ A | W", twice, cluster="person").fit(**options)
    by_row = tp.tmle("Y ~ A | W", twice).fit(**options)
    assert by_person.learners["weight"]["outcome", "mean"] > 0.9
    assert by_row.learners["weight"]["outcome", "Memorizer"] > 0.5


def test_one_fold_turns_cross_fitting_off(data):
    model = tp.tmle("Y ~ A | W + K", data)
    res = model.fit(["glm"], folds=1)
    np.testing.assert_allclose(res.params, model.fit("glm").params, rtol=1e-5)
    assert "not cross-fitted" in str(res)


def test_default_learners_recover_the_truth_on_any_number_of_threads(data):
    model = tp.tmle("Y ~ A | W + K + group", data)
    res = model.fit(folds=4)
    assert abs(res.params["ate"] - 2) < 3 * res.bse["ate"] < 0.45
    assert np.isnan(res["gcomp"].bse["ate"])
    assert "g-computation has no interval" in str(res)
    assert_same(res, model.fit(folds=4, n_jobs=2), rtol=1e-9)


def test_repeats_pool_by_the_median(data):
    model = tp.tmle("Y ~ A | W + K", data)
    res = model.fit(["glm", "mean"], repeats=5)
    splits = res.repeats["ate"]
    assert splits.nunique() == 5
    assert splits[0] == pytest.approx(model.fit(["glm", "mean"]).params["ate"])
    assert res.params["ate"] == pytest.approx(splits.median())
    assert res.bse["ate"] > res.influence["ate"].sem()
    assert "Median of 5 repeats" in str(res)


def test_predict_encodes_new_rows_as_the_fitted_ones(data):
    data.loc[::9, "K"] = np.nan
    model = tp.super_learner(
        "Y ~ ns(W, 3) + scale(K) + I(W - W.mean()):group", data, missing="indicator"
    )
    fit = pickle.loads(pickle.dumps(model.fit(["glm", "~ poly(W, 2) + group"])))
    some = data[data["group"] == "west"].iloc[::-3].drop(columns="Y")
    pd.testing.assert_series_equal(fit.predict(some), fit.predict().loc[some.index])
    with pytest.raises(tp.TmlepyError, match=r"'group' has 'east' in .* never saw"):
        fit.predict(some.assign(group="east"))
    with pytest.raises(tp.TmlepyError, match="lack values in 'W'"):
        fit.predict(some.assign(W=np.nan))


@pytest.mark.parametrize("kind", ["SuperLearnerRegressor", "SuperLearnerClassifier"])
def test_scikit_learn_checks(kind):
    results = check_estimator(getattr(tp, kind)(["mean", "glm"], folds=2), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("seed", [0, 3, 4])
@pytest.mark.filterwarnings("ignore::tmlepy.TmlepyWarning")
def test_the_lasso_keeps_up_with_a_glm_when_a_rare_arm_has_most_events(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(300, 2)), columns=["W", "V"])
    data["A"] = rng.random(300) < 0.06
    data["Y"] = rng.random(300) < 0.015 + 0.5 * data["A"]
    res = tp.tmle("Y ~ A | W + V", data).fit("glm", outcome_model=["lasso", "glm"])
    lasso, glm = res.learners.iloc[:, 0]
    assert lasso < 1.1 * glm


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tp.learners.Screened("glm", "lasso", top=2), "only for screen='correlation'"),
        (lambda: tp.learners.Screened("glm", p_value=0.2, top=2), "Give one of them"),
        (lambda: tp.learners.Forest(max_features=5), "max_features"),
    ],
)
def test_a_learner_refuses_an_option_that_it_would_ignore(make, message):
    with pytest.raises(tp.TmlepyError, match=message):
        make()
