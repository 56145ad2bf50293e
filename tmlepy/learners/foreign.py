"""The user's own scikit-learn, xgboost or pygam estimator as a learner."""

import copy
import inspect
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.lazy import load
from tmlepy.learners.base import Fit, Learner, SeparateFits, Task
from tmlepy.learners.features import Columns
from tmlepy.record import record


@dataclass(frozen=True)
class Foreign(Learner):
    """Fits a fresh copy of `estimator` in each fold, on arrays in the user's own units."""

    estimator: Any

    @property
    def label(self) -> str:
        return type(_last_step(self.estimator)).__name__

    def fit(self, task: Task) -> Fit:
        x = task.columns.raw(task.x)
        classifies = hasattr(self.estimator, "predict_proba")
        if (
            not classifies
            and hasattr(self.estimator, "__sklearn_tags__")
            and load("sklearn.base").is_classifier(self.estimator)
        ):
            raise TmlepyError(
                f"{self.label} gives labels, not probabilities. Wrap it in CalibratedClassifierCV."
            )
        if classifies and not task.binary:
            raise TmlepyError(
                f"{self.label} is a classifier, but the outcome is not binary. "
                "Give a regressor as outcome_model."
            )

        def fit_one(model: int) -> _Predictor:
            rows = np.flatnonzero(task.fold != model)
            y, weights = task.target(model)[rows], task.weights[rows]
            if classifies and ((y > 0) & (y < 1)).any():
                # A fraction is an event and a non-event that share the row's weight.
                weights = np.r_[weights * y, weights * (1 - y)]
                y, rows = np.repeat([1.0, 0.0], len(rows)), np.tile(rows, 2)
            estimator = self._fresh(task.seed)
            options = self._weight_options(weights) if np.ptp(weights) > 1e-12 else {}
            estimator.fit(x[rows], y.astype(int) if classifies else y, **options)
            return _Predictor(estimator, task.columns)

        return SeparateFits(task.threads.map(fit_one, task.models))

    def _fresh(self, seed: int) -> Any:
        if _is_pygam(self.estimator):
            # scikit-learn's clone would drop the terms, and a fitted model would keep its knots.
            estimator = copy.deepcopy(self.estimator)
            if vars(estimator).pop("coef_", None) is not None:
                for term in estimator.terms:
                    for part in getattr(term, "_terms", [term]):
                        vars(part).pop("edge_knots_", None)
            return estimator
        estimator = load("sklearn.base").clone(self.estimator, safe=False)
        settings = estimator.get_params() if hasattr(estimator, "get_params") else {}
        for name, value in settings.items():
            if name.endswith("random_state") and value is None:
                estimator.set_params(**{name: seed % 2**31})
        return estimator

    def _weight_options(self, weights: Floats) -> dict[str, Floats]:
        if _is_pygam(self.estimator):
            return {"weights": weights}
        accepted = inspect.signature(_last_step(self.estimator).fit).parameters
        if not any(p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in accepted.values()):
            raise TmlepyError(f"{self.label} cannot be fitted with weights. Use another learner.")
        prefix = f"{self.estimator.steps[-1][0]}__" if hasattr(self.estimator, "steps") else ""
        return {f"{prefix}sample_weight": weights}


@record
class _Predictor:
    estimator: Any
    columns: Columns

    def __call__(self, x: Floats) -> Floats:
        x = self.columns.raw(x)
        if _is_pygam(self.estimator):
            return self.estimator.predict_mu(x)
        if not hasattr(self.estimator, "predict_proba"):
            return np.ravel(self.estimator.predict(x))
        # A fold without events has one class only.
        classes = np.asarray(getattr(self.estimator, "classes_", [0, 1]), dtype=float)
        return self.estimator.predict_proba(x) @ classes


def _is_pygam(estimator: Any) -> bool:
    return hasattr(estimator, "predict_mu")


def _last_step(estimator: Any) -> Any:
    return estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator
