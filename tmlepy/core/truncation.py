"""The one rule that bounds the chance of having followed a treatment and been observed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError

# Keeps 1 / g finite when the user asks for no truncation.
SMALLEST_PROBABILITY = 1e-12
# Below this share of the rows, an arm's bound shrinks in proportion.
COMMON_ARM = 0.25


@dataclass(frozen=True)
class Percentile:
    """Truncation that caps the weights at their own percentile."""

    percent: float


type Truncation = float | tuple[float, float] | Percentile


def usual_bound(n: float) -> float:
    """Gruber's 5 / (sqrt(n) log n)."""
    return min(0.1, 5 / (math.sqrt(n) * math.log(max(n, 2))))


def lower_bound(
    truncation: Truncation | None,
    outcomes: float,
    share: Floats,
    known: Floats,
    weights: Callable[[], Floats],
) -> Floats:
    """The bound on g, which never cuts the part of it that is `known`.

    By default it is the usual one for so many `outcomes`, lowered if only a small `share` of the
    rows follow, since every g is then small. A percentile is one of each line of `weights`, which
    are zero but for the followers.
    """
    if isinstance(truncation, tuple):
        raise TmlepyError("Here truncation is one lower bound, on the cumulative probability.")
    if truncation is None:
        return usual_bound(max(outcomes, 2)) * np.minimum(1, share / COMMON_ARM) * known
    if not isinstance(truncation, Percentile):
        return np.minimum(max(truncation, SMALLEST_PROBABILITY), known)
    lines, percent = weights(), truncation.percent
    caps = [
        np.percentile(one[one > 0], percent) if one.any() else np.inf
        for one in np.atleast_2d(lines)
    ]
    # Rounding must not cut the weight that is the percentile itself.
    bound = (1 - 1e-12) / np.reshape(caps, (*lines.shape[:-1], 1))
    return np.minimum(np.maximum(bound, SMALLEST_PROBABILITY), known)


def default_clipping(mean: float) -> float:
    """How far Q stays from 0 and 1: little beside the mean, so a rare disease is not pushed up."""
    return max(min(mean, 1 - mean) / 1000, SMALLEST_PROBABILITY)
