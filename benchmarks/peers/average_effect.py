"""The average effect, beside the fastest Python peer and R's tmle."""

from functools import partial

import tmlepy as tp
from benchmarks.measure import seconds
from benchmarks.peers import peer_seconds
from benchmarks.studies import study
from benchmarks.workloads import (
    COMPARISON,
    afresh,
    clinical,
    comparison,
    four_estimators,
    one_estimator,
    question,
    rhc,
    warm_up,
)

PEERS = ["cleverly", "zepid", "doubleml", "causalestimate"]
MATCHED = ["mean", "glm", "lasso", tp.learners.XGBoost(n_estimators=100)]


def fastest(run, data, task, repeats=1):
    times = peer_seconds(run, PEERS, data, task, repeats).sort_values()
    return times.index[0], times.iloc[0]


def glms(run, label, data, repeats):
    peer = fastest(run, data, "glm", repeats)
    for name, work in (("GLM TMLE", one_estimator), ("All four, calibrated", four_estimators)):
        yield comparison(f"{name}, {label}", afresh(work, data, repeats), *peer)
    return peer


@study("python", "zepid")
def average_effect(run):
    """The average effect with GLMs."""
    yield COMPARISON
    warm_up()
    small, repeats = clinical(1500, 6), run.count(200)
    name, single = yield from glms(run, "1,500 x 6", small, repeats)
    res = question(small).fit("glm")
    ours = seconds(partial(res.bootstrap, run.size(1000, 20), progress=False), 3)
    yield comparison(
        "1,000 bootstrap refits of all four", ours, f"250 fits in {name}", 250 * single
    )
    name, single = fastest(run, tp.scenarios.bounded_outcome(2).sample(1000), "glm", repeats)
    ours = seconds(partial(tp.book.table, "7.1", reps=run.count(None), progress=False))
    yield comparison("Table 7.1", ours, f"8,000 fits in {name}", 8000 * single)
    yield from glms(run, "RHC, 5,735 x 62", rhc(run), run.count(20))
    yield from glms(run, "20,000 x 12", clinical(run.size(20_000), 12), run.count(20))
    yield from glms(run, "700,000 x 25", clinical(run.size(700_000), 25), 2)


@study("python", "zepid", "rscript")
def super_learners(run):
    """The average effect with the same super learners."""
    yield COMPARISON
    data = rhc(run)
    warm_up()
    ours = afresh(lambda data: question(data).fit(MATCHED, folds=10, progress=False), data, 3)
    yield comparison("RHC, 10-fold super learners", ours, *fastest(run, data, "matched"))
    yield comparison(
        "The same", ours, "R tmle", peer_seconds(run, ["tmle"], data, "matched").item()
    )


@study("rscript")
def defaults(run):
    """The average effect with our defaults, and with those of R's tmle."""
    yield COMPARISON
    data = rhc(run)
    warm_up()
    ours = afresh(lambda data: question(data).fit(progress=False), data)
    theirs = peer_seconds(run, ["tmle"], data, "default").item()
    yield comparison("RHC, each package's defaults", ours, "R tmle", theirs)
