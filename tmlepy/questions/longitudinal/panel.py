"""The data over time, whether they came long or wide, and the regimes to apply to them."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints, final, take_rows
from tmlepy.record import record


class Step(NamedTuple):
    """A period's treatment, censoring and outcome or, if not `treats`, the leaving after them.

    `lost` and `y` cover the people present. `y` is the event, or a measured outcome on [0, 1],
    in whose place some have `died`.
    """

    period: int
    treats: bool
    lost: Flags
    y: Floats
    died: Flags

    @property
    def size(self) -> int:
        return len(self.y)

    def take(self, rows: Ints) -> Step:
        present = rows[: np.searchsorted(rows, self.size)]
        return self._replace(lost=self.lost[present], y=self.y[present], died=self.died[present])


@record
class Panel:
    """`x` has an intercept and then, period by period, the covariates and the arm's dummies.

    Each column is stored less its `origin`, and `measured` is its period, or -1 at baseline. `arm`
    is (periods, people). In a period, a `settled` person keeps the last arm for certain. With
    `lost_first`, censoring comes before the treatment. `after` is `x` as it stands once a
    visit's outcome is known: each lag of the outcome has moved on by one.
    """

    x: Floats
    names: tuple[str, ...]
    origin: Floats
    measured: Ints
    is_arm: Flags
    arm: Ints
    n_arms: Sequence[int]
    settled: Flags
    steps: Sequence[Step]
    lost_first: bool = False
    after: Floats | None = None

    def seen_at(self, step: Step) -> Floats:
        return (self.x if step.treats or self.after is None else self.after)[: step.size]

    def free(self, step: Step) -> Flags:
        """Who could have had another treatment at a step."""
        certain = self.settled[step.period, : step.size] | (step.lost & self.lost_first)
        return ~certain & step.treats

    @cached_property
    def of_deaths(self) -> Panel:
        """With death as the outcome."""
        return replace(self, steps=[step._replace(y=step.died * 1.0) for step in self.steps])

    def take(self, rows: Ints) -> Panel:
        """The rows must be in rising order."""
        return replace(
            self,
            x=take_rows(self.x, rows),
            after=None if self.after is None else take_rows(self.after, rows),
            arm=self.arm[:, rows],
            settled=self.settled[:, rows],
            steps=[step.take(rows) for step in self.steps],
        )

    def span(self, start: int, end: int) -> range:
        """The steps from one period's treatment to another's outcome."""
        return range(self.treating[start], self.treating[end] + 1)

    @cached_property
    def treating(self) -> list[int]:
        """The number of each period's first step."""
        return [number for number, step in enumerate(self.steps) if step.treats]


def dummies(arm: Ints, n_arms: Sequence[int]) -> Floats:
    """A line for each arm but the first, in each period."""
    lines = [line == np.arange(1, size)[:, None] for line, size in zip(arm, n_arms, strict=True)]
    return np.concatenate(lines).astype(float)


def of_rows(lines: Floats | Ints | None, rows: Ints) -> Any:
    """One column serves all rows."""
    return lines if lines is None or lines.shape[1] == 1 else lines.take(rows, axis=1)


@record
class Regime:
    """The (arms, people) `chances` in each period. None leaves the treatment as it was received.

    It begins in the period `start`. `plan` has the arms of a regime that leaves nothing to chance.
    In the periods with `odds`, its chances are those of the treatment model, times these factors.
    """

    name: str
    start: int
    chances: Sequence[Floats | None]
    panel: Panel
    plan: Ints | None
    odds: Mapping[int, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, name: str, start: int, chances: Sequence[Floats | None], panel: Panel) -> Regime:
        """From the chances since the start. Before it, treatments stay as they were received."""
        chances = [None] * start + [*chances]
        if any(one is not None and ((one > 0) & (one < 1)).any() for one in chances):
            return cls(name, start, chances, panel, None)
        lines = [
            own if one is None else one.argmax(axis=0)
            for one, own in zip(chances, panel.arm, strict=True)
        ]
        return cls(name, start, chances, panel, np.array(np.broadcast_arrays(*lines)))

    def take(self, rows: Ints, panel: Panel) -> Regime:
        """For a `panel` of these rows."""
        chances = [of_rows(one, rows) for one in self.chances]
        return replace(self, chances=chances, panel=panel, plan=of_rows(self.plan, rows))

    @cached_property
    def dummies(self) -> Floats:
        assert self.plan is not None
        return dummies(self.plan, self.panel.n_arms)

    def branches(self, step: Step) -> Floats | None:
        """The chances of the arms, where a prediction must be averaged over them."""
        chances = self.chances[step.period] if self.plan is None and step.treats else None
        return None if chances is None else chances[:, : step.size]

    def settings(self, step: Step) -> Floats:
        """This period's treatment columns on each branch."""
        return np.eye(self.panel.n_arms[step.period])[:, 1:, None]

    def agreement(self, step: Step) -> Floats:
        """The regime's chance of the arm that each person had at a step."""
        chances = self.chances[step.period]
        if chances is None or not step.treats:
            return np.ones(step.size)
        arm = self.panel.arm[step.period, : step.size]
        return chances[:, 0][arm] if chances.shape[1] == 1 else chances[arm, np.arange(step.size)]

    @cached_property
    def followed(self) -> list[Floats]:
        """At each step, its chance of all their arms so far; zero for those who were lost."""
        lines: list[Floats] = [np.ones(len(self.panel.x))]
        for step in self.panel.steps:
            lines.append(lines[-1][: step.size] * self.agreement(step) * ~step.lost)
        return lines[1:]

    def following(self, number: int) -> Floats:
        """That chance as they come to a step."""
        size = self.panel.steps[number].size
        return self.followed[number - 1][:size] if number else np.ones(size)

    def asking(self, number: int) -> Floats:
        """Its (arms, people) chances at a step, for those who have followed it until then."""
        step = self.panel.steps[number]
        if (chances := self.chances[step.period]) is None:
            return np.zeros((1, 1))
        return chances[:, : step.size] * (self.following(number) > 0)

    def completed(self, span: range) -> Floats:
        """That chance at each person's last step in a span."""
        return final(self.followed[span.start : span.stop], len(self.panel.x))
