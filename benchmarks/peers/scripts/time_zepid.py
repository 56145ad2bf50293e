"""Time zepid's TMLE of the average effect."""

from zepid.causal.doublyrobust import TMLE
from zepid.superlearner import SuperLearner

from benchmarks.peers.scripts.common import FOLDS, covariates, data, model_of, report


def combine(library, binary):
    return SuperLearner([*library.values()], [*library], FOLDS, "nloglik" if binary else "L2")


def work():
    model = TMLE(data, "A", "Y")
    model.exposure_model(" + ".join(covariates), g, print_results=False)
    model.outcome_model(" + ".join(["A", *covariates]), q, print_results=False)
    model.fit()


q, g = model_of("Y", combine), model_of("A", combine)
report(work)
