"""The many exposures of a scan as one matrix, and their places on a genetic map."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError, check_between, check_count, count, listing
from tmlepy.inputs.codes import check_numbers
from tmlepy.inputs.columns import label
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.evaluation import check_finite
from tmlepy.inputs.expressions import TOKEN, Factor
from tmlepy.inputs.formula import main_terms
from tmlepy.inputs.frame import Frame, normalized
from tmlepy.inputs.treatment import read_dose
from tmlepy.inputs.variables import listed
from tmlepy.questions.importance.least_squares import flanking, most_correlated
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
    values = np.sort(column[present])
    check_finite(values, name)
    usual = values[len(values) // 2]
    if (varying := np.count_nonzero(values != usual)) < FEWEST_VARYING:
        raise TmlepyError(
            f"{name!r} differs from {label(usual)} in {count(int(varying), 'row')}, too few "
            "for a test."
        )
    return column, contrast


def read_map(given: Any) -> pd.DataFrame:
    """Each marker's `chromosome` and `position`, indexed by its name."""
    table = Frame.of(given)
    columns = [name for name in table.names if name.startswith("position")]
    if len(columns) != 1 or not {"marker", "chromosome"} <= set(table.names):
        raise TmlepyError("genetic_map needs the columns marker, chromosome and position.")
    position = table[columns[0]]
    placed = isinstance(position, np.ndarray) and np.isfinite(position).all()
    if not placed or table.missing("chromosome").any():
        raise TmlepyError("In genetic_map, each marker needs a chromosome and a numeric position.")
    markers = pd.Index([*map(normalized, table.stored("marker"))])
    if markers.has_duplicates:
        raise TmlepyError(f"genetic_map repeats {listing(markers[markers.duplicated()])}.")
    places = {"chromosome": table.stored("chromosome").to_numpy(), "position": position}
    return pd.DataFrame(places, markers)


CUTOFF, FLANK = 0.95, 20.0
MOST_ADJUSTED = 100


@record
class Correlated:
    """Adjust for the `most` exposures that are closest below the cutoff.

    If `grouped`, those beyond it are inseparable, and count as one discovery.
    """

    cutoff: float
    most: int
    grouped: bool

    @classmethod
    def of(
        cls, cutoff: float | None, most: int | None, exposures: int, encoded: EncodedData
    ) -> Correlated:
        if cutoff is not None and cutoff != 1:
            check_between("max_correlation, unless 1,", cutoff, 0, 1, closed=True)
        if most is None:
            rows = int(encoded.data.observed.sum())
            room = min(rows // 2 - encoded.baseline.x.shape[1], MOST_ADJUSTED)
            most = exposures if exposures - 1 <= room else min(rows // 10, MOST_ADJUSTED)
        check_count("max_adjusted", most, 0)
        return cls(CUTOFF if cutoff is None else cutoff, min(most, exposures - 1), cutoff is None)

    def others(self, z: Floats, chosen: Ints) -> tuple[Ints, Flags]:
        """Those that each is adjusted for, and flags on those that it is inseparable from."""
        best, beyond = most_correlated(z, chosen, self.cutoff, self.most)
        return best, beyond & self.grouped

    def __str__(self) -> str:
        return (
            f"up to {count(self.most, 'other exposure')}: those most correlated with it, below "
            f"{self.cutoff:g}"
        )


@record
class Flanking:
    """Adjust for a marker on each side."""

    places: pd.DataFrame
    distance: float
    most = 2

    def others(self, z: Floats, chosen: Ints) -> tuple[Ints, Flags]:
        # A marker that could not be read is on no chromosome.
        chromosome = np.where(z.any(axis=1), self.places["chromosome"].factorize()[0], -1)
        sides = flanking(chromosome, self.places["position"].to_numpy(), chosen, self.distance)
        return sides, np.zeros((len(chosen), 0), dtype=bool)

    def __str__(self) -> str:
        return f"the nearest marker on each side that is at least {self.distance:g} away"
