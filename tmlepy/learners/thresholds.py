"""A few soft thresholds and their products, for a weak signal with steps and corners.

Boosting finds those too, but spends many small trees on each, and their noise adds up. Here a term
enters only if the evidence for it outweighs the search, and its threshold is then averaged over
the places that fit. Columns are cut into bins, so a term's shape is a table over its column's.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.lazy import load, special
from tmlepy.learners.base import Fit, Learner, SeparateFits, Task
from tmlepy.learners.glm import Mean
from tmlepy.record import record

BINS, MOST_TERMS, MOST_PARENTS = 64, 14, 7
# On the scale of ranks, from 0 to 1.
PLACES, WIDTHS = np.arange(2, 39) / 40, (0.004, 0.03, 0.09)
# The prior weight of a straight line among a column's shapes.
STRAIGHT = 0.25
# The log evidence that a term needs, beyond the logarithm of the number tried.
DOUBT = 2.0


class Term(NamedTuple):
    """A `shape` of one `column`, perhaps times an earlier term or, if `flipped`, its other side."""

    column: int
    shape: Floats
    parent: int | None = None
    flipped: bool = False


@dataclass(frozen=True)
class Thresholds(Learner):
    """Least squares on the terms that a forward search finds."""

    name = "thresholds"

    def fit(self, task: Task) -> Fit:
        if not np.ptp(task.x, axis=0).any():
            return Mean().fit(task)
        task = task.thinned(50_000)
        bins = _Bins(task.x)
        return SeparateFits(task.threads.map(partial(_search, bins, task), task.models))


class _Bins:
    """Each column's bins, and the (columns, shapes, bins) tables to choose from."""

    def __init__(self, x: Floats) -> None:
        rows, self.columns = len(x), np.flatnonzero(np.ptp(x, axis=0))
        levels = np.arange(1, BINS) / BINS
        self.edges = np.quantile(x[:, self.columns], levels, axis=0, method="lower").T
        self.codes = _binned(x, self.columns, self.edges)
        places = (self.codes + BINS * np.c_[: len(self.columns)]).ravel()
        entries = np.ones(len(places)), (places, np.resize(np.arange(rows), len(places)))
        self._sums = load("scipy.sparse").csr_array(entries, shape=(BINS * len(self.codes), rows))
        sizes = self.sums(np.ones((1, rows)))[..., 0]
        ranks = (sizes.cumsum(axis=1) - sizes / 2) / rows
        values = x.T[self.columns]
        sums = np.array(
            [*map(partial(np.bincount, minlength=BINS), self.codes, values, strict=True)]
        )
        centred = sums / np.maximum(sizes, 1) - values.mean(axis=1, keepdims=True)
        lines = centred / values.std(axis=1, keepdims=True)
        steps = [special().expit((ranks[:, None] - PLACES[:, None]) / width) for width in WIDTHS]
        self.shapes = np.concatenate([lines[:, None], *steps], axis=1)
        others = self.shapes.shape[1] - 1
        self.prior = np.log(np.r_[STRAIGHT, np.full(others, (1 - STRAIGHT) / others)])

    def sums(self, lines: Floats, column: int | None = None) -> Floats:
        """Each line's sum in each bin: (columns, bins, lines), for all columns or one."""
        if column is None:
            return np.reshape(self._sums @ lines.T, (-1, BINS, len(lines)))
        return np.array([np.bincount(self.codes[column], one, BINS) for one in lines]).T[None]


def _binned(x: Floats, columns: Ints, edges: Floats) -> Ints:
    return np.array([*map(np.searchsorted, edges, x.T[columns], strict=True)])


def _design(terms: list[Term], codes: Ints) -> Floats:
    lines = np.ones((len(terms) + 1, codes.shape[1]))
    for line, term in zip(lines[1:], terms, strict=True):
        line *= term.shape[codes[term.column]] * _parent(term, terms, lines)
    return lines


def _parent(term: Term, terms: list[Term], lines: Floats) -> Floats:
    if term.parent is None:
        return lines[0]
    line = lines[term.parent + 1]
    return _parent(terms[term.parent], terms, lines) - line if term.flipped else line


def _descendants(number: int, terms: list[Term]) -> list[int]:
    """A term, and all that have it as a factor."""
    found = [number]
    for later, term in enumerate(terms):
        if term.parent in found:
            found.append(later)
    return found


def _search(bins: _Bins, task: Task, model: int) -> _Sum:
    y, root, terms = task.target(model), np.sqrt(task.training_weights(model)), list[Term]()

    def evidence(others: Floats, parents: list[Floats], column: int | None = None) -> list[Floats]:
        """For each parent, the (columns, shapes) log evidence for it times a shape."""
        axes, sizes, _ = np.linalg.svd((others * root).T, full_matrices=False)
        basis = axes.T[sizes > 1e-8 * sizes[0]]
        residuals, found = y * root - (basis @ (y * root)) @ basis, []
        shapes = bins.shapes if column is None else bins.shapes[[column]]
        for parent in (one * root for one in parents):
            sums = bins.sums(
                np.vstack([residuals, basis, parent, parent * residuals**2]) * parent, column
            )
            along, (size, noise) = shapes @ sums[..., :-2], (shapes**2 @ sums[..., -2:]).T
            free = size.T - (along[..., 1:] ** 2).sum(axis=-1)
            # A term's own rows set its noise, but a few quiet ones must not make it look sure.
            variance = np.maximum(
                noise.T / (size.T + 1e-300), residuals @ residuals / np.count_nonzero(root)
            )
            gain = (
                along[..., 0] ** 2 / np.maximum(free, 1e-4 * size.T + 1e-300) / (variance + 1e-300)
            )
            found.append(gain / 2 + bins.prior)
        return found

    def fitted() -> tuple[Floats, Floats]:
        lines = _design(terms, bins.codes)
        return lines, np.linalg.lstsq((lines * root).T, y * root, rcond=1e-8)[0]

    while len(terms) < MOST_TERMS:
        lines = _design(terms, bins.codes)
        parents = range(min(len(terms), MOST_PARENTS))
        kinds = [Term(0, y), *(Term(0, y, k, flip) for k in parents for flip in (False, True))]
        logs = np.array(evidence(lines, [_parent(one, terms, lines) for one in kinds]))
        totals: Any = special().logsumexp(logs, axis=2) - np.log(logs.shape[1])
        totals[1:] -= np.log(len(kinds))
        kind, column = map(int, np.unravel_index(totals.argmax(), totals.shape))
        if totals[kind, column] < DOUBT:
            break
        shape = bins.shapes[column, logs[kind, column].argmax()]
        terms.append(kinds[kind]._replace(column=column, shape=shape))
        for number, term in enumerate(terms):  # Each shape again, given all the others.
            lines, coef = fitted()
            own = _descendants(number, terms)
            ends = (term._replace(shape=np.full(BINS, end)) for end in (0.0, 1.0))
            at_0, at_1 = (
                _design([*terms[:number], end, *terms[number + 1 :]], bins.codes) for end in ends
            )
            others = np.vstack([np.delete(lines, np.add(own, 1), axis=0), coef @ at_0])
            (logs,) = evidence(others, [coef @ (at_1 - at_0)], term.column)[0]
            chances = special().softmax(logs)
            # A line and a step are in different units, so they are never mixed.
            chances = np.r_[1, 0 * chances[1:]] if chances[0] > 0.5 else np.r_[0, chances[1:]]
            terms[number] = term._replace(shape=chances @ bins.shapes[term.column] / chances.sum())
    # New rows need bins only in the columns that are used.
    used = [term.column for term in terms] or [0]
    placed = [term._replace(column=place) for place, term in enumerate(terms)]
    return _Sum(placed, fitted()[1], bins.columns[used], bins.edges[used])


@record
class _Sum:
    terms: list[Term]
    coef: Floats
    columns: Ints
    edges: Floats

    def __call__(self, x: Floats) -> Floats:
        return self.coef @ _design(self.terms, _binned(x, self.columns, self.edges))
