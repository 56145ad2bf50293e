"""Learners that search for a regression's terms: stepwise selection, MARS and D/S/A."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_between, check_choice, check_count, count
from tmlepy.learners.base import Fit, Learner, SeparateFits, Task
from tmlepy.learners.moves import LINEAR, Equation, Factor, Regression, Search, Term

# Nearer to one row for each coefficient, any criterion rewards fitting the noise.
ROWS_PER_COEFFICIENT = 2
# A move must lower the criterion by more than rounding could.
GAIN = 1e-6
# The fewest rows on either side of a knot.
END_ROWS = 5
PATIENCE = 10


@dataclass(frozen=True, kw_only=True)
class TermSearch(Learner):
    """A search that always keeps the treatment, and the covariates named in `keep`."""

    keep: str | Sequence[str] = ()

    def _forced(self, task: Task, variables: Sequence[Sequence[int]]) -> list[Term]:
        names = [self.keep] if isinstance(self.keep, str) else self.keep
        kept = {*task.columns.varying}.union(
            *(task.columns.named(name, "covariate to keep") for name in names)
        )
        return [((v, LINEAR),) for v, own in enumerate(variables) if v and kept.intersection(own)]


@dataclass(frozen=True, kw_only=True)
class Stepwise(TermSearch):
    """A linear or logistic regression whose terms are chosen one at a time by AIC.

    The treatment always stays. A category's dummies enter and leave together, and an interaction
    needs both of its main terms. It stops at one coefficient for every two rows.

    Parameters
    ----------
    direction
        ``"forward"`` starts without covariates and adds. ``"backward"`` starts with every term
        and deletes. ``"both"`` adds and deletes, starting from all main terms if there are rows
        enough, and otherwise from none.
    interactions
        Whether two-way interactions are candidates, those with the treatment too.
    penalty
        The cost of a coefficient: 2 for AIC, and the log of the number of rows for BIC.
    keep
        Covariates that always stay.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.Stepwise(direction="forward", interactions=True, keep=["age"])
    >>> fit = tp.super_learner("fev ~ .", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'stepwise']
    """

    name = "stepwise"
    direction: str = "both"
    interactions: bool = False
    penalty: float = 2.0

    def __post_init__(self) -> None:
        check_choice("direction", self.direction, ("both", "forward", "backward"))
        check_between("penalty", self.penalty, 0, np.inf, closed=True)

    def fit(self, task: Task) -> Fit:
        variables = task.columns.variables
        forced = self._forced(task, variables)

        def select(model: int) -> Equation:
            search = Search(task, model, variables, self.penalty)
            fit = search.fit(self._start(search, forced))
            while True:
                moves = []
                if self.direction != "forward":
                    moves.append(search.delete(fit, _removable(fit.terms, forced)))
                if self.direction != "backward":
                    mains = [term for term in fit.terms if len(term) == 1]
                    scope = [*_mains(search), *self._pairs(mains)]
                    moves.append(search.add(fit, _with_room(search, fit, scope)))
                best = min(filter(None, moves), key=_criterion, default=fit)
                if not best.criterion < fit.criterion - GAIN:
                    return fit.equation
                fit = best

        return SeparateFits(task.threads.map(select, task.models))

    def _pairs(self, mains: Sequence[Term]) -> list[Term]:
        return [a + b for a, b in combinations(sorted(mains), 2)] if self.interactions else []

    def _start(self, search: Search, forced: list[Term]) -> list[Term]:
        if self.direction == "forward":
            return forced
        terms = _mains(search)
        if self.direction == "backward":
            terms += self._pairs(terms)
        size, rows = 1 + sum(len(search.products(term)) for term in terms), len(search.y)
        if size * ROWS_PER_COEFFICIENT <= rows:
            return terms
        if self.direction == "backward":
            raise TmlepyError(
                f"Backward selection cannot start from {count(size, 'coefficient')} on "
                f"{count(rows, 'row')}. Use direction='forward'."
            )
        return forced


@dataclass(frozen=True, kw_only=True)
class MARS(TermSearch):
    """Adaptive regression splines: broken lines and their products, linear or logistic.

    Terms are added until ten in a row have not earned their penalty. Then they are deleted, and
    the best fit on the way is kept. Knots and products grow from simpler terms, much as in
    Kooperberg, Bose and Stone (1997). The treatment always stays.

    Parameters
    ----------
    max_size
        The most terms, besides those that always stay. By default, six times the cube root of
        the number of rows, but at most a quarter of the rows and at most 50.
    max_order
        The most covariates in a product; 1 gives an additive model.
    n_knots
        Candidate knots for each covariate, at its quantiles.
    penalty
        The cost of a coefficient. By default the log of the number of rows, as in BIC.
    keep
        Covariates that always stay.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.MARS(max_order=1)
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'mars']
    """

    name = "mars"
    max_size: int | None = None
    max_order: int = 2
    n_knots: int = 20
    penalty: float | None = None

    def __post_init__(self) -> None:
        check_count("max_order", self.max_order, 1)
        check_count("n_knots", self.n_knots, 1)
        if self.max_size is not None:
            check_count("max_size", self.max_size, 1)
        if self.penalty is not None:
            check_between("penalty", self.penalty, 0, np.inf, closed=True)

    def fit(self, task: Task) -> Fit:
        variables = [[column] for column in range(task.x.shape[1])]
        forced = self._forced(task, variables)

        def select(model: int) -> Equation:
            rows = np.count_nonzero(task.training_weights(model))
            penalty = np.log(rows) if self.penalty is None else self.penalty
            search = Search(task, model, variables, penalty)
            knots = [self._knots(line) for line in search.lines]
            best = fit = search.fit(forced)
            for _ in range(self.max_size or int(min(6 * rows ** (1 / 3), rows / 4, 50))):
                scope = [*_mains(search), *self._grown(fit.terms, knots)]
                larger = search.add(fit, _with_room(search, fit, scope))
                if larger is None or larger.deviance >= fit.deviance:
                    break
                best = min(best, fit := larger, key=_criterion)
                if len(fit.terms) - len(best.terms) == PATIENCE:
                    break
            while smaller := search.delete(fit, _removable(fit.terms, forced)):
                best = min(best, fit := smaller, key=_criterion)
            return best.equation

        return SeparateFits(task.threads.map(select, task.models))

    def _knots(self, line: Floats) -> list[float]:
        ordered = np.sort(line)
        places = np.linspace(0, len(line) - 1, self.n_knots + 2).round().astype(np.intp)
        knots = np.unique(ordered[places[1:-1]])
        below, above = ordered.searchsorted(knots), len(line) - ordered.searchsorted(knots, "right")
        return [*knots[np.minimum(below, above) >= END_ROWS].tolist()]

    def _grown(self, terms: list[Term], knots: list[list[float]]) -> list[Term]:
        """Knots in the straight lines, and the products whose simpler terms are all there.

        A U shape or an interaction can hide a covariate's main term, so its middle knot and its
        products with straight terms are always tried.
        """
        factors, present = [term[0] for term in terms if len(term) == 1], set(terms)
        bent: list[Term] = [
            ((v, at),)
            for v, own in enumerate(knots)
            for at in (own if (v, LINEAR) in factors else own[len(own) // 2 :][:1])
        ]
        stems = [term for term in terms if len(term) < self.max_order]
        products = [_times(term, one) for term in stems for one in factors if one[0] > term[-1][0]]
        straight = [
            _times(term, (v, LINEAR))
            for term in stems
            if all(knot == LINEAR for _, knot in term)
            for v in range(1, len(knots))
            if (v, LINEAR) not in term
        ]
        return bent + straight + [term for term in products if present.issuperset(_simpler(term))]


@dataclass(frozen=True, kw_only=True)
class DSA(TermSearch):
    """The deletion/substitution/addition search for a polynomial, linear or logistic.

    It finds the best regression of each size (Sinisi and van der Laan 2004), and the folds choose
    the size. A product may enter without its factors. The treatment always stays.

    Parameters
    ----------
    max_size
        The most terms, besides the intercept and those that always stay.
    max_order
        The most covariates in a term.
    max_degree
        The largest sum of powers in a term; 1 gives main terms only.
    direction
        ``"both"`` makes all three kinds of move, and ``"forward"`` only adds.
    keep
        Covariates that always stay.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.DSA(max_size=5, max_degree=3, keep=["age"])
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'dsa']
    """

    name = "dsa"
    max_size: int = 10
    max_order: int = 2
    max_degree: int = 2
    direction: str = "both"

    def __post_init__(self) -> None:
        for option in ("max_size", "max_order", "max_degree"):
            check_count(option, getattr(self, option), 1)
        check_choice("direction", self.direction, ("both", "forward"))

    @property
    def tunes(self) -> bool:
        return True

    def fit(self, task: Task) -> Fit:
        variables = [[column] for column in range(task.x.shape[1])]
        forced = self._forced(task, variables)
        paths = task.threads.map(
            lambda model: self._path(Search(task, model, variables, 0, raw=True), forced),
            task.models,
        )
        by_size = [
            SeparateFits([path[min(size, len(path) - 1)] for path in paths])
            for size in range(max(map(len, paths)))
        ]
        return task.best((fit, fit.predict(task.x, task.fold)) for fit in by_size)

    def _path(self, search: Search, forced: list[Term]) -> list[Equation]:
        """The best equation found of each size."""
        mains, fit = _mains(search), search.fit(forced)
        best = {len(forced): (fit.criterion, fit.equation)}
        dummies = {v for v, line in enumerate(search.lines) if np.isin(line, (0, 1)).all()}

        def record(found: Regression | None) -> Regression | None:
            """The fit, if it is the best so far of its size."""
            if found and found.criterion < best.get(len(found.terms), (np.inf,))[0] - GAIN:
                best[len(found.terms)] = found.criterion, found.equation
                return found
            return None

        def grown(stems: Iterable[Term]) -> list[Term]:
            terms = (
                _times(stem, factor)
                for stem in stems
                if len(stem) < self.max_degree
                for (factor,) in mains
                if factor not in stem or factor[0] not in dummies
            )
            return [term for term in terms if len(set(term)) <= self.max_order]

        def substitutes(term: Term) -> list[Term]:
            """With a power more or less, or with one factor exchanged."""
            lower = _simpler(term)
            return _with_room(search, fit, [*lower, *grown([term, *(lower or [()])])], spare=1)

        while True:
            free = [term for term in fit.terms if term not in forced and self.direction == "both"]
            if better := record(search.delete(fit, free)) or record(
                search.substitute(fit, [(old, new) for old in free for new in substitutes(old)])
            ):
                fit = better
                continue
            full = len(fit.terms) - len(forced) >= self.max_size
            scope = [] if full else grown([(), *fit.terms])
            larger = search.add(fit, _with_room(search, fit, scope))
            if larger is None:
                return [equation for _, equation in best.values()]
            record(fit := larger)


def _criterion(fit: Regression) -> float:
    return fit.criterion


def _mains(search: Search) -> list[Term]:
    return [((variable, LINEAR),) for variable in range(1, len(search.variables))]


def _times(term: Term, factor: Factor) -> Term:
    return tuple(sorted([*term, factor]))


def _simpler(term: Term) -> list[Term]:
    """The term with a factor taken out, or with a knot straightened."""
    rests = [(term[:at] + term[at + 1 :], factor) for at, factor in enumerate(term)]
    straight = [_times(rest, (v, LINEAR)) for rest, (v, knot) in rests if knot > LINEAR]
    return [rest for rest, _ in rests if rest] + straight


def _removable(terms: list[Term], forced: list[Term]) -> list[Term]:
    needed = set(forced).union(*map(_simpler, terms))
    return [term for term in terms if term not in needed]


def _with_room(search: Search, fit: Regression, terms: list[Term], spare: int = 0) -> list[Term]:
    """Those of the terms that are new to the fit, and that leave it rows enough."""
    room, present = len(search.y) // ROWS_PER_COEFFICIENT - len(fit.basis) + spare, set(fit.terms)
    new = [term for term in dict.fromkeys(terms) if term not in present]
    widest = max(map(len, search.variables)) ** 2
    return new if room >= widest else [term for term in new if len(search.products(term)) <= room]
