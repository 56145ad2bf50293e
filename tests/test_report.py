"""Balance, Table 1, the flow of participants and the report."""

import pickle
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from conftest import confounded, glm_fit

import tmlepy as tp

SWITCH = "Event(death) ~ switched | log(cd4 + 500) + viral_load"


def switching(n=600):
    return tp.scenarios.when_to_switch(3).sample(n)


def wide(n=400):
    data, rng = confounded(n), np.random.default_rng(1)
    later = data["W"] + data["A"] + rng.normal(size=n)
    return data.assign(L=later, A2=(later + 2 * rng.normal(size=n) > 0.5) * 1)


def test_balance_has_the_users_own_variables_and_each_arms_means():
    data = confounded().rename(columns={"W": "blood pressure"})
    data["day"] = pd.Timestamp("2001-01-01") + pd.to_timedelta(data.index * 3, "D")
    data["sex"] = data.index % 2
    terms = "ns(`blood pressure`, 3) + log(K) + group + I(day.dt.year)"
    res = glm_fit(f"Y ~ A | {terms} + factor(sex, labels=c('m', 'f'))", data)
    balance = res.balance()
    levels = [f"group = {one}" for one in ("north", "south", "west")]
    assert [*balance.index] == ["blood pressure", "K", *levels, "day", "sex = m", "sex = f"]
    for arm, rows in data.groupby("A"):
        x = np.c_[rows["K"], rows["group"] == "north", rows["sex"]]
        weights = 1 / res.predictions.loc[rows.index, f"g_truncated[{arm}]"]
        own = balance.loc[["K", "group = north", "sex = f"]]
        np.testing.assert_allclose(own[f"mean_before[{arm}]"], x.mean(axis=0))
        np.testing.assert_allclose(own[f"mean_after[{arm}]"], np.average(x, 0, weights))
    assert {tick.get_text() for tick in res.plot("balance").get_yticklabels()} == {*balance.index}


def test_balance_leaves_out_values_that_were_filled_in():
    data = confounded()
    data.loc[:99, "K"] = np.nan
    balance = glm_fit("Y ~ A | W + K", data, missing="indicator").balance()["mean_before[1]"]
    treated = data.loc[data["A"] == 1, "K"]
    assert balance["K"] == pytest.approx(treated.mean())
    assert balance["K (missing)"] == pytest.approx(treated.isna().mean())


def test_balance_along_a_dose_and_against_another_population():
    data = confounded()
    row = tp.dose_response("B ~ Y | exp(W)", data).fit("glm").balance().loc["W"]
    assert row["before"] == pytest.approx(data["W"].corr(data["Y"]))
    other = data.query("group != 'north'")
    balance = glm_fit("Y ~ A | W + group", data, population=other).balance()
    np.testing.assert_allclose(
        balance.loc["A = 1 vs population", "mean_before[population]"],
        [other["W"].mean(), 0, *other["group"].value_counts(normalize=True).sort_index()],
    )


def test_balance_over_time_names_what_was_known():
    data = switching()
    res = tp.longitudinal(SWITCH, data, id="id", time="visit", censored="lost").fit("glm")
    before = data.groupby("id")["switched"].shift() == 0
    starters = data[before & (data["visit"] == 2) & (data["switched"] == 1)]
    assert res.balance().loc[(2, "cd4"), "mean_before[1]"] == pytest.approx(starters["cd4"].mean())
    data = wide()
    second = tp.longitudinal("Y ~ A + A2 | W | I(L^2)", data).fit("glm").balance().loc[2]
    expected = data.query("A2 == 1")[["W", "L", "A"]].mean()
    assert second["mean_before[1]"].to_dict() == pytest.approx(expected.to_dict())


def test_balance_over_time_has_the_history_that_the_treatment_model_sees():
    data = wide().assign(M=lambda d: d["K"], A3=lambda d: d["B"])
    third = tp.longitudinal("Y ~ A + A2 + A3 | W | L | M", data).fit("glm").balance().loc[3]
    expected = data.query("A3 == 1")[["W", "L", "M", "A", "A2"]].mean()
    assert third["mean_before[1]"].to_dict() == pytest.approx(expected.to_dict())
    long = confounded(900).assign(id=np.arange(900) // 3, t=np.arange(900) % 3)
    long["K"] = long["id"] % 7

    def last(history=None, **options):
        model = tp.longitudinal("Y ~ A | K + W", long, id="id", time="t", history=history)
        return model.fit("glm", **options).balance().loc[2, "mean_before[1]"]

    long["Y"] = long["Y"].where(long["t"] == 2)
    present, whole = ["K", "W", "lag(A)"], last()
    assert {*whole.index} == {*present, "lag(W)", "lag(W, 2)", "lag(A, 2)"}
    assert whole["lag(W, 2)"] == pytest.approx(long["W"].shift(2)[long.eval("t * A == 2")].mean())
    assert {*last(1).index} == {*last(pooled=True).index} == {*present, "lag(W)"}
    assert "lag(W, 2)" in last(0, treatment_model="~ W + lag(W, 2)")


@pytest.mark.filterwarnings("ignore::tmlepy.TmlepyWarning")
def test_few_followers_with_even_weights_are_flagged_once():
    data = confounded().assign(A=lambda d: (d.index < 36) * 1, A2=lambda d: d.index % 2)
    checks = tp.longitudinal("Y ~ A + A2 | 1 | 1", data).fit("glm").diagnostics().frame
    (advice,) = filter(None, checks.loc["Cumulative weights", "advice"])
    assert "carry" not in advice


def test_diagnostics_flag_imbalance_but_not_chance():
    def check(data, g="~ 1", **question):
        res = tp.tmle("Y ~ A | W + K + group", data, **question).fit("glm", treatment_model=g)
        assert "_balance" not in vars(res)
        return res.diagnostics().frame.loc["Balance"]

    data = confounded()
    assert "imbalance in 'W'" in check(data)["finding"] and check(data)["advice"]
    assert not check(data, "glm")["advice"]
    # In 40 people, chance excuses a modest imbalance but not a large one.
    few = data[:40].assign(A=np.arange(40) % 2, K=np.arange(40) // 2 % 3)
    few = few.assign(group=few["K"].astype(str).to_numpy()[::-1], W=np.arange(40) // 2 / 5.766)
    for shift, flagged in ((0.15, False), (0.4, False), (0.9, True)):
        small = check(few.assign(W=few["W"] + shift * few["A"]))
        assert f"is {shift:.2f} (W)" in small["finding"]
        assert bool(small["advice"]) == flagged != ("by chance" in small["finding"])
    modest = data.assign(A=data.index % 2, W=data.index // 2 / 57.7 + 0.4 * (data.index % 2))
    assert check(modest)["advice"] and not check(modest, None, design=tp.Randomized())["advice"]
    assert "check the allocation" in check(data, None, design=tp.Randomized())["advice"]
    # Ten sites differ far more by chance than 400 people do.
    sites = data.assign(site=data.index % 10, A=data.index % 2, W=data.index % 10 * 1.0)
    assert check(sites)["advice"] and not check(sites, cluster="site")["advice"]


def test_saved_results_hold_no_other_columns():
    res = glm_fit("Y ~ A | W + group", confounded().assign(name="Private"))
    saved = pickle.dumps(res)
    assert b"Private" not in saved
    pd.testing.assert_frame_equal(pickle.loads(saved).balance(), res.balance())


def holed():
    data = confounded().assign(w=np.arange(400) % 5, site=np.arange(400) % 40)
    data.loc[:19, "K"] = data.loc[15:29, "Y"] = np.nan
    return data


def adaptive():
    data = confounded().assign(A=np.random.default_rng(0).integers(0, 2, 400), p_treated=0.5)
    return tp.AdaptiveTrial("Y ~ A | W + group", p_treated="p_treated").fit(data)


def over_time(**options):
    return tp.longitudinal(SWITCH, switching(), id="id", time="visit", censored="lost", **options)


def lung():
    return tp.datasets.load("lung").assign(male=lambda d: 2 - d["sex"], dead=lambda d: d.status - 1)


POINT, SURV = "Y ~ A | W + K + group", "Surv(time, dead) ~ male | age"
TWICE = tp.Impute(sets=2)
QUESTIONS = {
    "arms": lambda: tp.tmle("B ~ group | W + A", confounded()),
    "mean": lambda: tp.tmle("Y ~ 1 | W", holed()),
    "crude": lambda: tp.tmle("Y ~ A | 1", confounded()),
    "treated": lambda: tp.tmle(POINT, holed(), population="treated", missing="indicator"),
    "overlap": lambda: tp.tmle(POINT, confounded(), population="overlap"),
    "elsewhere": lambda: tp.tmle(POINT, confounded(), population=confounded(300, 1)),
    "subgroups": lambda: tp.tmle(POINT, confounded(), by=["group", "cut(K, 3)"]),
    "regimes": lambda: tp.tmle(POINT, confounded(), regimes={"none": 0, "some": "W > 0"}),
    "odds": lambda: tp.tmle(POINT, confounded(), regimes={"more": tp.odds_times(2)}),
    "policy": lambda: tp.tmle("B ~ Y | W + group", confounded(), regimes={"less": "Y - 0.5"}),
    "trial": lambda: tp.tmle(POINT, confounded(), design=tp.Randomized()),
    "survey": lambda: tp.tmle(POINT, holed(), design=tp.Survey("w", psu="site"), missing="drop"),
    "case-control": lambda: tp.tmle("B ~ A | W", confounded(), design=tp.CaseControl(0.1)),
    "imputed": lambda: tp.tmle(POINT, holed(), missing=TWICE),
    "msm": lambda: tp.msm("Y ~ A * W | K", confounded()),
    "mediation": lambda: tp.mediation("Y ~ A | W", confounded(), mediator="B"),
    "iv": lambda: tp.iv("Y ~ B | W", confounded(), instrument="A"),
    "semiparametric": lambda: tp.semiparametric(POINT, confounded()),
    "importance": lambda: tp.importance(
        "Y ~ A + B + W | K", tp.Imputed([holed().fillna({"K": k}) for k in (3, 6)])
    ),
    "survival": lambda: tp.survival(SURV, lung(), times=[365]),
    "longitudinal": over_time,
    "wide": lambda: tp.longitudinal("Y ~ A + A2 | W | L", wide()),
    "dose": lambda: tp.dose_response("B ~ Y | W + group", confounded()),
    "cate": lambda: tp.cate(POINT, confounded()),
    "rule": lambda: tp.optimal_rule(POINT, confounded(), better="higher"),
    "prediction": lambda: tp.super_learner("B ~ W + group", confounded()),
    "forecast": lambda: tp.super_learner("Surv(time, dead) ~ age + male", lung(), times=[365]),
}
UNCHECKED = {"importance", "prediction", "forecast", "adaptive"}
CONFOUNDED = {"arms", "crude", "treated", "overlap", "subgroups", "regimes", "odds", "survey"}
CONFOUNDED |= {"case-control", "imputed", "survival"}


def fitted(kind):
    return adaptive() if kind == "adaptive" else QUESTIONS[kind]().fit("glm")


@pytest.mark.filterwarnings("ignore::tmlepy.TmlepyWarning")
@pytest.mark.parametrize("kind", [*QUESTIONS, "adaptive"])
def test_every_question_has_a_report_with_the_sections_that_suit_it(kind, monkeypatch):
    # Laying figures out is most of the cost, and another test does that.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *args, **options: None)
    res = fitted(kind)
    page = res.report().as_html()
    assert ("<h2>Checks" in page) == (kind not in UNCHECKED)
    assert ("<h2>Sensitivity" in page) == (kind in CONFOUNDED)
    assert ("<h2>Participants" in page) == (kind != "crude")
    assert "<h2>Estimates" in page and "<h2>Software" in page and ">nan" not in page
    assert "<h2>Question</h2>\n<p>" in page and "<h2>Methods" in page
    assert "We used tmlepy" in page.partition("<h2>Software")[2]
    assert page.count(f"tmlepy {tp.__version__}") == 1
    counts = res.flow().frame["Overall"]
    start = counts.get("People in those rows", counts["Rows given"])
    assert start - counts.filter(like="Left out").sum() == counts["Analysed"]


def test_flow_counts_who_was_left_out_and_why():
    data = holed()
    flow = glm_fit(POINT, data, weights="w", missing="drop").flow().frame
    kept = data.query("w > 0").dropna(subset="K")
    assert flow["Overall"].tolist() == [400, 80, 16, 304, 8, 296]
    assert [*flow.index[1:3]] == ["Left out, with weight zero", "Left out, with a gap in 'K'"]
    assert flow.loc["Outcome recorded"][1:].tolist() == kept.groupby("A")["Y"].count().tolist()
    trimmed = glm_fit(POINT, confounded()).trim(0.3)
    inside = trimmed.predictions["g[1]"].between(0.3, 0.7)
    assert trimmed.flow().frame.loc["Left out, by trimming", "Overall"] == (~inside).sum()
    assert trimmed.table_one().frame.loc["K", ("Overall", "mean")] == pytest.approx(
        confounded()["K"][inside].mean()
    )


def test_flow_tells_imputed_outcomes_and_arms_from_recorded_ones():
    data = confounded()
    other = data.assign(Y=data["Y"] + (data.index < 7), A=data["A"] ^ (data.index >= 397))
    flow = glm_fit(POINT, tp.Imputed([data, other])).flow().frame
    assert flow.loc[["Outcome imputed", "Outcome recorded"], "Overall"].tolist() == [7, 393]
    assert flow.loc["Analysed", "Arm not recorded"] == 3


def test_flow_counts_people_where_they_have_several_rows():
    data = switching()
    data.loc[data["id"] < 10, "cd4"] = np.nan
    res = tp.longitudinal(SWITCH, data, id="id", time="visit", censored="lost", missing="drop")
    flow, kept = res.fit("glm").flow().frame["Overall"], data.query("id >= 10")
    people = kept["id"].nunique()
    assert flow[:4].tolist() == [len(data), 600, 600 - people, people]
    assert flow["Had the event"] == kept["death"].sum() and flow["Censored"] == kept["lost"].sum()
    heart = tp.datasets.load("heart")
    res = tp.survival("Surv(start, stop, event) ~ surgery | age", heart, id="id", times=[100])
    assert res.fit("glm").flow().frame["Overall"].tolist() == [172, 103, 103, 75, 28]


@pytest.mark.parametrize("shape", ["long", "wide"])
def test_flow_over_time_counts_competing_events(shape):
    data = wide().assign(fate=np.arange(400) % 7)
    for name, code in {"y1": 0, "d1": 1, "y2": 2, "d2": 3}.items():
        data[name] = (data["fate"] == code) * 1
    model = tp.longitudinal("Event(y1, y2) ~ A + A2 | W | L", data, competing=["d1", "d2"], times=1)
    if shape == "long":
        second = data.query("fate > 1").assign(t=2, y1=data["y2"], d1=data["d2"], A=data["A2"])
        long = pd.concat([data.assign(t=1), second]).reset_index()
        model = tp.longitudinal("Event(y1) ~ A | W", long, id="index", time="t", competing="d1")
    flow = model.fit("glm").flow()
    assert flow.frame["Overall"][-3:].to_dict() == {
        "Had the event": 115,
        "Had a competing event": 114,
        "Followed to the end": 171,
    }
    assert "all of follow-up" in flow.notes[-1]


def test_flow_names_each_cause_that_is_an_outcome():
    data = lung().assign(end=lambda d: d["dead"] * (1 + d.index % 3))
    res = tp.survival("Surv(time, end) ~ male | age", data, times=365, cause=[2, 1]).fit("glm")
    flow, counts = res.flow(), data["end"].value_counts()
    ends = {"end = 2": 2, "end = 1": 1, "a competing event": 3, "censoring": 0}
    assert flow.frame["Overall"][2:].to_dict() == {
        f"Follow-up ended by {name}": counts[code] for name, code in ends.items()
    }
    assert "all of follow-up" in flow.notes[-1] and not glm_fit(POINT, confounded()).flow().notes


@pytest.mark.parametrize("missing", ["indicator", TWICE])
def test_table_one_describes_what_was_recorded(missing):
    data = holed().set_axis([0] * 400)
    table = glm_fit(POINT, data, missing=missing).table_one()
    treated = data.query("A == 1")
    k, west = treated["K"], treated["group"] == "west"
    assert [*table.frame.index[:3]] == ["W", "K", "group = north"] and len(table.frame) == 5
    own = table.frame["A = 1"]
    np.testing.assert_allclose(own.loc["K"], [k.mean(), k.std(), np.nan, k.isna().sum()])
    assert table.rows[-1][3] == f"{west.sum()} ({100 * west.mean():.1f})"
    assert table.rows[3][:2] == ["  missing, n", "20"]
    by_arm = data.groupby("A")["K"]
    gap = by_arm.mean().diff()[1] / by_arm.var(ddof=0).mean() ** 0.5
    assert table.frame.loc["K", ("difference", "1 vs 0")] == pytest.approx(gap)


def test_table_one_uses_a_surveys_weights():
    data = holed().query("w > 0")
    table = glm_fit("B ~ A | W + group", data, design=tp.Survey("w", psu="site")).table_one()
    variance = np.cov(data["W"], aweights=data["w"], ddof=0) * len(data) / (len(data) - 1)
    own, west = table.frame["Overall"], data["group"] == "west"
    np.testing.assert_allclose(
        own.loc["W"][:2], [np.average(data["W"], weights=data["w"]), variance**0.5]
    )
    share = np.average(west, weights=data["w"])
    assert table.rows[-1][1] == f"{west.sum()} ({100 * share:.1f})"


def test_a_saved_report_stands_alone_and_keeps_text_as_text(tmp_path):
    name = "<script>β & $x$"
    data = confounded().rename(columns={"A": "<u>", "W": name}).replace({"west": "<img src=x>"})
    report = glm_fit(f"Y ~ `<u>` | `{name}` + group", data).report(f"</title>{name}")
    report.save(file := tmp_path / "report.html")
    page = file.read_text(encoding="utf-8")
    assert page == report.as_html() and "&lt;script&gt;β &amp; $x$" in page
    assert not re.search("<script|<u>|<img src=x|http|<link", re.sub('base64,[^"]*', "", page))
    assert page.count("</title>") == 1 and page.count('src="data:image/png;base64,iVBOR') == 4
    assert not plt.get_fignums()
    assert report._repr_html_().count("<") == 2
    with pytest.raises(tp.TmlepyError, match="print that page"):
        report.save(tmp_path / "report.pdf")
