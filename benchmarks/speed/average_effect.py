"""The average effect: two jobs, the import, and the largest sizes."""

import subprocess
import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from benchmarks.measure import apart, peak_megabytes, seconds
from benchmarks.studies import study
from benchmarks.tables import duration
from benchmarks.workloads import (
    COMPARISON,
    clinical,
    comparison,
    four_estimators,
    one_estimator,
    question,
    rhc,
    simulated,
    warm_up,
)


def import_seconds(modules):
    code = f"import time; t = time.process_time(); import {modules}; print(time.process_time() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


@study()
def overheads(run):
    """Two jobs beside one, and the import."""
    yield COMPARISON
    model = question(rhc(run))
    fits = (partial(model.fit, n_jobs=n, progress=False) for n in (1, 2))
    one, two = (seconds(fit, 3, time.perf_counter) for fit in fits)
    yield comparison("RHC, defaults with `n_jobs=2`, by the clock", two, "one thread", one)
    others = "pandas, formulaic"
    pairs = [(import_seconds("tmlepy"), import_seconds(others)) for _ in range(run.count(9))]
    ours, theirs = np.median(pairs, axis=0)
    yield comparison("`import tmlepy`", ours, f"`import {others}`", theirs)


@study("acic")
def default_learners(run):
    """The default fit on every tenth set of ACIC 2016, and with ten times the columns."""
    yield "Work", "Time", "Growth"

    def spent(formula, data):
        return seconds(lambda: tp.tmle(formula, data).fit(progress=False).summary_frame())

    warm_up()
    if run.acic:
        x = pd.read_csv(run.acic.with_name("x.csv.gz"))
        sets = [*pd.read_csv(run.acic).groupby("setting")][:: 77 if run.quick else 10]
        times = [spent("y ~ z | .", x.assign(z=s["z"].array, y=s["y"].array)) for _, s in sets]
        yield "ACIC 2016, 4,802 x 58: the mean", duration(np.mean(times)), ""
        yield "The slowest", duration(max(times)), ""
    for rows, columns in (500, 10), (5000, 8), (2000, 30):
        rows, columns = run.size(rows), run.size(columns, 3)
        narrow, wide = (spent("Y ~ A | .", clinical(rows, k * columns)) for k in (1, 10))
        work = f"{rows:,} rows, {columns} and {10 * columns} columns"
        yield work, f"{duration(narrow)} and {duration(wide)}", f"{wide / narrow:.1f}"


def peak(work, rows):
    work(simulated(rows, 20))
    return peak_megabytes()


@study()
def memory(run):
    """The process's peak memory at a million rows."""
    yield "Work", "GLM TMLE", "All four, calibrated"
    rows = run.size(1_000_000)
    peaks = (apart(peak, work, rows) for work in (one_estimator, four_estimators))
    yield f"{rows:,} x 20", *map("{:,.0f} MB".format, peaks)


def cost(learners, rows):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(20, rows)).T, copy=False).add_prefix("W")
    data["A"] = rng.binomial(1, expit(data["W0"] / 2))
    data["Y"] = rng.binomial(1, expit(data["W0"] + data["A"]))
    before = peak_megabytes()
    spent = seconds(
        lambda: tp.tmle("Y ~ A | .", data).fit(learners).summary(), 1, time.perf_counter
    )
    added, size = (peak_megabytes() - before) * 1024**2, data.memory_usage().sum()
    return duration(spent), f"{added / 1e9:.1f} GB, {added / size:.1f} times the frame"


@study()
def largest(run):
    """Ten million rows with GLMs, and a million with learners; needs 8 GB."""
    yield "Work", "Time", "Memory added"
    for name, learners, rows in (
        ("GLMs", "glm", 10_000_000),
        ("Default learners", None, 1_000_000),
    ):
        yield f"{name}, {run.size(rows):,} x 20", *apart(cost, learners, run.size(rows))
