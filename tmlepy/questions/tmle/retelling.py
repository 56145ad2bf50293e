"""The explanation of an effect in another population."""

from collections.abc import Iterator, Sequence

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.intervention import ArmWeighting, Intervention
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.variance import predicted
from tmlepy.questions.tmle.transport import Carried
from tmlepy.results.explanation import Columns, ExplainedStep, Shown, step
from tmlepy.results.retold_stages import Behind, Stages
from tmlepy.results.watching import Told


class InOtherRows(Stages):
    """The stages hold the other population's rows below the study's."""

    def behind(self, mean: MeanOutcome) -> Behind:
        carried = mean.weighting
        assert isinstance(carried, Carried)
        arm = ArmWeighting(Intervention.static(carried.arm), carried.nuisances)
        own = self.of_arms(arm, MeanOutcome(mean.stages, mean.sampling))
        return own._replace(
            g=[*own.g, r"r(W) = \frac{p(W \mid \text{population})}{p(W \mid \text{study})}"],
            h=[r"H(a, W) = \frac{r(W)}{g(a \mid W)}"],
            words=[
                *own.words,
                "It is also large where they are more common in the population than in the study: "
                "r comes from the odds of belonging to it, and is capped by any truncation.",
            ],
            factors=[{**own.factors[0], "r": carried.ratio}],
        )

    def h(self, one: Told) -> Floats:
        return one.h * (len(self.data.y) / len(one.fitted.y))

    def averaging(self) -> Iterator[ExplainedStep]:
        rows, each = len(self.data.y), {k: one.estimate for k, one in self.means.items()}
        columns = {(name, "Q*"): predicted(one)[rows:] for name, one in each.items()}
        weights = next(iter(each.values())).mean.sampling.weights[rows:]
        others = np.arange(len(weights))[: None if self.all_rows else 3]
        shown = Shown(others, others.tolist(), [f"population, position {k}" for k in others])
        words = [
            f"The average is over the m = {len(weights):,} rows of the other population, with any "
            "weights w of their own, and in the outcome's own unit.",
            f"It is {self.for_means()}.",
        ]
        formula = r"\hat\psi = \frac{1}{m} \sum_j w_j \, \bar Q^*(a, W_j)"
        table = shown.table({("", "w"): weights, **columns})
        yield step("Average the predictions", [formula], words, table)

    def curve(self) -> tuple[Sequence[str], str, Columns]:
        rows, each = len(self.data.y), {k: one.estimate.fitted[0] for k, one in self.means.items()}
        parts = {(k, "residual"): one.residual * rows / len(one.y) for k, one in each.items()}
        words = "The study's rows bring only their weighted residuals."
        return [r"D(\psi) = I(A = a,\ Y \text{ observed}) \, H \, (Y - \bar Q^*)"], words, parts

    def spread(self) -> tuple[str, str]:
        return "", "Its spread, with that of the predictions in the other population added,"
