"""Counterfactual risks over time, as an estimand."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.estimands import Estimand
from tmlepy.estimators.learning import TREATMENT, CrossFitting, Model
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits
from tmlepy.estimators.sample import Sample
from tmlepy.estimators.survival.curve import AnyCause, Curve
from tmlepy.estimators.survival.follow_up import COMPETING, DROPOUT, EVENT, HAZARD, FollowUp, Node
from tmlepy.estimators.survival.hazards import COX, learn_hazards
from tmlepy.estimators.survival.weights import Weights, inverse_weights
from tmlepy.inference.calibration import Support
from tmlepy.parallel import Resources
from tmlepy.record import record


@record
class Risks(Estimand):
    """Each arm's risk by the end of some `periods` and, if `restricted`, its share of time lost.

    They come for everyone and then for each of the `groups`. With `complement`, each is one less
    that: survival, and the share of time lived. That is no survival if events are `competing`, so
    then the same means for `any_cause` may follow in each population, as `event_free`.
    """

    self_contained = False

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
        weighting = TREATMENT, DROPOUT
        return {
            "unadjusted": (),
            "cox": tuple(COX)[: len(self.events)],
            "gcomp": self.events,
            "iptw": weighting,
            "iptw_ht": weighting,
        }.get(estimator.name, self.events + weighting)

    def followers(self, sample: Sample) -> list[Flags]:
        return [
            rows & (members > 0)
            for members in self.populations
            for _ in self.parts
            for rows in sample.assigned
            for _ in self.loadings
        ]

    def support(self, sample: Sample, followers: Flags) -> Support:
        ends = [*self.periods, *[self.periods[-1]] * self.restricted]
        by_end = np.array(
            [
                (one.counted.status == EVENT) & (one.counted.exit <= np.c_[ends])
                for one in self.parts
            ]
        )[:, None]
        rows = followers.reshape(-1, len(self.parts), sample.n_arms, *by_end.shape[2:])
        events = np.where(
            np.c_[[one.complement for one in self.parts]][..., None, None], ~by_end, by_end
        )
        return Support(followers.sum(axis=1), (rows & events).sum(axis=-1).ravel(), binary=True)

    def learn(
        self, sample: Sample, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        return learn_hazards(sample, self.follow_up, models, plan, resources)

    def weights(self, nuisances: Nuisances) -> list[Weights]:
        arms = range(nuisances.sample.n_arms)
        return [inverse_weights(nuisances, self.horizon, arm) for arm in arms]

    def truncated(self, weights: Sequence[Weights]) -> Flags:
        """The people whose weight under some arm was truncated while they were at risk."""
        at_risk = self.nodes[0].at_risk
        return np.any([(one.truncated & at_risk).any(axis=0) for one in weights], axis=0)

    def initial(self, nuisances: Nuisances, arm: int, roles: Sequence[str] = ()) -> Curve:
        hazards = [
            nuisances.fits[role].values[arm, : len(self.horizon.ends)]
            for role in roles or self.events
        ]
        if (clip := nuisances.clip) is not None:
            hazards = [np.where(one > 0, np.clip(one, clip, 1 - clip), 0) for one in hazards]
        return self.curve(hazards)
