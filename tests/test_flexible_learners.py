"""Pairs, HAL, the network and BART against known surfaces, and the default library's choices."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime
from scipy.special import expit

import tmlepy as tp
from tmlepy.designs.sampling import Sampling
from tmlepy.learners import BART, GAM, HAL, Net, Pairs, Task
from tmlepy.learners.families import BINOMIAL, GAUSSIAN
from tmlepy.learners.features import Columns
from tmlepy.learners.net import Network

QUICK_BART = BART(n_trees=15, n_draws=15)


def task(surface, binary=False, n=600, width=4):
    """Three folds, and the true mean of each row."""
    rng = np.random.default_rng(0)
    w = rng.normal(size=(width, n))
    mean = expit(2 * surface(w)) if binary else surface(w)
    y = (rng.random(n) < mean) * 1.0 if binary else mean + 0.5 * rng.normal(size=n)
    columns = Columns(tuple(map(str, range(width + 1))), np.zeros(width + 1), np.arange(0))
    x = np.vstack([np.ones(n), w]).T
    return Task.split(x, y, columns, Sampling.of(np.ones(n)), binary, 3, 0), mean


def smooth(w):
    return np.sin(1.5 * w[0]) + 0.7 * w[1] * w[2]


def stepped(w):
    return 2.0 * (w[0] > 0) * (w[1] > 0) - (w[2] > 0.5)


def unexplained(learner, own, mean):
    return np.mean((learner.fit(own).predict(own.x, own.fold) - mean) ** 2) / mean.var()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize(
    ("learner", "surface"),
    [(Pairs(), smooth), (Net(), smooth), (HAL(), stepped), (QUICK_BART, stepped)],
)
def test_each_learns_its_kind_of_surface(learner, surface, binary):
    assert unexplained(learner, *task(surface, binary)) < (0.3 if binary else 0.12)


def test_tuning_keeps_the_best_try_and_gives_up_after_worse_ones():
    own, _ = task(smooth)
    errors = [3, 2, 4, 1, 5, 6, 0]
    found = [own.best(((one, own.y + one) for one in errors), patience) for patience in (1, 2, 3)]
    assert found == [2, 1, 0]


def test_pairs_finds_a_product_among_many_columns():
    assert unexplained(Pairs(), *task(lambda w: w[7] * w[31], n=300, width=60)) < 0.05


@pytest.mark.parametrize("learner", [Pairs(), HAL(), Net(max_iter=24), QUICK_BART])
def test_weights_and_pickles(learner):
    own, _ = task(smooth, n=300)
    spoiled = np.arange(300) % 2 == 0
    weighted = replace(own, y=own.y + 3 * spoiled, sampling=Sampling.of(1 - 0.999 * spoiled))
    fit = learner.fit(weighted)
    predictions = fit.predict(own.x, own.fold)
    assert abs(np.mean(predictions - own.y)) < 0.3
    np.testing.assert_allclose(
        pickle.loads(pickle.dumps(fit)).predict(own.x, own.fold), predictions
    )


@pytest.mark.parametrize("learner", [Pairs(), HAL(), Net(), QUICK_BART, GAM()])
def test_each_fold_learns_from_its_own_targets(learner):
    own, _ = task(smooth, n=120, width=45 if learner == GAM() else 4)
    shifted = replace(own, targets=own.y + 5 * np.c_[[0, 1, 2]], y=own.y + 5 * own.fold)
    predictions = learner.fit(shifted).predict(own.x, own.fold)
    assert abs(np.mean(predictions - shifted.y)) < 0.5 > abs(predictions[own.fold == 0].mean())


@pytest.mark.parametrize("name", ["pairs", "hal", "net", "bart"])
def test_nothing_to_learn_from(name):
    data = pd.DataFrame({"Y": np.arange(40.0), "A": np.arange(40) % 2})
    res = tp.tmle("Y ~ A | 1", data).fit("glm", treatment_model=name)
    np.testing.assert_allclose(res.predictions["g[1]"], 0.5, atol=0.02)


@pytest.mark.parametrize("family", [GAUSSIAN, BINOMIAL])
def test_the_networks_gradient(family):
    rng = np.random.default_rng(0)
    network = Network([np.positive] * 3, 2, family, 0, 1)
    start, penalized = network.start(0)
    data = rng.normal(size=(3, 50)), rng.random(50), rng.random(50), 0.5 * penalized
    weights = start + rng.normal(size=len(start))
    slopes = approx_fprime(weights, lambda at: network.objective(at, *data)[0], 1e-3)
    np.testing.assert_allclose(network.objective(weights, *data)[1], slopes, atol=3e-3)


def test_thinning_keeps_rare_events_and_the_mean():
    own, _ = task(lambda w: w[0] / 2 - 2.5, binary=True, n=20_000)
    few = own.thinned(2000)
    assert len(few.y) < 2000 and few.y.sum() == own.y.sum()
    assert few.sampling.mean(few.y) == pytest.approx(own.y.mean(), rel=0.1)


def test_a_wide_gam_keeps_what_matters_without_seeing_held_out_rows():
    assert unexplained(GAM(), *task(lambda w: w[50] ** 2 + w[70], n=240, width=100)) < 0.5
    noise, _ = task(lambda w: 0 * w[0], n=90, width=400)
    assert np.corrcoef(GAM().fit(noise).predict(noise.x, noise.fold), noise.y)[0, 1] < 0.3


@pytest.mark.parametrize(
    ("rows", "columns", "names"),
    [
        (60, 100, ["mean", "lasso", "pairs", "xgboost"]),
        (150, 3, ["mean", "glm", "lasso", "gam", "pairs", "net", "xgboost"]),
    ],
)
def test_the_default_library_suits_the_shape(rows, columns, names):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns + 1))).add_prefix("x")
    assert (
        tp.super_learner("x0 ~ .", data).fit(nested=False, folds=3).weights.index.tolist() == names
    )
