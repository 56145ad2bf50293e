"""Who benefits: the test of heterogeneity, intervals for rankings and rules, other populations."""

import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from benchmarks.heterogeneous import cohort, normal
from benchmarks.studies import SEED, study
from benchmarks.tables import percent

FORMULA = "Y ~ A | X1 + X2 + X3 + X4"
STRENGTHS = {"none": 0, "weak": 0.15, "strong": 0.8}
MODELS = {"outcome_model": "~ A * X4 + X1 + I(X2^2) + pmax(X3, 0)", "treatment_model": "glm"}


def covers(results, name, true):
    low, high = results.conf_int().loc[name]
    return low - 1e-9 <= true <= high + 1e-9


@cache
def autoc():
    """That of a standard normal effect, ranked by itself."""
    ordered = np.sort(np.random.default_rng(0).normal(size=10**6))[::-1]
    return np.mean(ordered.cumsum() / np.arange(1, 10**6 + 1)) - ordered.mean()


def one_sample(slope, number):
    """A learned ranking's truth is the mean effect of those whom it picked."""
    warnings.simplefilter("ignore", tp.TmlepyWarning)
    design = partial(normal(lambda x: slope * x[3]), columns=4)
    data = cohort(design, 800, np.random.default_rng([SEED, number]))
    effect = tp.cate(FORMULA, data).fit(**MODELS, progress=False)
    groups = effect.groups()
    low, high = (data["tau"][groups.influence[f"group {k}"] != 0].mean() for k in (1, 5))
    found = [
        effect.heterogeneity_test().pvalue < 0.05,
        covers(effect, "X4", slope),
        covers(groups, "group 5 vs group 1", high - low),
        covers(effect.rate(priority="X4" if slope else None), "autoc", slope * autoc()),
    ]
    for budget in (None, 0.25):
        model = tp.optimal_rule(FORMULA, data, better="higher", budget=budget)
        rule = model.fit(**MODELS, estimators="tmle", progress=False)
        gain = ((rule.predictions["rule[1]"] - data["A"]) * data["tau"]).mean()
        found.append(covers(rule, "ate[rule vs observed]", gain))
    return found


@study()
def benefit(run):
    """The default effect library in 800 people, with right GLMs for Q and g."""
    yield (
        "Heterogeneity",
        "Samples",
        "Test rejects",
        "Projection",
        "Top less bottom fifth",
        "AUTOC",
        "Rule",
        "With a budget",
    )
    for name, slope in STRENGTHS.items():
        found = run.map(partial(one_sample, slope), range(run.count(200 if slope else 400)))
        yield name, len(found), *map(percent, np.mean(found, axis=0))


def people(n, rng, centre=0, pull=1):
    w = rng.normal(centre, size=n)
    a = 1 * (rng.random(n) < expit(pull * (w - 0.5)))
    return pd.DataFrame({"Y": a * (1 + w) + w + rng.normal(size=n), "A": a, "W": w})


def one_population(overlap, models, number):
    warnings.simplefilter("ignore", tp.TmlepyWarning)
    rng, w = np.random.default_rng([SEED, number]), np.linspace(-6, 6, 1201)
    data, other, true = people(800, rng, pull=3 if overlap else 1), people(300, rng, 0.5), 1.5
    if overlap:
        weights = np.exp(-(w**2) / 2) * expit(3 * w - 1.5) * expit(1.5 - 3 * w)
        other, true = "overlap", 1 + np.average(w, weights=weights)
    results = tp.tmle("Y ~ A | W", data, population=other).fit(**models, estimators="tmle")
    return covers(results, "ato" if overlap else "ate", true)


@study()
def populations(run):
    """The TMLE in the overlap population of 800 people, and carried to 300 others."""
    yield "Models", "Samples", "Overlap", "Carried"
    for name, models, reps in (
        ("right GLMs", {"learners": "glm", "outcome_model": "~ A * W"}, 1000),
        ("Q wrong", {"learners": "glm", "outcome_model": "~ A"}, 1000),
        ("learners", {}, 400),
    ):
        each = (partial(one_population, overlap, models) for overlap in (True, False))
        found = [run.map(one, range(run.count(reps))) for one in each]
        yield name, len(found[0]), *map(percent, np.mean(found, axis=1))
