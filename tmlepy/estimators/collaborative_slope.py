"""The collaborative TMLE of a partially linear model's coefficients (23.2)."""

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.designs.sampling import Sampling
from tmlepy.estimators.candidates import Candidates, with_scores
from tmlepy.estimators.collaboration import Candidate
from tmlepy.estimators.learning import OUTCOME, Learned, Model, fit_glm, is_adaptive
from tmlepy.estimators.partially_linear import Exposure, Fit, target
from tmlepy.estimators.predictions import Prediction
from tmlepy.estimators.sample import Sample
from tmlepy.learners.families import BINOMIAL
from tmlepy.learners.glm import GLM


class CollaborativeSlope:
    """The search's problem. `g` is the whole `model`'s fit, and `emphasis` weighs the outcomes."""

    def __init__(
        self,
        sample: Sample,
        exposure: Exposure,
        initial: Fit,
        model: Model,
        g: Prediction,
        emphasis: Floats,
    ) -> None:
        self._sample, self._exposure, self._g, self._emphasis = sample, exposure, g, emphasis
        designs = {}
        if isinstance(model, Learned):
            score = (
                BINOMIAL.link(np.clip(g.values, 1e-6, 1 - 1e-6)) if exposure.binary else g.values
            )
            designs[""] = with_scores(
                model.features, {"fitted score": score} if is_adaptive(model) else {}
            )
        candidates = Candidates.of(designs)
        self.initial, self.terms = initial, candidates.labels
        view = sample.with_outcome(exposure.a + exposure.origin, exposure.binary)
        self._fits = candidates.fitter(lambda _, x: fit_glm(view, OUTCOME, GLM(), x), len(view.y))

    def fitted(self, terms: frozenset[int]) -> Prediction:
        """The exposure's model with these terms, unless it is known."""
        return self._fits(terms).get("", self._g)

    def target(self, fit: Fit, terms: frozenset[int], sampling: Sampling) -> Candidate:
        sample, exposure, g = self._sample, self._exposure, self.fitted(terms).values[0]
        weights = sampling.weights * self._emphasis
        fit, curves = target(sample.y, exposure, fit, g, weights, sample.binary, self._emphasis)
        return Candidate(fit, fit.beta, curves, self._emphasis * (sample.y - fit.q(exposure)) ** 2)
