"""Error and coverage of the collaborative TMLE, beside the plain one's."""

from functools import partial

import tmlepy as tp
from benchmarks.studies import study
from benchmarks.tables import percent

SCENARIOS = {
    "Book 1": (tp.scenarios.bounded_outcome(1), "glm"),
    "Book 1, Q without covariates": (tp.scenarios.bounded_outcome(1), "~ A"),
    "Book 2": (tp.scenarios.bounded_outcome(2), "glm"),
    "Book 2, Q with one covariate": (tp.scenarios.bounded_outcome(2), "~ A + W1"),
    "Book 2, learned Q": (tp.scenarios.bounded_outcome(2), ["glm", "xgboost"]),
    "Table 19.1, simulation 3": (tp.scenarios.collaborative(3), "glm"),
    "Table 19.5, Q without covariates": (tp.scenarios.sparse_bounded(), "~ A"),
    "Table 19.5, learned Q": (tp.scenarios.sparse_bounded(), ["glm", "xgboost"]),
    "Table 21.6, Q without W1": (tp.scenarios.freedman_berk(2), "~ A + W2"),
}


def analyse(outcome_model, data):
    model = tp.tmle("Y ~ A | .", data)
    return model.fit("glm", outcome_model=outcome_model, estimators=["tmle", "ctmle"])


@study()
def collaborative(run):
    """The collaborative TMLE, beside the plain one."""
    yield "Scenario", "RMSE, TMLE", "RMSE, C-TMLE", "Coverage, TMLE", "Coverage, C-TMLE"
    for name, (scenario, q) in SCENARIOS.items():
        frame = run.simulate(scenario, partial(analyse, q), 500, 400).loc["ate"]
        yield name, *map("{:.3f}".format, frame["mse"] ** 0.5), *map(percent, frame["coverage"])
