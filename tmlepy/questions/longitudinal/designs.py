"""What each period's regression sees, as observed and under a regime."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.nuisance import Model
from tmlepy.inputs.columns import Column
from tmlepy.inputs.encoding import Encoder
from tmlepy.inputs.frame import Frame
from tmlepy.learners.base import Learner
from tmlepy.learners.features import Features
from tmlepy.learners.library import SuperLearner
from tmlepy.questions.longitudinal.panel import Panel, Regime, Step
from tmlepy.record import record

FEWEST_COLUMNS, MOST_COLUMNS = 40, 200


def suited_history(panel: Panel, events: bool) -> History:
    """The whole past if there is room for it, and else what fills a third of that room.

    Events are few in any one period, so they need more people for each column.
    """
    people, periods = len(panel.x), len(panel.arm)
    room = min(max(people // (10 if events else 4), FEWEST_COLUMNS), MOST_COLUMNS)
    columns = int(np.count_nonzero(panel.measured >= 0))
    if periods <= 4 or columns <= room:
        return History(None)
    return History(max(room * periods // (3 * columns), 1), with_first=True)


def recent(panel: Panel, step: Step) -> Features:
    """The baseline, the period's own covariates and the treatment before, as far as they vary."""
    kept = np.flatnonzero((panel.measured < 0) | (panel.measured == step.period - panel.is_arm))
    kept = kept[(kept == 0) | (np.ptp(panel.x[: step.size, kept], axis=0) > 0)]
    names = [f"lag({panel.names[k]})" if panel.is_arm[k] else panel.names[k] for k in kept]
    return Features.fixed(panel.x.T[kept, : step.size].T, names, panel.origin[kept])


@record
class History:
    """The baseline, and the `allowed` columns of this period and of the `window` before it.

    `with_first`, the first period's covariates count as baseline.
    """

    window: int | None
    allowed: Flags | bool = True
    with_first: bool = False

    def take(self, rows: Ints) -> History:
        return self

    def earlier(self, period: int) -> set[int]:
        """The periods before this one that it sees."""
        start = 0 if self.window is None else period - self.window
        return {t for t in range(period) if t >= start or (self.with_first and not t)}

    def columns(self, panel: Panel, period: int, with_arm: bool) -> Ints:
        measured = panel.measured
        seen = measured <= period if with_arm else measured + panel.is_arm <= period
        if self.window is not None:
            first = (measured == 0) & ~panel.is_arm & self.with_first
            seen &= first | (measured >= period - self.window)
        return ((measured < 0) | (seen & self.allowed)).nonzero()[0]

    def observed(self, panel: Panel, step: Step, with_arm: bool) -> Features:
        return self._features(panel, step, self.columns(panel, step.period, with_arm))

    def under(self, step: Step, regime: Regime) -> Features:
        panel = regime.panel
        kept = self.columns(panel, step.period, with_arm=True)
        features, varying = self._features(panel, step, kept), panel.is_arm[kept].nonzero()[0]
        if regime.plan is not None and len(varying):
            first = np.count_nonzero(panel.is_arm[: kept[varying[0]]])
            lines = regime.dummies[first : first + len(varying), : step.size]
            return features.varied(varying, lines[None])
        if regime.branches(step) is not None:
            settings = regime.settings(step)  # This period's treatment comes last.
            return features.varied(np.arange(len(kept) - settings.shape[1], len(kept)), settings)
        return features

    def _features(self, panel: Panel, step: Step, kept: Ints) -> Features:
        # The whole history is a corner of the panel's own matrix, and needs no copy.
        columns = slice(len(kept)) if kept[-1] < len(kept) else kept
        names = [panel.names[column] for column in kept.tolist()]
        return Features.fixed(panel.seen_at(step).T[columns].T, names, panel.origin[kept])


class Read(NamedTuple):
    """A column that a formula reads: by row or, if it `is_arm`, by arm.

    It is from a wide frame's `period`, or from `back` periods before. For the last outcome, `after`
    is the column one period earlier, when those who then left still had it.
    """

    column: Column
    is_arm: bool
    period: int | None
    back: int = 0
    after: Column | None = None

    def when(self, period: int) -> int:
        return period - self.back if self.period is None else self.period


class Source(NamedTuple):
    """What it takes to work out a formula's design on histories that nobody had."""

    encoder: Encoder
    table: Frame
    reads: Mapping[str, Read]


@record
class Formula:
    """A formula's design on the user's rows, and each person's (periods, people) row there.

    `planned` has its `varying` columns under the plan of each regime, by name and start, and
    `branched` with this period's arm alone set to each level. `after` is the same once a visit's
    outcome is known.
    """

    features: Features
    row: Ints
    varying: Ints = field(default_factory=lambda: np.arange(0))
    planned: Mapping[tuple[str, int], Floats] = field(default_factory=dict)
    branched: Floats | None = None
    after: Formula | None = None
    source: Source | None = None
    # How far back each lag goes. A wide frame's formula has none, and may name any period.
    lags: Sequence[int] | None = None

    def earlier(self, period: int) -> set[int]:
        backs = range(1, period + 1) if self.lags is None else self.lags
        return {max(period - back, 0) for back in backs if period}

    def take(self, rows: Ints) -> Formula:
        return replace(self, row=self.row[:, rows], after=self.after and self.after.take(rows))

    def observed(self, panel: Panel, step: Step, with_arm: bool) -> Features:
        if self.after and not step.treats:
            return self.after.observed(panel, step, with_arm)
        return self.features.take(self.row[step.period, : step.size])

    def under(self, step: Step, regime: Regime) -> Features:
        if self.after and not step.treats:
            return self.after.under(step, regime)
        features = self.features
        settings = self.planned.get((regime.name, regime.start), self.branched)
        if settings is not None and (regime.plan is not None or regime.branches(step) is not None):
            features = features.varied(self.varying, settings)
        return features.take(self.row[step.period, : step.size])


@record
class PeriodModel:
    """A learner with the designs that it joins or, without one, each person's `known` chance."""

    learner: Learner | None
    designs: Sequence[History | Formula] = ()
    known: Floats | None = None

    def take(self, rows: Ints) -> PeriodModel:
        known = None if self.known is None else self.known[rows]
        return PeriodModel(self.learner, [design.take(rows) for design in self.designs], known)

    def observed(self, panel: Panel, step: Step, with_arm: bool) -> Features:
        return Features.join([design.observed(panel, step, with_arm) for design in self.designs])


@record
class Stepwise(Model):
    """A model for each period, or one `pooled` over them."""

    periods: Sequence[PeriodModel]
    pooled: bool = False

    @property
    def size(self) -> int:
        learners = (one.learner for one in self.periods)
        return max((one.size for one in learners if isinstance(one, SuperLearner)), default=0)

    def under(self, step: Step, regime: Regime) -> Features:
        """The outcome's design, whose arms are the regime's plan or its branches."""
        return Features.join([one.under(step, regime) for one in self.periods[step.period].designs])

    def take(self, rows: Ints) -> Stepwise:
        return replace(self, periods=[model.take(rows) for model in self.periods])
