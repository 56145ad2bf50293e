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
from tmlepy.inputs.columns import Levels, as_series, not_dates, read_column
from tmlepy.inputs.expressions import Factor, alias, unalias
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.functions import NAMESPACE

# Squared ratios of larger numbers would overflow.
LARGEST = 1e50


def evaluate(factor: Factor, table: Frame, context: Mapping[str, Any]) -> Floats | Levels:
    """One value per row, on a table without missing values in the factor's columns."""
    if factor.plain:
        column = not_dates(table[factor.columns[0]], factor.label)
    else:
        check_comparisons([factor], table)
        scope = {**NAMESPACE, **context, **variables([factor], table)}
        with explained([factor]):
            # A formula is code, as the docs say.
            value = eval(factor.code, scope)
            # formulaic's wrapper would hide the order of categories.
            value = getattr(value, "__wrapped__", value)
            series = pd.Series(value.ravel() if np.shape(value)[1:] == (1,) else value)
        if len(series) != len(table):
            raise TmlepyError(f"{factor.label!r} must give one value for each row.")
        column = not_dates(read_column(series, factor.label), factor.label)
    if isinstance(column, Levels):
        check_finite(np.where(column.codes < 0, np.nan, 0), factor.label)
    else:
        check_finite(column, factor.label)
    return column


def check_finite(values: Floats, name: str) -> None:
    if not (values.min() > -LARGEST and values.max() < LARGEST):
        rows = count(int(np.sum(~(np.abs(values) < LARGEST))), "row")
        kind = "undefined" if np.isnan(values).any() else "infinite"
        kind = f"beyond {LARGEST:g}" if np.isfinite(values).all() else kind
        raise TmlepyError(
            f"{name!r} is {kind} in {rows}. Correct those values, set them to missing, or use "
            "a transformation that is defined there."
        )


def variables(factors: Iterable[Factor], table: Frame) -> dict[str, pd.Series]:
    """The columns that the factors use, under their aliases."""
    series = {}
    for factor in factors:
        for name in factor.columns:
            column = table[name] if ".dt." in factor.code else not_dates(table[name], name)
            if isinstance(column, np.ndarray):
                check_finite(column, name)
            series[alias(name)] = as_series(column)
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
