"""Who has no followers like them under a regime: by their baseline, or by a later period."""

from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, padded
from tmlepy.core.support import Following, Gap, Support
from tmlepy.designs.sampling import Sampling
from tmlepy.questions.longitudinal.designs import History
from tmlepy.questions.longitudinal.doses import DoseRegime
from tmlepy.questions.longitudinal.panel import Regime, Step
from tmlepy.record import record


@record
class RegimeSupport:
    """A regime's gaps, from its start up to any period until the `last`."""

    regime: Regime
    last: int
    sampling: Sampling

    def until(self, end: int) -> list[Gap]:
        rows, steps = self.sampling.n_rows, len(self.regime.panel.span(self.regime.start, end))
        lines = self._followed[:steps]
        stayed, present = np.zeros((2, len(lines[0])), dtype=np.intp)
        for line in lines:
            stayed[: len(line)] += line
            present[: len(line)] += 1
        gaps = self._at_start.gaps(Following(stayed, steps, stayed == present))
        gaps = [gap._replace(mass=padded(gap.mass, rows)) for gap in gaps]
        counted = sum(gap.mass for gap in gaps if gap.sharp)
        later = [gap.times(counted == 0) for gap in self._later if (gap.period or 0) <= end]
        return gaps + later + [gap for gap in self._moved if (gap.period or 0) <= end]

    @cached_property
    def _moved(self) -> list[Gap]:
        regime = self.regime
        return [*regime.gaps(self.last, self.sampling)] if isinstance(regime, DoseRegime) else []

    @cached_property
    def _span(self) -> range:
        return self.regime.panel.span(self.regime.start, self.last)

    @cached_property
    def _steps(self) -> list[Step]:
        return [self.regime.panel.steps[number] for number in self._span]

    @cached_property
    def _followed(self) -> list[Flags]:
        return [self.regime.followed[number] > 0 for number in self._span]

    def _support(self, step: Step) -> Support:
        return Support(History(0).observed(self.regime.panel, step, with_arm=False), self.sampling)

    @cached_property
    def _at_start(self) -> Support:
        return self._support(self._steps[0])

    @cached_property
    def _later(self) -> list[Gap]:
        """Holes among those who have followed so far, who stand for all that are still open."""
        rows, found = self.sampling.n_rows, list[Gap]()
        still_open = self._steps[0].size / rows
        for step, before, now in zip(
            self._steps[1:], self._followed, self._followed[1:], strict=False
        ):
            asked = before[: step.size]
            if not asked.any():
                break
            still_open *= asked.sum() / before.sum()
            holes = (one for one in self._support(step).gaps(Following(now), asked) if one.sharp)
            for gap in holes:
                mass = gap.mass * asked * (still_open * rows / asked.sum())
                found.append(gap._replace(mass=padded(mass, rows), period=step.period))
                still_open -= mass.sum() / rows
        return found
