"""Local polynomials with a normal kernel, and their bandwidth by leave-one-out error."""

from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.calibration import effective_size
from tmlepy.learners.linalg import gram, invert, leverage

BINS = 200
CENTRE = (0.05, 0.95)
# In standard deviations of the dose.
BANDWIDTHS = np.geomspace(0.05, 0.8, 24)
TEMPER = 4
FEWEST_EFFECTIVE = 15
WIDENINGS = 1.25 ** np.arange(60)


class Local(NamedTuple):
    """A weighted quadratic around one dose. `pull` is each row's weight in its intercept."""

    x: Floats
    kernel: Floats
    inverse: Floats
    pull: Floats
    sampling: Sampling

    @classmethod
    def of(cls, x: Floats, kernel: Floats, sampling: Sampling) -> Local:
        """The sampling weights multiply the `kernel`."""
        inverse = invert(gram(x, sampling.weighted(kernel)))
        return cls(x, kernel, inverse, len(x) * kernel * (x @ inverse[0]), sampling)

    @classmethod
    def wide_enough(cls, distances: Floats, sampling: Sampling) -> Local:
        """`distances` are in bandwidths. Among sparse doses the kernel is widened, or a quadratic
        could pass through them all, leaving no residuals."""
        for widening in WIDENINGS:
            line = distances / widening
            x = np.array([np.ones(len(line)), line, line**2]).T
            local = cls.of(x, np.exp(-x[:, 2] / 2), sampling)
            if effective_size(local.pull) >= min(FEWEST_EFFECTIVE, len(distances) / 5):
                break
        return local

    def times(self, weights: Floats) -> Local:
        return self.of(self.x, self.kernel * weights, self.sampling)

    def fit(self, y: Floats) -> tuple[float, Floats]:
        """The intercept, and the residuals."""
        coef = self.inverse @ ((self.sampling.weighted(self.kernel) * y) @ self.x)
        return float(coef[0]), y - self.x @ coef

    @property
    def leverage(self) -> Floats:
        return leverage(self.x, self.sampling.weighted(self.kernel), self.sampling, self.inverse)


def best_bandwidth(dose: Floats, y: Floats, weights: Floats) -> float:
    """That of a local line, scored on the central doses. Rows are binned, so no n x n is built."""
    low, first, last, high = np.quantile(dose, [0.001, *CENTRE, 0.999])
    kept = (dose >= low) & (dose <= high)
    dose, y, weights = dose[kept], y[kept] - y.mean(), weights[kept]
    place = np.unique(((dose - low) / (high - low) * BINS).round(), return_inverse=True)[1]
    size, squared, at, total, squares = (
        np.bincount(place, weights * one) for one in (1, weights, dose, y, y**2)
    )
    at /= size
    central, apart = (at >= first) & (at <= last), at - at[:, None]
    central[at.searchsorted(np.clip([first, last], at[0], at[-1]))] = True

    def error(bandwidth: float) -> float:
        x = apart[central]
        kernel = np.exp(-((x / bandwidth) ** 2) / 2)
        s0, s1, s2 = (kernel @ size, (kernel * x) @ size, (kernel * x**2) @ size)
        determinant = np.maximum(s0 * s2 - s1**2, 1e-300)
        fitted = (s2 * (kernel @ total) - s1 * ((kernel * x) @ total)) / determinant
        own = np.minimum(s2 / determinant * (squared / size)[central], 0.99)
        residual = squares[central] - 2 * fitted * total[central] + fitted**2 * size[central]
        return float((residual / (1 - own) ** 2).sum())

    # A quadratic needs three doses within reach.
    least = 0.6 * np.diff(at[central]).max(initial=0)
    bandwidths = np.maximum(BANDWIDTHS * dose.std(), least)
    errors = np.array([*map(error, bandwidths)])
    # The very best is chosen by noise, which the intervals cannot show. So the good ones are
    # averaged, each with its likelihood, in which a row's share of the error is the variance.
    variance = max(errors.min(), 1e-300) * squared[central].sum() / size[central].sum() ** 2
    likelihoods = np.exp((errors.min() - errors) / (TEMPER * variance))
    return float(np.exp(np.average(np.log(bandwidths), weights=likelihoods)))
