"""Coverage of the default 95% TMLE interval under each design, and the tests of small trials."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from benchmarks.coverage import by_parameter
from benchmarks.studies import study
from benchmarks.tables import percent


def trial(scheme, n, rng):
    """`S` is a strong stratum that no model sees. A cluster has about ten rows."""
    units = n // 10 if scheme == "clusters" else n
    level = np.sort(rng.normal(size=units))
    stratum = np.digitize(level, [-0.7, 0, 0.7])
    order = np.arange(units) if scheme == "pairs" else np.lexsort([rng.random(units), stratum])
    a = np.empty(units, dtype=int)
    a[order] = rng.permuted(np.tile([0, 1], (units // 2, 1)), axis=1).ravel()
    if scheme == "simple":
        a = rng.integers(2, size=units)
    unit = np.arange(units).repeat(rng.integers(5, 16, units) if scheme == "clusters" else 1)
    w, a = rng.normal(size=len(unit)), a[unit]
    y = a * (0.5 + 0.5 * w) + w + level[unit] + rng.normal(size=len(unit))
    return {"Y": y, "A": a, "W": w, "S": stratum[unit], "unit": unit, "pair": unit // 2}


def people(n, rng):
    m, w = rng.integers(3, size=n), rng.normal(size=n)
    a = (rng.random(n) < expit(0.6 * w + 0.4 * m - 0.8)) * 1
    return pd.DataFrame({"Y": (rng.random(n) < risk(a, w, m)) * 1, "A": a, "W": w, "M": m})


def risk(a, w, m):
    return expit(-4 + 0.8 * a + 0.6 * w + 0.5 * m)


@cache
def population():
    everyone = people(2_000_000, np.random.default_rng(0))
    zero, one = (risk(a, everyone["W"], everyone["M"]).mean() for a in (0, 1))
    odds_ratio = one / zero * (1 - zero) / (1 - one)
    return everyone, {"mean[0]": zero, "ate": one - zero, "odds_ratio": odds_ratio}


@cache
def pools():
    everyone = population()[0]
    controls = [np.flatnonzero((everyone["Y"] == 0) & (everyone["M"] == m)) for m in range(3)]
    risks = everyone.groupby("M")["Y"].mean().to_numpy()
    return np.flatnonzero(everyone["Y"]), np.flatnonzero(1 - everyone["Y"]), controls, risks


def case_control(matched, n, rng):
    """Two controls for each case."""
    everyone, (cases, controls, by_stratum, risks) = population()[0], pools()
    cases, controls = rng.choice(cases, n // 3), rng.choice(controls, 2 * (n // 3))
    for m, pool in enumerate(by_stratum if matched else ()):
        own = np.tile(everyone["M"].to_numpy()[cases] == m, 2)
        controls[own] = rng.choice(pool, own.sum())
    study = everyone.take(np.r_[cases, controls])
    prevalence = len(pools()[0]) / len(everyone)
    counted = rng.binomial(2 * n, prevalence) / (2 * n)
    return study.assign(
        set=np.tile(range(n // 3), 3), risk=risks[study["M"]], q0=prevalence, counted=counted
    )


def two_phase(n, rng):
    cohort = people(6 * n, rng)
    sampled = rng.random(6 * n) < np.where(cohort["Y"], 1, 0.06 * (1 + cohort["M"]))
    return cohort.assign(A=cohort["A"].where(sampled))


TRIALS = {
    "Simple randomization": ("simple", {}, None),
    "Stratified blocks": ("blocks", {"strata": "S"}, None),
    "Matched pairs": ("pairs", {"pairs": "pair"}, None),
    "Clusters in blocks": ("clusters", {"strata": "S"}, "unit"),
}
SAMPLES = {
    "Case-control": partial(case_control, False),
    "Prevalence from a cohort": partial(case_control, False),
    "Matched sets": partial(case_control, True),
    "Frequency matching": partial(case_control, True),
    "Two-phase": two_phase,
}


def analyse(name, learners, data):
    if name in TRIALS:
        _, options, cluster = TRIALS[name]
        model = tp.tmle("Y ~ A | W", data, design=tp.Randomized(0.5, **options), cluster=cluster)
    else:
        model = tp.tmle("Y ~ A | W + M", data, design=sampling(name, data.iloc[0], len(data)))
    return model.fit(learners, estimators=["tmle"])


def sampling(name, row, n):
    if name == "Two-phase":
        return tp.TwoPhase(strata="M")
    if name == "Prevalence from a cohort":
        return tp.CaseControl(row["counted"], cohort_size=2 * n)
    matching = {"Matched sets": {"sets": "set"}, "Frequency matching": {}}.get(name)
    return tp.CaseControl(
        row["q0"], **({} if matching is None else {"stratum_risk": "risk", **matching})
    )


@study()
def designs(run):
    """Randomized, case-control and two-phase designs."""
    truth = {"mean[0]": 0, "ate": 0.5}
    scenarios = {name: tp.Scenario(partial(trial, one[0]), truth) for name, one in TRIALS.items()}
    scenarios |= {name: tp.Scenario(one, population()[1]) for name, one in SAMPLES.items()}
    columns = ("glm", 300, 1500), ("glm", 1200, 1500), (None, 600, 250)
    return by_parameter(run, "Design", scenarios, analyse, columns)


TESTS = "Default", "GLM", "GLM, textbook", "GLM, permutation", "Unadjusted"


def rejections(data):
    """Whether each test of no effect rejects at 5%."""
    model = tp.tmle("Y ~ A | .", data, design=tp.Randomized(0.5))
    default, glm = model.fit(), model.fit("glm")
    p_values = (
        default.pvalues["ate"],
        glm.pvalues["ate"],
        model.fit("glm", variance="ic").pvalues["ate"],
        glm.permutation_test(399).pvalue,
        default["unadjusted"].pvalues["ate"],
    )
    return {name: float(p <= 0.05) for name, p in zip(TESTS, p_values, strict=True)}


@study()
def small_trials(run):
    """Type I error and power in small trials."""
    yield "Effect", "n", *TESTS
    for effect, sizes in ((0, (20, 50, 100, 250)), (0.35, (50, 100, 250))):
        for n in sizes:
            frame = run.simulate(tp.scenarios.prognostic_trial(effect), rejections, n, 800)
            yield effect, n, *map(percent, frame["mean"])
