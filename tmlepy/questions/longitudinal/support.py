"""Who has no followers like them under a regime: by their baseline, or by a later period."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

import numpy as np

from tmlepy.arrays import padded
from tmlepy.core.support import Following, Gap, Support
from tmlepy.designs.sampling import Sampling
from tmlepy.questions.longitudinal.designs import History
from tmlepy.questions.longitudinal.doses import DoseRegime
from tmlepy.questions.longitudinal.panel import Regime


def regime_gaps(
    regimes: Sequence[Regime], ends: Collection[int], sampling: Sampling
) -> dict[tuple[int, int], list[Gap]]:
    """By each regime's number, and each period at which it may end."""
    panel, found = regimes[0].panel, {}

    def support(number: int) -> Support:
        return Support(History(0).observed(panel, panel.steps[number], with_arm=False), sampling)

    at_start = cache(support)  # Its columns are then sorted once for all regimes and ends.
    for number, regime in enumerate(regimes):
        later = [*_later(regime, panel.span(regime.start, max(ends)), support)]
        moved = [*regime.gaps(max(ends), sampling)] if isinstance(regime, DoseRegime) else []
        for end in (end for end in ends if end >= regime.start):
            span = panel.span(regime.start, end)
            gaps = _by_baseline(regime, span, at_start(span[0]))
            left = sum(gap.mass for gap in gaps if gap.sharp) == 0
            gaps += [gap.times(left) for gap in later if (gap.period or 0) <= end]
            found[number, end] = gaps + [gap for gap in moved if (gap.period or 0) <= end]
    return found


def _by_baseline(regime: Regime, span: range, support: Support) -> list[Gap]:
    stayed, present = np.zeros((2, len(support.features.x)), dtype=np.intp)
    for line in regime.followed[span.start : span.stop]:
        stayed[: len(line)] += line > 0
        present[: len(line)] += 1
    among = None
    if support.sampling.randomized and not regime.start:  # Only chance kept the rest out.
        among = regime.agreement(regime.panel.steps[0]) > 0
    gaps = support.gaps(Following(stayed, len(span), stayed == present), among)
    return [gap._replace(mass=padded(gap.mass, support.sampling.n_rows)) for gap in gaps]


def _later(regime: Regime, span: range, support: Callable[[int], Support]) -> Iterator[Gap]:
    """Holes among those who have followed so far, who stand for all that are still open."""
    rows, steps = len(regime.panel.x), regime.panel.steps
    still_open = steps[span.start].size / rows
    for number in span[1:]:
        if not (asked := regime.following(number) > 0).any():
            return
        still_open *= asked.sum() / np.count_nonzero(regime.followed[number - 1])
        gaps = support(number).gaps(Following(regime.followed[number] > 0), asked)
        for gap in (one for one in gaps if one.sharp):
            mass = gap.mass * asked * (still_open * rows / asked.sum())
            yield gap._replace(mass=padded(mass, rows), period=steps[number].period)
            still_open -= mass.sum() / rows
