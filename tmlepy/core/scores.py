"""Doubly robust scores, which average to a group's mean outcome, and effects learned from them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints, take_rows
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.estimand import Estimand
from tmlepy.designs.sampling import Sampling
from tmlepy.learners.base import Task
from tmlepy.learners.ensemble import Ensemble
from tmlepy.learners.features import Features
from tmlepy.learners.library import SuperLearner
from tmlepy.learners.thresholds import Thresholds
from tmlepy.parallel import threads
from tmlepy.record import record

# A score is mostly noise, so the candidates are those that can fit nothing at all.
EFFECT_LIBRARY = SuperLearner(["mean", "lasso", "pairs", Thresholds()])
FOLDS = 5


def scores(estimand: Estimand, nuisances: BoundedFits, analysis: Analysis) -> Floats:
    """A line for each of its means: A-IPTW's estimate plus its textbook influence curve."""
    textbook = replace(analysis, estimand=estimand, variance="ic")
    (solved,) = estimand.estimate([Estimator("aiptw")], nuisances, textbook)
    return solved.values[:, None] + np.asarray(solved.curves)


@record
class Effects:
    """A fitted effect. For new rows it is the mean of the folds' models."""

    fit: Ensemble
    fold: Ints

    def __call__(self, x: Floats) -> Floats:
        each = (self.fit.predict(x, np.full(len(x), one)) for one in range(self.fold.max() + 1))
        return np.mean([*each], axis=0)

    def held_out(self, x: Floats) -> Floats:
        """For the rows that it was fitted to, each by the model that never saw it."""
        return self.fit.predict(x, self.fold)


@record
class EffectModel:
    """A learner and its design. If that is `complete`, it holds every covariate."""

    learner: SuperLearner
    features: Features
    complete: bool

    def precision(self, g: Floats) -> Floats:
        """Weights for the difference of two arms' scores. Unless the design is complete, they
        would change the population over which the other covariates are averaged."""
        return 1 / (1 / g).sum(axis=0) if self.complete else np.ones(g.shape[1])

    def train(
        self, y: Floats, weights: Floats, rows: Ints, analysis: Analysis, folds: int | Ints = FOLDS
    ) -> Effects:
        """Regress some rows' differences of scores on the design."""
        sampling = analysis.data.sampling.take(rows)
        clusters = sampling.clusters if sampling.n_units > 2 else None
        sampling = Sampling.of(sampling.weights * weights[rows], clusters)
        folds = min(folds, sampling.n_units) if isinstance(folds, int) else folds
        x, columns = take_rows(self.features.x, rows), self.features.columns
        with threads(analysis.resources, self.learner.size) as pool:
            task = Task.split(x, y[rows], columns, sampling, False, folds, analysis.plan.seed)
            return Effects(self.learner.fit(replace(task, threads=pool)), task.fold)


def splits(analysis: Analysis, sequential: bool = True) -> Iterator[tuple[Flags, Flags]]:
    """The rows to learn from, and those on which to judge what was learned.

    In `sequential` folds each learns only from those before it (Wager 2024). Otherwise every fold
    trains the others' models, and their errors go together when there is little to find. The folds
    do not balance the outcome, which would carry it from one to the next.
    """
    plan, sampling = analysis.plan, analysis.data.sampling
    number = plan.folds if plan.folds and plan.folds > 1 else min(FOLDS, sampling.n_units)
    fold = plan.given
    if fold is None:
        fold = sampling.folds(number, np.zeros(sampling.n_rows, dtype=np.intp), plan.seed)
    for one in range(int(sequential), number):
        yield fold < one if sequential else fold != one, fold == one
