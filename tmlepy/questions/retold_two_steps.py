"""The explanations of `tp.mediation` and `tp.iv`, whose means may have two stages."""

from collections.abc import Sequence

from tmlepy.arrays import Floats
from tmlepy.core.nuisance import CENSORING
from tmlepy.core.stage import MeanOutcome
from tmlepy.questions.two_steps import TwoWeightings
from tmlepy.results.retold_stages import Behind, Stages
from tmlepy.results.watching import Seen

# The places of mediation's means among the exposed, which come after three others.
EXPOSED = range(3, 5)


class TwoStages(Stages):
    def behind(self, mean: MeanOutcome) -> Behind:
        if not isinstance(weighting := mean.weighting, TwoWeightings):
            return super().behind(mean)._replace(stages=["stage 1"])
        outer, inner = weighting.outer, weighting.inner
        lost = r",\ Y \text{ observed}" * (CENSORING in inner.nuisances.fits)
        later: dict[str, Floats | float] = {"p": inner.nuisances.g[inner.intervention.arms]}
        formulas, words = [rf"p(a \mid Z, W) = P(A = a{lost} \mid Z, W)"], ""
        if inner.intervention.arms != outer.intervention.arms:
            later["P(A = b)"] = inner.nuisances.propensity[outer.intervention.arms]
        else:
            observed = inner.nuisances.observed[inner.intervention.arms] if lost else 1.0
            later = {"pi": observed}
            formulas = [r"\pi = P(Y \text{ observed} \mid A = a, Z, W)"]
            words = "Where b is a, the second ratio is just 1 / pi."
        return Behind(
            [
                r"\bar Q_2(a, Z, W) = E[Y \mid A = a, Z, W]",
                r"\bar Q_1(W) = E[\bar Q_2(a, Z, W) \mid A = b, W]",
            ],
            [r"g(b \mid W) = P(A = b \mid W)", *formulas],
            [
                r"H_1 = \frac{1}{g(b \mid W)}",
                rf"H_2 = H_1 \, \frac{{P(A = b \mid Z, W)}}{{P(A = a{lost} \mid Z, W)}}",
            ],
            ["Stage 2 rests on the rows with A = a, and stage 1 on those with A = b.", words],
            [{"g": outer.nuisances.g[outer.intervention.arms]}, later],
            [(), ()],
            ["stage 1", "stage 2"],
        )


class ThroughMediators(TwoStages):
    def default(self) -> str:
        return self.labels.featured[1]

    def mean_name(self, number: int) -> str:
        name = super().mean_name(number)
        return f"{name}, in the exposed" if number in EXPOSED else name

    def chosen(self, seen: Sequence[Seen | None]) -> dict[str, Seen | None]:
        """The exposed are targeted first, perhaps in several rounds."""
        last = seen[-len(self.answer.means.values) :]
        exposed, others = last[: len(EXPOSED)], last[len(EXPOSED) :]
        return super().chosen([*others[: EXPOSED.start], *exposed, *others[EXPOSED.start :]])

    def estimand(self) -> Sequence[str]:
        if self.numbers[0] >= EXPOSED.stop:
            return [r"\psi = E[Y(a, z)]"]
        exposed = self.numbers[0] in EXPOSED
        return [r"\psi = E[Y(a, Z) \mid A = b]" if exposed else r"\psi = E[Y(a, Z(b))]"]

    def notation(self) -> str:
        words = f"{super().notation()} Z stands for the mediators"
        if self.numbers[0] >= EXPOSED.stop:
            return f"{words}. Below, A is the treatment and the mediator together."
        if self.numbers[0] in EXPOSED:
            return f"{words}. Below, they are part of W."
        return f"{words}, and Z(b) for what they would be under the treatment b."


class ByInstrument(TwoStages):
    def mean_name(self, number: int) -> str:
        what = "outcome" if number < self.data.n_arms else "treatment"
        return f"{what}, {self.labels.means[number]}"

    def notation(self) -> str:
        return (
            "A is the instrument and W the covariates. Y is first the outcome and then the "
            "treatment taken, and Y(a) is what it would be under the instrument's level a."
            + " Being observed may depend on the treatment taken, Z. Here b is a."
            * (not self.data.complete)
        )
