"""The parameters of `tp.survival` by name, and the question in words."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import batched, chain
from typing import Any

import numpy as np

from tmlepy.errors import Note, count, joined, together
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.columns import label
from tmlepy.questions import contrasts
from tmlepy.questions.base import labelled
from tmlepy.questions.compared import DIFFERENCES, Compared
from tmlepy.questions.survival.estimand import Risks
from tmlepy.questions.survival.events import Events
from tmlepy.questions.survival.follow_up import COMPETING, DROPOUT, ENTRY, HAZARD, of_cause
from tmlepy.questions.survival.methods import HazardMethods
from tmlepy.record import record
from tmlepy.results.labels import Labels
from tmlepy.results.over_time import MEAN_TIMES

# The name and scale of each contrast, and the name of the mean time.
MEASURES = {
    "risk": {
        "ate": "identity",
        "risk_ratio": "log",
        "odds_ratio": "logit",
        "loglog_ratio": "cloglog",
    },
    "survival": {
        "survival_difference": "identity",
        "survival_ratio": "log",
        "survival_odds_ratio": "logit",
        "loglog_ratio": "loglog",
    },
    "event_free": {"event_free_difference": "identity", "event_free_ratio": "log"},
}
HEADINGS = {"iptw": "IPCW", "iptw_ht": "IPCW (HT)", "aiptw": "A-IPCW"}


def cohorts(asked: Compared, causes: Sequence[str] = ("",)) -> list[str]:
    """The name of each curve."""
    arms = asked.compared
    labels = [f"{arms.name} = {one}" for one in arms.labels] if arms else ["any treatment"]
    groups = asked.subgroups.descriptions if asked.subgroups else []
    groups = ["", *(f" and {group}" for group in groups)]
    return [one + group + cause for group in groups for cause in causes for one in labels]


@record
class Wording:
    """`scale` is the measure that is reported."""

    asked: Compared
    events: Events
    risks: Risks
    scale: str

    def _at(self, place: int, level: str, allowed: dict[str, str]) -> list[Parameter]:
        """The parameters that follow from one of each rule's means."""
        asked, times = self.asked, self.risks.times
        members = [Parameter(level, {0: 1}, tested=False)]
        if asked.compared is not None:
            members = contrasts.means_and_contrasts(asked.compared, allowed, level)
            factors = asked.encoded.treatment.parts if asked.encoded.treatment else []
            if len(factors) == 2 and place < len(times) and not asked.of_regimes:
                members += contrasts.interactions(factors[0], factors[1], allowed)
        size, time = len(times) + 1, times[min(place, len(times) - 1)]
        width = len(asked.rules) * size
        parts = [*enumerate(self._causes)]
        if level.startswith("event_free"):
            parts = [(len(parts), "")]
        return [
            one.moved(part * width + place, stride=size).at(time, label(time)).suffixed(cause)
            for part, cause in parts
            for one in members
        ]

    @property
    def _causes(self) -> list[str]:
        """What tells the causes apart in a parameter's name."""
        names = self.events.causes
        return [f" | {name.replace(' = ', '=')}" for name in names] if names[1:] else [""]

    def _mean_times(self, name: str) -> Iterator[Parameter]:
        """The last of each arm's means is the share of the time that is lost, or lived."""
        last = self.risks.times[-1] - self.risks.follow_up.lives.origin
        lived, slope = (last, -last) if (name, self.scale) == ("rmst", "risk") else (0, last)
        for one in self._at(len(self.risks.times), name, {f"{name}_difference": "identity"}):
            terms = {mean: slope * sign for mean, sign in one.terms.items()}
            yield replace(one, terms=terms, constant=0 if one.tested else lived)

    def labels(self) -> Labels:
        asked, times = self.asked, [*self.risks.times, self.risks.times[-1]]
        arms, names = asked.compared, {"ate": DIFFERENCES[asked.population]}
        measures = {names.get(name, name): scale for name, scale in MEASURES[self.scale].items()}
        places, competing = range(len(self.risks.times)), self.risks.competing
        members = [one for place in places for one in self._at(place, self.scale, measures)]
        featured = next(iter(measures)) if arms else self.scale
        shown = [one.name for one in members if one.name.startswith(featured)]
        if competing and self.scale == "risk":
            difference = {"event_free_difference": "identity"}
            members += chain(*(self._at(place, "event_free", difference) for place in places))
        for name in ("time_lost", "event_free_time") if competing else ("rmst",):
            members += self._mean_times(name)
        more: dict[str, Any] = asked.labels
        if self.asked.subgroups:
            n_means = len(asked.rules) * len(times) * len(self.risks.parts)
            members, levels, gaps = contrasts.by_subgroup(members, n_means, self.asked.subgroups)
            more["subgroups"] = levels
            more["modification"] = {
                gap: name
                for gap, name in gaps.items()
                if gap.startswith(featured) and not gap.startswith(MEAN_TIMES)
            }
        unadjusted = "Aalen-Johansen" if self.risks.competing else "Kaplan-Meier"
        return labelled(
            self.asked.encoded,
            self._title(),
            self._estimand_in_words(),
            members,
            [
                f"{name} by time {label(time)}"
                for names in batched(cohorts(asked), len(asked.rules), strict=True)
                for name in names * len(self.risks.parts)
                for time in times
            ],
            notes=[
                *self.events.notes,
                *[self._competing_note()] * competing,
                *asked.notes,
                *self._entry_notes(),
                *[self._grid_note()] * (not self.risks.all_crude),
            ],
            assumptions=self._assumptions(),
            writer=HazardMethods,
            harmless=[DROPOUT, ENTRY],
            fates=self.risks.follow_up.lives.fates(self.events.causes),
            among=asked.among,
            causes=self._causes,
            measure=self.scale,
            shown=shown,
            reference=(arms.reference if arms else 0) * len(times),
            role_names={DROPOUT: "censoring"}
            | {
                of_cause(role, number): name + cause.replace(" |", " for")
                for number, cause in enumerate(self._causes)
                for role, name in ((HAZARD, "outcome"), (COMPETING, "competing event"))
            },
            curve_names=cohorts(asked, [cause.replace(" |", ",") for cause in self._causes]),
            headings=HEADINGS | {"unadjusted": unadjusted},
            **more,
        )

    @property
    def _event(self) -> str:
        return "any event" if self.scale == "event_free" else " and of ".join(self.events.causes)

    def _title(self) -> str:
        event, origin = self._event, self.risks.follow_up.lives.origin
        what = f"{'risk of' if self.scale == 'risk' else 'survival without'} {event}"
        what += f" after {origin:.4g}" * bool(origin)
        title = self.asked.title(f"the {what}") if self.asked.compared else f"The {what}"
        return title + (f", by {self.asked.subgroups.name}" if self.asked.subgroups else "")

    def _competing_note(self) -> str:
        cause = "each cause" if self.events.causes[1:] else self.events.name
        return Note(
            f"time_lost is the mean time after {cause}. event_free is the chance of neither it "
            "nor a competing event, and event_free_time the mean time with neither."
            + " loglog_ratio is a ratio of cumulative subdistribution hazards."
            * bool(self.asked.compared and self.scale != "event_free")
        )

    def _entry_notes(self) -> Iterator[str]:
        follow_up = self.risks.follow_up
        if origin := follow_up.lives.origin:
            yield Note(
                f"Risks and mean times are from {origin:.4g}, given no event by then.",
                f"Risks were counted from time {origin:.4g}, given no event by then.",
            )
        if (entry := follow_up.lives.entry) is None or follow_up.first is None:
            return
        late, missed = int(np.sum(entry > origin)), count(follow_up.passed_over[0], "event")
        if self.risks.all_crude:
            yield Note(
                f"{late:,} of {len(entry):,} people entered late.",
                f"Entry was delayed for {late:,} people.",
            )
            return
        yield Note(
            f"{late:,} of {len(entry):,} people entered late. Risks are averaged over the "
            "covariates of those enrolled, who had lived to enter. The adjusted estimates need a "
            "right model for the hazard: they are not doubly robust.",
            f"Entry was delayed for {late:,} people. Risks were averaged over the covariates of "
            "those who lived to enter, and the adjusted estimates require a correct model for the "
            "hazard.",
        )
        if follow_up.passed_over[0]:
            yield Note(
                "For those estimates, entry is rounded up to the next period, which passes over "
                f"{missed}.",
                "For those estimates, entry was rounded up to the next period, which omitted "
                f"{missed}.",
            )

    def _grid_note(self) -> str:
        ends = [f"{end:.4g}" if end % 1 else label(end) for end in self.risks.follow_up.ends]
        shown = ends if len(ends) <= 8 else [*ends[:3], "...", *ends[-2:]]
        return Note(
            f"{self.events.surv.stop.label} is cut into {count(len(ends), 'period')}, ending at "
            f"{', '.join(shown)}.",
            f"Follow-up was divided into {count(len(ends), 'period')}, "
            + (
                f"ending at times {joined(ends)}."
                if ends[1:] and shown is ends
                else f"up to time {ends[-1]}."
            ),
        )

    def _estimand_in_words(self) -> str:
        event = self._event
        what = "risk of" if self.scale == "risk" else "chance of being without"
        arms = f" {self.asked.intervention} and" if self.asked.compared else ""
        rmst = "" if self.risks.competing else "; rmst is the mean time without it"
        times = f"time{'s' * (len(self.risks.times) > 1)} {joined(map(label, self.risks.times))}"
        lived = "lost to" if self.risks.competing and self.scale == "risk" else "without"
        named = f"the event {event if event[0] == '(' else f'({event})'}"
        if self.events.causes[1:]:
            named = f"each of the competing events ({joined(self.events.causes)})"
        paper = (
            f"the {what} {event if self.scale == 'event_free' else named} by {times}, and the "
            f"restricted mean time {lived} it, had{arms} nobody been censored"
        )
        return Note(
            f"the {what} {event} by each time, had{arms} nobody been censored{rmst}",
            self.asked.in_paper(paper),
        )

    def _assumptions(self) -> str:
        late = self.risks.follow_up.first is not None
        censoring = Note("censoring says nothing about", "censoring is independent of")
        if late:
            censoring = Note(
                "entry and censoring say nothing about", "entry and censoring are independent of"
            )
        if self.asked.compared is None:
            return together("given the covariates, ", censoring, " the event")
        given = Note("; ", "; and that, "), "given them and the treatment, "
        return together(self.asked.assumptions, *given, censoring, " the event")
