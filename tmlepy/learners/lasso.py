"""The lasso and elastic net: each fold's path of penalties, followed in step."""

from dataclasses import dataclass

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_between, check_count
from tmlepy.learners.base import Learner, LinearFits, Task
from tmlepy.learners.descent import Quadratic, damping
from tmlepy.learners.newton import null_start

SMALLEST_PENALTY = 1e-3  # As a share of the one that leaves no covariate in.
PATIENCE = 4
MOST_STEPS = 25


@dataclass(frozen=True, kw_only=True)
class Lasso(Learner):
    """A GLM with an L1 penalty on standardized columns. The treatment is not penalized.

    Parameters
    ----------
    alpha
        The penalty, on scikit-learn's scale. By default it is chosen on the folds.
    l1_ratio
        The L1 share of the penalty; the rest is ridge.
    n_alphas
        Length of the path of penalties.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.Lasso()
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'lasso']
    """

    name = "lasso"
    alpha: float | None = None
    l1_ratio: float = 1.0
    n_alphas: int = 30

    def __post_init__(self) -> None:
        check_count("n_alphas", self.n_alphas, 2)
        if self.alpha is not None:
            check_between("alpha", self.alpha, 0, np.inf)
        if not 0 < self.l1_ratio <= 1:
            raise TmlepyError(f"l1_ratio must be above 0 and at most 1, not {self.l1_ratio!r}.")

    @property
    def tunes(self) -> bool:
        return self.alpha is None

    def fit(self, task: Task) -> LinearFits:
        centre = task.sampling.mean(task.x.T)
        centre[0] = 0
        x = task.x - centre
        spread = np.sqrt(task.sampling.mean(x.T**2))
        spread[spread <= 1e-12 * np.abs(centre)] = np.inf
        x /= spread

        paths = [_Path(x, task, model, self.l1_ratio) for model in task.models]
        best: Floats = np.empty(0)
        best_risk, waited = np.inf, 0
        for alpha in self._penalties(x, task):
            coefs = np.stack([path.advance(alpha) for path in paths])
            task.threads.checkpoint()
            risk = task.risk(LinearFits(coefs, task.family).predict(x, task.fold))
            waited += 1
            if risk < best_risk or not self.tunes:
                best_risk, best, waited = risk, coefs, 0
            if waited == PATIENCE:
                break
        best = best / spread
        best[:, 0] -= best @ centre
        return LinearFits(best, task.family)

    def _penalties(self, x: Floats, task: Task) -> Floats:
        residual = task.y - task.sampling.mean(task.y)
        largest = max(np.abs((task.weights * residual) @ x).max() / len(x) / self.l1_ratio, 1e-300)
        if self.alpha is None:
            return np.geomspace(largest, largest * SMALLEST_PENALTY, self.n_alphas)
        return np.geomspace(max(largest, self.alpha), self.alpha, self.n_alphas)


@dataclass(frozen=True, kw_only=True)
class ElasticNet(Lasso):
    """The lasso with half of its penalty given to ridge.

    Parameters
    ----------
    alpha, l1_ratio, n_alphas
        As in `Lasso`.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.ElasticNet(l1_ratio=0.2)
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'elastic_net']
    """

    name = "elastic_net"
    l1_ratio: float = 0.5


class _Path:
    """One fold's solution as the penalty falls, by Newton steps that reuse their Hessian."""

    def __init__(self, x: Floats, task: Task, model: int, l1_ratio: float) -> None:
        self.x, self.y, self.family, self.l1_ratio = x, task.target(model), task.family, l1_ratio
        self.quadratic = not task.binary
        self.weights = task.training_weights(model)
        self.weights /= self.weights.sum()
        self.free = np.r_[0, task.columns.varying]
        self.coef = null_start(x, self.y, self.weights, self.family)
        self._evaluate(x @ self.coef)
        self.variance = max(float(self.weights @ (self.y - self.mean) ** 2), 1e-300)
        # Steps are measured in log-likelihood, which for least squares has the outcome's units.
        self.scale = self.variance if self.quadratic else 1.0
        self._refresh()

    def _evaluate(self, eta: Floats) -> None:
        self.eta = eta
        self.mean = self.family.mean(self.eta)
        self.gradient = (self.weights * (self.y - self.mean)) @ self.x

    def _refresh(self) -> None:
        hessian = self.family.information(self.x, self.y, self.weights, self.eta, self.mean)
        self.near = Quadratic(hessian, self.free)

    def advance(self, alpha: float) -> Floats:
        last = np.inf
        for _ in range(MOST_STEPS):
            step = self.near.step(self.coef, self.gradient, alpha, self.scale, self.l1_ratio)
            if self.quadratic:
                self.coef, self.gradient = (
                    self.coef + step,
                    self.gradient - self.near.hessian @ step,
                )
                break
            move = self.x @ step
            share = damping(move)
            self.coef = self.coef + share * step
            self._evaluate(self.eta + share * move)
            size = float(step @ self.near.hessian @ step)
            if size < 1e-5 * min(1, 10 * self.variance):
                break
            if size > last / 20:
                self._refresh()
            last = size
        return self.coef
