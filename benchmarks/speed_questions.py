"""CPU time of the other questions: beside cleverly with GLMs, and beside their own learners.

python benchmarks/speed_questions.py --python CLEVERLY_ENVIRONMENT/bin/python
"""

import speed  # First, since it limits the threads.  # isort: skip

import argparse
import tempfile
import warnings
from pathlib import Path

import numpy as np

import tmlepy as tp


def simulated(n, p):
    data, rng = speed.simulated(n, p), np.random.default_rng(1)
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


NAMES = ["treated", "subgroups", "attributable", "rules", "msm", "mediation", "instrument"]
NAMES += ["trial", "case-control", "two-phase"]


def beside_cleverly(python, data, repeats):
    theirs = {}
    if python:
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(file := Path(folder) / "data.csv", index=False)
            theirs = speed.last_json(
                python, Path(__file__).with_name("time_cleverly.py"), file, repeats
            )
    for name in NAMES:

        def work(name=name):
            return question(name, data).fit("glm", estimators=["tmle"], variance="ic").bse

        ours = speed.seconds(work, repeats)
        yield f"{1000 * ours:.3g} ms" + (f" ({theirs[name] / ours:.1f}x)" if name in theirs else "")


def over_learners(data):
    for name in NAMES:
        analysis = question(name, data).fit(progress=False)._analysis
        whole = speed.seconds(
            lambda name=name: question(name, data).fit(progress=False).summary_frame(), 3
        )
        yield f"{whole / speed.seconds(analysis.learn, 3):.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python")
    python = parser.parse_args().python
    warnings.simplefilter("ignore", tp.TmlepyWarning)
    small, large = simulated(1000, 4), simulated(100_000, 20)
    columns = (
        beside_cleverly(python, small, 50),
        beside_cleverly(python, large, 1),
        over_learners(small),
    )
    print(
        "| Question | 1,000 x 5 | 100,000 x 21 | Whole fit over its learners |\n|---|--:|--:|--:|"
    )
    for row in zip(NAMES, *columns, strict=True):
        print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
