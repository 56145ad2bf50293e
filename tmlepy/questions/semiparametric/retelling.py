"""The explanation of a slope's TMLE."""

from collections.abc import Iterator, Sequence

import numpy as np

from tmlepy.core.nuisance import CENSORING, OUTCOME
from tmlepy.questions.semiparametric.estimand import ALL_ROLES, EXPOSURE, Slope, Steps
from tmlepy.questions.semiparametric.targeting import HIGHEST_RISK, Exposure, move
from tmlepy.results.explanation import Columns, ExplainedStep, step
from tmlepy.results.retelling import Retelling
from tmlepy.results.retold_stages import OBSERVED


class OfSlope(Retelling):
    @property
    def exposure(self) -> Exposure:
        assert isinstance(self.analysis.estimand, Slope)
        return self.analysis.estimand.exposure

    @property
    def link(self) -> str:
        return r"\log " * self.exposure.log

    def estimand(self) -> Sequence[str]:
        return [rf"{self.link}E[Y \mid A, W] = A \, \beta^\top V + r(W)"]

    def notation(self) -> str:
        origin = self.exposure.origin
        return (
            f"A is the exposure{f' less {origin:.6g}' * bool(origin)}, W the covariates and Y the "
            "outcome. V holds a 1 for the exposure's own term, and any modifiers. r may be any "
            "function."
        )

    def body(self) -> Iterator[ExplainedStep]:
        exposure, data, fits, link = self.exposure, self.data, self.nuisances.fits, self.link
        steps, table = Steps(exposure, self.nuisances, ALL_ROLES), self.shown.table
        initial, g, lost = steps.initial, fits[EXPOSURE].values[0], CENSORING in fits
        epsilon, q = steps.fit.beta - initial.beta, initial.q(exposure)
        fit, clever, weights = move(exposure, initial, g, epsilon, data.binary)
        y = np.where(data.observed, data.y, np.nan)
        yield step(
            "Predict the outcome",
            [rf"{link}\bar Q(A, W) = A \, \beta_0^\top V + r_0(W)"],
            [
                *self.models(of_g=False),
                "Its prediction at A = 0 is put in the model's form by a regression of Y on A V, "
                f"V and that prediction. The initial beta is {self.for_parameters(initial.beta)}.",
            ],
            table({"A": exposure.a, "at A = 0": fits[OUTCOME].values[0], "r": initial.r, "Q": q}),
        )
        observed = {"pi": self.nuisances.g[0]} if lost else {}
        yield step(
            "Model the exposure and what was observed",
            [r"g(W) = E[A \mid W]", OBSERVED.replace("(a, W)", "").replace(" = a", "") * lost],
            self.models(of_g=True),
            table({"A": exposure.a, "g": g - exposure.origin, **observed}),
        )
        h = {
            ("H", name): line
            for name, line in zip(self.labels.parameters.names, clever, strict=True)
        }
        formulas, words = self._clever()
        yield step("Build the clever covariate", formulas, words, table(h | {("", "u"): weights}))
        yield step(
            "Fit epsilon",
            [rf"{link}E[Y \mid A, W] = {link}\bar Q(A, W) + \epsilon^\top H"],
            [
                f"This {'Poisson' if exposure.log else 'linear'} regression has Q as its offset "
                f"and the weights u{' / pi' * lost}.",
                "H or u rests on the updated beta, so it is repeated until that rests."
                * exposure.log,
                f"Epsilon is {self.for_parameters(epsilon)}.",
            ],
            table({("", "Y"): y, ("", "Q"): q, **self.weights, **h}),
        )
        yield step(
            "Update the fit",
            [
                rf"{link}\bar Q^* = {link}\bar Q + \epsilon^\top H",
                r"\hat\beta = \beta_0 + \epsilon",
            ],
            [
                f"The update keeps the model's form. Beta is now {self.for_parameters(fit.beta)}.",
                "The ratio is its exponential." * exposure.log,
                f"So {self.name} is {self.found.natural.values[self.place]:.4g}.",
            ],
            table({"Q": q, "Q*": fit.q(exposure)}),
        )

    def _clever(self) -> tuple[list[str], list[str]]:
        exposure = self.exposure
        words = ["H is the part of the exposure that the covariates do not predict, times V."]
        if not (exposure.log and exposure.binary):
            u = r"\exp(-A \, \hat\beta^\top V)" if exposure.log else "1"
            return [rf"H = V \, (A - g(W)), \qquad u = {u}"], words
        u = rf"\frac{{1}}{{1 - \min(\bar Q(a, W), {HIGHEST_RISK})}}" if self.data.binary else "1"
        odds = r"g \, u(1) \exp(\hat\beta^\top V)"
        centre = rf"c(W) = \frac{{{odds}}}{{{odds} + (1 - g) \, u(0)}}"
        words.append("On the ratio's scale, that prediction c leans toward the higher mean.")
        return [rf"H = V \, (A - c(W)), \qquad u(a) = {u}", centre], words

    def curve(self) -> tuple[Sequence[str], str, Columns]:
        log, u = self.exposure.log, "u" + r" / \pi" * (CENSORING in self.nuisances.fits)
        formulas = [
            rf"D(\beta) = M^{{-1}} H \, (Y - \bar Q^*) \, {u}",
            rf"M = {self.average} H \, V^\top A{r' \, Y' * log} \, {u}",
        ]
        words = "Only the rows with an outcome count. " * (not self.data.complete)
        return formulas, (words + "A ratio's curve is that times the ratio." * log).strip(), {}
