"""`tp.super_learner`: a prediction function and its honest risk (chapter 3)."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tmlepy.arrays import take_rows
from tmlepy.errors import Note, TmlepyError, checks_keywords, count
from tmlepy.inputs.cohort import Cohort
from tmlepy.inputs.encoded import EncodedData, read_data
from tmlepy.inputs.encoding import Encoder
from tmlepy.inputs.folds import read_folds
from tmlepy.inputs.formula import split
from tmlepy.inputs.models import outcome_reader
from tmlepy.inputs.new_data import NewData, check_repeatable
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.trials import read_trial
from tmlepy.inputs.variables import read_variables
from tmlepy.lazy import load
from tmlepy.learners.base import Fit, Task
from tmlepy.learners.ensemble import Ensemble, measure_risk
from tmlepy.learners.features import Features
from tmlepy.learners.library import SuperLearner, as_learner
from tmlepy.learners.losses import Loss
from tmlepy.learners.wrappers import Nested
from tmlepy.parallel import Resources, threads
from tmlepy.questions.base import Described, listed_covariates
from tmlepy.questions.super_learner.discrimination import Rankings
from tmlepy.questions.super_learner.methods import about_data, about_fit
from tmlepy.questions.super_learner.results import SuperLearnerResults
from tmlepy.results.prose import Study

EXAMPLE = "Y ~ W1 + W2"


@checks_keywords
def super_learner(
    formula: str,
    data: Any,
    *,
    times: float | Sequence[float] | None = None,
    cause: Any = None,
    grid: int | Sequence[float] | None = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: str = "raise",
    missing_outcome: str = "model",
) -> Any:
    """Ask for the best prediction of an outcome, as in ``"Y ~ W1 + W2"``.

    The arguments are those of `tp.tmle`. Rows without an outcome are predicted but not fitted.
    A censored time, ``"Surv(time, status) ~ W1 + W2"``, also takes the `times`, `cause` and
    `grid` of `tp.survival`.

    Examples
    --------
    >>> import tmlepy as tp
    >>> lung = tp.datasets.load("lung")
    >>> fit = tp.super_learner("Surv(time, status) ~ age + sex", lung, times=365).fit("glm")
    >>> fit.predict(lung.head()).columns.tolist()
    ['risk at 365']
    """
    outcome, parts = split(formula, EXAMPLE)
    if len(parts) != 1:
        raise TmlepyError(f"A super learner's formula has no '|'. Write it like {EXAMPLE!r}.")
    why = "Imputation reads the outcome, which a new row lacks. Use missing='indicator'."
    source = DataOptions.of(data, weights, cluster, missing, missing_outcome, design, None, why)
    if re.match(r"(\w+::)?Surv\s*\(", outcome):
        censored = load("tmlepy.questions.super_learner.censored").CensoredPrediction
        return censored(outcome, parts[0], source, times, cause, grid)
    for name, given in {"times": times, "cause": cause, "grid": grid}.items():
        if given is not None:
            raise TmlepyError(f"{name} is only for an outcome written Surv(time, status).")
    return OutcomePrediction(
        read_data(source, read_variables(source.names, outcome, [], parts[0], source.taken))
    )


def read_candidates(
    learners: Any, method: str | None, loss: str | Loss | None, encoded: EncodedData
) -> tuple[SuperLearner, Features, list[Encoder]]:
    learned, encoders = outcome_reader(encoded).learned(as_learner(learners), [], alone=False)
    for encoder in encoders:
        check_repeatable(encoder, encoded.rows.table)
    library = learned.learner
    assert isinstance(library, SuperLearner)
    library = replace(library, method=method or library.method, loss=loss or library.loss)
    return library, learned.features, encoders


def fit_honestly(
    library: SuperLearner, task: Task, nested: bool, resources: Resources
) -> tuple[Ensemble, Fit]:
    """The ensemble, and the fit from which to take its held-out predictions."""
    nested = nested and library.tunes
    with threads(resources, library.size * (1 + nested)) as pool:
        task = replace(task, threads=pool)
        ensemble = library.fit(replace(task, refit=True))
        return ensemble, Nested(library).fit(task) if nested else ensemble


def describe(library: SuperLearner, nested: bool) -> list[str]:
    name = library.loss if isinstance(library.loss, str) else "the user's"
    return [
        f"{library.method.capitalize()} weights; {name.replace('_', '-')} loss.",
        "The super learner's risk is from rebuilding it without each fold."
        if nested or not library.tunes
        else "The super learner's risk is a little too low: its weights saw every fold.",
        *["A candidate that tunes itself does so on these folds, which flatters its own risk."]
        * any(one.tunes for one in library.library.values()),
    ]


class OutcomePrediction(Described):
    """The question that `tp.super_learner` asks."""

    def __init__(self, encoded: EncodedData) -> None:
        self._encoded = read_trial(encoded)

    @checks_keywords
    def fit(
        self,
        learners: Any = None,
        *,
        method: str | None = None,
        loss: str | Loss | None = None,
        folds: Any = None,
        nested: bool = True,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> SuperLearnerResults:
        """Fit the candidates, weigh them, and measure the ensemble's risk.

        Parameters
        ----------
        learners
            The candidates, as for `tp.tmle`; left out, the default library.
        method, loss
            As in `tp.learners.SuperLearner`: ``"convex"`` and ``"squared_error"`` by default.
        folds
            A number, a column or a scikit-learn splitter.
        nested
            Measure the ensemble's risk by building it anew without each fold. Without that,
            the fit is several times faster and the risk a little too low.
        """
        encoded, data = self._encoded, self._encoded.data
        library, features, encoders = read_candidates(learners, method, loss, encoded)
        rows = np.flatnonzero(data.observed)
        folds = read_folds(folds, encoded, seed)
        task = Task.split(
            take_rows(features.x, rows),
            data.y[rows],
            features.columns,
            data.sampling.take(rows),
            binary=encoded.outcome.low >= 0 and encoded.outcome.high <= 1,
            folds=folds[rows] if isinstance(folds, np.ndarray) else folds,
            seed=seed,
        )
        ensemble, honest = fit_honestly(library, task, nested, Resources(n_jobs, progress))
        held_out = np.full(len(data.y), np.nan)
        held_out[rows] = honest.predict(task.x, task.fold)
        risk = measure_risk("super learner", held_out[rows], task, library.loss_function, np.nan)

        unseen, notes = nested or not library.tunes, self._notes() + describe(library, nested)
        if library.loss == "squared_error":
            spread = task.sampling.mean((task.y - task.sampling.mean(task.y)) ** 2)
            notes.append(f"Cross-validated R-squared: {1 - risk.cv_risk / spread:.3f}.")
        results = SuperLearnerResults(
            ensemble,
            risk,
            {"fitted": ensemble.predict_new(features.x), "cross_validated": held_out},
            Rankings.of(task, ensemble, honest if unseen else None, held_out[rows]),
            NewData(encoders, encoded.rows.fills, encoded.source.missing == "drop"),
            encoded.rows.alignment,
            (self._title(), f"{count(len(rows), 'row')}, {task.n_folds} folds"),
            [*notes, *ensemble.warn_of_failures()],
        )._on(Cohort.of(encoded))
        study = Study.of(encoded, self._notes())
        return results._with_methods(
            partial(about_data, study.outcome, study),
            partial(about_fit, library, ensemble.risks, task.n_folds, task.seed, nested, study),
        )

    def _title(self) -> str:
        return f"Super learner for {self._encoded.outcome.description}"

    def _notes(self) -> list[str]:
        notes = [*self._encoded.notes]
        if missing := self._encoded.missing_outcomes:
            in_prose = f"{missing.replace(' is ', ' was ')}, which were left out of the fit."
            notes.append(Note(f"{missing}: predicted, but not fitted.", in_prose))
        return notes

    def _statement(self) -> Iterator[str]:
        yield self._title()
        yield f"Predictors: {listed_covariates(self._encoded.covariates.labels)}."
        yield f"Data: {count(len(self._encoded.data.y), 'row')}."
        yield from self._notes()
