"""Risks over time under a change to the dose received at the start.

The residuals are those at the doses received, weighted by the density ratio. The risks that are
averaged are those at the policy's doses.
"""

from collections.abc import Sequence
from dataclasses import field, replace
from functools import partial
from itertools import chain, product

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS, Estimator
from tmlepy.core.move import Move
from tmlepy.core.nuisance import TREATMENT, NuisanceFit
from tmlepy.core.policy import Moving
from tmlepy.core.ratio import RATIO, Ratio, Ratios
from tmlepy.core.support import Gap
from tmlepy.core.truncation import SMALLEST_PROBABILITY
from tmlepy.core.variance import Solved
from tmlepy.inference.calibration import Repair, error_of_weights
from tmlepy.inputs.columns import label
from tmlepy.questions.survival.curve import Curve
from tmlepy.questions.survival.estimand import Risks
from tmlepy.questions.survival.follow_up import DROPOUT, ENTRY
from tmlepy.questions.survival.pooled import Pooled, Product
from tmlepy.questions.survival.results import RiskResults
from tmlepy.questions.survival.risks import Arm
from tmlepy.questions.survival.weights import Weights, inverse_weights
from tmlepy.record import record
from tmlepy.results.imputation import over_sets, stacked
from tmlepy.results.policies import PolicyResults


@record
class MovedArm(Arm):
    """The hazards have the policy's doses on this `line`, where they give the `moved` curve."""

    line: int = field(kw_only=True)
    moved: Curve | None = field(kw_only=True)
    ratio: Ratio | None = field(kw_only=True)

    def _averaged(self, curve: Curve) -> Curve:
        return self.moved or curve

    def _through_treatment(self, totals: Floats, whole: Sequence[Product]) -> Floats | float:
        dependences = self.ratio.dependences(self.loadings @ totals) if self.ratio else ()
        return error_of_weights(dependences, len(self.tilt), one_of_many=len(totals) > 1)

    def _through_hazards(
        self,
        curve: Curve,
        models: Sequence[Pooled | None],
        repairs: Sequence[Repair],
        h: Sequence[Floats] | None,
    ) -> Floats | float:
        given, received = replace(self, number=self.line), replace(self, tilt=0 * self.tilt)
        errors = Arm._through_hazards(given, self._averaged(curve), models, repairs, None)
        return (
            errors
            if h is None
            else errors + Arm._through_hazards(received, curve, models, repairs, h)
        )


@record
class PolicyRisks(Moving, Risks):
    """Each of its rules stands for one of the `moves` of some `doses`."""

    estimators = (*DEFAULT_ESTIMATORS, "iptw_ht")
    g_roles = (RATIO, DROPOUT, ENTRY)

    moves: Sequence[Move] = ()
    doses: Sequence[str] = ()

    def take(self, rows: Ints) -> PolicyRisks:
        return replace(Risks.take(self, rows), moves=[move.take(rows) for move in self.moves])

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        sampling, each = analysis.data.sampling, self.moved_gaps(analysis)
        moved = (
            [gap.times(rows / sampling.mean(rows)) for gap in own]
            for rows, _, own, _ in product(self.populations, self.parts, each, self.loadings)
        )
        return [*map(list.__add__, Risks.gaps(self, analysis), moved, strict=True)]

    def weights(self, nuisances: BoundedFits) -> list[Weights]:
        """Each policy's, in which the ratio takes the place of 1 / g."""
        if (fit := nuisances.fits.get(RATIO)) is None:
            return []
        chances = (NuisanceFit(1 / np.maximum([one], SMALLEST_PROBABILITY)) for one in fit.values)
        each = (replace(nuisances, fits={**nuisances.fits, TREATMENT: g}) for g in chances)
        return [inverse_weights(one, self.horizon, 0, None) for one in each]

    def truncated(self, nuisances: BoundedFits) -> Flags:
        return self._cut(self.weights(nuisances))

    def _cut(self, weights: Sequence[Weights]) -> Flags:
        return np.any([one.truncated & self.nodes[0].at_risk for one in weights], axis=(0, 1))

    def _estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        weights = self.weights(nuisances)
        return [
            self._of_policies(one, nuisances, weights, analysis.variance_of(one))
            for one in estimators
        ]

    def _of_policies(
        self,
        estimator: Estimator,
        nuisances: BoundedFits,
        weights: Sequence[Weights],
        variance: str | None,
    ) -> Solved:
        sampling, ratios = nuisances.data.sampling, nuisances.fits.get(RATIO)
        lines, converged = [list[Solved]() for _ in self.populations], True
        for part, number in product(self.parts, range(len(self.moves))):
            line, own = number + 1, partial(weights.__getitem__, number)
            targeted = moved = None
            if estimator.kind.targets:
                (targeted, moved), done = part.target(
                    estimator, nuisances, [0, line], sampling.weights, own()
                )
                converged &= done
            elif estimator.kind.uses_q:
                moved = part.initial(nuisances, line)
            ratio = ratios.each[number] if isinstance(ratios, Ratios) else None
            for found, rows in zip(lines, self.populations, strict=True):
                basics = nuisances, part.nodes, part.loadings, rows / sampling.mean(rows), variance
                arm = MovedArm(0, *basics, part.any_cause, line=line, moved=moved, ratio=ratio)
                found.append(part.reported(part.of_arm(estimator, arm, own, targeted), sampling))
        solved = replace(
            Solved.join([*chain(*lines)]), converged=converged, sequential=self.periods[-1] > 0
        )
        if variance is None:
            return replace(solved, curves=None)
        return replace(solved, truncated=self._cut(weights) if weights else None)


class PolicyRiskResults(PolicyResults, RiskResults):
    """Risks over time under changes to a dose. `curves` has them at the end of every period."""

    @property
    @over_sets(stacked)
    def predictions(self) -> pd.DataFrame:
        """Each person's density `ratio` and initial `risk` under each regime."""
        nuisances, risks, lines = self._nuisances, self._risks, {}
        for number, name in enumerate(self._labels.regimes):
            lines[f"ratio[{name}]"] = nuisances.fits[RATIO].values[number]
            for part, cause in zip(risks.causes, self._labels.causes, strict=True):
                risk, ends = part.initial(nuisances, number + 1).risk, risks.follow_up.ends
                lines |= {
                    f"risk[{name}] at {label(ends[t])}{cause}": risk[t] for t in risks.periods
                }
        return self._alignment.frame(lines)
