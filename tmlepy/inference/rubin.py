"""Rubin's rules: one estimate from those of several imputed data sets."""

from collections.abc import Callable, Sequence
from dataclasses import fields, replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.reported import Reported
from tmlepy.record import record


def barnard_rubin(share: Floats, sets: int, complete: Floats) -> Floats:
    """The degrees of freedom, if the gaps cause this `share` of the variance."""
    observed = complete * (complete + 1) / (complete + 3) * np.maximum(1 - share, 1e-9)
    return 1 / (share**2 / (sets - 1) + 1 / observed)


@record
class Pooled(Estimate):
    """The mean of the `sets`. It has the first one's curves, but only for their skewness."""

    sets: Sequence[Estimate] = ()

    @classmethod
    def of_sets(cls, sets: Sequence[Estimate]) -> Pooled:
        first, values = sets[0], np.array([one.values for one in sets])
        covariance = np.mean([one.covariance for one in sets], axis=0) + _between(values)
        mean = values.mean(axis=0)
        return cls(
            mean, covariance, first.loadings, first.curves, first.sampling, first.df_rule, sets=sets
        )

    @cached_property
    def _added(self) -> Floats:
        return _between(np.array([one.values for one in self.sets]))

    @property
    def _share(self) -> Floats:
        return self._added.diagonal() / np.maximum(self.covariance.diagonal(), 1e-300)

    @property
    def missing_information(self) -> Floats:
        return self._share + 2 * (1 - self._share) / (self.df + 3)

    @property
    def monte_carlo_error(self) -> Floats:
        return np.sqrt(self._added.diagonal() / (len(self.sets) + 1))

    @property
    def resampled(self) -> int:
        """The number of bootstrap samples behind each set's variance, if any."""
        return 0 if (draws := self.sets[0].draws) is None else len(draws)

    def _complete_df(self, chosen: Flags | slice, beyond_skewness: bool = False) -> Floats:
        most = max(self.sampling.n_units - 1, 1)
        each = [np.minimum(one.df_of(chosen, beyond_skewness), most) for one in self.sets]
        return 1 / np.mean(np.reciprocal(each), axis=0)

    def df_of(self, chosen: Flags | slice, beyond_skewness: bool = False) -> Floats:
        complete = self._complete_df(chosen, beyond_skewness)
        return barnard_rubin(self._share[chosen], len(self.sets), complete)

    def jointly(self) -> tuple[Floats, float]:
        """Li, Raghunathan and Rubin's D1, which takes every value to lose a like share."""
        within = self.covariance - self._added
        scale = np.outer(*[np.sqrt(within.diagonal())] * 2)
        inverse = np.linalg.pinv(within / scale, rcond=1e-9, hermitian=True)
        rank = round(np.trace(within / scale @ inverse))
        rise, size = (
            max(np.trace(self._added / scale @ inverse) / rank, 1e-12),
            rank * (len(self.sets) - 1),
        )
        df = size * (1 + 1 / rank) * (1 + 1 / rise) ** 2 / 2
        if size > 4:
            df = 4 + (size - 4) * (1 + (1 - 2 / size) / rise) ** 2
        if rank == 1:  # It then agrees with the t test.
            df = self.df.min()
        return (1 + rise) * within, float(min(df, self._complete_df(slice(None)).min()))

    def transform(self, function: Callable[[Floats], Floats], jacobian: Floats) -> Pooled:
        """The delta method at the pooled values, so that a ratio stays the pooled one."""
        whole = super().transform(function, jacobian)

        def tangent(values: Floats) -> Floats:
            return whole.values + np.nan_to_num(values - self.values) @ np.nan_to_num(jacobian).T

        own = {one.name: getattr(whole, one.name) for one in fields(whole)}
        return Pooled(**own, sets=[one.transform(tangent, jacobian) for one in self.sets])


def _between(values: Floats) -> Floats:
    """What the spread of these (sets, values) adds to the covariance."""
    centred, sets = values - values.mean(axis=0), len(values)
    return (1 + 1 / sets) * centred.T @ centred / (sets - 1)


def pooled_report(sets: Sequence[Reported]) -> Reported:
    """Ratios are pooled as logarithms, and a quotient's two parts each on their own."""
    rows = set.intersection(*(set(one.fractions) for one in sets))
    return replace(
        sets[0],
        working=Pooled.of_sets([one.working for one in sets]),
        fractions={row: Pooled.of_sets([one.fractions[row] for one in sets]) for row in rows},
        tail=float(np.mean([one.tail for one in sets])),
    )
