"""Augmented IPTW (section 6.2): g-computation plus the weighted mean of its residuals."""

from tmlepy.estimators.expansion import Derivatives, Expansion, plug_in
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.steps import weighted_residual
from tmlepy.estimators.targets import Target


def aiptw(nuisances: Nuisances, target: Target) -> Expansion:
    sample, q = nuisances.sample, nuisances.q[target.arms]
    h, received = target.clever_covariate(nuisances), sample.received[target.arms]
    residual = weighted_residual(sample.y, q, h, received).sum(axis=0)
    initial, deviation = plug_in(q, target, nuisances)
    correction = float(sample.sampling.mean(residual))

    def derivatives() -> Derivatives:
        weights = target.clever_covariate(nuisances) * received
        by_q, by_log_g = target.weights(sample) - weights, weights * (q - sample.y)
        return Derivatives(residual, 0.0, by_q, by_log_g, weights)

    deviation = deviation - target.share(sample) * correction
    return Expansion(
        initial + correction, target, nuisances, deviation, lambda: residual, derivatives
    )
