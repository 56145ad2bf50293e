"""Run an analysis again on resampled rows: the bootstrap, and chapter 10's parametric bootstrap."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_count, warn
from tmlepy.estimators.analysis import Analysis
from tmlepy.estimators.learning import CENSORING, OUTCOME, TREATMENT, Known, Learned
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits
from tmlepy.parallel import Resources, replicate

type Replicate = Callable[[np.random.Generator], Floats]


def resample(one: Replicate, n: int, seed: int, resources: Resources) -> Floats:
    """The (samples, estimators, means) of `n` replicates, each from its own seed."""
    check_count("The number of samples", n, 2)
    check_count("seed", seed, 0)
    outcomes = replicate(partial(_attempt, one, seed), range(n), resources, "sample")
    draws = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    if failures := Counter(outcome for outcome in outcomes if isinstance(outcome, str)):
        message = f"{n - len(draws):,} of {n:,} samples failed. {failures.most_common(1)[0][0]}"
        if len(draws) < max(2, n / 2):
            raise TmlepyError(f"{message} The data are too few to resample.")
        warn(f"{message} They are left out.")
    return np.stack(draws)


def _attempt(one: Replicate, seed: int, number: int) -> Floats | str:
    try:
        return one(np.random.default_rng([seed, number]))
    except TmlepyError as error:
        return str(error)


def bootstrap(
    analysis: Analysis, kept: Sequence[Fits] | None, n: int, seed: int, resources: Resources
) -> dict[str, Floats]:
    """Each estimator's (samples, means) draws; NaN where they would give no valid interval."""
    estimators = analysis.estimators
    refits = (one.name == "wls" or one.options.winsorize is not None for one in estimators.values())
    if kept and any(refits):
        raise TmlepyError("'wls' and winsorize refit the outcome model: use refit='all'.")
    draws = resample(partial(_bootstrap_sample, analysis, kept), n, seed, resources)
    for position, estimator in enumerate(estimators.values()):
        if analysis.why_no_interval(estimator) or (kept and estimator.name == "gcomp"):
            draws[:, position] = np.nan
    return dict(zip(estimators, draws.swapaxes(0, 1), strict=True))


def _bootstrap_sample(
    analysis: Analysis, kept: Sequence[Fits] | None, rng: np.random.Generator
) -> Floats:
    """Estimate on resampled units, with the `kept` predictions or else with new fits."""
    rows = analysis.sample.sampling.draw(rng)
    analysis = analysis.take(rows)
    if (sample := analysis.sample).sampling.counted:
        analysis = replace(
            analysis, sample=replace(sample, sampling=sample.sampling.reweighted(rng))
        )
    if kept is None:
        return _rerun(analysis, rng)
    analysis.check_arms()
    return _values(analysis, [{role: fits[role].take(rows) for role in fits} for fits in kept])


def simulated_sample(
    analysis: Analysis, truth: Nuisances, noise: float | None, rng: np.random.Generator
) -> Floats:
    """Estimate on resampled covariates, with treatment and outcome drawn from the fitted models."""
    rows = analysis.sample.sampling.draw(rng)
    analysis, n = analysis.take(rows), len(rows)
    arm, observed = analysis.sample.arm, analysis.sample.observed
    if TREATMENT in truth.fits:
        cumulative = truth.fits[TREATMENT].values[:-1, rows].cumsum(axis=0)
        arm = (rng.random(n) > cumulative).sum(axis=0)
    if CENSORING in truth.fits:
        observed = rng.random(n) < truth.fits[CENSORING].values[arm, rows]
    y = _draw_outcome(truth.q[arm, rows], truth, noise, rng)
    if not observed.any():
        raise TmlepyError("No outcome was observed.")
    y[~observed] = y[observed][0]
    bounds = analysis.sample.bounds
    if bounds is not None:
        bounds = min(bounds[0], float(y.min())), max(bounds[1], float(y.max()))
    models = {
        role: model
        if isinstance(model, Known)
        else Learned(model.learner, model.features.assign(arm))
        for role, model in analysis.models.items()
    }
    sample = replace(analysis.sample, y=y, observed=observed, arm=arm, bounds=bounds)
    return _rerun(replace(analysis, sample=sample, models=models), rng)


def _draw_outcome(
    mean: Floats, truth: Nuisances, noise: float | None, rng: np.random.Generator
) -> Floats:
    """Outcomes with the given means, and the spread and range of the real ones."""
    sample, regression = truth.sample, truth.fits[OUTCOME].regression
    if sample.binary:
        return (rng.random(len(mean)) < mean).astype(float)
    if noise is not None:
        return rng.normal(mean, noise)
    fitted = sample.own(truth.q)[sample.observed]
    residuals = sample.y[sample.observed] - fitted
    low, high = regression.family.limits if regression else (-np.inf, np.inf)
    variance = max(residuals.var(), 1e-12)
    if np.isfinite(high):
        size = max(np.mean(fitted * (1 - fitted)) / variance - 1, 1e-3)
        return rng.beta(mean * size + 1e-12, (1 - mean) * size + 1e-12)
    if np.isfinite(low):
        return rng.gamma(mean * fitted.mean() / variance, variance / fitted.mean())
    return mean + rng.choice(residuals - residuals.mean(), len(mean))


def _rerun(analysis: Analysis, rng: np.random.Generator) -> Floats:
    analysis.check_arms()
    if analysis.adaptive():
        # A resample has fewer distinct units than the data, so perhaps fewer than the folds.
        folds = analysis.plan.folds and min(analysis.plan.folds, analysis.sample.sampling.n_units)
        plan = replace(analysis.plan, folds=folds, seed=int(rng.integers(2**31)))
        analysis = replace(analysis, plan=plan)
    return _values(analysis, analysis.learn())


def _values(analysis: Analysis, splits: Sequence[Fits]) -> Floats:
    return np.array([answer.means.values for answer in analysis.estimate(splits).values()])
