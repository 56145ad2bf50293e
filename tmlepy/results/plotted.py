"""The kinds of picture that all results have. A question adds one as a `_plot_` method."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_choice
from tmlepy.inference.parameters import Parameter
from tmlepy.results import (
    bands,
    dose_plots,
    numbers,
    plots,
    subgroup_forest,
)
from tmlepy.results.fitted import Fitted
from tmlepy.results.imputation import over_sets


class Plotted(Fitted):
    """Results with `plot`."""

    def plot(
        self,
        kind: str | None = None,
        *,
        ax: Any = None,
        parameter: str | None = None,
        alpha: float = 0.05,
    ) -> Any:
        """Draw a picture, and return its matplotlib axes.

        Parameters
        ----------
        kind
            ``"forest"``, ``"learners"``, ``"truncation"``, ``"path"``, ``"imputation"``, or a
            question's own, such as ``"overlap"``, ``"balance"``, ``"influence"``,
            ``"sensitivity"`` and ``"curves"``.
        parameter
            For the kinds that show one; by default the first effect. The forest plot shows
            every effect or, with `by=`, the subgroups with their counts.
        """
        kind = self._default_plot if kind is None else kind
        kinds = [
            name.removeprefix("_plot_") for name in dir(type(self)) if name.startswith("_plot_")
        ]
        if kind not in kinds:
            self._require(str(kind))
        check_choice("plot", kind, kinds)
        draw = getattr(self, f"_plot_{kind}")
        if parameter is None:
            return draw(ax, alpha)
        if "name" not in inspect.signature(draw).parameters:
            raise TmlepyError(f"The {kind} plot is the same for every parameter.")
        check_choice("parameter", parameter, self._labels.parameters.names)
        return draw(ax, alpha, parameter)

    @property
    def _default_plot(self) -> str:
        return "odds" if len(self._labels.odds) > 2 else "forest"

    def _plot_odds(self, ax: Any, alpha: float) -> Any:
        measure = f"Mean outcome: {self._headings[self._main]}"
        words = "Factor on the odds of treatment", measure, numbers.level(alpha)
        if (groupings := self._labels.groupings) is None:
            ax = dose_plots.banded(ax, self.odds_curve(alpha), self._title, *words)
            return dose_plots.on_odds(ax)
        names = ["everyone", *groupings.descriptions]
        curves = {
            name: bands.over_odds(self._labels, self._reported, alpha, suffix)
            for name, suffix in zip(names, ["", *groupings.suffixes], strict=True)
        }
        ax = dose_plots.by_subgroup(ax, curves, self._title, *words, groupings.notes)
        return dose_plots.on_odds(ax)

    def _subgroup_forest(self, ax: Any, alpha: float, names: Sequence[str]) -> Any:
        """Of several times, the last."""
        labels = self._labels
        effects = [one for one in labels.parameters.members if one.name in names]
        effects = [one for one in effects if one.time == effects[-1].time]
        null, heading = float(effects[0].is_ratio), self._headings[self._main]
        rows = [
            row
            for one in effects
            for row in subgroup_forest.lines(
                one,
                self._label(one.name),
                labels,
                self._reported,
                np.mean([each._events(one) for each in self.sets or [self]], axis=0),
                lambda gaps: self.wald_test([f"{gap} = {null}" for gap in gaps]).pvalue,
                alpha,
            )
        ]
        return subgroup_forest.draw(ax, rows, effects[0], labels, heading, bool(self.sets))

    def _events(self, parameter: Parameter) -> Floats:
        """The rows behind each mean and, for risks, their events."""
        outcomes, events, binary, *_ = self._analysis.event_counts
        return np.array([outcomes, events][: 1 + binary], dtype=float)

    def _plot_forest(self, ax: Any, alpha: float, name: str = "") -> Any:
        parameters, names = self._labels.parameters, [name] if name else [*self._labels.featured]
        if self._labels.groupings and (overall := [n for n in names if not self._printed(n)[0]]):
            return self._subgroup_forest(ax, alpha, overall)
        frame = self.summary_frame(alpha).loc[names].rename(self._headings, level=1)
        frame = frame.rename({one: self._label(one) for one in names}, level=0)
        first = parameters.members[parameters.names.index(names[0])]
        what = self._label(names[0]) if len(names) == 1 else "Estimate"
        measure = f"{what} with {numbers.level(alpha)} confidence interval"
        return plots.forest(
            ax, frame, self._title, measure, float(first.is_ratio) if first.tested else None
        )

    @over_sets(None)
    def _plot_path(self, ax: Any, alpha: float) -> Any:
        return plots.path(ax, self.path, self._labels.featured[0])

    def _plot_imputation(self, ax: Any, alpha: float) -> Any:
        return plots.imputations(ax, self._filled())

    def _plot_learners(self, ax: Any, alpha: float) -> Any:
        if self.learners.empty:
            raise TmlepyError("This fit has no super learner, so there are no risks to plot.")
        return plots.learners(ax, self.learners)

    def _plot_truncation(self, ax: Any, alpha: float, name: str = "") -> Any:
        name = name or self._labels.featured[0]
        path = self.truncation_path(alpha=alpha).xs(name, level="parameter")
        order = sorted(self._headings, key=self._main.__eq__)
        return plots.truncation(ax, path, {k: self._headings[k] for k in order}, self._label(name))
