"""The pictures of policies, of the dose-response curve, and of incremental effects."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.results.plots import COLOURS, GUIDE, axes, curves, finish, log_axis, noted, styled

BINS = 30


def _edges(doses: Floats) -> Floats:
    """Whole numbers get bins of whole width, or some would hold more of them than others."""
    low, high = float(doses.min()), float(doses.max())
    if (doses % 1).any():
        return np.linspace(low, high, BINS + 1)
    width = max((high - low) // BINS, 1)
    return np.arange(low - 0.5, high + width, width)


def policies(ax: Any, lines: Mapping[str, Floats], figures: pd.DataFrame, dose: str) -> Any:
    """Each policy has lines for the doses before and after, the ratios and the rows' weights."""
    ax, legend = axes(ax), dict[str, Any]()
    edges = _edges(np.concatenate([own[:2].ravel() for own in lines.values()] or [np.zeros(1)]))

    def shares(doses: Floats, weights: Floats) -> Floats:
        return 100 * np.histogram(doses, edges, weights=weights)[0] / (weights.sum() + 1e-300)

    for (name, own), colour, marker, dash in styled(lines.items()):
        (before, after, ratio, weights), row = own, figures.loc[name]
        if not legend:
            legend["observed"] = ax.stairs(shares(before, weights), edges, fill=True, color="0.85")
        words = (
            f"{name}: mean ratio {row.mean_ratio:.2f}, effective size {row.effective:,.0f}, "
            f"{row.outside:.1%} outside"
        )
        legend[words] = ax.stairs(shares(after, weights), edges, color=colour, linestyle=dash)
        legend[f"observed, weighted for {name}"] = ax.plot(
            (edges[1:] + edges[:-1]) / 2,
            shares(before, ratio * weights),
            marker,
            color=colour,
            ms=3,
        )[0]
    ax.set_ylim(top=ax.get_ylim()[1] * (1.1 + 0.08 * len(legend)))
    return finish(ax, "Doses received, and under each policy", dose, "Percent of people", legend)


def banded(ax: Any, curve: pd.DataFrame, title: str, along: str, measure: str, level: str) -> Any:
    """`curve` is indexed by what it runs along, and its first column is the estimate."""
    ax, x = axes(ax), curve.index
    look = {"color": COLOURS[0], "linewidth": 0}
    legend = {
        f"{level} {words}": ax.fill_between(
            x, curve[f"{kind}_lower"], curve[f"{kind}_upper"], alpha=shade, **look
        )
        for kind, words, shade in (("ci", "at each point", 0.3), ("band", "over the curve", 0.12))
    }
    ax.plot(x, curve.iloc[:, 0], color=COLOURS[0])
    return finish(ax, title, along, measure, legend)


def by_subgroup(
    ax: Any,
    frames: Mapping[str, pd.DataFrame],
    title: str,
    along: str,
    measure: str,
    level: str,
    notes: Sequence[str],
) -> Any:
    """Several curves like that of `banded`, with their pointwise intervals alone."""
    lines = {k: one[["mean", "ci_lower", "ci_upper"]].to_numpy().T for k, one in frames.items()}
    x, measure = next(iter(frames.values())).index, f"{measure}, with {level} intervals"
    return noted(curves(ax, x, lines, title, along, measure, None), notes)


def on_odds(ax: Any) -> Any:
    log_axis(ax, "x")
    ax.axvline(1, **GUIDE)
    return ax


def over_histogram(ax: Any, doses: Floats, weights: Floats) -> Any:
    """Draw the doses received along the foot of a curve."""
    (low, high), (left, right) = ax.get_ylim(), ax.get_xlim()
    margin = (right - left) / 4
    shown = (doses > left - margin) & (doses < right + margin)
    heights, edges = np.histogram(doses[shown], _edges(doses[shown]), weights=weights[shown])
    foot = low - 0.25 * (high - low)
    if ax.dataLim.y0 >= 0:  # A risk's axis stops at 0, even if the curve then crosses the bars.
        foot = max(foot, 0)
    tops = foot + 0.19 * (high - foot) * heights / heights.max()
    ax.stairs(tops, edges, baseline=foot, fill=True, color="0.8", zorder=0)
    ax.set(xlim=edges[[0, -1]], ylim=(foot, high))
    return ax


def weights(ax: Any, doses: Floats, values: Floats, dose: str) -> Any:
    ax, rows = axes(ax), values > 0
    ax.plot(doses[rows], values[rows], ".", color=COLOURS[0], ms=4, alpha=0.5, rasterized=True)
    log_axis(ax, "y")
    ax.axhline(1, **GUIDE)
    return finish(ax, "Each row's weight", dose, "Density ratio")
