"""What a ranking of people shows of their effects, from each one's doubly robust score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.designs.schemes import group_means


class Ranked(NamedTuple):
    """Some `rows`, with a `priority` that owes nothing to their outcomes."""

    rows: Ints
    priority: Floats

    def positions(self, weights: Floats, rng: np.random.Generator | None) -> Floats:
        """The share of the rows at or below each. Ties are broken at random, or else averaged."""
        own = weights[self.rows]
        order = np.lexsort(
            [np.zeros(len(own)) if rng is None else rng.random(len(own)), self.priority]
        )
        shares = np.empty(len(own))
        shares[order] = own[order].cumsum() / own.sum()
        ties = np.unique(self.priority, return_inverse=True)[1]
        return group_means(shares[None], ties)[0] if rng is None else shares


def positions(parts: Sequence[Ranked], weights: Floats, rng: np.random.Generator | None) -> Floats:
    """Each row's place within its own part, from 0 to 1. Rows in no part have NaN."""
    found = np.full(len(weights), np.nan)
    for part in parts:
        found[part.rows] = part.positions(weights, rng)
    return found


class Sums(NamedTuple):
    """Some weighted means of the scores: their `values`, their `curves`, and each row's `loads`."""

    values: Floats
    curves: Floats
    loads: Floats

    def linear(self, matrix: Floats) -> Sums:
        return Sums(*(matrix @ one for one in self))


def group_effects(scores: Floats, members: Floats, sampling: Sampling) -> Sums:
    """The mean score in each line of members."""
    shares, sizes = sampling.mean(members), members.sum(axis=1)
    values = sampling.mean(members * scores) / shares
    # Each group spends a degree of freedom of its own.
    factor = np.sqrt(sizes / np.maximum(sizes - 1, 1) * (1 - 1 / sampling.n_rows)) / shares
    curves = members * (scores - values[:, None]) * factor[:, None]
    return Sums(values, curves, members / shares[:, None])


def rates(scores: Floats, parts: Sequence[Ranked], sampling: Sampling) -> Sums:
    """The AUTOC and the Qini coefficient (Yadlowsky et al. 2025)."""
    (curves, pulls), judged = np.zeros((2, 2, sampling.n_rows)), np.zeros(sampling.n_rows)
    for part in parts:
        order = np.argsort(-part.priority, kind="stable")
        rows, ties = part.rows[order], np.unique(part.priority[order], return_inverse=True)[1]
        weights = sampling.weights[rows]
        so_far, centred = weights.cumsum(), scores[rows] - np.average(scores[rows], weights=weights)
        emphasis = np.array([np.ones(len(rows)), so_far / so_far[-1]])
        loads, later = (
            group_means((emphasis * weights * one / so_far)[:, ::-1].cumsum(axis=1)[:, ::-1], ties)
            for one in (1, centred)
        )
        loads -= np.average(loads, axis=1, weights=weights)[:, None]
        own = loads * centred - later
        # Each part's curve has its own estimate as its mean. Centred, one cluster would have none.
        own += np.average(later, axis=1, weights=weights)[:, None]
        curves[:, rows], pulls[:, rows], judged[rows] = own, loads, 1
    share = judged / sampling.mean(judged)
    values = sampling.mean(curves * share)
    return Sums(values, (curves - values[:, None]) * share, pulls * share)


def pooled_z(lines: Floats, parts: Sequence[Ranked], sampling: Sampling) -> float:
    """The sum of each part's z statistic for a mean of zero, scaled to be one itself."""
    statistics = []
    for part in parts:
        weights, curve = sampling.weights[part.rows], np.zeros((1, sampling.n_rows))
        own = lines[part.rows]
        curve[0, part.rows] = own * weights
        error = float(np.linalg.norm(sampling.deviations(curve))) * sampling.n_rows
        statistics.append(float(own @ weights) / error if error else 0.0)
    return sum(statistics) / len(parts) ** 0.5


def centred(values: Floats, part: Ranked, sampling: Sampling) -> Floats:
    """Values of a part's rows, less their mean."""
    return (
        values - np.average(values, weights=sampling.weights[part.rows])
        if np.ptp(values)
        else 0 * values
    )
