"""The treatment as numbered arms, however it is coded."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError, count, listing, unknown
from tmlepy.inputs.columns import Levels, as_levels, label
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.table import Table
from tmlepy.inputs.text import check_not_identifier, check_not_numbers
from tmlepy.record import record

MOST_ARMS = 20
MOST_JOINT_ARMS = 32
MOST_FRACTIONAL_ARMS = 10
TREATED = {"1", "yes", "y", "true", "treated", "treatment", "exposed", "active", "intervention"}
UNTREATED = {"0", "no", "n", "false", "untreated", "unexposed", "control", "placebo", "none"}
AS_DIGITS = {"False": "0", "True": "1"}


@record
class Arms:
    """A treatment's name and levels. `reference` is the one to compare with."""

    name: str
    labels: list[str]
    reference: int = 0
    named: bool = False

    @property
    def is_indicator(self) -> bool:
        """Whether it is 0/1 with 0 as the reference, so that 'the effect' needs no more words."""
        return self.labels == ["0", "1"] and self.reference == 0 and not self.named

    @property
    def others(self) -> list[int]:
        return [position for position in range(len(self.labels)) if position != self.reference]

    @property
    def treated(self) -> int:
        """Of two arms: the one that the labels mark as treated, or else not the reference."""
        return 1 - self.reference if self.evidently_treated is None else self.evidently_treated

    @property
    def evidently_treated(self) -> int | None:
        """Of two arms, the treated one if the labels themselves say which."""
        one, other = (
            (label in TREATED) - (label in UNTREATED) for label in map(str.casefold, self.labels)
        )
        return None if one == other or self.labels == ["1", "2"] else int(other > one)

    @property
    def untreated(self) -> int | None:
        """The arm that the labels mark as no treatment, if any."""
        if len(self.labels) == 2:
            return None if self.evidently_treated is None else 1 - self.evidently_treated
        marked = (
            arm
            for arm, level in enumerate(self.labels)
            if set(level.casefold().split(",")) <= UNTREATED
        )
        return next(marked, None)

    @property
    def comparison(self) -> str:
        others = ("; " if "," in self.labels[0] else ", ").join(self.labels[i] for i in self.others)
        return " vs ".join(filter(None, [others, self.labels[self.reference]]))

    def versus(self, other: int) -> str:
        """The direction of a contrast, unless it is the usual one."""
        return (
            "" if self.is_indicator else f"[{self.labels[other]} vs {self.labels[self.reference]}]"
        )

    def _written(self, level: Any) -> str:
        if isinstance(level, tuple | list):
            return ",".join(AS_DIGITS.get(label(one), label(one)) for one in level)
        written = label(level)
        return written if written in self.labels else AS_DIGITS.get(written, written)

    def has(self, level: Any) -> bool:
        return self._written(level) in self.labels

    def position(self, level: Any, role: str) -> int:
        if not self.has(level):
            raise unknown(f"{role} of {self.name!r}:", self._written(level), self.labels)
        return self.labels.index(self._written(level))

    def against(self, reference: Any) -> Arms:
        if reference is None:
            return self
        return replace(self, reference=self.position(reference, "reference level"))

    def check_observed(self, arm: Ints, observed: Flags) -> None:
        counts = np.bincount(arm[observed], minlength=len(self.labels))
        for position in np.flatnonzero(counts == 0):
            raise TmlepyError(
                f"The outcome is missing in all {count((arm == position).sum(), 'row')} with "
                f"{self.name} = {self.labels[position]}. Remove that arm from the data."
            )


@record
class Treatment:
    """`columns` are what model formulas see, and `values` the same with one row for each arm.

    `sources` gives the column for each expression's code. A joint treatment has several `parts`.
    """

    arms: Arms
    arm: Ints
    columns: dict[str, Floats | Levels]
    values: dict[str, Floats | Levels]
    sources: dict[str, str]
    parts: Sequence[Arms] = ()


def read_treatment(
    factors: Sequence[Factor], table: Table, context: Mapping[str, Any], reference: Any
) -> Treatment:
    first, *more = (_read_one(factor, table, context) for factor in factors)
    if not more:
        return replace(first, arms=first.arms.against(reference))
    parts = [first, *more]
    shape = [len(part.arms.labels) for part in parts]
    name = " and ".join(part.arms.name for part in parts)
    if math.prod(shape) > MOST_JOINT_ARMS:
        raise TmlepyError(
            f"{name} together have {math.prod(shape):,} arms, and the limit is {MOST_JOINT_ARMS}. "
            "Treatments go before the '|', and covariates after it."
        )
    labels = [",".join(cell) for cell in itertools.product(*(part.arms.labels for part in parts))]
    arm = np.ravel_multi_index([part.arm for part in parts], shape)
    for empty in np.flatnonzero(np.bincount(arm, minlength=len(labels)) == 0):
        raise TmlepyError(f"No row has {name} = {labels[empty]}, so their joint effect is unknown.")
    arms, cells = Arms(name, labels).against(reference), np.unravel_index(range(len(labels)), shape)
    columns: dict[str, Floats | Levels] = {name: Levels(arm, labels)}
    values: dict[str, Floats | Levels] = {name: Levels(np.arange(len(labels)), labels)}
    sources: dict[str, str] = {}
    for part, cell in zip(parts, cells, strict=True):
        columns, sources = columns | part.columns, sources | part.sources
        values |= {source: column[cell] for source, column in part.values.items()}
    own = [
        replace(p.arms, reference=int(cell[arms.reference]))
        for p, cell in zip(parts, cells, strict=True)
    ]
    return Treatment(arms, arm, columns, values, sources, own)


def _read_one(factor: Factor, table: Table, context: Mapping[str, Any]) -> Treatment:
    if factor.code.startswith("C(") and "," in factor.code.rpartition(")")[0].partition(")")[0]:
        raise TmlepyError("Write the treatment without options, and give reference= instead.")
    source = factor.columns[0] if factor.plain else factor.label
    column = evaluate(factor, table, context)
    if isinstance(column, Levels):
        column = column.used()
    levels = as_levels(column)
    _check_levels(levels, source, factor.declared or levels.declared, isinstance(column, Levels))
    labels = levels.labels
    if all(isinstance(level, bool | np.bool_) for level in levels.levels):
        labels = [AS_DIGITS[written] for written in labels]
    if labels == ["1", "0"]:
        labels, levels = ["0", "1"], levels.keeping([1, 0])
        column = levels
    values: Floats | Levels = Levels(np.arange(len(labels)), levels.levels)
    if not isinstance(column, Levels):
        values = np.array(levels.levels)
    sources = {} if factor.plain else {factor.code: source}
    return Treatment(
        Arms(source, labels), levels.codes, {source: column}, {source: values}, sources
    )


@record
class Dose:
    """A treatment as a number. `direction` completes the name of its effect."""

    values: Floats
    binary: bool
    description: str
    direction: str = ""


def read_dose(factor: Factor, table: Table, context: Mapping[str, Any], reference: Any) -> Dose:
    column = evaluate(factor, table, context)
    if isinstance(column, np.ndarray) and len(np.unique(column)) > 2 and not factor.declared:
        if reference is not None:
            raise TmlepyError(f"{factor.label!r} is taken as a quantity, so it has no reference.")
        return Dose(column, False, f"one unit of {factor.label}")
    treatment = read_treatment([factor], table, context, reference)
    arms = treatment.arms
    if len(arms.labels) > 2:
        raise TmlepyError(f"The treatment {arms.name!r} must be a number or have two levels.")
    direction = "" if arms.is_indicator else f"[{arms.comparison}]"
    return Dose(
        (treatment.arm != arms.reference) * 1.0, True, f"{arms.name} ({arms.comparison})", direction
    )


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
                f"{name!r} looks continuous: it has {number:,} values, such as "
                f"{listing(levels.labels, 3)}. This question needs arms. Group it, as in "
                f"I({name} > {levels.labels[number // 2]}), or write C({name}) if each value is "
                "an arm. For its slope, use tp.semiparametric."
            )
    check_not_identifier(levels, name)
