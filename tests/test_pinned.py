"""Every question's estimates, errors and limits stay where they are, unless a change means it.

They prove nothing right: the other tests and `benchmarks/coverage` do that. After a change that
should move them, run this file as a script to store them anew.
"""

import functools
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from test_pairings import QUESTIONS, cohort

import tmlepy as tp

FILE = Path(__file__).with_name("pinned.json")
LEARNERS = {"glm": "glm", "learned": ["glm", "mean"]}
OPTIONS = {
    "plain": lambda d: (d, {}),
    "weights": lambda d: (d, {"weights": "times"}),
    "cluster": lambda d: (d.assign(site=d["person"] % 12), {"cluster": "site"}),
    "missing": lambda d: (d.assign(Y=d["Y"].mask(d["person"] % 7 == 0)), {}),
    "randomized": lambda d: (d, {"design": tp.Randomized(strata="A2")}),
    "case-control": lambda d: (d, {"design": tp.CaseControl(0.2, case="Y")}),
}
# The rest are built on these, and are pinned once each.
IN_FULL = [*QUESTIONS][: [*QUESTIONS].index("longitudinal") + 1]
CASES = [
    f"{question} {option} {rows} {learners}"
    for question in QUESTIONS
    for option in OPTIONS
    for rows in (60, 800)
    for learners in LEARNERS
    if question != "prediction"
    and (question in IN_FULL or (option, rows, learners) == ("cluster", 800, "glm"))
]


def figures(case):
    """Of the first and the last parameter, by every estimator; None if the case is refused."""
    question, option, rows, learners = case.split()
    data, options = OPTIONS[option](cohort(int(rows)))
    try:
        frame = QUESTIONS[question](data, **options).fit(LEARNERS[learners]).summary_frame()
    except tp.TmlepyError:
        return None
    if isinstance(frame.index, pd.MultiIndex):
        frame = frame.loc[[frame.index[0][0], frame.index[-1][0]]]
    return frame[["estimate", "std_err", "ci_lower", "ci_upper"]].to_numpy(float).ravel()


@functools.cache
def pinned():
    return json.loads(FILE.read_text())


@pytest.mark.parametrize("case", CASES)
def test_pinned(case):
    found, expected = figures(case), pinned()[case]
    assert (found is None) == (expected is None)
    if found is not None:
        # Solvers stop a little short of their roots, and where depends on the processor.
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-8)


if __name__ == "__main__":
    warnings.simplefilter("ignore", tp.TmlepyWarning)
    stored = {case: figures(case) for case in CASES}
    lines = (
        f'"{case}": {json.dumps(None if one is None else [float(f"{v:.9g}") for v in one])}'
        for case, one in stored.items()
    )
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
