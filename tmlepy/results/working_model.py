"""A working model's results, which also predict."""

from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.inputs.new_data import Grid, NewData
from tmlepy.inputs.rows import Alignment
from tmlepy.learners.families import Family
from tmlepy.record import record
from tmlepy.results.results import Results

# Rows are predicted a few at a time, since their covariance grows with the square of their number.
BLOCK = 256


@record
class Predictor:
    """What is needed to evaluate the working model on new rows."""

    new_data: NewData
    order: list[int]
    family: Family
    link: str
    grid: Grid | None


class WorkingModelResults(Results):
    """The coefficients of a working model, with `predict`."""

    def predict(self, new_data: Any, alpha: float = 0.05) -> pd.DataFrame:
        """The model's mean outcome, with its interval, at a frame's treatments and modifiers."""
        x, alignment = self._design(new_data)
        family = self._labels.predictor.family
        eta, error, lower, upper = self._linear(x, alpha)
        mean = family.mean(eta)
        figures = mean, error * family.slope(mean), family.mean(lower), family.mean(upper)
        return alignment.frame(
            dict(zip(("estimate", "std_err", "ci_lower", "ci_upper"), figures, strict=True))
        )

    def _design(self, new_data: Any) -> tuple[Floats, Alignment]:
        curve: Predictor = self._labels.predictor
        (encoder,), (x, alignment) = curve.new_data.encoders, curve.new_data.encode(new_data)
        return (x + encoder.columns.origin)[:, curve.order], alignment

    def _linear(self, x: Floats, alpha: float) -> Floats:
        position = pd.DataFrame(x).groupby([*range(x.shape[1])], dropna=False).ngroup().to_numpy()
        distinct = np.empty((position.max() + 1, x.shape[1]))
        distinct[position] = x
        blocks = np.array_split(distinct, -(-len(distinct) // BLOCK))
        figures = [self._reported.combined(block).figures(alpha)[:4] for block in blocks]
        return np.hstack(figures)[:, position]
