"""Which other exposures each one of a scan is adjusted for."""

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import check_between, check_count, count
from tmlepy.estimators import scan
from tmlepy.inputs.study import Study
from tmlepy.record import record

CUTOFF, FLANK = 0.75, 20.0
MOST_ADJUSTED = 100


@record
class Correlated:
    """Adjust for the `most` exposures that are closest below the cutoff."""

    cutoff: float
    most: int

    @classmethod
    def of(cls, cutoff: float | None, most: int | None, exposures: int, study: Study) -> Correlated:
        if cutoff is not None and cutoff != 1:
            check_between("max_correlation, unless 1,", cutoff, 0, 1, closed=True)
        if most is None:
            rows = int(study.sample.observed.sum())
            room = min(rows // 2 - study.baseline.x.shape[1], MOST_ADJUSTED)
            most = exposures if exposures - 1 <= room else min(rows // 10, MOST_ADJUSTED)
        check_count("max_adjusted", most, 0)
        return cls(CUTOFF if cutoff is None else cutoff, min(most, exposures - 1))

    def others(self, z: Floats, chosen: Ints) -> Ints:
        return scan.most_correlated(z, chosen, self.cutoff, self.most)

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

    def others(self, z: Floats, chosen: Ints) -> Ints:
        # A marker that could not be read is on no chromosome.
        chromosome = np.where(z.any(axis=1), self.places["chromosome"].factorize()[0], -1)
        return scan.flanking(chromosome, self.places["position"].to_numpy(), chosen, self.distance)

    def __str__(self) -> str:
        return f"the nearest marker on each side that is at least {self.distance:g} away"
