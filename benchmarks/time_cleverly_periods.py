"""Time cleverly's TMLE of a survival time or of a treatment over time. Run in its environment.

python time_cleverly_periods.py DATA.csv REPEATS glm|trees|both

The trees are the faster of scikit-learn's and xgboost's, so that environment needs xgboost.
For a super learner of both, the folds within each fold are as few as can be.
"""

import json
import statistics
import sys
import time
import warnings

import cleverly
import pandas as pd
from cleverly.learners import GLM, SuperLearner
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from xgboost import XGBClassifier, XGBRegressor

warnings.simplefilter("ignore")
data, repeats = pd.read_csv(sys.argv[1]), int(sys.argv[2])
baseline, regimens = [*data.filter(regex=r"^W")], {"never": 0, "always": 1}
if "time" in data:
    last = int(data["time"].max())
    design = cleverly.TimeToEvent(time="time", event="status", treatment="A", baseline=baseline)
    estimand = cleverly.RegimeContrast(regimens, horizons=[last // 2, last])
else:
    treatments = [*data.filter(regex=r"^A")]
    later = [[*data.filter(regex=rf"^L\d_{name[1:]}$")] for name in treatments]
    design = cleverly.LongitudinalTreatment(
        outcome="Y", treatment=treatments, baseline=baseline, time_varying=later
    )
    estimand = cleverly.RegimeContrast(regimens)


def seconds(classifier, regressor, **method):
    start = time.process_time()
    models = dict.fromkeys(
        ["outcome_learner", "treatment_learner", "censoring_learner"], classifier
    )
    cleverly.CausalStudy(data, design=design).estimate(
        estimand, random_state=1, simultaneous=False, pseudo_learner=regressor, **models, **method
    )
    return time.process_time() - start


if sys.argv[3] == "glm":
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
if sys.argv[3] == "both":
    ways = [[SuperLearner([GLM(), trees], n_folds=2) for trees in pair] for pair in ways]
times = ([seconds(*learners, **method) for _ in range(repeats)] for learners in ways)
print(json.dumps(min(map(statistics.median, times))))
