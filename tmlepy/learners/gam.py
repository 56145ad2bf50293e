"""An additive model: pygam's spline bases and penalties, solved by our Newton steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import check_count
from tmlepy.lazy import load
from tmlepy.learners.base import Fit, Learner, Task
from tmlepy.learners.basis import fit_basis
from tmlepy.record import record

FEWEST_VALUES = 8
# The cost grows as the cube of the coefficients, so a wide table is screened down to these.
MOST_LINEAR = 200
MOST_SMOOTH = 25
ROWS_PER_LINEAR = 3
ROWS_PER_SMOOTH = 20
NEVER_SCREENED = 12


@dataclass(frozen=True, kw_only=True)
class GAM(Learner):
    """A penalized spline for each covariate with eight or more values; the rest stay linear.

    In a wide table, each fold gives splines to the covariates that are most related to the
    outcome, at most 25, and keeps at most 200 in all. With few rows it keeps fewer.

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
        x, (rows, columns) = task.x, task.x.shape
        curved = np.array([len(np.unique(column)) >= FEWEST_VALUES for column in x.T])
        most_linear = int(np.clip(rows // ROWS_PER_LINEAR, NEVER_SCREENED, MOST_LINEAR))
        most_smooth = int(np.clip(rows // ROWS_PER_SMOOTH, NEVER_SCREENED, MOST_SMOOTH))
        if columns <= most_linear and curved.sum() <= most_smooth:
            return fit_basis(SplineBasis.of(x, ~curved, curved, self.n_splines), task, self.lam)
        relevance = np.array([_relevance(task, model) for model in task.models])
        smooth = curved & (_ranks(np.where(curved, relevance, -1)) < most_smooth)
        linear = ~smooth & (_ranks(relevance) < most_linear)
        basis = SplineBasis.of(x, linear.any(axis=0), smooth.any(axis=0), self.n_splines)
        splines = smooth[:, [*basis.terms]].repeat(self.n_splines - 1, axis=1)
        return fit_basis(basis, task, self.lam, np.hstack([linear[:, basis.linear], splines]))


def _relevance(task: Task, model: int) -> Floats:
    """The outcome's squared correlations with each column and with its square, added."""
    weights = task.training_weights(model) / task.training_weights(model).sum()

    def standard(lines: Floats) -> Floats:
        lines = lines - (lines @ weights)[..., None]
        squares = lines**2
        return lines / np.sqrt(squares @ weights + 1e-12 * squares.max(-1) + 1e-300)[..., None]

    y, z = weights * standard(task.target(model)), standard(task.x.T)
    relevance = (z @ y) ** 2 + (standard(z**2) @ y) ** 2
    relevance[[0, *task.columns.varying]] = np.inf
    return relevance


def _ranks(relevance: Floats) -> Ints:
    return np.argsort(-relevance, axis=1, kind="stable").argsort(axis=1)


@record
class SplineBasis:
    """The linear columns, and a compiled pygam term for each smooth one."""

    linear: list[int]
    terms: dict[int, Any]

    @classmethod
    def of(cls, x: Floats, linear: Flags, smooth: Flags, n_splines: int) -> SplineBasis:
        spline = load("pygam").s
        terms = {
            column: spline(0, n_splines=n_splines, lam=1).compile(x[:, [column]])
            for column in np.flatnonzero(smooth).tolist()
        }
        return cls(np.flatnonzero(linear).tolist(), terms)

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
