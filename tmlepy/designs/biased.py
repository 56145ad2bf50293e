"""Samples that favour some people, and the weights that undo it (chapters 13 to 15)."""

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.designs.schemes import Quotas, Totals


def stratified(stratum: Ints, shares: Floats, cohort: float | None) -> Sampling:
    """Each stratum stands for its share of the population, as counted in a `cohort` or known."""
    weights = (shares / np.maximum(np.bincount(stratum, minlength=len(shares)), 1))[stratum]
    counted = () if cohort is None else (Totals(stratum, (cohort * shares) ** -0.5),)
    return Sampling.of(weights, None, Quotas(stratum), counted)


def matched(case: Flags, group: Ints, risk: Floats, sets: bool, cohort: float | None) -> Sampling:
    """Each case brings the (1 - risk) / risk people without the disease in its stratum.

    A group's controls share that weight. The groups are matched `sets`, or else whole strata.
    """
    cases, controls = np.bincount(group, case), np.bincount(group, ~case)
    weights = np.where(case, 1, (1 - risk) / risk * (cases / controls)[group])
    counted = []
    if cohort is not None:
        risks, stratum = np.unique(risk, return_inverse=True)
        people = cohort * np.bincount(stratum, weights) / weights.sum()
        error = np.append((people * risks * (1 - risks)) ** -0.5, 0)
        counted.append(Totals(np.where(case, len(risks), stratum), error))
    if sets:
        return Sampling.of(weights, group, None, counted)
    return Sampling.of(
        weights, None, Quotas(2 * group + case), [Totals(group, cases**-0.5), *counted]
    )
