"""What a policy does to the doses received, cut into pieces that each have a smooth density ratio.

The ratio of the policy's doses to the observed ones jumps wherever the policy does. So it is built
as a sum: 1 for a row that stays, and a smooth part for each piece whose doses can reach that row's.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.record import record

# With so few doses, each is a destination of its own.
FEW_DOSES = 6
MOST_STEPS, MOST_PILES = 4, 12
FEWEST_IN_PILE = 5
# A pile has a density ratio if one person had its very dose for every so many who are moved there.
MOST_PER_DONOR = 20
FEWEST_NEAR = 30
STAYS = -1
# In standard deviations: how near a pile some dose must lie, and how far apart two heaps may.
CLOSE, BETWEEN_HEAPS = 0.25, 1
# Doses are discrete if each is shared by so many rows on average. A heap has this share of them.
TIED, HEAP = 10, 0.015
# With this share on the lowest dose, they are taken to be a kind of their own.
UNEXPOSED = 0.1
GOLDEN = (5**0.5 - 1) / 2

# The policy at other (doses, rows) than those received, with each row's own covariates.
# None if a row's new dose rests on the other rows', as under dose - sd(dose).
type Probe = Callable[[Floats], Floats | None]


class Pile(NamedTuple):
    """Many people are moved to one `value` of a `dose`. Those within `radius` stand in for them."""

    dose: int
    value: float
    radius: float


@record
class Move:
    """The (doses, rows) `before` and `after` a policy, in the rows where they were `seen`.

    `piece` numbers those who move alike. Each may `reach` some rows, and end in `piles`.
    Where hardly anyone had a row's new dose, those with the dose `alike` stand in for it.
    """

    before: Floats
    after: Floats
    alike: Floats
    seen: Flags
    piece: Ints
    reach: Flags
    piles: Sequence[Sequence[Pile]]

    @classmethod
    def of(cls, before: Floats, after: Floats, probe: Probe) -> Move:
        """If the `probe` cannot say, a piece reaches all doses from its least to its greatest."""
        # Rounding error must not count as a move, nor part 0.3 - 0.1 from 0.2.
        unit = 10 ** np.ceil(np.log10(np.abs(before).max(axis=1, keepdims=True) + 1e-100) - 10)

        def rounded(doses: Floats) -> Floats:
            return np.round(doses / unit) * unit

        before, after = rounded(before), rounded(after)
        seen = np.ones(before.shape[1], dtype=bool)
        if np.array_equal(before, after):
            return cls(before, after, after, seen, np.full(len(seen), STAYS), seen[None][:0], [])
        ways = [*map(_Ways.of, before, after, unit[:, 0], strict=True)]

        def kinds(start: Floats, end: Floats) -> Ints:
            return np.array([*map(_Ways.__call__, ways, start, end, strict=True)])

        own, piece = kinds(before, after), np.full(len(seen), STAYS)
        moved = own.any(axis=0)
        keys = np.ravel_multi_index(tuple(own + MOST_PILES), [2 * MOST_PILES] * len(own))
        _, first, piece[moved] = np.unique(keys[moved], return_index=True, return_inverse=True)
        found = own[:, moved][:, first]
        reach, piles = np.tile(seen, (found.shape[1], 1)), list[list[Pile]]()
        alike = np.array([*map(_on_heaps, before, after, strict=True)])
        for number, (kind, rows) in enumerate(zip(found.T, reach, strict=True)):
            members, origin = piece == number, before.copy()
            piles.append([])
            for dose in np.flatnonzero(kind).tolist():
                line, start, end = before[dose], before[dose, members], after[dose, members]
                if kind[dose] < 0:
                    piles[-1].append(pile := Pile(dose, end[0], _radius(line, end)))
                    rows &= np.abs(line - pile.value) <= pile.radius
                    inside = line.min() <= pile.value <= line.max()
                    if inside and np.abs(line - pile.value).min() < CLOSE * line.std():
                        near = line[np.abs(line - pile.value) <= pile.radius]
                        alike[dose, members] = np.resize(near, len(end))
                    origin[dose] = np.sort(start)[len(start) // 2]
                else:
                    rows &= (line >= alike[dose, members].min()) & (
                        line <= alike[dose, members].max()
                    )
                    step = (end - start)[_nearest(end, line)]
                    origin[dose] = (line - step).clip(start.min(), start.max())
            if np.ptp(keys) and (given := probe(origin := rounded(origin))) is not None:
                rows &= (kinds(origin, rounded(given)) == kind[:, None]).all(axis=0)
        return cls(before, after, alike, seen, piece, reach, piles)

    @property
    def moved(self) -> Flags:
        return self.piece != STAYS

    @property
    def outside(self) -> Flags:
        """The rows that are sent beyond every dose that was received."""
        seen = self.before[:, self.seen]
        low, high = seen.min(axis=1, keepdims=True), seen.max(axis=1, keepdims=True)
        return ((self.after < low) | (self.after > high)).any(axis=0) & self.seen

    @property
    def whole(self) -> Move:
        """In one piece, which also holds those who stay."""
        piece = np.where(self.seen, 0, STAYS)
        return replace(self, piece=piece, reach=self.seen[None], piles=[()])

    def among(self, seen: Flags) -> Move:
        """In more rows, of which its own are those `seen`."""
        whole = self.take(np.maximum(seen.cumsum() - 1, 0))
        piece = np.where(seen, whole.piece, STAYS)
        return replace(whole, seen=seen, piece=piece, reach=whole.reach & seen)

    def take(self, rows: Ints) -> Move:
        lines = self.before, self.after, self.alike, self.seen, self.piece, self.reach
        return Move(*(line[..., rows] for line in lines), self.piles)  # type: ignore[call-arg, arg-type]


class _Ways(NamedTuple):
    """How one dose changes: to one of the `piles`, by one of a few `steps`, or otherwise."""

    piles: Floats
    steps: Floats
    unit: float

    @classmethod
    def of(cls, before: Floats, after: Floats, unit: float) -> _Ways:
        start, end = before[before != after], after[before != after]
        piles, place, sizes = np.unique(end, return_inverse=True, return_counts=True)
        if len(np.unique(before)) > FEW_DOSES or len(piles) > MOST_PILES:
            one_origin = np.empty(len(piles))
            one_origin[place] = start
            merges = np.bincount(place, start != one_origin[place], len(piles)) > 0
            largest = np.argsort(-sizes * merges)[:MOST_PILES]
            piles = np.sort(piles[largest[(sizes * merges)[largest] >= FEWEST_IN_PILE]])
        steps = np.unique(np.round((end - start)[~np.isin(end, piles)] / (1000 * unit)))
        return cls(piles, steps if len(steps) <= MOST_STEPS else steps[:0], unit)

    def __call__(self, before: Floats, after: Floats) -> Ints:
        """0 for no change, a negative number for each pile, and a positive one for the rest."""
        step = np.round((after - before) / (1000 * self.unit))
        kind = np.where(np.isin(step, self.steps), 2 + self.steps.searchsorted(step), 1)
        kind = np.where(np.isin(after, self.piles), -1 - self.piles.searchsorted(after), kind)
        return kind * (before != after)


def _radius(received: Floats, piled: Floats) -> float:
    """Zero if enough people had the pile's very dose, and else what takes in the nearest."""
    distances = np.sort(np.abs(received - piled[0]))
    enough = max(FEWEST_IN_PILE, len(piled) / MOST_PER_DONOR)
    if len(np.unique(received)) <= FEW_DOSES:
        enough = 1
    if np.count_nonzero(distances == 0) >= enough:
        return 0.0
    wanted = max(min(len(piled), len(received) ** 0.75), FEWEST_NEAR)
    return float(distances[: int(wanted)][-1])


def _on_heaps(received: Floats, given: Floats) -> Floats:
    """Few say 18 cigarettes, so those who are sent there are shared out between 15 and 20."""
    values, counts = np.unique(received, return_counts=True)
    if TIED * len(values) > len(received) or len(values) < 2:
        return given
    _, place, sent = np.unique(given, return_inverse=True, return_counts=True)
    near, alike = _nearest(values, given), given
    thin = sent[place] > MOST_PER_DONOR * counts[near] * (values[near] == given)
    # Non-smokers are no guide to those who smoke a little.
    thin &= (received > values[0]) | (counts[0] < UNEXPOSED * len(received))
    for size in sorted([TIED, HEAP * len(received)]):  # The larger heaps have the last word.
        heaps = values[(counts >= size) | np.isin(values, values[[0, -1]])]
        above = heaps.searchsorted(given).clip(1, len(heaps) - 1)
        low, high = heaps[above - 1], heaps[above]
        between = (low < given) & (given < high) & (high - low < BETWEEN_HEAPS * received.std())
        up = np.arange(len(given)) * GOLDEN % 1 < (given - low) / (high - low)
        alike = np.where(thin & between, np.where(up, high, low), alike)
    return alike


def _nearest(values: Floats, to: Floats) -> Ints:
    """For each of `to`, the position of the nearest of the `values`."""
    order = np.argsort(values)
    ordered = values[order]
    return order[((ordered[1:] + ordered[:-1]) / 2).searchsorted(to)]
