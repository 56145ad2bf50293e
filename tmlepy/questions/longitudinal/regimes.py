"""Regimes over time: one rule for every period, a list of rules, or a rule for when to start."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, listing
from tmlepy.inputs.expressions import expression
from tmlepy.inputs.formula import Terms, main_terms
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.regimes import Feasible, OddsTimes, StartWhen, read_regime
from tmlepy.questions.longitudinal.estimand import Regimes
from tmlepy.questions.longitudinal.foresight import OTHER_ROWS
from tmlepy.questions.longitudinal.panel import Regime, of_rows
from tmlepy.questions.longitudinal.records import Records, persons
from tmlepy.questions.longitudinal.timeline import Timeline


def read_schedule(name: str, given: Any, timeline: Timeline, starts: list[int]) -> list[Regime]:
    """The regime as begun in each of `starts`, with the treatments before as received."""
    records, panel = timeline.records, timeline.panel
    rule = given.condition if isinstance(given, StartWhen) else given
    chances: list[Floats | None] = [np.ones((1, 1))] * len(records.row)
    read: dict[tuple[int, int], Floats | None] = {}
    odds: dict[int, Floats] = {}
    for period, one in by_period(name, rule, records):
        if isinstance(one, OddsTimes) and (treatment := timeline.studies[period].treatment):
            odds |= {period: one.of(treatment.arms).factors} if one.factor != 1 else {}
        # A long frame's periods share a study, so one rule is read once for all of them.
        key = id(one), id(timeline.studies[period])
        if key not in read:
            read[key] = _policy(name, one, timeline, period)
        chances[period] = of_rows(read[key], records.row[period])
    regimes = []
    for start in starts:
        own = chances[start:]
        if isinstance(given, StartWhen):
            own = _staying_on(name, own, timeline, start)
        regime = Regime.of(name, start, own, panel)
        regimes.append(replace(regime, plan=None, odds=odds) if odds else regime)
    return regimes


def by_period(name: str, rule: Any, records: Records) -> Iterator[tuple[int, Any]]:
    """Each period that has a treatment, with its rule."""
    treated = [period for period, own in enumerate(records.roles.treated) if own]
    if isinstance(rule, list) and len(rule) != len(treated):
        raise TmlepyError(
            f"The regime {name!r} has {len(rule)} entries for {len(treated)} periods with a "
            "treatment."
        )
    return zip(treated, rule if isinstance(rule, list) else [rule] * len(treated), strict=True)


def _staying_on(
    name: str, chances: list[Floats | None], timeline: Timeline, start: int
) -> list[Floats | None]:
    started: Floats = np.zeros(1)
    lines: list[Floats | None] = []
    for line, encoded in zip(chances, timeline.studies[start:], strict=True):
        if encoded.treatment is None:
            lines.append(line)
            continue
        if line is None or len(line) != 2 or not np.isin(line, (0, 1)).all():
            raise TmlepyError(
                f"start_when, in the regime {name!r}, needs a yes-or-no condition and a treatment "
                "with two levels."
            )
        on = 1 - encoded.treatment.arms.baseline("start_when", by_reference=False)
        started = np.maximum(started, line[on])
        lines.append(np.array([1 - started, started] if on else [started, 1 - started]))
    return lines


def _policy(
    name: str, rule: Any, timeline: Timeline, period: int, part: int | None = None
) -> Floats | None:
    """The (arms, rows) chances on the table's rows; None for the treatment as it was received."""
    encoded = timeline.studies[period]
    treatment = encoded.treatment
    assert treatment is not None
    if isinstance(rule, Feasible | StartWhen):
        raise TmlepyError(
            f"In the regime {name!r}: start_when must be the whole regime, and realistic rules are "
            "only for tp.tmle."
        )
    if isinstance(rule, tuple) and part is None:
        return _joint_policy(name, rule, timeline, period)
    arms = treatment.arms if part is None else treatment.parts[part]
    if isinstance(rule, str | Real) and arms.has(rule):
        return np.eye(len(arms.labels))[:, [arms.position(rule, "level")]]
    table, known = encoded.rows.table, known_by(timeline, period)
    if isinstance(rule, str):
        rule, table = checked(name, rule, timeline, period)
    if isinstance(rule, Mapping):
        columns = [one for one in rule.values() if isinstance(one, str)]
        _check_known(name, columns, known, timeline, period)
    variables = replace(encoded.variables, covariates=Terms(main_terms(known)))

    def read(rule: Any, table: Frame) -> Floats | None:
        view = replace(
            encoded,
            source=replace(encoded.source, table=table),
            rows=replace(encoded.rows, table=table),
            treatment=replace(treatment, arms=arms),
            variables=variables,
        )
        target = read_regime(name, rule, view)
        return target.over_all(len(arms.labels)).rule if target.stay_as_observed is None else None

    policy, records = read(rule, table), timeline.records
    computed = callable(rule) or (isinstance(rule, str) and "(" in rule)
    if records.time and computed and policy is not None and policy.shape[1] > 1:
        # A function sees every row. Its first choices must stand when people swap their futures,
        # unless it draws them at random.
        first, other = records.row[0], read(*_with_swapped_futures(rule, table, records))
        moved = other is not None and not np.allclose(policy[:, first], other[:, first])
        if not callable(rule):  # An expression is read on rearranged rows.
            backward = read(rule, table.select(np.arange(len(table))[::-1]))
            moved = moved or not np.allclose(policy, np.asarray(backward)[:, ::-1])
        if moved and np.array_equal(policy, np.asarray(read(rule, table))):
            raise TmlepyError(f"The regime {name!r} {OTHER_ROWS}")
    return policy


def _with_swapped_futures(rule: Any, table: Frame, records: Records) -> tuple[Any, Frame]:
    swapped = np.arange(len(table))
    for row, present in zip(records.row[1:], records.present[1:], strict=True):
        swapped[row[present]] = np.roll(row[present], 1)
    names = records.roles.measured()
    if not callable(rule):
        return rule, table.with_columns({name: table[name][swapped] for name in names})
    return lambda d: rule(d.assign(**{n: d[n].array[swapped] for n in names if n in d})), table


def _joint_policy(name: str, rules: tuple[Any, ...], timeline: Timeline, period: int) -> Floats:
    if len(rules) != len(timeline.treatments(period)) or len(rules) < 2:
        raise TmlepyError(
            f"In the regime {name!r}, a tuple has an entry for each treatment of one period. "
            "Give a list for the periods."
        )
    joint: Floats = np.ones((1, 1))
    for part, rule in enumerate(rules):
        if (own := _policy(name, rule, timeline, period, part)) is None:
            raise TmlepyError(
                f"The regime {name!r} must set every treatment. One left alone is a covariate "
                "of the next period."
            )
        joint = (joint[:, None] * own).reshape(len(joint) * len(own), -1)
    return joint


def known_by(timeline: Timeline, period: int) -> list[str]:
    """The columns that a period's rule may read."""
    records, known = timeline.records, timeline.records.roles.measured(period)
    if records.time is None:
        return known + [name for names in records.roles.treated[:period] for name in names]
    return [*dict.fromkeys([*known, records.time, str(records.ids.name)])]


def checked(
    name: str, rule: str, timeline: Timeline, period: int, doses: Sequence[str] = ()
) -> tuple[str, Frame]:
    """A rule that reads nothing from the future, and a table with its lags."""
    rule, table, lags = timeline.with_lags(rule)
    try:
        factor = expression(rule, table.names)
    except TmlepyError:
        return rule, table  # It was meant as a level, and reading it says so.
    current, known = timeline.treatments(period), [*known_by(timeline, period), *doses]
    known += [key for key, (column, _) in lags.items() if column in known + current]
    if not (factor.plain and list(factor.columns) == current):
        _check_known(name, factor.columns, known, timeline, period)
    timeline.check_start(lags)
    return rule, table


def _check_known(
    name: str, columns: Sequence[str], known: Sequence[str], timeline: Timeline, period: int
) -> None:
    if unknown := [column for column in columns if column not in known]:
        raise TmlepyError(
            f"The regime {name!r} uses {listing(unknown)}, which is not among the "
            f"covariates known in period {timeline.records.labels[period]}."
        )


def check_followed(estimand: Regimes, records: Records) -> None:
    """A working model smooths over the regimes, so under it none need have followers."""
    panel, smoothed = estimand.panel, not estimand.of_outcome
    for regime in estimand.regimes:
        for number in panel.span(regime.start, max(regime.start, estimand.last)):
            step = panel.steps[number]
            if regime.followed[number].any() and not panel.settled[step.period].any():
                continue
            able, when = regime.following(number) > 0, records.labels[step.period]
            settled = able & panel.settled[step.period, : step.size] & ~step.lost
            changed = settled & (regime.agreement(step) < 1)
            if changed.any() and not (smoothed and step.period == regime.start > 0):
                raise TmlepyError(
                    f"The regime {regime.name!r} would change the treatment of "
                    f"{records.first(changed)} in period {when}, but nobody ever leaves that "
                    "level. To start and stay on, use tp.start_when."
                )
            if not (smoothed or regime.followed[number].any()) and able.any():
                raise TmlepyError(
                    f"Nobody follows the regime {regime.name!r}, uncensored, through period "
                    f"{when}. The {persons(int(able.sum()))} who had until then, first "
                    f"{records.first(able)}, did otherwise or were censored before its outcome."
                )


def count_followers(estimand: Regimes, records: Records) -> pd.DataFrame:
    panel, counts = estimand.panel, {"present": records.present.sum(axis=1).tolist()}
    for regime in (estimand.regimes[number] for number in estimand.earliest):
        lines = (regime.followed[number] for number in panel.treating)
        counts[f"following {regime.name}"] = [*map(np.count_nonzero, lines)]
    return pd.DataFrame(counts, pd.Index(records.labels, name="period"))
