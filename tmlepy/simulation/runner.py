"""Run an analysis on many samples from a scenario."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import (
    TmlepyError,
    check_between,
    check_count,
    checks_keywords,
    collecting,
    reason,
    warn,
)
from tmlepy.inputs.expressions import UNKNOWN_NAME
from tmlepy.inputs.scopes import carrying
from tmlepy.lazy import load
from tmlepy.parallel import Resources, replicate
from tmlepy.results.estimates import Estimates
from tmlepy.simulation.performance import Key, Replicate, Simulation


@checks_keywords
def simulate(
    scenario: Any,
    analysis: Callable[[pd.DataFrame], Any],
    *,
    n: int = 1000,
    reps: int = 500,
    seed: int = 0,
    alpha: float = 0.05,
    n_jobs: int | None = None,
    progress: bool = True,
) -> Simulation:
    """Measure bias, variance, coverage and power over `reps` samples of `n` rows.

    Parameters
    ----------
    scenario
        A `tp.Scenario`, or any object with its ``sample(n, seed)`` and ``truth``.
    analysis
        A function of a data frame. It returns the results of `fit`, a plain number, or a dict
        that names several of these.
    seed
        Each replicate draws its own seed from this one, so `n_jobs` cannot change the answer.

    Examples
    --------
    >>> import tmlepy as tp
    >>> def analysis(data):
    ...     return tp.tmle("Y ~ A | W1 + W2 + W3", data).fit("glm")
    >>> study = tp.simulate(tp.scenarios.bounded_outcome(1), analysis, n=200, reps=20)
    """
    check_count("n", n, 1)
    check_count("reps", reps, 1)
    check_count("seed", seed, 0)
    check_between("alpha", alpha, 0, 1)
    if isinstance(scenario, pd.DataFrame) or not hasattr(scenario, "sample"):
        raise TmlepyError(
            "The scenario needs a sample(n, seed) method. Make one from a function of (n, rng) "
            "with tp.Scenario(function, truth={'ate': ...})."
        )
    if not callable(analysis):
        raise TmlepyError("The analysis must be a function that takes a data frame and fits it.")
    seeds = np.random.SeedSequence(seed).generate_state(reps).tolist()
    one = partial(_replicate, scenario, analysis, n, alpha)
    # Whatever the backend, the analysis and its names must go in one cloudpickle.
    sent = load("joblib").wrap_non_picklable_objects(carrying(one, scenario, analysis))
    replicates = [
        # A name that could not be foreseen or sent may still be known here.
        one(outcome.seed) if UNKNOWN_NAME in (outcome.failure or "") else outcome
        for outcome in replicate(sent, seeds, Resources(n_jobs, progress), "replicate")
    ]
    if failures := [outcome.failure for outcome in replicates if outcome.failure]:
        message = f"{len(failures):,} of {reps:,} replicates failed, the first with {failures[0]}"
        if len(failures) == reps:
            raise TmlepyError(message)
        warn(message)
    truth = getattr(scenario, "truth", None)
    return Simulation(replicates, truth, getattr(scenario, "name", ""), n, alpha)


def _replicate(scenario: Any, analysis: Any, n: int, alpha: float, seed: int) -> Replicate:
    with collecting() as warned:
        try:
            answers = analysis(scenario.sample(n, seed))
            figures = _figures(answers if isinstance(answers, Mapping) else {"": answers}, alpha)
        except Exception as error:  # The user's analysis can raise anything.
            return Replicate(seed, [], np.empty((0, 5)), warned, reason(error))
    return Replicate(seed, list(figures), np.array(list(figures.values())), warned)


def _figures(answers: Mapping[Any, Any], alpha: float) -> dict[Key, Floats]:
    figures = {}
    for name, answer in answers.items():
        if isinstance(answer, Real):
            figures[str(name), "", ""] = np.array([answer, *[np.nan] * 4])
        elif isinstance(answer, Estimates):
            for parameter, lines in answer._figures(alpha).items():
                figures |= {
                    (str(name), parameter, label): line[:5] for label, line in lines.items()
                }
        else:
            raise TmlepyError(
                "The analysis must return the results of fit(), a number or a dict of these, "
                f"not {type(answer).__name__}."
            )
    return figures
