"""The lasso and elastic net: each fold's path of penalties, followed in step."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from tmlepy.arrays import Floats, take_rows
from tmlepy.errors import TmlepyError, check_between, check_count
from tmlepy.learners.base import Learner, LinearFits, Task
from tmlepy.learners.descent import Quadratic, damping
from tmlepy.learners.linalg import gram
from tmlepy.learners.newton import null_start

SMALLEST_PENALTY = 1e-3  # As a share of the one that leaves no covariate in.
PATIENCE = 4
MOST_STEPS = 25
# The size of the step after which to stop. What is then left is a twentieth of it, or less.
LAST_STEP, TUNING_STEP = 1e-5, 2e-4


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

        paths, tolerance = _Paths(x, task), TUNING_STEP if self.tunes else LAST_STEP
        tries = (paths.advance(one, self.l1_ratio, tolerance) for one in self._penalties(x, task))
        best = task.best(tries, PATIENCE) if self.tunes else [coefs for coefs, _ in tries][-1]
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


class _Paths:
    """Each model's solution as the penalty falls, by Newton steps that reuse their Hessian.

    The models step together, so that one pass over the design serves them all.
    """

    def __init__(self, x: Floats, task: Task) -> None:
        self.x, self.task, self.free = x, task, np.r_[0, task.columns.varying]
        self.y = np.array([*map(task.target, task.models)])
        weights = np.array([*map(task.training_weights, task.models)])
        totals = weights.sum(axis=1)
        self.weights = weights / totals[:, None]
        start = partial(null_start, x, family=task.family)
        self.coefs = np.array([*map(start, self.y, self.weights, strict=True)])
        self.eta = self.coefs @ x.T
        self.means = task.family.mean(self.eta)
        # At first all rows have the same curvature, so a Hessian is the whole less a fold's part.
        parts = np.array([gram(take_rows(x, rows), task.weights[rows]) for rows in task.held_out])
        slopes = task.family.slope(self.means[:, 0]) / totals
        hessians = (gram(x, task.weights) - parts) * slopes[:, None, None]
        self.near = [Quadratic(hessian, self.free) for hessian in hessians]

    def advance(self, alpha: float, l1_ratio: float, tolerance: float) -> tuple[Floats, Floats]:
        """Return the coefficients at this penalty, and their held-out predictions."""
        binary, family, last = self.task.binary, self.task.family, np.full(len(self.near), np.inf)
        variances = np.maximum(np.vecdot(self.weights, (self.y - self.means) ** 2), 1e-300)
        # Steps are measured in log-likelihood, which for least squares has the outcome's units.
        scales = np.ones(len(self.near)) if binary else variances
        for _ in range(MOST_STEPS):
            self.task.threads.checkpoint()
            residuals = self.y - self.means
            residuals *= self.weights
            each = zip(self.near, self.coefs, residuals @ self.x, scales, strict=True)
            steps = np.array(
                [near.step(at, pull, alpha, scale, l1_ratio) for near, at, pull, scale in each]
            )
            sizes = np.array([*map(Quadratic.size, self.near, steps, strict=True)])
            moves = steps @ self.x.T
            if binary:
                shares = np.c_[[*map(damping, moves)]]
                steps *= shares
                moves *= shares
            self.coefs = self.coefs + steps
            self.eta += moves
            self.means = family.mean(self.eta)
            # Rare events and near separation leave less likelihood to gain.
            far = sizes >= tolerance * np.minimum(1, 5 * variances)
            if not (binary and far.any()):
                break
            for model in np.flatnonzero(far & (sizes > last / 20)):
                curvature = self.weights[model] * family.slope(self.means[model])
                self.near[model] = Quadratic(gram(self.x, curvature), self.free)
            last = sizes
        return self.coefs, self.means[self.task.fold, np.arange(len(self.x))]
