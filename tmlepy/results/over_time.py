"""What results over time share: curves with bands, and averages of an effect."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError, check_between, check_choice
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.parameters import Parameters
from tmlepy.inference.rubin import Pooled
from tmlepy.results import numbers, plots
from tmlepy.results.bands import banded
from tmlepy.results.estimates import Estimates, Figures
from tmlepy.results.results import Results
from tmlepy.results.table import Table

# Contrasts that would make the table too long to read.
UNSHOWN = ("odds_ratio", "survival_odds_ratio", "loglog_ratio")
MEAN_TIMES = ("rmst", "time_lost", "event_free_time")


class Curves(NamedTuple):
    """Each curve's value at all `times`, in turn. One that is `stepped` is flat between them."""

    means: Estimate
    times: Floats
    measure: str = "risk"
    stepped: bool = True
    origin: float = 0.0


class OverTime(Results):
    """Results whose parameters belong to times. `plot()` draws the curves, with their bands."""

    _counted = "Number at risk"

    @property
    def _default_plot(self) -> str:
        usual = super()._default_plot
        drawn = self._labels.times and not (self._estimator.kind.searches or self._labels.groupings)
        return "curves" if drawn and usual == "forest" else usual

    @abstractmethod
    def _whole_curves(self) -> Curves: ...

    @abstractmethod
    def _at_risk(self, times: Floats) -> Floats:
        """The (curves, times) numbers of people."""

    @cached_property
    def _curves(self) -> Curves:
        if self._resampled:
            raise TmlepyError(
                "The bootstrap covers only the times asked for. Draw the curves of the first "
                "results."
            )
        first, *others = each = [one._whole_curves() for one in self.sets or [self]]
        if any(not np.array_equal(one.times, first.times) for one in others):
            raise TmlepyError("The imputed sets have different periods. Give grid= as a list.")
        return (
            first._replace(means=Pooled.of_sets([one.means for one in each])) if others else first
        )

    def _lines(self, alpha: float) -> tuple[Floats, Iterable[dict[str, Floats]]]:
        """The times, and each curve's columns."""
        means, times, measure, *_ = self._curves
        picks = np.split(np.eye(len(means.values)), len(self._labels.curve_names))
        risks = self._analysis.event_counts.binary
        return times, (banded(means.linear(pick), measure, alpha, risks) for pick in picks)

    @property
    def _steps(self) -> tuple[bool, float]:
        """Whether the curves are flat between their times, and where they start."""
        return self._curves.stepped, self._curves.origin

    def _counts(self, times: Floats) -> Ints:
        return (
            np.mean([one._at_risk(times) for one in self.sets or [self]], axis=0)
            .round()
            .astype(int)
        )

    def _shown(self, name: str) -> bool:
        return not name.startswith(UNSHOWN)

    def summary(self, alpha: float = 0.05) -> Table:
        """The estimators side by side, with ``as_text()``, ``as_html()`` and ``as_latex()``."""
        table, names = super().summary(alpha), self._labels.parameters.names
        if unshown := [kind for kind in UNSHOWN if any(name.startswith(kind) for name in names)]:
            note = f"summary_frame() also has {' and '.join(unshown)}."
            return replace(table, notes=[*table.notes, note])
        return table

    def _frame_of(self, figures: Figures) -> pd.DataFrame:
        frame = super()._frame_of(figures)
        if times := self._labels.times:
            frame["time"] = frame.index.get_level_values("parameter").map(times.get)
        return frame

    def curves(self, alpha: float = 0.05) -> pd.DataFrame:
        """Each curve at every period's end, with pointwise intervals and a simultaneous band.

        A Kaplan-Meier curve is given at every event time.
        """
        check_between("alpha", alpha, 0, 1)
        times, lines = self._lines(alpha)
        frames = {
            name: pd.DataFrame(columns | {"at_risk": at_risk}, pd.Index(times, name="time"))
            for name, columns, at_risk in zip(
                self._labels.curve_names, lines, self._counts(times), strict=True
            )
        }
        return pd.concat(frames, names=["curve"])

    def average(self, weights: str = "equal") -> Estimates:
        """Each contrast averaged over the times, ratios on the log scale (chapter 18).

        `weights` is ``"equal"`` or ``"inverse_variance"``. The latter are the main estimator's,
        and are taken as fixed.
        """
        check_choice("weights", weights, ("equal", "inverse_variance"))
        parameters, errors = self._labels.parameters, self._reported.working.std_err
        rows: dict[str, list[int]] = {}
        for row, one in enumerate(parameters.members):
            if one.tested and one.time is not None and not one.name.startswith(MEAN_TIMES):
                rows.setdefault(one.timeless, []).append(row)
        if not rows:
            raise TmlepyError("There are no contrasts at several times to average.")
        matrix = np.zeros((len(rows), len(errors)))
        for line, own in zip(matrix, rows.values(), strict=True):
            line[own] = 1 if weights == "equal" else np.nan_to_num(errors[own] ** -2, posinf=0)
        matrix /= np.maximum(matrix.sum(axis=1, keepdims=True), 1e-300)
        averages = Parameters(
            [replace(parameters.members[own[0]], name=name) for name, own in rows.items()]
        )
        columns = {
            label: one.derived(averages, one.working.linear(matrix))
            for label, one in self._columns.items()
        }
        title = f"{self._title}: {weights.replace('_', '-')} average over time"
        wording = {name: self._printed(name) for name in rows}
        notes = self._labels.groupings.notes if self._labels.groupings else ()
        return Estimates(
            columns, self._main, self._alignment, title, self._headings, notes, wording
        )

    def _plot_curves(self, ax: Any, alpha: float) -> Any:
        measure = f"{self._headings[self._main]}, with {numbers.level(alpha)} simultaneous bands"
        ax = plots.risk_curves(
            ax,
            self.curves(alpha),
            self._counts,
            self._title,
            measure,
            *self._steps,
            self._counted,
        )
        return plots.noted(ax, self._labels.groupings.notes if self._labels.groupings else ())
