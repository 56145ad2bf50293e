"""Cohorts in which the effect varies. Each gives the propensity, the baseline and the effect."""

import numpy as np
import pandas as pd
from scipy.special import expit


def normal(effect):
    def design(rng, n, columns=6):
        x = rng.normal(size=(columns, n))
        base = x[0] + 0.5 * x[1] ** 2 + np.maximum(x[2], 0)
        return x, expit(0.6 * x[0] - 0.4 * x[1]), base, effect(x)

    return design


def corner(rng, n):
    """After Wager and Athey (2018)."""
    x = rng.random((6, n))
    return x, 0.5, 2 * x[2] - 1, np.prod(1 + expit(20 * (x[:2] - 1 / 3)), axis=0)


def confounded(rng, n):
    """After Nie and Wager (2021)."""
    x = rng.random((6, n))
    wave = np.sin(np.pi * x[0] * x[1])
    return (
        x,
        wave.clip(0.1, 0.9),
        wave + 2 * (x[2] - 0.5) ** 2 + x[3] + x[4] / 2,
        x[:2].mean(axis=0),
    )


DESIGNS = {
    "constant": normal(lambda x: 1 + 0 * x[0]),
    "linear": normal(lambda x: 0.5 + 0.6 * x[0] - 0.4 * x[3]),
    "corner": corner,
    "confounded": confounded,
    "step": normal(lambda x: 1.0 * (x[3] > 0.3)),
    "subgroup": normal(lambda x: 1.5 * (x[3] > 0) * (x[4] < 0.5) - 0.5),
    "wave": normal(lambda x: np.sin(1.5 * x[3]) + 0.3 * x[0]),
    "sparse": lambda rng, n: normal(lambda x: np.maximum(x[3], 0) + 0.3 * x[0] * x[4])(rng, n, 15),
    "three-way": normal(lambda x: 2.0 * (x[3] > -0.5) * (x[4] > -0.5) * (x[5] < 0.5)),
}
# These played no part in choosing the default library.
UNSEEN = {
    "slanted edge": normal(lambda x: 1.0 * (x[3] + x[4] > 0)),
    "bump": normal(lambda x: 2 * np.exp(-(x[3] ** 2 + x[4] ** 2) / 2)),
    "weak": normal(lambda x: 0.3 + 0.2 * np.abs(x[3])),
}


def cohort(design, n, rng):
    """`tau` is each row's true effect."""
    x, g, base, tau = design(rng, n)
    a = 1 * (rng.random(n) < g)
    columns = {f"X{number}": line for number, line in enumerate(x, 1)}
    y = base + (a - 0.5) * tau + rng.normal(size=n)
    return pd.DataFrame(columns | {"A": a, "Y": y, "tau": tau})
