"""The steps of a TMLE as small functions, to build one by hand. They are the ones that `fit` calls.

Examples
--------
>>> import tmlepy as tp
>>> data = tp.datasets.load("nhefs")
>>> y, a, w = data["death"], data["qsmk"], data[["age", "sex"]]
>>> q, g = tp.steps.initial_q(y, a, w), tp.steps.propensity(a, w)
>>> h, own = tp.steps.clever_covariate(g[1]), a == 1
>>> targeted = tp.steps.update(q[1], h, tp.steps.epsilon(y[own], q[1][own], h[own]))
>>> fit = tp.tmle("death ~ qsmk | age + sex", data).fit("glm")
>>> bool(abs(tp.steps.estimate(targeted) - fit.params["mean[1]"]) < 1e-9)
True
"""

from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.steps import (
    clever_covariate,
    epsilon,
    estimate,
    scale,
    unscale,
    update,
    weighted_residual,
)
from tmlepy.questions.tmle.question import tmle

__all__ = [
    "clever_covariate",
    "epsilon",
    "estimate",
    "influence_curve",
    "initial_q",
    "propensity",
    "scale",
    "unscale",
    "update",
    "weighted_residual",
]


def _fitted(y: Any, a: Any, w: Any, estimator: str, learners: Any) -> Floats:
    data = pd.DataFrame(w).assign(**{"(y)": np.asarray(y), "(a)": np.asarray(a)})
    results = tmle("`(y)` ~ `(a)` | .", data).fit(learners, estimators=estimator)
    return next(iter(results._splits[0].values())).values


def initial_q(y: Any, a: Any, w: Any, learners: Any = "glm") -> Floats:
    """Regress the outcome on the treatment and covariates, and predict it under each arm.

    Returns a line for each arm, in the outcome's own unit. `learners` is as in `fit`.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> tp.steps.initial_q(fev["fev"], fev["smoke"], fev[["age"]]).shape
    (2, 654)
    """
    return _fitted(y, a, w, "gcomp", learners)


def propensity(a: Any, w: Any, learners: Any = "glm") -> Floats:
    """Each row's probability of each arm given the covariates, before any truncation.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs = tp.datasets.load("nhefs")
    >>> tp.steps.propensity(nhefs["qsmk"], nhefs[["age"]]).shape
    (2, 1629)
    """
    # The treatment model never sees the outcome, so noise will do.
    return _fitted(np.random.default_rng(0).normal(size=len(a)), a, w, "iptw", learners)


def influence_curve(y: Any, q: Any, h: Any, received: Any) -> Floats:
    """One arm's efficient influence curve, at its targeted predictions `q`.

    Its standard deviation over the square root of n is the textbook standard error.

    Examples
    --------
    >>> import tmlepy as tp
    >>> tp.steps.influence_curve([1, 1], [0.5, 1.0], [2, 2], [True, False]).tolist()
    [0.75, 0.25]
    """
    return weighted_residual(y, q, h, received) + np.asarray(q) - estimate(q)
