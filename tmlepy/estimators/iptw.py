"""Inverse probability weighting (section 6.2), and the same mean without the weights."""

from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.estimators.expansion import Derivatives, Expansion
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.targets import Target


def iptw(nuisances: Nuisances, target: Target) -> Expansion:
    """The mean of Y with weights H, normalized to average one."""
    return _weighted_mean(nuisances, target, target.clever_covariate(nuisances))


def iptw_ht(nuisances: Nuisances, target: Target) -> Expansion:
    """The mean of HY, as Horvitz and Thompson have it."""
    sample = nuisances.sample
    weights = target.clever_covariate(nuisances) * sample.received[target.arms]
    terms = weights * sample.y
    total = terms.sum(axis=0)
    value = float(sample.sampling.mean(total))
    return Expansion(
        value,
        target,
        nuisances,
        -value * target.share(sample),
        lambda: total,
        lambda: Derivatives(total, by_log_g=-terms, weights=weights),
    )


def unadjusted(nuisances: Nuisances, target: Target) -> Expansion:
    """The mean of the observed outcomes in an arm."""
    mean = _weighted_mean(nuisances, target, replace(target, among=None).weights(nuisances.sample))
    return replace(mean, derivatives=lambda: replace(mean.derivatives(), by_log_g=None))


def _weighted_mean(nuisances: Nuisances, target: Target, weights: Floats) -> Expansion:
    sample, sampling = nuisances.sample, nuisances.sample.sampling
    by_arm = weights * sample.received[target.arms]
    by_arm /= sampling.mean(by_arm).sum()
    weights = by_arm.sum(axis=0)
    value = float(sampling.mean(weights * sample.y))

    def residual() -> Floats:
        return weights * (sample.y - value)

    def derivatives() -> Derivatives:
        pull = sampling.totals(np.atleast_2d(sampling.weights * weights))[0] / sampling.n_rows
        by_log_g = by_arm * (value - sample.y)
        return Derivatives(residual(), sampling.by_row(pull), None, by_log_g, by_arm)

    return Expansion(value, target, nuisances, 0.0, residual, derivatives)
