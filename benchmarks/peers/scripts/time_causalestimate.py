"""Time causalestimate's TMLE of the average effect, with the fits that it leaves to its user."""

from CausalEstimate.estimators import TMLE

from benchmarks.peers.scripts.common import covariates, data, model_of, report


def mean(model, x):
    return model.predict_proba(x)[:, 1] if hasattr(model, "predict_proba") else model.predict(x)


def work():
    x = data[["A", *covariates]].to_numpy(float, copy=True)
    q.fit(x, data["Y"])
    columns = {"ps": mean(g.fit(x[:, 1:], data["A"]), x[:, 1:])}
    for arm in (0, 1):
        x[:, 0] = arm
        columns[f"probas_t{arm}"] = mean(q, x)
    TMLE(treatment_col="A", outcome_col="Y").compute_effect(data[["A", "Y"]].assign(**columns))


q, g = model_of("Y"), model_of("A")
report(work)
