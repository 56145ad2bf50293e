"""`tp.survival`: the risk of an event over time under each level of a treatment."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from tmlepy.arrays import Flags
from tmlepy.core.analysis import Analysis
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS
from tmlepy.core.intervention import Intervention
from tmlepy.core.nuisance import CENSORING, OUTCOME, Fits, Learned
from tmlepy.errors import TmlepyError, check_choice, checks_keywords, count
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.columns import label
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.gaps import Gaps, usual_gaps
from tmlepy.inputs.models import Reader, usual_readers
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.variables import listed, variable
from tmlepy.learners.glm import GLM
from tmlepy.questions import contrasts
from tmlepy.questions.base import Question, labelled, split_effect, usual_assumptions
from tmlepy.questions.compared import DIFFERENCES, Compared, needed_for
from tmlepy.questions.imputation import imputable
from tmlepy.questions.survival.curve import nelson_aalen
from tmlepy.questions.survival.estimand import Risks, pieces
from tmlepy.questions.survival.events import Events, by_person, read_events
from tmlepy.questions.survival.follow_up import (
    COMPETING,
    DROPOUT,
    ENTRY,
    EVENT,
    HAZARD,
    OTHER,
    of_cause,
)
from tmlepy.questions.survival.hazards import COX
from tmlepy.questions.survival.models import HazardReader
from tmlepy.questions.survival.periods import read_periods
from tmlepy.questions.survival.results import SurvivalResults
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


@checks_keywords
@imputable
def survival(
    formula: str,
    data: Any,
    *,
    times: float | Sequence[float] | None = None,
    cause: Any = None,
    id: str | None = None,
    origin: float | None = None,
    grid: int | Sequence[float] | None = None,
    scale: str = "risk",
    population: str = "all",
    by: str | None = None,
    regimes: Mapping[str, Any] | None = None,
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: Any = "raise",
    missing_outcome: str = "model",
) -> Survival:
    """Ask for the risk of an event over time, had everyone received each level of a treatment.

    Parameters
    ----------
    formula
        ``"Surv(time, status) ~ treatment | covariates"`` or, with delayed entry,
        ``Surv(start, stop, status)``. The arguments not listed here are those of `tp.tmle`.
    times
        When to report the risks, in the unit of `time`; by default a few round times. The
        restricted mean survival time is until the last.
    cause
        The level of the status to study, if there are several. The others compete with it. A
        list, or ``"all"``, gives the risk of each.
    id
        The column that names the person, if some have several rows.
    origin
        A landmark: risks are from then on, in those who had no event by then. By default the
        earliest start.
    grid
        The number of periods, or their ends. By default the event times if they are few, and
        otherwise 30 periods. `times` are always among the ends.
    scale
        ``"risk"``, or ``"survival"`` for the chance of no event of any cause.

    Examples
    --------
    >>> import tmlepy as tp
    >>> colon = tp.datasets.load("colon")
    >>> model = tp.survival("Surv(time, event > 0) ~ rx | age + node4", colon, times=[365, 1825])
    >>> model.fit("glm").params.index[:2].tolist()
    ['risk[Lev] at 365', 'risk[Lev+5FU] at 365']
    """
    check_choice("scale", scale, ("risk", "survival"))
    outcome, treatment, covariates = split_effect(formula, "Surv(time, status) ~ A | W1 + W2")
    source = DataOptions.of(data, weights, cluster, missing, missing_outcome, design)
    treatments = listed(treatment, source.names).factors
    group = None if by is None else variable(by, source.names, "by")
    person = None if id is None else source.table.find(id, "id")
    events, variables, source = read_events(outcome, treatments, covariates, source, cause, person)
    variables = needed_for(variables, source, group, regimes)
    events, source = by_person(events, variables, source, person, origin)
    asked = Compared.read(source, variables, reference, population, group, regimes)
    return Survival(asked, events, times, grid, scale, person)


class Survival(Question):
    """The question that `tp.survival` asks. Print it to read it, and call `fit` to answer it."""

    def __init__(
        self, asked: Compared, events: Events, times: Any, grid: Any, scale: str, person: str | None
    ) -> None:
        self._encoded = encoded = asked.encoded
        self._asked, self._events, self._scale, self._person = asked, events, scale, person
        self._subgroups, compared = asked.subgroups, asked.compared
        lives, rules = events.read(encoded), asked.in_population(asked.rules)
        cohorts, adjusted = self._followers(rules), bool(encoded.covariates.terms)
        self._times, follow_up = read_periods(lives, cohorts, times, grid, adjusted)
        pairs = [(other, compared.reference) for other in compared.others] if compared else []
        periods = np.searchsorted(follow_up.ends, self._times).tolist()
        competing, late = OTHER in lives.status, lives.entry is not None
        if competing and scale == "survival":
            if follow_up.causes > 1:
                raise TmlepyError("Survival is free of every cause. Name one, or leave out scale.")
            self._scale = "event_free"
        groups = self._subgroups.members if self._subgroups else np.empty((0, len(lives.time)))
        self._risks = Risks(
            follow_up,
            periods,
            competing,
            rules,
            groups,
            pairs,
            self._scale == "survival",
            event_free=competing,
        )
        hazards = partial(HazardReader, encoded, follow_up)
        readers: dict[str, Reader | str] = {
            OUTCOME: hazards([role for one in self._risks.causes for role in one.events]),
            CENSORING: hazards([DROPOUT]),
            ENTRY: hazards([ENTRY]) if late else "nobody enters late",
        }
        super().__init__(
            encoded,
            self._risks,
            self._labelled(),
            usual_readers(encoded) | readers,
            results=SurvivalResults,
            estimators=[
                "unadjusted",
                *(one for one in DEFAULT_ESTIMATORS if not late or one != "iptw"),
            ],
            comparators=dict.fromkeys(COX, Learned(GLM(), encoded.features)),
            settle=self._settled if asked.feasible else None,
        )

    def _followers(self, rules: Sequence[Intervention]) -> dict[str, Flags]:
        """The people on whom each curve rests, by each arm that its rule gives."""
        data, asked, found = self._encoded.data, self._asked, {}
        groups = self._subgroups.members if self._subgroups else ()
        each = [*rules, *(rule.within(members) for members in groups for rule in rules)]
        for name, rule in zip(self._cohorts(), each, strict=True):
            own = pieces(rule, data)
            for piece in own:
                arm = (
                    f" and {asked.arms.name} = {asked.arms.labels[piece.arm]}"
                    if asked.arms and own[1:]
                    else ""
                )
                found[name + arm] = data.assigned[piece.arm] & (piece.weights > 0)
            if not own:
                found[name] = np.zeros(len(data.y), dtype=bool)
        for name, rows in found.items():
            if not rows.any():
                raise TmlepyError(f"There is no row with {name}, so its risk is unknown.")
        return found

    def _settled(self, analysis: Analysis, fits: Fits) -> Risks:
        rules = self._asked.in_population(self._asked.settled(analysis, fits))
        self._followers(rules)
        return replace(self._risks, rules=rules)

    def _gaps(self, table: Frame, auxiliary: Sequence[str]) -> Gaps:
        """Each cause and the cumulative hazard stand for the outcome (White and Royston 2009)."""
        lives = self._risks.follow_up.lives
        causes = [lives.status == code for code in (EVENT, OTHER)]
        causes += [lives.cause == number for number in range(2, self._risks.follow_up.causes)]
        lines = [*np.array(causes, dtype=float), *nelson_aalen(lives)]
        return usual_gaps(table, self._encoded, auxiliary, lines, self._person)

    @property
    def grid(self) -> Any:
        """The ends of the periods."""
        return self._risks.follow_up.ends.copy()

    def _default_learners(self) -> Any:
        """Without covariates there is nothing to learn."""
        return None if self._encoded.covariates.terms else "glm"

    def _cohorts(self, causes: Sequence[str] = ("",)) -> list[str]:
        arms = self._asked.compared
        labels = [f"{arms.name} = {one}" for one in arms.labels] if arms else ["any treatment"]
        groups = self._subgroups.descriptions if self._subgroups else []
        groups = ["", *(f" and {group}" for group in groups)]
        return [one + group + cause for group in groups for cause in causes for one in labels]

    def _at(self, place: int, level: str, allowed: dict[str, str]) -> list[Parameter]:
        """The parameters that follow from one of each rule's means."""
        treatment, size, asked = self._encoded.treatment, len(self._times) + 1, self._asked
        members = [Parameter(level, {0: 1}, tested=False)]
        if treatment is not None and asked.compared is not None:
            members = contrasts.means_and_contrasts(asked.compared, allowed, level)
            if len(treatment.parts) == 2 and place < len(self._times) and not asked.of_regimes:
                members += contrasts.interactions(treatment.parts[0], treatment.parts[1], allowed)
        time, width = self._times[min(place, size - 2)], len(asked.rules) * size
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
        names = self._events.causes
        return [f" | {name.replace(' = ', '=')}" for name in names] if names[1:] else [""]

    def _mean_times(self, name: str) -> Iterator[Parameter]:
        """The last of each arm's means is the share of the time that is lost, or lived."""
        last = self._times[-1] - self._risks.follow_up.lives.origin
        lived, slope = (last, -last) if (name, self._scale) == ("rmst", "risk") else (0, last)
        for one in self._at(len(self._times), name, {f"{name}_difference": "identity"}):
            terms = {mean: slope * sign for mean, sign in one.terms.items()}
            yield replace(one, terms=terms, constant=0 if one.tested else lived)

    def _labelled(self) -> Labels:
        asked, times = self._asked, [*self._times, self._times[-1]]
        arms, names = asked.compared, {"ate": DIFFERENCES[asked.population]}
        measures = {names.get(name, name): scale for name, scale in MEASURES[self._scale].items()}
        places, competing = range(len(self._times)), self._risks.competing
        members = [one for place in places for one in self._at(place, self._scale, measures)]
        featured = next(iter(measures)) if arms else self._scale
        shown = [one.name for one in members if one.name.startswith(featured)]
        if competing and self._scale == "risk":
            difference = {"event_free_difference": "identity"}
            members += [
                one for place in places for one in self._at(place, "event_free", difference)
            ]
        for name in ("time_lost", "event_free_time") if competing else ("rmst",):
            members += self._mean_times(name)
        more: dict[str, Any] = {}
        if self._subgroups:
            n_means = len(asked.rules) * len(times) * len(self._risks.parts)
            members, levels, gaps = contrasts.by_subgroup(members, n_means, self._subgroups)
            more["subgroups"] = self._subgroups.name, levels
            more["modification"] = [
                gap for gap in gaps if gap.startswith(featured) and not gap.startswith(MEAN_TIMES)
            ]
        unadjusted = "Aalen-Johansen" if self._risks.competing else "Kaplan-Meier"
        return labelled(
            self._encoded,
            self._title(),
            self._estimand_in_words(),
            members,
            [
                f"{name} by time {label(time)}"
                for names in batched(self._cohorts(), len(asked.rules), strict=True)
                for name in names * len(self._risks.parts)
                for time in times
            ],
            notes=[
                *self._events.notes,
                *[self._competing_note()] * competing,
                *asked.notes,
                *self._entry_notes(),
                self._grid_note(),
            ],
            assumptions=self._assumptions(),
            harmless=[DROPOUT, ENTRY],
            among=asked.among,
            causes=self._causes,
            measure=self._scale,
            shown=shown,
            reference=(arms.reference if arms else 0) * len(times),
            role_names={DROPOUT: "censoring"}
            | {
                of_cause(role, number): name + cause.replace(" |", " for")
                for number, cause in enumerate(self._causes)
                for role, name in ((HAZARD, "outcome"), (COMPETING, "competing event"))
            },
            curve_names=self._cohorts([cause.replace(" |", ",") for cause in self._causes]),
            headings=HEADINGS | {"unadjusted": unadjusted},
            **more,
        )

    @property
    def _event(self) -> str:
        return " and of ".join(self._events.causes)

    def _title(self) -> str:
        event, origin = self._event, self._risks.follow_up.lives.origin
        what = {"risk": f"risk of {event}", "survival": f"survival without {event}"}.get(
            self._scale, "survival without any event"
        )
        what += f" after {origin:.4g}" * bool(origin)
        title = self._asked.title(f"the {what}") if self._asked.arms else f"The {what}"
        return title + (f", by {self._subgroups.name}" if self._subgroups else "")

    def _competing_note(self) -> str:
        cause = "each cause" if self._events.causes[1:] else self._events.name
        return (
            f"time_lost is the mean time after {cause}. event_free is the chance of neither it "
            "nor a competing event, and event_free_time the mean time with neither."
        )

    def _entry_notes(self) -> Iterator[str]:
        follow_up = self._risks.follow_up
        if origin := follow_up.lives.origin:
            yield f"Risks and mean times are from {origin:.4g}, given no event by then."
        if (entry := follow_up.lives.entry) is None or follow_up.first is None:
            return
        yield (
            f"{np.sum(entry > origin):,} of {len(entry):,} people entered late. Risks are averaged "
            "over the covariates of those enrolled, who had lived to enter. The adjusted estimates "
            "need a right model for the hazard: they are not doubly robust."
        )
        if missed := follow_up.passed_over[0]:
            yield (
                "For those estimates, entry is rounded up to the next period, which passes over "
                f"{count(missed, 'event')}."
            )

    def _grid_note(self) -> str:
        ends = [f"{end:.4g}" if end % 1 else label(end) for end in self._risks.follow_up.ends]
        shown = ends if len(ends) <= 8 else [*ends[:3], "...", *ends[-2:]]
        return (
            f"{self._events.surv.stop.label} is cut into {count(len(ends), 'period')}, ending at "
            f"{', '.join(shown)}."
        )

    def _estimand_in_words(self) -> str:
        event = "any event" if self._scale == "event_free" else self._event
        what = "risk of" if self._scale == "risk" else "chance of being without"
        arms = f" {self._asked.intervention} and" if self._asked.arms else ""
        rmst = "" if self._risks.competing else "; rmst is the mean time without it"
        return f"the {what} {event} by each time, had{arms} nobody been censored{rmst}"

    def _assumptions(self) -> str:
        late = self._risks.follow_up.first is not None
        censoring = (
            f"{'entry and censoring say' if late else 'censoring says'} nothing about the event"
        )
        if self._asked.arms is None:
            return f"given the covariates, {censoring}"
        return f"{usual_assumptions(self._encoded)}; given them and the arm, {censoring}"
