"""The influence curve behind `variance="calibrated"`.

The textbook curve is right in large samples when every model is. This one is the estimator's
own first-order error: it includes the error of each parametric model, and it undoes the way in
which a fit shrinks the residuals of the rows that pull on it most.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.sandwich import Regression

# Leverage reaches 1 in a row that is fitted exactly. Held-out residuals need less repair.
MOST_LEVERAGE = 0.99
MOST_LEVERAGE_HELD_OUT = 0.9
FEWEST_DEGREES = 3


class Dependence(NamedTuple):
    """A parametric model, and an estimate's derivative in each of its predictions."""

    model: Regression
    derivative: Floats


class Support(NamedTuple):
    """How many outcomes each mean rests on, and how many of them are not zero."""

    outcomes: Ints
    events: Ints
    binary: bool

    @property
    def scarcer(self) -> Ints:
        """For a binary outcome: the events or the non-events, whichever are fewer."""
        return np.minimum(self.events, self.outcomes - self.events)

    def unseen_variance(self, fitted_exactly: bool) -> Floats:
        """A binary outcome that leaves no residuals still varies.

        An arm without events may have a risk of 3 in its count (the rule of three). A model
        that separates the outcomes is charged one wrong prediction in each arm.
        """
        return (np.where(self.scarcer == 0, 1.5, fitted_exactly) / self.outcomes) ** 2


def calibrated_error(
    residual: Floats | float,
    leverage: Floats | float,
    weights: Floats | None,
    outcome: Dependence | None,
    weighting: Sequence[Dependence],
) -> Floats:
    """Add up the errors beside the plug-in's; `leverage` and `weights` are its last step's."""
    if outcome is None:
        curve = residual / (1 - np.minimum(leverage, MOST_LEVERAGE_HELD_OUT))
    else:
        model, leverage = outcome.model, np.maximum(leverage, outcome.model.leverage)
        curve = _unshrunk(residual + model.influence(outcome.derivative), leverage)
        if model.sampling.clusters is not None:
            # The model also shrinks what a cluster's residuals share. Restoring only that part
            # leaves a comparison within clusters alone.
            shared, cluster_leverage = model.shared
            lost = _unshrunk(shared, np.maximum(cluster_leverage, leverage)) - _unshrunk(
                shared, leverage
            )
            direct = 0 if weights is None else weights.sum(axis=0)
            curve += lost * (direct + model.outcome_weights(outcome.derivative))
    for model, derivative in weighting:
        curve = curve + _unshrunk(model.influence(derivative), model.leverage)
    return curve


def _unshrunk(score: Floats, leverage: Floats) -> Floats:
    return score / (1 - np.minimum(leverage, MOST_LEVERAGE))


class Noise(NamedTuple):
    """The `variance` that a mean's residuals give, and one over the rows that this rests on."""

    variance: float
    concentration: float


def residual_noise(error: Floats, weights: Floats, sampling: Sampling) -> Noise:
    """From the weights that a mean gives to the outcomes."""
    squares = (weights.sum(axis=0) * sampling.weights) ** 2
    part = error * sampling.weights / sampling.n_rows
    return Noise(float(part @ part), float(squares @ squares / max(squares.sum() ** 2, 1e-300)))


class Tails(NamedTuple):
    """Why a variance is itself uncertain, which calls for Student's t.

    The degrees of freedom follow from each mean's `noise`, from the influence curve's `kurtosis`,
    or from whichever of the two gives fewer.
    """

    noise: Sequence[Noise] = ()
    kurtosis: bool = False


def weight_freedom(
    noise: Sequence[Noise], loadings: Floats, variances: Floats, units: int
) -> Floats:
    """Satterthwaite's degrees of freedom for combinations of the means.

    Equal weights give infinity, since the repair for leverage has already paid for them.
    """
    own, concentration = np.transpose(noise)
    parts = loadings**2 * own
    with np.errstate(divide="ignore", invalid="ignore"):
        # The parts exceed the whole where the means' errors cancel.
        shares = parts / np.maximum(variances, parts.sum(axis=1))[:, None]
        excess = shares**2 @ concentration - 1 / units
        return np.where(excess > 0, np.maximum(1 / excess, FEWEST_DEGREES), np.inf)


def effective_size(weights: Floats) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / max(float(weights @ weights), 1e-300))


def kurtosis_freedom(deviations: Floats, beyond_skewness: bool = False) -> Floats:
    """Degrees of freedom that are few when a few units carry most of the variance.

    `beyond_skewness` leaves out the part of the variance's error that follows from the mean's,
    which for a plain proportion is all of it.
    """
    units, squares = deviations.shape[1], deviations**2
    totals = np.maximum(squares.sum(axis=1), 1e-300)
    excess = units * ((squares / totals[:, None]) ** 2).sum(axis=1) - 1
    if beyond_skewness:
        excess -= units * skewness(deviations, np.sqrt(totals)) ** 2
    return np.clip(2 * units / np.maximum(excess, 1e-12), 1, max(units - 2, 1))


def skewness(deviations: Floats, std_err: Floats) -> Floats:
    """The skewness of each estimate."""
    scaled = deviations / np.where(std_err > 0, std_err, np.inf)[:, None]
    return np.einsum("pn,pn,pn->p", scaled, scaled, scaled)
