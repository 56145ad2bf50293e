"""What R's spellings mean, where a formula's names come from, and why a column is unknown."""

import io
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest
from conftest import assert_same, glm_fit

import tmlepy as tp
from tmlepy.inputs.encoding import encode
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import capture, expression
from tmlepy.inputs.formula import parse
from tmlepy.inputs.frame import Frame

FRAME = pd.DataFrame(
    {
        "w": [-1.0, 0.15, 2, 3, 4, 10],
        "k": [1, 2, 3, 5, 9, 10],
        "a": [0, 1, 0, 1, 1, 0],
        "g": [*"bacabc"],
        "dose": pd.Categorical([10, 20, 50, 10, 20, 50]),
    }
)
TABLE = Frame.of(FRAME)
LAST = 3


def value(text):
    factor = expression(text, TABLE.names)
    return evaluate(factor, TABLE, capture([factor], TABLE.names))


def design(text):
    terms = parse(text, TABLE.names)
    return encode(terms, TABLE, capture(terms.factors, TABLE.names))[1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("(w > 0 & k > 2) + (a == 1 | k < 2)", [1, 1, 1, 2, 2, 1]),
        ("(!a) - (k > 2 & w > 0)", [1, 0, 0, -1, -1, 0]),
        ("k.between(1, 3) + g.isin(['a'])", [1, 2, 1, 1, 0, 0]),
        ("3 * k %% 2", [3, 0, 3, 3, 3, 0]),
        ("3 * k % 2", [1, 0, 1, 1, 1, 0]),
        ("3 * k %/% 2L", [0, 3, 3, 6, 12, 15]),
        ("-k^2 %% 5", [4, 1, 1, 0, 4, 0]),
        ("a + k %in% 1:LAST", [1, 2, 1, 1, 1, 0]),
        ("k * !a", [1, 0, 3, 0, 0, 10]),
        ("!k > 2 & a", [0, 1, 0, 0, 0, 0]),
        ("k %in% 5:3", [0, 0, 1, 1, 0, 0]),
        ("w %in% -1:2", [1, 0, 1, 0, 0, 0]),
        ("k %in% (c(1, 5) * 2)", [0, 1, 0, 0, 0, 1]),
        ("k %in% seq(1, 8, 4)", [1, 0, 0, 1, 0, 0]),
        ("k %in% seq(from = 1, to = 9, length.out = 3)", [1, 0, 0, 1, 1, 0]),
        ("2 < k <= 5", [0, 0, 1, 1, 0, 0]),
        ("g not in ['a', 'b']", [0, 0, 1, 0, 0, 1]),
        ("factor(k) %in% c('2', '10')", [0, 1, 0, 0, 0, 1]),
        ("factor(k) == '10'", [0, 0, 0, 0, 0, 1]),
        ("w > 0 & log(w) > 1", [0, 0, 0, 1, 1, 1]),
        ("as.numeric(factor(k))", [1, 2, 3, 4, 5, 6]),
        ("as.integer(factor(g, levels = c('c', 'b', 'a')))", [2, 3, 1, 3, 2, 1]),
        ("as.numeric(as.character(dose))", [10, 20, 50, 10, 20, 50]),
        ("cut(k, c(1, 3, 10), FALSE, TRUE, right = FALSE)", [1, 1, 2, 2, 2, 2]),
        ("round(w, digits = 1)", [-1, 0.1, 2, 3, 4, 10]),
        ("k - max(k, 11)", [-10, -9, -8, -6, -2, -1]),
        ("k - min(k[a == 1])", [-1, 0, 1, 3, 7, 8]),
    ],
)
def test_values(text, expected):
    assert value(text).tolist() == expected


@pytest.mark.parametrize(
    ("text", "levels", "codes", "stated"),
    [
        ("factor(g, levels=c('c', 'a', 'b'))", "c a b", "210120", True),
        ("C(g, levels=['c', 'a', 'b'])", "c a b", "210120", True),
        ("C(C(g, levels=['c', 'a', 'b']))", "c a b", "210120", True),
        ("ordered(g, c('c', 'a', 'b'), c('z', 'y', 'z'))", "z y", "010100", True),
        ("factor(a, labels=c('well', 'ill'))", "well ill", "010110", True),
        ("factor(a, levels=1:0)", "1 0", "101001", True),
        ("relevel(factor(k), ref='3')", "3 1 2 5 9 10", "120345", True),
        ("relevel(dose, ref=2)", "20 10 50", "102102", True),
        ("ordered(g)", "a b c", "102012", False),
        ("cut(k, 3)", "(0.991,4] (4,7] (7,10]", "000122", False),
        ("cut(k, c(10, 1, 3), include.lowest=T)", "[1,3] (3,10]", "000111", False),
        ("ifelse(k > 2, g, 0)", "0 a b c", "003123", False),
    ],
)
def test_levels(text, levels, codes, stated):
    column, factor = value(text), expression(text, TABLE.names)
    assert column.labels == levels.split()
    assert "".join(map(str, column.codes)) == codes
    assert (factor.orders_levels, factor.is_test) == (stated, False)


def test_which_expressions_are_tests():
    tests = ["k > 2", "I(!a)", "k %in% 1:2", "g not in ['a']", "1 < k < 3", "a | k > 2"]
    others = ["a", "(k > 2) * 2", "(k > 2) + (w > 0)", "a + k %in% 1:2", "(k > 2).cumsum()"]
    assert [text for text in tests + others if expression(text, TABLE.names).is_test] == tests


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("factor(g, levels=c('a', 'b'))", "'c' in 2 rows, which levels= leaves out"),
        ("factor(g, labels=c('x', 'y'))", "2 labels for 3 levels"),
        ("as.numeric(dose)", "as.character"),
        ("relevel(factor(a), ref=1)", "level or a position"),
        ("ifelse(a, factor(k), 0)", "drops a factor's labels"),
        ("I(w > quantile(w)[2])", "positions from 1"),
        ("I(log(w) > 0)", "undefined"),
        ("I(factor(k) == '4')", "Unknown level '4'"),
        ("I(k %in% seq(1, 5, -1))", "wrong sign"),
        ("I(w:k)", "single numbers"),
        ("w %in% (g + a)", "a:b:c"),
        ("w + k + a + 2:w", "cannot be read"),
    ],
)
def test_refused(text, message):
    with pytest.raises(tp.TmlepyError, match=message):
        design(text)


@pytest.mark.parametrize(
    ("text", "last_row"),
    [
        # From R's model.matrix.
        ("ns(w, 2)", [0.2983527, 0.8226011]),
        ("ns(w, df=2, Boundary.knots=c(0, 5))", [-0.4944493, 3.3296329]),
        ("bs(w, 4, Boundary.knots=c(0, 5))", [-2, 14, -38, 27]),
        ("bs(w, knots=0, degree=1)", [0, 1]),
        ("w %in% g", [0, 0, 10]),
        ("I(as.numeric(factor(g)) * as.numeric(factor(g)))", [9]),
    ],
)
def test_columns_of_a_new_row(text, last_row):
    encoder = design(text)
    row = encoder.encode(Frame.of(FRAME[-1:]))[0] + encoder.columns.origin
    assert row[1:] == pytest.approx(last_row, abs=1e-6)


def test_a_constant_hides_one_of_ours():
    T = c = 4  # noqa: F841
    assert value("(k > T) + k %in% c(1, c - 2)").tolist() == [1, 1, 0, 1, 1, 1]


def test_a_term_with_the_treatment_and_percent_operators(data):
    model = tp.tmle("Y ~ A | W + K", data.assign(low=data["K"] <= 3))
    assert_same(
        model.fit("glm", outcome_model="~ A + I(A + K %in% 1:3)"),
        model.fit("glm", outcome_model="~ A + I(K <= 3)"),
    )


def test_subgroups_keep_the_stated_order(data):
    res = glm_fit("Y ~ A | W", data, by="C(group, levels=['west', 'north', 'south'])")
    groups = [name.rpartition("=")[2] for name in res.params.index if name.startswith("mean[0] |")]
    assert groups == ["west", "north", "south"]


def test_a_chain_of_equalities_is_several_constraints(data):
    res = glm_fit("Y ~ group | W", data)
    chain = res.wald_test("mean[north] = mean[south] = mean[west]")
    apart = res.wald_test("mean[north] = mean[south], mean[north] = mean[west]")
    assert chain.df == 2
    assert chain == pytest.approx(apart)


def test_a_contrast_names_its_null(data):
    res = glm_fit("Y ~ A | W", data)
    near = round(res.params["ate"], 1)
    tested = res.contrast(lambda p: {"x": p["ate"], "y": p["ate"] - near}, null={"x": near})
    assert tested.pvalues.tolist() == pytest.approx([res.t_test(f"ate = {near}").pvalue] * 2)
    assert "contrast = 0" in res.contrast(lambda p: p["ate"])["tmle"].summary().as_text()
    assert "contrast = 1" in res.contrast(lambda p: p["ate"], null=1).summary().as_text()
    with pytest.raises(tp.TmlepyError, match="contrast in null"):
        res.contrast(lambda p: p["ate"], null={"x": 1})


SCRIPT = """
import math, threading, joblib, numpy as np, pandas as pd, tmlepy as tp

alpha, cut1, knots, lock = 1, 0.5, [-1, 1], threading.Lock()
FORMULAS = {"lock": "Y ~ A | I(W > alpha) + ns(W, knots=knots) + log(W) + I(W > math.e / 9)"}

def log(x): return np.abs(x)
def hidden(x): return x**2

def generate(n, rng):
    w, v = rng.normal(size=(2, n))
    a = 1 * (w + rng.logistic(size=n) > 0)
    return pd.DataFrame({"W": w, "V": v, "A": a, "Y": 2 * a + 3 * (w > 1) + rng.normal(size=n)})

def fit(formula, data): return tp.tmle(formula, data).fit("glm")

def study(analysis, jobs):
    edges = [-9, 0, 9]
    scenario = tp.Scenario(generate, truth={"ate": 2})
    try:
        runs = tp.simulate(scenario, analysis, n=200, reps=2, n_jobs=jobs)
    except tp.TmlepyError as error:
        return str(error)
    return runs.estimates["estimate"].round(8).tolist()

def every(jobs):
    scan = tp.importance("Y ~ A + V | I(W > alpha)", generate(200, np.random.default_rng(0)))
    slopes = scan.fit(outcome_model="~ . + hidden(W) + log(W) + I(W > cut1)", n_jobs=jobs)
    return [
        slopes.summary_frame()["estimate"].round(8).tolist(),
        study(lambda d: fit(FORMULAS["lock"], d), jobs),
        study(lambda d: fit(f"Y ~ A | cut(W, edges) + I(W > cut{1})", d), jobs),
        study(lambda d: fit(f"Y ~ A | {'neddih'[::-1]}(W)", d), jobs),
        study(lambda d: fit("Y ~ A | I(W > seed)", d), jobs),
    ]

alone = every(1)
assert np.isfinite(sum(alone[:-1], [])).all(), alone
assert "Unknown column or function 'seed'" in alone[-1]
assert every(2) == alone
with joblib.parallel_config("threading"):
    assert every(2) == alone
"""


def test_a_scripts_names_reach_the_workers():
    # Only a script's globals are missing in a worker, which imports a module's.
    run = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    ("above", "separator", "remedy"),
    [
        ("", ";", "sep=';'"),
        ("", "\t", r"sep='\t'"),
        ("", " ", r"sep='\\s+'"),
        ("Effect of A on Y\n", ",", "header=1"),
        ("Cohort,,\n\n,,\n", ",", "header=2"),
        ("Cohort\n", ";", "sep=';', header=1"),
    ],
)
def test_a_misread_file_is_refused_with_a_remedy(data, above, separator, remedy):
    text = above + data[["Y", "A", "K"]].to_csv(sep=separator, index=False)
    for options in ({}, {"weights": "K"}):
        with pytest.raises(tp.TmlepyError) as refusal:
            tp.tmle("Y ~ A | 1", pd.read_csv(io.StringIO(text)), **options)
        assert f"again with {remedy}" in str(refusal.value)
    again = eval(f"pd.read_csv(io.StringIO(text), {remedy})")
    assert_same(glm_fit("Y ~ A | K", again), glm_fit("Y ~ A | K", data))


def test_other_misread_headers(data):
    for header, cause in {"\ufeffW": "utf-8-sig", "ï»¿W": "utf-8-sig", " W": "strip"}.items():
        with pytest.raises(tp.TmlepyError, match=cause):
            tp.tmle("Y ~ A | exp(W)", data.rename(columns={"W": header}))
    with pytest.raises(tp.TmlepyError, match="skip_rows=2"):
        tp.tmle("Y ~ A | 1", pl.read_csv(b"Cohort,\n\nY,A\n1,0\n"))
    with pytest.raises(tp.TmlepyError, match="The choices are"):
        tp.tmle("Y ~ A | west", data)
