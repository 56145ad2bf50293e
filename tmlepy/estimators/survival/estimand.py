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
from tmlepy.estimators.survival.curve import Curve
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
    that: survival, and the share of time lived.
    """

    self_contained = False

    follow_up: FollowUp
    periods: Sequence[int]
    competing: bool
    groups: Floats
    pairs: Sequence[tuple[int, int]]
    complement: bool = False
    restricted: bool = True

    @cached_property
    def horizon(self) -> FollowUp:
        """The follow-up until the last risk. Later periods serve only to fit the hazards."""
        return self.follow_up.until(self.periods[-1] + 1)

    @cached_property
    def loadings(self) -> Floats:
        lost = [self.horizon.restricted_mean(self.periods[-1])] * self.restricted
        return np.vstack([np.eye(self.periods[-1] + 1)[list(self.periods)], *lost])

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
            for rows in sample.assigned
            for _ in self.loadings
        ]

    def support(self, sample: Sample, followers: Flags) -> Support:
        ends = [*self.periods, *[self.periods[-1]] * self.restricted]
        by_end = (self.follow_up.status == EVENT) & (self.follow_up.exit <= np.c_[ends])
        people = followers.sum(axis=1)
        events = (followers.reshape(-1, *by_end.shape) & by_end).sum(axis=2).ravel()
        return Support(people, people - events if self.complement else events, binary=True)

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
        return Curve(hazards)
