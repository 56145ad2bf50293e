"""Survival and treatments over time, at the largest sizes."""

from functools import partial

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
