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
LONG = {".imp": ".id", "_mi_m": "_mi_id", "_imputation_": None, "imputation_": None}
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
            self.original, self.frames = _split(data)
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
    """The column or the level of the index that numbers the sets."""
    if isinstance(data, pd.DataFrame):
        names = [*data.columns.tolist(), *data.index.names]
    else:
        names = nw.from_native(data, eager_only=True).columns
    return next((name for name in names if str(name).casefold() in LONG), None)


def _with_columns(data: Any, names: Sequence[str | None]) -> pd.DataFrame:
    if not isinstance(data, pd.DataFrame):
        table = Frame.of(data)
        return pd.DataFrame({name: table.stored(name) for name in table.names})
    levels = [name for name in names if name and name in data.index.names and name not in data]
    return data.reset_index(levels) if levels else data


def is_long(data: Any) -> bool:
    """Whether a frame holds several imputed sets, which must not pass for one large sample."""
    name = _counter(data) if _is_frame(data) else None
    return name is not None and _with_columns(data, [name])[name].nunique() > 1


def _split(data: Any) -> tuple[pd.DataFrame | None, list[pd.DataFrame]]:
    """Any set 0 that still has the gaps, and the completed sets."""
    if (counter := _counter(data)) is None:
        return None, []
    key = LONG[counter.casefold()]
    frame = _with_columns(data, [counter, key])
    numbers = pd.to_numeric(frame[counter].astype(object), errors="coerce")
    if numbers.isna().any():
        raise TmlepyError(f"{counter!r} must hold the number of each row's imputed set.")
    frame = frame.drop(columns=[counter, "_mi_miss"], errors="ignore")
    frame = frame.set_index(key) if key in frame else frame
    first, *others = sets = [one for _, one in frame.groupby(numbers.to_numpy())]
    if numbers.min() != 0 or not others:
        return None, sets
    if len(first) > len(others[0]):
        if not key or frame.index.name != key:
            raise TmlepyError(
                f"Set 0 has {len(first):,} rows, and set 1 only {len(others[0]):,}. Export every "
                "set whole (in Stata, mi convert flong), or keep the column that names the rows."
            )
        # Stata's mlong repeats only the rows that had gaps.
        others = [pd.concat([first.drop(one.index), one]).loc[first.index] for one in others]
    gaps = [_gaps(one) for one in (first, others[0])]
    return (first, others) if gaps[0] > gaps[1] else (None, [first, *others])


def _gaps(frame: pd.DataFrame) -> int:
    return int((frame.isna() | frame.isin([""])).sum(axis=None))
