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
from tmlepy.errors import TmlepyError
from tmlepy.learners.families import BINOMIAL
from tmlepy.learners.newton import newton
from tmlepy.questions.survival.curve import Curve
from tmlepy.questions.tmle.question import tmle

__all__ = [
    "clever_covariate",
    "epsilon",
    "estimate",
    "hazard_covariate",
    "influence_curve",
    "initial_q",
    "logistic",
    "propensity",
    "scale",
    "survival_curve",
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


def logistic(y: Any, x: Any, new: Any = None) -> Floats:
    """Fit a logistic regression of `y` on the columns of `x`, and predict for the rows of `new`.

    `y` may be anywhere in [0, 1], so it can be another regression's predictions. `new` is by
    default `x` itself.

    Examples
    --------
    >>> import tmlepy as tp
    >>> tp.steps.logistic([0.1, 0.3, 0.5, 1.0], [0, 0, 1, 1], new=[1, 0]).round(2).tolist()
    [0.75, 0.2]
    """
    if isinstance(x, pd.DataFrame) and isinstance(new, pd.DataFrame):
        new = new[x.columns]
    y, (x, new) = np.asarray(y, dtype=float), map(_with_intercept, (x, x if new is None else new))
    if not (((y >= 0) & (y <= 1)).all() and np.isfinite(x).all()):
        raise TmlepyError("logistic needs y between 0 and 1, and no missing values. See scale.")
    return BINOMIAL.mean(new @ newton(x, y, np.ones(len(y)), BINOMIAL).coef)


def _with_intercept(x: Any) -> Floats:
    return np.c_[np.ones(len(x)), np.asarray(x, dtype=float)]


def survival_curve(hazard: Any) -> Floats:
    """The chance of no event by the end of each period, from a line of hazards for each period.

    Examples
    --------
    >>> import tmlepy as tp
    >>> tp.steps.survival_curve([[0.5], [0.2]]).tolist()
    [[0.5], [0.4]]
    """
    return Curve([np.asarray(hazard, dtype=float)]).survival


def hazard_covariate(hazard: Any) -> Floats:
    """How much an event in period t changes the risk by period k: S(k) / S(t), or 0 after k.

    `hazard` is (periods, people), and the result (k, t, people). Times the weight 1 / (g G), it is
    the clever covariate of a hazard.

    Examples
    --------
    >>> import tmlepy as tp
    >>> tp.steps.hazard_covariate([[0.5], [0.2]])[..., 0].round(2).tolist()
    [[1.0, 0.0], [0.8, 1.0]]
    >>> tp.steps.hazard_covariate([[0.5], [1.0]])[..., 0].round(2).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    (((by_end, by_period),),) = Curve([np.asarray(hazard, dtype=float)]).stakes
    return np.tri(len(by_period))[..., None] * np.asarray(by_end)[:, None] * by_period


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
