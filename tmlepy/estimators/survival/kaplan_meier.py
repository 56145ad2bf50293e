"""Kaplan-Meier on the exact times or, with competing events, Aalen-Johansen."""

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.estimators.survival.curve import Curve
from tmlepy.estimators.survival.follow_up import EVENT, OTHER, FollowUp


def kaplan_meier(
    follow_up: FollowUp, weights: Floats, ends: Floats, restricted: float | None
) -> tuple[Floats, Floats]:
    """The risks by `ends` and then any share of time lost, with their influence curves."""
    times, place = np.unique(follow_up.time, return_inverse=True)
    exits = np.array(
        [np.bincount(place, weights * (follow_up.status == code)) for code in range(3)]
    )
    remaining = exits.sum(axis=0)[::-1].cumsum()[::-1]
    at_risk = np.maximum([remaining, remaining - exits[EVENT]], 1e-12)
    hazards = np.minimum(exits[1:] / at_risk, 1)
    curve, values, curves = Curve(list(hazards)), [], []
    reach = [times <= end for end in ends]
    for counts in reach + ([] if restricted is None else [np.maximum(1 - times / restricted, 0)]):
        gains = curve.entering * hazards[0] * counts
        # What is still to come for someone who gets through each time.
        future = (gains[::-1].cumsum()[::-1] - gains) / np.maximum(curve.survival, 1e-12)
        stakes = (
            np.array([counts - (1 - hazards[1]) * future, -future]) * curve.entering / at_risk[0]
        )
        expected = stakes * hazards
        own = np.where(follow_up.status == EVENT, (stakes[0] + expected[1])[place], 0)
        own = np.where(follow_up.status == OTHER, stakes[1, place], own)
        values.append(gains.sum())
        curves.append((own - expected.sum(axis=0).cumsum()[place]) * len(place) * (weights > 0))
    return np.array(values), np.array(curves)
