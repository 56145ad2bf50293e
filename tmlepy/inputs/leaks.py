"""Find the outcome or the treatment among the covariates, also in disguise."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints, take_rows
from tmlepy.errors import TmlepyError, count, listing
from tmlepy.inputs.encoding import Encoder
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.spelling import as_code
from tmlepy.inputs.treatment import Treatment
from tmlepy.lazy import special
from tmlepy.learners.features import Features
from tmlepy.learners.linalg import invert
from tmlepy.record import record

# The share of a variable's variance that the covariates must leave unexplained.
UNEXPLAINED = 1e-8
# With fewer rows to spare than this, an exact fit can be chance.
SPARE_ROWS = 5
# A perfect order counts as a leak if chance would give it less often than this.
IMPOSSIBLE = 1e-8
# Rounding may tie this share of the rows, or of their pairs, that a leak would keep apart.
TIED = 0.1
# Among fewer rows than this, a strong marker often puts all cases above all others.
LEAST_ROWS_TO_OVERLAP = 100


@record
class Covariates:
    """A design without the treatment, and the data's columns behind each of its own."""

    x: Floats
    sources: Sequence[Sequence[str]]
    # Whether a column that only puts a variable in order counts, beside an exact linear function.
    by_order: bool = True

    @classmethod
    def of(cls, features: Features, encoder: Encoder, table: Frame) -> Covariates:
        """A spline's columns can hide a leak that their variable shows, so that is added."""
        width = features.x.shape[1] - len(features.columns.varying)
        terms = [term for block in encoder.blocks for term in block.terms][: width - 1]
        sources = [(), *([name for factor in term for name in factor.columns] for term in terms)]
        hidden = {
            name: column
            for factor in {factor for term in terms for factor in term if not factor.plain}
            for name in factor.columns
            if isinstance(column := table[name], np.ndarray)
        }
        x = features.x[:, :width]
        if hidden:
            x = np.vstack([x.T, *(column - column[0] for column in hidden.values())]).T
        return cls(x, [*sources, *([name] for name in hidden)])

    def beside(self, other: Covariates) -> Covariates:
        return Covariates(
            np.concatenate([self.x.T, other.x.T[1:]]).T, [*self.sources, *other.sources[1:]]
        )

    def check(
        self, role: str, y: Floats | None, observed: Flags, treatment: Treatment | None
    ) -> None:
        """Look at a spread of rows first: a leak shows there too. Most data stop there."""
        rows = np.flatnonzero(observed)
        some = rows[:: max(1, len(rows) // (100 + 2 * self.x.shape[1]))]
        if not any(self._leaks(role, y, treatment, some, final=False)):
            return
        for whom, columns in self._leaks(role, y, treatment, rows, final=True):
            involved = (name for own in compress(self.sources, columns) for name in own)
            names = [*dict.fromkeys(name.removesuffix(" (missing)") for name in involved)]
            raise TmlepyError(
                f"The {whom} is determined exactly by {listing(names)} in all "
                f"{count(len(rows), 'row')}, so the covariates hold it in disguise (as the row "
                "numbers of a sorted file do). Adjust only for what came before the treatment: "
                f"take {'what came later' if names[1:] else 'it'} out of the formula or, after a "
                f"'.', subtract it, as in '. - {as_code(names[-1])}'."
            )

    def _leaks(
        self, role: str, y: Floats | None, treatment: Treatment | None, rows: Ints, final: bool
    ) -> Iterator[tuple[str, Flags]]:
        x, outcomes = take_rows(self.x, rows), int(y is not None)
        suspects, roles = (
            np.empty((0, len(rows))) if y is None else y[None, rows],
            [role] * outcomes,
        )
        if treatment is not None:
            levels = len(treatment.arms.labels)
            arms = np.arange(1 if levels == 2 else levels)  # Of two, each stands for the other.
            suspects = np.concatenate([suspects, treatment.arm[rows] == arms[:, None]])
            roles += [f"treatment {treatment.arms.name!r}"] * len(arms)
        for line, involved in _linear(x, suspects, final):
            yield roles[line], involved
        for line, values in enumerate(suspects if self.by_order else ()):
            members = values == values.max()
            if line >= outcomes or (members | (values == values.min())).all():
                # Whole sites may be treated, so for an arm equal values count once.
                found = _splitting(x, members, final, by_value=line >= outcomes)
            else:
                found = _in_step(x, values, final)
            if found.any():
                yield roles[line], found


def _linear(x: Floats, suspects: Floats, final: bool) -> Iterator[tuple[int, Flags]]:
    """The suspects that are a linear function of the columns, with those involved."""
    suspects = suspects - suspects.mean(axis=1, keepdims=True)
    inverse = invert(x.T @ x)
    coefs = suspects @ x @ inverse
    total = (suspects**2).sum(axis=1)
    exact = ((suspects - coefs @ x.T) ** 2).sum(axis=1) <= UNEXPLAINED * total
    spare = len(x) - np.count_nonzero(inverse.diagonal())
    for line in np.flatnonzero(exact).tolist():
        involved = np.abs(coefs[line]) * x.std(axis=0) > 1e-3 * np.sqrt(total[line] / len(x))
        if not final or (involved.any() and (spare >= SPARE_ROWS or involved.sum() == 1)):
            yield line, involved


def _splitting(x: Floats, members: Flags, final: bool, by_value: bool) -> Flags:
    """The columns in which one group has a range of values to itself."""
    found = np.zeros(x.shape[1], dtype=bool)
    if members.all() or not members.any():
        return found
    groups = x[members], x[~members]
    for own, other in (groups, groups[::-1]):
        low, high = own.min(axis=0), own.max(axis=0)
        within = ((other >= low) & (other <= high)).sum(axis=0)
        for j in np.flatnonzero(within <= TIED * len(other) * (1 if final else 2)):
            ends = np.intersect1d(other[:, j], [low[j], high[j]])
            if np.isin(other[:, j], ends).sum() < within[j]:
                continue
            sizes = [len(np.unique(one[:, j])) if by_value else len(one) for one in groups]
            # A code or a dose may have one value that marks an arm.
            marks = by_value and low[j] == high[j] and not within[j] and len(own) >= SPARE_ROWS
            apart = np.isin(own[:, j], ends).mean() <= TIED and _is_no_chance(sizes, x.shape[1])
            found[j] |= (marks and sizes != [1, 1]) or apart or not final
    return found


def _in_step(x: Floats, y: Floats, final: bool) -> Flags:
    """The columns that never fall as `y` rises, or never rise: copies on another scale, rounded
    or cut into groups."""
    order = np.argsort(y)
    starts = np.flatnonzero(np.diff(y[order], prepend=-np.inf))
    low, high = (extreme.reduceat(x[order], starts) for extreme in (np.minimum, np.maximum))
    found = (high[:-1] <= low[1:]).all(axis=0) | (low[:-1] >= high[1:]).all(axis=0)
    found &= low.min(axis=0) < high.max(axis=0)
    for j in np.flatnonzero(found) if final else ():
        ties = [np.unique(one, return_counts=True)[1] for one in (x[:, j], y, x[:, j] + 1j * y)]
        by_x, by_y, by_either = (len(y) ** 2 - float(sizes @ sizes) for sizes in ties)
        coarser = ties[0] if by_x < by_y else ties[1]
        both_differ = by_x + by_y - by_either
        found[j] = (
            both_differ >= (1 - TIED) * min(by_x, by_y)
            and _is_no_chance(coarser, x.shape[1])
            and not _leaps(x[:, j], y)
        )
    return found


def _leaps(column: Floats, y: Floats) -> bool:
    """Whether two groups lie further apart than either is wide, as under a strong cause. Groups
    that were cut from the outcome meet at the cut."""
    levels = np.unique(column)
    if len(levels) != 2:
        return False
    lower, upper = sorted((y[column == level] for level in levels), key=np.min)
    widths = np.ptp(lower), np.ptp(upper)
    return bool(min(widths) > 0 and upper.min() - lower.max() > max(widths))


def _is_no_chance(sizes: Sequence[int] | Ints, tries: int) -> bool:
    """Whether groups of these sizes would almost never fall into order in so many tries."""
    gammaln = special().gammaln
    orders = gammaln(np.sum(sizes) + 1) - gammaln(np.add(sizes, 1)).sum()
    return bool(orders > np.log(tries / IMPOSSIBLE))
