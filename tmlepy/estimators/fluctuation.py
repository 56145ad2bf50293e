"""The targeting step of every TMLE: regress Y on clever covariates, offset by the initial fit."""

from functools import cached_property

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.designs.sampling import Sampling
from tmlepy.estimators import steps
from tmlepy.learners.linalg import gram, invert, leverage
from tmlepy.record import record

# The mean residual, weighted by H, below which the score equation counts as solved.
SOLVED = 1e-6


@record
class Fluctuation:
    """The submodel logit Q(epsilon) = logit Q + epsilon . covariates, or its `linear` form.

    `initial` and `weights` are (arms, rows), and `covariates` (epsilons, arms, rows). A row's
    weight is zero at every arm but the one at which its outcome was observed.
    """

    y: Floats
    initial: Floats
    covariates: Floats
    weights: Floats
    sampling: Sampling
    linear: bool = False

    def fit(self) -> Update:
        seen, linear = np.flatnonzero(self.weights != 0), self.linear
        rows = seen % len(self.y) if len(self.weights) > 1 else seen
        h = self.covariates.reshape(len(self.covariates), -1).take(seen, axis=1)
        y, weights = self.y[rows], self.weights.ravel()[seen] * self.sampling.weights[rows]
        epsilon = steps.epsilon(y, self.initial.ravel()[seen], h, weights, linear)
        targeted = steps.update(self.initial, self.covariates, epsilon, linear)
        scores = h @ (weights * (y - targeted.ravel()[seen]))
        return Update(
            self, epsilon, targeted, bool((abs(scores) <= SOLVED * (abs(h) @ weights)).all())
        )


@record
class Update:
    """The targeted fit, and how an error in its score carries over to a plug-in estimate."""

    fluctuation: Fluctuation
    epsilon: Floats
    targeted: Floats
    converged: bool

    @property
    def shift(self) -> Floats:
        return np.einsum("j,jkn->kn", self.epsilon, self.fluctuation.covariates)

    @property
    def slope(self) -> Floats:
        """The derivative of the targeted fit in its linear predictor."""
        return np.ones((1, 1)) if self.fluctuation.linear else self.targeted * (1 - self.targeted)

    def _observed(self) -> tuple[Floats, Floats]:
        """The covariates at the observed arm, and each row's curvature."""
        model = self.fluctuation
        x = np.einsum("jkn,kn->jn", model.covariates, model.weights != 0).T
        return x, model.sampling.weights * (model.weights * self.slope).sum(axis=0)

    @cached_property
    def _inverse(self) -> Floats:
        return invert(gram(*self._observed()))

    @property
    def leverage(self) -> Floats:
        return leverage(*self._observed(), self.fluctuation.sampling, self._inverse)

    def residual_weights(self, by_targeted: Floats) -> Floats:
        """The weight of each residual in a mean with these derivatives in the targeted fit.

        It tends to the clever covariate where g is right and not truncated.
        """
        model = self.fluctuation
        by_shift = by_targeted * self.slope * model.sampling.weights
        by_epsilon = np.einsum("jkn,kn->j", model.covariates, by_shift)
        direction = self._inverse @ by_epsilon
        return np.einsum("j,jkn->kn", direction, model.covariates) * model.weights
