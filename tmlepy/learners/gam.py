"""An additive model: pygam's spline bases and penalties, solved by our Newton steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import check_count
from tmlepy.lazy import load
from tmlepy.learners.base import Fit, Learner, Task
from tmlepy.learners.glm import fit_basis
from tmlepy.record import record

FEWEST_VALUES = 8


@dataclass(frozen=True, kw_only=True)
class GAM(Learner):
    """A penalized spline for each covariate with eight or more values; the rest stay linear.

    Parameters
    ----------
    n_splines
        Basis functions per covariate.
    lam
        The roughness penalty, or several to choose from on the folds.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.GAM(n_splines=6)
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'gam']
    """

    name = "gam"
    n_splines: int = 10
    lam: float | Sequence[float] = (100.0, 10.0, 1.0, 0.1)

    def __post_init__(self) -> None:
        check_count("n_splines", self.n_splines, 4)

    @property
    def tunes(self) -> bool:
        return np.size(self.lam) > 1

    def fit(self, task: Task) -> Fit:
        return fit_basis(SplineBasis.of(task.x, self.n_splines), task, self.lam)


@record
class SplineBasis:
    """The linear columns, and a compiled pygam term for each smooth one."""

    linear: list[int]
    terms: dict[int, Any]

    @classmethod
    def of(cls, x: Floats, n_splines: int) -> SplineBasis:
        spline = load("pygam").s
        terms = {
            column: spline(0, n_splines=n_splines, lam=1).compile(x[:, [column]])
            for column in range(x.shape[1])
            if len(np.unique(x[:, column])) >= FEWEST_VALUES
        }
        return cls([column for column in range(x.shape[1]) if column not in terms], terms)

    def expand(self, x: Floats) -> Floats:
        blocks = [x.T[self.linear]]
        for column, term in self.terms.items():
            # pygam's recursion is slow, and measured covariates repeat their values.
            values, position = np.unique(x[:, column], return_inverse=True)
            # The functions sum to one, so the first is left to the intercept.
            functions = term.build_columns(values[:, None]).toarray().T[1:]
            blocks.append(functions.take(position, axis=1))
        return np.concatenate(blocks).T

    def roughness(self) -> Floats:
        blocks = [term.build_penalties().toarray()[1:, 1:] for term in self.terms.values()]
        return load("scipy.linalg").block_diag(np.zeros((len(self.linear),) * 2), *blocks)
