"""The targeting step of every TMLE: regress Y on clever covariates, offset by the initial fit."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, over_lines
from tmlepy.core import steps
from tmlepy.designs.sampling import Sampling
from tmlepy.learners.families import BINOMIAL, GAUSSIAN, Family
from tmlepy.learners.linalg import gram, invert, leverage
from tmlepy.record import record

# The mean residual, weighted by H, below which the score equation counts as solved.
SOLVED = 1e-6


class Submodel(NamedTuple):
    """logit Q(epsilon) = logit Q + epsilon H, or its `linear` form.

    With `single`, one epsilon serves the difference of two means. With `weighted`, 1 / g is a
    weight and not a covariate.
    """

    single: bool = False
    weighted: bool = False
    linear: bool = False

    @property
    def family(self) -> Family:
        return GAUSSIAN if self.linear else BINOMIAL

    def clipped(self, q: Floats, clipping: float) -> Floats:
        """A logit needs Q away from 0 and 1."""
        return q if self.linear else q.clip(clipping, 1 - clipping)


FLUCTUATIONS = {
    "covariate": Submodel(),
    "weighted": Submodel(weighted=True),
    "linear": Submodel(linear=True),
    "single": Submodel(single=True),
    "single_weighted": Submodel(single=True, weighted=True),
    "single_linear": Submodel(single=True, linear=True),
}


class Part(NamedTuple):
    """One outcome's rows in a fluctuation, on [0, 1].

    `initial` and `weights` are (lines, rows), and `covariates` (epsilons, lines, rows). A row's
    weight is zero on every line but the one on which its outcome was observed.
    """

    y: Floats
    initial: Floats
    covariates: Floats
    weights: Floats

    def filled(self) -> Part:
        """With a covariate in every cell, where one stood for many."""
        shape = len(self.covariates), *self.initial.shape
        if self.covariates.shape == shape:
            return self
        return self._replace(covariates=np.full(shape, self.covariates))

    @property
    def design(self) -> Floats:
        """The covariates, as (epsilons, cells)."""
        return self.covariates.reshape(len(self.covariates), -1)

    def seen(self, sampling: Sampling) -> Part:
        """The observed cells alone, in one line."""
        cells = (self.weights != 0).ravel().nonzero()[0]
        return Part(
            self.y.take(cells % len(self.y) if len(self.weights) > 1 else cells),
            self.initial.take(cells),
            self.design.take(cells, axis=1),
            sampling.weighted(self.weights).take(cells),
        )

    def score(self, q: Floats, sampling: Sampling) -> Floats:
        """For each epsilon, the sum that a targeted `q` makes zero."""
        residuals = self.y - q
        residuals *= sampling.weighted(self.weights)
        return self.design.dot(residuals.ravel())


def fluctuate(parts: Sequence[Part], sampling: Sampling, submodel: Submodel) -> list[Update]:
    """Fit the epsilons that the parts share, and update each part."""
    parts = [part.filled() for part in parts]
    y, initial, h, weights = (
        own[0] if len(own) == 1 else np.concatenate(own, axis=-1)
        for own in zip(*(part.seen(sampling) for part in parts), strict=True)
    )
    epsilon = steps.epsilon(y, initial, h, weights, submodel.linear) if len(y) else np.zeros(len(h))
    targeted = [
        steps.update(one.initial, one.covariates, epsilon, submodel.linear) for one in parts
    ]
    scores = sum(one.score(q, sampling) for one, q in zip(parts, targeted, strict=True))
    converged = bool((abs(scores) <= SOLVED * abs(h).dot(weights)).all())
    return [
        Update(part, submodel, epsilon, q, converged)
        for part, q in zip(parts, targeted, strict=True)
    ]


@record
class Update:
    """One part's targeted fit."""

    part: Part
    submodel: Submodel
    epsilon: Floats
    targeted: Floats
    converged: bool

    @property
    def shift(self) -> Floats:
        return self.epsilon.dot(self.part.design).reshape(self.targeted.shape)

    @cached_property
    def slope(self) -> Floats:
        """The derivative of the targeted fit in its linear predictor."""
        return self.submodel.family.slope(self.targeted)

    def moved(self, q: Floats) -> Floats:
        """Other predictions for the same lines and rows, after the same update."""
        family = self.submodel.family
        return family.mean(family.link(q) + self.shift)


def residual_weights(
    updates: Sequence[Update], by_targeted: Sequence[Floats], sampling: Sampling
) -> list[tuple[Floats, Floats]]:
    """For each part: the weight of each residual in sums with these derivatives in the targeted
    fits, and each row's leverage. The weight tends to H where g is right and not truncated."""
    seen, by_epsilon = [], 0.0
    for update, by_q in zip(updates, by_targeted, strict=True):
        part, slope = update.part, sampling.weighted(update.slope)
        by_epsilon += (by_q * slope).reshape(len(by_q), -1).dot(part.design.T)
        x = part.covariates if len(part.weights) == 1 else part.covariates * (part.weights != 0)
        seen.append((over_lines(x).T, over_lines(part.weights * slope)))
    inverse = invert(reduce(np.add, (gram(*own) for own in seen)))
    direction = np.dot(by_epsilon, inverse)
    return [
        (
            direction.dot(one.part.design).reshape(-1, *one.targeted.shape) * one.part.weights,
            leverage(*own, sampling, inverse),
        )
        for one, own in zip(updates, seen, strict=True)
    ]
