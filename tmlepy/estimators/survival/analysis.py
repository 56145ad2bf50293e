"""Run each estimator of the risks on the fitted hazards."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.estimators.analysis import Analysis, Answer
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.collaboration import allowing_for_choice
from tmlepy.estimators.learning import TREATMENT, CrossFitting, is_adaptive
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.survival.collaborative import CollaborativeRisks
from tmlepy.estimators.survival.curve import Curve
from tmlepy.estimators.survival.estimand import Risks
from tmlepy.estimators.survival.follow_up import DROPOUT, HAZARD, Node
from tmlepy.estimators.survival.hazards import pooled_model
from tmlepy.estimators.survival.kaplan_meier import kaplan_meier
from tmlepy.estimators.survival.risks import Arm
from tmlepy.estimators.survival.targeting import target
from tmlepy.estimators.survival.weights import Weights
from tmlepy.inference.estimate import Estimate
from tmlepy.record import record


@record
class SurvivalAnalysis(Analysis):
    estimand: Risks

    def _answer(self, estimator: Estimator, nuisances: Nuisances, plan: CrossFitting) -> Answer:
        if estimator.name != "ctmle":
            return self._risks(estimator, nuisances)
        problem = CollaborativeRisks(self.estimand, nuisances, self.models)
        step, path = estimator.search.run(problem, self.sample.sampling, self.search_folds(plan))
        chosen = problem.weighting(frozenset(step.terms))
        answer = self._risks(estimator, chosen, [Curve(one) for one in step.candidate.fit])
        means = answer.means
        if self.variance == "calibrated":
            full = self._risks(Estimator("tmle"), nuisances).means
            means = allowing_for_choice(means, full, is_adaptive(self.models[HAZARD]))
        return replace(answer, means=means, nuisances=nuisances, path=path)

    def _risks(
        self, estimator: Estimator, nuisances: Nuisances, chosen: Sequence[Curve] | None = None
    ) -> Answer:
        """A collaborative search has already `chosen` each arm's targeted curve."""
        risks, arms = self.estimand, range(self.sample.n_arms)
        weights: Sequence[Weights] = ()
        if "truncation" in estimator.kind.options:
            weights = risks.weights(nuisances)
        fits: list[list[tuple[Curve, bool]]] = [[] for _ in risks.parts]
        for own, part in zip(fits, risks.parts, strict=True):
            if chosen and part is risks:
                own += [(curve, True) for curve in chosen]
            elif estimator.name in ("tmle", "ctmle"):
                own += [self._target(part, estimator, nuisances, arm, weights[arm]) for arm in arms]
        converged = all(done for own in fits for _, done in own)
        lines = [
            self._estimate_arm(
                part, estimator, self._arm(part, nuisances, arm, members), weights, own
            )
            for members in risks.populations
            for own, part in zip(fits, risks.parts, strict=True)
            for arm in arms
        ]
        values, curves = map(np.concatenate, zip(*lines, strict=True))
        flipped = [part.complement for part in risks.parts] * len(risks.populations)
        flip = np.repeat(flipped, len(values) // len(flipped))
        values[flip], curves[flip] = 1 - values[flip], -curves[flip]
        targeted = [curve for curve, _ in fits[0]]
        if self.variance is None or self.why_no_interval(estimator):
            return Answer(Estimate.of(values, None, self.sample.sampling), nuisances, converged)
        fitted = np.array([risks.loadings @ curve.risk for curve in targeted]) if targeted else None
        truncated = risks.truncated(weights) if weights else None
        return Answer(self.from_curves(values, curves), nuisances, converged, fitted, truncated)

    def _target(
        self, risks: Risks, estimator: Estimator, nuisances: Nuisances, arm: int, weights: Weights
    ) -> tuple[Curve, bool]:
        """Target every period's risk in each subgroup, which also targets everyone's."""
        initial = risks.initial(nuisances, arm).hazards
        members = self.sample.assigned[arm] * self.sample.sampling.weights
        weighted, aimed = estimator.options.fluctuation != "covariate", np.eye(len(weights.h))
        hazards, converged = np.empty((len(initial), *weights.h.shape)), True
        for people in [group > 0 for group in risks.groups] or [slice(None)]:
            nodes = [
                Node(at_risk[:, people], happened[:, people]) for at_risk, happened in risks.nodes
            ]
            own = risks.curve([hazard[:, people] for hazard in initial])
            own, done = target(own, nodes, weights.h[:, people], members[people], aimed, weighted)
            hazards[..., people], converged = own.hazards, converged and done
        return risks.curve(list(hazards)), converged

    def _arm(self, risks: Risks, nuisances: Nuisances, number: int, members: Floats) -> Arm:
        share = members / self.sample.sampling.mean(members)
        return Arm(
            number,
            nuisances,
            risks.nodes,
            risks.loadings,
            share,
            self.variance == "calibrated",
            risks.any_cause,
        )

    def _estimate_arm(
        self,
        risks: Risks,
        estimator: Estimator,
        arm: Arm,
        weights: Sequence[Weights],
        targeted: Sequence[tuple[Curve, bool]],
    ) -> tuple[Floats, Floats]:
        """One arm's risks in one population, with their influence curves."""
        nuisances, number = arm.nuisances, arm.number
        roles = [role for role in risks.roles(estimator) if role not in (TREATMENT, DROPOUT)]
        models = [pooled_model(nuisances.fits, role) if self.variance else None for role in roles]
        match estimator.name:
            case "unadjusted":
                ends = risks.follow_up.ends[list(risks.periods)]
                until = ends[-1] if risks.restricted else None
                values, curves = kaplan_meier(risks.counted, arm.members, ends, until)
                return values, curves * arm.share
            case "gcomp" | "cox":
                return arm.gcomp(risks.initial(nuisances, number, roles), models)
            case "iptw":
                return arm.ipcw(weights[number])
            case "iptw_ht":
                return arm.ipcw_ht(weights[number])
            case "aiptw":
                return arm.aipcw(risks.initial(nuisances, number), weights[number], models)
        return arm.tmle(targeted[number][0], weights[number], models)
