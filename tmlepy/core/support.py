"""Who in a mean's population has no followers like them, and what that adds to its variance."""

import re
from collections.abc import Sequence
from dataclasses import field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.data import Data
from tmlepy.core.holes import LEAST_THIN_END, Run, RunSearch
from tmlepy.designs.sampling import Sampling
from tmlepy.learners.features import Features
from tmlepy.record import record

# The 95% interval is to reach as far as a hole can move the mean.
Z_95 = 1.96
# The outcome's range, but for this share at each end.
TAILS = 0.005
MOST_DOUBT = 3


class Gap(NamedTuple):
    """Rows without support: in holes if `sharp`, and else in thin ends.

    `mass` is each row's weight in a mean, as far as that is unknown. The `longest` run can be
    described by the `features`, which are those of a later `period` if one is given. If they
    are another population's, the gap is `elsewhere`, and every row has its mass.
    """

    mass: Floats
    sharp: bool
    longest: Flags
    features: Features
    period: int | None = None
    elsewhere: bool = False

    def times(self, weights: Floats | Flags | float) -> Gap:
        return self._replace(mass=self.mass * weights)


class Following(NamedTuple):
    """For how many `steps` each row `stayed` with a rule, and whether an event then `ended` it."""

    stayed: Ints | Flags
    steps: int = 1
    ended: Flags | None = None

    def unknown(self, rows: Flags) -> float:
        """The share of these rows whose outcome is open when the last of them leaves: their
        Kaplan-Meier estimate."""
        if self.ended is None:
            return 1.0
        stayed = np.minimum(self.stayed[rows], self.steps)
        at_risk = np.bincount(stayed, minlength=self.steps + 1)[::-1].cumsum()[::-1]
        events = np.bincount(stayed, self.ended[rows], self.steps + 1)
        return float(np.prod(1 - events[:-1] / np.maximum(at_risk[:-1], 1)))


@record
class Support:
    """Searches these `features` for gaps. They may hold only the first of the data's rows.

    `scores` are further lines to search along, such as learned propensities.
    """

    features: Features
    sampling: Sampling
    scores: Sequence[Floats] = field(default=(), kw_only=True)

    @cached_property
    def _search(self) -> RunSearch:
        """Along the covariates and, since a first level has no dummy, each category's sum."""
        lines, categories = self.features.x.T[1:], dict[str, list[int]]()
        for number, name in enumerate(self.features.columns.names[1:]):
            if level := re.fullmatch(r"([^:]*)\[T\.[^:]*\]", name):
                categories.setdefault(level[1], []).append(number)
        sums = [lines[own].sum(axis=0) for own in categories.values() if len(own) > 1]
        lines = np.vstack([lines, *sums, *self.scores]) if sums or self.scores else lines
        # Imputed values pile up on their donors', which lengthens runs by chance.
        doubt = min(1 / max(1 - self.sampling.copied, 0.1) ** 2, MOST_DOUBT)
        return RunSearch(lines, self.sampling.clusters, doubt)

    def gaps(
        self, following: Following, among: Flags | None = None, groups: Sequence[Floats] = ()
    ) -> list[Gap]:
        """Search all the rows `among` some, and then each subgroup of them."""
        followed = following.stayed >= following.steps
        everyone = np.ones(len(followed), dtype=bool)
        asked = everyone if among is None else among
        counted = asked if following.ended is None else asked & (followed | ~following.ended)
        found: dict[bool, list[Run]] = {True: [], False: []}
        for inside in [everyone, *(group > 0 for group in groups)]:
            for run in self._search.runs((counted & inside).nonzero()[0], followed):
                found[run.sharp].append(run._replace(rows=run.rows & inside))
        gaps, left = [], everyone
        for sharp, own in found.items():
            if own and (members := np.any([run.rows for run in own], axis=0) & left).any():
                mass, left = members * following.unknown(members & asked), ~members
                longest = max(own, key=lambda run: run.rows.sum() * (1.25 if run.plain else 1))
                gaps.append(Gap(mass, sharp, longest.rows, self.features))
        return gaps


@record
class ArmSupport(Support):
    """The gaps of a treatment at one time. Each is searched for once."""

    data: Data
    groups: Sequence[Floats] = ()
    randomized: bool = False

    @cached_property
    def moved(self) -> list[list[Gap]]:
        """For rows that are set to each arm. In a trial, only chance keeps anyone from one."""
        if self.randomized:
            return self.staying
        return [self.gaps(Following(rows > 0), None, self.groups) for rows in self.data.received]

    @cached_property
    def staying(self) -> list[list[Gap]]:
        """For rows that keep each arm, and only need their outcome to be observed."""
        following = Following(self.data.observed)
        return [self.gaps(following, rows, self.groups) for rows in self.data.assigned]


def shares(gaps: Sequence[Sequence[Gap]], sampling: Sampling) -> Floats:
    """Each mean's share in holes, and in thin ends."""
    found = np.zeros((2, len(gaps)))
    for number, own in enumerate(gaps):
        for gap in own:
            found[int(not gap.sharp), number] += abs(sampling.mean(gap.mass))
    return found


def overlaps(gaps: Sequence[Sequence[Gap]], sharp: bool) -> Floats:
    """The correlations of the means' unknown parts. Two rules that agree in a hole share it."""
    sources: dict[int, dict[int, Floats]] = {}
    for number, own in enumerate(gaps):
        for gap in (one for one in own if one.sharp == sharp):
            masses = sources.setdefault(id(gap.longest), {})
            masses[number] = masses.get(number, 0) + gap.mass
    products = np.zeros((len(gaps), len(gaps)))
    for masses in sources.values():
        lines = np.array([*masses.values()])
        products[np.ix_([*masses], [*masses])] += lines @ lines.T
    sizes = np.sqrt(products.diagonal()) + 1e-100
    return products / sizes / sizes[:, None]


def allowance(shares: Floats, means: Floats, y: Floats | None, unexplained: float | None) -> Floats:
    """How far each mean may be off, as a standard deviation: for its holes, and its thin ends.

    `y` holds the outcomes, unless they are binary.
    In a hole, the mean may be anywhere in the outcome's range. A model is trusted a little way
    into a thin end. Further in, it is taken to err by half the spread that it leaves `unexplained`,
    or by one unit of log odds. Weights alone leave out the whole end, and err by twice as much.
    """
    holes, thin = shares
    if y is None:
        risks = means.clip(0, 1)
        reach, error = np.maximum(risks, 1 - risks), 2 * risks * (1 - risks)
    else:
        low, high = np.quantile(y, [TAILS, 1 - TAILS])
        reach = np.maximum(means - low, high - means)
        error = np.full(len(means), y.std() if unexplained is None else unexplained)
    if unexplained is not None:
        thin = np.maximum(thin - LEAST_THIN_END, 0) / 2
    return np.array([holes * reach / Z_95, thin * error])
