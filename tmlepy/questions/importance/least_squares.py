"""The slopes of many exposures by least squares, which they can largely share.

With Q and g linear in the same covariates, the TMLE of a slope is the least-squares coefficient
and its calibrated variance is HC3. Each exposure is a line of a matrix.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import blas, lapack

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

# A fit is reached by leaving exposures out only if no combination of them is shorter than this.
WELL_APART = 1e-6
FIGURES = ["estimate", "std_err", "df", "p_value"]


def _centred(lines: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Each line less its mean and with 0 in its gaps, and the weights of the rows that it has."""
    # A constant must become exactly 0, or its rounding errors would be scaled up to a covariate.
    lines = lines - np.fmax.reduce(lines, axis=-1, keepdims=True)
    if (gaps := np.isnan(lines)).any():
        weights, lines[gaps] = weights * ~gaps, 0
    mean = np.vecdot(lines, weights) / np.maximum(weights.sum(axis=-1), 1e-300)
    lines -= mean[..., None]
    lines *= weights > 0
    return lines, weights


def standardized(lines: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Lines whose cross-products are correlations, and the lengths that were divided out."""
    lines = _centred(lines, weights)[0]
    lines *= np.sqrt(weights)
    lengths = np.sqrt(np.vecdot(lines, lines))
    lines /= np.where(lengths > 0, lengths, 1)[:, None]
    return lines, lengths


def _basis(lines: Floats, products: Floats | None = None) -> Floats:
    """Orthonormal lines that span these. Give their cross-`products` if those are at hand."""
    if not lines.size:
        return lines
    products = lines @ lines.T if products is None else products
    factor, pivots, rank, _ = lapack.dpstrf(products, tol=ALIASED)
    if not rank:
        return lines[:0]
    inverse = lapack.dtrtri(factor[:rank, :rank])[0]
    return blas.dtrmm(1, inverse, lines[pivots[:rank] - 1].T, side=1, overwrite_b=True).T


def _beyond(lines: Floats, basis: Floats) -> Floats:
    """What the basis leaves of each line."""
    return lines - np.dot(lines @ basis.T, basis)


def given_covariates(z: Floats, covariates: Floats, weights: Floats) -> Floats:
    """Standardized lines whose cross-products are partial correlations."""
    z = _beyond(z, _basis(standardized(covariates.T, weights)[0]))
    squares = np.vecdot(z, z)[:, None]
    z /= np.sqrt(np.where(squares > NOTHING, squares, np.inf))
    return z


def univariate(lines: Floats, data: Data) -> tuple[Floats, Floats]:
    """Each line's own slope and p-value: Student's test or, with a design, a sandwich's."""
    sampling = data.sampling
    a, weights = _centred(lines, sampling.weights * data.observed)
    y = _centred(np.where(weights > 0, data.y, np.nan), weights)[0]
    weighted = weights * a
    spread = np.vecdot(weighted, a)
    with np.errstate(divide="ignore", invalid="ignore"):
        slopes = np.vecdot(weighted, y) / spread
        residuals = y - slopes[:, None] * a
        if sampling.clusters is None and not np.ptp(sampling.weights):
            df = np.count_nonzero(weights, axis=-1) - 2
            t = slopes / np.sqrt(np.vecdot(residuals, residuals) / df / spread)
            return slopes, 2 * special().stdtr(df, -np.abs(t))
        # One that has no slope must not take the others' tests with it.
        curves = np.nan_to_num(weighted * residuals * (sampling.n_rows / spread)[:, None])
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
    df, squares = np.maximum(len(weights) - terms, 1), left**2
    variance = residuals**2 @ weights / weights.mean() / df
    with np.errstate(divide="ignore", invalid="ignore"):
        t = slopes * (squares @ weights) / np.sqrt(variance * (squares @ weights**2))
    return 2 * special().stdtr(df, -np.abs(t))


class Regression(NamedTuple):
    """An exposure's slope, what is `left` of it by its covariates, and the whole fit's rows."""

    slope: float
    left: Floats
    residuals: Floats
    leverage: Floats


@record
class Joint:
    """One fit to all the exposures that `vary`. A slope is its `pull` times the outcome.

    The pulls of some exposures span just what the fit loses without them. So a fit to nearly all
    costs as little as one to the few that it leaves out.
    """

    vary: Flags
    pull: Floats
    residuals: Floats
    leverage: Floats

    @classmethod
    def of(cls, y: Floats, z: Floats, products: Floats) -> Joint | None:
        vary = products.diagonal() > 0
        squares, axes = np.linalg.eigh(products + np.diag(~vary))
        if squares[0] < WELL_APART:
            return None
        pull = axes / squares @ axes.T @ z
        return cls(vary, pull, y - pull @ y @ z, np.einsum("pn,pn->n", pull, z))

    def regress(self, y: Floats, one: int, others: Ints) -> Regression:
        omitted = self.vary.copy()
        omitted[one] = omitted[others] = False
        lost = _basis(self.pull[omitted])
        pull = _beyond(self.pull[one], lost)
        return Regression(
            float(pull @ y),
            pull / (pull @ pull),
            self.residuals + np.dot(lost @ y, lost),
            self.leverage - np.einsum("pn,pn->n", lost, lost),
        )


@record
class LeastSquares:
    """The outcome and the exposures, standardized, with the shared covariates taken out once."""

    y: Floats
    z: Floats
    units: Floats
    leverage: Floats
    sampling: Sampling
    products: Floats | None
    joint: Joint | None

    @classmethod
    def of(cls, data: Data, covariates: Floats, exposures: Floats, most: int) -> LeastSquares:
        """Each exposure will be adjusted for at `most` so many others."""
        weights = data.sampling.weights
        basis = _basis(standardized(covariates.T, weights)[0])
        z, lengths = standardized(exposures, weights)
        (y,), length = standardized(data.y[None], weights)
        y, z = _beyond(y, basis), _beyond(z, basis)
        z[np.vecdot(z, z) < ALIASED] = 0
        leverage = weights / len(weights) + (basis**2).sum(axis=0)
        units = length / np.where(lengths > 0, lengths, 1)
        # With more exposures than rows, their cross-products would outgrow the data.
        products = z @ z.T if len(z) <= len(y) else None
        joint = Joint.of(y, z, products) if products is not None and len(z) <= 2 * most else None
        return cls(y, z, units, leverage, data.sampling, products, joint)

    def _regress(self, one: int, others: Ints) -> Regression:
        if self.joint and self.joint.vary[one] and len(self.z) <= 2 * len(others):
            return self.joint.regress(self.y, one, others)
        products = None if self.products is None else self.products[others[:, None], others]
        basis = _basis(self.z[others], products)
        left, y = _beyond(np.array([self.z[one], self.y]), basis)
        pull = left / max(left @ left, NOTHING)
        leverage = np.einsum("pn,pn->n", basis, basis) + pull * left
        return Regression(slope := pull @ y, left, y - slope * left, leverage)

    def rows(self, chosen: Sequence[int], others: Sequence[Ints]) -> list[dict[str, Any]]:
        """The `FIGURES` of each chosen exposure given its `others`, or why it has none."""
        sampling, n = self.sampling, len(self.y)
        fits = map(self._regress, chosen, others, strict=True)
        slopes, left, residuals, leverage = map(np.array, zip(*fits, strict=True))
        leverage += self.leverage
        widths, variation = leverage.sum(axis=1).round(), np.vecdot(left, left)
        errors = [
            too_wide("outcome", int(terms), n)
            if n - terms < SPARE_ROWS
            else NO_VARIATION * bool(own < NOTHING) or NO_RESIDUALS * bool(unexplained < NOTHING)
            for terms, own, unexplained in zip(
                widths, variation, np.vecdot(residuals, residuals), strict=True
            )
        ]
        # Undo the weights, which were part of every line.
        root, units = np.sqrt(sampling.weights), self.units[chosen]
        left, residuals = left / root, residuals / root
        pull = left * (n * units / np.maximum(variation, NOTHING))[:, None]
        error = pull * residuals / (1 - np.minimum(leverage, MOST_LEVERAGE))
        noise = [residual_noise(*pair, sampling) for pair in zip(error, pull, strict=True)]
        curves = sampling.weighted(error - sampling.mean(error)[:, None])
        estimate = Estimate.of(units * slopes, curves, sampling, DegreesOfFreedom(noise))
        pooled = pooled_p_values(slopes, left, residuals, sampling.weights, widths)
        p_values = np.maximum(wald_p_values(estimate), pooled)
        figures = np.transpose([estimate.values, estimate.std_err, estimate.df, p_values]).tolist()
        return [
            {"error": error} if error else dict(zip(FIGURES, own, strict=True))
            for error, own in zip(errors, figures, strict=True)
        ]
