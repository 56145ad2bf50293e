"""Intervals and tests for an outcome with a long tail, such as a cost.

A sample that misses the tail has a low mean, a low variance and a low skewness all at once, so its
own figures call for too little repair.
"""

from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.intervals import SIDES, critical_value, score_reach, z_scores
from tmlepy.lazy import special

# The repairs set in between these two skewnesses. An exponential outcome has 2.
MILD, LONG = 1.0, 2.5
# The factor on an estimate's own skewness, and the most that counts: a sample that does hold an
# extreme value has a large standard error already.
LEVEL, DIFFERENCE, RATIO = (2.5, 0.9), (2.5, 0.5), (1.0, 0.3)
FEWEST_DEGREES = 6


def long_tail(samples: list[Floats]) -> float:
    """From 0 to 1, how long a tail the most skewed of these samples has."""
    most = 0.0
    for values in samples:
        if len(values):
            centred = values - values.mean()
            squares = centred * centred
            variance = max(float(squares.mean()), 1e-200)
            skew = abs(float(squares @ centred)) / len(values) / variance**1.5
            # Three standard errors, in a normal sample.
            most = max(most, skew * (skew > 3 * (6 / len(values)) ** 0.5))
    return min(max((most - MILD) / (LONG - MILD), 0.0), 1.0)


class Leaning(NamedTuple):
    """Each value's degrees of freedom, and the skewness toward which its interval leans."""

    df: Floats
    skew: Floats

    @classmethod
    def of(cls, estimate: Estimate, tail: float, levels: Flags, ratios: Flags) -> Leaning:
        """A ratio suffers when either arm misses its tail, so it gets few degrees of freedom."""
        shape = estimate.shape_of(slice(None))
        gain, most = np.select(
            [levels, ratios], [np.c_[[*LEVEL]], np.c_[[*RATIO]]], np.c_[[*DIFFERENCE]]
        )
        skew = shape.skewness(estimate.std_err) * (tail * gain + (1 - tail) * levels)
        df = np.where(ratios, np.maximum(shape.df(), FEWEST_DEGREES) / tail, np.inf)
        return cls(np.minimum(estimate.df, df), skew.clip(-most, most))

    def interval(self, estimate: Estimate, alpha: float) -> Floats:
        z = critical_value(self.df, alpha)
        reach = np.maximum(score_reach(z, self.skew), z)
        return estimate.values + SIDES * reach * estimate.std_err

    def p_values(self, estimate: Estimate) -> Floats:
        """The level at which the interval just reaches zero."""
        z = z_scores(estimate)
        return 2 * special().stdtr(self.df, -np.abs(z) / np.sqrt(1 + np.maximum(-z * self.skew, 0)))
