"""Run a table's simulations, and set each figure beside the printed one."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.book.recipe import Recipe
from tmlepy.datasets import shipped
from tmlepy.simulation.performance import average, variance
from tmlepy.simulation.runner import simulate

# Monte Carlo errors by which two figures may differ; the tables have over a thousand cells.
TOLERANCE = 3


def printed_cells(number: str) -> pd.DataFrame:
    """A table's cells, with the book's figures as the text that it prints."""
    cells = pd.read_csv(shipped("book_tables.csv"), dtype=str).query("table == @number")
    return cells.drop(columns="table").reset_index(drop=True)


def reproduce(cells: pd.DataFrame, recipe: Recipe, reps: int, **options: Any) -> pd.DataFrame:
    """Add `reproduced`, `mc_error` and `agrees` to the printed cells that have a simulation."""
    draws, truths, book_reps = {}, {}, {}
    for run in recipe.runs(reps):
        times = run.reps or max(2, round(reps * run.share))
        study = simulate(run.scenario, run.analysis, n=run.n, reps=times, **options)
        known = run.scenario.truth if isinstance(run.scenario.truth, Mapping) else {}
        wanted = "ate" if "ate" in known else next(iter(known), "mean")
        estimates = study.estimates["estimate"].unstack("replicate")
        for (key, parameter, variant), values in zip(
            estimates.index, estimates.to_numpy(), strict=True
        ):
            if parameter in (wanted, "value"):
                bound, _, estimator = variant.partition(" ")
                key = f"{key.format(bound)} {estimator}".strip()
                draws[key], truths[key] = values, known.get(wanted, np.nan)
                book_reps[key] = run.reps or recipe.reps

    rows = {}
    for cell, scenario, estimator, metric, printed in cells.itertuples():
        scenario, _, sample = scenario.partition("_sample_")
        key = f"{scenario} {estimator}"
        if f"{key} {metric}" in draws:
            key, metric = f"{key} {metric}", "mean"
        if key not in draws and recipe.incomplete:
            continue
        values = draws[key]
        if sample:
            value, error = values[int(sample) - 1], values.std(ddof=1)
        else:
            baseline = draws.get(f"{scenario} {recipe.baseline}", values)[: len(values)]
            value, error = _measure(metric, values, truths[key], baseline)
        # The book's figure has Monte Carlo error too, from its own number of replicates.
        allowed = TOLERANCE * error * np.sqrt(1 + len(values) / book_reps[key])
        agrees = abs(value - float(printed)) <= allowed + _rounding(printed)
        rows[cell] = float(printed), value, error, agrees
    figures = pd.DataFrame(
        rows.values(), list(rows), ["published", "reproduced", "mc_error", "agrees"]
    )
    return cells.drop(columns="published").join(figures.astype({"agrees": "boolean"}), how="inner")


def _measure(metric: str, values: Floats, truth: float, baseline: Floats) -> tuple[float, float]:
    match metric.removeprefix("r2_"):
        case "mean":
            return average(values)
        case "bias":
            return average(values - truth)
        case "variance":
            return variance(values)
        case "sd":
            return _root(*variance(values))
        case "mse":
            return average((values - truth) ** 2)
        case "rmse":
            return _root(*average((values - truth) ** 2))
        case "relative_efficiency":
            values, baseline = baseline, values
    squares, reference = (values - truth) ** 2, (baseline - truth) ** 2
    ratio = np.nanmean(squares) / np.nanmean(reference)
    return float(ratio), float(average(squares - ratio * reference)[1] / np.nanmean(reference))


def _root(value: float, error: float) -> tuple[float, float]:
    return np.sqrt(value), error / (2 * np.sqrt(value) or 1)


def _rounding(printed: str) -> float:
    """Half of the last printed digit. The book rounds some large figures to a single digit."""
    number = Decimal(printed)
    if printed.isdecimal() and printed.endswith("00"):
        number = number.normalize()
    return 10.0 ** int(number.as_tuple().exponent) / 2
