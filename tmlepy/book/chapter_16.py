"""Table 16.1: the super learner of the hazard of death from lung cancer."""

from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator

from tmlepy.book.recipe import Recipe, Run
from tmlepy.datasets import load
from tmlepy.learners import Forest
from tmlepy.questions.super_learner.question import super_learner
from tmlepy.simulation.drawing import Scenario

COVARIATES = ["age", "sex", "ph_ecog", "ph_karno", "pat_karno"]
MAIN = " + ".join(COVARIATES)


def _smooth(df: int) -> str:
    return "sex + ph_ecog + " + " + ".join(
        f"ns({name}, {df})" for name in ("age", "ph_karno", "pat_karno")
    )


LIBRARY = {
    "glm": f"~ {MAIN} + t",
    **{f"glm_time_df{df}": f"~ {MAIN} + ns(t, {df})" for df in range(1, 6)},
    "glm_time_indicator": f"~ {MAIN} + C(t)",
    "glm_two_way_time_df5": f"~ ({MAIN})^2 + ns(t, 5)",
    **{f"gam_time_df{df}": f"~ {_smooth(2)} + ns(t, {df})" for df in range(2, 6)},
    **{f"gam_df{df}": f"~ {_smooth(df)} + ns(t, {df})" for df in range(2, 6)},
    **{f"gam_only_time_df{df}": f"~ ns(t, {df})" for df in range(3, 6)},
}


def _shuffled(n: int, rng: Generator) -> pd.DataFrame:
    """The same patients in another order, and so in other folds."""
    return load("lung").dropna(subset=COVARIATES).sample(n, random_state=rng)


def _risks(folds: int, data: pd.DataFrame) -> dict[str, float]:
    grid = np.quantile(data.query("status == 2")["time"], np.linspace(0, 1, 30))
    model = super_learner(f"Surv(time, status) ~ {MAIN}", data, times=grid[-1], grid=grid)
    fit = partial(model.fit, folds=folds)
    table = fit(LIBRARY).summary_frame().rename({"super learner": "super_learner"})
    table.loc["discrete_super_learner"] = fit(LIBRARY, method="discrete").summary_frame().iloc[-1]
    table.loc["random_forest"] = fit(Forest()).summary_frame().iloc[-1]
    return {
        f"lung_n223 {learner} {metric}": value
        for metric, column in {"cv_risk": "cv_risk", "cv_risk_se": "std_err"}.items()
        for learner, value in table[column].items()
    }


def _runs(reps: int) -> list[Run]:
    return [Run(Scenario(_shuffled), partial(_risks, 10 if reps > 2 else 2), 223)]


TABLES = {
    "16.1": Recipe(
        "Cross-validated risks of hazards of death from lung cancer",
        "about 0.005 above the printed risks; R's learners have stand-ins or are left out",
        1,
        _runs,
        r".*",
        "The 223 complete patients, in periods that end at 30 quantiles of the death times. The "
        "squared error is summed for each patient. A replicate is a new draw of 10 folds, or of 2 "
        "in a trial run of two replicates. Natural splines, fitted with the other terms, stand in "
        "for gam and for the second stage in time. xgboost's forest stands in for R's, outside "
        "the ensemble. The smoothed forests, polyclass, DSA, nnet and the Weibull model have no "
        "stand-in and are left out.",
        "The book drops the period in which a patient is censored; we keep it if half of its "
        "deaths came before. The printed nnet row is the risk of predicting zero throughout.",
        usual_reps=20,
        incomplete=True,
    )
}
