"""The methods section reads as English, and says what the fit did."""

import pickle
import re

import numpy as np
import pytest

import tmlepy as tp
from tmlepy.inputs.english import English
from tmlepy.results.prose import learner_words
from tmlepy.results.references import REFERENCES

CODE = re.compile(r"\w\(|~|==|[<>^*\[\]`]|\w=|\w:[a-z]|\bNone\b|\.\.|left out\.")
EFFECT = "death ~ qsmk | sex + ns(age, 3)"
COHORT = {"id": "id", "time": "visit", "censored": "lost"}
load = tp.datasets.load


def text(question, *learners, **options):
    with tp.errors.collecting():
        return question.fit(*learners or ["glm"], **options).methods_text()


@pytest.fixture(scope="module")
def cohort():
    return tp.scenarios.when_to_start().sample(400)


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("ns(age, df = 3)", "age (natural cubic spline, 3 degrees of freedom)"),
        ("ns(age, knots = c(40, 60))", "age (natural cubic spline, knots at 40 and 60)"),
        ("C(sex):age", "the interaction of sex (categorical) with age"),
        ("I((age - 50)^2)", "(age minus 50) squared"),
        ("I(age - 50^2)", "age minus (50 squared)"),
        ("I(sex %in% 1:2)", "an indicator that sex was one of the whole numbers from 1 to 2"),
        ("ifelse(sex == 1, age, 0)", "age if sex was equal to 1, and otherwise 0"),
        ("np.tanh(age / sex)", "a function of age and sex"),
        ("log(weight)", "log(weight)"),
    ],
)
def test_terms(code, words):
    assert English({"age", "sex", "log(weight)"}).term(code) == words


def test_a_learner_has_only_the_settings_that_were_changed():
    assert "(" not in learner_words(tp.learners.Pairs(), English())
    assert learner_words(tp.learners.XGBoost(max_depth=2), English()).endswith("(max depth 2)")


def test_what_a_fit_did(nhefs):
    model = tp.tmle("wt82_71 ~ qsmk | sex + age + C(education)", nhefs)
    with tp.errors.collecting():
        res = model.fit(
            ["glm", "lasso"], treatment_model="~ age * sex", folds=3, seed=7, truncation=0.2
        )
    for words in (
        "the mean of wt82_71 had everyone received each level of qsmk",
        "The covariates were sex, age and education (categorical)",
        "missing in 63 observations",
        "library of a generalized linear model and the lasso",
        "logistic regression on age, sex and the interaction of age with sex",
        "cross-fitted in 3 folds (seed 7)",
        f"bounded below at 0.2, which affected {res._truncated.sum()} of the 1,629",
        f"tmlepy {tp.__version__}",
    ):
        assert words in res.methods_text()
    assert pickle.loads(pickle.dumps(res)).methods_text() == res.methods_text()
    assert "fluctuation" not in res["iptw"].methods_text()
    assert "No confidence intervals" in res["gcomp"].methods_text()


def test_the_fluctuation_and_the_bootstrap_are_named(nhefs):
    model = tp.tmle(EFFECT, nhefs)
    assert "a linear fluctuation" in text(model, fluctuation="linear")
    assert "as regression weights" in text(model, fluctuation="weighted")
    res = model.fit("glm")
    assert re.search("a logistic fluctuation.* in the clever covariate", res.methods_text())
    resampled = res.bootstrap(20, refit="targeting").methods_text()
    assert "from 20 bootstrap samples" in resampled and "held fixed" in resampled
    assert "influence curve" not in resampled


def test_the_default_bound_is_given_by_its_value(nhefs, cohort):
    def usual(n):
        return 5 / (np.sqrt(n) * np.log(n))

    lung = tp.survival("Surv(time, status) ~ sex | age", load("lung"), times=365)
    assert f"bounded below at {usual(228):.3g}," in text(lung)
    shift = tp.tmle("death ~ wt71 | age", nhefs, regimes={"less": "0.95 * wt71"})
    assert f"capped at {1 / usual(1629):.3g}," in text(shift)
    over_time = tp.longitudinal("Event(aids) ~ art | cd4", cohort, **COHORT)
    assert "bounded below at 0.15," in text(over_time, truncation=0.15)
    assert "bounded" not in text(tp.tmle(EFFECT, nhefs, population="overlap"))


QUESTIONS = {
    "“old” gave treatment if and only if age was above 60": lambda d, _: tp.tmle(
        EFFECT, d, regimes={"never": 0, "old": "age > 60"}, by="wt71 > 70"
    ),
    "imputed 2 times": lambda d, _: tp.tmle(EFFECT + " + income", d, missing=tp.Impute(sets=2)),
    "marginal structural model": lambda d, _: tp.msm("death ~ qsmk * sex | log(age)", d),
    "natural indirect effect": lambda d, _: tp.mediation(
        EFFECT, d, mediator="wt82_71 > 0", missing="drop"
    ),
    "instrumental variable": lambda d, _: tp.iv(
        EFFECT, d, instrument="price82 >= 1.5", missing="drop"
    ),
    "partially linear": lambda d, _: tp.semiparametric("death ~ log(wt71) | C(sex)", d),
    "bandwidth": lambda d, _: tp.dose_response("death ~ wt71 | I(age^2)", d),
    "best linear projection": lambda d, _: tp.cate(EFFECT, d),
    "folds before it": lambda d, _: tp.optimal_rule(EFFECT, d, better="lower"),
    "Benjamini Y, Hochberg Y": lambda d, _: tp.importance("death ~ qsmk + wt71 | C(sex)", d),
    "We predicted death": lambda d, _: tp.super_learner("death ~ ns(age, 3)", d),
    "We predicted the hazard": lambda *_: tp.super_learner(
        "Surv(time, status == 2) ~ log(age)", load("lung"), times=365
    ),
    "competing event": lambda *_: tp.survival(
        "Surv(time, event) ~ rx | C(extent)", load("colon"), times=1825, cause=1
    ),
    "status being equal to 2": lambda *_: tp.survival(
        "Surv(time, status == 2) ~ sex | age", load("lung"), times=365
    ),
    "started treatment once cd4 was below 350": lambda _, d: tp.longitudinal(
        "Event(aids) ~ art | sqrt(cd4)",
        d,
        regimes={"never": 0, "early": tp.start_when("cd4 < 350")},
        **COHORT,
    ),
}


@pytest.mark.parametrize("words", QUESTIONS)
def test_every_question_is_in_english(words, nhefs, cohort):
    written = text(QUESTIONS[words](nhefs, cohort))
    body, _, listed = written.partition("\n\nReferences\n\n")
    assert words in written and not CODE.search(body)
    assert not re.search("hold all its|past holds|says nothing|value of them[.;]", body)
    cited = re.findall(r"(?:\(after |\(|; )([^();]+, \d{4})(?=[);])", body)
    assert {REFERENCES[one] for one in cited} == {*filter(None, listed.split("\n\n"))}


def test_other_estimators(nhefs, cohort):
    model = tp.tmle("wt82_71 ~ qsmk | sex + age + wt71", nhefs.dropna(subset="wt82_71"))
    res = model.fit("glm", estimators="ctmle", outcome_model="~ qsmk")
    chosen = res.path["term"][1 : res.path["chosen"].argmax() + 1]
    assert f"It selected {tp.errors.joined(chosen)}." in res.methods_text()
    over_time = tp.longitudinal("Event(aids) ~ art | cd4", cohort, times=[2], **COHORT)
    assert "Each factor was updated" in text(over_time, estimators="tmle_likelihood")
    trial = tp.AdaptiveTrial("re78 ~ treat | log(age)", p_treated="p")
    written = trial.fit(load("nsw").assign(p=185 / 445)).methods_text()
    assert "terms for treat and the logarithm of age" in written


@pytest.mark.parametrize("options", [{"missing": "drop"}, {"design": tp.TwoPhase()}])
def test_gaps_are_not_denied(options):
    cohort = load("nwtco")
    assert "No values were missing" in text(tp.tmle("rel ~ histol | age", cohort))
    cohort["age"] = cohort["age"].where(cohort["in_subcohort"] | (cohort["rel"] == 1))
    assert "No values were missing" not in text(tp.tmle("rel ~ histol | age", cohort, **options))


def test_a_trial_over_time_with_a_competing_event():
    visits = {"id": "id", "time": "day", "visits": [0, 365, 730, 1095], "times": 730}
    formula, trial = "Surv(futime, status == 2) ~ trt | age", tp.Randomized(0.5)
    model = tp.longitudinal(
        formula, load("pbcseq"), competing="status == 1", design=trial, **visits
    )
    res = model.fit("glm")
    assert "Competing event: status" in repr(model) and "Competing" in str(res.summary())
    for words in (
        "its cumulative incidence",
        "the competing event (status being equal to 1)",
        "every confounder of censoring,",
        "treatment was taken as known in period 365.",
        "over 2 periods",
        "had 3 periods, and these counts include those after time 730",
    ):
        assert words in res.methods_text()
    plain = text(tp.longitudinal(formula, load("pbcseq"), **visits))
    assert "competing" not in plain and "confounder of the treatment" in plain


def test_counts_of_visits_are_sentences():
    visits = {"id": "id", "time": "day", "visits": [0, 182, 365, 730]}
    written = text(tp.longitudinal("log(bili) ~ trt | age", load("pbcseq"), **visits))
    assert "We excluded 893 records that lay outside every window." in written
    assert re.search(r"We censored \d+ people at the first visit", written)


def test_the_models_behind_the_weights_for_a_dose(nhefs):
    data = nhefs.assign(cigs=(nhefs["smokeintensity"] - 5).clip(0))
    formula = "wt82_71 ~ cigs | sex + age"
    policy = tp.tmle(formula, data, regimes={"fewer": "pmax(cigs - 5, 0)"})
    default, written = text(policy), text(policy, treatment_model="~ .")
    for words in ("separate classifier", "square", "products with the covariates", "heaping"):
        assert words in default and words not in written
    curve = tp.dose_response(formula, data)
    with tp.errors.collecting():
        res = curve.fit("glm")
    normal = text(curve, treatment_model="~ .")
    for words in ("dose's spread", "a dose of 0 had", "modelled on a shifted logarithmic scale"):
        assert words in res.methods_text() and words not in normal
    assert f"bandwidth of {res.bandwidth:.3g} at the median" in res.methods_text()


def test_matched_weights_come_from_the_stratum_risks():
    data = load("nwtco").assign(risk=lambda d: np.where(d["age"] > 40, 0.2, 0.1))
    design = tp.CaseControl(0.12, stratum_risk="risk")
    written = text(tp.tmle("rel ~ histol | age", data, design=design))
    implied = 1 / np.mean(1 / data["risk"][data["rel"] == 1])
    assert f"implied a prevalence of {implied:.3g}" in written and "of 0.12 " not in written


def test_competing_causes():
    colon, formula = load("colon"), "Surv(time, event) ~ rx | age"
    res = tp.survival(formula, colon, times=1825, cause="all").fit("glm")
    assert "each of the competing events (event = 1 and event = 2) by" in res.methods_text()
    assert "subdistribution" in res.methods_text() and "subdistribution" in str(res.summary())
    alone = tp.survival("Surv(time, event > 0) ~ rx | age", colon, times=1825)
    assert "ratios of cumulative hazards" in text(alone)


def test_trimming_counts_those_who_are_left():
    with tp.errors.collecting():
        res = tp.tmle("fev ~ smoke | age + ht + sex", load("fev")).fit("glm").trim(0.1)
    assert "included 204 of the 654 observations" in res.methods_text()
    assert "none of the 204" in res.methods_text()


@pytest.mark.parametrize("outcome", ["wt82_71", "death"])
def test_missing_outcomes_are_among_the_assumptions(outcome, nhefs):
    trial = tp.tmle(f"{outcome} ~ qsmk | age", nhefs, design=tp.Randomized(0.26))
    question = text(trial).partition("\n\n")[0]
    assert ("and that outcomes are missing at random" in question) == (outcome == "wt82_71")


@pytest.mark.parametrize(
    ("question", "formula"),
    [(tp.super_learner, "death ~ age"), (tp.importance, "death ~ qsmk | age")],
)
def test_methods_are_written_on_demand(question, formula, nhefs, monkeypatch):
    data = nhefs[["death", "qsmk", "age"]].assign(name="Private")
    with monkeypatch.context() as patched:
        patched.delattr(English, "terms")
        res = question(formula, data).fit("glm")
    saved = pickle.dumps(res)
    assert b"Private" not in saved and "1,629 observations" in pickle.loads(saved).methods_text()
