"""Read the regimes that change a dose over time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tmlepy.errors import TmlepyError
from tmlepy.inputs.doses import Setting, as_numbers, from_numbers, received
from tmlepy.inputs.policies import Policy, changes_dose, takes_name
from tmlepy.inputs.regimes import Received, by_dose
from tmlepy.inputs.treatment import is_continuous
from tmlepy.questions.longitudinal.doses import DoseRegime
from tmlepy.questions.longitudinal.foresight import OTHER_ROWS
from tmlepy.questions.longitudinal.records import Records
from tmlepy.questions.longitudinal.regimes import by_period, checked, known_by
from tmlepy.questions.longitudinal.roles import LAG, with_baselines
from tmlepy.questions.longitudinal.timeline import Timeline


def _rules(name: str, regime: Any, records: Records) -> Iterator[tuple[int, Any]]:
    """Each period with a dose, and its rule. A dict may name the doses of any period."""
    treated = records.roles.treated
    named = by_dose(regime, [dose for own in treated for dose in own])
    for period, rule in by_period(name, regime, records):
        if named:
            rule = {dose: rule[dose] for dose in treated[period] if dose in rule} or Received.AS_IS
        yield period, rule


def change_doses(regimes: Mapping[str, Any], records: Records) -> bool:
    """Whether the treatment is continuous, or any rule reads that of its own period."""

    def now(rule: Any) -> Any:
        if isinstance(rule, tuple):
            return tuple(map(now, rule))
        return LAG.sub("0", with_baselines(rule)) if isinstance(rule, str) else rule

    table, treated = records.rows.table, records.roles.treated
    if any(
        not f.declared and is_continuous(table[f.columns[0]]) for f in records.roles.treatments[0]
    ):
        return True
    rules = (one for name, regime in regimes.items() for one in _rules(name, regime, records))
    distinct = {(id(rule), *treated[period]): (period, rule) for period, rule in rules}
    return any(
        changes_dose(now(rule), treated[period], table) for period, rule in distinct.values()
    )


def read_policy(name: str, regime: Any, timeline: Timeline) -> tuple[DoseRegime, Setting]:
    """The regime, and the columns of the table had it been followed in each row's own period."""
    records, panel, treated = timeline.records, timeline.panel, timeline.records.roles.treated
    _check_wide(name, regime, records)
    table, moves = timeline.studies[0].rows.table, {}
    like = received([dose for own in treated for dose in own], table)
    columns, policies = dict(zip(like, as_numbers(like), strict=True)), dict[int, Any]()
    rules = dict(_rules(name, regime, records))
    for period, rule in rules.items():
        key = id(rule) if records.time else period
        if key not in policies:
            policies[key] = _policy(name, rule, timeline, period)
        (policy, whole), seen = policies[key], records.treated[period]
        rows = records.row[period, seen]
        given, move = policy.move(whole.select(rows))
        moves[period] = move.among(seen)
        for dose, line in zip(given, as_numbers(given), strict=True):
            columns[dose][rows] = line
    setting = from_numbers(np.array([*columns.values()]), like)
    studies = {timeline.studies[period]: None for period in rules}
    settings = {one: one.with_doses([setting]).features.settings for one in studies}
    lines = {t: settings[timeline.studies[t]][..., records.row[t]] for t in rules}
    chances = [np.ones((1, 1))] * len(treated)
    own = DoseRegime(name, 0, chances, panel, None, moves=moves, lines=lines, doses=treated)
    return own, setting


def _policy(name: str, rule: Any, timeline: Timeline, period: int) -> tuple[Policy, Any]:
    """One period's, with the table that has its lags."""
    table, doses = timeline.studies[period].rows.table, timeline.treatments(period)

    def with_lags(one: Any) -> Any:
        nonlocal table
        if isinstance(one, Mapping):
            return {dose: with_lags(own) for dose, own in one.items()}
        if isinstance(one, str):
            one, lagged = checked(name, one, timeline, period, doses)
            table = table.with_columns({k: lagged[k] for k in lagged.keys if k not in table.keys})
        return tuple(map(with_lags, one)) if isinstance(one, tuple) else one

    known: Sequence[str] = [one for one in known_by(timeline, period) if one in table.keys]
    policy = Policy(name, with_lags(rule), doses, known)
    if timeline.records.time and policy.reads_other_rows(table):
        raise TmlepyError(
            f"The regime {name!r} {OTHER_ROWS} Write a summary, such as sd(x), as a number."
        )
    return policy, table


def _check_wide(name: str, regime: Any, records: Records) -> None:
    """Each period's dose has a name of its own there, so one expression cannot serve them all."""
    doses = [own[0] for own in records.roles.treated if own]
    alone = isinstance(regime, str | tuple) or (callable(regime) and not takes_name(regime))
    wide = records.time is None and len(doses) > 1
    if wide and alone and changes_dose(regime, doses, records.rows.table):
        example = [f"0.9 * {dose}" for dose in doses[:2]]
        raise TmlepyError(
            f"In a wide frame, the regime {name!r} needs a list with a rule for each period, as in "
            f"{example}, or a function of the frame and the dose's name, lambda d, a: 0.9 * d[a]."
        )
