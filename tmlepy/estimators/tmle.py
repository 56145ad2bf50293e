"""The TMLE of a mean outcome (chapters 4, 5 and 7, and A.10)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.estimators import steps
from tmlepy.estimators.expansion import Derivatives, Expansion, plug_in
from tmlepy.estimators.fluctuation import Fluctuation, Update
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.targets import Target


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
            targeted_mean(nuisances, one, _target(nuisances, one, submodel), submodel)
            for one in targets
        ]
    if len(targets) != 2 or any(one.keep is not None for one in targets):
        raise TmlepyError(
            "A single clever covariate targets the difference of two means. "
            "Use fluctuation='covariate'."
        )
    first, second = (one.over_all(nuisances.sample.n_arms) for one in targets)
    update = _target(nuisances, replace(first, policy=second.policy - first.policy), submodel)
    return [targeted_mean(nuisances, one, update, submodel) for one in (first, second)]


def _target(nuisances: Nuisances, target: Target, submodel: Submodel) -> Update:
    h = target.clever_covariate(nuisances)
    if submodel.weighted:
        return fluctuate(nuisances, target.arms, np.sign(h)[None], np.abs(h), submodel)
    return fluctuate(nuisances, target.arms, h[None], 1.0, submodel)


def fluctuate(
    nuisances: Nuisances, arms: slice, x: Floats, h: Floats | float, submodel: Submodel
) -> Update:
    """Fit one epsilon for each line of `x`. The clever covariates are `h * x`."""
    sample, initial = nuisances.sample, steps.scale(nuisances.q[arms], nuisances.bounds)
    if not submodel.linear:
        initial = np.clip(initial, nuisances.margin, 1 - nuisances.margin)
    covariates, weights = (
        (x, sample.received[arms] * h) if submodel.weighted else (x * h, sample.received[arms])
    )
    y = steps.scale(sample.y, nuisances.bounds)
    return Fluctuation(y, initial, covariates, weights, sample.sampling, submodel.linear).fit()


def targeted_mean(
    nuisances: Nuisances, target: Target, update: Update, submodel: Submodel
) -> Expansion:
    sample, span = nuisances.sample, nuisances.unit_scale[1]
    targeted = steps.unscale(update.targeted, nuisances.bounds)
    value, deviation = plug_in(targeted, target, nuisances)

    def residual() -> Floats:
        h, received = target.clever_covariate(nuisances), sample.received[target.arms]
        return steps.weighted_residual(sample.y, targeted, h, received).sum(axis=0)

    def derivatives() -> Derivatives:
        by_targeted = target.weights(sample)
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

    return Expansion(value, target, nuisances, deviation, residual, derivatives, update)
