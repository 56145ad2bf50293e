"""The many exposures of a scan as one matrix, and their places on a genetic map."""

from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import TmlepyError, count
from tmlepy.inputs.codes import check_numbers
from tmlepy.inputs.columns import label
from tmlepy.inputs.evaluation import check_finite
from tmlepy.inputs.expressions import TOKEN, Factor
from tmlepy.inputs.formula import main_terms
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.treatment import read_dose
from tmlepy.inputs.variables import listed
from tmlepy.record import record

# With fewer rows off the usual value, a sandwich's tail probabilities mean little.
FEWEST_VARYING = 5


def exposure_names(text: str, names: tuple[str, ...], taken: Collection[str | None]) -> list[str]:
    """The columns before the bar, where '.' is every one that is not `taken`."""
    rest = [name for name in names if name not in taken]
    words = [token[0] for token in TOKEN.finditer(text)]
    if words[:2] == [".", "-"] and set(words[1::2]) == {"-"}:
        # formulaic would take time in the square of the number of columns.
        removed = listed(" + ".join(words[2::2]), names).columns
        text, rest = ".", [name for name in rest if name not in removed]
    terms = listed(text, names, main_terms(rest)).terms
    if not terms or not all(len(t) == 1 and t[0].plain and not t[0].declared for t in terms):
        raise TmlepyError(
            f"The exposures are columns, joined by + or given as '.', unlike {text!r}. For an "
            "expression or a modifier, use tp.semiparametric."
        )
    return [term[0].columns[0] for term in terms]


@record
class Exposures:
    """A line for each name, NaN where missing, and 0 throughout for one that has an error.

    `contrasts` says, for those with two named levels, which counts as 1.
    """

    names: Sequence[str]
    values: Floats
    errors: dict[int, str]
    contrasts: dict[int, str]

    @classmethod
    def of(cls, names: Sequence[str], table: Frame) -> Exposures:
        values, errors = np.zeros((len(names), len(table))), {}
        contrasts: dict[int, str] = {}
        for position, name in enumerate(names):
            try:
                values[position], contrast = _read(name, table)
            except TmlepyError as error:
                errors[position] = str(error)
            else:
                contrasts |= {position: contrast} if contrast else {}
        return cls(names, values, errors, contrasts)

    @cached_property
    def gaps(self) -> Flags:
        """Which have a missing value."""
        return np.isnan(self.values.sum(axis=1))


def _read(name: str, table: Frame) -> tuple[Floats, str]:
    # A table of its own, so that thousands of columns are not also kept one by one.
    table = Frame(table.frame, table.keys, table.repeated, table.index, table.rows)
    column, present, contrast = table[name], ~table.missing(name), ""
    if not present.any():
        raise TmlepyError(f"{name!r} is missing in every row.")
    if not isinstance(column, np.ndarray):
        dose = read_dose(Factor.column(name), table.take(present), {}, None)
        column, contrast = np.full(len(table), np.nan), dose.direction.strip("[]")
        column[present] = dose.values
    check_numbers(column, name)
    values = column[present]
    check_finite(values, name)
    if message := too_constant(values, name):
        raise TmlepyError(message)
    return column, contrast


def too_constant(values: Floats, name: str) -> str:
    """Why an exposure cannot be tested, if too few rows are off its usual value."""
    usual = np.partition(values, len(values) // 2)[len(values) // 2]
    if (varying := int(np.count_nonzero(values != usual))) >= FEWEST_VARYING:
        return ""
    return f"{name!r} differs from {label(usual)} in {count(varying, 'row')}, too few for a test."
