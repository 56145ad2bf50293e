"""The initial estimate of the likelihood: list a regime's binary factors, and fit each."""

from collections.abc import Callable, Iterator
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logit

from tmlepy.arrays import Flags, Floats, Ints, padded
from tmlepy.core.nuisance import Nuisance
from tmlepy.core.truncation import SMALLEST_PROBABILITY, default_clipping
from tmlepy.errors import TmlepyError
from tmlepy.inference.sandwich import FittedGLM
from tmlepy.lazy import load
from tmlepy.learners.base import ALL_ROWS
from tmlepy.learners.ensemble import Risk
from tmlepy.learners.families import BINOMIAL, FAMILIES, Family
from tmlepy.learners.features import Columns, Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import SuperLearner
from tmlepy.learners.wrappers import OnColumns
from tmlepy.questions.longitudinal.law import Factor, LogOdds
from tmlepy.questions.longitudinal.mechanism import FEWEST_TO_LEARN
from tmlepy.questions.longitudinal.paths import Histories, Paths
from tmlepy.questions.longitudinal.regressions import Regressions
from tmlepy.questions.longitudinal.weights import CumulativeWeights
from tmlepy.record import record


class FittedFactor(NamedTuple):
    log_odds: LogOdds
    glm: FittedGLM | None = None
    risks: list[Risk] | None = None


@record
class Chain:
    """A regime's factors over a `span` of steps. The treatment and the censoring have none.

    What a dynamic rule decides is one more covariate, so no rule is ever read on grouped values.
    `settings` has the models and the folds. Regimes share the fits that are in `fitted`.
    """

    settings: Regressions
    histories: Histories
    weights: CumulativeWeights
    span: range
    fitted: dict[object, FittedFactor]
    factors: list[Factor] = field(default_factory=list)
    # For each variable, the digits that are a yes for everyone and so need no factor.
    certain: dict[int, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for number in self.span:
            self.factors.extend(self._endings(number))
            self.factors.extend(self._digits(number) if number != self.span[-1] else ())

    def _endings(self, number: int) -> Iterator[Factor]:
        """A measured outcome counts only through its mean, so on [0, 1] it is one factor."""
        steps = self.settings.panel.steps
        step, going_on = steps[number], 0 if number == self.span[-1] else steps[number + 1].size
        variables, seen = self.histories.variables, ~step.lost
        before = [n for n in self.histories.following(step.period) if variables[n].step < number]
        width = self._width(step.period) + len(before)
        if number == self.span[-1]:
            yield Factor(number, step.y * seen, seen, width)
            return
        ending = seen & (np.arange(step.size) >= going_on)
        for value in np.unique(step.y[ending])[::-1].tolist():
            yes = ending & (step.y == value)
            yield Factor(number, yes * 1.0, seen, width, value=value)
            seen = seen & ~yes

    def _digits(self, number: int) -> Iterator[Factor]:
        steps, histories = self.settings.panel.steps, self.histories
        period, size = steps[number].period, steps[number + 1].size
        for column, own in enumerate(histories.following(period), self._width(period) + 1):
            variable, seen = histories.variables[own], np.ones(size, dtype=bool)
            if variable.step != number:
                continue
            codes = variable.codes
            if own not in histories.covariates:
                codes, followed = self._plan[own, :size], self._followed(number)[:size]
                seen = followed if followed.any() else seen
            for digit in variable.digits:
                yes = (codes & digit) > 0
                if yes[seen].all():
                    self.certain[own] = self.certain.get(own, 0) + digit
                elif yes[seen].any():
                    factor = Factor(number, yes * 1.0, seen, column, own, digit)
                    yield factor if own in histories.covariates else self._settled(factor, period)

    def _settled(self, decision: Factor, period: int) -> Factor:
        """Where the last arm settles a rule's decision, as after starting for good, no model is
        asked. It might stray to a series of arms that nobody had."""
        last, seen, settled = self._plan[period, : len(decision.y)], decision.seen, {}
        for arm in np.unique(last[seen]).tolist():
            if np.ptp(own := decision.y[seen & (last == arm)]) == 0:
                settled[arm], seen = bool(own[0]), seen & (last != arm)
        return replace(decision, seen=seen, settled=settled)

    @property
    def _plan(self) -> Ints:
        assert self.weights.regime.plan is not None
        return np.broadcast_to(self.weights.regime.plan, self.settings.panel.arm.shape)

    def _followed(self, number: int) -> Flags:
        return self.weights.regime.followed[number] > 0

    def _columns(self, period: int) -> Columns:
        panel = self.settings.panel
        step = panel.steps[panel.treating[period]]
        return self.settings.model.under(step, self.weights.regime).columns

    def _width(self, period: int) -> int:
        return len(self._columns(period).names)

    def _known(self, people: Ints, period: int) -> Ints:
        """The codes that these people had up to a period's treatment."""
        codes = np.zeros((len(self.histories.variables), len(people)), dtype=np.intp)
        for number, variable in enumerate(self.histories.variables):
            known = variable.period <= period
            codes[number] = variable.codes[people] if known else self.certain.get(number, 0)
        return codes

    def beginning(self) -> Paths:
        """Everyone who is there at the start, with the regime's first treatment."""
        step = self.settings.panel.steps[self.span[0]]
        codes = self._known(people := np.arange(step.size), step.period)
        codes[step.period] = self._plan[step.period, people]
        return Paths(people, codes)

    def observed(self, place: int, people: Ints) -> Paths:
        """These people's own paths, up to a factor."""
        steps = self.settings.panel.steps
        period = steps[self.factors[place].step].period
        paths = self.histories.at(period, Paths(people, self._known(people, period)))
        for factor in self.factors[:place]:
            if factor.variable is not None and steps[factor.step].period == period:
                factor.answer(paths, factor.y[people])
        return paths

    def fit(self, place: int) -> FittedFactor:
        factor, reducing = self.factors[place], self.weights.reducing
        size, weights = len(factor.y), factor.seen * 1.0
        if self.settings.stratified:
            weights *= self._followed(factor.step)[:size]
        if reducing is not None:
            weights *= reducing[factor.step - self.span[0]][:size]
        where = self.span[0], factor.step, factor.width, self.certain.get(factor.variable or 0)
        key = *where, factor.y.tobytes(), weights.tobytes()
        if key not in self.fitted:
            self.fitted[key] = self._fit(place, weights)
        fit, period = self.fitted[key], self.settings.panel.steps[factor.step].period

        def log_odds(paths: Paths, change: Floats | None) -> Floats:
            values = fit.log_odds(paths, change)
            for arm, yes in factor.settled.items():
                values[paths.codes[period] == arm] = np.inf if yes else -np.inf
            return values

        return fit._replace(log_odds=log_odds)

    def _fit(self, place: int, weights: Floats) -> FittedFactor:
        factor, settings, fitter = self.factors[place], self.settings, self.settings.fitter
        y, rows, people = factor.y, weights > 0, np.arange(len(weights))
        period = settings.panel.steps[factor.step].period
        learner, own = settings.model.periods[period].learner, self._columns(period)
        added = range(len(own.names), factor.width)
        names = *own.names, *(f"group {number}" for number, _ in enumerate(added, 1))
        x = self.observed(place, people).x[: factor.width].T
        features = Features.fixed(x, names, padded(own.origin, factor.width))
        level = settings.level(y, weights)
        varies, last = rows.any() and np.ptp(y[rows]) > 0, place == len(self.factors) - 1
        measured = last and not fitter.data.binary
        decides = factor.variable is not None and factor.variable not in self.histories.covariates
        if varies and decides and (rule := _exact_rule(x[rows], y[rows])):
            return FittedFactor(self._logit(lambda on: rule.predict(on.x[: factor.width].T)))
        if varies and isinstance(learner, GLM):
            if learner.family == "gaussian" and fitter.data.binary:
                raise TmlepyError("A binary factor of the likelihood takes no family='gaussian'.")
            family = FAMILIES[learner.family or "binomial"] if measured else BINOMIAL
            sampling = fitter.data.sampling.first(len(y))
            glm = FittedGLM(features, y, family, sampling, weights, None, len(self.span) > 1)
            if last:
                settings.check_room(glm)
            return FittedFactor(self._of_glm(glm.root.coef, family, level), glm)
        rarer = min(np.count_nonzero(y[rows]), np.count_nonzero(1 - y[rows]))
        if not (varies and rarer >= FEWEST_TO_LEARN and settings.learnable(rows)):
            return FittedFactor(self._logit(lambda on: np.full(len(on.person), level)))
        assert isinstance(learner, SuperLearner)
        nuisance = Nuisance(y, not measured, weights=weights, person=people)
        features = features.varied(own.varying, features.settings)
        fit, risks = fitter.train(nuisance, _seeing(learner, added), features)
        model = np.full_like(fitter.fold, ALL_ROWS) if fitter.plan.folds == 1 else fitter.fold

        def predict(paths: Paths) -> Floats:
            return fit.predict(paths.x[: factor.width].T, model[paths.person])

        return FittedFactor(self._logit(predict, default_clipping(level)), risks=risks)

    def _of_glm(self, coef: Floats, family: Family, level: float) -> LogOdds:
        if family is not BINOMIAL:
            least = default_clipping(level)
            return self._logit(lambda on: family.mean(coef @ on.x[: len(coef)]), least)
        most = -logit(self.settings.clip or SMALLEST_PROBABILITY)
        return lambda on, _: (coef @ on.x[: len(coef)]).clip(-most, most)

    def _logit(
        self, predict: Callable[[Paths], Floats], least: float = SMALLEST_PROBABILITY
    ) -> LogOdds:
        clip = self.settings.clip or least
        return lambda paths, _: logit(predict(paths).clip(clip, 1 - clip))


def _exact_rule(x: Floats, decided: Floats) -> Any:
    """A small tree that gives every decision, if there is one. A GLM would blur an age band."""
    tree = load("sklearn.tree").DecisionTreeRegressor(
        max_leaf_nodes=8, min_samples_leaf=5, random_state=0
    )
    return tree if (tree.fit(x, decided).predict(x) == decided).all() else None


def _seeing(learner: SuperLearner, added: range) -> SuperLearner:
    """Candidates that keep to their own formulas still see the digits that were drawn before."""
    library = {
        name: replace(one, kept=(*one.kept, *added)) if isinstance(one, OnColumns) else one
        for name, one in learner.library.items()
    }
    return replace(learner, library=library)
