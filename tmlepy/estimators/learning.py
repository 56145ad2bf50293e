"""Fit Q, g and the chance of being observed: GLMs on all rows, other learners cross-fitted."""

from collections.abc import Mapping
from dataclasses import field, replace
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints, take_rows
from tmlepy.errors import TmlepyError, check_count
from tmlepy.estimators.adjustment import NO_ADJUSTMENT, arm_means, least_variance
from tmlepy.estimators.predictions import Fits, Prediction
from tmlepy.estimators.sample import Sample
from tmlepy.inference.sandwich import Regression
from tmlepy.learners.base import ALL_ROWS, Fit, Learner, Task, numbered
from tmlepy.learners.ensemble import Ensemble, Risk
from tmlepy.learners.families import Multinomial
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import SuperLearner, fit_library
from tmlepy.parallel import Resources, Threads, threads
from tmlepy.record import record

OUTCOME, TREATMENT, CENSORING = ROLES = ("outcome", "treatment", "censoring")
SECOND_TREATMENT = "second treatment"
# The linear regression of the outcome behind chapter 12's estimators.
ANCOVA = "ANCOVA"


@record
class Known:
    """Values under each arm that need no fitting: (arms, rows), or one row for all."""

    values: Floats

    def take(self, rows: Ints) -> Known:
        return self if self.values.shape[1] == 1 else Known(self.values[:, rows])


@record
class Learned:
    """A GLM or a super learner, and the design that it sees."""

    learner: Learner
    features: Features

    def take(self, rows: Ints) -> Learned:
        return Learned(self.learner, self.features.take(rows))


@record
class Remembered(Learned):
    """A question's default GLM. It keeps its fit, since `fit` is often called again."""

    fits: dict[View, Prediction] = field(default_factory=dict)


type Model = Known | Learned


def is_adaptive(model: Model) -> bool:
    return isinstance(model, Learned) and not isinstance(model.learner, GLM)


def _without_first_arm(derivative: Floats) -> Floats:
    """The first arm has what the others leave."""
    return derivative[1:] - derivative[0]


class View(NamedTuple):
    """What a model predicts: the outcome, the treatment or the censoring of `sample`."""

    sample: Sample
    role: str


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

    def n_folds(self, sample: Sample) -> int:
        return self.folds if self.folds and self.folds > 1 else sample.sampling.default_folds()

    def fold(self, sample: Sample, number: int | None = None) -> Ints:
        """Each row's fold: the given one, or else one of the plan's or of this `number`."""
        if self.given is not None:
            return self.given
        return sample.folds(number or self.n_folds(sample), self.seed)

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
    sample: Sample,
    models: Mapping[str, Model],
    plan: CrossFitting,
    resources: Resources,
    views: Mapping[str, View] | None = None,
    fold: Ints | None = None,
) -> Fits:
    """Fit each role's model, on folds that all of them share."""
    seen = {role: View(sample, OUTCOME if role == ANCOVA else role) for role in models}
    seen |= views or {}
    fits, adaptive = {}, {}
    for role, model in models.items():
        if isinstance(model, Known):
            fits[role] = Prediction(
                np.broadcast_to(model.values, seen[role].sample.assigned.shape), known=True
            )
        elif isinstance(model.learner, GLM):
            kept = model.fits if isinstance(model, Remembered) else {}
            if seen[role] not in kept:
                kept.clear()
                kept[seen[role]] = fit_glm(*seen[role], model.learner, model.features)
            fits[role] = kept[seen[role]]
        else:
            adaptive[role] = model
    if not adaptive:
        return fits

    shared = plan.fold(sample) if fold is None else fold
    g = fits[TREATMENT].values if TREATMENT in fits else np.ones((1, 1))
    with threads(resources, sum(model.learner.size for model in adaptive.values())) as pool:

        def fit(role: str) -> Prediction:
            # A view may repeat the rows, once for each period.
            own = np.resize(shared, len(seen[role].sample.y))
            return _cross_fit(*seen[role], adaptive[role], own, plan, pool, g)

        learned = pool.map(fit, adaptive)
    return fits | dict(zip(adaptive, learned, strict=True))


def _response(sample: Sample, role: str) -> Floats:
    """What a role's model predicts: for the treatment, a line for each arm but the first."""
    if role == TREATMENT:
        return sample.received[1:] if sample.complete else sample.assigned[1:].astype(float)
    return (sample.y if role == OUTCOME else sample.observed.astype(float))[None]


def fit_glm(sample: Sample, role: str, glm: GLM, features: Features) -> Prediction:
    y = _response(sample, role)
    if role != OUTCOME and glm.family not in (None, "binomial", "probit"):
        raise TmlepyError(
            f"The {role} model gives probabilities: use family='binomial' or 'probit'."
        )
    if len(y) > 1:
        if glm.family == "probit":
            raise TmlepyError("A probit treatment model needs two arms. Use a logistic one.")
        regression = Regression(features, y, Multinomial(), sample.sampling)
    else:
        family = glm.family_for(y[0], sample.binary or role != OUTCOME)
        emphasis = sample.observed * 1.0 if role == OUTCOME and not sample.complete else 1.0
        regression = Regression(features, y[0], family, sample.sampling, emphasis)
    values = regression.predictions
    if glm.family and values.max() >= regression.family.ceiling:
        raise TmlepyError(
            f"The {glm.family} model has no finite mean for some row under some arm. Use fewer "
            "terms, or family='poisson', which suits any positive outcome."
        )
    return propensities(regression) if role == TREATMENT else Prediction(values, regression)


def propensities(regression: Regression) -> Prediction:
    """Each arm's probability, from a regression of all arms but the first."""
    return Prediction(
        _with_first_arm(regression.predictions), regression, steps=(_without_first_arm,)
    )


def _with_first_arm(others: Floats) -> Floats:
    return np.concatenate([np.maximum(1 - others.sum(axis=0, keepdims=True), 0), others])


def _cross_fit(
    sample: Sample,
    role: str,
    model: Learned,
    fold: Ints,
    plan: CrossFitting,
    pool: Threads,
    g: Floats,
) -> Prediction:
    """Predict each row, under each arm, from learners that never saw it."""
    features, library = model.features, model.learner
    assert isinstance(library, SuperLearner)
    rows = np.flatnonzero(sample.observed | (role != OUTCOME))
    everyone = len(rows) == len(fold)
    one_against_rest = role == TREATMENT and sample.n_arms > 2
    responses = sample.assigned.astype(float) if one_against_rest else _response(sample, role)
    if np.ptp(fold[rows]) == 0:
        raise TmlepyError("All observed outcomes fall in one fold. Use learners='glm'.")
    predicting = np.full(len(fold), ALL_ROWS) if plan.folds == 1 else fold

    by_variance = library.loss == "variance" and role == OUTCOME
    if by_variance:
        library = replace(library, loss="squared_error")
        if plan.nested:
            raise TmlepyError(
                "nested=True cannot weigh learners by the effect's variance, as a trial does by "
                "default. Give outcome_model=tp.learners.SuperLearner()."
            )

    def predict(fit: Fit, model: Ints) -> Floats:
        arms = range(len(features.settings))
        return np.stack(pool.map(lambda arm: fit.predict(features.under(arm), model), arms))

    def fit_one(y: Floats) -> tuple[Floats, list[Risk]]:
        task = Task(
            x=features.x if everyone else take_rows(features.x, rows),
            y=y[rows],
            columns=features.columns,
            sampling=sample.sampling.take(rows),
            binary=sample.binary or role != OUTCOME,
            fold=fold[rows],
            n_folds=int(fold.max()) + 1,
            seed=plan.seed,
            refit=plan.folds == 1,
            threads=pool,
            share=1 / len(responses),
        )
        fit, risks = fit_library(library, task, plan.nested)
        if not (by_variance and sample.n_arms > 1):
            return predict(fit, predicting), risks
        assert isinstance(fit, Ensemble)

        def candidates(model: Ints) -> dict[str, Floats]:
            each = {name: predict(one, model) for name, one in fit.members.items()}
            return {NO_ADJUSTMENT: arm_means(sample), **each}

        held_out = candidates(fold)
        weights, risks = least_variance(
            held_out, risks, sample, g, fold, library.method == "convex"
        )
        chosen = candidates(predicting) if plan.folds == 1 else held_out
        return np.einsum("nc,ckn->kn", weights, list(chosen.values())), risks

    fitted = pool.map(fit_one, responses)
    values = np.concatenate([values for values, _ in fitted])
    if one_against_rest:
        values = (values + 1e-300) / (values + 1e-300).sum(axis=0)
    elif role == TREATMENT:
        values = _with_first_arm(values)
    return Prediction(values, None, [risks for _, risks in fitted])
