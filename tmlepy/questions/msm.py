"""`tp.msm`: a working marginal structural model (chapter 9)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.data import Data
from tmlepy.core.estimand import Estimand
from tmlepy.core.fitting import fit_glm
from tmlepy.core.intervention import Intervention
from tmlepy.core.nuisance import TREATMENT, usual_nuisances
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.support import Gap
from tmlepy.core.variance import Solved
from tmlepy.core.working_model import Cells, Projection
from tmlepy.errors import TmlepyError, check_choice, checks_keywords
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.columns import Levels
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.encoding import check_distinct, encode
from tmlepy.inputs.expressions import Factor, capture
from tmlepy.inputs.formula import Terms
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.known import by_level
from tmlepy.inputs.models import check_row_by_row
from tmlepy.inputs.new_data import NewData, check_repeatable, effect_grid
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.variables import listed, read_variables
from tmlepy.learners.glm import GLM
from tmlepy.questions.base import Question, labelled, read, split_effect
from tmlepy.questions.imputation import imputable
from tmlepy.record import record
from tmlepy.results import numbers, plots
from tmlepy.results.arms import PointResults
from tmlepy.results.working_model import Predictor, WorkingModelResults

# A stand-in for ".", which never holds the treatment.
UNNAMED = ((Factor("", "", ()),),)
LINKS = {"identity": "gaussian", "logit": "binomial", "log": "poisson"}
MEASURES = {"identity": "Difference", "logit": "Odds ratio", "log": "Ratio"}
PROJECTIONS = {
    "uniform": "equal projection weights",
    "marginal": "projection weights P(A = a)",
    "conditional": "projection weights P(A = a | V)",
}


@checks_keywords
@imputable
def msm(
    formula: str,
    data: Any,
    *,
    link: str | None = None,
    projection: str | Mapping[Any, float | str] = "uniform",
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: Any = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> Question:
    """Summarize the means under each treatment level by a working model, as in ``"Y ~ A * V | W"``.

    The treatment is the first variable before the bar that is not also after it. The others
    there are baseline modifiers, which are adjusted for too. The model need not be true: its
    coefficients are those of the best fit to the true means.

    Parameters
    ----------
    link
        ``"identity"``, ``"logit"`` or ``"log"``; by default logit for a binary outcome.
    projection
        How much each level counts in that fit: ``"uniform"``, ``"marginal"`` (its share),
        ``"conditional"`` (its share given the modifiers), or a number or column for each level.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs = tp.datasets.load("nhefs")
    >>> tp.msm("wt82_71 ~ qsmk * age | sex + wt71", nhefs).fit("glm").params.index.tolist()
    ['Intercept', 'qsmk', 'age', 'qsmk:age']
    """
    outcome, working, covariates = split_effect(formula, "Y ~ A * V | W1 + W2")
    source = DataOptions.of(data, weights, cluster, missing, missing_outcome, design, bounds)
    terms = listed(working, source.names)
    if not terms.columns:
        raise TmlepyError("The working model needs the treatment, as in 'Y ~ A * V | W'.")
    named = listed(covariates, source.names, UNNAMED).columns
    name = next((one for one in terms.columns if one not in named), terms.columns[0])
    declared = any(factor.declared and factor.columns == (name,) for factor in terms.factors)
    variables = read_variables(
        source.names, outcome, [Factor.column(name, declared)], covariates, source.taken
    )
    parts = (tuple(factor for factor in term if name not in factor.columns) for term in terms.terms)
    modifiers = [*dict.fromkeys(filter(None, parts))]
    modifiers += [
        (Factor.column(one),)
        for one in terms.columns
        if one != name and one not in Terms(tuple(modifiers)).columns
    ]
    variables = replace(variables.adjusting_for(modifiers, modifiers=True), columns_only=True)
    return _question(read(source, variables, reference), terms, working, link, projection)


def _question(
    encoded: EncodedData, terms: Terms, text: str, link: str | None, projection: Any
) -> Question:
    assert encoded.treatment is not None
    data, arms, outcome = encoded.data, encoded.treatment.arms, encoded.outcome.description
    check_choice("link", link := link or ("logit" if data.binary else "identity"), LINKS)
    family = GLM(family=LINKS[link]).family_for(data.y, data.binary)
    table, values = encoded.rows.table, encoded.treatment.values
    if arms.reference:
        table, values = _relevelled(encoded, terms, arms.reference)
    features, encoder = encode(terms, table, capture(terms.factors, table.names), values)
    check_row_by_row(features, encoded, text)
    check_repeatable(encoder, table)
    check_distinct(features.x, features.columns.names)
    x = np.stack([features.under(arm).T for arm in range(data.n_arms)], axis=1)
    estimand = Coefficients(Projection([Cells(x, _weights(encoded, projection))], family))
    columns, order = encoder.columns, encoder.in_order_of(terms)
    # The design is stored less its origin, which the intercept takes back.
    intercept = {0: 1.0} | {i: -float(columns.origin[i]) for i in order[1:]}
    weights = PROJECTIONS[projection] if isinstance(projection, str) else "given projection weights"
    grid = effect_grid(table, values, [one for one in terms.columns if one not in values])
    labels = labelled(
        encoded,
        f"Marginal structural model: {outcome} ~ {text}",
        f"the working model's best fit to the mean of {outcome} under each level of {arms.name}",
        [Parameter(columns.names[i], {i: 1} if i else intercept) for i in order],
        [f"the term {name}" for name in columns.names],
        notes=[f"Working model with the {link} link and {weights}."],
        shown=[columns.names[i] for i in order if i in columns.varying],
        predictor=Predictor(NewData([encoder], {}, drop=False), order, family, link, grid),
    )
    return Question(encoded, estimand, labels, results=MSMResults)


def _relevelled(encoded: EncodedData, terms: Terms, first: int) -> tuple[Frame, dict[str, Any]]:
    """The table and the arms' values, with the reference as the treatment's first level."""
    assert encoded.treatment is not None
    arms, table = encoded.treatment.arms, encoded.rows.table
    is_number = not isinstance(table[arms.name], Levels) and len(arms.labels) > 2
    if is_number and Factor.column(arms.name) in terms.factors:
        raise TmlepyError(
            f"{arms.name!r} is a number here, and has no reference. Write C({arms.name})."
        )
    levels, order = table.levels(arms.name), [first, *arms.others]
    each = replace(levels, codes=np.arange(len(order)), declared=True).keeping(order)
    return table.with_columns({arms.name: each[levels.codes]}), {arms.name: each}


def _weights(encoded: EncodedData, projection: Any) -> Floats:
    data = encoded.data
    if isinstance(projection, Mapping):
        h = by_level(projection, encoded)
        if h.min() < 0:
            raise TmlepyError("Projection weights cannot be negative.")
        return h
    check_choice("projection", projection, PROJECTIONS)
    if projection == "uniform":
        return np.ones((data.n_arms, 1))
    modifiers = encoded.variables.modifiers if projection == "conditional" else ()
    design = encode(Terms(tuple(modifiers)), encoded.rows.table, encoded.context)[0]
    return fit_glm(usual_nuisances(data)[TREATMENT], GLM(), design, data.sampling).values


@record
class Coefficients(Estimand):
    """The projection of the means under each arm (section 9.6)."""

    of_outcome, self_contained = False, True

    projection: Projection

    def followers(self, data: Data) -> list[Flags]:
        ((x, h, _),) = self.projection.cells
        return list(((x != 0) & (h * data.received > 0)).any(axis=1))

    def take(self, rows: Ints) -> Coefficients:
        return Coefficients(self.projection.take(rows))

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        data, of_arms = analysis.data, analysis.arm_support().moved
        return self.projection.gaps([of_arms], self.outcomes(data), data.sampling)

    def _means(self, nuisances: BoundedFits) -> list[MeanOutcome]:
        return [Intervention.static(arm).mean(nuisances) for arm in range(nuisances.data.n_arms)]

    def truncated(self, nuisances: BoundedFits) -> Flags:
        return (nuisances.truncated & (self.projection.cells[0].h != 0)).any(axis=0)

    def estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        chosen, rows = (
            [(one, analysis.variance_of(one)) for one in estimators],
            self.truncated(nuisances),
        )
        found = self.projection.estimate(
            chosen, lambda _: self._means(nuisances), nuisances.data.sampling
        )
        return [
            replace(own, truncated=rows, predicted=own.predicted if one.kind.targets else None)
            for one, own in zip(estimators, found, strict=True)
        ]


class MSMResults(WorkingModelResults, PointResults):
    """The working model's coefficients, with `predict`.

    `plot()` draws the effect against the first modifier, with the others at a typical value or,
    without one, the mean at each level.
    """

    _default_plot = "effect"

    def _plot_effect(self, ax: Any, alpha: float) -> Any:
        curve: Predictor = self._labels.predictor
        grid, interval = curve.grid, f"with {numbers.level(alpha)} interval"
        assert grid is not None
        if grid.modifier is None:
            means = self.predict(pd.concat(grid.frames()), alpha).to_numpy().T
            lines = {"": means[[0, 2, 3]]}
            return plots.curves(
                ax, grid.axis, lines, self._title, grid.treatment, f"Mean {interval}", None
            )
        designs = dict(enumerate(self._design(frame)[0] for frame in grid.frames()))
        first = self._labels.arms.reference if self._labels.arms else 0
        base = designs.pop(first)
        scale = (lambda values: values) if curve.link == "identity" else np.exp
        lines = {
            f"{self._labels.arm(arm)} vs {self._labels.suffix(first)[1:-1]}": scale(
                self._linear(x - base, alpha)[[0, 2, 3]]
            )
            for arm, x in designs.items()
        }
        measure = f"{MEASURES[curve.link]} {interval}"
        return plots.curves(ax, grid.axis, lines, self._title, grid.modifier, measure, scale(0.0))
