"""Ask every public question once, to find a library that a plain install lacks."""

import os
from pathlib import Path

import matplotlib

import tmlepy as tp

matplotlib.use("Agg")
nhefs, lung = tp.datasets.load("nhefs"), tp.datasets.load("lung")
cohort = tp.scenarios.when_to_start().sample(500)
effect = "death ~ qsmk | sex + age"
questions = [
    tp.tmle(effect, nhefs),
    tp.tmle("death ~ wt71 | age", nhefs, regimes={"less": "0.95 * wt71"}),
    tp.dose_response("death ~ wt71 | age", nhefs),
    tp.cate(effect, nhefs),
    tp.optimal_rule(effect, nhefs, better="lower", depth=1),
    tp.msm("death ~ qsmk * sex | age", nhefs),
    tp.mediation(effect, nhefs, mediator="wt82_71", missing="drop"),
    tp.iv(effect, nhefs, instrument="price82 >= 1.5", missing="drop"),
    tp.semiparametric(effect, nhefs),
    tp.importance("death ~ qsmk + wt71 | sex + age", nhefs),
    tp.survival("Surv(time, status) ~ sex | age", lung, times=365),
    tp.longitudinal("Event(aids) ~ art | cd4", cohort, id="id", time="visit", censored="lost"),
    tp.super_learner("death ~ sex + age", nhefs),
    tp.super_learner("Surv(time, status) ~ age", lung, times=365),
]
for question in questions:
    results = question.fit("glm")
    print(results.summary().title)
    results.plot()

results = questions[0].fit(
    ["glm", "lasso", "gam", "pairs", "hal", "kernel", "net", "xgboost", "forest"], folds=2
)
print(results.methods_text())
print(tp.SuperLearnerRegressor(["glm"]).fit(nhefs[["age"]], nhefs["wt71"]).learners_)
trial = tp.AdaptiveTrial("re78 ~ treat | age", p_treated="p", looks=[445])
print(trial.fit(tp.datasets.load("nsw").assign(p=185 / 445)).summary())
if Path(os.environ["TMLEPY_DATA"], "rhc_raw.csv").exists():
    print(tp.tmle("los ~ rhc | . - death", tp.datasets.load("rhc")).fit().summary())
