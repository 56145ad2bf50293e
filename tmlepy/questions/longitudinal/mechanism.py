"""Fit the chances of each period's treatment and of staying, step by step or pooled."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.fitting import Fitter
from tmlepy.core.nuisance import CENSORING, TREATMENT, Learned, Nuisance, NuisanceFit
from tmlepy.inference.calibration import Dependence
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.newton import GLMSolution
from tmlepy.questions.longitudinal.designs import PeriodModel, Stepwise
from tmlepy.questions.longitudinal.panel import Panel, Regime, Step
from tmlepy.record import record

# With fewer of the rarer outcome, a learner has nothing to go on.
FEWEST_TO_LEARN = 5


@record
class Mechanisms:
    """Fits them up to the `last` period. With `strata`, each regime's followers are apart."""

    panel: Panel
    fitter: Fitter
    last: int
    strata: Sequence[Regime] = ()

    def fit(self, kind: str, model: Stepwise) -> Mechanism:
        """The chances of the treatment received, or of the censoring, at every step."""
        strata: Sequence[Regime | None] = self.strata or [None]
        values = np.ones((len(strata), len(self.panel.steps), len(self.panel.x)))
        # A pooled model learns from the later periods too.
        steps = self.panel.steps[: None if model.pooled else self.panel.treating[self.last] + 1]
        parts = [
            self._fill(lines, kind, model, dict(self._rows(kind, steps, regime)))
            for lines, regime in zip(values, strata, strict=True)
        ]
        risks = [table for part in parts[0] for table in part.fit.risks]
        periods = [model.periods[step.period] for step in self.panel.steps]
        given = [number for number, one in enumerate(periods) if one.known is not None]
        return Mechanism(values, risks=risks, known=not any(parts), parts=parts, given=given)

    def _rows(
        self, kind: str, steps: Sequence[Step], regime: Regime | None
    ) -> Iterator[tuple[int, Ints]]:
        """The people to fit at each step at which they did not all do the same."""
        panel = self.panel
        following: Flags = np.ones(len(panel.x), dtype=bool)
        for number, step in enumerate(steps):
            rows = following[: step.size]
            if regime is not None and step.period >= regime.start:
                following = rows & (regime.agreement(step) > 0)
                if kind == CENSORING and not panel.lost_first:
                    rows = following
            if kind == TREATMENT:
                rows = rows & panel.free(step)
            done = self._done(kind, step)[rows]
            if len(done) and (done != done[0]).any():
                yield number, rows.nonzero()[0]

    def _done(self, kind: str, step: Step) -> Ints:
        """Staying is one more choice, between two arms."""
        if kind == CENSORING:
            return step.lost.astype(np.intp)
        return self.panel.arm[step.period, : step.size]

    def _fill(
        self, chances: Floats, kind: str, model: Stepwise, rows: Mapping[int, Ints]
    ) -> list[ChanceFit]:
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
            start = 0
            for number, people in part.rows.items():
                chances[number][people] = part.chance[start : (start := start + len(people))]
        return parts

    def _fit(self, kind: str, model: Stepwise, rows: Mapping[int, Ints]) -> ChanceFit:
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
        if learned.size and counts.min() < FEWEST_TO_LEARN:
            learned = Learned(GLM(), replace(features, x=features.x[:, :1]))
        person = np.concatenate([*rows.values()])
        fit = self.fitter.fit(Nuisance(line, classes=len(counts), person=person), learned)
        return ChanceFit(fit, rows, person, line)

    def _features(self, kind: str, model: PeriodModel, step: Step, people: Ints) -> Features:
        with_arm = kind == CENSORING and not (self.panel.lost_first and step.treats)
        features = model.observed(self.panel, step, with_arm)
        return features if len(people) == step.size else features.take(people)


# Roles of their own, since their values are not by arm. The reduced ones are chapter 26's.
KINDS = {"assignment": TREATMENT, "dropout": CENSORING}
ASSIGNMENT, DROPOUT = KINDS
REDUCED = {f"reduced {role}": kind for role, kind in KINDS.items()}


@record
class ChanceFit:
    """One fit. It has some people's `rows` at each step, and `line` is what they did there."""

    fit: NuisanceFit
    rows: Mapping[int, Ints]
    person: Ints
    line: Ints

    @cached_property
    def chance(self) -> Floats:
        return self.fit.values[self.line, np.arange(len(self.line))]

    @cached_property
    def _log_slope(self) -> Dependence:
        """The derivative of each row's log chance in the GLM's predictions."""
        own = self.line == np.arange(len(self.fit.values))[:, None]
        return self.fit.dependence((own / np.maximum(self.chance, 1e-300))[None])

    def dependence(self, by_log: Mapping[int, Floats]) -> Dependence:
        """From the (sums, people) derivatives in the log chance at some steps."""
        sums = len(next(iter(by_log.values())))
        lines = [
            by_log[number].take(people, axis=1)
            if number in by_log
            else np.zeros((sums, len(people)))
            for number, people in self.rows.items()
        ]
        glm, slope, *_ = self._log_slope
        return Dependence(glm, slope * np.concatenate(lines, axis=1)[:, None], person=self.person)


@record
class Mechanism(NuisanceFit):
    """Its values are (strata, steps, people), with a stratum for each regime or one for all."""

    parts: Sequence[Sequence[ChanceFit]] = ()
    # The steps whose chances the user gave.
    given: Sequence[int] = ()

    @property
    def root(self) -> GLMSolution | None:
        roots = [part.fit.root for parts in self.parts for part in parts]
        return next((root for root in roots if root is not None and not root.converged), None)

    @property
    def description(self) -> str:
        if self.risks or not self.parts[0]:
            return super().description
        last = self.parts[0][-1]
        return last.fit.description + (", pooled" if len(last.rows) > 1 else " in the last period")

    def dependences(self, stratum: int, by_log: Mapping[int, Floats]) -> Iterator[Dependence]:
        """From the (sums, people) derivatives in the log chance at some steps."""
        for part in self.parts[stratum]:
            if part.fit.glm is not None and not by_log.keys().isdisjoint(part.rows):
                yield part.dependence(by_log)
