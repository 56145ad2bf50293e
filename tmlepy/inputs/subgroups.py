"""The groups within which an effect is estimated."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.inputs.columns import Levels
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.evaluation import evaluate_levels
from tmlepy.inputs.expressions import Factor, expression
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.subgroup_words import in_words
from tmlepy.inputs.variables import variable
from tmlepy.record import record

MOST_SUBGROUPS = 50


@record
class Subgroups:
    """`members` has a line of indicators for each of the `levels`.

    `name` and `levels` go into the parameters' names. In print they are the `title` and the
    `groups`, with any `notes`.
    """

    name: str
    levels: list[str]
    members: Floats
    title: str
    groups: list[str]
    notes: list[str]

    @property
    def suffixes(self) -> list[str]:
        """What is added to a parameter's name in each group."""
        return [f" | {self.name}={level}" for level in self.levels]

    @property
    def gaps(self) -> list[str]:
        """The same, for each later group against the first."""
        return [f"{suffix} vs {self.levels[0]}" for suffix in self.suffixes[1:]]


@record
class Groupings:
    """The subgroups of `each` variable in turn."""

    each: Sequence[Subgroups]

    @property
    def name(self) -> str:
        return ", ".join(dict.fromkeys(one.title for one in self.each))

    @cached_property
    def members(self) -> Floats:
        return np.concatenate([one.members for one in self.each])

    @property
    def descriptions(self) -> list[str]:
        return [group for one in self.each for group in one.groups]

    @property
    def suffixes(self) -> list[str]:
        return [suffix for one in self.each for suffix in one.suffixes]

    @property
    def notes(self) -> list[str]:
        return [*dict.fromkeys(note for one in self.each for note in one.notes)]

    @cached_property
    def headings(self) -> dict[str, str]:
        """The words for each ending of a parameter's name, the longest ending first."""
        words = dict(zip(self.suffixes, self.descriptions, strict=True))
        for one in self.each:
            for gap, group in zip(one.gaps, one.groups[1:], strict=True):
                words[gap] = f"{group} against {one.groups[0]}"
        return dict(sorted(words.items(), key=lambda pair: -len(pair[0])))


def read_by(by: Any, names: tuple[str, ...]) -> list[Factor]:
    """One variable, or a list of them."""
    listed = [] if by is None else by if isinstance(by, list | tuple) else [by]
    return [*dict.fromkeys(variable(one, names, "by") for one in listed)]


def read_subgroups(factor: Factor, encoded: EncodedData) -> Subgroups:
    levels = evaluate_levels(factor, encoded.rows.table, encoded.context)
    if not 2 <= len(levels.levels) <= MOST_SUBGROUPS:
        raise _wrong_number(factor.label, len(levels.levels))
    members = levels.codes == np.arange(len(levels.levels))[:, None]
    title, groups, notes = in_words(factor, encoded, members.argmax(axis=1))
    name = factor.label if factor.plain else f"({factor.label})"
    return Subgroups(name, levels.labels, members * 1.0, title, groups, notes)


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
