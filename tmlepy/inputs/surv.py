"""The arguments of `Surv()`, and the times that they give."""

import re
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, count, listing
from tmlepy.inputs.columns import Levels
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor, arguments, expression
from tmlepy.inputs.formula import columns_of
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.times import snapped


class Surv(NamedTuple):
    """A row is at risk after its `start`, or from 0, until its `stop`."""

    start: Factor | None
    stop: Factor
    status: Factor | None

    @property
    def factors(self) -> list[Factor]:
        return [factor for factor in self if factor is not None]

    @property
    def columns(self) -> list[str]:
        return columns_of(self.factors)

    def times(self, table: Frame) -> Floats:
        """The starts and the stops, in rows without gaps."""
        stop = _time(self.stop, table)
        if self.start is None:
            return np.array([0 * stop, stop])
        given = np.array([_time(self.start, table), stop])
        times = snapped(given.ravel()).reshape(2, -1)
        # A stay that is merely short is no rounding error.
        start, stop = times = np.where((times[0] == times[1]) & (given[0] < given[1]), given, times)
        if (backward := start > stop).any():
            raise TmlepyError(
                f"{self.stop.label!r} comes before {self.start.label!r} in "
                f"{count(backward.sum(), 'row')}, first in row "
                f"{table.labels[backward].tolist()[0]!r}. Write Surv(start, stop, status), with "
                "both times on one scale."
            )
        return times


def _time(factor: Factor, table: Frame) -> Floats:
    time = evaluate(factor, table)
    if isinstance(time, Levels):
        raise TmlepyError(
            f"The time {factor.label!r} must be numbers, unlike {listing(time.labels, 3)}."
        )
    if (negative := time < 0).any():
        raise TmlepyError(
            f"The time {factor.label!r} is negative in {count(negative.sum(), 'row')}, first in "
            f"row {table.labels[negative].tolist()[0]!r}. Follow-up starts at 0."
        )
    return time


def read_surv(text: str, names: tuple[str, ...]) -> Surv | None:
    """None if the text is no call of Surv(). Its arguments may be named, as in R."""
    if (given := arguments(text, "Surv")) is None:
        return None
    named = [re.fullmatch(r"(\w+)\s*=(?!=)\s*(.*)", one, re.DOTALL) for one in given]
    keyed = {match[1]: match[2] for match in named if match}
    keys = ("time", "time2", "event") if len(given) > 2 else ("time", "event")
    rest = [one for one, match in zip(given, named, strict=True) if not match]
    free = [key for key in keys if key not in keyed]
    keyed |= dict(zip(free, rest, strict=False))
    if (
        len(keyed) < len(given)
        or "time" not in keyed
        or not (keyed.keys() <= {*keys} and all(given))
    ):
        raise TmlepyError(
            f"{text!r} needs a time, as in Surv(time, status) or Surv(start, stop, status). There "
            "is no interval censoring."
        )
    time, later, status = (
        expression(keyed[key], names) if key in keyed else None
        for key in ("time", "time2", "event")
    )
    assert time is not None
    return Surv(None, time, status) if later is None else Surv(time, later, status)
