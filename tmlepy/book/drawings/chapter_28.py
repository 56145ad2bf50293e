"""Figures 28.1 to 28.3: the targeted posterior in small samples."""

from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, log_softmax, logit, ndtr

import tmlepy as tp
from tmlepy.arrays import Floats
from tmlepy.book.drawings.drawing import TRUTH, Drawing, curves, panels
from tmlepy.book.recipe import target_of
from tmlepy.lazy import load
from tmlepy.results.plots import styled
from tmlepy.simulation.performance import average, variance

SIZES, Z = (30, 50, 100, 150, 200, 250), 1.959964
IDEALS, SCALES = {"bias": 0, "coverage": 0.95}, {"variance": " times n", "length": " times √n"}
OUTCOME_MODELS = {"correct": "~ A * W1 * W2", "misspecified": "~ A + W1 + W2"}


def _truth() -> float:
    return target_of(tp.scenarios.modified_risk())[1]


@cache
def _priors() -> dict[str, Any]:
    """Beta distributions on (-1, 1). The informative ones have the truth as their mean."""
    beta, mean = load("scipy.stats").beta, (_truth() + 1) / 2
    priors = {"uniform prior": beta(1, 1, -1, 2)}
    for spread in (0.25, 0.1):
        size = 4 * mean * (1 - mean) / spread - 1
        priors[f"prior of variance {spread}"] = beta(mean * size, (1 - mean) * size, -1, 2)
    return priors


def _densities(reps: None, **options: Any) -> pd.DataFrame:
    effect = np.linspace(-1, 1, 401)
    lines = [
        pd.DataFrame({"prior": name, "effect": effect, "density": prior.pdf(effect)})
        for name, prior in _priors().items()
    ]
    return pd.concat(lines, ignore_index=True)


def _prior_lines(figure: Any, frame: pd.DataFrame) -> None:
    ax, lines = figure.subplots(), frame.groupby("prior", sort=False)
    for (label, line), colour, _, dash in styled(lines):
        ax.plot(line["effect"], line["density"], color=colour, linestyle=dash, label=label)
    ax.axvline(_truth(), label="truth", **TRUTH)
    ax.set(xlabel="Risk difference", ylabel="Prior density", ylim=(0, None))


def _submodel(data: pd.DataFrame, res: Any) -> tuple[Floats, Floats]:
    """The effect and the likelihood along a grid on the submodel through the TMLE.

    `Results.posterior` tempers this likelihood, so it cannot show the uncorrected intervals.
    """
    a, y, fitted = data["A"].to_numpy(int), data["Y"].to_numpy(), res.predictions
    q = fitted[["q_targeted[0]", "q_targeted[1]"]].to_numpy().T.clip(1e-9, 1 - 1e-9)
    h = [[-1], [1]] / fitted[["g_truncated[0]", "g_truncated[1]"]].to_numpy().T
    epsilon = np.linspace(-8, 8, 201)[:, None] / (len(y) * res.bse["ate"])
    logits = logit(q) + epsilon[..., None] * h
    log_masses = log_softmax(epsilon * (q[1] - q[0]), axis=1)
    effect = np.sum(np.exp(log_masses) * np.diff(expit(logits), axis=1)[:, 0], axis=1)
    log = np.sum(log_expit((2 * y - 1) * logits[:, a, range(len(y))]) + log_masses, axis=1)
    return effect, np.exp(log - log.max())


def _posteriors(data: pd.DataFrame, res: Any) -> dict[str, list[float]]:
    """Under each prior: the mean, the credible interval, and that interval corrected."""
    effect, likelihood = _submodel(data, res)
    order, found, tail = np.argsort(effect), {}, None
    for name, prior in _priors().items():
        masses = likelihood * np.abs(np.gradient(prior.cdf(effect)))
        masses /= masses.sum()
        mean = masses @ effect
        # The flat prior comes first, and its spread is the likelihood's own (28.13).
        tail = tail or ndtr(-Z * res.bse["ate"] / np.sqrt(masses @ (effect - mean) ** 2))
        below = np.cumsum(masses[order]) - masses[order] / 2
        found[name] = [mean, *np.interp([0.025, 0.975, tail, 1 - tail], below, effect[order])]
    return found


def _analysis(data: pd.DataFrame) -> dict[str, float]:
    model, figures = tp.tmle("Y ~ A | W1 + W2", data), {}
    for q, formula in OUTCOME_MODELS.items():
        res = model.fit(
            outcome_model=formula,
            treatment_model="~ W1 * W2",
            estimators="tmle",
            fluctuation="single",
            variance="ic",
        )
        wald = [res.params["ate"], *res.conf_int().loc["ate"].tolist() * 2]
        for name, (estimate, *limits) in ({"TMLE": wald} | _posteriors(data, res)).items():
            figures[f"estimate|{q}|{name}"] = estimate
            for kind, (lower, upper) in {"": limits[:2], "corrected ": limits[2:]}.items():
                figures[f"{kind}coverage|{q}|{name}"] = float(lower <= _truth() <= upper)
                figures[f"{kind}length|{q}|{name}"] = upper - lower
    return figures


def _measure(measure: str, draws: pd.DataFrame, n: int, key: str) -> tuple[float, float]:
    if measure in ("variance", "bias"):
        errors = draws[f"estimate|{key}"].to_numpy() - _truth()
        return variance(np.sqrt(n) * errors) if measure == "variance" else average(errors)
    return average(draws[f"{measure}|{key}"].to_numpy() * (n**0.5 if "length" in measure else 1))


def _performance(shown: list[tuple[str, str]], reps: int, **options: Any) -> pd.DataFrame:
    """`shown` has each panel's measure and outcome model."""
    rows = []
    for n in SIZES:
        study = tp.simulate(tp.scenarios.modified_risk(), _analysis, n=n, reps=reps, **options)
        draws = study.estimates["estimate"].unstack("analysis")
        for letter, (measure, q) in zip("abcdef", shown, strict=False):
            for name in ("TMLE", *_priors()):
                figures = _measure(measure, draws, n, f"{q}|{name}")
                rows.append([f"({letter}) Q {q}", measure, n, name, *figures])
    return pd.DataFrame(rows, columns=["panel", "measure", "n", "estimator", "value", "mc_error"])


def _by_size(figure: Any, frame: pd.DataFrame) -> None:
    for ax, rows in panels(figure, frame, 2, sharex=True, sharey="col"):
        curves(ax, rows, "n")
        measure = rows["measure"].iloc[0]
        if (kind := measure.removeprefix("corrected ")) in IDEALS:
            ax.axhline(IDEALS[kind], label="ideal", **TRUTH)
        ax.set_ylabel(measure.capitalize() + SCALES.get(kind, ""))
    for ax in figure.axes[-2:]:
        ax.set(xlabel="Sample size", xticks=SIZES)


SETTINGS = (
    "g is correct, and the misspecified Q has main terms only. The priors are those of Figure "
    "28.1, and a Bayesian estimate is the posterior mean. Bands are 95% Monte Carlo intervals."
)
GRID = "A grid on the submodel takes the place of Metropolis-Hastings."
FIGURES = {
    "28.1": Drawing(
        "Three priors for a risk difference",
        "exact",
        _densities,
        _prior_lines,
        "Beta distributions on (-1, 1): a flat one, and two whose mean is the truth.",
    ),
    "28.2": Drawing(
        "Variance and bias of the posterior mean",
        "behaves as the book describes",
        partial(_performance, [(one, q) for q in OUTCOME_MODELS for one in ("variance", "bias")]),
        _by_size,
        SETTINGS,
        GRID,
        reps=400,
        size=(7.2, 6),
    ),
    "28.3": Drawing(
        "Coverage and length of credible intervals",
        "behaves as the book describes",
        partial(
            _performance,
            [(one, q) for q in OUTCOME_MODELS for one in ("coverage", "length")]
            + [(f"corrected {one}", "misspecified") for one in ("coverage", "length")],
        ),
        _by_size,
        SETTINGS,
        f"{GRID} The correction's tail probability needs the normal distribution function, not "
        "its printed inverse. The book does not say which Q panels (e) and (f) have. Lengths are "
        "times the root of n, which levels them; the caption has n.",
        reps=400,
        size=(7.2, 8),
    ),
}
