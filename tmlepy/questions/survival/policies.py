"""Risks over time under a change to the dose received at the start.

The residuals are those at the doses received, weighted by the density ratio. The risks that are
averaged are those at the policy's doses.
"""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS
from tmlepy.core.data import Data
from tmlepy.core.move import Move
from tmlepy.core.nuisance import TREATMENT, NuisanceFit
from tmlepy.core.policy import Moving
from tmlepy.core.ratio import RATIO, Ratios
from tmlepy.core.support import Gap
from tmlepy.core.truncation import SMALLEST_PROBABILITY
from tmlepy.inference.calibration import error_of_weights
from tmlepy.inputs.columns import label
from tmlepy.questions.survival.curve import Product
from tmlepy.questions.survival.estimand import Risks
from tmlepy.questions.survival.follow_up import DROPOUT, ENTRY
from tmlepy.questions.survival.pieces import Piece
from tmlepy.questions.survival.results import RiskResults
from tmlepy.questions.survival.risks import Arm
from tmlepy.questions.survival.weights import Weights
from tmlepy.record import record
from tmlepy.results.imputation import over_sets, stacked
from tmlepy.results.policies import PolicyResults


@record
class MovedArm(Arm):
    """The hazards have the policy's doses on the line of this `setting`."""

    setting: int = field(kw_only=True)

    def _through_treatment(self, totals: Floats, whole: Sequence[Product]) -> Floats | float:
        ratios = self.nuisances.fits[RATIO]
        ratio = ratios.each[self.setting - 1] if isinstance(ratios, Ratios) else None
        dependences = ratio.dependences(self.loadings @ totals) if ratio else ()
        return error_of_weights(dependences, len(self.tilt), one_of_many=len(totals) > 1)

    def _through_hazards(
        self,
        leverages: Sequence[Floats | float],
        h: Sequence[Floats] = (),
        residuals: Sequence[Floats] = (),
    ) -> Floats | float:
        given = replace(self, number=self.setting, curves=self.curves[-1:])
        errors, received = Arm._through_hazards(given, leverages), replace(self, tilt=0 * self.tilt)
        return errors + Arm._through_hazards(received, leverages, h, residuals) if h else errors


@record
class PolicyRisks(Moving, Risks):
    """Each of its rules stands for one of the `moves` of some `doses`."""

    estimators = (*DEFAULT_ESTIMATORS, "iptw_ht")
    fluctuations = ("weighted",)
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

    def pieces(self, rule: int, data: Data) -> list[Piece]:
        return [one._replace(setting=rule + 1) for one in Risks.pieces(self, rule, data)]

    def arm_class(self, piece: Piece) -> Callable[..., Arm]:
        return partial(MovedArm, setting=piece.lines[-1])

    def weights(self, nuisances: BoundedFits) -> list[Weights]:
        """Each policy's."""
        rules = range(len(self.moves) if RATIO in nuisances.fits else 0)
        return [self.weights_of(nuisances, *self.pieces(one, nuisances.data)) for one in rules]

    def weights_of(self, nuisances: BoundedFits, piece: Piece) -> Weights:
        """The ratio takes the place of 1 / g."""
        ratio = nuisances.fits[RATIO].values[[piece.lines[-1] - 1]]
        g = NuisanceFit(1 / np.maximum(ratio, SMALLEST_PROBABILITY))
        return Risks.weights_of(
            self, replace(nuisances, fits={**nuisances.fits, TREATMENT: g}), piece
        )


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
