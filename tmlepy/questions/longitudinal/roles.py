"""Which columns play which part in each period."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from tmlepy.errors import TmlepyError
from tmlepy.inputs import regimes as rules
from tmlepy.inputs.expressions import Factor, arguments, expression
from tmlepy.inputs.formula import Terms, main_terms, split
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.surv import Surv, read_surv
from tmlepy.inputs.variables import listed, misplaced, variable
from tmlepy.record import record

LONG, WIDE = "Y ~ A | W + L", "Y ~ A1 + A2 | W + L1 | L2"


LAG = re.compile(r"(?<![\w.`])lag\(\s*(`[^`]*`|[^\W\d][\w.]*)\s*(?:,\s*(\d+)\s*)?\)")
BASELINE = re.compile(r"(?<![\w.`])baseline\(\s*(?:`([^`]*)`|([^\W\d][\w.]*))\s*\)")


def with_baselines(text: str) -> str:
    """Write each baseline(x) as the name of a column."""
    return BASELINE.sub(lambda match: f"`baseline({match[1] or match[2]})`", text)


@record
class Roles:
    """The variables of each period. A long frame has the same ones in all."""

    covariates: Sequence[Terms]
    treatments: Sequence[Sequence[Factor]]
    censored: Sequence[Factor | None]
    events: Sequence[Factor | None]
    competing: Sequence[Factor | None]
    # The outcome at the end of the study, where there are no events.
    final: Factor | None
    # The exact times of the event or, for another outcome, of the competing one.
    timed: Surv | None = None

    @property
    def exact(self) -> bool:
        """Whether the outcome itself is an event at an exact time."""
        return self.timed is not None and self.events[0] == self.timed.status

    def repeated(self, periods: int) -> Roles:
        lists = self.covariates, self.treatments, self.censored, self.events, self.competing
        return Roles(*([*one] * periods for one in lists), self.final, self.timed)  # type: ignore[arg-type, call-arg]

    @cached_property
    def treated(self) -> list[list[str]]:
        """Each period's treatment columns."""
        return [[factor.columns[0] for factor in own] for own in self.treatments]

    def measured(self, period: int | None = None) -> list[str]:
        """The covariates' columns up to a period, or in all."""
        known = self.covariates if period is None else self.covariates[: period + 1]
        return [*dict.fromkeys(name for terms in known for name in terms.columns)]

    def results(self, period: int) -> list[str]:
        """The columns that come after a period's treatment."""
        factors = self.censored[period], self.events[period], self.competing[period], self.final
        timed = self.timed.columns if self.timed else []
        return [*(name for factor in factors if factor for name in factor.columns), *timed]


def check_lags(text: str) -> None:
    if isinstance(text, str) and re.search(r"(?<![\w.`])lag\s*\(", LAG.sub("", text)):
        raise TmlepyError(
            f"In {text!r}, lag() takes a column's name and then any number of periods back, as in "
            "lag(x) or lag(x, 2). For the lag of an expression, write log(lag(x)), say."
        )


def read_roles(
    formula: str,
    source: DataOptions,
    keys: Sequence[str],
    censored: Any,
    competing: Any,
    regimes: Any,
) -> Roles:
    """`keys` are a long frame's columns for the person and the period."""
    names, (left, (right, *parts)) = source.names, split(formula, LONG if keys else WIDE)
    parts = parts or ["1"]
    if LAG.search(formula):
        raise TmlepyError(
            "The question's formula needs no lag(): earlier periods are adjusted for, as far back "
            "as history=."
        )
    events = [expression(text, names) for text in arguments(left, "Event") or ()]
    if timed := read_surv(left, names):
        if timed.status is None or censored is not None:
            raise TmlepyError(f"{left!r} needs a status, which takes the place of censored=.")
        events = [timed.status]
    elif isinstance(competing, str) and (timed := read_surv(competing, names)):
        if timed.start is not None or timed.status is None:
            raise TmlepyError(f"Write a timed death as Surv(time, status), not {competing!r}.")
        competing = timed.status.label
    final, terms = None if events else expression(left, names), listed(right, names)
    treatments = [terms.factors] if keys else [list(term) for term in terms.terms]
    # After one treatment at baseline, each further part holds interim markers.
    periods = 1 if keys else max(len(treatments), len(events), len(parts) * (len(treatments) == 1))
    if not terms.factors or not all(factor.plain for factor in terms.factors):
        raise TmlepyError(
            "Name the treatment's own columns before the first '|', as in "
            f"{LONG if keys else WIDE!r}."
        )
    if not 1 <= len(parts) <= periods or len(events) not in (0, periods):
        raise TmlepyError(
            f"A long frame takes id= and time=, with a formula like {LONG!r}. A wide one has a "
            f"part of covariates for each treatment, as in {WIDE!r}, and any Event() a column for "
            f"each period. {formula!r} fits neither."
        )
    nothing: Sequence[Factor | None] = [None] * periods
    roles = Roles(
        covariates=[],
        treatments=treatments + [[]] * (periods - len(treatments)),
        censored=_by_period(censored, periods, names, "censored"),
        events=events or nothing,
        competing=_by_period(competing, periods, names, "competing"),
        final=final,
        timed=timed,
    )
    used = dict.fromkeys(terms.columns, "treatment")
    used |= {name: "outcome or censoring" for t in range(periods) for name in roles.results(t)}
    taken = {*used, *keys, *source.taken}
    dot = main_terms(name for name in names if keys and name not in taken)
    covariates = [listed(part, names, dot) for part in parts] + [Terms(())] * (periods - len(parts))
    for name in (name for own in covariates for name in own.columns if name in used):
        # A change from baseline may be adjusted for the baseline.
        if final is None or len(final.columns) == 1 or name not in final.columns:
            raise misplaced(name, used[name], "a covariate")
    if keys and isinstance(regimes, Mapping):
        known = {*used, *keys, *covariates[0].columns}
        read = dict.fromkeys(_columns(list(regimes.values()), names))
        tailoring = main_terms(name for name in read if name not in known)
        covariates = [Terms(covariates[0].terms + tailoring)]
    if trial := source.design.trial:  # Strata confound, if their allocations differ.
        named = (source.table.find(name, "strata") for name in trial.strata or ())
        strata = tuple(
            (Factor.column(name, True),) for name in named if name not in covariates[0].columns
        )
        covariates[0] = Terms(covariates[0].terms + strata)
    return replace(roles, covariates=covariates)


def _by_period(given: Any, periods: int, names: tuple[str, ...], what: str) -> list[Factor | None]:
    if given is None:
        return [None] * periods
    each = given if isinstance(given, list | tuple) else [given]
    if len(each) != periods:
        raise TmlepyError(
            f"{what} needs one column for a long frame, and for a wide one a list with a column or "
            f"None for each period ({periods} here)."
        )
    return [None if one is None else variable(one, names, what) for one in each]


def _columns(rule: Any, names: tuple[str, ...]) -> Iterator[str]:
    """What the rules read, which must be adjusted for."""
    for text in (one for one in rules.parts(rule) if isinstance(one, str)):
        with suppress(TmlepyError):  # It may be a level; if not, reading it says so.
            yield from expression(LAG.sub(r"\1", text), names).columns
