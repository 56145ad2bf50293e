"""An estimator that keeps what it targeted, so that each stage can be retold."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tmlepy.arrays import Floats, over_lines
from tmlepy.core.catalogue import Estimator
from tmlepy.core.estimators import ONE_EPSILON, MeanEstimate
from tmlepy.core.fluctuation import Update
from tmlepy.core.stage import FittedStage, MeanOutcome
from tmlepy.results.explanation import Columns


class Seen(NamedTuple):
    """A targeted mean. If it shared its epsilons, it has their `basis` and its `emphasis`."""

    estimate: MeanEstimate
    basis: Floats
    emphasis: Floats


@dataclass(frozen=True, kw_only=True)
class Watched(Estimator):
    """Keeps the means that it targets, or only those in the `wanted` places."""

    wanted: Container[int] | None
    seen: list[Seen | None] = field(default_factory=list)

    def together(self, means: Sequence[MeanOutcome], *basis: Floats) -> list[MeanEstimate]:
        found, (x, h) = super().together(means, *basis), basis or (ONE_EPSILON, ONE_EPSILON[0])
        for one in map(Seen, found, x.swapaxes(0, 1), h, strict=False):
            self.seen.append(one if self.wanted is None or len(self.seen) in self.wanted else None)
        return found


class Told(NamedTuple):
    """One stage of one mean."""

    seen: Seen
    fitted: FittedStage
    factors: Columns
    lines: Sequence[str]

    @property
    def update(self) -> Update:
        assert self.fitted.update is not None
        return self.fitted.update

    def each(self, heading: str, values: Floats) -> Columns:
        return by_line(heading, values, self.lines)

    def received(self, values: Floats) -> Floats:
        return over_lines(values * self.fitted.stage.received)

    @property
    def h(self) -> Floats:
        return self.fitted.stage.h * self.seen.emphasis[: len(self.fitted.y)]

    @property
    def epsilon(self) -> Floats:
        return self.update.epsilon @ self.seen.basis[:, : len(self.fitted.y)]


def by_line(heading: str, values: Floats, lines: Sequence[str]) -> Columns:
    if len(values) == 1:
        return {heading: values[0]}
    return {f"{heading}({line})": own for line, own in zip(lines, values, strict=True)}
