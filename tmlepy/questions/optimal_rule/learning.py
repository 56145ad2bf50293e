"""Learn a rule for each decision, from the last to the first, and keep rows back to judge them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints, take_rows
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.nuisance import Fits
from tmlepy.core.scores import splits
from tmlepy.questions.optimal_rule.rule import Decision, Goal, Rules

# For a decision, if these chances are followed after it: the arms' scores, and their propensities.
# They cover the rows that come to the decision, which are the first.
type Scorer = Callable[[int, Sequence[Floats]], tuple[Floats, Floats]]


class Learned(NamedTuple):
    """The `rules` from all rows, and each decision's `chances` by rules that never saw a row.

    Only the `judged` rows have those. `slack` is what an estimated threshold adds to the curve.
    """

    rules: Rules
    chances: list[Floats]
    judged: Floats
    slack: Floats
    sequential: bool

    @property
    def source(self) -> str:
        """What a fold's rule was learned from."""
        return "the folds before it" if self.sequential else "the other folds"

    def take(self, rows: Ints) -> Learned:
        return self._replace(slack=self.slack[rows])


class Learning(NamedTuple):
    decisions: Sequence[Decision]
    goal: Goal
    sequential: bool

    def bounded(self, analysis: Analysis, fits: Fits) -> BoundedFits:
        """Every model, under the last estimator's truncation."""
        *_, estimator = analysis.estimators.values()
        return analysis.completed(BoundedFits(analysis.data, fits, estimator.options.truncation))

    def run(self, analysis: Analysis, scorer: Scorer) -> Learned:
        weights, goal, last = analysis.data.sampling.weights, self.goal, len(self.decisions) - 1
        final, rows = scorer(last, []), np.arange(len(weights))

        def backward(train: Flags, own: Flags) -> tuple[Rules, list[Floats]]:
            """The rules, and all rows' chances. A budget is met in the `own` rows."""
            rules, later = Rules(), list[Floats]()
            for number, decision in reversed([*enumerate(self.decisions)]):
                scores, g = final if number == last else scorer(number, later)
                x, size = decision.model.features.x, scores.shape[1]
                rule = decision.learn(scores, g, np.flatnonzero(train[:size]), analysis, goal)
                rule = rule.within(goal.budget, take_rows(x, rows[own]), weights[own])
                rules.insert(0, replace(rule, weights=weights[:size]))
                later.insert(0, rule.chances(x))
            return rules, later

        chances, judged, slack = list[Floats](), np.zeros(len(rows)), np.zeros(len(rows))
        for train, own in splits(analysis, self.sequential):
            (rule, *_), found = backward(train, own)
            chances = [
                np.where(own, new, old) for new, old in zip(found, chances or found, strict=True)
            ]
            treated = 1 - found[0][rule.decision.base]
            slack[own] = goal.sign * rule.cut.threshold * ((goal.budget or 0) - treated[own])
            judged[own] = 1
        everyone = rows >= 0
        return Learned(backward(everyone, everyone)[0], chances, judged, slack, self.sequential)
