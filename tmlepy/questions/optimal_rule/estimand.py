"""The value of learned rules, beside those of fixed ones and of current practice."""

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Self

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS, Estimator
from tmlepy.core.intervention import Intervention
from tmlepy.core.nuisance import Fits
from tmlepy.core.scores import scores
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.variance import Solved
from tmlepy.questions.longitudinal.estimand import Course, Regimes
from tmlepy.questions.longitudinal.mechanism import ASSIGNMENT
from tmlepy.questions.longitudinal.panel import Regime
from tmlepy.questions.optimal_rule.learning import Learned, Learning
from tmlepy.questions.tmle.estimand import Means
from tmlepy.record import record

# With this chance of the arm received, a person had no other.
CERTAIN = 0.99


@record
class Values(Means):
    """Its first intervention stands in for the rule until that is `learned`."""

    fluctuations = ("weighted", "covariate")
    self_contained, splits_rows = False, True

    learned: Learned | None = None

    def take(self, rows: Ints) -> Values:
        interventions = [one.take(rows) for one in self.interventions]
        return replace(
            self, interventions=interventions, learned=self.learned and self.learned.take(rows)
        )

    def settled(self, learning: Learning, analysis: Analysis, fits: Fits) -> Values:
        nuisances = learning.bounded(analysis, fits)
        arms = Means([*map(Intervention.static, range(analysis.data.n_arms))], [])
        found = scores(arms, nuisances, analysis), nuisances.g
        learned = learning.run(analysis, lambda *_: found)
        rules = Intervention.of(learned.chances[0]), *self.interventions[1:]
        return replace(
            self, interventions=[one.within(learned.judged) for one in rules], learned=learned
        )

    def solve(
        self,
        estimator: Estimator,
        means: Sequence[MeanOutcome],
        nuisances: BoundedFits,
        analysis: Analysis,
    ) -> Solved:
        solved = super().solve(estimator, means, nuisances, analysis)
        if solved.curves is not None and self.learned is not None:
            solved.curves[0] += self.learned.slack * means[0].share
        return solved


@record
class ValuesOverTime(Regimes):
    """Its first regime stands in for the rules until they are `learned`."""

    estimators = (*DEFAULT_ESTIMATORS, "sdr")
    splits_rows = True

    learned: Learned | None = field(default=None, kw_only=True)

    def regime(self, name: str, start: int, chances: Sequence[Floats | None]) -> Regime:
        """With these chances from the start on. Periods after the last decision have one arm."""
        lines = [*[None] * start, *chances]
        lines += [np.ones((1, 1))] * (len(self.panel.n_arms) - len(lines))
        return Regime(name, start, lines, self.panel, None)

    def asking(self, regimes: Sequence[Regime]) -> Self:
        courses = [Course([number], one.start, self.last) for number, one in enumerate(regimes)]
        return replace(self, regimes=regimes, courses=courses)

    def settled(self, learning: Learning, analysis: Analysis, fits: Fits) -> ValuesOverTime:
        nuisances, panel = learning.bounded(analysis, fits), self.panel

        def scorer(period: int, later: Sequence[Floats]) -> tuple[Floats, Floats]:
            arms, number = np.eye(panel.n_arms[period]), panel.span(period, period)[0]
            regimes = [
                self.regime(f"arm {k}", period, [one[:, None], *later])
                for k, one in enumerate(arms)
            ]
            size = panel.steps[number].size
            found = scores(self.asking(regimes), nuisances, analysis)[:, :size]
            # An arm that someone could not have had must not look best for them.
            received = arms[:, panel.arm[period, :size]] > 0
            barred = ~received & (nuisances.fits[ASSIGNMENT].values[0, number, :size] > CERTAIN)
            worse = (found * received).sum(axis=0) - learning.goal.sign * found.std()
            return np.where(barred, worse, found), np.ones(found.shape)

        learned = learning.run(analysis, scorer)
        regimes = self.regime(self.regimes[0].name, 0, learned.chances), *self.regimes[1:]
        return replace(self.asking(regimes), judged=learned.judged, learned=learned)


def learned_in(analysis: Analysis) -> Learned:
    estimand = analysis.estimand
    assert isinstance(estimand, Values | ValuesOverTime) and estimand.learned is not None
    return estimand.learned
