"""The results of `tp.survival`: risks over time, their curves, and the checks on censoring."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.intervention import Intervention
from tmlepy.core.nuisance import TREATMENT, Learned
from tmlepy.errors import Note, TmlepyError, check_choice, count, joined, prose
from tmlepy.inference.calibration import effective_size
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inference.reported import Reported
from tmlepy.inference.rubin import Pooled
from tmlepy.inputs.columns import label
from tmlepy.questions.survival.cox import TIES, PartialLikelihood, log_hazard_ratios
from tmlepy.questions.survival.estimand import Risks
from tmlepy.questions.survival.every_time import at_every_time
from tmlepy.questions.survival.hazards import COX_OF_EVENT
from tmlepy.questions.survival.kaplan_meier import KaplanMeier
from tmlepy.questions.survival.periods import FEWEST_AT_RISK, later_origin, thinnest
from tmlepy.questions.survival.retelling import OfHazards
from tmlepy.questions.survival.table import screenful
from tmlepy.questions.survival.weights import uncensored
from tmlepy.results import numbers
from tmlepy.results.compared import ComparedResults
from tmlepy.results.diagnostics import FEWEST_EFFECTIVE_SHARE
from tmlepy.results.estimates import Estimates
from tmlepy.results.findings import Finding
from tmlepy.results.imputation import over_sets, pooled, stacked
from tmlepy.results.over_time import MEAN_TIMES, Curves, OverTime
from tmlepy.results.table import Table


class RiskResults(OverTime):
    """Risks over time by each estimator. `curves` has them at the end of every period."""

    _retelling = OfHazards

    @property
    def _risks(self) -> Risks:
        assert isinstance(self._analysis.estimand, Risks)
        return self._analysis.estimand

    def summary(self, alpha: float = 0.05) -> Table:
        """Every estimator's estimates, with the main one's intervals, on about one screen.

        Times that were asked for are all shown. The table has ``as_text()``, ``as_html()`` and
        ``as_latex()``, and `summary_frame` has what it leaves out.
        """
        subtitle, notes = self._describe()
        order = sorted(self._headings, key=self._main.__eq__)
        headings = [self._headings[label] for label in order]
        figures = self._figures(alpha)
        frame = self._frame_of(figures)
        empty = Table(self._title, headings, [], notes, subtitle, frame, main=headings[-1])
        return screenful(empty, self._labels, figures, order, alpha)

    def _events(self, parameter: Parameter) -> Floats:
        """Where a mean is a chance of survival, it is the survivors who were counted."""
        people, events = super()._events(parameter)
        lived = self._labels.measure == "survival" or parameter.name.startswith("event_free")
        return np.array([people, people - events if lived else events])

    @property
    def _is_crude(self) -> bool:
        return self._risks.is_crude(self._estimator, self._splits[0])

    @property
    def _drawn(self) -> Risks:
        """The curves of the measure that was asked for."""
        risks = replace(self._risks, restricted=False)
        free = self._labels.measure == "event_free"
        return risks.parts[-1] if free else replace(risks, event_free=False)

    def _whole_curves(self) -> Curves:
        if self._estimator.kind.searches:
            raise TmlepyError(
                "The C-TMLE targets only the times asked for. Draw the TMLE's curves."
            )
        whole = replace(self._drawn, periods=range(self._risks.periods[-1] + 1))
        return Curves(self._estimated(whole), whole.horizon.ends, self._labels.measure)

    @property
    def _steps(self) -> tuple[bool, float]:
        horizon = self._risks.horizon
        return self._is_crude or horizon.exact, horizon.lives.origin

    def _lines(self, alpha: float) -> tuple[Floats, Iterable[dict[str, Floats]]]:
        if self._resampled or not self._is_crude:
            return super()._lines(alpha)
        sets, asked = self.sets or [self], self._risks.times
        each = (one._risks.follow_up.lives.event_times(asked[-1]) for one in sets)
        times = reduce(np.union1d, each, asked)

        def line(*curves: Risks) -> dict[str, Floats]:
            pairs = [*zip(sets, curves, strict=True)]

            def estimated(knots: Floats) -> Estimate:
                each = [one._estimated(curve.at(knots)) for one, curve in pairs]
                return Pooled.of_sets(each) if self.sets else each[0]

            crude = [one._kaplan_meier(curve) for one, curve in pairs]
            return at_every_time(crude, times, asked, estimated, self._labels.measure, alpha)

        return times, map(line, *(one._drawn.each_curve() for one in sets), strict=True)

    def _kaplan_meier(self, curve: Risks) -> KaplanMeier:
        data = self._analysis.data
        (piece,) = curve.pieces(0, data)
        return KaplanMeier(curve.counted.lives, piece.followers(data), data.sampling)

    def _at_risk(self, times: Any) -> Any:
        data, lives = self._analysis.data, self._risks.follow_up.lives
        rules = (one.rules[0] for one in self._drawn.each_curve())
        return np.array([lives.at_risk(times, rule.followers(data)) for rule in rules])

    def _period_notes(self) -> Iterator[Note]:
        """Without covariates, only the fit shows which estimators needed the periods."""
        risks, estimators = self._risks, self._analysis.estimators
        if not risks.all_crude:
            return
        crude = [k for k, one in estimators.items() if risks.is_crude(one, self._splits[0])]
        if rest := [self._headings[k] for k in estimators if k not in crude]:
            periods = count(len(risks.follow_up.ends), "period")
            missed, _ = risks.follow_up.passed_over
            omitted = f", omitting {count(missed, 'event')} in the period of entry" * bool(missed)
            yield Note(
                f"For {joined(rest)}, follow-up is cut into {periods}{omitted}.",
                f"For {joined(rest)}, follow-up was divided into {periods}{omitted}.",
            )
        if same := [self._headings[k] for k in crude if estimators[k].name != "unadjusted"]:
            yield Note(
                f"With a period for each event time and no covariates, {joined(same)} "
                f"give{'s' * (len(same) == 1)} the crude curve.",
                f"For {joined(same)}, each event time ended a period, which without covariates "
                f"gives the {self._labels.headings['unadjusted']} estimate.",
            )

    def _first_notes(self) -> Iterable[str]:
        return self._period_notes()

    def _own_methods(self) -> Iterator[str]:
        return map(prose, self._period_notes())

    def _own_findings(self) -> Iterator[Finding]:
        risks, data = self._risks, self._analysis.data
        if (follow_up := risks.follow_up).first is None:
            return
        sizes = [thinnest(follow_up, rows, risks.horizon.ends[-1]) for rows in data.assigned]
        arm, (size, period) = min(enumerate(sizes), key=lambda one: one[1])
        finding = (
            f"With {self._labels.arm(arm)}, the number at risk is as low as {size:,} in the period "
            f"up to {follow_up.ends[period]:.4g}."
        )
        advice = (
            f"One event there moves the whole curve. {later_origin(follow_up.lives, data.assigned)}"
        )
        yield Finding("Late entry", finding, advice * (size < FEWEST_AT_RISK))


class SurvivalResults(RiskResults, ComparedResults):
    """Risks over time under arms or rules, by each estimator."""

    def _within(self, kept: Floats) -> Risks:
        return replace(self._risks, rules=[rule.within(kept) for rule in self._risks.rules])

    @property
    def _differences(self) -> list[int]:
        """Those of the measure that was asked for, which have a ratio beside them."""
        names, labels = self._labels.parameters.names, self._labels
        others = MEAN_TIMES + ("event_free",) * (labels.measure != "event_free")
        return [row for row in labels.effects if not names[row].startswith(others)]

    def _behind(self, mean: int) -> tuple[Intervention, float]:
        """The outcome is whether the event came by then, had nobody been censored."""
        risks, data = self._risks, self._analysis.data
        population, part, rule, time = risks.place(mean)
        curves = (risks.parts[part].initial(self._nuisances, arm) for arm in range(data.n_arms))
        risk = data.own(np.array([curve.risk[risks.periods[time]] for curve in curves]))
        within = risks.rules[rule].within(risks.populations[population])
        return within, float(data.sampling.mean(risk * (1 - risk)))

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
            suffix = self._labels.suffix(arm)
            staying = uncensored(nuisances, arm, len(risks.horizon.ends))
            if TREATMENT in nuisances.fits:
                lines[f"g{suffix}"] = nuisances.fits[TREATMENT].values[arm]
            initial = [self._initial_risks(one, arm) for one in risks.causes]
            for (place, period), (number, cause) in product(
                enumerate(risks.periods), enumerate(self._labels.causes)
            ):
                at = f"{suffix} at {label(risks.times[place])}"
                lines[f"risk{at}{cause}"] = initial[number][place]
                if risks.follow_up.first is None:
                    lines[f"uncensored{at}"] = staying[period]
                if self._is_crude and self._estimator.kind.targets:
                    lines[f"risk_targeted{at}{cause}"] = initial[number][place]
                elif targeted is not None:
                    lines[f"risk_targeted{at}{cause}"] = targeted[number, arm, place]
        return self._alignment.frame(lines)

    def _initial_risks(self, risks: Risks, arm: int) -> Floats:
        data = self._analysis.data
        if not (risks.all_crude and self._is_crude):
            return risks.initial(self._nuisances, arm).risk[list(risks.periods)]
        members = data.assigned[arm] * data.sampling.weights
        curve = KaplanMeier(risks.follow_up.lives, members, data.sampling)
        return np.outer(curve.risk[curve.place(risks.times)], np.ones(len(data.y)))

    @over_sets(pooled)
    def hazard_ratios(self, ties: str | None = None) -> Estimates:
        """Cox's hazard ratios for the treatment, given the covariates, over all of the follow-up.

        `ties` is ``"breslow"`` or, by default where over a tenth of those at risk tie,
        ``"efron"``. Errors are robust, but for ``variance="ic"`` in a simple random sample.
        """
        analysis, arms = self._analysis, self._labels.arms
        if not isinstance(model := analysis.models.get(COX_OF_EVENT), Learned) or arms is None:
            raise TmlepyError(
                "Hazard ratios come from the Cox comparator. Ask about a treatment, and add 'cox' "
                "to estimators."
            )
        if not self._risks.of_arms(analysis.data):
            raise TmlepyError(
                "A hazard ratio compares the arms in everyone, so it takes no by=, population=, "
                "regimes or trimming. Ask about the rows that you mean, without those."
            )
        if ties is not None:
            check_choice("ties", ties, TIES)
        data, sampling = analysis.data, analysis.data.sampling
        likelihood = PartialLikelihood(self._risks.follow_up.lives, sampling.weights, ties)
        simple = sampling.clusters is None and not (sampling.scheme or np.ptp(sampling.weights))
        robust = analysis.variance != "ic" or not simple
        logs = log_hazard_ratios(likelihood, model.features, data, arms.reference, robust)
        names = ["hazard_ratio" + arms.versus(other) for other in arms.others]
        parameters = Parameters([Parameter(name, {}, "log") for name in names])
        columns = {"cox": Reported(parameters, logs, parameters.contrasts)}
        note = f"{likelihood.ties.capitalize()}'s ties; {'robust' if robust else 'model'} errors."
        return Estimates(columns, "cox", self._alignment, self._title, {"cox": "Cox"}, [note])

    def _first_notes(self) -> Iterator[str]:
        yield from super()._first_notes()
        question, analysis = self._labels, self._analysis
        if COX_OF_EVENT not in analysis.roles or question.arms is None:
            return
        if not self._risks.of_arms(analysis.data):
            return
        for (name, _), value, error, low, high, *_ in (
            self.hazard_ratios().summary_frame().itertuples()
        ):
            write = numbers.formatter([value], [error])
            yield (
                f"Cox {name} in everyone over all follow-up, given the covariates: {write(value)} "
                f"(95% CI {write(low)} to {write(high)})."
            )

    def _weight_findings(self) -> list[Finding]:
        nuisances, risks, findings = self._nuisances, self._risks, []
        data, end = nuisances.data, label(risks.horizon.ends[-1])
        followed = risks.nodes[0].at_risk[-1] * data.assigned
        for arm, (rows, (h, *_)) in enumerate(zip(followed, risks.weights(nuisances), strict=True)):
            weights = (h[-1] * data.sampling.weights)[rows]
            effective = effective_size(weights)
            finding = (
                f"With {self._labels.arm(arm)}, the {count(rows.sum(), 'row')} at risk at {end} "
                f"count as {effective:,.0f}, with weights up to {weights.max(initial=0):.1f}."
            )
            if risks.follow_up.first is None:
                least = uncensored(nuisances, arm, len(risks.horizon.ends))[-1].min()
                finding += f" The chance of being followed until then is at least {least:.3g}."
            thin = effective < max(FEWEST_EFFECTIVE_SHARE * rows.sum(), 10)
            findings.append(
                Finding("Censoring", finding, "Ask about an earlier time." * bool(thin))
            )
        others = [*super()._weight_findings()]
        return [*others[:2], *findings, *others[2:]]
