"""The treatment as doses: amounts, or levels in order, that a question sets row by row."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.inputs.columns import Levels, as_levels, not_dates
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.treatment import check_levels

MOST_DOSES = 10

# A value for each dose, by its name.
type Setting = Mapping[str, Floats | Levels]


def read_doses(factors: Sequence[Factor], table: Frame) -> Iterator[tuple[str, Floats | Levels]]:
    if len(factors) > MOST_DOSES:
        raise TmlepyError(
            f"There are {len(factors)} doses, and the limit is {MOST_DOSES}. Doses go before the "
            "'|', and covariates after it."
        )
    for factor in factors:
        if not factor.plain:
            raise TmlepyError(
                f"A dose must be a column, unlike {factor.label!r}. Make it one, or name "
                f"{factor.columns[0]!r} before the '|' and transform it in the models' formulas."
            )
        name, column = factor.columns[0], evaluate(factor, table, {})
        if factor.declared or isinstance(column, Levels) or not np.ptp(column):
            column = as_levels(column)
            check_levels(column, name, factor.declared)
        yield name, column


def on_line(name: str, line: int) -> str:
    """The column that holds a dose on one of Q's lines. The first is as it was received."""
    return f"({name} on line {line})" if line else name


def with_lines(table: Frame, settings: Sequence[Setting]) -> Frame:
    numbered = enumerate(settings, 1)
    return table.with_columns({on_line(k, line): one[k] for line, one in numbered for k in one})


def as_numbers(setting: Setting) -> Floats:
    """The (doses, rows), with levels by their positions."""
    lines = (one.codes if isinstance(one, Levels) else one for one in setting.values())
    return np.array([*lines], dtype=float)


def from_numbers(lines: Floats, like: Setting) -> Setting:
    return {
        name: replace(one, codes=line.round().astype(np.intp)) if isinstance(one, Levels) else line
        for line, (name, one) in zip(lines, like.items(), strict=True)
    }


def received(names: Sequence[str], table: Frame) -> Setting:
    return {name: not_dates(table[name], name) for name in names}
