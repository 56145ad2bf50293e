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
from tmlepy.core.ratio import RATIO
from tmlepy.errors import (
    Note,
    TmlepyError,
    capitalized,
    check_between,
    check_choice,
    check_count,
    checks_keywords,
    count,
    joined,
    together,
)
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.doses import Setting
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.gaps import Gaps
from tmlepy.inputs.models import Reader
from tmlepy.inputs.new_data import NewData
from tmlepy.inputs.options import choose_estimators
from tmlepy.inputs.policies import pile_note
from tmlepy.inputs.regimes import OddsTimes, WorkingModel, check_regimes, odds_of, with_observed
from tmlepy.inputs.rows import Alignment
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.treatment import Arms
from tmlepy.questions import contrasts
from tmlepy.questions.base import Question, abridged, labelled
from tmlepy.questions.compared import ODDS_NOTE
from tmlepy.questions.imputation import imputable
from tmlepy.questions.longitudinal.designs import History, suited_history
from tmlepy.questions.longitudinal.doses import DoseRegime
from tmlepy.questions.longitudinal.estimand import Course, Regimes, WorkingRegimes
from tmlepy.questions.longitudinal.foresight import check_periods, check_row_order
from tmlepy.questions.longitudinal.gaps import gaps_over_time
from tmlepy.questions.longitudinal.mechanism import ASSIGNMENT, DROPOUT, KINDS, REDUCED
from tmlepy.questions.longitudinal.methods import RegimeMethods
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
from tmlepy.questions.longitudinal.working_model import Summary, read_working_model
from tmlepy.results import policies
from tmlepy.results.labels import Labels, Words
from tmlepy.results.regime_words import defined
from tmlepy.results.results import Results
from tmlepy.results.working_model import Predictor

ABSENT = {
    kind: f"The {kind} plot is for one treatment. For regimes, use plot('weights')."
    for kind in ("overlap", "influence")
}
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
        check_periods(timeline)
        if timeline.records.time is not None:
            check_row_order(timeline.studies[0].encoder, timeline.studies[0].rows.table)
        self._encoded = timeline.people
        self._timeline, self._records, self._msm = timeline, timeline.records, msm
        self._given, self._history = history, History(history)
        if history is None and timeline.records.time is not None:
            self._history = suited_history(timeline.panel, not timeline.records.roles.final)
        regimes = self._throughout() if regimes is None else regimes
        dosed = bool(timeline.studies[0].variables.lines)
        named = with_observed(check_regimes(regimes), reference, dosed)
        levels = () if dosed else self._arms.labels
        name = (
            " and ".join(timeline.records.roles.treated[0])
            if timeline.records.time
            else "the treatment"
        )
        self._definitions = defined(self._encoded.english, named, name, levels)
        self._odds = {k: one.factor for k, one in named.items() if isinstance(one, OddsTimes)}
        self._relative = dosed or any(map(odds_of, named.values()))
        if msm and self._relative:
            raise TmlepyError(f"msm is {ONLY_SET_ARMS}. Compare the regimes' means.")
        if msm and reference is not None:
            raise TmlepyError(
                "A working model has no reference. Its first regime is the baseline of 'regime'."
            )
        self._compared = Arms("regime", list(named), named=True).against(reference)
        starts = (
            periods(self._records, msm.starts, "starts") if msm and msm.starts is not None else [0]
        )
        if starts != [0] and self._records.time is None:
            raise TmlepyError("A history-adjusted model needs a long frame.")
        self._ends, self._timed, self._worst = ends, timed, worst
        self._survivors = worst is None and bool(self._records.died.any())
        rules: list[Regime] = []
        self._doses: dict[str, Setting] = {}
        for name, rule in named.items():
            if dosed:
                policy, self._doses[name] = read_policy(name, rule, timeline)
            rules += [policy] if dosed else read_schedule(name, rule, timeline, starts)
        low, width = timeline.scale
        panel, bounds = timeline.panel, (low, low + width)
        if msm is None:
            courses = [Course([r], 0, end) for end in self._ends for r in range(len(rules))]
            self._regimes = Regimes(panel, rules, courses, bounds, survivors=self._survivors)
            labels = self._about_means()
        else:
            summary = read_working_model(msm, timeline, [*regimes], rules, self._ends)
            self._regimes = WorkingRegimes(
                panel, rules, summary.courses, bounds, projection=summary.projection
            )
            labels = self._about_terms(summary)
        check_followed(self._regimes, self._records)
        super().__init__(
            timeline.people,
            self._regimes,
            labels,
            self._models(False, None, None),
            results=RegimeModelResults
            if msm
            else DoseRegimeResults
            if dosed
            else LongitudinalResults,
            estimators=[
                one for one in DEFAULT_ESTIMATORS if not (msm and msm.hazard and one == "aiptw")
            ],
            visits=self._records,
        )

    @property
    def _arms(self) -> Arms:
        treatment = self._timeline.studies[0].treatment
        assert treatment is not None
        return treatment.arms

    @property
    def _treatment(self) -> str:
        if self._records.time:
            return " and ".join(self._records.roles.treated[0])
        return abridged([name for names in self._records.roles.treated for name in names], 4)

    def _throughout(self) -> dict[str, str]:
        """The default regimes: each level in every period."""
        levels = self._arms.labels
        names = ["never", "always"] if self._arms.is_indicator else levels
        return dict(zip(names, levels, strict=True))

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
        self, pooled: bool, reduced: History | None, known: Floats | None, sourced: bool = False
    ) -> dict[str, Reader | str]:
        reader, history = (
            partial(StepwiseReader, self._timeline, self._regimes.regimes, doses=self._doses),
            self._history,
        )
        weighting = History(1) if pooled and self._given is None else history
        lost = [step.lost.any() for step in self._timeline.panel.steps]
        in_time = any(lost[number] for number in self._timeline.panel.span(0, self._regimes.last))
        return {
            OUTCOME: reader(OUTCOME, reduced or history, sourced=sourced),
            TREATMENT: reader(TREATMENT, weighting, pooled, reduced, known),
            CENSORING: reader(CENSORING, weighting, pooled, reduced)
            if in_time
            else "nobody is censored" + " by the last time asked about" * any(lost),
        }

    def _labelled(
        self,
        title: str,
        parameters: Sequence[Parameter],
        means: Sequence[str],
        notes: Sequence[str] = (),
        **more: Any,
    ) -> Labels:
        records, estimand, assumptions = (
            self._records,
            self._estimand_in_words(),
            self._assumptions(),
        )
        notes = [*absorbing_notes(self._timeline), *self._death_notes(), *notes]
        notes += [ODDS_NOTE] * (self._relative and not self._doses)
        if self._given is None and (window := self._history.window) is not None:
            notes.append(
                Note(
                    "The whole past has too many columns, so the models see the first period and "
                    f"the last {window}. If others confound too, set history=."
                )
            )
        return replace(
            labelled(
                self._encoded,
                title,
                estimand,
                parameters,
                means,
                notes=notes,
                absent=ABSENT | (policies.ABSENT if self._doses else {}),
                **more,
            ),
            words=Words(
                estimand, assumptions, self._adjusted(), self._encoded.english, writer=RegimeMethods
            ),
            alignment=Alignment(records.ids, None),
            cohort=self._timeline.cohort,
            n_covariates=len(records.roles.measured()),
            role_names=KINDS
            | {role: f"reduced {kind}" for role, kind in REDUCED.items()}
            | ({ASSIGNMENT: RATIO} if self._doses else {}),
            takes_regimes=True,
            regimes=self._compared.labels,
            odds=self._odds,
            doses=records.roles.treated if self._doses else (),
            caps=[*filter(None, map(_cap_note, self._regimes.regimes))],
            harmless=[DROPOUT],
            curve_names=self._compared.labels,
            periods=records.times,
            period_arms=[
                one.treatment.arms if one.treatment else None for one in self._timeline.studies
            ],
        )

    def _competing(self) -> list[str]:
        """What may happen in place of an event."""
        roles = self._records.roles
        return [*dict.fromkeys(one.label for one in roles.competing if one and not roles.final)]

    def _death_notes(self) -> Iterator[str]:
        if competing := self._competing():
            each = (self._encoded.english.term(one, "being") for one in competing)
            yield Note(
                f"Competing event: {joined(competing, 'or')}. Risks are cumulative incidences.",
                f"People with the competing event ({joined(each, 'or')}) were not censored, but "
                "counted as never having the outcome.",
            )
        dead = persons(int(self._records.died.sum()))
        if self._worst is not None:
            yield Note(
                f"Death is part of the outcome: {dead} who died count as {self._worst:g}.",
                f"The {dead} who died were given an outcome of {self._worst:g}.",
            )
        elif self._survivors:
            yield (
                Note(
                    f"{capitalized(dead)} died. Each mean is of those who would be alive under its "
                    "regime, so a contrast may also reflect who survives. Report the risk of death "
                    "beside it, or give competing_value= to make death part of the outcome.",
                    f"Since {dead} died, each mean is of those who would be alive under its "
                    "regime, and a contrast may also reflect who survives.",
                )
            )

    def _about_means(self) -> Labels:
        records, compared, is_event = self._records, self._compared, not self._records.roles.final
        level = "risk" if is_event else "mean"
        own = contrasts.means_and_contrasts(compared, contrasts.scales(self._encoded), level)
        members, labels = [], []
        for place, end in enumerate(self._ends):
            when = records.labels[end]
            for one in own:
                moved = one.moved(place * len(compared.labels))
                members.append(moved.at(records.times[end], when) if self._timed else moved)
            by = f" {'by' if is_event else 'at'} time {when}" if self._timed else ""
            labels += [f"the regime {name}{by}" for name in compared.labels]
        outcome = "the risk of " * is_event + self._encoded.outcome.description
        outcome += " in survivors" * self._survivors
        return self._labelled(
            f"Regimes for {self._treatment} ({compared.comparison}): effect on {outcome}",
            members,
            labels,
            reference=compared.reference,
            measure=level,
        )

    def _about_terms(self, summary: Summary) -> Labels:
        assert self._msm is not None
        outcome, link = (
            self._encoded.outcome.description,
            "logit" if self._encoded.data.binary else "identity",
        )
        if not self._records.roles.final:
            outcome = f"the {'hazard' if self._msm.hazard else 'risk'} of {outcome}"
        new_data = NewData([summary.encoder], {}, drop=False)
        return self._labelled(
            f"Marginal structural model: {outcome} {self._msm.formula}",
            [Parameter(name, {i: 1}) for i, name in enumerate(summary.names)],
            [f"the term {name}" for name in summary.names],
            notes=[
                Note(
                    f"Working model with the {link} link.",
                    f"The working model had the {link} link.",
                )
            ],
            predictor=Predictor(new_data, summary.order, summary.projection.family, link, None),
        )

    def _statement(self) -> Iterator[str]:
        question, records = self._labels, self._records
        yield question.title
        yield f"Parameters: {abridged(question.parameters.names, 12)}."
        yield from order_of_events(self._timeline)
        yield f"Assumes: {self._assumptions()}."
        yield f"Data: {persons(len(records.ids))} in the periods {abridged(records.labels, 20)}."
        for name, counts in self.followers.items():
            yield f"{capitalized(str(name))}: {', '.join(f'{n:,}' for n in counts)}."
        yield from question.notes

    def _estimand_in_words(self) -> str:
        what = (
            f"the {'risk' if self._encoded.data.binary else 'mean'} of "
            f"{self._encoded.outcome.description}{' in survivors' * self._survivors}"
        )
        what += " (its cumulative incidence, with a competing event)" * bool(self._competing())
        model = f"a working model ({self._msm.formula}) for " if self._msm else ""
        records, compared = self._records, self._compared
        ends = [records.labels[end] for end in self._ends]
        when = f"{'at' if records.roles.final else 'by'} time{'s' * (len(ends) > 1)}"
        then = f"The reference was “{compared.labels[compared.reference]}”"
        if self._msm:
            terms = self._encoded.english.formula(self._msm.formula.partition("~")[2])
            then = (
                f"We summarized {'the hazards' if self._msm.hazard else 'these'} by a working "
                f"marginal structural model with {terms}"
            )
        return Note(
            f"{model}{what} had everyone followed each regime for {self._treatment} "
            f"({', '.join(self._compared.labels)}), without censoring",
            f"{what} {when} {joined(ends)}, had everyone followed each regime for "
            f"{self._treatment} over {count(self._ends[-1] + 1, 'period')} and nobody been "
            f"censored. {self._definitions} {then}",
        )

    def _adjusted(self) -> Sequence[str]:
        parts = self._records.roles.covariates
        return [*dict.fromkeys(name for terms in parts for name in terms.labels)]

    def _assumptions(self) -> str:
        window = self._history.window
        past = Note("the whole past holds", "the measured past includes")
        if window is not None:
            said = "the baseline, each period and the {} before it {}".format
            periods = count(window, "period")
            past = Note(said(periods, "hold"), said(periods.removeprefix("1 "), "include"))
        chosen, panel = "the treatment and of ", self._timeline.panel
        if self._encoded.trial:
            later = (step for step in panel.steps[1:] if self._records.roles.treated[step.period])
            changes = any(panel.free(step).any() for step in later)
            chosen = "changes of treatment after the randomization and of " * changes
        possible = "each regime is possible for everyone"
        positivity = Note(f", and {possible}", f", and that {possible} (positivity)")
        return together(past, f" every confounder of {chosen}censoring", positivity)


def _cap_note(regime: Regime) -> str:
    if not isinstance(regime, DoseRegime):
        return ""
    notes = (pile_note(regime.name, move, regime.doses[t]) for t, move in regime.moves.items())
    return next(filter(None, notes), "")


def order_of_events(timeline: Timeline) -> Iterator[str]:
    records, roles = timeline.records, timeline.records.roles
    for period in range(1 if records.time else len(records.row)):
        censored, *outcomes = (
            factor.label if factor else ""
            for factor in (roles.censored[period], roles.events[period], roles.competing[period])
        )
        treated = " and ".join(roles.treated[period])
        middle = (censored, treated) if timeline.panel.lost_first else (treated, censored)
        parts = [", ".join(roles.covariates[period].labels), *middle, *outcomes]
        when = "each period" if records.time else f"period {records.labels[period]}"
        yield f"Order in {when}: {' -> '.join(filter(None, parts))}."
    if roles.final:
        yield f"After the last period: {roles.final.label}."


def absorbing_notes(timeline: Timeline) -> Iterator[str]:
    panel, treatment = timeline.panel, timeline.studies[0].treatment
    if treatment and panel.settled.any():
        levels = [
            treatment.arms.labels[arm]
            for arm in np.unique(panel.arm[panel.settled])
            if arm < len(treatment.arms.labels)
        ]
        yield (
            Note(
                f"Nobody leaves the level {' or '.join(levels)}, so staying on it is taken as "
                "certain.",
                f"Since nobody left the treatment level {' or '.join(levels)}, the probability of "
                "staying on it was taken as 1.",
            )
        )
