"""The question that is answered is the one that was meant, or the refusal says what to write."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from conftest import assert_same, confounded, glm_fit
from scipy.special import expit

import tmlepy as tp


def refusal(call, match):
    with pytest.raises(tp.TmlepyError, match=match) as caught:
        call()
    return str(caught.value)


def named(data, column, no, yes):
    return data.assign(**{column: np.where(data[column], yes, no)})


def pasted(message, data):
    """The frame after the message's own line of pandas."""
    scope = {"data": data.copy(), "pd": pd}
    exec(re.search(r"data\[[^]]*\] = .*?\)(?=\. |, or |\.$)", message)[0], scope)
    return scope["data"]


def visits(n=1500, periods=3, seed=0):
    """Drop-out depends on the last marker. `on` is false in the blank rows after it."""
    rng, rows = np.random.default_rng(seed), []
    marker, on = rng.normal(size=n), np.ones(n, bool)
    for k in range(periods):
        a = rng.binomial(1, expit(marker / 2))
        later = 0.7 * marker + 0.4 * a + rng.normal(size=n)
        stay = on & (rng.random(n) < expit(2 + marker))
        row = {"id": range(n), "k": k, "A": a, "L": np.where(on, marker, np.nan), "on": on}
        rows.append(pd.DataFrame(row | {"y": np.where(stay, later, np.nan), "stay": stay}))
        marker, on = later, stay
    return pd.concat(rows, ignore_index=True)


def over_time(data, formula="y ~ A | L", **question):
    return tp.longitudinal(formula, data, id="id", time="k", **question).fit("glm")


SAID = [
    ("No aspirin", "Aspirin"),
    ("Unexposed", "Exposed"),
    ("non-smoker", "smoker"),
    ("placebo", "drug"),
    ("without statin", "statin"),
]


def first(res, name):
    return res.params[next(one for one in res.params.index if one.startswith(name))]


DEPENDENT = {
    "att": lambda d, **k: abs(first(glm_fit("Y ~ A | W", d, population="treated", **k), "att")),
    "paf": lambda d, **k: first(glm_fit("B ~ A | W", d, attributable=True, **k), "paf"),
    "nde": lambda d, **k: first(tp.mediation("Y ~ A | W", d, mediator="B", **k).fit("glm"), "nde"),
    "known": lambda d, **k: abs(
        first(
            tp.tmle("Y ~ A | W", d, **k).fit("mean", treatment_model=tp.known(0.48))["aiptw"], "ate"
        )
        * tp.tmle("Y ~ A | W", d, **k)
        .fit("mean", treatment_model=tp.known(0.48), estimators="iptw_ht")
        .params.iloc[2]
    ),
}


@pytest.mark.parametrize("answer", DEPENDENT.values(), ids=DEPENDENT)
def test_the_alphabet_never_says_who_is_treated(data, answer):
    expected = pytest.approx(answer(data), rel=1e-6)
    for labels in SAID:
        assert answer(named(data, "A", *labels)) == expected
    for no, yes in [("tablet", "injection"), ("injection", "tablet"), (2, 1)]:
        unsaid = named(data, "A", no, yes)
        refusal(lambda d=unsaid: answer(d), "reference=.*first of ordered categories")
        assert answer(unsaid, reference=no) == expected
        assert answer(unsaid.assign(A=pd.Categorical(unsaid["A"], [no, yes], True))) == expected


@pytest.mark.parametrize("labels", [("No disease", "Disease"), ("Healthy", "Cancer"), ("N", "Y")])
def test_words_say_who_is_a_case(data, labels):
    design = tp.CaseControl(0.02)
    labelled = named(data, "B", *labels)
    assert_same(*(glm_fit("B ~ A | W", d, design=design) for d in (data, labelled)))


def test_an_outcome_without_such_words_needs_its_event_named(data):
    expected, data = glm_fit("B ~ A | W", data), named(data, "B", "poor", "good")
    data = data.rename(columns={"B": "how well"})
    message = refusal(lambda: tp.tmle("`how well` ~ A | W", data), "either could be the event")
    for left in (
        re.search(r"Write (.*?) or", message)[1],
        "factor(`how well`, levels=c('poor', 'good'))",
    ):
        assert_same(glm_fit(f"{left} ~ A | W", data), expected)
    refusal(lambda: tp.tmle("`how well` ~ A | W", data.astype({"how well": "category"})), "either")


def test_rules_over_time_need_the_untreated_level():
    data = visits().query("on")

    def mean(data, yes, no, start=False):
        rule = f"ifelse(L > 0 | lag(A) == {yes!r}, {yes!r}, {no!r})"
        return over_time(
            data, regimes={"r": tp.start_when("L > 0") if start else rule}
        ).params.iloc[0]

    assert mean(named(data, "A", "No drug", "Drug"), "Drug", "No drug") == pytest.approx(
        mean(data, 1, 0)
    )
    for start in (False, True):
        refusal(
            lambda s=start: mean(named(data, "A", "b", "a"), "a", "b", s),
            "means no treatment|not clear which",
        )


def test_the_nearest_level_needs_an_order(data):
    data["dose"] = np.array(["low", "medium", "high"])[data["K"] % 3]
    regimes = {"r": tp.realistic("high", 0.2)}
    refusal(lambda: tp.tmle("Y ~ dose | W", data, regimes=regimes), "have no order")


def test_periods_come_from_numbers_dates_or_ordered_categories():
    data = visits().query("on")
    expected, words = over_time(data), np.array(["week 2", "week 6", "week 12"])
    noisy = np.where(data["id"] % 2, (data["k"] + 1) * 0.1, np.float32((data["k"] + 1) / 10))
    for k in (
        pd.Timestamp("2020-01-31") + pd.to_timedelta(data["k"] * 30, "D"),
        pd.Categorical(words[data["k"]], words, ordered=True),
        pd.Categorical(data["k"], [2, 0, 1]),
        noisy,
    ):
        assert_same(over_time(data.assign(k=k)), expected)
    refusal(lambda: over_time(data.assign(k=pd.Categorical(words[data["k"]]))), "ordered=True")


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_survival_times_that_differ_by_rounding_are_equal(data, dtype):
    def risks(time, at):
        model = tp.survival("Surv(t, B) ~ A | W", data.assign(t=time), times=at)
        return model.fit("glm").summary_frame().iloc[:20, :5]

    tenths = np.where(data.index % 2, (data["K"] * 0.1).astype(dtype), data["K"] / 10)
    np.testing.assert_allclose(risks(tenths, [0.3, 0.7]), risks(data["K"], [3, 7]), rtol=1e-6)


@pytest.mark.parametrize(
    ("outcome", "term", "leak"),
    [
        ("obese", "x", lambda d: d["Y"]),
        ("obese", "x", lambda d: d["Y"].round(1)),
        ("obese", "ns(x, 3)", lambda d: d["Y"]),
        ("normal", "x", lambda d: d["Y"]),
        ("Y", "x", lambda d: d["obese"]),
        ("K", "x", lambda d: d["K"].rank(method="first")),
        ("Y", "x", lambda d: d["A"].rank(method="first")),
    ],
)
def test_a_covariate_that_orders_the_outcome_or_the_arms_is_refused(data, outcome, term, leak):
    data = data.assign(obese=data["Y"] > 3, normal=data["Y"].between(1, 3))
    data["x"] = leak(data)
    refusal(lambda: tp.tmle(f"{outcome} ~ A | W + {term}", data), "determined exactly by 'x'")


def test_the_row_number_of_a_sorted_file_can_be_taken_out_as_the_message_says(data):
    clean = data[["B", "A", "W"]].sort_values("B", ignore_index=True)
    saved = pd.read_csv(io.StringIO(clean.to_csv()))
    message = refusal(lambda: tp.tmle("B ~ A | .", saved), "Unnamed: 0")
    remedy = re.search(r"as in '(.*)'", message)[1]
    assert_same(glm_fit(f"B ~ A | {remedy}", saved), glm_fit("B ~ A | .", clean))


def test_strong_and_rare_covariates_are_no_leaks(data):
    rng = np.random.default_rng(0)
    data["marker"] = data["B"] * 3 + rng.normal(size=len(data))
    data["carrier"] = (data["B"] == 1) & (data["K"] == 1)
    assert np.isfinite(glm_fit("B ~ A | marker + carrier", data).params["ate"])


@pytest.mark.parametrize("copy", ["t / 30.4", "(t / 365).round(1)", "50 + W + t / 365"])
def test_the_follow_up_time_in_other_units_is_refused(data, copy):
    data["t"] = np.random.default_rng(0).exponential(700, len(data)).round()
    data["x"] = eval(copy, {}, dict(data))
    refusal(lambda: tp.survival("Surv(t, B) ~ A | W + x", data), "time 't' is determined")
    refusal(lambda: tp.super_learner("Surv(t, B) ~ W + x", data), "time 't' is determined")


@pytest.mark.parametrize(
    "rule",
    ["!L2", "not L2", "1 - L2", "W > 0 | A2", "!B", {0: "L2", 1: "L2"}],
    ids=str,
)
def test_a_rule_cannot_read_later_columns(data, rule):
    data = data.assign(L2=data["K"] > 4, A2=data["K"] % 2)
    regimes = {"r": [rule, 1]}
    refusal(
        lambda: tp.longitudinal("B ~ A + A2 | W | L2", data, regimes=regimes), "known in period 1"
    )


def test_a_function_cannot_read_later_rows():
    data = visits().query("on")
    ahead = {"r": lambda d: d.groupby("id")["L"].transform("max") > 0}
    refusal(lambda: over_time(data, regimes=ahead), "reads other rows")
    over_time(data, regimes={"r": lambda d: d.groupby("id")["L"].cummax() > d["L"].median()})


@pytest.mark.parametrize(
    ("formula", "column", "code"),
    [
        ("B ~ A | W", "B", 9),
        ("B == 1 ~ A | W", "B", -9),
        ("Y ~ A | W", "W", -999),
        ("Y ~ A | ns(W, 3)", "W", 99.9),
        ("Y ~ A | W", "Y", 9999),
        ("Y ~ A | W", "A", 9),
        ("Y ~ A | W + K", "K", 99),
    ],
)
def test_codes_for_missing_are_refused_with_a_remedy(data, formula, column, code):
    gaps = data.index % 40 == 0
    coded = data.assign(**{column: data[column].mask(gaps, code)})
    message = refusal(lambda: tp.tmle(formula, coded), f"holds {code} in 10 rows")
    clean = data.assign(**{column: data[column].mask(gaps)})
    assert_same(*(glm_fit(formula, d, missing="drop") for d in (pasted(message, coded), clean)))


@pytest.mark.parametrize("word", ["?", "Unknown", "don't know"])
def test_an_unknown_answer_is_not_a_no(data, word):
    data["B"] = np.where(data.index % 9, np.where(data["B"], "Yes", "No"), word)
    for left in ("B", "B == 'Yes'"):
        refusal(lambda left=left: tp.tmle(f"{left} ~ A | W", data), "missing value")


def test_real_values_that_look_like_codes_pass(data):
    rng, n = np.random.default_rng(0), len(data)
    real = {
        "age": np.r_[rng.integers(40, 85, n - 4), [99] * 4],
        "visits": np.r_[rng.poisson(1.2, n - 1).clip(max=5), 9],
        "count": rng.integers(0, 10, n),
        "dose": rng.choice([1, 3, 9], n),
        "change": rng.integers(-9, 9, n),
        "sign": rng.integers(-1, 2, n),
        "odd": rng.choice([0, 1, 99], n),
    }
    formula = "Y ~ A | age + visits + count + dose + change + sign + as.numeric(odd)"
    assert glm_fit(formula, data.assign(**real)).nobs == n


@pytest.mark.parametrize("scheme", ["permuted-block", "simple"])
def test_each_stratum_has_its_own_allocation(scheme):
    rng, site, results = np.random.default_rng(0), np.arange(180) % 2, []
    for _ in range(150):
        a = (rng.random(180) < (3 + site) / 6) * 1
        if scheme != "simple":
            a[::2], a[1::2] = (rng.permutation(np.arange(90) < k) for k in (45, 60))
        data = pd.DataFrame({"Y": 3 * site + rng.normal(size=180), "A": a, "site": site})
        res = glm_fit("Y ~ A | 1", data, design=tp.Randomized(strata="site", scheme=scheme))
        results.append([res.params["ate"], res.bse["ate"]])
    estimates, errors = np.transpose(results)
    assert abs(estimates.mean()) < 0.04
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.15)


@pytest.mark.parametrize("missing", ["raise", "indicator", "drop"])
@pytest.mark.parametrize("treatment_blank", [False, True])
def test_blank_rows_after_drop_out_are_censoring(missing, treatment_blank):
    data = visits()
    data["A"] = data["A"].where(data["on"] | (not treatment_blank))
    data["event"] = (data["y"] > 2).where(data["stay"]).astype(float)
    assert_same(over_time(data, missing=missing), over_time(data.query("on")))
    ended = data.groupby("id")["event"].transform(lambda e: e.shift().cummax().ffill()) == 1
    data.loc[ended, ["L", "event"]] = np.nan
    formula = "Event(event) ~ A | L"
    assert_same(
        over_time(data, formula, missing=missing), over_time(data.dropna(subset="L"), formula)
    )


def test_a_death_flag_on_every_row_is_refused_with_a_remedy():
    data = visits().query("on").assign(now=lambda d: ~d["stay"])
    data["died"] = data.groupby("id")["now"].transform("max") * 1
    message = refusal(lambda: over_time(data, "died ~ A | L"), "follow-up stops early")
    left = re.search(r"write (Event\(.*?\)), after", message)[1]
    assert_same(
        over_time(pasted(message, data), f"{left} ~ A | L"), over_time(data, "Event(now) ~ A | L")
    )


def test_a_flag_for_still_observed_is_named_with_a_remedy():
    data = visits().query("on")
    message = refusal(lambda: over_time(data, censored="stay"), "In 'stay', 1 must mean censored")
    assert_same(over_time(data, censored=re.search(r"Give '(.*)' in", message)[1]), over_time(data))


def test_a_marker_in_the_censoring_model_alone_stays_in_the_weights():
    rng, n = np.random.default_rng(0), 60_000
    w, a = rng.normal(size=n), rng.integers(0, 2, n)
    marker = 0.5 * w + a + rng.normal(size=n)
    seen = expit(0.3 + 0.8 * marker)
    y = np.where(rng.random(n) < seen, marker + rng.normal(size=n) / 2, np.nan)
    model = tp.tmle("Y ~ A | W", pd.DataFrame({"W": w, "A": a, "L": marker, "Y": y, "p": seen}))
    for censoring in (tp.known("p"), "~ A + W + L"):
        res = model.fit("glm", censoring_model=censoring)
        assert abs(res.params["ate"] - 1) < 2.5 * res.bse["ate"] < 0.04
    assert re.search(r"outcome was observed was modelled by [^.]*\bL\b", res.methods_text())
    refusal(lambda: model.fit("glm", censoring_model="~ L", fluctuation="covariate"), "'weighted'")
    refusal(lambda: model.fit("glm", treatment_model="~ L"), r"add '\+ L' to the question's")


@pytest.mark.parametrize(
    "ask",
    [
        lambda d, x: tp.tmle(f"Y ~ A | {x}", d, design=tp.Randomized(0.5)),
        lambda d, x: tp.tmle(f"B ~ A | {x[: len(x) // 2].rpartition('+')[0]}", d),
        lambda d, x: tp.msm(f"Y ~ A | {x}", d),
        lambda d, x: tp.longitudinal(f"B ~ A | {x}", d),
        lambda d, x: tp.survival(f"Surv(K, B) ~ A | {x}", d, times=4),
    ],
)
def test_a_glm_as_wide_as_the_data_is_refused(ask):
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(80, 90))).add_prefix("x")
    model = ask(confounded(80).join(noise), "+".join(noise))
    refusal(lambda: model.fit("glm"), "too many for a standard error")


def test_a_calendar_year_as_modifier_is_to_be_centred(data):
    data["year"] = 2010 + data["W"]
    model = tp.semiparametric("B ~ A + A:year | 1", data, link="log")
    term = re.search(r"I\(.*\)", refusal(lambda: model.fit("glm"), "Centre"))[0]
    one, other = (tp.semiparametric(f"B ~ A + A:{v} | 1", data, link="log") for v in (term, "W"))
    assert_same(one.fit("glm"), other.fit("glm"), rtol=1e-5)


def competing(n=3000):
    rng = np.random.default_rng(0)
    w = rng.normal(size=n)
    a = rng.binomial(1, expit(w / 2))
    times = rng.exponential([np.full(n, 12), 10 * np.exp(-w / 3), np.where(a, 3, 20)])
    return pd.DataFrame(
        {"A": a, "W": w, "t": np.ceil(times.min(axis=0)), "s": times.argmin(axis=0)}
    )


@pytest.mark.parametrize("scale", ["risk", "survival"])
@pytest.mark.parametrize(("covariates", "close"), [("1", 1e-3), ("W", 0.1)])
def test_event_free_survival_is_that_of_any_event(scale, covariates, close):
    # With W, g-computation differs, as two hazards' models are not one model of their sum.
    estimators = ["unadjusted", "iptw", "iptw_ht", "aiptw", "tmle"] + ["gcomp"] * (close < 0.1)

    def fit(status, **question):
        formula = f"Surv(t, {status}) ~ A | {covariates}"
        model = tp.survival(formula, competing(), times=[2, 5], **question)
        return model.fit("glm", estimators=estimators)

    res, other = fit("s", cause=1, scale=scale), fit("s", cause=2)
    either = fit("s > 0", scale="survival").summary_frame()
    assert not res.params.index.str.match("survival|rmst").any()
    for ours, theirs in {"event_free": "survival", "event_free_time": "rmst"}.items():
        for suffix in ("[0] at 5", "[1] at 5", "_difference at 5"):
            found, expected = res.summary_frame().loc[ours + suffix], either.loc[theirs + suffix]
            gaps = abs(found["estimate"] - expected["estimate"]) / expected["std_err"]
            assert gaps.max() < close
            np.testing.assert_allclose(found["std_err"], expected["std_err"], rtol=0.04)
    parts = res.params["time_lost[1] at 5"], other.params["time_lost[1] at 5"]
    assert sum(parts) + res.params["event_free_time[1] at 5"] == pytest.approx(5, abs=0.01)
    column = {"risk": "risk", "survival": "event_free"}[scale]
    assert res.curves().loc[("A = 1", 5), column] == pytest.approx(res.params[f"{column}[1] at 5"])


def test_the_remedies_for_an_unclear_status_work():
    data = (
        competing().query("s > 0").assign(why=lambda d: np.where(d["s"] == 1, "relapse", "death"))
    )

    def risk(left, **question):
        return tp.survival(f"{left} ~ A | W", data, times=3, **question).fit("glm")

    message = refusal(lambda: risk("Surv(t, why)", cause="relapse"), "means censored")
    alone, competes = re.search(r"write (Surv.*\)); .* write (Surv.*\)) with", message).groups()
    assert_same(risk(alone), risk("Surv(t, s == 1)"))
    assert_same(risk(competes, cause=1), risk("Surv(t, s)", cause=1))
    left = re.search(
        r"write (Surv.*\)) with", refusal(lambda: risk("Surv(t, s)", cause=2), "1 and 2")
    )
    assert_same(risk(left[1], cause=1), risk("Surv(t, 3 - s)", cause=1))


def test_the_remedies_for_a_continuous_treatment_work(data):
    data = data.assign(**{"daily dose": data["W"]})
    message = refusal(lambda: tp.tmle("Y ~ `daily dose` | K", data), "looks continuous")
    expected = glm_fit(f"Y ~ {re.search(r'as in (I.*?\))', message)[1]} | K", data).params["ate"]
    message = refusal(lambda: tp.longitudinal("Y ~ `daily dose` | K", data), "looks continuous")
    res = tp.longitudinal("Y ~ `daily dose` | K", pasted(message, data)).fit("glm")
    assert res.params.iloc[-1] == pytest.approx(expected, rel=0.02)


def test_the_remedies_for_text_and_marks_work(data):
    data["patient id"] = [f"p{i}" for i in data.index]
    message = refusal(lambda: tp.tmle("Y ~ A | .", data), "identifier")
    tp.tmle(f"Y ~ A | {re.search(r"write '(.*?)'", message)[1]}", data)
    message = refusal(lambda: tp.tmle("group ~ A | W", data), "3 levels")
    tp.tmle(f"{re.search(r'as in (.*)\.$', message)[1]} ~ A | W", data)
    data["a code"] = data["K"].astype(str) + ".5"
    message = refusal(lambda: tp.tmle("Y ~ A | `a code`", data), "numbers as text")
    tp.tmle(f"Y ~ A | {re.search(r'write (C.*?\))', message)[1]}", data)
    message = refusal(lambda: tp.longitudinal("Event(group) ~ A | W", data), "must be 0 or 1")
    tp.longitudinal(f"Event({re.search(r'such as (.*)\.$', message)[1]}) ~ A | W", data)


@pytest.mark.parametrize(("real", "code"), [(np.arange(-41, 50), -99), ([0, 1], 8)])
def test_a_code_close_to_the_real_values_is_found(real, code):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"Y": rng.choice(real, 600), "A": rng.integers(2, size=600)})
    data.loc[:30, "Y"] = code
    with pytest.raises(tp.TmlepyError, match="looks like a code"):
        tp.tmle("Y ~ A | 1", data)


def test_blocks_cannot_leave_a_stratum_lopsided():
    treated = np.concatenate([np.arange(80) < size for size in (53, 40, 53, 40)])
    noise = np.random.default_rng(0).normal(size=320)
    data = pd.DataFrame({"Y": noise, "A": treated * 1, "site": np.arange(320) // 80})
    with pytest.raises(tp.TmlepyError, match="differ between the strata"):
        tp.tmle("Y ~ A | 1", data, design=tp.Randomized(0.5, strata="site"))


def test_a_marker_that_splits_a_small_study_may_predict_it():
    golub = tp.datasets.load("golub")[["aml", "X95735_at"]]
    res = tp.super_learner("aml ~ X95735_at", golub).fit(["mean", "bayesglm"], folds=5)
    assert res.weights["bayesglm"] > 0.9
    larger = pd.concat([golub] * 3)
    refusal(lambda: tp.super_learner("aml ~ X95735_at", larger), "determined exactly")
