"""The results of `tp.survival`: risks over time, their curves, and the checks on censoring."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags
from tmlepy.errors import TmlepyError, count
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.learning import TREATMENT
from tmlepy.estimators.survival.analysis import SurvivalAnalysis
from tmlepy.estimators.survival.follow_up import HAZARD
from tmlepy.estimators.survival.hazards import COX
from tmlepy.estimators.survival.pooled import Baselines
from tmlepy.estimators.survival.weights import inverse_weights, uncensored
from tmlepy.inference.calibration import effective_size
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inference.reported import Reported
from tmlepy.inputs.columns import label
from tmlepy.results import numbers
from tmlepy.results.diagnostics import FEWEST_EFFECTIVE_SHARE, Diagnostics, Finding
from tmlepy.results.estimates import Estimates
from tmlepy.results.over_time import OverTime


class SurvivalResults(OverTime):
    """Risks over time by each estimator. `curves` has them at the end of every period."""

    _analysis: SurvivalAnalysis

    def _whole_curves(self) -> tuple[Estimate, Any, bool]:
        analysis = self._analysis
        risks, only = analysis.estimand, {self._main: analysis.estimators[self._main]}
        whole = replace(risks, periods=range(risks.periods[-1] + 1), restricted=False)
        if only[self._main].name == "ctmle":
            raise TmlepyError(
                "The C-TMLE targets only the times asked for. Draw the TMLE's curves."
            )
        analysis = replace(analysis, estimand=whole, estimators=only)
        return (
            analysis.estimate(self._splits)[self._main].means,
            whole.horizon.ends,
            risks.complement,
        )

    @property
    def _stepped(self) -> bool:
        return self._analysis.estimand.horizon.exact

    def _curve_labels(self) -> list[str]:
        size = len(self._analysis.estimand.loadings)
        return [name.rpartition(" by time ")[0] for name in self._question.labels[::size]]

    def _at_risk(self, times: Any) -> Any:
        risks = self._analysis.estimand
        rows = risks.followers(self._analysis.sample)[:: len(risks.loadings)]
        return np.array([(risks.follow_up.time[own] >= np.c_[times]).sum(axis=1) for own in rows])

    @cached_property
    def _truncated(self) -> Flags:
        analysis = replace(self._analysis, estimators={"": Estimator("iptw_ht")}, variance="ic")
        return np.asarray(analysis._risks(analysis.estimators[""], self._nuisances).truncated)

    @property
    def predictions(self) -> pd.DataFrame:
        """Each person's predictions under each arm, on the data's own index.

        ``risk`` is from the initial hazards and ``risk_targeted`` from the TMLE's. ``g`` is the
        treatment model, and ``uncensored`` the chance of still being followed.
        """
        nuisances, risks = self._nuisances, self._analysis.estimand
        targeted, lines = self._answers[self._main].targeted, {}
        for arm in range(nuisances.sample.n_arms):
            suffix, initial = self._question.suffix(arm), risks.initial(nuisances, arm).risk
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
        model = getattr(self._splits[0].get(next(iter(COX))), "pooled", None)
        if model is None:
            raise TmlepyError(
                "Hazard ratios come from the Cox comparator. Add 'cox' to estimators."
            )
        design, sampling, arms = model.design, self._analysis.sample.sampling, self._question.arms
        assert isinstance(design, Baselines)
        if arms is None or design.features.settings.shape[2] > 1:
            raise TmlepyError(
                "A hazard ratio needs a treatment whose effect is the same in all rows."
            )
        slopes = design.split(np.eye(design.shape[1]))[1][:, design.features.columns.varying]
        settings = design.features.settings[..., 0]
        loadings = (settings[arms.others] - settings[arms.reference]) @ slopes.T
        curves = (
            design.by_person(loadings @ model.inverse, model.scores)
            * sampling.weights
            * sampling.n_rows
        )
        events = self._analysis.sample.assigned @ self._analysis.estimand.follow_up.nodes[
            HAZARD
        ].happened.any(axis=0)
        curves[~(events[arms.others] & events[arms.reference])] = np.nan
        names = ["hazard_ratio" + arms.versus(other) for other in arms.others]
        parameters = Parameters([Parameter(name, {}, "log") for name in names])
        reported = Reported(
            parameters,
            Estimate.of(
                np.where(
                    events[arms.others] * events[arms.reference], loadings @ model.root.coef, np.nan
                ),
                curves,
                sampling,
            ),
            parameters.contrasts,
        )
        return Estimates({"cox": reported}, "cox", self._alignment, self._title, {"cox": "Cox"})

    def _describe(self) -> tuple[str, Sequence[str]]:
        size, notes = super()._describe()
        return size, [*self._cox_note(), *notes]

    def _cox_note(self) -> Iterator[str]:
        question = self._question
        if next(iter(COX)) in self._analysis.roles and question.arms and not question.subgroups:
            for name, (value, error, low, high, _) in (
                self.hazard_ratios().summary_frame().droplevel(1).iterrows()
            ):
                write = numbers.formatter([value], [error])
                yield (
                    f"Cox {name} until {label(self._analysis.estimand.follow_up.ends[-1])}, given "
                    f"the covariates: {write(value)} (95% CI {write(low)} to {write(high)})."
                )

    def diagnostics(self) -> Diagnostics:
        """A plain-language report on overlap, censoring, weights, influence and the fits."""
        nuisances, risks, findings = self._nuisances, self._analysis.estimand, []
        sample, end = nuisances.sample, label(risks.horizon.ends[-1])
        followed = risks.nodes[0].at_risk[-1] * sample.assigned
        for arm, rows in enumerate(followed):
            weights = (
                inverse_weights(nuisances, risks.horizon, arm).h[-1] * sample.sampling.weights
            )[rows]
            effective = effective_size(weights)
            finding = (
                f"With {self._question.arm(arm)}, the chance of being followed until {end} is at "
                f"least {uncensored(nuisances, arm, len(risks.horizon.ends))[-1].min():.3g}. The "
                f"{count(rows.sum(), 'row')} then at risk count as {effective:,.0f}, with weights "
                f"up to {weights.max(initial=0):.1f}."
            )
            thin = effective < max(FEWEST_EFFECTIVE_SHARE * rows.sum(), 10)
            findings.append(
                Finding("Censoring", finding, "Ask about an earlier time." * bool(thin))
            )
        others = super().diagnostics().findings
        return Diagnostics([*others[:2], *findings, *others[2:]])
