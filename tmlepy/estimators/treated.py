"""The TMLE among the treated or the untreated (chapter 8 and A.13), which targets g too."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.expansion import Expansion, textbook
from tmlepy.estimators.fluctuation import Fluctuation
from tmlepy.estimators.learning import TREATMENT
from tmlepy.estimators.nuisances import SMALLEST_PROBABILITY, Nuisances
from tmlepy.estimators.targets import Target

MOST_ROUNDS = 50


def target_q_and_g(
    estimator: Estimator,
    nuisances: Nuisances,
    targets: Sequence[Target],
    pairs: Sequence[tuple[int, int]],
) -> list[Expansion]:
    """Fluctuate Q along H, and logit g along the effect B(W) less its mean, until both rest."""
    sample, among = nuisances.sample, targets[0].among
    assert among is not None
    member, sampling = sample.assigned[among].astype(float), sample.sampling
    populations = [targets[one].population for one, _ in pairs]
    sizes = np.array([sampling.mean(member * (1 if p is None else p)) for p in populations])
    for _ in range(MOST_ROUNDS):
        means, fit = estimator.means(nuisances, targets), nuisances.fits[TREATMENT]
        if fit.known or not pairs:
            return means
        covariates = np.array(
            [_deviation(means[one]) - _deviation(means[other]) for one, other in pairs]
        )
        g = np.clip(fit.values[[among]], SMALLEST_PROBABILITY, 1 - SMALLEST_PROBABILITY)
        # Stop once the score is negligible beside the standard error. Going on would move g
        # along the noise that targeting leaves in a constant B.
        deviations = textbook(means).deviations
        errors = [np.linalg.norm(deviations[one] - deviations[other]) for one, other in pairs]
        score = sampling.mean(covariates * (member - g))
        if (np.abs(score) <= np.array(errors) * sizes / np.log(sampling.n_rows)).all():
            return means
        g = Fluctuation(member, g, covariates[:, None], np.ones(g.shape), sampling).fit().targeted
        values = np.concatenate([1 - g, g] if among else [g, 1 - g])
        nuisances = replace(
            nuisances, fits={**nuisances.fits, TREATMENT: replace(fit, values=values)}
        )
    return [replace(m, update=m.update and replace(m.update, converged=False)) for m in means]


def _deviation(mean: Expansion) -> Floats:
    """Each row's targeted prediction less the mean, whichever arm the row received."""
    target = mean.target
    deviation = (target.chances(mean.nuisances.sample) * mean.q).sum(axis=0) - mean.value
    return deviation if target.population is None else deviation * target.population
