"""The choices of method as the user gives them: estimators, and their options."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.core.catalogue import KINDS, Estimator, Options
from tmlepy.core.collaborative import SEARCHES
from tmlepy.core.fluctuation import FLUCTUATIONS
from tmlepy.core.truncation import Percentile
from tmlepy.errors import (
    TmlepyError,
    check_between,
    check_choice,
    check_count,
    checks_keywords,
    warn,
)
from tmlepy.learners.losses import LOSSES


def read_options(max_weight: float | str | None = None, **given: Any) -> Options:
    """Check the user's options. A cap on the weights is truncation by another name."""
    options = Options(**given)
    for name, choices in {"fluctuation": FLUCTUATIONS, "search": SEARCHES, "loss": LOSSES}.items():
        if given.get(name) is not None:
            check_choice(name, given[name], choices)
    if options.patience is not None:
        check_count("patience", options.patience, 1)
    if options.screen is not None:
        check_between("screen, a false discovery rate,", options.screen, 0, 1)
        if options.search == "truncation" or options.scores is not None:
            raise TmlepyError(
                "screen chooses among indicators of the covariates, so it goes with neither "
                "search='truncation' nor scores."
            )
    if options.scores is not None:
        options = replace(options, scores=tuple(np.atleast_1d(options.scores).tolist()))
    for bound in options.scores or ():
        check_between("Each bound in scores", bound, 0, 0.5, closed=True)
        if options.search == "truncation":
            raise TmlepyError("search='truncation' keeps g as it is, so it takes no scores.")
    if isinstance(options.truncation, tuple) and len(options.truncation) == 2:
        check_between("The lower truncation", options.truncation[0], 0, 0.5, closed=True)
        check_between("1 less the upper truncation", 1 - options.truncation[1], 0, 0.5, closed=True)
    elif options.truncation is not None:
        check_between("truncation", options.truncation, 0, 0.5, closed=True)
    for name in ("clip", "winsorize"):
        if given.get(name) is not None:
            check_between(name, given[name], 0, 0.5, closed=name == "winsorize")
    if max_weight is None:
        return options
    if options.truncation is not None:
        raise TmlepyError("truncation and max_weight set the same bound. Give one of them.")
    if isinstance(max_weight, str) and max_weight.removesuffix("%") != max_weight:
        digits = max_weight[:-1].strip()
        percent = float(digits) if digits.replace(".", "", 1).isdecimal() else max_weight
        check_between("The percentile in max_weight", percent, 50, 100)
        return replace(options, truncation=Percentile(float(percent)))
    check_between("max_weight, unless a percentile like '99%',", max_weight, 1, float("inf"))
    return replace(options, truncation=1 / float(max_weight))


@checks_keywords
def estimator(
    name: str,
    *,
    fluctuation: str | None = None,
    truncation: float | tuple[float, float] | None = None,
    max_weight: float | str | None = None,
    clip: float | None = None,
    winsorize: float | None = None,
    search: str | None = None,
    loss: str | None = None,
    penalty: bool | None = None,
    scores: Sequence[float] | None = None,
    patience: int | None = None,
    screen: float | None = None,
) -> Estimator:
    """Name a variant of an estimator, to set beside others that share its fitted models.

    The options are those of ``fit``, which they override, and `winsorize`: the share of each
    tail of the outcome to pull in to its quantile. That changes what is estimated, except at
    0, which only makes the observed range the bounds. The rest are for ``"ctmle"``.

    Parameters
    ----------
    search
        ``"greedy"`` (the default, up to 15 terms), ``"preordered"``, ``"formula"`` for the terms
        as written, or ``"truncation"`` to choose the bound on the whole model.
    loss, penalty
        ``"squared_error"`` or ``"log"``, and whether the estimate's variance and bias are added.
    scores
        Bounds at which the fitted g is itself a candidate; by default 0 for an adaptive model.
    patience
        Stop after this many steps without a gain; by default 10 if preordered, or never.
    screen
        A false discovery rate. Each covariate is cut at its 33rd and 66th percentiles, and only
        the indicators that predict the outcome beyond the initial fit are offered to g.

    Examples
    --------
    >>> variants = {"logistic": "tmle", "linear": estimator("tmle", fluctuation="linear")}
    """
    check_choice("estimator", name, KINDS)
    options = read_options(
        max_weight,
        fluctuation=fluctuation,
        truncation=truncation,
        clip=clip,
        winsorize=winsorize,
        search=search,
        loss=loss,
        penalty=penalty,
        scores=scores,
        patience=patience,
        screen=screen,
    )
    for option in options.given().keys() - KINDS[name].options:
        raise TmlepyError(f"The estimator {name!r} has no use for {option}.")
    return Estimator(name, options)


def choose_estimators(given: Any, shared: Options) -> dict[str, Estimator]:
    """Label the estimators, and give each the `shared` options that it has not set itself."""
    if isinstance(given, Mapping):
        labelled = {str(label): _as_estimator(one) for label, one in given.items()}
    else:
        listed = [*map(_as_estimator, given if isinstance(given, list | tuple) else [given])]
        labelled = {one.name: one for one in listed}
        if len(labelled) < len(listed):
            raise TmlepyError("An estimator is listed twice. Name its variants in a dict.")
    if not labelled:
        raise TmlepyError("estimators is empty. Name at least one, such as 'tmle'.")
    defaults = shared.given()
    for option in defaults.keys() - {o for one in labelled.values() for o in one.kind.options}:
        warn(f"{option} has no effect, as none of the chosen estimators uses it.")
    for label, one in labelled.items():
        if usable := {name: defaults[name] for name in one.kind.options if name in defaults}:
            labelled[label] = Estimator(one.name, Options(**(usable | one.options.given())))
    return labelled


def _as_estimator(given: Any) -> Estimator:
    if isinstance(given, Estimator):
        return given
    check_choice("estimator", given, KINDS)
    return Estimator(given)
