"""Chapter 20's collaborative TMLE: each step adds a term to g or to the censoring model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.designs.sampling import Sampling
from tmlepy.estimators.candidates import Candidates, cached
from tmlepy.estimators.collaboration import Candidate, differences
from tmlepy.estimators.ctmle import scored
from tmlepy.estimators.learning import CENSORING, TREATMENT, Learned, Model, fit_glm
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Prediction
from tmlepy.estimators.survival.curve import Curve
from tmlepy.estimators.survival.estimand import Risks
from tmlepy.estimators.survival.follow_up import DROPOUT
from tmlepy.estimators.survival.hazards import ByPeriod, with_baselines
from tmlepy.estimators.survival.risks import Arm
from tmlepy.estimators.survival.targeting import target
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.losses import log_loss

# The search's path names the models as the user does.
ROLE_OF = {TREATMENT: TREATMENT, CENSORING: DROPOUT}


class CollaborativeRisks:
    """The search's problem. A fit is each arm's hazards."""

    def __init__(self, risks: Risks, nuisances: Nuisances, models: Mapping[str, Model]) -> None:
        self._risks, self._nuisances, sample = risks, nuisances, nuisances.sample
        self.initial = [risks.initial(nuisances, arm).hazards for arm in range(sample.n_arms)]
        designs = {}
        if isinstance(g := models.get(TREATMENT), Learned):
            designs[TREATMENT] = scored(TREATMENT, g, nuisances.fits[TREATMENT], None)
        if isinstance(lost := models.get(DROPOUT), Learned) and not nuisances.fits[DROPOUT].known:
            # In one period's rows, the terms in time are constant, and so are no candidates.
            people = np.arange(len(sample.arm))
            designs[CENSORING] = (
                lost.features.take(people) if isinstance(lost, ByPeriod) else lost.features
            )
        candidates, cells = Candidates.of(designs), nuisances.fits[DROPOUT].values.size
        self.terms, self._contrasts = candidates.labels, differences(risks.pairs, sample.n_arms)

        def fit(name: str, features: Features) -> Prediction:
            if name == TREATMENT:
                return fit_glm(sample, name, GLM(), features)
            return with_baselines(sample, risks.follow_up.nodes[DROPOUT], features)

        def weighting(terms: frozenset[int]) -> Nuisances:
            chosen = {ROLE_OF[name]: model for name, model in fitted(terms).items()}
            return replace(nuisances, fits={**nuisances.fits, **chosen})

        fitted, self.weighting = candidates.fitter(fit, cells), weighting
        self._weights = cached(lambda terms: risks.weights(weighting(terms)), cells)

    def target(
        self, fit: Sequence[Sequence[Floats]], terms: frozenset[int], sampling: Sampling
    ) -> Candidate:
        risks, sample = self._risks, replace(self._nuisances.sample, sampling=sampling)
        aimed, nodes = risks.loadings[: len(risks.periods)], risks.nodes
        nuisances, targeted, means = replace(self._nuisances, sample=sample), [], []
        losses = np.zeros(sampling.n_rows)
        for number, (initial, weights) in enumerate(zip(fit, self._weights(terms), strict=True)):
            arm = Arm(number, nuisances, nodes, aimed, np.ones(1), calibrated=False)
            curve, _ = target(Curve(initial), nodes, weights.h, arm.members, aimed, weighted=False)
            targeted.append(curve.hazards)
            means.append(arm.tmle(curve, weights, []))
            for node, hazard in zip(nodes, curve.hazards, strict=True):
                own = node.at_risk & sample.assigned[number]
                losses += (log_loss(node.happened * 1.0, hazard) * own).sum(axis=0)
        values, curves = map(np.array, zip(*means, strict=True))
        effects = self._contrasts @ (1 - values if risks.complement else values)
        curves = np.tensordot(self._contrasts, curves, 1).reshape(effects.size, -1)
        return Candidate(targeted, effects.ravel(), curves, losses)
