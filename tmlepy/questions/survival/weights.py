"""The inverse chance of being in an arm, and under observation, in each period."""

from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, running
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.nuisance import TREATMENT
from tmlepy.core.truncation import SMALLEST_PROBABILITY, lower_bound
from tmlepy.questions.survival.follow_up import COMPETING, DROPOUT, ENTRY, HAZARD, FollowUp
from tmlepy.questions.survival.hazards import crude


class Weights(NamedTuple):
    """1 / (g G) under one arm for each period and person, where it was truncated, and at what."""

    h: Floats
    truncated: Flags
    floor: Floats


NO_WEIGHTS = Weights(np.ones((1, 1)), np.zeros((1, 1), dtype=bool), np.zeros(1))


def observed(hazards: dict[str, Floats]) -> Floats:
    """G: the chance of not having been lost when each period's events happen.

    With late entry, it is K: the chance of being at risk, over that of having had no event.
    Those who enter in a period stand for the ones like them who did not live to.
    """
    staying = 1 - hazards[DROPOUT]
    if ENTRY not in hazards:
        return running(staying, np.multiply)
    lines = np.empty(staying.shape)
    k, waiting, alive = (np.full(staying.shape[1:], start) for start in (0.0, 1.0, 1.0))
    for period, entering in enumerate(hazards[ENTRY]):
        k = lines[period] = (k + waiting * entering / np.maximum(alive, 1e-12)) * staying[period]
        waiting = waiting * (1 - entering)
        for role in hazards.keys() & {HAZARD, COMPETING}:
            alive = alive * (1 - hazards[role][period])
    return lines


def uncensored(nuisances: BoundedFits, arm: int, periods: int) -> Floats:
    """G or K, from the fitted hazards under an arm."""
    roles = nuisances.fits.keys() & {DROPOUT, ENTRY, HAZARD, COMPETING}
    return observed({role: nuisances.fits[role].values[arm, :periods] for role in roles})


def inverse_weights(
    nuisances: BoundedFits, follow_up: FollowUp, arm: int, among: int | None
) -> Weights:
    """`among` those who received some arm, the weights have its chance above the line."""
    data, node = nuisances.data, follow_up.nodes[DROPOUT]
    fit = None if among == arm else nuisances.fits.get(TREATMENT)
    g = np.ones(1) if fit is None else fit.values[arm]
    chance = g * uncensored(nuisances, arm, len(follow_up.ends))
    arm_weights = data.assigned[[arm]] * data.sampling.weights
    # The arm's own rate of staying counts, or long follow-up alone would be truncated.
    roles = follow_up.nodes if ENTRY in follow_up.nodes else [DROPOUT]
    share = observed({role: crude(follow_up.nodes[role], arm_weights).T for role in roles})
    followed = node.at_risk & ~node.happened & data.assigned[arm]
    floor = lower_bound(
        nuisances.truncation,
        float(np.count_nonzero(~node.happened[0])),
        share * (1 if among == arm else arm_weights.mean()),
        g if fit is None or fit.known else np.ones(1),
        lambda: 1 / np.maximum(chance[followed], SMALLEST_PROBABILITY),
    )
    floor = np.maximum(floor, SMALLEST_PROBABILITY)
    above = 1 if fit is None or among is None else fit.values[among]
    return Weights(above / np.maximum(chance, floor), chance < floor, floor)
