"""Which rows are analysed, with what weights, and what becomes of their missing values."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import Note, TmlepyError, count, joined, listing, prose
from tmlepy.inputs.columns import Column, Dates, Levels, as_series, read_column
from tmlepy.inputs.evaluation import check_finite
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.formula import Terms
from tmlepy.inputs.frame import Frame
from tmlepy.record import record


@record
class Alignment:
    """Where the analysed rows stand in the user's frame."""

    index: pd.Index
    rows: Ints | None

    def frame(self, lines: dict[str, Floats]) -> pd.DataFrame:
        """Per-row values on the user's index, NaN in rows that were left out."""
        full = np.full((len(lines), len(self.index)), np.nan)
        full[:, slice(None) if self.rows is None else self.rows] = list(lines.values())
        return pd.DataFrame(full.T, index=self.index, columns=list(lines))

    def labels(self, positions: Ints) -> list[object]:
        return self.index[positions if self.rows is None else self.rows[positions]].tolist()


class Count(NamedTuple):
    """How many were left out, and `why`. Without a reason, it is how many people the rows held."""

    number: int
    why: str = ""


@record
class Rows:
    """The rows so far. `notes` tell what was left out or filled in, and `fills` with what."""

    table: Frame
    notes: tuple[str, ...] = ()
    fills: dict[str, Any] = field(default_factory=dict)
    flow: tuple[Count, ...] = ()

    @property
    def alignment(self) -> Alignment:
        return Alignment(self.table.index, self.table.rows)

    def frame(self, names: Sequence[str]) -> pd.DataFrame:
        """Some columns of these rows, for the user's own function."""
        columns = {name: self.table.stored(name).array for name in names}
        index = self.table.labels
        return pd.DataFrame(columns, index=index if index.is_unique else range(len(index)))

    def noting(self, note: str) -> Rows:
        return replace(self, notes=(*self.notes, note))

    def counting(self, *counts: Count) -> Rows:
        return replace(self, flow=(*self.flow, *counts))

    def without(self, unwanted: Flags, why: str) -> Rows:
        if not unwanted.any():
            return self
        if unwanted.all():
            raise TmlepyError(f"No rows are left: all {len(unwanted):,} are rows {why}.")
        number = int(unwanted.sum())
        rows = replace(self, table=self.table.take(~unwanted)).counting(Count(number, why))
        return rows.noting(
            Note(
                f"{count(number, 'row')} {why} left out.",
                f"We had excluded {count(number, 'row')} {prose(why)}.",
            )
        )

    def missing_any(self, names: Sequence[str]) -> Flags:
        missing = np.zeros(len(self.table), dtype=bool)
        for name in self.table.holed(names):
            missing |= self.table.missing(name)
        return missing

    def handle_missing(
        self, required: Sequence[str], covariates: Sequence[str], how: str, imputable: bool = True
    ) -> Rows:
        """Apply `missing=`. Only covariates can be filled in and marked.

        To "impute" is here only to put in stand-ins, so that the question can be checked.
        """
        holed = self.table.holed([*required, *covariates])
        if not holed:
            return self
        if how == "drop":
            return self.without(
                self.missing_any(holed),
                Note(
                    f"with a gap in {listing(holed, 4)}",
                    f"with a missing value of {joined(holed, 'or')}",
                ),
            )
        if how == "impute":
            return replace(self, table=with_stand_ins(self.table, holed))
        refused = holed if how == "raise" else [name for name in holed if name in required]
        if refused:
            fillable = not set(holed) & set(required)
            raise TmlepyError(
                f"Values are missing in {describe_missing(self.table, refused)}. Give "
                + "missing='impute' for multiple imputation, or " * imputable
                + f"missing='drop' to leave out the {count(self.missing_any(holed).sum(), 'row')} "
                "concerned."
                + " missing='indicator' marks the gaps, which is biased unless the treatment was "
                "randomized or never depended on an unrecorded value." * fillable
            )
        sizes = (f"{one} ({count(self.table.missing(one).sum(), 'row')})" for one in holed)
        fills = {name: typical(self.table, name) for name in holed}
        note = Note(
            f"Missing values were filled in and marked in {describe_missing(self.table, holed)}.",
            f"Missing values of {joined(sizes)} were replaced by the median or the commonest "
            "level, and marked by an indicator.",
        )
        return Rows(fill(self.table, fills), (*self.notes, note), fills, self.flow)

    def with_indicators(self, terms: Terms) -> Terms:
        """Add the indicator of each filled column that the terms use."""
        markers = [(Factor.column(marker(name)),) for name in self.fills if name in terms.columns]
        added = [term for term in markers if term not in terms.terms]
        return replace(terms, terms=(*terms.terms, *added)) if added else terms

    def without_idle(self, first: str, weights: str | None) -> Rows:
        """Leave out rows that say nothing: those wholly empty, and those of weight zero."""
        rows = self.without(self.table.empty_rows(first), "with no values at all")
        if weights is None:
            return rows
        return rows.without(read_weights(rows.table, weights) == 0, "with weight zero")

    def sampling(self, weights: str | None, cluster: str | None) -> Sampling:
        table = self.table
        clusters = None if cluster is None else table.groups([cluster], "cluster")
        sampling = Sampling.of(read_weights(table, weights), clusters)
        if sampling.n_units < 2:
            unit = "row" if cluster is None else f"cluster in {cluster!r}"
            raise TmlepyError(f"There is only one {unit}. A standard error needs at least two.")
        return sampling


def marker(name: str) -> str:
    return f"{name} (missing)"


def typical(table: Frame, name: str) -> Any:
    column, missing = table[name], table.missing(name)
    if missing.all() or isinstance(column, Dates):
        raise TmlepyError(f"{name!r} has no numbers or levels to fill its gaps. Leave it out.")
    if isinstance(column, Levels):
        return column.levels[int(column.counts.argmax())]
    return np.quantile(column[~missing], 0.5, method="lower")


def fill(table: Frame, fills: Mapping[str, Any]) -> Frame:
    """Put a value in each column's gaps, and add a column that marks them."""
    for name, value in fills.items():
        missing = table.missing(name)
        filled = _filled(table[name], missing, value, name) if missing.any() else table[name]
        table = table.with_columns({name: filled, marker(name): missing.astype(float)})
    return table


def _filled(column: Column, missing: Flags, value: Any, name: str) -> Column:
    if isinstance(column, np.ndarray) and isinstance(value, float):
        return np.where(missing, value, column)
    if isinstance(column, Levels) and (column.declared or value in column.levels):
        levels = [*dict.fromkeys([*column.levels, value])]
        codes = np.where(missing, levels.index(value), column.codes)
        return Levels(codes, levels, column.declared)
    # New rows may lack the value, or hold nothing that tells the column's kind.
    return read_column(as_series(column).astype(object).where(~missing, value), name)


def with_stand_ins(table: Frame, names: Sequence[str]) -> Frame:
    """Give each gap the value of some other row."""
    columns, rng = {}, np.random.default_rng(0)
    for name in names:
        gaps, source = table.missing(name), np.arange(len(table))
        if gaps.all():
            raise TmlepyError(f"{name!r} has no values from which to impute. Leave it out.")
        source[gaps] = rng.choice(np.flatnonzero(~gaps), gaps.sum())
        columns[name] = table[name][source]
    return table.with_columns(columns)


def describe_missing(table: Frame, names: Sequence[str], most: int = 8) -> str:
    counted = [f"{name!r} ({count(table.missing(name).sum(), 'row')})" for name in names[:most]]
    return ", ".join(counted) + (f" and {len(names) - most} more" if len(names) > most else "")


def read_weights(table: Frame, name: str | None, signed: bool = False) -> Floats:
    if name is None:
        return np.ones(len(table))
    weights = table[table.find(name, "weights")]
    if not isinstance(weights, np.ndarray):
        raise TmlepyError(
            f"The weights in {name!r} are not numbers. Convert them with pd.to_numeric."
        )
    for fault, rows in (("missing", np.isnan(weights)), ("negative", (weights < 0) & (not signed))):
        if rows.any():
            raise TmlepyError(
                f"The weights in {name!r} are {fault} in {count(rows.sum(), 'row')}. Correct "
                "them, or set them to 0 to leave those rows out."
            )
    check_finite(weights, name)
    return weights
