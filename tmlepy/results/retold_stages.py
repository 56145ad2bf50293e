"""The TMLE of any list of stages, retold. An estimand says only what lies behind its H."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, padded
from tmlepy.core import steps
from tmlepy.core.intervention import ArmWeighting, InOverlap
from tmlepy.core.nuisance import CENSORING, TREATMENT
from tmlepy.core.policy import RatioWeighting
from tmlepy.core.ratio import RATIO
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.variance import predicted
from tmlepy.results.explanation import Columns, ExplainedStep, for_each, step
from tmlepy.results.retelling import Retelling
from tmlepy.results.table import Table
from tmlepy.results.watching import Seen, Told, Watched, by_line

PREDICTION = r"\bar Q(a, W) = E[Y \mid A = a, W]"
OBSERVED = r"\pi(a, W) = P(Y \text{ observed} \mid A = a, W)"
# The lines of Q where a rule changes the dose.
DOSES = "received", "given"


class Behind(NamedTuple):
    """The formulas of a mean's Q, g and H, `words` on the last, and each stage's `factors` of H.

    `stages` and `lines` are their names, where there are several.
    """

    q: Sequence[str]
    g: Sequence[str]
    h: Sequence[str]
    words: Sequence[str]
    factors: Sequence[Columns]
    lines: Sequence[Sequence[str]] = ((),)
    stages: Sequence[str] = ("",)


class Stages(Retelling):
    """Means, whose weights come from arms or from the ratio of a dose's densities."""

    def wanted(self) -> Container[int] | None:
        return None

    @cached_property
    def watched(self) -> Watched:
        return Watched(self.estimator.name, self.estimator.options, wanted=self.wanted())

    def chosen(self, seen: Sequence[Seen | None]) -> dict[str, Seen | None]:
        """The means to show, by name. If g is targeted too, the last round's count."""
        last = seen[-len(self.answer.means.values) :]
        return {self.mean_name(number): last[number] for number in self.numbers}

    @cached_property
    def means(self) -> dict[str, Seen]:
        self.answer  # noqa: B018 (It runs the estimator.)
        return {name: one for name, one in self.chosen(self.watched.seen).items() if one}

    def for_means(self) -> str:
        return for_each((one.estimate.value for one in self.means.values()), self.means)

    def behind(self, mean: MeanOutcome) -> Behind:
        if isinstance(weighting := mean.weighting, ArmWeighting):
            return self.of_arms(weighting, mean)
        if isinstance(weighting, RatioWeighting):
            return of_doses(weighting, mean)
        lines = [[*map(str, range(len(one.rule)))] for one in mean.stages]
        stages = [f"stage {number}" for number in range(1, len(lines) + 1)]
        return Behind([], [], [], [], [{}] * len(lines), lines, stages)

    def of_arms(self, weighting: ArmWeighting, mean: MeanOutcome) -> Behind:
        one, nuisances, arms = weighting.intervention, weighting.nuisances, self.labels.arms
        lines, lost = arms.labels if arms else (), CENSORING in nuisances.fits
        factors = {**by_line("g", nuisances.g[one.arms], lines)}
        g = r"g(a \mid W) = P(A = a" + r",\ Y \text{ observed}" * lost + r" \mid W)"
        above, formulas = [], []
        words = ["H is large where rows like this one seldom had that arm."]
        if len(one.rule) > 1:
            stays = one.stay_as_observed is not None
            above.append(r"E[d(a) \mid W]" if stays else "d(a)")
            words.append(
                "d(a) is a row's chance of the arm a under the rule"
                + (", which here also rests on the arm that it received." if stays else ".")
            )
        if np.ndim(mean.share):
            above.append("r(W)")
            words.append("r(W) tilts the covariates' distribution to that of the population.")
            inside = r" I(W \text{ in the group})" * (one.population is not None)
            if isinstance(one, InOverlap):
                formulas = [rf"r(W) \propto \frac{{1}}{{\sum_a 1 / P(A = a \mid W)}}{inside}"]
            elif one.among is not None:
                formulas = [rf"r(W) \propto P(A = b \mid W){inside}"]
                factors["P(A = b)"] = nuisances.propensity[one.among]
                words.append(
                    f"The population has {self.labels.arm(one.among)}, called b. In that arm the "
                    "treatment's probability cancels, and needs no truncation."
                    + " The g shown has been targeted too, in turns with Q, as far as was needed."
                    * (not nuisances.fits[TREATMENT].known)
                )
            else:
                formulas = [rf"r(W) \propto{inside}"]
        h = rf"H(a, W) = \frac{{{r' \, '.join(above) or 1}}}{{g(a \mid W)}}"
        return Behind([PREDICTION], [g], [h, *formulas], words, [factors], [lines])

    @cached_property
    def _behind(self) -> list[Behind]:
        return [self.behind(one.estimate.mean) for one in self.means.values()]

    @cached_property
    def _told(self) -> dict[str, dict[str, Told]]:
        """By stage, from the last to the first as they are fitted, and by mean."""
        told: dict[str, dict[str, Told]] = {}
        for (name, seen), own in zip(self.means.items(), self._behind, strict=True):
            for place in reversed(self.some(len(fitted := seen.estimate.fitted))):
                one = Told(seen, fitted[place], own.factors[place], own.lines[place])
                told.setdefault(own.stages[place], {})[name] = one
        return told

    @property
    def _all(self) -> list[Told]:
        return [one for own in self._told.values() for one in own.values()]

    def table(self, columns: Callable[[Told], Columns], more: Columns | None = None) -> Table:
        return self.shown.over(
            {
                stage: {
                    (name, heading): line
                    for name, one in own.items()
                    for heading, line in columns(one).items()
                }
                | dict(more or {})
                for stage, own in self._told.items()
            }
        )

    def h(self, one: Told) -> Floats:
        return one.h

    def estimand(self) -> Sequence[str]:
        stages = [one.fitted.stage for one in self._all]
        ruled = any(len(one.rule) > 1 for one in stages) or self.labels.periods is not None
        given = r" \mid \text{the population}" * self._shares
        return [rf"\psi = E[Y({'d' if ruled else 'a'}){given}]"]

    def notation(self) -> str:
        if self.labels.arms is None and not self.labels.doses:
            return "Y is the outcome and W the covariates. There is no treatment, so ignore A."
        ruled = "Y(d)" in self.estimand()[0]
        return super().notation() + " A rule d gives each person their own a." * ruled

    @property
    def _shares(self) -> bool:
        return any(np.ptp(one.estimate.mean.share) for one in self.means.values())

    def body(self) -> Iterator[ExplainedStep]:
        if any(one.fitted.initial.bounds != (0, 1) for one in self._all):
            yield self._scaling()
        yield self._initial()
        yield step(
            "Model the treatment and what was observed",
            chain(*(one.g for one in self._behind)),
            self.models(of_g=True) or ["Nothing needs a model here, so g is 1."],
            self.table(lambda one: one.factors),
        )
        largest = max(float(one.received(self.h(one)).max()) for one in self._all)
        yield step(
            "Build the clever covariate",
            chain(*(one.h for one in self._behind)),
            [
                *chain(*(one.words for one in self._behind)),
                f"Among the observed outcomes H reaches {largest:.4g}.",
            ],
            self.table(lambda one: one.each("H", self.h(one))),
        )
        yield from self._targeting()
        yield from self.averaging()

    def _scaling(self) -> ExplainedStep:
        def columns(one: Told) -> Columns:
            low, high = bounds = one.fitted.initial.bounds
            y = self._observed(one, one.fitted.y)
            return {"Y": y, "low": low, "high": high, "Y'": steps.scale(y, bounds)}

        words = "Q is on this scale too, until it is averaged."
        if not self.estimator.submodel.linear:
            words = f"On [0, 1], a logistic update cannot leave the outcome's range. {words}"
        formula = r"Y' = \frac{Y - \text{low}}{\text{high} - \text{low}}"
        return step("Scale the outcome", [formula], [words], self.table(columns))

    def _observed(self, one: Told, values: Floats) -> Floats:
        return np.where(one.received(one.h) != 0, values, np.nan)

    @property
    def _y(self) -> str:
        """The outcome on the scale of the targeting."""
        return "Y" + "'" * any(one.fitted.initial.bounds != (0, 1) for one in self._all)

    def _initial(self) -> ExplainedStep:
        words = self.models(of_g=False)
        if not self.estimator.submodel.linear:
            least = min(one.fitted.initial.clipping for one in self._all)
            words.append(f"Q is kept at least {least:.2g} from 0 and 1.")
        if len(self._told) > 1:
            words.append(
                "The stages are fitted and targeted from the last to the first. Below, a stage's "
                "Y is the next stage's targeted prediction, or the outcome itself if none follows."
            )
        formulas = (one.replace("E[Y ", f"E[{self._y} ") for own in self._behind for one in own.q)
        rows = self.table(lambda one: one.each("Q", one.update.part.initial))
        return step("Predict the outcome", formulas, words, rows)

    def epsilons(self) -> tuple[str, str]:
        """How the means share their epsilons: a formula and a sentence."""
        if self.estimator.submodel.single:
            return "", "One epsilon serves both means, with opposite signs."
        return "", "Each mean has its own" + " in each stage" * (len(self._told) > 1) + "."

    def _targeting(self) -> Iterator[ExplainedStep]:
        submodel, y = self.estimator.submodel, self._y
        link = "" if submodel.linear else r"\operatorname{logit} "
        moved = rf"{link}\bar Q + \epsilon" + r" \, H" * (not submodel.weighted)
        shared, sharing = self.epsilons()
        words = [
            "Among the rows whose outcomes bear on a mean, this "
            f"{'linear' if submodel.linear else 'logistic'} regression has Q as its offset and H "
            f"as its {'weight' if submodel.weighted else 'only covariate'}. Epsilon is zero if the "
            "residuals, weighted by H, already cancel.",
            sharing,
        ]
        if len(self._told) == 1 and not shared:
            (own,) = self._told.values()
            words.append(f"Here it is {for_each((one.epsilon[0] for one in own.values()), own)}.")

        def fitted(one: Told) -> Columns:
            part = one.update.part
            lines = {y: part.y, "Q": one.received(part.initial), "H": one.received(self.h(one))}
            return {heading: self._observed(one, line) for heading, line in lines.items()}

        given = r"\text{past}" if len(self._told) > 1 else "A, W"
        formulas = [rf"{link}E[{y} \mid {given}] = {moved}", shared]
        yield step("Fit epsilon", formulas, words, self.table(fitted, self.weights))

        def updated(one: Told) -> Columns:
            return {
                **one.each("Q", one.update.part.initial),
                **({} if submodel.weighted else one.each("H", one.h)),
                "epsilon": one.epsilon,
                **one.each("Q*", one.update.targeted),
            }

        words = ["Every row moves, also one that had another treatment or has no outcome."]
        yield step(
            "Update the predictions", [rf"{link}\bar Q^* = {moved}"], words, self.table(updated)
        )

    def averaging(self) -> Iterator[ExplainedStep]:
        columns, lines, drifts = {**self.weights}, False, False
        for (name, seen), own in zip(self.means.items(), self._behind, strict=True):
            first, mean = seen.estimate.fitted[0], seen.estimate.mean
            each: dict[str, Floats | float] = {"Q*": first.expected}
            if first.stage.rule.shape[1] > 1 or first.stage.rule.max() < 1:
                lines, each = True, {**by_line("Q*", first.q, own.lines[0])}
                each |= by_line("d", np.broadcast_to(first.stage.rule, first.q.shape), own.lines[0])
            if any(one.drift is not None for one in mean.stages):
                drifts = True
                each["c"] = predicted(seen.estimate) - padded(first.expected, len(self.data.y))
            each |= {"s": mean.share} if self._shares else {}
            columns |= {(name, heading): line for heading, line in each.items()}
        q = (r"\sum_a d_i(a) \, \bar Q^*_i(a)" if lines else r"\bar Q^*_i") + " + c_i" * drifts
        q = rf"\left({q}\right)" if drifts else q
        words = [
            "Q* is back in the outcome's own unit." * (self._y != "Y"),
            "It is that of the first stage." * (len(self._told) > 1),
            "d is each row's chance of each treatment under the rule." * lines,
            "With multiplied odds, d also holds a term that takes out the error of the fitted g."
            * bool(self.labels.odds and self.labels.periods is None),
            "s is each row's weight in the population, with mean 1." * self._shares,
            "If g was fitted, s also holds a term that takes out its error."
            * self.labels.in_overlap,
            "The rule rests on the fitted g, and c takes that fit's error out." * drifts,
            f"That gives {self.for_means()}.",
        ]
        formula = rf"\hat\psi = {self.average}{' s_i' * self._shares} \, {q}"
        yield step("Average the predictions", [formula], words, self.shown.table(columns))

    def curve(self) -> tuple[Sequence[str], str, Columns]:
        parts, rows = {}, len(self.data.y)
        for name, (one, *_) in self.means.items():
            parts[name, "residual"] = sum(padded(stage.residual, rows) for stage in one.fitted)
            parts[name, "prediction"] = one.mean.share * (predicted(one) - one.value)
        residual = r"I \, H \, (Y - \bar Q^*)"
        if len(self._told) > 1:
            residual = rf"\sum_{{\text{{stages}}}} {residual}"
        formula = (
            rf"D(\psi) = {residual} + {r's \, ' * self._shares}(\text{{prediction}} - \hat\psi)"
        )
        words = (
            "A mean's curve has two parts. One is the weighted residual, where I is 1 in the rows "
            "behind epsilon and 0 in others. The other is the prediction, as averaged above, less "
            "the mean."
        )
        return [formula], words, parts

    def followers(self) -> list[Flags]:
        last = (one.estimate.mean.stages[-1] for one in self.means.values())
        return [(one.h * one.received).any(axis=0)[: len(self.data.y)] for one in last]


def of_doses(weighting: RatioWeighting, mean: MeanOutcome) -> Behind:
    fits, shares = weighting.nuisances.fits, bool(np.ptp(mean.share))
    factors, lost = {"r": fits[RATIO].values[weighting.line]}, CENSORING in fits
    if lost:
        factors["pi"] = fits[CENSORING].values[0]
    h = r"\frac{r(A, W)}{\pi(A, W)}" if lost else "r(A, W)"
    return Behind(
        [PREDICTION],
        [r"r(a, W) = \frac{g_d(a \mid W)}{g(a \mid W)}", OBSERVED * lost],
        [rf"H = {r's \, ' * shares}{h}"],
        [
            "r says how much more common a row's dose would be under the rule than it was, among "
            "rows like it. It takes the place of 1 / g, and H is capped by any truncation.",
            "s is each row's weight in the population." * shares,
        ],
        [factors],
        [DOSES],
    )
