"""Kernel ridge regression, for the smooth interactions that splines and shallow trees miss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import check_between, check_count
from tmlepy.learners.base import Fit, Learner, Task
from tmlepy.learners.basis import fit_basis
from tmlepy.learners.shapes import normal_scores


@dataclass(frozen=True, kw_only=True)
class Kernel(Learner):
    """A GLM plus a Gaussian kernel on the covariates' normal scores (Nyström's approximation).

    Parameters
    ----------
    n_centres
        How many rows the kernel is centred on.
    width
        The squared distance, per column, over which the kernel falls by a factor of e.
    lam
        The ridge penalty, or several to choose from on the folds.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.Kernel(n_centres=30)
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'kernel']
    """

    name = "kernel"
    n_centres: int = 100
    width: float = 2.0
    lam: float | Sequence[float] = (3.0, 0.3, 0.03, 0.003, 0.0003)

    def __post_init__(self) -> None:
        check_count("n_centres", self.n_centres, 1)
        check_between("width", self.width, 0, np.inf)

    @property
    def tunes(self) -> bool:
        return np.size(self.lam) > 1

    def fit(self, task: Task) -> Fit:
        rows = np.random.default_rng(task.seed).permutation(len(task.y))[: self.n_centres]
        return fit_basis(KernelBasis(task.x, task.x[rows], self.width), task, self.lam)


class KernelBasis:
    """The design's own columns, then kernel functions that a plain ridge penalty suits."""

    def __init__(self, x: Floats, centres: Floats, width: float) -> None:
        self.scores = [*map(normal_scores, x.T)]
        self.centres = self._scores(centres)
        self.width = width * max(int(np.count_nonzero(np.ptp(x, axis=0))), 1)
        sizes, axes = np.linalg.eigh(self._kernel(self.centres))
        kept = sizes > 1e-9 * sizes[-1]
        self.whitening = (axes[:, kept] / np.sqrt(sizes[kept])).T

    def _scores(self, x: Floats) -> Floats:
        return np.array([score(column) for score, column in zip(self.scores, x.T, strict=True)])

    def _kernel(self, scores: Floats) -> Floats:
        closeness = 2 * self.centres.T @ scores
        closeness -= (scores**2).sum(axis=0)
        closeness -= (self.centres**2).sum(axis=0)[:, None]
        return np.exp(closeness / self.width, out=closeness)

    def expand(self, x: Floats) -> Floats:
        return np.concatenate([x.T, self.whitening @ self._kernel(self._scores(x))]).T

    def roughness(self) -> Floats:
        return np.diag(np.r_[np.zeros(len(self.scores)), np.ones(len(self.whitening))])
