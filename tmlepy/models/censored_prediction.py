"""`tp.super_learner` for a censored time (chapter 16)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_choice, checks_keywords, count, listing
from tmlepy.estimators.learning import CrossFitting
from tmlepy.estimators.survival.follow_up import COMPETING, DROPOUT, HAZARD, OTHER
from tmlepy.estimators.survival.hazards import learn_hazards
from tmlepy.estimators.survival.prediction import Observed
from tmlepy.inputs.columns import label
from tmlepy.inputs.events import read_periods
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.folds import read_folds
from tmlepy.inputs.formula import main_terms
from tmlepy.inputs.hazard_models import BASELINE, by_period, read_hazard
from tmlepy.inputs.new_data import NewData
from tmlepy.inputs.study import Source, Study
from tmlepy.learners.base import Task
from tmlepy.learners.losses import Loss
from tmlepy.models.base import Model
from tmlepy.models.prediction import describe, fit_honestly, read_candidates
from tmlepy.models.time_to_event import read_follow_up
from tmlepy.parallel import Resources
from tmlepy.results.censored_prediction import CensoredResults, Forecast

TARGETS = {
    "hazard": "hazard of",
    "risk": "risk of",
    "rmst": "mean time without",
    "time_lost": "mean time lost to",
}
LENGTH = "log period length"


class CensoredPrediction(Model):
    """The question that `tp.super_learner` asks of ``Surv(time, status)``."""

    def __init__(
        self, outcome: str, predictors: str, source: Source, times: Any, cause: Any, grid: Any
    ) -> None:
        self._events, study = read_follow_up(outcome, [], predictors, source, cause)
        super().__init__(study)
        time, status = self._events.read(self._study)
        everyone = {"a follow-up time": slice(None)}
        times, self._follow_up = read_periods(time, status, everyone, times, grid, adjusted=True)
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
        study, resources = self._study, Resources(n_jobs, progress)
        features, sample = study.features, study.sample
        folds = read_folds(folds, study, seed)
        people = Task.split(
            features.x, sample.y, features.columns, sample.sampling, True, folds, seed
        )
        name = "risk" if target == "hazard" else target
        forecast = Forecast({f"{name} at {time}": k for time, k in self._periods.items()})
        periods: dict[str, Floats] = {}
        if target == "hazard":
            if censoring_model is not None:
                raise TmlepyError(
                    "The hazard loss needs no censoring_model: only the other targets do."
                )
            study, periods = self._by_period()
            forecast = replace(forecast, periods=len(self.grid))
            responses, note = self._hazards()
        else:
            plan = CrossFitting.of(folds, seed=seed)
            responses, note = self._weighted(target, censoring_model, plan, resources)
        if not np.ptp(responses[0].y):
            raise TmlepyError(
                f"Everyone has the same outcome by time {[*self._periods][-1]}. Ask about another."
            )

        library, features, encoders = read_candidates(learners, method, loss, study)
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
            key: forecast.frame(one, self._study.rows.alignment) for key, one in lines.items()
        }
        failures = [failure for one in ensembles for failure in one.warn_of_failures()]
        return CensoredResults(
            ensembles,
            risks,
            forecast,
            pd.concat(frames, axis=1),
            NewData(encoders, study.rows.fills, study.source.missing == "drop", periods),
            len(sample.y),
            (
                f"Super learner for the {TARGETS[target]} {self._events.name}",
                f"{count(len(sample.y), 'row')}, {people.n_folds} folds",
            ),
            [*self._notes(), note, *describe(library, nested), *failures],
        )

    def _by_period(self) -> tuple[Study, dict[str, Floats]]:
        """The study by person and period, and the columns that describe each period.

        The pooled hazard would show the learners the held-out events, so they get the period's
        length instead.
        """
        long, ends = by_period(self._study, self._follow_up, HAZARD), self.grid
        *terms, time, baseline = long.covariates.terms
        assert baseline == (Factor.column(BASELINE),)
        lengths, columns = np.diff(ends, prepend=0), {time[0].columns[0]: ends}
        logs = np.log(np.maximum(lengths, lengths[lengths > 0].min()))
        if np.ptp(logs) > 1e-9:
            columns[LENGTH] = logs
        people = len(self._follow_up.time)
        table = long.rows.table.with_columns(
            {k: line.repeat(people) for k, line in columns.items()}
        )
        covariates = replace(long.covariates, terms=(*terms, *main_terms(columns)))
        long = replace(long, rows=replace(long.rows, table=table))
        return long.recast(replace(long.variables, covariates=covariates), leaks=False), columns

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
        return responses, note

    def _weighted(
        self, target: str, given: Any, plan: CrossFitting, resources: Resources
    ) -> tuple[list[Observed], str]:
        if len(self._periods) > 1:
            raise TmlepyError(
                f"target={target!r} is for one time, not {listing(self._periods)}. Give times= one "
                "number."
            )
        ((time, period),), study, follow_up = self._periods.items(), self._study, self._follow_up
        model = read_hazard("glm" if given is None else given, DROPOUT, study, follow_up, [])
        fit = learn_hazards(study.sample, follow_up, {DROPOUT: model}, plan, resources)[DROPOUT]
        known = Observed.ipcw(follow_up, period, fit.values[0], target != "risk")
        if target == "time_lost":
            known = replace(known, y=follow_up.ends[period] - known.y)
        return [known], (
            f"IPCW loss: the outcome by time {time} is known in {count(len(known.y), 'row')}, with "
            f"weights up to {known.weights.max():.1f}. Censoring model: {fit.description}."
        )

    def _notes(self) -> list[str]:
        periods = f"{self._events.time.label} is cut into {count(len(self.grid), 'period')}."
        return [*self._sampling_notes(), *filter(None, [self._events.note]), periods]

    def _statement(self) -> Iterator[str]:
        yield f"Super learner for {self._events.name} by time {', '.join(self._periods)}"
        yield f"Predictors: {self._covariates()}."
        yield f"Data: {count(len(self._study.sample.y), 'row')}."
        yield from self._notes()
