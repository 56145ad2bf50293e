"""The hazard TMLE (17.4, 18.2): a clever covariate for each period's risk, all fitted together."""

from collections.abc import Sequence

import numpy as np

from tmlepy.arrays import Floats, Ints, running, scaled
from tmlepy.learners.families import BINOMIAL
from tmlepy.learners.linalg import ImplicitDesign
from tmlepy.learners.newton import newton
from tmlepy.questions.survival.curve import Curve, inner
from tmlepy.questions.survival.follow_up import Node
from tmlepy.record import record

MOST_ROUNDS = 50
# The fit stops once no risk has this many standard errors left to move.
TOLERANCE = 1e-3


@record
class Clever(ImplicitDesign):
    """For the risk by period k, I(t <= k) times a sum of terms, each `by_end[k] * by_period[t]`.

    Each `by_period` has a line for each hazard.
    """

    by_end: Sequence[Floats]
    by_period: Sequence[Floats]
    aimed: Floats

    @classmethod
    def of(cls, curve: Curve, h: Floats | float, aimed: Floats) -> Clever:
        terms, ones = [*zip(*curve.stakes, strict=True)], np.ones((1, 1))
        by_end = [ones if like[0].by_end is None else like[0].by_end for like in terms]
        by_period = [scaled(np.array([one.by_period for one in like]), h) for like in terms]
        return cls(by_end, by_period, aimed)

    @property
    def shape(self) -> tuple[int, int]:
        return self.by_period[0].size, len(self.aimed)

    def take(self, people: Ints) -> Clever:
        by_end = [one if one.size == 1 else one.take(people, axis=-1) for one in self.by_end]
        return Clever(by_end, [one.take(people, axis=-1) for one in self.by_period], self.aimed)

    def times(self, coef: Floats) -> Floats:
        epsilon = (coef @ self.aimed)[:, None]
        onward = (running((epsilon * by_end)[::-1])[::-1] for by_end in self.by_end)
        return inner(self.by_period, onward).ravel()

    def __rmatmul__(self, values: Floats) -> Floats:
        values = values.reshape(self.by_period[0].shape)
        totals = (running(np.einsum("jtn,jtn->tn", one, values)) for one in self.by_period)
        return self.aimed @ inner(self.by_end, totals).sum(axis=1)

    def gram(self, weights: Floats) -> Floats:
        weights, upper = weights.reshape(self.by_period[0].shape), np.zeros((1, 1))
        for by_end, by_period in zip(self.by_end, self.by_period, strict=True):
            totals = (
                running(np.einsum("jtn,jtn,jtn->tn", weights, by_period, other))
                for other in self.by_period
            )
            earlier = inner(self.by_end, totals)
            upper = upper + earlier @ np.broadcast_to(by_end, (len(by_end), earlier.shape[1])).T
        return self.aimed @ (np.triu(upper) + np.triu(upper, 1).T) @ self.aimed.T


def target(
    curve: Curve,
    nodes: Sequence[Node],
    h: Floats,
    weights: Floats,
    aimed: Floats,
    weighted: bool,
) -> tuple[Curve, list[Floats], bool]:
    """Update one arm's hazards until the `aimed` combinations of its risks have no bias left.

    `h` is 1 / (g G), and `weights` are zero in the other arms. A hazard of 0 or 1 stays.
    It also returns each round's epsilons, and whether they converged.
    """
    own, initial = np.flatnonzero(weights), np.array(curve.hazards)
    free = (initial > 0) & (initial < 1)
    y = np.array([node.happened[:, own] for node in nodes], dtype=float).ravel()
    at_risk = np.array([node.at_risk[:, own] for node in nodes]) & free[..., own]
    row_weights = (at_risk * weights[own] * (h[:, own] if weighted else 1)).ravel()
    epsilons: list[Floats] = []
    if not row_weights.any():
        return curve, epsilons, True
    eta = BINOMIAL.link(np.where(free, initial, 0.5))
    # In units of the likelihood, whose weights are not those of the variance.
    settled = TOLERANCE**2 * row_weights.sum() / np.count_nonzero(row_weights)
    tolerance = settled / max(row_weights.sum(), 1)
    for _ in range(MOST_ROUNDS):
        clever = Clever.of(curve, 1.0 if weighted else h, aimed)
        x, offset = clever.take(own), eta.take(own, axis=-1).ravel()
        root = newton(x, y, row_weights, BINOMIAL, offset=offset, tolerance=tolerance)
        epsilons.append(root.coef)
        eta += clever.times(root.coef).reshape(eta.shape)
        curve = Curve(list(np.where(free, BINOMIAL.mean(eta), initial)), curve.any_cause)
        if row_weights @ ((y - BINOMIAL.mean(offset)) * (root.eta - offset)) <= 100 * settled:
            return curve, epsilons, root.converged
    return curve, epsilons, False
