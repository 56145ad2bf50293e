"""A dose set to each of some knots, for questions about the mean at every dose."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS
from tmlepy.core.data import Data
from tmlepy.core.density import fit_density
from tmlepy.core.estimand import Estimand
from tmlepy.core.fitting import CrossFitting, Fitter
from tmlepy.core.nuisance import CENSORING, Fits, Learned, Model
from tmlepy.core.policy import RatioWeighting
from tmlepy.core.ratio import RATIO
from tmlepy.lazy import special
from tmlepy.parallel import Resources
from tmlepy.record import record


def knots_of(dose: Floats, most: int) -> Floats:
    """Every dose if they are few, and else quantiles that reach well into both tails."""
    if len(values := np.unique(dose)) <= most:
        return values
    levels = np.r_[0, special().ndtr(np.linspace(-2.8, 2.8, most - 2)), 1]
    return np.unique(np.quantile(dose, levels, method="nearest"))


def shares(knots: Floats, doses: Floats) -> Floats:
    """The (knots, doses) weights of linear interpolation."""
    return np.array([np.interp(doses, knots, line) for line in np.eye(len(knots))])


@record
class AtKnots(Estimand):
    """Q has a line for the `dose` as received, and then one for each of the `knots`."""

    estimators = DEFAULT_ESTIMATORS
    fluctuations = ("weighted",)
    g_roles = (RATIO, CENSORING)

    dose: Floats
    knots: Floats

    @cached_property
    def shares(self) -> Floats:
        return shares(self.knots, self.dose)

    def take(self, rows: Ints) -> Self:
        return replace(self, dose=self.dose[rows])

    def learn(
        self, data: Data, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        usual = {role: model for role, model in models.items() if role != RATIO}
        fits = Estimand.learn(self, data, usual, plan, resources)
        if isinstance(model := models.get(RATIO), Learned):
            with Fitter.open(data, plan, resources, 2 * model.size) as fitter:
                fits[RATIO] = fit_density(fitter, model, self.dose)
        return fits

    def weighting(self, nuisances: BoundedFits) -> RatioWeighting:
        return RatioWeighting(nuisances)

    def truncated(self, nuisances: BoundedFits) -> Flags:
        return self.weighting(nuisances).truncated()
