"""The pictures of a conditional effect. Each frame has estimates with their limits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.results import numbers, plots
from tmlepy.results.plots import COLOURS, GUIDE


def _lines(frame: pd.DataFrame) -> dict[str, Floats]:
    return {"": frame[["estimate", "ci_lower", "ci_upper"]].to_numpy().T}


def groups(ax: Any, frame: pd.DataFrame, mean: float, title: str, alpha: float) -> Any:
    names = frame.index.get_level_values(0).tolist()
    measure = f"Effect with {numbers.level(alpha)} interval"
    order = "From the lowest predicted effect up"
    ax = plots.curves(ax, names, _lines(frame), title, order, measure, 0)
    ax.legend(
        [ax.axhline(mean, color=COLOURS[1], linestyle="--")], ["average effect"], fontsize="small"
    )
    return ax


def along(
    ax: Any,
    frame: pd.DataFrame,
    people: Floats,
    labels: Sequence[str],
    title: str,
    name: str,
    alpha: float,
) -> Any:
    """`people` has lines for the modifier and the learned effect. Levels have `labels`."""
    ax, (x, effect) = plots.axes(ax), people
    if labels:
        x = x + np.random.default_rng(0).uniform(-0.2, 0.2, len(x))
        ax.set_xticks(range(len(labels)), [plots.plain(label, 14) for label in labels])
    dots = ax.plot(x, effect, ".", color=COLOURS[6], ms=3, alpha=0.5, rasterized=True)[0]
    ax.vlines(frame["at"], frame["ci_lower"], frame["ci_upper"], color=COLOURS[3], zorder=3)
    means = ax.plot(frame["at"], frame["estimate"], "o", color=COLOURS[3], zorder=3)[0]
    ax.axhline(0, **GUIDE)
    legend = {
        "each person's learned effect": dots,
        f"a group's mean, with {numbers.level(alpha)} interval": means,
    }
    return plots.finish(ax, title, name, "Effect", legend)


def gain(
    ax: Any, treated: Floats, frame: pd.DataFrame, title: str, better: str, alpha: float
) -> Any:
    measure = f"Extra benefit ({better} is better), with {numbers.level(alpha)} intervals"
    return plots.curves(
        ax, treated, _lines(frame), title, "Percent treated, by priority", measure, 0
    )
