"""The figures that show a table's simulation: chapters 13, 14, 19, 21 and 25."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.book import chapter_13
from tmlepy.book.cells import Draws, draw
from tmlepy.book.contents import RECIPES
from tmlepy.book.drawings.drawing import TRUTH, Drawing, curves, panels
from tmlepy.book.recipe import Run, Specifications
from tmlepy.lazy import load
from tmlepy.results.plots import COLOURS, styled
from tmlepy.simulation.performance import average

RIVALS = {
    "unadjusted": "Unadjusted",
    "mle": "MLE",
    "ols": "OLS",
    "wls": "WLS",
    "iptw": "IPTW",
    "a_iptw": "A-IPTW",
    "a_ipcw": "A-IPCW",
    "pscore": "Propensity strata",
    "matching": "Matching",
    "tmle": "TMLE",
    "c_tmle": "C-TMLE",
}
CASE_CONTROL = {
    "iptw_m": "IPTW, wrong g",
    "iptw_c": "IPTW, right g",
    "ccw_mle_m": "MLE, wrong Q",
    "ccw_tmle_mc": "TMLE, wrong Q",
    "ccw_tmle_cc": "TMLE, right Q and g",
    "ccw_mle_c": "MLE, right Q",
}


def _runs(table: str, reps: int, variant: bool = False) -> list[Run]:
    return [run for run in RECIPES[table].runs(reps) if run.variant == variant]


def _narrowed(runs: Iterable[Run], scenarios: Iterable[str]) -> Iterator[Run]:
    """Leave out the models and bounds that a table has and its figure does not show."""
    for run in runs:
        if not isinstance(fits := run.analysis, Specifications):
            yield run
            continue
        shown = [
            (model, label)
            for model in fits.models
            for label in fits.estimators
            if f"{model}_{label.rpartition(' ')[0]}".rstrip("_") in scenarios
        ]
        if shown:
            models = {model: fits.models[model] for model, _ in shown}
            estimators = {label: fits.estimators[label] for _, label in shown}
            yield replace(run, analysis=replace(fits, models=models, estimators=estimators))


def _spreads(table: str, titles: Mapping[str, str], reps: int, **options: Any) -> pd.DataFrame:
    draws, rows = draw(_narrowed(_runs(table, reps), titles), reps, **options), []
    for scenario, title in titles.items():
        for name, label in RIVALS.items():
            if found := draws.get(f"{scenario} {name}"):
                quantiles = np.nanpercentile(found.values, [2.5, 25, 75, 97.5])
                rows.append([title, label, found.truth, *average(found.values), *quantiles])
    columns = ["panel", "estimator", "truth", "mean", "mc_error", "2.5%", "25%", "75%", "97.5%"]
    return pd.DataFrame(rows, columns=columns)


def _bars(measure: str, figure: Any, frame: pd.DataFrame) -> None:
    for ax, rows in panels(figure, frame, frame["panel"].nunique(), sharey=True):
        at, colour = rows["estimator"], COLOURS[0]
        ax.hlines(at, rows["2.5%"], rows["97.5%"], colour, linewidth=1, label="middle 95%")
        ax.hlines(at, rows["25%"], rows["75%"], colour, linewidth=4, label="middle 50%")
        ax.plot(rows["mean"], at, "o", color="black", mfc="white", ms=5, label="mean")
        ax.axvline(rows["truth"].iloc[0], label="truth", **TRUTH)
        ax.set(xlabel=f"Estimate of the {measure}", ylim=(len(rows) - 0.5, -0.5))


def _case_control_bias(simulation: int, reps: int, **options: Any) -> pd.DataFrame:
    draws = draw([_runs("13.1", reps)[simulation - 1]], reps, **options)
    rows = [
        (f"{cases:,} : {controls:,}", label, *average(found.values))
        for cases, controls in chapter_13.SIZES[simulation]
        for name, label in CASE_CONTROL.items()
        if (found := draws.get(f"sim{simulation}_cases{cases}_controls{controls} {name}"))
    ]
    frame = pd.DataFrame(rows, columns=["study", "estimator", "value", "mc_error"])
    return frame.assign(panel="")


def _matching_bias(reps: int, **options: Any) -> pd.DataFrame:
    rows = []
    for variant, panel in {False: "TMLE", True: "Without targeting"}.items():
        draws = draw(_runs("14.4", reps, variant), reps, **options)
        for cases in (200, 500, 1000):
            for ratio in (1, 2):
                for design in ("independent", "matched"):
                    key = f"1to{ratio}_cases{cases} ccw_{design}"
                    errors = [draws[f"match_w{index}_{key}"].values for index in range(1, 10)]
                    label = f"{design}, 1:{ratio}"
                    rows.append((panel, cases, label, *average(np.mean(errors, axis=0))))
    return pd.DataFrame(rows, columns=["panel", "cases", "estimator", "value", "mc_error"])


def _bias_curves(x: str, words: str, figure: Any, frame: pd.DataFrame) -> None:
    for ax, rows in panels(figure, frame, frame["panel"].nunique()):
        curves(ax, rows, x)
        ax.axhline(0, label="no bias", **TRUTH)
        ax.set(xlabel=words, ylabel="Bias of the odds ratio")


def _density(found: Draws, label: str) -> pd.DataFrame:
    kernel = load("scipy.stats").gaussian_kde(found.values[np.isfinite(found.values)])
    reach = 3 * np.sqrt(kernel.covariance.item())
    at = np.linspace(kernel.dataset.min() - reach, kernel.dataset.max() + reach, 200)
    columns = {"estimator": label, "truth": found.truth, "estimate": at, "density": kernel(at)}
    return pd.DataFrame(columns)


def _densities(reps: int, **options: Any) -> pd.DataFrame:
    draws = draw(_runs("25.2", reps), reps, **options)
    lines = (_density(draws[f"ivf_simulation_n3001 {one}"], RIVALS[one]) for one in ("mle", "tmle"))
    return pd.concat(lines, ignore_index=True)


def _density_curves(figure: Any, frame: pd.DataFrame) -> None:
    ax = figure.subplots()
    for (label, line), colour, _, dash in styled(frame.groupby("estimator")):
        ax.plot(line["estimate"], line["density"], color=colour, linestyle=dash, label=label)
    ax.axvline(frame["truth"].iloc[0], label="truth", **TRUTH)
    ax.set(xlabel="Estimated chance of success in four cycles", ylabel="Density", ylim=(0, None))


def _of(table: str, title: str, numbers: Any, picture: Any, note: str, reps: int) -> Drawing:
    recipe = RECIPES[table]
    settings = f"The simulation of Table {table}. {recipe.settings} {note}".strip()
    corrections = recipe.corrections and f"On that table: {recipe.corrections}"
    status = f"as Table {table}: {recipe.status}"
    return Drawing(title, status, numbers, picture, settings, corrections, reps)


def _of_spreads(
    table: str, title: str, titles: Mapping[str, str], measure: str, reps: int, note: str = ""
) -> Drawing:
    return _of(table, title, partial(_spreads, table, titles), partial(_bars, measure), note, reps)


BANDS = "Bands are 95% Monte Carlo intervals."
FIGURES = {
    **{
        f"13.{simulation + 1}": _of(
            "13.1",
            f"Bias in case-control studies, simulation {simulation}",
            partial(_case_control_bias, simulation),
            partial(_bias_curves, "study", "Cases : controls"),
            BANDS,
            200 * simulation,
        )
        for simulation in (1, 2)
    },
    "14.1": _of(
        "14.4",
        "Bias with matched and independent controls",
        _matching_bias,
        partial(_bias_curves, "cases", "Cases"),
        f"The bias is averaged over the nine matching variables. {BANDS} The default "
        "replicates are too few to tell the designs apart.",
        60,
    ),
    "19.1": _of_spreads(
        "19.1",
        "The C-TMLE and its rivals in three simulations",
        {f"simulation_{number}_n1000": f"Simulation {number}" for number in (1, 2, 3)},
        "effect",
        60,
    ),
    "19.2": _of_spreads(
        "19.5",
        "The C-TMLE and its rivals under poor overlap",
        {f"q_{q}_n1000_bound_0_025": f"Q {q}" for q in ("correct", "misspecified")},
        "effect",
        1000,
        "The figure has g between 0.025 and 0.975.",
    ),
    **{
        number: _of_spreads(
            table,
            f"{title}, with a wrong Q",
            {f"{scenario}_mc_n1000_bound_0_025": ""},
            "mean",
            250,
            "The figure has the case mc, with g bounded at 0.025.",
        )
        for number, table, scenario, title in (
            ("21.1", "21.2", "ks", "Kang and Schafer's simulation"),
            ("21.2", "21.3", "modified_1", "Modified Kang and Schafer simulation 1"),
            ("21.3", "21.3", "modified_2", "Modified Kang and Schafer simulation 2"),
        )
    },
    "25.1": _of(
        "25.2",
        "Estimates of the chance of success in fertility treatment",
        _densities,
        _density_curves,
        "The curves are Gaussian kernel densities.",
        40,
    ),
}
