"""Losses, as functions of the outcome and a prediction that return one value per row."""

from collections.abc import Callable

import numpy as np

from tmlepy.arrays import Floats

type Loss = Callable[[Floats, Floats], Floats]


def squared_error(y: Floats, prediction: Floats) -> Floats:
    return (y - prediction) ** 2


def log_loss(y: Floats, prediction: Floats) -> Floats:
    # Shrinking, unlike clipping, keeps the loss smooth for the optimizer.
    p = 1e-9 + (1 - 2e-9) * prediction
    return -(y * np.log(p) + (1 - y) * np.log(1 - p))


LOSSES: dict[str, Loss] = {"squared_error": squared_error, "log": log_loss}
