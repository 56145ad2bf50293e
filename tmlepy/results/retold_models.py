"""The TMLE of a working model, retold."""

from collections.abc import Iterator, Sequence

from tmlepy.core.stage import MeanOutcome
from tmlepy.core.variance import predicted
from tmlepy.results.explanation import Columns, ExplainedStep, step
from tmlepy.results.retold_stages import Behind, Stages
from tmlepy.results.watching import Seen


class Projecting(Stages):
    """A working model's coefficients, from means that share their epsilons."""

    def mean_names(self) -> Sequence[str]:
        """Those of the last means to be targeted together."""
        return [*map(self.labels.arm, range(self.data.n_arms))]

    def chosen(self, seen: Sequence[Seen | None]) -> dict[str, Seen | None]:
        names = self.mean_names()
        return {names[k]: seen[k - len(names)] for k in self.some(len(names))}

    def estimand(self) -> Sequence[str]:
        return [r"E[Y(a) \mid V] \approx m(a, V) = \operatorname{link}^{-1}(\beta^\top X(a, V))"]

    def notation(self) -> str:
        return super().notation() + " X holds the working model's terms, and V any modifiers."

    def behind(self, mean: MeanOutcome) -> Behind:
        return self.projected(super().behind(mean))

    def projected(self, own: Behind) -> Behind:
        words = "h is the weight that the working model gives to each treatment, and multiplies H."
        h = own.h[0].replace(" = ", r" = h \, ", 1)
        return own._replace(h=[h, *own.h[1:]], words=[*own.words, words])

    def epsilons(self) -> tuple[str, str]:
        words = "All the means are stacked in one regression, with a coefficient e for each term."
        return r"\epsilon = e^\top X(a, V)", words

    def equation(self) -> str:
        return r"U = \sum_a h \, X(a, V) \, (\bar Q^*(a, W) - m(a, V))"

    def averaging(self) -> Iterator[ExplainedStep]:
        columns = {**self.weights}
        for name, (one, _, h) in self.means.items():
            columns |= {(name, "Q*"): predicted(one), (name, "h"): h}
        words = [
            "Every row's Q* under every treatment, back in the outcome's own unit, is regressed on "
            "the terms with the weights h. That solves this equation.",
            f"The coefficients are {self.for_parameters(self.found.natural.values)}.",
        ]
        formulas = [self.equation(), rf"{self.average} U_i = 0"]
        yield step("Fit the working model", formulas, words, self.shown.table(columns))

    def contrast(self) -> Iterator[ExplainedStep]:
        return iter(())

    def curve(self) -> tuple[Sequence[str], str, Columns]:
        over = r"a, \text{stages}" if len(self._told) > 1 else "a"
        formula = rf"D = M^{{-1}} \left(U + \sum_{{{over}}} X \, I \, H \, (Y - \bar Q^*)\right)"
        words = (
            "I is 1 in the rows behind epsilon. M is the derivative of the average U in the "
            "coefficients, with its sign changed."
        )
        return [formula], words, {}
