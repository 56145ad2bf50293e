"""From the many ways of writing a model to a learner and the design that it sees."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.errors import TmlepyError, listing
from tmlepy.estimators.learning import (
    CENSORING,
    OUTCOME,
    TREATMENT,
    Known,
    Learned,
    Model,
    Remembered,
)
from tmlepy.inputs.codes import check_codes
from tmlepy.inputs.columns import Levels
from tmlepy.inputs.encoding import Encoder, encode
from tmlepy.inputs.expressions import Factor, capture, expression
from tmlepy.inputs.formula import Term, Terms, parse, split_model
from tmlepy.inputs.known import KnownValue, read_known
from tmlepy.inputs.rows import describe_missing
from tmlepy.inputs.spelling import as_code
from tmlepy.inputs.study import Study
from tmlepy.learners.base import Learner
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM, Mean
from tmlepy.learners.library import SuperLearner, as_learner
from tmlepy.learners.wrappers import OnColumns

HAZARD = "hazard"
ONLY_THE_DESIGN = "In this question only a probability of the design can be known."


def as_model(given: Any) -> Learner:
    """A lone mean is parametric, and so is fitted on all rows."""
    learner = as_learner(given)
    return GLM("~ 1") if isinstance(learner, Mean) else learner


def read_model(
    given: Any, role: str, study: Study, response: str | None, extras: list[Term]
) -> Model:
    """`extras` gathers the terms that formulas adjust for beyond the question's covariates."""
    if isinstance(given, Known | Learned):
        return given
    if isinstance(given, KnownValue):
        if response or (role == OUTCOME and study.variables.others):
            raise TmlepyError(ONLY_THE_DESIGN)
        return read_known(given, role, study)
    learner = as_model(given)
    if not isinstance(learner, GLM):
        return read_library(learner, role, study, response, extras)[0]
    if learner.formula is None:
        model = Remembered(learner, _default(role, study))
        return study.default_models.setdefault((learner, role, response), model)
    return Learned(learner, encode_model(learner.formula, role, study, response, extras)[0])


def read_library(
    learner: Learner, role: str, study: Study, response: str | None, extras: list[Term]
) -> tuple[Learned, list[Encoder]]:
    """A super learner whose design joins the question's own to that of each formula in it."""
    parts, encoders = [_default(role, study)], [study.encoder]

    def add(formula: str) -> int:
        features, encoder = encode_model(formula, role, study, response, extras)
        if features.offset is not None or not features.x[0, 0]:
            raise TmlepyError(f"In a super learner, {formula!r} needs an intercept and no offset.")
        parts.append(features)
        encoders.append(encoder)
        return features.x.shape[1]

    library = on_own_columns(learner, parts[0].x.shape[1], add)
    return Learned(library, Features.join(parts)), encoders


def on_own_columns(learner: Learner, width: int, add: Callable[[str], int]) -> SuperLearner:
    """A super learner whose formulas each see their own columns, after the first `width`.

    `add` appends a formula's design, and returns its number of columns.
    """
    library = learner if isinstance(learner, SuperLearner) else SuperLearner([learner])
    members, end = {}, width
    for name, member in library.library.items():
        check_no_formula(member, "must stand in the outermost list")
        members[name] = OnColumns(member, range(width))
        if isinstance(member, GLM) and member.formula is not None:
            start, end = end, end + add(member.formula)
            members[name] = OnColumns(member, range(start, end))
    return library if end == width else replace(library, library=members)


def check_no_formula(learner: Learner, reason: str) -> None:
    """Refuse a formula inside this learner, where no design is built for it."""
    inner = learner.library.values() if isinstance(learner, SuperLearner) else ()
    for member in filter(None, [*inner, getattr(learner, "learner", None)]):
        if isinstance(member, GLM) and member.formula is not None:
            raise TmlepyError(f"The formula {member.formula!r} {reason}.")
        check_no_formula(member, reason)


def _default(role: str, study: Study) -> Features:
    return study.baseline if role == TREATMENT else study.features


def encode_model(
    formula: str, role: str, study: Study, response: str | None, extras: list[Term]
) -> tuple[Features, Encoder]:
    table, treatment = study.rows.table, study.treatment
    left, right = split_model(formula)
    # Being observed is no column, so a censoring model may call it anything.
    if left and (response or role != CENSORING):
        _check_response(expression(left, table.names), role, study, response)
    arms = treatment.values if treatment and role != TREATMENT else {}
    terms = _terms(right, role, study)
    where = f"in the {response or role} model"
    study.variables.check(terms, where, allowed=arms)
    if treatment and not treatment.values.keys().isdisjoint(
        Terms((terms.offsets,) if arms else terms.terms).columns
    ):
        raise TmlepyError(f"The treatment cannot be {'in an offset' if arms else where}.")
    others = [
        name for name in terms.columns if name not in arms and name not in study.covariates.columns
    ]
    if others and (role == TREATMENT or response not in (None, HAZARD)):
        raise not_a_covariate(others, response or role)
    if holed := [name for name in others if table.missing(name).any()]:
        raise TmlepyError(
            f"The {role} model uses {describe_missing(table, holed)} with missing values. Add "
            "them to the question's covariates and give missing= there."
        )
    check_codes([f for f in terms.factors if set(f.columns) <= set(others)], table)
    features, encoder = encode(terms, table, capture(terms.factors, table.names), arms)
    check_row_by_row(features, study, formula)
    if others:
        study.check_leaks(features, encoder)
        factors = {
            factor for term in terms.terms for factor in term if set(factor.columns) <= set(others)
        }
        extras += [(factor,) for factor in terms.factors if factor in factors]
    return features, encoder


def not_a_covariate(names: Sequence[str], model: str) -> TmlepyError:
    return TmlepyError(
        f"The {model} model uses {listing(names)}, which the question does not adjust for. If that "
        f"came before the treatment, add '+ {' + '.join(map(as_code, names))}' to the question's "
        "covariates. If it came after, take it out: it would change the effect that is estimated."
    )


def _check_response(left: Factor, role: str, study: Study, response: str | None) -> None:
    if response is not None:
        fits = left.label == response
    elif role == OUTCOME:
        response, fits = study.outcome.name, left.code == study.variables.outcome.code
    else:
        treatments = study.variables.treatments
        response, fits = treatments[0].label, any(left.columns == a.columns for a in treatments)
    if not fits:
        raise TmlepyError(
            f"This model predicts {response!r}, not {left.label!r}. Start its formula with '~'."
        )


def _terms(text: str, role: str, study: Study) -> Terms:
    table, treatment, dot = study.rows.table, study.treatment, study.covariates.terms
    if treatment is not None and role != TREATMENT:
        dot += ((Factor.column(treatment.arms.name),),)
    terms = study.rows.with_indicators(parse(text, table.names, dot))
    if treatment is None:
        return terms

    def as_treatment(factor: Factor) -> Factor:
        name = treatment.sources.get(factor.code) or factor.label
        if name not in treatment.values or not (factor.plain or factor.code in treatment.sources):
            return factor
        # Arms coded 0, 1, 2 are still arms; I(A) asks for a trend.
        values = treatment.values[name]
        return Factor.column(name, not isinstance(values, Levels) and len(set(values)) > 2)

    return terms.mapped(as_treatment)


def check_row_by_row(features: Features, study: Study, formula: str) -> None:
    """Setting the treatment to what a row received must give back that row's design."""
    if features.settings.shape[2] > 1:
        observed = features.x[:, features.columns.varying]
        again = features.settings[study.sample.arm, :, np.arange(len(observed))]
        if (np.abs(again - observed) > 1e-9 * np.abs(observed).max(axis=0)).any():
            raise TmlepyError(
                f"A term of {formula!r} depends on the other rows' treatments, so it has no "
                "value under a set treatment. Use center() or scale(), or a fixed number."
            )
