"""R's factors, as pandas categoricals that keep their levels for other treatments and new rows."""

from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS, stateful_transform

from tmlepy.errors import count, listing, unknown
from tmlepy.inputs.columns import combinations
from tmlepy.inputs.vectors import as_character, c, written

INFINITE = {-np.inf: "-Inf", np.inf: " Inf"}


@stateful_transform
def factor(
    x: Any, levels: Any = None, labels: Any = None, *, ordered: bool = False, _state: Any = None
) -> pd.Series:
    codes, values = pd.Series(x).factorize()
    if "levels" not in _state:
        _state["levels"] = c(values.sort_values() if levels is None else levels)
    known, text = pd.Index(as_character(_state["levels"])), as_character(values)
    if known.has_duplicates:
        raise ValueError(f"it has the level {known[known.duplicated()][0]!r} twice")
    places = known.get_indexer(text)
    if len(others := np.flatnonzero(places < 0)):
        cause = "the fit never saw" if levels is None else "levels= leaves out"
        rows = count(np.isin(codes, others).sum(), "row")
        raise ValueError(f"it has {listing(text[others].unique())} in {rows}, which {cause}")
    names = _state["levels"] if labels is None else c(labels)
    if len(names) == 1 < len(known):
        names = [f"{written(names[0])}{number + 1}" for number in range(len(known))]
    return _labelled(np.append(places, -1)[codes], names, len(known), ordered)


def _labelled(codes: Any, labels: Any, n_levels: int, ordered: bool) -> pd.Series:
    """Levels that share a label are merged."""
    if len(labels) != n_levels:
        raise ValueError(f"it has {count(len(labels), 'label')} for {count(n_levels, 'level')}")
    merged, names = pd.Index([*labels]).factorize()
    return pd.Series(pd.Categorical.from_codes(np.append(merged, -1)[codes], names, bool(ordered)))


@stateful_transform
def ordered(x: Any, levels: Any = None, labels: Any = None, _state: Any = None) -> Any:
    return factor(x, levels, labels, ordered=True, _state=_state)


@stateful_transform
def C(
    x: Any,
    contrasts: Any = None,
    *,
    levels: Any = None,
    labels: Any = None,
    _state: Any = None,
    **options: Any,
) -> Any:
    """formulaic's, which alone would apply `levels` only in a design matrix."""
    return TRANSFORMS["C"](factor(x, levels, labels, _state=_state), contrasts, **options)


@stateful_transform
def relevel(x: Any, ref: Any, _state: Any = None) -> Any:
    x = factor(x, _state=_state)
    levels = [*x.cat.categories]
    names = [*map(written, levels)]
    meant = {names.index(written(ref))} if written(ref) in names else set()
    # To R, a number is a position.
    if not isinstance(ref, str) and ref in range(1, len(levels) + 1):
        meant.add(int(ref) - 1)
    if not meant:
        raise unknown("level in relevel:", ref, names)
    if len(meant) > 1:
        raise ValueError(
            f"ref={written(ref)} could be a level or a position. Put the level in quotes: "
            f"ref={written(ref)!r} or ref={names[int(ref) - 1]!r}"
        )
    return x.cat.reorder_categories([levels.pop(meant.pop()), *levels])


@stateful_transform
def cut(
    x: Any,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
    ordered_result: bool = True,
    _state: Any = None,
) -> Any:
    edges = np.sort(c(breaks))
    if len(edges) == 1:
        edges = np.linspace(np.min(x), np.max(x), int(edges[0]) + 1)
        edges[[0, -1]] += np.array([-1, 1]) * np.ptp(edges) / 1000
    edges = _state.setdefault("edges", edges)
    if len(edges) < 2 or not (edges[1:] > edges[:-1]).all():
        raise ValueError(f"its breaks must differ, unlike {listing(edges.tolist())}")
    x, bands = np.asarray(x, dtype=float), len(edges) - 1
    codes = np.searchsorted(edges, x, "left" if right else "right") - 1
    if include_lowest:
        codes[x == edges[0 if right else -1]] = 0 if right else bands - 1
    codes[codes == bands] = -1
    if labels is False:
        return pd.Series(codes + 1.0).mask(codes < 0)
    names = _intervals(edges, include_lowest, right, dig_lab) if labels is None else c(labels)
    return _labelled(codes, names, bands, ordered=True)


def _intervals(edges: Any, closed: bool, right: bool, fewest_digits: int) -> list[str]:
    for digits in range(min(fewest_digits, 17), 18):
        ends = [INFINITE.get(edge) or f"{edge + 0.0:.{digits}g}" for edge in edges]
        if len(set(ends)) == len(ends):
            break
    names = [("({},{}]" if right else "[{},{})").format(*pair) for pair in pairwise(ends)]
    if closed:
        outer = 0 if right else -1
        names[outer] = f"[{names[outer][1:-1]}]"
    return names


@stateful_transform
def interaction(*columns: Any, sep: str = ".", drop: bool = True, _state: Any = None) -> Any:
    """The combinations that occur, the first column's levels varying fastest."""
    parts = [factor(column) for column in columns]
    cell = combinations((part.cat.codes.to_numpy() for part in parts[::-1]), len(parts[0]))
    rows = np.unique(cell, return_index=True)[1]
    names = reduce(lambda left, right: left + sep + right, (as_character(p[rows]) for p in parts))
    _state.setdefault("levels", names.dropna().unique())
    return factor(names.to_numpy()[cell], _state=_state)


def positions(x: Any) -> pd.Series:
    """What as.numeric() gives for a factor: 1 for its first level, and so on."""
    codes = x.cat.codes
    return (codes + 1.0).mask(codes < 0)
