"""The TMLE of a mean outcome (chapters 4, 5 and 7, and A.10)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.estimators.expansion import Derivatives, Expansion, clever_covariate, plug_in
from tmlepy.estimators.fluctuation import Fluctuation, Update
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.sample import Target
from tmlepy.learners.families import BINOMIAL, GAUSSIAN


class Submodel(NamedTuple):
    """`single`: one epsilon for the difference. `weighted`: 1 / g is a weight, not a covariate."""

    single: bool = False
    weighted: bool = False
    linear: bool = False


FLUCTUATIONS = {
    "covariate": Submodel(),
    "weighted": Submodel(weighted=True),
    "linear": Submodel(linear=True),
    "single": Submodel(single=True),
    "single_weighted": Submodel(single=True, weighted=True),
    "single_linear": Submodel(single=True, linear=True),
}


def tmle(nuisances: Nuisances, targets: Sequence[Target], submodel: Submodel) -> list[Expansion]:
    """Target each mean, or only the difference of two, and plug the targeted fit in."""
    if not submodel.single:
        return [
            _mean(nuisances, one, _target(nuisances, one, submodel), submodel) for one in targets
        ]
    if len(targets) != 2:
        raise TmlepyError(
            "A single clever covariate targets the difference of two arms. "
            "Use fluctuation='covariate'."
        )
    first, second = (one.over_all(nuisances.sample.n_arms) for one in targets)
    update = _target(nuisances, replace(first, policy=second.policy - first.policy), submodel)
    return [_mean(nuisances, one, update, submodel) for one in (first, second)]


def unit_scale(nuisances: Nuisances) -> tuple[float, float]:
    """The origin and the span that put the outcome on [0, 1]."""
    low, high = nuisances.bounds
    return low, (high - low) or 1.0


def _target(nuisances: Nuisances, target: Target, submodel: Submodel) -> Update:
    sample, (low, span) = nuisances.sample, unit_scale(nuisances)
    initial = (nuisances.q[target.arms] - low) / span
    if not submodel.linear:
        initial = np.clip(initial, nuisances.margin, 1 - nuisances.margin)
    covariate, weights = clever_covariate(target, nuisances), sample.received[target.arms]
    if submodel.weighted:
        covariate, weights = np.sign(covariate), weights * np.abs(covariate)
    family = GAUSSIAN if submodel.linear else BINOMIAL
    y = (sample.y - low) / span
    return Fluctuation(y, initial, covariate[None], weights, family, sample.sampling).fit()


def _mean(nuisances: Nuisances, target: Target, update: Update, submodel: Submodel) -> Expansion:
    sample, (low, span) = nuisances.sample, unit_scale(nuisances)
    targeted = low + span * update.targeted
    value, deviation = plug_in(targeted, target, nuisances)

    def residual() -> Floats:
        weights = clever_covariate(target, nuisances) * sample.received[target.arms]
        return (weights * (sample.y - targeted)).sum(axis=0)

    def derivatives() -> Derivatives:
        by_targeted = target.share(sample.sampling) * target.policy
        weights = update.residual_weights(by_targeted)
        terms = weights * (sample.y - targeted)
        # A change in the offset moves the plug-in, and epsilon takes part of it back.
        by_offset = (by_targeted - weights) * update.slope
        by_log_g = -terms if submodel.weighted else -terms - span * by_offset * update.shift
        by_q, initial = by_offset, update.fluctuation.initial
        if not submodel.linear:
            free = (initial > nuisances.margin) & (initial < 1 - nuisances.margin)
            by_q = by_offset * free / (initial * (1 - initial))
        return Derivatives(terms.sum(axis=0), update.leverage, by_q, by_log_g, weights)

    return Expansion(value, target.arms, deviation, residual, derivatives, update)
