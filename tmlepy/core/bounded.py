"""The fitted Q and g as the estimators see them: bounded, and aware of their own error."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np

from tmlepy.arrays import ALL_LINES, Flags, Floats
from tmlepy.core import steps
from tmlepy.core.data import Data
from tmlepy.core.nuisance import CENSORING, OUTCOME, SECOND_TREATMENT, TREATMENT, NuisanceFit
from tmlepy.core.stage import Initial
from tmlepy.core.truncation import SMALLEST_PROBABILITY, Truncation, default_clipping, lower_bound
from tmlepy.record import record

WEIGHTING = (TREATMENT, SECOND_TREATMENT, CENSORING)


@record
class BoundedFits:
    """One set of fits under one choice of `truncation` and `clip`."""

    data: Data
    fits: Mapping[str, NuisanceFit]
    truncation: Truncation | None = None
    clip: float | None = None

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The outcome's range. By default it takes in the predictions, so that none is cut."""
        if self.data.bounds is not None:
            return self.data.bounds
        if self.data.binary:
            return 0.0, 1.0
        y, q = self.data.y, self.fits[OUTCOME].values
        return float(min(y.min(), q.min())), float(max(y.max(), q.max()))

    @cached_property
    def clipping(self) -> float:
        """How far predictions are kept from the bounds, as a share of the range."""
        if self.clip is not None:
            return self.clip
        seen = self.data.sampling.weights * self.data.observed
        return default_clipping(float(steps.scale(self.data.y @ seen / seen.sum(), self.bounds)))

    @cached_property
    def q(self) -> Floats:
        """The initial Q. Only limits that the user set can change it."""
        values = self.fits[OUTCOME].values
        if self.data.bounds is None and self.clip is None:
            return values
        low, high = self.bounds
        clipping = (self.clip or 0) * (high - low)
        return np.clip(values, low + clipping, high - clipping)

    @cached_property
    def untruncated(self) -> Floats:
        """The probability of receiving each arm and being observed."""
        product, shape = (
            reduce(np.multiply, self._factors() or [np.ones(1)]),
            self.data.assigned.shape,
        )
        return product if product.shape == shape else np.broadcast_to(product, shape)

    @cached_property
    def floor(self) -> Floats:
        """The lower bound on g. It applies to the estimated factors, never to a known one."""
        known = self._factors(known=True)
        if len(known) == len(self._factors()):
            return np.zeros((1, 1))
        given = math.prod(known, start=np.ones((1, 1)))
        data, bound = self.data, self.truncation
        return lower_bound(
            bound[0] if isinstance(bound, tuple) else bound,
            float(data.counts.sum()),
            data.sampling.mean(data.received)[:, None],
            given,
            lambda: data.received / np.maximum(self.untruncated, SMALLEST_PROBABILITY),
        )

    @cached_property
    def g(self) -> Floats:
        if isinstance(self.truncation, tuple) and self.floor.any():
            return np.maximum(np.minimum(self.untruncated, self.truncation[1]), self.floor)
        if (self.untruncated >= self.floor).all():
            return self.untruncated
        return np.maximum(self.untruncated, self.floor)

    @cached_property
    def truncated(self) -> Flags:
        return self.g != self.untruncated

    @property
    def propensity(self) -> Floats:
        return self.fits[TREATMENT].values

    @cached_property
    def observed(self) -> Floats:
        """The bounded probability of being observed, in a row that stays on its own arm."""
        return self.view({CENSORING: CENSORING}).g

    @cached_property
    def with_whole_g(self) -> BoundedFits:
        """With the treatment's probabilities exempt from truncation, as known ones are."""
        if (fit := self.fits.get(TREATMENT)) is None:
            return self
        whole = replace(fit, values=np.maximum(fit.values, SMALLEST_PROBABILITY), known=True)
        return replace(self, fits={**self.fits, TREATMENT: whole})

    def view(self, roles: Mapping[str, str], data: Data | None = None) -> BoundedFits:
        """Some of the fits in other roles, as in {new role: fitted role}, with the same options."""
        fits = {new: self.fits[old] for new, old in roles.items() if old in self.fits}
        return BoundedFits(data or self.data, fits, self.truncation, self.clip)

    def _factors(self, known: bool = False) -> list[Floats]:
        fits = [self.fits[role] for role in WEIGHTING if role in self.fits]
        return [fit.values for fit in fits if fit.known or not known]

    def initial(self, lines: slice = ALL_LINES) -> Initial | None:
        """Q on some of its lines, if it was fitted."""
        if (fit := self.fits.get(OUTCOME)) is None:
            return None
        free = None if self.q is fit.values else (self.q == fit.values)[lines]
        return Initial(self.q[lines], self.bounds, self.clipping, fit, lines, free)
