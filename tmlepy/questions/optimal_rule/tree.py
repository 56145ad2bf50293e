"""A shallow tree that follows a learned rule, and reads as a few lines."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.inputs.rows import marker
from tmlepy.lazy import load
from tmlepy.learners.features import Columns
from tmlepy.results.support import DUMMY

SMALLEST_LEAF = 0.05


class Split(NamedTuple):
    """Rows go `below` or `above` a `limit` on one `column`. A leaf is its (arms,) benefits."""

    column: int
    limit: float
    below: Tree
    above: Tree


type Tree = Split | Floats


def grow(
    x: Floats, choice: Ints, stakes: Floats, benefits: Floats, weights: Floats, depth: int
) -> Tree:
    """Follow each row's `choice`, most closely where most is at `stakes`. `x` is as written."""
    spreads, nodes = x.std(axis=0), None
    if np.ptp(choice) and stakes.any():
        classifier = load("sklearn.tree").DecisionTreeClassifier(
            max_depth=depth, min_samples_leaf=SMALLEST_LEAF, random_state=0
        )
        nodes = classifier.fit(
            (x - x.mean(axis=0)) / (spreads + 1e-300), choice, stakes * weights
        ).tree_

    def branch(node: int, rows: Flags) -> Tree:
        leaf = np.average(benefits[:, rows], axis=1, weights=weights[rows])
        if nodes is None or (column := int(nodes.feature[node])) < 0:
            return leaf
        line = x[:, column]
        cut = nodes.threshold[node] * spreads[column] + line.mean()
        limit = line[line <= cut].max()  # A value that people had, or else a round number.
        if len(np.unique(line)) > 100:
            limit = round(cut, -math.floor(math.log10(spreads[column] / 10)))
        below, above = rows & (line <= limit), rows & (line > limit)
        if not (below.any() and above.any()):
            return leaf
        sides = nodes.children_left[node], nodes.children_right[node]
        return Split(column, float(limit), *map(branch, sides, (below, above), strict=True))

    return branch(0, np.ones(len(x), dtype=bool))


def predict(tree: Tree, x: Floats) -> Floats:
    """The (arms, rows) benefits."""
    if not isinstance(tree, Split):
        return np.tile(tree[:, None], len(x))
    return np.where(_below(tree, x), predict(tree.below, x), predict(tree.above, x))


def _below(split: Split, x: Floats) -> Flags:
    """The columns' origins have been added back, so a limit that is a value needs some slack."""
    return x[:, split.column] <= split.limit + 1e-12 * abs(split.limit)


def columns(tree: Tree) -> list[int]:
    """Those that it asks about."""
    return (
        [tree.column, *columns(tree.below), *columns(tree.above)] if isinstance(tree, Split) else []
    )


class Condition(NamedTuple):
    subject: str
    relation: str
    value: str
    or_missing: bool

    def __str__(self) -> str:
        return " ".join(self[:3]) + " or missing" * self.or_missing


def joined(conditions: Sequence[Condition]) -> str:
    """Without those that a later one implies."""
    kept = [
        one
        for place, one in enumerate(conditions, 1)
        if not any(
            later.subject == one.subject
            and later.relation in ("is", one.relation)
            and later.relation != "is not"
            for later in conditions[place:]
        )
    ]
    return " and ".join(map(str, kept))


def leaves(tree: Tree, x: Floats, design: Columns) -> Iterator[tuple[list[Condition], Flags]]:
    """Each leaf's conditions, with its rows."""
    if not isinstance(tree, Split):
        yield [], np.ones(len(x), dtype=bool)
        return
    name, line = design.names[tree.column], x[:, tree.column]
    words = ("<=", f"{tree.limit:.10g}"), (">", f"{tree.limit:.10g}")
    if level := DUMMY.fullmatch(name):
        name, words = level[1], (("is not", level[2]), ("is", level[2]))
    elif len(values := np.unique(line)) == 2:
        words = ("is", f"{values[0]:g}"), ("is", f"{values[1]:g}")
    below = _below(tree, x)
    # A gap was given a typical value, and goes where that does.
    gaps = x[:, design.names.index(marker(name))] > 0 if marker(name) in design.names else np.False_
    for side, word, rows in zip(tree[2:], words, (below, ~below), strict=True):
        condition = Condition(name, *word, bool((gaps & rows).any()))
        yield from (([condition, *rest], rows & own) for rest, own in leaves(side, x, design))
