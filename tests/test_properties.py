"""What must hold for any data: invariances, and no raw traceback."""

import numpy as np
import pandas as pd
from conftest import assert_same, confounded, glm_fit
from hypothesis import given, settings
from hypothesis import strategies as st

import tmlepy as tp

FORMULA = "Y ~ A | . - B"
frames = st.builds(confounded, st.integers(80, 200), st.integers(0, 10_000))
scales = st.floats(-6, 6).map(lambda power: 10**power)
shifts = st.floats(-1000, 1000)


@given(frames, st.integers(0, 100), st.permutations(["Y", "B", "A", "W", "K", "group"]))
def test_order_and_index_do_not_matter(data, seed, columns):
    data.loc[::11, "Y"] = np.nan
    shuffled = data.sample(frac=1, random_state=seed)[columns].set_axis(data["group"])
    assert_same(glm_fit(FORMULA, shuffled), glm_fit(FORMULA, data), rtol=1e-6)


@given(frames, scales, shifts, scales)
def test_units_of_covariates_and_weights_do_not_matter(data, scale, shift, weight):
    changed = data.assign(W=scale * (data["W"] + shift), K=weight * data["K"])
    assert_same(
        glm_fit(FORMULA, changed, weights="K"), glm_fit(FORMULA, data, weights="K"), rtol=1e-6
    )


@given(frames, st.sampled_from(["Y", "B"]))
def test_relabelling_the_arms_flips_only_the_sign(data, outcome):
    one, other = (
        glm_fit(f"{outcome} ~ A | W", frame).summary_frame().loc["ate"]
        for frame in (data, data.assign(A=1 - data["A"]))
    )
    flipped = other[["estimate", "std_err", "ci_upper", "ci_lower", "p_value"]] * [-1, 1, -1, -1, 1]
    np.testing.assert_allclose(flipped, one, rtol=1e-6, atol=1e-10)


@given(frames, scales, shifts)
def test_the_estimate_follows_the_outcomes_units(data, scale, shift):
    one, other = (
        glm_fit(FORMULA, frame).summary_frame()
        for frame in (data, data.assign(Y=scale * (data["Y"] + shift)))
    )
    np.testing.assert_allclose(
        other.loc["ate"] / ([scale] * 4 + [1]), one.loc["ate"], rtol=1e-6, atol=1e-9
    )
    means = [frame.loc["mean[1]", "estimate"] for frame in (one, other)]
    np.testing.assert_allclose(means[1] / scale - shift, means[0], atol=1e-6)


WORDS = [
    *"YAWK.+-*:^()|~`1",
    "group",
    "I(",
    "C(",
    "log(",
    "ns(",
    "poly(",
    ", 2)",
    "==",
    "'west'",
    "{",
    "}",
]
TERMS = [
    "W",
    "K",
    ".",
    "1",
    "C(K)",
    "W:K",
    "log(W)",
    "I(W^2)",
    "ns(W, 2)",
    "scale(K)",
    "poly(K, 2)",
]
cells = [
    st.integers(0, 1),
    st.integers(0, 3),
    st.floats(-9, 9, width=16),
    st.floats(),
    st.sampled_from(["a", "b"]),
    st.sampled_from(["a", "1", "", None, 2.5, True, pd.NA]),
    st.dates(),
]


def answers_or_explains(formula, data, **question):
    try:
        res = glm_fit(formula, data, **question)
    except tp.TmlepyError as error:
        assert str(error).strip()
    else:
        assert np.isfinite(res.params.iloc[0])
        assert max(map(len, str(res).splitlines())) <= 100
        assert len(res.diagnostics().frame)


@settings(max_examples=300)
@given(st.sampled_from(["", "Y ~ ", "Y ~ A | "]), st.lists(st.sampled_from(WORDS), max_size=7))
def test_random_formulas(start, words):
    answers_or_explains(start + " ".join(words), confounded(60))


@settings(max_examples=200)
@given(st.data(), st.integers(1, 14), st.lists(st.sampled_from(TERMS), min_size=1, max_size=3))
def test_random_frames(draws, n, terms):
    def column(kinds):
        return draws.draw(st.lists(draws.draw(st.sampled_from(kinds)), min_size=n, max_size=n))

    data = pd.DataFrame(
        {"Y": column(cells[:4]), "A": column(cells[:2]), "W": column(cells), "K": column(cells[:3])}
    )
    missing = draws.draw(st.sampled_from(["raise", "drop", "indicator"]))
    answers_or_explains("Y ~ A | " + " + ".join(terms), data, missing=missing)
