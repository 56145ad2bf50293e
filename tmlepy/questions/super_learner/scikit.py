"""The super learner as a scikit-learn estimator."""

from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import (
    _check_sample_weight,
    check_consistent_length,
    check_is_fitted,
    check_random_state,
    validate_data,
)

from tmlepy.arrays import Floats
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError
from tmlepy.inputs.folds import check_whole, partition
from tmlepy.inputs.models import check_no_formula
from tmlepy.learners.base import Task
from tmlepy.learners.features import Columns, shift_to_origin
from tmlepy.learners.library import SuperLearner
from tmlepy.parallel import Resources, threads
from tmlepy.results.risks import risk_frame


class _SuperLearner(BaseEstimator):
    def __init__(
        self,
        learners: Any = None,
        *,
        method: str = "convex",
        loss: Any = "squared_error",
        folds: Any = None,
        cv: Any = None,
        random_state: Any = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.learners = learners
        self.method = method
        self.loss = loss
        self.folds = folds
        self.cv = cv
        self.random_state = random_state
        self.n_jobs = n_jobs

    def _fit(self, X: Floats, y: Floats, binary: bool, sample_weight: Any, groups: Any) -> Self:
        library = SuperLearner(self.learners, method=self.method, loss=self.loss)
        check_no_formula(library, "needs tp.super_learner")
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31 - 1)
        weights = _check_sample_weight(sample_weight, X, ensure_non_negative=True)
        if groups is not None:
            check_consistent_length(X, groups)
            groups = np.unique(groups, return_inverse=True)[1]
        kept = np.flatnonzero(weights)
        sampling = Sampling.of(weights, groups).take(kept)
        folds = self.folds if self.cv is None else self.cv
        if folds is not None and not np.isscalar(folds):
            folds = partition(folds, X, y, groups, seed)[kept]
            check_whole(folds, sampling)
        x = _with_intercept(X[kept])
        self._origin = shift_to_origin(x)
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(X.shape[1])])
        columns = Columns(("Intercept", *names), self._origin, np.arange(0))
        task = Task.split(x, y[kept], columns, sampling, binary, folds, seed)
        with threads(Resources(self.n_jobs), library.size) as pool:
            self._ensemble = library.fit(replace(task, refit=True, threads=pool))
        self.learners_ = risk_frame({"": self._ensemble.risks}).droplevel("model")
        self._ensemble.warn_of_failures()
        return self

    def _predict(self, X: Any) -> Floats:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, dtype=float)
        return self._ensemble.predict_new(_with_intercept(X) - self._origin)


def _with_intercept(X: Floats) -> Floats:
    return np.vstack([np.ones(len(X)), X.T]).T


class SuperLearnerRegressor(RegressorMixin, _SuperLearner):
    """A super learner of a number. After `fit`, `learners_` is the table of risks and weights.

    `fit` takes `sample_weight`, and `groups` of rows that must share a fold.

    Parameters
    ----------
    learners
        The candidates, as a list or a dict that names them.
    method, loss
        As in `tp.learners.SuperLearner`.
    folds, cv
        A number of folds, a splitter, or a list of splits. `cv`, scikit-learn's name for
        it, comes before `folds`.
    random_state, n_jobs
        The seed of the folds and the learners, and the number of threads.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> regressor = tp.SuperLearnerRegressor(["mean", "glm"]).fit(fev[["age", "ht"]], fev["fev"])
    >>> regressor.predict(fev[["age", "ht"]]).shape
    (654,)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=float, y_numeric=True, ensure_min_samples=2)
        return self._fit(X, y.astype(float), self.loss == "log", sample_weight, groups)

    def predict(self, X: Any) -> Floats:
        return self._predict(X)


class SuperLearnerClassifier(ClassifierMixin, _SuperLearner):
    """A super learner of two classes. After `fit`, `learners_` is the table of risks and weights.

    `fit` takes `sample_weight`, and `groups` of rows that must share a fold.

    Parameters
    ----------
    learners
        The candidates, as a list or a dict that names them.
    method, loss
        As in `tp.learners.SuperLearner`.
    folds, cv
        A number of folds, a splitter, or a list of splits. `cv`, scikit-learn's name for
        it, comes before `folds`.
    random_state, n_jobs
        The seed of the folds and the learners, and the number of threads.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs = tp.datasets.load("nhefs")
    >>> x, y = nhefs[["age", "wt71"]], nhefs["death"]
    >>> tp.SuperLearnerClassifier(["mean", "glm"]).fit(x, y).predict_proba(x).shape
    (1629, 2)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        X, y = validate_data(self, X, y, dtype=float, ensure_min_samples=2)
        check_classification_targets(y)
        if type_of_target(y) != "binary":
            raise TmlepyError("Only binary classification is supported.")
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise TmlepyError("y has only one class, and two are needed.")
        return self._fit(X, codes.astype(float), True, sample_weight, groups)

    def predict_proba(self, X: Any) -> Floats:
        probability = self._predict(X)
        return np.column_stack([1 - probability, probability])

    def predict(self, X: Any) -> Any:
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags
