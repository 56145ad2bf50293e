"""Results for changes to a dose: how far the data support each, and what the weights balance."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.fitting import Fitter
from tmlepy.core.move import Move
from tmlepy.core.nuisance import Learned
from tmlepy.core.policy import Moving
from tmlepy.core.ratio import RATIO, fit_ratio
from tmlepy.inference.calibration import effective_size
from tmlepy.inputs.measured import Line
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.parallel import Threads
from tmlepy.results import diagnostics, dose_plots
from tmlepy.results.balance import Balanced, Weighted, under
from tmlepy.results.findings import Finding
from tmlepy.results.imputation import averaged, over_sets
from tmlepy.results.page import Block
from tmlepy.results.report import pictured

LEAST_EFFECTIVE = 0.1
# A ratio's mean may be this many times 1, or 1 over that.
MOST_OFF = 1.25
MOST_OUTSIDE = 0.05
ABSENT = {
    name: f"{name}() is for arms. For a dose, see support() and balance()."
    for name in ("trim", "sensitivity", "eta_bias", "permutation_test", "hazard_ratios")
}


class Shift(NamedTuple):
    """One policy in one period: its `ratio`, and what is known of its rows beforehand."""

    move: Move
    ratio: Floats
    covariates: Callable[[], Iterable[Line]]


class Figures(NamedTuple):
    """A row of `support()`."""

    moved: float
    outside: float
    mean_ratio: float
    max_ratio: float
    effective: float
    rows: int

    @property
    def strained(self) -> bool:
        off = not 1 / MOST_OFF < self.mean_ratio < MOST_OFF
        return bool(
            off or self.effective < LEAST_EFFECTIVE * self.rows or self.outside > MOST_OUTSIDE
        )


class PolicyResults(Balanced):
    """Results with `support`, `balance`, and their plots."""

    def _each_shift(self) -> Iterable[tuple[Any, Shift]]:
        """By regime or, where it is overridden for doses over time, by regime and period."""
        labels, estimand = self._labels, self._analysis.estimand
        assert isinstance(estimand, Moving)
        each = zip(labels.regimes, estimand.moves, self._nuisances.fits[RATIO].values, strict=True)
        lines = labels.cohort.covariates.lines
        return ((name, Shift(move, ratio, lines)) for name, move, ratio in each)

    @cached_property
    def _shifts(self) -> dict[Any, Shift]:
        return {key: one for key, one in self._each_shift() if one.move.moved.any()}

    def _weights(self, shift: Shift) -> Floats:
        return self._analysis.data.sampling.weights[: len(shift.ratio)] * shift.move.seen

    @cached_property
    def _ratio_figures(self) -> dict[Any, Figures]:
        figures = {}
        for key, shift in self._shifts.items():
            weights, (move, ratio, _) = self._weights(shift), shift
            moved, outside, mean = (
                np.array([move.moved, move.outside, ratio]) @ weights / weights.sum()
            )
            effective, rows = effective_size(ratio * weights), int(move.seen.sum())
            figures[key] = Figures(moved, outside, mean, float(ratio.max()), effective, rows)
        return figures

    @property
    def _keys(self) -> list[str]:
        return ["regime", *["period"] * (self._labels.periods is not None)]

    @over_sets(averaged)
    def support(self) -> pd.DataFrame:
        """For each policy, the share `moved` and the share moved `outside` the observed doses.

        The density ratio is each row's weight. Its mean should be near 1, and `effective` is the
        number of rows that the weighted ones are worth.
        """
        keys = pd.DataFrame([*self._shifts], columns=self._keys)
        return pd.DataFrame(
            [*self._ratio_figures.values()], keys.set_index(self._keys).index, Figures._fields
        )

    @property
    def _no_balance(self) -> str:
        return "No regime changes anyone's dose, so nothing is weighted." * (not self._shifts)

    def _comparisons(self) -> Iterator[pd.DataFrame]:
        """`before`, the weights look at the dose alone, as an unadjusted analysis would."""
        fitter = Fitter(self._analysis.data, self._analysis.plan, Threads())
        for key, shift in self._shifts.items():
            weights, (move, ratio, covariates) = self._weights(shift), shift
            crude = fit_ratio(
                fitter, Learned(GLM(), Features.intercept(len(ratio))), 0, move
            ).values
            doses = np.hstack([move.before, move.after])
            names = self._labels.dose_names(key)
            lines = [Line(name, None, own) for name, own in zip(names, doses, strict=True)]
            lines += [line._replace(values=np.tile(line.values, 2)) for line in covariates()]
            before, after = (
                np.block([[own * weights, 0 * own], [0 * own, weights]]) for own in (crude, ratio)
            )
            keys = dict(zip(self._keys, [key] if isinstance(key, str) else key, strict=True))
            (frame,) = Weighted(lines, ["weighted", "policy"], before, after).differences(
                {"": (0, 1)}
            )
            yield under(frame, **keys)

    def _ratio_findings(self) -> Iterator[Finding]:
        """For each policy or, over time, for its worst period."""
        by_regime: dict[str, list[tuple[str, Figures]]] = {}
        for key, row in self._ratio_figures.items():
            regime, when = (key, "") if isinstance(key, str) else (key[0], f" in period {key[1]}")
            by_regime.setdefault(regime, []).append((f"{regime!r}{when}", row))
        for own in by_regime.values():
            name, row = min(own, key=lambda one: one[1].effective / one[1].rows - one[1].strained)
            finding = (
                f"Under {name}, the density ratio averages {row.mean_ratio:.2f}, the "
                f"{row.rows:,.0f} rows count as {row.effective:,.0f}, and {row.outside:.1%} are "
                "moved outside the observed doses."
            )
            yield Finding("Density ratio", finding, diagnostics.SMALLER_CHANGE * row.strained)

    def _first_notes(self) -> Iterable[str]:
        if self._weighs:
            calm = [one.finding for one in self._ratio_findings() if not one.advice]
            yield from calm[: diagnostics.SHOWN]

    @property
    def _weighs(self) -> bool:
        return any(one.kind.uses_g for one in self._analysis.estimators.values())

    def _own_findings(self) -> Iterator[Finding]:
        yield from super()._own_findings()
        yield from self._ratio_findings() if self._weighs else ()
        for note in self._labels.caps:
            yield Finding("Cap", note, "Give the outcome a model that can bend there.")

    def _weight_blocks(self) -> Iterator[Block]:
        yield from super()._weight_blocks()
        if self._shifts:
            yield pictured(self, "support")

    def _plot_support(self, ax: Any, alpha: float) -> Any:
        lines: dict[str, list[Floats]] = {}
        changed = [(one.move.before != one.move.after).any(axis=1) for one in self._shifts.values()]
        dose = int(np.any(changed, axis=0).argmax())
        for key, shift in self._shifts.items():
            move, own = shift.move, min(dose, len(shift.move.before) - 1)
            doses = move.before[own], move.after[own], shift.ratio, self._weights(shift)
            lines.setdefault(key if isinstance(key, str) else key[0], []).append(np.array(doses))
        pooled = {name: np.hstack(own) for name, own in lines.items()}
        figures = self.support().groupby("regime", sort=False).mean()
        name = self._labels.dose_names(next(iter(self._shifts), ""))[dose]
        return dose_plots.policies(ax, pooled, figures, name)

    def _plot_overlap(self, ax: Any, alpha: float) -> Any:
        return self._plot_support(ax, alpha)
