"""The influence curve behind `variance="calibrated"`.

The textbook curve is right in large samples when every model is. This one is the estimator's
own first-order error: it includes the error of each parametric model, and it undoes the way in
which a fit shrinks the residuals of the rows that pull on it most.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.inference.sandwich import Regression

# Leverage reaches 1 in a row that is fitted exactly. Held-out residuals need less repair.
MOST_LEVERAGE = 0.99
MOST_LEVERAGE_HELD_OUT = 0.9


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

    @property
    def unseen_variance(self) -> Floats:
        """An arm without events has no residuals, yet its risk may be about 4 in its count."""
        return (self.binary & (self.scarcer == 0)) * (2 / self.outcomes) ** 2


def calibrated_curve(
    plug_in: Floats | float,
    residual: Floats | float,
    leverage: Floats | float,
    outcome: Dependence | None,
    weighting: Sequence[Dependence],
) -> Floats:
    """Add up an estimate's errors; `leverage` is that of its own last step."""
    if outcome is None:
        curve = plug_in + residual / (1 - np.minimum(leverage, MOST_LEVERAGE_HELD_OUT))
    else:
        residual = residual + outcome.model.influence(outcome.derivative)
        curve = plug_in + _unshrunk(residual, np.maximum(leverage, outcome.model.leverage))
    for model, derivative in weighting:
        curve = curve + _unshrunk(model.influence(derivative), model.leverage)
    return curve


def _unshrunk(score: Floats, leverage: Floats) -> Floats:
    return score / (1 - np.minimum(leverage, MOST_LEVERAGE))


def degrees_of_freedom(deviations: Floats) -> Floats:
    """Student's degrees of freedom: few when a few units carry most of the variance."""
    units = deviations.shape[1]
    squares = deviations**2
    shares = squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
    kurtosis = units * (shares**2).sum(axis=1)
    return np.clip(2 * units / np.maximum(kurtosis - 1, 1e-12), 1, max(units - 2, 1))
