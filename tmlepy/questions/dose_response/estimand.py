"""The mean outcome at some doses, by local quadratic regression on the dose.

With m(a) the mean of Q(a, W), and w the weights that make the dose independent of W:
g-computation is m(a); IPTW smooths Y with the weights w; A-IPTW smooths m(A) + w (Y - Q); and the
TMLE first moves Q by a local quadratic in the dose, fitted to its residuals with the weights w.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.data import Data
from tmlepy.core.knots import AtKnots, shares
from tmlepy.core.nuisance import OUTCOME, Fits
from tmlepy.core.policy import RatioWeighting
from tmlepy.core.support import Following, Gap, Support
from tmlepy.core.truncation import COMMON_ARM
from tmlepy.core.variance import ErrorTerms, Solved
from tmlepy.inference.calibration import error_of_weights, repair
from tmlepy.questions.dose_response.smoother import Local, best_bandwidth
from tmlepy.record import record

# The rows that support the mean at a dose: in bandwidths, and in the dose's standard deviations.
REACH, LEAST_REACH = 2, 0.5
# Larger weights would let single rows choose the bandwidth.
STEADY = 4


@record
class DoseMeans(AtKnots):
    """The mean `at` some doses. It smooths on the scale on which the knots are `evened`."""

    leans = False

    at: Floats
    evened: Floats
    bandwidth: float | None

    def _even(self, doses: Floats) -> Floats:
        return np.interp(doses, self.knots, self.evened)

    def distances(self, at: float) -> Floats:
        assert self.bandwidth is not None
        return (self._positions - self._even(np.array(at))) / self.bandwidth

    @cached_property
    def _positions(self) -> Floats:
        return self._even(self.dose)

    def weighting(self, nuisances: BoundedFits) -> RatioWeighting:
        """Those near one dose are like a small arm, and their weights are capped as its are."""
        return RatioWeighting(nuisances, caution=1 / COMMON_ARM)

    def followers(self, data: Data) -> list[Flags]:
        assert self.bandwidth is not None
        reach = max(REACH, LEAST_REACH * float(self._positions.std()) / self.bandwidth)
        return [data.observed & (np.abs(self.distances(at)) <= reach) for at in self.at]

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        data = analysis.data
        support = Support(analysis.covariates, data.sampling)
        everyone = np.ones(len(data.y), dtype=bool)
        return [
            support.gaps(Following(rows))
            if rows.any()
            else [Gap(everyone * 1.0, True, everyone, analysis.covariates)]
            for rows in self.followers(data)
        ]

    def settled(self, analysis: Analysis, fits: Fits) -> DoseMeans:
        """With the bandwidth that best predicts the doubly robust outcomes."""
        scores = Scores(self, analysis.completed(BoundedFits(analysis.data, fits)))
        y = scores.expected + np.minimum(scores.weights, STEADY) * scores.residuals
        weights = analysis.data.sampling.weights
        return replace(self, bandwidth=best_bandwidth(self._positions, y, weights))

    def estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        scores, cut = Scores(self, nuisances), self.truncated(nuisances)
        asked = [(one, analysis.variance_of(one)) for one in estimators]
        # One dose at a time, so that the estimators share its kernels and no others are in memory.
        doses = (Near(scores, at) for at in self.at)
        by_dose = [[near.solve(*one) for one in asked] for near in doses]
        each = map(Solved.join, zip(*by_dose, strict=True))
        low, high = analysis.data.bounds or ((0, 1) if analysis.data.binary else (None, None))
        return [replace(one, values=np.clip(one.values, low, high), truncated=cut) for one in each]


@record
class Scores:
    """Between the knots, Q is linear in the dose."""

    means: DoseMeans
    nuisances: BoundedFits

    @cached_property
    def weighting(self) -> RatioWeighting:
        return self.means.weighting(self.nuisances)

    @cached_property
    def weights(self) -> Floats:
        return self.weighting.values * self.nuisances.data.observed

    @cached_property
    def curve(self) -> Floats:
        return self.nuisances.data.sampling.mean(self.nuisances.q[1:])

    @cached_property
    def expected(self) -> Floats:
        return self.curve @ self.means.shares

    @cached_property
    def residuals(self) -> Floats:
        return self.nuisances.data.y - np.einsum(
            "kn,kn->n", self.nuisances.q[1:], self.means.shares
        )

    def through_q(self, on_knots: Floats, direct: Floats, variance: str | None) -> Floats:
        """The covariates' part of the curve and, with a `variance`, that of a GLM's coefficients.

        The value has `direct` weights on the residuals, and others on the knots' means.
        """
        curve = on_knots @ self.nuisances.q[1:] - on_knots @ self.curve
        fit = self.nuisances.fits[OUTCOME]
        if not (variance and fit.glm):
            return curve
        by_q = np.empty((1, *fit.values.shape))
        by_q[0, 0] = 0
        np.multiply(self.means.shares, -direct, out=by_q[0, 1:])
        by_q[0, 1:] += on_knots[:, None]
        error = error_of_weights([fit.dependence(by_q)], len(curve), variance == "calibrated")
        return curve + np.ravel(error)


@record
class Near:
    """The local quadratics around one `dose`: a `plain` one, and one that is `weighted` by w."""

    scores: Scores
    dose: float

    @cached_property
    def plain(self) -> Local:
        sampling = self.scores.nuisances.data.sampling
        return Local.wide_enough(self.scores.means.distances(self.dose), sampling)

    @cached_property
    def weighted(self) -> Local:
        return self.plain.times(self.scores.weights)

    def solve(self, estimator: Estimator, variance: str | None) -> Solved:
        kind, scores, means = estimator.kind, self.scores, self.scores.means
        data, calibrated = scores.nuisances.data, variance == "calibrated"
        if not kind.uses_g:
            on_knots: Floats = shares(means.knots, np.array([self.dose]))[:, 0]
            curve = scores.through_q(on_knots, np.zeros(1), variance)
            terms = ErrorTerms(curve[None]) if variance else None
            return Solved.of(np.array([on_knots @ scores.curve]), 0.0, terms, data.sampling)
        direct: Floats
        by_log_weight: Floats
        if kind.uses_q and not kind.targets:
            local, direct = self.plain, self.plain.pull * scores.weights
            value, left = local.fit(scores.expected + scores.weights * scores.residuals)
            by_log_weight = direct * scores.residuals
        else:
            local = self.weighted
            value, left = local.fit(scores.residuals if kind.uses_q else data.y)
            direct, by_log_weight = local.pull, local.pull * left
        error: Floats = local.pull * left
        plug_in: Floats = np.zeros(1)
        if kind.targets:
            smoothed, bends = self.plain.fit(scores.expected)
            value, plug_in = value + smoothed, self.plain.pull * bends
        if variance is None:
            return Solved(np.array([value]))
        if calibrated:
            dependences = scores.weighting.dependences([-by_log_weight[None, None]])
            error = error * repair(local.leverage).factor
            error = error + error_of_weights(dependences, len(error))
        if kind.uses_q:
            on_knots = means.shares @ data.sampling.weighted(self.plain.pull) / len(data.y)
            plug_in = plug_in + scores.through_q(on_knots, direct, variance if calibrated else None)
        terms = ErrorTerms(np.atleast_2d(error), direct[None] if calibrated else None)
        return Solved.of(np.array([value]), plug_in, terms, data.sampling)
