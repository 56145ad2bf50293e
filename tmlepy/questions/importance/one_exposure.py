"""One exposure of a scan by `tp.semiparametric`, where least squares will not do."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.errors import TmlepyError, collecting, reason
from tmlepy.inference.intervals import wald_p_values
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.expressions import Factor
from tmlepy.questions.importance.exposures import Exposures
from tmlepy.questions.importance.least_squares import pooled_p_values
from tmlepy.questions.semiparametric.estimand import EXPOSURE
from tmlepy.questions.semiparametric.question import Semiparametric

FIGURES = ["estimate", "std_err", "df", "p_value"]


def fit_alone(
    encoded: EncodedData,
    exposures: Exposures,
    link: str,
    one: int,
    options: Mapping[str, Any],
    others: list[int],
    tested: bool = True,
) -> dict[str, Any]:
    """An exposure's row of the table, with working-scale figures per unit."""
    estimators = ["unadjusted"] * (link == "log") + ["tmle"] * tested
    try:
        with collecting() as warnings:
            model, unit = _question(encoded, exposures, link, [one, *others])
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


def _question(
    encoded: EncodedData, exposures: Exposures, link: str, chosen: list[int]
) -> tuple[Semiparametric, float]:
    """The first of the `chosen`, given the rest, and how many units its effect spans."""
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
    return Semiparametric(encoded, [(exposure,)], link, None), unit
