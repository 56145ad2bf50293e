"""One estimator's parameters as they are reported, with intervals and tests."""

from collections.abc import Mapping
from dataclasses import field
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import check_between
from tmlepy.inference import intervals
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inference.tails import Leaning
from tmlepy.record import record


@record
class Reported:
    """`working` holds ratios as logarithms, and the `tested` values are compared with `null` there.

    `limits` are those that no interval may pass. `fractions` has
    the numerator and denominator of each row that gets Fieller's interval. `tail` says how
    long a tail the outcome has.
    """

    parameters: Parameters
    working: Estimate
    tested: Flags
    null: Floats | None = None
    limits: Floats | None = None
    binary: bool = False
    bca: bool = False
    fractions: Mapping[int, Estimate] = field(default_factory=dict)
    tail: float = 0.0

    @cached_property
    def natural(self) -> Estimate:
        return self.parameters.on_natural_scale(self.working)

    @cached_property
    def _leaning(self) -> Leaning | None:
        if not self.tail or self.working.draws is not None:
            return None
        return Leaning.of(self.working, self.tail, ~self.tested, self.parameters.ratios)

    def interval(self, alpha: float) -> Floats:
        """The lower limits and the upper limits."""
        check_between("alpha", alpha, 0, 1)
        estimate = self.working
        if estimate.draws is not None:
            limits = intervals.bootstrap_interval(estimate, estimate.draws, alpha, self.bca)
        elif self._leaning:
            limits = self._leaning.interval(estimate, alpha)
        else:
            means = ~self.tested if estimate.df_rule is not None else None
            limits = intervals.wald_interval(estimate, alpha, means, proportion=self.binary)
        for row, fraction in self.fractions.items():
            fieller = intervals.fieller_interval(fraction, alpha)
            if estimate.draws is None or np.isinf(fieller).any():
                limits[:, row] = fieller
        limits = self.parameters.natural(limits)
        return limits if self.limits is None else limits.clip(self.limits[0], self.limits[1])

    @cached_property
    def departure(self) -> Estimate:
        """The working values less their null values."""
        if len(self.tested) == 1 and self.fractions:
            return self._cleared(0)
        if (null := self.null) is None:
            return self.working
        return self.working.transform(lambda values: values - null, np.eye(len(null)))

    @cached_property
    def p_values(self) -> Floats:
        p_values = (self._leaning.p_values if self._leaning else self._p_values)(self.departure)
        for row in self.fractions:
            p_values[row] = self._p_values(self._cleared(row))[0]
        return np.where(self.tested, p_values, np.nan)

    def _p_values(self, estimate: Estimate) -> Floats:
        if estimate.draws is None:
            return intervals.wald_p_values(estimate)
        return intervals.bootstrap_p_values(estimate, estimate.draws, self.bca)

    def _cleared(self, row: int) -> Estimate:
        """A quotient's hypothesis without the division: numerator - null * denominator."""
        return self.fractions[row].linear(
            np.array([[1, 0 if self.null is None else -self.null[row]]])
        )

    def figures(self, alpha: float) -> Floats:
        """Estimate, standard error, lower limit, upper limit and p-value: a line for each."""
        natural = self.natural
        return np.array([natural.values, natural.std_err, *self.interval(alpha), self.p_values])

    def combined(self, matrix: Floats) -> Reported:
        """Linear combinations of the working values, one for each line of `matrix`."""
        parameters = Parameters([Parameter("", {})] * len(matrix))
        return self.derived(parameters, self.working.linear(matrix))

    def derived(
        self, parameters: Parameters, working: Estimate, null: Floats | None = None
    ) -> Reported:
        """Other parameters, all of them tested, with the same kind of interval."""
        tested = np.ones(len(parameters.names), dtype=bool)
        return Reported(parameters, working, tested, null, bca=self.bca, tail=self.tail)
