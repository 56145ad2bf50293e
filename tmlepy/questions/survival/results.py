"""The results of `tp.survival`: risks over time, their curves, and the checks on censoring."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.core.data import Data
from tmlepy.core.nuisance import TREATMENT
from tmlepy.errors import TmlepyError, count
from tmlepy.inference.calibration import effective_size
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inference.reported import Reported
from tmlepy.inputs.columns import label
from tmlepy.questions.survival.estimand import Risks
from tmlepy.questions.survival.follow_up import HAZARD, FollowUp
from tmlepy.questions.survival.hazards import COX_OF_EVENT, pooled_model
from tmlepy.questions.survival.pooled import Baselines, Pooled
from tmlepy.questions.survival.targeting import uncensored
from tmlepy.results import numbers
from tmlepy.results.arms import ArmResults
from tmlepy.results.diagnostics import FEWEST_EFFECTIVE_SHARE
from tmlepy.results.estimates import Estimates
from tmlepy.results.findings import Finding
from tmlepy.results.imputation import over_sets, stacked
from tmlepy.results.over_time import Curves, OverTime


class SurvivalResults(OverTime, ArmResults):
    """Risks over time by each estimator. `curves` has them at the end of every period."""

    @property
    def _risks(self) -> Risks:
        assert isinstance(self._analysis.estimand, Risks)
        return self._analysis.estimand

    def _whole_curves(self) -> Curves:
        if self._estimator.kind.searches:
            raise TmlepyError(
                "The C-TMLE targets only the times asked for. Draw the TMLE's curves."
            )
        risks = self._risks
        whole = replace(risks, periods=range(risks.periods[-1] + 1), restricted=False)
        measure = self._labels.measure
        whole = whole.parts[-1] if measure == "event_free" else replace(whole, event_free=False)
        return Curves(self._estimated(whole), whole.horizon.ends, measure, whole.horizon.exact)

    def _at_risk(self, times: Any) -> Any:
        risks = self._risks
        one_curve = replace(risks, event_free=False)
        rows = one_curve.followers(self._analysis.data)[:: len(risks.loadings)]
        return np.array([(risks.follow_up.time[own] >= np.c_[times]).sum(axis=1) for own in rows])

    @property
    @over_sets(stacked)
    def predictions(self) -> pd.DataFrame:
        """Each person's predictions under each arm, on the data's own index.

        ``risk`` is from the initial hazards and ``risk_targeted`` from the TMLE's. ``g`` is the
        treatment model, and ``uncensored`` the chance of still being followed.
        """
        nuisances, risks = self._nuisances, self._risks
        targeted, lines = self._answer.predicted, {}
        for arm in range(nuisances.data.n_arms):
            suffix, initial = self._labels.suffix(arm), risks.initial(nuisances, arm).risk
            staying = uncensored(nuisances, arm, len(initial))
            if TREATMENT in nuisances.fits:
                lines[f"g{suffix}"] = nuisances.fits[TREATMENT].values[arm]
            for place, period in enumerate(risks.periods):
                at = f"{suffix} at {label(risks.follow_up.ends[period])}"
                lines |= {f"risk{at}": initial[period], f"uncensored{at}": staying[period]}
                if targeted is not None:
                    lines[f"risk_targeted{at}"] = targeted[arm, place]
        return self._alignment.frame(lines)

    def hazard_ratios(self) -> Estimates:
        """The Cox comparator's hazard ratios over all periods, with robust standard errors."""
        model, arms = pooled_model(self._splits[0], COX_OF_EVENT), self._labels.arms
        if model is None or arms is None:
            raise TmlepyError(
                "Hazard ratios come from the Cox comparator. Ask about a treatment, and add 'cox' "
                "to estimators."
            )
        analysis = self._analysis
        logs = log_hazard_ratios(model, analysis.data, self._risks.follow_up, arms.reference)
        names = ["hazard_ratio" + arms.versus(other) for other in arms.others]
        parameters = Parameters([Parameter(name, {}, "log") for name in names])
        reported = Reported(parameters, logs, parameters.contrasts)
        return Estimates({"cox": reported}, "cox", self._alignment, self._title, {"cox": "Cox"})

    def _first_notes(self) -> Iterator[str]:
        question, analysis = self._labels, self._analysis
        if COX_OF_EVENT not in analysis.roles or question.arms is None or question.subgroups:
            return
        end = label(self._risks.follow_up.ends[-1])
        for (name, _), value, error, low, high, _ in (
            self.hazard_ratios().summary_frame().itertuples()
        ):
            write = numbers.formatter([value], [error])
            yield (
                f"Cox {name} until {end}, given the covariates: {write(value)} (95% CI "
                f"{write(low)} to {write(high)})."
            )

    def _weight_findings(self) -> list[Finding]:
        nuisances, risks, findings = self._nuisances, self._risks, []
        data, end = nuisances.data, label(risks.horizon.ends[-1])
        followed = risks.nodes[0].at_risk[-1] * data.assigned
        for arm, (rows, (h, _)) in enumerate(zip(followed, risks.weights(nuisances), strict=True)):
            weights = (h[-1] * data.sampling.weights)[rows]
            effective = effective_size(weights)
            finding = (
                f"With {self._labels.arm(arm)}, the chance of being followed until {end} is at "
                f"least {uncensored(nuisances, arm, len(risks.horizon.ends))[-1].min():.3g}. The "
                f"{count(rows.sum(), 'row')} then at risk count as {effective:,.0f}, with weights "
                f"up to {weights.max(initial=0):.1f}."
            )
            thin = effective < max(FEWEST_EFFECTIVE_SHARE * rows.sum(), 10)
            findings.append(
                Finding("Censoring", finding, "Ask about an earlier time." * bool(thin))
            )
        others = [*super()._weight_findings()]
        return [*others[:2], *findings, *others[2:]]


def log_hazard_ratios(model: Pooled, data: Data, follow_up: FollowUp, reference: int) -> Estimate:
    """Each other arm against the reference, with a robust error. An arm needs an event."""
    design, sampling = model.design, data.sampling
    assert isinstance(design, Baselines)
    if design.features.settings.shape[2] > 1:
        raise TmlepyError("A hazard ratio needs a treatment whose effect is the same in all rows.")
    others = np.arange(data.n_arms) != reference
    settings = design.features.settings[..., 0]
    _, slopes = design.split(np.eye(design.shape[1]))
    loadings = (settings[others] - settings[reference]) @ slopes.T[design.features.columns.varying]
    eventful = data.assigned @ follow_up.nodes[HAZARD].happened.any(axis=0)
    loadings[~(eventful[others] & eventful[reference])] = np.nan
    curves = design.by_person(loadings @ model.inverse, model.scores)
    curves *= sampling.weights * sampling.n_rows
    return Estimate.of(loadings @ model.root.coef, curves, sampling)
