"""Time cleverly's TMLE of a survival time or of a treatment over time.

The task is glm, trees or both. The trees are the faster of scikit-learn's and xgboost's.
For a super learner of both, the folds within each fold are as few as can be.
"""

from functools import partial

import cleverly
from cleverly.learners import GLM, SuperLearner
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from xgboost import XGBClassifier, XGBRegressor

from benchmarks.peers.scripts.common import covariates, data, report, task

regimens = {"never": 0, "always": 1}
if "time" in data:
    last = int(data["time"].max())
    design = cleverly.TimeToEvent(time="time", event="status", treatment="A", baseline=covariates)
    estimand = cleverly.RegimeContrast(regimens, horizons=[last // 2, last])
else:
    treatments = [*data.filter(regex=r"^A")]
    later = [[*data.filter(regex=rf"^L\d_{name[1:]}$")] for name in treatments]
    design = cleverly.LongitudinalTreatment(
        outcome="Y", treatment=treatments, baseline=covariates, time_varying=later
    )
    estimand = cleverly.RegimeContrast(regimens)


def work(classifier, regressor):
    models = dict.fromkeys(
        ["outcome_learner", "treatment_learner", "censoring_learner"], classifier
    )
    cleverly.CausalStudy(data, design=design).estimate(
        estimand, random_state=1, simultaneous=False, pseudo_learner=regressor, **models, **method
    )


if task == "glm":
    ways, method = [(GLM(), GLM())], {"cross_fit": False}
else:
    shared = {"max_depth": 3, "learning_rate": 0.1}
    own = {"max_iter": 100, "max_bins": 64, "early_stopping": False, **shared}
    native = {"n_estimators": 100, "max_bin": 64, "min_child_weight": 5, "n_jobs": 1, **shared}
    ways = [
        (HistGradientBoostingClassifier(**own), HistGradientBoostingRegressor(**own)),
        (XGBClassifier(**native), XGBRegressor(**native)),
    ]
    method = {"n_folds": 5}
if task == "both":
    ways = [[SuperLearner([GLM(), trees], n_folds=2) for trees in pair] for pair in ways]
report(*(partial(work, *learners) for learners in ways))
