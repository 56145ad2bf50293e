"""The simulation of chapter 28: posterior means and 95% credible intervals under three priors."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

import tmlepy as tp
from benchmarks.studies import SEED, study

TRUTH = -0.17645
OUTCOME_MODELS = {"Right": "~ A * W1 * W2", "Wrong": "~ A + W1 + W2"}


def beta_around_truth(variance):
    mean = (TRUTH + 1) / 2
    size = mean * (1 - mean) / (variance / 4) - 1
    return stats.beta(mean * size, (1 - mean) * size, -1, 2)


PRIORS = {
    "Uniform": stats.uniform(-1, 2),
    "Variance 0.25": beta_around_truth(0.25),
    "Variance 0.1": beta_around_truth(0.1),
}


def draw(n, rng):
    w1, w2 = rng.multivariate_normal([0.5, 2], [[2, 0.3], [0.3, 0.8]], n).T
    a = rng.binomial(1, expit(-0.2 + 0.1 * w1 - 0.2 * w2 + 0.05 * w1 * w2))
    effect = 0.07 + 0.2 * w1 - 0.5 * w2 - 0.003 * w1 * w2
    y = rng.binomial(1, expit(-0.2 - 0.2 * w1 + 0.02 * w2 - 0.01 * w1 * w2 + a * effect))
    return pd.DataFrame({"W1": w1, "W2": w2, "A": a, "Y": y})


def analyse(outcome_model, data):
    res = tp.tmle("Y ~ A | W1 + W2", data).fit(
        outcome_model=outcome_model, treatment_model="~ W1 * W2", estimators=["tmle"]
    )
    posteriors = map(res.posterior, PRIORS.values())
    return [
        [res.params["ate"], *res.conf_int().loc["ate"]],
        *([post.mean, *post.credible_interval()] for post in posteriors),
    ]


@study()
def bayes(run):
    """Bayesian updates: bias, n times the variance, and coverage."""
    yield "Q", "n", "TMLE", *PRIORS
    for name, model in OUTCOME_MODELS.items():
        for n in (30, 100, 250):
            rng = np.random.default_rng([SEED, n])
            samples = [draw(n, rng) for _ in range(run.count(400))]
            figures = np.array(run.map(partial(analyse, model), samples))
            cells = (
                f"{values.mean() - TRUTH:.3f} / {n * values.var(ddof=1):.2f} / "
                f"{np.mean((lower <= TRUTH) & (upper >= TRUTH)):.1%}"
                for values, lower, upper in figures.transpose(1, 2, 0)
            )
            yield name, n, *cells
