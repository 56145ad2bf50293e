"""Many exposures at once: whom each is adjusted for, and its slope by least squares.

With Q and g linear in the same covariates, the TMLE of a slope is the least-squares coefficient
and its calibrated variance is HC3. Exposures are lines, and -1 pads a list of them.
"""

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.data import Data
from tmlepy.core.nuisance import SPARE_ROWS, too_wide
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.calibration import MOST_LEVERAGE, DegreesOfFreedom, residual_noise
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.intervals import wald_p_values
from tmlepy.lazy import special
from tmlepy.learners.linalg import ALIASED
from tmlepy.questions.semiparametric.estimand import NO_RESIDUALS, NO_VARIATION, NOTHING
from tmlepy.record import record


def _centred(lines: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each line less its mean and with 0 in its gaps, and the weights of the rows that it has."""
    weights, lines = weights * ~np.isnan(lines), np.nan_to_num(lines)
    mean = (lines * weights).sum(axis=1) / np.maximum(weights.sum(axis=1), 1e-300)
    return (lines - mean[:, None]) * (weights > 0), weights


def standardized(lines: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Lines whose cross-products are correlations, and the lengths that were divided out."""
    lines = _centred(lines, weights)[0] * np.sqrt(weights)
    lengths = np.linalg.norm(lines, axis=1)
    lines /= np.where(lengths > 0, lengths, 1)[:, None]
    return lines, lengths


def given_covariates(z: Floats, covariates: Floats, weights: Floats) -> Floats:
    """Standardized lines whose cross-products are partial correlations."""
    basis = _basis(standardized(covariates.T, weights)[0])
    z = z - z @ basis.T @ basis
    lengths = np.linalg.norm(z, axis=1, keepdims=True)
    return z / np.where(lengths > NOTHING**0.5, lengths, np.inf)


def most_correlated(z: Floats, chosen: Ints, cutoff: float, most: int) -> tuple[Ints, Flags]:
    """For each chosen line, the others closest to it below the cutoff, and flags on any beyond.

    The outcome has no say.
    """
    closeness = np.round(np.abs(z[chosen] @ z.T), 12)
    closeness[np.arange(len(chosen)), chosen] = -1
    beyond = closeness >= cutoff
    closeness[beyond | ~z.any(axis=1)] = -1
    best = np.argpartition(-closeness, min(most, len(z) - 1), axis=1)[:, :most]
    return np.where(np.take_along_axis(closeness, best, axis=1) < 0, -1, best), beyond


def flanking(chromosome: Ints, position: Floats, chosen: Ints, distance: float) -> Ints:
    """For each chosen marker, the nearest one on each side that is at least `distance` away."""
    apart = np.where(chromosome == chromosome[chosen, None], position - position[chosen, None], 0)
    sides = np.array([-apart, apart])
    sides[(sides <= 0) | (sides < distance - 1e-9)] = np.inf
    return np.where(np.isfinite(sides.min(axis=2)), sides.argmin(axis=2), -1).T


def univariate(lines: Floats, data: Data) -> tuple[Floats, Floats]:
    """Each line's own slope and p-value: Student's test or, with a design, a sandwich's."""
    sampling = data.sampling
    a, weights = _centred(lines, sampling.weights * data.observed)
    y = _centred(np.where(weights > 0, data.y, np.nan), weights)[0]
    spread = (weights * a**2).sum(axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = (weights * a * y).sum(axis=1) / spread
        residuals = y - slopes[:, None] * a
        if sampling.clusters is None and not np.ptp(sampling.weights):
            df = np.count_nonzero(weights, axis=1) - 2
            t = slopes / np.sqrt((residuals**2).sum(axis=1) / df / spread)
            return slopes, 2 * special().stdtr(df, -np.abs(t))
        curves = weights * a * residuals * (sampling.n_rows / spread)[:, None]
        return slopes, wald_p_values(
            Estimate.of(slopes, curves, sampling, DegreesOfFreedom(kurtosis=True))
        )


def pooled_p_values(
    slopes: Floats, left: Floats, residuals: Floats, weights: Floats, terms: Floats | int
) -> Floats:
    """Student's test of a fit with that many `terms`, given one variance for all the residuals.

    `left` is what the covariates leave of the exposure. In a small sample a sandwich is now and
    then far too small, and a scan would pick out just those exposures.
    """
    df = np.maximum(len(weights) - terms, 1)
    variance = residuals**2 @ weights / weights.mean() / df
    with np.errstate(divide="ignore", invalid="ignore"):
        t = slopes * (left**2 @ weights) / np.sqrt(variance * (left**2 @ weights**2))
    return 2 * special().stdtr(df, -np.abs(t))


def _basis(lines: Floats) -> Floats:
    """Orthonormal lines that span these, which are no longer than 1; zeros for aliased ones."""
    squares, axes = np.linalg.eigh(lines @ lines.swapaxes(-1, -2))
    scale = np.where(squares > ALIASED, squares, np.inf) ** -0.5
    return (axes * scale[..., None, :]).swapaxes(-1, -2) @ lines


@record
class LeastSquares:
    """The outcome and the exposures, standardized, with the shared covariates taken out once."""

    y: Floats
    z: Floats
    units: Floats
    leverage: Floats
    sampling: Sampling

    @classmethod
    def of(cls, data: Data, covariates: Floats, z: Floats, lengths: Floats) -> LeastSquares:
        weights = data.sampling.weights
        basis = _basis(standardized(covariates.T, weights)[0])
        y, length = standardized(data.y[None], weights)
        y, z = (lines - lines @ basis.T @ basis for lines in (y, z))
        leverage = weights / len(weights) + (basis**2).sum(axis=0)
        units = length / np.where(lengths > 0, lengths, 1)
        return cls(y[0], z, units, leverage, data.sampling)

    def slopes(self, chosen: Ints, others: Ints) -> tuple[Estimate, Floats, list[str]]:
        """Each chosen exposure's slope given its `others`, its pooled test, and any error."""
        sampling, n = self.sampling, len(self.y)
        basis = _basis(self.z[others] * (others >= 0)[..., None])
        pair = np.stack(np.broadcast_arrays(self.z[chosen], self.y), axis=1)
        a, y = (pair - pair @ basis.swapaxes(1, 2) @ basis).swapaxes(0, 1)
        left = (a**2).sum(axis=1)
        pull = a / np.maximum(left, NOTHING)[:, None]
        slopes = (pull * y).sum(axis=1)
        residuals = y - slopes[:, None] * a
        leverage = self.leverage + (basis**2).sum(axis=1) + pull * a
        widths = leverage.sum(axis=1).round()
        errors = [
            too_wide("outcome", terms, n) * (n - terms < SPARE_ROWS)
            or NO_VARIATION * (variation < NOTHING)
            or NO_RESIDUALS * (unexplained < NOTHING)
            for terms, variation, unexplained in zip(
                widths.astype(int).tolist(),
                left.tolist(),
                (residuals**2).sum(axis=1).tolist(),
                strict=True,
            )
        ]
        units, weights = self.units[chosen], sampling.weights
        error = n * units[:, None] * pull * residuals / weights
        error /= 1 - np.minimum(leverage, MOST_LEVERAGE)
        noise = [
            residual_noise(one, line, sampling)
            for one, line in zip(error, pull / np.sqrt(weights), strict=True)
        ]
        curves = (error - sampling.mean(error)[:, None]) * weights
        root = np.sqrt(weights)
        pooled = pooled_p_values(slopes, a / root, residuals / root, weights, widths)
        return (
            Estimate.of(units * slopes, curves, sampling, DegreesOfFreedom(noise)),
            pooled,
            errors,
        )
