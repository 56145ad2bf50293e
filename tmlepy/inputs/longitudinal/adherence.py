"""Who follows each regime, and the refusal of a regime that nobody could."""

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.estimators.longitudinal.estimand import Regimes
from tmlepy.inputs.longitudinal.records import Records, persons


def check_followed(estimand: Regimes, records: Records) -> None:
    """A working model smooths over the regimes, so under it none need have followers."""
    panel, smoothed = estimand.panel, not estimand.of_outcome
    for regime in estimand.regimes:
        span = panel.span(regime.start, max(regime.start, estimand.last))
        before: Floats = np.ones(len(panel.x))
        for number, followed in zip(span, regime.followed(panel, span), strict=True):
            step = panel.steps[number]
            able, when = before[: step.size] > 0, records.labels[step.period]
            settled = able & panel.settled[step.period, : step.size] & ~step.lost
            changed = settled & (regime.agreement(panel, step) < 1)
            if changed.any() and not (smoothed and step.period == regime.start > 0):
                raise TmlepyError(
                    f"The regime {regime.name!r} would change the treatment of "
                    f"{records.first(changed)} in period {when}, but nobody ever leaves that "
                    "level. To start and stay on, use tp.start_when."
                )
            if able.any() and not followed.any() and not smoothed:
                raise TmlepyError(
                    f"Nobody follows the regime {regime.name!r}, uncensored, through period "
                    f"{when}. The {persons(int(able.sum()))} who had until then, first "
                    f"{records.first(able)}, did otherwise or were censored before its outcome."
                )
            before = followed


def count_followers(estimand: Regimes, records: Records) -> pd.DataFrame:
    panel, counts = estimand.panel, {"present": records.present.sum(axis=1).tolist()}
    for regime in (estimand.regimes[number] for number in estimand.earliest):
        lines = zip(panel.steps, regime.followed(panel, range(len(panel.steps))), strict=True)
        counts[f"following {regime.name}"] = [
            np.count_nonzero(line) for step, line in lines if step.treats
        ]
    return pd.DataFrame(counts, pd.Index(records.labels, name="period"))
