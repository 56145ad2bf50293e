"""`folds=` as a column or a scikit-learn splitter, read into one fold number for each row."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Protocol, cast

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError, check_count, count, reason
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.rows import Rows
from tmlepy.inputs.spelling import as_code
from tmlepy.lazy import load
from tmlepy.learners.base import numbered, outcome_strata
from tmlepy.learners.composite import seeded

WHOLE = "Give each one fold, as a group splitter such as GroupKFold does."


class Visits(Protocol):
    """A frame in which a person has several rows."""

    @property
    def rows(self) -> Rows: ...

    def by_person(self, values: Ints, what: str) -> Ints:
        """One value for each person, which all their rows must share."""


def read_folds(
    given: Any, encoded: EncodedData, seed: int, visits: Visits | None = None
) -> int | Ints | None:
    """A number of folds as it is, or each row's fold. With `visits`, the rows are people."""
    if given is None or isinstance(given, Integral):
        return cast(int | None, given)
    data, table = encoded.data, encoded.rows.table
    if isinstance(given, str) or hasattr(given, "test_fold"):
        fold = _listed(given, encoded, visits.rows.table if visits else table)
        if visits:
            fold = visits.by_person(fold, "The folds split a person: a fold")
    elif hasattr(given, "split") and not isinstance(given, type):
        # The splitter meets the rows in the frame's order, which people over time have lost.
        order = np.argsort(table.places, kind="stable")
        y = np.where(data.observed, outcome_strata(data.y, True), 2)
        x, strata = encoded.features.columns.raw(encoded.features.x), y if data.binary else data.arm
        fold = np.empty_like(order)
        fold[order] = partition(given, x[order], strata[order], _units(data.sampling)[order], seed)
    else:
        raise TmlepyError(
            "folds must be a whole number, the name of a column or a scikit-learn splitter, not "
            f"{type(given).__name__}. Put each row's fold in a column, and give its name."
        )
    fold = numbered(fold)
    check_whole(fold, data.sampling)
    if data.n_arms > 1 and any(len(np.unique(fold[arm > 0])) == 1 for arm in data.received):
        raise TmlepyError(
            "One fold holds all of an arm's outcomes, so the other folds cannot predict them. "
            "Spread each arm over the folds."
        )
    return fold


def _units(sampling: Sampling) -> Ints:
    return sampling.by_row(np.arange(sampling.n_units))


def _listed(given: Any, encoded: EncodedData, table: Frame) -> Ints:
    """The folds of a column, or of a PredefinedSplit, which also has one for each row."""
    if not isinstance(given, str):
        if len(given.test_fold) != len(table.index) or (given.test_fold < 0).any():
            raise TmlepyError(
                f"A PredefinedSplit needs a fold, and no -1, for each of the frame's "
                f"{count(len(table.index), 'row')}."
            )
        return given.test_fold[table.places]
    if (name := table.find(given, "folds")) in encoded.variables.columns:
        raise TmlepyError(
            f"{name!r} holds the folds, so it cannot be in the formula too. Take it out, or "
            f"write '. - {as_code(name)}' in place of '.'."
        )
    return table.groups([name], "folds")


def partition(splitter: Any, x: Floats, y: Any, groups: Ints | None, seed: int) -> Ints:
    """Each row's fold, from a splitter or a list of (train, test) rows."""
    check_count("seed", seed, 0)
    routing = load("sklearn.utils.metadata_routing").get_routing_for_object
    try:
        # scikit-learn's own splitters warn of groups that they do not use.
        own = type(splitter).__module__.startswith("sklearn")
        if own and not routing(splitter).consumes("split", ["groups"]):
            groups = None
        if hasattr(splitter, "split"):
            splitter = seeded(splitter, seed).split(x, y, groups)
        fold = _held_out_once(splitter, len(x))
    except (ValueError, TypeError, IndexError) as error:
        raise TmlepyError(
            f"The splitter failed on {count(len(x), 'row')} ({reason(error)}). Change it, or give "
            "a number of folds."
        ) from error
    if fold is None:
        raise TmlepyError(
            "The splitter must hold out each row once and train on all the others, as KFold, "
            "StratifiedKFold and GroupKFold do. Use one of those."
        )
    return fold


def _held_out_once(splits: Iterable[tuple[Ints, Ints]], size: int) -> Ints | None:
    fold, rows = np.full(size, -1), np.arange(size)
    for number, (train, test) in enumerate(splits):
        if (fold[test] >= 0).any() or not np.array_equal(np.sort(np.r_[train, test]), rows):
            return None
        fold[test] = number
    return fold if fold.min() >= 0 else None


def check_whole(fold: Ints, sampling: Sampling) -> None:
    """A learner that trains on part of a cluster has in effect seen the rest."""
    if not np.array_equal(sampling.by_row(fold[sampling.first_rows]), fold):
        raise TmlepyError(f"The folds split a cluster or a matched set. {WHOLE}")
