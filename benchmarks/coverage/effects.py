"""Coverage of 95% intervals under default settings, beside the textbook interval."""

from functools import partial

import numpy as np

import tmlepy as tp
from benchmarks.coverage.scenarios import DESIGNS, scenario
from benchmarks.studies import study
from benchmarks.tables import percent

# Each column's analysis, parameter and estimator.
COLUMNS = {
    "mean[0]": ("default", "mean[0]", "tmle"),
    "mean[1]": ("default", "mean[1]", "tmle"),
    "RR": ("default", "risk_ratio", "tmle"),
    "OR": ("default", "odds_ratio", "tmle"),
    "A-IPTW": ("default", "ate", "aiptw"),
    "IPTW": ("default", "ate", "iptw"),
}
GLM_COLUMNS = {
    "g-comp": ("default", "ate", "gcomp"),
    "Wrong Q": ("wrong", "ate", "tmle"),
    "Textbook": ("textbook", "ate", "tmle"),
}


def analyse(design, glm, data):
    covariates = design.covariates + (design.hidden if glm else "")
    model = tp.tmle(f"Y ~ A | {covariates}", data, **design.question)
    if glm:
        fit = partial(
            model.fit,
            outcome_model=design.q,
            treatment_model=design.g,
            censoring_model=design.censoring,
        )
    else:
        fit = partial(model.fit, treatment_model=None if isinstance(design.g, str) else design.g)
    answers = {"default": fit()}
    if glm:
        answers["textbook"] = fit(estimators=["tmle"], variance="ic")
    if glm and design.wrong_q:
        answers["wrong"] = fit(outcome_model=design.wrong_q, estimators=["tmle"])
    return answers


def table(run, glm, reps):
    columns = COLUMNS | GLM_COLUMNS if glm else COLUMNS
    yield "Scenario", "n", "Default", "Length", "RMSE", *columns
    for name, design in DESIGNS.items():
        for n in design.sizes if glm or design.learner_sizes is None else design.learner_sizes:
            known = scenario(name, run.size(4_000_000, 100_000))
            frame = run.simulate(known, partial(analyse, design, glm), n, reps)
            own = frame.loc["default", "ate", "tmle"]
            figures = percent(own["coverage"]), f"{own['width']:.3g}", f"{own['mse'] ** 0.5:.3g}"
            others = (percent(frame["coverage"].get(key, np.nan)) for key in columns.values())
            yield name, n, *figures, *others


@study()
def effects_glm(run):
    """The average effect, with GLMs."""
    return table(run, True, 1000)


@study()
def effects_learners(run):
    """The average effect, with the default learners."""
    return table(run, False, 120)
