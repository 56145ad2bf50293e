"""The collaborative TMLE of mean outcomes and their differences (chapters 19 and 21)."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError
from tmlepy.estimators.candidates import Candidates, cached, with_scores
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.collaboration import Candidate, Step, differences
from tmlepy.estimators.expansion import Expansion, plug_in
from tmlepy.estimators.fluctuation import Fluctuation
from tmlepy.estimators.learning import CENSORING, TREATMENT, Learned, Model, fit_glm, is_adaptive
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Prediction
from tmlepy.estimators.steps import scale
from tmlepy.estimators.targets import Target
from tmlepy.estimators.tmle import tmle
from tmlepy.learners.families import BINOMIAL
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.losses import LOSSES

LEVELS = (0.25, 0.2, 0.15, 0.1, 0.075, 0.05, 0.025, 0.01, 0.005, 0.001)
# From the terms chosen to the initial Q, beside the g that has them.
type Weighting = Callable[[frozenset[int]], Nuisances]


class Collaborative:
    """The search's problem. A fit is Q under each arm, on [0, 1]; `pairs` are the differences."""

    def __init__(
        self,
        estimator: Estimator,
        nuisances: Nuisances,
        models: Mapping[str, Model],
        pairs: Sequence[tuple[int, int]],
    ) -> None:
        self._nuisances, self._submodel, options = nuisances, estimator.submodel, estimator.options
        sample, bounds = nuisances.sample, nuisances.bounds
        self._contrasts = differences(pairs, sample.n_arms)
        if self._submodel.single and sample.n_arms != 2:
            raise TmlepyError(
                "A single clever covariate needs two arms. Use fluctuation='covariate'."
            )
        if self._submodel.weighted:
            raise TmlepyError(
                "The C-TMLE judges g by the fit of its clever covariate, so 1 / g cannot be a "
                "weight."
            )
        if options.loss == "log" and self._submodel.linear:
            raise TmlepyError("The log loss needs a logistic fluctuation, not a linear one.")
        self._loss = LOSSES[options.loss or "squared_error"]
        self._y, self.initial = scale(sample.y, bounds), scale(nuisances.q, bounds)
        if options.search == "truncation":
            self.terms, weighting = _by_bound(nuisances)
        else:
            self.terms, weighting = _by_terms(nuisances, models, options.scores)
        self.weighting = cached(weighting, self.initial.size)

    def target(self, fit: Floats, terms: frozenset[int], sampling: Sampling) -> Candidate:
        nuisances, submodel, y = self._nuisances, self._submodel, self._y
        h, received = 1 / self.weighting(terms).g, nuisances.sample.received
        signs = (self._contrasts if submodel.single else np.eye(len(h)))[:, :, None]
        if not submodel.linear:
            fit = np.clip(fit, nuisances.margin, 1 - nuisances.margin)
        fit = Fluctuation(y, fit, signs * h, received, sampling, submodel.linear).fit().targeted
        low, span = nuisances.unit_scale
        means = sampling.mean(fit)
        curves = self._contrasts @ (received * h * (y - fit) + fit - means[:, None])
        losses = self._loss(y, (received * fit).sum(axis=0)) * nuisances.sample.observed
        return Candidate(
            fit, self._contrasts @ (low + span * means), span * curves, span**2 * losses
        )

    def means(self, step: Step, targets: Sequence[Target]) -> list[Expansion]:
        """The chosen fit's means, with the errors of a TMLE that has the chosen g."""
        nuisances = self.weighting(frozenset(step.terms))
        return [_at(mean, step.candidate.fit) for mean in tmle(nuisances, targets, self._submodel)]


def _at(mean: Expansion, fit: Floats) -> Expansion:
    """Move a TMLE to the chosen fit. As in R, the textbook curve allows for the fitting of g."""
    assert mean.update is not None
    target, nuisances = mean.target, mean.nuisances
    moved = replace(mean, update=replace(mean.update, targeted=fit[target.arms]))

    def residual() -> Floats:
        own = mean.residual()
        models = target.dependence_on_g(nuisances, -nuisances.sample.received[target.arms] * own)
        return sum((model.influence(derivative) for model, derivative in models), own)

    return replace(moved, value=plug_in(moved.q, target, nuisances)[0], residual=residual)


def _by_terms(
    nuisances: Nuisances, models: Mapping[str, Model], scores: Sequence[float] | None
) -> tuple[list[str], Weighting]:
    designs = {
        role: scored(role, model, nuisances.fits[role], scores)
        for role in (TREATMENT, CENSORING)
        if isinstance(model := models.get(role), Learned)
    }
    candidates, sample = Candidates.of(designs), nuisances.sample
    fits = candidates.fitter(lambda role, x: fit_glm(sample, role, GLM(), x), nuisances.q.size)
    return candidates.labels, lambda terms: replace(
        nuisances, fits={**nuisances.fits, **fits(terms)}
    )


def _by_bound(nuisances: Nuisances) -> tuple[list[str], Weighting]:
    """Falling bounds on g, down to the user's own or the first that truncates nothing."""
    if not isinstance(nuisances.truncation, float | int | None):
        raise TmlepyError("search='truncation' takes one number as its lowest truncation.")
    lowest = LEVELS[-1] if nuisances.truncation is None else nuisances.truncation
    levels = [level for level in LEVELS if level > lowest] + [lowest]
    levels = levels[: 1 + sum(level > nuisances.untruncated.min() for level in levels)]
    labels = [f"truncation {level:g}" for level in levels[1:]]
    return labels, lambda terms: replace(nuisances, truncation=levels[len(terms)])


def scored(role: str, model: Learned, fit: Prediction, bounds: Sequence[float] | None) -> Features:
    """A model's own terms and, as the log odds, its fitted values within some bounds."""
    offered = {}
    for bound in (0,) * is_adaptive(model) if bounds is None else bounds:
        g = np.clip(fit.values, max(bound, 1e-6), 1 - max(bound, 1e-6))
        name = "fitted score" + f" at {bound:g}" * bool(bound)
        offered[name] = np.log(g[1:] / g[0]) if role == TREATMENT else BINOMIAL.link(g)
    return with_scores(model.features, offered)
