"""The book's TMLE over time (A.11): update each factor of the likelihood, from the last back."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from tmlepy.arrays import Floats, padded, scaled
from tmlepy.core import steps
from tmlepy.core.catalogue import OF_LIKELIHOOD, Estimator
from tmlepy.core.estimators import ONE_EPSILON, MeanEstimate
from tmlepy.core.fluctuation import SOLVED
from tmlepy.core.nuisance import OUTCOME, NuisanceFit
from tmlepy.core.stage import FittedStage, Initial, MeanOutcome
from tmlepy.core.variance import Solved
from tmlepy.errors import Note
from tmlepy.inference.calibration import repair
from tmlepy.learners.families import GAUSSIAN
from tmlepy.learners.linalg import leverage
from tmlepy.learners.newton import newton
from tmlepy.questions.longitudinal.factors import Chain, FittedFactor
from tmlepy.questions.longitudinal.law import Law, LogOdds
from tmlepy.questions.longitudinal.paths import Histories, Paths
from tmlepy.questions.longitudinal.regressions import Regressions
from tmlepy.questions.longitudinal.weights import CumulativeWeights
from tmlepy.record import record

# Simulated paths behind each factor's update. The g-formula itself gets some times more.
DRAWS, DRAWS_WITH_LEARNERS, FINAL_DRAWS = 10_000, 2_000, 8
MOST_STEPS, LONGEST_STEP = 100, 2.0


@record
class LawSummary(NuisanceFit):
    """Stands for the factors, which are not kept. `note` says how they were put together."""

    note: str = ""

    @property
    def description(self) -> str:
        return super().description if self.risks else "a GLM for each factor"


@record
class Likelihood:
    """Estimates means up to the `last` period, with the models and the folds in `settings`."""

    settings: Regressions
    last: int
    histories: dict[int, Histories] = field(default_factory=dict)
    fitted: dict[object, FittedFactor] = field(default_factory=dict)
    # The estimators that drew paths, and those that left an equation unsolved.
    simulated: set[str] = field(default_factory=set)
    unsolved: set[str] = field(default_factory=set)

    def asked(self, estimator: Estimator, variance: str | None) -> tuple[Estimator, str | None]:
        """An estimator that can run, with its variance. Other estimators stay as they are."""
        if estimator.name not in OF_LIKELIHOOD:
            return estimator, variance
        own = OnLikelihood(
            estimator.name, estimator.options, likelihood=self, repaired=variance == "calibrated"
        )
        return own, variance if estimator.kind.targets else None

    def finished(self, estimator: Estimator, solved: Solved) -> Solved:
        converged = solved.converged and estimator.name not in self.unsolved
        fits = {OUTCOME: self._summary(estimator, solved.predicted)}
        return replace(solved, converged=converged, fits=fits)

    def _summary(self, estimator: Estimator, baseline: Floats | None) -> NuisanceFit:
        """The outcome model, as this estimator fitted it."""
        if estimator.name not in OF_LIKELIHOOD:
            return self.settings.summary(baseline)
        how = "simulated" if estimator.name in self.simulated else "all"
        note = f"sums the g-formula over {how} paths."
        words = f"The g-formula was summed over {how} covariate histories"
        if groups := [one.groups for one in self.histories.values() if one.coarsened]:
            words += f", with each changing covariate cut into at most {max(groups)} groups"
            note += f" Its models cut each changing covariate into at most {max(groups)} groups" + (
                "; g keeps the values, and must be right to remove confounding within groups."
                if estimator.kind.targets
                else ", within which confounding remains."
            )
        if not (estimator.kind.targets or self.settings.model.size):
            note += " For its interval, use bootstrap()."
        risks = [one.risks for one in self.fitted.values() if one.risks]
        return LawSummary(
            np.empty(0) if baseline is None else baseline, risks=risks, note=Note(note, words)
        )

    def mean(self, estimator: OnLikelihood, mean: MeanOutcome, basis: Floats) -> MeanEstimate:
        """A mean whose curve, times each line of the (epsilons, people) `basis`, averages zero."""
        weights, settings = mean.weighting, self.settings
        assert isinstance(weights, CumulativeWeights)
        if (start := weights.regime.start) not in self.histories:
            self.histories[start] = Histories.suited(
                settings.panel, settings.model, start, self.last
            )
        span = weights.span[: len(mean.stages)]
        chain = Chain(settings, self.histories[start], weights, span, self.fitted)
        fits = [chain.fit(place) for place in range(len(chain.factors))]
        draws = DRAWS_WITH_LEARNERS if settings.model.size else DRAWS
        log_odds, seed = [one.log_odds for one in fits], settings.fitter.plan.seed
        law = Law(chain.histories, chain.factors, log_odds, draws, seed)
        if not law.exact:
            self.simulated.add(estimator.name)

        residuals: list[Floats] = [np.zeros(len(stage.y)) for stage in mean.stages]
        if estimator.kind.targets:
            curve, residuals = _update(law, chain, mean, basis, fits if estimator.repaired else ())
            # Some factor's equation may have no root. What is left must be small beside the noise.
            noise = np.sqrt(basis**2 @ curve**2) / np.log(len(curve))
            if (np.abs(basis @ curve) > noise + SOLVED * len(curve)).any():
                self.unsolved.add(estimator.name)
        expected = law.expected(0, chain.beginning(), FINAL_DRAWS * draws)
        return _as_stages(mean, expected, residuals, settings.bounds)


@dataclass(frozen=True, kw_only=True)
class OnLikelihood(Estimator):
    """One of the likelihood's estimators, bound to the data. Each mean is targeted by itself."""

    likelihood: Likelihood
    repaired: bool

    def together(self, means: Sequence[MeanOutcome], *basis: Floats) -> list[MeanEstimate]:
        loadings = basis[0] * basis[1] if basis else ONE_EPSILON
        rows = means[0].sampling.n_rows
        if loadings.shape[-1] == 1:
            loadings = np.ones((1, len(means), rows))
        pairs = zip(means, loadings.swapaxes(0, 1), strict=True)
        return [self.likelihood.mean(self, mean, own) for mean, own in pairs]


def _update(
    law: Law, chain: Chain, mean: MeanOutcome, basis: Floats, shrinking: Sequence[FittedFactor]
) -> tuple[Floats, list[Floats]]:
    """Target the law in place. A factor's clever covariate rests only on later ones, so one pass
    is enough. Returns each person's weighted part of the efficient influence curve, and each
    step's residuals, repaired for the leverage of any `shrinking` fits."""
    curve: Floats = np.zeros(mean.sampling.n_rows)
    residuals: list[Floats] = [np.zeros(len(stage.y)) for stage in mean.stages]
    for place, factor in reversed([*enumerate(law.factors)]):
        stage, size = factor.step - chain.span[0], len(factor.y)
        sampling = mean.sampling.first(size)
        weights = mean.stages[stage].h[0, :size] * factor.seen * sampling.weights
        if not (people := np.flatnonzero(weights)).size:
            continue
        update = _target(law, place, chain.observed(place, people), weights[people], basis)
        law.log_odds[place] = update.log_odds
        lines: Floats = np.zeros((3, size))
        lines[:, people] = update.change, update.residual, update.leverage
        change, residual, pull = lines
        curve[:size] += weights * residual
        if shrinking:
            pull = sampling.leverage_by_row(sampling.totals(pull[None])[0])
            residual = repair(pull, shrinking[place].glm, len(shrinking) > 1).error(
                residual, change
            )
        residuals[stage][:size] += residual
    return curve, residuals


class Targeted(NamedTuple):
    """A factor's updated `log_odds`. For each follower: the `change` that a yes makes to
    E(Y_d | past), that times their `residual`, and their `leverage` on epsilon."""

    log_odds: LogOdds
    change: Floats
    residual: Floats
    leverage: Floats


def _target(law: Law, place: int, paths: Paths, weights: Floats, basis: Floats) -> Targeted:
    """Fluctuate a factor along that change, among the followers and with their weights 1 / g.

    On a simulated path the change would take a simulation of its own. The factor then moves along
    the change's regression on the past, as far as solves the equation of the change itself.
    """
    factor, initial = law.factors[place], law.log_odds[place]
    change, offset = np.subtract(*law.either(place, paths)), initial(paths, None)
    y = factor.y[paths.person]
    coef: Floats = np.zeros(0)
    if not law.exact:
        x, spread = paths.x[: factor.width].T, weights * expit(offset) * expit(-offset) + 1e-300
        # One row's worth of ridge keeps a few followers from fixing a wild slope.
        penalty = np.diag(x.var(axis=0) * spread.mean())
        coef = newton(x, change, spread, GAUSSIAN, penalty=penalty).coef
    lowest, highest = change.min(), change.max()

    def direction(on: Paths, known: Floats | None) -> Floats:
        if law.exact:
            assert known is not None
            return known
        return (coef @ on.x[: len(coef)]).clip(lowest, highest)

    own = basis[:, paths.person]
    covariates = own * direction(paths, change)
    epsilon = _epsilon(y, offset, covariates, own * change * weights)
    by_person, chance = epsilon @ basis, expit(offset + epsilon @ covariates)

    def log_odds(on: Paths, known: Floats | None) -> Floats:
        return initial(on, known) + by_person[on.person] * direction(on, known)

    pull = leverage(covariates.T, weights * chance * (1 - chance))
    return Targeted(log_odds, change, change * (y - chance), pull)


def _epsilon(y: Floats, offset: Floats, x: Floats, h: Floats) -> Floats:
    """Solve h (y - expit(offset + epsilon x)) = 0, or else leave the factor as it is.

    Where h is a weight times x, that is a logistic regression.
    """
    scale = np.abs(h).sum(axis=1, keepdims=True)
    h, epsilon = h / np.where(scale > 1e-10, scale, np.inf), np.zeros(len(x))

    def score(epsilon: Floats) -> Floats:
        return h @ (y - expit(offset + epsilon @ x))

    left = score(epsilon)
    for _ in range(MOST_STEPS):
        if np.abs(left).max() < 1e-10:
            break
        chance = expit(offset + epsilon @ x)
        step = np.linalg.lstsq((h * chance * (1 - chance)) @ x.T, left, rcond=1e-10)[0]
        step /= max(np.abs(step @ x).max() / LONGEST_STEP, 1)
        trials = ((moved, score(moved)) for moved in epsilon + np.outer(0.5 ** np.arange(12), step))
        better = next((one for one in trials if one[1] @ one[1] < left @ left), None)
        if better is None:
            break
        epsilon, left = better
    return epsilon * (np.abs(left).max() < SOLVED)


def _as_stages(
    mean: MeanOutcome, expected: Floats, residuals: Sequence[Floats], bounds: tuple[float, float]
) -> MeanEstimate:
    """The g-formula, for `core.variance`: each step's outcome less its prediction is the sum of its
    factors' residuals, and only the first step's prediction is read by itself."""
    expected, unit, fitted = steps.unscale(expected, bounds), (bounds[1] - bounds[0]) or 1.0, []
    for stage, residual in zip(mean.stages, residuals, strict=True):
        q = expected[None, : len(residual)]
        initial = Initial(q, bounds, 0, NuisanceFit(q))
        fitted.append(FittedStage(stage, q[0] + unit * residual, initial, q))
    total = scaled(padded(expected, mean.sampling.n_rows), mean.share)
    return MeanEstimate(mean, total, mean.share, fitted, augmented=True)
