"""Multiple imputation as the user asks for it: sets that they bring, or that are to be drawn."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import narwhals as nw
import pandas as pd

from tmlepy.errors import TmlepyError, check_count, listing
from tmlepy.inputs.frame import Frame

# The column that numbers the sets in a long frame, and any that names each row: as mice, Stata,
# SAS and SPSS write them.
LONG = {".imp": ".id", "_mi_m": "_mi_id", "_Imputation_": None, "Imputation_": None}
MOST_SETS = 1000


@dataclass(frozen=True)
class Impute:
    """For `missing=`: multiple imputation by chained equations, with ``fit``'s seed.

    Parameters
    ----------
    sets
        The number of completed data sets.
    auxiliary
        Further columns that help to predict the gaps. They are not adjusted for.
    cycles
        How often the chain goes through the columns.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs, missing = tp.datasets.load("nhefs"), tp.Impute(sets=5, auxiliary="school")
    >>> res = tp.tmle("death ~ qsmk | age + income", nhefs, missing=missing).fit("glm")
    """

    sets: int = 20
    _: KW_ONLY
    auxiliary: str | Sequence[str] = ()
    cycles: int = 10

    def __post_init__(self) -> None:
        check_count("sets", self.sets, 2)
        check_count("cycles", self.cycles, 1)
        if self.sets > MOST_SETS:
            raise TmlepyError(f"The limit is {MOST_SETS:,} sets, not {self.sets:,}.")
        given = () if self.auxiliary is None else self.auxiliary
        several = isinstance(given, Iterable) and not isinstance(given, str)
        object.__setattr__(self, "auxiliary", tuple(given) if several else (given,))


class Imputed:
    """Data that were imputed elsewhere. Give it to a question in place of one frame.

    Parameters
    ----------
    data
        A list of completed frames, or one long frame such as mice's, with ``.imp`` and ``.id``.
        Its set 0, the data with their gaps, is not analysed.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs = tp.datasets.load("nhefs")
    >>> sets = tp.Imputed([nhefs.fillna({"income": value}) for value in (17, 19, 20)])
    >>> res = tp.tmle("death ~ qsmk | age + income", sets).fit("glm")
    """

    def __init__(self, data: Any) -> None:
        self.original: pd.DataFrame | None = None
        if _is_frame(data):
            sets = _split(data)
            self.original, self.frames = sets.pop(0, None), list(sets.values())
        else:
            self.frames = list(data) if isinstance(data, Iterable) else []
        if len(self.frames) < 2 or not all(map(_is_frame, self.frames)):
            raise TmlepyError(
                "tp.Imputed takes a list of two or more completed data frames, or one long frame "
                "whose column '.imp' numbers them."
            )
        first, *others = map(Frame.of, self.frames)
        for number, other in enumerate(others, 2):
            if len(other) != len(first):
                raise TmlepyError(
                    f"Imputed set {number} has {len(other):,} rows, and the first has "
                    f"{len(first):,}. Every set must hold the same rows."
                )
            if differing := sorted(set(first.names) ^ set(other.names)):
                raise TmlepyError(
                    f"Imputed sets 1 and {number} differ in the columns {listing(differing)}."
                )

    def __repr__(self) -> str:
        return f"{len(self.frames)} imputed sets of {len(self.frames[0]):,} rows"


def _is_frame(data: Any) -> bool:
    return isinstance(data, pd.DataFrame) or nw.dependencies.is_into_dataframe(data)


def _counter(data: Any) -> str | None:
    return next((name for name in LONG if name in getattr(data, "columns", ())), None)


def is_long(data: Any) -> bool:
    """Whether a frame holds several imputed sets, which must not pass for one large sample."""
    name = _counter(data) if _is_frame(data) else None
    return name is not None and len(set(Frame.of(data).identifiers(name).tolist())) > 1


def _split(data: Any) -> dict[Any, pd.DataFrame]:
    if (counter := _counter(data)) is None:
        return {}
    table, key = Frame.of(data), LONG[counter]
    frame = (
        data
        if isinstance(data, pd.DataFrame)
        else pd.DataFrame({name: table.stored(name) for name in table.names})
    )
    numbers = pd.to_numeric(frame[counter].astype(object), errors="coerce")
    if numbers.isna().any():
        raise TmlepyError(f"{counter!r} must hold the number of each row's imputed set.")
    frame = frame.drop(columns=counter)
    frame = frame.set_index(key) if key in frame else frame
    return dict(iter(frame.groupby(numbers.to_numpy())))
