"""The coefficients of a partially linear model as an estimand, with their exact first-order error.

The sample has one arm, under which the outcome model predicts at the exposure's origin.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.collaboration import Path
from tmlepy.estimators.collaborative_slope import CollaborativeSlope
from tmlepy.estimators.estimands import Estimand
from tmlepy.estimators.expansion import Derivatives, Expansion
from tmlepy.estimators.learning import CENSORING, OUTCOME, CrossFitting, Model, View, learn
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.partially_linear import NO_FINITE_RATIO, Exposure, Fit, move, target
from tmlepy.estimators.predictions import Fits
from tmlepy.estimators.sample import Sample
from tmlepy.estimators.targets import Target
from tmlepy.inference.calibration import calibrated_error
from tmlepy.learners.linalg import gram, invert, leverage
from tmlepy.learners.newton import newton, null_start
from tmlepy.parallel import Resources
from tmlepy.record import record

# The regression of the exposure on the covariates.
EXPOSURE = "exposure"
ROLES = {"unadjusted": (), "gcomp": (OUTCOME,), "tmle": (OUTCOME, EXPOSURE, CENSORING)}
# The largest logarithm of a ratio whose variance is still a finite number.
LARGEST_LOG = 100
# The share of a variable's variance below which nothing of it is left.
NOTHING = 1e-10
NO_VARIATION = "The covariates determine the exposure, so its effect cannot be told from theirs."
NO_RESIDUALS = "The outcome is fitted exactly, which leaves no standard error."
STEP = 1e-30


@record
class Slope(Estimand):
    """Each coefficient or, under the log link, its exponential."""

    of_outcome = self_contained = False

    exposure: Exposure

    def take(self, rows: Ints) -> Slope:
        return Slope(self.exposure.take(rows))

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        return ROLES["tmle" if estimator.name == "ctmle" else estimator.name]

    def followers(self, sample: Sample) -> list[Flags]:
        exposure = self.exposure
        rows = (exposure.v != 0) & sample.observed
        if not exposure.binary:
            return list(rows)
        # A difference rests on the smaller of its two groups.
        return [min(one & (exposure.a == 1), one & (exposure.a == 0), key=np.sum) for one in rows]

    def learn(
        self, sample: Sample, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        exposure = self.exposure
        view = View(sample.with_outcome(exposure.a + exposure.origin, exposure.binary), OUTCOME)
        return learn(sample, models, plan, resources, {EXPOSURE: view})

    def collaborate(
        self, estimator: Estimator, nuisances: Nuisances, models: Mapping[str, Model], fold: Ints
    ) -> tuple[list[Expansion], Path]:
        sample, initial = nuisances.sample, Steps(self.exposure, nuisances, (OUTCOME,)).initial
        emphasis = sample.observed / nuisances.g[0]
        problem = CollaborativeSlope(
            sample, self.exposure, initial, models[EXPOSURE], nuisances.fits[EXPOSURE], emphasis
        )
        step, path = estimator.search.run(problem, sample.sampling, fold)
        fits = {**nuisances.fits, EXPOSURE: problem.fitted(frozenset(step.terms))}
        means = self.means(estimator, replace(nuisances, fits=fits))
        natural = self.exposure.family.mean
        values = natural(step.candidate.effects).tolist()
        chosen = [replace(mean, value=value) for mean, value in zip(means, values, strict=True)]
        return chosen, path._replace(estimate=natural(np.array(path.estimate)).tolist())

    def means(self, estimator: Estimator, nuisances: Nuisances) -> list[Expansion]:
        steps = Steps(self.exposure, nuisances, self.roles(estimator))
        beta = steps.fit.beta
        if self.exposure.log and np.abs(beta).max() > LARGEST_LOG:
            raise TmlepyError(
                "A ratio is too large to write, as it is for a value of 0 or a step of 1 far "
                f"outside the data. {self.exposure.remedy}"
            )
        values = np.exp(beta) if self.exposure.log else beta
        slopes = values if self.exposure.log else np.ones(len(beta))
        return [
            Expansion(
                float(values[j]),
                Target.static(0),
                nuisances,
                0.0,
                partial(steps.textbook, j, slopes[j]),
                partial(steps.calibrated, j, slopes[j]),
            )
            for j in range(len(beta))
        ]


@record
class Steps:
    """Put Q in the model's form by a regression on A * V, V and Q at the origin; then target it.

    Both steps solve estimating equations, whose derivatives give the influence curve.
    """

    exposure: Exposure
    nuisances: Nuisances
    roles: tuple[str, ...]

    @cached_property
    def _inputs(self) -> dict[str, Floats]:
        """What the equations read from each row."""
        sample, fits = self.nuisances.sample, self.nuisances.fits
        inputs = {role: fits[role].values[0] for role in self.roles if role in fits}
        if CENSORING in inputs:
            inputs[CENSORING] = self.nuisances.g[0]
        return {"y": sample.y, **inputs}

    def _linked(self, q: Floats) -> Floats:
        if not self.exposure.log:
            return q
        # An adaptive learner may predict nothing, or less.
        share = 1e-9 if self.nuisances.fits[OUTCOME].regression else 0.01
        return np.log(np.maximum(q, share * self.nuisances.sample.y.mean() or 1e-300))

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
    def _seen(self) -> Floats:
        sample = self.nuisances.sample
        return sample.sampling.weights * sample.observed

    @cached_property
    def _projection(self) -> tuple[Floats, Flags]:
        """The first step's coefficients, and which of them are not aliased."""
        x, y, family = self._design(self._inputs).T, self._inputs["y"], self.exposure.family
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

    def _as_fit(self, coef: Floats, x: Floats) -> Fit:
        beta = coef[self._of_beta]
        return Fit(beta, coef @ x - beta @ x[self._of_beta])

    @cached_property
    def initial(self) -> Fit:
        return self._as_fit(self._projection[0], self._design(self._inputs))

    @cached_property
    def _targeted(self) -> tuple[Fit, Floats]:
        exposure, inputs = self.exposure, self._inputs
        left = exposure.v * (exposure.a + exposure.origin - inputs[EXPOSURE])
        if (left**2 @ self._seen < NOTHING * (exposure.v * exposure.a) ** 2 @ self._seen).any():
            raise TmlepyError(NO_VARIATION)
        weights, risks = self._seen / inputs.get(CENSORING, 1), self.nuisances.sample.binary
        return target(inputs["y"], exposure, self.initial, inputs[EXPOSURE], weights, risks)

    @property
    def fit(self) -> Fit:
        return self._targeted[0] if EXPOSURE in self.roles else self.initial

    @cached_property
    def _root(self) -> Floats:
        """The first step's coefficients, and then any epsilon."""
        epsilon = self.fit.beta - self.initial.beta
        return np.r_[self._projection[0], epsilon if EXPOSURE in self.roles else []]

    def _equations(self, root: Floats, inputs: Mapping[str, Floats]) -> Floats:
        exposure, sample, y = self.exposure, self.nuisances.sample, inputs["y"]
        x = self._design(inputs)
        initial = self._as_fit(root[: len(x)], x)
        scores = [x * (y - initial.q(exposure))]
        if EXPOSURE in inputs:
            fit, clever, emphasis = move(
                exposure, initial, inputs[EXPOSURE], root[len(x) :], sample.binary
            )
            scores.append(clever * emphasis * (y - fit.q(exposure)) / inputs.get(CENSORING, 1))
        return np.concatenate(scores) * sample.observed

    @cached_property
    def _errors(self) -> tuple[Floats, dict[str, Floats]]:
        """Each coefficient's error with the inputs held fixed, and its derivative in each input."""
        root, inputs, kept = self._root, self._inputs, self._projection[1]
        free, identity = np.r_[kept, np.ones(len(root) - len(kept), bool)], np.eye(len(root))
        mean = self.nuisances.sample.sampling.mean
        by_root = [
            mean(_derivative(lambda step, e=e: self._equations(root + step * e, inputs)))[free]
            for e in identity[free]
        ]
        beta = identity[self._of_beta] + (identity[len(kept) :] if EXPOSURE in inputs else 0)
        pull: Floats = np.zeros(beta.shape)
        pull[:, free] = -np.linalg.solve(by_root, beta[:, free].T).T
        by_input: dict[str, Floats] = {
            name: pull
            @ _derivative(
                lambda step, k=name: self._equations(root, inputs | {k: inputs[k] + step})
            )
            for name in inputs
        }
        if CENSORING in inputs:
            by_input[CENSORING] *= ~self.nuisances.truncated
        return pull @ self._equations(root, inputs), by_input

    @cached_property
    def _leverage(self) -> Floats:
        exposure, inputs = self.exposure, self._inputs
        x = self._design(inputs)
        if EXPOSURE in inputs:
            x = exposure.v * (exposure.a + exposure.origin - inputs[EXPOSURE])
        weights = self._seen / inputs.get(CENSORING, 1)
        weights = weights * exposure.family.slope(self.fit.q(exposure))
        return leverage(x.T, weights, self.nuisances.sample.sampling)

    def textbook(self, j: int, slope: float) -> Floats:
        if EXPOSURE in self.roles:
            return slope * self._targeted[1][j] / self.nuisances.sample.sampling.weights
        residual, by_input = self._errors
        model = self.nuisances.fits[OUTCOME].regression if OUTCOME in self.roles else None
        return slope * (residual[j] + (model.influence(by_input[OUTCOME][[j]]) if model else 0))

    def calibrated(self, j: int, slope: float) -> Derivatives:
        (residual, by_input), fits = self._errors, self.nuisances.fits
        models = {
            role: fits[role].dependence(by_input[role][[j]])
            for role in self.roles
            if role in fits and fits[role].regression
        }
        weights, outcome = by_input["y"][[j]], models.pop(OUTCOME, None)
        curve = calibrated_error(residual[j], self._leverage, weights, outcome, [*models.values()])
        if outcome is not None:
            weights = weights + outcome.model.outcome_weights(outcome.derivative)
        return Derivatives(slope * curve, weights=weights)


def _derivative(function: Callable[..., Any]) -> Floats:
    """By a complex step, which is exact whatever the units."""
    return function(STEP * 1j).imag / STEP
