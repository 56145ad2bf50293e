"""A GLM fitted on all rows, and the error that its coefficients pass on to an estimate."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import ALL_LINES, Floats, over_lines, scaled
from tmlepy.designs.sampling import Sampling
from tmlepy.learners.families import BINOMIAL, Family, Multinomial
from tmlepy.learners.features import Features
from tmlepy.learners.linalg import invert, leverage
from tmlepy.learners.newton import GLMSolution, newton, quick_start
from tmlepy.record import record

# Rows for each coefficient.
ROOMY = 200
# In log odds, and for a slope per standard deviation.
CERTAIN = 12
PRIOR_PRECISION = 1.0


@record
class FittedGLM:
    """`row_weights` multiplies the sampling weights; it is zero where the outcome is missing.

    If its outcomes are other models' predictions, it is `chained` to them.
    """

    features: Features
    y: Floats
    family: Family
    sampling: Sampling
    row_weights: Floats | float = 1.0
    start: Floats | None = None
    chained: bool = False

    @cached_property
    def weights(self) -> Floats:
        return scaled(self.sampling.weights, self.row_weights)

    @cached_property
    def root(self) -> GLMSolution:
        x, offset = self.features.x, self.features.offset
        if offset is not None:
            return newton(x, self.y, self.weights, self.family, offset=offset)
        data = x, self.y, self.weights, self.family
        start, information = quick_start(*data) if self.start is None else (self.start, None)
        return newton(*data, start=start, information=information)

    @cached_property
    def predictions(self) -> Floats:
        """The mean under each arm or, for several classes, of each class."""
        root = self.root
        if self.y.ndim > 1 or self.features.is_fixed:
            return np.atleast_2d(root.mean)
        return self.family.mean(self.features.linear(root.coef, root.eta))

    def under(self, features: Features) -> FittedGLM:
        """The same fit, predicting under other settings of the same design."""
        other = replace(self, features=features)
        kept = vars(self).keys() & {"root", "unsteady", "leverage", "shared", "_inverse", "_score"}
        vars(other).update({name: vars(self)[name] for name in kept})
        return other

    @cached_property
    def is_exact(self) -> bool:
        """Whether separation has left no residuals at all."""
        return self.root.separated and bool(np.abs(self._score).max() < 0.01)

    @cached_property
    def unsteady(self) -> bool:
        """Near separation a first-order error has no bound, and down a chain they multiply."""
        logistic = self.chained and self.family is BINOMIAL
        return logistic and bool(np.abs(self.root.eta).max() > CERTAIN)

    @cached_property
    def leverage(self) -> Floats:
        return self._leverage(None)

    @cached_property
    def shared(self) -> tuple[Floats, Floats] | None:
        """For each row, its cluster's mean residual and the leverage that shrank it."""
        if (sampling := self.sampling).clusters is None:
            return None
        total, size = sampling.totals(np.array([sampling.weights * self._score[0], self.weights]))
        return sampling.by_row(total / np.where(size > 0, size, 1)), self._leverage(sampling)

    @property
    def roomy(self) -> bool:
        return (
            self.sampling.clusters is None and self.sampling.n_rows >= ROOMY * self.root.coef.size
        )

    def _leverage(self, sampling: Sampling | None) -> Floats:
        weights = self.weights * self.family.curvature(self.y, self.root.eta, self.root.mean)
        inverse = self._inverse if self.y.ndim == 1 else None
        return leverage(self.features.x, weights, sampling, inverse)

    @cached_property
    def _inverse(self) -> Floats:
        x, root = self.features.x, self.root
        if root.inverse is not None and not self.unsteady:
            return root.inverse
        information = self.family.information(x, self.y, self.weights, root.eta, root.mean)
        if self.unsteady:  # A weak prior stands in for the information that is not there.
            information += np.diag(PRIOR_PRECISION * x.var(axis=0))
        return invert(information)

    @cached_property
    def _score(self) -> Floats:
        root = self.root
        score = self.family.score(self.y, root.eta, root.mean)
        return np.atleast_2d(scaled(score, self.row_weights))

    @cached_property
    def _slopes(self) -> Floats:
        """The weighted derivative of each prediction in its own eta."""
        return self.sampling.weighted(self.family.slope(self.predictions))

    def influence(self, by_prediction: Floats) -> Floats:
        """Each row's effect, through the coefficients, on sums with these derivatives."""
        pull = self._pull(by_prediction, ALL_LINES)
        pull *= self._score
        return over_lines(pull)

    def spread(self, by_prediction: Floats, lines: slice = ALL_LINES) -> tuple[Floats, Floats]:
        """That effect and, under a canonical link, how much each row's outcome moves the sums."""
        pull = self._pull(by_prediction, lines)[:, 0]
        return pull * self._score[0], scaled(pull, self.row_weights)

    def _pull(self, by_prediction: Floats, lines: slice) -> Floats:
        """From (sums, lines, rows) derivatives to (sums, classes, rows)."""
        if isinstance(self.family, Multinomial):
            by_eta = self.sampling.weighted(self.family.chain(by_prediction, self.predictions))
        else:
            by_eta = by_prediction * self._slopes[lines]
        sums, (classes, rows) = len(by_eta), self._score.shape
        gradient = self.features.gradient(by_eta.reshape(sums * classes, -1, rows), lines)
        coefs = gradient.reshape(sums, -1).dot(self._inverse).reshape(sums * classes, -1)
        return (coefs @ self.features.x.T).reshape(sums, classes, rows)
