"""Who was analysed, for balance, Table 1 and the flow of participants."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.formula import Terms
from tmlepy.inputs.measured import Line, Measured
from tmlepy.inputs.rows import Count
from tmlepy.inputs.treatment import Arms
from tmlepy.record import record


@record
class Cohort:
    """The analysed people. `flow` tells how they came from the rows that were given.

    `arm` is -1 where it is unknown, and `fates` say what became of each person's outcome. Over
    time, all this is of the first period, and `periods` have each one's covariates and treatment.
    """

    covariates: Measured
    exposures: Measured
    arms: Arms | None
    arm: Ints
    weights: Floats
    flow: Sequence[Count]
    fates: Mapping[str, Flags]
    outcome: Sequence[str] = ()
    periods: Sequence[tuple[Measured, Measured]] = ()
    # The weights of another population's rows.
    elsewhere: Sequence[float] | Floats = ()
    # Whether the periods share their columns.
    long: bool = False
    # Whether the fates are those at the end of follow-up, whatever times were asked about.
    followed_up: bool = False

    @classmethod
    def of(cls, encoded: EncodedData, fates: Mapping[str, Flags] | None = None) -> Cohort:
        table, variables, data = encoded.rows.table, encoded.variables, encoded.data
        followed_up = fates is not None
        if fates is None:
            outcome, fates = encoded.outcome, {"Outcome missing": ~data.observed}
            fates["Outcome recorded"] = data.observed
            if data.binary:
                plain = outcome.name in table.keys and not outcome.event
                event = f"{outcome.name} = 1" if plain else outcome.description
                fates[f"  {event}"] = data.observed & (data.y == 1)
        return cls(
            Measured(table, encoded.covariates.factors),
            Measured(table, variables.treatments or variables.others.get("exposure", ())),
            encoded.treatment.arms if encoded.treatment else None,
            data.arm,
            data.sampling.weights,
            encoded.rows.flow,
            fates,
            variables.outcome.columns,
            followed_up=followed_up,
        )

    @property
    def described(self) -> dict[str, Measured]:
        """Table 1's variables. An exposure without arms is one; a lag has no first value."""
        parts = [self.covariates] if self.arms else [self.exposures, self.covariates]
        names = {name: part for part in parts for name in part.recorded}
        return {k: part for k, part in names.items() if not (self.periods and k.startswith("lag("))}

    def lines(self) -> list[Line]:
        names = self.described
        parts = dict.fromkeys(names.values())
        return [line for part in parts for line in part.lines() if line.variable in names]

    def before(self, period: int, earlier: Iterable[int], size: int) -> list[Line]:
        """For the first `size` people: the baseline, a period's covariates, the treatment before,
        and all of some `earlier` periods."""

        def lines(*parts: Measured) -> list[Line]:
            return [one._replace(values=one.values[:size]) for p in parts for one in p.lines()]

        baseline = [] if self.long else [self.periods[0][0]]
        known = {one.label: one for one in lines(*baseline, self.periods[period][0])}
        parts = {t: self.periods[t][1:] for t in range(period)[-1:]}
        past = parts | {t: self.periods[t] for t in earlier}
        for t in sorted(past, reverse=True):
            for one in lines(*past[t]):
                now = known.get(one.label)
                # What has not changed has its row already.
                if now is None or not np.array_equal(now.values, one.values, equal_nan=True):
                    named = one.lagged(period - t) if self.long else one
                    known.setdefault(named.label, named)
        return [*known.values()]

    def by_exposure(self) -> Cohort:
        """An exposure with two values makes arms, even where the estimator has none."""
        if self.arms or len(self.exposures.names) != 1:
            return self
        (name,), table = self.exposures.names, self.exposures.table
        if not self.exposures.factors[0].plain or len((own := table.levels(name)).levels) != 2:
            return self
        return replace(self, arms=Arms(name, own.labels), arm=own.codes)

    def adjusting_for(self, terms: Terms) -> Cohort:
        return replace(self, covariates=replace(self.covariates, factors=terms.factors))

    def before_imputation(self, gaps: Mapping[str, Flags]) -> Cohort:
        covariates, exposures = (
            replace(one, gaps=gaps) for one in (self.covariates, self.exposures)
        )
        arm = self.arm
        for name in exposures.names:
            arm = np.where(exposures.unrecorded(name), -1, arm)
        fates = self.fates
        if imputed := [exposures.unrecorded(name) for name in self.outcome if name in gaps]:
            unknown = np.any(imputed, axis=0)
            fates = {"Outcome imputed": unknown} | {k: one & ~unknown for k, one in fates.items()}
        return replace(self, covariates=covariates, exposures=exposures, arm=arm, fates=fates)

    def without(self, unwanted: Flags, why: str) -> Cohort:
        """For one period."""
        rows = np.flatnonzero(~unwanted)
        return replace(
            self,
            covariates=replace(self.covariates, rows=rows),
            exposures=replace(self.exposures, rows=rows),
            arm=self.arm[rows],
            weights=self.weights[rows],
            flow=[*self.flow, Count(int(unwanted.sum()), why)],
            fates={name: flags[rows] for name, flags in self.fates.items()},
        )
