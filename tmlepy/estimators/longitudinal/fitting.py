"""Fit the chances of each period's treatment and of staying, step by step or pooled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.estimators.learning import (
    CENSORING,
    TREATMENT,
    CrossFitting,
    Learned,
    is_adaptive,
    learn,
)
from tmlepy.estimators.longitudinal.designs import PeriodModel, Stepwise
from tmlepy.estimators.longitudinal.mechanism import Mechanism, Part
from tmlepy.estimators.longitudinal.panel import Panel, Regime, Step
from tmlepy.estimators.sample import Sample
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.parallel import Resources
from tmlepy.record import record

# With fewer of the rarer outcome, a learner has nothing to go on.
FEWEST_TO_LEARN = 5


@record
class Fitting:
    """What every period's fit shares. With `strata`, each regime's followers are fitted apart."""

    panel: Panel
    sample: Sample
    plan: CrossFitting
    resources: Resources
    strata: Sequence[Regime] = ()

    @cached_property
    def fold(self) -> Ints:
        """Later periods have fewer people, but keep these folds."""
        return self.plan.fold(self.sample)

    def mechanism(self, kind: str, model: Stepwise) -> Mechanism:
        """The chances of the treatment received, or of the censoring, at every step."""
        strata: Sequence[Regime | None] = self.strata or [None]
        values = np.ones((len(strata), len(self.panel.steps), len(self.panel.x)))
        parts = [
            self._fill(lines, kind, model, dict(self._rows(kind, regime)))
            for lines, regime in zip(values, strata, strict=True)
        ]
        risks = [table for part in parts[0] for table in part.fit.risks]
        return Mechanism(values, risks=risks, known=not any(parts), parts=parts)

    def _rows(self, kind: str, regime: Regime | None) -> Iterator[tuple[int, Ints]]:
        """The people to fit at each step at which they did not all do the same."""
        panel = self.panel
        following: Flags = np.ones(len(panel.x), dtype=bool)
        for number, step in enumerate(panel.steps):
            rows = following[: step.size]
            if regime is not None and step.period >= regime.start:
                following = rows & (regime.agreement(panel, step) > 0)
                if kind == CENSORING and not panel.lost_first:
                    rows = following
            if kind == TREATMENT:
                certain = panel.settled[step.period, : step.size] | (step.lost & panel.lost_first)
                rows = rows & step.treats & ~certain
            done = self._done(kind, step)[rows]
            if len(done) and np.ptp(done):
                yield number, np.flatnonzero(rows)

    def _done(self, kind: str, step: Step) -> Ints:
        """Staying is one more choice, between two arms."""
        if kind == CENSORING:
            return step.lost.astype(np.intp)
        return self.panel.arm[step.period, : step.size]

    def _fill(
        self, chances: Floats, kind: str, model: Stepwise, rows: Mapping[int, Ints]
    ) -> list[Part]:
        """Write the (steps, people) chances of these rows, and return the fits behind them."""
        groups: dict[int, dict[int, Ints]] = {}
        for number, people in rows.items():
            step = self.panel.steps[number]
            known = model.periods[step.period].known
            if known is None:
                groups.setdefault(step.treats if model.pooled else number, {})[number] = people
            elif step.treats:  # A known chance of staying is that of the whole period.
                chances[number, people] = known[people]
        parts = [self._fit(kind, model, group) for group in groups.values()]
        for part in parts:
            chances[part.step, part.person] = part.chance
        return parts

    def _fit(self, kind: str, model: Stepwise, rows: Mapping[int, Ints]) -> Part:
        steps = [(self.panel.steps[number], people) for number, people in rows.items()]
        own = model.periods[steps[0][0].period]
        features, *later = (self._features(kind, own, *step) for step in steps)
        if later:
            x = np.concatenate([part.x.T for part in (features, *later)], axis=1).T
            features = replace(features, x=x)
        done = np.concatenate([self._done(kind, step)[people] for step, people in steps])
        # An arm that nobody had here has no chance, and no part in the fit.
        counts = np.bincount(done)
        line, counts = ((counts > 0).cumsum() - 1)[done], counts[counts > 0]

        assert own.learner is not None
        learned = Learned(own.learner, features)
        if is_adaptive(learned) and counts.min() < FEWEST_TO_LEARN:
            learned = Learned(GLM(), replace(features, x=features.x[:, :1]))
        person, everyone = np.concatenate([*rows.values()]), np.ones(len(line), dtype=bool)
        sampling = Sampling.of(self.sample.sampling.weights[person])
        sample = Sample(np.zeros(len(line)), everyone, line, len(counts), sampling, binary=True)
        fold = self.fold[person] if is_adaptive(learned) else None
        fits = learn(sample, {TREATMENT: learned}, self.plan, self.resources, fold=fold)
        step = np.repeat([*rows], [len(people) for people in rows.values()])
        return Part(fits[TREATMENT], step, person, line)

    def _features(self, kind: str, model: PeriodModel, step: Step, people: Ints) -> Features:
        with_arm = kind == CENSORING and not (self.panel.lost_first and step.treats)
        features = model.observed(self.panel, step, with_arm)
        return features if len(people) == step.size else features.take(people)
