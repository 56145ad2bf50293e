"""The user's own scikit-learn, xgboost or pygam estimator as a learner."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError, listing, reason
from tmlepy.lazy import load
from tmlepy.learners.base import Fit, Learner, SeparateFits, Task
from tmlepy.learners.composite import fit_weighted, last_step, parts, seeded
from tmlepy.learners.features import Columns
from tmlepy.record import record


@dataclass(frozen=True)
class SklearnLearner(Learner):
    """Fits a fresh copy of `estimator` in each fold, on columns in the user's own units."""

    estimator: Any

    @property
    def label(self) -> str:
        return type(last_step(self.estimator)[1]).__name__

    @property
    def _classifies(self) -> bool:
        # A stack has no predict_proba until it is fitted.
        return hasattr(self.estimator, "predict_proba") or (
            hasattr(self.estimator, "__sklearn_tags__")
            and load("sklearn.base").is_classifier(self.estimator)
        )

    def _has(self, attribute: str) -> bool:
        return any(hasattr(part, attribute) for part in parts(self.estimator))

    def fit(self, task: Task) -> Fit:
        if self._classifies and not task.binary:
            raise TmlepyError(
                f"{self.label} is a classifier, but it is to predict a quantity. Give a regressor "
                "for that outcome or exposure, as outcome_model or treatment_model."
            )
        return SeparateFits(task.threads.map(partial(self._fit_model, task), task.models))

    def _fit_model(self, task: Task, model: int) -> Callable[[Floats], Floats]:
        rows: Ints = np.flatnonzero(task.fold != model)
        y, weights = task.target(model)[rows], task.weights[rows]
        if self._classifies:
            if not np.ptp(y):  # Few classifiers can fit a fold without events.
                return partial(_constant, y[0])
            if ((y > 0) & (y < 1)).any():
                _check_copies_suit(self.estimator)
                rows, y, weights = _as_events(rows, y, weights, self._has("steps"))
            y = y.astype(int)
        # Some estimators need an array and some need names, and only trying tells which. A column
        # transformer starts with names, since without them a pattern may quietly match nothing.
        names = task.columns.labels(for_xgboost=self._has("get_booster"))
        errors = {}
        for named in (True, False) if self._has("transformers") else (False, True):
            predictor = _Predictor(self._fresh(task.seed), task.columns, names if named else None)
            try:
                predictor.fit(task.x[rows], y, weights)
            except TmlepyError:
                raise
            except Exception as error:  # A user's estimator can raise anything.
                errors[named] = error
                continue
            if self._classifies and not hasattr(predictor.estimator, "predict_proba"):
                raise TmlepyError(
                    f"{self.label} gives labels, not probabilities. Wrap it in "
                    "CalibratedClassifierCV."
                )
            return predictor
        if reason(errors[True]) == reason(errors[False]):
            raise errors[False]
        raise TmlepyError(
            f"{self.label} fits neither a frame of the columns {listing(names, 20)} "
            f"({reason(errors[True])}) nor an array of them ({reason(errors[False])})."
        )

    def _fresh(self, seed: int) -> Any:
        if not _is_pygam(self.estimator):
            return seeded(self.estimator, seed)
        # scikit-learn's clone would drop the terms, and a fitted model would keep its knots.
        estimator = copy.deepcopy(self.estimator)
        if vars(estimator).pop("coef_", None) is not None:
            for term in estimator.terms:
                for part in getattr(term, "_terms", [term]):
                    vars(part).pop("edge_knots_", None)
        return estimator


def _as_events(rows: Ints, y: Floats, weights: Floats, piped: bool) -> tuple[Ints, Floats, Floats]:
    """A fraction is an event and a non-event that share the row's weight.

    A pipeline's selector may take no weights, and would see no signal in such pairs. So there a
    third copy, an event if the fraction is high, takes half the weight of its like: the weighted
    likelihood is the same. Copies are adjacent, so that an inner KFold keeps them together.
    """
    labels = np.tile([1.0, 0.0], (len(y), 1))
    if piped:
        labels = np.column_stack([labels, y > y.mean()])
    events = labels.sum(axis=1)
    shares = np.where(labels, (y / events)[:, None], ((1 - y) / (2 + piped - events))[:, None])
    return rows.repeat(2 + piped), labels.ravel(), (shares * weights[:, None]).ravel()


def _check_copies_suit(estimator: Any) -> None:
    """A row's nearest neighbours would be its own copies. Scores made of sums are safe."""
    selection = load("sklearn.feature_selection")
    safe = selection.f_classif, selection.chi2, selection.f_regression, selection.r_regression
    for part in parts(estimator):
        neighbours = hasattr(part, "kneighbors") and hasattr(part, "predict")
        if neighbours or getattr(part, "score_func", safe[0]) not in safe:
            raise TmlepyError(
                f"{type(part).__name__} cannot learn from a fraction, which a classifier gets as "
                "weighted copies of each row. Use a regressor, or a selector with f_classif."
            )


def _constant(value: float, x: Floats) -> Floats:
    return np.full(len(x), value)


@record
class _Predictor:
    """An estimator that sees a frame with these `names`, or without them an array."""

    estimator: Any
    columns: Columns
    names: list[str] | None

    def _input(self, x: Floats) -> Any:
        x = self.columns.raw(x)
        return x if self.names is None else load("pandas").DataFrame(x, columns=self.names)

    def fit(self, x: Floats, y: Floats, weights: Floats) -> None:
        if np.ptp(weights) <= 1e-12:
            self.estimator.fit(self._input(x), y)
        elif _is_pygam(self.estimator):
            self.estimator.fit(self._input(x), y, weights=weights)
        else:
            fit_weighted(self.estimator, self._input(x), y, weights)

    def __call__(self, x: Floats) -> Floats:
        if _is_pygam(self.estimator):
            return self.estimator.predict_mu(self._input(x))
        if not hasattr(self.estimator, "predict_proba"):
            return np.ravel(self.estimator.predict(self._input(x)))
        classes = np.asarray(getattr(self.estimator, "classes_", [0, 1]), dtype=float)
        return self.estimator.predict_proba(self._input(x)) @ classes


def _is_pygam(estimator: Any) -> bool:
    return hasattr(estimator, "predict_mu")
