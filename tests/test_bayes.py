"""Posteriors against closed forms, the chapter's formula and the fit's own intervals."""

import doctest
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from conftest import confounded, glm_fit
from scipy import stats
from scipy.special import expit, logit

import tmlepy as tp
from tmlepy.results import results

FLAT = stats.uniform(-1e3, 2e3)
newer = pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="needs scipy 1.16")


@pytest.fixture(scope="module")
def normal():
    """Without covariates, the submodel's likelihood is exactly normal."""
    res = tp.tmle("Y ~ A | 1", confounded()).fit("glm", variance="ic")
    return res, res.params["ate"], res.bse["ate"]


@pytest.fixture(scope="module")
def binary():
    return glm_fit("B ~ A | W", confounded())


def conjugate(estimate, error, mean, sd):
    variance = 1 / (error**-2 + sd**-2)
    return stats.norm(variance * (estimate / error**2 + mean / sd**2), variance**0.5)


def assert_matches(post, exact):
    found = [post.mean, post.median, post.std, *post.credible_interval(0.1)]
    expected = [exact.mean(), exact.median(), exact.std(), *exact.interval(0.9)]
    assert found == pytest.approx(expected, rel=0, abs=1e-3 * exact.std())
    assert post.prob_below(exact.ppf(1e-6)) == pytest.approx(1e-6, rel=0.01)
    assert post.prob_above(exact.isf([0.3, 1e-6])) == pytest.approx([0.3, 1e-6], rel=0.01)


@pytest.mark.parametrize(
    ("mean", "sd"), [(0, 1), (1, 1e-9), (0, 1e9), (-30, 0.2), (500, 0.2), (1e4, 1e-3)]
)
def test_conjugate_normal(normal, mean, sd):
    res, estimate, error = normal
    post = res.posterior(stats.norm(mean, sd))
    assert "targeted submodel's" in str(post)
    assert_matches(post, conjugate(estimate, error, mean, sd))


@pytest.mark.parametrize(("low", "high"), [(0, 3), (8, 9), (-5, -4)])
def test_a_uniform_prior_truncates_the_likelihood(normal, low, high):
    res, estimate, error = normal
    exact = stats.truncnorm((low - estimate) / error, (high - estimate) / error, estimate, error)
    assert_matches(res.posterior(stats.uniform(low, high - low)), exact)


@pytest.mark.parametrize("shapes", [(0.5, 0.5), (0.02, 3), (2, 0.05)])
def test_a_prior_that_is_infinite_at_an_edge(normal, shapes):
    res, estimate, error = normal
    prior = stats.beta(*shapes, estimate - 2 * error, 3 * error)
    draws = prior.ppf((np.arange(20_000) + 0.5) / 20_000)
    weights, post = stats.norm.pdf(draws, estimate, error), res.posterior(prior)
    assert post.mean == pytest.approx(np.average(draws, weights=weights), abs=1e-3 * error)
    assert post.prob_above(estimate) == pytest.approx(
        np.average(draws > estimate, weights=weights), abs=1e-3
    )


@newer
def test_newer_classes_and_a_spike(normal):
    res, estimate, error = normal
    assert_matches(res.posterior(stats.Normal() * 2 + 1), conjugate(estimate, error, 1, 2))
    means, sds = np.array([estimate - 3 * error, 0]), np.array([1e-8, 5])
    parts = [stats.Normal(mu=mean, sigma=sd) for mean, sd in zip(means, sds, strict=True)]
    post = res.posterior(stats.Mixture(parts, weights=[0.5, 0.5]))
    shares = stats.norm.pdf(estimate, means, np.hypot(sds, error))
    exact = np.average(conjugate(estimate, error, means, sds).mean(), weights=shares)
    assert post.mean == pytest.approx(exact, abs=1e-3 * error)
    assert "Mixture([Normal(" in str(post)
    for prior, why in [(stats.Binomial(n=3, p=0.5), "discrete"), (stats.Normal, "not frozen")]:
        with pytest.raises(tp.TmlepyError, match=why):
            res.posterior(prior)


@pytest.mark.parametrize("outcome", ["B", "Y"])
@pytest.mark.parametrize("shift", [-1, -7])
def test_the_chapters_formula(outcome, shift):
    data = confounded(150)
    res = tp.tmle(f"{outcome} ~ A | W", data).fit("glm", outcome_model="~ A * W", variance="ic")
    estimate, error, table = res.params["ate"], res.bse["ate"], res.predictions
    prior = stats.norm(estimate + shift * error, error)
    y, a = data[outcome].to_numpy(), data["A"].to_numpy()
    q = table[["q_targeted[0]", "q_targeted[1]"]].to_numpy().T
    h = np.array([[-1], [1]]) / table[["g_truncated[0]", "g_truncated[1]"]].to_numpy().T
    epsilon = np.linspace(-12, 12, 2401)[:, None] / (len(y) * error)
    if outcome == "B":
        q0, q1 = (expit(logit(q[arm]) + epsilon * h[arm]) for arm in (0, 1))
        rows = stats.bernoulli.logpmf(y, np.where(a, q1, q0))
    else:
        variance = np.mean((y - np.where(a, q[1], q[0])) ** 2)
        q0, q1 = (q[arm] + epsilon * variance * h[arm] for arm in (0, 1))
        rows = stats.norm.logpdf(y, np.where(a, q1, q0), variance**0.5)
    p = np.exp(epsilon * (q[1] - q[0] - estimate))
    p /= p.sum(axis=1, keepdims=True)
    f, log = (p * (q1 - q0)).sum(axis=1), (rows + np.log(p)).sum(axis=1)
    power = -1 / (error**2 * np.gradient(np.gradient(log, f), f)[1200])
    density = prior.pdf(f) * np.gradient(f) * np.exp(power * (log - log.max()))
    density /= density.sum()
    limits = np.interp([0.025, 0.975], density.cumsum() - density / 2, f)
    post = res.posterior(prior)
    assert [post.mean, *post.credible_interval()] == pytest.approx(
        [density @ f, *limits], abs=0.003 * error
    )


def varied():
    data, rng = confounded(), np.random.default_rng(1)
    data = data.assign(w=rng.lognormal(size=400), site=np.arange(400) % 8)
    data["Y"] += data["A"] * (data["site"] - 3)
    gone = rng.random(400) < expit(data["W"] - 1.5)
    return data.assign(Y_gaps=data["Y"].mask(gone), B_gaps=data["B"].mask(gone))


def assert_agrees(res, post, name, share=0.03):
    limits = res.conf_int().loc[name].to_numpy()
    assert post.credible_interval() == pytest.approx(limits, abs=share * np.ptp(limits))


@pytest.mark.parametrize("outcome", ["Y", "B"])
@pytest.mark.parametrize(
    ("suffix", "question", "options"),
    [
        ("", {"weights": "w"}, {}),
        ("", {"cluster": "site"}, {}),
        ("_gaps", {}, {}),
        ("", {}, {"learners": ["glm"], "repeats": 3, "folds": 2}),
        ("", {}, {"fluctuation": "single"}),
        ("", {"by": "group"}, {"fluctuation": "weighted"}),
    ],
)
def test_a_flat_prior_gives_the_fits_interval(outcome, suffix, question, options):
    model = tp.tmle(f"{outcome}{suffix} ~ A | W + group", varied(), **question)
    res = model.fit(**{"learners": "glm", **options})
    post = res.posterior(FLAT)
    assert "targeted submodel's" in str(post)
    assert_agrees(res, post, "ate")


@pytest.mark.filterwarnings("ignore::tmlepy.TmlepyWarning")
def test_a_submodel_bent_by_poor_overlap_gives_way(data):
    data["A"] = np.random.default_rng(0).binomial(1, expit(3 * data["W"]))
    res = glm_fit("B ~ A | W", data)
    post = res.posterior(FLAT)
    assert "too far from normal" in post.summary().notes[1]
    assert_agrees(res, post, "ate")


def test_other_parameters_use_their_own_likelihood(data, binary):
    rng = np.random.default_rng(0)
    data["Z"] = np.where(rng.random(400) < 0.9, data["A"], 1 - data["A"])
    cases = [
        (glm_fit("Y ~ A | W", data, population="treated"), "att"),
        (glm_fit("Y ~ A | W + group", data, by="group"), "ate | group=west"),
        (tp.msm("Y ~ A * K | W", data).fit("glm"), "A:K"),
        (tp.iv("Y ~ A | W", data, instrument="Z").fit("glm"), "iv"),
        (glm_fit("Y ~ A | W", data, regimes={"a": 0, "b": "W > 0"}), "ate[b vs a]"),
        (binary["aiptw"], "ate"),
    ]
    for res, name in cases:
        post = res.posterior(FLAT, name)
        assert "estimate's own" in str(post)
        assert_agrees(res, post, name, 0.05 if name == "iv" else 1e-3)
    post = binary.posterior(stats.loguniform(1e-3, 1e3), "risk_ratio")
    assert "log scale" in str(post)
    assert_agrees(binary, post, "risk_ratio", 1e-3)


def test_a_lognormal_prior_on_a_ratio(data):
    res = tp.tmle("B ~ A | W", data).fit("glm", variance="ic")
    ratio = res.params["odds_ratio"]
    log = conjugate(np.log(ratio), res.bse["odds_ratio"] / ratio, 0, 0.3)
    post = res.posterior(stats.lognorm(0.3), parameter="odds_ratio")
    assert_matches(post, stats.lognorm(log.std(), scale=np.exp(log.mean())))


@pytest.mark.parametrize(
    ("prior", "parameter", "why"),
    [
        (stats.poisson(2), None, "discrete"),
        (stats.norm, None, "not frozen"),
        (0.3, None, "scipy distribution"),
        (stats.multivariate_normal([0, 0]), None, "one variable"),
        (stats.norm([0, 1]), None, "arrays"),
        (stats.norm(0, -1), None, "does not allow"),
        (stats.uniform(2, 1), None, "possible values, -1 to 1"),
        (stats.norm(), "risk_ratio", "lognorm"),
        (stats.norm(), "atee", "Did you mean 'ate'"),
    ],
)
def test_refusals(binary, prior, parameter, why):
    with pytest.raises(tp.TmlepyError, match=why):
        binary.posterior(prior, parameter)


@pytest.mark.filterwarnings("ignore::tmlepy.TmlepyWarning")
def test_what_cannot_be_computed_is_refused(data, normal):
    weak = tp.iv("Y ~ A | W", data.assign(Z=data["K"] % 2), instrument="Z").fit("glm")
    with pytest.raises(tp.TmlepyError, match="weak instrument"):
        weak.posterior(FLAT, "iv")
    with pytest.raises(tp.TmlepyError, match="no standard error"):
        tp.tmle("Y ~ A | W", data).fit("glm", estimators=["matching"]).posterior(FLAT)
    with pytest.raises(tp.TmlepyError, match="cannot be computed"):
        normal[0].posterior(stats.laplace(-100, 0.1))


def test_table_plot_and_example(binary):
    post = binary.posterior(stats.norm(0, 0.5))
    assert "norm(0, 0.5), less the 4.6% of it" in repr(post)
    assert "<table" in post._repr_html_()
    frame = post.summary(0.1).frame
    assert tuple(frame.loc["Posterior", ["lower", "upper"]]) == post.credible_interval(0.1)
    assert frame.loc["Posterior", "prob_above"] == post.prob_above(0)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(post)).summary(0.1).frame, frame)
    x, density = post.plot().lines[0].get_data()
    assert np.trapezoid(x * density, x) == pytest.approx(post.mean, rel=1e-3)
    outcome = doctest.testmod(results)
    assert outcome.attempted and not outcome.failed


def test_memory_is_a_few_copies_of_the_rows():
    res = glm_fit("B ~ A | W", confounded(50_000))
    res.posterior(FLAT)
    tracemalloc.start()
    res.posterior(FLAT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 45 * 8 * res.nobs


def test_the_plotted_prior_is_its_density():
    res = glm_fit("wt82_71 ~ qsmk | sex + age + wt71", tp.datasets.load("nhefs"))
    prior = stats.norm(2, 1)
    x, density = res.posterior(prior).plot().lines[1].get_data()
    assert density == pytest.approx(prior.pdf(x), rel=1e-3)


@pytest.mark.parametrize("prior", [stats.norm(3, 1), stats.lognorm(0.3, scale=3)])
def test_the_plot_holds_the_whole_prior(prior):
    res = glm_fit("Y ~ A | W", confounded(100))
    x, density = res.posterior(prior).plot().lines[1].get_data()
    assert np.trapezoid(density, x) > 0.99
    # A vague prior must not shrink the posterior to a spike.
    assert np.ptp(res.posterior(stats.norm(0, 1e3)).plot().get_xlim()) < 70 * res.bse["ate"]
