"""The scenarios of the calibration study. Covariates are standard normal unless said otherwise."""

from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import tmlepy as tp


def coin(rng, probability):
    return (rng.random(len(probability)) < probability).astype(float)


def frame(w, y, a, means, **others):
    """`means` holds each row's true mean under each arm, from which the truth is averaged."""
    columns = {f"W{i}": line for i, line in enumerate(w, 1)}
    return pd.DataFrame({"Y": y, "A": a, **columns, **others, "Q0": means[0], "Q1": means[1]})


def binary(rng, w, a, index, **others):
    means = expit([index(0), index(1)])
    return frame(w, coin(rng, np.where(a, means[1], means[0])), a, means, **others)


def normal(rng, w, a, mean, **others):
    return frame(w, mean(a) + rng.normal(size=len(a)), a, [mean(0), mean(1)], **others)


def mild(w):
    return 0.6 * w[0] + 0.4 * w[1] - 0.3 * w[2]


def book(strength, n, rng):
    w = rng.integers(2, size=(3, n))
    a = coin(rng, expit(strength * np.dot([0.5, 1.5, -1], w)))
    return normal(rng, w, a, lambda a: a + np.dot([2, 3, -4], w))


def kang_schafer(n, rng):
    z1, z2, z3, z4 = z = rng.normal(size=(4, n))
    a = coin(rng, expit(np.dot([-1, 0.5, -0.25, -0.1], z)))
    w = np.exp(z1 / 2), z2 / (1 + np.exp(z1)) + 10, (z1 * z3 / 25 + 0.6) ** 3, (z2 + z4 + 20) ** 2
    level = 210 + np.dot([27.4, 13.7, 13.7, 13.7], z)
    return normal(rng, w, a, lambda a: level + 10 * a, Z1=z1, Z2=z2, Z3=z3, Z4=z4)


def nonlinear(n, rng):
    w1, w2, w3, w4 = w = rng.normal(size=(4, n))
    a = coin(rng, expit(-0.6 + 0.5 * w1 + 0.7 * abs(w2) - 0.3 * w3 * w4))
    level = -1.5 + np.sin(2 * w1) + abs(w2) + 0.5 * w3 * w4
    return binary(rng, w, a, lambda a: level + a * (0.7 + 0.5 * w1))


def rare(intercept, n, rng):
    w = rng.normal(size=(4, n))
    a = coin(rng, expit(mild(w) - 0.4))
    return binary(rng, w, a, lambda a: intercept + 0.5 * a + 0.6 * w[0] + 0.4 * w[1])


def cost(n, rng):
    w = rng.normal(size=(4, n))
    a = coin(rng, expit(mild(w) - 0.4))
    level = np.exp(0.5 * w[0] + 0.3 * w[1])
    y = level * np.exp(0.3 * a + rng.normal(size=n) - 0.5)
    return frame(w, y, a, [level, level * np.exp(0.3)])


def trial(outcome, covariates, n, rng):
    w = rng.normal(size=(covariates, n))
    a = rng.permutation(np.arange(n) % 2)
    level = 0.5 * w[:4].sum(axis=0) + 0.3 * (w[1] ** 2 - 1)
    return outcome(rng, w, a, lambda a: level + 0.5 * a * (1 + w[0]))


def rare_exposure(outcome, n, rng):
    w = rng.normal(size=(4, n))
    a = coin(rng, expit(mild(w) - 4.9))
    return outcome(rng, w, a, lambda a: -1 + 0.5 * a + w[0] + 0.5 * w[1])


def missing(outcome, n, rng):
    w = rng.normal(size=(4, n))
    a = coin(rng, expit(mild(w) - 0.4))
    data = outcome(rng, w, a, lambda a: -0.5 + 0.5 * a + w[0] + 0.5 * w[1])
    observed = coin(rng, expit(1 + 0.5 * a - 0.6 * w[0] + 0.3 * w[3]))
    return data.assign(Y=data["Y"].where(observed == 1))


def survey(outcome, n, rng):
    """People with a high W1 are oversampled, and weighted back."""
    w = rng.normal(size=(4, n))
    w[0] += 0.7
    a = coin(rng, expit(mild(w) - 0.4))
    weight = np.exp(-0.7 * w[0])
    return outcome(rng, w, a, lambda a: -0.5 + a * (0.5 + 0.3 * w[0]) + w[0], weight=weight)


def clustered(by_cluster, n, rng):
    """Clusters of unequal size, 20 on average, that differ in level and in effect."""
    clusters = n // 20
    site = np.arange(clusters).repeat(rng.integers(5, 36, clusters))
    w = rng.normal(size=(4, len(site)))
    level, effect = 0.5 * rng.normal(size=(2, clusters))[:, site]
    halves = rng.permutation(np.arange(clusters) % 2)[site]
    a = halves if by_cluster else coin(rng, expit(mild(w) - 0.4))
    return normal(rng, w, a, lambda a: level + a * (0.5 + effect) + w[0] + 0.5 * w[1], site=site)


@dataclass(frozen=True)
class Design:
    """`q` and `g` are the GLMs; `wrong_q` is None where the study has no such cell."""

    generate: object
    sizes: tuple = (200, 1000)
    covariates: str = "W1 + W2 + W3 + W4"
    q: str = "~ A + W1 + W2"
    g: object = "~ W1 + W2 + W3"
    wrong_q: str | None = "~ A"
    censoring: str | None = None
    question: dict = field(default_factory=dict)
    learner_sizes: tuple | None = None
    hidden: str = ""  # Covariates that the true GLMs need, and that learners must not see.


def trial_design(outcome, covariates, sizes, learner_sizes=()):
    terms = " + ".join(f"W{i + 1}" for i in range(covariates))
    generate = partial(trial, outcome, covariates)
    return Design(generate, sizes, terms, "~ .", tp.known(0.5), None, learner_sizes=learner_sizes)


THREE, SMALL = "W1 + W2 + W3", (20, 50, 100, 250)
WEIGHTED = {"q": "~ A * W1", "question": {"weights": "weight"}}
CLUSTERED = {"sizes": (200, 400, 1000), "question": {"cluster": "site"}, "learner_sizes": (400,)}
DESIGNS = {
    "Book 1": Design(partial(book, 1), covariates=THREE, q="~ ."),
    "Book 2": Design(partial(book, 3), covariates=THREE, q="~ ."),
    "Kang-Schafer": Design(
        kang_schafer,
        q="~ A + Z1 + Z2 + Z3 + Z4",
        g="~ Z1 + Z2 + Z3 + Z4",
        wrong_q="~ A + W1 + W2 + W3 + W4",
        hidden=" + Z1 + Z2 + Z3 + Z4",
    ),
    "Nonlinear": Design(
        nonlinear,
        q="~ A + A:W1 + sin(2 * W1) + abs(W2) + W3:W4",
        g="~ W1 + abs(W2) + W3:W4",
        wrong_q="~ .",
    ),
    "Rare (3%)": Design(partial(rare, -4)),
    "Cost": Design(cost, q="~ ."),
    "Trial, continuous, 4 covariates": trial_design(normal, 4, SMALL),
    "Trial, continuous, 10 covariates": trial_design(normal, 10, SMALL, (50, 100)),
    "Trial, binary, 4 covariates": trial_design(binary, 4, SMALL),
    "Trial, binary, 10 covariates": trial_design(binary, 10, SMALL[1:]),
    "1% exposed, continuous": Design(partial(rare_exposure, normal), (2000,)),
    "1% exposed, binary": Design(partial(rare_exposure, binary), (2000,)),
    "Rare disease (0.1%)": Design(partial(rare, -7.4), (30_000,), learner_sizes=()),
    "Missing outcomes, continuous": Design(partial(missing, normal), censoring="~ A + W1 + W4"),
    "Missing outcomes, binary": Design(
        partial(missing, binary), censoring="~ A + W1 + W4", learner_sizes=()
    ),
    "Weights, continuous": Design(partial(survey, normal), **WEIGHTED),
    "Weights, binary": Design(partial(survey, binary), **WEIGHTED, learner_sizes=()),
    "Clusters of 20, treated by row": Design(partial(clustered, False), **CLUSTERED),
    "Clusters of 20, treated whole": Design(partial(clustered, True), g=tp.known(0.5), **CLUSTERED),
}


@cache
def scenario(name, rows):
    """The design with its true values, averaged over so many rows."""
    generate = DESIGNS[name].generate
    data = generate(rows, np.random.default_rng(0))
    low, high = (np.average(data[q], weights=data.get("weight")) for q in ("Q0", "Q1"))
    truth = {"mean[0]": low, "mean[1]": high, "ate": high - low}
    if data["Y"].min() >= 0:
        truth["risk_ratio"] = high / low
    if data["Y"].between(0, 1).sum() == data["Y"].count():
        truth["odds_ratio"] = np.exp(logit(high) - logit(low))
    return tp.Scenario(generate, truth, name)
