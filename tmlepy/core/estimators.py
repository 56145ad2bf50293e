"""G-computation, IPTW, A-IPTW, SDR and the TMLE, each written once for any list of stages.

Their standard errors are in `variance`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from tmlepy.arrays import Floats, final, over_lines, padded, scaled
from tmlepy.core import steps
from tmlepy.core.fluctuation import Part, Submodel, fluctuate
from tmlepy.core.stage import FittedStage, MeanOutcome, replacing
from tmlepy.designs.sampling import Sampling
from tmlepy.record import record

ONE_EPSILON = np.ones((1, 1, 1))


@record
class MeanEstimate:
    """An estimate of one mean: the average of each row's `total`, over that of its `trials`.

    `fitted` has the regressions behind it, if any. If `augmented`, their residuals count too. If
    `corrected`, each was fitted to the next one's predictions plus its weighted residuals.
    """

    mean: MeanOutcome
    total: Floats
    trials: Floats | float
    fitted: Sequence[FittedStage] = ()
    augmented: bool = False
    corrected: bool = False

    @cached_property
    def value(self) -> float:
        weights = self.mean.sampling.weights
        value = steps.estimate(self.total, weights)
        if self.trials is self.mean.share:  # Shares of the population average one already.
            return value
        return value / steps.estimate(self.trials, weights)


def gcomp(mean: MeanOutcome) -> MeanEstimate:
    """G-computation (section 6.1): average the first stage's predictions under the rule."""
    return _plug_in(mean, mean.regressions)


def _plug_in(mean: MeanOutcome, fitted: Sequence[FittedStage]) -> MeanEstimate:
    predicted = predictions(fitted, mean.sampling.n_rows)
    return MeanEstimate(mean, scaled(predicted, mean.share), mean.share, fitted)


def predictions(fitted: Sequence[FittedStage], rows: int) -> Floats:
    """Each row's prediction at the first stage, with any stage's drift."""
    total = padded(fitted[0].expected, rows)
    for one in fitted:
        if one.stage.drift is not None:
            total = total + padded(over_lines(one.stage.drift * one.q), rows)
    return total


def iptw(mean: MeanOutcome) -> MeanEstimate:
    """IPTW (section 6.2): the mean of Y with the weights H, normalized to average one."""
    rows = mean.sampling.n_rows
    weights = final((over_lines(stage.h * stage.received) for stage in mean.stages), rows)
    return MeanEstimate(mean, weights * final((stage.y for stage in mean.stages), rows), weights)


def iptw_ht(mean: MeanOutcome) -> MeanEstimate:
    """The mean of H Y, as Horvitz and Thompson have it."""
    return replace(iptw(mean), trials=mean.share)


def aiptw(mean: MeanOutcome) -> MeanEstimate:
    """A-IPTW (section 6.2): g-computation plus the weighted residuals of every stage."""
    return _augmented(mean, mean.regressions)


def _augmented(mean: MeanOutcome, fitted: Sequence[FittedStage]) -> MeanEstimate:
    total = _plug_in(mean, fitted).total + residuals(fitted, mean.sampling.n_rows)
    return MeanEstimate(mean, total, mean.share, fitted, True)


def residuals(fitted: Sequence[FittedStage], rows: int) -> Floats:
    """Each row's weighted residuals, summed over the stages."""
    return reduce(np.add, (padded(stage.residual, rows) for stage in fitted))


def sdr(mean: MeanOutcome) -> MeanEstimate:
    """The sequentially doubly robust estimator (Luedtke et al. 2017): A-IPTW in which each Q is
    fitted to the next stage's own A-IPTW score. Each period then needs only Q or g to be right."""
    *stages, last = mean.stages
    fitted, y, targets = [last.regress(None)], last.y, last.y[None]
    for stage in reversed(stages):
        later, ratio = fitted[0], fitted[0].stage.own_ratio(stage)
        y, targets = (
            replacing(stage.y, over_lines(later.stage.rule * q + ratio * (own[..., None, :] - q)))
            for own, q in (
                (y, later.q),
                (targets, later.q if later.by_fold is None else later.by_fold),
            )
        )
        assert stage.refit is not None
        q = stage.refit(y, targets if len(targets) > 1 else None, False)
        fitted.insert(
            0, FittedStage(stage, replacing(stage.y, later.expected), q, q.values, q.by_fold)
        )
    return replace(_augmented(mean, fitted), corrected=bool(stages))


def tmle(
    means: Sequence[MeanOutcome],
    submodel: Submodel,
    basis: Floats = ONE_EPSILON,
    emphasis: Floats = ONE_EPSILON[0],
) -> list[MeanEstimate]:
    """The TMLE (chapters 4, 5 and 7): from the last stage back, regress and then update along H.

    Most often there is one mean and one epsilon. Several means, as under a working model, can
    share their epsilons: each then multiplies H by its (epsilons, means, rows) `basis`, and by the
    (means, rows) `emphasis`.
    """
    fitted: list[list[FittedStage]] = [[] for _ in means]
    for stages in reversed([*zip(*(mean.stages for mean in means), strict=True)]):
        pairs = zip(stages, fitted, strict=True)
        initial = [stage.regress(later[0] if later else None) for stage, later in pairs]
        targeted = _target(initial, submodel, basis, emphasis, means[0].sampling)
        for own, stage in zip(fitted, targeted, strict=True):
            own.insert(0, stage)
    return [*map(_plug_in, means, fitted, strict=True)]


def _target(
    stages: Sequence[FittedStage],
    submodel: Submodel,
    basis: Floats,
    emphasis: Floats,
    sampling: Sampling,
) -> Iterator[FittedStage]:
    """One fluctuation for the stages of all the means, set one above the other."""
    rows, parts = len(stages[0].y), []
    for number, one in enumerate(stages):
        y, q = (steps.scale(values, one.initial.bounds) for values in (one.y, one.q))
        x, h = basis[:, number, None, :rows], scaled(one.stage.h, emphasis[number, :rows])
        # H is a covariate, or else a weight. Either way, the score is H (Y - Q*).
        x, weights = (
            (x, one.stage.received * h) if submodel.weighted else (x * h, one.stage.received)
        )
        parts.append(Part(y, submodel.clipped(q, one.initial.clipping), x, weights))
    updates = fluctuate(parts, sampling.first(rows), submodel)
    for one, update in zip(stages, updates, strict=True):
        bounds, by_fold = one.initial.bounds, one.by_fold
        if by_fold is not None:
            by_fold = steps.unscale(update.moved(steps.scale(by_fold, bounds)), bounds)
        q = steps.unscale(update.targeted, bounds)
        yield FittedStage(one.stage, one.y, one.initial, q, by_fold, update)
