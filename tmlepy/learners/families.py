"""GLM families: how a linear predictor `eta` becomes a mean, a score and a curvature."""

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.lazy import special
from tmlepy.learners.linalg import Matrix, gram


class Family:
    """Least squares, and the parts that every canonical link shares."""

    limits = (-np.inf, np.inf)
    # The mean that stands in where the linear predictor gives none.
    ceiling = np.inf

    def link(self, mean: Floats) -> Floats:
        return mean

    def mean(self, eta: Floats) -> Floats:
        return eta

    def slope(self, mean: Floats) -> Floats:
        """The derivative of the mean in eta, where it has this value."""
        return np.ones_like(mean)

    def score(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        """The derivative of the log-likelihood in eta."""
        return y - mean

    def curvature(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        """Minus the second derivative of the log-likelihood in eta."""
        return self.slope(mean)

    def information(
        self, x: Matrix, y: Floats, weights: Floats, eta: Floats, mean: Floats
    ) -> Floats:
        return gram(x, weights * self.curvature(y, eta, mean))


class Gaussian(Family):
    """The only family whose first Newton step is exact."""


class Binomial(Family):
    """Logistic regression, also of fractions."""

    limits = (0.0, 1.0)

    def link(self, mean: Floats) -> Floats:
        return np.log(mean / (1 - mean))

    def mean(self, eta: Floats) -> Floats:
        if np.size(eta) < 500:
            return special().expit(eta)
        # On longer lines numpy's exponential is several times as fast as scipy's expit.
        odds = np.negative(eta, dtype=float)
        with np.errstate(over="ignore"):
            np.exp(odds, out=odds)
        odds += 1
        return np.divide(1, odds, out=odds)

    def slope(self, mean: Floats) -> Floats:
        return mean * (1 - mean)


class CLogLog(Family):
    """The complementary log-log link: proportional hazards, seen only at the ends of periods."""

    limits = (0.0, 1.0)

    def link(self, mean: Floats) -> Floats:
        return np.log(-np.log1p(-mean))

    def mean(self, eta: Floats) -> Floats:
        return -np.expm1(-_rate(eta))

    def slope(self, mean: Floats) -> Floats:
        return -special().xlog1py(1 - mean, -mean)

    def score(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return _rate(eta) * (y / mean - 1)

    def curvature(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        rate = _rate(eta)
        return np.abs(rate + y * rate / mean * (rate * (1 - mean) / mean - 1))


def _rate(eta: Floats) -> Floats:
    return np.exp(np.clip(eta, -300, 30))


class Probit(Family):
    limits = (0.0, 1.0)

    def link(self, mean: Floats) -> Floats:
        return special().ndtri(mean)

    def mean(self, eta: Floats) -> Floats:
        return special().ndtr(eta)

    def slope(self, mean: Floats) -> Floats:
        return np.exp(-(self.link(mean) ** 2) / 2) / np.sqrt(2 * np.pi)

    def score(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        return y * _mills(eta) - (1 - y) * _mills(-eta)

    def curvature(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        up, down = _mills(eta), _mills(-eta)
        return np.abs(y * up * (up + eta) + (1 - y) * down * (down - eta))


def _mills(eta: Floats) -> Floats:
    """The normal density over its distribution function, in a form that is finite in the tails."""
    return np.sqrt(2 / np.pi) / special().erfcx(-eta / np.sqrt(2))


class Poisson(Family):
    """Log-linear regression of any outcome that is not negative."""

    limits = (0.0, np.inf)

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta, 300))

    def slope(self, mean: Floats) -> Floats:
        return mean


class Reciprocal(Family):
    """The gamma (1) and inverse Gaussian (2) families, whose canonical link is -1 / mean^power."""

    limits, ceiling = (1e-300, np.inf), 1e30

    def __init__(self, power: int) -> None:
        self.power = power

    def link(self, mean: Floats) -> Floats:
        return -(mean**-self.power) / self.power

    def mean(self, eta: Floats) -> Floats:
        return np.maximum(-self.power * eta, (2 * self.ceiling) ** -self.power) ** (-1 / self.power)

    def slope(self, mean: Floats) -> Floats:
        return mean ** (self.power + 1)


class Multinomial(Family):
    """Logistic regression of several classes: one line of eta for each class but the first."""

    def link(self, mean: Floats) -> Floats:
        return np.log(mean / (1 - mean.sum(axis=0)))

    def mean(self, eta: Floats) -> Floats:
        top = np.maximum(eta.max(axis=0), 0)
        odds = np.exp(eta - top)
        return odds / (np.exp(-top) + odds.sum(axis=0))

    def curvature(self, y: Floats, eta: Floats, mean: Floats) -> Floats:
        """One figure per row, for leverages; with two classes it is the binomial's."""
        others = mean.sum(axis=0)
        return np.abs(others * (1 - others) + (mean * (1 - mean)).sum(axis=0)) / 2

    def information(
        self, x: Matrix, y: Floats, weights: Floats, eta: Floats, mean: Floats
    ) -> Floats:
        classes, width = len(mean), x.shape[1]
        blocks = np.empty((classes, width, classes, width))
        for j in range(classes):
            blocks[j, :, j] = gram(x, weights * mean[j] * (1 - mean[j]))
            for k in range(j):
                blocks[j, :, k] = blocks[k, :, j] = -gram(x, weights * mean[j] * mean[k])
        return blocks.reshape(classes * width, -1)

    def chain(self, by_mean: Floats, mean: Floats) -> Floats:
        """Turn a derivative in the means into one in eta."""
        return mean * (by_mean - (by_mean * mean).sum(axis=-2, keepdims=True))


GAUSSIAN, BINOMIAL = Gaussian(), Binomial()
FAMILIES: dict[str, Family] = {
    "gaussian": GAUSSIAN,
    "binomial": BINOMIAL,
    "probit": Probit(),
    "poisson": Poisson(),
    "gamma": Reciprocal(1),
    "inverse_gaussian": Reciprocal(2),
}
GLM_NAMES = {
    "gaussian": "linear",
    "binomial": "logistic",
    "poisson": "Poisson",
    "inverse_gaussian": "inverse Gaussian",
}


def regression_name(family: Family) -> str:
    """Compared by value, since a family that comes back from a worker is a copy."""
    for name, known in FAMILIES.items():
        if type(known) is type(family) and vars(known) == vars(family):
            return GLM_NAMES.get(name, name)
    return "multinomial"
