"""`tp.msm`: a working marginal structural model (chapter 9)."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_choice, checks_keywords
from tmlepy.estimators.learning import TREATMENT, fit_glm
from tmlepy.estimators.msm import WorkingModel
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inputs.columns import Levels
from tmlepy.inputs.encoding import check_distinct, encode
from tmlepy.inputs.expressions import Factor, capture
from tmlepy.inputs.formula import Terms
from tmlepy.inputs.known import by_level
from tmlepy.inputs.models import check_row_by_row
from tmlepy.inputs.new_data import NewData, check_repeatable, effect_grid
from tmlepy.inputs.study import Source, Study, read_study
from tmlepy.inputs.table import Table
from tmlepy.inputs.variables import listed, read_variables
from tmlepy.learners.glm import GLM
from tmlepy.models.effect import Effect, split_effect
from tmlepy.results.msm import Curve, MSMResults
from tmlepy.results.question import Question

# A stand-in for ".", which never holds the treatment.
UNNAMED = ((Factor("", "", ()),),)
LINKS = {"identity": "gaussian", "logit": "binomial", "log": "poisson"}
PROJECTIONS = {
    "uniform": "equal projection weights",
    "marginal": "projection weights P(A = a)",
    "conditional": "projection weights P(A = a | V)",
}


@checks_keywords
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
    missing: str = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> MarginalStructuralModel:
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
    source = Source.of(data, weights, cluster, missing, missing_outcome, design, bounds)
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
    study = read_study(source, variables, reference)
    return MarginalStructuralModel(study, terms, working, link, projection)


def _relevelled(study: Study, terms: Terms, first: int) -> tuple[Table, dict[str, Any]]:
    """The table and the arms' values, with the reference as the treatment's first level."""
    assert study.treatment is not None
    arms, table = study.treatment.arms, study.rows.table
    is_number = not isinstance(table[arms.name], Levels) and len(arms.labels) > 2
    if is_number and Factor.column(arms.name) in terms.factors:
        raise TmlepyError(
            f"{arms.name!r} is a number here, and has no reference. Write C({arms.name})."
        )
    levels, order = table.levels(arms.name), [first, *arms.others]
    each = replace(levels, codes=np.arange(len(order)), declared=True).keeping(order)
    return table.with_columns({arms.name: each[levels.codes]}), {arms.name: each}


class MarginalStructuralModel(Effect):
    """The question that `tp.msm` asks. Print it to read it, and call `fit` to answer it."""

    _results = MSMResults

    def __init__(
        self, study: Study, terms: Terms, text: str, link: str | None, projection: Any
    ) -> None:
        super().__init__(study)
        assert study.treatment is not None
        self._text, self._link = text, link or ("logit" if study.sample.binary else "identity")
        check_choice("link", self._link, LINKS)
        self._family = GLM(family=LINKS[self._link]).family_for(study.sample.y, study.sample.binary)
        table, values = study.rows.table, study.treatment.values
        if first := study.treatment.arms.reference:
            table, values = _relevelled(study, terms, first)
        context = capture(terms.factors, table.names)
        features, encoder = encode(terms, table, context, values)
        check_row_by_row(features, study, text)
        check_repeatable(encoder, table)
        check_distinct(features.x, features.columns.names)
        x = np.array([features.under(arm).T for arm in range(study.sample.n_arms)])
        self._model = WorkingModel(
            x.transpose(1, 0, 2).copy(), self._weights(projection), self._family
        )
        self._projection = (
            PROJECTIONS[projection] if isinstance(projection, str) else "given projection weights"
        )
        self._encoder, self._order = encoder, encoder.in_order_of(terms)
        self._grid = effect_grid(table, values, [one for one in terms.columns if one not in values])

    def _weights(self, projection: Any) -> Floats:
        study, sample = self._study, self._study.sample
        if isinstance(projection, Mapping):
            h = by_level(projection, study)
            if h.min() < 0:
                raise TmlepyError("Projection weights cannot be negative.")
            return np.broadcast_to(h, sample.assigned.shape)
        check_choice("projection", projection, PROJECTIONS)
        if projection == "uniform":
            return np.ones(sample.assigned.shape)
        modifiers = study.variables.modifiers if projection == "conditional" else ()
        design = encode(Terms(tuple(modifiers)), study.rows.table, study.context)[0]
        return fit_glm(sample, TREATMENT, GLM(), design).values

    def _estimand(self) -> WorkingModel:
        return self._model

    def _question(self) -> Question:
        columns, order = self._encoder.columns, self._order
        # The design is stored less its origin, which the intercept takes back.
        intercept = {0: 1.0} | {i: -float(columns.origin[i]) for i in order[1:]}
        members = [Parameter(columns.names[i], {i: 1} if i else intercept) for i in order]
        note = f"Working model with the {self._link} link and {self._projection}."
        return self._ask(
            f"Marginal structural model: {self._study.outcome.description} ~ {self._text}",
            Parameters(members),
            [f"the term {name}" for name in columns.names],
            notes=[note],
            shown=[columns.names[i] for i in order if i in columns.varying],
            curve=Curve(
                NewData([self._encoder], {}, drop=False),
                order,
                self._family,
                self._link,
                self._grid,
            ),
        )

    def _estimand_in_words(self) -> str:
        assert self._study.treatment is not None
        return (
            f"the working model's best fit to the mean of {self._study.outcome.description} under "
            f"each level of {self._study.treatment.arms.name}"
        )
