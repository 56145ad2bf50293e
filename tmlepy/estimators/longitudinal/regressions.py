"""Sequential regression: from the last period back, regress the next prediction on the past.

Each regression may be targeted before it is passed on.
"""

from collections.abc import Sequence
from dataclasses import field
from functools import partial
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, take_rows
from tmlepy.designs.sampling import Sampling
from tmlepy.estimators import steps
from tmlepy.estimators.learning import OUTCOME
from tmlepy.estimators.longitudinal.designs import Stepwise
from tmlepy.estimators.longitudinal.fitting import FEWEST_TO_LEARN, Fitting
from tmlepy.estimators.longitudinal.weights import Weights
from tmlepy.estimators.nuisances import SMALLEST_PROBABILITY
from tmlepy.estimators.saturation import check_room
from tmlepy.inference.sandwich import Regression
from tmlepy.learners.base import ALL_ROWS, Fit, Task
from tmlepy.learners.ensemble import Risk
from tmlepy.learners.families import BINOMIAL, FAMILIES
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import SuperLearner, fit_library
from tmlepy.parallel import Threads
from tmlepy.record import record


class Stage(NamedTuple):
    """One regime at one step. `initial` and `q` are held-out (branches, people) predictions.

    `chances` weigh the branches, and `own` marks the one that each person took.
    """

    y: Floats
    initial: Floats
    q: Floats
    chances: Floats
    own: Floats
    regression: Regression | None

    @property
    def mean(self) -> Floats:
        return (self.chances * self.q).sum(axis=0)

    @property
    def residual(self) -> Floats:
        return self.y - (self.own * self.q).sum(axis=0)

    @property
    def slope(self) -> Floats:
        return self.q * (1 - self.q)


@record
class Regressions:
    """Fits the outcome model at any step. `margin` keeps predictions off 0 and 1."""

    fitting: Fitting
    model: Stepwise
    margin: float | None
    threads: Threads
    # The last GLM's coefficients at each step, from which a like regression starts.
    starts: dict[int, Floats] = field(default_factory=dict)
    # A sequence's last learners see only the real outcomes, so regimes and estimators share them.
    finals: dict[object, Fit] = field(default_factory=dict)
    risks: dict[int, list[Risk]] = field(default_factory=dict)

    def backward(
        self, regimes: Sequence[Weights], span: range, basis: Floats | None, h: Floats
    ) -> list[list[Stage]]:
        """Each regime's stages, targeted together along any (terms, regimes, people) `basis`."""
        stages: list[list[Stage]] = [[] for _ in regimes]
        later = [np.empty((1, 0))] * len(regimes)
        for place, number in reversed([*enumerate(span)]):
            pairs = zip(regimes, later, strict=True)
            fits = [self._regress(number, place, weights, q) for weights, q in pairs]
            shifts: Floats = np.zeros((len(regimes), 1))
            if basis is not None:
                size = self.fitting.panel.steps[number].size
                weights = np.array([one.values[place] for one in regimes]) * h[:, :size]
                shifts = self._fluctuate([stage for stage, _ in fits], basis[..., :size], weights)
            for regime, ((stage, by_fold), shift) in enumerate(zip(fits, shifts, strict=True)):
                if shift.any():
                    by_fold = BINOMIAL.mean(BINOMIAL.link(by_fold) + shift)
                stages[regime].insert(0, stage._replace(q=self._held_out(by_fold)))
                later[regime] = (by_fold * stage.chances).sum(axis=1)
        return stages

    def _held_out(self, by_fold: Floats) -> Floats:
        if len(by_fold) == 1:
            return by_fold[0]
        fold = self.fitting.fold[: by_fold.shape[-1]]
        return np.take_along_axis(by_fold, fold.reshape([1] * (by_fold.ndim - 1) + [-1]), axis=0)[0]

    def _regress(
        self, number: int, place: int, weights: Weights, later: Floats
    ) -> tuple[Stage, Floats]:
        """The stage, and the (folds, branches, people) predictions of each fold's sequence."""
        panel, regime = self.fitting.panel, weights.regime
        step = panel.steps[number]
        model = self.model.periods[step.period]
        # Those who go on have their next prediction in place of an outcome.
        targets = np.tile(step.y, (len(later), 1))
        targets[:, : later.shape[1]] = later
        y = self._held_out(targets)
        rows = weights.followed[place] > 0 if self.fitting.strata else ~step.lost
        emphasis = rows * (1.0 if weights.reducing is None else weights.reducing[place])
        sampling = Sampling(self.fitting.sample.sampling.weights[: step.size])
        seen = emphasis * sampling.weights
        level = float(y @ seen / np.maximum(seen.sum(), 1e-300))
        margin = max(min(level, 1 - level) / 1000, SMALLEST_PROBABILITY)

        features, regression = model.under(panel, step, regime), None
        by_fold, varies = np.full((1, 1, 1), level), rows.any() and np.ptp(y[rows])
        # A GLM is fitted even to one prediction for all, since it carries later periods' errors.
        if isinstance(model.learner, GLM) and (varies or 0 < level < 1):
            family = FAMILIES[model.learner.family or "binomial"]
            regression = Regression(
                features, y, family, sampling, emphasis, self.starts.get(number)
            )
            by_fold, root = regression.predictions[None], regression.root
            if 2 * rows.sum() > len(panel.x):  # A late period with few people counts for little.
                check_room(OUTCOME, features.x, rows, regression.is_exact)
            if not (self.fitting.strata or root.separated) and np.abs(root.eta).max() < 10:
                self.starts[number] = root.coef
            if family is BINOMIAL:
                margin = SMALLEST_PROBABILITY
        elif varies and isinstance(model.learner, SuperLearner) and self._learnable(rows):
            fit = partial(self._cross_fit, number, model.learner, features, targets, emphasis)
            if later.size or self.fitting.strata or weights.reducing is not None:
                by_fold = self._by_fold(fit(), features)
            else:
                key = number, features.columns.varying.tobytes()
                self.finals[key] = self.finals.get(key) or fit()
                by_fold = self._by_fold(self.finals[key], features)

        chances: Floats = np.ones((1, 1))
        own = chances
        if (branches := regime.branches(step)) is not None:
            arm = panel.arm[step.period, : step.size]
            chances, own = branches, (arm == np.arange(len(branches))[:, None]) * 1.0
        margin = self.margin or margin
        by_fold = np.broadcast_to(by_fold, (len(by_fold), len(chances), step.size))
        by_fold = by_fold.clip(margin, 1 - margin)
        initial = self._held_out(by_fold)
        return Stage(y, initial, initial, chances, own, regression), by_fold

    def _learnable(self, rows: Flags) -> bool:
        fold = self.fitting.fold[: len(rows)][rows]
        return len(fold) - int(np.bincount(fold).max()) >= FEWEST_TO_LEARN

    def _cross_fit(
        self,
        number: int,
        library: SuperLearner,
        features: Features,
        targets: Floats,
        emphasis: Floats,
    ) -> Fit:
        fitting, plan, rows = self.fitting, self.fitting.plan, np.flatnonzero(emphasis)
        sampling = fitting.sample.sampling.take(rows)
        task = Task(
            x=take_rows(features.x, rows),
            y=self._held_out(targets)[rows],
            columns=features.columns,
            sampling=Sampling.of(sampling.weights * emphasis[rows], sampling.clusters),
            binary=fitting.sample.binary,
            fold=fitting.fold[rows],
            n_folds=plan.n_folds(fitting.sample),
            seed=plan.seed,
            refit=plan.folds == 1,
            threads=self.threads,
            targets=targets[:, rows] if len(targets) > 1 else None,
        )
        fit, self.risks[number] = fit_library(library, task, plan.nested)
        return fit

    def _by_fold(self, fit: Fit, features: Features) -> Floats:
        plan = self.fitting.plan
        designs = [features.under(branch) for branch in range(len(features.settings))]
        models = [ALL_ROWS] if plan.folds == 1 else range(plan.n_folds(self.fitting.sample))

        def predict(model: int) -> list[Floats]:
            return [fit.predict(x, np.full(len(x), model)) for x in designs]

        return np.array(self.threads.map(predict, models))

    def _fluctuate(self, stages: Sequence[Stage], basis: Floats, weights: Floats) -> Floats:
        """Each regime's shift, from a regression on the basis with weights 1 / g."""
        weights = weights * self.fitting.sample.sampling.weights[: weights.shape[1]]
        seen = weights > 0
        if not seen.any():
            return np.zeros((len(stages), 1))
        y = np.array([stage.y for stage in stages])[seen]
        initial = np.array([(stage.own * stage.initial).sum(axis=0) for stage in stages])[seen]
        x = np.broadcast_to(basis, (len(basis), *seen.shape))[:, seen]
        return np.tensordot(steps.epsilon(y, initial, x, weights[seen]), basis, 1)
