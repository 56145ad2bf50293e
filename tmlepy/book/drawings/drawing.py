"""How a figure is declared, and the marks that several figures share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tmlepy.results.plots import styled

TRUTH = {"color": "0.3", "linestyle": ":", "linewidth": 1.2, "zorder": 1}


@dataclass(frozen=True)
class Drawing:
    """A figure. `numbers(reps, seed=, n_jobs=, progress=)` returns the data frame that
    `picture(figure, frame)` draws on an empty matplotlib figure of `size` inches.

    `reps` is the default number of replicates, and None where the figure has none. Whatever is
    drawn with a `label` goes into one legend below the panels.
    """

    title: str
    status: str
    numbers: Callable[..., pd.DataFrame]
    picture: Callable[[Any, pd.DataFrame], None]
    settings: str
    corrections: str = ""
    reps: int | None = None
    size: tuple[float, float] = (7.2, 4.6)


def panels(
    figure: Any, frame: pd.DataFrame, columns: int, **sharing: Any
) -> Iterator[tuple[Any, pd.DataFrame]]:
    """Titled axes for each value of the column `panel`, with its rows."""
    groups = frame.groupby("panel", sort=False)
    grid = figure.subplots(len(groups) // columns, columns, squeeze=False, **sharing)
    for ax, (title, rows) in zip(grid.flat, groups, strict=True):
        ax.set_title(title, fontsize="medium")
        yield ax, rows


def curves(ax: Any, rows: pd.DataFrame, x: str) -> None:
    """A line of `value` for each `estimator`, in a band of 1.96 times its `mc_error`."""
    lines = rows.groupby("estimator", sort=False)
    for (label, line), colour, marker, dash in styled(lines):
        at, value, reach = line[x], line["value"], 1.96 * line["mc_error"]
        ax.plot(at, value, color=colour, marker=marker, ms=4, linestyle=dash, label=label)
        ax.fill_between(at, value - reach, value + reach, color=colour, alpha=0.1, linewidth=0)
