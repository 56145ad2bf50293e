"""How each member of some results covers several imputed sets."""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags
from tmlepy.errors import TmlepyError, Unavailable
from tmlepy.inference.reported import Reported
from tmlepy.inference.rubin import Pooled
from tmlepy.results.findings import Finding

# Of a standard error. More sets would then still move the estimate.
MOST_MONTE_CARLO_ERROR = 0.15


class Filled(NamedTuple):
    """A column's `observed` values, and its `imputed` ones by row and set."""

    observed: pd.Series
    imputed: pd.DataFrame
    gaps: Flags

    @classmethod
    def of(cls, observed: pd.Series, values: Any, index: pd.Index, gaps: Flags) -> Filled:
        sets = pd.RangeIndex(1, len(values) + 1, name="set")
        return cls(
            observed.dropna(), pd.DataFrame(values.T, index[gaps], sets).infer_objects(), gaps
        )


class Imputation(NamedTuple):
    """What was imputed, in words and by column."""

    note: str
    filled: Callable[[], Mapping[str, Filled]]


def over_sets[Member: Callable[..., Any]](
    combine: Callable[[Any, list[Any]], Any] | None,
) -> Callable[[Member], Member]:
    """In pooled results, `combine` what this member gives in each set. None refuses it."""

    def decorate(member: Member) -> Member:
        @functools.wraps(member)
        def covering(self: Any, *args: Any, **options: Any) -> Any:
            if not self.sets:
                return member(self, *args, **options)
            if combine is None:
                name = member.__name__.strip("_").replace("plot_", "plot of ")
                raise Unavailable(
                    f"Each imputed set has its own {name}. Ask one of res.sets, such as "
                    "res.sets[0]."
                )
            return combine(self, [member(one, *args, **options) for one in self.sets])

        return cast(Member, covering)

    return decorate


def pooled(whole: Any, sets: list[Any]) -> Any:
    return sets[0]._pooled(sets, whole._imputation)


def stacked(whole: Any, frames: list[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(frames, keys=range(1, len(frames) + 1), names=["set"])


def averaged(whole: Any, each: list[Any]) -> Any:
    """Numbers by their mean. A frame's text is the first that any set has."""
    if not isinstance(each[0], pd.DataFrame):
        return np.mean(each, axis=0)
    frame = pd.concat(each)
    ways = {name: "mean" if kind.kind in "fiu" else "max" for name, kind in frame.dtypes.items()}
    return frame.groupby(level=[*range(frame.index.nlevels)], sort=False).agg(ways)


def gathered(whole: Any, each: list[Iterable[Finding]]) -> list[Finding]:
    """Each check as it came out in the first set in which it needs attention, or else the first."""
    versions: dict[tuple[str, int], list[Finding]] = {}
    for findings in each:
        seen = Counter[str]()
        for one in findings:
            seen[one.check] += 1
            versions.setdefault((one.check, seen[one.check]), []).append(one)
    found = []
    for own in versions.values():
        flagged = [one for one in own if one.advice]
        where = f" This was so in {len(flagged)} of {len(each)} imputed sets."
        found.append(flagged[0]._replace(finding=flagged[0].finding + where) if flagged else own[0])
    return found


def finding(reported: Reported, name: str) -> Finding:
    estimate, row = reported.working, reported.parameters.names.index(name)
    assert isinstance(estimate, Pooled)
    noise = estimate.monte_carlo_error[row] / max(estimate.std_err[row], 1e-300)
    return Finding(
        "Imputation",
        f"The gaps cost {estimate.missing_information[row]:.0%} of the information on {name}, "
        f"whose Monte Carlo error is {noise:.0%} of its standard error. Every check below was run "
        f"in all {len(estimate.sets)} sets; those that pass show the first.",
        "Use more sets." * bool(noise > MOST_MONTE_CARLO_ERROR),
    )


def check_alike(names: Sequence[Sequence[str]]) -> None:
    for number, own in enumerate(names, 1):
        if own != names[0]:
            odd = min(set(own) ^ set(names[0]), default="their order")
            raise TmlepyError(
                f"Imputed sets 1 and {number} have different parameters, such as {odd!r}. Give "
                "them the same levels, and write any cut points and times as fixed numbers."
            )
