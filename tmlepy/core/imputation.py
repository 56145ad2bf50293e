"""Chained equations with predictive mean matching. Every gap gets the value of a donor."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.designs.schemes import group_means
from tmlepy.lazy import load
from tmlepy.record import record

DONORS = 5
# Donors share the arm, if each has so many. In standard deviations, `FAR` is out of reach.
FEWEST_DONORS, MOST_CELLS, FAR = 30, 8, 10
# Every pair interacts if there are so many observed rows for each, and they are this few.
ROWS_PER_PAIR, MOST_PAIRS = 10, 60
# Otherwise the treatment and the outcome interact, with so many of the target's best predictors.
MOST_PARTNERS = 25
MOST_DUMMIES, MOST_DIRECTIONS = 50, 5
# A more skewed variable is modelled by its normal scores.
MOST_SKEWNESS = 2


class Variable(NamedTuple):
    """Numbers or, if `unordered`, the codes of levels, with NaN for a gap.

    The treatment and the outcome are `central`. Over time, a variable belongs to a `period`, and
    exists only for those `present`.
    """

    values: Floats
    unordered: bool = False
    central: bool = False
    period: int | None = None
    present: Flags | bool = True

    @property
    def seen(self) -> Flags:
        return ~np.isnan(self.values) & self.present

    @property
    def gaps(self) -> Flags:
        return np.isnan(self.values) & self.present

    def near(self, other: Variable) -> bool:
        """Whether the other predicts it. The baseline stands beside the first period."""
        return other.period is None or abs(other.period - (self.period or 0)) <= 1

    def coded(self) -> Floats:
        """Standardized lines, which are 0 wherever there is no value."""
        seen = self.seen
        own = self.values[seen]
        levels, codes, counts = np.unique(own, return_inverse=True, return_counts=True)
        if len(levels) < 2:
            return np.empty((0, len(seen)))
        if self.unordered or len(levels) == 2:
            kept = np.argsort(-counts, kind="stable")[len(levels) == 2 : MOST_DUMMIES]
            lines = 2.0 * (codes == kept[:, None])
        else:
            own = (own - own.mean()) / own.std()
            if abs(np.mean(own**2 * own)) > MOST_SKEWNESS:
                ranks = (counts.cumsum() - counts / 2) / len(own)
                own = load("scipy.special").ndtri(ranks)[codes]
            lines = own[None] / own.std()
        coded = np.zeros((len(lines), len(seen)))
        coded[:, seen] = lines - lines.mean(axis=1, keepdims=True)
        return coded


@record
class Equation:
    """One variable's model, on the lines in `mains` and the products of `pairs` of them.
    Each of `triples` is one of those products times a third line.

    `context` holds its mean and slopes among the others of each row's groups. If it is a property
    of clusters, they are `whole`, and each has one row. Of the rows in which it was seen, the
    `steady` ones have no gap in any predictor, so their part of the fit is worked out once.
    `apart` is added to the coefficients, and `offset` to the predictions, so that donors come
    from the same arm or cluster.
    """

    coded: Floats
    own: slice
    mains: Ints
    pairs: Ints
    triples: Ints
    apart: Floats
    offset: Floats
    context: Floats
    steady: Ints
    moving: Ints
    gaps: Ints
    whole: Ints | None

    @cached_property
    def seen(self) -> Ints:
        return np.r_[self.steady, self.moving]

    def _design(self, lines: Floats, rows: Ints) -> Floats:
        """An intercept, the predictors and, last, the variable itself."""
        lines, (left, right) = lines.take(rows, axis=1), self.pairs
        parts = np.ones((1, len(rows))), lines[self.mains], self.context.take(rows, axis=1)
        products, (pair, third) = lines[left], self.triples
        products *= lines[right]
        return np.concatenate([*parts, products, products[pair] * lines[third], lines[self.own]])

    @cached_property
    def _fixed(self) -> tuple[Floats, Floats, Ints]:
        """The steady rows' predictors and cross-products, and the other rows.

        Under a weak prior, the products together explain as much as is left over.
        """
        design, size = self._design(self.coded, self.steady), self.own.stop - self.own.start
        mains, pairs = (
            len(self.mains) + len(self.context),
            self.pairs.shape[1] + self.triples.shape[1],
        )
        penalty = np.diag(np.repeat([1e-8, mains / 10, pairs, 0], [1, mains, pairs, size]))
        return design[:-size], design @ design.T + penalty, np.r_[self.moving, self.gaps]

    def donors(self, lines: Floats, rng: np.random.Generator) -> Ints:
        """For each gap: the gaps are predicted with drawn coefficients, the donors with the fit."""
        (steady, gram, rows), cut = self._fixed, len(self.moving)
        lines = lines if self.whole is None else group_means(lines, self.whole)
        design, width = self._design(lines, rows), len(steady)
        gram = gram + design[:, :cut] @ design[:, :cut].T
        root, coef, _ = lapack.dposv(gram[:width, :width], cross := gram[:width, width:])
        left = np.abs((gram[width:, width:] - coef.T @ cross).diagonal())
        spread = np.sqrt(left / rng.chisquare(max(len(self.seen) - 1, 1)))
        coef[1 : 1 + len(self.mains), 0] += self.apart
        drawn = coef + spread * lapack.dtrtrs(root, rng.standard_normal(coef.shape))[0]
        fitted = np.concatenate([coef.T @ steady, coef.T @ design[:width, :cut]], axis=1)
        wanted = drawn.T @ design[:width, cut:]
        fitted[0] += self.offset[self.seen]
        wanted[0] += self.offset[self.gaps]
        place = _matched(fitted, wanted, self._by_value is not None, rng)
        if self._by_value is None:
            return self.seen[place]
        # Where donors are few, the nearest is still far. Its residual is then worth more than its
        # value, so the gap takes the observed value nearest to its own prediction plus that.
        rows, middles = self._by_value
        values = self.coded[self.own.start, self.seen[place]] + wanted[0] - fitted[0, place]
        return rows[middles.searchsorted(values)]

    @cached_property
    def _by_value(self) -> tuple[Ints, Floats] | None:
        """For a number: a row with each of its values, and the points halfway between them."""
        lines = self.coded[self.own, self.seen]
        values, first = np.unique(lines[0], return_index=True)
        if len(lines) > 1 or len(values) < 3:
            return None
        return self.seen[first], (values[1:] + values[:-1]) / 2


def _matched(fitted: Floats, wanted: Floats, wider: bool, rng: np.random.Generator) -> Ints:
    """One of the nearest donors for each wanted prediction. Levels have a line each.

    If `wider`, it is any within twice that distance, or all gaps beyond the last donor would
    share the same few.
    """
    order, gaps = fitted[0].argsort(), wanted.shape[1]
    line, near = fitted[0][order], min(DONORS, len(order))
    place = (near * rng.random(wanted.shape[1:])).astype(np.intp)
    if len(fitted) == 1:
        # The nearest are a run, which moves on by one at the middle of its two ends.
        place += (line[:-near] + line[near:]).searchsorted(2 * wanted[0])
        if wider:
            reach = 2 * np.abs(wanted[0] - line[place]) + 1e-9
            first, last = line.searchsorted([wanted[0] - reach, wanted[0] + reach])
            place = first + ((last - first) * rng.random(gaps)).astype(np.intp)
    else:
        axes = np.linalg.eigh(fitted @ fitted.T)[1][:, -MOST_DIRECTIONS:]
        tree = load("scipy.spatial").KDTree(fitted.T[order] @ axes, balanced_tree=False)
        place = tree.query(wanted.T @ axes, [*range(1, near + 1)])[1][np.arange(gaps), place]
    keys = line.round(8)
    if np.count_nonzero(keys[near:] == keys[:-near]):
        # Donors that tie are as near as each other, so one is drawn by the Bayesian bootstrap.
        mass = np.r_[0, rng.exponential(size=order.shape).cumsum()]
        low, high = mass[[keys.searchsorted(keys[place]), keys.searchsorted(keys[place], "right")]]
        place = mass.searchsorted(rng.uniform(low, high), "right").clip(1, len(order)) - 1
    return order[place]


@record
class Chain:
    """`groups` number each row's cluster or stratum."""

    variables: Sequence[Variable]
    groups: Sequence[Ints] = ()

    @cached_property
    def _coded(self) -> tuple[Floats, Ints]:
        """All lines, and the variable that each belongs to."""
        blocks = [one.coded() for one in self.variables]
        return np.concatenate(blocks), np.repeat(range(len(blocks)), [*map(len, blocks)])

    @cached_property
    def equations(self) -> dict[int, Equation]:
        holed = (number for number, one in enumerate(self.variables) if one.gaps.any())
        return {number: self._equation(number) for number in holed}

    def _equation(self, number: int) -> Equation:
        target, (lines, owner) = self.variables[number], self._coded
        own = slice(*np.searchsorted(owner, [number, number + 1]))
        mains = np.flatnonzero(np.array([*map(target.near, self.variables)])[owner])
        mains, seen, gaps = mains[owner[mains] != number], target.seen, target.gaps
        context, whole = [lines[:0]], None
        holed = [self.variables[other].gaps for other in np.unique(owner[mains])]
        moving = np.any([seen & False, *holed], axis=0)
        for group in self.groups:
            counts = np.bincount(group, seen)[group]
            totals = group_means(lines[own], group) * np.bincount(group)[group]
            if counts.max() > 1 and np.allclose(totals * seen, lines[own] * counts):
                context, whole, moving = context[:1], group, seen
                seen, gaps = _firsts(seen, group), _firsts(gaps, group)
                break
            others = np.maximum(counts - seen, 1)
            context.append((totals - lines[own]) / others)
            # Its slope on the treatment and the outcome may differ between groups as well.
            for line in (
                lines[mains[self._central[mains]]][:MOST_DIRECTIONS] if len(totals) == 1 else ()
            ):
                level = group_means(line[None], group)
                products = lines[own] * (line - level)
                slope = (np.bincount(group, products[0])[group] - products) / others
                context += [level, slope * (line - level)]
        pairs = self._pairs(mains, np.vstack([lines[own], gaps - gaps.mean()]), int(seen.sum()))
        steady, others, holes = map(np.flatnonzero, (seen & ~moving, seen & moving, gaps))
        return Equation(
            lines,
            own,
            mains,
            pairs,
            self._triples(pairs, int(seen.sum())),
            *self._apart(target, mains, seen),
            np.vstack(context),
            steady,
            others,
            holes,
            whole,
        )

    def _apart(self, target: Variable, mains: Ints, seen: Flags) -> tuple[Floats, Floats]:
        """Set apart the arms, and then other categories, while each cell keeps enough donors.

        A variable's spread may differ between them, and a donor brings its own. The treatment
        and the outcome keep to their cluster instead, if they can, as the effect may vary by it.
        """
        (lines, owner), shifts = self._coded, np.zeros(len(mains))
        for group in self.groups if target.central else ():
            if np.bincount(group, seen)[group].min() >= FEWEST_DONORS:
                return shifts, 2.0 * FAR * group
        discrete = np.unique(owner[mains[~self._numeric[mains]]])
        for number in sorted(discrete, key=lambda one: not self.variables[one].central)[
            :MOST_CELLS
        ]:
            wider, own = shifts.copy(), owner[mains] == number
            wider[own] = (FAR + 2 * shifts.sum()) * np.arange(1, own.sum() + 1)
            rows = (seen | target.gaps) & self.variables[number].seen
            cell = np.unique((wider @ lines[mains])[rows].round(3), return_inverse=True)[1]
            donors = np.bincount(cell, seen[rows], 1)
            if len(donors) <= MOST_CELLS and donors.min() >= FEWEST_DONORS:
                shifts = wider
        return shifts, np.zeros(len(seen))

    def _pairs(self, mains: Ints, targets: Floats, rows: int) -> Ints:
        """The lines to multiply: those of two variables, or a number's with itself."""
        lines, owner = self._coded
        central = self._central
        pulls = np.abs(lines[mains] @ targets.T) / np.linalg.norm(targets, axis=1).clip(1e-12)
        ranked = np.argsort(-pulls.max(axis=1), kind="stable")[:MOST_PARTNERS]
        partners = np.union1d(mains[ranked], mains[central[mains]])
        left, right = pairs = partners[np.array(np.triu_indices(len(partners)))]
        square = (left == right) & self._numeric[left]
        every = square | (owner[left] != owner[right])
        if every.sum() <= min(rows / ROWS_PER_PAIR, MOST_PAIRS):
            return pairs[:, every]
        return pairs[:, square | (every & (central[left] | central[right]))]

    def _triples(self, pairs: Ints, rows: int) -> Ints:
        """Treatment by outcome by each category, if there is room. How much the outcome says of
        a variable differs wherever that variable's effect does."""
        central = self._central
        both = np.flatnonzero(central[pairs].all(axis=0) & (pairs[0] != pairs[1]))
        thirds = np.intersect1d(pairs, np.flatnonzero(~central & ~self._numeric))
        triples = np.array([both.repeat(len(thirds)), np.tile(thirds, len(both))])
        room = min(rows / ROWS_PER_PAIR, MOST_PAIRS) - pairs.shape[1]
        return triples if triples.shape[1] <= room else triples[:, :0]

    @cached_property
    def _central(self) -> Flags:
        return np.array([one.central for one in self.variables])[self._coded[1]]

    @cached_property
    def _numeric(self) -> Flags:
        """The lines that have more than two values."""
        many = [
            not one.unordered and len(np.unique(one.values[one.seen])) > 2 for one in self.variables
        ]
        return np.array(many)[self._coded[1]]

    def draw(self, cycles: int, rng: np.random.Generator) -> dict[int, Ints]:
        """For each variable with gaps, the row from which every row takes its value."""
        coded, sources = self._coded[0], dict[int, Ints]()
        lines = coded.copy()

        def give(number: int, donors: Ints) -> None:
            one, source = self.equations[number], np.arange(coded.shape[1])
            if one.whole is None:
                source[one.gaps] = donors
            else:
                # A cluster's own value comes before any donor's.
                by_cluster, gaps = np.zeros_like(source), self.variables[number].gaps
                by_cluster[one.whole[one.gaps]] = donors
                by_cluster[one.whole[one.seen]] = one.seen
                source[gaps] = by_cluster[one.whole[gaps]]
            sources[number], lines[one.own] = source, coded[one.own].take(source, axis=1)

        for number, one in self.equations.items():
            give(number, rng.choice(one.seen, len(one.gaps)))
        varying = {k: one for k, one in self.equations.items() if one.own.stop > one.own.start}
        for _ in range(cycles if len(varying) > 1 else 1):
            for number, one in varying.items():
                give(number, one.donors(lines, rng))
        return sources


def _firsts(rows: Flags, group: Ints) -> Flags:
    """The first of these rows in each group."""
    places, firsts = np.flatnonzero(rows), np.zeros_like(rows)
    firsts[places[np.unique(group[places], return_index=True)[1]]] = True
    return firsts
