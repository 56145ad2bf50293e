"""Chapter 20's collaborative TMLE: each step adds a term to g or to the censoring model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.collaborative import Candidate, Candidates, Screen, cached, differences, scored
from tmlepy.core.fitting import fit_glm
from tmlepy.core.nuisance import CENSORING, TREATMENT, Learned, Model, NuisanceFit, usual_nuisances
from tmlepy.designs.sampling import Sampling
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.losses import log_loss
from tmlepy.questions.survival.curve import Curve
from tmlepy.questions.survival.follow_up import DROPOUT
from tmlepy.questions.survival.hazards import with_baselines
from tmlepy.questions.survival.risks import Arm
from tmlepy.questions.survival.targeting import target
from tmlepy.questions.survival.weights import Weights, inverse_weights

if TYPE_CHECKING:
    from tmlepy.questions.survival.estimand import Risks

# The search's path names the models as the user does.
ROLE_OF = {TREATMENT: TREATMENT, CENSORING: DROPOUT}


class CollaborativeRisks:
    """The search's problem. A fit is the hazards under each of the `arms` asked about."""

    def __init__(
        self,
        risks: Risks,
        nuisances: BoundedFits,
        models: Mapping[str, Model],
        screen: float | None,
    ) -> None:
        self._risks, self._nuisances, data = risks, nuisances, nuisances.data
        self.arms = arms = risks.static_arms(data)
        self.initial = [risks.initial(nuisances, arm).hazards for arm in self.arms]
        designs = {}
        if isinstance(g := models.get(TREATMENT), Learned):
            designs[TREATMENT] = scored(TREATMENT, g, nuisances.fits[TREATMENT], None)
        if isinstance(lost := models.get(DROPOUT), Learned) and not nuisances.fits[DROPOUT].known:
            # In one period's rows, the terms in time are constant, and so are no candidates.
            people = np.arange(len(data.arm))
            designs[CENSORING] = lost.features.take(people) if lost.repeated else lost.features
        if screen:
            designs = Screen(screen, *_residuals(risks, nuisances), data.sampling)(designs)
        candidates, cells = Candidates.of(designs), nuisances.fits[DROPOUT].values.size
        self.terms, self._contrasts = candidates.labels, differences(risks.pairs, len(self.arms))

        def fit(name: str, features: Features) -> NuisanceFit:
            if name == TREATMENT:
                return fit_glm(usual_nuisances(data)[name], GLM(), features, data.sampling)
            return with_baselines(data, risks.follow_up.nodes[DROPOUT], features)

        def weighting(terms: frozenset[int]) -> BoundedFits:
            chosen = {ROLE_OF[name]: model for name, model in fitted(terms).items()}
            return replace(nuisances, fits={**nuisances.fits, **chosen})

        def weights(terms: frozenset[int]) -> list[Weights]:
            chosen = weighting(terms)
            return [inverse_weights(chosen, risks.horizon, arm, None) for arm in arms]

        fitted, self.weighting = candidates.fitter(fit, cells), weighting
        self._weights = cached(weights, cells)

    def target(
        self, fit: Sequence[Sequence[Floats]], terms: frozenset[int], sampling: Sampling
    ) -> Candidate:
        risks, data = self._risks, replace(self._nuisances.data, sampling=sampling)
        aimed, nodes = risks.loadings[: len(risks.periods)], risks.nodes
        nuisances, targeted, means = replace(self._nuisances, data=data), [], []
        losses = np.zeros(sampling.n_rows)
        for number, initial, weights in zip(self.arms, fit, self._weights(terms), strict=True):
            members = data.assigned[number] * sampling.weights
            curve, *_ = target(Curve(initial), nodes, weights.h, members, aimed, weighted=False)
            targeted.append(curve.hazards)
            arm = Arm(number, nuisances, nodes, aimed, np.ones(1), [curve], weights)
            means.append(arm.tmle().solved(sampling))
            for node, hazard in zip(nodes, curve.hazards, strict=True):
                own = node.at_risk & data.assigned[number]
                losses += (log_loss(node.happened * 1.0, hazard) * own).sum(axis=0)
        values = np.array([one.values for one in means])
        curves = np.array([one.curves for one in means])
        effects = self._contrasts @ (1 - values if risks.complement else values)
        curves = np.tensordot(self._contrasts, curves, 1).reshape(effects.size, -1)
        return Candidate(targeted, effects.ravel(), curves, losses)


def _residuals(risks: Risks, nuisances: BoundedFits) -> tuple[Floats, Floats]:
    """For each hazard: a person's events less those expected, over all the follow-up, and the
    variance of that."""
    residuals, variances, arm = [], [], nuisances.data.arm
    for role in risks.events:
        node, values = risks.follow_up.nodes[role], nuisances.fits[role].values
        hazard = values[arm, :, np.arange(len(arm))].T * node.at_risk
        residuals.append((node.happened - hazard).sum(axis=0))
        variances.append((hazard * (1 - hazard)).sum(axis=0))
    return np.array(residuals), np.array(variances)
