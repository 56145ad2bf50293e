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
        targeted, converged = chosen or (), True
        if estimator.name == "tmle":
            fits = [self._target(estimator, nuisances, arm, weights[arm]) for arm in arms]
            targeted, converged = [curve for curve, _ in fits], all(done for _, done in fits)

        parts = [
            self._estimate_arm(estimator, self._arm(nuisances, arm, members), weights, targeted)
            for members in risks.populations
            for arm in arms
        ]
        values, curves = map(np.concatenate, zip(*parts, strict=True))
        if risks.complement:
            values, curves = 1 - values, -curves
        if self.variance is None or self.why_no_interval(estimator):
            return Answer(Estimate.of(values, None, self.sample.sampling), nuisances, converged)
        fitted = np.array([risks.loadings @ curve.risk for curve in targeted]) if targeted else None
        truncated = risks.truncated(weights) if weights else None
        return Answer(self.from_curves(values, curves), nuisances, converged, fitted, truncated)

    def _target(
        self, estimator: Estimator, nuisances: Nuisances, arm: int, weights: Weights
    ) -> tuple[Curve, bool]:
        """Target every period's risk in each subgroup, which also targets everyone's."""
        risks, initial = self.estimand, self.estimand.initial(nuisances, arm).hazards
        members = self.sample.assigned[arm] * self.sample.sampling.weights
        weighted, aimed = estimator.options.fluctuation != "covariate", np.eye(len(weights.h))
        hazards, converged = np.empty((len(initial), *weights.h.shape)), True
        for people in [group > 0 for group in risks.groups] or [slice(None)]:
            nodes = [
                Node(at_risk[:, people], happened[:, people]) for at_risk, happened in risks.nodes
            ]
            own = [hazard[:, people] for hazard in initial]
            hazards[..., people], done = target(
                own, nodes, weights.h[:, people], members[people], aimed, weighted
            )
            converged &= done
        return Curve(list(hazards)), converged

    def _arm(self, nuisances: Nuisances, number: int, members: Floats) -> Arm:
        risks, share = self.estimand, members / self.sample.sampling.mean(members)
        return Arm(
            number, nuisances, risks.nodes, risks.loadings, share, self.variance == "calibrated"
        )

    def _estimate_arm(
        self, estimator: Estimator, arm: Arm, weights: Sequence[Weights], targeted: Sequence[Curve]
    ) -> tuple[Floats, Floats]:
        """One arm's risks in one population, with their influence curves."""
        risks, nuisances, number = self.estimand, arm.nuisances, arm.number
        roles = [role for role in risks.roles(estimator) if role not in (TREATMENT, DROPOUT)]
        models = [pooled_model(nuisances.fits, role) if self.variance else None for role in roles]
        match estimator.name:
            case "unadjusted":
                ends = risks.follow_up.ends[list(risks.periods)]
                until = ends[-1] if risks.restricted else None
                values, curves = kaplan_meier(risks.follow_up, arm.members, ends, until)
                return values, curves * arm.share
            case "gcomp" | "cox":
                return arm.gcomp(risks.initial(nuisances, number, roles), models)
            case "iptw":
                return arm.ipcw(weights[number])
            case "iptw_ht":
                return arm.ipcw_ht(weights[number])
            case "aiptw":
                return arm.aipcw(risks.initial(nuisances, number), weights[number], models)
        return arm.tmle(targeted[number], weights[number], models)
