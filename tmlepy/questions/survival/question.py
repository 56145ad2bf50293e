"""`tp.survival`: the risk of an event over time under each level of a treatment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tmlepy.arrays import Flags
from tmlepy.core.analysis import Analysis
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS
from tmlepy.core.intervention import Intervention
from tmlepy.core.nuisance import CENSORING, OUTCOME, Fits, Learned
from tmlepy.errors import TmlepyError, check_choice, checks_keywords
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.gaps import Gaps, usual_gaps
from tmlepy.inputs.models import Reader, usual_readers
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.subgroups import read_by
from tmlepy.inputs.variables import listed
from tmlepy.learners.glm import GLM
from tmlepy.questions.base import Question, split_effect
from tmlepy.questions.compared import Compared, needed_for
from tmlepy.questions.imputation import imputable
from tmlepy.questions.survival.estimand import Risks
from tmlepy.questions.survival.events import Events, by_person, read_events
from tmlepy.questions.survival.follow_up import DROPOUT, ENTRY, EVENT, OTHER
from tmlepy.questions.survival.hazards import COX
from tmlepy.questions.survival.kaplan_meier import nelson_aalen
from tmlepy.questions.survival.models import HazardReader
from tmlepy.questions.survival.periods import read_periods
from tmlepy.questions.survival.pieces import pieces
from tmlepy.questions.survival.policies import PolicyRiskResults, PolicyRisks
from tmlepy.questions.survival.results import SurvivalResults
from tmlepy.questions.survival.wording import Wording, cohorts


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
    by: str | Sequence[str] | None = None,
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
    if not isinstance(population, str) or population == "overlap":
        raise TmlepyError(
            "tp.survival takes population='treated' or 'untreated'. The overlap population and a "
            "frame of covariates are for tp.tmle."
        )
    outcome, treatment, covariates = split_effect(formula, "Surv(time, status) ~ A | W1 + W2")
    source = DataOptions.of(data, weights, cluster, missing, missing_outcome, design)
    treatments = listed(treatment, source.names).factors
    group = read_by(by, source.names)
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
        self._asked, self._person = asked, person
        subgroups, compared = asked.subgroups, asked.compared
        lives, rules = events.read(encoded), asked.in_population(asked.rules)
        # Only a rule that gives one arm has a crude curve of its own.
        plain = all(len(pieces(rule, encoded.data)) == 1 for rule in rules)
        plain = plain and grid is None and not (asked.moves or asked.fitted)
        crude, chosen = plain and not encoded.covariates.terms, times is not None
        times, follow_up = read_periods(lives, self._followers(rules), times, grid, not crude)
        pairs = [(other, compared.reference) for other in compared.others] if compared else []
        periods = np.searchsorted(follow_up.ends, times).tolist()
        competing, late = OTHER in lives.status, lives.entry is not None
        if competing and scale == "survival":
            if follow_up.causes > 1:
                raise TmlepyError("Survival is free of every cause. Name one, or leave out scale.")
            scale = "event_free"
        groups = subgroups.members if subgroups else np.empty((0, len(lives.time)))
        coarse = plain and not np.isin(lives.event_times(times[-1]), follow_up.ends).all()
        risks: Callable[..., Risks] = Risks
        if asked.moves:
            risks = partial(PolicyRisks, moves=asked.moves, doses=encoded.variables.doses)
        self._risks = risks(
            follow_up,
            periods,
            competing,
            rules,
            groups,
            pairs,
            scale == "survival",
            event_free=competing,
            exact=["unadjusted", *DEFAULT_ESTIMATORS * crude] * coarse,
            sizes=[len(one.levels) for one in subgroups.each] if subgroups else (),
        )
        as_received = encoded.with_doses([]) if asked.moves else encoded
        outcomes = [role for one in self._risks.causes for role in one.events]
        readers: dict[str, Reader | str] = {
            OUTCOME: HazardReader(encoded, follow_up, outcomes),
            CENSORING: HazardReader(as_received, follow_up, [DROPOUT]),
            ENTRY: HazardReader(as_received, follow_up, [ENTRY]) if late else "nobody enters late",
        }
        super().__init__(
            encoded,
            self._risks,
            replace(Wording(asked, events, self._risks, scale).labels(), own_times=chosen),
            usual_readers(encoded) | readers,
            results=PolicyRiskResults if asked.moves else SurvivalResults,
            estimators=[
                *["unadjusted"] * (not (asked.moves or asked.odds)),
                *(one for one in DEFAULT_ESTIMATORS if not late or one != "iptw"),
            ],
            comparators=dict.fromkeys(COX, Learned(GLM(), encoded.features)),
            settle=self._settled if asked.fitted else None,
        )

    def _followers(self, rules: Sequence[Intervention]) -> dict[str, Flags]:
        """The people on whom each curve rests, by each arm that its rule gives."""
        data, asked, found = self._encoded.data, self._asked, {}
        groups = asked.subgroups.members if asked.subgroups else ()
        each = [*rules, *(rule.within(members) for members in groups for rule in rules)]
        for name, rule in zip(cohorts(asked), each, strict=True):
            own = pieces(rule, data)
            for piece in own:
                several = asked.arms if own[1:] else None
                arm = f" and {several.name} = {several.labels[piece.arm]}" if several else ""
                found[name + arm] = data.assigned[piece.arm] & (piece.weights != 0)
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
        return None if self._encoded.covariates.terms or self._asked.moves else "glm"
