"""A working marginal structural model (section 9.6): the projection of Q(a, W) on m(a, V)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError
from tmlepy.estimators.aiptw import aiptw
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.estimands import Estimand
from tmlepy.estimators.expansion import Derivatives, Expansion
from tmlepy.estimators.gcomp import gcomp
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.sample import Sample
from tmlepy.estimators.steps import unscale
from tmlepy.estimators.targets import Target
from tmlepy.estimators.tmle import fluctuate, targeted_mean
from tmlepy.learners.families import Family
from tmlepy.learners.linalg import gram, invert, leverage
from tmlepy.learners.newton import newton
from tmlepy.record import record

UNDETERMINED = "The data cannot determine the working model. Use fewer terms."


@record
class WorkingModel(Estimand):
    """`x` is the model's design, as (coefficients, arms, rows), and `h` the projection weights."""

    of_outcome = False

    x: Floats
    h: Floats
    family: Family

    def followers(self, sample: Sample) -> list[Flags]:
        used = (self.x != 0) & (self.h * sample.received > 0)
        return list(used.any(axis=1))

    def take(self, rows: Ints) -> WorkingModel:
        return WorkingModel(self.x[..., rows], self.h[:, rows], self.family)

    def means(self, estimator: Estimator, nuisances: Nuisances) -> list[Expansion]:
        sample = nuisances.sample
        if estimator.name == "gcomp":
            return self._project(nuisances.q, nuisances, lambda target: gcomp(nuisances, target))
        if estimator.name == "aiptw":
            corrected = nuisances.q + sample.received * (sample.y - nuisances.q) / nuisances.g
            means = self._project(corrected, nuisances, lambda target: aiptw(nuisances, target))
            return [replace(mean, plug_in=mean.plug_in - mean.residual()) for mean in means]
        if estimator.name != "tmle":
            return self._weighted_regression(nuisances, adjusted=estimator.name == "iptw")
        submodel = estimator.submodel
        if submodel.single:
            raise TmlepyError("An MSM needs a clever covariate for each coefficient, not one.")
        update = fluctuate(nuisances, slice(None), self.x, self.h / nuisances.g, submodel)
        return self._project(
            unscale(update.targeted, nuisances.bounds),
            nuisances,
            lambda target: targeted_mean(nuisances, target, update, submodel),
        )

    def _solve(
        self, y: Floats, weights: Floats, sample: Sample
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """Regress (arms, rows) values on the design: coefficients, fit, curvature, and M^-1 x."""
        x, weights = self.x.reshape(len(self.x), -1).T, weights * sample.sampling.weights
        root = newton(x, np.broadcast_to(y, weights.shape).ravel(), weights.ravel(), self.family)
        curvature = weights.ravel() * self.family.slope(root.mean)
        inverse = invert(gram(x, curvature))
        if not (root.converged and inverse.diagonal().all()):
            raise TmlepyError(UNDETERMINED)
        pull = np.tensordot(inverse * sample.sampling.n_rows, self.x, 1)
        return root.coef, root.mean.reshape(weights.shape), curvature.reshape(weights.shape), pull

    def _project(
        self, q: Floats, nuisances: Nuisances, expand: Callable[[Target], Expansion]
    ) -> list[Expansion]:
        """To first order, a coefficient is the mean of Q under a signed rule, M^-1 h x."""
        coefficients, fitted, _, pull = self._solve(q, self.h, nuisances.sample)
        return [
            replace(
                expand(Target.rule(rule)), value=value, plug_in=(rule * (q - fitted)).sum(axis=0)
            )
            for value, rule in zip(coefficients, pull * self.h, strict=True)
        ]

    def _weighted_regression(self, nuisances: Nuisances, adjusted: bool) -> list[Expansion]:
        """IPTW: regress the observed outcomes, with weights h / g."""
        sample = nuisances.sample
        weights = sample.received * self.h / (nuisances.g if adjusted else 1)
        coefficients, fitted, curvature, pull = self._solve(sample.y, weights, sample)

        def expand(value: float, weights: Floats) -> Expansion:
            terms = weights * (sample.y - fitted)

            def derivatives() -> Derivatives:
                x, own = (self.x * sample.assigned).sum(axis=1).T, curvature.sum(axis=0)
                pulls = leverage(x, own, sample.sampling)
                return Derivatives(
                    terms.sum(axis=0), pulls, None, -terms if adjusted else None, weights
                )

            return Expansion(
                value, Target.rule(self.h), nuisances, 0.0, lambda: terms.sum(axis=0), derivatives
            )

        return list(map(expand, coefficients, pull * weights, strict=True))
