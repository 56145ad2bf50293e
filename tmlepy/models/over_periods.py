"""`tp.longitudinal`: the mean outcome under regimes for a treatment that changes over time."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.errors import (
    TmlepyError,
    capitalized,
    check_choice,
    check_count,
    checks_keywords,
    count,
    unknown,
)
from tmlepy.estimators.analysis import Analysis
from tmlepy.estimators.catalogue import DEFAULT_ESTIMATORS
from tmlepy.estimators.learning import CENSORING, OUTCOME, TREATMENT, Model
from tmlepy.estimators.longitudinal.analysis import LongitudinalAnalysis
from tmlepy.estimators.longitudinal.designs import History
from tmlepy.estimators.longitudinal.estimand import Regimes, WorkingRegimes
from tmlepy.estimators.longitudinal.mechanism import ASSIGNMENT, DROPOUT, KINDS, REDUCED
from tmlepy.estimators.longitudinal.projection import Projection
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inputs.columns import label
from tmlepy.inputs.formula import Term
from tmlepy.inputs.longitudinal.adherence import check_followed, count_followers
from tmlepy.inputs.longitudinal.formats import read_long, read_wide
from tmlepy.inputs.longitudinal.narration import absorbing_notes, order_of_events
from tmlepy.inputs.longitudinal.period_models import ModelReader
from tmlepy.inputs.longitudinal.records import persons
from tmlepy.inputs.longitudinal.roles import read_roles
from tmlepy.inputs.longitudinal.schedules import read_schedule
from tmlepy.inputs.longitudinal.summaries import Summary, read_working_model
from tmlepy.inputs.longitudinal.timeline import Timeline, read_timeline
from tmlepy.inputs.new_data import NewData
from tmlepy.inputs.regimes import WorkingModel, check_regimes
from tmlepy.inputs.rows import Alignment
from tmlepy.inputs.study import Source
from tmlepy.inputs.times import snapped
from tmlepy.inputs.treatment import Arms
from tmlepy.models import contrasts
from tmlepy.models.base import abridged
from tmlepy.models.effect import Effect, Slot
from tmlepy.parallel import Resources
from tmlepy.results.longitudinal import LongitudinalResults, RegimeModelResults
from tmlepy.results.msm import Curve
from tmlepy.results.question import Question
from tmlepy.results.results import Results

# Each time reported has its own sequence of regressions.
MOST_TIMES_BY_DEFAULT = 5


@checks_keywords
def longitudinal(
    formula: str,
    data: Any,
    *,
    id: str | None = None,
    time: str | None = None,
    regimes: Mapping[Any, Any] | None = None,
    censored: str | Sequence[str | None] | None = None,
    competing: str | Sequence[str | None] | None = None,
    history: int | None = None,
    times: Any = None,
    msm: str | WorkingModel | None = None,
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: str = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> OverPeriods:
    """Ask what the outcome would be had everyone followed each regime over time.

    Within a period the order is covariates, treatment, censoring, outcome. The arguments not
    listed here are those of `tp.tmle`.

    Parameters
    ----------
    formula
        For a long frame ``"Y ~ A | W + L"``, and for a wide one ``"Y ~ A1 + A2 | W + L1 | L2"``.
        An outcome that can happen in any period is ``Event(death)``, or ``Event(y1, y2)``.
    id, time
        A long frame's columns for the person and the period.
    regimes
        Named rules: a level, a chance, an expression, a function, `tp.start_when`, or a list
        with one for each period. By default, each level throughout.
    censored, competing
        The column that marks each; for a wide frame, a list with one for each period.
    history
        How many earlier periods the models see; by default all.
    times
        The periods by which to report an event's risk; by default all if at most five, or the last.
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
    if design is not None:
        raise TmlepyError(
            "tp.longitudinal takes no design. Give weights=, and any known allocation as "
            "treatment_model=tp.known(...)."
        )
    if (id is None) != (time is None):
        raise TmlepyError("A long frame needs both id and time, and a wide one neither.")
    if history is not None:
        check_count("history", history, 0)
    source = Source.of(data, weights, cluster, missing, missing_outcome, None, bounds)
    keys = [
        source.table.find(name, role)
        for role, name in (("id", id), ("time", time))
        if name is not None
    ]
    roles = read_roles(formula, source, keys, censored, competing, regimes)
    records = read_long(source.table, roles, *keys) if keys else read_wide(source.table, roles)
    model = msm if msm is None or isinstance(msm, WorkingModel) else WorkingModel(msm)
    return OverPeriods(read_timeline(source, records), regimes, reference, history, times, model)


class OverPeriods(Effect):
    """The question of `tp.longitudinal`. Print it to read it, and call `fit` to answer it."""

    _analysis = LongitudinalAnalysis
    _results: type[Results] = LongitudinalResults

    def __init__(
        self,
        timeline: Timeline,
        regimes: Mapping[Any, Any] | None,
        reference: Any,
        history: int | None,
        times: Any,
        msm: WorkingModel | None,
    ) -> None:
        super().__init__(timeline.people)
        self._timeline, self._records, self._msm = timeline, timeline.records, msm
        self._history = self._reduced = History(history)
        self._pooled = False
        regimes = self._throughout() if regimes is None else regimes
        named = check_regimes(regimes)
        if msm and reference is not None:
            raise TmlepyError(
                "A working model has no reference. Its first regime is the baseline of 'regime'."
            )
        self._compared = Arms("regime", list(named), named=True).against(reference)
        starts = self._periods(msm.starts, "starts") if msm and msm.starts is not None else [0]
        if starts != [0] and self._records.time is None:
            raise TmlepyError("A history-adjusted model needs a long frame.")
        self._ends = self._read_times(times)
        rules = [
            one
            for name, rule in named.items()
            for one in read_schedule(name, rule, timeline, starts)
        ]
        self._summary: Summary | None = None
        if msm is None:
            means = [Projection.mean(r, end) for end in self._ends for r in range(len(rules))]
            self._regimes = Regimes(timeline.panel, rules, means, timeline.scale)
        else:
            self._summary = read_working_model(msm, timeline, [*regimes], rules, self._ends)
            self._results, working = RegimeModelResults, [self._summary.projection]
            self._regimes = WorkingRegimes(timeline.panel, rules, working, timeline.scale)
        check_followed(self._regimes, self._records)

    @property
    def _arms(self) -> Arms:
        treatment = self._timeline.studies[0].treatment
        assert treatment is not None
        return treatment.arms

    @property
    def _treatment(self) -> str:
        if self._records.time:
            return self._arms.name
        return abridged([name for names in self._records.roles.treated for name in names], 4)

    def _throughout(self) -> dict[str, str]:
        """The default regimes: each level in every period."""
        levels = self._arms.labels
        names = ["never", "always"] if self._arms.is_indicator else levels
        return dict(zip(names, levels, strict=True))

    def _periods(self, given: Any, what: str) -> list[int]:
        labels, times, places = self._records.labels, self._records.times, set()
        for one in np.atleast_1d(given).tolist() or [""]:
            if isinstance(one, float):
                one = snapped(np.array([one]), times * 1.0)[0]
            if label(one) not in labels:
                raise unknown(f"period in {what}", label(one), labels)
            places.add(labels.index(label(one)))
        return sorted(places)

    def _read_times(self, times: Any) -> list[int]:
        records, hazard = self._records, self._msm and self._msm.hazard
        every = list(range(len(records.row)))
        if records.roles.final is not None:
            if times is not None or hazard:
                raise TmlepyError(
                    "times and a hazard are for an outcome written Event(...). This one is at the "
                    "end of the study."
                )
            return every[-1:]
        if times is None:
            return every if self._msm or len(every) <= MOST_TIMES_BY_DEFAULT else every[-1:]
        ends = self._periods(times, "times")
        return every[: ends[-1] + 1] if hazard else ends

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
        chosen, panel = copy.copy(self), self._timeline.panel
        if pooled and self._records.time is None:
            raise TmlepyError("pooled=True needs a long frame, whose periods share their columns.")
        if reduced is not None:
            allowed = panel.is_arm.copy()
            for name in np.atleast_1d(reduced).tolist():
                check_choice("covariate in reduced", name, self._records.roles.measured())
                word = re.compile(rf"(?<![\w.]){re.escape(name)}(?![\w.])")
                allowed |= [bool(word.search(column)) for column in panel.names]
            chosen._reduced = replace(self._history, allowed=allowed)
        resources = Resources(options.get("n_jobs"), options.get("progress", True))
        chosen._pooled = bool(pooled)
        chosen._regimes = replace(self._regimes, stratified=bool(stratify), resources=resources)
        return Effect.fit(chosen, learners, **options)

    def _estimand(self) -> Regimes:
        return self._regimes

    def _default_estimators(self) -> Sequence[str]:
        hazard = self._msm and self._msm.hazard
        return [name for name in DEFAULT_ESTIMATORS if not (hazard and name == "aiptw")]

    def _slots(self) -> dict[str, Slot | str]:
        roles = {OUTCOME: OUTCOME, TREATMENT: ASSIGNMENT, CENSORING: DROPOUT}
        slots: dict[str, Slot | str] = {
            stem: Slot([role], stem, self._study) for stem, role in roles.items()
        }
        if not any(step.lost.any() for step in self._timeline.panel.steps):
            slots[CENSORING] = "nobody is censored"
        return slots

    def _read_model(self, chosen: Any, slot: Slot, extras: list[Term]) -> dict[str, Model]:
        reader = partial(ModelReader, self._timeline, self._regimes.regimes, slot.kind)
        (role,) = slot.roles
        if slot.kind == OUTCOME:
            return {role: reader(self._reduced, pooled=False).read(chosen)}
        models: dict[str, Model] = {role: reader(self._history, self._pooled).read(chosen)}
        if self._reduced is not self._history:
            models[f"reduced {role}"] = reader(self._reduced, pooled=False).read("glm")
        return models

    def _check_estimators(self, analysis: Analysis) -> None:
        super()._check_estimators(analysis)
        for one in analysis.estimators.values():
            if one.options.fluctuation not in (None, "weighted"):
                raise TmlepyError(
                    "Over time, 1 / g is a weight in the fluctuation: use fluctuation='weighted'."
                )
            if one.name == "aiptw" and self._msm and self._msm.hazard:
                raise TmlepyError(
                    "A-IPTW has no working model for the hazard, as its risks may pass 1."
                )

    def _question(self) -> Question:
        records = self._records
        reduced = {role: f"reduced {kind}" for role, kind in REDUCED.items()}
        return replace(
            self._about_means() if self._summary is None else self._about_terms(self._summary),
            alignment=Alignment(records.ids, None),
            n_covariates=len(records.roles.measured()),
            role_names=KINDS | reduced,
            curve_names=self._compared.labels,
            periods=records.times,
        )

    def _about_means(self) -> Question:
        records, compared, is_event = self._records, self._compared, not self._records.roles.final
        level = "risk" if is_event else "mean"
        own = contrasts.means_and_contrasts(compared, contrasts.scales(self._study), level)
        members, labels = [], []
        for place, end in enumerate(self._ends):
            when = records.labels[end]
            for one in own:
                moved = one.moved(place * len(compared.labels))
                members.append(moved.at(records.times[end], when) if is_event else moved)
            by = f" by time {when}" if is_event else ""
            labels += [f"the regime {name}{by}" for name in compared.labels]
        outcome = "the risk of " * is_event + self._study.outcome.description
        return self._ask(
            f"Regimes for {self._treatment} ({compared.comparison}): effect on {outcome}",
            Parameters(members),
            labels,
            notes=[*absorbing_notes(self._timeline)],
            reference=compared.reference,
        )

    def _about_terms(self, summary: Summary) -> Question:
        assert self._msm is not None
        outcome, link = (
            self._study.outcome.description,
            "logit" if self._study.sample.binary else "identity",
        )
        if not self._records.roles.final:
            outcome = f"the {'hazard' if self._msm.hazard else 'risk'} of {outcome}"
        new_data = NewData([summary.encoder], {}, drop=False)
        return self._ask(
            f"Marginal structural model: {outcome} {self._msm.formula}",
            Parameters([Parameter(name, {i: 1}) for i, name in enumerate(summary.names)]),
            [f"the term {name}" for name in summary.names],
            notes=[*absorbing_notes(self._timeline), f"Working model with the {link} link."],
            curve=Curve(new_data, summary.order, summary.projection.family, link, None),
        )

    def _statement(self) -> Iterator[str]:
        question, records = self._question(), self._records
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
            f"the {'risk' if self._study.sample.binary else 'mean'} of "
            f"{self._study.outcome.description}"
        )
        model = f"a working model ({self._msm.formula}) for " if self._msm else ""
        return (
            f"{model}{what} had everyone followed each regime for {self._treatment} "
            f"({', '.join(self._compared.labels)}), without censoring"
        )

    def _adjusted(self) -> Sequence[str]:
        parts = self._records.roles.covariates
        return [*dict.fromkeys(name for terms in parts for name in terms.labels)]

    def _assumptions(self) -> str:
        window = self._history.window
        past = (
            "the whole past holds"
            if window is None
            else f"the baseline, each period and the {count(window, 'period')} before it hold"
        )
        return (
            f"{past} every confounder of the treatment and of censoring, and each regime is "
            "possible for everyone"
        )
