"""Changes to a dose beside R's lmtp, and the dose-response curve."""

from functools import partial

import numpy as np

import tmlepy as tp
from benchmarks.coverage.doses import once, periods
from benchmarks.measure import apart, peak_megabytes, seconds, timed
from benchmarks.peers import peer_seconds
from benchmarks.studies import study
from benchmarks.tables import duration

# lmtp's are a mean, a GLM, MARS and a forest. Pairs is the nearest to MARS.
LEARNERS = ["mean", "glm", "pairs", "forest"]


def shift(data, learners):
    if "A" in data:
        model = tp.tmle("Y ~ A | W1 + W2 + W3", data, regimes={"more": "A + 0.5"})
    else:
        regimes = {"more": [f"A{t} + 0.5" for t in range(3)]}
        model = tp.longitudinal("Y ~ A0 + A1 + A2 | W + L0 | L1 | L2", data, regimes=regimes)
    return model.fit(learners, progress=False).summary_frame()


@study("rscript")
def shifts(run):
    """All four estimators, for a shift and for no change, against lmtp's one TMLE."""
    rng = np.random.default_rng(0)
    point, long = once(600, rng), periods(700, rng).query("t < 3")
    wide = long.pivot(index=["id", "W", "Y"], columns="t", values=["L", "A"])
    wide = wide.set_axis([f"{name}{t}" for name, t in wide], axis=1).reset_index(["W", "Y"])
    yield "Work", "Models", "tmlepy", "lmtp", "Ratio"
    for name, data, task, learners, repeats in (
        ("600 rows", point, "glm", "glm", 7),
        ("700 people, 3 periods", wide, "glm", "glm", 5),
        ("600 rows", point, "learners", LEARNERS, 1),
        ("600 rows", point, "learners", None, 1),
    ):
        shift(data, learners)  # Imports are not timed.
        ours = seconds(partial(shift, data, learners), run.count(repeats + 2))
        theirs = peer_seconds(run, ["lmtp_shift"], data, task, min(repeats, 3))["lmtp_shift"]
        models = "GLMs" if task == "glm" else "four learners" if learners else "our default"
        yield name, models, duration(ours), duration(theirs), f"{theirs / ours:.0f}"


def curve(rows, learners):
    def work(data):
        return tp.dose_response("Y ~ A | W1 + W2 + W3", data).fit(learners, progress=False).curves()

    rng = np.random.default_rng(0)
    work(once(300, rng))
    return timed(partial(work, once(rows, rng)))[1], peak_megabytes()


@study()
def dose_curve(run):
    """The whole curve with its band. Memory is the process's peak."""
    yield "Rows", "Models", "Time", "Memory, MB"
    for rows in (600, 10_000, 100_000):
        for learners in ("glm", None):
            time, memory = apart(curve, run.size(rows), learners)
            yield rows, "GLMs" if learners else "our default", duration(time), f"{memory:,.0f}"
