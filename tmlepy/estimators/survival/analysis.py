"""Run each estimator of the risks on the fitted hazards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.estimators.analysis import Analysis, Answer
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.collaboration import allowing_for_choice
from tmlepy.estimators.learning import CrossFitting, is_adaptive
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.survival.collaborative import CollaborativeRisks
from tmlepy.estimators.survival.curve import Curve
from tmlepy.estimators.survival.estimand import Risks
from tmlepy.estimators.survival.follow_up import HAZARD
from tmlepy.estimators.survival.kaplan_meier import kaplan_meier
from tmlepy.estimators.survival.risks import Arm
from tmlepy.estimators.survival.targeting import target
from tmlepy.estimators.survival.weights import Weights, inverse_weights
from tmlepy.inference.estimate import Estimate


@dataclass(frozen=True)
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
        self, estimator: Estimator, nuisances: Nuisances, targeted: Sequence[Curve] = ()
    ) -> Answer:
        risks, sample, sampling = self.estimand, self.sample, self.sample.sampling
        parts, converged, truncated, fitted = [], True, [], []
        for arm in range(sample.n_arms):
            weights = curve = None
            if "truncation" in estimator.kind.options:
                weights = inverse_weights(nuisances, risks.horizon, arm)
                truncated.append((weights.truncated & risks.nodes[0].at_risk).any(axis=0))
            if weights and estimator.kind.mean is None:
                curve, done = (
                    (targeted[arm], True)
                    if targeted
                    else self._target(estimator, nuisances, arm, weights)
                )
                converged &= done
                fitted.append(risks.loadings @ curve.risk)
            parts.append(list(self._arm(estimator, nuisances, arm, weights, curve)))
        values, curves = (
            np.concatenate(
                [of_arm[group][side] for group in range(len(parts[0])) for of_arm in parts]
            )
            for side in (0, 1)
        )
        if risks.complement:
            values, curves = 1 - values, -curves
        if self.variance is None or self.why_no_interval(estimator):
            return Answer(Estimate.of(values, None, sampling), nuisances, converged)
        means = self.from_curves(values, curves)
        rows = np.any(truncated, axis=0) if truncated else None
        return Answer(means, nuisances, converged, np.array(fitted) if fitted else None, rows)

    def _target(
        self, estimator: Estimator, nuisances: Nuisances, arm: int, weights: Weights
    ) -> tuple[Curve, bool]:
        """Target every period's risk in each subgroup, which also targets everyone's."""
        risks, initial = self.estimand, self.estimand.initial(nuisances, arm).hazards
        members = self.sample.assigned[arm] * self.sample.sampling.weights
        weighted, aimed = estimator.options.fluctuation != "covariate", np.eye(len(weights.h))
        hazards, converged = np.empty((len(initial), *weights.h.shape)), True
        for people in [group > 0 for group in risks.groups] or [slice(None)]:
            nodes = [type(node)(*(part[:, people] for part in node)) for node in risks.nodes]
            own = [hazard[:, people] for hazard in initial]
            hazards[..., people], done = target(
                own, nodes, weights.h[:, people], members[people], aimed, weighted
            )
            converged &= done
        return Curve(list(hazards)), converged

    def _arm(
        self,
        estimator: Estimator,
        nuisances: Nuisances,
        number: int,
        weights: Weights | None,
        targeted: Curve | None,
    ) -> Iterator[tuple[Floats, Floats]]:
        """The values and influence curves in each population."""
        risks, name = self.estimand, estimator.name
        roles = risks.roles(estimator)[: len(risks.events)]
        models = [
            getattr(nuisances.fits.get(role), "pooled", None) if self.variance else None
            for role in roles
        ]
        for members in risks.populations:
            share = members / self.sample.sampling.mean(members)
            arm = Arm(
                number, nuisances, risks.nodes, risks.loadings, share, self.variance == "calibrated"
            )
            if name == "unadjusted":
                ends = risks.follow_up.ends[list(risks.periods)]
                values, curves = kaplan_meier(
                    risks.follow_up, arm.members, ends, ends[-1] if risks.restricted else None
                )
                yield values, curves * share
            elif weights is None:
                yield arm.gcomp(risks.initial(nuisances, number, roles), models)
            elif targeted is not None:
                yield arm.tmle(targeted, weights, models)
            elif name == "aiptw":
                yield arm.aipcw(risks.initial(nuisances, number), weights, models)
            else:
                yield arm.ipcw(weights) if name == "iptw" else arm.ipcw_ht(weights)
