"""Targeted learning behind R-style formulas.

Examples
--------
>>> import tmlepy as tp
>>> nhefs = tp.datasets.load("nhefs")
>>> summary = tp.tmle("wt82_71 ~ qsmk | sex + age + wt71", nhefs).fit().summary()
"""

from typing import TYPE_CHECKING, Any

from tmlepy import datasets, learners
from tmlepy.errors import TmlepyError, TmlepyWarning
from tmlepy.estimators.catalogue import estimator
from tmlepy.inputs.designs import CaseControl, Randomized, TwoPhase
from tmlepy.inputs.known import known, per_period
from tmlepy.inputs.regimes import WorkingModel, intention_to_treat, realistic, start_when
from tmlepy.lazy import load as _load
from tmlepy.models.point_treatment import tmle
from tmlepy.models.prediction import super_learner
from tmlepy.results.comparison import compare

if TYPE_CHECKING:
    from tmlepy import book, steps
    from tmlepy.models.instrumental import iv
    from tmlepy.models.mediated import mediation
    from tmlepy.models.over_periods import longitudinal
    from tmlepy.models.partially_linear import semiparametric
    from tmlepy.models.scan import importance
    from tmlepy.models.scikit import SuperLearnerClassifier, SuperLearnerRegressor
    from tmlepy.models.time_to_event import survival
    from tmlepy.models.working_model import msm
    from tmlepy.simulation import scenarios
    from tmlepy.simulation.adaptive import AdaptiveTrial
    from tmlepy.simulation.runner import simulate
    from tmlepy.simulation.scenarios import Scenario

__version__ = "0.2.0"
__all__ = [
    "AdaptiveTrial",
    "CaseControl",
    "Randomized",
    "Scenario",
    "SuperLearnerClassifier",
    "SuperLearnerRegressor",
    "TmlepyError",
    "TmlepyWarning",
    "TwoPhase",
    "WorkingModel",
    "book",
    "compare",
    "datasets",
    "estimator",
    "importance",
    "intention_to_treat",
    "iv",
    "known",
    "learners",
    "longitudinal",
    "mediation",
    "msm",
    "per_period",
    "realistic",
    "scenarios",
    "semiparametric",
    "simulate",
    "start_when",
    "steps",
    "super_learner",
    "survival",
    "tmle",
]

# Imported on first use, to keep `import tmlepy` quick.
_MODULES = {"book": "book", "scenarios": "simulation.scenarios", "steps": "steps"}
_MEMBERS = {
    "AdaptiveTrial": "simulation.adaptive",
    "Scenario": "simulation.scenarios",
    "SuperLearnerClassifier": "models.scikit",
    "SuperLearnerRegressor": "models.scikit",
    "importance": "models.scan",
    "iv": "models.instrumental",
    "longitudinal": "models.over_periods",
    "mediation": "models.mediated",
    "msm": "models.working_model",
    "semiparametric": "models.partially_linear",
    "simulate": "simulation.runner",
    "survival": "models.time_to_event",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return _load(f"tmlepy.{_MODULES[name]}")
    if name in _MEMBERS:
        return getattr(_load(f"tmlepy.{_MEMBERS[name]}"), name)
    raise AttributeError(f"module 'tmlepy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
