"""Fit a nuisance: a GLM on all rows, and any other learner cross-fitted."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from itertools import batched

import numpy as np

from tmlepy.arrays import Floats, Ints, take_rows
from tmlepy.core.adjustment import NO_ADJUSTMENT, arm_means, least_variance
from tmlepy.core.data import Data
from tmlepy.core.nuisance import TREATMENT, Fits, Known, Learned, Model, Nuisance, NuisanceFit
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError, check_count
from tmlepy.inference.sandwich import FittedGLM
from tmlepy.learners.base import ALL_ROWS, Fit, Task, numbered
from tmlepy.learners.ensemble import Ensemble, Risk
from tmlepy.learners.families import Multinomial
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import SuperLearner, fit_library
from tmlepy.parallel import Resources, Threads, threads
from tmlepy.record import record

STACKED_ROWS, STACKED_CELLS = 2**15, 2**19


@record
class CrossFitting:
    """How rows are split. One fold means none: learners are tuned on folds, then refitted.

    `given` has each row's fold, where the user chose them.
    """

    folds: int | None = None
    repeats: int = 1
    nested: bool = False
    seed: int = 0
    given: Ints | None = None

    @classmethod
    def of(
        cls, folds: int | Ints | None, repeats: int = 1, nested: bool = False, seed: int = 0
    ) -> CrossFitting:
        if not isinstance(folds, np.ndarray):
            return cls(folds, repeats, nested, seed)
        fold = numbered(folds)
        return cls(int(fold.max()) + 1, repeats, nested, seed, fold)

    def __post_init__(self) -> None:
        if self.folds is not None:
            check_count("folds", self.folds, 1)
        check_count("repeats", self.repeats, 1)
        check_count("seed", self.seed, 0)
        if self.nested and self.folds == 1:
            raise TmlepyError("nested=True is a form of cross-fitting, so it needs folds above 1.")
        if self.repeats > 1 and self.given is not None:
            raise TmlepyError(
                "repeats needs new folds each time, but a column or a splitter gives one set. "
                "Give a number of folds, or leave out repeats."
            )

    def n_folds(self, data: Data) -> int:
        return self.folds if self.folds and self.folds > 1 else data.sampling.default_folds()

    def fold(self, data: Data, number: int | None = None) -> Ints:
        """Each row's fold: the given one, or else one of the plan's or of this `number`."""
        if self.given is not None:
            return self.given
        return data.folds(number or self.n_folds(data), self.seed)

    def take(self, rows: Ints) -> CrossFitting:
        """A row keeps its given fold, and so do its copies."""
        if self.given is None:
            return self
        return self.of(self.given[rows], self.repeats, self.nested, self.seed)

    def splits(self) -> list[CrossFitting]:
        """One for each repeat. The first keeps the seed, so it is the fit without repeats."""
        if self.repeats == 1:
            return [self]
        later = np.random.SeedSequence(self.seed).generate_state(self.repeats - 1).tolist()
        return [replace(self, repeats=1, seed=seed) for seed in [self.seed, *later]]


def learn(
    data: Data,
    nuisances: Mapping[str, Nuisance],
    models: Mapping[str, Model],
    plan: CrossFitting,
    resources: Resources,
) -> Fits:
    """Fit each role's model, on folds that all of them share."""
    with Fitter.open(data, plan, resources, sum(one.size for one in models.values())) as fitter:
        fits = {
            role: fitter.fit(nuisances[role], one) for role, one in models.items() if not one.size
        }
        g = fits[TREATMENT].values if TREATMENT in fits else np.ones((1, 1))
        rest = [role for role in models if role not in fits]
        learned = fitter.pool.map(lambda role: fitter.fit(nuisances[role], models[role], g), rest)
    return fits | dict(zip(rest, learned, strict=True))


def fit_glm(
    nuisance: Nuisance,
    model: GLM,
    features: Features,
    sampling: Sampling,
    start: Floats | None = None,
) -> NuisanceFit:
    y, classes = np.asarray(nuisance.y, dtype=float), nuisance.classes
    weights = 1.0 if nuisance.weights is None else nuisance.weights
    if classes > 2 and model.family == "probit":
        raise TmlepyError("A probit treatment model needs two arms. Use a logistic one.")
    if classes > 2:
        glm = FittedGLM(
            features, (y == np.arange(1, classes)[:, None]) * 1.0, Multinomial(), sampling
        )
        return propensities(glm)
    glm = FittedGLM(features, y, model.family_for(y, nuisance.binary), sampling, weights, start)
    if model.family and glm.predictions.max() >= glm.family.ceiling:
        raise TmlepyError(
            f"The {model.family} model has no finite mean for some row under some arm. Use fewer "
            "terms, or family='poisson', which suits any positive outcome."
        )
    return propensities(glm) if classes else NuisanceFit(glm.predictions, glm)


def propensities(glm: FittedGLM) -> NuisanceFit:
    """Each arm's probability, from a regression of all arms but the first."""
    return NuisanceFit(_with_first_arm(glm.predictions), glm, steps=(_without_first_arm,))


def _with_first_arm(others: Floats) -> Floats:
    """The first arm has what the others leave."""
    return np.concatenate([np.maximum(1 - others.sum(axis=0, keepdims=True), 0), others])


def _without_first_arm(derivative: Floats) -> Floats:
    return derivative[:, 1:] - derivative[:, :1]


class Fitter:
    """The folds and the threads that the models of one analysis share."""

    def __init__(self, data: Data, plan: CrossFitting, pool: Threads) -> None:
        self.data, self.plan, self.pool = data, plan, pool

    @classmethod
    @contextmanager
    def open(
        cls, data: Data, plan: CrossFitting, resources: Resources, learners: int
    ) -> Iterator[Fitter]:
        with threads(resources, learners) if learners else nullcontext(Threads()) as pool:
            yield cls(data, plan, pool)

    @cached_property
    def fold(self) -> Ints:
        return self.plan.fold(self.data)

    def fit(self, nuisance: Nuisance, model: Model, g: Floats | None = None) -> NuisanceFit:
        """A trial's outcome model may be chosen by the effect's variance, which needs `g`."""
        if isinstance(model, Known):
            shape = len(model.values), len(nuisance.y)
            return NuisanceFit(np.broadcast_to(model.values, shape), known=True)
        assert isinstance(model, Learned)
        library, features, person = model.learner, model.features, nuisance.person
        if isinstance(library, GLM):
            sampling = self.data.sampling
            if person is not None:
                sampling = Sampling(
                    sampling.weights[person],
                    None if sampling.clusters is None else sampling.clusters[person],
                )
            return fit_glm(nuisance, library, features, sampling)
        assert isinstance(library, SuperLearner)
        if library.loss == "variance" and g is not None and not nuisance.classes:
            return self._by_variance(nuisance, library, features, g)
        if nuisance.classes > 2:
            each = [replace(nuisance, y=(nuisance.y == k) * 1.0) for k in range(nuisance.classes)]
            trained = self.pool.map(
                lambda one: self.train(one, library, features, 1 / len(each)), each
            )
            values = np.vstack([self.predict(one, features, nuisance).values for one in trained])
            values += 1e-300
            return NuisanceFit(values / values.sum(axis=0), risks=[risks for _, risks in trained])
        fit = self.predict(self.train(nuisance, library, features), features, nuisance)
        return replace(fit, values=_with_first_arm(fit.values)) if nuisance.classes else fit

    def train(
        self, nuisance: Nuisance, library: SuperLearner, features: Features, share: float = 1
    ) -> Trained:
        """Fit the learners once without each fold."""
        size, sampling, weights = len(nuisance.y), self.data.sampling, nuisance.weights
        rows = np.arange(size) if weights is None else np.flatnonzero(weights)
        person = rows if nuisance.person is None else nuisance.person[rows]
        if np.ptp(self.fold[person]) == 0:
            raise TmlepyError("All observed outcomes fall in one fold. Use learners='glm'.")
        if nuisance.person is None:
            sampling = sampling.take(rows)
        else:  # A person's rows stay together when a learner makes folds of its own.
            units = sampling.by_row(np.arange(sampling.n_units))[person]
            alone = sampling.clusters is None and (np.diff(person) > 0).all()
            sampling = Sampling.of(sampling.weights[person], None if alone else units)
        if weights is not None and (weights[rows] != 1).any():
            sampling = Sampling.of(sampling.weights * weights[rows], sampling.clusters)
        task = Task(
            x=features.x if len(rows) == size else take_rows(features.x, rows),
            y=nuisance.y[rows].astype(float),
            columns=features.columns,
            sampling=sampling,
            binary=nuisance.binary,
            fold=self.fold[person],
            n_folds=int(self.fold.max()) + 1,
            seed=self.plan.seed,
            refit=self.plan.folds == 1,
            threads=self.pool,
            share=share,
            targets=None if nuisance.targets is None else nuisance.targets[:, rows],
        )
        return fit_library(library, task, self.plan.nested)

    def predict(self, trained: Trained, features: Features, nuisance: Nuisance) -> NuisanceFit:
        """Predict each row, under each arm, from learners that never saw it."""
        (fit, risks), rows = trained, len(features.x)
        fold = self.fold if nuisance.person is None else self.fold[nuisance.person]
        if self.plan.folds == 1 or not nuisance.by_fold:
            models = np.full(rows, ALL_ROWS) if self.plan.folds == 1 else fold
            return NuisanceFit(self._under_each_arm(fit, features, [models])[0], risks=[risks])
        each = [np.full(rows, number) for number in range(self.fold.max() + 1)]
        by_fold = self._under_each_arm(fit, features, each)
        held_out = np.take_along_axis(by_fold, fold[None, None], axis=0)[0]
        return NuisanceFit(held_out, risks=[risks], by_fold=by_fold)

    def _under_each_arm(self, fit: Fit, features: Features, models: Sequence[Ints]) -> Floats:
        def under(arms: Sequence[int]) -> list[Floats]:
            x = features.under(arms[0])
            if arms[1:]:
                x = np.hstack([x.T, *(features.under(arm).T for arm in arms[1:])]).T
            lines = self.pool.map(lambda one: fit.predict(x, np.tile(one, len(arms))), models)
            return [one.reshape(len(arms), -1) for one in lines]

        # A curve has dozens of doses, and learners pay much for each call, so small ones go as one.
        rows, columns = features.x.shape
        together = max(min(STACKED_ROWS, STACKED_CELLS // columns) // rows, 1)
        batches = batched(range(len(features.settings)), together, strict=False)
        return np.concatenate(self.pool.map(under, batches), axis=1)

    def _by_variance(
        self, nuisance: Nuisance, library: SuperLearner, features: Features, g: Floats
    ) -> NuisanceFit:
        if self.plan.nested:
            raise TmlepyError(
                "nested=True cannot weigh learners by the effect's variance, as a trial does by "
                "default. Give outcome_model=tp.learners.SuperLearner()."
            )
        data, fold = self.data, self.fold
        plain = replace(library, loss="squared_error")
        fit, risks = trained = self.train(nuisance, plain, features)
        if data.n_arms == 1:
            return self.predict(trained, features, nuisance)
        assert isinstance(fit, Ensemble)

        def candidates(models: Ints) -> dict[str, Floats]:
            each = {
                name: self._under_each_arm(one, features, [models])[0]
                for name, one in fit.members.items()
            }
            return {NO_ADJUSTMENT: arm_means(data), **each}

        held_out = candidates(fold)
        weights, risks = least_variance(held_out, risks, data, g, fold, library.method == "convex")
        chosen = candidates(np.full(len(fold), ALL_ROWS)) if self.plan.folds == 1 else held_out
        return NuisanceFit(np.einsum("nc,ckn->kn", weights, list(chosen.values())), risks=[risks])


type Trained = tuple[Fit, list[Risk]]
