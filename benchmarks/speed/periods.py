"""Survival and treatments over time, at the largest sizes."""

from functools import partial

import numpy as np
import pandas as pd

import tmlepy as tp
from benchmarks.measure import apart, peak_megabytes, seconds
from benchmarks.studies import study
from benchmarks.tables import duration
from benchmarks.workloads import (
    TEXTBOOK,
    followed,
    longitudinal,
    survival,
    treated,
)


def cost(work, draw, options):
    spent = seconds(partial(work, draw(), **options))
    return f"{duration(spent)}, {peak_megabytes():,.0f} MB"


def kaplan_meier(rows):
    rng = np.random.default_rng(0)
    event, lost = rng.exponential([[1], [2]], (2, rows))
    data = pd.DataFrame({"t": np.minimum(event, lost), "s": event < lost, "A": np.arange(rows) % 2})

    def work(data):
        tp.survival("Surv(t, s) ~ A | 1", data, times=1).fit().plot().figure.canvas.draw()

    work(data[:100])  # Imports are not timed.
    return duration(seconds(partial(work, data))), f"{peak_megabytes():,.0f}"


@study()
def unadjusted(run):
    """Kaplan-Meier curves of continuous times, with their bands and their plot."""
    yield "Rows", "Time", "Memory, MB"
    for rows in map(run.size, (2_000, 20_000, 200_000)):
        yield rows, *apart(kaplan_meier, rows)


@study()
def largest_periods(run):
    """Survival and treatments over time, at the largest sizes."""
    yield "Work", "TMLE, textbook", "All estimators, calibrated"
    n, m = run.size(100_000, 2000), run.size(50_000, 2000)
    works = {
        f"Survival, {n:,} x 20, 50 periods": (survival, partial(followed, n, 20, 50)),
        f"Longitudinal, {m:,} people, 17 periods": (longitudinal, partial(treated, m, 17)),
    }
    for name, work in works.items():
        yield name, *(apart(cost, *work, options) for options in (TEXTBOOK, {}))
