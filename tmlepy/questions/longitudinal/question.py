"""`tp.longitudinal`: the mean outcome under regimes for a treatment that changes over time."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS, OF_LIKELIHOOD, Options
from tmlepy.core.nuisance import CENSORING, OUTCOME, TREATMENT
from tmlepy.errors import (
    TmlepyError,
    capitalized,
    check_between,
    check_choice,
    check_count,
    checks_keywords,
)
from tmlepy.inputs.doses import Setting
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.gaps import Gaps
from tmlepy.inputs.models import Reader
from tmlepy.inputs.options import choose_estimators
from tmlepy.inputs.regimes import WorkingModel, check_regimes, odds_of, with_observed
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.treatment import Arms
from tmlepy.questions.base import Question, abridged
from tmlepy.questions.imputation import imputable
from tmlepy.questions.longitudinal.designs import History, suited_history
from tmlepy.questions.longitudinal.estimand import Course, Regimes, WorkingRegimes
from tmlepy.questions.longitudinal.foresight import check_periods, check_row_order
from tmlepy.questions.longitudinal.gaps import gaps_over_time
from tmlepy.questions.longitudinal.panel import Regime
from tmlepy.questions.longitudinal.period_models import StepwiseReader
from tmlepy.questions.longitudinal.policies import change_doses, read_policy
from tmlepy.questions.longitudinal.reading import periods, read_records, reported_periods
from tmlepy.questions.longitudinal.records import persons
from tmlepy.questions.longitudinal.regimes import check_followed, count_followers, read_schedule
from tmlepy.questions.longitudinal.results import (
    DoseRegimeResults,
    LongitudinalResults,
    RegimeModelResults,
)
from tmlepy.questions.longitudinal.roles import check_lags
from tmlepy.questions.longitudinal.timeline import Timeline, allocation, read_timeline
from tmlepy.questions.longitudinal.wording import Wording, order_of_events
from tmlepy.questions.longitudinal.working_model import read_working_model
from tmlepy.results.results import Results

ONLY_SET_ARMS = "for regimes that set an arm, not for a change to what was received"


@checks_keywords
@imputable
def longitudinal(
    formula: str,
    data: Any,
    *,
    id: str | None = None,
    time: str | None = None,
    visits: Sequence[float] | None = None,
    skipped: str | None = None,
    origin: str | None = None,
    regimes: Mapping[Any, Any] | None = None,
    censored: str | Sequence[str | None] | None = None,
    competing: str | Sequence[str | None] | None = None,
    competing_value: float | None = None,
    history: int | None = None,
    times: Any = None,
    msm: str | WorkingModel | None = None,
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: Any = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> Longitudinal:
    """Ask what the outcome would be had everyone followed each regime over time.

    Within a period the order is covariates, treatment, censoring, outcome. The arguments not
    listed here are those of `tp.tmle`.

    Parameters
    ----------
    formula
        For a long frame ``"Y ~ A | W + L"``, and for a wide one ``"Y ~ A1 + A2 | W + L1 | L2"``.
        An outcome that can happen in any period is ``Event(death)``, or ``Event(y1, y2)``.
        With `visits`, it may be ``Surv(time, status)`` or ``Surv(start, stop, status)``.
        In a long frame, ``baseline(Y)`` is a covariate: the value at the first visit.
    id, time
        A long frame's columns for the person and the period.
    visits, skipped
        The planned times, onto which irregular days or dates are put. A skipped visit censors
        (``"censor"``, the default), or gets the last one's values (``"carry"``).
    origin
        With `visits`, the column with each person's date or time 0.
    regimes
        Named rules: a level, a chance, an expression, a function, `tp.start_when`, or a list
        with one for each period. By default, each level throughout.
    censored, competing
        The column that marks each; for a wide frame, a list with one for each period. Beside a
        measured outcome, a competing death may be ``"Surv(time, status)"``.
    competing_value
        The outcome to give the dead. Left out, the mean is that of those who would be alive.
    history
        How many earlier periods the models see. By default all or, in a long frame whose past has
        too many columns for its people, as many as suit them.
    times
        The periods by which to report an event's risk; by default all if at most five, or the last.
        For an outcome at every visit, by default the last or, in a trial, all after time 0.
    msm
        A working model over the regimes, such as ``"~ time + dose"``, or a `tp.WorkingModel`.

    Examples
    --------
    >>> import tmlepy as tp
    >>> cohort = tp.scenarios.when_to_start().sample(2000)
    >>> regimes = {"late": tp.start_when("cd4 < 200"), "early": tp.start_when("cd4 < 350")}
    >>> question = {"id": "id", "time": "visit", "censored": "lost", "regimes": regimes}
    >>> model = tp.longitudinal("Event(aids) ~ art | age + cd4", cohort, **question)
    >>> res = model.fit("glm")
    """
    if history is not None:
        check_count("history", history, 0)
    source = DataOptions.of(data, weights, cluster, missing, missing_outcome, design, bounds)
    check_lags(formula)
    records = read_records(
        formula, source, id, time, visits, skipped, origin, censored, competing, regimes
    )
    model = msm if msm is None or isinstance(msm, WorkingModel) else WorkingModel(msm)
    dying = records.roles.final is not None and competing is not None
    if competing_value is not None:
        check_between("competing_value", competing_value, -np.inf, np.inf)
        if not dying:
            raise TmlepyError(
                "competing_value is the measured outcome of those marked by competing=."
            )
    elif dying and model:
        raise TmlepyError("A working model has no mean in survivors. Give competing_value.")
    ends = reported_periods(records, times, model, source.design.trial is not None)
    dosed = regimes is not None and change_doses(check_regimes(regimes), records)
    timeline = read_timeline(source, records, ends, competing_value, dosed)
    timed = records.roles.final is None or times is not None or len(ends) > 1
    return Longitudinal(timeline, regimes, reference, history, ends, timed, model, competing_value)


class Longitudinal(Question):
    """The question of `tp.longitudinal`. Print it to read it, and call `fit` to answer it."""

    def __init__(
        self,
        timeline: Timeline,
        regimes: Mapping[Any, Any] | None,
        reference: Any,
        history: int | None,
        ends: Sequence[int],
        timed: bool,
        msm: WorkingModel | None,
        worst: float | None,
    ) -> None:
        """The periods in `ends` are reported, with their times in the names if `timed`."""
        records, panel, first = timeline.records, timeline.panel, timeline.studies[0]
        check_periods(timeline)
        if records.time is not None:
            check_row_order(first.encoder, first.rows.table)
        self._timeline, self._records, self._given = timeline, records, history
        self._history = History(history)
        if history is None and records.time is not None:
            self._history = suited_history(panel, not records.roles.final)
        regimes = _throughout(first) if regimes is None else regimes
        dosed = bool(first.variables.lines)
        named = with_observed(check_regimes(regimes), reference, dosed)
        self._relative = dosed or any(map(odds_of, named.values()))
        starts = [0] if msm is None else self._starts(msm, reference)
        compared = Arms("regime", list(named), named=True).against(reference)
        rules: list[Regime] = []
        self._doses: dict[str, Setting] = {}
        for name, rule in named.items():
            if dosed:
                policy, self._doses[name] = read_policy(name, rule, timeline)
            rules += [policy] if dosed else read_schedule(name, rule, timeline, starts)
        shortened = history is None and self._history.window is not None
        wording = Wording(
            timeline, named, rules, compared, ends, self._history, shortened, msm, worst
        )
        results: type[Results] = DoseRegimeResults if dosed else LongitudinalResults
        if msm is None:
            courses = [Course([r], 0, end) for end in ends for r in range(len(rules))]
            self._regimes = Regimes(
                panel, rules, courses, timeline.bounds, survivors=wording.survivors
            )
            labels = wording.of_means(timed)
        else:
            summary = read_working_model(msm, timeline, [*regimes], rules, ends)
            self._regimes = WorkingRegimes(
                panel, rules, summary.courses, timeline.bounds, projection=summary.projection
            )
            labels, results = wording.of_terms(summary), RegimeModelResults
        check_followed(self._regimes, records)
        usual = [one for one in DEFAULT_ESTIMATORS if not (msm and msm.hazard and one == "aiptw")]
        # The models' readers depend on the options of `fit`, which supplies them.
        super().__init__(
            timeline.people,
            self._regimes,
            labels,
            {},
            results=results,
            estimators=usual,
            visits=records,
        )

    def _starts(self, msm: WorkingModel, reference: Any) -> list[int]:
        """The periods in which a working model begins the regimes."""
        if self._relative:
            raise TmlepyError(f"msm is {ONLY_SET_ARMS}. Compare the regimes' means.")
        if reference is not None:
            raise TmlepyError(
                "A working model has no reference. Its first regime is the baseline of 'regime'."
            )
        starts = [0] if msm.starts is None else periods(self._records, msm.starts, "starts")
        if starts != [0] and self._records.time is None:
            raise TmlepyError("A history-adjusted model needs a long frame.")
        return starts

    def _gaps(self, table: Frame, auxiliary: Sequence[str]) -> Gaps:
        return gaps_over_time(table, self._timeline, auxiliary)

    def _columns(self) -> list[str]:
        roles = self._records.roles
        return [*dict.fromkeys([*chain(*roles.treated), *roles.measured(), *roles.results(-1)])]

    @property
    def followers(self) -> pd.DataFrame:
        """How many people are present in each period, and how many have followed each regime."""
        return count_followers(self._regimes, self._records)

    def fit(  # type: ignore[override]
        self,
        learners: Any = None,
        *,
        pooled: bool = False,
        stratify: bool = False,
        reduced: str | Sequence[str] | None = None,
        **options: Any,
    ) -> Results:
        """Fit the models, and run every estimator. It takes the options of `tp.tmle`'s ``fit``.

        Parameters
        ----------
        pooled
            Fit one treatment model and one censoring model over all periods of a long frame.
        stratify
            Fit every model among those who have followed the regime so far.
        reduced
            The time-varying covariates to which the outcome's regressions are reduced (chapter 26).
        """
        chosen, panel, fewer = copy.copy(self), self._timeline.panel, None
        if self._relative and (stratify or reduced is not None or (pooled and self._doses)):
            option = "stratify" if stratify else "pooled" if reduced is None else "reduced"
            raise TmlepyError(f"{option} is {ONLY_SET_ARMS}. Leave it out.")
        if pooled and self._records.time is None:
            raise TmlepyError("pooled=True needs a long frame, whose periods share their columns.")
        if reduced is not None:
            allowed = panel.is_arm.copy()
            for name in np.atleast_1d(reduced).tolist():
                check_choice("covariate in reduced", name, self._records.roles.measured())
                word = re.compile(rf"(?<![\w.]){re.escape(name)}(?![\w.])")
                allowed |= [bool(word.search(column)) for column in panel.names]
            fewer = replace(self._history, allowed=allowed)
        known = allocation(self._timeline) if options.get("treatment_model") is None else None
        asked = choose_estimators(options.get("estimators") or DEFAULT_ESTIMATORS, Options())
        sourced = any(one.name in OF_LIKELIHOOD for one in asked.values())
        chosen._readers = self._models(bool(pooled), fewer, known, sourced)
        chosen._estimand = replace(self._regimes, stratified=bool(stratify), reduced=bool(fewer))
        return Question.fit(chosen, learners, **options)

    def _models(
        self, pooled: bool, reduced: History | None, known: Floats | None, sourced: bool
    ) -> dict[str, Reader | str]:
        reader = partial(StepwiseReader, self._timeline, self._regimes.regimes, doses=self._doses)
        weighting = History(1) if pooled and self._given is None else self._history
        lost = [step.lost.any() for step in self._timeline.panel.steps]
        in_time = any(lost[number] for number in self._timeline.panel.span(0, self._regimes.last))
        return {
            OUTCOME: reader(OUTCOME, reduced or self._history, sourced=sourced),
            TREATMENT: reader(TREATMENT, weighting, pooled, reduced, known),
            CENSORING: reader(CENSORING, weighting, pooled, reduced)
            if in_time
            else "nobody is censored" + " by the last time asked about" * any(lost),
        }

    def _statement(self) -> Iterator[str]:
        labels, records = self._labels, self._records
        yield labels.title
        yield f"Parameters: {abridged(labels.parameters.names, 12)}."
        yield from order_of_events(self._timeline)
        yield f"Assumes: {labels.words.assumptions}."
        yield f"Data: {persons(len(records.ids))} in the periods {abridged(records.labels, 20)}."
        for name, counts in self.followers.items():
            yield f"{capitalized(str(name))}: {', '.join(f'{n:,}' for n in counts)}."
        yield from labels.notes


def _throughout(first: EncodedData) -> dict[str, str]:
    """The default regimes: each level in every period."""
    assert first.treatment is not None
    arms = first.treatment.arms
    return dict(
        zip(["never", "always"] if arms.is_indicator else arms.labels, arms.labels, strict=True)
    )
