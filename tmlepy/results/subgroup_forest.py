"""The forest plot of subgroups, with the counts and figures that a journal prints beside it."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import capitalized
from tmlepy.inference.parameters import Parameter
from tmlepy.inference.reported import Reported
from tmlepy.lazy import load
from tmlepy.results import numbers
from tmlepy.results.labels import Labels
from tmlepy.results.plots import COLOURS, GUIDE, log_axis, new_axes, plain, text_width

# In points.
TYPE, LINE, GAP, PLOT_WIDTH = 9, 16, 14, 170


class Line(NamedTuple):
    """A row's text on each side of the plot, and any estimate with its limits."""

    left: Sequence[str]
    right: Sequence[str] = ()
    figures: Floats | None = None
    bold: bool = False


def lines(
    effect: Parameter,
    name: str,
    labels: Labels,
    reported: Reported,
    counts: Floats,
    p_value: Callable[[list[str]], float],
    alpha: float,
) -> Iterator[Line]:
    """One overall `effect` and the same in each subgroup. `counts` has each mean's n and events."""
    assert labels.groupings is not None
    parameters = labels.parameters
    figures = reported.figures(alpha)
    rows = [
        parameters.names.index(effect.name + suffix) for suffix in ["", *labels.groupings.suffixes]
    ]
    write = numbers.formatter(figures[0, rows], figures[1, rows])

    def line(group: str, row: int) -> Line:
        value, _, low, high, _ = figures[:5, row]
        cells = [
            "/".join(f"{number:,.0f}" for number in counts[::-1, mean])
            for mean in parameters.members[row].terms
        ]
        text = write(value) + f" ({write(low)} to {write(high)})" * (not np.isnan(low))
        text = text.replace("-", "\N{MINUS SIGN}") or "not estimable"
        return Line([group, *cells], [text], np.array([value, low, high]), row == rows[0])

    compared = _compared(effect, labels)
    what = "n" if len(counts) == 1 else "events/n"
    arms = [labels.means[mean].partition(" by time ")[0] for mean in effect.terms]
    yield Line(
        ["", *(f"{plain(arm, 22)}\n{what}" if labels.arms else what for arm in arms)],
        [
            f"{plain(_measure(name, reported.binary), 28)}\n({numbers.level(alpha)} CI)",
            ("P for\ninteraction" if effect.tested else "P for a\ndifference") * compared,
        ],
        bold=True,
    )
    later = iter(rows[1:])
    for variable in labels.groupings.each:
        gaps = [effect.name + gap for gap in variable.gaps]
        tested = (numbers.p_value(p_value(gaps)) or "none") if compared else ""
        yield Line([plain(variable.title)], ["", tested], bold=True)
        for group in variable.groups:
            signed = group.replace(" <= ", " ≤ ").replace(" >= ", " ≥ ").replace(" != ", " ≠ ")
            yield line("   " + plain(signed), next(later))
    yield line("Overall", rows[0])


def _compared(effect: Parameter, labels: Labels) -> bool:
    """Whether the subgroups are tested against each other on this parameter."""
    assert labels.groupings is not None
    return effect.name + labels.groupings.each[0].gaps[0] in labels.parameters.names


def _notes(effect: Parameter, labels: Labels, estimator: str, imputed: bool) -> str:
    assert labels.groupings is not None
    counted = "people" if effect.time is not None else "rows with an observed outcome"
    counted += " whose treatment agrees with each regime" * bool(labels.regimes)
    notes = [
        f"Estimates by {estimator}. Counts are of {counted}, without weights",
        ", and of the events seen by that time" * (effect.time is not None),
        ", averaged over the imputed sets" * imputed,
        ". The p-value tests that a variable's subgroups do not differ on the scale shown"
        * _compared(effect, labels),
        ". ",
        " ".join(labels.groupings.notes),
    ]
    return "".join(notes)


def draw(
    ax: Any, rows: Sequence[Line], effect: Parameter, labels: Labels, estimator: str, imputed: bool
) -> Any:
    # A header takes a row for each of its lines.
    depths = [1 + max(cell.count("\n") for cell in (*row.left, *row.right)) for row in rows]
    places = (np.cumsum(depths) - 1).tolist()
    left, right = _widths([row.left for row in rows]), _widths([row.right for row in rows])
    if ax is None:
        width, height = sum(left) + sum(right) + PLOT_WIDTH, LINE * (sum(depths) + 8)
        ax = new_axes(width / 72 + 0.2, height / 72)
    ax.spines[["top", "left", "right"]].set_visible(False)

    def put(text: str, side: int, offset: float, place: float, **look: Any) -> None:
        where = {"xycoords": ("axes fraction", "data"), "textcoords": "offset points"}
        ax.annotate(text, (side, place), (offset, -5), va="bottom", size=TYPE, **where, **look)

    for place, row in zip(places, rows, strict=True):
        weight = "bold" if row.bold else "normal"
        for column, text in enumerate(row.left):
            edge = -sum(left[column + 1 :]) - GAP if column else -sum(left)
            put(text, 0, edge, place, ha="right" if column else "left", weight=weight)
        for column, text in enumerate(row.right):
            put(text, 1, sum(right[: column + 1]), place, ha="right", weight=weight)
        if row.figures is not None:
            value, low, high = np.where(np.isfinite(row.figures), row.figures, np.nan)
            colour = "black" if row.bold else COLOURS[0]
            ax.hlines(place, low, high, color=colour)
            ax.plot(value, place, "D" if row.bold else "s", color=colour, ms=6 if row.bold else 5)
    ax.set(yticks=[], ylim=(places[-1] + 0.7, -0.5))
    if effect.tested:
        ax.axvline(effect.is_ratio, ymax=1 - depths[0] / (places[-1] + 1.2), **GUIDE)
    if effect.is_ratio:
        log_axis(ax, "x")
        ax.xaxis.set_minor_formatter("")
        ax.set_xticks(_ratio_ticks(*ax.get_xlim()))
    else:
        ax.locator_params("x", nbins=4)
    ax.tick_params(which="both", labelsize=TYPE)
    measure = "Difference" if effect.tested else "Estimate"
    ax.set_xlabel("Ratio (log scale)" if effect.is_ratio else measure, fontsize=TYPE)
    title, notes = labels.title, _notes(effect, labels, estimator, imputed)
    characters = int((sum(left) + sum(right) + PLOT_WIDTH) / 5)
    start = {"xycoords": "axes fraction", "textcoords": "offset points"}
    ax.annotate(plain(title, 3 * characters // 4), (0, 1), (-sum(left), 8), size=11, **start)
    ax.annotate(plain(notes, characters), (0, 0), (-sum(left), -44), size=8, va="top", **start)
    return ax


def _ratio_ticks(low: float, high: float) -> list[float]:
    """A few round ratios, for an axis that is too short for matplotlib's own."""
    reach = np.log(high / low)
    if reach < 1.5:
        ticks = load("matplotlib.ticker").MaxNLocator(4, steps=[1, 2, 5]).tick_values(low, high)
    else:
        steps = (1, 2, 5) if reach < 4 else (1,)
        ticks = np.outer(10.0 ** (np.arange(-4, 5) * (1 + reach // 12)), steps).ravel()
    return [tick for tick in ticks if low <= tick <= high]


def _measure(name: str, risks: bool) -> str:
    """A parameter's name as a column's heading."""
    kind, rest = re.findall(r"(\w*)(.*)", name)[0]
    difference = "risk difference" if risks else "mean difference"
    kind = difference if kind in ("ate", "att", "atc", "ato") else kind.replace("_", " ")
    return capitalized(kind).replace("Rmst", "RMST") + rest.replace("[", " [", 1)


def _widths(rows: Sequence[Sequence[str]]) -> list[float]:
    return [
        GAP + max(text_width(row[column], TYPE) for row in rows if column < len(row))
        for column in range(max(map(len, rows)))
    ]
