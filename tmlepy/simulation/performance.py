"""What a Monte Carlo study found, with the Monte Carlo error of each figure."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import check_choice, count, listing, warn
from tmlepy.results import numbers, plots
from tmlepy.results.estimates import FIGURES
from tmlepy.results.table import Summarized, Table

type Key = tuple[str, str, str]
LEVELS = ["analysis", "parameter", "estimator"]
HEADINGS = {
    "bias": "bias",
    "variance": "variance",
    "mse": "MSE",
    "coverage": "coverage",
    "width": "width",
    "power": "power",
}
MOST_MESSAGES = 3


class Replicate(NamedTuple):
    """One sample's `FIGURES` for each key, or the reason that it has none."""

    seed: int
    keys: list[Key]
    figures: Floats
    warnings: list[str]
    failure: str = ""


def average(values: Floats) -> tuple[float, float]:
    """The mean of the values that exist, and its Monte Carlo error."""
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return (values[0] if len(values) else np.nan), np.nan
    return float(values.mean()), values.std(ddof=1) / np.sqrt(len(values))


def variance(values: Floats) -> tuple[float, float]:
    number = np.isfinite(values).sum()
    if number < 2:
        return np.nan, np.nan
    return average((values - average(values)[0]) ** 2 * number / (number - 1))


class Simulation(Summarized):
    """The outcome of `tp.simulate`."""

    def __init__(
        self, replicates: Sequence[Replicate], truth: Any, name: str, n: int, alpha: float
    ) -> None:
        self._replicates, self._name, self._n, self._alpha = replicates, name, n, alpha
        keys = [*dict.fromkeys(key for one in replicates for key in one.keys)]
        names = [*truth.keys()] if isinstance(truth, Mapping | pd.Series) else []
        effect = _effect([parameter for _, parameter, _ in keys if parameter] or names or ["value"])
        position = {key: number for number, key in enumerate(keys)}
        figures = np.full((len(keys), len(FIGURES), len(replicates)), np.nan)
        for number, one in enumerate(replicates):
            figures[[position[key] for key in one.keys], :, number] = one.figures
        # A plain number estimates the effect, and a lone truth is the effect's.
        keys = [(analysis, parameter or effect, label) for analysis, parameter, label in keys]
        self._figures = dict(zip(keys, figures, strict=True))
        self._parameters = [*dict.fromkeys(parameter for _, parameter, _ in keys)]
        self._truth: dict[str, float] = (
            dict(truth) if names else {} if truth is None else {effect: float(truth)}
        )
        if names and self._truth.keys().isdisjoint(self._parameters):
            warn(f"The truth names {listing(names)}, but none of {listing(self._parameters)}.")

    def _index(self, keys: Iterable[tuple[Any, ...]], names: list[str]) -> pd.Index:
        index = pd.MultiIndex.from_tuples(list(keys), names=names)
        return index if any(name for name, _, _ in self._figures) else index.droplevel("analysis")

    @cached_property
    def estimates(self) -> pd.DataFrame:
        """Every replicate's figures."""
        keys = ((rep, *key) for rep in range(len(self._replicates)) for key in self._figures)
        figures = np.stack(list(self._figures.values())).transpose(2, 0, 1)
        index = self._index(keys, ["replicate", *LEVELS])
        return pd.DataFrame(figures.reshape(-1, len(FIGURES)), index, FIGURES).dropna(how="all")

    @property
    def failures(self) -> pd.DataFrame:
        """Each failed replicate's reason, and the seed from which `sample` makes its data."""
        failed = {i: (r.seed, r.failure) for i, r in enumerate(self._replicates) if r.failure}
        frame = pd.DataFrame(failed.values(), list(failed), ["seed", "reason"])
        return frame.rename_axis("replicate")

    def summary_frame(self) -> pd.DataFrame:
        """Each measure of performance, with its Monte Carlo error in a column beside it."""
        rows = []
        for (_, parameter, _), (estimate, _, lower, upper, p_value) in self._figures.items():
            truth = self._truth.get(parameter, np.nan)
            covered = np.where(np.isnan(lower + truth), np.nan, (lower <= truth) & (truth <= upper))
            measures = {
                "mean": average(estimate),
                "bias": average(estimate - truth),
                "variance": variance(estimate),
                "mse": average((estimate - truth) ** 2),
                "coverage": average(covered),
                "width": average(upper - lower),
                "power": average(np.where(np.isnan(p_value), np.nan, p_value < self._alpha)),
            }
            row = {"truth": truth, "reps": np.isfinite(estimate).sum()}
            for name, (value, error) in measures.items():
                row |= {name: value, f"{name}_mc_error": error}
            rows.append(row)
        return pd.DataFrame(rows, self._index(self._figures, LEVELS))

    def _shown(self) -> list[str]:
        return [name for name in self._parameters if name in self._truth] or self._parameters

    def summary(self) -> Table:
        """The parameters whose truth is known, as a table in text, HTML or LaTeX."""
        frame, rows = self.summary_frame(), []
        for parameter in self._shown():
            chosen = [key[1] == parameter for key in self._figures]
            part, truth = frame[chosen], self._truth.get(parameter)
            rows.append([parameter + ("" if truth is None else f" (truth {truth:.4g})")])
            columns = [_column(part[name], part[f"{name}_mc_error"]) for name in self._measures()]
            for label, *cells in zip(self._labels(parameter), *columns, strict=True):
                rows.append([f"  {label}", *(value for value, _ in cells)])
                rows.append(["", *(error for _, error in cells)])
        notes = [
            f"Monte Carlo errors in brackets. Coverage, width and power are of "
            f"{numbers.level(self._alpha)} intervals.",
            *_tally("failed", ([one.failure] for one in self._replicates if one.failure)),
            *_tally("warned", (one.warnings for one in self._replicates)),
        ]
        size = f"{count(len(self._replicates), 'sample')} of {count(self._n, 'row')}"
        header = ["", *self._measures().values()]
        return Table(self._name or "Simulation", header, rows, notes, size, frame)

    def _measures(self) -> dict[str, str]:
        return HEADINGS if self._truth.keys() & self._parameters else {"mean": "mean"} | HEADINGS

    def _labels(self, parameter: str) -> dict[str, Floats]:
        return {
            ": ".join(filter(None, [analysis, estimator])): figures[0]
            for (analysis, name, estimator), figures in self._figures.items()
            if name == parameter
        }

    def plot(self, parameter: str | None = None, *, ax: Any = None) -> Any:
        """Draw each estimator's sampling distribution, and return the matplotlib axes."""
        shown = self._shown()
        name = parameter or _effect(shown)
        check_choice("parameter", name, self._parameters)
        title = f"{self._name or 'Sampling distributions'}, n = {self._n:,}"
        return plots.distributions(ax, self._labels(name), self._truth.get(name), title, name)


def _effect(parameters: Sequence[str]) -> str:
    """The first difference, or else the first parameter."""
    return next((name for name in parameters if name[:3] in ("ate", "att", "atc")), parameters[0])


def _column(values: pd.Series, errors: pd.Series) -> list[tuple[str, str]]:
    write = numbers.formatter(values, [errors.median()] if errors.notna().any() else [])
    pairs = zip(map(write, values), map(write, errors), strict=True)
    return [(value, error and f"({error})") for value, error in pairs]


def _tally(verb: str, messages: Iterable[list[str]]) -> list[str]:
    """Count the replicates with each kind of message, whatever its numbers."""
    examples: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for own in messages:
        kinds = {re.sub(r"[\d.,]+|s\b", "", message): message for message in own}
        counts.update(kinds.keys())
        examples = kinds | examples
    return [
        f"{count(number, 'replicate')} {verb}, as in: {examples[kind]}"
        for kind, number in counts.most_common(MOST_MESSAGES)
    ]
