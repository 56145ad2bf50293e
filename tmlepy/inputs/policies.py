"""Regimes that read the treatment, and so change what each person received."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.move import Move
from tmlepy.errors import TmlepyError, count, listing, reason, unknown
from tmlepy.inputs.columns import Column, Levels, as_levels, label, not_dates, read_column
from tmlepy.inputs.doses import Setting, as_numbers, from_numbers, received
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.evaluation import check_finite, evaluate
from tmlepy.inputs.expressions import capture, expression
from tmlepy.inputs.frame import Frame, normalized
from tmlepy.inputs.regimes import Feasible, OddsTimes, Received, StartWhen, alone, by_dose
from tmlepy.inputs.rows import Rows
from tmlepy.record import record

QUOTED = re.compile(r"""(['"])(.*?)\1""")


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
                f"The regime {self.name!r} is one for arms, but this question is about a dose. Ask "
                f"about arms apart or, in a dict, name only the doses ({listing(self.doses)})."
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
            name: self._matched(name, self._values(rules[name], name, table), table)
            if rules.get(name, Received.AS_IS) is not Received.AS_IS
            else own[name]
            for name in self.doses
        }

    def reads_other_rows(self, table: Frame) -> bool:
        """As dose - sd(dose) does. One that draws at random counts too."""
        some = np.random.default_rng(0).permutation(len(table))[::2]
        whole, part = as_numbers(self(table))[:, some], as_numbers(self(table.select(some)))
        return not np.allclose(whole, part, rtol=1e-12, atol=0)

    def move(self, table: Frame) -> tuple[Setting, Move]:
        given, before = self(table), as_numbers(received(self.doses, table))
        after = as_numbers(given)

        def probe(doses: Floats) -> Floats | None:
            """The rows as they were go along, to show whether a summary has changed."""
            twice = table.select(np.tile(np.arange(len(table)), 2))
            twice = twice.with_columns(from_numbers(np.hstack([before, doses]), given))
            same, other = np.split(as_numbers(self(twice)), 2, axis=1)
            return other if np.allclose(same, after, rtol=1e-12, atol=0) else None

        return given, Move.of(before, after, probe)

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
            return self._evaluated(normalized(rule), dose, table)
        if np.ndim(rule) > 1 or np.size(rule) not in (1, len(table)):
            raise TmlepyError(f"The regime {self.name!r} must give one dose for each row.")
        series = pd.Series(np.broadcast_to(np.asarray(rule), len(table))).infer_objects()
        if (missing := series.isna()).any():
            rows = count(int(missing.sum()), "row")
            raise TmlepyError(f"The regime {self.name!r} gives no dose in {rows}.")
        given = not_dates(read_column(series, self.name), self.name)
        if _in_words(column) and not isinstance(given, Levels):
            raise TmlepyError(
                f"The regime {self.name!r} gives numbers, but {dose!r} has levels. Give those, or "
                f"an expression such as '{dose} - 1'."
            )
        return given

    def _evaluated(self, rule: str, dose: str, table: Frame) -> Floats | Levels:
        """Ordered levels count as numbers, and so do their names."""
        factor, column = expression(rule, table.names), table[dose]
        if isinstance(column, Levels) and not factor.plain:
            alone = all(
                name == dose or not isinstance(table[name], Levels) for name in factor.columns
            )
            if not QUOTED.search(rule) or (alone and _in_words(column) and column.ordered):
                ranks = dict(zip(column.labels, self._ranks(dose, column, table), strict=True))
                for level in (one[2] for one in QUOTED.finditer(rule) if one[2] not in ranks):
                    raise unknown(f"level of {dose!r} in the regime {self.name!r}:", level, ranks)
                factor = expression(QUOTED.sub(lambda one: f"{ranks[one[2]]:g}", rule), table.names)
                table = table.with_columns({dose: np.array([*ranks.values()])[column.codes]})
        try:
            return evaluate(factor, table, capture([factor], table.names))
        except TmlepyError as error:
            hint = " For each row's least or greatest, write pmin() or pmax()."
            raise TmlepyError(f"{error}{hint * bool(re.match(r'm(in|ax)[(]', rule))}") from error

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
                f"The regime {self.name!r} failed ({reason(error)}). It gets a pandas frame of the "
                f"covariates and the dose ({listing(frame)}), and must return each row's new dose."
            ) from error
        return given

    def _ranks(self, dose: str, column: Levels, table: Frame) -> Floats:
        """What arithmetic sees of levels: their own numbers, or else 1, 2, ... in their order."""
        if not _in_words(column):
            return np.array(column.levels, dtype=float)
        if not column.ordered:
            raise TmlepyError(
                f"The regime {self.name!r} takes {dose!r} as a number, but its levels "
                f"({listing(column.labels)}) have no order. Make them ordered categories, or name "
                f"them, as in ifelse({dose} == {column.labels[0]!r}, {column.labels[1]!r}, {dose})."
            )
        declared = getattr(table.stored(dose).dtype, "categories", column.levels)
        if len(declared) > len(column.levels):
            raise TmlepyError(
                f"{dose!r} has categories that nobody has, so it is not clear how the regime "
                f"{self.name!r} counts them. Remove them with .cat.remove_unused_categories()."
            )
        return np.arange(len(column.levels)) + 1.0

    def _matched(self, dose: str, given: Floats | Levels, table: Frame) -> Floats | Levels:
        """As the same kind of column. A step beyond the first or last level stays there."""
        own = table[dose]
        if not isinstance(own, Levels):
            if isinstance(given, Levels):
                raise TmlepyError(
                    f"The regime {self.name!r} must give numbers, as {dose!r} is one."
                )
            check_finite(given, self.name)
            return given
        labels = own.labels
        if not isinstance(given, Levels):
            ranks = self._ranks(dose, own, table)
            given, labels = given.clip(ranks.min(), ranks.max()), [*map(label, ranks)]
        given = as_levels(given)
        for level in (one for one in given.labels if one not in labels):
            raise unknown(f"level of {dose!r} in the regime {self.name!r}:", level, labels)
        return replace(own, codes=np.array([*map(labels.index, given.labels)])[given.codes])


def _in_words(column: Column) -> bool:
    return isinstance(column, Levels) and any(isinstance(level, str) for level in column.levels)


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
            radius = float(f"{pile.radius:.2g}")
            return (
                f"{name!r} moves {count(int((move.piece == number).sum()), 'row')} to "
                f"{doses[pile.dose]} = {pile.value:.4g}, which few or none had exactly, so it has "
                "no density ratio. It rests on the outcome model at that dose, and on the "
                f"{count(int(move.reach[number].sum()), 'row')} within {radius:g} of it."
            )
    return ""
