"""A formula and a frame, checked and encoded once for every question."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError, check_choice
from tmlepy.estimators.sample import Sample
from tmlepy.inputs.encoding import Encoder, encode
from tmlepy.inputs.expressions import Factor, capture, expression
from tmlepy.inputs.formula import Terms, parse
from tmlepy.inputs.leaks import check_absent, check_leaks
from tmlepy.inputs.outcome import Outcome, check_bounds, read_outcome
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.table import Table
from tmlepy.inputs.treatment import Treatment, read_treatment
from tmlepy.learners.features import Features


@dataclass(frozen=True)
class Study:
    """`features` holds the intercept, the covariates and then the treatment's dummies."""

    rows: Rows
    outcome: Outcome
    treatment: Treatment | None
    covariates: Terms
    features: Features
    encoder: Encoder
    sample: Sample
    reserved: dict[str, Sequence[str]]
    weights: str | None
    cluster: str | None

    @property
    def n_covariates(self) -> int:
        return len(self.covariates.columns) - len(self.rows.fills)

    @property
    def baseline(self) -> Features:
        """The design without the treatment, as a view."""
        columns = self.features.columns
        width = len(columns.names) - len(columns.varying)
        return Features.fixed(
            self.features.x[:, :width], columns.names[:width], columns.origin[:width]
        )


def read_study(
    data: Any,
    outcome: str,
    treatment: str,
    covariates: str,
    *,
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    missing: str = "raise",
    missing_outcome: str = "model",
    bounds: Any = None,
) -> Study:
    """Read the three parts of a formula. A treatment of '1' is none."""
    check_choice("missing_outcome", missing_outcome, ("model", "drop"))
    bounds, table = check_bounds(bounds), Table.of(data)
    weights = None if weights is None else table.find(weights, "weights")
    cluster = None if cluster is None else table.find(cluster, "cluster")
    y, a, w = _parse(table.names, outcome, treatment, covariates, {weights, cluster})
    exposure = a.columns if a else ()
    if a is None and reference is not None:
        raise TmlepyError("reference names a level of the treatment, but the formula has none.")
    context = capture([y, *w.factors, *filter(None, [a])], table.names)

    rows = Rows(table).without_idle(y.columns[0], weights)
    if missing_outcome == "drop":
        rows = rows.without(rows.missing_any(y.columns), "with a missing outcome")
    rows = rows.handle_missing(exposure, w.columns, missing)
    w = rows.with_indicators(w)
    sampling = rows.sampling(weights, cluster)
    observed = read_outcome(y, rows, context, bounds)

    arms = None
    if a is None:
        features, encoder = encode(w, rows.table, context)
    else:
        arms = read_treatment(a, rows.table, context, reference)
        arms.arms.check_observed(arms.arm, observed.observed)
        rows = replace(rows, table=rows.table.with_column(arms.source, arms.column))
        terms = Terms((*w.terms, (Factor.column(arms.source, declared=True),)))
        features, encoder = encode(terms, rows.table, context, arms.source, arms.values)

    reserved = {"outcome": y.columns, "treatment": exposure}
    sample = _sample(observed, arms, sampling, bounds)
    study = Study(rows, observed, arms, w, features, encoder, sample, reserved, weights, cluster)
    check_leaks(study.baseline.x, features.columns.names, observed, arms)
    return study


def _parse(
    names: tuple[str, ...], outcome: str, treatment: str, covariates: str, taken: set[str | None]
) -> tuple[Factor, Factor | None, Terms]:
    if not outcome:
        raise TmlepyError("The formula needs an outcome on the left of '~'.")
    y, exposure = expression(outcome, names), parse(treatment, names)
    if len(exposure.terms) > 1 or len(exposure.factors) > 1 or exposure.offsets:
        raise TmlepyError(
            f"{treatment!r} is more than one treatment. Name one before the '|', and the "
            "covariates after it."
        )
    check_absent(exposure, y.columns, "outcome", "the treatment")
    taken = {*taken, *y.columns, *exposure.columns}
    others = [name for name in names if name not in taken] if "." in covariates else []
    w = parse(covariates, names, tuple((Factor.column(name),) for name in others))
    if not (w.intercept and exposure.intercept) or w.offsets:
        raise TmlepyError(
            "The question's formula only lists variables: it takes no '0', '- 1' or offset(). "
            "Put those in a model's own formula, such as outcome_model."
        )
    check_absent(w, y.columns, "outcome", "a covariate")
    check_absent(w, exposure.columns, "treatment", "a covariate")
    return y, next(iter(exposure.factors), None), w


def _sample(
    outcome: Outcome,
    treatment: Treatment | None,
    sampling: Sampling,
    bounds: tuple[float, float] | None,
) -> Sample:
    arm = np.zeros(sampling.n_rows, dtype=np.intp) if treatment is None else treatment.arm
    n_arms = 1 if treatment is None else len(treatment.arms.labels)
    return Sample(outcome.y, outcome.observed, arm, n_arms, sampling, outcome.binary, bounds)
