"""The covariates along which an effect may vary, and the model that learns how it does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.core.scores import EFFECT_LIBRARY, EffectModel
from tmlepy.errors import TmlepyError
from tmlepy.inputs.columns import Column
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.formula import Terms
from tmlepy.inputs.models import ModelReader
from tmlepy.inputs.new_data import NewData, check_repeatable
from tmlepy.inputs.spelling import as_code
from tmlepy.inputs.variables import listed
from tmlepy.learners.library import SuperLearner, as_learner

UNIMPUTED = (
    "An imputed modifier would carry each person's own outcome into their ranking. Give "
    "missing='indicator', which lets a gap be a modifier too, or missing='drop'."
)


def read_modifiers(given: Any, names: tuple[str, ...]) -> Terms | None:
    """Terms as in a formula, or a list of columns. None stands for every covariate."""
    if isinstance(given, list | tuple) and all(isinstance(one, str) for one in given):
        given = " + ".join(as_code(one) if one in names else one for one in given)
    if given is None or (isinstance(given, str) and given.strip() == "."):
        return None
    if not isinstance(given, str):
        raise TmlepyError(f"modifiers must be text such as 'age + sex', not {given!r}.")
    return listed(given.strip().removeprefix("~"), names)


class Modifiers:
    """Some `terms` of the `encoded` data, out of all that are `adjusted` for."""

    def __init__(self, encoded: EncodedData, terms: Terms | None, adjusted: Terms) -> None:
        terms = adjusted if terms is None else encoded.rows.with_indicators(terms)
        if not terms.terms:
            raise TmlepyError("There are no modifiers. Name some in modifiers=, or after the '|'.")
        variables = replace(encoded.variables, treatments=[], covariates=terms, modifiers=())
        self.encoded = encoded.recast(variables, leaks=False)
        check_repeatable(self.encoded.encoder, self.encoded.rows.table)
        self.complete = {*adjusted.columns} <= {*terms.columns} and not _coarsens(terms, adjusted)

    @property
    def labels(self) -> Sequence[str]:
        return self.encoded.covariates.labels

    @property
    def examples(self) -> dict[str, Column]:
        """One row's value of each column."""
        table = self.encoded.rows.table
        return {name: table[name][np.arange(1)] for name in self.encoded.covariates.columns}

    def model(self, given: Any, learners: Any) -> tuple[EffectModel, NewData]:
        """The user's own, or else the `learners` of the other models, or else the default."""
        if given is None:
            given = EFFECT_LIBRARY if learners is None else learners
        reader = ModelReader(self.encoded, "effect", (), by_arm=False)
        model, encoders = reader.learned(as_learner(given), [], alone=False)
        assert isinstance(model.learner, SuperLearner)
        fills = {
            k: v for k, v in self.encoded.rows.fills.items() if k in self.encoded.covariates.columns
        }
        return EffectModel(model.learner, model.features, self.complete), NewData(
            encoders, fills, drop=True
        )


def _coarsens(terms: Terms, adjusted: Terms) -> bool:
    """Whether a covariate enters only through a function that may lose some of it."""
    whole = {factor.columns for factor in terms.factors if factor.plain}
    return any(one not in terms.factors and one.columns not in whole for one in adjusted.factors)
