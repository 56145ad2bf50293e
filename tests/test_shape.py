"""The moments behind intervals, for many sums of a few influence curves."""

import numpy as np
import pandas as pd
from scipy import stats

import tmlepy as tp
from tmlepy.inference.shape import Moments, Shape


def test_joint_moments_give_each_sums_own():
    rng = np.random.default_rng(0)
    lines = rng.lognormal(size=(3, 200)) * np.c_[[1, 1e4, 1e-3]]
    lines -= lines.mean(axis=1, keepdims=True)
    loadings = rng.normal(size=(40, 3)) * [1, 1e-4, 1e3]
    sums = loadings @ lines
    for shape in (Shape.of(sums), Moments.of(lines).shape(loadings)):
        np.testing.assert_allclose(shape.variance, 200 * sums.var(axis=1))
        np.testing.assert_allclose(shape.third * 200**0.5, stats.skew(sums, axis=1))
        np.testing.assert_allclose(shape.fourth * 200, stats.kurtosis(sums, axis=1, fisher=False))


def test_a_prediction_does_not_depend_on_how_many_are_asked_for():
    rng = np.random.default_rng(0)
    v, a = rng.normal(size=300), rng.integers(0, 2, 300)
    y = np.exp(a + v / 2 + rng.normal(size=300))
    data = pd.DataFrame({"Y": y, "A": a, "V": v, "home": np.arange(300) // 3})
    res = tp.msm("Y ~ A * V | 1", data, cluster="home").fit("glm")
    pd.testing.assert_frame_equal(res.predict(data)[:3], res.predict(data[:3]), rtol=1e-9)
