"""The two ways to fill a scan's rows: by shared least squares, or by `tp.semiparametric`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Ints
from tmlepy.core.nuisance import SPARE_ROWS, too_wide
from tmlepy.errors import TmlepyError, collecting, reason
from tmlepy.inference.intervals import wald_p_values
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.expressions import Factor
from tmlepy.questions.importance.exposures import Exposures, too_constant
from tmlepy.questions.importance.least_squares import FIGURES, LeastSquares, pooled_p_values
from tmlepy.questions.semiparametric.estimand import EXPOSURE
from tmlepy.questions.semiparametric.question import Semiparametric
from tmlepy.record import record

type Row = dict[str, Any]


@record
class LinearScan:
    """Exposures share one `complete` fit's work, unless they or their `others` have gaps."""

    encoded: EncodedData
    exposures: Exposures
    others: Sequence[Ints]
    complete: LeastSquares

    @classmethod
    def of(cls, encoded: EncodedData, exposures: Exposures, others: Sequence[Ints]) -> LinearScan:
        most = max(map(len, others))
        complete = LeastSquares.of(encoded.data, encoded.baseline.x, exposures.values, most)
        return cls(encoded, exposures, others, complete)

    def rows(self, block: Sequence[int]) -> list[Row]:
        rows = []
        for used, group in groupby(block, self._used_with_gaps):
            chosen = [*group]
            if used:
                rows += self._on_fewer_rows(chosen, used)
            else:
                rows += self.complete.rows(chosen, [self.others[one] for one in chosen])
        return rows

    def _used_with_gaps(self, one: int) -> list[int]:
        """All the exposures in this one's fit, if any of them has a gap."""
        gaps, others = self.exposures.gaps, self.others[one]
        return sorted([one, *others.tolist()]) if gaps[one] or gaps[others].any() else []

    def _on_fewer_rows(self, chosen: list[int], used: list[int]) -> list[Row]:
        """Those whose fits hold the same exposures also have the same rows."""
        values, x = self.exposures.values[used], self.encoded.baseline.x
        kept = np.flatnonzero(~np.isnan(values.sum(axis=0)))
        if len(kept) - len(used) < SPARE_ROWS:
            return [{"error": too_wide("outcome", x.shape[1] + len(used), len(kept))}] * len(chosen)
        values, places = values.take(kept, axis=1), [*map(used.index, chosen)]
        fit = LeastSquares.of(self.encoded.data.take(kept), x[kept], values, len(used) - 1)
        rows = fit.rows(places, [np.delete(np.arange(len(used)), place) for place in places])
        errors = [
            too_constant(values[place], self.exposures.names[used[place]]) for place in places
        ]
        return [{"error": error} if error else row for error, row in zip(errors, rows, strict=True)]


@record
class SeparateFits:
    """Each exposure has models of its own. One that has not `passed` the screen is not adjusted."""

    encoded: EncodedData
    exposures: Exposures
    others: Sequence[Ints]
    link: str
    options: Mapping[str, Any]
    passed: Flags

    def rows(self, block: Sequence[int]) -> list[Row]:
        return [*map(self._row, block)]

    def _row(self, one: int) -> Row:
        """With figures per unit, on the link's scale."""
        link, tested = self.link, bool(self.passed[one])
        others, options = (self.others[one], self.options) if tested else ((), {})
        estimators = ["unadjusted"] * (link == "log") + ["tmle"] * tested
        try:
            with collecting() as warnings:
                model, unit = self._question([one, *others])
                results = model.fit(**options, estimators=estimators, n_jobs=1, progress=False)
        except Exception as error:  # The user's own learner may raise anything.
            return {"error": str(error) if isinstance(error, TmlepyError) else reason(error)}
        row: dict[str, Any] = {"warning": " ".join(warnings)}
        if link == "log":
            row["univariate"] = results["unadjusted"]._reported.working.values[0] / unit
        if not tested:
            return row
        slope = results._reported.working
        if not slope.std_err[0] > 0:
            return {"error": "It has no standard error."}
        p_value, data = wald_p_values(slope), model._encoded.data
        if link == "identity" and data.sampling.clusters is None:
            fitted, exposure = results.predictions.dropna(), model._exposure
            left = exposure.a + exposure.origin - fitted["g"].to_numpy()
            residuals = data.y - fitted["q_targeted"].to_numpy()
            left, residuals, weights = (
                line[data.observed] for line in (left, residuals, data.sampling.weights)
            )
            terms = model._encoded.baseline.x.shape[1] + 1
            pooled = pooled_p_values(slope.values, left, residuals, weights, terms)
            p_value = np.maximum(p_value, pooled)
        figures = slope.values / unit, slope.std_err / unit, slope.df, p_value
        return row | dict(zip(FIGURES, np.ravel(figures), strict=True))

    def _question(self, chosen: list[int]) -> tuple[Semiparametric, float]:
        """The first of the `chosen`, given the rest, and how many units its effect spans."""
        encoded, exposures = self.encoded, self.exposures
        names, values = [exposures.names[i] for i in chosen], exposures.values[chosen]
        kept = ~np.isnan(values.sum(axis=0))
        rows = encoded.rows.without(~kept, "with a missing exposure")
        table = rows.table.with_columns(dict(zip(names, values[:, kept], strict=True)))
        outcome = encoded.outcome
        encoded = replace(
            encoded,
            rows=replace(rows, table=table),
            outcome=replace(outcome, y=outcome.y[kept], observed=outcome.observed[kept]),
            data=encoded.data if kept.all() else encoded.data.take(np.flatnonzero(kept)),
        )
        exposure, *rest = map(Factor.column, names)
        variables = replace(encoded.variables, others={EXPOSURE: [exposure]})
        encoded = encoded.recast(variables.adjusting_for((other,) for other in rest), leaks=False)
        levels = np.unique(values[0, kept])
        unit = float(np.ptp(levels)) if len(levels) == 2 else 1.0
        return Semiparametric(encoded, [(exposure,)], self.link, None), unit
