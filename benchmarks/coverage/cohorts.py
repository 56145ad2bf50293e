"""Real cohorts: imputed covariates, surveys, delayed entry, and follow-up as it really comes."""

from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from benchmarks.coverage.hard import GRID, HEADER, table
from benchmarks.coverage.scenarios import coin
from benchmarks.studies import SEED, study
from benchmarks.tables import percent

SETS = tp.Impute(10)
START = {"late": tp.start_when("cd4 < 200"), "early": tp.start_when("cd4 < 350")}


def holed(n, rng):
    """W1 modifies the effect, and confounds where W2 is 1. Its gaps depend on the outcome."""
    w1, w2 = rng.normal(size=n), rng.integers(2, size=n)
    a = coin(rng, expit(1.2 * w1 * w2))
    y = a * (1 + w1) + 2 * w1 * w2 + rng.normal(size=n)
    gaps = rng.random(n) < expit(-1.4 + 0.5 * y + 0.8 * w2)
    return pd.DataFrame({"Y": y, "A": a, "W1": np.where(gaps, np.nan, w1), "W2": w2})


def imputed(n, rng):
    return tp.tmle("Y ~ A | W1 * W2", holed(n, rng), missing=SETS), {"ate": 1}


def main_terms(n, rng):
    """The same, imputed by a normal regression on main terms."""
    data, frames = holed(n, rng), []
    x, seen = np.c_[np.ones(n), data[["Y", "A", "W2"]]], data["W1"].notna().to_numpy()
    for _ in range(SETS.sets):
        rows = rng.choice(np.flatnonzero(seen), seen.sum())
        coef, (squares,), *_ = np.linalg.lstsq(x[rows], data["W1"].to_numpy()[rows])
        drawn = pd.Series(rng.normal(x @ coef, np.sqrt(squares / len(rows))))
        frames.append(data.fillna({"W1": drawn}))
    return tp.tmle("Y ~ A | W1 * W2", tp.Imputed(frames)), {"ate": 1}


def imputed_levels(n, rng):
    """A category and a yes-or-no confounder both have gaps, and the outcome is binary."""
    place, sex = rng.integers(4, size=n), rng.integers(2, size=n)
    pull = np.array([0, 1, -1, 0.5])[place] + sex - 0.5
    a, y = coin(rng, expit(0.8 * pull)), coin(rng, expit(pull - 0.5))
    data = pd.DataFrame({"Y": y, "A": a, "place": place, "sex": sex})
    data[["place", "sex"]] = data[["place", "sex"]].mask(
        rng.random((n, 2)) < np.c_[0.15 + 0.3 * y * a]
    )
    return tp.tmle("Y ~ A | C(place) + sex", data, missing=SETS), {"risk_ratio": 1}


def waits(w, a, rng, entry=0):
    """Two causes, and censoring after the entry."""
    rates = np.exp([0.3 * w - 2.3, 0.6 * w - 0.5 * a - 2, 0 * w - 3])
    times = rng.exponential(size=rates.shape) / rates
    times[0] += entry
    return pd.DataFrame({"t": times.min(axis=0), "s": times.argmin(axis=0), "A": a, "W": w})


def risk(w, a, time, cause=1):
    rates = np.exp([0.6 * w - 0.5 * a - 2, 0 * w - 3])
    return rates[cause - 1] / rates.sum(axis=0) * -np.expm1(-time * rates.sum(axis=0))


def effect(time, weights=None, cause=1):
    return np.average(risk(GRID, 1, time, cause) - risk(GRID, 0, time, cause), weights=weights)


def followed(n, rng):
    w = rng.normal(size=n)
    return waits(w, coin(rng, expit(0.6 * w)), rng)


def imputed_survival(n, rng):
    data = followed(n, rng)
    data["W"] = data["W"].mask(rng.random(n) < 0.2 + 0.3 * data["A"])
    question = {"times": 4, "cause": 1, "grid": 10, "missing": SETS}
    return tp.survival("Surv(t, s) ~ A | W", data, **question), {"ate at 4": truth("effect")}


@cache
def truth(name):
    rule = risk(GRID, GRID > 0, 4).mean()
    return {
        "effect": effect(4),
        "att": effect(4, expit(0.6 * GRID)),
        "rule": rule,
        "other": effect(4, cause=2),
    }[name]


def asked_of_survival(question, parameter, name, n, rng):
    model = tp.survival(
        "Surv(t, s) ~ A | W", followed(n, rng), **{"times": 4, "cause": 1} | question
    )
    return model, {parameter: truth(name)}


def enrolled(n, rng, earliest):
    """Of those who could enter between `earliest` and 4, the ones who are still alive."""
    w = rng.normal(size=n)
    a, entry = (
        coin(rng, expit(0.6 * w)),
        np.maximum(rng.uniform(earliest, 4, n) + 0.3 * np.tanh(w) * earliest, 0),
    )
    data = waits(w, a, rng, entry).assign(entry=entry)
    return data[data["t"] > entry]


@cache
def in_enrolled(earliest, origin):
    w = enrolled(1_000_000, np.random.default_rng(0), earliest).query("t > @origin")["W"].to_numpy()
    risks = [risk(w, a, 6 - origin).mean() for a in (0, 1)]
    return {"risk[1] at 6": risks[1], "ate at 6": risks[1] - risks[0]}


def late(earliest, origin, n, rng):
    data = enrolled(n, rng, earliest)
    model = tp.survival("Surv(entry, t, s) ~ A | W", data, times=6, cause=1, origin=origin)
    return model, in_enrolled(earliest, origin)


def sampled(how, n, rng):
    """Ten strata of two PSUs, in which the effect varies. Those with Z = 1 are oversampled."""
    psu, z = np.arange(n) % 20, coin(rng, np.full(n, 0.5))
    level, gain = rng.normal(0, 0.3, (2, 20))[:, psu]
    w = rng.normal(size=n) + level
    a = coin(rng, expit(0.5 * w))
    y = a * (1 + z + gain) + w + level + (psu // 2 - 4.5) / 5 + rng.normal(size=n)
    data = pd.DataFrame(
        {"Y": y, "A": a, "W": w, "stratum": psu // 2, "psu": psu % 2, "weight": 4 - 3 * z}
    )
    design = tp.Survey("weight", strata="stratum", psu="psu")
    if how == "subset":
        data["inside"], design = (
            rng.random(n) < 0.3,
            tp.Survey("weight", strata="stratum", psu="psu", subset="inside"),
        )
    elif how == "replicates":
        factors = (np.where(psu // 2 == k // 2, 2 * (psu != k), 1) for k in range(20))
        data = data.assign(**{f"r{k}": data["weight"] * one for k, one in enumerate(factors)})
        design = tp.Survey("weight", replicates="r")
    return tp.tmle("Y ~ A | W", data, design=design), {"mean[0]": 0, "ate": 1.2}


def over_time(how, n, rng):
    """When to start a treatment, with four visits that are 100 days apart."""
    cohort = tp.scenarios.when_to_start()
    data = cohort.sample(n, int(rng.integers(2**31))).reset_index(drop=True)
    data["day"], left = 100 * (data["visit"] - 1), "Event(aids)"
    question, time = (
        {"id": "id", "time": "day", "censored": "lost", "regimes": START, "times": 300},
        300,
    )
    case = data.groupby("id")["aids"].transform("max") == 1
    chance = rng.random(n + 1)[data["id"]]
    if how == "irregular":
        later = data["day"] > 0
        data["day"] += rng.integers(-40, 40, len(data)) * later
        data = data[~later | (rng.random(len(data)) > 0.1)]
        question["visits"] = [0, 100, 200, 300]
    elif how == "rows":
        # Censoring comes first in a period, so it is put before the events.
        end = np.select(
            [data["lost"] == 1, data["aids"] == 1], [10, rng.uniform(20, 100, len(data))], 100
        )
        data = data.assign(stop=data["day"] + end, aids=data["aids"].fillna(0))
        left, time = "Surv(day, stop, aids)", 400
        question = {"id": "id", "regimes": START, "times": time, "visits": [0, 100, 200, 300, 400]}
    elif how == "two-phase":
        data["cd4"] = data["cd4"].where(case | (chance < 0.3))
        question["design"] = tp.TwoPhase()
    elif how == "survey":
        data = data.assign(
            weight=np.where(case, 1, 2), psu=data["id"] % 40, stratum=data["id"] % 20
        )
        data, question["design"] = (
            data[case | (chance < 0.5)],
            tp.Survey("weight", strata="stratum", psu="psu"),
        )
    else:
        data["age"] = data["age"].mask(chance < 0.3)
        data["cd4"] = data["cd4"].mask(rng.random(len(data)) < 0.1)
        question["missing"] = tp.Impute(5, cycles=5)
    model = tp.longitudinal(f"{left} ~ art | age + cd4", data, **question)
    return model, {f"ate[early vs late] at {time}": cohort.truth["ate[early vs late] at 4"]}


def patients(n, rng, arm=None):
    """Those who do badly may die, or else leave, after the visit that showed it."""
    w, a = rng.normal(size=n), rng.integers(2, size=n) if arm is None else np.full(n, arm)
    level, here, rows = w, np.ones(n, bool), []
    for visit in (1, 2, 3):
        level = 0.8 * level + 0.5 * a + rng.normal(size=n)
        died = rng.random(n) < expit(-2.5 - 0.5 * level)
        rows.append(
            pd.DataFrame(
                {"id": range(n), "visit": visit, "A": a, "W": w, "Y": level, "died": died}
            )[here]
        )
        here = here & ~died & ((rng.random(n) < expit(1.8 + 0.6 * level)) | (arm is not None))
    return pd.concat(rows)


@cache
def in_trial(worst):
    n, rng = 1_000_000, np.random.default_rng(0)
    alive = [patients(n, rng, arm).query("visit == 3")["Y"] for arm in (0, 1)]
    means = [y.mean() if worst is None else worst + (y - worst).sum() / n for y in alive]
    return {"mean[never] at 3": means[0], "ate[always vs never] at 3": means[1] - means[0]}


def trial(worst, n, rng):
    question = {
        "id": "id",
        "time": "visit",
        "competing": "died",
        "competing_value": worst,
        "times": 3,
    }
    return tp.longitudinal(
        "Y ~ A | W", patients(n, rng), design=tp.Randomized(0.5), **question
    ), in_trial(worst)


@study()
def imputation(run):
    """Multiple imputation, with GLMs."""
    yield HEADER
    cases = {
        "A modifier, 36% missing": (imputed, 600, 300),
        "The same, imputed from main terms": (main_terms, 600, 100),
        "Two categories, a binary outcome": (imputed_levels, 600, 300),
        "A survival outcome": (imputed_survival, 600, 200),
        "Over four periods": (partial(over_time, "imputed"), 600, 100),
    }
    yield from table(run, cases, "glm", ["calibrated"])


@study()
def surveys(run):
    """Complex surveys, with GLMs."""
    yield HEADER
    cases = {
        "Ten strata of two PSUs": (partial(sampled, "whole"), 1000, 1000),
        "A subpopulation of 30%": (partial(sampled, "subset"), 1000, 1000),
        "Jackknife weights": (partial(sampled, "replicates"), 1000, 500),
    }
    yield from table(run, cases, "glm", ["calibrated"])


@study()
def survival_questions(run):
    """Delayed entry, and the other questions about a time to an event, with GLMs."""
    yield HEADER
    regimes = {"regimes": {"never": 0, "high": "W > 0"}}
    cases = {
        "Two thirds enter late": (partial(late, -2, 0), 800, 500),
        "Nearly all enter late": (partial(late, -0.2, 0), 800, 500),
        "The same, from a landmark": (partial(late, -0.2, 2), 800, 400),
        "The treated": (
            partial(asked_of_survival, {"population": "treated"}, "att at 4", "att"),
            600,
            400,
        ),
        "A rule": (partial(asked_of_survival, regimes, "risk[high] at 4", "rule"), 600, 400),
        "All causes": (
            partial(asked_of_survival, {"cause": "all"}, "ate at 4 | s=2", "other"),
            600,
            400,
        ),
    }
    yield from table(run, cases, "glm", ["calibrated"])


@study()
def visits(run):
    """Untidy follow-up, designs over time and trials with repeated visits, with GLMs."""
    yield HEADER
    cases = {
        "Irregular days, a tenth skipped": (partial(over_time, "irregular"), 1000, 400),
        "(start, stop] rows": (partial(over_time, "rows"), 1000, 400),
        "Two-phase": (partial(over_time, "two-phase"), 2000, 400),
        "Survey": (partial(over_time, "survey"), 2000, 400),
        "Trial, mean in survivors": (partial(trial, None), 400, 500),
        "Trial, death in the outcome": (partial(trial, -4), 400, 500),
    }
    yield from table(run, cases, "glm", ["calibrated"])


@study()
def cohort_learners(run):
    """A survey, delayed entry and a trial with repeated visits, with the default learners."""
    yield HEADER
    cases = {
        "Ten strata of two PSUs": (partial(sampled, "whole"), 1000, 150),
        "Two thirds enter late": (partial(late, -2, 0), 800, 60),
        "Trial, death in the outcome": (partial(trial, -4), 400, 40),
    }
    yield from table(run, cases, None, ["calibrated"])


def normal_arms(gain, n, rng):
    return {"Y0": rng.normal(size=n), "Y1": rng.normal(gain, 1, n)}


@study()
def futility(run):
    """An adaptive trial that stops where its conditional power is under 10%."""
    yield "Effect", "Futility stop", "Rejects, %", "Mean patients", "Coverage"
    for gain in (0, 0.35):
        for rule in (None, 0.1):
            design = tp.AdaptiveTrial(
                "Y ~ A | 1", p_treated="p", looks=[150, 225, 300], futility=rule
            )
            arms = tp.Scenario(partial(normal_arms, gain), truth=gain)
            value = design.simulate(arms, seed=SEED, **run.replicates(600)).frame["value"]
            figures = (
                percent(value["reject"]),
                f"{value['patients']:.0f}",
                percent(value["coverage"]),
            )
            yield gain, "yes" if rule else "no", *figures
