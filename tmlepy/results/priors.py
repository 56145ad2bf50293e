"""Which of scipy's distributions can be a prior, and what to call one."""

import re
import textwrap
from typing import Any

import numpy as np

from tmlepy.errors import TmlepyError
from tmlepy.lazy import load

EXAMPLE = "such as scipy.stats.norm(0, 1)"


def check_prior(prior: Any) -> None:
    """Refuse anything but one continuous distribution with its parameters set."""
    stats = load("scipy.stats")
    # The base of scipy's newer discrete classes is private, so it is known by its name.
    kinds = {kind.__name__ for kind in type(getattr(prior, "dist", prior)).__mro__}
    if kinds & {"rv_discrete", "DiscreteDistribution"}:
        raise TmlepyError(f"The prior is discrete. Give a continuous one, {EXAMPLE}.")
    family = isinstance(prior, type | stats.rv_continuous)
    if family and not isinstance(prior, stats.rv_histogram):
        raise TmlepyError(
            f"The prior is a family that is not frozen. Call it with its parameters, {EXAMPLE}."
        )
    if not all(hasattr(prior, member) for member in ("support", "cdf", "logpdf")):
        raise TmlepyError(
            f"The prior must be a scipy distribution of one variable, {EXAMPLE}, "
            f"not a {type(prior).__name__}."
        )
    with np.errstate(invalid="ignore"):
        support = np.array(prior.support(), dtype=float)
    if support.shape != (2,):
        raise TmlepyError("The prior's parameters are arrays. Give one distribution at a time.")
    if not support[0] < support[1]:
        raise TmlepyError(f"The prior {name_of(prior)} has parameters that scipy does not allow.")


def name_of(prior: Any) -> str:
    if hasattr(prior, "dist"):
        given = [*map(str, prior.args), *(f"{key}={value}" for key, value in prior.kwds.items())]
        text = f"{prior.dist.name}({', '.join(given)})"
    else:
        text = type(prior).__name__ if " object at " in str(prior) else str(prior)
    text = re.sub(r"\d+\.\d{5,}", lambda number: f"{float(number[0]):.4g}", text)
    return textwrap.shorten(re.sub(r",?\s+(?=[])])|(?<=[\[(])\s+", "", text), 160)
