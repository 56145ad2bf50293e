"""Who has no followers like them in an arm, until the end of some period."""

from collections.abc import Sequence
from dataclasses import field

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.support import ArmSupport, Following, Gap
from tmlepy.questions.survival.follow_up import CENSORED, HAZARD, FollowUp
from tmlepy.questions.survival.hazards import crude
from tmlepy.record import record


@record
class FollowUpSupport:
    """Searches everyone and each of the `groups`, once for each arm and period."""

    support: ArmSupport
    follow_up: FollowUp
    groups: Sequence[Floats]
    found: dict[tuple[int, int, bool], list[Gap]] = field(default_factory=dict)

    def _stayed(self, end: int, arm: int) -> Ints:
        follow_up, rows = self.follow_up, self.support.data.assigned[arm]
        if follow_up.first is not None:
            rows = rows & (follow_up.first <= end)
        return (follow_up.exit + (follow_up.status != CENSORED)) * rows

    def until(self, end: int, arm: int, stays: bool) -> list[Gap]:
        """For people who are set to the arm or, if it `stays`, for those who had it."""
        if (key := (end, arm, stays)) not in self.found:
            rows, stayed = self.support.data.assigned[arm], self._stayed(end, arm)
            following = Following(
                stayed, end + 1, (self.follow_up.status != CENSORED) & (stayed > 0)
            )
            among = rows if stays or self.support.randomized else None
            late = self.support.gaps(following, among, self.groups)
            self.found[key] = late + self._early(end, arm)
        return self.found[key]

    def _early(self, end: int, arm: int) -> list[Gap]:
        """With late entry: kinds of people who come only after half of the hazard has passed."""
        if (first := self.follow_up.first) is None:
            return []
        data = self.support.data
        hazard = crude(self.follow_up.nodes[HAZARD], data.sampling.weights[None])[0, : end + 1]
        middle = np.searchsorted(hazard.cumsum(), hazard.sum() / 2)
        gaps = self.support.gaps(Following(first <= middle), data.assigned[arm], self.groups)
        return [gap.times(-np.expm1(-hazard.sum() / 2)) for gap in gaps]

    def restricted(self, loadings: Floats, arm: int, stays: bool) -> list[Gap]:
        """For a mean time, a gap counts by the share of it that comes after its rows were seen."""
        end, gaps = len(loadings) - 1, []
        stayed = self._stayed(end, arm)
        for gap in self.until(end, arm, stays):
            last = stayed[(gap.mass > 0) & (stayed <= end)].max(initial=0)
            gaps.append(gap.times(float(loadings[last:].sum())))
        return gaps
