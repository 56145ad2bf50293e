"""`tp.survival`: the risk of an event over time under each level of a treatment."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from tmlepy.core.catalogue import DEFAULT_ESTIMATORS
from tmlepy.core.nuisance import CENSORING, OUTCOME, Learned
from tmlepy.errors import TmlepyError, check_choice, checks_keywords, count
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.columns import label
from tmlepy.inputs.encoded import EncodedData, read_data
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.models import usual_readers
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.subgroups import grouping, read_subgroups
from tmlepy.inputs.trials import read_trial
from tmlepy.inputs.variables import listed, read_variables, variable
from tmlepy.learners.glm import GLM
from tmlepy.questions import contrasts
from tmlepy.questions.base import Question, labelled, split_effect, usual_assumptions
from tmlepy.questions.imputation import imputable
from tmlepy.questions.survival.estimand import Risks
from tmlepy.questions.survival.events import Events, read_events, read_periods
from tmlepy.questions.survival.follow_up import COMPETING, DROPOUT, HAZARD, OTHER
from tmlepy.questions.survival.hazards import COX
from tmlepy.questions.survival.models import HazardReader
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
    grid: int | Sequence[float] | None = None,
    scale: str = "risk",
    by: str | None = None,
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
        ``"Surv(time, status) ~ treatment | covariates"``. The other arguments not listed here
        are those of `tp.tmle`.
    times
        When to report the risks, in the unit of `time`; by default a few round times. The
        restricted mean survival time is until the last.
    cause
        The level of the status to study, if there are several. The others compete with it.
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
    events, encoded = read_follow_up(
        outcome, treatments, covariates, source, cause, group, reference
    )
    return Survival(encoded, events, times, grid, scale, group)


def read_follow_up(
    outcome: str,
    treatments: Sequence[Factor],
    covariates: str,
    source: DataOptions,
    cause: Any,
    group: Factor | None = None,
    reference: Any = None,
) -> tuple[Events, EncodedData]:
    events, source = read_events(outcome, source, cause)
    others = {"follow-up": events.factors}
    variables = read_variables(
        source.names, events.name, treatments, covariates, source.taken, others
    )
    if group is not None:
        variables = variables.adjusting_for([(grouping(group, source.table),)], modifiers=True)
    return events, read_data(source, replace(variables, censored=True), reference)


class Survival(Question):
    """The question that `tp.survival` asks. Print it to read it, and call `fit` to answer it."""

    def __init__(
        self,
        encoded: EncodedData,
        events: Events,
        times: Any,
        grid: Any,
        scale: str,
        by: Factor | None,
    ) -> None:
        self._encoded = encoded = read_trial(encoded)
        data = encoded.data
        self._events, self._scale = events, scale
        self._arms = encoded.treatment.arms if encoded.treatment else None
        self._subgroups = None if by is None else read_subgroups(by, encoded)
        time, status = events.read(encoded)
        groups = self._subgroups.members if self._subgroups else np.empty((0, len(time)))
        cells = [rows & (members > 0) for members in (1, *groups) for rows in data.assigned]
        for name, rows in zip(self._cohorts(), cells, strict=True):
            if not rows.any():
                raise TmlepyError(f"There is no row with {name}, so its risk is unknown.")
        cohorts, adjusted = (
            dict(zip(self._cohorts(), cells, strict=True)),
            bool(encoded.covariates.terms),
        )
        self._times, follow_up = read_periods(time, status, cohorts, times, grid, adjusted)
        pairs = [(other, self._arms.reference) for other in self._arms.others] if self._arms else []
        periods = np.searchsorted(follow_up.ends, self._times).tolist()
        competing = OTHER in status
        if competing and scale == "survival":
            self._scale = "event_free"
        complement = self._scale == "survival"
        self._risks = Risks(
            follow_up, periods, competing, groups, pairs, complement, event_free=competing
        )
        hazards = partial(HazardReader, encoded, follow_up)
        super().__init__(
            encoded,
            self._risks,
            self._labelled(),
            usual_readers(encoded)
            | {OUTCOME: hazards(self._risks.events), CENSORING: hazards([DROPOUT])},
            results=SurvivalResults,
            estimators=("unadjusted", *DEFAULT_ESTIMATORS),
            comparators=dict.fromkeys(COX, Learned(GLM(), encoded.features)),
        )

    @property
    def grid(self) -> Any:
        """The ends of the periods."""
        return self._risks.follow_up.ends.copy()

    def _default_learners(self) -> Any:
        """Without covariates there is nothing to learn."""
        return None if self._encoded.covariates.terms else "glm"

    def _cohorts(self) -> list[str]:
        arms = self._arms
        labels = [f"{arms.name} = {one}" for one in arms.labels] if arms else ["any treatment"]
        groups = self._subgroups.descriptions if self._subgroups else []
        return labels + [f"{one} and {group}" for group in groups for one in labels]

    def _at(self, place: int, level: str, allowed: dict[str, str]) -> list[Parameter]:
        """The parameters that follow from one of each arm's means."""
        treatment, size = self._encoded.treatment, len(self._times) + 1
        members = [Parameter(level, {0: 1}, tested=False)]
        if treatment is not None:
            members = contrasts.means_and_contrasts(treatment.arms, allowed, level)
            if len(treatment.parts) == 2 and place < len(self._times):
                members += contrasts.interactions(treatment.parts[0], treatment.parts[1], allowed)
        time = self._times[min(place, size - 2)]
        start = self._encoded.data.n_arms * size * level.startswith("event_free")
        return [one.moved(start + place, stride=size).at(time, label(time)) for one in members]

    def _mean_times(self, name: str) -> Iterator[Parameter]:
        """The last of each arm's means is the share of the time that is lost, or lived."""
        last = self._times[-1]
        lived, slope = (last, -last) if (name, self._scale) == ("rmst", "risk") else (0, last)
        for one in self._at(len(self._times), name, {f"{name}_difference": "identity"}):
            terms = {mean: slope * sign for mean, sign in one.terms.items()}
            yield replace(one, terms=terms, constant=0 if one.tested else lived)

    def _labelled(self) -> Labels:
        arms, times, measures = self._arms, [*self._times, self._times[-1]], MEASURES[self._scale]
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
            n_means = self._encoded.data.n_arms * len(times) * len(self._risks.parts)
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
                for names in batched(self._cohorts(), self._encoded.data.n_arms, strict=True)
                for name in names * len(self._risks.parts)
                for time in times
            ],
            notes=[
                *filter(None, [self._events.note, self._competing_note() * competing]),
                self._grid_note(),
            ],
            assumptions=self._assumptions(),
            harmless=[DROPOUT],
            measure=self._scale,
            shown=shown,
            reference=(arms.reference if arms else 0) * len(times),
            role_names={HAZARD: "outcome", COMPETING: "competing event", DROPOUT: "censoring"},
            curve_names=self._cohorts(),
            headings=HEADINGS | {"unadjusted": unadjusted},
            **more,
        )

    def _title(self) -> str:
        arms, event = self._arms, self._events.name
        what = {"risk": f"risk of {event}", "survival": f"survival without {event}"}.get(
            self._scale, "survival without any event"
        )
        title = (
            f"Effect of {arms.name} ({arms.comparison}) on the {what}" if arms else f"The {what}"
        )
        return title + (f", by {self._subgroups.name}" if self._subgroups else "")

    def _competing_note(self) -> str:
        return (
            f"time_lost is the mean time after {self._events.name}. event_free is the chance of "
            "neither it nor a competing event, and event_free_time the mean time with neither."
        )

    def _grid_note(self) -> str:
        ends = [f"{end:.4g}" if end % 1 else label(end) for end in self._risks.follow_up.ends]
        shown = ends if len(ends) <= 8 else [*ends[:3], "...", *ends[-2:]]
        return (
            f"{self._events.time.label} is cut into {count(len(ends), 'period')}, ending at "
            f"{', '.join(shown)}."
        )

    def _estimand_in_words(self) -> str:
        event = "any event" if self._scale == "event_free" else self._events.name
        what = "risk of" if self._scale == "risk" else "chance of being without"
        arms = f" everyone received each level of {self._arms.name} and" if self._arms else ""
        rmst = "" if self._risks.competing else "; rmst is the mean time without it"
        return f"the {what} {event} by each time, had{arms} nobody been censored{rmst}"

    def _assumptions(self) -> str:
        censoring = "censoring says nothing about the event"
        if self._arms is None:
            return f"given the covariates, {censoring}"
        return f"{usual_assumptions(self._encoded)}; given them and the arm, {censoring}"
