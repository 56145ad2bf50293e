"""From the many ways of writing a model to a learner and the design that it sees."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.errors import TmlepyError
from tmlepy.estimators.learning import OUTCOME, TREATMENT, Learned, Model
from tmlepy.inputs.columns import Levels
from tmlepy.inputs.encoding import Encoder, encode
from tmlepy.inputs.expressions import Factor, capture, expression
from tmlepy.inputs.formula import Terms, parse, split
from tmlepy.inputs.known import KnownValue, read_known
from tmlepy.inputs.leaks import check_absent, check_leaks
from tmlepy.inputs.rows import describe_missing
from tmlepy.inputs.study import Study
from tmlepy.learners.base import Learner
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM, Mean
from tmlepy.learners.library import SuperLearner, as_learner
from tmlepy.learners.wrappers import OnColumns


def read_model(given: Any, role: str, study: Study) -> Model:
    if isinstance(given, KnownValue):
        return read_known(given, role, study)
    learner = as_learner(given)
    if isinstance(learner, Mean):
        learner = GLM("~ 1")
    if not isinstance(learner, GLM):
        return read_library(learner, role, study)[0]
    if learner.formula is None:
        return Learned(learner, _default(role, study))
    return Learned(learner, _encode(learner.formula, role, study)[0])


def read_library(learner: Learner, role: str, study: Study) -> tuple[Learned, list[Encoder]]:
    """A super learner whose design joins the question's own to that of each formula in it."""
    library = learner if isinstance(learner, SuperLearner) else SuperLearner([learner])
    parts, encoders = [_default(role, study)], [study.encoder]
    own = range(parts[0].x.shape[1])
    members = {}
    for name, member in library.library.items():
        check_no_formula(member, "must stand in the outermost list")
        members[name] = OnColumns(member, own)
        if isinstance(member, GLM) and member.formula is not None:
            features, encoder = _encode(member.formula, role, study)
            if features.offset is not None or not features.x[0, 0]:
                raise TmlepyError(f"In a super learner, {name!r} needs an intercept and no offset.")
            start = sum(part.x.shape[1] for part in parts)
            members[name] = OnColumns(member, range(start, start + features.x.shape[1]))
            parts.append(features)
            encoders.append(encoder)
    if len(parts) > 1:
        library = replace(library, library=members)
    return Learned(library, Features.join(parts)), encoders


def check_no_formula(learner: Learner, reason: str) -> None:
    """Refuse a formula inside this learner, where no design is built for it."""
    inner = learner.library.values() if isinstance(learner, SuperLearner) else ()
    for member in filter(None, [*inner, getattr(learner, "learner", None)]):
        if isinstance(member, GLM) and member.formula is not None:
            raise TmlepyError(f"The formula {member.formula!r} {reason}.")
        check_no_formula(member, reason)


def _default(role: str, study: Study) -> Features:
    return study.baseline if role == TREATMENT else study.features


def _encode(formula: str, role: str, study: Study) -> tuple[Features, Encoder]:
    table, treatment = study.rows.table, study.treatment
    terms = _terms(formula, role, study)
    others = [name for name in terms.columns if name not in study.covariates.columns]
    if holed := [name for name in others if table.missing(name).any()]:
        raise TmlepyError(
            f"The {role} model uses {describe_missing(table, holed)} with missing values. Add "
            "them to the question's covariates and give missing= there."
        )
    context = capture(terms.factors, table.names)
    if treatment is None or role == TREATMENT:
        features, encoder = encode(terms, table, context)
    else:
        features, encoder = encode(terms, table, context, treatment.source, treatment.values)
        _check_row_by_row(features, study, formula)
    if set(others) - {treatment and treatment.source}:
        fixed = features.x.shape[1] - len(features.columns.varying)
        check_leaks(features.x[:, :fixed], features.columns.names, study.outcome, treatment)
    return features, encoder


def _terms(formula: str, role: str, study: Study) -> Terms:
    names, treatment = study.rows.table.names, study.treatment
    left, (right, *more) = split(formula, "~ A * W1 + W2")
    if more:
        raise TmlepyError(f"A model's formula has no '|', unlike {formula!r}.")
    response = {OUTCOME: study.outcome.name, TREATMENT: treatment and treatment.source}.get(role)
    if left and response and expression(left, names).label not in (response, f"C({response})"):
        raise TmlepyError(
            f"The {role} model predicts {response!r}, not {left!r}. Start its formula with '~'."
        )
    dot = study.covariates.terms
    if treatment is not None and role != TREATMENT:
        dot += ((Factor.column(treatment.source),),)
    terms = study.rows.with_indicators(parse(right, names, dot))

    where = f"in the {role} model"
    check_absent(terms, study.reserved[OUTCOME], "outcome", where)
    if treatment is None:
        return terms
    sources = {*study.reserved[TREATMENT], treatment.source}
    if role != TREATMENT:
        sources.remove(treatment.source)
        where += f" other than as {treatment.source}"
    check_absent(terms, sorted(sources), "treatment", where)
    check_absent(Terms((terms.offsets,)), [treatment.source], "treatment", "in an offset")
    if isinstance(treatment.column, Levels) or len(treatment.values) == 2:
        return terms
    # Arms coded 0, 1, 2 are still arms; I(A) asks for a trend.
    swap = {Factor.column(treatment.source): Factor.column(treatment.source, declared=True)}
    return replace(terms, terms=tuple(tuple(swap.get(f, f) for f in t) for t in terms.terms))


def _check_row_by_row(features: Features, study: Study, formula: str) -> None:
    """Setting the treatment to what a row received must give back that row's design."""
    if features.settings.shape[2] > 1:
        observed = features.x[:, features.columns.varying]
        again = features.settings[study.sample.arm, :, np.arange(len(observed))]
        if (np.abs(again - observed) > 1e-9 * np.abs(observed).max(axis=0)).any():
            raise TmlepyError(
                f"A term of {formula!r} depends on the other rows' treatments, so it has no "
                "value under a set treatment. Use center() or scale(), or a fixed number."
            )
