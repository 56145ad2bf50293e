"""How much unmeasured confounding it would take to explain an effect away."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.data import Data
from tmlepy.errors import check_between
from tmlepy.inference.reported import Reported
from tmlepy.record import record
from tmlepy.results import numbers
from tmlepy.results.plots import COLOURS, axes, finish
from tmlepy.results.table import Table

# VanderWeele and Ding's conversion of a standardized difference to a log risk ratio.
LOG_RATIO_PER_SD = 0.91
ROWS = {
    "estimate": "Estimate",
    "causal_gap": "Causal gap",
    "e_value": "E-value of the estimate",
    "e_value_ci": "E-value of the interval",
    "robustness_value": "Robustness value of the estimate",
    "robustness_value_ci": "Robustness value of the interval",
    "bias_bound": "Largest bias from the stated confounder",
    "lower_bound": "  the effect is then at least",
    "upper_bound": "  and at most",
}


@record
class BiasBound:
    """A difference and its interval, the same as log ratios, and the scale of its bias bound."""

    difference: Floats
    log_ratio: Floats
    scale: float

    def bias(self, outcome: Floats | float, treatment: Floats | float) -> Floats:
        """The bound of Chernozhukov, Cinelli, Newey, Sharma and Syrgkanis (2022)."""
        return self.scale * np.sqrt(outcome * treatment / (1 - treatment))

    def robustness(self, distance: float) -> float:
        """The equal strength on both sides at which the bound reaches `distance`."""
        f = (distance / self.scale) ** 2 if self.scale else math.inf
        return 2 / (1 + math.sqrt(1 + 4 / f)) if f else 0.0


def effects(
    scales: Mapping[int, float], data: Data, reported: Reported, alpha: float
) -> dict[str, BiasBound]:
    """`scales` has the differences, by their place among the parameters."""
    members, found = reported.parameters.members, {}
    figures = np.vstack([reported.natural.values, reported.interval(alpha)])
    spread = np.sqrt(np.cov(data.y, aweights=data.sampling.weights * data.observed))
    for position, scale in scales.items():
        terms, difference = members[position].terms, figures[:, position]
        if data.binary:
            ratios = [
                i for i, one in enumerate(members) if one.terms == terms and one.scale == "log"
            ]
            log_ratio = (
                np.log(np.maximum(figures[:, ratios[0]], 1e-300)) if ratios else np.full(3, np.nan)
            )
        else:
            log_ratio = LOG_RATIO_PER_SD * difference / spread
        found[members[position].name] = BiasBound(difference, log_ratio, float(scale))
    return found


def _clearance(figures: Floats) -> float:
    """How far the interval is from zero."""
    return float(np.maximum(np.maximum(figures[1], -figures[2]), 0))


def _e_value(log_ratio: float) -> float:
    ratio = float(np.exp(min(abs(log_ratio), 300)))
    return ratio + math.sqrt(ratio * (ratio - 1))


def sensitivity_table(
    found: dict[str, BiasBound], title: str, binary: bool, outcome: float, treatment: float
) -> Table:
    check_between("outcome_r2", outcome, 0, 1, closed=True)
    check_between("treatment_r2", treatment, 0, 1, closed=True)
    lines = {}
    for name, effect in found.items():
        value, gap = effect.difference[0], _clearance(effect.difference)
        bias = float(effect.bias(outcome, treatment))
        lines[name] = [
            *(value, math.copysign(gap, value)),
            *(_e_value(effect.log_ratio[0]), _e_value(_clearance(effect.log_ratio))),
            *(effect.robustness(abs(value)), effect.robustness(gap)),
            *(bias, value - bias, value + bias),
        ]
    frame = pd.DataFrame(lines, index=list(ROWS)).T.rename_axis("parameter")
    write = numbers.formatter(frame["estimate"], frame["bias_bound"])
    styles = {"e_value": "{:.2f}".format, "robustness_value": "{:.1%}".format}
    rows = [
        [text, *map(styles.get(key.removesuffix("_ci"), write), frame[key])]
        for key, text in ROWS.items()
    ]
    notes = [
        "Causal gap: the bias, from any source, at which the interval would include no effect.",
        "E-value: the risk ratio with both treatment and outcome that a confounder would need"
        + ("." if binary else "; approximate, from the standardized difference."),
        "Robustness value: the share of what is left unexplained, in both the outcome and the "
        "treatment, that a confounder would need to explain.",
        f"The stated confounder explains {outcome:.1%} of it in the outcome and {treatment:.1%} "
        "in the treatment.",
    ]
    return Table(f"Sensitivity: {title}", ["", *found], rows, notes, frame=frame)


def plot(ax: Any, effect: BiasBound, name: str) -> Any:
    ax, value = axes(ax), effect.difference[0]
    robustness = effect.robustness(abs(value))
    grid = np.linspace(0, min(0.95, max(0.05, 2 * robustness)), 120)
    adjusted = value - np.sign(value) * effect.bias(grid[:, None], grid)
    contours = ax.contour(100 * grid, 100 * grid, adjusted, 8, colors="0.5", linewidths=0.8)
    ax.clabel(contours, [level for level in contours.levels if level], fontsize="small")
    null = ax.contour(100 * grid, 100 * grid, adjusted, [0], colors=COLOURS[1], linewidths=2.5)
    point = ax.plot(100 * robustness, 100 * robustness, "D", color="black")[0]
    legend = {
        "no effect": null.legend_elements()[0][0],
        f"robustness value {robustness:.1%}": point,
    }
    share = "Percent of the unexplained variation in the {} that it explains"
    title = f"{name} after the worst bias from an unmeasured confounder"
    return finish(ax, title, share.format("treatment"), share.format("outcome"), legend)
