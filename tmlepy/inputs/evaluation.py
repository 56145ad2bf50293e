"""Evaluate a formula's expressions on a table, and say in the user's words what went wrong."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, count, listing, unknown
from tmlepy.inputs.columns import (
    Column,
    Levels,
    as_levels,
    as_series,
    extent,
    not_dates,
    read_column,
)
from tmlepy.inputs.expressions import Factor, alias, capture, unalias
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.functions import NAMESPACE

# What a formula's names stand for, beside the columns and our own functions.
type Context = Mapping[str, Any]

# Squared ratios of larger numbers would overflow.
LARGEST = 1e50


def evaluate(factor: Factor, table: Frame, context: Context | None = None) -> Floats | Levels:
    """One value per row, on a table without missing values in the factor's columns.

    Without a `context`, its other names mean what they do where the user called us.
    """
    column = table[factor.columns[0]] if factor.plain else _computed(factor, table, context)
    column = not_dates(column, factor.label)
    if not isinstance(column, Levels):
        check_finite(
            column, factor.label, table.extent(factor.columns[0]) if factor.plain else None
        )
    elif column.counts.sum() < len(column):
        check_finite(np.where(column.codes < 0, np.nan, 0), factor.label)
    return column


def evaluate_levels(factor: Factor, table: Frame, context: Context | None = None) -> Levels:
    """The same, as categories."""
    column = evaluate(factor, table, context)
    return table.levels(factor.columns[0]) if factor.plain else as_levels(column)


def _computed(factor: Factor, table: Frame, context: Context | None) -> Column:
    context = capture([factor], table.names) if context is None else context
    check_comparisons([factor], table)
    wrapped = not is_arithmetic(factor, table, context)
    scope = {**NAMESPACE, **context, **variables([factor], table, wrapped)}
    with explained([factor]):
        # A formula is code, as the docs say.
        value = eval(factor.code, scope)
        if wrapped:
            # formulaic's wrapper would hide the order of categories.
            value = getattr(value, "__wrapped__", value)
            value = pd.Series(value.ravel() if np.shape(value)[1:] == (1,) else value)
    if wrapped and len(value) != len(table):
        raise TmlepyError(f"{factor.label!r} must give one value for each row.")
    return read_column(value, factor.label)


def is_arithmetic(factor: Factor, table: Frame, context: Context) -> bool:
    """Whether it gives each row a number from that row's own, so that numpy alone can do it."""
    return (
        factor.row_wise
        and context.keys().isdisjoint(factor.names)
        and all(isinstance(table[name], np.ndarray) for name in factor.columns)
    )


def check_finite(values: Floats, name: str, ends: tuple[float, float] | None = None) -> None:
    low, high = ends or extent(values)
    if not (low > -LARGEST and high < LARGEST):
        rows = count(int(np.sum(~(np.abs(values) < LARGEST))), "row")
        kind = "undefined" if np.isnan(values).any() else "infinite"
        kind = f"beyond {LARGEST:g}" if np.isfinite(values).all() else kind
        raise TmlepyError(
            f"{name!r} is {kind} in {rows}. Correct those values, set them to missing, or use "
            "a transformation that is defined there."
        )


def variables(factors: Iterable[Factor], table: Frame, wrapped: bool = True) -> dict[str, Any]:
    """The columns that the factors use, under their aliases and `wrapped` as series."""
    series = {}
    for factor in factors:
        for name in factor.columns:
            column = table[name] if ".dt." in factor.code else not_dates(table[name], name)
            if isinstance(column, np.ndarray):
                check_finite(column, name, table.extent(name))
            series[alias(name)] = as_series(column) if wrapped else column
    return series


def check_comparisons(factors: Iterable[Factor], table: Frame) -> None:
    """Refuse a test against a level that does not exist: it would be false in every row.

    Also refuse as.numeric() of a categorical column, which to R means its levels' positions.
    """
    for factor in factors:
        for name in factor.converted:
            column = table[name]
            if isinstance(column, Levels) and column.declared:
                raise TmlepyError(
                    f"{factor.label!r} is ambiguous, since {name!r} is categorical. Write "
                    f"as.numeric(as.character({name})) for the numbers in its labels, or "
                    f"as.numeric(factor({name})) for 1, 2, ... in the order of its levels."
                )
        for name, literal in factor.comparisons:
            column = table[name]
            if isinstance(column, Levels) and literal not in column.levels:
                raise unknown(f"level of {name!r} in {factor.label!r}:", literal, column.labels)
            if isinstance(column, np.ndarray) and isinstance(literal, str):
                raise TmlepyError(f"{factor.label!r} compares the numbers in {name!r} with text.")


@contextmanager
def explained(factors: Iterable[Factor]) -> Iterator[None]:
    """Report anything that the factors' code raises as an error in the formula."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)
            yield
    except TmlepyError:
        raise
    except Exception as error:  # The user's own functions can raise anything.
        labels = [factor.label for factor in factors if factor.code in str(error)]
        reason = str(error.__cause__ or error)
        if isinstance(error, DataMismatchWarning):
            reason = f"it has levels that the model does not know. {reason.partition('. ')[0]}"
        elif "contains null values" in reason:
            reason = "it is undefined in some rows, as the logarithm of a negative number is"
        raise TmlepyError(
            f"{listing(labels or [factor.label for factor in factors if not factor.plain], 3)} "
            f"cannot be evaluated: {unalias(reason).rstrip('.')}. "
            "Correct it, or make it a column of the data."
        ) from error
