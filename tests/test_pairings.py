"""Every question with every shared option: each pairing is right, or refused by name."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import tmlepy as tp

pytestmark = pytest.mark.filterwarnings("ignore::tmlepy.TmlepyWarning")


def cohort(n=800, seed=0):
    rng = np.random.default_rng(seed)
    w, z = rng.uniform(-1, 1, n), rng.integers(0, 2, n)
    a = rng.binomial(1, expit(0.5 * w + 2 * z - 1))
    m = rng.binomial(1, expit(a + 0.5 * w - 0.5))
    y = rng.binomial(1, expit(a + w + 0.5 * m - 1))
    columns = {"Y": y, "A": a, "W": w, "Z": z, "M": m, "T": rng.integers(1, 4, n)}
    extra = {"X": rng.normal(size=n), "A2": rng.integers(0, 2, n), "times": rng.integers(1, 4, n)}
    dose = a + 0.5 * w + rng.normal(size=n)
    entry = {"start": rng.integers(0, 2, n), "cause": y * rng.integers(1, 3, n)}
    numbers = {"person": np.arange(n), "fold": np.arange(n) % 5}
    return pd.DataFrame({**columns, **extra, **entry, **numbers, "D": dose})


ELSEWHERE = pd.DataFrame({"W": np.linspace(-0.5, 1, 4000)})
MORE = {"more": "D + 0.5"}


QUESTIONS = {
    "tmle": lambda d, **k: tp.tmle("Y ~ A | W", d, **k),
    "treated": lambda d, **k: tp.tmle("Y ~ A | W", d, population="treated", **k),
    "by": lambda d, **k: tp.tmle("Y ~ A | W + Z", d, by="Z", **k),
    "regimes": lambda d, **k: tp.tmle("Y ~ A | W", d, regimes={"no": 0, "some": "W > 0"}, **k),
    "msm": lambda d, **k: tp.msm("Y ~ A * W | X", d, **k),
    "mediation": lambda d, **k: tp.mediation("Y ~ A | W", d, mediator="M", **k),
    "iv": lambda d, **k: tp.iv("Y ~ A | W", d, instrument="Z", **k),
    "semiparametric": lambda d, **k: tp.semiparametric("Y ~ A | W", d, **k),
    "importance": lambda d, **k: tp.importance("Y ~ A + X | W", d, **k),
    "survival": lambda d, **k: tp.survival("Surv(T, Y) ~ A | W", d, times=[2], **k),
    "longitudinal": lambda d, **k: tp.longitudinal(
        "Y ~ A + A2 | W | M", d, regimes={"never": 0, "always": 1}, **k
    ),
    "overlap": lambda d, **k: tp.tmle("Y ~ A | W", d, population="overlap", **k),
    "elsewhere": lambda d, **k: tp.tmle("Y ~ A | W", d, population=ELSEWHERE, **k),
    "odds": lambda d, **k: tp.tmle("Y ~ A | W", d, regimes={"up": tp.odds_times(4)}, **k),
    "policy": lambda d, **k: tp.tmle("Y ~ D | W", d, regimes=MORE, **k),
    "curve": lambda d, **k: tp.dose_response("Y ~ D | W", d, at=[0, 1], bandwidth=1, **k),
    "dose_msm": lambda d, **k: tp.msm("Y ~ D | W", d, **k),
    "cate": lambda d, **k: tp.cate("Y ~ A | W", d, **k),
    "rule": lambda d, **k: tp.optimal_rule("Y ~ A | W", d, better="higher", budget=0.5, **k),
    "competing": lambda d, **k: tp.survival("Surv(T, cause) ~ A | W", d, times=2, cause=1, **k),
    "delayed": lambda d, **k: tp.survival("Surv(start, T + 1, Y) ~ A | W", d, times=3, **k),
    "survival_policy": lambda d, **k: tp.survival(
        "Surv(T, Y) ~ D | W", d, times=2, regimes=MORE, **k
    ),
    "survival_cate": lambda d, **k: tp.cate("Surv(T, Y) ~ A | W", d, times=2, **k),
    "policy_over_time": lambda d, **k: tp.longitudinal(
        "Y ~ X + D | W | M", d, regimes={"more": lambda dose: dose + 0.3}, **k
    ),
    "rules_over_time": lambda d, **k: tp.optimal_rule(
        "Y ~ A + A2 | W | M", d, better="higher", **k
    ),
    "prediction": lambda d, **k: tp.super_learner("Y ~ A + W", d, **k),
}
DOSES = ["policy", "curve", "dose_msm", "survival_policy", "policy_over_time"]
TIMES = ["survival", "competing", "delayed", "survival_policy", "survival_cate"]
PREDICTING = ["cate", "survival_cate", "rule", "rules_over_time", "prediction"]
# These estimate something that depends on the folds, so each person keeps one.
BY_FOLD = ["rule", "rules_over_time", "prediction"]
# How far copies of rows may move an estimate, in standard errors. A dose's density has a spread
# that depends on the row count, and so do the odds of another population. A learned rule has folds
# of its own within each fold.
SLACK = {"curve": 0.05, "dose_msm": 0.05, "elsewhere": 0.05, "rules_over_time": 0.15}
# The pairings that are refused, and what the message says.
REFUSED = {
    ("importance", "bootstrap"): "no bootstrap",
    ("importance", "randomized"): "tp.Randomized describes one treatment",
    ("importance", "impute"): "does not impute",
    ("prediction", "bootstrap"): "no bootstrap",
    ("prediction", "randomized"): "tp.Randomized describes a treatment",
    ("prediction", "repeats"): "Unknown option 'repeats'",
    **{(question, "randomized"): "tp.Randomized describes arms" for question in DOSES},
    **{(question, "missing_outcomes"): "missing in '(Y|cause)'" for question in TIMES},
    **{(question, "impute"): "does not impute" for question in PREDICTING},
    **{(question, "imputed"): "takes no imputed sets" for question in PREDICTING},
}


def figures(res):
    if hasattr(res, "cv_risk"):
        return tuple(res.summary_frame()[["cv_risk", "std_err"]].to_numpy().T)
    return np.asarray(res.params, dtype=float), np.asarray(res.bse, dtype=float)


def fitted(question, data, **options):
    folds = {"folds": "fold"} if question in BY_FOLD else {}
    return figures(QUESTIONS[question](data, **options).fit("glm", **folds))


def weights(question, data):
    """A weight of 3 counts as three rows."""
    copies = data.loc[data.index.repeat(data["times"])]
    expected, error = fitted(question, copies)
    estimate, _ = fitted(question, data, weights="times")
    assert (abs(estimate - expected) < SLACK.get(question, 0.01) * error).all()


def cluster(question, data):
    """Copies of a person add no information."""
    expected, error = fitted(question, data)
    estimate, clustered = fitted(question, pd.concat([data] * 3), cluster="person")
    assert (abs(estimate - expected) < SLACK.get(question, 0.01) * error).all()
    np.testing.assert_allclose(clustered, error, rtol=0.06)


def missing_outcomes(question, data):
    """Outcomes that are missing by covariate and arm cost precision, but bring no bias."""
    data = cohort(12_000)
    seen = np.random.default_rng(1).random(len(data)) < expit(0.5 + 1.5 * data["W"] * data["A"])
    expected, error = fitted(question, data)
    estimate, wider = fitted(
        question, data.assign(Y=data["Y"].where(seen), cause=data["cause"].where(seen))
    )
    assert (wider > 0.99 * error).all()
    assert (wider > 1.05 * error).any()
    assert (abs(estimate - expected) < 2.5 * wider).all()


def repeats(question, data):
    model = QUESTIONS[question](data)
    once, thrice = (figures(model.fit(["glm", "mean"], folds=3, repeats=r)) for r in (1, 3))
    # The first split may be the median one, but the splits' spread always counts.
    assert (once[1] != thrice[1]).any()
    assert np.max(abs(once[0] - thrice[0]) / once[1]) < 1


def bootstrap(question, data):
    res = QUESTIONS[question](data).fit("glm")
    ratio = figures(res.bootstrap(100))[1] / figures(res)[1]
    assert (ratio != 1).any()
    np.testing.assert_allclose(ratio, 1, atol=0.3)


def randomized(question, data):
    """The known chance of treatment takes the fitted one's place, which changes little."""
    data = data.assign(A=data["A2"].to_numpy()[::-1])
    expected, error = fitted(question, data)
    estimate, _ = fitted(question, data, design=tp.Randomized(0.5))
    assert 0 < np.max(abs(estimate - expected) / error) < 1


def case_control(question, data):
    """The cases and a third of the controls give the cohort's answer."""
    data = cohort(12_000)
    study = data[(data["Y"] == 1) | (data["times"] == 1)]
    estimate, error = fitted(question, study, design=tp.CaseControl(data["Y"].mean(), case="Y"))
    assert (abs(estimate - fitted(question, data)[0]) < 2.5 * error).all()


def two_phase(question, data):
    data = cohort(12_000)
    measured = (data["Y"] == 1) | (data["times"] == 1)
    study = data.assign(W=data["W"].where(measured), measured=measured)
    estimate, error = fitted(question, study, design=tp.TwoPhase("measured", strata="Y"))
    assert (abs(estimate - fitted(question, data)[0]) < 2.5 * error).all()


def survey(question, data):
    """PSUs without strata are clusters, and copies of a person in one add no information."""
    expected, error = fitted(question, data, weights="times")
    copies = pd.concat([data] * 2).assign(stratum=lambda d: d["person"] % 4)
    design = tp.Survey("times", strata="stratum", psu="person")
    estimate, surveyed = fitted(question, copies, design=design)
    assert (abs(estimate - expected) < SLACK.get(question, 0.02) * error).all()
    np.testing.assert_allclose(surveyed, error, rtol=0.06)


def imputed(question, data):
    """The pooled estimate is the sets' mean, and its variance holds their spread."""
    sets = [data, data.assign(W=data["W"].where(data["times"] < 3, 0))]
    (one, error), (other, wider) = (fitted(question, frame) for frame in sets)
    estimate, pooled = fitted(question, tp.Imputed(sets))
    assert (abs(estimate - (one + other) / 2) < 0.05 * error).all()
    np.testing.assert_allclose(
        pooled**2, (error**2 + wider**2) / 2 + 0.75 * (one - other) ** 2, rtol=0.05
    )


def impute(question, data):
    data = cohort(6000)
    expected, _ = fitted(question, data)
    gaps = np.random.default_rng(1).random(len(data)) < expit(-2 + 1.5 * data["Y"] * data["A"])
    estimate, wider = fitted(question, data.assign(W=data["W"].mask(gaps)), missing=tp.Impute(4))
    assert 0 < np.max(abs(estimate - expected) / wider) < 1.5


OPTIONS = [
    survey,
    imputed,
    impute,
    weights,
    cluster,
    missing_outcomes,
    repeats,
    bootstrap,
    randomized,
    case_control,
    two_phase,
]


@pytest.mark.parametrize("option", OPTIONS)
@pytest.mark.parametrize("question", QUESTIONS)
def test_pairing(question, option):
    if (question, option.__name__) in REFUSED:
        with pytest.raises(tp.TmlepyError, match=REFUSED[question, option.__name__]):
            option(question, cohort())
    else:
        option(question, cohort())
