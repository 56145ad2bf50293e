"""`tp.super_learner` for a censored time (chapter 16)."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats, Ints, running, take_rows
from tmlepy.core.fitting import CrossFitting
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import (
    Note,
    TmlepyError,
    check_choice,
    checks_keywords,
    count,
    joined,
    listing,
)
from tmlepy.inputs.cohort import Cohort
from tmlepy.inputs.columns import label
from tmlepy.inputs.encoded import EncodedData, read_data
from tmlepy.inputs.folds import read_folds
from tmlepy.inputs.new_data import NewData
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.trials import read_trial
from tmlepy.learners.base import Task
from tmlepy.learners.ensemble import Risk, measure_risk
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import SuperLearner
from tmlepy.learners.losses import Loss
from tmlepy.parallel import Resources
from tmlepy.questions.base import Described, listed_covariates
from tmlepy.questions.super_learner.forecasts import CensoredResults, Forecast
from tmlepy.questions.super_learner.methods import about_data, about_fit
from tmlepy.questions.super_learner.question import describe, fit_honestly, read_candidates
from tmlepy.questions.survival.events import read_events
from tmlepy.questions.survival.follow_up import (
    CENSORED,
    COMPETING,
    DROPOUT,
    EVENT,
    HAZARD,
    OTHER,
    FollowUp,
    Node,
)
from tmlepy.questions.survival.hazards import learn_hazards
from tmlepy.questions.survival.models import by_period, read_hazard, time_name
from tmlepy.questions.survival.periods import read_periods
from tmlepy.record import record
from tmlepy.results.prose import Study, learner_words, library_words

TARGETS = {
    "hazard": "hazard of",
    "risk": "risk of",
    "rmst": "mean time without",
    "time_lost": "mean time lost to",
}
LENGTH = "log period length"


class CensoredPrediction(Described):
    """The question that `tp.super_learner` asks of ``Surv(time, status)``."""

    def __init__(
        self, outcome: str, predictors: str, source: DataOptions, times: Any, cause: Any, grid: Any
    ) -> None:
        self._events, variables, source = read_events(outcome, [], predictors, source, cause)
        if self._events.surv.start is not None or len(self._events.causes) > 1:
            raise TmlepyError(
                "tp.super_learner predicts one cause from time 0. For delayed entry or several "
                "causes, see tp.survival."
            )
        self._encoded = read_trial(read_data(source, variables))
        lives, everyone = self._events.read(self._encoded), {"a follow-up time": slice(None)}
        times, self._follow_up = read_periods(lives, everyone, times, grid)
        self._periods = {label(t): int(np.searchsorted(self.grid, t)) for t in times}

    @property
    def grid(self) -> Floats:
        """The ends of the periods."""
        return self._follow_up.ends.copy()

    @checks_keywords
    def fit(
        self,
        learners: Any = None,
        *,
        target: str = "hazard",
        censoring_model: Any = None,
        method: str | None = None,
        loss: str | Loss | None = None,
        folds: Any = None,
        nested: bool = True,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> CensoredResults:
        """Fit the candidates on folds of whole people, weigh them, and measure the risk.

        Parameters
        ----------
        target
            ``"hazard"`` learns each period's hazard. ``"risk"``, ``"rmst"`` and ``"time_lost"``
            learn the risk by one time, or the mean time until then before or after the event,
            with the IPCW loss.
        censoring_model
            For the IPCW loss, the hazard of being lost, as in `tp.survival`; ``"glm"`` by default.
        learners, method, loss, folds, nested
            As for an ordinary outcome.
        """
        check_choice("target", target, TARGETS)
        if target == "rmst" and OTHER in self._follow_up.status:
            raise TmlepyError(
                "Time after a competing event is not time free of events. Give target='time_lost' "
                "for the time lost to this cause, or make every event the status, as in status > 0."
            )
        encoded, resources = self._encoded, Resources(n_jobs, progress)
        features, data = encoded.features, encoded.data
        folds = read_folds(folds, encoded, seed)
        people = Task.split(features.x, data.y, features.columns, data.sampling, True, folds, seed)
        name = "risk" if target == "hazard" else target
        forecast = Forecast({f"{name} at {time}": k for time, k in self._periods.items()})
        periods: dict[str, Floats] = {}
        if target == "hazard":
            if censoring_model is not None:
                raise TmlepyError(
                    "The hazard loss needs no censoring_model: only the other targets do."
                )
            encoded, periods = self._by_period()
            forecast = replace(forecast, periods=len(self.grid))
            responses, note = self._hazards()
        else:
            plan = CrossFitting.of(folds, seed=seed)
            responses, note = self._weighted(target, censoring_model, plan, resources)
        if not np.ptp(responses[0].y):
            raise TmlepyError(
                f"Everyone has the same outcome by time {[*self._periods][-1]}. Ask about another."
            )

        library, features, encoders = read_candidates(learners, method, loss, encoded)
        ensembles, honest = zip(
            *(
                fit_honestly(library, one.task(people, features), nested, resources)
                for one in responses
            ),
            strict=True,
        )
        held_out = [
            fit.predict(features.x, np.resize(people.fold, len(features.x))) for fit in honest
        ]
        main, measure = responses[0], library.loss_function
        own = dict(zip(ensembles[0].fits, ensembles[0].out_of_fold, strict=True))
        risks = [
            row
            if row.error
            else main.risk(row.learner, own[row.learner], people, measure, row.weight)
            for row in ensembles[0].risks
        ]
        risks.append(main.risk("super learner", held_out[0][main.rows], people, measure, np.nan))
        lines = {
            "fitted": [one.predict_new(features.x) for one in ensembles],
            "cross_validated": held_out,
        }
        frames = {
            key: forecast.frame(one, self._encoded.rows.alignment) for key, one in lines.items()
        }
        failures = [failure for one in ensembles for failure in one.warn_of_failures()]
        results = CensoredResults(
            ensembles,
            risks,
            forecast,
            pd.concat(frames, axis=1),
            NewData(encoders, encoded.rows.fills, encoded.source.missing == "drop", periods),
            len(data.y),
            (
                f"Super learner for the {TARGETS[target]} {self._events.name}",
                f"{count(len(data.y), 'row')}, {people.n_folds} folds",
            ),
            [*self._notes(), note, *describe(library, nested), *failures],
        )._on(Cohort.of(self._encoded, self._follow_up.lives.fates()))
        what = f"the {TARGETS[target]} the event ({self._events.name.strip('()')})"
        what += ", and from it the risk" * (target == "hazard")
        study, risks = Study.of(self._encoded, self._notes()), ensembles[0].risks
        return results._with_methods(
            partial(about_data, f"{what} by time {joined(self._periods)}", study),
            partial(about_fit, library, risks, people.n_folds, people.seed, nested, study, note),
        )

    def _by_period(self) -> tuple[EncodedData, dict[str, Floats]]:
        """The study by person and period, and the columns that describe each period.

        The pooled hazard would show the learners the held-out events, so they get the period's
        length instead.
        """
        lengths, columns = np.diff(self.grid, prepend=0), {time_name(self._encoded): self.grid}
        logs = np.log(np.maximum(lengths, lengths[lengths > 0].min()))
        if np.ptp(logs) > 1e-9:
            columns[LENGTH] = logs
        return by_period(self._encoded, self._follow_up.nodes[HAZARD], columns), columns

    def _hazards(self) -> tuple[list[Observed], str]:
        nodes = self._follow_up.nodes
        roles = [HAZARD, COMPETING][: 1 + int(nodes[COMPETING].happened.any())]
        responses = [Observed.hazard(nodes[role]) for role in roles]
        note = (
            f"Each person's loss is summed over their periods at risk, {len(responses[0].y):,} in "
            "all."
        )
        if len(roles) > 1:
            note += " The competing hazard has an ensemble of its own."
        return responses, Note(
            note,
            "The learners were also given the time of each period, and each person's loss was "
            "summed over their periods at risk"
            + ". The competing hazard was fitted separately in the same way"
            * (len(roles) > 1),
        )

    def _weighted(
        self, target: str, given: Any, plan: CrossFitting, resources: Resources
    ) -> tuple[list[Observed], str]:
        if len(self._periods) > 1:
            raise TmlepyError(
                f"target={target!r} is for one time, not {listing(self._periods)}. Give times= one "
                "number."
            )
        ((time, period),) = self._periods.items()
        encoded, follow_up = self._encoded, self._follow_up
        model = read_hazard("glm" if given is None else given, DROPOUT, encoded, follow_up, [])
        fit = learn_hazards(encoded.data, follow_up, {DROPOUT: model}, plan, resources)[DROPOUT]
        known = Observed.ipcw(follow_up, period, fit.values[0], target != "risk")
        if target == "time_lost":
            known = replace(known, y=follow_up.ends[period] - known.y)
        how = "a pooled regression"
        if isinstance(model.learner, SuperLearner):
            how = library_words(model.learner, fit.risks[0] if fit.risks else (), encoded.english)
        elif isinstance(model.learner, GLM) and model.learner.formula:
            how = learner_words(model.learner, encoded.english)
        else:
            how += " on the covariates" if model.features.x.shape[1] > 1 else " without covariates"
        return [known], Note(
            f"IPCW loss: the outcome by time {time} is known in {count(len(known.y), 'row')}, with "
            f"weights up to {known.weights.max():.1f}. Censoring model: {fit.description}.",
            f"The loss of the {len(known.y):,} people whose outcome was known was weighted by the "
            f"inverse probability of remaining uncensored (at most {known.weights.max():.1f}, and "
            f"not truncated), with the hazard of censoring from {how}.",
        )

    def _notes(self) -> list[str]:
        periods = Note(
            f"{self._events.surv.stop.label} is cut into {count(len(self.grid), 'period')}.",
            f"Follow-up was divided into {count(len(self.grid), 'period')}.",
        )
        return [*self._encoded.notes, *self._events.notes, periods]

    def _statement(self) -> Iterator[str]:
        yield f"Super learner for {self._events.name} by time {', '.join(self._periods)}"
        yield f"Predictors: {listed_covariates(self._encoded.covariates.labels)}."
        yield f"Data: {count(len(self._encoded.data.y), 'row')}."
        yield from self._notes()


@record
class Observed:
    """A response `y` on some `rows` of a design that repeats the people, with each row's weight."""

    rows: Ints
    y: Floats
    weights: Floats
    binary: bool

    @classmethod
    def hazard(cls, node: Node) -> Observed:
        rows = np.flatnonzero(node.at_risk)
        return cls(rows, node.happened.ravel()[rows] * 1.0, np.ones(len(rows)), True)

    @classmethod
    def ipcw(cls, follow_up: FollowUp, period: int, dropout: Floats, restricted: bool) -> Observed:
        """Those whose fate by a period's end is known stand in for those lost before it."""
        rows = np.flatnonzero((follow_up.status != CENSORED) | (follow_up.exit > period))
        known = follow_up.take(rows)
        staying = running(1 - dropout, np.multiply)[np.minimum(known.exit, period), rows]
        event = (known.status == EVENT) & (known.exit <= period)
        y = np.where(event, known.time, known.ends[period]) if restricted else event * 1.0
        return cls(rows, y, 1 / staying, not restricted)

    def task(self, people: Task, features: Features) -> Task:
        """The regression, on the folds of the `people`."""
        person, sampling = self.rows % len(people.y), people.sampling
        if np.ptp(people.fold[person]) == 0:
            raise TmlepyError("Too few people have a known outcome. Ask about an earlier time.")
        units = sampling.by_row(np.arange(sampling.n_units))
        return replace(
            people,
            x=take_rows(features.x, self.rows),
            y=self.y,
            columns=features.columns,
            sampling=Sampling.of(people.weights[person] * self.weights, units[person]),
            binary=self.binary,
            fold=people.fold[person],
        )

    def risk(self, name: str, held_out: Floats, people: Task, loss: Loss, weight: float) -> Risk:
        """The mean over people of each one's summed loss."""
        size = len(people.y)
        totals = np.bincount(self.rows % size, self.weights * loss(self.y, held_out), size)
        return measure_risk(name, totals.astype(float), people, lambda _, summed: summed, weight)
