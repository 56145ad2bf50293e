"""Coverage of the default 95% TMLE interval over time, and the choice of the default truncation."""

from functools import partial

import numpy as np
from scipy.special import expit

import tmlepy as tp
from benchmarks.studies import study
from benchmarks.tables import percent

START = {"late": tp.start_when("cd4 < 200"), "early": tp.start_when("cd4 < 350")}


def on_and_off(periods, n, rng):
    """A treatment that comes and goes, lowers L, and follows it. Y is 1 plus the mean of L."""
    level, a, rows = np.zeros(n), rng.integers(2, size=n), []
    for t in range(periods):
        level = 0.6 * level - 0.4 * a * (t > 0) + rng.normal(size=n)
        a = (rng.random(n) < expit(0.6 * level + 2.4 * (a - 0.5) * (t > 0))) * 1
        rows.append((np.arange(n), np.full(n, t), level, a))
    columns = dict(
        zip(["id", "t", "L", "A"], map(np.concatenate, zip(*rows, strict=True)), strict=True)
    )
    y = 1 + columns["L"].reshape(periods, n).mean(axis=0) + rng.normal(0, 0.5, n)
    return columns | {"Y": np.tile(y, periods)}


def switching(periods):
    effect = -np.mean(1 - 0.6 ** np.arange(periods))
    return tp.Scenario(partial(on_and_off, periods), {"ate[always vs never]": effect})


def ask(data):
    if "Y" in data:
        return tp.longitudinal("Y ~ A | L", data, id="id", time="t")
    question = {"id": "id", "time": "visit", "censored": "lost", "times": data["visit"].max()}
    if "art" in data:
        return tp.longitudinal("Event(aids) ~ art | age + cd4", data, regimes=START, **question)
    return tp.longitudinal("Event(death) ~ switched | cd4 + viral_load", data, **question)


def analyse(learners, data):
    return ask(data).fit(learners, estimators="tmle")


def bounded(outcome_model, data):
    point = 5 / (np.sqrt(n := data["id"].nunique()) * np.log(n))
    bounds = {"default": None, "none": 0, "0.01": 0.01, "one period's": point}
    variants = {name: tp.estimator("tmle", truncation=bound) for name, bound in bounds.items()}
    return ask(data).fit("glm", outcome_model=outcome_model, estimators=variants)


def effect(frame):
    return frame.loc[next(name for name in frame.index.unique(0) if name.startswith("ate"))]


def table(run, learners, lengths, sizes, reps):
    cohorts = {
        "On and off": switching,
        "When to start": tp.scenarios.when_to_start,
        "When to switch": tp.scenarios.when_to_switch,
    }
    yield "Cohort", "Periods", *(f"n = {n:,}" for n in sizes)
    for name, cohort in cohorts.items():
        for periods in lengths:
            frames = (
                run.simulate(cohort(periods), partial(analyse, learners), n, reps) for n in sizes
            )
            figures = (effect(frame).iloc[0] for frame in frames)
            yield name, periods, *(f"{percent(f['coverage'])} ({f['width']:.2f})" for f in figures)


@study()
def longitudinal_glm(run):
    """Treatments over time, with GLMs."""
    return table(run, "glm", (3, 10), (500, 2000), 300)


@study()
def longitudinal_learners(run):
    """Treatments over time, with the default learners."""
    return table(run, None, (3, 10), (500,), 40)


@study()
def truncation(run):
    """Bounds on the product of probabilities over time."""
    yield "Periods", "Outcome model", "Bound", "Bias", "RMSE", "Coverage"
    for periods in (4, 12):
        for q in ("glm", "~ A"):
            frame = run.simulate(switching(periods), partial(bounded, q), 2000, 120)
            for bound, row in effect(frame).iterrows():
                errors = f"{row['bias']:.3f}", f"{row['mse'] ** 0.5:.3f}"
                yield periods, f"`{q}`", bound, *errors, percent(row["coverage"])
