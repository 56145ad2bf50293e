"""The means under some regimes, or a working model for them, as an estimand."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints, final
from tmlepy.core import steps
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import OF_LIKELIHOOD, Estimator
from tmlepy.core.data import Data
from tmlepy.core.estimand import Estimand
from tmlepy.core.fitting import CrossFitting, Fitter
from tmlepy.core.nuisance import OUTCOME, Fits, Model
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.support import Gap
from tmlepy.core.variance import Solved, average, predicted
from tmlepy.core.working_model import Projection
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError
from tmlepy.inference.calibration import EventCounts
from tmlepy.parallel import Resources
from tmlepy.questions.longitudinal.designs import Stepwise
from tmlepy.questions.longitudinal.doses import DoseRegime, RatioMechanism
from tmlepy.questions.longitudinal.likelihood import Likelihood
from tmlepy.questions.longitudinal.mechanism import ASSIGNMENT, KINDS, REDUCED, Mechanisms
from tmlepy.questions.longitudinal.panel import Panel, Regime
from tmlepy.questions.longitudinal.regressions import Regressions
from tmlepy.questions.longitudinal.support import regime_gaps
from tmlepy.questions.longitudinal.weights import CumulativeWeights
from tmlepy.record import record


class Course(NamedTuple):
    """Some regimes, by number, from one period's treatment to another's outcome."""

    regimes: Sequence[int]
    start: int
    end: int


@record
class Regimes(Estimand):
    """The mean of each course. `bounds` are the outcome's; `stratified` fits among followers.

    With `survivors`, it is the mean in those who would be alive. It may be over only the `judged`.
    """

    estimators = (*Estimand.estimators, "sdr", *OF_LIKELIHOOD)
    fluctuations = ("weighted",)
    g_roles = tuple(KINDS)
    refits = True

    panel: Panel
    regimes: Sequence[Regime]
    courses: Sequence[Course]
    bounds: tuple[float, float]
    stratified: bool = False
    survivors: bool = False
    judged: Floats | None = None
    reduced: bool = False

    def take(self, rows: Ints) -> Self:
        panel = self.panel.take(rows)
        regimes = [regime.take(rows, panel) for regime in self.regimes]
        judged = None if self.judged is None else self.judged[rows]
        return replace(self, panel=panel, regimes=regimes, judged=judged)

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        kind = estimator.kind
        roles = self.q_roles * kind.uses_q + self.g_roles * self._weighs(estimator)
        return roles + tuple(REDUCED) * (kind.uses_q and self.reduced)

    def check(self, estimator: Estimator, data: Data) -> None:
        super().check(estimator, data)
        for regime in self.regimes if estimator.name in OF_LIKELIHOOD else ():
            if regime.plan is None or isinstance(regime, DoseRegime):
                raise TmlepyError(
                    f"{estimator.name!r} is for regimes that set an arm for certain, and "
                    f"{regime.name!r} leaves it to chance or changes what was received. Use 'tmle'."
                )

    def _weighs(self, estimator: Estimator) -> bool:
        """Even g-computation needs g for multiplied odds, and to make up for a reduced history."""
        kind = estimator.kind
        odds = any(one.odds for one in self.regimes)
        return kind.uses_g or odds or (kind.uses_q and self.reduced)

    @property
    def last(self) -> int:
        """The last period that anything is asked about."""
        return max(course.end for course in self.courses)

    @property
    def earliest(self) -> list[int]:
        """The number of each named regime, as begun in the first of its starts."""
        first = self.regimes[0].start
        return [number for number, regime in enumerate(self.regimes) if regime.start == first]

    def span(self, course: Course) -> range:
        return self.panel.span(course.start, course.end)

    def followers(self, data: Data) -> list[Flags]:
        return [self._followed(course)[0] for course in self.courses]

    def _followed(self, course: Course) -> Flags:
        return np.array([self.regimes[r].completed(self.span(course)) > 0 for r in course.regimes])

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        return [own for (own,) in self._gaps(analysis.data.sampling)]

    def _gaps(self, sampling: Sampling) -> list[list[list[Gap]]]:
        found = regime_gaps(self.regimes, {course.end for course in self.courses}, sampling)
        return [[found[r, course.end] for r in course.regimes] for course in self.courses]

    def outcomes(self, data: Data) -> Floats:
        span = self.panel.steps[: self.panel.span(0, self.last).stop]
        lines = [np.where(one.lost | (one.died & self.survivors), np.nan, one.y) for one in span]
        y = final(lines, len(data.y))
        return steps.unscale(y[~np.isnan(y)], self.bounds)

    def event_counts(self, data: Data, followers: Flags) -> EventCounts:
        if not self.of_outcome:
            return super().event_counts(data, followers)
        outcomes = ([self.panel.steps[n].y for n in self.span(one)] for one in self.courses)
        events = np.array(
            [steps.unscale(final(own, len(data.y)), self.bounds) != 0 for own in outcomes]
        )
        return EventCounts(followers.sum(axis=1), (followers & events).sum(axis=1), data.binary)

    def learn(
        self, data: Data, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        """The outcome's regressions depend on the estimator, so each fits its own."""
        chosen = {
            role: one
            for role, one in models.items()
            if role != OUTCOME and isinstance(one, Stepwise)
        }
        strata = self.regimes if self.stratified else ()
        work = sum(one.size for one in chosen.values()) * len(self.panel.span(0, self.last))
        with Fitter.open(data, plan, resources, work * max(len(strata), 1)) as fitter:
            mechanisms = Mechanisms(self.panel, fitter, self.last, strata)
            doses = [one for one in self.regimes if isinstance(one, DoseRegime)]
            return {
                role: RatioMechanism.fit(fitter, doses, one, self.last, resources)
                if doses and role == ASSIGNMENT
                else mechanisms.fit((KINDS | REDUCED)[role], one)
                for role, one in chosen.items()
            }

    def weights(self, nuisances: BoundedFits) -> list[CumulativeWeights]:
        each = enumerate(self.regimes)
        return [CumulativeWeights.of(one, number, self.last, nuisances) for number, one in each]

    def truncated(self, nuisances: BoundedFits) -> Flags:
        return np.any([one.truncated() for one in self.weights(nuisances)], axis=0)

    def estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        weighted = any(map(self._weighs, estimators))
        weights = self.weights(nuisances if weighted else nuisances.view({}))
        model = analysis.models.get(OUTCOME, Stepwise(()))
        assert isinstance(model, Stepwise)

        def solve(fitter: Fitter, panel: Panel, bounds: tuple[float, float]) -> list[Solved]:
            fits = Regressions(panel, fitter, model, bounds, nuisances.clip, self.stratified)
            law = Likelihood(fits, self.last)

            def means(place: int) -> list[MeanOutcome]:
                course = self.courses[place]
                span = self.span(course)
                return [fits.mean(weights[r], span, self.judged) for r in course.regimes]

            asked = [law.asked(one, analysis.variance_of(one)) for one in estimators]
            # As in R's ltmle, IPTW's textbook curve takes the weights to average one.
            solved = self._solve(asked, means, analysis.data.sampling, weighted)
            return [*map(law.finished, estimators, solved, strict=True)]

        sequences = {(one.kind.targets, one.name == "sdr") for one in estimators if one.kind.uses_q}
        stages = sum(len(one.regimes) * len(self.span(one)) for one in self.courses)
        work = len(sequences) * stages * model.size
        with Fitter.open(analysis.data, analysis.plan, analysis.resources, work) as fitter:
            solved = solve(fitter, self.panel, self.bounds)
            if self.survivors:
                dead = solve(fitter, self.panel.of_deaths, (0, 1))
                solved = [*map(partial(_in_survivors, self.bounds[0]), solved, dead, strict=True)]
        if not analysis.variance:
            return solved
        truncated = np.any([one.truncated() for one in weights], axis=0)
        return [replace(one, truncated=truncated) for one in solved]

    def _solve(
        self,
        asked: Sequence[tuple[Estimator, str | None]],
        means: Callable[[int], Sequence[MeanOutcome]],
        sampling: Sampling,
        nominal: bool,
    ) -> list[Solved]:
        """One course at a time, so that only its regressions are in memory."""

        def solve(estimator: Estimator, variance: str | None, own: Sequence[MeanOutcome]) -> Solved:
            (estimate,) = estimator.together(own)
            solved = average([estimate], variance, nominal and variance == "ic")
            return replace(solved, predicted=predicted(estimate)) if estimate.fitted else solved

        by_course = [
            [solve(*one, own) for one in asked] for own in map(means, range(len(self.courses)))
        ]
        return [
            Solved.join(parts, np.array([p.predicted for p in parts if p.predicted is not None]))
            for parts in zip(*by_course, strict=True)
        ]


def _in_survivors(low: float, means: Solved, dead: Solved) -> Solved:
    """From means in which the dead have the outcome `low`, and the risks of death."""
    alive = np.maximum(1 - dead.values, 1e-6)
    excess, curves = (means.values - low) / alive, None
    if means.curves is not None and dead.curves is not None:
        curves = (means.curves + excess[:, None] * dead.curves) / alive[:, None]
    noise = [
        one._replace(variance=one.variance / share**2, per_unit=one.per_unit / share**2)
        for one, share in zip(means.noise, alive, strict=True)
    ]
    converged = means.converged and dead.converged
    return replace(means, values=low + excess, curves=curves, noise=noise, converged=converged)


@record
class WorkingRegimes(Regimes):
    """A working model's coefficients, with its cells for each course."""

    estimators = (*Estimand.estimators, *OF_LIKELIHOOD)
    of_outcome = False

    projection: Projection = field(kw_only=True)

    @property
    def _hazard(self) -> bool:
        return any(cells.follow for cells in self.projection.cells)

    def take(self, rows: Ints) -> Self:
        return replace(Regimes.take(self, rows), projection=self.projection.take(rows))

    def followers(self, data: Data) -> list[Flags]:
        """For each term, those who followed a regime in which it is not zero."""
        pairs = zip(self.projection.cells, self.courses, strict=True)
        lines = [
            ((one.x * one.h != 0) & self._followed(course)).any(axis=1) for one, course in pairs
        ]
        return list(np.any(lines, axis=0))

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        sampling = analysis.data.sampling
        return self.projection.gaps(self._gaps(sampling), self.outcomes(analysis.data), sampling)

    def check(self, estimator: Estimator, data: Data) -> None:
        super().check(estimator, data)
        if estimator.name == "aiptw" and self._hazard:
            raise TmlepyError(
                "A-IPTW has no working model for the hazard, as its risks may pass 1."
            )

    def _solve(
        self,
        asked: Sequence[tuple[Estimator, str | None]],
        means: Callable[[int], Sequence[MeanOutcome]],
        sampling: Sampling,
        nominal: bool,
    ) -> list[Solved]:
        return self.projection.estimate(asked, means, sampling, nominal and not self._hazard)
