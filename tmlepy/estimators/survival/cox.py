"""The Cox comparator's hazard ratios, from its proportional hazards over all periods."""

import numpy as np

from tmlepy.errors import TmlepyError
from tmlepy.estimators.sample import Sample
from tmlepy.estimators.survival.follow_up import HAZARD, FollowUp
from tmlepy.estimators.survival.pooled import Baselines, Pooled
from tmlepy.inference.estimate import Estimate


def log_hazard_ratios(
    model: Pooled, sample: Sample, follow_up: FollowUp, reference: int
) -> Estimate:
    """Each other arm against the reference, with a robust error. An arm needs an event."""
    design, sampling = model.design, sample.sampling
    assert isinstance(design, Baselines)
    if design.features.settings.shape[2] > 1:
        raise TmlepyError("A hazard ratio needs a treatment whose effect is the same in all rows.")
    others = np.arange(sample.n_arms) != reference
    settings = design.features.settings[..., 0]
    _, slopes = design.split(np.eye(design.shape[1]))
    loadings = (settings[others] - settings[reference]) @ slopes.T[design.features.columns.varying]
    eventful = sample.assigned @ follow_up.nodes[HAZARD].happened.any(axis=0)
    loadings[~(eventful[others] & eventful[reference])] = np.nan
    curves = design.by_person(loadings @ model.inverse, model.scores)
    curves *= sampling.weights * sampling.n_rows
    return Estimate.of(loadings @ model.root.coef, curves, sampling)
