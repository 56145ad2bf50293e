"""The coefficients of a partially linear model as an estimand, with their exact first-order error.

The sample has one arm, under which the outcome model predicts at the exposure's origin.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.data import Data
from tmlepy.core.estimand import Estimand
from tmlepy.core.nuisance import CENSORING, OUTCOME, Nuisance, usual_nuisances
from tmlepy.core.support import Gap
from tmlepy.core.variance import ErrorTerms, Solved
from tmlepy.errors import TmlepyError
from tmlepy.inference.calibration import error_of_weights, repair
from tmlepy.learners.linalg import gram, invert, leverage
from tmlepy.learners.newton import newton, null_start
from tmlepy.questions.semiparametric.targeting import (
    NO_FINITE_RATIO,
    CollaborativeSlope,
    Exposure,
    PartiallyLinearFit,
    move,
    target,
)
from tmlepy.record import record

# The regression of the exposure on the covariates.
EXPOSURE = "exposure"
ALL_ROLES = OUTCOME, EXPOSURE, CENSORING
# The largest logarithm of a ratio whose variance is still a finite number.
LARGEST_LOG = 100
# The share of a variable's variance below which nothing of it is left.
NOTHING = 1e-10
NO_VARIATION = "The covariates determine the exposure, so its effect cannot be told from theirs."
NO_RESIDUALS = "The outcome is fitted exactly, which leaves no standard error."
# Derivatives are taken by an imaginary step of this size, which is exact whatever the units.
STEP = 1e-30


@record
class Slope(Estimand):
    """Each coefficient or, under the log link, its exponential."""

    estimators = ("unadjusted", "gcomp", "tmle", "ctmle")
    fluctuations = ()
    g_roles = (EXPOSURE, CENSORING)
    of_outcome = False

    exposure: Exposure

    def take(self, rows: Ints) -> Slope:
        return Slope(self.exposure.take(rows))

    def check(self, estimator: Estimator, data: Data) -> None:
        for option, value in estimator.options.given().items():
            if option in ("search", "penalty", "patience") and value != "truncation":
                continue
            if option != "truncation" or data.complete:
                raise TmlepyError(
                    f"tp.semiparametric has no use for {option}: its update is linear on the "
                    "link's scale, and divides only by the chance of an observed outcome."
                )
        super().check(estimator, data)

    def truncated(self, nuisances: BoundedFits) -> Flags:
        return nuisances.truncated[0]

    def followers(self, data: Data) -> list[Flags]:
        exposure = self.exposure
        rows = (exposure.v != 0) & data.observed
        if not exposure.binary:
            return list(rows)
        # A difference rests on the smaller of its two groups.
        return [min(one & (exposure.a == 1), one & (exposure.a == 0), key=np.sum) for one in rows]

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        """None, as one slope for all is assumed, and is learned wherever the exposure varies."""
        return [[] for _ in self.exposure.v]

    def nuisances(self, data: Data) -> dict[str, Nuisance]:
        exposure = self.exposure
        return usual_nuisances(data) | {
            EXPOSURE: Nuisance(exposure.a + exposure.origin, exposure.binary)
        }

    def estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        return [
            (self._collaborate if one.kind.searches else self._solve)(one, nuisances, analysis)
            for one in estimators
        ]

    def _collaborate(
        self, estimator: Estimator, nuisances: BoundedFits, analysis: Analysis
    ) -> Solved:
        data, initial = nuisances.data, Steps(self.exposure, nuisances, (OUTCOME,)).initial
        row_weights = data.observed / nuisances.g[0]
        problem = CollaborativeSlope(
            data,
            self.exposure,
            initial,
            analysis.models[EXPOSURE],
            nuisances.fits[EXPOSURE],
            row_weights,
        )
        step, path = estimator.search.run(problem, data.sampling, analysis.search_folds())
        fits = {**nuisances.fits, EXPOSURE: problem.fitted(frozenset(step.terms))}
        natural, calibrated = self.exposure.family.mean, analysis.variance == "calibrated"
        return replace(
            self._solve(estimator, replace(nuisances, fits=fits), analysis),
            values=natural(step.candidate.effects),
            path=path._replace(estimate=natural(np.array(path.estimate)).tolist()),
            full=self._solve(estimator, nuisances, analysis) if calibrated else None,
        )

    def _solve(self, estimator: Estimator, nuisances: BoundedFits, analysis: Analysis) -> Solved:
        steps = Steps(self.exposure, nuisances, self.roles(estimator))
        beta = steps.fit.beta
        if self.exposure.log and np.abs(beta).max() > LARGEST_LOG:
            raise TmlepyError(
                "A ratio is too large to write, as it is for a value of 0 or a step of 1 far "
                f"outside the data. {self.exposure.remedy}"
            )
        values = np.exp(beta) if self.exposure.log else beta
        if (variance := analysis.variance_of(estimator)) is None:
            return Solved(values)
        terms = steps.calibrated() if variance == "calibrated" else ErrorTerms(steps.textbook())
        if self.exposure.log:
            terms = terms._replace(error=values[:, None] * terms.error)
        return replace(
            Solved.of(values, 0.0, terms, nuisances.data.sampling),
            truncated=self.truncated(nuisances),
        )


@record
class Steps:
    """Put Q in the model's form by a regression on A * V, V and Q at the origin; then target it.

    Both steps solve estimating equations, whose derivatives give the influence curve.
    """

    exposure: Exposure
    nuisances: BoundedFits
    roles: tuple[str, ...]

    @cached_property
    def _inputs(self) -> dict[str, Floats]:
        """What the equations read from each row."""
        data, fits = self.nuisances.data, self.nuisances.fits
        inputs = {role: fits[role].values[0] for role in self.roles if role in fits}
        if CENSORING in inputs:
            inputs[CENSORING] = self.nuisances.g[0]
        return {"y": data.y, **inputs}

    def _linked(self, q: Floats) -> Floats:
        if not self.exposure.log:
            return q
        # An adaptive learner may predict nothing, or less.
        share = 1e-9 if self.nuisances.fits[OUTCOME].glm else 0.01
        return np.log(np.maximum(q, share * self.nuisances.data.y.mean() or 1e-300))

    def _design(self, inputs: Mapping[str, Floats]) -> Floats:
        a, v = self.exposure.a, self.exposure.v
        lines = [np.ones(len(a)), *(v * a), *(line for line in v if np.ptp(line))]
        if OUTCOME in inputs:
            q = self._linked(inputs[OUTCOME])
            # A constant's rounding errors must not become a covariate.
            if np.ptp(q.real) > 1e-11 * np.abs(q.real).max():
                lines.append(q - q.real.mean())
        return np.array(lines)

    @cached_property
    def _x(self) -> Floats:
        return self._design(self._inputs)

    @cached_property
    def _seen(self) -> Floats:
        data = self.nuisances.data
        return data.sampling.weights * data.observed

    @cached_property
    def _projection(self) -> tuple[Floats, Flags]:
        """The first step's coefficients, and which of them are not aliased."""
        x, y, family = self._x.T, self._inputs["y"], self.exposure.family
        kept = invert(gram(x, self._seen)).diagonal() != 0
        others = np.delete(x, self._of_beta, axis=1)
        rank = np.count_nonzero(invert(gram(others, self._seen)).diagonal())
        if kept.sum() < rank + len(self.exposure.v):
            raise TmlepyError(NO_VARIATION)
        root = newton(x, y, self._seen, family, start=null_start(x, y, self._seen, family))
        if not root.converged or (root.separated and np.abs(root.coef[1]) * np.ptp(x[:, 1]) > 15):
            raise TmlepyError(NO_FINITE_RATIO)
        if self._seen @ (y - root.mean) ** 2 < NOTHING * len(y) * y.var():
            raise TmlepyError(NO_RESIDUALS)
        return root.coef, kept

    @property
    def _of_beta(self) -> slice:
        return slice(1, 1 + len(self.exposure.v))

    def _as_fit(self, coef: Floats, x: Floats) -> PartiallyLinearFit:
        rest = coef.copy()
        rest[self._of_beta] = 0
        return PartiallyLinearFit(coef[self._of_beta], rest @ x)

    @cached_property
    def initial(self) -> PartiallyLinearFit:
        return self._as_fit(self._projection[0], self._x)

    @cached_property
    def _left(self) -> Floats:
        """What the covariates leave of the exposure's terms."""
        return self.exposure.v * (self.exposure.a + self.exposure.origin - self._inputs[EXPOSURE])

    @cached_property
    def _targeted(self) -> tuple[PartiallyLinearFit, Floats]:
        exposure, inputs, left = self.exposure, self._inputs, self._left
        if (left**2 @ self._seen < NOTHING * (exposure.v * exposure.a) ** 2 @ self._seen).any():
            raise TmlepyError(NO_VARIATION)
        weights, risks = self._seen / inputs.get(CENSORING, 1), self.nuisances.data.binary
        return target(inputs["y"], exposure, self.initial, inputs[EXPOSURE], weights, risks)

    @property
    def fit(self) -> PartiallyLinearFit:
        return self._targeted[0] if EXPOSURE in self.roles else self.initial

    @cached_property
    def _root(self) -> Floats:
        """The first step's coefficients, and then any epsilon."""
        epsilon = self.fit.beta - self.initial.beta
        return np.r_[self._projection[0], epsilon if EXPOSURE in self.roles else []]

    def _equations(self, root: Floats, inputs: Mapping[str, Floats]) -> list[tuple[Floats, Floats]]:
        """Each step's covariates and weighted residuals, whose products have mean zero."""
        exposure, data, y = self.exposure, self.nuisances.data, inputs["y"]
        x = self._x if inputs.get(OUTCOME) is self._inputs.get(OUTCOME) else self._design(inputs)
        initial = self._as_fit(root[: len(x)], x)
        steps: list[tuple[Floats, Floats]] = [(x, (y - initial.q(exposure)) * data.observed)]
        if EXPOSURE in inputs:
            g, weights = inputs[EXPOSURE], data.observed / inputs.get(CENSORING, 1)
            fit, clever, row_weights = move(exposure, initial, g, root[len(x) :], data.binary)
            steps.append((clever, (y - fit.q(exposure)) * row_weights * weights))
        return steps

    @cached_property
    def _errors(self) -> tuple[Floats, dict[str, Floats]]:
        """Each coefficient's error with the inputs held fixed, and its derivative in each input."""
        root, inputs, kept = self._root, self._inputs, self._projection[1]
        free, identity = np.r_[kept, np.ones(len(root) - len(kept), bool)], np.eye(len(root))
        shares = self.nuisances.data.sampling.weights / len(inputs["y"])

        def means(root: Floats) -> Floats:
            return np.hstack([x @ (own * shares) for x, own in self._equations(root, inputs)])

        by_root = [means(root + STEP * 1j * unit).imag[free] / STEP for unit in identity[free]]
        beta = identity[self._of_beta] + (identity[len(kept) :] if EXPOSURE in inputs else 0)
        pull: Floats = np.zeros(beta.shape)
        pull[:, free] = -np.linalg.solve(by_root, beta[:, free].T).T

        def errors(inputs: Mapping[str, Any]) -> Any:
            steps = zip(np.hsplit(pull, [len(kept)]), self._equations(root, inputs), strict=False)
            return sum(part @ x * own for part, (x, own) in steps)

        by_input = {k: errors(inputs | {k: inputs[k] + STEP * 1j}).imag / STEP for k in inputs}
        if CENSORING in inputs:
            by_input[CENSORING] *= ~self.nuisances.truncated
        return errors(inputs), by_input

    @cached_property
    def _leverage(self) -> Floats:
        exposure, inputs = self.exposure, self._inputs
        x = self._left if EXPOSURE in inputs else self._x
        weights = self._seen / inputs.get(CENSORING, 1)
        weights = weights * exposure.family.slope(self.fit.q(exposure))
        return leverage(x.T, weights, self.nuisances.data.sampling)

    def textbook(self) -> Floats:
        if EXPOSURE in self.roles:
            return self._targeted[1] / self.nuisances.data.sampling.weights
        residual, by_input = self._errors
        model = self.nuisances.fits[OUTCOME].glm if OUTCOME in self.roles else None
        return residual + (model.influence(by_input[OUTCOME][:, None]) if model else 0)

    def calibrated(self) -> ErrorTerms:
        (terms, by_input), fits = self._errors, self.nuisances.fits
        models = {
            role: fits[role].dependence(by_input[role][:, None])
            for role in self.roles
            if role in fits and fits[role].glm
        }
        weights, outcome = by_input["y"], models.pop(OUTCOME, None)
        if outcome is not None:
            influence, spread = outcome.glm.spread(outcome.derivative)
            terms, weights = terms + influence, weights + spread
        error = repair(self._leverage, outcome.glm if outcome else None).error(terms, weights)
        return ErrorTerms(error + error_of_weights(models.values(), len(error.T)), weights)
