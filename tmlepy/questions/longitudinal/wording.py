"""A question about regimes in words: its title, parameters, assumptions and notes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from tmlepy.core.ratio import RATIO
from tmlepy.errors import (
    Note,
    count,
    joined,
    together,
)
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.new_data import NewData
from tmlepy.inputs.policies import pile_note
from tmlepy.inputs.regimes import OddsTimes, WorkingModel, odds_of
from tmlepy.inputs.rows import Alignment
from tmlepy.inputs.treatment import Arms
from tmlepy.questions import contrasts
from tmlepy.questions.base import abridged, labelled
from tmlepy.questions.compared import ODDS_NOTE
from tmlepy.questions.longitudinal.designs import History
from tmlepy.questions.longitudinal.doses import DoseRegime
from tmlepy.questions.longitudinal.mechanism import ASSIGNMENT, DROPOUT, KINDS, REDUCED
from tmlepy.questions.longitudinal.methods import RegimeMethods
from tmlepy.questions.longitudinal.panel import Regime
from tmlepy.questions.longitudinal.records import persons
from tmlepy.questions.longitudinal.timeline import Timeline
from tmlepy.questions.longitudinal.working_model import Summary
from tmlepy.record import record
from tmlepy.results import policies
from tmlepy.results.labels import Labels
from tmlepy.results.regime_words import defined
from tmlepy.results.working_model import Predictor

ABSENT = {
    kind: f"The {kind} plot is for one treatment. For regimes, use plot('weights')."
    for kind in ("overlap", "influence")
}
ROLE_NAMES = KINDS | {role: f"reduced {kind}" for role, kind in REDUCED.items()}


@record
class Wording:
    """The regimes are `named` as the user gave them, and the periods in `ends` are reported.

    The `history` may have been `shortened` to suit the data, and the dead may count as `worst`.
    """

    timeline: Timeline
    named: Mapping[str, Any]
    regimes: Sequence[Regime]
    compared: Arms
    ends: Sequence[int]
    history: History
    shortened: bool
    msm: WorkingModel | None
    worst: float | None

    @property
    def survivors(self) -> bool:
        return self.worst is None and bool(self.timeline.records.died.any())

    def of_means(self, timed: bool) -> Labels:
        """With their times in the names, if `timed`."""
        records, people, compared = self.timeline.records, self.timeline.people, self.compared
        level, by = ("mean", "at") if records.roles.final else ("risk", "by")
        own = contrasts.means_and_contrasts(compared, contrasts.scales(people), level)
        members, means = [], []
        for place, end in enumerate(self.ends):
            when = records.labels[end]
            for one in own:
                moved = one.moved(place * len(compared.labels))
                members.append(moved.at(records.times[end], when) if timed else moved)
            means += [
                f"the regime {name}" + f" {by} time {when}" * timed for name in compared.labels
            ]
        outcome = "the risk of " * (not records.roles.final) + self._outcome
        title = f"Regimes for {self._treatment} ({compared.comparison}): effect on {outcome}"
        return self._labelled(title, members, means, reference=compared.reference, measure=level)

    def of_terms(self, summary: Summary) -> Labels:
        assert self.msm is not None
        outcome, people = self._outcome, self.timeline.people
        if not self.timeline.records.roles.final:
            outcome = f"the {'hazard' if self.msm.hazard else 'risk'} of {outcome}"
        link = "logit" if people.data.binary else "identity"
        note = Note(
            f"Working model with the {link} link.", f"The working model had the {link} link."
        )
        new_data = NewData([summary.encoder], {}, drop=False)
        return self._labelled(
            f"Marginal structural model: {outcome} {self.msm.formula}",
            [Parameter(name, {i: 1}) for i, name in enumerate(summary.names)],
            [f"the term {name}" for name in summary.names],
            note,
            predictor=Predictor(new_data, summary.order, summary.projection.family, link, None),
        )

    def _labelled(
        self,
        title: str,
        parameters: Sequence[Parameter],
        means: Sequence[str],
        *notes: str,
        **more: Any,
    ) -> Labels:
        timeline, records, dosed = self.timeline, self.timeline.records, self._dosed
        labels = labelled(
            timeline.people,
            title,
            self._estimand(),
            parameters,
            means,
            assumptions=self._assumptions(),
            notes=[*self._settled(), *self._deaths(), *notes, *self._caveats()],
            absent=ABSENT | (policies.ABSENT if dosed else {}),
            writer=RegimeMethods,
            role_names=ROLE_NAMES | ({ASSIGNMENT: RATIO} if dosed else {}),
            takes_regimes=True,
            regimes=self.compared.labels,
            odds={k: one.factor for k, one in self.named.items() if isinstance(one, OddsTimes)},
            doses=records.roles.treated if dosed else (),
            caps=[*filter(None, map(_cap_note, self.regimes))],
            harmless=[DROPOUT],
            curve_names=self.compared.labels,
            periods=records.times,
            period_arms=[one.treatment.arms if one.treatment else None for one in timeline.studies],
            **more,
        )
        adjusted = dict.fromkeys(name for own in records.roles.covariates for name in own.labels)
        return replace(
            labels,
            words=labels.words._replace(adjusted=[*adjusted]),
            alignment=Alignment(records.ids, None),
            cohort=timeline.described(labels.cohort),
            n_covariates=len(records.roles.measured()),
        )

    @property
    def _dosed(self) -> bool:
        return isinstance(self.regimes[0], DoseRegime)

    @property
    def _treatment(self) -> str:
        treated = self.timeline.records.roles.treated
        return (
            " and ".join(treated[0])
            if self.timeline.records.time
            else abridged([*chain(*treated)], 4)
        )

    @property
    def _outcome(self) -> str:
        return self.timeline.people.outcome.description + " in survivors" * self.survivors

    @property
    def _competing(self) -> list[str]:
        """What may happen in place of an event."""
        roles = self.timeline.records.roles
        return [*dict.fromkeys(one.label for one in roles.competing if one and not roles.final)]

    def _estimand(self) -> str:
        records, people, names = self.timeline.records, self.timeline.people, self.compared.labels
        what = f"the {'risk' if people.data.binary else 'mean'} of {self._outcome}"
        what += " (its cumulative incidence, with a competing event)" * bool(self._competing)
        ends, english = [records.labels[end] for end in self.ends], people.english
        when = f"{'at' if records.roles.final else 'by'} time{'s' * (len(ends) > 1)}"
        model, then = "", f"The reference was “{names[self.compared.reference]}”"
        if self.msm:
            model = f"a working model ({self.msm.formula}) for "
            terms = english.formula(self.msm.formula.partition("~")[2])
            then = (
                f"We summarized {'the hazards' if self.msm.hazard else 'these'} by a working "
                f"marginal structural model with {terms}"
            )
        treatment = self.timeline.studies[0].treatment
        name = self._treatment if records.time else "the treatment"
        rules = defined(english, self.named, name, treatment.arms.labels if treatment else ())
        followed = f"had everyone followed each regime for {self._treatment}"
        return Note(
            f"{model}{what} {followed} ({', '.join(names)}), without censoring",
            f"{what} {when} {joined(ends)}, {followed} over {count(self.ends[-1] + 1, 'period')} "
            f"and nobody been censored. {rules} {then}",
        )

    def _assumptions(self) -> str:
        window = self.history.window
        past = Note("the whole past holds", "the measured past includes")
        if window is not None:
            said = "the baseline, each period and the {} before it {}".format
            periods = count(window, "period")
            past = Note(said(periods, "hold"), said(periods.removeprefix("1 "), "include"))
        chosen, panel = "the treatment and of ", self.timeline.panel
        if self.timeline.people.trial:
            later = (step for step in panel.steps[1:] if self.timeline.treatments(step.period))
            changes = any(panel.free(step).any() for step in later)
            chosen = "changes of treatment after the randomization and of " * changes
        possible = "each regime is possible for everyone"
        positivity = Note(f", and {possible}", f", and that {possible} (positivity)")
        return together(past, f" every confounder of {chosen}censoring", positivity)

    def _settled(self) -> Iterator[str]:
        panel, treatment = self.timeline.panel, self.timeline.studies[0].treatment
        if treatment and panel.settled.any():
            kept = np.unique(panel.arm[panel.settled])
            levels = " or ".join(one for k, one in enumerate(treatment.arms.labels) if k in kept)
            yield Note(
                f"Nobody leaves the level {levels}, so staying on it is taken as certain.",
                f"Since nobody left the treatment level {levels}, the probability of staying on it "
                "was taken as 1.",
            )

    def _deaths(self) -> Iterator[str]:
        if competing := self._competing:
            each = (self.timeline.people.english.term(one, "being") for one in competing)
            yield Note(
                f"Competing event: {joined(competing, 'or')}. Risks are cumulative incidences.",
                f"People with the competing event ({joined(each, 'or')}) were not censored, but "
                "counted as never having the outcome.",
            )
        dead = persons(int(self.timeline.records.died.sum()))
        if self.worst is not None:
            yield Note(
                f"Death is part of the outcome: {dead} who died count as {self.worst:g}.",
                f"The {dead} who died were given an outcome of {self.worst:g}.",
            )
        elif self.survivors:
            yield Note(
                f"{dead} died. Each mean is of those who would be alive under its regime, so a "
                "contrast may also reflect who survives. Report the risk of death beside it, or "
                "give competing_value= to make death part of the outcome.",
                f"Since {dead} died, each mean is of those who would be alive under its regime, "
                "and a contrast may also reflect who survives.",
            )

    def _caveats(self) -> Iterator[str]:
        if not self._dosed and any(map(odds_of, self.named.values())):
            yield ODDS_NOTE
        if self.shortened:
            yield Note(
                "The whole past has too many columns, so the models see the first period and the "
                f"last {self.history.window}. If others confound too, set history=."
            )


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
