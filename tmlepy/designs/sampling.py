"""The one object that knows the rows' weights and which rows are independent."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.designs.schemes import Blocks, Quotas, Totals
from tmlepy.designs.survey import Replicates, Strata
from tmlepy.errors import TmlepyError, count
from tmlepy.record import record

type Scheme = Quotas | Blocks | Strata | Replicates


@record
class Sampling:
    """Weights with mean 1, and each row's cluster, numbered from 0 (None: rows are independent).

    A `scheme` says which counts the design fixed, and `counted` which weights are estimates.
    """

    weights: Floats
    clusters: Ints | None = None
    scheme: Scheme | None = None
    counted: Sequence[Totals] = ()
    # The share of values that imputation copied from other rows.
    copied: float = 0.0
    # Whether a trial's design gave everyone a fair chance of each arm.
    randomized: bool = False

    @classmethod
    def of(
        cls,
        weights: Floats,
        clusters: Ints | None = None,
        scheme: Scheme | None = None,
        counted: Sequence[Totals] = (),
    ) -> Sampling:
        """Build from weights on any scale and any integer cluster labels."""
        if clusters is not None:
            present = np.bincount(clusters) > 0
            clusters = (present.cumsum() - 1)[clusters]
        return cls(weights * (len(weights) / weights.sum()), clusters, scheme, counted)

    @property
    def n_rows(self) -> int:
        return len(self.weights)

    @cached_property
    def n_units(self) -> int:
        return self.n_rows if self.clusters is None else int(self.clusters.max()) + 1

    @cached_property
    def first_rows(self) -> Ints:
        """One row of each unit."""
        if self.clusters is None:
            return np.arange(self.n_rows)
        return np.unique(self.clusters, return_index=True)[1]

    @cached_property
    def _of_units(self) -> Scheme | None:
        """The scheme, with an entry for each unit in place of each row."""
        return self.scheme and self.scheme.take(self.first_rows)

    @cached_property
    def unweighted(self) -> bool:
        return bool((self.weights == 1).all())

    def weighted(self, values: Floats) -> Floats:
        """Each row's values times its weight. Without weights, they are not even copied."""
        return values if self.unweighted else values * self.weights

    def mean(self, values: Floats | Flags) -> Floats:
        """The weighted mean over rows."""
        return values @ self.weights / self.n_rows

    def totals(self, values: Floats) -> Floats:
        """Sum each line of a (k, rows) array within independent units."""
        if self.clusters is None:
            return values
        sums = np.array([np.bincount(self.clusters, line) for line in values], dtype=float)
        return sums.reshape(-1, self.n_units)

    def by_row[Values: (Floats, Ints)](self, values: Values) -> Values:
        """Give each row its unit's value."""
        return values if self.clusters is None else values[self.clusters]

    def leverage_by_row(self, leverage: Floats, weights: Floats | None = None) -> Floats:
        """Give each row its unit's leverage, in a fit with these (lines, units) `weights`.

        A survey's variance compares units within strata, where a fitted mean cancels, so the
        mean's part of the leverage needs no repair.
        """
        if self.surveyed:
            weights = leverage if weights is None else weights
            share = weights / np.maximum(weights.sum(axis=-1, keepdims=True), 1e-300)
            leverage = np.maximum(leverage - share, 0)
        return leverage if self.clusters is None else leverage[..., self.clusters]

    @property
    def surveyed(self) -> bool:
        """Whether its clusters are a survey's."""
        return self.clusters is not None and isinstance(self.scheme, Strata)

    @property
    def finite(self) -> Sampling:
        """With any correction for a finite population."""
        if isinstance(self.scheme, Strata) and self.scheme.fraction.any():
            return replace(self, scheme=replace(self.scheme, finite=True))
        return self

    @property
    def has_design_df(self) -> bool:
        return isinstance(self.scheme, (Strata, Replicates))

    def design_df(self, influence: Floats) -> Floats:
        """A survey's degrees of freedom for each curve."""
        assert isinstance(self._of_units, Strata | Replicates)
        return self._of_units.df(self.totals(np.abs(influence)))

    def deviations(self, influence: Floats) -> Floats:
        """Each unit's share of the error, scaled so that the cross-product is the covariance."""
        totals = self.totals(influence)
        totals = totals - totals.sum(axis=1, keepdims=True) / self.n_units
        if self._of_units is None:
            totals *= (self.n_units / max(self.n_units - 1, 1)) ** 0.5 / self.n_rows
        else:
            totals = self._of_units.deviations(totals) / self.n_rows
        counted = [one.deviations(influence) / self.n_rows for one in self.counted]
        return np.hstack([totals, *counted]) if counted else totals

    def default_folds(self) -> int:
        """Small samples cannot spare a fifth of their rows for validation."""
        return min(10 if self.n_rows < 500 or self.n_units < 50 else 5, self.n_units)

    def folds(self, number: int, strata: Ints, seed: int) -> Ints:
        """Deal whole units into folds, spreading each stratum evenly."""
        if number > self.n_units:
            units = count(self.n_units, "row" if self.clusters is None else "cluster")
            raise TmlepyError(f"{number} folds cannot be made from {units}. Use fewer folds.")
        sums, sizes = self.totals(np.stack([strata, np.ones(self.n_rows)]))
        shuffled = np.random.default_rng(seed).permutation(self.n_units)
        key = sums / sizes
        if isinstance(self.scheme, Strata) and self.surveyed:
            key = self.scheme.stratum[self.scheme.psu[self.first_rows]]
        order = shuffled[np.argsort(key[shuffled], kind="stable")]
        fold = np.empty(self.n_units, dtype=np.intp)
        fold[order] = np.arange(self.n_units) % number
        return fold if self.clusters is None else fold[self.clusters]

    def draw(self, rng: np.random.Generator) -> Ints:
        """The rows of a bootstrap sample of units."""
        scheme = self._of_units
        units = scheme.draw(rng) if scheme else rng.integers(self.n_units, size=self.n_units)
        times: Ints = np.bincount(units, minlength=self.n_units)
        return np.arange(self.n_rows).repeat(self.by_row(times))

    def reweighted(self, rng: np.random.Generator) -> Sampling:
        """A bootstrap sample's weights: rescaled in a survey, or as another count of the
        population might have set them."""
        factors = [one.draw(rng) for one in self.counted]
        factors += [self.scheme.rescaling] if isinstance(self.scheme, Strata) else []
        weights = math.prod(factors, start=self.weights)
        return replace(self, weights=weights / weights.mean()) if factors else self

    def first(self, rows: int) -> Sampling:
        """The weights and clusters of the first rows, as they stand."""
        if rows == self.n_rows:
            return self
        clusters = None if self.clusters is None else self.clusters[:rows]
        scheme = self.scheme.take(np.arange(rows)) if self.scheme and self.surveyed else None
        return Sampling(self.weights[:rows], clusters, scheme)

    def take(self, rows: Ints) -> Sampling:
        """Select rows. Copies of a row share a cluster, so no fold can train on its own rows."""
        clusters = None if self.clusters is None else self.clusters[rows]
        if clusters is None and (rows[1:] == rows[:-1]).any():
            clusters = rows
        counted = [one.take(rows) for one in self.counted]
        return Sampling.of(
            self.weights[rows], clusters, self.scheme and self.scheme.take(rows), counted
        )
