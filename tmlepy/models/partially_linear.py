"""`tp.semiparametric`: a slope or a conditional relative risk (chapter 22 and A.15)."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.errors import TmlepyError, check_choice, checks_keywords, listing
from tmlepy.estimators.analysis import Analysis
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.learning import CENSORING, OUTCOME, TREATMENT, Known, Learned, Model
from tmlepy.estimators.partially_linear import Exposure
from tmlepy.estimators.slope import EXPOSURE, ROLES, Slope
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inputs.columns import label
from tmlepy.inputs.encoding import check_distinct, encode
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.formula import Term, Terms
from tmlepy.inputs.models import encode_model
from tmlepy.inputs.spelling import as_code
from tmlepy.inputs.study import Source, Study, read_study
from tmlepy.inputs.treatment import read_dose
from tmlepy.inputs.trials import read_trial
from tmlepy.inputs.variables import listed, read_variables
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.models.effect import Effect, Slot, split_effect
from tmlepy.results.question import Question
from tmlepy.results.slope import SlopeResults

LINKS = {"identity": "gaussian", "log": "poisson"}


@checks_keywords
def semiparametric(
    formula: str,
    data: Any,
    *,
    link: str = "identity",
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: str = "raise",
    missing_outcome: str = "model",
) -> PartiallyLinearModel:
    """Estimate an exposure's slope, and how it varies, as in ``"Y ~ A + A:V | W"``.

    The exposure is the first variable before the bar: a number, or two levels of which
    `reference` counts as 0. The others there are modifiers, which are adjusted for too. Only the
    exposure's terms are modelled; the covariates may act in any way.

    Parameters
    ----------
    link
        ``"identity"`` for differences in the mean, or ``"log"`` for its ratios: the conditional
        relative risks of a binary outcome.

    Examples
    --------
    >>> import tmlepy as tp
    >>> model = tp.semiparametric("fev ~ ht + ht:sex | age", tp.datasets.load("fev"))
    >>> slopes = model.fit("glm").params
    """
    outcome, effect, covariates = split_effect(formula, "Y ~ A + A:V | W1 + W2")
    source = Source.of(data, weights, cluster, missing, missing_outcome, design)
    terms = listed(effect, source.names)
    if not terms.terms:
        raise TmlepyError("The formula needs an exposure before the '|', as in 'Y ~ A | W'.")
    exposure = terms.factors[0]
    for factor in terms.factors[1:]:
        if not set(factor.columns).isdisjoint(exposure.columns):
            raise TmlepyError(
                f"The model is linear in the exposure {exposure.label!r}, so it cannot also hold "
                f"{factor.label!r}. For a curve over a few doses, use tp.msm."
            )
    parts = {term: tuple(one for one in term if one != exposure) for term in terms.terms}
    slopes = [term for term in terms.terms if exposure in term]
    if apart := [t for t in parts if t not in slopes and t not in [parts[s] for s in slopes]]:
        raise TmlepyError(
            f"{listing(Terms(tuple(apart)).labels)} is neither the exposure {exposure.label!r} nor "
            "its modifier. Put covariates after the '|'; for several exposures, use tp.importance."
        )
    variables = read_variables(
        source.names, outcome, [], covariates, source.taken, {EXPOSURE: [exposure]}
    ).adjusting_for(dict.fromkeys(filter(None, parts.values())), modifiers=True)
    return PartiallyLinearModel(read_study(source, variables), slopes, link, reference)


def _centring(study: Study) -> str:
    table = study.rows.table
    far = [
        f"I({as_code(name)} - {label(np.median(column).round())})"
        for name in Terms(tuple(study.variables.modifiers)).columns
        if isinstance(column := table[name], np.ndarray) and abs(column.mean()) > 2 * column.std()
    ]
    if far:
        return f"Centre the modifiers, as in {' and '.join(far)}."
    return "Measure the exposure and its modifiers in smaller units."


class PartiallyLinearModel(Effect):
    """The question that `tp.semiparametric` asks. Print it to read it; `fit` answers it."""

    _results = SlopeResults
    _estimators = (*ROLES, "ctmle")

    def __init__(self, study: Study, terms: list[Term], link: str, reference: Any) -> None:
        check_choice("link", link, LINKS)
        if link == "log" and study.outcome.low < 0:
            raise TmlepyError(f"link='log' needs {study.outcome.name!r} to be 0 or more.")
        self._link, (self._factor,) = link, study.variables.others[EXPOSURE]
        factor, table = self._factor, study.rows.table
        self._dose = dose = read_dose(factor, table, study.context, reference)
        self._study, self._trial = study, None
        self._armed: Study | None = None
        self._name = shown = factor.columns[0] if factor.plain else factor.label
        if dose.binary:
            shown = self._read_arms(reference)
        elif study.source.design.trial:
            raise TmlepyError("tp.Randomized describes arms, and this exposure is a quantity.")
        study = self._study

        def with_exposure(column: str) -> tuple[Term, ...]:
            own = Factor.column(column)
            return tuple(tuple(own if one == factor else one for one in term) for term in terms)

        # At an exposure of 1, its terms are the modifiers' columns.
        ones = table.with_columns({shown: np.ones(len(table))})
        slopes = Terms(with_exposure(shown))
        features, encoder = encode(slopes, ones, study.context)
        x, (_, *self._names) = encoder.as_written(features.x, slopes)
        check_distinct(x[:, 1:], self._names)
        v = np.ascontiguousarray(x.T[1:])
        # Predictions at 0 could lie far outside the data.
        origin = 0.0 if dose.binary else float(dose.values.mean())
        self._exposure = Exposure(
            dose.values - origin, v, dose.binary, origin, link == "log", _centring(study)
        )

        variables = study.variables.adjusting_for(with_exposure(self._name))
        rows = replace(study.rows, table=table.with_columns({self._name: dose.values}))
        self._exposed = replace(study, rows=rows).recast(
            replace(variables, others={}) if factor.plain else variables, leaks=False
        )

    def _read_arms(self, reference: Any) -> str:
        """Read two levels as a treatment, for its checks and any trial. Name its dummy."""
        study, factor = self._study, self._factor
        armed = study.recast(replace(study.variables, treatments=[factor], others={}, modifiers=()))
        assert armed.treatment is not None
        arms = armed.treatment.arms.against(reference)
        armed, self._trial = read_trial(
            replace(armed, treatment=replace(armed.treatment, arms=arms))
        )
        self._armed, self._level = armed, arms.others[0]
        self._study = replace(
            study,
            rows=replace(study.rows, notes=armed.rows.notes),
            sample=replace(study.sample, sampling=armed.sample.sampling),
        )
        plain = arms.is_indicator and not factor.declared
        return self._name if plain else f"{factor.label}[T.{arms.labels[self._level]}]"

    def _estimand(self) -> Slope:
        return Slope(self._exposure)

    def _default_estimators(self) -> tuple[str, ...]:
        return tuple(ROLES)

    def _slots(self) -> dict[str, Slot | str]:
        exposure = Slot([EXPOSURE], CENSORING, self._study, self._factor.label)
        if self._armed is not None:
            default = self._trial and self._trial.allocation
            exposure = Slot([EXPOSURE], TREATMENT, self._armed, default=default)
        censoring = Slot([CENSORING], CENSORING, self._exposed)
        return {
            OUTCOME: Slot([OUTCOME], OUTCOME, self._exposed),
            TREATMENT: exposure,
            CENSORING: "no outcome is missing" if self._study.sample.complete else censoring,
        }

    def _models(
        self, models: dict[str, Model], estimators: Iterable[Estimator]
    ) -> dict[str, Model]:
        if isinstance(g := models[EXPOSURE], Known):
            models[EXPOSURE] = Known(g.values[[self._level]])
        if isinstance(q := models[OUTCOME], Learned):
            learner = q.learner
            if isinstance(learner, GLM) and learner.family is None:
                learner = replace(learner, family=LINKS[self._link])
            models[OUTCOME] = Learned(learner, self._at_origin(q))
        return models

    def _at_origin(self, model: Learned) -> Features:
        """The outcome's design, whose one arm sets the exposure to its origin."""
        study, features = self._exposed, model.features
        if features.offset is not None:
            raise TmlepyError("tp.semiparametric takes no offset. Make it a covariate.")
        members = [
            one.learner
            for one in getattr(model.learner, "library", {}).values()
            if hasattr(one, "learner")
        ]
        encoders = [
            encode_model(one.formula, OUTCOME, study, None, [])[1]
            for one in [model.learner, *members]
            if isinstance(one, GLM) and one.formula
        ]
        if not (encoders and isinstance(model.learner, GLM)):
            encoders.insert(0, study.encoder)
        table = study.rows.table
        origin = table.with_columns({self._name: np.full(len(table), self._exposure.origin)})
        own, x = (np.hstack([one.encode(t) for one in encoders]) for t in (table, origin))
        varying = np.flatnonzero((x != own).any(axis=0))
        return features.varied(varying, x.T[None, varying])

    def _check_estimators(self, analysis: Analysis) -> None:
        for estimator in analysis.estimators.values():
            for option, value in estimator.options.given().items():
                if option in ("search", "penalty", "patience") and value != "truncation":
                    continue
                if option != "truncation" or analysis.sample.complete:
                    raise TmlepyError(
                        f"tp.semiparametric has no use for {option}: its update is linear on the "
                        "link's scale, and divides only by the chance of an observed outcome."
                    )
        super()._check_estimators(analysis)

    def _question(self) -> Question:
        log, study = self._exposure.log, self._study
        members = [
            Parameter(name, {i: 1}, "log" if log else "identity")
            for i, name in enumerate(self._names)
        ]
        group = "the rarer exposure in " * self._exposure.binary
        ratios = "relative risks" if study.sample.binary else "ratios of means"
        return self._ask(
            f"Effect of {self._dose.description} on {study.outcome.description}",
            Parameters(members),
            [f"{group}the term {name}" for name in self._names],
            notes=[
                f"Partially linear model with the {self._link} link"
                + (f": the figures are conditional {ratios}, and multiply." if log else ".")
            ],
            role_names={EXPOSURE: "treatment"},
        )

    def _estimand_in_words(self) -> str:
        change = "ratio of" if self._exposure.log else "difference in"
        return (
            f"the {change} the mean of {self._study.outcome.description} for "
            f"{self._dose.description}, given the covariates; it is taken to vary only with the "
            "modifiers named"
        )
