"""The book's other comparators: weighted regression, propensity strata and matching."""

from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError
from tmlepy.estimators.aiptw import aiptw
from tmlepy.estimators.expansion import Derivatives, Expansion
from tmlepy.estimators.gcomp import gcomp
from tmlepy.estimators.iptw import iptw
from tmlepy.estimators.learning import OUTCOME, TREATMENT, propensities
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Prediction
from tmlepy.estimators.targets import Target

N_STRATA = 5


def wls(nuisances: Nuisances, target: Target) -> Expansion:
    """G-computation from the outcome GLM, refitted with weights 1 / g (chapter 21)."""
    sample, regression = nuisances.sample, nuisances.fits[OUTCOME].regression
    if regression is None:
        raise TmlepyError("'wls' refits a GLM. Give outcome_model='glm' or a formula.")
    refit = replace(regression, emphasis=sample.observed / sample.own(nuisances.g))
    weighted = Nuisances(sample, {OUTCOME: Prediction(refit.predictions, refit)})
    mean = gcomp(weighted, target)

    def derivatives() -> Derivatives:
        residual = mean.residual()
        return Derivatives(residual, refit.leverage, by_log_g=-sample.received * residual)

    return replace(
        mean, target=target.over_all(sample.n_arms), nuisances=nuisances, derivatives=derivatives
    )


def rare_disease_iptw(nuisances: Nuisances, target: Target) -> Expansion:
    """IPTW with g from the controls alone (chapter 13). Its odds ratio needs no prevalence."""
    regression = nuisances.fits[TREATMENT].regression
    if regression is None:
        raise TmlepyError("'iptw_rare' refits a GLM. Give treatment_model='glm' or a formula.")
    controls = propensities(replace(regression, emphasis=1 - nuisances.sample.y))
    return iptw(replace(nuisances, fits={TREATMENT: controls}), target)


def strata(nuisances: Nuisances, target: Target) -> Expansion:
    """Average the arms' means within fifths of the propensity score (section 6.1)."""
    sample = nuisances.sample
    stratum = _strata(_propensity(nuisances, "strata"), sample.arm)
    weights = sample.received * sample.sampling.weights
    sizes = np.stack([np.bincount(stratum, line) for line in weights])
    totals = np.stack([np.bincount(stratum, line * sample.y) for line in weights])
    # With Q and g constant within strata, A-IPTW is the stratified mean.
    fits = {OUTCOME: totals / sizes, TREATMENT: sizes / sizes.sum(axis=0)}
    coarse = {role: Prediction(values[:, stratum], known=True) for role, values in fits.items()}
    mean = aiptw(Nuisances(replace(sample, bounds=None), coarse), target)
    leverage = sample.sampling.weights / sizes[sample.arm, stratum]
    return replace(mean, derivatives=lambda: Derivatives(mean.residual(), leverage))


def _strata(score: Floats, arm: Ints) -> Ints:
    """Cut at quantiles, joining a stratum that lacks an arm to its neighbour."""
    cuts = np.quantile(score, np.arange(1, N_STRATA) / N_STRATA)
    kept = [-np.inf]
    for cut in cuts:
        sides = (score > kept[-1]) & (score <= cut), score > cut
        if all(len(np.unique(arm[side])) == 2 for side in sides):
            kept.append(cut)
    return np.searchsorted(kept[1:], score)


def matching(nuisances: Nuisances, target: Target) -> Expansion:
    """Give each row the outcome of its nearest propensity score in the other arm, ties averaged."""
    sample, score = nuisances.sample, _propensity(nuisances, "matching")
    imputed = np.empty(sample.assigned.shape)
    for line, rows in zip(imputed, sample.assigned, strict=True):
        scores, tie = np.unique(score[rows], return_inverse=True)
        weights = sample.sampling.weights[rows]
        means = np.bincount(tie, weights * sample.y[rows]) / np.bincount(tie, weights)
        nearest = np.searchsorted((scores[1:] + scores[:-1]) / 2, score)
        line[:] = np.where(rows, sample.y, means[nearest])
    return gcomp(Nuisances(sample, {OUTCOME: Prediction(imputed, known=True)}), target)


def _propensity(nuisances: Nuisances, estimator: str) -> Floats:
    if nuisances.sample.n_arms != 2 or not nuisances.sample.complete:
        raise TmlepyError(f"{estimator!r} needs two arms and no missing outcomes.")
    # Rounding keeps rows with the same covariates tied.
    return nuisances.fits[TREATMENT].values[1].round(12)
