"""A GLM fitted on all rows, and the error that its coefficients pass on to an estimate."""

from functools import cached_property

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.designs.sampling import Sampling
from tmlepy.learners.families import Family
from tmlepy.learners.features import Features
from tmlepy.learners.linalg import invert, leverage
from tmlepy.learners.newton import Root, newton, quick_start
from tmlepy.record import record


@record
class Regression:
    """`emphasis` multiplies the sampling weights; it is zero where the outcome is missing."""

    features: Features
    y: Floats
    family: Family
    sampling: Sampling
    emphasis: Floats | float = 1.0
    start: Floats | None = None

    @property
    def weights(self) -> Floats:
        return self.sampling.weights * self.emphasis

    @cached_property
    def root(self) -> Root:
        x, offset = self.features.x, self.features.offset
        if offset is not None:
            return newton(x, self.y, self.weights, self.family, offset=offset)
        start = (
            quick_start(x, self.y, self.weights, self.family) if self.start is None else self.start
        )
        return newton(x, self.y, self.weights, self.family, start=start)

    @cached_property
    def predictions(self) -> Floats:
        """The mean under each arm or, for several classes, of each class."""
        root = self.root
        if self.y.ndim > 1 or self.features.is_fixed:
            return np.atleast_2d(root.mean)
        return self.family.mean(self.features.linear(root.coef, root.eta))

    @cached_property
    def is_exact(self) -> bool:
        """Whether separation has left no residuals at all."""
        return self.root.separated and bool(np.abs(self._score).max() < 0.01)

    @cached_property
    def leverage(self) -> Floats:
        return self._leverage(None)

    @cached_property
    def shared(self) -> tuple[Floats, Floats]:
        """For each row, its cluster's mean residual and the leverage that shrank it."""
        sampling = self.sampling
        total, size = sampling.totals(np.array([sampling.weights * self._score[0], self.weights]))
        return sampling.by_row(total / np.where(size > 0, size, 1)), self._leverage(sampling)

    def _leverage(self, sampling: Sampling | None) -> Floats:
        weights = self.weights * self.family.curvature(self.y, self.root.eta, self.root.mean)
        inverse = self._inverse if self.y.ndim == 1 else None
        return leverage(self.features.x, weights, sampling, inverse)

    @cached_property
    def _inverse(self) -> Floats:
        x, root = self.features.x, self.root
        if root.inverse is not None:
            return root.inverse
        return invert(self.family.information(x, self.y, self.weights, root.eta, root.mean))

    @property
    def _score(self) -> Floats:
        root = self.root
        return np.atleast_2d(self.emphasis * self.family.score(self.y, root.eta, root.mean))

    def influence(self, by_prediction: Floats) -> Floats:
        """Each row's effect, through the coefficients, on a mean with these derivatives."""
        return np.einsum("ln,ln->n", self._pull(by_prediction), self._score)

    def outcome_weights(self, by_prediction: Floats) -> Floats:
        """How much each row's outcome moves that mean, under a canonical link."""
        return self._pull(by_prediction)[0] * self.emphasis

    def _pull(self, by_prediction: Floats) -> Floats:
        by_eta = self.family.chain(by_prediction, self.predictions)
        by_eta *= self.sampling.weights
        lines, rows = np.atleast_2d(self.y).shape
        gradient = self.features.gradient(by_eta.reshape(lines, -1, rows))
        return (self._inverse @ gradient.ravel()).reshape(lines, -1) @ self.features.x.T
