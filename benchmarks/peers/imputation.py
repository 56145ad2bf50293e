"""Multiple imputation beside R's mice."""

from functools import partial

import numpy as np

import tmlepy as tp
from benchmarks.coverage.cohorts import holed
from benchmarks.measure import seconds
from benchmarks.peers import peer_seconds
from benchmarks.studies import study
from benchmarks.tables import duration

NHEFS = "sex + race + age + C(education) + smokeyrs + wt71 + income + cholesterol"


def fit(formula, data, **options):
    return tp.tmle(formula, data, **options).fit("glm", progress=False)


@study("rscript")
def imputation(run):
    """The time to impute is that of the whole analysis, less that on sets that are given."""
    small = holed(200, np.random.default_rng(0))
    small.loc[::6, "W2"] = np.nan
    nhefs = tp.datasets.load("nhefs").dropna(subset="wt82_71")
    columns = ["wt82_71", "qsmk", *NHEFS.replace("C(education)", "education").split(" + ")]
    works = {
        "200 x 4": ("Y ~ A | W1 + W2", small, "W2"),
        "NHEFS, 1,566 x 10": (f"wt82_71 ~ qsmk | {NHEFS}", nhefs[columns], "education"),
    }
    yield "Work", "Imputing", "With 20 fits of all four estimators", "mice, imputing", "Ratio"
    for name, (formula, data, factors) in works.items():
        whole = partial(fit, formula, data, missing="impute")
        filled = whole().imputed
        sets = [data.fillna({key: one[k] for key, one in filled.items()}) for k in range(1, 21)]
        repeats = run.count(7)
        total = seconds(whole, repeats)
        own = max(total - seconds(partial(fit, formula, tp.Imputed(sets)), repeats), 1e-3)
        mice = peer_seconds(run, ["mice"], data, factors, 3)["mice"]
        yield name, duration(own), duration(total), duration(mice), f"{mice / own:.0f}"
