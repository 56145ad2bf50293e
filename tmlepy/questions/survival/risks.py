"""Each estimator's risks under one arm, with their influence curves."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from tmlepy.arrays import Floats, running
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.nuisance import TREATMENT
from tmlepy.core.variance import ErrorTerms, Solved
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.calibration import Repair, error_of_weights, repair
from tmlepy.questions.survival.curve import TINY, AnyCause, Curve
from tmlepy.questions.survival.follow_up import DROPOUT, ENTRY, Node
from tmlepy.questions.survival.hazards import pooled_model
from tmlepy.questions.survival.pooled import Pooled, Product
from tmlepy.questions.survival.weights import Weights
from tmlepy.record import record

NO_ERROR = ErrorTerms(np.zeros(1))


class Risk(NamedTuple):
    """Some risks, with the two parts of their influence curves."""

    values: Floats
    plug_in: Floats | float
    terms: ErrorTerms = NO_ERROR

    def solved(self, sampling: Sampling) -> Solved:
        return Solved.of(self.values, self.plug_in, self.terms, sampling)


def mixture(risks: Sequence[Risk], members: Sequence[Floats], sampling: Sampling) -> Risk:
    """The risks in a population that is made of some parts, whose sizes are estimates too."""
    if len(risks) == 1:
        return risks[0]
    shares = np.array(members) / sampling.mean(sum(members))  # type: ignore[arg-type]
    sizes = sampling.mean(shares)

    def mixed(parts: Iterable[Any]) -> Any:
        return sum(size * part for size, part in zip(sizes, parts, strict=True))

    each, plug_ins, terms = zip(*risks, strict=True)
    values, (errors, weights) = mixed(each), zip(*terms, strict=True)
    between = (np.transpose(each) - values[:, None]) @ shares
    both = ErrorTerms(mixed(errors), None if weights[0] is None else mixed(weights))
    return Risk(values, mixed(plug_ins) + between, both)


@record
class Arm:
    """One arm's risks in one population. `loadings` turn the periods' risks into those reported.

    `tilt` is each person's weight in that population or, if that is `among` those who received
    some arm, what it would be if they had. `nodes` are the data of the event and any competing one.
    """

    number: int
    nuisances: BoundedFits
    nodes: Sequence[Node]
    loadings: Floats
    tilt: Floats
    variance: str | None
    any_cause: bool = False
    among: int | None = None

    @cached_property
    def share(self) -> Floats:
        """Each person's weight in the population."""
        assigned = self.nuisances.data.assigned
        return self.tilt if self.among is None else self.tilt * assigned[self.among]

    @cached_property
    def members(self) -> Floats:
        """The weights of those in the population who received this arm."""
        data = self.nuisances.data
        return data.assigned[self.number] * self.tilt * data.sampling.weights

    def _mean(self, values: Floats) -> Floats:
        return self.nuisances.data.sampling.mean(values)

    def _loaded(self, terms: Sequence[Product]) -> Floats:
        return reduce(np.add, (term.loaded(self.loadings) for term in terms))

    def _averaged(self, curve: Curve) -> Curve:
        """The curve whose risks are averaged, given the one that has the residuals."""
        return curve

    def _average(self, by_period: Floats) -> tuple[Floats, Floats]:
        risks = self.loadings @ by_period
        values = self._mean(self.share * risks)
        return values, self.share * (risks - values[:, None])

    def gcomp(self, curve: Curve, models: Sequence[Pooled | None]) -> Risk:
        values, deviations = self._average(self._averaged(curve).risk)
        repairs = [self._repair(0.0, model) for model in models]
        return Risk(values, deviations + self._through_hazards(curve, models, repairs, None))

    def ipcw(self, weights: Weights) -> Risk:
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
        return Risk(self.loadings @ curve.risk[:, 0], 0.0, errors)

    def ipcw_ht(self, weights: Weights) -> Risk:
        """One less the weighted share who are known to be free of the event, as in the book."""
        h = weights.h * self.nuisances.data.assigned[self.number]
        free, past = h * (self.nodes[-1].at_risk & ~self.nodes[-1].happened), np.zeros(h.shape)
        if len(self.nodes) > 1 and not self.any_cause:
            past = h * self.nodes[1].happened
        values, deviations = self._average(1 - free - running(past))
        if self._calibrated:
            terms, now = (
                [Product(None, -self.share * past)],
                -self.share * free * ~weights.truncated,
            )
            deviations += self._through_weights(terms, weights, now)
        return Risk(values, deviations)

    def aipcw(self, curve: Curve, weights: Weights, models: Sequence[Pooled | None]) -> Risk:
        values, deviations = self._average(self._averaged(curve).risk)
        residuals = self._residuals(curve, [self._h(weights)] * len(self.nodes))
        correction = self._mean(self._loaded(curve.products(residuals)))
        errors = self._residual(curve, weights, models, normalized=False)
        return Risk(values + correction, deviations - self.share * correction[:, None], errors)

    def tmle(self, curve: Curve, weights: Weights, models: Sequence[Pooled | None]) -> Risk:
        errors = self._residual(curve, weights, models, self._calibrated)
        return Risk(*self._average(self._averaged(curve).risk), errors)

    @property
    def _calibrated(self) -> bool:
        return self.variance == "calibrated"

    def _h(self, weights: Weights) -> Floats:
        return weights.h * (self.nuisances.data.assigned[self.number] * self.tilt)

    def _residuals(self, curve: Curve, h: Sequence[Floats]) -> list[Floats]:
        each = zip(h, self.nodes, curve.hazards, strict=True)
        return [own * (node.happened - node.at_risk * hazard) for own, node, hazard in each]

    def _normalized(self, curve: Curve, h: Floats) -> Iterator[tuple[Floats, Floats]]:
        """Each hazard's weights, with which those at risk stand for all who would have been, and
        the leverage of that fit."""
        sampling, averaged = self.nuisances.data.sampling, self._averaged(curve)
        entering = self.share * averaged.entering
        for node, seen, hazard in zip(self.nodes, curve.hazards, averaged.hazards, strict=True):
            slope = (seen * (1 - seen) + TINY) * sampling.weights
            mass = h * node.at_risk * slope
            total = np.maximum(mass.sum(axis=1, keepdims=True), 1e-300)
            if hazard is not seen:
                slope = (hazard * (1 - hazard) + TINY) * sampling.weights
            wanted = np.einsum("tn,tn->t", entering, slope)[:, None]
            yield h * (wanted / total), sampling.leverage_by_row(sampling.totals(mass) / total)
            entering = entering * (1 - hazard) if len(self.nodes) > 1 else entering

    def _repair(self, leverage: Floats | float, model: Pooled | None) -> Repair:
        if not self._calibrated:
            return Repair(np.ones(1))
        periods = self.loadings.shape[1]
        if model is not None and np.ndim(leverage) and not model.roomy:
            leverage = np.pad(leverage, ((0, len(model.scores) - periods), (0, 0)))
        return repair(leverage, model, one_of_many=periods > 1)

    def _residual(
        self, curve: Curve, weights: Weights, models: Sequence[Pooled | None], normalized: bool
    ) -> ErrorTerms:
        """The weighted residuals and, if calibrated, the error of every parametric model."""
        h = [self._h(weights)] * len(self.nodes)
        leverages: Sequence[Floats | float] = [0.0] * len(h)
        if normalized:
            h, leverages = map(list, zip(*self._normalized(curve, h[0]), strict=True))
        residuals = self._residuals(curve, h)
        terms = curve.products(residuals)
        if not self._calibrated:
            return ErrorTerms(self._loaded(terms))
        repairs = [*map(self._repair, leverages, models, strict=True)]
        repaired = [
            one.until(len(own)).error(residual, own * node.at_risk)
            for one, residual, own, node in zip(repairs, residuals, h, self.nodes, strict=True)
        ]
        errors = self._loaded(curve.products(repaired))
        errors += self._through_weights(terms, weights)
        errors += self._through_hazards(curve, models, repairs, h)
        return ErrorTerms(errors, self._on_outcomes(h[0]))

    def _on_outcomes(self, h: Floats) -> Floats:
        """For each risk, a person's weight when their outcome became known; 0 if it never did."""
        ends = np.array([np.flatnonzero(line).max(initial=0) for line in self.loadings])[:, None]
        at_risk = self.nodes[0].at_risk
        last = len(at_risk) - 1 - at_risk[::-1].argmax(axis=0)
        ended = reduce(np.logical_or, (node.happened.any(axis=0) for node in self.nodes))
        weights = np.take_along_axis(h * at_risk, np.minimum(last, ends), axis=0)
        return weights * (ended | (last >= ends))

    def _through_weights(
        self, terms: list[Product], weights: Weights, now: Floats | None = None
    ) -> Floats | float:
        """Through g and G, for `terms` that add up over periods, and any that count only `now`."""
        fits, sampling = self.nuisances.fits, self.nuisances.data.sampling
        whole = terms
        if weights.truncated.any():
            terms = [Product(end, by * ~weights.truncated) for end, by in terms]
        totals = _total(terms) if now is None else _total(terms) + now
        errors = self._through_treatment(totals, whole)
        # With late entry the hazards must be right, and then the weights' own error vanishes.
        if ENTRY not in fits and (model := pooled_model(fits, DROPOUT)) is not None:
            # A loss at t weighs on every term from t on: the total, less those before.
            lost = fits[DROPOUT].values[self.number, : len(totals)]
            rate = model.family.slope(lost) / np.maximum(1 - lost, 1e-12) * sampling.weights
            before = [Product(end, (by - running(by)) * rate) for end, by in terms]
            scores = model.scores * self._repair(0.0, model).factor
            errors += model.influence(
                self.loadings, [Product(totals, rate), *before], self.number, scores
            )
        return errors

    def _through_treatment(self, totals: Floats, whole: Sequence[Product]) -> Floats | float:
        """From the `totals` of the terms that were not truncated, and the `whole` terms."""
        fit = self.nuisances.fits.get(TREATMENT)
        if not (fit and fit.glm) or self.among == self.number:
            return 0.0
        own, by_log = slice(self.number, self.number + 1), -(self.loadings @ totals)[:, None]
        if self.among is not None:
            lines = [by_log, self._loaded(whole)[:, None]]
            own, by_log = slice(0, 2), np.hstack(lines if self.among else lines[::-1])
        by_g = by_log / np.maximum(fit.values[own], 1e-300)
        return error_of_weights(
            [fit.dependence(by_g, own)], len(self.tilt), one_of_many=len(totals) > 1
        )

    def _through_hazards(
        self,
        curve: Curve,
        models: Sequence[Pooled | None],
        repairs: Sequence[Repair],
        h: Sequence[Floats] | None,
    ) -> Floats | float:
        """A hazard moves the plug-in; given `h`, the residual terms take most of that back."""
        sampling = self.nuisances.data.sampling
        errors: Floats | float = 0.0
        for place, reach in enumerate(self._reaches(curve, h) if any(models) else ()):
            if (model := models[place]) is not None:
                factor = reach * model.family.slope(curve.hazards[place]) * sampling.weights
                a, b = curve.clever_covariates[place]
                products = [Product(None, a * factor), Product(curve.later, b * factor)]
                scores = (
                    model.scores
                    if model.roomy
                    else repairs[place].error(model.scores, model.at_risk * 1.0)
                )
                errors += model.influence(self.loadings, products, self.number, scores)
        return errors

    def _reaches(self, curve: Curve, h: Sequence[Floats] | None) -> Iterator[Floats]:
        """For each hazard: the modelled chance of being at risk of it, less the weighted one."""
        modelled, carried = curve.entering, self.share
        if h is not None:
            steps = [
                b * residual
                for (_, b), residual in zip(
                    curve.clever_covariates, self._residuals(curve, h), strict=True
                )
            ]
            step = reduce(np.add, steps)
            carried = self.share + step - running(step)
        for place, node in enumerate(self.nodes):
            yield modelled * carried - (0 if h is None else h[place] * node.at_risk)
            if place + 1 < len(self.nodes):
                modelled = modelled * (1 - curve.hazards[place])
                carried = carried if h is None else carried - steps[place]


def _total(terms: Sequence[Product]) -> Floats:
    return reduce(np.add, (term.total() for term in terms))
