"""Chapter 10's answers to poor overlap: measure the bias, move the bound, or trim."""

from dataclasses import replace
from functools import partial

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_between, count
from tmlepy.estimators import resampling
from tmlepy.estimators.analysis import Analysis
from tmlepy.estimators.catalogue import Estimator, Options
from tmlepy.estimators.estimands import Means
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.parallel import Resources
from tmlepy.results.question import Question


def eta_bias(
    question: Question,
    analysis: Analysis,
    truth: Nuisances,
    noise: float | None,
    n: int,
    seed: int,
    resources: Resources,
) -> tuple[Floats, Floats]:
    """The bias and its Monte Carlo error, by parameter and then estimator."""
    if not analysis.estimand.self_contained:
        raise TmlepyError("eta_bias draws data from Q and g, and this question has more models.")
    if question.design.sampling:
        raise TmlepyError("eta_bias draws new outcomes, which would undo a sample chosen by them.")
    if noise is not None:
        check_between("noise", noise, 0, np.inf)
        if analysis.sample.binary:
            raise TmlepyError("noise is for a continuous outcome; a binary one is drawn from Q.")
    one = partial(resampling.simulated_sample, analysis, truth, noise)
    draws, parameters = resampling.resample(one, n, seed, resources), question.parameters
    means = [mean.value for mean in analysis.estimand.means(Estimator("gcomp"), truth)]
    true = parameters.natural(parameters.working(np.array(means)))
    # A ratio is averaged as a logarithm.
    working = np.ma.masked_invalid(parameters.working(draws))
    centre = parameters.natural(working.mean(axis=0).filled(np.nan))
    error = (working.std(axis=0, ddof=1) / np.sqrt(len(draws))).filled(np.nan)
    return (centre - true).T.ravel(), (error * np.where(parameters.ratios, centre, 1)).T.ravel()


def truncated_at(level: float, analysis: Analysis) -> Analysis:
    bound = Options.of(truncation=level).truncation
    estimators = {
        label: Estimator(one.name, replace(one.options, truncation=bound))
        for label, one in analysis.estimators.items()
    }
    return replace(analysis, estimators=estimators)


def trim(
    level: float, question: Question, means: Means, nuisances: Nuisances
) -> tuple[Question, Means]:
    """The question and its means in the rows where every arm has that probability."""
    check_between("level", level, 0, 0.5)
    if question.arms is None or question.trimmed is not None:
        raise TmlepyError("trim() needs a treatment, and results that are not yet trimmed.")
    kept = (nuisances.propensity.min(axis=0) >= level) * 1.0
    note = (
        f"Trimmed: a different estimand, for the {count(int(kept.sum()), 'row')} of {len(kept):,} "
        f"in which every arm has a probability of at least {level:g}."
    )
    title, notes = f"{question.title}, trimmed", [note, *question.notes]
    question = replace(question, title=title, notes=notes, trimmed=kept)
    return question, replace(means, targets=[target.within(kept) for target in means.targets])
