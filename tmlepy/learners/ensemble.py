"""Chapter 3: weigh fitted candidates by their out-of-fold predictions."""

from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from itertools import chain
from statistics import fmean

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError, reason, warn
from tmlepy.lazy import load
from tmlepy.learners.base import Fit, Learner, Task
from tmlepy.learners.losses import Loss, squared_error
from tmlepy.record import record


@record
class Risk:
    """A candidate's row in the risk table."""

    learner: str
    cv_risk: float
    std_err: float
    weight: float
    error: str = ""


@record
class Ensemble(Fit):
    """The candidates that worked, with their weights and out-of-fold predictions."""

    fits: dict[str, Fit]
    weights: Floats
    out_of_fold: Floats
    risks: list[Risk]
    binary: bool

    def predict(self, x: Floats, model: Ints) -> Floats:
        total = np.zeros(len(x))
        for fit, weight in zip(self.fits.values(), self.weights, strict=True):
            if weight:
                total += weight * _bounded(fit.predict(x, model), self.binary)
        return _bounded(total, self.binary)

    @property
    def members(self) -> dict[str, Ensemble]:
        """Each candidate as an ensemble of its own."""
        return {
            name: replace(self, fits={name: fit}, weights=np.ones(1))
            for name, fit in self.fits.items()
        }

    def warn_of_failures(self) -> list[str]:
        """Warn of each candidate that failed, and return the reasons."""
        failures = [f"{row.learner} failed ({row.error})." for row in self.risks if row.error]
        for failure in failures:
            warn(f"The learner {failure} The fit went on without it.")
        return failures

    def predict_each(self, x: Floats) -> dict[str, Floats]:
        return {name: one.predict_new(x) for name, one in self.members.items()}


def fit_ensemble(library: Mapping[str, Learner], task: Task, loss: Loss, convex: bool) -> Ensemble:
    """Fit every candidate and weigh those that work; the others keep their row and reason."""

    def attempt(learner: Learner) -> tuple[Fit, Floats] | str:
        try:
            fit = learner.fit(task)
            predictions = fit.predict(task.x, task.fold)
        except CancelledError:
            raise
        except Exception as error:  # A user's estimator can raise anything.
            return reason(error)
        finally:
            task.threads.advance(task.share)
        if not np.isfinite(predictions).all():
            return "its predictions are not finite"
        return fit, _bounded(predictions, task.binary)

    attempts = dict(zip(library, task.threads.map(attempt, library.values()), strict=True))
    working = {name: result for name, result in attempts.items() if not isinstance(result, str)}
    if not working:
        reasons = "; ".join(f"{name} ({why})" for name, why in attempts.items())
        raise TmlepyError(f"Every learner failed: {reasons}")

    out_of_fold = np.stack([predictions for _, predictions in working.values()])
    weights = best_weights(out_of_fold, task.y, task.weights, loss, convex)
    shares = dict(zip(working, weights, strict=True))
    risks = [
        Risk(name, np.nan, np.nan, 0.0, result)
        if isinstance(result, str)
        else measure_risk(name, result[1], task, loss, shares[name])
        for name, result in attempts.items()
    ]
    fits = {name: fit for name, (fit, _) in working.items()}
    return Ensemble(fits, weights, out_of_fold, risks, task.binary)


def measure_risk(name: str, predictions: Floats, task: Task, loss: Loss, weight: float) -> Risk:
    """The mean loss of held-out predictions, with its standard error."""
    losses = loss(task.y, predictions)
    risk = float(task.sampling.mean(losses))
    deviations = task.sampling.deviations((task.weights * (losses - risk))[None])
    return Risk(name, risk, float(np.linalg.norm(deviations)), float(weight))


def mean_table(tables: Sequence[Sequence[Risk]]) -> list[Risk]:
    """Each candidate's row, averaged over fits. Where it was not tried, it has no weight."""
    by_name: dict[str, list[Risk]] = {}
    for row in chain.from_iterable(tables):
        by_name.setdefault(row.learner, []).append(row)
    return [
        Risk(
            name,
            fmean(row.cv_risk for row in rows),
            fmean(row.std_err for row in rows),
            sum(row.weight for row in rows) / len(tables),
            next((row.error for row in rows if row.error), ""),
        )
        for name, rows in by_name.items()
    ]


def best_weights(
    predictions: Floats, y: Floats, row_weights: Floats, loss: Loss, convex: bool
) -> Floats:
    """The point of the simplex with the least risk or, if not `convex`, its best corner."""

    def risk(weights: Floats) -> float:
        losses = np.asarray(loss(y, weights @ predictions))
        if losses.shape != y.shape:
            raise TmlepyError("A loss must return one value per row, given (y, prediction).")
        return float(losses @ row_weights)

    corners = np.eye(len(predictions))
    best = min(corners, key=risk)
    if not convex or len(predictions) == 1:
        return best
    weights = _least_squares_on_simplex((y - predictions) * np.sqrt(row_weights))
    if loss is not squared_error:
        scale, optimize = abs(risk(best)) or 1.0, load("scipy.optimize")
        weights = optimize.minimize(
            lambda weights: risk(np.abs(weights) / np.abs(weights).sum()) / scale,
            min(weights, best, key=risk),
            method="SLSQP",
            bounds=[(0, 1)] * len(best),
            constraints={"type": "eq", "fun": lambda weights: weights.sum() - 1},
            options={"ftol": 1e-12, "maxiter": 200},
        ).x
    weights = np.where(weights > 1e-9, weights, 0)
    return min(weights / weights.sum(), best, key=risk)


def _least_squares_on_simplex(residuals: Floats) -> Floats:
    """Minimize |w'R| over the simplex, exactly.

    The loss is homogeneous in w, so non-negative least squares with one extra equation,
    sum(w) = 1, finds the best direction, and rescaling puts it on the simplex.
    """
    triangle = np.asarray(np.linalg.qr(residuals.T, mode="r"))
    triangle /= np.linalg.norm(triangle, axis=0).min() or 1
    system = np.vstack([triangle, np.ones(len(residuals))])
    weights = load("scipy.optimize").nnls(system, np.eye(len(system))[-1], maxiter=10_000)[0]
    return weights / weights.sum()


def _bounded(predictions: Floats, binary: bool) -> Floats:
    return np.clip(predictions, 0, 1) if binary else predictions
