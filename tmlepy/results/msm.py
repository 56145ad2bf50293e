"""A marginal structural model's results, which also predict."""

from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.inputs.new_data import Grid, NewData
from tmlepy.inputs.rows import Alignment
from tmlepy.learners.families import Family
from tmlepy.record import record
from tmlepy.results import numbers, plots
from tmlepy.results.results import Results

MEASURES = {"identity": "Difference", "logit": "Odds ratio", "log": "Ratio"}
# Rows are predicted a few at a time, since their covariance grows with the square of their number.
BLOCK = 256


@record
class Curve:
    """What is needed to evaluate the working model on new rows."""

    new_data: NewData
    order: list[int]
    family: Family
    link: str
    grid: Grid | None


class MSMResults(Results):
    """The working model's coefficients, with `predict` and a plot of the effect."""

    def predict(self, new_data: Any, alpha: float = 0.05) -> pd.DataFrame:
        """The model's mean outcome, with its interval, at a frame's treatments and modifiers."""
        x, alignment = self._design(new_data)
        family = self._question.curve.family
        eta, error, lower, upper = self._linear(x, alpha)
        mean = family.mean(eta)
        figures = mean, error * family.slope(mean), family.mean(lower), family.mean(upper)
        return alignment.frame(
            dict(zip(("estimate", "std_err", "ci_lower", "ci_upper"), figures, strict=True))
        )

    def _design(self, new_data: Any) -> tuple[Floats, Alignment]:
        curve: Curve = self._question.curve
        (encoder,), (x, alignment) = curve.new_data.encoders, curve.new_data.encode(new_data)
        return (x + encoder.columns.origin)[:, curve.order], alignment

    def _linear(self, x: Floats, alpha: float) -> Floats:
        distinct, position = np.unique(x, axis=0, return_inverse=True)
        blocks = np.array_split(distinct, -(-len(distinct) // BLOCK))
        figures = [self._reported.combined(block).figures(alpha)[:4] for block in blocks]
        return np.hstack(figures)[:, position.ravel()]

    def plot(
        self,
        kind: str = "effect",
        *,
        ax: Any = None,
        parameter: str | None = None,
        alpha: float = 0.05,
    ) -> Any:
        """Draw the effect against the first modifier or, without one, the mean at each level.

        Other modifiers are held at a typical value. The kinds of `Results.plot` work too.
        """
        if kind != "effect":
            return super().plot(kind, ax=ax, parameter=parameter, alpha=alpha)
        if parameter is not None:
            raise TmlepyError("The effect plot is the same for every parameter.")
        curve: Curve = self._question.curve
        grid, interval = curve.grid, f"with {numbers.level(alpha)} interval"
        if grid is None:
            raise TmlepyError("The effect plot is for tp.msm. Here, draw from predict().")
        if grid.modifier is None:
            means = self.predict(pd.concat(grid.frames()), alpha).to_numpy().T
            lines = {"": means[[0, 2, 3]]}
            return plots.curves(
                ax, grid.axis, lines, self._title, grid.treatment, f"Mean {interval}", None
            )
        designs = dict(enumerate(self._design(frame)[0] for frame in grid.frames()))
        first = self._question.arms.reference if self._question.arms else 0
        base = designs.pop(first)
        scale = (lambda values: values) if curve.link == "identity" else np.exp
        lines = {
            f"{self._question.arm(arm)} vs {self._question.suffix(first)[1:-1]}": scale(
                self._linear(x - base, alpha)[[0, 2, 3]]
            )
            for arm, x in designs.items()
        }
        measure = f"{MEASURES[curve.link]} {interval}"
        return plots.curves(ax, grid.axis, lines, self._title, grid.modifier, measure, scale(0.0))
