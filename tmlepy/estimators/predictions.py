"""What a fitted model gives the estimators: its values, and the way back to its error."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import partial

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import count
from tmlepy.inference.calibration import Dependence
from tmlepy.inference.sandwich import Regression
from tmlepy.learners.ensemble import Risk
from tmlepy.learners.families import regression_name
from tmlepy.learners.newton import Root
from tmlepy.record import record


@record
class Prediction:
    """A model's values under each arm. `risks` has a table for each super learner fitted.

    `steps` turn a derivative in these values back into one in the regression's predictions.
    """

    values: Floats
    regression: Regression | None = None
    risks: list[list[Risk]] = field(default_factory=list)
    known: bool = False
    steps: tuple[Callable[[Floats], Floats], ...] = ()

    @property
    def root(self) -> Root | None:
        return None if self.regression is None else self.regression.root

    @property
    def description(self) -> str:
        """What was fitted, for a footnote."""
        if self.regression is not None:
            return (
                f"{regression_name(self.regression.family)} regression, "
                f"{count(self.regression.root.coef.size, 'coefficient')}"
            )
        if not self.risks:
            return "known"
        names = [row.learner for row in self.risks[0]]
        if len(names) == 1:
            return names[0]
        weights = np.mean([[row.weight for row in table] for table in self.risks], axis=0)
        shown = [
            f"{names[i]} {weights[i]:.2f}" for i in np.argsort(-weights) if weights[i] >= 0.005
        ]
        return f"super learner ({', '.join(shown)})"

    def take(self, rows: Ints) -> Prediction:
        return Prediction(self.values[..., rows], None, self.risks, self.known)

    def dependence(self, derivative: Floats) -> Dependence:
        assert self.regression is not None
        for step in self.steps:
            derivative = step(derivative)
        return Dependence(self.regression, derivative)

    def select(self, lines: Ints, complement: Flags | bool = False) -> Prediction:
        """Other arms' values: each is one of these `lines`, or its `complement` to 1."""
        chosen = np.take_along_axis(self.values, lines, axis=0)
        back = partial(_unselect, lines, np.where(complement, -1, 1), len(self.values))
        return replace(
            self, values=np.where(complement, 1 - chosen, chosen), steps=(back, *self.steps)
        )


type Fits = dict[str, Prediction]


def _unselect(lines: Ints, signs: Ints, n_lines: int, derivative: Floats) -> Floats:
    return np.array([(derivative * signs * (lines == line)).sum(axis=0) for line in range(n_lines)])
