"""From the many ways of writing a model to a learner and the design that it sees."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from tmlepy.core.nuisance import CENSORING, OUTCOME, TREATMENT, Learned, Model
from tmlepy.core.ratio import RATIO
from tmlepy.errors import TmlepyError, listing
from tmlepy.inputs.codes import check_codes
from tmlepy.inputs.columns import Levels
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.encoding import Encoder, encode
from tmlepy.inputs.expressions import Factor, capture, expression
from tmlepy.inputs.formula import Term, Terms, main_terms, parse, split_model
from tmlepy.inputs.known import KnownValue, read_known
from tmlepy.inputs.rows import describe_missing
from tmlepy.inputs.spelling import as_code
from tmlepy.learners.base import Learner
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM, Mean
from tmlepy.learners.library import SuperLearner, as_learner
from tmlepy.learners.wrappers import OnColumns
from tmlepy.record import record

ONLY_THE_DESIGN = "In this question only a probability of the design can be known."


class Reader(Protocol):
    """Reads the user's choice for one of `fit`'s models. A `default` comes before `learners`."""

    @property
    def default(self) -> Any: ...

    def read(self, given: Any, extras: list[Term]) -> dict[str, Model]:
        """The model for each role. `extras` gathers terms beyond the question's covariates."""


@record
class ModelReader:
    """Reads a regression, called `name`, on the covariates and, if `by_arm`, on the treatment.

    It is fitted once for each of its `roles`. A formula's left side may be one of `responses`, or
    anything if there are none. `known_as` says how to read `tp.known`, where that is allowed, and
    `wider` that a formula may go beyond the question's covariates.
    """

    encoded: EncodedData
    name: str
    responses: Sequence[Factor]
    roles: Sequence[str] = ()
    by_arm: bool = True
    known_as: str | None = None
    wider: bool = False
    default: Any = None

    def read(self, given: Any, extras: list[Term]) -> dict[str, Model]:
        return dict.fromkeys(self.roles or [self.name], self.model(given, extras))

    def model(self, given: Any, extras: list[Term]) -> Model:
        if isinstance(given, Model):
            return given
        if isinstance(given, KnownValue):
            if self.known_as is None:
                raise TmlepyError(ONLY_THE_DESIGN)
            return read_known(given, self.known_as, self.encoded)
        return self.learned(as_model(given), extras)[0]

    def learned(
        self, learner: Learner, extras: list[Term], alone: bool = True
    ) -> tuple[Learned, list[Encoder]]:
        """A GLM, if it may stand `alone`, or else a super learner whose design joins the
        question's own to that of each formula in it."""
        encoded = self.encoded
        parts, encoders = [encoded.features if self.by_arm else encoded.baseline], [encoded.encoder]
        if alone and isinstance(learner, GLM):
            if learner.formula is not None:
                parts[0], encoders[0] = self._encode(learner.formula, extras)
            return Learned(learner, parts[0]), encoders

        def add(formula: str) -> int:
            features, encoder = self._encode(formula, extras)
            if features.offset is not None or not features.x[0, 0]:
                raise TmlepyError(
                    f"In a super learner, {formula!r} needs an intercept and no offset."
                )
            parts.append(features)
            encoders.append(encoder)
            return features.x.shape[1]

        return Learned(
            on_own_columns(learner, parts[0].x.shape[1], add), Features.join(parts)
        ), encoders

    def _encode(self, formula: str, extras: list[Term]) -> tuple[Features, Encoder]:
        encoded, (left, right) = self.encoded, split_model(formula)
        table, treated, where = encoded.rows.table, encoded.settings, f"in the {self.name} model"
        if left and self.responses:
            self._check_response(expression(left, table.names))
        arms, terms = treated if self.by_arm else {}, self._terms(right)
        encoded.variables.check(terms, where, allowed=arms)
        if not treated.keys().isdisjoint(Terms((terms.offsets,) if arms else terms.terms).columns):
            raise TmlepyError(f"The treatment cannot be {'in an offset' if arms else where}.")
        others = [
            name
            for name in terms.columns
            if name not in arms and name not in encoded.covariates.columns
        ]
        if others and not self.wider:
            raise not_a_covariate(others, self.name)
        if holed := table.holed(others):
            raise TmlepyError(
                f"The {self.name} model uses {describe_missing(table, holed)} with missing values. "
                "Add them to the question's covariates and give missing= there."
            )
        beyond = [factor for factor in terms.factors if set(factor.columns) <= set(others)]
        check_codes(beyond, table)
        features, encoder = encode(terms, table, capture(terms.factors, table.names), arms)
        check_row_by_row(features, encoded, formula)
        if others:
            encoded.check_leaks(features, encoder)
            extras += [(factor,) for factor in beyond if factor not in terms.offsets]
        return features, encoder

    def _check_response(self, left: Factor) -> None:
        def matches(own: Factor) -> bool:
            return left.code == own.code or (not self.by_arm and left.columns == own.columns)

        if not any(map(matches, self.responses)):
            raise TmlepyError(
                f"This model predicts {self.responses[0].label!r}, not {left.label!r}. Start its "
                "formula with '~'."
            )

    def _terms(self, text: str) -> Terms:
        encoded = self.encoded
        table, treatment, dot = encoded.rows.table, encoded.treatment, encoded.covariates.terms
        if self.by_arm:
            dot += main_terms([treatment.arms.name] if treatment else encoded.variables.doses)
        terms = encoded.rows.with_indicators(parse(text, table.names, dot))
        if treatment is None:
            return terms

        def as_treatment(factor: Factor) -> Factor:
            name = treatment.sources.get(factor.code) or factor.label
            if name not in treatment.values or not (
                factor.plain or factor.code in treatment.sources
            ):
                return factor
            # Arms coded 0, 1, 2 are still arms; I(A) asks for a trend.
            values = treatment.values[name]
            return Factor.column(name, not isinstance(values, Levels) and len(set(values)) > 2)

        return terms.mapped(as_treatment)


def outcome_reader(encoded: EncodedData) -> ModelReader:
    known_as = None if encoded.variables.others or encoded.variables.lines else OUTCOME
    return ModelReader(encoded, OUTCOME, [encoded.variables.outcome], known_as=known_as, wider=True)


def treatment_reader(encoded: EncodedData, name: str = TREATMENT) -> ModelReader:
    """In a trial, the allocation is the default."""
    default, responses = encoded.trial and encoded.trial.allocation, encoded.variables.treatments
    return ModelReader(encoded, name, responses, by_arm=False, known_as=TREATMENT, default=default)


def censoring_reader(encoded: EncodedData) -> ModelReader:
    """Being observed is no column, so a formula may call it anything."""
    return ModelReader(encoded, CENSORING, (), known_as=CENSORING, wider=True)


def usual_readers(encoded: EncodedData) -> dict[str, Reader | str]:
    """Q, g and the chance of being observed, or the reason that one is not needed."""
    data, as_received = encoded.data, encoded
    treatment = "there is no treatment" if data.n_arms == 1 else treatment_reader(encoded)
    if encoded.variables.lines:
        treatment = ModelReader(encoded, TREATMENT, encoded.variables.treatments, [RATIO])
        as_received = encoded if data.complete else encoded.with_doses([])
    return {
        OUTCOME: outcome_reader(encoded),
        TREATMENT: treatment,
        CENSORING: "no outcome is missing" if data.complete else censoring_reader(as_received),
    }


def as_model(given: Any) -> Learner:
    """A lone mean is parametric, and so is fitted on all rows."""
    learner = as_learner(given)
    return GLM("~ 1") if isinstance(learner, Mean) else learner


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


def not_a_covariate(names: Sequence[str], model: str) -> TmlepyError:
    return TmlepyError(
        f"The {model} model uses {listing(names)}, which the question does not adjust for. If that "
        f"came before the treatment, add '+ {' + '.join(map(as_code, names))}' to the question's "
        "covariates. If it came after, take it out: it would change the effect that is estimated."
    )


def check_row_by_row(features: Features, encoded: EncodedData, formula: str) -> None:
    """Setting the treatment to what a row received must give back that row's design."""
    if features.settings.shape[2] > 1:
        observed = features.x[:, features.columns.varying]
        again = features.settings[encoded.data.arm, :, np.arange(len(observed))]
        if (np.abs(again - observed) > 1e-9 * np.abs(observed).max(axis=0)).any():
            raise TmlepyError(
                f"A term of {formula!r} depends on the other rows' treatments, so it has no "
                "value under a set treatment. Use center() or scale(), or a fixed number."
            )
