"""The chances of each person's treatments and of their staying, and the error in those."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.estimators.learning import CENSORING, TREATMENT
from tmlepy.estimators.predictions import Prediction
from tmlepy.inference.calibration import MOST_LEVERAGE_HELD_OUT
from tmlepy.inference.sandwich import Regression
from tmlepy.learners.newton import Root
from tmlepy.record import record

# Roles of their own, since their values are not by arm. The reduced ones are chapter 26's.
KINDS = {"assignment": TREATMENT, "dropout": CENSORING}
ASSIGNMENT, DROPOUT = KINDS
REDUCED = {f"reduced {role}": kind for role, kind in KINDS.items()}


def leverage(model: Regression) -> Floats | float:
    """With many rows for each coefficient it is too small to be worth its cost."""
    if len(model.weights) >= 200 * model.root.coef.size:
        return 0.0
    return np.minimum(model.leverage, MOST_LEVERAGE_HELD_OUT)


class Part(NamedTuple):
    """One fit. Each of its rows is a person at a step, and `line` is what they did there."""

    fit: Prediction
    step: Ints
    person: Ints
    line: Ints

    @property
    def chance(self) -> Floats:
        return self.fit.values[self.line, np.arange(len(self.line))]

    def influence(self, by_log: Floats) -> Floats:
        """Each person's effect on a sum with these (steps, people) derivatives in log chance."""
        by_chance = by_log[self.step, self.person] / np.maximum(self.chance, 1e-300)
        derivative = (self.line == np.arange(len(self.fit.values))[:, None]) * by_chance
        model, by_prediction = self.fit.dependence(derivative)
        errors = model.influence(by_prediction) / (1 - leverage(model))
        return np.bincount(self.person, errors, by_log.shape[1]).astype(float)


@record
class Mechanism(Prediction):
    """Its values are (strata, steps, people), with a stratum for each regime or one for all."""

    parts: Sequence[Sequence[Part]] = ()

    @property
    def root(self) -> Root | None:
        roots = [part.fit.root for parts in self.parts for part in parts]
        return next((root for root in roots if root is not None and not root.converged), None)

    @property
    def description(self) -> str:
        if self.risks or not self.parts[0]:
            return super().description
        last = self.parts[0][-1]
        return last.fit.description + (", pooled" if np.ptp(last.step) else " in the last period")

    def influence(self, stratum: int, by_log: Floats) -> Floats:
        """Each person's effect, through the GLMs, given (sums, steps, people) derivatives."""
        errors = np.zeros((len(by_log), by_log.shape[2]))
        for part in self.parts[stratum % len(self.parts)]:
            if part.fit.regression is not None:
                errors += [part.influence(lines) for lines in by_log]
        return errors
