"""What an estimator returns for one mean, and how that becomes an influence curve."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.estimators import steps
from tmlepy.estimators.fluctuation import Update
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.targets import Target
from tmlepy.inference.calibration import Noise, Tails, calibrated_error, residual_noise
from tmlepy.inference.estimate import Estimate
from tmlepy.record import record


@record
class Derivatives:
    """The exact first-order terms: the residual part, and the dependence on Q and g.

    `weights` are those that the estimate gives to the outcomes, by arm and row.
    """

    residual: Floats | float = 0.0
    leverage: Floats | float = 0.0
    by_q: Floats | None = None
    by_log_g: Floats | None = None
    weights: Floats | None = None


@record
class Expansion:
    """An estimate of one mean. Its textbook influence curve is `plug_in + residual()`.

    The functions are called only when a standard error is wanted. Where the outcome is itself
    a prediction, the `earlier` step that made it adds its residual part.
    """

    value: float
    target: Target
    nuisances: Nuisances
    plug_in: Floats | float
    residual: Callable[[], Floats]
    derivatives: Callable[[], Derivatives]
    update: Update | None = None
    earlier: Expansion | None = None

    @property
    def steps(self) -> Iterator[Expansion]:
        yield self
        if self.earlier is not None:
            yield from self.earlier.steps

    @property
    def q(self) -> Floats:
        """The fit behind the estimate, at the target's arms: for a TMLE, the targeted one."""
        if self.update is None:
            return self.nuisances.q[self.target.arms]
        return steps.unscale(self.update.targeted, self.nuisances.bounds)


def plug_in(q: Floats, target: Target, nuisances: Nuisances) -> tuple[float, Floats]:
    """Average predictions over the target population; also return each row's deviation."""
    sample = nuisances.sample
    share, expected = target.share(sample), (target.chances(sample) * q).sum(axis=0)
    value = steps.estimate(share * expected, sample.sampling.weights)
    return value, share * (expected - value)


def textbook(means: Sequence[Expansion]) -> Estimate:
    sampling = means[0].nuisances.sample.sampling
    curves = np.array([sum((step.residual() for step in m.steps), m.plug_in) for m in means])
    curves *= sampling.weights
    return Estimate.of(np.array([mean.value for mean in means]), curves, sampling)


def calibrated(means: Sequence[Expansion], adaptive: bool) -> Estimate:
    sampling = means[0].nuisances.sample.sampling
    curves, noise = np.empty((len(means), sampling.n_rows)), []
    for curve, mean in zip(curves, means, strict=True):
        curve[:] = mean.plug_in
        noise.append(max(_add_error(step, curve) for step in mean.steps))
        curve -= sampling.mean(curve)
    curves *= sampling.weights
    tails = Tails(kurtosis=True) if adaptive or sampling.clusters is not None else Tails(noise)
    return Estimate.of(np.array([mean.value for mean in means]), curves, sampling, tails)


def _add_error(step: Expansion, curve: Floats) -> Noise:
    """Add one step's error to a mean's curve, and return the noise of its residuals."""
    term, target, nuisances = step.derivatives(), step.target, step.nuisances
    residual, leverage, weights = term.residual, term.leverage, term.weights
    outcome = None if term.by_q is None else nuisances.dependence_on_q(target.arms, term.by_q)
    weighting = [] if term.by_log_g is None else target.dependence_on_g(nuisances, term.by_log_g)
    del term  # With millions of rows, this is where memory peaks.
    error = calibrated_error(residual, leverage, weights, outcome, weighting)
    curve += error
    if weights is None:
        return Noise(0, 0)
    return residual_noise(error, weights, nuisances.sample.sampling)
