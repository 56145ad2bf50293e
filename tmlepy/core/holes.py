"""Find kinds of people among whom nobody, or almost nobody, followed a rule.

Rows are put in order of each covariate and of a few combinations. A long run without followers is
a hole if the rows next to it have many, and otherwise the thin end of a slope. The evidence is
counts, never a model's chances: a model that is too smooth would paper over both.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import field
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.learners.linalg import invert
from tmlepy.record import record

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


@record
class Sample:
    """The `lines` in some `rows`, with the work on them that is the same whoever follows."""

    rows: Ints
    lines: Floats
    _orders: dict[int, Ints] = field(default_factory=dict)

    def orders(self, hits: Flags) -> dict[int, Ints]:
        """By line. One with two values has no run if each has followers enough, so needs none."""
        high, two = self._highs
        above = np.count_nonzero(high & hits, axis=1)
        fewer = np.minimum(above, np.count_nonzero(hits) - above)
        needed = (~two | (fewer <= max(EXPECTED))).nonzero()[0].tolist()
        self._orders.update({k: self.lines[k].argsort() for k in needed if k not in self._orders})
        return {k: self._orders[k] for k in needed}

    @cached_property
    def _highs(self) -> tuple[Flags, Flags]:
        """Where each line is at its greatest, and whether it is at its least everywhere else."""
        high = self.lines == self.lines.max(axis=1, keepdims=True)
        return high, (high | (self.lines == self.lines.min(axis=1, keepdims=True))).all(axis=1)

    @cached_property
    def centred(self) -> Floats:
        return self.lines - self.lines.sum(axis=1, keepdims=True) / len(self.rows)

    @cached_property
    def spreads(self) -> Floats:
        return np.sqrt(np.vecdot(self.centred, self.centred) / len(self.rows)) + 1e-300


class RunSearch:
    """Searches along the (covariates, rows) `lines`. `doubt` multiplies the evidence needed."""

    def __init__(self, lines: Floats, clusters: Ints | None, doubt: float) -> None:
        self.lines, self.clusters, self.doubt = lines, clusters, doubt
        self._last: Sample | None = None

    def _sample(self, rows: Ints) -> Sample:
        """One arm after another is most often searched in the same rows."""
        if self._last is None or not np.array_equal(self._last.rows, rows):
            whole = len(rows) == self.lines.shape[1]
            self._last = Sample(rows, self.lines if whole else self.lines.take(rows, 1))
        return self._last

    def runs(self, asked: Ints, followed: Flags) -> Iterator[Run]:
        """Those that show among the rows that were `asked` to follow."""
        lines, followed = self.lines, followed[asked]
        followers = int(np.count_nonzero(followed))
        if min(followers, len(asked) - followers) < EXPECTED[0] / 2 or not len(lines):
            return
        step = max(1, min(len(asked) // SEARCHED_ROWS, followers // SEARCHED_FOLLOWERS))
        hits = followed[::step].copy()
        if np.count_nonzero(hits) in (0, len(hits)):
            return
        sample = self._sample(asked[::step])
        combined = Combination.of(sample, hits)
        scores = combined(sample.lines)
        orderings = [*sample.lines, *scores]
        orders = sample.orders(hits) | dict(enumerate(map(np.argsort, scores), len(lines)))
        for number in compress(orders, _suspects(hits, orders.values())):
            # The corner was chosen for being empty, so it must show twice as much.
            corner = len(combined.pair) > 0 and number == len(orderings) - 1
            proof = self.doubt * (1 + corner)
            order = orders[number]
            if step > 1 and not any(_stretches(orderings[number][order], hits[order], None, proof)):
                continue
            line = lines[number] if number < len(lines) else combined(lines)[number - len(lines)]
            order = order if step == 1 else line[asked].argsort()
            rows = asked[order]
            units = None if self.clusters is None else self.clusters[rows]
            for low, high, sharp in _stretches(line[rows], followed[order], units, proof):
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
    def of(cls, sample: Sample, hits: Flags) -> Combination:
        followers = np.count_nonzero(hits)
        rate = followers / len(hits)
        lacking = (rate - hits) / math.sqrt(followers * (1 - rate))
        z = sample.centred.dot(lacking) / sample.spreads
        best = (-abs(z)).argsort(kind="stable")
        best = best[: min(MOST_COMBINED, len(hits) // ROWS_PER_COMBINED)]
        z = z[best]
        toward, z = np.where(z < 0, -1, 1) / sample.spreads[best], abs(z)
        found = cls(best[:0], z[:0], best[:0], z[:0], z[:0])
        if len(best) < 2 or z[0] < LEAST_Z:
            return found
        standard = sample.centred[best]
        standard *= toward[:, None]
        if (clear := np.count_nonzero(z > LEAST_Z)) > 1:
            inverse = invert(standard[:clear].dot(standard[:clear].T))
            found = cls(best[:clear], inverse.dot(z[:clear]) * toward[:clear], *found[2:])
        products = (standard * lacking).dot(standard.T)
        large = np.argwhere(products > LEAST_Z_OF_PRODUCT).tolist()
        if not (pairs := [(one, other) for one, other in large if one < other]):
            return found
        two = list(max(pairs, key=lambda pair: products[pair] + z[pair[1]] + z[pair[0]]))
        corner = _emptiest_corner(sample.lines[best[two]] * toward[two, None], hits)
        return cls(found.columns, found.slopes, best[two], toward[two], corner)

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
    followers = pair.compress(hits, axis=1)
    # A follower far toward the corner hides most of the others, which then need no sorting.
    far = followers[:, [(followers[0] + followers[1]).argmax()]]
    first, second = followers.compress(np.logical_or(*(followers >= far)), axis=1)
    order = np.lexsort((-second, -first))
    highest = np.maximum.accumulate(second[order])
    rises = np.flatnonzero(highest[1:] > highest[:-1])
    if not len(rises):
        return pair.max(axis=1)
    corners = np.array([first[order[rises + 1]], highest[rises]])
    beyond = (pair[0] > corners[0, :, None]) & (pair[1] > corners[1, :, None])
    return corners[:, beyond.sum(axis=1).argmax()]


def _shortest(hits: Flags, expected: float) -> float:
    """The length of a run that chance would give about once in e to the power `expected`."""
    rate = np.count_nonzero(hits) / len(hits)
    return max(expected / -math.log1p(-rate), LEAST_HOLE * len(hits), expected)


def _suspects(hits: Flags, orders: Collection[Ints]) -> Flags:
    """Which orders of the rows have a long enough run, with ties in any order."""
    walled = np.ones((len(orders), len(hits) + 2), dtype=bool)
    for line, order in zip(walled, orders, strict=True):
        hits.take(order, out=line[1:-1], mode="clip")
    places = walled.ravel().nonzero()[0].reshape(len(orders), np.count_nonzero(hits) + 2)
    long = [
        (places[:, strays + 1 :] - places[:, : -strays - 1]).max(axis=1, initial=0)
        > _shortest(hits, expected)
        for strays, expected in EXPECTED.items()
    ]
    return np.logical_or.reduce(long)


def _stretches(
    line: Floats, hits: Flags, clusters: Ints | None, proof: float
) -> Iterator[tuple[float, float, bool]]:
    """Along a sorted line: the values between which each run lies, and whether it is a hole."""
    rows = len(line)
    marks = np.concatenate([[-np.inf], line.compress(hits), [np.inf]])
    starts, ends = (np.asarray(line.searchsorted(marks, side)) for side in ("right", "left"))

    def rate(start: int, end: int) -> float:
        """Among these rows and those tied with them. Past the data's edge, no limit."""
        if end <= 0 or start >= rows:
            return np.inf
        start = int(line.searchsorted(line[max(start, 0)], "left"))
        end = int(line.searchsorted(line[min(end, rows) - 1], "right"))
        return np.count_nonzero(hits[start:end]) / (end - start)

    in_holes, overall = np.zeros(rows, dtype=bool), rate(0, rows)
    for strays, expected in EXPECTED.items():
        shortest, step = _shortest(hits, proof * expected), strays + 1
        for place in (ends[step:] - starts[:-step] >= shortest).nonzero()[0].tolist():
            start, end = int(starts[place]), int(ends[place + step])
            # A hole again, with a rim of followers.
            if np.count_nonzero(in_holes[start:end]) / (end - start) > 0.7:
                continue
            worth: float = end - start
            if clusters is not None:
                worth /= _design_effect(line, hits, clusters, slice(start, end))
            half = (end - start) // 2
            beside = min(rate(start - half, start), rate(end, end + half))
            # On a slope the run would have had fewer followers than the rows beside it.
            sharp = worth * beside * min(max(beside / overall, 0.5), 1) >= proof * expected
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
