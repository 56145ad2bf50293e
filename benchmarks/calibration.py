"""Coverage of 95% intervals under default settings, beside the textbook interval.

    python benchmarks/calibration.py glm --reps 4000
    python benchmarks/calibration.py learners --reps 500

Prints a Markdown table. `--only Book` keeps the scenarios whose names contain that text.
"""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np
from calibration_scenarios import DESIGNS, scenario

import tmlepy as tp
from tmlepy.results.results import Results

COLUMNS = ["Textbook", "Default", "RMSE", "mean[0]", "mean[1]", "RR", "OR", "A-IPTW", "IPTW"]


def analyse(design, models, data):
    model = tp.tmle(f"Y ~ A | {design.covariates}", data, **design.question)
    if models == "learners":
        default = model.fit(treatment_model=None if isinstance(design.g, str) else design.g)
    else:
        glms = {"treatment_model": design.g, "censoring_model": design.censoring}
        default = model.fit(outcome_model=design.q, **glms)
    # The textbook interval from the same fits, which spares running the learners twice.
    textbook = replace(default["tmle"]._analysis, variance="ic")
    answers = {
        "default": default,
        "textbook": Results(default._question, textbook, default._splits),
    }
    if models == "glm" and design.wrong_q:
        answers["wrong"] = model.fit(outcome_model=design.wrong_q, estimators=["tmle"], **glms)
    return answers


def cells(frame, models):
    def coverage(analysis, parameter, estimator):
        value = frame["coverage"].get((analysis, parameter, estimator), np.nan)
        return "" if np.isnan(value) else f"{100 * value:.1f}"

    others = ("mean[0]", "mean[1]", "risk_ratio", "odds_ratio")
    yield coverage("textbook", "ate", "tmle")
    yield coverage("default", "ate", "tmle")
    yield f"{np.sqrt(frame.loc[('default', 'ate', 'tmle'), 'mse']):.3g}"
    yield from (coverage("default", parameter, "tmle") for parameter in others)
    yield from (coverage("default", "ate", estimator) for estimator in ("aiptw", "iptw"))
    if models == "glm":
        yield from (coverage("default", "ate", "gcomp"), coverage("wrong", "ate", "tmle"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", choices=["glm", "learners"])
    parser.add_argument("--reps", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=2011)
    parser.add_argument("--jobs", type=int, default=-1)
    parser.add_argument("--only", nargs="*", default=[""])
    args = parser.parse_args()
    header = ["Scenario", "n", *COLUMNS, *["g-comp", "Wrong Q"] * (args.models == "glm")]
    print("| " + " | ".join(header) + " |\n|---|" + "--:|" * (len(header) - 1))
    for name, design in DESIGNS.items():
        own = args.models == "learners" and design.learner_sizes is not None
        for n in design.learner_sizes if own else design.sizes:
            if any(text in f"{name} {n}." for text in args.only):
                study = tp.simulate(
                    scenario(name),
                    partial(analyse, design, args.models),
                    n=n,
                    reps=args.reps,
                    seed=args.seed,
                    n_jobs=args.jobs,
                    progress=False,
                )
                row = [name, f"{n:,}", *cells(study.summary_frame(), args.models)]
                print("| " + " | ".join(row) + " |", flush=True)


if __name__ == "__main__":
    main()
