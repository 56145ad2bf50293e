"""A prior times a likelihood, on cells that are split until each is small and nearly level."""

from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.inference.likelihood import Likelihood
from tmlepy.record import record

FIRST_EDGES = np.sinh(np.arange(-160, 161) / 4)
# A cell is split if it has a large share of the posterior, or may have some and is not level.
LARGE_SHARE, SOME_SHARE, LEVEL = 1e-3, 1e-15, 0.02
PARTS, MOST_ROUNDS, MOST_CELLS = 4, 60, 500_000
# A smaller difference of the prior's distribution function is mostly rounding.
SMALLEST_STEP = 1e-8
# The range in which the logarithm of a computed density gives out.
UNDERFLOW = (-800, -700)


@record
class Histogram:
    """A distribution that is uniform between each two `edges`."""

    edges: Floats
    masses: Floats

    @property
    def middles(self) -> Floats:
        return (self.edges[:-1] + self.edges[1:]) / 2

    def below(self, values: Any) -> Any:
        return np.interp(values, self.edges, np.r_[0, self.masses.cumsum()]).clip(0, 1)

    def above(self, values: Any) -> Any:
        return Histogram(-self.edges[::-1], self.masses[::-1]).below(np.negative(values))

    def quantile(self, levels: Any) -> Any:
        return np.interp(levels, np.r_[0, self.masses.cumsum()], self.edges)


def update(prior: Any, likelihood: Likelihood) -> Histogram:
    """The posterior, from a prior with `support`, `cdf` and `logpdf`."""
    low, high = np.clip(prior.support(), *likelihood.limits)
    ends = [end for end in (low, high) if np.isfinite(end)]
    edges = np.unique(np.r_[likelihood.values(FIRST_EDGES).clip(low, high), ends])
    with np.errstate(all="ignore"):
        cdf = prior.cdf(edges)
        for _ in range(MOST_ROUNDS):
            masses, rough, lost = _weigh(prior, likelihood, edges, cdf)
            inner = edges[:-1][rough] + np.diff(edges)[rough] * np.arange(1, PARTS)[:, None] / PARTS
            cells, new = Histogram(edges, masses), np.setdiff1d(inner, edges)
            if not len(new) or len(edges) > MOST_CELLS:
                break
            edges, order = np.unique(np.r_[edges, new], return_index=True)
            cdf = np.r_[cdf, prior.cdf(new)][order]
    if lost or len(edges) > MOST_CELLS:
        raise TmlepyError(
            "The data lie so far out in the prior's tail that its density cannot be computed "
            "there. Check the prior's units."
        )
    return cells


def _weigh(prior: Any, likelihood: Likelihood, edges: Floats, cdf: Floats) -> tuple[Any, Any, bool]:
    """Each cell's posterior mass, whether to split it, and whether the prior underflowed."""
    points = np.array([edges[:-1], (edges[:-1] + edges[1:]) / 2, edges[1:]])
    log_prior, log_data = prior.logpdf(points), likelihood.log(points)
    finite = np.isfinite(log_prior)
    log_prior = np.where(finite, log_prior, -np.inf)
    # The distribution function misses no spike or infinite edge; the density reaches the far tail.
    steps = np.diff(np.fmax.accumulate(cdf))
    chances = np.where(steps > SMALLEST_STEP, np.log(steps), log_prior + np.log(np.diff(edges)))
    logs = chances[1] + log_data[1]
    top = logs.max(initial=-np.inf)
    if not np.isfinite(top):
        low, high = likelihood.limits
        raise TmlepyError(
            f"The prior gives no weight to the parameter's possible values, {low:g} to {high:g}."
        )
    total = top + np.log(np.exp(logs - top).sum())
    masses = np.exp(logs - top)
    masses /= masses.sum()
    at_most = np.exp(chances.max(axis=0) + log_data.max(axis=0) - total)
    level = np.ptp(log_prior + log_data, axis=0) < LEVEL
    gave_out = not finite.all() and log_prior[finite].min(initial=0) > UNDERFLOW[0]
    lost = gave_out and masses[finite[1] & (log_prior[1] < UNDERFLOW[1])].sum() > LARGE_SHARE
    return masses, (masses > LARGE_SHARE) | ((at_most > SOME_SHARE) & ~level), bool(lost)
