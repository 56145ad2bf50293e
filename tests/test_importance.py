"""A scan of many exposures, against single fits and statsmodels."""

import joblib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from distributed import Client, LocalCluster
from statsmodels.stats.multitest import multipletests

import tmlepy as tp

FIGURES = ["estimate", "std_err", "ci_lower", "ci_upper"]


def draw(n=80, p=6, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    x[:, 1] = x[:, 0] + 0.3 * rng.normal(size=n)
    w = rng.normal(size=n)
    y = 2 * x[:, 2] + w + rng.normal(size=n)
    return pd.DataFrame(x).add_prefix("g").assign(W=w, Y=y)


DATA = draw()


def scan(data=DATA, formula="Y ~ . | W", **options):
    return tp.importance(formula, data, **options).fit().summary_frame()


@pytest.mark.parametrize(
    ("extra", "options"),
    [
        ({}, {}),
        ({"w": np.linspace(1, 3, 80)}, {"weights": "w"}),
        ({"id": np.arange(80) // 2}, {"cluster": "id"}),
        ({"g3": DATA["g3"].mask(DATA.index < 9)}, {"missing": "drop"}),
        ({"Y": DATA["Y"].mask(DATA.index % 5 == 0)}, {}),
        ({"Y": np.exp(DATA["Y"] / 4)}, {"link": "log"}),
    ],
)
def test_a_scan_gives_the_single_fits(extra, options):
    data = DATA.assign(**extra)
    table = scan(data, max_adjusted=2, **options)
    assert table.index[0] == "g2" and len(table) == 6
    for name, row in table.iterrows():
        formula = f"Y ~ {name} | W + {' + '.join(row['adjusted_for'])}"
        single = tp.semiparametric(formula, data, **options).fit("glm").summary_frame()
        np.testing.assert_allclose(row[FIGURES].astype(float), single[FIGURES].iloc[-1], 1e-6)
        assert row["univariate"] == pytest.approx(single["estimate"].iloc[0])
        assert row["p_value"] >= single["p_value"].iloc[-1] * (1 - 1e-6)


def test_the_cutoff_the_tests_and_the_q_values():
    table = scan(max_correlation=0.75)
    assert table.loc["g0", "adjusted_for"] == ("g2", "g3", "g4", "g5")
    assert "g1" in scan(max_correlation=1).loc["g0", "adjusted_for"]
    for name, row in table.iterrows():
        ols = smf.ols(f"Y ~ {name} + W + {' + '.join(row['adjusted_for'])}", DATA).fit()
        assert row["estimate"] == pytest.approx(ols.params[name])
        assert row["p_value"] >= ols.pvalues[name] * (1 - 1e-6)
        crude = smf.ols(f"Y ~ {name}", DATA).fit()
        assert row["univariate_p_value"] == pytest.approx(crude.pvalues[name])
    np.testing.assert_allclose(
        table["q_value"], multipletests(table["p_value"], method="fdr_bh")[1]
    )
    alone = tp.importance("Y ~ . | W", DATA).fit(variance="calibrated").summary_frame()
    pd.testing.assert_frame_equal(alone, scan())


def test_screening_sets_p_to_one_and_changes_no_estimate():
    table, full = scan(screen=1e-12), scan()
    assert list(table.index[~table["screened_out"]]) == ["g2"]
    assert (table["p_value"].iloc[1:] == 1).all() and table["estimate"].iloc[1:].isna().all()
    assert table.loc["g2", "q_value"] == pytest.approx(6 * full.loc["g2", "p_value"], 1e-12, 0)


def test_flanking_markers_and_plots():
    places = {"chromosome": [1, 1, 1, 1, 1, 2], "position": [0, 10, 25, 30, 45, 70]}
    genetic_map = pd.DataFrame({"marker": DATA.columns[:6], **places})
    res = tp.importance("Y ~ . - g0 | W", DATA, genetic_map=genetic_map).fit()
    flanks = {"g1": ("g3",), "g2": ("g4", "g0"), "g3": ("g1",), "g4": ("g2",), "g5": ()}
    assert res.summary_frame()["adjusted_for"].to_dict() == flanks
    assert res.plot().has_data() and res.plot("manhattan").get_xlabel() == "Chromosome"
    assert "g2" in res.summary().as_html() and "g2" in res.discoveries().index


def test_failures_do_not_lose_the_scan():
    bad = {"flat": 1.0, "name": [f"s{i}" for i in range(80)], "huge": np.inf, "same": DATA["W"]}
    with pytest.warns(tp.TmlepyWarning, match="4 exposures failed"):
        table = scan(DATA.assign(**bad))
    assert set(table.index[table["error"] != ""]) == set(bad) == set(table.index[-4:])
    pd.testing.assert_frame_equal(table[FIGURES].iloc[:6], scan()[FIGURES])


def test_two_valued_exposures_are_per_unit_on_either_route():
    high = DATA["g2"] > 0
    model = tp.importance(
        "Y ~ dose + word | W", DATA.assign(dose=2 * high, word=np.where(high, "b", "a"))
    )
    for table in (model.fit().summary_frame(), model.fit(variance="ic").summary_frame()):
        assert table.loc["word", "estimate"] == pytest.approx(2 * table.loc["dose", "estimate"])
        assert table.loc["word", "contrast"] == "b vs a"


def test_more_exposures_than_rows():
    table = scan(draw(38, 6000))
    assert (table["std_err"] > 0.01).all() and table["adjusted_for"].map(len).max() == 3
    with pytest.raises(tp.TmlepyError, match="too many"):
        scan(draw(38, 60), max_adjusted=50)


def test_false_discoveries_under_a_global_null():
    genes, rng = draw(38, 100), np.random.default_rng(0)
    tables = [scan(genes.assign(Y=rng.permutation(38) < 11)) for _ in range(40)]
    assert sum((table["q_value"] <= 0.05).any() for table in tables) <= 4
    assert 0.02 < np.mean([table["p_value"] < 0.05 for table in tables]) < 0.06


def test_learners_and_dask():
    model = tp.importance("Y ~ g2 + g3 | W", DATA)
    here = model.fit(["glm", "lasso"], folds=3).summary_frame()
    assert here.loc["g2", "estimate"] == pytest.approx(2, abs=0.4)
    local = {"n_workers": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**local) as cluster, Client(cluster), joblib.parallel_config("dask"):
        there = model.fit(["glm", "lasso"], folds=3, n_jobs=2).summary_frame()
    pd.testing.assert_frame_equal(here, there)


@pytest.mark.parametrize(
    ("message", "formula", "options"),
    [
        ("not both", "Y ~ . | .", {}),
        ("are columns", "Y ~ g0 * g1 | W", {}),
        ("another role", "Y ~ g0 + W | W", {}),
        ("needs genetic_map", "Y ~ g0 | W", {"flank": 10}),
        ("Values are missing in 'gap'", "Y ~ . | W", {}),
    ],
)
def test_refusals(message, formula, options):
    with pytest.raises(tp.TmlepyError, match=message):
        scan(DATA.assign(gap=DATA["g0"].shift()), formula, **options)


@pytest.mark.parametrize("copies", [0, 1])
def test_fits_that_leave_out_a_few_exposures_are_those_of_statsmodels(copies):
    """Twins are left out of one joint fit, which an exact copy rules out."""
    data = draw(120, 12).assign(w=np.linspace(1, 3, 120))
    data = data.assign(
        twin=data["g4"] + 0.1 * data["g5"] ** 2, **{"copy": data["g7"]} if copies else {}
    )
    table = scan(data, weights="w")
    assert table.loc["g4", "inseparable_from"] == ("twin",)
    for name in ("g0", "g2", "g4", "twin"):
        others = [other for other in table.loc[name, "adjusted_for"] if other != "copy"]
        wls = smf.wls(f"Y ~ {name} + W + {' + '.join(others)}", data, weights=data["w"]).fit()
        assert table.loc[name, "estimate"] == pytest.approx(wls.params[name], 1e-9)
        hc3 = wls.HC3_se[name]
        assert table.loc[name, "std_err"] == pytest.approx(hc3 * (120 / 119) ** 0.5, 1e-3)


def test_a_flat_exposure_leaves_the_weighted_screen_of_the_others_alone():
    data = DATA.assign(w=np.linspace(1, 3, 80))
    with pytest.warns(tp.TmlepyWarning, match="1 exposure failed"):
        table = scan(data.assign(flat=1.0), weights="w", screen=0.05)
    crude = scan(data, weights="w")["univariate_p_value"]
    np.testing.assert_allclose(table["univariate_p_value"][crude.index], crude)
    assert table.index[0] == "g2" and not table.loc["g2", "screened_out"]


def test_gaps_that_leave_too_little_to_fit():
    rare = np.where(DATA.index < 8, 1.0, 0)
    data = DATA.assign(rare=rare, g0=DATA["g0"].mask(DATA.index < 5))
    with pytest.warns(tp.TmlepyWarning, match="1 exposure failed"):
        table = scan(data, missing="drop")
    assert "differs from 0 in 3 rows" in table.loc["rare", "error"]
    halves = {"g0": DATA["g0"].mask(DATA.index < 40), "g2": DATA["g2"].mask(DATA.index >= 40)}
    with pytest.raises(tp.TmlepyError, match="for 0 rows, too many"):
        scan(DATA.assign(**halves), "Y ~ g0 + g2 | W", missing="drop")


def test_imputed_sets_are_pooled_by_rubins_rules():
    sets = [DATA, DATA.assign(g3=DATA["g3"].where(DATA.index >= 20, DATA["g4"]))]
    res = tp.importance("Y ~ . | W", tp.Imputed(sets), max_correlation=1).fit(fdr_method="fdr_by")
    table, each = (
        res.summary_frame(),
        pd.concat(scan(one, max_correlation=1) for one in sets).groupby(level=0),
    )
    variance = each["std_err"].agg(lambda own: np.mean(own**2)) + 1.5 * each["estimate"].var()
    np.testing.assert_allclose(table["estimate"], each["estimate"].mean()[table.index])
    np.testing.assert_allclose(table["std_err"] ** 2, variance[table.index])
    q_values = multipletests(table["p_value"], method="fdr_by")[1]
    np.testing.assert_allclose(table["q_value"], q_values)
    assert "Yekutieli" in res.summary().as_text() and "imputed" in res.methods_text()
