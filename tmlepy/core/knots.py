"""A dose set to each of some knots, for questions about the mean at every dose."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS
from tmlepy.core.density import fit_density
from tmlepy.core.fitting import Fitter
from tmlepy.core.nuisance import CENSORING, Learned
from tmlepy.core.policy import Dosed, RatioWeighting
from tmlepy.core.ratio import RATIO, Ratios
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
    place = np.interp(doses, knots, np.arange(len(knots)))
    below, columns = np.minimum(place.astype(np.intp), len(knots) - 2), np.arange(len(doses))
    weights = np.zeros((len(knots), len(doses)))
    weights[[below, below + 1], columns] = below + 1 - place, place - below
    return weights


@record
class AtKnots(Dosed):
    """Q has a line for the `dose` as received, and then one for each of the `knots`."""

    estimators = DEFAULT_ESTIMATORS
    g_roles = (RATIO, CENSORING)

    dose: Floats
    knots: Floats

    @cached_property
    def shares(self) -> Floats:
        return shares(self.knots, self.dose)

    def take(self, rows: Ints) -> Self:
        return replace(self, dose=self.dose[rows])

    def n_fits(self) -> int:
        return 2

    def ratios(self, fitter: Fitter, model: Learned, resources: Resources) -> Ratios:
        return fit_density(fitter, model, self.dose)

    def weighting(self, nuisances: BoundedFits) -> RatioWeighting:
        return RatioWeighting(nuisances)

    def truncated(self, nuisances: BoundedFits) -> Flags:
        return self.weighting(nuisances).truncated()
