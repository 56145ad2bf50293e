"""The treatment as numbered arms, however it is coded."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError, count, listing, unknown
from tmlepy.inputs.columns import Column, Levels, as_levels, label
from tmlepy.inputs.evaluation import Context, evaluate
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.meanings import absent_level
from tmlepy.inputs.spelling import written
from tmlepy.inputs.text import MOST_TEXT_LEVELS, check_not_identifier, check_not_numbers
from tmlepy.record import record

MOST_ARMS = 20
MOST_JOINT_ARMS = 32
MOST_FRACTIONAL_ARMS = 10
AS_DIGITS = {"False": "0", "True": "1"}


@record
class Arms:
    """A treatment's name and levels. `reference` is the one to compare with, perhaps `chosen`.

    `untreated` is the level that the coding or the user marks as no treatment, if any. Levels are
    `ordered` unless it is only the alphabet that puts them so.
    """

    name: str
    labels: list[str]
    reference: int = 0
    named: bool = False
    chosen: bool = False
    untreated: int | None = None
    ordered: bool = False

    @property
    def is_indicator(self) -> bool:
        """Whether it is 0/1 with 0 as the reference, so that 'the effect' needs no more words."""
        return self.labels == ["0", "1"] and self.reference == 0 and not self.named

    @property
    def others(self) -> list[int]:
        return [position for position in range(len(self.labels)) if position != self.reference]

    def baseline(self, needed_by: str, by_reference: bool = True) -> int:
        """The untreated level, for what cannot do without it."""
        if self.untreated is None:
            remedy = "Name it with reference=, or say" if by_reference else "Say"
            raise TmlepyError(
                f"{needed_by} depends on which level of {self.name!r} means no treatment, and "
                f"{listing(self.labels)} do not say. {remedy} so in the data: make it the first "
                "of ordered categories, or code it as 0."
            )
        return self.untreated

    @property
    def control(self) -> int:
        """What a benefit is measured against: the level named, or the untreated, or the first."""
        return self.reference if self.chosen or self.untreated is None else self.untreated

    @property
    def shown(self) -> int:
        """Of two arms, the one whose probability a note or a plot gives, under its name."""
        return 1 - (self.reference if self.untreated is None else self.untreated)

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
        position = self.position(reference, "reference level")
        untreated = position if self.untreated is None else self.untreated
        return replace(self, reference=position, chosen=True, untreated=untreated)

    def check_observed(self, arm: Ints, observed: Flags) -> None:
        if observed.all():
            return
        for position in np.flatnonzero(np.bincount(arm, observed, len(self.labels)) == 0):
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
    factors: Sequence[Factor],
    table: Frame,
    context: Context,
    reference: Any,
    columns_only: bool = False,
) -> Treatment:
    """With `columns_only`, the question takes no expression, so no message may suggest one."""
    first, *more = (_read_one(factor, table, context, columns_only) for factor in factors)
    if not more:
        return first if reference is None else replace(first, arms=first.arms.against(reference))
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
    own = [part.arms.untreated for part in parts if part.arms.untreated is not None]
    untreated = int(np.ravel_multi_index(own, shape)) if len(own) == len(parts) else None
    arms = Arms(name, labels, untreated=untreated).against(reference)
    cells = np.unravel_index(range(len(labels)), shape)
    columns: dict[str, Floats | Levels] = {name: Levels(arm, labels)}
    values: dict[str, Floats | Levels] = {name: Levels(np.arange(len(labels)), labels)}
    sources: dict[str, str] = {}
    for part, cell in zip(parts, cells, strict=True):
        columns, sources = columns | part.columns, sources | part.sources
        values |= {source: column[cell] for source, column in part.values.items()}
    against = [
        replace(p.arms, reference=int(cell[arms.reference]))
        for p, cell in zip(parts, cells, strict=True)
    ]
    return Treatment(arms, arm, columns, values, sources, against)


def _read_one(factor: Factor, table: Frame, context: Context, columns_only: bool) -> Treatment:
    source = factor.columns[0] if factor.plain else factor.label
    column = evaluate(factor, table, context)
    levels = table.levels(source) if factor.plain else as_levels(column)
    column = levels if isinstance(column, Levels) else column
    if not (factor.declared or isinstance(column, Levels)):
        _check_few(levels, factor, columns_only)
    check_levels(levels, source, factor.declared)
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
    untreated = 0 if factor.orders_levels else absent_level(labels)
    stated = factor.orders_levels or levels.ordered
    numbers = not any(isinstance(level, str) for level in levels.levels)
    arms = Arms(
        source,
        labels,
        untreated=0 if untreated is None and stated else untreated,
        ordered=stated or numbers,
    )
    return Treatment(arms, levels.codes, {source: column}, {source: values}, sources)


@record
class Dose:
    """A treatment as a number. `direction` completes the name of its effect."""

    values: Floats
    binary: bool
    description: str
    direction: str = ""


def read_dose(factor: Factor, table: Frame, context: Context, reference: Any) -> Dose:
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


def is_continuous(column: Column) -> bool:
    """Whether it holds too many numbers for each to be an arm."""
    if not isinstance(column, np.ndarray):
        return False
    values = np.unique(column[np.isfinite(column)])
    return len(values) > (MOST_FRACTIONAL_ARMS if (values % 1).any() else MOST_ARMS)


def _check_few(levels: Levels, factor: Factor, columns_only: bool) -> None:
    name, number = written(factor), len(levels.levels)
    if number > MOST_FRACTIONAL_ARMS and is_continuous(np.array(levels.levels)):
        middle, column = levels.labels[(number - 1) // 2], f"data[{factor.label!r}]"
        grouped = f"I({name} > {middle})"
        if columns_only:
            grouped = f"{column} = ({column} > {middle}).astype(float).mask({column}.isna())"
        few = number <= min(MOST_TEXT_LEVELS, len(levels) / 2)
        arms = f", or write C({name}) if each value is an arm" if few else ""
        raise TmlepyError(
            f"{factor.label!r} looks continuous: it has {number:,} values, such as "
            f"{listing(levels.labels, 3)}. This question needs arms. Group it, as in {grouped}"
            f"{arms}. Or keep it as a dose: tp.dose_response gives the mean at each, and a regime "
            f"such as {{'less': '0.9 * {name}'}} asks about a change to what was received."
        )


def check_levels(levels: Levels, name: str, declared: bool) -> None:
    if len(levels.levels) < 2:
        raise TmlepyError(
            f"The treatment {name!r} is {levels.labels[0]} in all {count(len(levels), 'row')} "
            "analysed, so the other arm has no rows. An effect needs two arms."
        )
    if not declared and len(levels.levels) > 2 and isinstance(levels.levels[0], str):
        check_not_numbers(levels, name)
    check_not_identifier(levels, name)
