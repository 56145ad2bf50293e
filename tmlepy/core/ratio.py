"""The density ratio of a policy's doses to the observed ones, by classification.

The rows as observed are stacked on copies with the policy's doses. The odds of being a copy are the
ratio. A row and its copy share a fold.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints, take_rows
from tmlepy.core.fitting import Fitter
from tmlepy.core.move import TIED, Move, Pile
from tmlepy.core.nuisance import Learned, Nuisance, NuisanceFit
from tmlepy.errors import COLLECTED
from tmlepy.inference.calibration import Dependence
from tmlepy.lazy import load
from tmlepy.learners.ensemble import mean_table
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import SuperLearner
from tmlepy.learners.linalg import invert
from tmlepy.learners.newton import GLMSolution
from tmlepy.learners.shapes import unskewed
from tmlepy.learners.wrappers import OnColumns
from tmlepy.parallel import Resources, replicate
from tmlepy.record import record

RATIO = "density ratio"
# Rows of the rarer kind: for any slope, and for each coefficient of the main terms and products.
FEWEST_ROWS, PER_TERM, PER_PRODUCT = 15, 3, 20
SURE = 1 - 1e-9
SKEWED = 0.5
MOST_HEAPS, LARGE_HEAP = 20, 40


class RatioPart(NamedTuple):
    """One piece's classifier. Its first rows are the `reached` ones, and the rest are copies.

    `terms` are its columns, unless a formula gave them.
    """

    fit: NuisanceFit
    person: Ints
    reached: Ints
    terms: Sequence[str] = ()

    @property
    def chance(self) -> Floats:
        return np.minimum(self.fit.values[0, : len(self.reached)], SURE)


@record
class Ratio:
    """One policy's ratio: 1 in the rows that `stay`, plus the odds from each of its `parts`."""

    stay: Flags
    parts: Sequence[RatioPart] = ()

    @cached_property
    def values(self) -> Floats:
        values = self.stay * 1.0
        for part in self.parts:
            values[part.reached] += part.chance / (1 - part.chance)
        return values

    def dependences(self, by_log_ratio: Floats) -> Iterator[Dependence]:
        """Pass some sums' (sums, rows) derivatives in the ratio's logarithm on to the GLMs."""
        for part in (one for one in self.parts if one.fit.glm is not None):
            derivative = np.zeros((len(by_log_ratio), 1, len(part.person)))
            slope = 1 / np.maximum((1 - part.chance) ** 2 * self.values[part.reached], 1e-100)
            derivative[:, 0, : len(slope)] = by_log_ratio[:, part.reached] * slope
            yield part.fit.dependence(derivative)._replace(person=part.person)


@record
class Ratios(NuisanceFit):
    """Its values have a line for `each` policy."""

    each: Sequence[Ratio] = ()

    @classmethod
    def of(cls, each: Sequence[Ratio]) -> Ratios:
        tables = [table for one in each for part in one.parts for table in part.fit.risks]
        values = np.array([one.values for one in each])
        return cls(values, risks=[mean_table(tables)] if tables else [], each=each)

    @property
    def root(self) -> GLMSolution | None:
        """Separation does no harm here: it marks doses that the policy gives to nobody."""
        roots = (part.fit.root for one in self.each for part in one.parts)
        return next((root for root in roots if root is not None and not root.converged), None)

    @property
    def description(self) -> str:
        return super().description if self.risks else "logistic regression"


def fit_ratio(fitter: Fitter, model: Learned, line: int, move: Move) -> Ratio:
    """The model's design has the policy's doses in this `line`. A formula is taken as written."""
    if not move.moved.any():
        return Ratio(move.seen)
    written, features = has_formula(model), model.features
    move, columns, parts = move.whole if written else move, features.columns, []
    for number, (rows, piles) in enumerate(zip(move.reach, move.piles, strict=True)):
        reached, copied = np.flatnonzero(rows), np.flatnonzero(move.piece == number)
        if not (len(reached) and len(copied)):
            continue
        person = np.r_[reached, copied]
        if written:
            x = np.hstack([features.x.T[:, reached], features.under(line).T[:, copied]]).T
            own = Learned(model.learner, Features.fixed(x, columns.names, columns.origin))
        else:
            own = _Stack(move, covariates(features), reached, copied).model(model, piles)
        is_copy = (np.arange(len(person)) >= len(reached)) * 1.0
        fit = fitter.fit(Nuisance(is_copy, person=person), own)
        parts.append(RatioPart(fit, person, reached, () if written else own.features.columns.names))
    return Ratio(move.seen & ~move.moved, parts)


def each_policy[Policy, Fitted](
    fit: Callable[[Fitter, Policy], Fitted],
    policies: Sequence[Policy],
    moving: int,
    fitter: Fitter,
    resources: Resources,
) -> list[Fitted]:
    """Fit every policy's ratios: on joblib's workers, if several policies are `moving` anyone.

    A replicate of a simulation keeps its policies, as the other replicates fill the workers.
    """
    several = moving > 1 and COLLECTED.get() is None
    if not several or (joblib := load("joblib")).effective_n_jobs(resources.n_jobs) == 1:
        return [fit(fitter, one) for one in policies]
    # Cores that no policy would have become threads.
    threads = Resources(max(joblib.effective_n_jobs(resources.n_jobs or 1) // moving, 1))
    data, plan = fitter.data, fitter.plan

    def on_worker(policy: Policy) -> Fitted:
        with Fitter.open(data, plan, threads, 1) as own:
            return fit(own, policy)

    # Whatever the backend, this and any lambda in a learner need cloudpickle.
    sent = joblib.wrap_non_picklable_objects(on_worker)
    return replicate(sent, policies, resources, "density ratio")


def has_formula(model: Learned) -> bool:
    learner = model.learner
    if isinstance(learner, SuperLearner):
        return any(isinstance(member, OnColumns) for member in learner.library.values())
    return isinstance(learner, GLM) and learner.formula is not None


def is_skewed(doses: Floats) -> bool:
    centred = doses - doses.mean()
    return bool(abs(np.mean(centred**2 * centred)) > SKEWED * doses.std() ** 3)


def covariates(features: Features) -> Features:
    """A design without the columns that hold a dose."""
    return features.only(np.setdiff1d(np.arange(features.x.shape[1]), features.columns.varying))


def expected_doses(move: Move, x: Floats) -> Floats:
    """Each row's doses as least squares predicts them from the covariates."""
    seen = take_rows(x, np.flatnonzero(move.seen))
    return move.before[:, move.seen] @ seen @ invert(seen.T @ seen) @ x.T


class _Stack(NamedTuple):
    """The rows that one piece has `reached`, above the `copied` rows of those whom it moves."""

    move: Move
    covariates: Features
    reached: Ints
    copied: Ints

    def model(self, chosen: Learned, piles: Sequence[Pile]) -> Learned:
        """The chosen learner with the terms that a ratio needs, or as many as there is room for."""
        move, x, person = self.move, self.covariates.x, np.r_[self.reached, self.copied]
        rows, is_glm = min(len(self.reached), len(self.copied)), isinstance(chosen.learner, GLM)
        lines = [*zip(self.covariates.columns.names, x.T[:, person], strict=True)]
        origin = self.covariates.columns.origin
        if rows < FEWEST_ROWS:
            return Learned(GLM(), Features.intercept(len(person)))
        few, products = is_glm and rows < PER_TERM * len(lines), lines[1:]
        roomy = is_glm and rows >= PER_PRODUCT * len(lines) * len(move.before)
        if few:
            lines, origin = lines[:1], origin[:1]
        for dose, expected in enumerate(expected_doses(move, x)):
            seen, name = move.before[dose, move.seen], f"dose {dose + 1}"
            own = np.r_[move.before[dose, self.reached], move.alike[dose, self.copied]]
            z, index = (np.array([own, expected[person]]) - seen.mean()) / (seen.std() or 1)
            lines += [(f"expected {name}", index)] * few
            if any(pile.dose == dose for pile in piles):
                continue
            # For a normal dose, a shift's log ratio is linear and a rescaling's is quadratic.
            lines.append((name, z))
            if rows >= 2 * FEWEST_ROWS:
                lines += [(f"{name} squared", z**2), *self._shapes(name, seen, own, is_glm)]
                others = products if roomy else [("expected", index)]
                lines += [(f"{name}:{other}", z * line) for other, line in others]
                lines += [(f"{name} residual", z - index)] * (not is_glm)
                products = [*products, (name, z)]
        names, columns = zip(*lines, strict=True)
        origin = np.pad(origin, (0, len(names) - len(origin)))
        return replace(chosen, features=Features.fixed(np.array(columns).T, names, origin))

    def _shapes(
        self, name: str, seen: Floats, own: Floats, is_glm: bool
    ) -> Iterator[tuple[str, Floats]]:
        """A skewed dose's logarithm, and a count's own ratio, for heaping on round numbers."""
        if is_skewed(seen):
            yield f"{name} unskewed", np.asarray(unskewed(seen)(own), dtype=float)
        values, place = np.unique(own, return_inverse=True)
        observed, copies = (
            np.bincount(part, minlength=len(values))
            for part in np.split(place, [len(self.reached)])
        )
        if TIED * len(values) <= len(self.reached) and copies @ (observed > 0) > 0.9 * copies.sum():
            yield f"{name} heaping", np.log((copies + 2) / (observed + 2))[place]
            # A GLM also gets a term for each large heap, so that its weights add up exactly.
            sizes = observed + copies
            for heap in np.argsort(-sizes)[: MOST_HEAPS * is_glm]:
                if sizes[heap] >= LARGE_HEAP:
                    yield f"{name} = {values[heap]:g}", (place == heap) * 1.0
