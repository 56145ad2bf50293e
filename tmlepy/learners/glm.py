"""The mean, generalized linear models, and penalized ones on a basis."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Protocol

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints, take_rows
from tmlepy.errors import TmlepyError, check_choice
from tmlepy.learners.base import Fit, Learner, LinearFits, Task
from tmlepy.learners.families import FAMILIES, GAUSSIAN, Family
from tmlepy.learners.newton import newton, null_start
from tmlepy.record import record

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


class Basis(Protocol):
    """More columns made from a design's, and the penalty on their coefficients."""

    def expand(self, x: Floats) -> Floats: ...

    def roughness(self) -> Floats: ...


@record
class BasisFits(Fit):
    basis: Basis
    fits: LinearFits

    def predict(self, x: Floats, model: Ints) -> Floats:
        return self.fits.predict(self.basis.expand(x), model)


def fit_subsets(x: Floats, task: Task, used: Flags, penalty: Floats) -> LinearFits:
    """Fit each model on the columns that its line of `used` flags."""

    def fit_one(model: int) -> Floats:
        own, coef = used[model], np.zeros(x.shape[1])
        data = x.T[own].T, task.target(model), task.training_weights(model), task.family
        start = null_start(*data)
        coef[own] = newton(*data, penalty=penalty[own][:, own], start=start, tolerance=1e-10).coef
        return coef

    return LinearFits(np.stack(task.threads.map(fit_one, task.models)), task.family)


def fit_basis(
    basis: Basis, task: Task, penalties: float | Sequence[float], used: Flags | None = None
) -> Fit:
    """Lower the penalty for as long as the held-out risk falls."""
    x = basis.expand(task.x)
    floor, roughness = ridge(x, task), basis.roughness()
    fits: list[tuple[float, LinearFits]] = []
    for penalty in np.sort(np.atleast_1d(penalties))[::-1]:
        matrix = floor + penalty * roughness
        if used is None:
            fit = fit_folds(x, task, task.family, matrix)
        else:
            fit = fit_subsets(x, task, used, matrix)
        risk = task.risk(fit.predict(x, task.fold))
        if fits and risk >= fits[-1][0]:
            break
        fits.append((risk, fit))
    return BasisFits(basis, fits[-1][1])
