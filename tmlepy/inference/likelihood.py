"""The likelihood of one parameter, with the spread of its reported standard error."""

from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.lazy import load
from tmlepy.record import record

# A submodel must be well behaved for this many standard errors on each side of the estimate.
LEAST_REACH = 3


@record
class Likelihood:
    """Normal or t in a score: the distance from `centre` in standard errors, or `bend` of that.

    For a `ratio`, `centre` and `std_err` are those of its logarithm. It is 0 outside `limits`.
    """

    centre: float
    std_err: float
    df: float
    ratio: bool
    limits: tuple[float, float]
    bend: Any = None

    def values(self, distances: Floats) -> Floats:
        """The parameter at these numbers of standard errors from its estimate."""
        working = self.centre + self.std_err * distances
        return np.clip(np.exp(working.clip(-99, 99)) if self.ratio else working, *self.limits)

    def log(self, values: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            score = ((np.log(values) if self.ratio else values) - self.centre) / self.std_err
        if self.bend is not None:
            inside = score.clip(*self.bend.x[[0, -1]])
            score = self.bend(inside) * np.maximum(score / np.where(inside, inside, 1), 1)
        if np.isinf(self.df):
            return -(score**2) / 2
        return -(self.df + 1) / 2 * np.log1p(score**2 / self.df)

    def shaped(self, effects: Floats, logs: Floats) -> Likelihood:
        """Take the shape of a submodel, tabulated with its maximum in the middle.

        The score becomes the signed root of the deviance, scaled to a slope of 1 at the estimate:
        that is, the log-likelihood is tempered. Where the submodel stops being monotone the score
        goes on in proportion to the distance. If that is too soon, the shape is not taken.
        """
        middle = len(effects) // 2
        distances = (effects - effects[middle]) / self.std_err
        sides = np.sign(np.arange(len(logs)) - middle)
        roots = sides * np.sqrt(np.maximum(2 * (logs[middle] - logs), 0))
        breaks = np.flatnonzero(~((np.diff(distances) > 1e-9) & (np.diff(roots) > 0)))
        first = breaks[breaks < middle].max(initial=-1) + 1
        last = breaks[breaks >= middle].min(initial=len(logs) - 1)
        if min(-distances[first], distances[last]) < LEAST_REACH:
            return self
        distances, roots = distances[first : last + 1], roots[first : last + 1]
        curve = load("scipy.interpolate").PchipInterpolator
        return replace(self, bend=curve(distances, roots / curve(distances, roots)(0, nu=1)))
