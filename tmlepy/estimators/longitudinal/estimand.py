"""The means under some regimes, or a working model for them, as an estimand."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.estimands import Estimand
from tmlepy.estimators.learning import OUTCOME, CrossFitting, Model
from tmlepy.estimators.longitudinal.designs import Stepwise
from tmlepy.estimators.longitudinal.fitting import Fitting
from tmlepy.estimators.longitudinal.mechanism import KINDS, REDUCED
from tmlepy.estimators.longitudinal.panel import Panel, Regime, final
from tmlepy.estimators.longitudinal.projection import Cells, Projection
from tmlepy.estimators.longitudinal.weights import Weights
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits
from tmlepy.estimators.sample import Sample
from tmlepy.inference.calibration import Support
from tmlepy.parallel import ALONE, Resources
from tmlepy.record import record


@record
class Regimes(Estimand):
    """The coefficients of each projection.

    `scale` is the origin and width of the outcome, and `stratified` fits among followers only.
    """

    self_contained = False

    panel: Panel
    regimes: Sequence[Regime]
    projections: Sequence[Projection]
    scale: tuple[float, float]
    stratified: bool = False
    resources: Resources = ALONE

    def take(self, rows: Ints) -> Regimes:
        return replace(
            self,
            panel=self.panel.take(rows),
            regimes=[regime.take(rows) for regime in self.regimes],
            projections=[one.take(rows) for one in self.projections],
            resources=ALONE,
        )

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        fewer = {"unadjusted": (), "gcomp": (OUTCOME,), "iptw": tuple(KINDS)}
        return fewer.get(estimator.name, (OUTCOME, *KINDS, *REDUCED))

    @property
    def last(self) -> int:
        """The last period that anything is asked about."""
        return max(cells.end for one in self.projections for cells in one.cells)

    @property
    def n_regressions(self) -> int:
        """How many a sequential estimator fits, for a progress bar."""
        every = (cells for projection in self.projections for cells in projection.cells)
        return sum(len(cells.regimes) * (cells.end - cells.start + 1) for cells in every)

    @property
    def earliest(self) -> list[int]:
        """The number of each named regime, as begun in the first of its starts."""
        first = self.regimes[0].start
        return [number for number, regime in enumerate(self.regimes) if regime.start == first]

    def span(self, cells: Cells) -> range:
        return self.panel.span(cells.start, cells.end)

    def outcomes(self, cells: Cells) -> Floats:
        """Each person's outcome by the end of some cells, in its own unit."""
        low, width = self.scale
        lines = [self.panel.steps[number].y for number in self.span(cells)]
        return low + width * final(lines, len(self.panel.x))

    def followers(self, sample: Sample) -> list[Flags]:
        return [
            rows
            for projection in self.projections
            for rows in np.any([*map(self._followers, projection.cells)], axis=0)
        ]

    def _followers(self, cells: Cells) -> Flags:
        """For each term, those who followed a regime in which it is not zero."""
        lines = (self.regimes[r].followed(self.panel, self.span(cells)) for r in cells.regimes)
        followed = np.array([final(own, len(self.panel.x)) > 0 for own in lines])
        return ((cells.x * cells.h != 0) & followed).any(axis=1)

    def support(self, sample: Sample, followers: Flags) -> Support:
        if not self.of_outcome:
            return super().support(sample, followers)
        events = np.array([self.outcomes(one.cells[0]) != 0 for one in self.projections])
        return Support(followers.sum(axis=1), (followers & events).sum(axis=1), sample.binary)

    def fitting(self, sample: Sample, plan: CrossFitting, resources: Resources) -> Fitting:
        return Fitting(self.panel, sample, plan, resources, self.regimes if self.stratified else ())

    def learn(
        self, sample: Sample, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        """The outcome's regressions depend on the estimator, so each fits its own."""
        fitting = self.fitting(sample, plan, resources)
        return {
            role: fitting.mechanism((KINDS | REDUCED)[role], model)
            for role, model in models.items()
            if role != OUTCOME and isinstance(model, Stepwise)
        }

    def weights(self, number: int, nuisances: Nuisances) -> Weights:
        regime = self.regimes[number]
        span = self.panel.span(regime.start, self.last)
        return Weights(self.panel, regime, number, span, nuisances)


class WorkingRegimes(Regimes):
    """A working model's coefficients, which are no means of the outcome."""

    of_outcome = False
