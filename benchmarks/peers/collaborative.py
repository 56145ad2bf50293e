"""The collaborative TMLE: beside cleverly's, and beside a default fit on RHC."""

from functools import partial

import tmlepy as tp
from benchmarks.measure import seconds
from benchmarks.peers import peer_seconds
from benchmarks.studies import study
from benchmarks.workloads import (
    COMPARISON,
    afresh,
    comparison,
    question,
    simulated,
)


@study("python")
def collaborative(run):
    """The collaborative TMLE's search."""
    yield COMPARISON
    data = simulated(run.size(1000), run.size(10, 3))
    ours = afresh(
        lambda data: tp.tmle("Y ~ A | .", data).fit("glm", estimators="ctmle").bse, data, 3
    )
    theirs = peer_seconds(run, ["cleverly"], data, "collaborative").item()
    yield comparison("Greedy C-TMLE, 1,000 x 10", ours, "cleverly", theirs)
    model = (
        question(data) if run.quick else tp.tmle("los ~ rhc | . - death", tp.datasets.load("rhc"))
    )
    search = seconds(lambda: model.fit("glm", estimators="ctmle").bse)
    default = seconds(partial(model.fit, progress=False))
    yield comparison("Automatic C-TMLE with GLMs, RHC", search, "our default fit", default)
