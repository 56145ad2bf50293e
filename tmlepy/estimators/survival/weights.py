"""The inverse chance of having received an arm and stayed under observation."""

from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, running
from tmlepy.errors import TmlepyError
from tmlepy.estimators.learning import TREATMENT
from tmlepy.estimators.nuisances import (
    SMALLEST_PROBABILITY,
    Nuisances,
    Percentile,
    default_truncation,
)
from tmlepy.estimators.survival.follow_up import DROPOUT, FollowUp
from tmlepy.estimators.survival.hazards import crude


class Weights(NamedTuple):
    """1 / (g G) under one arm for each period and person, and where it was truncated."""

    h: Floats
    truncated: Flags


def uncensored(nuisances: Nuisances, arm: int, periods: int) -> Floats:
    """G: the chance of not having been lost when each period's events happen."""
    return running(1 - nuisances.fits[DROPOUT].values[arm, :periods], np.multiply)


def inverse_weights(nuisances: Nuisances, follow_up: FollowUp, arm: int) -> Weights:
    sample, bound, fit = nuisances.sample, nuisances.truncation, nuisances.fits.get(TREATMENT)
    g = np.ones(1) if fit is None else fit.values[arm]
    chance, node = g * uncensored(nuisances, arm, len(follow_up.ends)), follow_up.nodes[DROPOUT]
    given = g if fit is None or fit.known else 1.0
    if isinstance(bound, tuple):
        raise TmlepyError("Here truncation is one lower bound, on the product of g and G.")
    if isinstance(bound, Percentile):
        followed = node.at_risk & ~node.happened & sample.assigned[arm]
        floor = np.percentile(chance[followed], 100 - bound.percent)
    elif bound is None:
        # Relative to the arm's own rate of staying, or long follow-up alone would be truncated.
        lost = crude(node, sample.assigned[[arm]] * sample.sampling.weights)[0]
        floor = default_truncation(sample)[arm] * np.cumprod(1 - lost)[:, None] * given
    else:
        floor = np.minimum(bound, given)
    floor = np.maximum(floor, SMALLEST_PROBABILITY)
    return Weights(1 / np.maximum(chance, floor), chance < floor)
