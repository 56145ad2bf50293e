"""R's spellings, and formulaic's traps, against columns made by hand."""

from math import log  # noqa: F401  (must not hide the formula's own log)

import formulaic
import numpy as np
import pandas as pd
import pytest
from conftest import assert_same, glm_fit
from scipy.interpolate import BSpline, CubicSpline

import tmlepy as tp
from tmlepy.inputs import encoding
from tmlepy.inputs.formula import parse

LIMIT = 4


def cube(x):
    return x**3


def natural_splines(x):
    knots = np.quantile(x, [0, 1 / 3, 2 / 3, 1])
    return CubicSpline(knots, np.eye(4), bc_type="natural")(x).T


def b_splines(x):
    knots = np.r_[[x.min()] * 4, np.median(x), [x.max()] * 4]
    return BSpline.design_matrix(x, knots, 3).toarray().T


SPELLINGS = {
    "I(K^2)": lambda d: [d.K**2],
    "{K ** 2}": lambda d: [d.K**2],
    "(W + K)^2": lambda d: [d.W, d.K, d.W * d.K],
    "W * K - K": lambda d: [d.W, d.W * d.K],
    "factor(K)": lambda d: [k == d.K for k in range(2, 9)],
    "as.factor(K %% 3)": lambda d: [d.K % 3 == 1, d.K % 3 == 2],
    "relevel(group, ref = 'west')": lambda d: [d.group == "north", d.group == "south"],
    "group:W": lambda d: [d.W * (d.group == level) for level in ("north", "south", "west")],
    "poly(W, 2)": lambda d: [d.W, d.W**2],
    "poly(W, degree = 2, raw = TRUE)": lambda d: [d.W, d.W**2],
    "splines::ns(K, 3)": lambda d: natural_splines(d.K),
    "bs(W, df = 4)": lambda d: b_splines(d.W),
    "log(a.b) + sqrt(`a.b`)": lambda d: [np.log(d.K), np.sqrt(d.K)],
    "np.log1p(K) + log(K, 2)": lambda d: [np.log1p(d.K), np.log(d.K)],
    "scale(W) + center(K)": lambda d: [d.W, d.K],
    "ifelse(K > 2 & W < 0 | !(K != 8), W, 0)": lambda d: [
        d.W * ((d.K > 2) & (d.W < 0) | (d.K == 8))
    ],
    "ifelse(K > 2, 'many', 'few')": lambda d: [d.K > 2],
    "I((K > 2) + (W > 0))": lambda d: [1 * (d.K > 2) + (d.W > 0)],
    "I(group %in% c('north', 'west'))": lambda d: [d.group != "south"],
    "as.numeric(group == 'west')": lambda d: [d.group == "west"],
    "cut(K, c(0, 2, 5, Inf))": lambda d: [d.K > 2, d.K > 5],
    "pmin(K, LIMIT) + cube(W)": lambda d: [d.K.clip(upper=4), d.W**3],
    "I(K %in% 2:4)": lambda d: [d.K.between(2, 4)],
    "relevel(factor(K), ref = '3')": lambda d: [k == d.K for k in range(2, 9)],
    "interaction(K > 4, W > 0)": lambda d: [d.K > 4, d.W > 0, (d.K > 4) & (d.W > 0)],
    "cut(W, quantile(W, probs = seq(0, 1, 0.5)), include.lowest = T)": lambda d: [
        d.W.median() < d.W
    ],
    "I(W - mean(W, na.rm = TRUE))": lambda d: [d.W],
    "I(when.dt.day)": lambda d: [d.K],
    "I(W > median(W))": lambda d: [d.W.median() < d.W],
}


@pytest.mark.parametrize("terms", SPELLINGS)
def test_spelling(data, terms):
    by_hand = data[["Y", "A"]].assign(**{f"x{i}": x for i, x in enumerate(SPELLINGS[terms](data))})
    data = data.assign(**{"a.b": data["K"], "when": pd.to_datetime(data["K"] - 1, unit="D")})
    assert_same(glm_fit(f"Y ~ A | {terms}", data), glm_fit("Y ~ A | .", by_hand), rtol=1e-6)


@pytest.mark.parametrize(
    "terms",
    [
        "C(A) * W",
        "I(A - A.mean()) * W",
        "I(A - mean(A)) * W",
        "center(A) * W",
        "scale(A) * W",
        "(.)^2",
    ],
)
@pytest.mark.parametrize("dtype", [int, bool])
def test_the_treatment_is_set_inside_any_term(data, terms, dtype):
    expected = tp.tmle("Y ~ A | W", data).fit("glm", outcome_model="~ A * W")
    model = tp.tmle("Y ~ A | W", data.astype({"A": dtype}))
    assert_same(model.fit("glm", outcome_model=f"Y ~ {terms}"), expected)


def test_a_term_that_looks_at_other_rows_treatments_is_refused(data):
    def centred(x):
        return x - x.mean()

    with pytest.raises(tp.TmlepyError, match="other rows"):
        tp.tmle("Y ~ A | W", data).fit("glm", outcome_model="~ centred(A) + W")


def test_expressions_as_outcome_and_treatment(data):
    data["answer"] = data["B"].map({0: "no", 1: "yes"}).mask(data.index < 20)
    expected = glm_fit("B ~ A | W", data.assign(B=data["B"][20:]))
    assert_same(glm_fit('answer == "yes" ~ A | W', data), expected)
    assert_same(
        glm_fit("log(K) ~ A | W", data), glm_fit("Y ~ A | W", data.assign(Y=np.log(data["K"])))
    )
    derived = tp.tmle("Y ~ I(K > 4) | W", data).fit("glm", outcome_model="~ I(K>4) * W")
    by_hand = tp.tmle("Y ~ A | W", data.assign(A=data["K"] > 4)).fit("glm", outcome_model="~ A * W")
    assert_same(derived, by_hand)


@pytest.mark.parametrize(
    "terms", ["A * group * C(B)", "group * A + W:A", "A + A:group", "A * log(K) + group"]
)
def test_columns_are_named_and_coded_as_by_formulaic(data, terms):
    design = formulaic.model_matrix(terms, data, context={})
    expected = np.linalg.lstsq(design, data["Y"], rcond=None)[0]
    res = tp.msm(f"Y ~ {terms} | group", data).fit(estimators=["unadjusted"])
    pd.testing.assert_series_equal(res.params, pd.Series(expected, list(design.columns)))


def random_terms(rng, depth):
    if not depth:
        return rng.choice([*"abcde"])
    left, right = (random_terms(rng, rng.integers(depth)) for _ in range(2))
    forms = ["{} + {}", "{} - {}", "{} * {}", "{}:{}", "({} + {})", "(a + {} + {})^2", "c / {}:{}"]
    return rng.choice(forms).format(left, right)


def test_terms_multiply_out_as_in_formulaic():
    rng = np.random.default_rng(0)
    for _ in range(100):
        text = random_terms(rng, 4) + rng.choice(["", " - 1", " + 0", " + 0 + 1", " + -a"])
        ours = parse(text, (*"abcde",))
        assert ["1"] * ours.intercept + ours.labels == [*map(str, formulaic.Formula(text))], text


def test_arithmetic_is_coded_without_formulaic(data, monkeypatch):
    def fit():
        terms = "A * log(K) + I(W^2):A + I(A * (W > 0 & K != 2)) + group * sqrt(K)"
        return tp.tmle("Y ~ A | W + I(K^2) + group", data).fit("glm", outcome_model=f"~ {terms}")

    with monkeypatch.context() as patch:
        patch.setattr(encoding, "is_arithmetic", lambda *_: False)
        by_formulaic = fit()
    monkeypatch.delattr(encoding, "ModelSpec")
    assert_same(fit(), by_formulaic)


def test_the_users_own_function_is_no_arithmetic(data):
    def sqrt(x):
        return x**3

    assert_same(glm_fit("Y ~ A | I(K^3)", data), tp.tmle("Y ~ A | sqrt(K)", data).fit("glm"))


def test_a_change_from_baseline_may_be_adjusted_for_the_baseline(data):
    change = glm_fit("I(Y - K) ~ A | W + K", data)["aiptw"]
    assert change.params["ate"] == pytest.approx(
        glm_fit("Y ~ A | W + K", data)["aiptw"].params["ate"]
    )


def test_a_term_that_new_rows_could_not_have_is_refused(data):
    with pytest.raises(tp.TmlepyError, match="depends on the other rows"):
        tp.super_learner("Y ~ I(W.rank())", data).fit("glm")


def test_the_dot_leaves_out_columns_with_another_role(data):
    data["site"] = data.index // 4
    roles = {"weights": "K", "cluster": "site"}
    assert_same(
        glm_fit("Y ~ A | . - B", data, **roles), glm_fit("Y ~ A | W + group", data, **roles)
    )


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Y ~ A + W", "needs one '\\|'"),
        ("Y | A", "one '~'"),
        ("Y ~ A | ", "empty"),
        ("Y ~ A | log(W", "brackets"),
        ("Y ~ A | grup", "Did you mean 'group'"),
        ("Y ~ A | log(grup)", "Did you mean 'group'"),
        ("Y ~ A | . - deth", "Unknown column 'deth'"),
        ("Y ~ A | sqroot(K)", "Did you mean 'sqrt'"),
        ("Y ~ A + W | K", "looks continuous"),
        ("Y ~ A | W + Y", "'Y' is the outcome"),
        ("Y ~ A | W * A", "'A' is the treatment"),
        ("Y ~ A | W - 1", "takes no"),
        ("Y ~ A | W > 2", "inside I"),
        ("Y ~ A | 2 * W", "inside I"),
        ("Y ~ A | W * - K", "cannot be read"),
        ("Y ~ A | (W + K)^B", "cannot be read"),
        ("Y ~ A | log(K - 1)", "'log\\(K - 1\\)' is infinite in"),
        ("Y ~ A | log(W)", "'log\\(W\\)'.* undefined"),
        ("Y ~ A | cut(K, c(2, 5, 9))", "undefined"),
        ("Y ~ A | I(group == 'West')", "Did you mean 'west'"),
        ("Y ~ A | I(gappy > 2)", "missing in 'gappy'"),
        ("Y ~ A | I(W * outside)", "not a column of the data"),
        ("Surv(K, B) ~ A | W", "Surv"),
    ],
)
def test_refused(data, formula, message):
    outside = data["K"]
    with pytest.raises(tp.TmlepyError, match=message):
        tp.tmle(formula, data.assign(gappy=outside[1:]))
