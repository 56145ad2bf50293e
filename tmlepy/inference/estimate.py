"""An estimate: values, and the influence curves that say how wrong they may be."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.calibration import DegreesOfFreedom, weight_df
from tmlepy.inference.shape import Moments, Shape
from tmlepy.record import record


@record
class Estimate:
    """Values whose influence curves are `loadings @ curves`.

    `curves` include the sampling weights, and are None where no standard error is valid.
    Without `df_rule`, quantiles are normal. `splits` holds the values from each
    repeat of the cross-fitting, and `draws` those from each bootstrap sample.
    """

    values: Floats
    covariance: Floats
    loadings: Floats
    curves: Floats | None
    sampling: Sampling
    df_rule: DegreesOfFreedom | None = None
    splits: Floats | None = None
    draws: Floats | None = None
    # The estimate that this one was derived from, which keeps what they share.
    source: Estimate | None = None

    @classmethod
    def of(
        cls,
        values: Floats,
        curves: Floats | None,
        sampling: Sampling,
        df_rule: DegreesOfFreedom | None = None,
    ) -> Estimate:
        if curves is None:
            covariance = np.full((len(values),) * 2, np.nan)
        else:
            deviations = sampling.deviations(curves)
            covariance = deviations.dot(deviations.T)
        return cls(values, covariance, np.eye(len(values)), curves, sampling, df_rule)

    @cached_property
    def std_err(self) -> Floats:
        return np.sqrt(np.maximum(self.covariance.diagonal(), 0))

    @property
    def influence(self) -> Floats:
        return self.curves_of(slice(None))

    def curves_of(self, chosen: Flags | slice) -> Floats:
        loadings = self.loadings[chosen]
        if self.curves is None:
            return np.full((len(loadings), self.sampling.n_rows), np.nan)
        return loadings @ self.curves

    @property
    def deviations(self) -> Floats:
        return self.sampling.deviations(self.influence)

    def shape_of(self, chosen: Flags | slice) -> Shape:
        loadings, first = self.loadings[chosen], self.source or self
        # A model's predictions are many sums of a few curves, and need no curve each.
        many = self.curves is not None and len(loadings) > 3 * len(self.curves) ** 2
        if many and first.curves is self.curves and first.sampling is self.sampling:
            return first._moments.shape(loadings)
        return Shape.of(self.sampling.deviations(self.curves_of(chosen)))

    @cached_property
    def _moments(self) -> Moments:
        assert self.curves is not None
        return Moments.of(self.sampling.deviations(self.curves))

    @cached_property
    def df(self) -> Floats:
        """Student's degrees of freedom for each value."""
        return self.df_of(slice(None))

    def df_of(self, chosen: Flags | slice, beyond_skewness: bool = False) -> Floats:
        noise, kurtosis, allowance, _ = self.df_rule or DegreesOfFreedom()
        variances, sampling = self.covariance.diagonal()[chosen], self.sampling
        df: Floats = (
            weight_df(noise, self.loadings[chosen], variances, sampling.n_units)
            if noise
            else np.full(len(variances), np.inf)
        )
        if kurtosis:
            shape = self.shape_of(chosen)
            own, seen = shape.df(beyond_skewness), shape.variance
            if allowance is not None:
                own *= np.maximum(variances / np.maximum(seen, 1e-6 * variances + 1e-300), 1) ** 2
            df = np.minimum(df, own)
        if sampling.has_design_df:
            df = np.minimum(df, sampling.design_df(self.curves_of(chosen)))
        return df

    def jointly(self) -> tuple[Floats, float]:
        """The covariance and the degrees of freedom for a test of all values."""
        return self.covariance, float(self.df.min())

    def transform(self, function: Callable[[Floats], Floats], jacobian: Floats) -> Estimate:
        """The delta method. `function` works along the last axis; a NaN value stays apart."""
        values = function(self.values)
        # Equal means may differ by rounding, which would pass for an effect without error.
        with np.errstate(invalid="ignore"):
            values = np.where(abs(values) < 1e-13 * (abs(jacobian) @ abs(self.values)), 0, values)
        draws = None if self.draws is None else function(self.draws)
        splits = None if self.splits is None else function(self.splits)
        covariance: Floats
        loadings: Floats
        if math.isfinite(sum(values.tolist()) + self.covariance.trace()):
            covariance, loadings = jacobian @ self.covariance @ jacobian.T, jacobian @ self.loadings
        else:
            values, known = np.where(np.isfinite(values), values, np.nan), np.isfinite(self.std_err)
            lost = np.isnan(values) | (np.nan_to_num(jacobian[:, ~known]) != 0).any(axis=1)
            used = np.where(lost[:, None], np.nan, jacobian[:, known])
            covariance = used @ self.covariance[known][:, known] @ used.T
            loadings = used @ self.loadings[known]
            covariance[lost], covariance[:, lost], loadings[lost] = np.nan, np.nan, np.nan
        if draws is not None:
            covariance = _covariance_of_draws(draws)
        shared = self.curves, self.sampling, self.df_rule
        return Estimate(values, covariance, loadings, *shared, splits, draws, self.source or self)

    def without_errors(self, blank: Flags) -> Estimate:
        """Withdraw some values' standard errors."""
        gaps = np.where(blank, np.nan, 0)
        covariance, loadings = self.covariance + gaps + gaps[:, None], self.loadings + gaps[:, None]
        draws = None if self.draws is None else self.draws + gaps
        return replace(self, covariance=covariance, loadings=loadings, draws=draws)

    def linear(self, matrix: Floats) -> Estimate:
        def combine(values: Floats) -> Floats:
            absent = ~np.isfinite(values)
            return np.where(
                absent @ (matrix.T != 0), np.nan, np.where(absent, 0, values) @ matrix.T
            )

        return self.transform(combine, matrix)

    def widened(self, variances: Floats) -> Estimate:
        return replace(self, covariance=self.covariance + np.diag(variances))

    def allowing(self, covariance: Floats) -> Estimate:
        """Widen the means for what no sample of this kind can show, and so no bootstrap."""
        rule = self.df_rule or DegreesOfFreedom(leans=False)
        earlier = 0 if rule.allowance is None else rule.allowance
        rule = rule._replace(allowance=covariance + earlier)
        return replace(self, covariance=self.covariance + covariance, df_rule=rule)

    def tempered(self, logs: Flags) -> Estimate:
        """A large allowance moves these logarithms far less than their slopes would have it."""
        if self.df_rule is None or self.df_rule.allowance is None or self.draws is not None:
            return self
        own = self.loadings @ self.df_rule.allowance @ self.loadings.T
        reach = np.maximum(2 * np.sqrt(np.abs(own.diagonal())) * logs, 1)
        factor = (1 + np.log(reach)) / reach
        return replace(self, covariance=self.covariance + own * (np.outer(factor, factor) - 1))

    def with_draws(self, draws: Floats, risks: bool = False) -> Estimate:
        if self.df_rule is not None and (allowance := self.df_rule.allowance) is not None:
            rng, centre = np.random.default_rng(0), np.zeros(len(allowance))
            moved = draws + rng.multivariate_normal(
                centre, allowance, len(draws), check_valid="ignore"
            )
            # A risk stays one, so that it has a logarithm.
            draws = moved.clip(draws / 10, 1 - (1 - draws) / 10) if risks else moved
        return replace(self, draws=draws, covariance=_covariance_of_draws(draws))


def _covariance_of_draws(draws: Floats) -> Floats:
    """NaN for a value that is not finite in every draw."""
    draws = np.where(np.isfinite(draws), draws, np.nan)
    centred = draws - draws.mean(axis=0)
    return centred.T @ centred / (len(draws) - 1)


def pool(estimates: Sequence[Estimate], reference: int) -> Estimate:
    """Combine repeats of the cross-fitting by their median, adding their spread to the variance.

    Medians are taken of the reference mean and of the differences from it, so that the pooled
    effect is both the median effect and the difference of the pooled means.
    """
    if len(estimates) == 1:
        return estimates[0]
    splits = np.stack([estimate.values for estimate in estimates])
    base = splits[:, [reference]]
    values = np.median(base) + np.median(splits - base, axis=0)
    within = np.mean([estimate.covariance for estimate in estimates], axis=0)
    between = (splits - values).T @ (splits - values) / len(splits)
    curves = [estimate.curves for estimate in estimates if estimate.curves is not None]
    return replace(
        estimates[0],
        values=values,
        covariance=within + between,
        curves=np.mean(curves, axis=0) if curves else None,
        splits=splits,
    )


def numerical_jacobian(function: Callable[[Floats], Floats], estimate: Estimate) -> Floats:
    """Central differences, in steps that are small beside each value's own uncertainty."""
    scale = np.where(estimate.std_err > 0, estimate.std_err, np.abs(estimate.values))
    sizes = 1e-4 * np.where(scale > 0, scale, 1)
    steps = np.diag(sizes)
    rise = function(estimate.values + steps) - function(estimate.values - steps)
    return rise.T / (2 * sizes)
