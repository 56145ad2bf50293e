"""The collaborative search (19.1, A.17): grow g only for as long as that improves the fit of Q.

It knows nothing of the estimand. A `Problem` says what can be added to g, and how to target.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import compress
from typing import Any, NamedTuple, Protocol

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.core.nuisance import TREATMENT, Fits, Learned, NuisanceFit
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.estimate import Estimate
from tmlepy.lazy import load, special
from tmlepy.learners.families import BINOMIAL
from tmlepy.learners.features import Features
from tmlepy.record import record

SEARCHES = ("greedy", "preordered", "formula", "truncation")
# The greedy search fits g about half this number's square of times in each fold.
MOST_GREEDY = 15
PATIENCE = 10
FOLDS = 5
# The bounds on g that a search by truncation tries.
LEVELS = (0.25, 0.2, 0.15, 0.1, 0.075, 0.05, 0.025, 0.01, 0.005, 0.001)
CUTS = {"33rd": 0.33, "66th": 0.66}


class Candidate(NamedTuple):
    """A targeted `fit`: its effects, their influence curves, and each row's loss."""

    fit: Any
    effects: Floats
    curves: Floats
    losses: Floats


def differences(pairs: Sequence[tuple[int, int]], n_arms: int) -> Floats:
    """The effects that a search aims at, from the arms' means; without pairs, those means."""
    arms = np.eye(n_arms)
    return np.array([arms[one] - arms[other] for one, other in pairs] or arms)


def allowing_for_choice(chosen: Estimate, full: Estimate, adaptive: bool) -> Estimate:
    """Widen the chosen model's variance toward the full one's, which the search might have picked.

    Halfway suffices with a GLM for Q, whose error is counted. An adaptive learner's is not.
    """
    excess, axes = np.linalg.eigh(full.covariance - chosen.covariance)
    extra = axes * np.maximum(excess, 0) @ axes.T
    return replace(chosen, covariance=chosen.covariance + extra * (1 if adaptive else 0.5))


class Problem(Protocol):
    @property
    def initial(self) -> Any:
        """The fit of Q before any targeting."""

    @property
    def terms(self) -> Sequence[str]:
        """What can be added to g."""

    def target(self, fit: Any, terms: frozenset[int], sampling: Sampling) -> Candidate:
        """Update a fit on the rows that `sampling` weighs, with the g that has these terms."""


class SearchStep(NamedTuple):
    """`terms` are in order of entry. If `restarted`, the last step's fit was the one targeted."""

    terms: tuple[int, ...]
    restarted: bool
    candidate: Candidate


class Path(NamedTuple):
    """For each step: the term that entered, and the first effect's estimate."""

    term: list[str]
    restarted: list[bool]
    cv_loss: list[float]
    estimate: list[float]

    @property
    def chosen(self) -> int:
        return int(np.argmin(self.cv_loss))


@record
class Search:
    """How to search. With a `penalty`, the estimate's variance and bias count beside the loss."""

    order: str | None = None
    penalty: bool = True
    patience: int | None = None

    def run(self, problem: Problem, sampling: Sampling, fold: Ints) -> tuple[SearchStep, Path]:
        """Build the sequence in all rows and without each fold, and choose its length."""
        order = self.order or ("greedy" if len(problem.terms) <= MOST_GREEDY else "preordered")
        patience = self.patience or (PATIENCE if order == "preordered" else np.inf)
        parts = [fold != number for number in (-1, *np.unique(fold))]
        sequences = [
            self._sequence(problem, order, Sampling.of(sampling.weights * rows), rows.sum())
            for rows in parts
        ]
        path = Path([], [], [], [])
        # In step, so that the folds can share their fits of g.
        for step, *folds in zip(*sequences, strict=True):
            loss = sum(
                float(self._risk(one.candidate) @ (sampling.weights * ~rows))
                for one, rows in zip(folds, parts[1:], strict=True)
            )
            effects = np.mean([one.candidate.effects for one in folds], axis=0)
            bias = effects - step.candidate.effects
            path.term.append(problem.terms[step.terms[-1]] if step.terms else "(none)")
            path.restarted.append(step.restarted)
            path.cv_loss.append(loss + self.penalty * sampling.n_rows * float(np.mean(bias**2)))
            path.estimate.append(float(step.candidate.effects[0]))
            if path.chosen == len(step.terms):
                best = step
            elif len(step.terms) - path.chosen >= patience:
                break
        return best, path

    def _risk(self, candidate: Candidate, rows: int | None = None) -> Floats:
        """Each row's share of the summed loss plus the mean squared influence curve."""
        if not self.penalty:
            return candidate.losses
        squares = np.einsum("en,en->n", candidate.curves, candidate.curves)
        return candidate.losses + squares / (len(candidate.curves) * (rows or len(squares)))

    def _sequence(
        self, problem: Problem, order: str, sampling: Sampling, rows: int
    ) -> Iterator[SearchStep]:
        def attempt(base: Any, terms: tuple[int, ...]) -> tuple[float, tuple[int, ...], Candidate]:
            candidate = problem.target(base, frozenset(terms), sampling)
            return float(sampling.mean(self._risk(candidate, rows))), terms, candidate

        def best_move(base: Any) -> tuple[float, tuple[int, ...], Candidate]:
            offered = left if order == "greedy" else left[:1]
            return min(
                (attempt(base, (*terms, term)) for term in offered), key=lambda move: move[0]
            )

        base, left = problem.initial, list(range(len(problem.terms)))
        risk, terms, candidate = attempt(base, ())
        yield SearchStep(terms, False, candidate)
        if order == "preordered":
            # From the initial fit, a confounder that undoes the first update would look harmful.
            left.sort(key=lambda term: attempt(candidate.fit, (term,))[0])
        while left:
            move = best_move(base)
            if restarted := move[0] >= risk:
                base = candidate.fit
                move = best_move(base)
            risk, terms, candidate = move
            left.remove(terms[-1])
            yield SearchStep(terms, restarted, candidate)


def cached[Value](function: Callable[..., Value], cells: int) -> Callable[..., Value]:
    """Keep fitted models of this size for the folds to share, within about 100 MB.

    The function must not be a method of what holds the cache, or that would outlive the search.
    """
    return lru_cache(max(2, 2**20 // cells))(function)


class CandidateTerm(NamedTuple):
    """Some columns of the design of one role's model."""

    role: str
    label: str
    columns: list[int]


@record
class Candidates:
    """Each role's design, and the terms that may be left out of it. The treatment never is."""

    designs: Mapping[str, Features]
    terms: Sequence[CandidateTerm]

    @classmethod
    def of(cls, designs: Mapping[str, Features]) -> Candidates:
        """A category's dummies, or a spline's columns, make one term."""
        terms: dict[tuple[str, str], dict[str, int]] = {}
        for role, features in designs.items():
            names = features.columns.names
            for column in _optional(features):
                label = re.sub(r"\[[^\]]*\](?=:|$)", "", names[column])
                terms.setdefault((role, label), {}).setdefault(names[column], int(column))
        return cls(
            designs, [CandidateTerm(*key, [*columns.values()]) for key, columns in terms.items()]
        )

    @property
    def labels(self) -> list[str]:
        return [f"{t.label} ({t.role})" if len(self.designs) > 1 else t.label for t in self.terms]

    def of_role(self, role: str, terms: frozenset[int]) -> frozenset[int]:
        return frozenset(term for term in terms if self.terms[term].role == role)

    def fitter(
        self, fit: Callable[[str, Features], NuisanceFit], cells: int
    ) -> Callable[[frozenset[int]], Fits]:
        """From some terms to each role's model. A step changes one role, and the others stay."""
        one = cached(lambda role, terms: fit(role, self.design(role, terms)), cells)
        return lambda terms: {role: one(role, self.of_role(role, terms)) for role in self.designs}

    def design(self, role: str, terms: frozenset[int]) -> Features:
        columns = [
            column for term in self.of_role(role, terms) for column in self.terms[term].columns
        ]
        return _keeping(self.designs[role], columns)


def _optional(features: Features) -> Ints:
    """The columns that are neither constant nor the treatment's."""
    return np.setdiff1d(np.flatnonzero(np.ptp(features.x, axis=0)), features.columns.varying)


def _keeping(features: Features, columns: Sequence[int]) -> Features:
    kept = np.union1d([0, *columns], features.columns.varying)
    return replace(features, x=features.x.T[kept].T, columns=features.columns.take(kept))


def with_scores(features: Features, scores: Mapping[str, Floats]) -> Features:
    """Add the (lines, rows) values of fitted models to a design, each as one more term."""
    if not scores:
        return features
    names = [f"{name}[{i}]" for name, lines in scores.items() for i in range(len(lines))]
    extra = Features.fixed(np.concatenate([*scores.values()]).T, names, np.zeros(len(names)))
    return replace(Features.join([features, extra]), offset=features.offset)


def scored(role: str, model: Learned, fit: NuisanceFit, bounds: Sequence[float] | None) -> Features:
    """A model's own terms and, as the log odds, its fitted values within some bounds."""
    offered = {}
    for bound in (0,) * bool(model.size) if bounds is None else bounds:
        g = np.clip(fit.values, max(bound, 1e-6), 1 - max(bound, 1e-6))
        name = "fitted score" + f" at {bound:g}" * bool(bound)
        offered[name] = np.log(g[1:] / g[0]) if role == TREATMENT else BINOMIAL.link(g)
    return with_scores(model.features, offered)


@record
class Screen:
    """Section 20.5: offer g only the indicators that predict what the initial fit has missed.

    `residuals` and their `slopes` in the linear predictor have a line for each kind of outcome.
    """

    fdr: float
    residuals: Floats
    slopes: Floats
    sampling: Sampling

    def __call__(self, designs: Mapping[str, Features]) -> dict[str, Features]:
        offered = {role: dict(self._indicators(one)) for role, one in designs.items()}
        # An indicator that two models share is tested once.
        tested = {name: line for own in offered.values() for name, line in own.items()}
        if not tested:
            return dict(designs)
        p_values = self.p_values(np.array([*tested.values()]))
        q_values = load("scipy.stats").false_discovery_control(p_values, axis=None)
        passed = [*compress(tested, q_values.reshape(p_values.shape).min(axis=0) <= self.fdr)]
        return {
            role: with_scores(
                _keeping(designs[role], []), {k: own[k][None] for k in own if k in passed}
            )
            for role, own in offered.items()
        }

    def _indicators(self, features: Features) -> Iterator[tuple[str, Floats]]:
        for column in _optional(features):
            name, x = features.columns.names[column], features.x[:, column]
            levels, weights = np.unique(x), self.sampling.weights
            cuts = np.quantile(x, [*CUTS.values()], method="inverted_cdf", weights=weights)
            # Ties may put a percentile at the top, or both in one place.
            for cut, first in zip(*np.unique(cuts.clip(max=levels[-2]), True), strict=True):
                above = f" > {[*CUTS][first]} percentile" * (len(levels) > 2)
                yield name + above, (x > cut) * 1.0

    def p_values(self, x: Floats) -> Floats:
        """For each outcome and line of x: the robust score test of a regression on that line
        alone, with an intercept and with the initial fit as offset."""
        sampling, found = self.sampling, []
        for residuals, slopes in zip(self.residuals, self.slopes, strict=True):
            share = slopes / max(float(sampling.mean(slopes)), 1e-300)
            centred = x - sampling.mean(x * share)[:, None]
            scores = centred * (residuals - share * sampling.mean(residuals))
            errors = np.linalg.norm(sampling.deviations(sampling.weighted(scores)), axis=1)
            found.append(np.abs(sampling.mean(scores)) / np.maximum(errors, 1e-300))
        return np.asarray(2 * special().ndtr(-np.array(found)))
