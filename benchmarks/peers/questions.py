"""The questions beyond the average effect, beside cleverly where it has the estimand."""

import numpy as np

import tmlepy as tp
from benchmarks.peers import peer_seconds
from benchmarks.studies import study
from benchmarks.tables import duration
from benchmarks.workloads import (
    TEXTBOOK,
    afresh,
    simulated,
)

SHARED = "treated", "subgroups", "attributable", "rules", "msm", "mediation"
NAMES = *SHARED, "instrument", "trial", "case-control", "two-phase"


def widened(n, p):
    data, rng = simulated(n, p), np.random.default_rng(1)
    return data.assign(V=rng.integers(2, size=n), Z=(rng.random(n) < 0.3 + 0.3 * data["A"]) * 1)


def question(name, data):
    covariates = " + ".join(
        ["V", *(column for column in data.columns.tolist() if column[0] == "W")]
    )
    formula = f"Y ~ A | {covariates}"
    return {
        "treated": lambda: tp.tmle(formula, data, population="treated"),
        "subgroups": lambda: tp.tmle(formula, data, by="V"),
        "attributable": lambda: tp.tmle(formula, data, attributable=True),
        "rules": lambda: tp.tmle(formula, data, regimes={"never": 0, "rule": "W0 > 0"}),
        "msm": lambda: tp.msm(f"Y ~ A * V | {covariates}", data, link="identity"),
        "mediation": lambda: tp.mediation(formula, data, mediator="Z"),
        "instrument": lambda: tp.iv(f"Y ~ Z | {covariates}", data, instrument="A"),
        "trial": lambda: tp.tmle(formula, data, design=tp.Randomized(strata="V")),
        "case-control": lambda: tp.tmle(formula, data, design=tp.CaseControl(0.05, case="Z")),
        "two-phase": lambda: tp.tmle(formula, data, design=tp.TwoPhase("Z", strata="V")),
    }[name]()


def cell(run, name, data, repeats):
    ours = afresh(lambda data: question(name, data).fit("glm", **TEXTBOOK).bse, data, repeats)
    if name not in SHARED or not run.python:
        return duration(ours)
    theirs = peer_seconds(run, ["cleverly"], data, name, repeats).item()
    return f"{duration(ours)} ({theirs / ours:.1f}x)"


@study("python")
def questions(run):
    """The other questions with GLMs, beside cleverly."""
    yield "Question", "1,000 x 5", "100,000 x 21"
    small, large = widened(1000, 4), widened(run.size(100_000, 1000), 20)
    for name in NAMES:
        yield name, cell(run, name, small, run.count(50)), cell(run, name, large, 1)
