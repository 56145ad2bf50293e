"""Which other exposures each is adjusted for. The outcome has no say."""

from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError, check_between, check_count, count, listing
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.frame import Frame, normalized
from tmlepy.questions.importance.least_squares import given_covariates, standardized
from tmlepy.record import record

CUTOFF, FLANK = 0.95, 20.0
MOST_ADJUSTED = 100


@record
class Adjustment:
    """For each exposure, the `others` that it is adjusted for, and its inseparable `twins`."""

    others: list[Ints]
    twins: list[Ints]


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

    def choose(self, exposures: Floats, encoded: EncodedData) -> Adjustment:
        weights = encoded.data.sampling.weights
        z = standardized(exposures, weights)[0]
        if self.grouped:
            z = given_covariates(z, encoded.baseline.x, weights)
        flat, found = np.flatnonzero(~z.any(axis=1)), Adjustment([], [])
        # A block of correlations takes no more room than the exposures do.
        size = len(weights)
        for start in range(0, len(z), size):
            for one, line in enumerate(z[start : start + size] @ z.T, start):
                closeness = np.abs(line).round(12)
                closeness[one] = -1
                beyond = np.flatnonzero(closeness >= self.cutoff)
                closeness[beyond] = closeness[flat] = -1
                best = (-closeness).argpartition(self.most)[: self.most]
                found.others.append(np.sort(best[closeness[best] >= 0]))
                found.twins.append(beyond if self.grouped else flat[:0])
        return found

    def __str__(self) -> str:
        return (
            f"up to {count(self.most, 'other exposure')}: those most correlated with it, below "
            f"{self.cutoff:g}"
        )


@record
class Flanking:
    """Adjust for the nearest marker on each side that is at least `distance` away."""

    places: pd.DataFrame
    distance: float

    def choose(self, exposures: Floats, encoded: EncodedData) -> Adjustment:
        # A marker that could not be read is on no chromosome.
        chromosome = np.where(exposures.any(axis=1), self.places["chromosome"].factorize()[0], -1)
        position, sides = self.places["position"].to_numpy(), np.full((len(exposures), 2), -1)
        for own in pd.Series(position).groupby(chromosome).indices.values():
            for side, along in enumerate((-position[own], position[own])):
                order = along.argsort(kind="stable")
                reach = np.maximum(along + self.distance - 1e-9, np.nextafter(along, np.inf))
                sides[own, side] = np.r_[own[order], -1][along[order].searchsorted(reach)]
        others = [pair[pair >= 0] for pair in np.sort(sides)]
        return Adjustment(others, [np.arange(0)] * len(others))

    def __str__(self) -> str:
        return f"the nearest marker on each side that is at least {self.distance:g} away"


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
