"""Other libraries' estimators, splitters and settings, against those libraries' own answers."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
import xgboost
from conftest import assert_same, confounded
from scipy.special import expit
from sklearn import ensemble
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.linear_model import LinearRegression, LogisticRegression, RANSACRegressor, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import tmlepy as tp
from tmlepy.learners import XGBoost
from tmlepy.parallel import Resources, replicate


@pytest.fixture
def data():
    rows = np.arange(200)
    extra = {"weight": 0.5 + rows % 2, "part": rows * 7 % 3, "family": rows // 4}
    return confounded(200).assign(**extra)


def fitted(formula, data, learner, **question):
    fit = tp.super_learner(formula, data, **question).fit(learner, folds=2, nested=False)
    return fit.predict()


def picking(columns, last=None):
    return make_pipeline(
        make_column_transformer(("passthrough", columns)), last or LinearRegression()
    )


def test_stacks_match_scikit_learn(data):
    x, stack = data[["W", "K"]], ensemble.StackingRegressor([("a", Ridge())], cv=2)
    expected = clone(stack).fit(x, data["Y"]).predict(x)
    np.testing.assert_allclose(fitted("Y ~ W + K", data, stack), expected)
    stack = ensemble.StackingClassifier([("a", LogisticRegression())], cv=2)
    expected = clone(stack).fit(x, data["B"]).predict_proba(x)[:, 1]
    np.testing.assert_allclose(fitted("B ~ W + K", data, stack), expected, atol=1e-6)


@pytest.mark.parametrize(
    "learner",
    [
        picking(["A", "K"]),
        picking([0, 2]),
        picking(make_column_selector("A|K")),
        make_pipeline(StandardScaler().set_output(transform="pandas"), picking(["A", "K"])),
        make_pipeline(FunctionTransformer(lambda x: x[["A", "K"]]), LinearRegression()),
        make_pipeline(FunctionTransformer(lambda x: x[:, :3]), picking([0, 2])),
    ],
)
def test_columns_are_picked_by_name_or_by_position(data, learner):
    ours, expected = (
        tp.tmle("Y ~ A | W + K + group", data).fit("glm", outcome_model=[one], folds=2)
        for one in (learner, "~ A + K")
    )
    assert_same(ours, expected, rtol=1e-4)


def test_a_wrong_name_is_answered_with_the_right_ones(data):
    with pytest.raises(tp.TmlepyError, match=r"'W', 'group\[T.south\]'"):
        fitted("Y ~ W + group", data, picking(["group"]))


def test_each_period_has_its_own_names():
    seen = set()

    def note(frame):
        seen.add(tuple(frame.columns))
        return ["cd4"]

    cohort = tp.scenarios.when_to_start().sample(400).query("visit < visit.min() + 2")
    model = tp.longitudinal("Event(aids) ~ art | cd4", cohort, id="id", time="visit")
    model.fit("glm", treatment_model=picking(note, LogisticRegression()), folds=2)
    assert seen == {("cd4",), ("cd4.1", "art", "cd4")}


def test_weights_reach_every_step_of_nested_pipelines_and_searches(data):
    x, weights = data[["W", "K"]], data["weight"].to_numpy()
    scaled = StandardScaler().fit(x, sample_weight=weights).transform(x)
    expected = Ridge(50).fit(scaled, data["Y"], weights).predict(scaled)
    pipe = make_pipeline(StandardScaler(), Ridge(50))
    search = ms.GridSearchCV(pipe, {"ridge__alpha": [50, 1e6]}, cv=2)
    for learner in pipe, search, make_pipeline(FunctionTransformer(), pipe):
        np.testing.assert_allclose(fitted("Y ~ W + K", data, learner, weights="weight"), expected)


@pytest.mark.parametrize(
    ("last", "searched"),
    [
        (xgboost.XGBRegressor(n_estimators=3, n_jobs=1), True),
        (tp.SuperLearnerRegressor(["glm"]), True),
        (ensemble.AdaBoostRegressor(n_estimators=3, random_state=0), False),
        (RANSACRegressor(random_state=0), False),
    ],
)
def test_weights_reach_steps_that_do_not_ask_for_them(data, last, searched):
    x = data[["W", "K"]].to_numpy()
    expected = clone(last).fit(x, data["Y"], sample_weight=data["weight"].to_numpy()).predict(x)
    learner = make_pipeline(FunctionTransformer(), last)
    learner = ms.GridSearchCV(learner, {}, cv=2) if searched else learner
    ours = fitted("Y ~ W + K", data, learner, weights="weight")
    np.testing.assert_allclose(ours, expected, atol=1e-5)


def test_weights_are_never_dropped(data):
    pipe = make_pipeline(StandardScaler(), KNeighborsRegressor())
    with sklearn.config_context(enable_metadata_routing=True):
        declining = make_pipeline(StandardScaler(), Ridge().set_fit_request(sample_weight=False))
    voting = ensemble.VotingRegressor([("a", Ridge()), ("b", KNeighborsRegressor())])
    for learner in pipe, ms.GridSearchCV(pipe, {}), declining, voting:
        with pytest.raises(tp.TmlepyError, match="weights"):
            fitted("Y ~ W", data, learner, weights="weight")


@pytest.mark.parametrize("level", [0, -4])
def test_a_selector_finds_the_signal_in_a_fraction(data, level):
    truth = expit(level + data["W"])
    data["share"] = truth * (1 + 0.03 * (-1) ** data.index.to_numpy())
    pipe = make_pipeline(SelectKBest(k=1), LogisticRegression(alpha=1e-9, tol=1e-9))
    grid = {"logisticregression__alpha": [1e3, 1e-9]}
    for learner in pipe, ms.GridSearchCV(pipe, grid, cv=ms.KFold(2), scoring="neg_log_loss"):
        ours = fitted("share ~ K + W + group", data, learner)
        np.testing.assert_allclose(ours, fitted("share ~ W", data, "glm"), atol=1e-4)


def test_a_selector_by_neighbours_is_refused_a_fraction(data):
    pipe = make_pipeline(SelectKBest(mutual_info_classif, k=1), LogisticRegression())
    with pytest.raises(tp.TmlepyError, match="cannot learn from a fraction"):
        fitted("share ~ K + W", data.assign(share=expit(data["Y"])), pipe)


def test_a_fold_without_events_predicts_none(data):
    data["rare"] = data.index == 3
    fit = tp.super_learner("rare ~ W", data).fit(xgboost.XGBClassifier(n_jobs=1), folds=2)
    assert fit.predictions["cross_validated"][3] == 0


def test_splitters_and_candidates_inside_an_estimator_are_seeded(data):
    shuffled, tree = ms.KFold(2, shuffle=True), DecisionTreeRegressor(splitter="random")
    search = ms.GridSearchCV(make_pipeline(Ridge()), {"ridge": [tree]}, cv=2)
    stack = ensemble.StackingRegressor([("a", search)], cv=shuffled)
    np.testing.assert_array_equal(*(fitted("Y ~ W + K", data, stack) for _ in range(2)))
    assert shuffled.random_state is tree.random_state is None


class Configured(BaseEstimator):
    def fit(self, x, y):
        self.memory_ = sklearn.get_config()["working_memory"]
        return self

    def predict(self, x):
        return np.full(len(x), self.memory_)


def test_scikit_learns_config_reaches_threads_and_workers(data):
    model = tp.super_learner("Y ~ W", data)
    with sklearn.config_context(working_memory=7):
        assert (model.fit(Configured(), n_jobs=2).predict() == 7).all()
        configs = replicate(lambda _: sklearn.get_config(), range(2), Resources(2), "fit")
    assert [config["working_memory"] for config in configs] == [7, 7]


def test_a_backend_without_generators_gives_the_same_draws(data):
    res = tp.tmle("Y ~ A | W", data).fit("glm")
    with joblib.parallel_config("multiprocessing", n_jobs=2):
        parallel = res.bootstrap(50)
    assert_same(parallel, res.bootstrap(50))


def test_polars_widest_integers(data):
    frame = pl.DataFrame({name: data[name].to_numpy() for name in ("Y", "A", "K", "family")})
    wide = frame.cast({"A": pl.Int128, "K": pl.UInt128}).with_columns(
        family=pl.Series([2**100 + one for one in frame["family"]], dtype=pl.Int128)
    )
    assert_same(*(tp.tmle("Y ~ A | K", one, cluster="family").fit("glm") for one in (frame, wide)))


def test_our_regressor_takes_weights_splitters_and_any_random_state(data):
    x, weights = data[["W", "K"]], data["K"] % 3
    expected = LinearRegression().fit(x, data["Y"], weights).predict(x)
    for state in None, np.random.RandomState(0):
        ours = tp.SuperLearnerRegressor(["glm"], folds=ms.GroupKFold(3), random_state=state)
        ours.fit(x, data["Y"], sample_weight=weights, groups=data["family"])
        np.testing.assert_allclose(ours.predict(x), expected, atol=1e-4)


@pytest.mark.parametrize(
    "params",
    [
        {"objective": "count:poisson"},
        {"objective": "reg:gamma", "learning_rate": 0.5},
        {"objective": "reg:pseudohubererror", "huber_slope": 3},
        {"gamma": 20, "max_depth": 2},
    ],
)
def test_xgboosts_params_mean_what_they_do_in_its_wrapper(data, params):
    data["Y"] = np.exp(data["Y"] / 3)
    settings = {"max_depth": 3, "learning_rate": 0.1, "min_child_weight": 5, "max_bin": 64}
    oracle = xgboost.XGBRegressor(n_estimators=9, base_score=data["Y"].mean(), **settings | params)
    expected = oracle.fit(data[["K", "A"]], data["Y"]).predict(data[["K", "A"]])
    ours = fitted("Y ~ K + A", data, XGBoost(n_estimators=9, params=params))
    np.testing.assert_allclose(ours, expected, rtol=1e-4)


@pytest.mark.parametrize("falling", [(-1, 0, 0, 0), {"A": -1}])
def test_xgboosts_constraints_find_the_treatment(data, falling):
    model, params = tp.tmle("Y ~ A | W + group", data), {"monotone_constraints": falling}
    for one in XGBoost(params=params), xgboost.XGBRegressor(n_estimators=9, n_jobs=1, **params):
        assert model.fit("glm", outcome_model=one, folds=2)["gcomp"].params["ate"] <= 0


def test_an_objective_must_predict_the_outcome():
    with pytest.raises(tp.TmlepyError, match="predicts the outcome"):
        XGBoost(params={"objective": "binary:logitraw"})


def test_given_folds_line_up_with_the_rows_that_are_left(data):
    data.loc[::9, "W"], data.loc[::11, "Y"] = np.nan, np.nan
    kept, model = data.dropna(), tp.super_learner("Y ~ W", data, missing="drop")
    cv = ms.PredefinedSplit(kept["part"])
    expected = ms.cross_val_predict(LinearRegression(), kept[["W"]], kept["Y"], cv=cv)
    for folds in "part", ms.PredefinedSplit(data["part"]):
        ours = model.fit(LinearRegression(), folds=folds).predictions["cross_validated"]
        np.testing.assert_allclose(ours.dropna(), expected)


class Spy(tp.learners.Mean):
    """Notes which values of the column `tag` share a fold."""

    def __init__(self):
        vars(self)["folds"] = []

    def fit(self, task):
        column = task.columns.names.index("tag")
        tags = task.x[:, column] + task.columns.origin[column]
        self.folds += [set(tags[rows].round()) for rows in task.held_out if len(rows)]
        return super().fit(task)


QUESTIONS = {
    "tmle": lambda d: tp.tmle("Y ~ A | W + tag", d),
    "msm": lambda d: tp.msm("Y ~ A | W + tag", d),
    "mediation": lambda d: tp.mediation("Y ~ A | W + tag", d, mediator="B"),
    "iv": lambda d: tp.iv("Y ~ B | W + tag", d.assign(B=d["A"] * d["B"]), instrument="A"),
    "semiparametric": lambda d: tp.semiparametric("Y ~ K | W + tag", d),
    "importance": lambda d: tp.importance("Y ~ K + A | W + tag", d),
    "survival": lambda d: tp.survival("Surv(K, B) ~ A | W + tag", d, times=4),
    "censored": lambda d: tp.super_learner("Surv(K, B) ~ W + tag", d, times=4),
}


@pytest.mark.parametrize("question", QUESTIONS)
def test_every_question_uses_the_given_folds(data, question):
    spy = Spy()
    QUESTIONS[question](data.assign(tag=data["part"])).fit([spy], folds="part")
    assert {len(tags) for tags in spy.folds} == {1}
    assert spy.folds[:3] == [{0}, {1}, {2}]


def test_given_folds_follow_people_over_time_and_into_the_bootstrap():
    cohort = tp.scenarios.when_to_start().sample(400).sample(frac=1, random_state=0)
    cohort = cohort.assign(tag=cohort["id"] % 3, part=cohort["id"] % 3, row=range(len(cohort)))
    model = tp.longitudinal("Event(aids) ~ art | cd4 + tag", cohort, id="id", time="visit")
    for folds in "part", ms.PredefinedSplit(cohort["part"]):
        spy = Spy()
        model.fit([spy], folds=folds, estimators=["tmle"]).bootstrap(2, refit="all")
        assert {len(tags) for tags in spy.folds} == {1}
    with pytest.raises(tp.TmlepyError, match="split a person"):
        model.fit(["glm"], folds="row")


def test_a_splitter_is_seeded_and_given_the_clusters(data):
    model = tp.tmle("Y ~ A | W + K", data, cluster="family")
    splits = ms.GroupKFold(3, shuffle=True, random_state=5).split(data, groups=data["family"])
    for number, (_, test) in enumerate(splits):
        data.loc[test, "part"] = number
    options = {"estimators": ["tmle", "ctmle"], "seed": 5}
    ours = model.fit(["glm", "mean"], folds=ms.GroupKFold(3, shuffle=True), **options)
    model = tp.tmle("Y ~ A | W + K", data, cluster="family")
    assert_same(ours, model.fit(["glm", "mean"], folds="part", **options))
    nested = model.fit(["glm", "mean"], folds="part", nested=True)
    assert nested.params["ate"] == pytest.approx(ours.params["ate"], abs=0.05)


def test_ctmle_searches_on_the_given_folds(data):
    model = tp.tmle("Y ~ A | . - part", data[["Y", "A", "W", "K", "part"]])
    fits = [model.fit("glm", estimators=["ctmle"], folds="part", seed=seed) for seed in (0, 1)]
    pd.testing.assert_frame_equal(*(fit["ctmle"].path for fit in fits))


@pytest.mark.parametrize(
    ("covariates", "question", "options", "message"),
    [
        (".", {}, {"folds": "part"}, r"'\. - part'"),
        ("W", {"cluster": "family"}, {"folds": "part"}, "split a cluster"),
        ("W", {"cluster": "family"}, {"folds": ms.KFold(shuffle=True)}, "split a cluster"),
        ("W", {}, {"folds": ms.ShuffleSplit()}, "each row once"),
        ("W", {}, {"folds": ms.TimeSeriesSplit()}, "each row once"),
        ("W", {}, {"folds": ms.RepeatedKFold()}, "each row once"),
        ("W", {}, {"folds": ms.KFold(999)}, "failed on 200 rows"),
        ("W", {}, {"folds": ms.KFold}, "splitter"),
        ("W", {}, {"folds": ms.PredefinedSplit([0, 1])}, "each of the frame's 200 rows"),
        ("W", {}, {"folds": "part", "repeats": 2}, "leave out repeats"),
        ("W", {}, {"folds": "prat"}, "Did you mean 'part'"),
        ("W", {}, {"folds": "gaps"}, "missing"),
        ("W", {}, {"folds": "same"}, "one fold"),
        ("W", {}, {"folds": "arm"}, "Spread each arm"),
    ],
)
def test_unusable_folds_are_refused(data, covariates, question, options, message):
    if covariates != ".":
        data = data.assign(same=1, arm=data["A"], gaps=data["part"].where(data["K"] > 1))
    with pytest.raises(tp.TmlepyError, match=message):
        tp.tmle(f"Y ~ A | {covariates}", data, **question).fit(["glm"], **options)
