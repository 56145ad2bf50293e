"""Covariate screening, repeated inside each fold so that it cannot flatter the risk."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError, check_between, check_choice, check_count
from tmlepy.lazy import special
from tmlepy.learners.base import ALL_ROWS, Fit, Learner, SeparateFits, Task
from tmlepy.learners.lasso import Lasso
from tmlepy.learners.library import as_learner
from tmlepy.learners.wrappers import OnColumns

P_VALUE = 0.1


@dataclass(frozen=True)
class Screened(Learner):
    """A learner fitted on the covariates that pass a screen. The treatment always stays.

    Parameters
    ----------
    learner
        Any learner, or its name.
    screen
        ``"correlation"``, ``"lasso"``, a list of covariate names, or a function of ``(x, y)``
        that returns one flag per column.
    p_value, top
        For ``"correlation"``: keep the `top` most correlated columns or, without `top`, those
        below `p_value` (and at least two).

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.Screened("glm", top=1)
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'screened glm']
    """

    learner: Any
    screen: str | Sequence[str] | Callable[[Floats, Floats], Flags] = "correlation"
    p_value: float = P_VALUE
    top: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "learner", as_learner(self.learner))
        check_between("p_value", self.p_value, 0, 1)
        if isinstance(self.screen, str):
            check_choice("screen", self.screen, ("correlation", "lasso"))
        if self.top is not None:
            check_count("top", self.top, 1)
        if self.p_value != P_VALUE and self.top is not None:
            raise TmlepyError("p_value and top both say how many to keep. Give one of them.")
        by_correlation = isinstance(self.screen, str) and self.screen == "correlation"
        if (self.p_value != P_VALUE or self.top is not None) and not by_correlation:
            raise TmlepyError("p_value and top are only for screen='correlation'.")

    @property
    def label(self) -> str:
        return f"screened {self.learner.label}"

    @property
    def tunes(self) -> bool:
        return self.learner.tunes or self.screen == "lasso"

    def fit(self, task: Task) -> Fit:
        def fit_one(model: int) -> Callable[[Floats], Floats]:
            training = task.training(model, folds=self.tunes)
            kept = np.union1d(np.r_[0, task.columns.varying], self._passing(training))
            return OnColumns(self.learner, kept.tolist()).fit(training).predict_new

        return SeparateFits(task.threads.map(fit_one, task.models))

    def _passing(self, task: Task) -> Ints:
        covariates = np.setdiff1d(np.arange(1, task.x.shape[1]), task.columns.varying)
        if callable(self.screen):
            x = task.x[:, covariates] + task.columns.origin[covariates]
            return covariates[self.screen(x, task.y)]
        if self.screen == "lasso":
            return np.flatnonzero(Lasso().fit(task).coefs[ALL_ROWS])
        if self.screen == "correlation":
            return covariates[self._correlated(task.x[:, covariates], task)]
        named = [task.columns.named(name, "covariate in the screen") for name in self.screen]
        return np.array([column for own in named for column in own], dtype=np.intp)

    def _correlated(self, x: Floats, task: Task) -> Ints:
        mean = task.sampling.mean
        columns, y = x.T - mean(x.T)[:, None], task.y - mean(task.y)
        squared = mean(columns * y) ** 2 / np.maximum(mean(columns**2) * mean(y**2), 1e-300)
        p_values = special().betainc((len(y) - 2) / 2, 0.5, np.clip(1 - squared, 0, 1))
        number = self.top or max(2, int((p_values < self.p_value).sum()))
        return np.argsort(-squared, kind="stable")[:number]
