"""The pictures. Each draws on given axes, and tells groups apart by shape as well as colour."""

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats, Ints
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.nuisance import CENSORING, TREATMENT
from tmlepy.lazy import load
from tmlepy.results.imputation import Filled
from tmlepy.results.labels import Labels

# Okabe and Ito's palette.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#000000", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "os^Dv<>PX"
DASHES = ("-", "--", "-.", ":")
GUIDE = {"color": "0.45", "linewidth": 0.8, "zorder": 0}
MOST_ROWS, MOST_LEVELS = 80, 8


def plain(text: object, width: int = 70) -> str:
    """Keep matplotlib from reading dollar signs as mathematics."""
    return textwrap.fill(str(text), width).replace("$", r"\$")


def styled[Item](items: Iterable[Item]) -> zip[tuple[Item, str, str, str]]:
    """Each with its colour, marker and dash."""
    return zip(items, cycle(COLOURS), cycle(MARKERS), cycle(DASHES))


def axes(ax: Any, rows: int = 0) -> Any:
    """The user's axes, or new ones tall enough for that many labelled rows."""
    return new_axes(7.2, max(2.6, 1.4 + 0.19 * rows) if rows else 4.2) if ax is None else ax


def new_axes(width: float, height: float) -> Any:
    ax = load("matplotlib.pyplot").subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def text_width(text: str, size: float) -> float:
    """In points, were it bold."""
    font = load("matplotlib.font_manager").FontProperties(size=size, weight="bold")
    measure = load("matplotlib.textpath").text_to_path.get_text_width_height_descent
    return max(float(measure(line, font, False)[0]) for line in text.split("\n"))


def noted(ax: Any, notes: Sequence[str]) -> Any:
    """Put notes on the groups at the head of their legend."""
    if notes:
        ax.get_legend().set_title(plain(" ".join(notes), 40), {"size": "x-small"})
    return ax


def finish(ax: Any, title: str, x: str, y: str, legend: Mapping[str, Any] | None = None) -> Any:
    ax.set_title(plain(title, 60), fontsize="medium")
    ax.set(xlabel=plain(x), ylabel=plain(y, 45))
    if legend:
        ax.legend(legend.values(), map(plain, legend), fontsize="small", framealpha=0.85)
    return ax


def _label_rows(ax: Any, labels: Sequence[object]) -> None:
    size = "x-small" if len(labels) > 25 else None
    short = [
        text if len(text) <= 48 else f"{text[:22]}...{text[-23:]}" for text in map(str, labels)
    ]
    ax.set_yticks(range(len(labels)), map(plain, short), fontsize=size)
    ax.set_ylim(len(labels) - 0.4, -0.6)


def _label_right(ax: Any, labels: Sequence[str], title: str) -> None:
    right = ax.secondary_yaxis("right")
    right.set_yticks(range(len(labels)), labels)
    right.set_ylabel(title)


def _dots(ax: Any, values: Any, lower: Any, upper: Any) -> None:
    ax.hlines(range(len(values)), lower, upper, color=COLOURS[0])
    ax.plot(values, range(len(values)), "o", color=COLOURS[0])


def forest(ax: Any, frame: pd.DataFrame, title: str, measure: str, null: float | None) -> Any:
    """`frame` is indexed by parameter and estimator. With several parameters, each is a row."""
    names, legend = frame.index.unique(0).tolist(), {}
    frame = frame.replace([-np.inf, np.inf], np.nan)
    if len(names) == 1:
        ax = axes(ax, 2 * len(frame))
        _dots(ax, frame["estimate"], frame["ci_lower"], frame["ci_upper"])
        absent = np.where(frame["ci_lower"].isna(), " (no interval)", "")
        _label_rows(ax, [key[1] + note for key, note in zip(frame.index, absent, strict=True)])
    else:
        ax, labels = axes(ax, len(frame) + len(names)), frame.index.unique(1)
        offsets = 0.7 * ((np.arange(len(labels)) + 0.5) / len(labels) - 0.5)
        for (label, offset), colour, marker, _ in styled(zip(labels, offsets, strict=True)):
            line, rows = frame.xs(label, level=1), np.arange(len(names)) + offset
            ax.hlines(rows, line["ci_lower"], line["ci_upper"], color=colour)
            legend[label] = ax.plot(line["estimate"], rows, marker, color=colour, ms=5)[0]
        _label_rows(ax, names)
        ax.set_ylim(top=-1.1)
        place = {"loc": "upper center", "ncols": 4, "columnspacing": 0.8, "handletextpad": 0.1}
        ax.legend(legend.values(), map(plain, legend), fontsize="small", **place)
    if null is not None:
        ax.axvline(null, **GUIDE)
    if null == 1:
        log_axis(ax, "x")
    return finish(ax, title, measure, "Parameter" if legend else "Estimator")


def log_axis(ax: Any, side: str) -> None:
    """Plain numbers, and more of them where the range holds too few powers of ten."""
    ax.set(**{f"{side}scale": "log"})
    axis, (low, high) = (ax.xaxis, ax.get_xlim()) if side == "x" else (ax.yaxis, ax.get_ylim())
    if high < 100 * low:
        axis.get_major_locator().set_params(subs=(1, 2, 5))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("{x:g}" if high < 8 * low else "")


def curves(
    ax: Any,
    x: Any,
    lines: Mapping[str, Floats],
    title: str,
    along: str,
    measure: str,
    null: float | None,
) -> Any:
    """Each line has an estimate and its limits at every `x`, which is numbers or labels."""
    ax, legend = axes(ax), {}
    for (number, name), colour, marker, dash in styled(enumerate(lines)):
        estimate, lower, upper = lines[name]
        if isinstance(x, list):
            places = np.arange(len(x)) + 0.4 * ((number + 0.5) / len(lines) - 0.5)
            ax.vlines(places, lower, upper, color=colour)
            legend[name] = ax.plot(places, estimate, marker, color=colour)[0]
            ax.set_xticks(range(len(x)), [plain(label, 14) for label in x])
            ax.set_xlim(-0.5, len(x) - 0.5)
        else:
            ax.fill_between(x, lower, upper, color=colour, alpha=0.15, linewidth=0)
            legend[name] = ax.plot(x, estimate, color=colour, linestyle=dash)[0]
    if null is not None:
        ax.axhline(null, **GUIDE)
    return finish(ax, title, along, measure, legend if all(legend) else None)


def risk_curves(
    ax: Any,
    curves: pd.DataFrame,
    at_risk: Callable[[Floats], Ints],
    title: str,
    method: str,
    stepped: bool,
    origin: float,
    counted: str,
) -> Any:
    """`curves` is indexed by curve and time; its first column is the risk or the survival.

    `counted` says who is in the rows of numbers under the axis.
    """
    labels, last = curves.index.unique(0), curves.index.get_level_values(1).max()
    names, legend, measure = [plain(label, 200) for label in labels], {}, curves.columns[0]
    crowded = len(labels) > MOST_LEVELS
    if ax is None:
        margin = max(text_width(name, 8.5) for name in names) / 72
        ax = new_axes(max(7.2, 5.8 + margin) + crowded * (1 + margin), 4.3 + 0.17 * len(labels))
    first = min(origin, curves.index.get_level_values(1).min())
    ticks = (
        load("matplotlib.ticker")
        .MaxNLocator(6, steps=[1, 2, 5, 10], integer=last > 2)
        .tick_values(first, last)
    )
    ticks = ticks[(ticks >= first) & (ticks <= last)]
    # The last step is drawn a little past its time, or its value and band would not show.
    end = last + stepped * (last - first) / 50

    def below(text: str, x: float, row: int, shift: float = 0, **look: Any) -> None:
        place = {"xycoords": ax.get_xaxis_transform(), "textcoords": "offset points"}
        ax.annotate(text, (x, 0), (shift, -58 - 12 * row), size=8.5, **place, **look)

    each = zip(range(len(labels)), labels, names, at_risk(ticks), strict=False)
    for (row, label, name, counts), colour, _, dash in styled(each):
        curve = curves.loc[label]
        x = np.r_[first, curve.index, end]
        value, low, high = (
            np.r_[measure != "risk", curve[c], curve[c].iloc[-1]]
            for c in (measure, "band_lower", "band_upper")
        )
        ax.fill_between(
            x, low, high, step="post" if stepped else None, color=colour, alpha=0.15, linewidth=0
        )
        legend[label] = ax.plot(
            x, value, drawstyle="steps-post" if stepped else "default", color=colour, linestyle=dash
        )[0]
        below(name, first, row, -26, ha="right", color=colour)
        for tick, number in zip(ticks, counts, strict=True):
            below(f"{number:,}", tick, row, ha="center", color=colour)
    below(counted, first, -1, -26 - max(text_width(name, 7.6) for name in names), weight="bold")
    ax.set_xticks(ticks)
    finish(ax, title, "Time", f"{measure.replace('_', '-').capitalize()}: {method}", legend)
    if crowded:
        ax.get_legend().set(loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def cumulative_weights(ax: Any, weights: pd.DataFrame) -> Any:
    """`weights` is indexed by regime and period."""
    ax, legend = axes(ax), {}
    for (name, rows), colour, marker, dash in styled(weights.groupby("regime", sort=False)):
        periods = rows.index.get_level_values("period")
        ax.fill_between(periods, rows["median"], rows["max"], color=colour, alpha=0.15, linewidth=0)
        legend[name] = ax.plot(
            periods, rows["median"], marker=marker, color=colour, linestyle=dash
        )[0]
    log_axis(ax, "y")
    ax.xaxis.get_major_locator().set_params(integer=True)
    return finish(
        ax, "Cumulative weights", "Period", "Followers' weights: median to largest", legend
    )


def distributions(
    ax: Any, estimates: Mapping[str, Floats], truth: float | None, title: str, name: str
) -> Any:
    ax = axes(ax, 2 * len(estimates))
    for row, values in enumerate(estimates.values()):
        values = values[np.isfinite(values)]
        jitter = np.random.default_rng(0).uniform(-0.3, 0.3, len(values))
        ax.plot(values, row + jitter, ".", color=COLOURS[6], ms=3, alpha=0.5, rasterized=True)
        if len(values):
            low, first, median, third, high = np.percentile(values, [2.5, 25, 50, 75, 97.5])
            ax.hlines([row, row], [low, first], [high, third], "black", linewidths=[1, 4], zorder=3)
            ax.plot(median, row, "o", color="black", mfc="white", zorder=4)
    _label_rows(ax, list(estimates))
    legend = {} if truth is None else {"truth": ax.axvline(truth, color=COLOURS[1], linestyle="--")}
    return finish(ax, title, f"Estimate of {name}: median, middle 50% and 95%", "Estimator", legend)


def overlap(ax: Any, sets: Sequence[BoundedFits], question: Labels) -> Any:
    """Over the rows of all imputed `sets`, or of the only one."""
    ax, each = axes(ax), [_scores(one, question) for one in sets]
    top = min(1, 1.05 * max(score.max() for curves, _ in each for score, _ in curves.values()))
    edges, legend, (names, measure) = np.linspace(0, top, 41), {}, each[0]
    for name, colour, _, dash in styled(names):
        score, weights = np.hstack([curves[name] for curves, _ in each])
        shares = np.histogram(score, edges, weights=100 * weights / weights.sum())[0]
        ax.stairs(shares, edges, fill=True, color=colour, alpha=0.15)
        legend[name] = ax.stairs(shares, edges, color=colour, linestyle=dash, linewidth=1.6)
    return finish(ax, "Overlap", measure, "Percent of the group", legend)


def _scores(nuisances: BoundedFits, question: Labels) -> tuple[dict[str, Floats], str]:
    """Each group's probabilities with their weights, and what they are of."""
    data, fits = nuisances.data, nuisances.fits
    if question.arms is None:
        score = fits[CENSORING].values[0] if CENSORING in fits else np.ones(len(data.y))
        groups = {"observed": data.observed, "missing": ~data.observed}
        curves = {name: (score, rows) for name, rows in groups.items() if rows.any()}
        measure = "Estimated probability that the outcome is observed"
    elif data.n_arms == 2:
        treated = question.arms.shown
        score = fits[TREATMENT].values[treated]
        curves = {question.arm(arm): (score, rows) for arm, rows in enumerate(data.assigned)}
        measure = f"Estimated probability of {question.arm(treated)}"
    else:
        everyone = np.ones(len(data.y), dtype=bool)
        curves = {question.arm(arm): (g, everyone) for arm, g in enumerate(fits[TREATMENT].values)}
        measure = "Estimated probability of each arm, in all rows"
    weights = data.sampling.weights
    return {k: np.array([score, weights * rows]) for k, (score, rows) in curves.items()}, measure


def imputations(ax: Any, columns: Mapping[str, Filled]) -> Any:
    """A row for each number, and for each level of a category."""
    rows: dict[str, tuple[Floats, Floats]] = {}
    for name, (observed, imputed, _) in columns.items():
        if observed.dtype.kind in "biuf":
            rows[name] = observed.to_numpy(float), imputed.to_numpy(float)
            continue
        for level in observed.value_counts().index[:MOST_LEVELS]:
            marks = ((one == level).to_numpy(float) for one in (observed, imputed))
            rows[f"{name} = {level}"] = next(marks), next(marks)
    rows = dict([*rows.items()][:MOST_ROWS])
    ax, legend = axes(ax, 3 * len(rows)), {}
    for row, pair in enumerate(rows.values()):
        observed, imputed = ((one - pair[0].mean()) / (pair[0].std() or 1) for one in pair)
        lines = ("observed", observed, row - 0.15), ("imputed", imputed, row + 0.15)
        for (label, values, place), colour, marker, _ in styled(lines):
            if len(np.unique(observed)) > 2:
                low, first, third, high = np.percentile(values, [5, 25, 75, 95])
                ax.hlines([place] * 2, [low, first], [high, third], colour, linewidths=[1, 4])
            legend[label] = ax.plot(values.mean(), place, marker, color=colour, mfc="white")[0]
        means = imputed.mean(axis=0)
        legend["each set's mean"] = ax.plot(means, 0 * means + row + 0.33, "|", color=COLOURS[1])[0]
    ax.axvline(0, **GUIDE)
    _label_rows(ax, list(rows))
    ax.set_ylim(top=-1)
    ax.legend(legend.values(), legend, fontsize="small", loc="upper center", ncols=3)
    measure = "Standard deviations from the observed mean: mean, middle 50% and 90%"
    return finish(ax, "Imputed against observed values", measure, "")


def love(ax: Any, balance: pd.DataFrame, measure: str = "Absolute standardized difference") -> Any:
    worst = balance.abs().groupby(level="covariate", sort=False).max()
    title = (
        "Balance"
        if len(worst) == len(balance)
        else f"Balance (each covariate's worst {balance.index.names[0]})"
    )
    if len(worst) > MOST_ROWS:
        title += f": the {MOST_ROWS} least balanced of {len(worst):,}"
        worst = worst.loc[worst.max(axis=1).nlargest(MOST_ROWS).index]
    worst = worst.sort_values("before", ascending=False)
    ax, rows = axes(ax, len(worst)), range(len(worst))
    ax.hlines(rows, worst["before"], worst["after"], color="0.85", zorder=0)
    legend = {
        "before weighting": ax.plot(worst["before"], rows, "o", color=COLOURS[1], mfc="white")[0],
        "after weighting": ax.plot(worst["after"], rows, "s", color=COLOURS[0], ms=5)[0],
    }
    ax.axvline(0.1, linestyle="--", **GUIDE)
    ax.set_xlim(left=0)
    _label_rows(ax, worst.index.tolist())
    return finish(ax, title, measure, "Covariate", legend)


def learners(ax: Any, risks: pd.DataFrame) -> Any:
    """`risks` is indexed by model and learner. Each model's risks are relative to its best."""
    ax = axes(ax, 1 + 3 * len(risks) // 2)
    best = risks["cv_risk"].groupby(level=0).transform("min")
    relative, reach = risks["cv_risk"] / best, risks["std_err"] / best
    _dots(ax, relative, relative - reach, relative + reach)
    ax.axvline(1, **GUIDE)
    models = risks.index.get_level_values(0)
    for row in np.flatnonzero(models[1:] != models[:-1]):
        ax.axhline(row + 0.5, color="0.85", linewidth=0.8)
    _label_rows(ax, [": ".join(filter(None, key)) for key in risks.index])
    weights = [
        "failed" if error else "" if np.isnan(weight) else f"{weight:.2f}"
        for weight, error in zip(risks["weight"], risks["error"], strict=True)
    ]
    _label_right(ax, weights, "Weight")
    measure = "Cross-validated risk relative to the best, with one standard error"
    return finish(ax, "Learners", measure, "Learner")


def influence(ax: Any, shift: Floats, nuisances: BoundedFits, question: Labels, name: str) -> Any:
    ax, data, legend = axes(ax), nuisances.data, {}
    g = data.own(nuisances.g)
    for (arm, rows), colour, marker, _ in styled(enumerate(data.assigned)):
        look = {"color": colour, "mfc": "none", "ms": 4, "alpha": 0.7, "rasterized": True}
        legend[question.arm(arm)] = ax.plot(g[rows], shift[rows], marker, **look)[0]
    rows = np.argsort(-np.abs(shift))[:3]
    for row, label, rise in zip(rows, question.alignment.labels(rows), (0, 6, -6), strict=False):
        where = {"xytext": (5, rise), "textcoords": "offset points", "va": "center"}
        ax.annotate(plain(f"row {label}"), (g[row], shift[row]), fontsize="small", **where)
    ax.axhline(0, **GUIDE)
    measure = "Estimated probability of the arm received, with an observed outcome"
    return finish(ax, "Influence of each row", measure, f"Contribution to {name}", legend)


def truncation(ax: Any, path: pd.DataFrame, headings: Mapping[str, str], name: str) -> Any:
    """`path` is indexed by truncation and estimator; the last of `headings` gets a band."""
    ax, legend = axes(ax), {}
    for (label, heading), colour, marker, dash in styled(headings.items()):
        line = path.xs(label, level="estimator")
        look = {"color": colour, "marker": marker, "linestyle": dash, "ms": 4}
        legend[heading] = ax.plot(line.index, line["estimate"], **look)[0]
    legend[f"{heading} interval"] = ax.fill_between(
        line.index, line["ci_lower"], line["ci_upper"], color="0.9", zorder=0
    )
    return finish(ax, "Truncation", "Lower bound on each arm's probability", name, legend)


def path(ax: Any, steps: pd.DataFrame, name: str) -> Any:
    """The estimate at each step of a collaborative search, with its loss beside it."""
    ax, chosen = axes(ax, 3 * len(steps) // 2), steps[steps["chosen"]]
    ax.plot(steps["estimate"], steps.index, "o-", color=COLOURS[0], ms=5)
    mark = ax.plot(chosen["estimate"], chosen.index, "D", color=COLOURS[1], ms=9)[0]
    _label_rows(ax, steps["term"].tolist())
    excess = steps["cv_loss"] / steps["cv_loss"].min() - 1
    _label_right(ax, [f"{share:+.2%}" for share in excess], "Cross-validated loss over the least")
    return finish(ax, "Collaborative search", name, "Term added", {"chosen": mark})
