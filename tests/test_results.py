"""The results object: its members, tests, tables and pickles."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same, confounded, glm_fit
from scipy import stats

import tmlepy as tp

HOSTILE = r"<b>&$x_1$ 50% \input{a} ~^#"


@pytest.fixture(scope="module")
def res():
    return tp.tmle("B ~ A | W + K", confounded()).fit("glm", variance="ic")


def test_members_agree_with_the_frame(res):
    frame = res.summary_frame(alpha=0.1).xs("tmle", level="estimator")
    assert frame.index.tolist() == ["mean[0]", "mean[1]", "ate", "risk_ratio", "odds_ratio"]
    members = pd.concat([res.params, res.bse, res.conf_int(0.1), res.pvalues], axis=1)
    np.testing.assert_array_equal(members, frame)
    np.testing.assert_allclose(res.cov_params(), res.influence.cov() / res.nobs)
    assert res["iptw"].params["ate"] == res.summary_frame().loc[("ate", "iptw"), "estimate"]
    assert res.pvalues.isna().tolist() == [True, True, False, False, False]


def test_a_ratio_is_tested_on_the_log_scale(res):
    ratio, error = res.params["risk_ratio"], res.bse["risk_ratio"] / res.params["risk_ratio"]
    assert res.pvalues["risk_ratio"] == pytest.approx(2 * stats.norm.sf(np.log(ratio) / error))
    assert res.t_test("risk_ratio = 2").pvalue == pytest.approx(
        2 * stats.norm.sf(abs(np.log(ratio / 2)) / error)
    )


def test_linear_hypotheses(res):
    z = (res.params["ate"] - 0.1) / res.bse["ate"]
    for hypothesis in (
        "ate = 0.1",
        "mean[1] - mean[0] = 1e-1",
        "ate - 0.2 = -0.1",
        ([[-1, 1, 0, 0, 0]], [0.1]),
    ):
        test = res.t_test(hypothesis)
        assert (test.tvalue, test.pvalue) == pytest.approx((z, 2 * stats.norm.sf(z)))
    gap, covariance = res.params[:2] - [0.4, 0.5], res.cov_params().iloc[:2, :2]
    statistic = gap @ np.linalg.solve(covariance, gap)
    joint = res.wald_test("mean[0] = 0.4, mean[1] = 0.5, ate = 0.1")
    assert joint == pytest.approx((statistic, 2, stats.chi2.sf(statistic, 2)))
    with pytest.raises(tp.TmlepyError, match="Did you mean 'ate'"):
        res.t_test("atee = 0")


def test_contrast_is_the_delta_method(res):
    nnt = res.contrast(lambda p: {"nnt": 1 / p["ate"]})
    assert nnt.params["nnt"] == pytest.approx(1 / res.params["ate"])
    assert nnt["aiptw"].bse["nnt"] == pytest.approx(
        res["aiptw"].bse["ate"] / res["aiptw"].params["ate"] ** 2
    )
    ratio = res.contrast(lambda p: p["mean[1]"] / p["mean[0]"])
    assert ratio.bse.item() == pytest.approx(res.bse["risk_ratio"])


def test_simultaneous_intervals(res):
    names = ["mean[0]", "mean[1]"]
    limits = res.conf_int(simultaneous=names)
    z = ((limits[1] - res.params[names]) / res.bse[names]).to_numpy()
    joint = stats.multivariate_normal(cov=res.influence[names].corr())
    assert joint.cdf(z, lower_limit=-z) == pytest.approx(0.95, abs=0.002)
    assert (res.conf_int(simultaneous=True)[0] < res.conf_int()[0]).all()


def test_summary_says_what_was_estimated(res):
    text = res.summary().as_text()
    assert text == repr(res)
    assert text.startswith("Effect of A (1 vs 0) on B")
    assert re.search(r"g-computation +IPTW +A-IPTW +TMLE", text)
    printed = re.search(r"^ate .* (\S+)$", text, re.MULTILINE)[1]
    assert float(printed) == pytest.approx(res.params["ate"], abs=res.bse["ate"] / 20)


def test_model_states_its_question(data):
    text = repr(tp.tmle("Y ~ A | W + log(K)", data.assign(Y=data["Y"][3:])))
    assert "had everyone received each level of A" in text
    assert "Adjusted for: W, log(K)" in text
    assert "missing in 3 rows" in text


def test_wide_tables_fit_100_columns(data):
    data = data.assign(
        A=data["A"].map({0: "usual care " * 6, 1: "the new thing"}), Y=data["Y"] * 1e7
    )
    names = ["unadjusted", "gcomp", "iptw", "iptw_ht", "aiptw", "wls", "strata", "tmle"]
    text = str(tp.tmle("Y ~ A | W", data).fit("glm", estimators=names))
    assert max(map(len, text.splitlines())) <= 100
    assert all(heading in text for heading in ("Unadjusted", "Strata", "TMLE"))


def test_labels_stay_text(data):
    data = data.assign(A=data["A"].map({0: "a", 1: HOSTILE})).rename(columns={"Y": HOSTILE})
    model = tp.tmle(f"`{HOSTILE}` ~ A | W", data)
    res = model.fit("glm")
    for shown in (model, res, res.diagnostics(), res.sensitivity(), tp.compare({HOSTILE: res})):
        assert "&lt;b&gt;&amp;" in shown._repr_html_()
        assert "<b>&$" not in shown._repr_html_()
    latex = res.summary().as_latex()
    assert r"\input" not in latex
    assert r"\textless{}b\textgreater{}\&\$x\_1\$ 50\% \textbackslash{}input\{a\}" in latex


def test_tab_completion_shows_only_useful_names(res):
    assert {name for name in dir(res) if name[0] != "_"} == {
        *("balance", "bootstrap", "bse", "conf_int", "contrast", "cov_params", "diagnostics"),
        *(
            "effect_modification",
            "estimators",
            "eta_bias",
            "influence",
            "imputed",
            "sets",
            "learners",
            "nobs",
            "odds_curve",
            "params",
            "plot",
        ),
        *(
            "explain",
            "methods_text",
            "path",
            "permutation_test",
            "posterior",
            "predictions",
            "pvalues",
            "repeats",
            "sensitivity",
            "summary",
            "summary_frame",
        ),
        *("flow", "report", "table_one", "t_test", "trim", "truncation_path", "wald_test"),
    }
    assert res._ipython_key_completions_() == ["gcomp", "iptw", "aiptw", "tmle"]


def test_results_pickle_and_can_still_refit(data):
    res = tp.tmle("Y ~ A | ns(W, 2) + group", data).fit(["glm", "xgboost"], folds=2)
    again = pickle.loads(pickle.dumps(res))
    assert str(again) == str(res)
    assert_same(again.bootstrap(3), res.bootstrap(3))


def test_changing_a_member_does_not_change_the_results(res):
    before = res.summary_frame()
    for member in (res.params, res.bse, res.cov_params(), res.predictions):
        member.iloc[:] = 0
    pd.testing.assert_frame_equal(res.summary_frame(), before)


def test_compare(data):
    crude, adjusted = glm_fit("Y ~ A | 1", data), glm_fit("Y ~ A | W", data)
    table = tp.compare(crude, adjusted["iptw"], adjusted=adjusted)
    expected = [fit.params["ate"] for fit in (crude, adjusted["iptw"], adjusted)]
    assert table.frame.loc["ate", "estimate"].tolist() == expected
    assert re.search(r"\(1\) +\(2\) +adjusted", str(table))


def test_a_copy_from_a_worker_describes_its_models_alike(data):
    res = glm_fit("B ~ A | W", data)
    assert "logistic regression" in str(res)
    assert str(pickle.loads(pickle.dumps(res))) == str(res)


def test_a_note_on_the_bootstrap_goes_with_its_intervals():
    res = tp.tmle("death ~ qsmk | age", tp.datasets.load("nhefs")).fit("glm")
    held = res.bootstrap(5, refit="targeting")
    assert "held Q and g" in str(held)
    assert "held Q and g" not in str(held.bootstrap(5)) + str(held.trim(0.05))


def test_intervals_are_described_only_if_there_are_some():
    model = tp.longitudinal("Y ~ A + B | W | K", confounded(200))
    for estimators in (["gcomp_likelihood"], ["gcomp_likelihood", "tmle"]):
        with tp.errors.collecting():
            text = " ".join(model.fit("glm", estimators=estimators).summary().notes)
        assert ("Intervals:" in text) == ("are widened" in text) == ("tmle" in estimators)


def test_editing_one_answer_leaves_the_next_alone():
    res = tp.tmle("Y ~ A | W", confounded()).fit("glm")
    frame, params = res.summary_frame(), res.params
    frame.columns.name = params.index.name = "mine"
    assert res.summary_frame().columns.name is res.bse.index.name is None
