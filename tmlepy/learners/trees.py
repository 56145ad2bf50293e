"""Boosted trees and random forests, both through xgboost's native interface."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError, check_between, check_count
from tmlepy.lazy import load
from tmlepy.learners.base import Fit, Learner, RecodedFits, SeparateFits, Task
from tmlepy.record import record

ROUNDS_PER_CHECK = 10
PATIENCE = 3
MOST_ROUNDS = 1000
# xgboost's sparse code is the faster once this share of the cells is left out.
SPARSE = 1 / 3
# Given both names of a parameter, xgboost would not say which it used.
ALIASES = {"learning_rate": "eta", "random_state": "seed", "n_jobs": "nthread"}
# Parameters whose meaning depends on the outcome's units.
IN_UNITS = {
    "objective",
    "base_score",
    "gamma",
    "min_split_loss",
    "alpha",
    "reg_alpha",
    "max_delta_step",
}


@dataclass(frozen=True, kw_only=True)
class XGBoost(Learner):
    """Gradient-boosted trees.

    Parameters
    ----------
    n_estimators
        Boosting rounds. By default they are chosen on the folds, up to 1,000.
    max_depth, learning_rate, min_child_weight, max_bin
        As in xgboost.
    params
        Any other xgboost parameters, such as an ``objective``. Constraints go by the columns'
        names, or by their order: the treatment first, then the covariates.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.XGBoost(n_estimators=20)
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'xgboost']
    """

    name = "xgboost"
    n_estimators: int | None = None
    max_depth: int = 3
    learning_rate: float = 0.1
    min_child_weight: float = 5
    max_bin: int = 64
    params: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.n_estimators is not None:
            check_count("n_estimators", self.n_estimators, 1)
        check_count("max_depth", self.max_depth, 1)
        check_count("max_bin", self.max_bin, 2)
        check_between("learning_rate", self.learning_rate, 0, np.inf)
        if "n_estimators" in self.params:
            raise TmlepyError("Give n_estimators to XGBoost itself, not in params.")
        objective = self.params.get("objective", "reg:squarederror")
        if not str(objective).startswith(("reg:", "count:", "binary:logistic")):
            raise TmlepyError(
                f"The objective {objective!r} is not one that predicts the outcome. Use a 'reg:' "
                "one, 'count:poisson' or 'binary:logistic'; a function needs xgboost.XGBRegressor."
            )

    @property
    def tunes(self) -> bool:
        return self.n_estimators is None

    def fit(self, task: Task) -> Fit:
        grove = _Grove(
            task,
            # A constraint, or another kind of booster, would read a missing value differently.
            _Coding.of(task.x, task.columns.order, sparse=not self.params),
            {ALIASES.get(name, name): value for name, value in self.params.items()},
            objective="binary:logistic" if task.binary else "reg:squarederror",
            max_depth=self.max_depth,
            eta=self.learning_rate,
            min_child_weight=self.min_child_weight,
            max_bin=self.max_bin,
        )
        if self.n_estimators is not None:
            grove.grow(self.n_estimators)
            return grove.fits(self.n_estimators)
        checks = range(ROUNDS_PER_CHECK, MOST_ROUNDS + 1, ROUNDS_PER_CHECK)
        tries = ((rounds, grove.grow(rounds)) for rounds in checks)
        return grove.fits(task.best(tries, PATIENCE))


@dataclass(frozen=True, kw_only=True)
class Forest(Learner):
    """A random forest.

    Parameters
    ----------
    n_estimators, max_depth, min_samples_leaf
        The number of trees and their limits.
    max_features
        The share of columns tried at each split; at least two are tried.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.Forest(n_estimators=10)
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'forest']
    """

    name = "forest"
    n_estimators: int = 100
    max_depth: int = 12
    min_samples_leaf: int = 5
    max_features: float = 1 / 3

    def __post_init__(self) -> None:
        for option in ("n_estimators", "max_depth", "min_samples_leaf"):
            check_count(option, getattr(self, option), 1)
        if self.max_features != 1:
            check_between("max_features, unless 1,", self.max_features, 0, 1)

    def fit(self, task: Task) -> Fit:
        grove = _Grove(
            task,
            _Coding.of(task.x, np.arange(1, task.x.shape[1]), sparse=False),
            {},
            # Also for probabilities, which one logistic step would shrink toward their mean.
            objective="reg:squarederror",
            num_parallel_tree=self.n_estimators,
            max_depth=self.max_depth,
            min_child_weight=self.min_samples_leaf,
            colsample_bynode=min(1, max(self.max_features, 2.01 / max(1, task.x.shape[1] - 1))),
            subsample=0.632,
            eta=1,
            reg_lambda=0,
            max_bin=128,
        )
        grove.grow(1)
        return grove.fits(1)


class _Grove:
    """One booster per fold, grown in step on shared bins with held-out rows weighted zero."""

    def __init__(self, task: Task, coding: _Coding, given: dict[str, Any], **defaults: Any) -> None:
        self.task, self.rounds, self.coding = task, 0, coding
        self.params = {"nthread": 1, "seed": task.seed % 2**31, **defaults, **given}
        # xgboost works in single precision, so a continuous outcome is standardized.
        self.centre, self.spread = task.units if IN_UNITS.isdisjoint(given) else (0.0, 1.0)
        self.y = (task.y - self.centre) / self.spread
        self.x = coding(task.x)
        constrained = any(name.endswith("_constraints") for name in given)
        self.names = task.columns.labels(for_xgboost=True) if constrained else None
        # Setting weights changes a matrix, and a booster caches its predictions per matrix. So
        # the folds are dealt into one lane per thread, and take turns on their lane's matrix.
        self.lanes = range(min(task.threads.size, len(task.models)))
        bins = self._matrix(None)
        self.matrices = [self._matrix(bins) if lane else bins for lane in self.lanes]
        self.boosters = [self._plant(model) for model in task.models]

    def _matrix(self, reference: Any) -> Any:
        return load("xgboost").QuantileDMatrix(
            self.x,
            self.y,
            max_bin=self.params["max_bin"],
            ref=reference,
            nthread=1,
            feature_names=self.names,
        )

    def grow(self, rounds: int) -> Floats:
        """Bring every booster up to so many rounds, and return the out-of-fold predictions."""
        task, predictions = self.task, np.zeros(len(self.y))

        def grow_lane(lane: int) -> None:
            matrix = self.matrices[lane]
            for model in task.models[lane :: len(self.lanes)]:
                booster, rows = self.boosters[model], task.held_out[model]
                matrix.set_weight(task.training_weights(model))
                if task.targets is not None:
                    matrix.set_label(self._label(model))
                for number in range(self.rounds, rounds):
                    booster.update(matrix, number)
                    task.threads.checkpoint()
                predictions[rows] = booster.predict(matrix, validate_features=False)[rows]

        task.threads.map(grow_lane, self.lanes)
        self.rounds = rounds
        return self.centre + self.spread * predictions

    def _label(self, model: int) -> Floats:
        return (self.task.target(model) - self.centre) / self.spread

    def _plant(self, model: int) -> Any:
        start = float(np.average(self._label(model), weights=self.task.training_weights(model)))
        if self.task.binary:
            start = min(max(start, 1e-6), 1 - 1e-6)
        # Seeding each round makes subsampling independent of the thread that runs it.
        params = {"base_score": start, "seed_per_iteration": True, **self.params}
        booster = load("xgboost").Booster(params, [self.matrices[model % len(self.lanes)]])
        # It has now read the columns' names. Reading them in every round adds a fifth on few rows.
        booster._assign_dmatrix_features = lambda matrix: None
        return booster

    def fits(self, rounds: int) -> Fit:
        each = [partial(_predict, one[:rounds], self.centre, self.spread) for one in self.boosters]
        return RecodedFits(self.coding, SeparateFits(each))


@record
class _Coding:
    """A design's `columns` as xgboost gets them.

    It skips missing values, so the commoner side of each of the `dummies` is given as missing.
    The trees are the same, but for ties.
    """

    columns: Ints
    dummies: Ints
    highs: Floats
    mostly_high: Flags

    @classmethod
    def of(cls, x: Floats, order: Ints, sparse: bool) -> _Coding:
        columns = order if len(order) else np.arange(1)  # The intercept, if there is nothing else.
        lines = x.T[columns].astype(np.float32)
        highs = lines.max(axis=1, keepdims=True)
        high = np.count_nonzero(lines == highs, axis=1)
        low = np.count_nonzero(lines == lines.min(axis=1, keepdims=True), axis=1)
        dummies = np.flatnonzero(low + high == len(x))
        if not sparse or np.maximum(low, high)[dummies].sum() < SPARSE * lines.size:
            dummies = dummies[:0]
        return cls(columns, dummies, highs[dummies], (high > low)[dummies, None])

    def __call__(self, x: Floats) -> Floats:
        lines = x.T[self.columns].astype(np.float32)
        common = (lines[self.dummies] >= self.highs) == self.mostly_high
        lines[self.dummies] = np.where(common, np.float32("nan"), 0)
        return lines.T


def _predict(booster: Any, centre: float, spread: float, x: Floats) -> Floats:
    return centre + spread * booster.inplace_predict(x, validate_features=False).astype(float)
