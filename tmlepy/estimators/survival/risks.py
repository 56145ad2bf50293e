"""Each estimator's risks under one arm, with their influence curves."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial, reduce

import numpy as np

from tmlepy.arrays import Floats, running
from tmlepy.estimators.learning import TREATMENT
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.survival.curve import AnyCause, Curve
from tmlepy.estimators.survival.follow_up import DROPOUT, Node
from tmlepy.estimators.survival.hazards import pooled_model
from tmlepy.estimators.survival.pooled import Pooled, Product
from tmlepy.estimators.survival.weights import Weights
from tmlepy.inference.calibration import MOST_LEVERAGE_HELD_OUT, calibrated_error
from tmlepy.record import record


@record
class Arm:
    """One arm's risks in one population. `loadings` turn the periods' risks into those reported.

    `share` is each person's weight in that population, and `nodes` the data of the event and
    of any competing one.
    """

    number: int
    nuisances: Nuisances
    nodes: Sequence[Node]
    loadings: Floats
    share: Floats
    calibrated: bool
    any_cause: bool = False

    @cached_property
    def members(self) -> Floats:
        """The weights of those in the population who received this arm."""
        sample = self.nuisances.sample
        return sample.assigned[self.number] * self.share * sample.sampling.weights

    def _mean(self, values: Floats) -> Floats:
        return self.nuisances.sample.sampling.mean(values)

    def _average(self, by_period: Floats) -> tuple[Floats, Floats]:
        risks = self.loadings @ by_period
        values = self._mean(self.share * risks)
        return values, self.share * (risks - values[:, None])

    def gcomp(self, curve: Curve, models: Sequence[Pooled | None]) -> tuple[Floats, Floats]:
        values, deviations = self._average(curve.risk)
        return values, deviations + self._through_hazards(curve, models, None)

    def ipcw(self, weights: Weights) -> tuple[Floats, Floats]:
        """Kaplan-Meier with weights 1 / (g G)."""
        h = weights.h * self.members
        hazards = [
            np.einsum("tn,tn->t", h, node.happened)
            / np.maximum(np.einsum("tn,tn->t", h, node.at_risk), 1e-300)
            for node in self.nodes
        ]
        curve = (AnyCause if self.any_cause else Curve)(
            [np.minimum(h, 1)[:, None] for h in hazards]
        )
        errors = self._residual(curve, weights, [None] * len(hazards), normalized=True)
        return self.loadings @ curve.risk[:, 0], errors

    def ipcw_ht(self, weights: Weights) -> tuple[Floats, Floats]:
        """One less the weighted share who are known to be free of the event, as in the book."""
        h = weights.h * self.nuisances.sample.assigned[self.number]
        free = h * (self.nodes[-1].at_risk & ~self.nodes[-1].happened)
        for other in () if self.any_cause else self.nodes[1:]:
            free += running(h * other.happened)
        return self._average(1 - free)

    def aipcw(
        self, curve: Curve, weights: Weights, models: Sequence[Pooled | None]
    ) -> tuple[Floats, Floats]:
        values, deviations = self._average(curve.risk)
        residual = self._residual(curve, weights, models, normalized=False)
        correction = self._mean(self.loadings @ _total(self._terms(curve, self._h(weights))))
        return values + correction, deviations + residual - self.share * correction[:, None]

    def tmle(
        self, curve: Curve, weights: Weights, models: Sequence[Pooled | None]
    ) -> tuple[Floats, Floats]:
        values, deviations = self._average(curve.risk)
        return values, deviations + self._residual(curve, weights, models, self.calibrated)

    def _h(self, weights: Weights) -> Floats:
        return weights.h * (self.nuisances.sample.assigned[self.number] * self.share)

    def _residuals(self, curve: Curve, h: Floats) -> list[Floats]:
        pairs = zip(self.nodes, curve.hazards, strict=True)
        return [h * (node.happened - node.at_risk * hazard) for node, hazard in pairs]

    def _terms(self, curve: Curve, h: Floats) -> list[Product]:
        return curve.products(self._residuals(curve, h))

    def _residual(
        self, curve: Curve, weights: Weights, models: Sequence[Pooled | None], normalized: bool
    ) -> Floats:
        """The weighted residuals and, if calibrated, the error of every parametric model."""
        h, sampling = self._h(weights), self.nuisances.sample.sampling
        shrunk: Floats | float = 1.0
        if normalized:
            # A fitted estimate gives the people at risk the weight of all who would have been.
            mass = h * self.nodes[0].at_risk
            total = np.maximum(self._mean(mass), 1e-300)
            h *= (self._mean(self.share * curve.entering) / total)[:, None]
            pull = sampling.totals(mass * sampling.weights) / (total * sampling.n_rows)[:, None]
            shrunk = 1 - np.minimum(sampling.by_row(pull.T).T, MOST_LEVERAGE_HELD_OUT)
        terms = self._terms(curve, h)
        totals = _total(terms)
        if not self.calibrated:
            return self.loadings @ totals
        errors = self.loadings @ _total([Product(end, by / shrunk) for end, by in terms])
        errors += self._through_weights(terms, totals, weights)
        return errors + self._through_hazards(curve, models, h)

    def _through_weights(
        self, terms: list[Product], totals: Floats, weights: Weights
    ) -> Floats | float:
        fits, sampling = self.nuisances.fits, self.nuisances.sample.sampling
        errors: Floats | float = 0.0
        if weights.truncated.any():
            terms = [Product(end, by * ~weights.truncated) for end, by in terms]
            totals = _total(terms)
        if (fit := fits.get(TREATMENT)) and fit.regression:
            by_g, lines = np.zeros(fit.values.shape), []
            for line in self.loadings @ totals:
                by_g[self.number] = -line / np.maximum(fit.values[self.number], 1e-300)
                lines.append(calibrated_error(0.0, 0.0, None, None, [fit.dependence(by_g)]))
            errors = errors + np.array(lines)
        if (model := pooled_model(fits, DROPOUT)) is not None:
            # A loss at t weighs on every term from t on: the total, less those before.
            lost = fits[DROPOUT].values[self.number, : len(totals)]
            rate = model.family.slope(lost) / np.maximum(1 - lost, 1e-12) * sampling.weights
            before = [Product(end, (by - running(by)) * rate) for end, by in terms]
            errors = errors + self._through(model, [Product(totals, rate), *before])
        return errors

    def _through_hazards(
        self, curve: Curve, models: Sequence[Pooled | None], h: Floats | None
    ) -> Floats | float:
        """A hazard moves the plug-in; given `h`, the residual terms take most of that back."""
        sampling = self.nuisances.sample.sampling
        errors: Floats | float = 0.0
        for place, reach in enumerate(self._reaches(curve, h) if any(models) else ()):
            if (model := models[place]) is not None:
                factor = reach * model.family.slope(curve.hazards[place]) * sampling.weights
                a, b = curve.stakes[place]
                products = [Product(None, a * factor), Product(curve.later, b * factor)]
                errors = errors + self._through(model, products)
        return errors

    def _through(self, model: Pooled, products: Sequence[Product]) -> Floats:
        """The model may have been fitted to later periods, on which no risk depends."""
        loadings = self.loadings
        if more := model.design.periods - loadings.shape[1]:
            pad = partial(np.pad, pad_width=((0, more), (0, 0)))
            products = [Product(end if end is None else pad(end), pad(by)) for end, by in products]
            loadings = pad(loadings.T).T
        return model.influence(loadings, products, self.number)

    def _reaches(self, curve: Curve, h: Floats | None) -> Iterator[Floats]:
        """For each hazard: the modelled chance of being at risk of it, less the weighted one."""
        modelled, carried = curve.entering, self.share
        if h is not None:
            steps = [
                b * residual
                for (_, b), residual in zip(curve.stakes, self._residuals(curve, h), strict=True)
            ]
            step = reduce(np.add, steps)
            carried = self.share + step - running(step)
        for place, node in enumerate(self.nodes):
            yield modelled * carried - (0 if h is None else h * node.at_risk)
            if place + 1 < len(self.nodes):
                modelled = modelled * (1 - curve.hazards[place])
                carried = carried if h is None else carried - steps[place]


def _total(terms: Sequence[Product]) -> Floats:
    return reduce(np.add, (term.total() for term in terms))
