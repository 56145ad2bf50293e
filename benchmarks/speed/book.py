"""Every table of the book that can be run, at its default number of replicates."""

import re
from functools import partial

import tmlepy as tp
from benchmarks.measure import apart, peak_megabytes, timed
from benchmarks.studies import note, study
from benchmarks.tables import duration


def measured(number, reps):
    table, spent = timed(partial(tp.book.table, number, reps=reps, n_jobs=1, progress=False))
    # Only the table's heading tells its default number of replicates.
    reps = re.search(r"([\d,]+) replicates", table.as_text())[1]
    return table.frame, reps, duration(spent), f"{peak_megabytes():,.0f} MB"


@study()
def book(run):
    """The book's tables: the cells that agree, time and memory."""
    yield "Table", "Replicates", "Cells that agree", "Time", "Memory", "Status"
    for number, status in tp.book.tables().query("runs")["status"].items():
        if run.quick and number not in ("7.1", "29.1"):
            continue
        frame, reps, *cost = apart(measured, number, run.count(None))
        agrees = frame["agrees"].dropna().astype(bool)
        yield number, reps, f"{agrees.sum()} of {len(agrees)}", *cost, status
        if not agrees.all():
            note(frame.loc[agrees.index[~agrees]].drop(columns="agrees").to_string())
