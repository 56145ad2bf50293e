"""The explanation of a learned rule's value, which is that of any rule after one more step."""

from collections.abc import Iterator, Sequence

import numpy as np

from tmlepy.questions.longitudinal.retelling import Sequential
from tmlepy.questions.optimal_rule.estimand import learned_in
from tmlepy.results.explanation import Columns, ExplainedStep, step
from tmlepy.results.retold_stages import Stages


class OfRule(Stages):
    def body(self) -> Iterator[ExplainedStep]:
        learned, labels, columns = learned_in(self.analysis), self.labels, {}
        for number, chances in enumerate(learned.chances):
            arms = labels.period_arms[number] if labels.period_arms else labels.arms
            assert arms is not None
            for arm, line in zip(arms.labels, chances, strict=True):
                columns[arms.name, f"d({arm})"] = np.where(learned.judged, line, np.nan)
        formula = r"S(a) = \bar Q(a, W) + \frac{I(A = a)}{g(a \mid W)} \, (Y - \bar Q(a, W))"
        words = [
            "A row's score S(a) averages to the mean outcome under a, in any group defined by the "
            "covariates. The rule d is learned by comparing the arms' scores.",
            "The last decision comes first. An earlier one's score adds the weighted residuals of "
            "every later period, under the rules already learned." * (len(learned.chances) > 1),
            "With censoring, the score counts only the observed, and g holds their chance."
            * (not self.data.complete),
            "A rule would flatter itself in its own rows, so each fold follows the one from "
            f"{learned.source}. The population below is the {learned.judged.sum():,.0f} rows that "
            "have such a rule.",
        ]
        yield step("Learn the rule", [formula], words, self.shown.table(columns))
        yield from super().body()

    def curve(self) -> tuple[Sequence[str], str, Columns]:
        formulas, words, parts = super().curve()
        if 0 not in self.numbers or not (slack := learned_in(self.analysis).slack).any():
            return formulas, words, parts
        name = self.mean_name(0)
        budget = slack * self.means[name].estimate.mean.share
        words += " The rule's has a third, since the threshold that meets the budget is estimated."
        first = {key: line for key, line in parts.items() if key[0] == name}
        formulas = [formulas[0] + r" + \text{budget}"]
        return formulas, words, {**first, (name, "budget"): budget, **parts}


class OfRules(OfRule, Sequential):
    """For several decisions."""
