"""A GLM with about as many coefficients as rows leaves no residuals to measure its error by."""

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import TmlepyError, count

SPARE_ROWS = 5
# With more coefficients for each row than this, separation is as likely chance as a real effect.
SEPARABLE = 1 / 3


def check_room(role: str, x: Floats, fitted: Flags, exact: bool) -> None:
    """Refuse a design that leaves the `fitted` rows no room, or is wide and predicts `exact`ly."""
    rows = int(np.count_nonzero(fitted))
    most = SEPARABLE * rows if exact else max(rows - SPARE_ROWS, 2 * SEPARABLE * rows)
    if (
        x.shape[1] > most
        and np.linalg.matrix_rank(x[fitted] / (np.abs(x).max(axis=0) + 1e-300)) > most
    ):
        raise TmlepyError(too_wide(role, x.shape[1], rows))


def too_wide(role: str, terms: int, rows: int) -> str:
    return (
        f"The {role} model has {count(terms, 'coefficient')} for {count(rows, 'row')}, too many "
        "for a standard error. Adjust for fewer, or use 'lasso' in place of the GLM."
    )
