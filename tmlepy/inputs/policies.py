"""Regimes that read the treatment, and so change what each person received."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.move import Move, Probe
from tmlepy.errors import TmlepyError, count, listing, reason, unknown
from tmlepy.inputs.columns import Levels, as_levels, label, not_dates, read_column
from tmlepy.inputs.doses import Setting, as_numbers, from_numbers, received
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.evaluation import check_finite, evaluate
from tmlepy.inputs.expressions import capture, expression
from tmlepy.inputs.frame import Frame, normalized
from tmlepy.inputs.regimes import Feasible, OddsTimes, Received, StartWhen, alone, by_dose
from tmlepy.inputs.rows import Rows
from tmlepy.record import record


def changes_dose(regime: Any, doses: Sequence[str], table: Frame) -> bool:
    """Whether a regime reads the treatment, other than to leave it as it is."""
    if isinstance(regime, Feasible):
        return changes_dose(regime.regime, doses, table)
    if isinstance(regime, list | tuple):
        return any(changes_dose(one, doses, table) for one in regime)
    if callable(regime):
        return takes_name(regime) or _needs(regime, doses, table)
    if not isinstance(regime, str):
        return by_dose(regime, doses)
    try:
        factor = expression(normalized(regime), table.names)
    except TmlepyError:
        return False  # It may be a level; if not, reading it says so.
    return not factor.plain and not set(factor.columns).isdisjoint(doses)


def takes_name(rule: Any) -> bool:
    """Whether a function wants the dose's name after the frame."""
    if not inspect.isfunction(rule):
        return False
    return rule.__code__.co_argcount - len(rule.__defaults__ or ()) == 2


def _needs(rule: Any, doses: Sequence[str], table: Frame) -> bool:
    """Try a function on a few rows without the treatment."""
    others = [name for name in table.names if name not in (*doses, *table.repeated)]
    try:
        rule(Rows(table.select(np.arange(min(len(table), 50)))).frame(others))
    except Exception as error:  # The user's function can raise anything.
        return any(repr(name) in str(error) for name in doses)
    return False


@record
class Policy:
    """One regime for some `doses`. A function is shown those and the `known` columns."""

    name: str
    regime: Any
    doses: Sequence[str]
    known: Sequence[str]

    def __post_init__(self) -> None:
        if isinstance(self.regime, Feasible | OddsTimes | StartWhen) or (
            isinstance(self.regime, Mapping) and not by_dose(self.regime, self.doses)
        ):
            raise TmlepyError(
                f"The regime {self.name!r} is one for arms, and another changes the dose received. "
                f"Ask about them apart or, in a dict, name only the doses ({listing(self.doses)})."
            )

    def __call__(self, table: Frame) -> Setting:
        """The doses that it gives."""
        own, regime = received(self.doses, table), self.regime
        if callable(regime) and not takes_name(regime):
            given = self._call(regime, table)
            if isinstance(given, pd.DataFrame):
                regime = {name: given[name] for name in self.doses if name in given} or given
            else:
                regime = given
        rules = self._by_dose(regime, table)
        return {
            name: self._matched(name, self._values(rules[name], name, table), own[name])
            if rules.get(name, Received.AS_IS) is not Received.AS_IS
            else own[name]
            for name in self.doses
        }

    def probe(self, table: Frame, given: Setting) -> Probe | None:
        """None if a row's dose depends on other rows, as under dose - sd(dose), or on chance."""
        some = np.random.default_rng(0).permutation(len(table))[::2]
        try:
            again = as_numbers(self(table.select(some)))
        except TmlepyError:
            return None
        if not np.allclose(again, as_numbers(given)[:, some], rtol=1e-12, atol=0):
            return None
        return lambda doses: as_numbers(self(table.with_columns(from_numbers(doses, given))))

    def move(self, table: Frame) -> tuple[Setting, Move]:
        given, before = self(table), as_numbers(received(self.doses, table))
        return given, Move.of(before, as_numbers(given), partial(self.probe, table, given))

    def _by_dose(self, regime: Any, table: Frame) -> Mapping[str, Any]:
        doses = self.doses
        if isinstance(regime, Mapping):
            return {normalized(name): rule for name, rule in regime.items()}
        if isinstance(regime, tuple) and len(regime) == len(doses):
            return dict(zip(doses, regime, strict=True))
        if len(doses) == 1 or regime is Received.AS_IS or takes_name(regime):
            return dict.fromkeys(doses, regime)
        read = (
            expression(normalized(regime), table.names).columns if isinstance(regime, str) else ()
        )
        if len(changed := [name for name in doses if name in read]) != 1:
            raise TmlepyError(
                f"It is not clear which dose the regime {self.name!r} changes. Give a dict, as in "
                f"{{{doses[0]!r}: '0.9 * {doses[0]}'}}, or have a function return a frame."
            )
        return {changed[0]: regime}

    def _values(self, rule: Any, dose: str, table: Frame) -> Floats | Levels:
        column = table[dose]
        if callable(rule):
            rule = self._call(rule, table, *[dose] * takes_name(rule))
        elif isinstance(rule, Real) and 0 < float(rule) < 1 and len(table.levels(dose).levels) == 2:
            raise TmlepyError(
                f"The regime {self.name!r} is a chance, and another changes the dose received. "
                "Ask about them apart."
            )
        elif isinstance(rule, str) and not (isinstance(column, Levels) and rule in column.labels):
            factor = expression(normalized(rule), table.names)
            if isinstance(column, Levels) and not factor.plain and not {*"'\""} & {*rule}:
                table = table.with_columns({dose: self._ranks(dose, column)[column.codes]})
            return evaluate(factor, table, capture([factor], table.names))
        if np.ndim(rule) > 1 or np.size(rule) not in (1, len(table)):
            raise TmlepyError(f"The regime {self.name!r} must give one dose for each row.")
        series = pd.Series(np.broadcast_to(np.asarray(rule), len(table))).infer_objects()
        if (missing := series.isna()).any():
            rows = count(int(missing.sum()), "row")
            raise TmlepyError(f"The regime {self.name!r} gives no dose in {rows}.")
        return not_dates(read_column(series, self.name), self.name)

    def _call(self, rule: Any, table: Frame, *name: str) -> Any:
        frame = Rows(table).frame([*self.known, *self.doses])
        for dose, column in received(self.doses, table).items():
            frame[dose] = _as_stored(column, frame[dose])
        try:
            given = rule(frame, *name)
            if isinstance(given, pd.Series | pd.DataFrame) and not given.index.equals(frame.index):
                given = given.loc[frame.index]
        except Exception as error:  # The user's function can raise anything.
            raise TmlepyError(
                f"The regime {self.name!r} failed ({reason(error)}). It gets a frame of the "
                f"covariates and the dose ({listing(frame)}), and must return each row's new dose."
            ) from error
        return given

    def _ranks(self, dose: str, column: Levels) -> Floats:
        """What arithmetic sees of levels: their own numbers, or else 1, 2, ... in their order."""
        if not any(isinstance(level, str) for level in column.levels):
            return np.array(column.levels, dtype=float)
        if not column.ordered:
            raise TmlepyError(
                f"The regime {self.name!r} takes {dose!r} as a number, but its levels "
                f"({listing(column.labels)}) have no order. Make them ordered categories, or name "
                f"them, as in ifelse({dose} == {column.labels[0]!r}, {column.labels[1]!r}, {dose})."
            )
        return np.arange(len(column.levels)) + 1.0

    def _matched(self, dose: str, given: Floats | Levels, own: Floats | Levels) -> Floats | Levels:
        """As the same kind of column. A step beyond the first or last level stays there."""
        if not isinstance(own, Levels):
            if isinstance(given, Levels):
                raise TmlepyError(
                    f"The regime {self.name!r} must give numbers, as {dose!r} is one."
                )
            check_finite(given, self.name)
            return given
        labels = own.labels
        if not isinstance(given, Levels):
            ranks = self._ranks(dose, own)
            given, labels = given.clip(ranks.min(), ranks.max()), [*map(label, ranks)]
        given = as_levels(given)
        for level in (one for one in given.labels if one not in labels):
            raise unknown(f"level of {dose!r} in the regime {self.name!r}:", level, labels)
        return replace(own, codes=np.array([*map(labels.index, given.labels)])[given.codes])


def _as_stored(column: Floats | Levels, stored: pd.Series) -> Any:
    """A dose, which may not be the one received, with the user's own kind of values."""
    if not isinstance(column, Levels):
        return column
    values = pd.Index(column.levels)[column.codes]
    return (
        pd.array(values, stored.dtype) if isinstance(stored.dtype, pd.CategoricalDtype) else values
    )


def read_policies(
    regimes: Mapping[str, Any], encoded: EncodedData
) -> tuple[EncodedData, list[Move]]:
    """The data with a line of Q for each regime, and what each does to the doses."""
    table, doses = encoded.rows.table, encoded.variables.doses
    known = [name for name in encoded.covariates.columns if name in encoded.source.names]
    each = [Policy(name, alone(one), doses, known).move(table) for name, one in regimes.items()]
    return encoded.with_doses([given for given, _ in each]), [move for _, move in each]


def pile_note(name: str, move: Move, doses: Sequence[str]) -> str:
    """What a cap on a continuous dose rests on."""
    for number, piles in enumerate(move.piles):
        for pile in (one for one in piles if one.radius):
            return (
                f"{name!r} moves {count(int((move.piece == number).sum()), 'row')} to "
                f"{doses[pile.dose]} = {pile.value:.4g}, which few or none had exactly, so it has "
                "no density ratio. It rests on the outcome model at that dose, and on the "
                f"{count(int(move.reach[number].sum()), 'row')} within {pile.radius:.2g} of it."
            )
    return ""
