"""The mean, and generalized linear models."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from tmlepy.arrays import Floats, take_rows
from tmlepy.errors import TmlepyError, check_choice
from tmlepy.learners.base import Fit, Learner, LinearFits, Task
from tmlepy.learners.families import FAMILIES, GAUSSIAN, Family
from tmlepy.learners.newton import newton, null_start

# Enough to settle a dummy that is absent from a fold, or that separates its outcomes.
RIDGE = 1e-8


@dataclass(frozen=True)
class Mean(Learner):
    """The weighted mean, whatever the covariates.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.Mean()
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'mean']
    """

    name = "mean"

    def fit(self, task: Task) -> Fit:
        coefs = np.zeros((len(task.models), task.x.shape[1]))
        coefs[:, 0] = [
            np.average(task.target(m), weights=task.training_weights(m)) for m in task.models
        ]
        return LinearFits(coefs, GAUSSIAN)


@dataclass(frozen=True)
class GLM(Learner):
    """A generalized linear model.

    Parameters
    ----------
    formula
        Its terms, such as ``"~ A * W1 + W2"``. By default, the question's own.
    family
        ``"gaussian"``, ``"binomial"``, ``"probit"``, ``"poisson"``, ``"gamma"`` or
        ``"inverse_gaussian"``; all but the probit have their canonical link. By default, logistic
        for a probability and least squares otherwise.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs = tp.datasets.load("nhefs")
    >>> probit = tp.learners.GLM("~ sex + age + I(age^2)", family="probit")
    >>> res = tp.tmle("death ~ qsmk | sex + age", nhefs).fit("glm", treatment_model=probit)
    """

    name = "glm"
    formula: str | None = None
    _: KW_ONLY
    family: str | None = None

    def __post_init__(self) -> None:
        if self.family is not None:
            check_choice("family", self.family, FAMILIES)
        if self.formula is not None and "~" not in str(self.formula):
            raise TmlepyError(f"A GLM's formula needs a '~', as in '~ A + W': {self.formula!r}.")

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.family, self.name, self.formula]))

    def family_for(self, y: Floats, binary: bool) -> Family:
        """The family, once it is clear that `y` suits it."""
        family = FAMILIES[self.family or ("binomial" if binary else "gaussian")]
        low, high = family.limits
        if self.family and (y.min() < low or y.max() > high):
            allowed = "above 0" if low > 0 else f"from {low:g} to {high:g}"
            raise TmlepyError(
                f"The {self.family} family needs values {allowed}, but these run "
                f"from {y.min():g} to {y.max():g}. Choose another family."
            )
        return family

    def fit(self, task: Task) -> Fit:
        return fit_folds(task.x, task, self.family_for(task.y, task.binary), ridge(task.x, task))


def ridge(x: Floats, task: Task) -> Floats:
    """A penalty too small to matter where the data speak, in each column's own units.

    As a share of the weighted sum of squares, it treats a weight of 2 like a repeated row.
    """
    return np.diag(RIDGE * task.weights @ (x - task.sampling.mean(x.T)) ** 2)


def fit_folds(x: Floats, task: Task, family: Family, penalty: Floats) -> LinearFits:
    """Fit on all rows, then reach each fold from there with a down-dated Hessian."""
    y, weights = task.y, task.weights
    start = null_start(x, y, weights, family)
    full = newton(x, y, weights, family, penalty=penalty, start=start, tolerance=1e-12)
    information = family.information(x, y, weights, full.eta, full.mean)

    def without(model: int) -> Floats:
        rows = task.held_out[model]
        lost = family.information(
            take_rows(x, rows), y[rows], weights[rows], full.eta[rows], full.mean[rows]
        )
        return newton(
            x,
            task.target(model),
            task.training_weights(model),
            family,
            penalty=penalty,
            start=full.coef,
            information=information - lost,
            tolerance=1e-12,
        ).coef

    return LinearFits(np.stack(task.threads.map(without, task.models)), family)
