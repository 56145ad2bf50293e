"""Each estimator's risks under one arm, with their influence curves."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from tmlepy.arrays import Floats, running, scaled
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.nuisance import TREATMENT
from tmlepy.core.variance import ErrorTerms, Solved
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.calibration import Repair, error_of_weights, repair
from tmlepy.questions.survival.curve import TINY, Curve, Product, added
from tmlepy.questions.survival.follow_up import DROPOUT, ENTRY, Node
from tmlepy.questions.survival.hazards import pooled_model
from tmlepy.questions.survival.pooled import Pooled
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


def mixture(estimate: Callable[[Arm], Risk], arms: Sequence[Arm], population: Floats) -> Risk:
    """A rule's risks in a population, from those of its pieces, whose sizes are estimates too."""
    sampling, risks, members = arms[0].nuisances.data.sampling, [], []
    for arm in arms:
        if size := sampling.mean(own := arm.share * population):
            risks.append(estimate(replace(arm, tilt=arm.tilt * population / size)))
            members.append(own)
    if len(risks) == 1:
        return risks[0]
    shares = np.array(members) / sampling.mean(added(members))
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
    some arm, what it would be if they had. `nodes` are the data of the event and any competing one,
    and `models` any GLMs behind their hazards. The first of the `curves` has the residuals, and
    the last is the one whose risks are averaged.
    """

    number: int
    nuisances: BoundedFits
    nodes: Sequence[Node]
    loadings: Floats
    tilt: Floats
    curves: Sequence[Curve]
    weights: Weights
    variance: str | None = None
    models: Sequence[Pooled | None] = ()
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

    def gcomp(self) -> Risk:
        values, deviations = self._average(self.curves[-1].risk)
        return Risk(values, deviations + self._through_hazards([0.0] * len(self.nodes)))

    def ipcw(self, any_cause: bool) -> Risk:
        """Kaplan-Meier with weights 1 / (g G)."""
        h = self.weights.h * self.members
        hazards = [
            np.einsum("tn,tn->t", h, node.happened)
            / np.maximum(np.einsum("tn,tn->t", h, node.at_risk), 1e-300)
            for node in self.nodes
        ]
        curve = Curve([np.minimum(one, 1)[:, None] for one in hazards], any_cause)
        _, errors = replace(self, curves=[curve])._residual(normalized=True)
        return Risk(self.loadings @ curve.risk[:, 0], 0.0, errors)

    def ipcw_ht(self, any_cause: bool) -> Risk:
        """One less the weighted share who are known to be free of the event, as in the book."""
        h = self.weights.h * self.nuisances.data.assigned[self.number]
        free, past = h * (self.nodes[-1].at_risk & ~self.nodes[-1].happened), np.zeros(h.shape)
        if len(self.nodes) > 1 and not any_cause:
            past = h * self.nodes[1].happened
        values, deviations = self._average(1 - free - running(past))
        if self._calibrated:
            now = -self.share * free * ~self.weights.truncated
            deviations += self._through_weights([Product(None, -self.share * past)], now)
        return Risk(values, deviations)

    def aipcw(self) -> Risk:
        values, deviations = self._average(self.curves[-1].risk)
        terms, errors = self._residual(normalized=False)
        correction = self.nuisances.data.sampling.mean(self._loaded(terms))
        return Risk(values + correction, deviations - self.share * correction[:, None], errors)

    def tmle(self) -> Risk:
        return Risk(*self._average(self.curves[-1].risk), self._residual(self._calibrated)[1])

    @property
    def _calibrated(self) -> bool:
        return self.variance == "calibrated"

    def _loaded(self, terms: Sequence[Product]) -> Floats:
        return added(term.loaded(self.loadings) for term in terms)

    def _average(self, by_period: Floats) -> tuple[Floats, Floats]:
        risks = self.loadings @ by_period
        values = self.nuisances.data.sampling.mean(self.share * risks)
        return values, self.share * (risks - values[:, None])

    def _normalized(self, h: Sequence[Floats]) -> Iterator[tuple[Floats, Floats]]:
        """Each hazard's weights, with which those at risk stand for all who would have been, and
        the leverage of that fit."""
        sampling, fitted, averaged = self.nuisances.data.sampling, self.curves[0], self.curves[-1]
        entering = self.share * averaged.entering
        for own, seen, hazard in zip(h, fitted.hazards, averaged.hazards, strict=True):
            slope = sampling.weighted(seen * (1 - seen) + TINY)
            mass = own * slope
            total = np.maximum(mass.sum(axis=1, keepdims=True), 1e-300)
            if hazard is not seen:
                slope = sampling.weighted(hazard * (1 - hazard) + TINY)
            wanted = np.einsum("tn,tn->t", entering, slope)[:, None]
            yield own * (wanted / total), sampling.leverage_by_row(sampling.totals(mass) / total)
            entering = entering * (1 - hazard) if len(self.nodes) > 1 else entering

    def _repair(self, leverage: Floats | float, model: Pooled | None) -> Repair:
        if not self._calibrated:
            return Repair(np.ones(1))
        periods = self.loadings.shape[1]
        if model is not None and np.ndim(leverage) and not model.roomy:
            leverage = np.pad(leverage, ((0, len(model.scores) - periods), (0, 0)))
        return repair(leverage, model, one_of_many=periods > 1)

    def _residual(self, normalized: bool) -> tuple[list[Product], ErrorTerms]:
        """The weighted residuals, and their error: if calibrated, with that of every GLM."""
        curve, nodes = self.curves[0], self.nodes
        followers = self.weights.h * (self.nuisances.data.assigned[self.number] * self.tilt)
        h = [followers * node.at_risk for node in nodes]
        leverages: Sequence[Floats | float] = [0.0] * len(h)
        if normalized:
            h, leverages = map(list, zip(*self._normalized(h), strict=True))
        each = zip(h, nodes, curve.hazards, strict=True)
        residuals = [own * (node.happened - hazard) for own, node, hazard in each]
        terms = curve.products(residuals)
        if not self._calibrated:
            return terms, ErrorTerms(self._loaded(terms))
        repairs = map(self._repair, leverages, self.models or [None] * len(h), strict=True)
        repaired = [
            one.until(len(own)).error(residual, own)
            for one, residual, own in zip(repairs, residuals, h, strict=True)
        ]
        errors = self._loaded(curve.products(repaired)) + self._through_weights(terms)
        errors += self._through_hazards(leverages, h, residuals)
        return terms, ErrorTerms(errors, self._on_outcomes(h[0]))

    def _on_outcomes(self, h: Floats) -> Floats:
        """For each risk, a person's weight when their outcome became known; 0 if it never did."""
        ends = np.array([np.flatnonzero(line).max(initial=0) for line in self.loadings])[:, None]
        at_risk = self.nodes[0].at_risk
        last = len(at_risk) - 1 - at_risk[::-1].argmax(axis=0)
        ended = reduce(np.logical_or, (node.happened.any(axis=0) for node in self.nodes))
        weights = np.take_along_axis(h, np.minimum(last, ends), axis=0)
        return weights * (ended | (last >= ends))

    def _through_weights(self, terms: list[Product], now: Floats | None = None) -> Floats | float:
        """Through g and G, for `terms` that add up over periods, and any that count only `now`."""
        fits, sampling = self.nuisances.fits, self.nuisances.data.sampling
        whole = terms
        if (truncated := self.weights.truncated).any():
            terms = [Product(end, by * ~truncated) for end, by in terms]
        totals = added([term.total() for term in terms] + ([] if now is None else [now]))
        errors = self._through_treatment(totals, whole)
        # With late entry the hazards must be right, and then the weights' own error vanishes.
        if ENTRY not in fits and (model := pooled_model(fits, DROPOUT)) is not None:
            # A loss at t weighs on every term from t on: the total, less those before.
            lost = fits[DROPOUT].values[self.number, : len(totals)]
            rate = sampling.weighted(model.family.slope(lost) / np.maximum(1 - lost, 1e-12))
            before = [Product(end, (by - running(by)) * rate) for end, by in terms]
            scores = scaled(model.scores, self._repair(0.0, model).factor)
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
        leverages: Sequence[Floats | float],
        h: Sequence[Floats] = (),
        residuals: Sequence[Floats] = (),
    ) -> Floats | float:
        """A hazard moves the plug-in; any `residuals`, weighted by `h`, take most of that back."""
        sampling, curve = self.nuisances.data.sampling, self.curves[0]
        errors: Floats | float = 0.0
        for place, reach in enumerate(self._reaches(h, residuals) if any(self.models) else ()):
            if (model := self.models[place]) is not None:
                factor = sampling.weighted(reach * model.family.slope(curve.hazards[place]))
                products = [Product(end, by * factor) for end, by in curve.stakes[place]]
                scores = model.scores
                if not model.roomy:
                    scores = self._repair(leverages[place], model).error(
                        scores, model.at_risk * 1.0
                    )
                errors += model.influence(self.loadings, products, self.number, scores)
        return errors

    def _reaches(self, h: Sequence[Floats], residuals: Sequence[Floats]) -> Iterator[Floats]:
        """For each hazard: the modelled chance of being at risk of it, less the weighted one."""
        curve, carried = self.curves[0], self.share
        steps = [own[-1].by_period * one for own, one in zip(curve.stakes, residuals, strict=False)]
        if steps:
            step = added(steps)
            carried = carried + step - running(step)
        modelled = curve.entering
        for place, hazard in enumerate(curve.hazards):
            yield modelled * carried - h[place] if h else modelled * carried
            if place + 1 < len(self.nodes):
                modelled = modelled * (1 - hazard)
                carried = carried - steps[place] if steps else carried
