"""One question asked in three ways has one answer."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import tmlepy as tp
from tmlepy.core import steps

ESTIMATORS = ["gcomp", "iptw", "aiptw", "tmle"]
FIGURES = ["estimate", "std_err", "ci_lower", "ci_upper"]


def cohort(n, lost=0.0):
    rng = np.random.default_rng(5)
    site = rng.integers(10, size=n)
    w, v = rng.normal(size=(2, n))
    a = rng.binomial(1, expit(0.8 * w))
    y = rng.binomial(1, expit(a + w - 0.5 * v - 0.7 + 0.5 * rng.normal(size=10)[site]))
    gone = rng.random(n) < lost * expit(v)
    return pd.DataFrame(
        {
            "W": w,
            "V": v,
            "A": a,
            "Y": np.where(gone, np.nan, y),
            "status": y * ~gone,
            "time": np.where(gone, 0.5, 1.0),
            "site": site,
            "chance": expit(0.8 * w),
            "weight": rng.uniform(0.5, 3, n),
        }
    )


def three_ways(data, design, **options):
    point = tp.tmle("Y ~ A | W + V", data, **design)
    regimes = tp.longitudinal("Y ~ A | W + V", data, regimes={"0": 0, "1": 1}, **design)
    risks = tp.survival("Surv(time, status) ~ A | W + V", data, times=1, **design)
    for model in (point, regimes, risks):
        res = model.fit("glm", fluctuation="weighted", estimators=ESTIMATORS, **options)
        # The two means, their difference and their ratio.
        yield res.summary_frame()[FIGURES].iloc[: 4 * len(ESTIMATORS)]


@pytest.mark.filterwarnings("ignore::tmlepy.TmlepyWarning")
@pytest.mark.parametrize("n", [120, 1500])
@pytest.mark.parametrize("lost", [0, 0.4])
@pytest.mark.parametrize(
    "design",
    [{}, {"weights": "weight"}, {"cluster": "site"}, {"weights": "weight", "cluster": "site"}],
    ids=str,
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"truncation": 0.2},
        {"max_weight": "90%"},
        {"treatment_model": tp.known("chance"), "truncation": 0.45},
    ],
    ids=["default", "truncated", "percentile", "known"],
)
def test_the_same_estimate_and_interval(n, lost, design, options):
    point, *others = three_ways(cohort(n, lost), design, **options)
    for other in others:
        # The hazards' targeting stops within a thousandth of a standard error.
        np.testing.assert_allclose(other, point, rtol=0, atol=1e-3 * point["std_err"].min())


@pytest.mark.parametrize("ask", [tp.tmle, tp.longitudinal])
def test_targeting_that_falls_short_says_so(ask, monkeypatch):
    model, solve = ask("Y ~ A | W + V", cohort(400)), steps.epsilon
    assert "did not converge" not in str(model.fit("glm").summary())
    monkeypatch.setattr(steps, "epsilon", lambda *given: solve(*given) / 2)
    with pytest.warns(tp.TmlepyWarning, match="did not converge"):
        model.fit("glm")


def test_hazards_that_fall_short_say_so(monkeypatch):
    monkeypatch.setattr("tmlepy.questions.survival.targeting.MOST_ROUNDS", 1)
    model = tp.survival("Surv(time, status) ~ A | W + V", cohort(400), times=1)
    with pytest.warns(tp.TmlepyWarning, match="did not converge"):
        model.fit("glm", outcome_model="mean")


def test_no_outcome_reaches_its_own_nested_prediction():
    rng = np.random.default_rng(2)
    data = cohort(300).assign(fold=np.arange(300) % 3)
    data["M"] = data["A"] + rng.normal(size=300)
    data["Y"] = data["M"] + data["W"] + rng.normal(size=300)

    def nested(frame):
        res = tp.mediation("Y ~ A | W + V", frame, mediator="M").fit(["glm"], folds="fold")
        return [fit.values for role, fit in res._splits[0].items() if role.startswith("nested")]

    before, after = nested(data), nested(data.assign(Y=data["Y"] + 5 * (data.index == 0)))
    assert before
    for one, other in zip(before, after, strict=True):
        np.testing.assert_allclose(one[:, 0], other[:, 0], rtol=1e-9)
        assert np.abs(one[:, 1] - other[:, 1]).max() > 1e-4


@pytest.mark.parametrize("ask", [tp.tmle, tp.longitudinal])
def test_the_chance_of_being_lost_is_not_taken_for_that_of_staying(ask):
    with pytest.raises(tp.TmlepyError, match="not of being lost"):
        ask("Y ~ A | W + V", cohort(400, 0.1)).fit("glm", censoring_model=tp.known(0.05))


def test_unnormalized_weights_count_the_fitting_of_g():
    data, options = cohort(3000, 0.4), {"estimators": ["iptw_ht"]}
    risk = tp.survival("Surv(time, status) ~ A | W + V", data, times=1).fit("glm", **options)
    free = tp.tmle("I(1 - Y) ~ A | W + V", data).fit("glm", **options)
    assert risk.params["ate at 1"] == pytest.approx(-free.params["ate"])
    assert risk.bse["ate at 1"] == pytest.approx(free.bse["ate"], rel=0.01)
