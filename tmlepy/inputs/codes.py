"""Numbers and words that stand for a missing value, and would pass for real ones."""

import math
import re
from collections.abc import Iterable

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, count, listing
from tmlepy.inputs.columns import Levels, label
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.spelling import as_code

# 9, 99.9, 998, 777 and the like. A lone 7 or 8 is a code only beside a 9, or beside 0 and 1.
CODE = re.compile(r"-[1-9]|-?(9+[6-9]?|77+|88+)(\.9+)?")
LESSER_CODES = ("7", "8")
UNKNOWN = re.compile(
    r"unk(nown)?|missing|refused|declined|do(n.?t| not) know|dk|no (data|answer|response)|-|-?99+"
    r"|not (known|recorded|reported|available|stated|answered|measured)",
    re.IGNORECASE,
)
# A code stands this many times the range of the real values away from them. One that recurs
# need only stand as far away as that range or, with several digits, half as far.
FAR, RECURRING = 3, 3


def check_codes(factors: Iterable[Factor], table: Frame) -> None:
    """Refuse codes among numbers, unless the user has said how to take them."""
    for factor in factors:
        if not (factor.declared or "as_numeric(" in factor.code):
            for name in factor.columns:
                if isinstance(column := table[name], np.ndarray):
                    check_numbers(column, name, table.extent(name))


def check_numbers(column: Floats, name: str, extent: tuple[float, float] | None = None) -> None:
    if extent is None or math.isnan(extent[0]):
        extent = np.fmin.reduce(column), np.fmax.reduce(column)
    for side, end in ((1, label(extent[1])), (-1, label(extent[0]))):
        beside_flags = (
            end in LESSER_CODES and not ((column > 1) & (column < 7)).any() and (column == 0).any()
        )
        if (CODE.fullmatch(end) or beside_flags) and (codes := _codes(column, side)):
            rows, written = np.isin(column, codes), ", ".join(map(label, codes))
            raise TmlepyError(
                f"{name!r} holds {written} in {count(rows.sum(), 'row')}, far from its other "
                f"values ({label(np.nanmin(column[~rows]))} to {label(np.nanmax(column[~rows]))}), "
                f"which looks like a code for a missing value. Make it one, with data[{name!r}] = "
                f"data[{name!r}].replace([{written}], float('nan')). If the value is real, write "
                f"as.numeric({as_code(name)})."
            )


def _codes(column: Floats, side: int) -> list[float]:
    """The codes at the upper (1) or lower (-1) end of a column."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    values, counts = values[::side], counts[::side]
    for cut in range(len(values) - 1, 1, -1):
        if not (CODE.fullmatch(label(values[cut])) or label(values[cut]) in LESSER_CODES):
            break
        real, rows = values[:cut], counts[cut:].sum()
        gap, spread = abs(values[cut] - real[-1]), float(np.ptp(real))
        # Doses such as 1, 3 and 9 have gaps of their own.
        dense = len(real) > min(spread, 10)
        recurs = RECURRING <= rows < counts.sum() / 2 and dense
        impossible = values[cut] < 0 <= real.min() and dense and gap > 2 + 3 * (real.min() == 0)
        enough = max(spread / 2 if abs(values[cut]) > 10 else spread, 3)
        if gap > FAR * spread or (recurs and gap >= enough) or impossible:
            return values[cut:].tolist()
    return []


def check_known(factors: Iterable[Factor], table: Frame) -> None:
    """Refuse a test, such as y == 'Yes', that would count 'unknown' as no."""
    for factor in factors:
        for name in dict(factor.comparisons):
            if isinstance(column := table[name], Levels):
                named = [literal for own, literal in factor.comparisons if own == name]
                unknown = [one for one in column.labels if UNKNOWN.fullmatch(one.strip())]
                if unknown := [one for one in unknown if one not in named]:
                    raise TmlepyError(
                        f"{factor.label!r} would count {listing(unknown)} as an answer, though it "
                        f"looks like a missing value. Make it one, with data[{name!r}] = "
                        f"data[{name!r}].mask(data[{name!r}].isin({unknown!r})), or rename the "
                        "level if it is a real one."
                    )
