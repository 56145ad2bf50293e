"""What a methods section says of hazards and their weights."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.nuisance import Learned
from tmlepy.questions.survival.estimand import Risks
from tmlepy.questions.survival.follow_up import ENTRY
from tmlepy.questions.survival.hazards import COX, Hazard
from tmlepy.questions.survival.models import BASELINE
from tmlepy.results.estimator_words import fluctuation
from tmlepy.results.methods_text import Methods


class HazardMethods(Methods):
    noun = "person"

    @property
    def bounded(self) -> str:  # type: ignore[override]
        staying = "being under observation" if ENTRY in self.fits else "remaining uncensored"
        return f"probability of {'receiving each treatment and ' * bool(self.labels.arms)}{staying}"

    @property
    def _risks(self) -> Risks:
        estimand = self.analysis.estimand
        # A conditional effect has the risks within it.
        return estimand if isinstance(estimand, Risks) else cast(Risks, vars(estimand)["means"])

    def contrasts(self) -> Mapping[str, str]:
        hazards = f"cumulative {'subdistribution ' * self._risks.competing}hazards"
        return {**super().contrasts(), "loglog_ratio": f"ratios of {hazards}"}

    def targeting(self) -> Iterator[str]:
        how = fluctuation(self.estimator.submodel)
        yield f"The initial hazards were updated iteratively by {how}"

    def response(self, role: str) -> str:
        if not isinstance(self.fits[role], Hazard):
            return super().response(role)
        if role in COX:
            return f"the {'competing ' * (role != 'Cox')}hazard in the proportional hazards model"
        name = self.labels.role(role).replace("outcome", "the event")
        return f"the hazard of {name.replace('competing', 'a competing')}"

    def fitted(self, role: str) -> str:
        model, fit = self.analysis.models[role], self.fits[role]
        if not isinstance(fit, Hazard):
            return super().fitted(role)
        assert isinstance(model, Learned)
        if fit.known:
            return "taken as zero, since there were no such events"
        by_arm = role not in COX and self.analysis.data.n_arms > 1
        cells = f"a separate intercept for each {'arm and ' * by_arm}period"
        family = "complementary log-log" if role in COX else "binomial"
        words = self.modelled(model, fit, family, "pooled ")
        if model.size:
            return f"{words}, and then recalibrated with {cells}"
        return (
            f"{words}, with {'an offset for the length of the period' if model.repeated else cells}"
        )

    def terms(self, labels: Sequence[str], design: Sequence[str]) -> list[str]:
        time = "period_end" if "t" in self.labels.words.adjusted else "t"
        english = replace(self.english, columns={*self.english.columns, time})
        each = (re.sub(rf"\b{time}\b", "time", one) for one in english.terms(labels, design))
        return [one.replace(BASELINE, "the period's crude hazard") for one in each]

    def floors(self) -> Floats:
        risks, nuisances = self._risks, self.answer.nuisances
        whole = self.labels.odds and len(self.labels.regimes) <= len(self.labels.odds) + 1
        weights = risks.weights(nuisances.with_whole_g if whole else nuisances)
        return np.concatenate([one.floor.ravel() for one in weights])
