"""The law of the data under a regime, as a chain of binary factors, and the mean that it gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.learners.families import BINOMIAL
from tmlepy.questions.longitudinal.paths import Histories, Paths
from tmlepy.record import record

# With up to so many digits, every path is enumerated.
MOST_ENUMERATED = 7
# Fewer paths than this are set side by side, to call the models less often.
MOST_STACKED = 20_000


@record
class Factor:
    """The chance of a yes at a step: to a `digit` of a `variable` or, without one, to ending there
    with the outcome `value`. It is seen in `y`, for some of the first people.

    Its model reads the first `width` columns of the design, of which the variable is the last.
    """

    step: int
    y: Floats
    seen: Flags
    width: int
    variable: int | None = None
    digit: int = 0
    value: float = 1.0
    # The answers that are certain after some of the last period's arms.
    settled: Mapping[int, bool] = field(default_factory=dict)

    def answer(self, paths: Paths, yes: Flags | Floats | bool) -> Paths:
        """Write the digit into the paths themselves."""
        paths.codes[self.variable] += self.digit * np.asarray(yes, dtype=np.intp)
        paths.x[self.width - 1] = paths.codes[self.variable]
        return paths


# A factor's log odds on some paths, given the change that a yes makes if that is known.
type LogOdds = Callable[[Paths, Floats | None], Floats]


@record
class Law:
    """The `factors` in their order in time, with the `log_odds` of each.

    A mean is exact where the paths are few, and otherwise rests on about so many `draws` in all.
    """

    histories: Histories
    factors: Sequence[Factor]
    log_odds: list[LogOdds]
    draws: int
    seed: int

    @cached_property
    def exact(self) -> bool:
        return self._digits(0) <= MOST_ENUMERATED

    def _digits(self, place: int) -> int:
        return sum(factor.variable is not None for factor in self.factors[place:])

    def at(self, place: int, paths: Paths) -> Paths:
        return self.histories.at(self.histories.panel.steps[self.factors[place].step].period, paths)

    def expected(self, place: int, paths: Paths, draws: int | None = None) -> Floats:
        """E(Y_d | past), on paths that have come as far as this factor."""
        if place == len(self.factors):
            return np.zeros(len(paths.person))
        if not self.exact:
            return self._simulated(place, paths, draws or self.draws)
        paths = self.at(place, paths)
        yes, no = self.either(place, paths)
        return no + BINOMIAL.mean(self.log_odds[place](paths, yes - no)) * (yes - no)

    def either(self, place: int, paths: Paths) -> tuple[Floats, Floats]:
        """That mean after a yes to this factor, and after a no."""
        factor, rows = self.factors[place], np.arange(len(paths.person))
        if factor.variable is None:
            return np.full(len(rows), factor.value), self.expected(place + 1, paths)
        if self.exact and len(rows) < MOST_STACKED:
            both = factor.answer(paths.take(np.r_[rows, rows]), np.repeat([True, False], len(rows)))
            yes, no = self.expected(place + 1, both).reshape(2, -1)
            return yes, no
        yes = self.expected(place + 1, factor.answer(paths.take(rows), True))
        return yes, self.expected(place + 1, paths)

    def _simulated(self, first: int, paths: Paths, draws: int) -> Floats:
        """Only covariates are drawn; the chance of ending is summed. A yes and a no share their
        random numbers, so that their difference has little noise."""
        people = len(paths.person)
        each = int(np.clip(draws // max(people, 1), 4, 256)) if self._digits(first) else 1
        rows: Ints = np.tile(np.arange(people), each)
        paths, total, going_on = paths.take(rows), np.zeros(len(rows)), np.ones(len(rows))
        for place, factor in enumerate(self.factors[first:], first):
            paths = self.at(place, paths)
            chance = BINOMIAL.mean(self.log_odds[place](paths, None))
            if factor.variable is None:
                total += going_on * chance * factor.value
                going_on *= 1 - chance
            else:
                rng = np.random.default_rng([self.seed, factor.variable, factor.digit])
                factor.answer(paths, rng.random(len(rows)) < chance)
        return total.reshape(each, people).mean(axis=0)
