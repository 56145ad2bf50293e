"""The stages of a regime: at each step, regress the next prediction on the past."""

import math
from collections.abc import Callable
from dataclasses import field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.core import steps
from tmlepy.core.fitting import Fitter, Trained
from tmlepy.core.nuisance import OUTCOME, Nuisance, NuisanceFit, check_room
from tmlepy.core.stage import Initial, MeanOutcome, Stage
from tmlepy.core.truncation import SMALLEST_PROBABILITY, default_clipping
from tmlepy.inference.sandwich import FittedGLM
from tmlepy.learners.ensemble import Risk
from tmlepy.learners.families import BINOMIAL, FAMILIES
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import SuperLearner
from tmlepy.questions.longitudinal.designs import Stepwise
from tmlepy.questions.longitudinal.mechanism import FEWEST_TO_LEARN
from tmlepy.questions.longitudinal.panel import Panel
from tmlepy.questions.longitudinal.weights import CumulativeWeights
from tmlepy.record import record

ONE_LINE: Floats = np.ones((1, 1))
LEAST_SQUARES = GLM(family="gaussian")


@record
class RegressionsSummary(NuisanceFit):
    """Stands for the regressions, which are not kept. Its values are each mean's at baseline."""

    @property
    def description(self) -> str:
        return super().description if self.risks else "a GLM in each period"


@record
class Regressions:
    """Fits the outcome model at any step, on [0, 1]. `clip` keeps predictions off those bounds."""

    panel: Panel
    fitter: Fitter
    model: Stepwise
    bounds: tuple[float, float]
    clip: float | None
    stratified: bool
    # The last GLM's coefficients at each step, with the intercept less the outcomes' log odds.
    starts: dict[int, Floats] = field(default_factory=dict)
    # A sequence's last models see only the real outcomes, so regimes and estimators share them.
    finals: dict[object, Trained] = field(default_factory=dict)
    final_glms: dict[int, FittedGLM] = field(default_factory=dict)
    risks: dict[int, list[Risk]] = field(default_factory=dict)

    def mean(self, weights: CumulativeWeights, span: range, among: Floats | None) -> MeanOutcome:
        sampling, stages = self.fitter.data.sampling, []
        share = None if among is None else among / sampling.mean(among)
        for place, number in enumerate(span):
            step, rule, received = self.panel.steps[number], ONE_LINE, ONE_LINE
            if (branches := weights.regime.branches(step)) is not None:
                arm = self.panel.arm[step.period, : step.size]
                rule, received = branches, (arm == np.arange(len(branches))[:, None]) * 1.0
            design = cache(partial(self.model.under, step, weights.regime))  # For all estimators.
            refit = partial(self._regress, weights, place, design, len(rule), number == span[-1])
            y = steps.unscale(step.y, self.bounds)
            h, drift = weights.values[place][None], weights.drift(place)
            h = h if share is None else h * share[: step.size]
            stages.append(Stage(y, None, rule, received, h, refit, drift))
        return MeanOutcome(stages, sampling, weights, 1.0 if share is None else share)

    def summary(self, baseline: Floats | None) -> RegressionsSummary:
        risks = [table for _, table in sorted(self.risks.items())]
        return RegressionsSummary(np.empty(0) if baseline is None else baseline, risks=risks)

    def _regress(
        self,
        weights: CumulativeWeights,
        place: int,
        design: Callable[[], Features],
        lines: int,
        last: bool,
        y: Floats,
        targets: Floats | None,
        bounded: bool,
    ) -> Initial:
        number = weights.span[place]
        step, y = self.panel.steps[number], self._scaled(y, bounded)
        model = self.model.periods[step.period]
        rows = weights.followed[place] > 0 if self.stratified else ~step.lost
        row_weights = rows * (1.0 if weights.reducing is None else weights.reducing[place])
        level = self.level(y, row_weights)
        shared = last and not self.stratified and weights.reducing is None
        features, outcomes = design(), y[rows]
        varies = len(outcomes) > 0 and (outcomes != outcomes[0]).any()
        # A GLM is fitted even to one prediction for all, since it carries later periods' errors.
        if isinstance(model.learner, GLM) and (varies or 0 < level < 1):
            if shared and number in self.final_glms:
                glm = self.final_glms[number].under(features)
            else:
                learner = model.learner if bounded else LEAST_SQUARES
                glm = self._glm(number, learner, features, y, row_weights, level)
            if shared:
                self.final_glms[number] = glm
            fit = NuisanceFit(glm.predictions, glm)
        elif varies and isinstance(model.learner, SuperLearner) and self.learnable(rows):
            nuisance = Nuisance(
                y,
                self.fitter.data.binary and bounded,
                weights=row_weights,
                person=np.arange(step.size),
                targets=None if targets is None else self._scaled(targets, bounded),
                by_fold=place > 0,
            )
            key = number, features.columns.varying.tobytes()
            trained = (shared and self.finals.get(key)) or self.fitter.train(
                nuisance, model.learner, features
            )
            if shared:
                self.finals[key] = trained
            fit, self.risks[number] = self.fitter.predict(trained, features, nuisance), trained[1]
        else:
            fit = NuisanceFit(np.full((1, 1), level))
        logistic = fit.glm is not None and fit.glm.family is BINOMIAL
        clipping = self.clip or (
            SMALLEST_PROBABILITY if logistic else default_clipping(min(max(level, 0), 1))
        )
        return self._initial(fit, (lines, step.size), clipping)

    def _scaled(self, values: Floats, bounded: bool) -> Floats:
        values = steps.scale(values, self.bounds)
        return values.clip(0, 1) if bounded and self.bounds != (0, 1) else values

    def _glm(
        self, number: int, model: GLM, features: Features, y: Floats, weights: Floats, level: float
    ) -> FittedGLM:
        family = FAMILIES[model.family or "binomial"]
        warm = family is BINOMIAL and not self.stratified and 0 < level < 1
        # The regressions at one step differ mostly in their level.
        shift = np.zeros(features.x.shape[1])
        shift[0] = math.log(level / (1 - level)) if warm else 0
        start = self.starts[number] + shift if warm and number in self.starts else None
        sampling, chained = self.fitter.data.sampling.first(len(y)), len(self.panel.steps) > 1
        glm = FittedGLM(features, y, family, sampling, weights, start, chained)
        self.check_room(glm)
        if warm and not glm.root.separated and np.abs(glm.root.eta).max() < 10:
            self.starts[number] = glm.root.coef - shift
        return glm

    def level(self, y: Floats, weights: Floats) -> float:
        """The mean outcome of the first people."""
        weights = weights * self.fitter.data.sampling.weights[: len(y)]
        return float(y @ weights) / max(float(weights.sum()), 1e-300)

    def check_room(self, glm: FittedGLM) -> None:
        """A late period with few people counts for little, and is let through."""
        if 2 * np.count_nonzero(rows := np.greater(glm.row_weights, 0)) > len(self.panel.x):
            check_room(OUTCOME, glm.features.x, rows, glm.is_exact)

    def learnable(self, rows: Flags) -> bool:
        fold = self.fitter.fold[: len(rows)][rows]
        return len(fold) - int(np.bincount(fold).max()) >= FEWEST_TO_LEARN

    def _initial(self, fit: NuisanceFit, shape: tuple[int, int], clipping: float) -> Initial:
        """The fit on the outcome's own scale, with a line for each branch."""
        if fit.values.shape != shape:  # The model does not tell the branches apart.
            together: Callable[[Floats], Any] = partial(np.sum, axis=1, keepdims=True)
            fit = replace(fit, values=np.broadcast_to(fit.values, shape), steps=(together,))

        def bounded(values: Floats) -> Floats:
            return steps.unscale(values.clip(clipping, 1 - clipping), self.bounds)

        cut = fit.glm is not None and clipping > SMALLEST_PROBABILITY
        return Initial(
            bounded(fit.values),
            self.bounds,
            clipping,
            fit,
            free=(fit.values > clipping) & (fit.values < 1 - clipping) if cut else None,
            unit=self.bounds[1] - self.bounds[0],
            by_fold=None if fit.by_fold is None else bounded(fit.by_fold),
        )
