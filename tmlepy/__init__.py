"""Targeted learning behind R-style formulas.

>>> import tmlepy as tp
>>> nhefs = tp.datasets.load("nhefs")
>>> summary = tp.tmle("wt82_71 ~ qsmk | sex + age + wt71", nhefs).fit().summary()
"""

from typing import Any

from tmlepy import book, datasets, learners
from tmlepy.errors import TmlepyError, TmlepyWarning
from tmlepy.estimators.catalogue import estimator
from tmlepy.inputs.known import known
from tmlepy.lazy import load as _load
from tmlepy.models.point_treatment import tmle
from tmlepy.models.prediction import super_learner
from tmlepy.results.comparison import compare
from tmlepy.simulation import scenarios
from tmlepy.simulation.runner import simulate
from tmlepy.simulation.scenarios import Scenario

__version__ = "0.1.0"

# These inherit from scikit-learn, which takes longer to import than everything else.
_ON_DEMAND = ("SuperLearnerClassifier", "SuperLearnerRegressor")
__all__ = [
    "Scenario",
    "TmlepyError",
    "TmlepyWarning",
    "book",
    "compare",
    "datasets",
    "estimator",
    "known",
    "learners",
    "scenarios",
    "simulate",
    "super_learner",
    "tmle",
]


def __getattr__(name: str) -> Any:
    if name in _ON_DEMAND:
        return getattr(_load("tmlepy.models.scikit"), name)
    raise AttributeError(f"module 'tmlepy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_ON_DEMAND, "__version__"]
