"""The results of `tp.longitudinal`: means under regimes, and the weights behind them."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import TmlepyError
from tmlepy.estimators.learning import OUTCOME
from tmlepy.estimators.longitudinal.analysis import LongitudinalAnalysis
from tmlepy.estimators.longitudinal.mechanism import ASSIGNMENT
from tmlepy.estimators.longitudinal.projection import Projection
from tmlepy.estimators.longitudinal.weights import Weights
from tmlepy.inference.calibration import effective_size
from tmlepy.results import plots
from tmlepy.results.diagnostics import FEWEST_EFFECTIVE_SHARE, Diagnostics, Finding
from tmlepy.results.msm import MSMResults
from tmlepy.results.over_time import Curves, OverTime
from tmlepy.results.risks import risk_frame

FEWEST_EFFECTIVE = 20
TOO_FEW = "A few people carry it. Ask about an earlier time, or a regime nearer to practice."


class LongitudinalResults(OverTime):
    """Means under regimes by each estimator. `weights` shows how far the data support them."""

    _analysis: LongitudinalAnalysis

    @cached_property
    def _regimes(self) -> dict[str, Weights]:
        """Each regime's weights, from its first start."""
        estimand = self._analysis.estimand
        weights = (estimand.weights(number, self._nuisances) for number in estimand.earliest)
        return {one.regime.name: one for one in weights}

    @cached_property
    def _truncated(self) -> Flags:
        return np.any([weights.truncated for weights in self._regimes.values()], axis=0)

    def _serious(self) -> list[Finding]:
        findings, analysis = super()._serious(), self._analysis
        # A working model borrows from other regimes, and g-computation uses no weights.
        if self._question.curve is None and ASSIGNMENT in analysis.roles:
            for name, weights in self._regimes.items():
                last = weights.values[-1]
                effective = effective_size(last * analysis.sample.sampling.weights[: len(last)])
                if 0 < effective < FEWEST_EFFECTIVE:
                    finding = (
                        f"In the last period, the followers of {name!r} count as {effective:.0f} "
                        "after weighting, so its interval may be too short."
                    )
                    findings.append(Finding("Cumulative weights", finding, TOO_FEW))
        return findings

    def weights(self) -> pd.DataFrame:
        """The cumulative weights of each regime's followers in each period.

        `mean` alone is over everyone, with 0 for the others. It is near 1 if the models are right
        and the regime is feasible.
        """
        sampling, rows = self._analysis.sample.sampling, {}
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
    def predictions(self) -> pd.DataFrame:
        """Each person's last `weight` under each regime, and each mean's `q` at baseline."""
        lines = self._answer.nuisances.fits[OUTCOME].values
        means = zip(self.params.index[~self._question.parameters.contrasts], lines, strict=False)
        columns = {f"q: {name}": line for name, line in means}
        columns |= {f"weight[{name}]": own.last() for name, own in self._regimes.items()}
        return self._alignment.frame(columns).sort_index()

    @property
    def influence(self) -> pd.DataFrame:
        """The influence curves behind the standard errors, with a row for each person."""
        return super().influence.sort_index()

    @property
    def learners(self) -> pd.DataFrame:
        """Each super learner's candidates, with their cross-validated risks and weights."""
        fits = {**self._splits[0], OUTCOME: self._answer.nuisances.fits[OUTCOME]}
        return risk_frame(
            {
                f"{self._question.role(role)} {number}": table
                for role, fit in fits.items()
                for number, table in enumerate(fit.risks, 1)
            }
        )

    def diagnostics(self) -> Diagnostics:
        """A plain-language report on the cumulative weights by period, influence and the fits."""
        findings = []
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
            enough = max(FEWEST_EFFECTIVE, FEWEST_EFFECTIVE_SHARE * last["followers"])
            thin = last["effective"] < enough
            findings.append(Finding("Cumulative weights", finding, TOO_FEW * bool(thin)))
        idle = ("Overlap", "Effective sample size", "Largest weights")
        return Diagnostics(
            findings + [one for one in super().diagnostics().findings if one.check not in idle]
        )

    def balance(self) -> pd.DataFrame:
        """Refused: each period has weights of its own."""
        raise TmlepyError(
            "balance() compares the arms of one treatment. For regimes, see weights()."
        )

    def bootstrap(self, n: int = 1000, **options: Any) -> Self:  # type: ignore[override]
        """The same estimates, with intervals from `n` resamples of people."""
        if options.get("refit") == "targeting":
            raise TmlepyError(
                "Each regression is fitted to the last targeted one, so use refit='all'."
            )
        return super().bootstrap(n, **options)

    def _whole_curves(self) -> Curves:
        if not self._question.times:
            raise TmlepyError(
                "Curves are for an outcome written Event(...), without a working model."
            )
        estimand = self._analysis.estimand
        ends = range(estimand.last + 1)
        means = [Projection.mean(r, end) for r in range(len(estimand.regimes)) for end in ends]
        return Curves(self._estimated(replace(estimand, projections=means)), self._periods[ends])

    @property
    def _periods(self) -> Any:
        return self._question.periods

    def _at_risk(self, times: Floats) -> Floats:
        counts = self.weights()["followers"].unstack("period", sort=False)
        periods = np.minimum(np.searchsorted(counts.columns, times), counts.shape[1] - 1)
        return counts.to_numpy()[:, periods]

    def plot(
        self,
        kind: str | None = None,
        *,
        ax: Any = None,
        parameter: str | None = None,
        alpha: float = 0.05,
    ) -> Any:
        """Draw an event's ``"curves"``, the ``"weights"`` by period, or the ``"forest"`` plot.

        The ``"learners"`` and ``"truncation"`` plots work too. Returns the matplotlib axes.
        """
        if kind in ("overlap", "influence"):
            raise TmlepyError(
                f"The {kind} plot is for one treatment. For regimes, use plot('weights')."
            )
        if kind == "weights":
            return plots.cumulative_weights(ax, self.weights())
        kind = kind or ("curves" if self._question.times else "forest")
        return super().plot(kind, ax=ax, parameter=parameter, alpha=alpha)


class RegimeModelResults(LongitudinalResults, MSMResults):
    """The coefficients of a working model over regimes, with `predict`."""
