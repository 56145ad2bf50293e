"""The results of `tp.optimal_rule`: the rule itself, and whose value the table gives."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.inputs.frame import Frame
from tmlepy.questions.longitudinal.results import LongitudinalResults
from tmlepy.questions.optimal_rule.estimand import learned_in
from tmlepy.questions.optimal_rule.learning import Learned
from tmlepy.questions.optimal_rule.retelling import OfRule, OfRules
from tmlepy.results.arms import PointResults
from tmlepy.results.page import Block
from tmlepy.results.prose import library_words
from tmlepy.results.results import Results


class RuleResults(Results):
    """A learned rule's value against other ways of treating, with the `rule` and `predict`."""

    @property
    def _learned(self) -> Learned:
        return learned_in(self._analysis)

    @property
    def rule(self) -> Any:
        """The rule learned from all rows. Print it, or give it as a regime to another fit."""
        rules = self._learned.rules
        return rules if rules[1:] else rules[0]

    def predict(self, new_data: Any, seed: int | None = None) -> pd.Series | pd.DataFrame:
        """The treatment that the rule gives each row, with any ties at a budget settled by lot.

        With several decisions there is a column for each, as far as the data have its covariates.
        """
        (first, *later), known = self._learned.rules, Frame.of(new_data).keys.keys()
        each = [first, *(rule for rule in later if known >= {*rule.columns})]
        found = [rule.predict(new_data, seed) for rule in each]
        return pd.concat(found, axis=1) if later else found[0]

    def _estimate_blocks(self) -> Iterator[Block]:
        yield "\n".join(line for rule in self._learned.rules for line in rule.lines())
        yield from super()._estimate_blocks()

    def _own_methods(self) -> Iterator[str]:
        learned, (decisions, goal, _) = self._learned, self._labels.predictor
        how = library_words(decisions[0].model.learner, (), self._labels.words.english)
        yield f"The benefit of treatment was learned from doubly robust scores by {how}"
        yield f"The rule was a decision tree of depth at most {goal.depth}" * bool(goal.depth)
        yield (
            f"Each fold was evaluated under a rule learned from {learned.source} (after Luedtke "
            "and van der Laan, 2016), so the estimates are of such rules and not of the best "
            f"possible one, and rest on {learned.judged.sum():,.0f} people"
        )

    def _first_notes(self) -> Iterator[str]:
        learned = self._learned
        for rule in learned.rules:
            yield from rule.lines()
        yield (
            "That rule was learned from all rows. mean[rule] is the value of rules learned in the "
            f"same way from fewer: each fold follows the one from {learned.source}. It is not the "
            "value of the best possible rule. Every mean is over the same "
            f"{learned.judged.sum():,.0f} rows."
        )


class PointRuleResults(RuleResults, PointResults):
    """For one decision."""

    _retelling = OfRule

    @property
    def predictions(self) -> pd.DataFrame:
        """As for `tp.tmle`, with each judged row's chance of each arm under its ``rule``."""
        chances = np.where(self._learned.judged, self._learned.chances[0], np.nan)
        lines = {f"rule{self._labels.suffix(arm)}": one for arm, one in enumerate(chances)}
        return pd.concat([super().predictions, self._alignment.frame(lines)], axis=1)


class RulesOverTimeResults(RuleResults, LongitudinalResults):
    """For several decisions."""

    _retelling = OfRules
