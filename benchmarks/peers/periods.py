"""Survival and treatments over time, beside cleverly and R's lmtp."""

from functools import partial

import tmlepy as tp
from benchmarks.peers import peer_seconds
from benchmarks.studies import study
from benchmarks.tables import duration
from benchmarks.workloads import (
    TEXTBOOK,
    afresh,
    followed,
    longitudinal,
    survival,
    treated,
)

TREES = tp.learners.XGBoost(n_estimators=100)
LEARNERS = {"glm": "glm", "trees": TREES, "both": ["glm", TREES]}


@study("python", "rscript")
def periods(run):
    """Survival, and treatments over time."""
    yield "Work", "Models", "tmlepy", "cleverly", "lmtp", "Ratio", "tmlepy, all estimators"
    small = {
        "Survival, 1,000 x 5, 10 periods": (survival, followed(1000, 5, 10)),
        "Longitudinal, 1,000 people, 4 periods": (longitudinal, treated(1000, 4)),
    }
    big = {
        "Survival, 10,000 x 20, 30 periods": (survival, followed(10_000, 20, 30)),
        "Longitudinal, 20,000 people, 10 periods": (longitudinal, treated(20_000, 10)),
    }
    rounds = ("glm", small, 9), ("glm", big, 1), ("trees", small, 1), ("both", small, 1)
    for kind, works, repeats in rounds[: 1 if run.quick else None]:
        for name, (work, data) in works.items():
            theirs = peer_seconds(
                run, ["cleverly_periods", "lmtp"], data, kind, run.size(repeats, 1)
            )
            fit = partial(work, learners=LEARNERS[kind], progress=False)
            fit(data)  # Imports are not timed.
            ours, whole = (afresh(partial(fit, **more), data, repeats) for more in (TEXTBOOK, {}))
            ratio = f"{theirs.min() / ours:.1f}" if theirs.count() else ""
            yield name, kind, *map(duration, (ours, *theirs)), ratio, duration(whole)
