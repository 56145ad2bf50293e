"""The groups within which an effect is estimated."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.inputs.columns import Levels, as_levels
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor, expression
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.variables import variable
from tmlepy.record import record

MOST_SUBGROUPS = 50


@record
class Subgroups:
    """`members` has a line of indicators for each of the `levels`."""

    name: str
    levels: list[str]
    members: Floats


@record
class Groupings:
    """The subgroups of `each` variable in turn."""

    each: Sequence[Subgroups]

    @property
    def name(self) -> str:
        return ", ".join(one.name for one in self.each)

    @cached_property
    def members(self) -> Floats:
        return np.concatenate([one.members for one in self.each])

    @property
    def descriptions(self) -> list[str]:
        return [f"{one.name} = {level}" for one in self.each for level in one.levels]


def read_by(by: Any, names: tuple[str, ...]) -> list[Factor]:
    """One variable, or a list of them."""
    listed = [] if by is None else by if isinstance(by, list | tuple) else [by]
    return [*dict.fromkeys(variable(one, names, "by") for one in listed)]


def read_subgroups(factor: Factor, encoded: EncodedData) -> Subgroups:
    levels = as_levels(evaluate(factor, encoded.rows.table, encoded.context))
    if not 2 <= len(levels.levels) <= MOST_SUBGROUPS:
        raise _wrong_number(factor.label, len(levels.levels))
    members = levels.codes == np.arange(len(levels.levels))[:, None]
    return Subgroups(
        factor.label if factor.plain else f"({factor.label})", levels.labels, members * 1.0
    )


def grouping(factor: Factor, table: Frame) -> Factor:
    """The variable as categories, for the models."""
    if not factor.plain:
        return expression(f"C({factor.label})", table.names)
    column = table[factor.columns[0]]
    if (
        isinstance(column, np.ndarray)
        and (number := len(table.levels(factor.columns[0]).levels)) > MOST_SUBGROUPS
    ):
        raise _wrong_number(factor.label, number)
    return Factor.column(factor.columns[0], declared=not isinstance(column, Levels))


def _wrong_number(name: str, number: int) -> TmlepyError:
    return TmlepyError(
        f"by needs 2 to {MOST_SUBGROUPS} groups, and {name!r} has {number:,}. Group its values, "
        "as in by='age > 50', or model the effect along it with tp.msm."
    )
