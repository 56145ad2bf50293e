"""Counterfactual risks over time, as an estimand."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS, Estimator
from tmlepy.core.data import Data
from tmlepy.core.estimand import Estimand
from tmlepy.core.estimators import iptw_ht
from tmlepy.core.fitting import CrossFitting
from tmlepy.core.nuisance import TREATMENT, Fits, Model
from tmlepy.core.support import Following, Gap
from tmlepy.core.variance import Solved
from tmlepy.errors import TmlepyError
from tmlepy.inference.calibration import EventCounts
from tmlepy.parallel import Resources
from tmlepy.questions.survival.collaborative import CollaborativeRisks
from tmlepy.questions.survival.curve import AnyCause, Curve, kaplan_meier
from tmlepy.questions.survival.follow_up import (
    CENSORED,
    COMPETING,
    DROPOUT,
    EVENT,
    HAZARD,
    FollowUp,
    Node,
)
from tmlepy.questions.survival.hazards import COX, learn_hazards, pooled_model
from tmlepy.questions.survival.risks import Arm
from tmlepy.questions.survival.targeting import Weights, inverse_weights, target
from tmlepy.record import record


@record
class Risks(Estimand):
    """Each arm's risk by the end of some `periods` and, if `restricted`, its share of time lost.

    They come for everyone and then for each of the `groups`. With `complement`, each is one less
    that: survival, and the share of time lived. That is no survival if events are `competing`, so
    then the same means for `any_cause` may follow in each population, as `event_free`.
    """

    estimators = ("unadjusted", *DEFAULT_ESTIMATORS, "cox", "ctmle", "iptw_ht")
    fluctuations = ("weighted", "covariate")
    q_roles = (HAZARD, COMPETING)
    g_roles = (TREATMENT, DROPOUT)

    follow_up: FollowUp
    periods: Sequence[int]
    competing: bool
    groups: Floats
    pairs: Sequence[tuple[int, int]]
    complement: bool = False
    restricted: bool = True
    any_cause: bool = False
    event_free: bool = False

    @cached_property
    def parts(self) -> list[Risks]:
        """The curves to estimate, each as an estimand of its own."""
        free = replace(self, any_cause=True, complement=True, event_free=False)
        return [self, free] if self.event_free else [self]

    @property
    def curve(self) -> type[Curve]:
        return AnyCause if self.any_cause else Curve

    @cached_property
    def counted(self) -> FollowUp:
        """The follow-up in which whatever counts here is the event."""
        if not self.any_cause:
            return self.follow_up
        time, status, ends = self.follow_up.time, self.follow_up.status, self.follow_up.ends
        return FollowUp.of(time, np.minimum(status, EVENT), ends)

    @cached_property
    def horizon(self) -> FollowUp:
        """The follow-up until the last risk. Later periods serve only to fit the hazards."""
        return self.follow_up.until(self.periods[-1] + 1)

    @cached_property
    def loadings(self) -> Floats:
        last = self.periods[-1]
        lost = [self.counted.until(last + 1).restricted_mean(last)] * self.restricted
        return np.vstack([np.eye(last + 1)[list(self.periods)], *lost])

    @property
    def events(self) -> tuple[str, ...]:
        return (HAZARD, COMPETING)[: 1 + self.competing]

    @property
    def nodes(self) -> list[Node]:
        return [self.horizon.nodes[role] for role in self.events]

    @property
    def populations(self) -> list[Floats]:
        return [np.ones(len(self.follow_up.time)), *self.groups]

    def take(self, rows: Ints) -> Risks:
        return replace(self, follow_up=self.follow_up.take(rows), groups=self.groups[:, rows])

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        return self.hazard_roles(estimator) + self.g_roles * estimator.kind.uses_g

    def hazard_roles(self, estimator: Estimator) -> tuple[str, ...]:
        if estimator.name == "cox":
            return tuple(COX)[: len(self.events)]
        return self.events * estimator.kind.uses_q

    def check(self, estimator: Estimator, data: Data) -> None:
        super().check(estimator, data)
        options = estimator.options
        if estimator.kind.searches and options.fluctuation == "weighted":
            raise TmlepyError("With hazards, the C-TMLE's fluctuation is 'covariate'.")
        if options.scores or options.search == "truncation" or options.loss == "squared_error":
            raise TmlepyError(
                "With hazards, the C-TMLE searches only terms, by the log loss, and takes no "
                "scores."
            )
        if estimator.kind.searches and len(self.groups):
            raise TmlepyError("The C-TMLE targets the risks of everyone, so it takes no by=.")

    def followers(self, data: Data) -> list[Flags]:
        return [
            rows & (members > 0)
            for members in self.populations
            for _ in self.parts
            for rows in data.assigned
            for _ in self.loadings
        ]

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        data, ended = analysis.data, self.follow_up.status != CENSORED
        support, stayed = analysis.arm_support(), self.follow_up.exit + ended
        found = []
        for rows in data.assigned:
            each = (Following(stayed * rows, end + 1, ended & rows) for end in self.periods)
            own = [support.gaps(one, None, [*self.groups]) for one in each]
            found += own
            if self.restricted:
                found.append([gap.times(self._time_unseen(gap, stayed * rows)) for gap in own[-1]])
        return [
            [gap.times(members / data.sampling.mean(members)) for gap in own]
            for members in self.populations
            for _ in self.parts
            for own in found
        ]

    def _time_unseen(self, gap: Gap, stayed: Ints) -> float:
        """The share of the time that comes after a gap's rows were followed."""
        last = stayed[(gap.mass > 0) & (stayed <= self.periods[-1])].max(initial=0)
        return float(self.loadings[-1, last:].sum())

    def event_counts(self, data: Data, followers: Flags) -> EventCounts:
        ends = [*self.periods, *[self.periods[-1]] * self.restricted]
        by_end = np.array(
            [
                (one.counted.status == EVENT) & (one.counted.exit <= np.c_[ends])
                for one in self.parts
            ]
        )[:, None]
        rows = followers.reshape(-1, len(self.parts), data.n_arms, *by_end.shape[2:])
        events = np.where(
            np.c_[[one.complement for one in self.parts]][..., None, None], ~by_end, by_end
        )
        return EventCounts(followers.sum(axis=1), (rows & events).sum(axis=-1).ravel(), binary=True)

    def learn(
        self, data: Data, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        return learn_hazards(data, self.follow_up, models, plan, resources)

    def weights(self, nuisances: BoundedFits) -> list[Weights]:
        arms = range(nuisances.data.n_arms)
        return [inverse_weights(nuisances, self.horizon, arm) for arm in arms]

    def truncated(self, nuisances: BoundedFits) -> Flags:
        return self._truncated(self.weights(nuisances))

    def _truncated(self, weights: Sequence[Weights]) -> Flags:
        """The people whose weight under some arm was truncated while they were at risk."""
        at_risk = self.nodes[0].at_risk
        return np.any([(one.truncated & at_risk).any(axis=0) for one in weights], axis=0)

    def initial(self, nuisances: BoundedFits, arm: int, roles: Sequence[str] = ()) -> Curve:
        hazards = [
            nuisances.fits[role].values[arm, : len(self.horizon.ends)]
            for role in roles or self.events
        ]
        if (clip := nuisances.clip) is not None:
            hazards = [np.where(one > 0, np.clip(one, clip, 1 - clip), 0) for one in hazards]
        return self.curve(hazards)

    def estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        weights = self.weights(nuisances) if any(one.kind.uses_g for one in estimators) else []
        return [
            self._collaborate(one, nuisances, analysis)
            if one.kind.searches
            else self._solve(one, nuisances, weights, analysis.variance_of(one))
            for one in estimators
        ]

    def _collaborate(
        self, estimator: Estimator, nuisances: BoundedFits, analysis: Analysis
    ) -> Solved:
        problem, variance = CollaborativeRisks(self, nuisances, analysis.models), analysis.variance
        step, path = estimator.search.run(problem, nuisances.data.sampling, analysis.search_folds())
        chosen, curves = problem.weighting(frozenset(step.terms)), [*map(Curve, step.candidate.fit)]
        solved, full = self._solve(estimator, chosen, self.weights(chosen), variance, curves), None
        if variance == "calibrated":
            full = self._solve(Estimator("tmle"), nuisances, self.weights(nuisances), variance)
        return replace(solved, path=path, full=full)

    def _solve(
        self,
        estimator: Estimator,
        nuisances: BoundedFits,
        weights: Sequence[Weights],
        variance: str | None,
        chosen: Sequence[Curve] = (),
    ) -> Solved:
        """A collaborative search has already `chosen` each arm's targeted curve."""
        data, arms = nuisances.data, range(nuisances.data.n_arms)
        fits: list[list[tuple[Curve, bool]]] = [[] for _ in self.parts]
        for own, part in zip(fits, self.parts, strict=True):
            if chosen and part is self:
                own += [(curve, True) for curve in chosen]
            elif estimator.kind.targets:
                own += [part._target(estimator, nuisances, arm, weights[arm]) for arm in arms]
        lines = []
        for members in self.populations:
            share = members / data.sampling.mean(members)
            for own, part in zip(fits, self.parts, strict=True):
                for number in arms:
                    arm = Arm(
                        number,
                        nuisances,
                        part.nodes,
                        part.loadings,
                        share,
                        variance,
                        part.any_cause,
                    )
                    one = part._of_arm(estimator, arm, weights, own[number][0] if own else None)
                    lines.append(_complement(one) if part.complement else one)
        converged = all(done for own in fits for _, done in own)
        solved = replace(Solved.join(lines), converged=converged, sequential=self.periods[-1] > 0)
        if variance is None:
            return replace(solved, curves=None)
        targeted = (
            np.array([self.loadings @ curve.risk for curve, _ in fits[0]]) if fits[0] else None
        )
        return replace(
            solved, predicted=targeted, truncated=self._truncated(weights) if weights else None
        )

    def _target(
        self, estimator: Estimator, nuisances: BoundedFits, arm: int, weights: Weights
    ) -> tuple[Curve, bool]:
        """Target every period's risk in each subgroup, which also targets everyone's."""
        initial, data = self.initial(nuisances, arm).hazards, nuisances.data
        members = data.assigned[arm] * data.sampling.weights
        weighted, aimed = estimator.options.fluctuation != "covariate", np.eye(len(weights.h))
        hazards, converged = np.empty((len(initial), *weights.h.shape)), True
        for people in [group > 0 for group in self.groups] or [slice(None)]:
            nodes = [
                Node(at_risk[:, people], happened[:, people]) for at_risk, happened in self.nodes
            ]
            own = self.curve([hazard[:, people] for hazard in initial])
            own, done = target(own, nodes, weights.h[:, people], members[people], aimed, weighted)
            hazards[..., people], converged = own.hazards, converged and done
        return self.curve(list(hazards)), converged

    def _of_arm(
        self, estimator: Estimator, arm: Arm, weights: Sequence[Weights], targeted: Curve | None
    ) -> Solved:
        """One arm's risks in one population."""
        nuisances, number, roles = arm.nuisances, arm.number, self.hazard_roles(estimator)
        models = [pooled_model(nuisances.fits, role) if arm.variance else None for role in roles]
        if targeted is not None:
            return arm.tmle(targeted, weights[number], models)
        if roles:
            initial = self.initial(nuisances, number, roles)
            return (
                arm.aipcw(initial, weights[number], models)
                if estimator.kind.uses_g
                else arm.gcomp(initial, models)
            )
        if estimator.kind.uses_g:
            return (arm.ipcw_ht if estimator.kind.mean is iptw_ht else arm.ipcw)(weights[number])
        ends = self.follow_up.ends[list(self.periods)]
        values, curves = kaplan_meier(
            self.counted, arm.members, ends, ends[-1] if self.restricted else None
        )
        return arm.solved(values, curves * arm.share)


def _complement(risks: Solved) -> Solved:
    return replace(risks, values=1 - risks.values, curves=-np.asarray(risks.curves))
