"""Intervals and p-values, from the standard error or from bootstrap draws."""

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.inference.calibration import skewness
from tmlepy.inference.estimate import Estimate
from tmlepy.lazy import special

NORMAL_DRAWS = 100_000
SIDES = np.array([[-1.0], [1.0]])


def wald_interval(
    estimate: Estimate, alpha: float, skewed: Flags | None, proportion: bool
) -> Floats:
    """The lower limits and the upper limits.

    The variance of a `skewed` mean grows toward its long tail, so its interval reaches further
    on that side. For a `proportion` the other side draws in, as in Wilson's interval; other
    outcomes' skewness is too poorly known for that.
    """
    values, std_err = estimate.values, estimate.std_err
    z = critical_value(estimate.df, alpha)
    reach, rule = np.array([z, z]), estimate.df_rule
    if skewed is not None and (proportion or rule is None or rule.leans):
        z, p, error = z[skewed], values[skewed], std_err[skewed]
        skew = skewness(estimate.sampling.deviations(estimate.curves_of(skewed)), error)
        own, least = score_reach(z, skew), z
        if proportion:
            # No further in than Wilson's, since under heavy weights skewness is mostly chance.
            spread = p * (1 - p)
            wilson = score_reach(z, (1 - 2 * p) * error / np.where(spread > 0, spread, np.inf))
            least = np.minimum(wilson, z)
            if rule and rule.kurtosis:
                # A few events make for both skewness and few degrees of freedom: count them once.
                rest = critical_value(estimate.df_of(skewed, beyond_skewness=True), alpha)
                own = np.minimum(own, np.maximum(score_reach(rest, skew), z))
        reach[:, skewed] = np.maximum(own, least)
    return values + SIDES * reach * std_err


def critical_value(df: Floats, alpha: Floats | float) -> Floats:
    return -special().stdtrit(df, alpha / 2)


def score_reach(z: Floats, skew: Floats) -> Floats:
    """How many standard errors a score interval reaches, below and above."""
    lean = z * skew / 2
    return z * (np.hypot(1, lean) + SIDES * lean)


def wald_p_values(estimate: Estimate) -> Floats:
    """Two-sided tests that each value is zero."""
    return 2 * special().stdtr(estimate.df, -np.abs(z_scores(estimate)))


def z_scores(estimate: Estimate) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return estimate.values / estimate.std_err


def joint_test(estimate: Estimate) -> tuple[float, int, float]:
    """Wald's statistic, its degrees of freedom and the p-value, for all values being zero."""
    if not (estimate.std_err > 0).all():
        return np.nan, len(estimate.values), np.nan
    covariance, df = estimate.jointly()
    z, correlation = estimate.values / np.sqrt(covariance.diagonal()), _correlation(covariance)
    rank = int(np.linalg.matrix_rank(correlation, tol=1e-9, hermitian=True))
    statistic = float(z @ np.linalg.pinv(correlation, rcond=1e-9, hermitian=True) @ z)
    if np.isfinite(df):
        return statistic, rank, float(special().fdtrc(rank, df, statistic / rank))
    return statistic, rank, float(special().chdtrc(rank, statistic))


def simultaneous_alpha(estimate: Estimate, chosen: Flags, alpha: float) -> float:
    """The level at which the chosen intervals all hold together with probability 1 - alpha."""
    chosen = chosen & (estimate.std_err > 0)
    if chosen.sum() < 2:
        return alpha
    variances, axes = np.linalg.eigh(_correlation(estimate.covariance[chosen][:, chosen]))
    # A smooth curve varies in only a few directions.
    roots = (axes * np.sqrt(np.maximum(variances, 0)))[:, variances > 1e-4]
    rng = np.random.default_rng(0)
    # In blocks that stay in the processor's cache.
    blocks = (rng.standard_normal((NORMAL_DRAWS // 50, roots.shape[1])) for _ in range(50))
    largest = np.concatenate([np.abs(roots @ noise.T).max(axis=0) for noise in blocks])
    return min(alpha, float(2 * special().ndtr(-np.quantile(largest, 1 - alpha))))


def _correlation(covariance: Floats) -> Floats:
    spread = np.sqrt(covariance.diagonal())
    return covariance / spread / spread[:, None]


def bootstrap_interval(estimate: Estimate, draws: Floats, alpha: float, bca: bool) -> Floats:
    """Quantiles of the draws. BCa moves them to allow for bias and skewness."""
    bias, acceleration = _bca_terms(estimate, draws, bca)
    z = bias + special().ndtri(np.array([[alpha / 2], [1 - alpha / 2]]))
    levels = special().ndtr(bias + z / np.maximum(1 - acceleration * z, 1e-12))
    limits = np.full(levels.shape, np.nan)
    for column in np.flatnonzero(_usable(estimate, draws)):
        # Order statistics, since a ratio's draws may be infinite.
        limits[:, column] = np.quantile(draws[:, column], levels[:, column], method="nearest")
    if not estimate.sampling.has_design_df:
        return limits
    stretch = critical_value(_design_df(estimate), alpha) / -special().ndtri(alpha / 2)
    return estimate.values + (limits - estimate.values) * stretch


def _design_df(estimate: Estimate) -> Floats:
    """The spread of a few PSUs is itself uncertain, however often they are drawn."""
    sampling = estimate.sampling
    return sampling.design_df(estimate.influence) if sampling.has_design_df else np.array(np.inf)


def bootstrap_p_values(estimate: Estimate, draws: Floats, bca: bool) -> Floats:
    """The level at which the bootstrap interval just reaches zero."""
    bias, acceleration = _bca_terms(estimate, draws, bca)
    z = _normal_score(draws, 0.0) - bias
    z = z / np.maximum(1 + acceleration * z, 1e-12) - bias
    return np.where(
        _usable(estimate, draws), 2 * special().stdtr(_design_df(estimate), -np.abs(z)), np.nan
    )


def _usable(estimate: Estimate, draws: Floats) -> Flags:
    return np.isfinite(estimate.values) & ~np.isnan(draws).any(axis=0)


def _normal_score(draws: Floats, point: Floats | float) -> Floats:
    below = (draws < point).sum(axis=0) + (draws == point).sum(axis=0) / 2
    return special().ndtri((below + 0.5) / (len(draws) + 1))


def _bca_terms(estimate: Estimate, draws: Floats, bca: bool) -> tuple[Floats, Floats]:
    """The acceleration comes from the influence curve, which spares a jackknife."""
    if not bca:
        return np.zeros(draws.shape[1]), np.zeros(draws.shape[1])
    deviations = estimate.deviations
    acceleration = skewness(deviations, np.linalg.norm(deviations, axis=1)) / 6
    return _normal_score(draws, estimate.values), acceleration


def fieller_interval(fraction: Estimate, alpha: float) -> Floats:
    """The quotients q at which numerator - q * denominator does not differ from zero.

    It holds however near zero the denominator is, and has no limits if that may be zero.
    """
    z = critical_value(fraction.df, alpha).max()
    (c, b), (_, a) = np.outer(fraction.values, fraction.values) - z**2 * fraction.covariance
    if a <= 0:
        return np.array([-np.inf, np.inf])
    return (b + np.array([-1, 1]) * np.sqrt(np.maximum(b**2 - a * c, 0))) / a
