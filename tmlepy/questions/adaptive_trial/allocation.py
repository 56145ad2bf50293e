"""A trial that learns its allocation: Neyman's rule, and the TMLE for its data (chapter 29)."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.fluctuation import Part, Submodel, Update, fluctuate, residual_weights
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError, count
from tmlepy.inference.calibration import EventCounts, repair
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.tails import long_tail
from tmlepy.learners.families import BINOMIAL, GAUSSIAN
from tmlepy.learners.linalg import leverage
from tmlepy.learners.newton import newton
from tmlepy.record import record

ARMS = np.arange(2)[:, None]
# A model needs this many outcomes in each arm, and this many for each coefficient.
PER_ARM, PER_COEFFICIENT = 2, 3
CLIP = 1e-4


@record
class Patients:
    """Patients with an outcome. `p_treated` is each one's probability of arm 1 when randomized.

    `x` is the working model's design under each arm: (arms, columns, rows).
    """

    y: Floats
    arm: Ints
    stratum: Ints
    p_treated: Floats
    x: Floats
    n_strata: int
    binary: bool

    def take(self, rows: Ints) -> Patients:
        lines = self.y[rows], self.arm[rows], self.stratum[rows], self.p_treated[rows]
        return Patients(*lines, self.x.take(rows, axis=2), self.n_strata, self.binary)

    @cached_property
    def g(self) -> Floats:
        """The probability of the arm received."""
        return np.where(self.arm, self.p_treated, 1 - self.p_treated)

    @property
    def event_counts(self) -> EventCounts:
        events = np.bincount(self.arm[self.y != 0], minlength=2)
        return EventCounts(np.bincount(self.arm, minlength=2), events, self.binary)

    @property
    def enough(self) -> bool:
        """Whether the working model can be fitted and leave residuals."""
        fewest = np.bincount(self.arm, minlength=2).min()
        return bool(fewest >= PER_ARM) and len(self.y) >= PER_COEFFICIENT * self.x.shape[1]

    @property
    def estimable(self) -> bool:
        return self.enough and bool(np.ptp(self.y))

    def own(self, lines: Floats) -> Floats:
        return np.where(self.arm, lines[1], lines[0])

    @property
    def tail(self) -> float:
        return 0.0 if self.binary else long_tail([self.y[self.arm == arm] for arm in (0, 1)])

    def by_cell(self, values: Floats | None = None) -> Floats:
        """Sums, or else counts, by arm and stratum."""
        cells = self.arm * self.n_strata + self.stratum
        return np.bincount(cells, values, 2 * self.n_strata).reshape(2, -1).astype(float)


class WorkingFit(NamedTuple):
    """Predictions by arm and row, and the residual variances and the design by arm and stratum."""

    q: Floats
    variances: Floats
    design: Floats
    leverage: Floats


@record
class Allocation:
    """Neyman's rule, kept `floor` from 0 and 1, in strata with `burn_in` outcomes in each arm.

    With `wait_for_all`, no stratum starts before the last. `fixed` probabilities replace the rule.
    """

    burn_in: int
    floor: float
    wait_for_all: bool = False
    fixed: Floats | None = None

    def at_first(self, n_strata: int) -> Floats:
        return np.full(n_strata, 0.5 if self.fixed is None else self.fixed)

    def __call__(self, patients: Patients) -> Floats:
        """Each stratum's probability of treatment for its next patients."""
        waiting = self.wait_for_all and patients.by_cell().min() < self.burn_in
        if self.fixed is not None or waiting or not patients.estimable:
            return self.at_first(patients.n_strata)
        return self.working_fit(patients).design[1]

    def working_fit(self, patients: Patients, with_leverage: bool = False) -> WorkingFit:
        """Fit twice, with the rows weighted to stand for a fixed design.

        That is first the balanced one, and then the one that the first fit suggests.
        """
        ready = patients.by_cell().min(axis=0) >= self.burn_in
        parts, cell_weights = _parts(patients), np.ones((2, patients.n_strata))
        for last in (False, True):
            weights = cell_weights[patients.arm, patients.stratum] / patients.g
            q, leverages = _regress(patients, parts, weights, with_leverage and last)
            variances = _variances(patients, q)
            spread = np.sqrt(variances)
            design = np.where(ready, spread / spread.sum(axis=0), 0.5)
            design = design.clip(self.floor, 1 - self.floor)
            cell_weights = design if patients.binary else design / variances
        return WorkingFit(q, variances, design, leverages)


def _parts(patients: Patients) -> list[tuple[Ints, Patients]]:
    """The rows of each model. A stratum too thin for its own keeps the first, of everyone."""
    parts: list[tuple[Ints, Patients]] = []
    for stratum in range(patients.n_strata):
        part = patients.take(rows := np.flatnonzero(patients.stratum == stratum))
        scarcer = min(part.y.sum(), (1 - part.y).sum()) if part.binary else np.inf
        if part.enough and scarcer >= PER_COEFFICIENT * part.x.shape[1]:
            parts.append((rows, part))
    everyone: Ints = np.arange(len(patients.y))
    return [(everyone, patients)] * (sum(len(rows) for rows, _ in parts) < len(everyone)) + parts


def _regress(
    patients: Patients, parts: list[tuple[Ints, Patients]], weights: Floats, with_leverage: bool
) -> tuple[Floats, Floats]:
    """The predictions under each arm, and the leverages if they are wanted."""
    q, leverages = np.empty((2, len(weights))), np.zeros(len(weights))
    family = BINOMIAL if patients.binary else GAUSSIAN
    for rows, part in parts:
        x, own = part.own(part.x).T, weights[rows] / weights[rows].mean()
        root = newton(x, part.y, own, family, tolerance=1e-12)
        q[:, rows] = family.mean(root.coef @ part.x)
        if with_leverage:
            leverages[rows] = leverage(x, own * family.slope(root.mean))
    return q.clip(CLIP, 1 - CLIP) if patients.binary else q, leverages


def _variances(patients: Patients, q: Floats) -> Floats:
    squares, sizes = (patients.y - patients.own(q)) ** 2, patients.by_cell()
    totals = np.maximum(patients.by_cell(1 / patients.g), 1)
    variances = patients.by_cell(squares / patients.g) / totals
    if patients.binary:
        # One imagined toss of a coin, so that an arm without events so far is not starved.
        return (sizes * variances + 0.25) / (sizes + 1)
    variances = np.where(sizes.min(axis=0) < PER_ARM, squares.mean(), variances)
    return np.maximum(variances, 1e-8 * patients.y.var())


def targeting(patients: Patients, fit: WorkingFit) -> Update:
    """The update under the fitted design, with the rows weighted to stand for it."""
    clever = ((1 if patients.binary else fit.variances) / fit.design)[:, patients.stratum]
    weights = (patients.arm == ARMS) / patients.g / clever
    part = Part(patients.y, fit.q, np.eye(2)[:, :, None] * clever, weights)
    sampling = Sampling.of(np.ones(len(patients.y)))
    return fluctuate([part], sampling, Submodel(linear=not patients.binary))[0]


def targeted_means(patients: Patients, allocation: Allocation, calibrated: bool) -> Estimate:
    """The TMLE of each arm's mean. Its errors form a martingale, so their squares add up."""
    if not patients.estimable:
        raise TmlepyError(
            f"{count(len(patients.y), 'outcome')} are too few for an estimate. It needs "
            f"{PER_ARM} in each arm and {PER_COEFFICIENT * patients.x.shape[1]} in all, not all "
            "the same. Wait for more, or adjust for less."
        )
    sampling = Sampling.of(np.ones(len(patients.y)))
    q, _, _, leverages = fit = allocation.working_fit(patients, with_leverage=calibrated)
    update, inverse = targeting(patients, fit), (patients.arm == ARMS) / patients.g
    means, errors = update.targeted.mean(axis=1), inverse * (patients.y - update.targeted)
    if calibrated:
        ((_, pull),) = residual_weights([update], [np.zeros((1, *q.shape))], sampling)
        errors *= repair(np.maximum(leverages, pull)).factor
    estimate = Estimate.of(means, errors + update.targeted - means[:, None], sampling)
    if calibrated and patients.binary:
        return estimate.widened(patients.event_counts.unseen_variance(False))
    return estimate


def randomize(
    worlds: Patients, draws: Floats, allocate: Callable[[Patients], Floats], every: int
) -> Patients:
    """Enrol patients in order, with a new allocation after `every` of them.

    `worlds` holds them all untreated and then all treated. `draws` are uniform.
    """
    n = len(draws)
    rows, p_treated = np.arange(n), np.empty(n)

    def first(number: int) -> Patients:
        return replace(worlds.take(rows[:number]), p_treated=p_treated[:number])

    for start in range(0, n, every):
        batch = slice(start, min(start + every, n))
        p_treated[batch] = allocate(first(start))[worlds.stratum[batch]]
        rows[batch] += n * (draws[batch] < p_treated[batch])
    return first(n)
