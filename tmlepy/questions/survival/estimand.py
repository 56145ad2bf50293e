"""Counterfactual risks over time, as an estimand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, product
from typing import ClassVar, Self

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.data import Data
from tmlepy.core.estimand import Estimand
from tmlepy.core.estimators import iptw_ht
from tmlepy.core.fitting import CrossFitting
from tmlepy.core.intervention import Intervention
from tmlepy.core.nuisance import TREATMENT, Fits, Model, NuisanceFit
from tmlepy.core.support import Gap
from tmlepy.core.variance import ErrorTerms, Solved
from tmlepy.errors import TmlepyError
from tmlepy.inference.calibration import EventCounts
from tmlepy.parallel import Resources
from tmlepy.questions.survival.collaborative import CollaborativeRisks
from tmlepy.questions.survival.curve import Curve
from tmlepy.questions.survival.follow_up import (
    COMPETING,
    DROPOUT,
    ENTRY,
    EVENT,
    HAZARD,
    FollowUp,
    Node,
    of_cause,
)
from tmlepy.questions.survival.hazards import COX, is_flat, learn_hazards, pooled_model
from tmlepy.questions.survival.kaplan_meier import KaplanMeier
from tmlepy.questions.survival.pieces import Piece, pieces
from tmlepy.questions.survival.risks import Arm, Risk, mixture
from tmlepy.questions.survival.support import FollowUpSupport
from tmlepy.questions.survival.targeting import target
from tmlepy.questions.survival.weights import NO_WEIGHTS, Weights, inverse_weights
from tmlepy.record import record

type Weighting = Callable[[Piece], Weights]


@record
class Risks(Estimand):
    """Each rule's risk by the end of some `periods` and, if `restricted`, its share of time lost.

    They come for everyone and then for each of the `groups`. With `complement`, each is one less
    that: survival, and the share of time lived. That is no survival if events are `competing`, so
    then the same means for `any_cause` may follow in each population, as `event_free`. Before
    those come the risks of any further causes, each with its number as `cause`. The groups are
    those of some variables in turn, which have so many `sizes` of them. The periods are too long
    for the `exact` estimators, which take the event times as they are if their models allow.
    """

    estimators = (*Estimand.estimators, "cox", "ctmle", "iptw_ht")
    fluctuations: ClassVar[Sequence[str]] = ("weighted", "covariate")
    q_roles = (HAZARD, COMPETING)
    g_roles = (TREATMENT, DROPOUT, ENTRY)

    follow_up: FollowUp
    periods: Sequence[int]
    competing: bool
    rules: Sequence[Intervention]
    groups: Floats
    pairs: Sequence[tuple[int, int]]
    complement: bool = False
    restricted: bool = True
    any_cause: bool = False
    event_free: bool = False
    cause: int = 0
    sizes: Sequence[int] = ()
    exact: Sequence[str] = ()

    @cached_property
    def causes(self) -> list[Risks]:
        others = enumerate(self.follow_up.by_cause, 1)
        return [
            self,
            *(replace(self, follow_up=one, cause=k, event_free=False) for k, one in others),
        ]

    @cached_property
    def parts(self) -> list[Risks]:
        """The curves to estimate, each as an estimand of its own."""
        if not self.event_free:
            return self.causes
        one_cause = replace(self.follow_up, causes=1)
        free = replace(self, follow_up=one_cause, any_cause=True, complement=True, event_free=False)
        return [*self.causes, free]

    @cached_property
    def counted(self) -> FollowUp:
        """The follow-up in which whatever counts here is the event."""
        if not self.any_cause:
            return self.follow_up
        return self.follow_up.recoded(np.minimum(self.follow_up.status, EVENT))

    @cached_property
    def horizon(self) -> FollowUp:
        """The follow-up until the last risk. Later periods serve only to fit the hazards."""
        return self.follow_up.until(self.periods[-1] + 1)

    @property
    def times(self) -> Floats:
        """Those at which the risks are reported."""
        return self.follow_up.ends[list(self.periods)]

    @cached_property
    def loadings(self) -> Floats:
        last = self.periods[-1]
        lost = [self.counted.until(last + 1).restricted_mean(last)] * self.restricted
        return np.vstack([np.eye(last + 1)[list(self.periods)], *lost])

    @property
    def events(self) -> tuple[str, ...]:
        return tuple(of_cause(role, self.cause) for role in self.q_roles[: 1 + self.competing])

    @property
    def nodes(self) -> list[Node]:
        return [self.horizon.nodes[role] for role in self.q_roles[: 1 + self.competing]]

    @property
    def populations(self) -> list[Floats]:
        return [np.ones(len(self.follow_up.time)), *self.groups]

    def place(self, mean: int) -> list[int]:
        """A mean's population, part, rule and time."""
        shape = len(self.populations), len(self.parts), len(self.rules), len(self.loadings)
        return [*map(int, np.unravel_index(mean, shape))]

    def pieces(self, rule: int, data: Data) -> list[Piece]:
        return pieces(self.rules[rule], data)

    def each_curve(self) -> list[Risks]:
        """One for each population, cause and rule."""
        alone = partial(replace, groups=self.groups[:0], sizes=(), event_free=False)
        return [
            alone(part, rules=[rule.within(members)], follow_up=replace(part.follow_up, causes=1))
            for members, part, rule in product(self.populations, self.causes, self.rules)
        ]

    def at(self, ends: Floats) -> Risks:
        """The same risks of one cause by other times, for an estimator that needs no periods."""
        follow_up = FollowUp.of(self.follow_up.lives._replace(cause=None), ends)
        return replace(self, follow_up=follow_up, periods=range(len(ends)))

    def take(self, rows: Ints) -> Self:
        rules, groups = [rule.take(rows) for rule in self.rules], self.groups[:, rows]
        return replace(self, follow_up=self.follow_up.take(rows), rules=rules, groups=groups)

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        hazards = (role for one in self.causes for role in one.hazard_roles(estimator))
        return (*hazards, *self.g_roles * estimator.kind.uses_g)

    def hazard_roles(self, estimator: Estimator) -> tuple[str, ...]:
        if estimator.name == "cox":
            return tuple(COX)[: len(self.events)]
        return self.events * estimator.kind.uses_q

    @property
    def all_crude(self) -> bool:
        """Whether the periods are only for models and options that the user may give."""
        return "tmle" in self.exact

    def is_crude(self, estimator: Estimator, fits: Mapping[str, NuisanceFit]) -> bool:
        """Whether it is Kaplan-Meier on the exact times, as its models have no covariates."""
        if (
            estimator.name not in self.exact
            or estimator.options.truncation
            or estimator.options.clip
        ):
            return False
        return all(is_flat(fits[role]) for role in self.roles(estimator) if role in fits)

    def static_arms(self, data: Data) -> list[int]:
        """Each rule's arm, if every rule gives one arm to everyone; otherwise none."""
        each = (pieces(rule, data) for rule in self.rules)
        found = [[(one.arm, one.among, one.weights.min()) for one in own] for own in each]
        arms = [arm for own in found for arm, _, _ in own]
        return arms * (not len(self.groups) and found == [[(arm, None, 1)] for arm in arms])

    def of_arms(self, data: Data) -> bool:
        """Whether it compares the treatment's own levels, in everyone."""
        return self.static_arms(data) == [*range(data.n_arms)]

    def check(self, estimator: Estimator, data: Data) -> None:
        super().check(estimator, data)
        kind, options = estimator.kind, estimator.options
        if kind.searches and options.fluctuation == "weighted":
            raise TmlepyError("With hazards, the C-TMLE's fluctuation is 'covariate'.")
        if options.scores or options.search == "truncation" or options.loss == "squared_error":
            raise TmlepyError(
                "With hazards, the C-TMLE searches only terms, by the log loss, and takes no "
                "scores."
            )
        late, several = self.follow_up.first is not None, self.follow_up.causes > 1
        found = chain(*(pieces(rule, data) for rule in self.rules))
        if kind.searches and (late or several or not self.static_arms(data)):
            raise TmlepyError(
                "The C-TMLE targets each arm's risk of one cause in everyone, from time 0. It "
                "takes no by=, population=, regimes but plain levels, trimming or late entry."
            )
        if late and kind.uses_g and not kind.uses_q:
            raise TmlepyError(
                "With late entry the weights rest on the hazard's own model, so there is no IPCW."
            )
        if kind.mean is iptw_ht and any(one.among is not None for one in found):
            raise TmlepyError("'iptw_ht' is for everyone, under rules that set an arm. Use 'iptw'.")
        if several and estimator.name == "cox":
            raise TmlepyError("The Cox comparator is for one cause at a time. Name one in cause=.")

    def followers(self, data: Data) -> list[Flags]:
        each = (
            [rule.within(members).followers(data) for rule in self.rules]
            for members in self.populations
        )
        return [rows for own in each for _ in self.parts for rows in own for _ in self.loadings]

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        kept = [rule.population for rule in self.rules[:1] if rule.population is not None]
        support = FollowUpSupport(analysis.arm_support(), self.follow_up, [*kept, *self.groups])
        searches = [partial(support.until, end) for end in self.periods]
        searches += [partial(support.restricted, self.loadings[-1])] * self.restricted
        return [
            rule.within(members).gaps_by(analysis.data, search)
            for members in self.populations
            for _ in self.parts
            for rule in self.rules
            for search in searches
        ]

    def event_counts(self, data: Data, followers: Flags) -> EventCounts:
        ends = [*self.periods, *[self.periods[-1]] * self.restricted]
        rows = followers.reshape(-1, len(self.parts), len(self.rules), len(ends), len(data.y))
        lives = self.follow_up.lives
        # Any stretch of follow-up says something of a restricted mean.
        unknown = np.pad(lives.open_at(self.times), ((0, int(self.restricted)), (0, 0)))
        by_end = (
            ((one.counted.status == EVENT) & (one.counted.exit <= np.c_[ends])) ^ one.complement
            for one in self.parts
        )
        events = np.array([*by_end])[:, None] & ~unknown
        counted, lost = ((rows & own).sum(axis=-1).ravel() for own in (events, unknown))
        counts = EventCounts(followers.sum(axis=1), counted, True, lost)
        worth = counts.outcomes.astype(float)
        for mean in np.flatnonzero((counts.scarcer == 0) & (lost > 0)).tolist():
            own = lives.take(np.flatnonzero(followers[mean]))
            worth[mean] = own.worth_at(self.times[mean % len(ends)])
        return counts._replace(worth=worth)

    def learn(
        self, data: Data, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        return learn_hazards(data, self.follow_up, models, plan, resources)

    def weights(self, nuisances: BoundedFits) -> list[Weights]:
        """Each arm's, for the population."""
        arms, among = range(nuisances.data.n_arms), self.rules[0].among
        return [inverse_weights(nuisances, self.horizon, arm, among) for arm in arms]

    def weights_of(self, nuisances: BoundedFits, piece: Piece) -> Weights:
        bounded = nuisances if piece.needs_overlap else nuisances.with_whole_g
        return inverse_weights(bounded, self.horizon, piece.arm, piece.among)

    def _weighting(self, nuisances: BoundedFits) -> Weighting:
        """Pieces that differ only in their people share their weights."""
        found: dict[object, Weights] = {}

        def weights(piece: Piece) -> Weights:
            if (key := (*piece.lines, piece.among, piece.needs_overlap)) not in found:
                found[key] = self.weights_of(nuisances, piece)
            return found[key]

        return weights

    def truncated(self, nuisances: BoundedFits, weights: Weighting | None = None) -> Flags:
        """The people whose weight under some rule was truncated while they were at risk."""
        weights, at_risk = weights or self._weighting(nuisances), self.nodes[0].at_risk
        each = chain(*(self.pieces(rule, nuisances.data) for rule in range(len(self.rules))))
        cut = [(weights(one).truncated & at_risk).any(axis=0) & (one.weights != 0) for one in each]
        return np.any(cut, axis=0)

    def initial(self, nuisances: BoundedFits, arm: int, roles: Sequence[str] = ()) -> Curve:
        # A model that ignores a dose has one line for all of its settings.
        values = (nuisances.fits[role].values for role in roles or self.events)
        hazards = [one[arm % len(one), : len(self.horizon.ends)] for one in values]
        if (clip := nuisances.clip) is not None:
            hazards = [np.where(one > 0, np.clip(one, clip, 1 - clip), 0) for one in hazards]
        return Curve(hazards, self.any_cause)

    def estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        """A hazard is targeted within one variable's groups at a time."""
        if len(self.sizes) < 2:
            return self._estimate(estimators, nuisances, analysis)
        each = (
            replace(self, groups=groups)._estimate(estimators, nuisances, analysis)
            for groups in np.split(self.groups, np.cumsum(self.sizes)[:-1])
        )
        overall = len(self.parts) * len(self.rules) * len(self.loadings)
        return [
            replace(
                Solved.join([first, *(one.after(overall) for one in rest)], first.predicted),
                truncated=first.truncated,
            )
            for first, *rest in zip(*each, strict=True)
        ]

    def _estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        weights = self._weighting(nuisances)
        return [
            self._collaborate(one, nuisances, analysis)
            if one.kind.searches
            else self._solve(one, nuisances, weights, analysis.variance_of(one))
            for one in estimators
        ]

    def _collaborate(
        self, estimator: Estimator, nuisances: BoundedFits, analysis: Analysis
    ) -> Solved:
        problem = CollaborativeRisks(self, nuisances, analysis.models, estimator.options.screen)
        step, path = estimator.search.run(problem, nuisances.data.sampling, analysis.search_folds())
        chosen, variance = problem.weighting(frozenset(step.terms)), analysis.variance
        curves = dict(zip(problem.arms, map(Curve, step.candidate.fit), strict=True))
        solved, full = (
            self._solve(estimator, chosen, self._weighting(chosen), variance, curves),
            None,
        )
        if variance == "calibrated":
            full = self._solve(Estimator("tmle"), nuisances, self._weighting(nuisances), variance)
        return replace(solved, path=path, full=full)

    def _solve(
        self,
        estimator: Estimator,
        nuisances: BoundedFits,
        weights: Weighting,
        variance: str | None,
        chosen: Mapping[int, Curve] | None = None,
    ) -> Solved:
        """A collaborative search has already `chosen` each arm's targeted curve."""
        data, kind, converged = nuisances.data, estimator.kind, True
        crude = estimator.name == "unadjusted" or self.is_crude(estimator, nuisances.fits)
        lines: list[list[Solved]] = [[] for _ in self.populations]
        predicted = np.full((len(self.parts), data.n_arms, len(self.loadings), len(data.y)), np.nan)
        for (place, part), rule in product(enumerate(self.parts), range(len(self.rules))):
            arms, roles = [], () if crude else part.hazard_roles(estimator)
            models = [pooled_model(nuisances.fits, role) if variance else None for role in roles]
            for piece in self.pieces(rule, data):
                own = weights(piece) if kind.uses_g and not crude else NO_WEIGHTS
                if chosen and part is self:
                    curves = [chosen[piece.arm]]
                elif kind.targets and roles:
                    curves, _, done = part.target(estimator, nuisances, piece, own)
                    converged &= done
                else:
                    curves = [part.initial(nuisances, k, roles) for k in piece.lines if roles]
                basics = piece.arm, nuisances, part.nodes, part.loadings, piece.weights
                arms.append(
                    self.arm_class(piece)(*basics, curves, own, variance, models, piece.among)
                )
                if kind.targets and curves and variance:
                    line = predicted[place, piece.arm]
                    fresh = np.isnan(line) & (piece.weights != 0)
                    np.copyto(line, part.loadings @ curves[-1].risk, where=fresh)
            risks = partial(part._crude if crude else part._modelled, estimator)
            for found, population in zip(lines, self.populations, strict=True):
                one = mixture(risks, arms, population).solved(data.sampling)
                found.append(_complement(one) if part.complement else one)
        solved = replace(
            Solved.join([*chain(*lines)]), converged=converged, sequential=self.periods[-1] > 0
        )
        if variance is None:
            return replace(solved, curves=None)
        if crude:
            return replace(solved, truncated=np.zeros(len(data.y), dtype=bool))
        return replace(
            solved,
            predicted=predicted if kind.targets else None,
            truncated=self.truncated(nuisances, weights) if kind.uses_g else None,
        )

    def arm_class(self, piece: Piece) -> Callable[..., Arm]:
        return Arm

    def target(
        self, estimator: Estimator, nuisances: BoundedFits, piece: Piece, weights: Weights
    ) -> tuple[list[Curve], list[list[Floats]], bool]:
        """Target every period's risk in each subgroup, which also targets everyone's.

        All of the piece's lines move together. It also returns each subgroup's epsilons by round,
        and whether they converged.
        """
        initial = np.array([self.initial(nuisances, line).hazards for line in piece.lines])
        weighted, aimed = estimator.options.fluctuation != "covariate", np.eye(len(weights.h))
        members, epsilons, converged = piece.followers(nuisances.data), [], True
        hazards = np.empty(initial.shape)
        for people in [group > 0 for group in self.groups] or [slice(None)]:
            nodes = [Node(*(flags[:, people] for flags in node)) for node in self.nodes]
            curve = Curve([*np.concatenate(initial[..., people], axis=-1)], self.any_cause)
            h = weights.h[:, people]
            curve, rounds, done = target(curve, nodes, h, members[people], aimed, weighted)
            hazards[..., people] = np.split(np.array(curve.hazards), len(initial), axis=-1)
            epsilons.append(rounds)
            converged &= done
        return [Curve(list(one), self.any_cause) for one in hazards], epsilons, converged

    def _modelled(self, estimator: Estimator, arm: Arm) -> Risk:
        kind = estimator.kind
        if not arm.curves:
            return (arm.ipcw_ht if kind.mean is iptw_ht else arm.ipcw)(self.any_cause)
        return arm.tmle() if kind.targets else arm.aipcw() if kind.uses_g else arm.gcomp()

    def _crude(self, estimator: Estimator, arm: Arm) -> Risk:
        curve = KaplanMeier(self.counted.lives, arm.members, arm.nuisances.data.sampling)
        ends, calibrated = self.times, arm.variance == "calibrated"
        values, errors = curve.by(ends, self.restricted, calibrated and bool(self.roles(estimator)))
        weights = None
        if calibrated and estimator.kind.uses_g:
            weights = curve.on_outcomes(np.r_[ends, ends[-1:]][: len(values)]) * arm.tilt
        return Risk(values, 0.0, ErrorTerms(errors * arm.tilt, weights))


def _complement(risks: Solved) -> Solved:
    return replace(risks, values=1 - risks.values, curves=-np.asarray(risks.curves))
