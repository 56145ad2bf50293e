"""The explanation of a sequential regression."""

from collections.abc import Container, Iterator, Sequence

import numpy as np
import pandas as pd

from tmlepy.core.stage import MeanOutcome
from tmlepy.inputs.columns import label
from tmlepy.questions.longitudinal.estimand import Regimes, WorkingRegimes
from tmlepy.questions.longitudinal.mechanism import ASSIGNMENT, DROPOUT
from tmlepy.questions.longitudinal.weights import CumulativeWeights
from tmlepy.results.explanation import Columns, ExplainedStep, step, tabled
from tmlepy.results.retold_models import Projecting
from tmlepy.results.retold_stages import DOSES, Behind, Stages
from tmlepy.results.watching import Seen


class Sequential(Stages):
    @property
    def regimes(self) -> Regimes:
        assert isinstance(self.analysis.estimand, Regimes)
        return self.analysis.estimand

    def wanted(self) -> Container[int]:
        """With survivors, the risks of death follow the means."""
        return {*self.numbers, *(len(self.regimes.courses) + k for k in self.numbers)}

    def chosen(self, seen: Sequence[Seen | None]) -> dict[str, Seen | None]:
        if not self.regimes.survivors:
            return super().chosen(seen)
        return {
            f"{self.mean_name(number)}, {what}": seen[first + number]
            for number in self.numbers
            for first, what in ((0, "everyone"), (len(self.regimes.courses), "death"))
        }

    def notation(self) -> str:
        return (
            "A[t] is the treatment in the period t, and past[t] is all that was known before it. "
            "Y(d) is the outcome that a person would have under the regime d, if never censored."
        )

    def behind(self, mean: MeanOutcome) -> Behind:
        weights = mean.weighting
        assert isinstance(weights, CumulativeWeights)
        fits, times, doses = weights.nuisances.fits, self.labels.periods, bool(self.labels.doses)
        assert times is not None
        factors, lines, stages = [], [], []
        for place, number in enumerate(weights.span[: len(mean.stages)]):
            one = weights.panel.steps[number]
            chances = {
                heading: fits[role].values[weights.number % len(fits[role].values), number]
                for heading, role in (("g", ASSIGNMENT), ("pi", DROPOUT))
                if role in fits
            }
            if weights.regime.chances[one.period] is None:
                chances["g"] = np.ones(one.size)
            if doses:
                chances = {"r": 1 / chances.pop("g"), **chances}
            factors.append({heading: line[: one.size] for heading, line in chances.items()})
            factors[-1]["followed"] = weights.followed[place]
            arms = self.labels.period_arms[one.period]
            lines.append(DOSES if doses else arms.labels if arms else ())
            stages.append(f"{'time' if one.treats else 'after'} {label(times[one.period])}")
        lost, shares = DROPOUT in fits, bool(np.ndim(mean.share))
        g = r"g_t = P(A_t \mid \text{past}_t)"
        h = rf"\frac{{\text{{followed}}_t}}{{\prod_{{u \le t}} g_u{r' \, \pi_u' * lost}}}"
        if doses:
            g = r"r_t = \frac{g_d(A_t \mid \text{past}_t)}{g(A_t \mid \text{past}_t)}"
            h = r"\text{followed}_t \prod_{u \le t} r_u" + r" / \pi_u" * lost
        return Behind(
            [r"\bar Q_t = E[Y \mid A_t \text{ set by } d,\ \text{past}_t]"],
            [g, r"\pi_t = P(\text{not censored at } t \mid \text{all before})" * lost],
            [rf"H_t = {r's \, ' * shares}{h}"],
            [
                "followed is the chance that the regime would have given a person's treatments so "
                "far, and is 0 once they are censored."
                if not doses
                else "followed is 1 until a person is censored.",
                "s is each row's weight in the population." * shares,
                "H builds up over the periods, and is capped by any truncation.",
            ],
            factors,
            lines,
            stages,
        )

    def averaging(self) -> Iterator[ExplainedStep]:
        yield from super().averaging()
        if self.regimes.survivors:
            both = np.reshape([one.estimate.value for one in self.means.values()], (-1, 2))
            lines = np.c_[both, self.answer.means.values[self.numbers]]
            names = [*map(self.mean_name, self.numbers)]
            formula = (
                r"\hat\psi = \text{low} + \frac{\text{everyone} - \text{low}}{1 - \text{death}}"
            )
            words = f"In the mean of everyone, the dead count as {self.regimes.bounds[0]:.6g}, low."
            rows = tabled(pd.DataFrame(lines, names, ["everyone", "death", "survivors"]))
            yield step("Keep the survivors", [formula], [words], rows)


class SequentialModel(Sequential, Projecting):
    """The tables follow the regimes that were targeted last."""

    def wanted(self) -> Container[int]:
        total = sum(len(one.regimes) for one in self.regimes.courses)
        return range(total - len(self.regimes.courses[-1].regimes), total)

    def mean_names(self) -> Sequence[str]:
        return [self.regimes.regimes[number].name for number in self.regimes.courses[-1].regimes]

    def behind(self, mean: MeanOutcome) -> Behind:
        return self.projected(super().behind(mean))

    @property
    def _hazard(self) -> bool:
        assert isinstance(self.regimes, WorkingRegimes)
        return any(cells.follow for cells in self.regimes.projection.cells)

    def estimand(self) -> Sequence[str]:
        what = r"\text{hazard}_k(a \mid V)" if self._hazard else r"E[Y(a) \mid V]"
        return [super().estimand()[0].replace(r"E[Y(a) \mid V]", what)]

    def notation(self) -> str:
        return (
            f"{super().notation()} The working model has the terms X, in the regime a, any "
            "modifiers V and any time k. The tables follow the last time."
        )

    def equation(self) -> str:
        left = r"\bar Q^*_k - m"
        if self._hazard:
            left = r"\bar Q^*_k - \bar Q^*_{k-1} - (1 - \bar Q^*_{k-1}) \, m"
        return rf"U = \sum_{{a, k}} h \, X \, ({left})"

    def curve(self) -> tuple[Sequence[str], str, Columns]:
        formulas, words, parts = super().curve()
        later = (
            " A risk also enters the next period's hazard, so its X in the sum is less that "
            "period's X (1 - m)."
        )
        return formulas, f"{words} The sum is also over the times.{later * self._hazard}", parts
