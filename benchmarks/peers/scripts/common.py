"""What the Python peers' scripts share. Each runs in its peer's environment, as

    python -m benchmarks.peers.scripts.time_PEER DATA.csv REPEATS TASK

and prints the CPU seconds of the fit alone. The file has Y, A and covariates W0, W1, ...
The task "glm" is main-terms regressions, and "matched" our super learner's four candidates.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from sklearn import dummy, ensemble, linear_model, model_selection, pipeline, preprocessing
from xgboost import XGBClassifier, XGBRegressor

from benchmarks.measure import seconds

warnings.simplefilter("ignore")
data, repeats, task = pd.read_csv(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
covariates = [name for name in data if name[0] in "VW"]
FOLDS = 10
TREES = {"n_estimators": 100, "max_depth": 3, "learning_rate": 0.1, "n_jobs": 1}


def report(*ways):
    """A peer gets the fastest of the ways to do its task."""
    print(min(seconds(way, repeats) for way in ways))


def is_binary(column):
    return data[column].nunique() == 2


def candidates(binary):
    """With scikit-learn's fastest solvers."""
    if binary:
        mean, trees = dummy.DummyClassifier(), XGBClassifier(**TREES)
        # cleverly fails on a model whose C is unset.
        glm = linear_model.LogisticRegression(C=np.inf, solver="newton-cholesky")
        path = {"alphas": np.geomspace(1000, 0.1, 10), "l1_ratios": [1.0], "cv": FOLDS}
        lasso = linear_model.LogisticRegressionCV(
            **path, solver="newton-cd-gram", scoring="neg_log_loss"
        )
    else:
        mean, trees = dummy.DummyRegressor(), XGBRegressor(**TREES)
        glm, lasso = linear_model.LinearRegression(), linear_model.LassoCV(cv=FOLDS)
    lasso = pipeline.make_pipeline(preprocessing.StandardScaler(), lasso)
    return {"mean": mean, "glm": glm, "lasso": lasso, "trees": trees}


def stacked(library, binary):
    """For a peer that has no super learner of its own."""
    folds = model_selection.KFold(FOLDS, shuffle=True, random_state=1)
    if binary:
        return ensemble.StackingClassifier(
            [*library.items()], linear_model.LogisticRegression(), cv=folds
        )
    blend = linear_model.LinearRegression(fit_intercept=False, positive=True)
    return ensemble.StackingRegressor([*library.items()], blend, cv=folds)


def model_of(column, combine=stacked):
    library = candidates(binary := is_binary(column))
    return combine(library, binary) if task == "matched" else library["glm"]
