"""`tp.tmle` where regimes change the dose received."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS
from tmlepy.core.data import Data
from tmlepy.core.estimand import Staged
from tmlepy.core.move import Move
from tmlepy.core.nuisance import CENSORING
from tmlepy.core.policy import Moving, RatioWeighting
from tmlepy.core.ratio import RATIO
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.support import Gap
from tmlepy.record import record
from tmlepy.results.imputation import over_sets, stacked
from tmlepy.results.policies import PolicyResults


@record
class Policies(Moving, Staged):
    """The mean under each of the `moves` of some `doses`, in each of the `populations`."""

    estimators = (*DEFAULT_ESTIMATORS, "iptw_ht", "sdr")
    g_roles = (RATIO, CENSORING)

    moves: Sequence[Move]
    doses: Sequence[str]
    populations: Floats

    def followers(self, data: Data) -> list[Flags]:
        return [data.observed & (rows > 0) for rows in self.populations for _ in self.moves]

    def take(self, rows: Ints) -> Policies:
        moves = [move.take(rows) for move in self.moves]
        return replace(self, moves=moves, populations=self.populations[:, rows])

    def _shares(self, data: Data) -> Floats:
        return self.populations / data.sampling.mean(self.populations)[:, None]

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        data, each = analysis.data, self.moved_gaps(analysis)
        return [[gap.times(share) for gap in own] for share in self._shares(data) for own in each]

    def means(self, nuisances: BoundedFits) -> list[MeanOutcome]:
        each = [RatioWeighting(nuisances, line) for line in range(len(self.moves))]
        return [
            MeanOutcome([one.stage(one.line + 1, share)], nuisances.data.sampling, one, share)
            for share in self._shares(nuisances.data)
            for one in each
        ]


class ShiftResults(PolicyResults):
    """Means under changes to a dose, and their contrasts, by each estimator."""

    @property
    @over_sets(stacked)
    def predictions(self) -> pd.DataFrame:
        """Each row's `q` at the dose received and under each regime, with its density `ratio`."""
        nuisances, names = self._nuisances, self._labels.regimes
        lines = {"q": nuisances.q[0]}
        for kind, values in (("q", nuisances.q[1:]), ("ratio", nuisances.fits[RATIO].values)):
            lines |= {f"{kind}[{name}]": line for name, line in zip(names, values, strict=True)}
        if CENSORING in nuisances.fits:
            lines["observed"] = nuisances.fits[CENSORING].values[0]
        return self._alignment.frame(lines)
