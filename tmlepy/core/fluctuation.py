"""The targeting step of every TMLE: regress Y on clever covariates, offset by the initial fit."""

from collections.abc import Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, over_lines
from tmlepy.core import steps
from tmlepy.designs.sampling import Sampling
from tmlepy.learners.families import BINOMIAL, GAUSSIAN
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


def fluctuate(parts: Sequence[Part], sampling: Sampling, submodel: Submodel) -> list[Update]:
    """Fit the epsilons that the parts share, and update each part."""
    parts = [
        part._replace(covariates=np.broadcast_to(x, (len(x), *part.initial.shape)))
        if (x := part.covariates).shape[1:] != part.initial.shape
        else part
        for part in parts
    ]
    y, initial, h, weights = (
        own[0] if len(own) == 1 else np.concatenate(own, axis=-1)
        for own in zip(*(_seen(part, sampling) for part in parts), strict=True)
    )
    epsilon: Floats = np.zeros(len(h))
    converged = True
    if len(y):
        epsilon = steps.epsilon(y, initial, h, weights, submodel.linear)
        scores = h @ (weights * (y - steps.update(initial, h, epsilon, submodel.linear)))
        converged = bool((abs(scores) <= SOLVED * (abs(h) @ weights)).all())
    return [
        Update(
            part,
            submodel,
            epsilon,
            steps.update(part.initial, part.covariates, epsilon, submodel.linear),
            converged,
        )
        for part in parts
    ]


def _seen(part: Part, sampling: Sampling) -> Part:
    """The observed cells alone, in one line."""
    seen = np.flatnonzero(part.weights != 0)
    rows = seen % len(part.y) if len(part.weights) > 1 else seen
    return Part(
        part.y[rows],
        part.initial.ravel()[seen],
        part.covariates.reshape(len(part.covariates), -1).take(seen, axis=1),
        part.weights.ravel()[seen] * sampling.weights[rows],
    )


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
        return np.einsum("j,jkn->kn", self.epsilon, self.part.covariates)

    @cached_property
    def slope(self) -> Floats:
        """The derivative of the targeted fit in its linear predictor."""
        return np.ones((1, 1)) if self.submodel.linear else self.targeted * (1 - self.targeted)

    def moved(self, q: Floats) -> Floats:
        """Other predictions for the same lines and rows, after the same update."""
        family = GAUSSIAN if self.submodel.linear else BINOMIAL
        return family.mean(family.link(q) + self.shift)


def residual_weights(
    updates: Sequence[Update], by_targeted: Sequence[Floats], sampling: Sampling
) -> list[tuple[Floats, Floats]]:
    """For each part: the weight of each residual in sums with these derivatives in the targeted
    fits, and each row's leverage. The weight tends to H where g is right and not truncated."""
    seen, by_epsilon = [], 0.0
    for update, by_q in zip(updates, by_targeted, strict=True):
        _, _, covariates, weights = update.part
        slope = sampling.weighted(update.slope)
        by_epsilon += np.einsum("jkn,skn->sj", covariates, by_q * slope)
        x = np.einsum("jkn,kn->jn", covariates, weights != 0).T
        seen.append((x, over_lines(weights * slope)))
    inverse = invert(reduce(np.add, (gram(*own) for own in seen)))
    direction = by_epsilon @ inverse
    return [
        (
            np.einsum("sj,jkn->skn", direction, one.part.covariates) * one.part.weights,
            leverage(*own, sampling, inverse),
        )
        for one, own in zip(updates, seen, strict=True)
    ]
