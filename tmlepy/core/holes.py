"""Find kinds of people among whom nobody, or almost nobody, followed a rule.

Rows are put in order of each covariate and of a few combinations. A long run without followers is
a hole if the rows next to it have many, and otherwise the thin end of a slope. The evidence is
counts, never a model's chances: a model that is too smooth would paper over both.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.learners.linalg import invert

# A run may hold so many followers, who are too few to learn from. It must be longer than
# chance would make it: its value is the number of followers that it should then have had.
EXPECTED = {0: 12, 2: 20, 5: 60, 10: 150}
MOST_IN_THIN_END = 2
LEAST_HOLE = 0.01
LEAST_THIN_END = 0.05
# A large table is first searched in a spread of its rows, with at least so many followers.
SEARCHED_ROWS, SEARCHED_FOLLOWERS = 4000, 500
MOST_COMBINED = 10
ROWS_PER_COMBINED = 30
LEAST_Z = 3
LEAST_Z_OF_PRODUCT = 2


class Run(NamedTuple):
    """The `rows` in one stretch of an ordering. If `sharp` it is a hole, and else a thin end.

    It is `plain` if limits on one or two lines describe it.
    """

    rows: Flags
    sharp: bool
    plain: bool


def runs(
    lines: Floats, asked: Ints, followed: Flags, clusters: Ints | None, doubt: float = 1
) -> Iterator[Run]:
    """Runs along the (covariates, rows) `lines`, judged by the rows that were `asked` to follow.

    `doubt` multiplies the evidence that a run needs.
    """
    followers = int(np.count_nonzero(followed[asked]))
    if min(followers, len(asked) - followers) < min(EXPECTED.values()) / 2 or not len(lines):
        return
    some = asked[:: max(1, min(len(asked) // SEARCHED_ROWS, followers // SEARCHED_FOLLOWERS))]
    sample, hits = lines if len(some) == lines.shape[1] else lines.take(some, 1), followed[some]
    if hits.all() or not hits.any():
        return
    combined = Combination.of(sample, hits)
    orderings = np.vstack([sample, *combined(sample)])
    for number in _suspects(orderings, hits).tolist():
        # The corner was chosen for being empty, so it must show twice as much.
        corner = len(combined.pair) > 0 and number == len(orderings) - 1
        proof = doubt * (1 + corner)
        if len(some) < len(asked) and not any(_stretches(orderings[number], hits, None, proof)):
            continue
        line = lines[number] if number < len(lines) else combined(lines)[number - len(lines)]
        units = None if clusters is None else clusters[asked]
        for low, high, sharp in _stretches(line[asked], followed[asked], units, proof):
            yield Run((line > low) & (line < high), sharp, number < len(lines) or corner)


class Combination(NamedTuple):
    """A linear score of some `columns`, and the distance into a `corner` of a `pair` of them.

    Each is absent if the data give no sign of it. `toward` turns the pair to face the corner.
    """

    columns: Ints
    slopes: Floats
    pair: Ints
    toward: Floats
    corner: Floats

    @classmethod
    def of(cls, lines: Floats, hits: Flags) -> Combination:
        standard = lines - lines.mean(axis=1, keepdims=True)
        spreads = np.sqrt(np.einsum("pn,pn->p", standard, standard) / len(hits)) + 1e-300
        lacking = (hits.mean() - hits) / (hits.std() * len(hits) ** 0.5)
        z = standard @ lacking / spreads
        best = np.argsort(-np.abs(z), kind="stable")
        best = best[: min(MOST_COMBINED, len(hits) // ROWS_PER_COMBINED)]
        toward, z = np.where(z[best] < 0, -1, 1) / spreads[best], np.abs(z[best])
        found = cls(best[:0], z[:0], best[:0], z[:0], z[:0])
        if len(best) < 2 or z[0] < LEAST_Z:
            return found
        standard, clear = standard[best] * toward[:, None], z > LEAST_Z
        if clear[1]:
            slopes = invert(standard[clear] @ standard[clear].T) @ z[clear] * toward[clear]
            found = found._replace(columns=best[clear], slopes=slopes)
        products = np.triu((standard * lacking) @ standard.T, 1)
        evidence = np.where(products > LEAST_Z_OF_PRODUCT, products + z + z[:, None], 0)
        if not evidence.any():
            return found
        two = list(divmod(int(evidence.argmax()), len(best)))
        corner = _emptiest_corner(lines[best[two]] * toward[two, None], hits)
        return found._replace(pair=best[two], toward=toward[two], corner=corner)

    def __call__(self, lines: Floats) -> list[Floats]:
        found: list[Floats] = []
        if len(self.columns):  # Summed by hand, so that equal rows stay exactly tied.
            found.append((lines[self.columns] * self.slopes[:, None]).sum(axis=0))
        if len(self.pair):
            found.append(
                np.minimum(*lines[self.pair] * self.toward[:, None] - self.corner[:, None])
            )
        return found


def _emptiest_corner(pair: Floats, hits: Flags) -> Floats:
    """The point with most rows, and no follower, beyond it in both lines."""
    first, second = pair[:, hits]
    order = np.lexsort((-second, -first))
    highest = np.maximum.accumulate(second[order])
    rises = np.flatnonzero(highest[1:] > highest[:-1])
    if not len(rises):
        return pair.max(axis=1)
    corners = np.array([first[order[rises + 1]], highest[rises]])
    beyond = (pair[0] > corners[0, :, None]) & (pair[1] > corners[1, :, None])
    return corners[:, np.count_nonzero(beyond, axis=1).argmax()]


def _shortest(hits: Flags, expected: float) -> float:
    """The length of a run that chance would give about once in e to the power `expected`."""
    rate = np.count_nonzero(hits) / len(hits)
    return max(expected / -math.log1p(-rate), LEAST_HOLE * len(hits), expected)


def _suspects(orderings: Floats, hits: Flags) -> Ints:
    """The orderings that have a long enough run, if ties are taken in any order."""
    walled = np.ones((len(orderings), len(hits) + 2), dtype=bool)
    walled[:, 1:-1] = hits[orderings.argsort(axis=1)]
    places = np.flatnonzero(walled).reshape(len(orderings), -1)
    long = [
        (places[:, strays + 1 :] - places[:, : -strays - 1]).max(axis=1, initial=0)
        > _shortest(hits, expected)
        for strays, expected in EXPECTED.items()
    ]
    return np.flatnonzero(np.any(long, axis=0))


def _stretches(
    line: Floats, hits: Flags, clusters: Ints | None, proof: float
) -> Iterator[tuple[float, float, bool]]:
    """The values between which each run lies, and whether it is a hole."""
    order, rows = line.argsort(), len(line)
    line, hits = line[order], hits[order]
    marks, before = np.r_[-np.inf, line[hits], np.inf], np.r_[0, hits.cumsum()]
    starts, ends = (np.asarray(line.searchsorted(marks, side)) for side in ("right", "left"))

    def rate(start: int, end: int) -> float:
        """Among these rows and those tied with them. Past the data's edge, no limit."""
        if end <= 0 or start >= rows:
            return np.inf
        start = int(line.searchsorted(line[max(start, 0)], "left"))
        end = int(line.searchsorted(line[min(end, rows) - 1], "right"))
        return (before[end] - before[start]) / (end - start)

    in_holes = np.zeros(rows, dtype=bool)
    for strays, expected in EXPECTED.items():
        shortest, step = _shortest(hits, proof * expected), strays + 1
        for place in np.flatnonzero(ends[step:] - starts[:-step] >= shortest).tolist():
            start, end = int(starts[place]), int(ends[place + step])
            if in_holes[start:end].mean() > 0.7:  # A hole again, with a rim of followers.
                continue
            worth: float = end - start
            if clusters is not None:
                worth /= _design_effect(line, hits, clusters[order], slice(start, end))
            half = (end - start) // 2
            beside = min(rate(start - half, start), rate(end, end + half))
            # On a slope the run would have had fewer followers than the rows beside it.
            sharp = worth * beside * np.clip(beside / rate(0, rows), 0.5, 1) >= proof * expected
            thin = (start == 0 or end == rows) and end - start >= LEAST_THIN_END * rows
            if worth >= shortest and (sharp or (thin and strays <= MOST_IN_THIN_END)):
                in_holes[start:end] |= sharp
                yield marks[place], marks[place + step], bool(sharp)


def _design_effect(line: Floats, hits: Flags, clusters: Ints, run: slice) -> float:
    """How many of a run's rows make one independent observation of who follows."""
    # Where a value is one cluster's own, followers come in clumps, with long stretches between.
    firsts = line.searchsorted(line)
    mixed = np.bincount(firsts, clusters != clusters[firsts]) > 0
    clumps = np.where(mixed[firsts], np.arange(len(line)), firsts)
    return max(_inflation(hits, clusters, run), _inflation(hits, clumps, hits))


def _inflation(hits: Flags, groups: Ints, rows: slice | Flags) -> float:
    """Kish's factor for groups of the sizes that they have among these `rows`."""
    error, sizes, own = hits - hits.mean(), np.bincount(groups), np.bincount(groups[rows])
    totals = np.bincount(groups, error)
    pairs = float(error.var() * sizes @ (sizes - 1))
    shared = float(totals @ totals - error @ error) / max(pairs, 1e-300)
    return 1 + (own @ own / own.sum() - 1) * min(max(shared, 0), 1)
