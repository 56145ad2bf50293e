"""Time cleverly's TMLE of the average effect, or of another estimand that it shares with us.

For those, the file also has a binary mediator Z and a binary modifier V.
"""

from functools import partial

import cleverly
from cleverly.interventions import Rule, Static
from cleverly.learners import GLM, SuperLearner
from cleverly.msm import MSM

from benchmarks.peers.scripts.common import FOLDS, covariates, data, model_of, report, task

rules = (Static(0, "never"), Rule(lambda w: (w["W0"] > 0).astype(int), "rule", rule_kind="known"))
QUESTIONS = {
    "treated": ([cleverly.ATT()], {}),
    "subgroups": ([cleverly.ATE()], {"strata": ["V"]}),
    "attributable": ([cleverly.PopulationAttributableRisk()], {}),
    "rules": ([cleverly.RegimeContrast(rules, reference="never")], {}),
    "msm": ([cleverly.MSMProjection(MSM.linear(modifiers=["V"]))], {}),
    "mediation": ([cleverly.ControlledDirectEffect(z) for z in (0.0, 1.0)], {"intermediate": "Z"}),
}
estimands, design = QUESTIONS.get(task, ([cleverly.ATE()], {}))
method = {"cross_fit": False, "simultaneous": False, "random_state": 1}
if task == "collaborative":
    method["method"] = cleverly.CollaborativeTMLEMethod(strategy="greedy")


def combine(library, binary):
    kind = "classification" if binary else "regression"
    return SuperLearner([*library.items()], task=kind, n_folds=FOLDS, random_state=1)


def work(q, g):
    roles = cleverly.PointTreatment(outcome="Y", treatment="A", adjustment=covariates, **design)
    mediator = {"intermediate_learner": g} if "intermediate" in design else {}
    study = cleverly.CausalStudy(data, design=roles)
    for estimand in estimands:
        study.estimate(estimand, outcome_learner=q, treatment_learner=g, **mediator, **method)


ways = [partial(work, model_of("Y", combine), model_of("A", combine))]
if task != "matched":
    ways.append(partial(work, GLM(), GLM()))  # Its own GLM is the faster on small data.
report(*ways)
