"""Results whose weights make a dose independent of the covariates."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.knots import AtKnots
from tmlepy.core.ratio import RATIO
from tmlepy.errors import TmlepyError
from tmlepy.inference.calibration import effective_size
from tmlepy.results import diagnostics, dose_plots, plots
from tmlepy.results.findings import Finding
from tmlepy.results.imputation import averaged, over_sets, stacked
from tmlepy.results.policies import LEAST_EFFECTIVE
from tmlepy.results.results import Results


class DoseResults(Results):
    """Results with `support`, `balance`, and their plots."""

    @property
    def _at_knots(self) -> AtKnots:
        assert isinstance(self._analysis.estimand, AtKnots)
        return self._analysis.estimand

    @property
    def _dose(self) -> Floats:
        return self._at_knots.dose

    @property
    def _weights(self) -> Floats:
        data = self._analysis.data
        return (
            self._at_knots.weighting(self._nuisances).values * data.observed * data.sampling.weights
        )

    @over_sets(averaged)
    def support(self) -> pd.DataFrame:
        """The weights' mean, which should be near 1, and the `effective` number of rows."""
        weights, sampling = self._weights, self._analysis.data.sampling
        figures = {
            "mean_ratio": weights.mean(),
            "max_ratio": (weights / sampling.weights).max(),
            "effective": effective_size(weights),
            "rows": np.count_nonzero(weights),
        }
        return pd.DataFrame(figures, pd.Index(self._labels.doses[0], name="dose"))

    @over_sets(averaged)
    def balance(self) -> pd.DataFrame:
        """Each covariate's correlation with the dose, `before` and `after` weighting."""
        baseline = self._labels.baseline
        if not (names := baseline.columns.names[1:]):
            raise TmlepyError("There are no covariates to balance.")

        def correlations(weights: Floats) -> Floats:
            lines = np.vstack([self._dose, baseline.x.T[1:]])
            lines -= np.average(lines, axis=1, weights=weights)[:, None]
            spreads = np.sqrt(lines**2 @ weights) + 1e-300
            return lines[1:] @ (lines[0] * weights) / spreads[1:] / spreads[0]

        weights = {"before": self._analysis.data.sampling.weights, "after": self._weights}
        columns = {name: correlations(own) for name, own in weights.items()}
        return pd.DataFrame(columns, pd.Index(names, name="covariate"))

    @property
    @over_sets(stacked)
    def predictions(self) -> pd.DataFrame:
        """Each row's `q` at the dose that it received, and its density `ratio`."""
        nuisances = self._nuisances
        return self._alignment.frame(
            {"q": nuisances.q[0], "ratio": nuisances.fits[RATIO].values[0]}
        )

    def _own_findings(self) -> Iterator[Finding]:
        if RATIO in self._analysis.roles:
            mean, _, effective, rows = self.support().iloc[0]
            finding = (
                f"The weights average {mean:.2f}, and the {rows:,.0f} rows count as "
                f"{effective:,.0f}."
            )
            advice = f"The covariates all but fix the dose. {diagnostics.remedy(self._labels)}"
            yield Finding(
                "Density ratio", finding, advice * bool(effective < LEAST_EFFECTIVE * rows)
            )

    def _plot_balance(self, ax: Any, alpha: float) -> Any:
        return plots.love(ax, self.balance(), "Absolute correlation with the dose")

    @over_sets(None)
    def _plot_support(self, ax: Any, alpha: float) -> Any:
        weights = self._weights / self._analysis.data.sampling.weights
        return dose_plots.weights(ax, self._dose, weights, self._labels.doses[0][0])

    def _plot_overlap(self, ax: Any, alpha: float) -> Any:
        return self._plot_support(ax, alpha)
