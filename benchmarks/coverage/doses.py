"""Doses: policies at one time and over periods, incremental effects, and the whole curve."""

import warnings
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from benchmarks.studies import SEED, study
from benchmarks.tables import percent

MANY = 400_000
POLICIES = {
    "additive": lambda a: a + 0.5,
    "proportional": lambda a: 0.9 * a,
    "limited": lambda a: np.where(a + 0.5 <= 6, a + 0.5, a),
}
MORE = {"large": lambda a: a + 2, "cap": lambda a: np.minimum(a, 5.5)}
HEADER = "Question", "Models", "Samples", "Bias / SD", "SE / SD", "Mean covers", "Effect covers"


def once(n, rng, policy=np.positive):
    """A normal dose, on which the outcome bends."""
    w1, w2, w3 = rng.normal(size=n), rng.integers(2, size=n), rng.random(n)
    a = policy(4.5 + 0.6 * w1 - 0.4 * w2 + 0.5 * w3 + rng.normal(size=n))
    y = 1.2 * a - 0.15 * (a - 5) ** 2 + w1 + 0.3 * a * w1 + w2 + rng.normal(size=n)
    return pd.DataFrame({"Y": y, "A": a, "W1": w1, "W2": w2, "W3": w3})


def periods(n, rng, policy=np.positive):
    """Four doses, each of which moves the marker that sets the next."""
    w, frames, marker, a, total = rng.normal(size=n), [], 0, 5, 0
    for t in range(4):
        marker = 0.4 * marker + 0.3 * (a - 5) + 0.3 * w + rng.normal(size=n)
        a = policy(5 + 0.3 * (a - 5) - 0.4 * marker + rng.normal(size=n))
        total = total + 0.3 * (a - 5) + 0.3 * marker
        frames.append(pd.DataFrame({"id": range(n), "t": t, "W": w, "L": marker, "A": a}))
    y = total + 0.5 * w - 0.15 * (a - 5) ** 2 + rng.normal(size=n)
    return pd.concat(frames, ignore_index=True).assign(Y=np.tile(y, 4))


def lives(n, rng, policy=np.positive):
    """`Y` is the risk by time 2, and censoring depends on the dose."""
    data = once(n, rng, policy)
    rate = np.exp(-1.5 + 0.3 * (data.A - 5) + 0.4 * data.W1)
    wait, lost = rng.exponential(1 / rate), rng.exponential(np.exp(2 - 0.2 * (data.A - 5)))
    return data.assign(
        Y=-np.expm1(-2 * rate), time=np.minimum(wait, lost), status=1 * (wait < lost)
    )


def switches(n, rng, factor=1, times=3):
    """A treatment that the marker all but decides."""
    frames, marker, a, total = [], 0, 0, 0
    for t in range(times):
        marker = 0.5 * marker - 0.5 * a + rng.normal(size=n)
        a = 1 * (rng.random(n) < expit(2.5 * marker + 0.5 * a + np.log(factor)))
        total = total + a + 0.5 * marker
        frames.append(pd.DataFrame({"id": range(n), "t": t, "L": marker, "A": a}))
    y = total + rng.normal(size=n)
    return pd.concat(frames, ignore_index=True).assign(Y=np.tile(y, times))


def switch(n, rng, factor=1):
    return switches(n, rng, factor, 1)


OVER_TIME = {"id": "id", "time": "t"}
QUESTIONS = {
    once: partial(tp.tmle, "Y ~ A | W1 + W2 + W3"),
    periods: partial(tp.longitudinal, "Y ~ A | W + L", **OVER_TIME),
    lives: partial(tp.survival, "Surv(time, status) ~ A | W1 + W2 + W3", times=2, grid=8),
    switch: partial(tp.tmle, "Y ~ A | L"),
    switches: partial(tp.longitudinal, "Y ~ A | L", **OVER_TIME),
}
RIGHT_Q = "~ A * W1 + I(A^2) + W2"
RIGHT_LAST_Q = "~ W + L + A + I(A^2) + " + " + ".join(
    f"lag({name}, {back})" for name in "AL" for back in (1, 2, 3)
)


@cache
def truth(draw, change):
    """The mean under a policy, and its effect."""
    given, plain = (draw(MANY, np.random.default_rng(0), *one).Y for one in ([change], []))
    return given.mean(), given.mean() - plain.mean()


def follow(policy, data):
    return policy(data["A"])


def replicate(draw, changes, n, options, number):
    """The figures by change, by estimator, and for the mean and the effect."""
    warnings.simplefilter("ignore", tp.TmlepyWarning)
    regimes = {
        name: partial(follow, one) if callable(one) else tp.odds_times(one)
        for name, one in changes.items()
    }
    data = draw(n, np.random.default_rng([SEED, number]))
    frame = QUESTIONS[draw](data, regimes=regimes).fit(**options, progress=False).summary_frame()
    level, at = ("risk", " at 2") if draw is lives else ("mean", "")
    names = [[f"{level}[{name}]{at}", f"ate[{name} vs observed]{at}"] for name in changes]
    return [
        [frame.xs(one, level=1).loc[own].iloc[:, :4] for one in options["estimators"]]
        for own in names
    ]


def rows(run, title, draw, changes, models, reps, n=800, estimators=("tmle",), **options):
    one = partial(replicate, draw, changes, n, options | {"estimators": list(estimators)})
    found = np.array(run.map(one, range(run.count(reps))))
    for place, (name, change) in enumerate(changes.items()):
        true = np.array(truth(draw, change))
        for estimator, own in zip(estimators, found[:, place].swapaxes(0, 1), strict=True):
            value, error, low, high = own.transpose(2, 0, 1)
            spread, covers = value[:, 1].std(), ((low < true) & (true < high)).mean(axis=0)
            yield (
                f"{title}, {name}" + f" ({estimator.upper()})" * (estimator != "tmle"),
                models,
                len(own),
                f"{(value[:, 1].mean() - true[1]) / spread:z.2f}",
                f"{error[:, 1].mean() / spread:.2f}",
                *map(percent, covers),
            )


@study()
def policies(run):
    """Changes to a dose, and to the odds of treatment, with GLMs of which one may be wrong."""
    yield HEADER
    point = partial(rows, run, "One time", once, POLICIES | MORE, reps=600)
    yield from point("both right", learners="glm", outcome_model=RIGHT_Q)
    yield from point("Q wrong", learners="glm")
    yield from point("g wrong", treatment_model="~ A", outcome_model=RIGHT_Q)
    over = partial(rows, run, "Four periods", periods, POLICIES, reps=300)
    yield from over("Q wrong", estimators=["tmle", "sdr"], learners="glm")
    linear = partial(tp.learners.GLM, family="gaussian")
    right = linear(RIGHT_LAST_Q + " + I(L^2) + A:L")
    yield from over("g wrong", treatment_model="~ A", outcome_model=right)
    survival = partial(rows, run, "Survival", lives, POLICIES, reps=300, learners="glm")
    yield from survival("both right")
    yield from survival("Q wrong", outcome_model="mean")
    odds = {"odds x 0.2": 0.2, "odds x 5": 5}
    yield from rows(run, "One time", switch, odds, "both right", 1000, learners="glm")
    yield from rows(run, "Three periods", switches, odds, "both right", 400, learners="glm")


@study()
def policies_learners(run):
    """The same, with the default learners."""
    yield HEADER
    yield from rows(run, "One time", once, POLICIES, "learners", 200)
    yield from rows(run, "Four periods", periods, POLICIES, "learners", 100)


def wave(a):
    return np.sin(2 * a) + 0.3 * a


def doses(shape, n, rng):
    """The data, and the true curve."""
    w1, w2 = rng.normal(size=n), rng.integers(2, size=n)
    z, noise = 0.5 * w1 + 0.4 * w2 + rng.normal(size=n), w1 + w2 - 0.5 + rng.normal(size=n)
    a, curve = {
        "a wave": (z, wave),
        "a line": (z, np.positive),
        "skewed dose": (np.exp(0.7 * z), np.log),
        "count": (rng.poisson(np.exp(1.5 + 0.2 * w1)), np.sqrt),
        "binary outcome": (z, lambda a: 0.1 + 0.5 * expit(2 * a)),
    }[shape]
    y = curve(a) + noise
    if shape == "binary outcome":
        y = 1 * (rng.random(n) < curve(a) + 0.1 * np.tanh(w1))
    return pd.DataFrame({"Y": y, "A": a, "W1": w1, "W2": w2}), curve


def one_curve(shape, learners, number):
    warnings.simplefilter("ignore", tp.TmlepyWarning)
    data, curve = doses(shape, 1000, np.random.default_rng([SEED, number]))
    found = tp.dose_response("Y ~ A | W1 + W2", data).fit(learners, estimators="tmle").curves()
    true = curve(found.index.to_numpy())
    inside = [(found[f"{k}_lower"] < true) & (true < found[f"{k}_upper"]) for k in ("ci", "band")]
    error, width = found["mean"] - true, found["band_upper"] - found["band_lower"]
    return [np.mean(error**2), width.mean() / 2, inside[1].all(), *inside[0]]


@study()
def dose_curves(run):
    """The dose-response curve in 1,000 people."""
    yield "Curve", "Models", "Samples", "RMSE", "Band's half-width", "Points cover", "Band covers"
    every = ["a wave", "a line", "skewed dose", "count", "binary outcome"]
    for learners, reps, shapes in (("glm", 300, every), (None, 120, every[:3:2])):
        for shape in shapes:
            found = run.map(partial(one_curve, shape, learners), range(run.count(reps)))
            error, width, band, *points = np.mean(found, axis=0)
            span = f"{percent(min(points))} to {percent(max(points))}"
            figures = f"{error**0.5:.3f}", f"{width:.3f}", span, percent(band)
            yield shape, "GLMs" if learners else "learners", len(found), *figures
