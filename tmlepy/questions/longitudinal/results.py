"""The results of `tp.longitudinal`: means under regimes, and the weights behind them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.nuisance import OUTCOME
from tmlepy.errors import TmlepyError
from tmlepy.inference.calibration import effective_size
from tmlepy.inputs.measured import Line
from tmlepy.questions.longitudinal.designs import Stepwise
from tmlepy.questions.longitudinal.doses import DoseRegime, RatioMechanism
from tmlepy.questions.longitudinal.estimand import Course, Regimes
from tmlepy.questions.longitudinal.likelihood import LawSummary
from tmlepy.questions.longitudinal.mechanism import ASSIGNMENT
from tmlepy.questions.longitudinal.panel import Step
from tmlepy.questions.longitudinal.retelling import Sequential, SequentialModel
from tmlepy.questions.longitudinal.weights import CumulativeWeights
from tmlepy.results import numbers, plots
from tmlepy.results.balance import Balanced, Weighted, under
from tmlepy.results.diagnostics import FEWEST_EFFECTIVE_SHARE
from tmlepy.results.findings import Finding
from tmlepy.results.imputation import averaged, over_sets, stacked
from tmlepy.results.over_time import Curves, OverTime
from tmlepy.results.page import Block
from tmlepy.results.policies import PolicyResults, Shift
from tmlepy.results.report import pictured
from tmlepy.results.retelling import Retelling
from tmlepy.results.risks import risk_frame
from tmlepy.results.table_one import against_reference
from tmlepy.results.working_model import WorkingModelResults

FEWEST_EFFECTIVE = 20
UNEVEN = "A few people carry most of the weight."
ASK_LESS = "Ask about an earlier time, or a regime nearer to practice."


class LongitudinalResults(Balanced, OverTime):
    """Means under regimes by each estimator. `weights` shows how far the data support them."""

    _counted = "Number at risk whose treatment has followed the regime up to that period"
    _retelling: type[Retelling] = Sequential

    @property
    def _estimand(self) -> Regimes:
        assert isinstance(self._analysis.estimand, Regimes)
        return self._analysis.estimand

    @cached_property
    def _regimes(self) -> dict[str, CumulativeWeights]:
        """Each regime's weights, from its first start."""
        weights = self._estimand.weights(self._nuisances)
        return {weights[number].regime.name: weights[number] for number in self._estimand.earliest}

    def _first_notes(self) -> Iterable[str]:
        for label, answer in self._answers.items():
            if isinstance(fit := answer.nuisances.fits.get(OUTCOME), LawSummary):
                yield f"{self._headings[label]} {fit.note}"

    def _scarce(self) -> Iterator[tuple[str, float]]:
        """The regimes whose last followers count as too few, with that number."""
        # A working model borrows from other regimes, and g-computation uses no weights.
        if self._estimand.of_outcome and ASSIGNMENT in self._analysis.roles:
            for name, weights in self._regimes.items():
                last = weights.values[-1]
                effective = effective_size(last * self._analysis.data.sampling.weights[: len(last)])
                if 0 < effective < FEWEST_EFFECTIVE:
                    yield name, effective

    def _own_findings(self) -> Iterator[Finding]:
        for name, effective in self._scarce():
            finding = (
                f"In the last period, the followers of {name!r} count as {effective:.0f} "
                "after weighting, so its mean is poorly known."
            )
            yield Finding("Cumulative weights", finding, ASK_LESS)

    @over_sets(averaged)
    def weights(self) -> pd.DataFrame:
        """The cumulative weights of each regime's followers in each period.

        `mean` alone is over everyone, with 0 for the others. It is near 1 if the models are right
        and the regime is feasible.
        """
        sampling, rows = self._analysis.data.sampling, {}
        for name, weights in self._regimes.items():
            # A regime that starts later is only for those who are still there.
            present = len(weights.values[0]) / sampling.n_rows
            for place, number in enumerate(weights.span):
                step, own = weights.panel.steps[number], weights.values[place]
                if step.treats:
                    rows[name, self._periods[step.period]] = {
                        "followers": np.count_nonzero(own),
                        "effective": effective_size(own * sampling.weights[: step.size]),
                        "mean": sampling.mean(weights.last(place + 1)) / present,
                        "median": np.median(own[own > 0]) if own.any() else np.nan,
                        "max": own.max(),
                        "truncated": np.count_nonzero(own != weights.untruncated[place]),
                    }
        index = pd.MultiIndex.from_tuples(rows, names=["regime", "period"])
        return pd.DataFrame(rows.values(), index)

    @property
    def _no_balance(self) -> str:
        if len(self._nuisances.fits[ASSIGNMENT].values) > 1:
            return "With stratify=True, only followers have weights. Fit without it."
        return super()._no_balance

    def _known(self, step: Step) -> list[Line]:
        """The present and all that the treatment model sees, as far as it varies at a step."""
        model, period = self._analysis.models[ASSIGNMENT], step.period
        assert isinstance(model, Stepwise)
        earlier = {t for design in model.periods[period].designs for t in design.earlier(period)}
        lines = self._labels.cohort.before(period, earlier, step.size)
        return [one for one in lines if np.fmin.reduce(one.values) < np.fmax.reduce(one.values)]

    def _comparisons(self) -> Iterator[pd.DataFrame]:
        """Each period's arms under its own weights, among those who could have had either."""
        estimand, sampling = self._estimand, self._analysis.data.sampling
        panel, regimes = estimand.panel, [one.regime for one in estimand.weights(self._nuisances)]
        for period, number in enumerate(panel.treating[: estimand.last + 1]):
            if (arms := self._labels.period_arms[period]) is None:
                continue
            step = panel.steps[number]
            cohort = panel.free(step) * sampling.weights[: step.size]
            before = (panel.arm[period, : step.size] == np.c_[: len(arms.labels)]) * cohort
            # An arm's weights are used only for the people whom some regime would now give it.
            asked = np.max([np.broadcast_to(r.asking(number), before.shape) for r in regimes], 0)
            followers = before * asked
            used = followers.any(axis=1)
            g = self._nuisances.fits[ASSIGNMENT].values[0, number, : step.size]
            after = np.tile(_shares(cohort), (len(before), 1))
            after[used] += _shares(followers[used] / np.maximum(g, 1e-300))
            after[used] -= _shares(cohort * asked[used])
            units = None if sampling.clusters is None else sampling.clusters[: step.size]
            weighted = Weighted(self._known(step), arms.labels, before, after, units)
            for contrast, pair in against_reference(arms).items():
                if before[[*pair]].any(axis=1).all() and used[[*pair]].any():
                    error = np.sqrt(sum(1 / effective_size(followers[k]) for k in pair if used[k]))
                    for frame in weighted.differences({contrast: pair}):
                        frame["chance"] = np.fmax(frame["chance"], error)
                        yield under(frame, period=self._periods[period])

    @property
    @over_sets(stacked)
    def predictions(self) -> pd.DataFrame:
        """Each person's last `weight` under each regime, and each mean's `q` at baseline."""
        lines = self._answer.nuisances.fits[OUTCOME].values
        means = zip(self.params.index[~self._labels.parameters.contrasts], lines, strict=False)
        columns = {f"q: {name}": line for name, line in means}
        columns |= {f"weight[{name}]": own.last() for name, own in self._regimes.items()}
        return self._alignment.frame(columns).sort_index()

    @property
    def influence(self) -> pd.DataFrame:
        """The influence curves behind the standard errors, with a row for each person."""
        return super().influence.sort_index()

    @property
    @over_sets(averaged)
    def learners(self) -> pd.DataFrame:
        """Each super learner's candidates, with their cross-validated risks and weights."""
        fits = {**self._splits[0], OUTCOME: self._answer.nuisances.fits[OUTCOME]}
        return risk_frame(
            {
                f"{self._labels.role(role)} {number}": table
                for role, fit in fits.items()
                for number, table in enumerate(fit.risks, 1)
            }
        )

    def _weight_findings(self) -> Iterator[Finding]:
        advised = dict(self._scarce())
        for name, rows in self.weights().groupby("regime", sort=False):
            followers, effective, largest = (
                ", ".join(f"{value:,.0f}" for value in rows[column])
                for column in ("followers", "effective", "max")
            )
            finding = (
                f"Under {name}, by period: {followers} followers, who count as {effective}, with "
                f"weights up to {largest}."
            )
            last = rows.iloc[-1]
            uneven = bool(last["effective"] < FEWEST_EFFECTIVE_SHARE * last["followers"])
            thin = (uneven or last["effective"] < FEWEST_EFFECTIVE) and name not in advised
            advice = [UNEVEN] * uneven + [ASK_LESS] * bool(thin)
            yield Finding("Cumulative weights", finding, " ".join(advice))
        yield from super()._weight_findings()

    def _whole_curves(self) -> Curves:
        if not self._labels.times:
            raise TmlepyError(
                "Curves are for an outcome written Event(...), or one reported at several "
                "times, without a working model."
            )
        estimand = self._estimand
        ends, measure = [*range(estimand.last + 1)], self._labels.measure
        if measure == "mean":
            ends = sorted({course.end for course in estimand.courses})
        courses = [Course([r], 0, end) for r in range(len(estimand.regimes)) for end in ends]
        return Curves(
            self._estimated(replace(estimand, courses=courses)), self._periods[ends], measure
        )

    @property
    def _periods(self) -> Any:
        return self._labels.periods

    def _at_risk(self, times: Floats) -> Floats:
        counts = self.weights()["followers"].unstack("period", sort=False)
        periods = np.minimum(np.searchsorted(counts.columns, times), counts.shape[1] - 1)
        return counts.to_numpy()[:, periods]

    def _plot_curves(self, ax: Any, alpha: float) -> Any:
        if self._labels.measure != "mean":
            return super()._plot_curves(ax, alpha)
        curves = self.curves(alpha)[["mean", "ci_lower", "ci_upper"]]
        lines = {name: curves.loc[name].to_numpy().T for name in self._labels.curve_names}
        measure = f"Mean: {self._headings[self._main]}, with {numbers.level(alpha)} intervals"
        return plots.curves(ax, self._curves.times, lines, self._title, "Time", measure, None)

    def _weight_blocks(self) -> Iterator[Block]:
        yield from super()._weight_blocks()
        yield pictured(self, "weights")

    def _plot_weights(self, ax: Any, alpha: float) -> Any:
        return plots.cumulative_weights(ax, self.weights())


def _shares(weights: Floats) -> Floats:
    return weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)


class RegimeModelResults(LongitudinalResults, WorkingModelResults):
    """The coefficients of a working model over regimes, with `predict`."""

    _retelling = SequentialModel


class DoseRegimeResults(PolicyResults, LongitudinalResults):
    """Means under changes to a dose over time. `support` has each period's density ratio."""

    def _each_shift(self) -> Iterator[tuple[tuple[str, Any], Shift]]:
        estimand, fit = self._estimand, self._nuisances.fits[ASSIGNMENT]
        assert isinstance(fit, RatioMechanism)
        for regime, ratios in zip(estimand.regimes, fit.ratios, strict=True):
            assert isinstance(regime, DoseRegime)
            for number, step, move in regime.steps(estimand.last):
                shift = Shift(move, ratios[number].values, partial(self._known, step))
                yield (regime.name, self._periods[step.period]), shift
