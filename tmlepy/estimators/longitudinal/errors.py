"""The exact first-order error of a sequential regression, by a pass from the first period on."""

from collections.abc import Sequence

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.designs.sampling import Sampling
from tmlepy.estimators.longitudinal.mechanism import leverage
from tmlepy.estimators.longitudinal.regressions import Stage
from tmlepy.estimators.longitudinal.weights import Weights
from tmlepy.inference.calibration import MOST_LEVERAGE_HELD_OUT
from tmlepy.inference.sandwich import Regression
from tmlepy.learners.linalg import gram, invert


def first_order_error(
    name: str,
    stages: Sequence[Sequence[Stage]],
    regimes: Sequence[Weights],
    basis: Floats,
    h: Floats,
    sampling: Sampling,
    repair: bool,
) -> Floats:
    """The error in the sums of `h * basis * Q`, through every residual and every GLM.

    `reach` is each sum's derivative in each person's prediction at a step. The weighted residuals
    take the `direct` part of it, and the regression spreads the rest over its own outcomes.
    With `repair`, each residual is divided by one less its leverage.
    """
    loading = np.broadcast_to(basis * h, (len(basis), len(regimes), sampling.n_rows))
    reach, errors = list(loading.transpose(1, 0, 2)), np.zeros(loading[:, 0].shape)
    terms: list[list[Floats]] = [[] for _ in regimes]
    for place, own in enumerate(zip(*stages, strict=True)):
        size = len(own[0].y)
        reach = [line[:, :size] for line in reach]
        direct: Floats = np.zeros((len(regimes), 1, 1))
        pull: Floats = np.zeros((len(regimes), 1))
        weights = np.array([one.values[place] for one in regimes])
        if name == "aiptw":
            direct = (loading[..., :size] * weights).transpose(1, 0, 2)
        elif name == "tmle":
            direct, pull = _fitted_weights(
                own, reach, basis[..., :size], weights * h[:, :size], sampling.weights[:size]
            )
        for regime, stage in enumerate(own):
            error, pulled = direct[regime] * stage.residual, pull[regime]
            terms[regime].append(error)
            spread: Floats | float = 0.0
            if (model := stage.regression) is not None:
                spread = _spread(model, stage, reach[regime], direct[regime], name == "tmle")
                error = error + spread * (stage.y - model.root.mean)
                pulled = np.maximum(pulled, leverage(model) if repair else 0)
            errors[:, :size] += error / (1 - repair * np.minimum(pulled, MOST_LEVERAGE_HELD_OUT))
            reach[regime] = np.broadcast_to(direct[regime] + spread, (len(basis), size))
    if name == "gcomp":
        return errors
    return errors + sum(one.influence(lines) for one, lines in zip(regimes, terms, strict=True))


def _spread(
    model: Regression, stage: Stage, reach: Floats, direct: Floats, targeted: bool
) -> Floats:
    """The weight that each sum gives to the GLM's outcomes."""
    by_q = reach[:, None] * stage.chances - direct[:, None] * stage.own
    if targeted:
        by_q *= stage.slope / (stage.initial * (1 - stage.initial))
    if by_q.shape[1] != len(model.features.settings):
        by_q = by_q.sum(axis=1, keepdims=True)  # The model does not tell the branches apart.
    return np.array([model.outcome_weights(line) for line in by_q])


def _fitted_weights(
    stages: Sequence[Stage],
    reach: Sequence[Floats],
    basis: Floats,
    weights: Floats,
    sampled: Floats,
) -> tuple[Floats, Floats]:
    """The fluctuation's (regimes, sums, people) weights on the residuals, and its leverages."""
    basis = np.broadcast_to(basis, (len(basis), *weights.shape))
    curvature = weights * sampled * [(stage.own * stage.slope).sum(axis=0) for stage in stages]
    inverse = invert(gram(basis.reshape(len(basis), -1).T, curvature.ravel()))
    by_epsilon = sum(
        line * (sampled * (stage.chances * stage.slope).sum(axis=0)) @ basis[:, regime].T
        for regime, (line, stage) in enumerate(zip(reach, stages, strict=True))
    )
    direct = np.einsum("kj,jrn->rkn", by_epsilon @ inverse, basis) * weights[:, None]
    return direct, curvature * np.einsum("jrn,jrn->rn", np.tensordot(inverse, basis, 1), basis)
