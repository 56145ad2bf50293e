"""The targeting step of link E[Y | A, W] = A * V'beta + r(W) (chapter 22 and A.15)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.collaborative import Candidate, Candidates, with_scores
from tmlepy.core.data import Data
from tmlepy.core.fitting import fit_glm
from tmlepy.core.nuisance import Learned, Model, Nuisance, NuisanceFit
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError
from tmlepy.learners.families import BINOMIAL, FAMILIES, GAUSSIAN, Family
from tmlepy.learners.glm import GLM
from tmlepy.learners.linalg import gram, invert
from tmlepy.learners.newton import MOST_STEPS, newton
from tmlepy.record import record

# Nothing keeps a log-linear risk below 1, so the weight 1 / (1 - Q) needs a cap.
HIGHEST_RISK = 0.9
NO_FINITE_RATIO = (
    "The relative risk has no finite estimate: some group of the exposure and its modifiers has "
    "too few events. Use fewer modifiers, or link='identity'."
)


@record
class Exposure:
    """`a` is the exposure less its `origin`, and `v` has a line for each coefficient."""

    a: Floats
    v: Floats
    binary: bool
    origin: float = 0.0
    log: bool = False
    # What to write in place of terms that are too far from 0.
    remedy: str = ""

    @property
    def family(self) -> Family:
        return FAMILIES["poisson"] if self.log else GAUSSIAN

    def take(self, rows: Ints) -> Exposure:
        return replace(self, a=self.a[rows], v=self.v[:, rows])


class PartiallyLinearFit(NamedTuple):
    """A regression in the model's form. `r` is its linear predictor at the exposure's origin."""

    beta: Floats
    r: Floats

    def eta(self, exposure: Exposure) -> Floats:
        return self.beta @ exposure.v * exposure.a + self.r

    def q(self, exposure: Exposure) -> Floats:
        return exposure.family.mean(self.eta(exposure))


class Move(NamedTuple):
    """A point of the submodel, its clever covariates, and each row's weight in their score."""

    fit: PartiallyLinearFit
    clever: Floats
    row_weights: Floats


def move(
    exposure: Exposure, initial: PartiallyLinearFit, g: Floats, epsilon: Floats, risks: bool
) -> Move:
    """Add epsilon * V * (A - centre) to the linear predictor.

    The centre is such that the score has mean zero if either r or g is right.
    """
    a, v, beta = exposure.a, exposure.v, initial.beta + epsilon
    centre = g - exposure.origin
    row_weights: Floats = np.ones(len(a))
    if exposure.log and exposure.binary:
        q = exposure.family.mean(np.array([initial.r, initial.r + initial.beta @ v]))
        unexposed, exposed = 1 / (1 - risks * np.minimum(q, HIGHEST_RISK))
        g = np.clip(g, 0, 1)
        odds = g * exposed * exposure.family.mean(beta @ v)
        centre, row_weights = odds / (odds + (1 - g) * unexposed), np.where(a, exposed, unexposed)
    elif exposure.log:
        # The efficient centre needs the exposure's whole density. These weights need its mean.
        row_weights = exposure.family.mean(-beta @ v * a)
    return Move(
        PartiallyLinearFit(beta, initial.r - epsilon @ v * centre), v * (a - centre), row_weights
    )


def target(
    y: Floats,
    exposure: Exposure,
    initial: PartiallyLinearFit,
    g: Floats,
    weights: Floats,
    risks: bool = False,
    scoring: Floats | None = None,
) -> tuple[PartiallyLinearFit, Floats]:
    """The targeted fit, and beta's textbook influence curves, which include the `weights`.

    `g` is E[A | W], and `risks` says that the outcome is binary. A row whose outcome is missing
    has weight zero. `scoring` replaces the weights in the curves, to reach held-out rows.
    """
    epsilon: Floats = np.zeros(len(initial.beta))
    offset = initial.eta(exposure)
    for _ in range(MOST_STEPS):
        _, clever, row_weights = move(exposure, initial, g, epsilon, risks)
        root = newton(clever.T, y, weights * row_weights, exposure.family, offset=offset)
        change, epsilon = (root.coef - epsilon) @ clever, root.coef
        if root.separated or not exposure.log or np.abs(change).max() < 1e-9:
            break
    else:
        raise TmlepyError(NO_FINITE_RATIO)
    if root.separated or not root.converged:
        raise TmlepyError(NO_FINITE_RATIO)
    fit, clever, row_weights = move(exposure, initial, g, epsilon, risks)
    clever = clever * row_weights
    slope = clever * weights @ (exposure.v * exposure.a * (y if exposure.log else 1)).T / len(y)
    # Solved through a cross-product, so that the modifiers' units do not matter.
    scale = invert(gram(exposure.v.T, weights))
    residuals = (y - fit.q(exposure)) * (weights if scoring is None else scoring)
    return fit, np.linalg.pinv(scale @ slope) @ scale @ clever * residuals


class CollaborativeSlope:
    """The search's problem. `g` is the whole `model`'s fit; `row_weights` weigh the outcomes."""

    def __init__(
        self,
        data: Data,
        exposure: Exposure,
        initial: PartiallyLinearFit,
        model: Model,
        g: NuisanceFit,
        row_weights: Floats,
    ) -> None:
        self._data, self._exposure, self._g, self._row_weights = data, exposure, g, row_weights
        designs = {}
        if isinstance(model, Learned):
            score = (
                BINOMIAL.link(np.clip(g.values, 1e-6, 1 - 1e-6)) if exposure.binary else g.values
            )
            designs[""] = with_scores(model.features, {"fitted score": score} if model.size else {})
        candidates = Candidates.of(designs)
        self.initial, self.terms = initial, candidates.labels
        nuisance = Nuisance(exposure.a + exposure.origin, exposure.binary)
        self._fits = candidates.fitter(
            lambda _, x: fit_glm(nuisance, GLM(), x, data.sampling), len(data.y)
        )

    def fitted(self, terms: frozenset[int]) -> NuisanceFit:
        """The exposure's model with these terms, unless it is known."""
        return self._fits(terms).get("", self._g)

    def target(
        self, fit: PartiallyLinearFit, terms: frozenset[int], sampling: Sampling
    ) -> Candidate:
        data, exposure, g = self._data, self._exposure, self.fitted(terms).values[0]
        weights = sampling.weights * self._row_weights
        fit, curves = target(data.y, exposure, fit, g, weights, data.binary, self._row_weights)
        return Candidate(fit, fit.beta, curves, self._row_weights * (data.y - fit.q(exposure)) ** 2)
