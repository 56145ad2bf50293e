"""A probability or a regression that is known, and so is not fitted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.core.nuisance import CENSORING, OUTCOME, TREATMENT, Known
from tmlepy.errors import TmlepyError, count, listing
from tmlepy.inputs.columns import Levels
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor

# A gain in log-likelihood that chance does not give.
DECISIVE = 10

# A sampling design can move the share observed, but hardly this far from its probability.
MOST_MISFIT = 0.4


@dataclass(frozen=True)
class KnownValue:
    """What `tp.known` returns."""

    value: Any


def known(value: float | str | Mapping[Any, float | str]) -> KnownValue:
    """Give a model's values in place of fitting it, as with a trial's allocation.

    Parameters
    ----------
    value
        A number, the name of a column, or a dict with one of these for each arm. For a
        treatment with two arms, a single value is the probability of the treated arm: 1, "yes",
        or the level that is not `reference`. A known probability is never truncated.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nsw = tp.datasets.load("nsw")
    >>> model = tp.tmle("re78 ~ treat | age + re75", nsw)
    >>> res = model.fit("glm", treatment_model=tp.known(185 / 445))
    """
    for one in value.values() if isinstance(value, Mapping) else [value]:
        if not isinstance(one, str | Real):
            raise TmlepyError(
                f"tp.known takes numbers or names of columns, not {type(one).__name__}."
            )
    return KnownValue(value)


def read_known(given: KnownValue, role: str, encoded: EncodedData) -> Known:
    data = encoded.data
    if isinstance(given.value, Mapping):
        values = by_level(given.value, encoded)
    elif role == TREATMENT and data.n_arms == 2:
        values = _two_arms(_line(given.value, encoded), encoded)
    elif role == OUTCOME and data.n_arms > 1:
        raise TmlepyError(
            "A known outcome model needs a value for each arm: tp.known({level: ...})."
        )
    else:
        values = np.tile(_line(given.value, encoded), (data.n_arms, 1))
    if role == OUTCOME:
        if data.binary and ((values < 0) | (values > 1)).any():
            raise TmlepyError("The known risks of a binary outcome must lie between 0 and 1.")
        return Known(values)
    if (outside := ((values <= 0) | (values > 1)).any(axis=0)).any():
        rows = count(int(np.broadcast_to(outside, data.y.shape).sum()), "row")
        raise TmlepyError(
            f"tp.known({given.value!r}) leaves some arm without a probability above 0 and at "
            f"most 1 in {rows}. Correct it, or remove rows that could not have had every arm."
        )
    if role == TREATMENT and np.abs(values.sum(axis=0) - 1).max() > 0.011:
        raise TmlepyError(
            f"The known probabilities of the {data.n_arms} arms do not add up to 1. Give one "
            "for each arm: tp.known({level: probability, ...})."
        )
    if role == CENSORING and not data.complete:
        check_staying(data.own(np.broadcast_to(values, data.assigned.shape)), data.observed)
    return Known(values)


def check_staying(chances: Floats, stayed: Flags) -> None:
    """Refuse a chance of being observed that the data rule out, as the chance of a loss is."""
    given, seen = chances.mean(), stayed.mean()
    if abs(given - seen) > max(MOST_MISFIT, 3 / np.sqrt(len(stayed))):
        raise TmlepyError(
            "A known censoring model is the probability of staying under observation, not of being "
            f"lost. That given averages {given:.2f}, but {seen:.0%} stayed."
        )


def _line(value: Any, encoded: EncodedData) -> Floats:
    if not isinstance(value, str):
        if not (isinstance(value, Real) and math.isfinite(value)):
            raise TmlepyError(f"{value!r} is neither a finite number nor the name of a column.")
        return np.array([value], dtype=float)
    table = encoded.rows.table
    column = evaluate(Factor.column(table.find(value, "a given value")), table)
    if isinstance(column, Levels):
        raise TmlepyError(f"{value!r} must hold numbers.")
    return column


def by_level(values: Mapping[Any, Any], encoded: EncodedData) -> Floats:
    """A line for each arm, from a number or a column for each level."""
    if encoded.treatment is None:
        raise TmlepyError("There are no arms here, so give tp.known a number or a column.")
    arms = encoded.treatment.arms
    lines = {arms.position(level, "level"): _line(one, encoded) for level, one in values.items()}
    if absent := [label for arm, label in enumerate(arms.labels) if arm not in lines]:
        raise TmlepyError(f"There is no value for {listing(absent)}. Give one for each arm.")
    return np.stack(np.broadcast_arrays(*(lines[arm] for arm in sorted(lines))))


def _two_arms(probability: Floats, encoded: EncodedData) -> Floats:
    assert encoded.treatment is not None
    arms, values = encoded.treatment.arms, np.stack([1 - probability, probability])
    if arms.labels == ["0", "1"] or not ((values > 0) & (values < 1)).all():
        return values
    if (probability == 0.5).all():
        return values
    base = arms.reference if arms.chosen else arms.baseline("A single probability")
    values = values[::-1] if base else values
    log = np.log(np.broadcast_to(values, encoded.data.assigned.shape))
    if encoded.data.own(log[::-1] - log).sum() > DECISIVE:
        other, reference = arms.labels[1 - base], arms.labels[base]
        raise TmlepyError(
            f"tp.known is read as the probability of {other!r}, but it fits {reference!r} far "
            f"better. Give reference={other!r}, or a value for each arm in a dict."
        )
    return values


@dataclass(frozen=True)
class PerPeriod:
    """What `tp.per_period` returns."""

    models: Sequence[Any]


def per_period(*models: Any) -> PerPeriod:
    """Give `tp.longitudinal` a model for each period, each written in any of the usual ways.

    Examples
    --------
    >>> import tmlepy as tp
    >>> treatment_model = tp.per_period(tp.known(0.5), "~ A1 + L2")
    """
    return PerPeriod(models)
