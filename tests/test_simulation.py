"""The Monte Carlo runner, and the book's tables through it."""

import os
import threading
import warnings
from functools import partial
from uuid import uuid4

import joblib
import numpy as np
import pandas as pd
import pytest
from conftest import assert_same, confounded, glm_fit
from distributed import Client, LocalCluster

import tmlepy as tp
from tmlepy.__main__ import main
from tmlepy.errors import collecting

NORMAL = tp.Scenario(lambda n, rng: {"Y": rng.normal(3, 2, n)}, {"mean": 3})


def sample_mean(data):
    return tp.tmle("Y ~ 1 | 1", data).fit(estimators=["unadjusted"], variance="ic")


def test_performance_of_a_sample_mean():
    study = tp.simulate(NORMAL, sample_mean, n=100, reps=1000)
    row = study.summary_frame().iloc[0]
    closed_forms = {"bias": 0, "variance": 0.04, "mse": 0.04, "coverage": 0.947, "width": 0.782}
    for measure, expected in closed_forms.items():
        assert abs(row[measure] - expected) < 3 * row[f"{measure}_mc_error"], measure
    assert row["bias_mc_error"] == pytest.approx(0.2 / np.sqrt(1000), rel=0.1)
    assert row["variance_mc_error"] == pytest.approx(0.04 * np.sqrt(2 / 1000), rel=0.15)
    assert "mean (truth 3)" in str(study)
    assert study.plot().has_data()


def test_power_is_the_share_of_rejections():
    study = tp.simulate(
        tp.scenarios.bounded_outcome(1), lambda d: glm_fit("Y ~ A | .", d), n=30, reps=40
    )
    rejected = study.estimates.xs(("ate", "tmle"), level=[1, 2])["p_value"] < 0.05
    assert 0 < study.summary_frame().loc[("ate", "tmle"), "power"] == rejected.mean() < 1


def test_failures_are_counted_with_their_reason_and_seed():
    def fragile(data):
        if data["Y"][0] > 3:
            raise ArithmeticError("too high")
        return {"mean": sample_mean(data), "median": data["Y"].median()}

    with pytest.warns(tp.TmlepyWarning, match="replicates failed.*too high"):
        study = tp.simulate(NORMAL, fragile, n=20, reps=30)
    assert all(NORMAL.sample(20, seed)["Y"][0] > 3 for seed in study.failures["seed"])
    assert study.summary_frame()["bias"].notna().all()
    assert study.summary_frame()["reps"].tolist() == [30 - len(study.failures)] * 2
    assert f"{len(study.failures)} replicates failed" in str(study)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_processes_and_a_dask_cluster_give_one_answer(client):
    def run(n_jobs):
        scenario, model = tp.scenarios.bounded_outcome(1), tp.tmle("Y ~ A | W", confounded(100))
        study = tp.simulate(
            scenario, lambda d: tp.tmle("Y ~ A | .", d).fit("glm"), n=100, reps=8, n_jobs=n_jobs
        )
        repeated = model.fit(["mean", "glm"], repeats=3, n_jobs=n_jobs)
        return study, repeated, model.fit("glm").bootstrap(8, n_jobs=n_jobs)

    alone, processes = run(1), run(2)
    with joblib.parallel_config(backend="dask"):
        remote = run(None)
    assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 3
    for other in (processes, remote):
        pd.testing.assert_frame_equal(other[0].estimates, alone[0].estimates)
        assert_same(other[1], alone[1])
        assert_same(other[2], alone[2])


def signing(folder):
    """A super learner whose loss, a lambda, leaves a file named for the process at each call."""
    folder.mkdir(parents=True)
    return tp.learners.SuperLearner(
        ["mean", "glm"],
        method="discrete",
        loss=lambda y, p: (folder / f"{os.getpid()} {uuid4()}").touch() or (y - p) ** 2,
    )


def shared_out(model, folder, client):
    """Check that workers give the same results and warnings, and fit every treatment model.

    Return the processes that fitted the outcome's: alone, with `n_jobs`, and on the cluster.
    """

    def run(name, **options):
        models = {one: signing(folder / name / one) for one in ("outcome_model", "treatment_model")}
        with warnings.catch_warnings(record=True, action="always") as caught:
            res = model.fit("glm", folds=2, seed=5, estimators=["aiptw"], **models, **options)
        signed = ([int(f.name.split()[0]) for f in (folder / name / k).iterdir()] for k in models)
        ours = [str(one.message) for one in caught if one.category is tp.TmlepyWarning]
        return res, ours, *signed

    alone, processes = run("alone"), run("processes", n_jobs=2)
    with joblib.parallel_config(backend="dask"):
        remote = run("remote")
    assert alone[1] and set(alone[3]) == {os.getpid()}
    for res, warned, _, treatment in (processes, remote):
        assert_same(res, alone[0])
        assert str(res.summary()) == str(alone[0].summary()) and warned == alone[1]
        assert len(treatment) == len(alone[3]) and os.getpid() not in treatment
    assert set(remote[3]) <= set(client.run(os.getpid).values())
    return [one[2] for one in (alone, processes, remote)]


@pytest.mark.parametrize("drawn", [True, False])
def test_imputed_sets_are_fitted_on_the_workers(drawn, client, tmp_path):
    data, cut = confounded(150), 0.2
    data["K"] = data["K"].where(data.index % 6 > 0)
    sets = data if drawn else tp.Imputed([data.fillna({"K": one}) for one in (3, 6)])
    regimes = {"some": lambda d: 1 * (d["W"] > cut), "none": 0}
    model = tp.tmle(
        "Y ~ A | W + I(K^cut)", sets, regimes=regimes, missing=tp.Impute(2) if drawn else "raise"
    )
    model.fit = partial(model.fit, censoring_model="glm")  # Each set warns that it is idle.
    _, *others = shared_out(model, tmp_path, client)
    assert os.getpid() not in others[0] + others[1]


@pytest.mark.parametrize(
    ("question", "formula", "options"),
    [
        (tp.tmle, "Y ~ D | W", {}),
        (tp.survival, "Surv(K, B) ~ D | W", {"times": [3]}),
        (tp.longitudinal, "Y ~ D + E | W | K", {}),
    ],
)
def test_policies_go_to_the_workers_and_their_outcome_fit_stays(
    question, formula, options, client, tmp_path
):
    doses = np.random.default_rng(1).normal(5, 1, (2, 150))
    data = confounded(150).assign(D=doses[0], E=doses[1])
    # The second goes so far that it warns.
    regimes = {"less": lambda d, a: 0.95 * d[a], "more": lambda d, a: d[a] + 3}
    model = question(formula, data, regimes=regimes, **options)
    alone, processes, remote = shared_out(model, tmp_path, client)
    assert alone == processes == remote


def test_imputed_sets_stay_here_if_a_name_cannot_be_sent():
    data, lock = confounded(100), threading.Lock()
    data["K"] = data["K"].where(data.index % 6 > 0)

    def squared(x):
        with lock:
            return x**2

    own, usual = (
        tp.tmle(f"Y ~ A | W + {term}", data, missing=tp.Impute(2))
        for term in ("squared(K)", "I(K^2)")
    )
    assert_same(own.fit("glm"), usual.fit("glm"))
    with pytest.raises(tp.TmlepyError, match="Unknown column or function 'cubed'"):
        usual.fit("glm", outcome_model="~ A + cubed(K)")


def test_a_replicate_keeps_its_policies(tmp_path):
    model = tp.tmle("Y ~ W | K", confounded(100), regimes={"less": "W - 0.1", "more": "W + 0.1"})
    with collecting():  # As in tp.simulate.
        model.fit("glm", treatment_model=signing(tmp_path / "signed"), folds=2, n_jobs=2)
    assert {int(one.name.split()[0]) for one in (tmp_path / "signed").iterdir()} == {os.getpid()}


@pytest.mark.parametrize(
    ("scenario", "question", "q"),
    [
        (tp.scenarios.bounded_outcome(2), "Y ~ A | .", "~ ."),
        (tp.scenarios.freedman_berk(1), "Y ~ A | .", "~ ."),
        (tp.scenarios.freedman_berk(2), "Y ~ A | .", "~ ."),
        (tp.scenarios.collaborative(2), "Y ~ A | .", "~ . + I(W3^2)"),
        (tp.scenarios.collaborative(4), "Y ~ A | .", "~ . + W4:W5"),
        (tp.scenarios.sparse_bounded(), "Y ~ A | .", "~ A * W5 * (ns(I(W1 + W2 - W3 * W5), 8))"),
        (tp.scenarios.kang_schafer(1), "Y ~ 1 | Z1 + Z2 + Z3 + Z4", "~ ."),
    ],
)
def test_scenarios_have_their_stated_truths(scenario, question, q):
    res = tp.tmle(question, scenario.sample(100_000, 1)).fit(outcome_model=q, estimators=["gcomp"])
    for name, truth in scenario.truth.items():
        assert abs(res.params[name] - truth) < 3.5 * res.bse[name]


def test_command_line(capsys):
    main(["table", "7.1", "--reps", "2", "--format", "latex"])
    assert r"\caption{Table 7.1" in capsys.readouterr().out
    main(["table", "7.1", "--reps", "2", "--calls"])
    assert capsys.readouterr().out == tp.book.calls("7.1", reps=2)
    main(["tables"])
    assert "29.4" in capsys.readouterr().out
