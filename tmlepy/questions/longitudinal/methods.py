"""What a methods section says of the models and weights of each period."""

from collections.abc import Iterator

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.catalogue import OF_LIKELIHOOD
from tmlepy.core.nuisance import OUTCOME
from tmlepy.core.ratio import Ratio
from tmlepy.errors import joined, prose
from tmlepy.inputs.columns import label
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import SuperLearner
from tmlepy.questions.longitudinal.designs import Formula, History, PeriodModel, Stepwise
from tmlepy.questions.longitudinal.doses import RatioMechanism
from tmlepy.questions.longitudinal.estimand import Regimes
from tmlepy.questions.longitudinal.likelihood import LawSummary
from tmlepy.questions.longitudinal.mechanism import ASSIGNMENT, DROPOUT, REDUCED
from tmlepy.results.estimator_words import fluctuation
from tmlepy.results.methods_text import Methods
from tmlepy.results.prose import BOOK, regression


class RegimeMethods(Methods):
    noun = "person"
    bounded = "cumulative probability of following a regime without being censored"

    @property
    def _regimes(self) -> Regimes:
        assert isinstance(self.analysis.estimand, Regimes)
        return self.analysis.estimand

    def _data(self) -> Iterator[str]:
        yield from super()._data()
        times, last = self.labels.periods, self._regimes.last
        if times is not None and last + 1 < len(times):
            yield (
                f"The data had {len(times)} periods, and these counts include those after time "
                f"{label(times.tolist()[last])}"
            )

    def citation(self) -> str:
        return BOOK if self.estimator.name in OF_LIKELIHOOD else "van der Laan and Gruber, 2012"

    def targeting(self) -> Iterator[str]:
        how = fluctuation(self.estimator.submodel)
        if self.estimator.name in OF_LIKELIHOOD:
            yield f"Each factor was updated once, from the last back to the first, by {how}"
            return
        yield (
            "Working back from the last period, each regression was fitted to the targeted "
            f"predictions of the next, and was then updated by {how}"
        )

    def response(self, role: str) -> str:
        if role in REDUCED:
            return f"the probability of {REDUCED[role]} given the reduced history"
        if role == OUTCOME and self.estimator.name in OF_LIKELIHOOD:
            return "the distribution of each changing covariate and of the outcome"
        if role == ASSIGNMENT and self.labels.doses:
            return super().response("density ratio")
        names = {ASSIGNMENT: "treatment", DROPOUT: "censoring"}
        return f"the probability of {names[role]}" if role in names else "the expected outcome"

    def fitted(self, role: str) -> str:
        model, labels = self.analysis.models[role], self.labels
        assert isinstance(model, Stepwise) and labels.periods is not None
        periods: dict[str, list[str]] = {}
        panel, treats = self._regimes.panel, role.endswith(ASSIGNMENT)
        settled = {
            period
            for period, number in enumerate(panel.treating)
            if treats and not panel.free(panel.steps[number]).any()
        }
        fitted = labels.periods[: None if model.pooled else self._regimes.last + 1]
        for period, time in enumerate(fitted.tolist()):
            one = model.periods[period]
            if period not in settled and (one.designs or one.known is not None):
                periods.setdefault(self._period(role, one), []).append(str(time))
        where = "in one fit to all periods" if model.pooled else "separately in each period"
        text = "; and ".join(
            f"{how} in period{'s' * (len(own) > 1)} {joined(own)}" for how, own in periods.items()
        )
        if len(periods) == 1 and not settled:
            text = next(iter(periods)) + f", {where}" * (not self.fits[role].known)
        text += ", among those who had followed the regime so far" * self._regimes.stratified
        text += " (or by a constant, where a period had too few data)" * bool(model.size)
        if role == OUTCOME and not self.analysis.data.binary:
            text += ". The outcome was first rescaled to the unit interval"
        if role == OUTCOME and self.estimator.name == "sdr" and not model.size:
            text += ". The regressions of unbounded pseudo-outcomes were linear"
        if isinstance(law := self.fits[role], LawSummary):
            text += f". {prose(law.note)}"
        return text

    def _period(self, role: str, model: PeriodModel) -> str:
        if model.learner is None:
            return "taken as known"
        design = model.designs[0]
        variables = (
            self.variables(design.features) if isinstance(design, Formula) else self._past(design)
        )
        if isinstance(model.learner, SuperLearner):
            return self.learned(model.learner, self.fits[role], variables)
        assert isinstance(model.learner, GLM)
        family = model.learner.family or "binomial"
        if role.endswith(ASSIGNMENT) and max(self._regimes.panel.n_arms) > 2:
            family = "multinomial"
        on = f"on {variables}" if variables else "without covariates"
        return f"modelled by {regression(family)} {on}"

    def _past(self, history: History) -> str:
        panel, changing = self._regimes.panel, "the covariates"
        if history.allowed is not True:
            kept = np.flatnonzero(history.allowed & ~panel.is_arm & (panel.measured >= 0))
            stems = dict.fromkeys(self.english.stem(panel.names[k]) for k in kept)
            changing = joined(self.english.terms(stems))
        past = f"the history of {joined(filter(None, [changing, 'treatment']))}"
        if history.window is not None:
            earlier = {0: "", 1: " and the one before"}.get(
                history.window, f" and the {history.window} before"
            )
            past += f" over the current period{earlier}"
        first = "the first period's covariates" if history.with_first else "any baseline covariates"
        return past if history.window is None and history.allowed is True else f"{first} and {past}"

    def ratios(self) -> list[Ratio]:
        fit = self.fits.get(ASSIGNMENT)
        each = fit.ratios if isinstance(fit, RatioMechanism) else ()
        return [ratio for own in each for ratio in own.values()]

    def floors(self) -> Floats:
        return np.concatenate(
            [one.floors() for one in self._regimes.weights(self.answer.nuisances)]
        )
