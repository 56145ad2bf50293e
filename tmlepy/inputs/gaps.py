"""From a question's columns to the variables of a chain, and from its donors back to a frame."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.imputation import Chain, Variable
from tmlepy.designs.sampling import Sampling
from tmlepy.designs.survey import Strata
from tmlepy.errors import TmlepyError
from tmlepy.inputs.columns import Dates, Levels, is_missing
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor, alias
from tmlepy.inputs.formula import columns_of
from tmlepy.inputs.frame import Frame
from tmlepy.record import record


class Measure(NamedTuple):
    """A column in one `period`, or for good. `rows` has each person's place in the frame, or -1.

    One that is not `kept` is imputed only to help with the others.
    """

    name: str
    rows: Ints
    central: bool = False
    period: int | None = None
    kept: bool = True


@record
class Gaps:
    """What the imputation models hold: columns of the user's `table`, and `derived` variables.

    `factors` say which numbers are categories. `person` names the column that joins rows.
    """

    table: Frame
    measures: Sequence[Measure]
    derived: Sequence[Variable]
    factors: Collection[Factor]
    sampling: Sampling
    person: str | None = None

    def _variable(self, measure: Measure) -> Variable:
        name, column, present = measure.name, self.table[measure.name], measure.rows >= 0
        calls = [f"{function}({alias(name)}" for function in ("C", "factor", "as_character")]
        unordered = any(call in factor.code for call in calls for factor in self.factors)
        if isinstance(column, Levels | Dates):
            unordered = isinstance(column, Levels) and not column.ranked
            codes = (
                column.codes
                if isinstance(column, Levels)
                else column.series.factorize(sort=True)[0]
            )
            column = np.where(is_missing(column), np.nan, codes)
        values = np.where(present, column[measure.rows], np.nan)
        variable = Variable(values, unordered, measure.central, measure.period, present)
        if np.isinf(values).any() or (
            measure.kept and variable.gaps.any() and not variable.seen.any()
        ):
            when = "" if measure.period is None else f" in period number {measure.period + 1}"
            raise TmlepyError(
                f"{name!r} has infinite values or none{when}, so it cannot be imputed."
            )
        return variable if variable.seen.any() else variable._replace(present=False)

    @cached_property
    def chain(self) -> Chain:
        """A design's weights, clusters and strata are among the predictors."""
        sampling, groups = self.sampling, []
        if sampling.clusters is not None:
            groups.append(sampling.clusters)
        if isinstance(strata := sampling.scheme, Strata) and strata.stratum.any():
            groups.append(strata.stratum[strata.psu])
        weights = Variable(np.log(sampling.weights))
        return Chain([*map(self._variable, self.measures), *self.derived, weights], groups)

    @cached_property
    def holed(self) -> dict[int, Measure]:
        """The measures to fill in, by their number in the chain."""
        pairs = enumerate(zip(self.measures, self.chain.variables, strict=False))
        return {
            number: one
            for number, (one, own) in pairs
            if one.kept and (own.gaps.any() or self._patchy(one))
        }

    def _patchy(self, measure: Measure) -> bool:
        """Whether a value that is for good is missing from some row of a person."""
        if measure.period is not None or self.person is None:
            return False
        ids = self.table.identifiers(self.person)
        return bool(np.isin(ids[self.table.missing(measure.name)], ids[measure.rows]).any())

    def draw(self, cycles: int, rng: np.random.Generator) -> dict[str, Ints]:
        """For each column with gaps, the row of the frame from which every row takes its value."""
        donors, sources = self.chain.draw(cycles, rng), dict[str, Ints]()
        for number, (name, rows, _, period, _) in self.holed.items():
            source, present = sources.setdefault(name, np.arange(len(self.table))), rows >= 0
            source[rows[present]] = rows[donors.get(number, slice(None))][present]
            if period is None and self.person is not None:
                ids, gaps = self.table.identifiers(self.person), self.table.missing(name)
                by_id = np.full(ids.max() + 2, -1)
                by_id[ids[rows[present]]] = source[rows[present]]
                np.copyto(source, by_id[ids], where=gaps & (by_id[ids] >= 0))
        return sources


def _terms(table: Frame, encoded: EncodedData) -> Iterator[Variable]:
    """The question's own expressions of complete columns, such as a subgroup's cut-off."""
    variables, rows = encoded.variables, encoded.rows.table
    for factor in (*variables.treatments, *variables.covariates.factors):
        if factor.plain or any(table.missing(name)[rows.places].any() for name in factor.columns):
            continue
        with suppress(TmlepyError):  # A spline has several columns, and its square stands in.
            column, central = (
                evaluate(factor, rows, encoded.context),
                factor in variables.treatments,
            )
            values = column.codes * 1.0 if isinstance(column, Levels) else column
            yield Variable(values, isinstance(column, Levels), central)


def usual_gaps(
    table: Frame,
    encoded: EncodedData,
    auxiliary: Sequence[str],
    outcomes: Sequence[Floats] = (),
    person: str | None = None,
) -> Gaps:
    """For a row for each person. `outcomes` stand in for a follow-up time and its status."""
    variables, rows, outcome = encoded.variables, encoded.rows.table.places, encoded.outcome
    others = [f for role, own in variables.others.items() for f in own if role != "follow-up"]
    central = columns_of([*variables.treatments, *others])
    adjusted = [*central, *variables.covariates.columns]
    measures = {name: Measure(name, rows, name in central) for name in adjusted}
    if len(variables.outcome.columns) > 1:  # A change from baseline may lack its baseline.
        own = variables.outcome.columns
        measures |= {
            name: Measure(name, rows, True, kept=name in adjusted or bool(auxiliary))
            for name in own
        }
    elif auxiliary and not outcomes:  # Only imputation can bring them to bear on the outcome.
        measures[variables.outcome.columns[0]] = Measure(variables.outcome.columns[0], rows, True)
    elif not outcomes:
        outcomes = [np.where(outcome.observed, outcome.y, np.nan)]
    used = {*measures, *variables.outcome.columns}
    measures |= {name: Measure(name, rows, kept=False) for name in auxiliary if name not in used}
    arms = [
        Factor.column(name, declared=True)
        for f in variables.treatments
        if f.plain and not variables.lines
        for name in f.columns
    ]
    derived = [Variable(line, central=True) for line in outcomes]
    derived += _terms(table, encoded)
    factors = [*variables.covariates.factors, *others, *variables.treatments, *arms]
    return Gaps(table, [*measures.values()], derived, factors, encoded.data.sampling, person)
