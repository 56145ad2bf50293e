"""Histories that people might have had under a regime, and each period's design on them.

A changing covariate is cut into groups, whose number is written in binary digits. A path holds a
person, whose baseline it keeps as measured, and a code for each arm and each such covariate.
"""

from collections.abc import Callable
from dataclasses import field, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError
from tmlepy.inputs.columns import Column, Levels
from tmlepy.questions.longitudinal.designs import Formula, History, Stepwise
from tmlepy.questions.longitudinal.panel import Panel
from tmlepy.record import record

# The work grows with the square of the number of digits, so many covariates get fewer groups.
GROUPS = (8, 4, 2)
USUAL_DIGITS, MOST_DIGITS = 40, 100
PEOPLE_PER_GROUP = 25

# Some (columns, paths) lines of a design, or a column of a table, from `person` and `codes`.
type Reader[Values] = Callable[[Ints, Ints], Values]


class Variable(NamedTuple):
    """A period's arm or covariate, known after a `step`, with the `codes` of those who go on."""

    period: int
    step: int
    codes: Ints
    groups: int

    @property
    def digits(self) -> list[int]:
        """Their values, from the one that splits the groups in half."""
        return [2**power for power in reversed(range((self.groups - 1).bit_length()))]


@record
class Paths:
    """`codes` is (variables, paths), and `x` the (columns, paths) design of a `period`."""

    person: Ints
    codes: Ints
    period: int = -1
    x: Floats = field(default_factory=lambda: np.empty((0, 0)))

    def take(self, rows: Ints) -> Paths:
        x = self.x.take(rows, axis=1) if len(self.x) else self.x
        return Paths(self.person[rows], self.codes.take(rows, axis=1), self.period, x)


class Histories:
    """What the outcome's models read after the period `start`, in at most so many `groups`.

    The first variables are the periods' arms. A period's design is its model's, and then the codes
    of the next period's variables, in the order in which they are drawn.
    """

    def __init__(self, panel: Panel, model: Stepwise, start: int, last: int, groups: int) -> None:
        self.panel, self.start, self.groups, self.coarsened = panel, start, groups, False
        self.variables = [
            Variable(period, panel.treating[period] - 1, panel.arm[period], panel.n_arms[period])
            for period in range(last + 1)
        ]
        self._numbers: dict[tuple[int, bytes], int] = {}
        self._column = cache(self._read_column)
        self._designs = {
            period: [self._design(one, period) for one in model.periods[period].designs]
            for period in range(start, last + 1)
        }
        self.covariates = range(last + 1, len(self.variables))

    @classmethod
    def suited(cls, panel: Panel, model: Stepwise, start: int, last: int) -> Histories:
        for groups in GROUPS:
            found = cls(panel, model, start, last, groups)
            digits = sum(len(found.variables[number].digits) for number in found.covariates)
            roomy = len(panel.x) >= PEOPLE_PER_GROUP * groups or not found.coarsened
            if roomy and digits <= USUAL_DIGITS:
                break
        if digits > MOST_DIGITS:
            raise TmlepyError(
                f"The likelihood's estimators model at most {MOST_DIGITS} changing covariates over "
                f"all periods, and here there are {digits}. Keep the main ones with reduced=, or "
                "use 'tmle'."
            )
        return found

    def following(self, period: int) -> list[int]:
        """The variables that come after a period's treatment, up to and with the next."""
        own = [number for number in self.covariates if self.variables[number].period == period + 1]
        own.sort(key=lambda number: self.variables[number].step)
        return own + [period + 1] * (period + 1 in self._designs)

    def at(self, period: int, paths: Paths) -> Paths:
        """The paths with this period's design."""
        if paths.period == period:
            return paths
        parts = [design(paths.person, paths.codes) for design in self._designs[period]]
        x = np.concatenate([*parts, paths.codes[self.following(period)]], dtype=float)
        return replace(paths, period=period, x=x)

    def _design(self, design: History | Formula, period: int) -> Reader[Floats]:
        if isinstance(design, Formula):
            return self._formula(design, period)
        kept = design.columns(self.panel, period, with_arm=True).tolist()
        readers = [self._column(column) for column in kept]
        return lambda person, codes: np.array([read(person, codes) for read in readers])

    def _read_column(self, column: int) -> Reader[Floats]:
        """One of the panel's columns. A group stands for its members' mean."""
        panel, period = self.panel, int(self.panel.measured[column])
        line = panel.x[:, column]
        if panel.is_arm[column]:
            arm = np.count_nonzero((panel.is_arm & (panel.measured == period))[: column + 1])
            return partial(_by_code, np.eye(panel.n_arms[period])[arm], period)
        if period <= self.start:
            return partial(_by_person, line)
        twin, early = column - np.count_nonzero(panel.measured == period), False
        if panel.after is not None and (panel.after[:, twin] != panel.x[:, twin]).any():
            line, early = panel.after[:, twin], True
        number = self._variable(line, period, early)
        codes = self.variables[number].codes
        return partial(
            _by_code, np.bincount(codes, line[: len(codes)]) / np.bincount(codes), number
        )

    def _formula(self, formula: Formula, period: int) -> Reader[Floats]:
        """A formula's terms are worked out on each path. A group stands for its middle member."""
        source, readers = formula.source, dict[str, Reader[Column]]()
        assert source is not None
        for name, read in source.reads.items():
            when, column = read.when(period), read.column
            if read.is_arm and when < 0:
                readers[name] = partial(_by_person, source.table[name][formula.row[0]])
            elif read.is_arm:
                readers[name] = partial(_by_code, column, when)
            elif when <= self.start:
                readers[name] = partial(_by_person, column[formula.row[max(when, 0)]])
            else:
                early = read.after is not None
                column = (column if read.after is None else read.after)[formula.row[when - early]]
                line = np.asarray(column.codes if isinstance(column, Levels) else column)
                number = self._variable(line, when, early, isinstance(column, Levels))
                sizes = np.bincount(self.variables[number].codes)
                order = np.argsort(line[: sizes.sum()])
                readers[name] = partial(
                    _by_code, column[order[sizes.cumsum() - 1 - sizes // 2]], number
                )
        bare = replace(source.table, columns={})

        def design(person: Ints, codes: Ints) -> Floats:
            columns = {name: read(person, codes) for name, read in readers.items()}
            return source.encoder.encode(bare.select(person).with_columns(columns)).T

        return design

    def _variable(self, line: Floats, period: int, early: bool, whole: bool = False) -> int:
        """Its number. An `early` one is an outcome, after which some leave. Columns that put the
        people in the same groups, as x and log(x) do, are one variable."""
        step = self.panel.treating[period - 1] if early else self.panel.treating[period] - 1
        line = line[: self.panel.steps[step + 1].size]
        values, codes = np.unique(line, return_inverse=True)
        if len(values) > self.groups and not whole:
            cuts = np.quantile(line, np.arange(1, self.groups) / self.groups, method="lower")
            # A cut at the largest value would leave nobody above it.
            groups = np.searchsorted(np.minimum(cuts, values[-2]), line)
            (values, codes), self.coarsened = np.unique(groups, return_inverse=True), True
        number = self._numbers.setdefault((step, codes.tobytes()), len(self.variables))
        if number == len(self.variables):
            self.variables.append(Variable(period, step, codes, len(values)))
        return number


def _by_person[Values: Column](values: Values, person: Ints, codes: Ints) -> Values:
    return values[person]  # type: ignore[return-value]


def _by_code[Values: Column](values: Values, variable: int, person: Ints, codes: Ints) -> Values:
    # Digits can spell a number beyond the last group.
    return values[np.minimum(codes[variable], len(values) - 1)]  # type: ignore[return-value]
