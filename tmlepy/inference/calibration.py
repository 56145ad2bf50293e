"""The influence curve behind `variance="calibrated"`.

The textbook curve is right in large samples when every model is. This one is the estimator's
own first-order error: it includes the error of each parametric model, and it undoes the way in
which a fit shrinks the residuals of the rows that pull on it most.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tmlepy.arrays import ALL_LINES, Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.sandwich import FittedGLM

# Leverage reaches 1 in a row that is fitted exactly. Held-out residuals need less repair.
MOST_LEVERAGE = 0.99
MOST_LEVERAGE_HELD_OUT = 0.9
FEWEST_DEGREES = 3
FEW_EVENTS = 3
FEW_ROWS = 30


class Dependence(NamedTuple):
    """A GLM, and some sums' derivatives in its predictions on these `lines`.

    If its rows are not the data's own, each belongs to a `person`.
    """

    glm: FittedGLM
    derivative: Floats
    lines: slice = ALL_LINES
    person: Ints | None = None


class EventCounts(NamedTuple):
    """How many outcomes each mean rests on, and how many of them are not zero.

    Some may be `open`, as after censoring, and so neither. What a lack of events shows is then
    `worth` fewer outcomes.
    """

    outcomes: Ints
    events: Ints
    binary: bool
    open: Ints | int = 0
    worth: Floats | None = None

    @property
    def scarcer(self) -> Ints:
        """For a binary outcome: the events or the non-events, whichever are fewer."""
        return np.minimum(self.events, self.outcomes - self.open - self.events)

    def unseen_variance(self, fitted_exactly: bool) -> Floats:
        """A binary outcome that leaves no residuals still varies.

        An arm without events may have a risk of 3 in its count (the rule of three). A model
        that separates the outcomes is charged one wrong prediction in each arm.
        """
        size = self.outcomes if self.worth is None else self.worth
        return (np.where(self.scarcer == 0, 1.5, fitted_exactly) / size) ** 2


class Shrinking(Protocol):
    """A fitted model that draws its predictions toward its own outcomes."""

    @property
    def leverage(self) -> Floats: ...

    @property
    def shared(self) -> tuple[Floats, Floats] | None:
        """With clusters: for each row, its cluster's mean residual and that one's leverage."""

    @property
    def roomy(self) -> bool:
        """Whether it has so many rows for each coefficient that its leverages are small."""


class Repair(NamedTuple):
    """A residual as it was before the fits shrank it: times `factor`, plus any `shift`."""

    factor: Floats
    shift: Floats | None = None

    def until(self, periods: int) -> Repair:
        """That of the first periods, where it has a line for each."""
        shift = None if self.shift is None else self.shift[:periods]
        return Repair(np.atleast_2d(self.factor)[:periods], shift)

    def error(self, terms: Floats, weights: Floats | float) -> Floats:
        """Repair some `terms`, which are `weights` times residuals."""
        terms = terms * self.factor
        return terms if self.shift is None else terms + weights * self.shift


def repair(
    leverage: Floats | float, glm: Shrinking | None = None, one_of_many: bool = False
) -> Repair:
    """Undo the `leverage` of the last step or, where it is larger, that of the GLM before it.

    If the GLM is `one_of_many`, small leverages are not worth their cost.
    """
    if glm is None or (one_of_many and glm.roomy):
        return Repair(_restoring(leverage, MOST_LEVERAGE_HELD_OUT))
    most = MOST_LEVERAGE_HELD_OUT if one_of_many else MOST_LEVERAGE
    leverage = np.maximum(leverage, glm.leverage) if np.size(leverage) > 1 else glm.leverage
    factor = _restoring(leverage, most)
    if glm.shared is None:
        return Repair(factor)
    # The model also shrinks what a cluster's residuals share. Restoring only that part leaves a
    # comparison within clusters alone.
    shared, of_cluster = glm.shared
    return Repair(factor, shared * (_restoring(np.maximum(of_cluster, leverage), most) - factor))


def _restoring(leverage: Floats | float, most: float) -> Floats:
    left = np.asarray(1.0 - leverage)
    # One pass finds that no cap is needed, in a fraction of the time that it takes to apply one.
    if left.min() < 1 - most:
        np.maximum(left, 1 - most, out=left)
    return np.divide(1, left, out=left)


def error_of_weights(
    dependences: Iterable[Dependence], rows: int, repaired: bool = True, one_of_many: bool = False
) -> Floats | float:
    """Each row's effect on some sums through the GLMs behind their weights."""
    by_glm: dict[FittedGLM, Dependence] = {}
    for one in dependences:
        if other := by_glm.get(one.glm):
            one = one._replace(derivative=one.derivative + other.derivative)
        by_glm[one.glm] = one
    most = MOST_LEVERAGE_HELD_OUT if one_of_many else MOST_LEVERAGE
    total = None
    for glm, derivative, _, person in by_glm.values():
        error = glm.influence(derivative)
        if repaired and not (one_of_many and glm.roomy):
            error *= _restoring(glm.leverage, most)
        if person is not None:
            error = np.array([np.bincount(person, line, rows) for line in error])
        total = error if total is None else total + error
    return 0.0 if total is None else total


class Noise(NamedTuple):
    """The `variance` that a mean's residuals give, and one over the rows that this rests on.

    `per_unit` is what that would be if each of its `outcomes` had a variance of 1, and `total` is
    the sum of their weights.
    """

    variance: float = 0
    concentration: float = 0
    per_unit: float = 0
    outcomes: int = 1
    total: float = 1


def residual_noise(error: Floats, weights: Floats, sampling: Sampling) -> Noise:
    """From the weights that a mean gives to the outcomes."""
    weights, part = sampling.weighted(weights), sampling.weighted(error)
    squares, rows = weights * weights, sampling.n_rows
    total = float(weights.dot(weights))
    return Noise(
        float(part.dot(part)) / rows**2,
        float(squares.dot(squares)) / max(total**2, 1e-300),
        total / rows**2,
        max(int(np.count_nonzero(squares > 0)), 1),
        float(weights.sum()) / rows,
    )


def missed_variance(risk: float, noise: Noise, weight: float, chained: bool) -> float:
    """Residuals cannot show the events that heavily weighted rows might have had.

    Where events are few and weights unequal, the variance is raised toward the binomial one for
    the effective sample, with two events and two non-events added (Agresti and Coull). `weight`
    scales down rows that were sampled for their event.

    Weights that are `chained` over periods have so long a tail that most samples miss it. The same
    is then done wherever few rows carry the variance, and weights that fall short of 1 are made up.
    """
    size, risk = 1 / max(noise.per_unit * weight, 1e-100), min(max(risk, 0), 1)
    if chained:
        size = max(size * min(max(noise.total, 0), 1) ** 2, min(size, 2))
    shrunk, unequal = (risk * size + 2) / (size + 4), max(1 - size / noise.outcomes, 0)
    few = math.exp(-size * risk * (1 - risk) / FEW_EVENTS)
    if chained:
        few = max(few, math.exp(-1 / max(FEW_ROWS * noise.concentration, 1e-3)))
    return few * unequal * max(shrunk * (1 - shrunk) / max(size, 1e-300) - noise.variance, 0)


class DegreesOfFreedom(NamedTuple):
    """Why a variance is itself uncertain, which calls for Student's t.

    The degrees of freedom follow from each mean's `noise`, from the influence curve's `kurtosis`,
    or from whichever of the two gives fewer. Any `allowance` in the means' covariance is not
    estimated from the curve, and so adds to them. A mean's interval also `leans` toward its skew.
    """

    noise: Sequence[Noise] = ()
    kurtosis: bool = False
    allowance: Floats | None = None
    leans: bool = True


def weight_df(noise: Sequence[Noise], loadings: Floats, variances: Floats, units: int) -> Floats:
    """Satterthwaite's degrees of freedom for combinations of the means.

    Equal weights give infinity, since the repair for leverage has already paid for them.
    """
    parts = loadings**2 * np.array([one.variance for one in noise])
    # The parts exceed the whole where the means' errors cancel.
    parts /= np.maximum(variances, parts.sum(axis=1) + 1e-300)[:, None]
    excess = (parts**2).dot([one.concentration for one in noise]) - 1 / units
    df = np.divide(1, excess, out=np.full(len(excess), np.inf), where=excess > 0)
    return np.maximum(df, FEWEST_DEGREES)


def effective_size(weights: Floats) -> float:
    """Kish's effective sample size."""
    return float(weights.sum() ** 2 / max(float(weights @ weights), 1e-300))


def skewness(deviations: Floats, std_err: Floats) -> Floats:
    """The skewness of each estimate."""
    scaled = deviations / np.where(std_err > 0, std_err, np.inf)[:, None]
    return np.vecdot(scaled * scaled, scaled)
