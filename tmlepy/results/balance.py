"""The weights behind a fit, and how alike they make the arms."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.targets import Target
from tmlepy.results.question import Question


def inverse_weights(nuisances: Nuisances, question: Question) -> Floats:
    """Each row's weight in each arm, for the question's population; zero in the other arms."""
    sample = nuisances.sample
    every_arm = Target.rule(np.ones((sample.n_arms, 1)))
    target = replace(every_arm, among=question.among, population=question.trimmed)
    return sample.received * sample.sampling.weights * target.clever_covariate(nuisances)


def balance(nuisances: Nuisances, question: Question) -> pd.DataFrame:
    """Standardized differences in each column of the design, before and after weighting."""
    sample, x, arms = nuisances.sample, question.baseline.x[:, 1:], question.arms
    if not x.shape[1]:
        raise TmlepyError("There are no covariates to balance.")
    within = 1 if question.trimmed is None else question.trimmed
    before, after = sample.assigned * sample.sampling.weights, inverse_weights(nuisances, question)
    pairs = {"observed vs all": (0, 1)}
    if arms is None:
        before, after = np.vstack([sample.received * before, before]), np.vstack([after, before])
    else:
        base = arms.labels[arms.reference]
        pairs = {
            f"{one} vs {base}": (i, arms.reference)
            for i, one in enumerate(arms.labels)
            if one != base
        }
    before, after = (w * within / (w * within).sum(axis=1, keepdims=True) for w in (before, after))
    means, weighted = before @ x, after @ x
    variances = np.stack([w @ (x - mean) ** 2 for w, mean in zip(before, means, strict=True)])
    names = pd.Index(question.baseline.columns.names[1:], name="covariate")
    frames = {}
    for contrast, (one, other) in pairs.items():
        spread = np.sqrt((variances[one] + variances[other]) / 2)
        spread[spread == 0] = np.inf
        columns = {"before": means[one] - means[other], "after": weighted[one] - weighted[other]}
        frames[contrast] = pd.DataFrame(columns, names).div(spread, axis=0)
    return pd.concat(frames, names=["contrast"]) if len(frames) > 1 else frames.popitem()[1]
