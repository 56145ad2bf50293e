"""From estimates to influence curves: the textbook one, and the estimator's own first-order error.

The latter counts every GLM behind Q and H, and has the repairs of `inference.calibration`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, over_lines, scaled
from tmlepy.core.collaborative import Path
from tmlepy.core.estimators import MeanEstimate, iptw, predictions, residuals
from tmlepy.core.fluctuation import residual_weights
from tmlepy.core.nuisance import NuisanceFit
from tmlepy.core.stage import FittedStage, Initial, MeanOutcome
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.calibration import Dependence, Noise, error_of_weights, repair, residual_noise
from tmlepy.inference.estimate import Estimate
from tmlepy.record import record

VARIANCES = ("calibrated", "ic")
MOST_GAIN = 1.5
NOTHING: Floats = np.zeros((1, 1))


class ErrorTerms(NamedTuple):
    """What the outcomes' noise adds to some sums, and the `weights` that those give to them."""

    error: Floats
    weights: Floats | None = None


@record
class Solved:
    """An estimator's values, with their influence curves unless no variance is wanted.

    They are `sequential` if they rest on several stages or periods, and `exact` if a GLM left no
    residuals. `predicted` has lines of predictions to show, and `fits` any models fitted on the
    way. A collaborative search has its `path`, and the `full` answer that it might have given.
    Another sample's error has its own covariance, `beside` that of the curves.
    """

    values: Floats
    curves: Floats | None = None
    noise: Sequence[Noise] = ()
    sequential: bool = False
    exact: bool = False
    converged: bool = True
    truncated: Flags | None = None
    predicted: Floats | None = None
    fits: Mapping[str, NuisanceFit] = field(default_factory=dict)
    path: Path | None = None
    full: Solved | None = None
    beside: Floats | None = None

    def after(self, first: int) -> Solved:
        """Without so many first values."""
        curves = None if self.curves is None else self.curves[first:]
        return replace(self, values=self.values[first:], curves=curves, noise=self.noise[first:])

    @classmethod
    def of(
        cls,
        values: Floats,
        plug_in: Floats | float,
        terms: ErrorTerms | None,
        sampling: Sampling,
        estimates: Sequence[MeanEstimate] = (),
    ) -> Solved:
        """With what the stages behind the values show, if they come from `estimates`."""
        curves, noise = None, [Noise()] * len(values)
        if terms is not None:
            curves = terms.error + plug_in
            if terms.weights is not None:
                pairs = zip(terms.error, terms.weights, strict=True)
                noise = [residual_noise(error, weights, sampling) for error, weights in pairs]
        fitted = [stage for one in estimates for stage in one.fitted]
        glms = [stage.initial.fit.glm for stage in fitted]
        return cls(
            values,
            curves,
            noise,
            sequential=any(len(one.mean.stages) > 1 for one in estimates),
            exact=bool(glms) and all(glm is not None and glm.is_exact for glm in glms),
            converged=all(stage.update.converged for stage in fitted if stage.update),
        )

    @classmethod
    def join(cls, parts: Sequence[Solved], predicted: Floats | None = None) -> Solved:
        curves = [one.curves for one in parts if one.curves is not None]
        return cls(
            np.concatenate([one.values for one in parts]),
            np.concatenate(curves) if curves else None,
            [noise for one in parts for noise in one.noise],
            sequential=any(one.sequential for one in parts),
            exact=any(one.exact for one in parts),
            converged=all(one.converged for one in parts),
            predicted=predicted,
        )


def average(
    estimates: Sequence[MeanEstimate], variance: str | None, nominal: bool = False
) -> Solved:
    """Plain means that were estimated together. If `nominal`, weights are taken to average one."""
    first, values = estimates[0], np.array([one.value for one in estimates])
    sampling, terms = first.mean.sampling, None
    plug_in: Floats | float = 0.0
    if variance and first.fitted:
        terms = regression_error(estimates, np.eye(len(values))[..., None], variance)
        plug_in = np.array(
            [scaled(predicted(one) - one.value, one.mean.share) for one in estimates]
        )
    elif variance and first.trials is first.mean.share:
        weights = iptw(first.mean).trials
        terms = weighting_error([first.mean], [first.total[None]], [weights], [0.0], variance)
        plug_in = -first.value * first.mean.share
    elif variance:
        size = 1 if nominal else sampling.mean(np.asarray(first.trials))
        weights = np.atleast_2d(first.trials) / size
        pull = sampling.leverage_by_row(
            sampling.totals(sampling.weighted(weights))[0] / sampling.n_rows
        )
        scores = first.total / size - weights * first.value
        terms = weighting_error([first.mean], [scores], [weights], [pull], variance)
    return Solved.of(values, plug_in, terms, sampling, estimates)


def textbook(groups: Sequence[Sequence[MeanEstimate]]) -> Estimate:
    """Some means with the curves that the book gives them."""
    solved = Solved.join([average(one, "ic") for one in groups])
    sampling = groups[0][0].mean.sampling
    return Estimate.of(solved.values, np.asarray(solved.curves) * sampling.weights, sampling)


def predicted(estimate: MeanEstimate) -> Floats:
    """Each row's prediction at the first stage."""
    return predictions(estimate.fitted, estimate.mean.sampling.n_rows)


def weighting_error(
    means: Sequence[MeanOutcome],
    scores: Sequence[Floats],
    weights: Sequence[Floats | float],
    leverages: Sequence[Floats | float],
    variance: str,
) -> ErrorTerms:
    """The error of weighted outcomes, from each mean's (sums, rows) weighted residuals."""
    if variance != "calibrated":
        return ErrorTerms(reduce(np.add, scores))
    errors, dependences = [], list[Dependence]()
    for mean, terms, leverage in zip(means, scores, leverages, strict=True):
        errors.append(terms * repair(leverage).factor)
        by_log_h = [terms[:, None, : len(stage.y)] * stage.received for stage in mean.stages]
        for own, later in pairwise(by_log_h):
            own[..., : later.shape[-1]] = 0  # Only a row's last stage gives its weight.
        dependences += mean.weighting.dependences(by_log_h)
    error = reduce(np.add, errors)
    # H falls as g rises.
    error -= error_of_weights(dependences, error.shape[1], one_of_many=len(means[0].stages) > 1)
    return ErrorTerms(error, np.atleast_2d(reduce(np.add, weights)))


def regression_error(
    estimates: Sequence[MeanEstimate], loadings: Floats, variance: str
) -> ErrorTerms:
    """The error in sums of the means' predictions, with these (sums, means, rows) `loadings`."""
    first, rows = estimates[0], estimates[0].mean.sampling.n_rows
    weighted = first.augmented or first.fitted[0].update is not None
    if variance == "calibrated" or not weighted:
        return _first_order(estimates, loadings, variance == "calibrated", weighted)
    each = np.array([residuals(one.fitted, rows) for one in estimates])
    return ErrorTerms(over_lines(scaled(each, loadings)))


def _first_order(
    estimates: Sequence[MeanEstimate], loadings: Floats, repaired: bool, weighted: bool
) -> ErrorTerms:
    """Go through the stages from the first to the last, with each sum's derivative in them.

    `reach` is that derivative in each row's prediction. The weighted residuals take a `direct`
    part of it, and the GLM spreads the rest over its own outcomes: the next stage's predictions.
    """
    sampling, several = estimates[0].mean.sampling, len(estimates[0].fitted) > 1
    error, on_outcomes = (np.zeros((len(loadings), sampling.n_rows)) for _ in range(2))
    reach = [loadings[:, number] * one.mean.share for number, one in enumerate(estimates)]
    # A stage that is fitted only once rests on the next one's initial predictions, not on Q*.
    on_initial: list[Floats | None] = [None] * len(estimates)
    by_log_h: list[list[Floats]] = [[] for _ in estimates]
    corrected = estimates[0].corrected
    for place, stages in enumerate(zip(*(one.fitted for one in estimates), strict=True)):
        rows = len(stages[0].y)
        by_q = [
            own[:, None, :rows] * one.stage.rule for own, one in zip(reach, stages, strict=True)
        ]
        updates = [one.update for one in stages if one.update]
        directs = residual_weights(updates, by_q, sampling.first(rows)) if updates else []
        if place:
            on_outcomes[:, :rows] = 0
        for number, one in enumerate(stages):
            by_initial, leverage, weights, terms = by_q[number], NOTHING[0], NOTHING, NOTHING
            unsteady = (glm := one.initial.fit.glm) is not None and glm.unsteady
            if updates:
                direct, leverage = directs[number]
                direct = _in_proportion(direct, by_initial) if unsteady else direct
            elif corrected:
                before = estimates[number].mean.stages[place - 1] if place else None
                direct = reach[number][:, None, :rows] * one.stage.own_ratio(before)
            elif weighted:
                direct = loadings[:, [number], :rows] * (one.stage.h * one.stage.received)
            if weighted:
                terms = direct * (one.y - one.q)
                # Epsilon then answers for the whole stage, and Q passes no error on.
                rest = 0 * direct if unsteady and updates else by_initial - direct
                by_initial, by_own_h = _through_update(one, rest, terms)
                by_log_h[number].append(by_own_h)
                weights, terms = over_lines(direct), over_lines(terms)
                on_outcomes[:, :rows] += weights
            if (earlier := on_initial[number]) is not None:
                by_initial = by_initial + earlier[:, None, :rows] * one.stage.rule
            through_glm, spread = _through_glm(one.initial, by_initial)
            if corrected:  # The later residuals in its outcome count at their own stages.
                through_glm = spread * over_lines(one.stage.received * (one.y - one.q))
            terms, both = (
                (terms + through_glm, weights + spread) if weighted else (through_glm, spread)
            )
            error[:, :rows] += (
                repair(leverage, glm, several).error(terms, both) if repaired else terms
            )
            reach[number], on_initial[number] = (
                (both, None) if one.stage.refit else (weights, both - weights if several else None)
            )
    if not weighted:
        return ErrorTerms(error)
    pairs = zip(estimates, by_log_h, strict=True)
    dependences = (found for one, own in pairs for found in one.mean.weighting.dependences(own))
    error -= error_of_weights(dependences, sampling.n_rows, one_of_many=several)
    return ErrorTerms(error, on_outcomes)


def _in_proportion(direct: Floats, by_q: Floats) -> Floats:
    """Keep the weights on a stage's residuals near the weight of its predictions.

    Where the followers' outcomes are fitted with certainty, epsilon is all but undetermined.
    """
    given, asked = (np.abs(one).sum(axis=(1, 2), keepdims=True) for one in (direct, by_q))
    return direct * np.minimum(1, MOST_GAIN * asked / np.maximum(given, 1e-300))


def _through_update(stage: FittedStage, by_q: Floats, terms: Floats) -> tuple[Floats, Floats]:
    """The derivatives in the initial Q and in log H, from that in Q* with epsilon's part taken."""
    if (update := stage.update) is None:
        return by_q, terms
    by_offset, (low, high) = by_q * update.slope, stage.initial.bounds
    if not update.submodel.weighted:
        terms = terms + scaled(by_offset, float(high - low) or 1.0) * update.shift
    if update.submodel.linear:
        return by_offset, terms
    initial, clipping = update.part.initial, stage.initial.clipping
    free = (initial > clipping) & (initial < 1 - clipping)
    return by_offset * (free / (initial * (1 - initial))), terms


def _through_glm(initial: Initial, by_q: Floats) -> tuple[Floats, Floats]:
    """Each row's effect through a parametric Q, and the weight that this gives to its outcome."""
    if initial.fit.glm is None:
        return NOTHING, NOTHING
    glm, derivative, lines, _ = initial.fit.dependence(
        by_q if initial.free is None else by_q * initial.free, initial.lines
    )
    influence, spread = glm.spread(derivative, lines)
    return scaled(influence, initial.unit), spread
