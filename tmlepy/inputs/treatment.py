"""The treatment as numbered arms, however it is coded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError, count, listing, unknown
from tmlepy.inputs.columns import Levels, as_levels, label
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.table import Table
from tmlepy.inputs.text import check_not_identifier, check_not_numbers

MOST_ARMS = 20
MOST_FRACTIONAL_ARMS = 10
AS_DIGITS = {"False": "0", "True": "1"}


@dataclass(frozen=True)
class Arms:
    """A treatment's name and levels. `reference` is the position of the level to compare with."""

    name: str
    labels: list[str]
    reference: int = 0

    @property
    def is_indicator(self) -> bool:
        """Whether it is 0/1 with 0 as the reference, so that 'the effect' needs no more words."""
        return self.labels == ["0", "1"] and self.reference == 0

    def position(self, level: Any, role: str) -> int:
        written = label(level)
        for candidate in (written, AS_DIGITS.get(written)):
            if candidate in self.labels:
                return self.labels.index(candidate)
        raise unknown(f"{role} of {self.name!r}:", level, self.labels)

    def check_observed(self, arm: Ints, observed: Flags) -> None:
        counts = np.bincount(arm[observed], minlength=len(self.labels))
        for position in np.flatnonzero(counts == 0):
            raise TmlepyError(
                f"The outcome is missing in all {count((arm == position).sum(), 'row')} with "
                f"{self.name} = {self.labels[position]}. Remove that arm from the data."
            )


@dataclass(frozen=True)
class Treatment:
    """`column` is what model formulas see under the name `source`; `values` has each arm's value."""

    arms: Arms
    arm: Ints
    source: str
    column: Floats | Levels
    values: Floats | Levels


def read_treatment(
    factor: Factor, table: Table, context: Mapping[str, Any], reference: Any
) -> Treatment:
    if factor.code.startswith("C(") and "," in factor.code.rpartition(")")[0].partition(")")[0]:
        raise TmlepyError("Write the treatment without options, and give reference= instead.")
    source = factor.columns[0] if factor.plain else factor.label
    column = evaluate(factor, table, context)
    if isinstance(column, Levels):
        column = column.used()
    levels = as_levels(column)
    _check_levels(levels, source, factor.declared or levels.declared, isinstance(column, Levels))
    order = list(range(len(levels.levels)))
    labels = levels.labels
    if all(isinstance(level, bool | np.bool_) for level in levels.levels):
        labels = [AS_DIGITS[written] for written in labels]
    if labels == ["1", "0"]:
        labels, order = ["0", "1"], [1, 0]
        levels = column = levels.keeping(order)
    arms = Arms(source, labels)
    if reference is not None:
        arms = Arms(source, labels, arms.position(reference, "reference level"))
    values: Floats | Levels = Levels(np.arange(len(labels)), levels.levels)
    if not isinstance(column, Levels):
        values = np.array(levels.levels)
    return Treatment(arms, levels.codes, source, column, values)


def _check_levels(levels: Levels, name: str, declared: bool, is_text: bool) -> None:
    number = len(levels.levels)
    if number < 2:
        raise TmlepyError(
            f"The treatment {name!r} is {levels.labels[0]} in all {count(len(levels), 'row')} "
            "analysed, so the other arm has no rows. An effect needs two arms."
        )
    if not declared and is_text and number > 2:
        check_not_numbers(levels, name)
    if not declared and not is_text:
        whole = all(level.is_integer() for level in levels.levels)
        if number > (MOST_ARMS if whole else MOST_FRACTIONAL_ARMS):
            raise TmlepyError(
                f"The treatment {name!r} looks continuous: it has {number:,} values, such as "
                f"{listing(levels.labels, 3)}. tp.tmle compares arms. Group it, as in "
                f"I({name} > {levels.labels[number // 2]}), or write C({name}) if each value is "
                "an arm. A slope is a question for tp.semiparametric, which is not yet available."
            )
    check_not_identifier(levels, name)
