"""What an estimator returns for one mean, and how that becomes an influence curve."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.estimators.fluctuation import Update
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.sample import Target
from tmlepy.inference.calibration import Tails, calibrated_curve, variance_error
from tmlepy.inference.estimate import Estimate


@dataclass(frozen=True)
class Derivatives:
    """The exact first-order terms: the residual part, and the dependence on Q and g.

    `weights` are those that the estimate gives to the outcomes, by arm and row.
    """

    residual: Floats | float = 0.0
    leverage: Floats | float = 0.0
    by_q: Floats | None = None
    by_log_g: Floats | None = None
    weights: Floats | None = None


@dataclass(frozen=True)
class Expansion:
    """An estimate of one mean. Its textbook influence curve is `plug_in + residual()`.

    The functions are called only when a standard error is wanted.
    """

    value: float
    arms: slice
    plug_in: Floats | float
    residual: Callable[[], Floats]
    derivatives: Callable[[], Derivatives]
    update: Update | None = None


def plug_in(q: Floats, target: Target, nuisances: Nuisances) -> tuple[float, Floats]:
    """Average predictions over the target population; also return each row's deviation."""
    sampling = nuisances.sample.sampling
    share, expected = target.share(sampling), (target.policy * q).sum(axis=0)
    value = float(sampling.mean(share * expected))
    return value, share * (expected - value)


def clever_covariate(target: Target, nuisances: Nuisances) -> Floats:
    """H(a, W) at each of the target's arms: 1 / g(a | W) for the mean under one arm."""
    return target.share(nuisances.sample.sampling) * target.policy / nuisances.g[target.arms]


def textbook(means: Sequence[Expansion], nuisances: Nuisances) -> Estimate:
    sampling = nuisances.sample.sampling
    curves = np.array([mean.plug_in + mean.residual() for mean in means]) * sampling.weights
    return Estimate.of(np.array([mean.value for mean in means]), curves, sampling)


def calibrated(means: Sequence[Expansion], nuisances: Nuisances, adaptive: bool) -> Estimate:
    terms = [mean.derivatives() for mean in means]
    # A row's residual is shrunk once, whichever mean it then enters.
    leverage = reduce(np.maximum, [term.leverage for term in terms])
    sampling = nuisances.sample.sampling
    curves = np.empty((len(means), sampling.n_rows))
    for curve, mean, term in zip(curves, means, terms, strict=True):
        by_q, by_log_g = term.by_q, term.by_log_g
        curve[:] = calibrated_curve(
            mean.plug_in,
            term.residual,
            leverage,
            None if by_q is None else nuisances.outcome_dependence(mean.arms, by_q),
            [] if by_log_g is None else nuisances.weighting_dependence(mean.arms, by_log_g),
        )
    wobble = [
        0.0
        if term.weights is None
        else variance_error(curve - mean.plug_in, term.weights, sampling)
        for curve, mean, term in zip(curves, means, terms, strict=True)
    ]
    curves = (curves - sampling.mean(curves)[:, None]) * sampling.weights
    tails = Tails(np.array(wobble), adaptive or sampling.clusters is not None)
    return Estimate.of(np.array([mean.value for mean in means]), curves, sampling, tails)
