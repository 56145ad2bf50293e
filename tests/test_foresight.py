"""Over time, a covariate must not give away what comes after it."""

import numpy as np
import pandas as pd
import pytest

import tmlepy as tp

LONG = {"id": "id", "time": "visit", "censored": "lost"}


@pytest.fixture(scope="module")
def visits():
    data = tp.scenarios.when_to_start().sample(1500, seed=3)
    person = data.groupby("id")
    return data.assign(
        mg=300 * data["art"].fillna(0),
        dose=person["art"].cumsum().fillna(0),
        ever=person["aids"].transform("max").fillna(0),
        followed=person["visit"].transform("max"),
    )


@pytest.mark.parametrize("leak", ["mg", "dose", "ever", "followed"])
def test_a_covariate_from_the_future_is_refused(visits, leak):
    with pytest.raises(tp.TmlepyError, match=f"determined exactly by .*'{leak}'"):
        tp.longitudinal(f"Event(aids) ~ art | age + cd4 + {leak}", visits, **LONG)


def test_so_is_one_that_only_a_model_names(visits):
    model = tp.longitudinal("Event(aids) ~ art | age + cd4", visits, **LONG)
    with pytest.raises(tp.TmlepyError, match="determined exactly by 'ever'"):
        model.fit("glm", outcome_model="~ art + cd4 + ever")


def test_a_wide_frames_copy_of_the_outcome_is_refused():
    rng = np.random.default_rng(0)
    data = {name: rng.integers(2, size=200) for name in ("A1", "A2")}
    data |= {name: rng.normal(size=200) for name in ("W", "L", "Y")}
    with pytest.raises(tp.TmlepyError, match="determined exactly by 'pounds'"):
        tp.longitudinal("Y ~ A1 + A2 | W + pounds | L", pd.DataFrame(data).eval("pounds = 2.2 * Y"))


@pytest.mark.parametrize(
    ("covariate", "rule"),
    [("I(cd4.shift(-1).fillna(0))", 1), ("cd4", "cd4.shift(-1).fillna(0) < 350")],
)
def test_other_rows_are_out_of_reach(visits, covariate, rule):
    with pytest.raises(tp.TmlepyError, match="reads other rows"):
        tp.longitudinal(
            f"Event(aids) ~ art | {covariate}", visits, regimes={"a": rule, "b": 0}, **LONG
        )


@pytest.mark.parametrize("lag", ["lag(log(cd4))", "lag(cd4, n=1)", "lag(cd4, -1)"])
def test_a_lag_that_cannot_be_read_says_how_to_write_it(visits, lag):
    with pytest.raises(tp.TmlepyError, match="takes a column's name"):
        tp.longitudinal(f"Event(aids) ~ art | cd4 + {lag}", visits, **LONG)
