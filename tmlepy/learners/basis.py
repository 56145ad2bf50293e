"""A penalized GLM on more columns than the design's, such as splines."""

from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.learners.base import Fit, LinearFits, RecodedFits, Task
from tmlepy.learners.glm import fit_folds, ridge
from tmlepy.learners.newton import newton, null_start


class Basis(Protocol):
    """More columns made from a design's, and the penalty on their coefficients."""

    def expand(self, x: Floats) -> Floats: ...

    def roughness(self) -> Floats: ...


def fit_basis(
    basis: Basis, task: Task, penalties: float | Sequence[float], used: Flags | None = None
) -> Fit:
    """Lower the penalty for as long as the held-out risk falls.

    If the models have different columns, `used` has a line of flags for each.
    """
    x = basis.expand(task.x)
    floor, roughness = ridge(x, task), basis.roughness()

    def tries() -> Iterator[tuple[Fit, Floats]]:
        fit = None
        for penalty in np.sort(np.atleast_1d(penalties))[::-1]:
            matrix = floor + penalty * roughness
            if used is None:
                fit = fit_folds(x, task, task.family, matrix)
            else:
                fit = _fit_subsets(x, task, used, matrix, fit)
            yield fit, fit.predict(x, task.fold)

    return RecodedFits(basis.expand, task.best(tries(), patience=1))


def _fit_subsets(
    x: Floats, task: Task, used: Flags, penalty: Floats, near: LinearFits | None
) -> LinearFits:
    def fit_one(model: int) -> Floats:
        own, coef = used[model], np.zeros(x.shape[1])
        data = x.T[own].T, task.target(model), task.training_weights(model), task.family
        start = near.coefs[model, own] if near else null_start(*data)
        coef[own] = newton(*data, penalty=penalty[own][:, own], start=start, tolerance=1e-7).coef
        return coef

    return LinearFits(np.stack(task.threads.map(fit_one, task.models)), task.family)
