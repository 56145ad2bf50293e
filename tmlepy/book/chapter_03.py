"""Table 3.2: the super learner and its candidates on four curves."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.book.recipe import Recipe, Run
from tmlepy.lazy import load
from tmlepy.learners import GAM, Forest, XGBoost
from tmlepy.questions.super_learner.question import super_learner
from tmlepy.simulation.drawing import Scenario
from tmlepy.simulation.scenarios import regression_curve

ROWS, TEST_ROWS = 100, 10_000


@dataclass
class Loess:
    """Local quadratic regression on one covariate, interpolated from a grid."""

    span: float

    def fit(self, x: Floats, y: Floats) -> Self:
        self.grid = np.linspace(x.min(), x.max(), 200)
        gaps = x[:, 0] - self.grid[:, None]
        reach = np.quantile(np.abs(gaps), self.span, axis=1, keepdims=True)
        roots = np.maximum(1 - np.abs(gaps / reach) ** 3, 0) ** 1.5
        design = np.stack([roots, roots * gaps, roots * gaps**2], axis=1)
        normal = design @ design.transpose(0, 2, 1) + 1e-12 * np.eye(3)
        self.curve = np.linalg.solve(normal, design @ (roots * y)[..., None])[:, 0, 0]
        return self

    def predict(self, x: Floats) -> Floats:
        return np.interp(x[:, 0], self.grid, self.curve)


def _bagging(complexity: float, leaf: int = 4) -> XGBoost:
    """A hundred trees whose splits must explain that share of the sum of squares."""
    trees = {"num_parallel_tree": 100, "subsample": 0.632, "reg_lambda": 0}
    return XGBoost(
        n_estimators=1,
        learning_rate=1,
        max_depth=12,
        min_child_weight=leaf,
        max_bin=128,
        params={**trees, "gamma": complexity * 0.632 * ROWS},
    )


def _library() -> dict[str, Any]:
    network = partial(
        load("sklearn.neural_network").MLPRegressor,
        activation="logistic",
        solver="lbfgs",
        max_iter=100,
    )
    return {
        "glm": "glm",
        "interaction": "~ X + I(X^2)",
        "random_forest": Forest(min_samples_leaf=1),
        "bagging_0_01": _bagging(0.01),
        "bagging_0_1": _bagging(0.1),
        "bagging_0_0": _bagging(0),
        "bagging_ms5": _bagging(0.01, leaf=1),
        **{f"gam_{df}": f"~ ns(X, {df})" for df in (2, 3, 4)},
        "gbm": XGBoost(max_depth=2, min_child_weight=10),
        **{f"nnet_{size}": network(hidden_layer_sizes=(size,)) for size in (2, 3, 4, 5)},
        "polymars": GAM(n_splines=20),
        "bart": XGBoost(
            n_estimators=100, max_depth=2, min_child_weight=1, params={"subsample": 0.5}
        ),
        **{f"loess_0_{span}": Loess(float(f"0.{span}")) for span in ("75", "50", "25", "1")},
    }


def _r_squared(label: str, scenario: Scenario, data: pd.DataFrame) -> dict[str, float]:
    with warnings.catch_warnings(action="ignore"):  # The networks stop at 100 steps, as R's do.
        fit = super_learner("Y ~ X", data).fit(_library(), folds=10, nested=False)
    test = scenario.sample(TEST_ROWS, seed=int(pd.util.hash_pandas_object(data).iloc[0]))
    each = fit.predict_each(test)
    predictions = each.assign(
        super_learner=each @ fit.weights[each.columns],
        discrete_super_learner=each[fit.learners["cv_risk"].idxmin()],
    )
    explained = 1 - predictions.sub(test["Y"], axis=0).pow(2).mean() / test["Y"].var(ddof=0)
    return {f"{label} {learner}": value for learner, value in explained.items()}


def _runs(reps: int) -> list[Run]:
    scenarios = {f"sim{number}": regression_curve(number) for number in (1, 2, 3, 4)}
    return [Run(one, partial(_r_squared, label, one), ROWS) for label, one in scenarios.items()]


TABLES = {
    "3.2": Recipe(
        "R-squared of the super learner and its candidates",
        "partly: R's learners have stand-ins",
        100,
        _runs,
        r"(?P<column>.*)",
        "Samples of 100 rows, 10 folds, and 10,000 new rows for each R-squared. Stand-ins: "
        "xgboost's trees for the forest, bagging, gbm and bart; natural splines for gam; "
        "scikit-learn's networks for nnet; a penalized spline for polymars; our own loess.",
        "The book's 'SE' is the standard deviation over samples. Only glm and interaction are "
        "the book's own learners, so other rows need not agree. In simulation 2 the printed "
        "figures are about 0.03 too low even for least squares, for no known reason.",
    )
}
