"""The results of `tp.msm`, and their picture."""

from typing import Any

import numpy as np
import pandas as pd

from tmlepy.inputs.columns import label
from tmlepy.questions.msm.retelling import OverKnots
from tmlepy.results import numbers, plots
from tmlepy.results.arms import PointResults
from tmlepy.results.doses import DoseResults
from tmlepy.results.retold_models import Projecting
from tmlepy.results.working_model import Predictor, WorkingModelResults

MEASURES = {"identity": "Difference", "logit": "Odds ratio", "log": "Ratio"}


class EffectResults(WorkingModelResults):
    """The working model's coefficients, with `predict`.

    `plot()` draws the effect against the first modifier, with the others at a typical value or,
    without one, the mean at each level.
    """

    _default_plot = "effect"

    def _plot_effect(self, ax: Any, alpha: float) -> Any:
        curve: Predictor = self._labels.predictor
        grid, interval = curve.grid, f"with {numbers.level(alpha)} interval"
        assert grid is not None
        if grid.modifier is None:
            means = self.predict(pd.concat(grid.frames()), alpha).to_numpy().T
            lines = {"": means[[0, 2, 3]]}
            return plots.curves(
                ax, grid.axis, lines, self._title, grid.treatment, f"Mean {interval}", None
            )
        designs = dict(enumerate(self._design(frame)[0] for frame in grid.frames()))
        arms = self._labels.arms
        first = arms.reference if arms else 0
        levels = arms.labels if arms else [*map(label, np.asarray(grid.arms))]
        base = designs.pop(first)
        scale = (lambda values: values) if curve.link == "identity" else np.exp
        lines = {
            f"{grid.treatment} = {levels[arm]} vs {levels[first]}": scale(
                self._linear(x - base, alpha)[[0, 2, 3]]
            )
            for arm, x in designs.items()
        }
        measure = f"{MEASURES[curve.link]} {interval}"
        return plots.curves(ax, grid.axis, lines, self._title, grid.modifier, measure, scale(0.0))


class MSMResults(EffectResults, PointResults):
    """The coefficients of a working model over arms."""

    _retelling = Projecting


class DoseModelResults(EffectResults, DoseResults):
    """The coefficients of a working model along a dose."""

    _retelling = OverKnots
