"""What a learner is given and what it returns.

A learner fits all folds in one call, so it can share work between them and tune itself on
their held-out rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import ClassVar

import numpy as np

from tmlepy.arrays import Floats, Ints, take_rows
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError, check_count
from tmlepy.learners.families import BINOMIAL, GAUSSIAN, Family
from tmlepy.learners.features import Columns
from tmlepy.learners.losses import log_loss, squared_error
from tmlepy.parallel import Threads
from tmlepy.record import record

# The model fitted on all rows comes after those of the folds.
ALL_ROWS = -1


@record
class Task:
    """A regression of `y` on `x`, to be fitted once without each fold.

    `binary` says that `y` lies in [0, 1] and predictions are probabilities. With `refit`, one
    more model is fitted on all rows. `share` is the part of a progress step that it stands for.
    Where `y` is itself a prediction, `targets` has a line for each fold, made without that fold.

    Examples
    --------
    >>> import tmlepy as tp
    >>> class Watched(tp.learners.Mean):
    ...     def fit(self, task):
    ...         print(task.x.shape, task.n_folds, task.binary)
    ...         return super().fit(task)
    >>> model = tp.tmle("death ~ qsmk | sex + age", tp.datasets.load("nhefs"))
    >>> res = model.fit("glm", outcome_model=["glm", Watched()])
    (1629, 4) 5 True
    """

    x: Floats
    y: Floats
    columns: Columns
    sampling: Sampling
    binary: bool
    fold: Ints
    n_folds: int
    seed: int
    refit: bool = False
    threads: Threads = field(default_factory=Threads)
    share: float = 1.0
    targets: Floats | None = None

    @classmethod
    def split(
        cls,
        x: Floats,
        y: Floats,
        columns: Columns,
        sampling: Sampling,
        binary: bool,
        folds: int | Ints | None,
        seed: int,
    ) -> Task:
        """A task with folds of its own: so many, or those given for its rows."""
        check_count("seed", seed, 0)
        if isinstance(folds, np.ndarray):
            fold = numbered(folds)
            return cls(x, y, columns, sampling, binary, fold, int(fold.max()) + 1, seed)
        folds = sampling.default_folds() if folds is None else folds
        check_count("folds", folds, 2)
        fold = sampling.folds(folds, outcome_strata(y, binary), seed)
        return cls(x, y, columns, sampling, binary, fold, folds, seed)

    @property
    def weights(self) -> Floats:
        return self.sampling.weights

    @property
    def family(self) -> Family:
        return BINOMIAL if self.binary else GAUSSIAN

    @property
    def models(self) -> range:
        """The models to fit; model v leaves out fold v."""
        return range(self.n_folds + self.refit)

    @property
    def units(self) -> tuple[float, float]:
        """The centre and the spread that standardize `y`. A probability is left as it is."""
        return (0.0, 1.0) if self.binary else (float(self.y.mean()), float(self.y.std()) or 1.0)

    @cached_property
    def held_out(self) -> list[Ints]:
        return [np.flatnonzero(self.fold == model) for model in self.models]

    def target(self, model: int) -> Floats:
        """What one model is fitted to."""
        return self.y if self.targets is None else self.targets[model]

    def training_weights(self, model: int) -> Floats:
        """The weights, with zeros on the rows that the model must not see."""
        return self.weights * (self.fold != model)

    def risk(self, predictions: Floats) -> float:
        """The risk by which a learner tunes itself."""
        loss = log_loss if self.binary else squared_error
        return float(self.sampling.mean(loss(self.y, predictions)))

    def best[Try](self, tries: Iterable[tuple[Try, Floats]], patience: float = np.inf) -> Try:
        """The try whose held-out predictions are best. It gives up after `patience` worse ones."""
        least, waited = np.inf, 0
        for number, (one, predictions) in enumerate(tries):
            self.threads.checkpoint()
            risk, waited = self.risk(predictions), waited + 1
            if risk < least or not number:
                best, least, waited = one, risk, 0
            if waited == patience:
                break
        return best

    def with_columns(self, kept: Ints) -> Task:
        return replace(self, x=self.x.T[kept].T, columns=self.columns.take(kept))

    def thinned(self, most: int) -> Task:
        """About `most` rows, if there are more. Rare events are kept, with weights to match."""
        if len(self.y) <= most:
            return self
        strata = outcome_strata(self.y, self.binary)
        counts = np.bincount(strata)
        chance = np.minimum(1, most / np.count_nonzero(counts) / counts[strata])
        rows = np.flatnonzero(np.random.default_rng(self.seed).random(len(chance)) < chance)
        return replace(
            self,
            x=take_rows(self.x, rows),
            y=self.y[rows],
            sampling=Sampling.of(self.weights[rows] / chance[rows]),
            fold=self.fold[rows],
            targets=None if self.targets is None else self.targets[:, rows],
        )

    def training(self, model: int, *, folds: bool) -> Task:
        """One model's training rows as a task to refit on, with or without folds of its own."""
        rows = np.flatnonzero(self.fold != model)
        y, sampling = self.target(model)[rows], self.sampling.take(rows)
        n_folds = min(self.n_folds, sampling.n_units) if folds else 0
        fold = np.full(len(rows), -1)
        if folds:
            fold = sampling.folds(n_folds, outcome_strata(y, self.binary), self.seed + model + 1)
        return replace(
            self,
            x=take_rows(self.x, rows),
            y=y,
            sampling=sampling,
            fold=fold,
            n_folds=n_folds,
            refit=True,
            targets=None,
            share=self.share / len(self.models),
        )


def numbered(fold: Ints) -> Ints:
    """The user's folds, numbered from 0 without gaps."""
    found, fold = np.unique(fold, return_inverse=True)
    if len(found) < 2:
        raise TmlepyError("All the rows fall in one fold. Give at least two.")
    return fold


def outcome_strata(y: Floats, binary: bool) -> Ints:
    """Strata that spread a binary outcome's events over the folds."""
    return (y > 0.5).astype(np.intp) * binary


class Fit(ABC):
    """A learner's fitted models.

    Examples
    --------
    >>> import tmlepy as tp
    >>> import numpy as np
    >>> class Constants(tp.learners.Fit):
    ...     def predict(self, x, model):
    ...         return np.array([10, 20, 15])[model]  # Two folds' models, then that of all rows.
    >>> x = np.ones((3, 1))
    >>> Constants().predict(x, np.array([0, 1, 0])).tolist()
    [10, 20, 10]
    >>> Constants().predict_new(x).tolist()
    [15, 15, 15]
    """

    @abstractmethod
    def predict(self, x: Floats, model: Ints) -> Floats:
        """Predict each row of `x` with the model numbered for it."""

    def predict_new(self, x: Floats) -> Floats:
        """Predict with the model fitted on all rows."""
        return self.predict(x, np.full(len(x), ALL_ROWS))


class Learner(ABC):
    """A way to fit a regression. Subclass it and return a `Fit` to add one.

    Examples
    --------
    >>> import tmlepy as tp
    >>> import numpy as np
    >>> class Medians(tp.learners.Fit):
    ...     def __init__(self, values):
    ...         self.values = np.array(values)
    ...
    ...     def predict(self, x, model):
    ...         return self.values[model]
    >>> class Median(tp.learners.Learner):
    ...     name = "median"
    ...
    ...     def fit(self, task):
    ...         return Medians([np.median(task.target(m)[task.fold != m]) for m in task.models])
    >>> fev = tp.datasets.load("fev")
    >>> tp.super_learner("fev ~ age", fev).fit(["glm", Median()]).weights.index.tolist()
    ['glm', 'median']
    """

    name: ClassVar[str]

    @property
    def tunes(self) -> bool:
        """Whether it needs folds to choose its own settings."""
        return False

    @property
    def size(self) -> int:
        """How many steps it takes on a progress bar."""
        return 1

    @property
    def label(self) -> str:
        return getattr(self, "name", type(self).__name__)

    def suits(self, task: Task) -> bool:
        """Whether a super learner should try it on this task."""
        return True

    @abstractmethod
    def fit(self, task: Task) -> Fit:
        """Fit each of the task's models."""


@record
class SeparateFits(Fit):
    """One prediction function for each model."""

    predictors: Sequence[Callable[[Floats], Floats]]

    def predict(self, x: Floats, model: Ints) -> Floats:
        predictions = np.empty(len(x))
        for number in np.unique(model):
            rows = np.flatnonzero(model == number)
            predictions[rows] = self.predictors[number](take_rows(x, rows))
        return predictions


@record
class LinearFits(Fit):
    """One line of coefficients for each model."""

    coefs: Floats
    family: Family

    def predict(self, x: Floats, model: Ints) -> Floats:
        return self.family.mean((self.coefs @ x.T)[model, np.arange(len(x))])


@record
class RecodedFits(Fit):
    """A fit to other columns, which `recode` makes from the design's."""

    recode: Callable[[Floats], Floats]
    fit: Fit

    def predict(self, x: Floats, model: Ints) -> Floats:
        return self.fit.predict(self.recode(x), model)
