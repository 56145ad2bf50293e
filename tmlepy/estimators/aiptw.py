"""Augmented IPTW (section 6.2): g-computation plus the weighted mean of its residuals."""

from __future__ import annotations

from tmlepy.estimators.expansion import Derivatives, Expansion, plug_in
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.targets import Target


def aiptw(nuisances: Nuisances, target: Target) -> Expansion:
    sample, q = nuisances.sample, nuisances.q[target.arms]
    share = target.share(sample)
    weights = target.clever_covariate(nuisances) * sample.received[target.arms]
    terms = weights * (sample.y - q)
    residual = terms.sum(axis=0)
    initial, deviation = plug_in(q, target, nuisances)
    correction = float(sample.sampling.mean(residual))
    return Expansion(
        initial + correction,
        target,
        nuisances,
        deviation - share * correction,
        lambda: residual,
        lambda: Derivatives(residual, 0.0, target.weights(sample) - weights, -terms, weights),
    )
