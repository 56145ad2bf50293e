"""The book's other estimators: weighted regression, strata, matching, and chapter 12's ANCOVAs."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.data import Data
from tmlepy.core.estimators import ONE_EPSILON, MeanEstimate, aiptw, gcomp, iptw
from tmlepy.core.fitting import propensities
from tmlepy.core.intervention import ArmWeighting, Intervention
from tmlepy.core.nuisance import OUTCOME, TREATMENT, NuisanceFit
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.variance import ErrorTerms, Solved, average, predicted, regression_error
from tmlepy.errors import TmlepyError
from tmlepy.inference.calibration import error_of_weights, repair
from tmlepy.learners.linalg import invert

# The role of the linear regression behind chapter 12's estimators.
ANCOVA = "ANCOVA"
N_STRATA = 5


def wls(intervention: Intervention, nuisances: BoundedFits, variance: str | None) -> Solved:
    """G-computation from the outcome GLM, refitted with weights 1 / g (chapter 21)."""
    data, glm = nuisances.data, nuisances.fits[OUTCOME].glm
    if glm is None:
        raise TmlepyError("'wls' refits a GLM. Give outcome_model='glm' or a formula.")
    refit = replace(glm, row_weights=data.observed / data.own(nuisances.g))
    estimate = gcomp(
        intervention.mean(BoundedFits(data, {OUTCOME: NuisanceFit(refit.predictions, refit)}))
    )
    return _repaired(
        estimate,
        refit.leverage,
        variance,
        ArmWeighting(intervention.over_all(data.n_arms), nuisances),
    )


def _repaired(
    estimate: MeanEstimate,
    leverage: Floats,
    variance: str | None,
    behind: ArmWeighting | None = None,
) -> Solved:
    """The textbook error, repaired for a `leverage` and for any GLMs `behind` the rows' weights."""
    if variance != "calibrated":
        return average([estimate], variance)
    sampling, residual = (
        estimate.mean.sampling,
        regression_error([estimate], ONE_EPSILON, "ic").error,
    )
    error = residual * repair(leverage).factor
    if behind is not None:
        by_log_g = -behind.nuisances.data.received * residual[:, None]
        error += error_of_weights(behind.dependences([by_log_g]), sampling.n_rows)
    values = np.array([estimate.value])
    return Solved.of(values, predicted(estimate) - values, ErrorTerms(error), sampling)


def _given(intervention: Intervention, data: Data, values: Mapping[str, Floats]) -> MeanOutcome:
    fits = {role: NuisanceFit(lines, known=True) for role, lines in values.items()}
    return intervention.mean(BoundedFits(replace(data, bounds=None), fits))


def rare_disease_iptw(
    intervention: Intervention, nuisances: BoundedFits, variance: str | None
) -> Solved:
    """IPTW with g from the controls alone (chapter 13). Its odds ratio needs no prevalence."""
    glm = nuisances.fits[TREATMENT].glm
    if glm is None:
        raise TmlepyError("'iptw_rare' refits a GLM. Give treatment_model='glm' or a formula.")
    controls = propensities(replace(glm, row_weights=1 - nuisances.data.y))
    return average(
        [iptw(intervention.mean(replace(nuisances, fits={TREATMENT: controls})))], variance
    )


def strata(intervention: Intervention, nuisances: BoundedFits, variance: str | None) -> Solved:
    """Average the arms' means within fifths of the propensity score (section 6.1)."""
    data = nuisances.data
    stratum = _strata(_propensity(nuisances, "strata"), data.arm)
    weights = data.received * data.sampling.weights
    sizes = np.stack([np.bincount(stratum, line) for line in weights])
    totals = np.stack([np.bincount(stratum, line * data.y) for line in weights])
    # With Q and g constant within strata, A-IPTW is the stratified mean.
    coarse = {
        OUTCOME: (totals / sizes)[:, stratum],
        TREATMENT: (sizes / sizes.sum(axis=0))[:, stratum],
    }
    leverage = data.sampling.weights / sizes[data.arm, stratum]
    return _repaired(aiptw(_given(intervention, data, coarse)), leverage, variance)


def matching(intervention: Intervention, nuisances: BoundedFits, variance: str | None) -> Solved:
    """Give each row the outcome of its nearest propensity score in the other arm, ties averaged."""
    data, score = nuisances.data, _propensity(nuisances, "matching")
    imputed = np.empty(data.assigned.shape)
    for line, rows in zip(imputed, data.assigned, strict=True):
        scores, tie = np.unique(score[rows], return_inverse=True)
        weights = data.sampling.weights[rows]
        means = np.bincount(tie, weights * data.y[rows]) / np.bincount(tie, weights)
        nearest = np.searchsorted((scores[1:] + scores[:-1]) / 2, score)
        line[:] = np.where(rows, data.y, means[nearest])
    return average([gcomp(_given(intervention, data, {OUTCOME: imputed}))], variance)


def _strata(score: Floats, arm: Ints) -> Ints:
    """Cut at quantiles, joining a stratum that lacks an arm to its neighbour."""
    cuts = np.quantile(score, np.arange(1, N_STRATA) / N_STRATA)
    kept = [-np.inf]
    for cut in cuts:
        sides = (score > kept[-1]) & (score <= cut), score > cut
        if all(len(np.unique(arm[side])) == 2 for side in sides):
            kept.append(cut)
    return np.searchsorted(kept[1:], score)


def _propensity(nuisances: BoundedFits, estimator: str) -> Floats:
    if nuisances.data.n_arms != 2 or not nuisances.data.complete:
        raise TmlepyError(f"{estimator!r} needs two arms and no missing outcomes.")
    # Rounding keeps rows with the same covariates tied.
    return nuisances.fits[TREATMENT].values[1].round(12)


class Moments(NamedTuple):
    """For each arm: its size, the means of the covariates and Y, and their sums of products."""

    sizes: Floats
    means: Floats
    products: Floats

    def slopes(self, weights: Floats | list[float], between: float = 0.0) -> Floats:
        """Regress Y on the covariates, weighing each arm's products and the gap between arms."""
        gap = self.means[1] - self.means[0]
        total = np.tensordot(weights, self.products, 1) + between * np.outer(gap, gap)
        return invert(total[:-1, :-1]) @ total[:-1, -1]


def common_slopes(m: Moments) -> Floats:
    return m.slopes([1, 1])


def separate_slopes(m: Moments) -> Floats:
    return (m.sizes[1] * m.slopes([1, 0]) + m.sizes[0] * m.slopes([0, 1])) / m.sizes.sum()


def koch_slopes(m: Moments) -> Floats:
    return m.slopes(1 / (m.sizes * np.maximum(m.sizes - 1, 1e-9)))


def leon_slopes(m: Moments) -> Floats:
    gap = (m.means[1] - m.means[0])[:-1]
    spread = m.products.sum(axis=0)[:-1, :-1] + np.outer(gap, gap) / (1 / m.sizes).sum()
    return invert(spread) @ (m.sizes[::-1] / m.sizes @ m.products[:, :-1, -1])


def targeted_slopes(m: Moments) -> Floats:
    """Weighted by 1 / g^2, with no term for the arm: that is what shrinks the effect."""
    return m.slopes(m.sizes**-2, 1 / float(m.sizes.sum()))


def adjusted_mean(
    slopes: Callable[[Moments], Floats],
    intervention: Intervention,
    nuisances: BoundedFits,
    variance: str | None,
) -> Solved:
    """An arm's mean, less the slopes times its covariates' distance from everyone's."""
    data, glm = nuisances.data, nuisances.fits[ANCOVA].glm
    assert glm is not None
    if data.n_arms != 2 or not data.complete:
        raise TmlepyError("Chapter 12's estimators need two arms and no missing outcomes.")
    # The design's first column is the intercept, and its last the arm.
    lines = np.vstack([glm.features.x.T[1:-1], data.y])
    weights = data.assigned * data.sampling.weights
    sizes = weights.sum(axis=1)
    means = weights @ lines.T / sizes[:, None]
    centred = lines - means[data.arm].T
    gamma = slopes(Moments(sizes, means, np.array([centred * w @ centred.T for w in weights])))
    q = (means[:, -1] - means[:, :-1] @ gamma)[:, None] + gamma @ lines[:-1]
    g = np.broadcast_to(sizes[:, None] / sizes.sum(), q.shape)
    return _repaired(
        aiptw(_given(intervention, data, {OUTCOME: q, TREATMENT: g})), glm.leverage, variance
    )


COMPARATORS: dict[str, Callable[[Intervention, BoundedFits, str | None], Solved]] = {
    "wls": wls,
    "iptw_rare": rare_disease_iptw,
    "strata": strata,
    "matching": matching,
    "ancova": partial(adjusted_mean, common_slopes),
    "ancova_ii": partial(adjusted_mean, separate_slopes),
    "koch": partial(adjusted_mean, koch_slopes),
    "leon": partial(adjusted_mean, leon_slopes),
    "targeted_ancova": partial(adjusted_mean, targeted_slopes),
}
