"""Bayesian additive regression trees, from stochtree."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_count
from tmlepy.lazy import load
from tmlepy.learners.base import Fit, Learner, SeparateFits, Task
from tmlepy.learners.glm import Mean
from tmlepy.record import record

WARM_UP_FORESTS = 5


@dataclass(frozen=True, kw_only=True)
class BART(Learner):
    """The posterior mean of a sum of small trees. It needs ``pip install "tmlepy[bart]"``.

    A 0/1 outcome gets the probit model, unless its rows are weighted.

    Parameters
    ----------
    n_trees
        The trees in each sum.
    n_draws
        The draws from the posterior.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.BART(n_trees=20, n_draws=20)
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'bart']
    """

    name = "bart"
    n_trees: int = 100
    n_draws: int = 100

    def __post_init__(self) -> None:
        check_count("n_trees", self.n_trees, 1)
        check_count("n_draws", self.n_draws, 1)
        if find_spec("stochtree") is None:
            raise TmlepyError('BART needs stochtree. Install it: pip install "tmlepy[bart]".')

    def fit(self, task: Task) -> Fit:
        if not (np.ptp(task.x, axis=0).any() and np.ptp(task.y)):
            return Mean().fit(task)
        stochtree = load("stochtree")

        def fit_one(model: int) -> _Forests:
            part = task.training(model, folds=False)
            weighted = bool(np.ptp(part.weights))
            probit = task.binary and not weighted and set(np.unique(part.y)) == {0, 1}
            outcome = stochtree.OutcomeModel(*("binary", "probit") * probit)
            fit = stochtree.BARTModel()
            fit.sample(
                np.ascontiguousarray(part.x[:, 1:]),
                part.y,
                # stochtree multiplies each row's variance by these, though its manual says divides.
                observation_weights=1 / np.maximum(part.weights, 1e-6) if weighted else None,
                num_gfr=WARM_UP_FORESTS,
                num_mcmc=self.n_draws,
                general_params={
                    "random_seed": task.seed % 2**31,
                    "outcome_model": outcome,
                    "sample_sigma2_global": not probit,
                },
                mean_forest_params={"num_trees": self.n_trees},
            )
            task.threads.checkpoint()
            return _Forests(fit, "probability" if probit else "linear")

        return SeparateFits(task.threads.map(fit_one, task.models))


@record
class _Forests:
    fit: Any
    scale: str

    def __call__(self, x: Floats) -> Floats:
        rows = np.ascontiguousarray(x[:, 1:])
        return self.fit.predict(rows, type="mean", terms="y_hat", scale=self.scale).ravel()

    # stochtree's own objects cannot be pickled for a worker.
    def __getstate__(self) -> tuple[str, str]:
        return self.fit.to_json(), self.scale

    def __setstate__(self, state: tuple[str, str]) -> None:
        vars(self).update(fit=load("stochtree").BARTModel(), scale=state[1])
        self.fit.from_json(state[0])
