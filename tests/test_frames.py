"""Frames as people really have them give the clean frame's answer, or a message with the cause."""

import copy
import decimal
import io
import random
import unicodedata
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import assert_same, glm_fit
from sklearn.linear_model import RidgeClassifier

import tmlepy as tp
from tmlepy.inputs.columns import combinations

FORMULA = "Y ~ A | W + K + I(K^3) + group"


def recode(column, values):
    return lambda data: data.assign(**{column: np.array(values)[data[column]]})


def with_empty_rows(data):
    text = data.to_csv(index=False).splitlines()
    return pd.read_csv(io.StringIO("\n".join([*text[:9], ",,,,,", *text[9:], ",,,,,"])))


SAME = {
    "treatment 1/2": recode("A", [1, 2]),
    "treatment boolean": recode("A", [False, True]),
    "treatment text": recode("A", ["control", "drug"]),
    "treatment digits": recode("A", ["0", "1"]),
    "treatment categorical": lambda d: d.assign(
        A=pd.Categorical.from_codes(d["A"] + 1, ["unused", "placebo", "drug"])
    ),
    "treatment with 1 first": lambda d: d.assign(A=pd.Categorical(d["A"], [1, 0])),
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "decimals": lambda d: d.assign(K=d["K"].map(decimal.Decimal)),
    "sparse": lambda d: d.astype({"K": pd.SparseDtype(int, 1)}),
    "int8": lambda d: d.astype({"K": "int8", "A": "uint8"}),
    "float32": lambda d: d.astype({"K": "float32"}),
    "bytes": lambda d: d.assign(group=d["group"].map(str.encode)),
    "integer codes": lambda d: d.assign(group=pd.Categorical(d["group"].map(ord_of_first))),
    "unused level": lambda d: d.assign(
        group=pd.Categorical(d["group"], ["x", "west", "north", "south"])
    ),
    "polars": pl.from_pandas,
    "polars categories": lambda d: pl.from_pandas(d).cast(
        {"group": pl.Categorical, "A": pl.Boolean}
    ),
    "polars enum": lambda d: pl.from_pandas(d).cast(
        {"group": pl.Enum(["x", "west", "north", "south"])}
    ),
    "duplicated index": lambda d: d.set_axis([7] * len(d)),
    "multi-level index": lambda d: d.set_index(["K", "group"], drop=False),
    "empty rows": with_empty_rows,
    "polars empty rows": lambda d: pl.from_pandas(with_empty_rows(d)),
    "unused gaps and dates": lambda d: d.assign(note=np.nan, when=pd.Timestamp(0), junk="."),
}


def ord_of_first(text):
    return ord(text[0])


@pytest.mark.parametrize("change", SAME.values(), ids=SAME)
def test_same_answer(data, change):
    assert_same(glm_fit(FORMULA, change(data)), glm_fit(FORMULA, data))


@pytest.mark.parametrize(
    ("levels", "event"),
    [(["no", "yes"], "yes"), (["survived", "died"], "died"), ([False, True], None)],
)
def test_two_level_outcome(data, levels, event):
    res = glm_fit("B ~ A | W", recode("B", levels)(data))
    assert_same(res, glm_fit("B ~ A | W", data))
    assert event is None or f"on B = {event}" in str(res)


def test_a_labelled_treatment_names_its_contrast(data):
    res = glm_fit("Y ~ A | W", recode("A", ["placebo", "drug"])(data))
    assert res.params["ate[placebo vs drug]"] < 0
    assert "ate[0 vs 1]" in glm_fit("Y ~ A | W", data, reference=True).params


@pytest.mark.parametrize(
    "name",
    ["blood pressure", "a.b", "âge", "dose (mg)", "w[1]", "C", "I", "T", "Q", "log", "class"],
)
def test_awkward_names(data, name):
    expected = glm_fit("Y ~ A | W + K + group + I(log(K)^2)", data)
    stored = data.drop(columns="B").rename(columns={"K": unicodedata.normalize("NFD", name)})
    assert_same(glm_fit(f"Y ~ A | . + I(log(`{name}`)^2)", stored), expected)
    for role in ("Y", "A"):
        formula = "Y ~ A | W".replace(role, f"`{name}`")
        assert_same(glm_fit(formula, data.rename(columns={role: name})), glm_fit("Y ~ A | W", data))


def test_redundant_and_extreme_covariates(data):
    expected = glm_fit("Y ~ A | W + K + I(K^2)", data)
    odd = data.assign(one=1, text="same", twin=data["W"], W=data["W"] * 1e9, K=data["K"] + 2000)
    assert_same(glm_fit("Y ~ A | W + K + I(K^2) + one + text + twin", odd), expected, rtol=1e-6)


def test_a_category_of_three(data):
    data.loc[data.index[data["A"] == 1][:3], "group"] = "east"
    with pytest.warns(tp.TmlepyWarning, match="separation"):
        res = glm_fit(FORMULA, data)
    assert abs(res.params["ate"] - 2) < 3 * res.bse["ate"] < 0.5


def test_per_row_output_lines_up(data):
    messy = data.sample(frac=1, random_state=0).set_axis(np.arange(len(data)) // 2)
    messy.iloc[5, messy.columns.get_loc("W")] = np.nan
    res = glm_fit("Y ~ A | W", messy, missing="drop")
    assert res.nobs == len(data) - 1
    assert "1 row with a gap in 'W' left out" in str(res)
    for output in (res.predictions, res.influence):
        assert output.index.equals(messy.index)
        assert np.flatnonzero(output.isna().any(axis=1)).tolist() == [5]
    assert (
        res.predictions["g[1]"].reset_index(drop=True).corr(messy["W"].reset_index(drop=True))
        > 0.98
    )


def test_missing_indicator_is_the_one_made_by_hand(data):
    gaps = data.assign(
        W=data["W"].mask(data.index % 7 == 0), group=data["group"].mask(data.index % 9 == 0, "")
    )
    by_hand = gaps.assign(
        W=gaps["W"].fillna(0), gap=gaps["W"].isna(), group=gaps["group"].replace("", "gap")
    )
    assert_same(
        glm_fit("Y ~ A | W + group", gaps, missing="indicator"),
        glm_fit("Y ~ A | W + gap + group", by_hand),
    )


def test_dropped_outcomes_and_zero_weights_are_counted(data):
    expected = glm_fit(FORMULA, data[10:])
    dropped = glm_fit(FORMULA, data.assign(Y=data["Y"][10:]), missing_outcome="drop")
    weighted = glm_fit(FORMULA, data.assign(w=data.index >= 10), weights="w")
    for res, note in (
        (dropped, "10 rows with a missing outcome"),
        (weighted, "10 rows with weight zero"),
    ):
        assert_same(res, expected)
        assert note in str(res)


def test_nothing_of_the_users_changes(data):
    before = copy.deepcopy((data, np.random.get_state()[1].tolist(), random.getstate()))
    filters = list(warnings.filters)
    tp.tmle("Y ~ A | ns(W, 2) + group", data).fit(folds=2).bootstrap(3, refit="targeting")
    pd.testing.assert_frame_equal(data, before[0])
    assert (np.random.get_state()[1].tolist(), random.getstate()) == before[1:]
    assert warnings.filters == filters


def test_a_model_keeps_the_data_that_it_was_given(data):
    model, expected = tp.tmle("Y ~ A | W", data), glm_fit("Y ~ A | W", data)
    data["W"] = 0.0
    assert_same(model.fit("~ ."), expected)


def test_cells_that_are_edited_in_place_count_only_in_later_questions(data):
    model = tp.tmle("Y ~ A | W", data)
    expected = model.fit("glm", outcome_model="~ A + W + K")
    data.loc[:20, ["W", "K"]] = 9999
    assert_same(model.fit("glm", outcome_model="~ A + W + K"), expected)
    with pytest.raises(tp.TmlepyError, match="'W' holds 9999"):
        tp.tmle("Y ~ A | W", data)


@pytest.mark.parametrize("levels", [3, 1000])
def test_strata_are_numbered_in_order(levels):
    lines = np.random.default_rng(0).integers(-1, levels, (3, 100))
    expected = np.unique(lines, axis=1, return_inverse=True)[1]
    np.testing.assert_array_equal(combinations(lines, 100), expected)


def holed(column, value):
    return lambda d: d.assign(**{column: d[column].astype(object).where(d.index > 2, value)})


def column(name, make):
    return lambda d: d.assign(**{name: make(d)})


REFUSED = {
    r"'W' \(3 rows\).*missing='drop'.*missing='indicator'": holed("W", None),
    r"'A' \(3 rows\).*missing='drop'": holed("A", np.nan),
    r"'group' \(3 rows\)": holed("group", " "),
    r"'W' is infinite in 3 rows": holed("W", np.inf),
    r"'Y' is infinite in 3 rows": holed("Y", -np.inf),
    r"'W' holds dates": column("W", lambda d: pd.to_datetime(d["K"], unit="D")),
    r"'K' holds dates or durations": column("K", lambda d: pd.to_timedelta(d["K"], unit="D")),
    r"'W' holds dates as text": column("W", lambda d: "2020-01-0" + d["K"].astype(str)),
    r"'W' holds numbers as text.*decimal": column(
        "W", lambda d: d["W"].astype(str).str.replace(".", ",")
    ),
    r"'K' holds numbers as text": column("K", lambda d: d["K"].astype(str) + " "),
    r"'Y' holds numbers as text": column("Y", lambda d: d["Y"].astype(str)),
    r"'K' holds the text '\.' in 3 rows": column(
        "K", lambda d: d["K"].astype(str).where(d.index > 2, ".")
    ),
    r"'W' mixes kinds of value: text in 3 rows": holed("W", "n/a"),
    r"'group' has levels that differ only in case.*3 rows": holed("group", "West "),
    r"'group' has 400 different values.*identifier": column(
        "group", lambda d: "p" + d.index.astype(str)
    ),
    r"'group' has levels that differ.*'west\.'": holed("group", "west."),
    r"'group' holds lists": column("group", lambda d: [[1]] * len(d)),
    r"outcome 'Y' is determined exactly by 'W', 'K'": column("W", lambda d: d["Y"] + 2 * d["K"]),
    r"outcome 'Y' is determined exactly by 'W' in": column("W", lambda d: np.exp(d["Y"])),
    r"treatment 'A' is determined exactly by 'group": column(
        "group", lambda d: d["A"].map({0: "u", 1: "v"})
    ),
    r"treatment 'A' is determined exactly by 'K'": column("K", lambda d: d["A"] * d["K"]),
    r"'Y' is coded '1' and '2'": column("Y", lambda d: (d["B"] + 1).astype(str)),
    r"other arm has no rows": column("A", lambda d: 1),
    r"outcome is missing in all .* with A = 0": column("Y", lambda d: d["Y"].where(d["A"] == 1)),
    r"'Y' is constant": column("Y", lambda d: 3),
    r"'Y' is coded 1 and 2": column("Y", lambda d: d["B"] + 1),
    r"'A' looks continuous.*tp.dose_response": column("A", lambda d: d["W"].round(1) + d["K"]),
    r"2 columns are named 'W'": lambda d: d.rename(columns={"B": "W"}),
    r"no rows": lambda d: d[:0],
    r"must be a pandas or polars data frame": lambda d: d.to_numpy(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refused_before_any_fitting(data, message):
    with pytest.raises(tp.TmlepyError, match=message):
        tp.tmle("Y ~ A | W + K + group", REFUSED[message](data))


def test_the_dot_takes_in_the_outcome_on_nhefs(nhefs):
    with pytest.raises(tp.TmlepyError, match="determined exactly by 'wt71', 'wt82'"):
        tp.tmle("wt82_71 ~ qsmk | .", nhefs, missing="indicator")


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"weights": "W"}, "negative in"),
        ({"weights": "gappy"}, "missing in 1 row"),
        ({"weights": "group"}, "not numbers"),
        ({"cluster": "gappy"}, r"cluster is missing in 'gappy' \(1 row\)"),
        ({"cluster": "gruop"}, "Did you mean 'group'"),
        ({"bounds": (0, 5)}, "outside bounds"),
        ({"bounds": (5, 0)}, "two finite numbers"),
        ({"reference": 2}, "Unknown reference level"),
        ({"missing": "indicater"}, "Did you mean 'indicator'"),
    ],
)
def test_refused_questions(data, question, message):
    with pytest.raises(tp.TmlepyError, match=message):
        tp.tmle("Y ~ A | W", data.assign(gappy=data["K"][1:]), **question)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ({"learners": "xgbost"}, "Did you mean 'xgboost'"),
        ({"learners": []}, "empty"),
        ({"treatment_model": RidgeClassifier()}, "labels, not probabilities"),
        ({"estimators": ["aipw"]}, "Did you mean 'aiptw'"),
        ({"fluctuation": "weigthed"}, "Did you mean 'weighted'"),
        ({"varience": "ic"}, "Did you mean 'variance'"),
        ({"truncation": 0.9}, "truncation must be"),
        ({"folds": 1000}, "1000 folds cannot be made"),
        ({"treatment_model": 0.5}, "tp.known"),
        ({"treatment_model": tp.known(1.5)}, "probability"),
        ({"treatment_model": "~ A + W"}, "'A' is the treatment"),
        ({"outcome_model": "~ A + Y"}, "'Y' is the outcome"),
        ({"outcome_model": "B ~ A"}, "predicts 'Y', not 'B'"),
    ],
)
def test_refused_methods(data, method, message):
    with pytest.raises(tp.TmlepyError, match=message):
        tp.tmle("Y ~ A | W", data).fit(**method)


def test_a_known_probability_of_the_wrong_level_is_noticed(data):
    data = data.assign(p=glm_fit("Y ~ A | W", data).predictions["g[1]"])
    labelled = recode("A", ["placebo", "drug"])(data.assign(q=1 - data["p"]))
    with pytest.raises(tp.TmlepyError, match="fits 'placebo' far better"):
        tp.tmle("Y ~ A | W", labelled).fit("glm", treatment_model=tp.known("q"))
    res = tp.tmle("Y ~ A | W", labelled, reference="placebo").fit(
        "glm", treatment_model=tp.known("p")
    )
    assert res.params["ate[drug vs placebo]"] == pytest.approx(
        glm_fit("Y ~ A | W", data).params["ate"]
    )


@pytest.mark.parametrize(
    "covariates", ["C(x0):C(x1)", "(. - x0 - x1)^4", " * ".join(f"x{i}" for i in range(30))]
)
def test_a_design_past_the_limit_is_refused(covariates):
    wide = pd.DataFrame(np.random.default_rng(0).integers(100, size=(1000, 60))).add_prefix("x")
    with pytest.raises(tp.TmlepyError, match=r"limit.*5,000"):
        tp.tmle(f"Y ~ A | {covariates}", wide.assign(Y=wide.index, A=wide.index % 2))
