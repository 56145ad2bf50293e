"""The explanation of a conditional effect: scores, and their regression on the modifiers."""

from collections.abc import Iterator, Sequence

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.nuisance import TREATMENT
from tmlepy.core.scores import scores
from tmlepy.questions.cate.estimand import Projected
from tmlepy.questions.survival.estimand import Risks
from tmlepy.results.explanation import Columns, ExplainedStep, step
from tmlepy.results.retelling import Retelling
from tmlepy.results.retold_stages import PREDICTION


class OfScores(Retelling):
    follows = "aiptw"

    @property
    def projected(self) -> Projected:
        assert isinstance(self.analysis.estimand, Projected)
        return self.analysis.estimand

    def estimand(self) -> Sequence[str]:
        return [r"\tau(V) = E[Y(1) - Y(0) \mid V] \approx \beta^\top X(V)"]

    def notation(self) -> str:
        return (
            f"{super().notation()} Here 1 is the treated arm and 0 the other. V holds the "
            "modifiers, and X their terms."
        )

    def _arms(self) -> Iterator[tuple[int, Floats]]:
        """Each arm of the pair, with its initial predictions."""
        means = self.projected.means
        for number in self.projected.pair:
            if isinstance(means, Risks):
                arm, time = divmod(number, len(means.loadings))
                risk = means.loadings[time] @ means.initial(self.nuisances, arm).risk
                yield arm, 1 - risk if means.complement else risk
            else:
                yield number, self.nuisances.q[number]

    def body(self) -> Iterator[ExplainedStep]:
        projected, nuisances, table = self.projected, self.nuisances, self.shown.table
        arms, roles, name = dict(self._arms()), projected.means.g_roles, self.labels.arm
        timed, lost = isinstance(projected.means, Risks), not self.data.complete
        yield step(
            "Predict the outcome",
            [PREDICTION],
            [*self.models(False, roles), "Q follows from the hazards." * timed],
            table({(name(arm), "Q"): q for arm, q in arms.items()}),
        )
        g = nuisances.fits[TREATMENT].values if timed else nuisances.g
        yield step(
            "Model the treatment and what was observed",
            [r"g(a \mid W) = P(A = a" + r",\ Y \text{ observed}" * lost + r" \mid W)"],
            self.models(True, roles),
            table({(name(arm), "g"): g[arm] for arm in arms}),
        )
        each = scores(projected.means, nuisances, self.analysis)[projected.pair]
        columns, effect = dict[tuple[str, str], Floats](), each[0] - each[1]
        for (arm, q), own in zip(arms.items(), each, strict=True):
            columns |= {(name(arm), "Q"): q, (name(arm), "R"): own - q}
        received = r"I(A = a" + r",\ Y \text{ observed}" * lost + ")"
        residual = rf"R(a) = \frac{{{received}}}{{g(a \mid W)}} \, (Y - \bar Q(a, W))"
        yield step(
            "Give each row a score",
            [residual * (not timed), r"S = \bar Q(1, W) + R(1) - \bar Q(0, W) - R(0)"],
            [
                "R adds up the hazards' residuals, each times its clever covariate as in "
                "tp.survival." * timed,
                "One score is mostly noise. But if either Q or the weights are right, the scores "
                "average to the effect in any group defined by the covariates. They carry the "
                "correction themselves, so there is no epsilon.",
            ],
            table(columns | {("", "S"): effect}),
        )
        yield step(
            "Regress the scores on the modifiers",
            [rf"{self.average} X_i \, (S_i - \hat\beta^\top X_i) = 0"],
            [
                f"Least squares gives {self.for_parameters(self.found.natural.values)}.",
                "predict() comes from a super learner of the same scores, in place of this line.",
            ],
            table(
                {("", "S"): effect, **self.weights}
                | {("", "fitted"): np.dot(projected.design.x, self.answer.means.values)}
            ),
        )

    def contrast(self) -> Iterator[ExplainedStep]:
        return iter(())

    def curve(self) -> tuple[Sequence[str], str, Columns]:
        formula = (
            rf"D = M^{{-1}} X \, (S - \hat\beta^\top X), \qquad M = {self.average} X_i X_i^\top"
        )
        return [formula], "This is the sandwich of least squares.", {}
