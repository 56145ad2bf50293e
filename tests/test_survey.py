"""Complex surveys, against R's survey package and closed forms."""

import numpy as np
import pandas as pd
import pytest
from conftest import R, reference
from scipy import stats
from scipy.linalg import hadamard

import tmlepy as tp

FULL = {"strata": "stratum", "psu": "psu"}
DESIGNS = {
    "weights": {},
    "strata": {"strata": "stratum"},
    "psus": {"psu": "unit"},
    "full": FULL,
    "fpc": FULL | {"fpc": "psus_in_stratum"},
    "domain": FULL | {"subset": "older == 1"},
    **{
        f"lonely_{how}": {"strata": "lone", "psu": "psu", "lonely": how}
        for how in ("adjust", "average", "certainty")
    },
}
SATURATED = {"outcome_model": "~ A * W", "treatment_model": "~ W", "truncation": 0}


@pytest.fixture
def survey():
    data = reference("survey")
    return data.assign(unit=100 * data["stratum"] + data["psu"])


def fit(formula, data, variance="ic", **design):
    model = tp.tmle(formula, data, design=tp.Survey("weight", **design))
    return model.fit("glm", variance=variance, **SATURATED if "A" in formula else {})


@pytest.mark.parametrize("name", DESIGNS)
def test_estimates_errors_and_degrees_of_freedom_are_rs(survey, name):
    theirs = R[f"survey_{name}"]
    mean, effect, risks = (
        fit(formula, survey, **DESIGNS[name]) for formula in ("Y ~ 1 | 1", "Y ~ A | W", "Z ~ A | W")
    )
    # The textbook error of IPTW takes its weights as known.
    frame = pd.concat([mean.summary_frame(), effect.summary_frame()]).drop("iptw", level=1)
    for parameter, row in frame.iterrows():
        assert row[:2].tolist() == pytest.approx([*theirs[parameter[0]].values()], rel=1e-6)
        reach = stats.t.ppf(0.975, theirs["df"]) * row["std_err"]
        assert row["ci_upper"] - row["estimate"] == pytest.approx(reach)
    ratio, error = risks.params["risk_ratio"], risks.bse["risk_ratio"]
    expected = [*theirs["log_risk_ratio"].values()]
    assert [np.log(ratio), error / ratio] == pytest.approx(expected, rel=1e-6)


def test_the_default_error_of_a_mean_is_not_repaired_twice(survey):
    error = fit("Y ~ 1 | 1", survey, "calibrated", **FULL).bse.item()
    assert error == pytest.approx(R["survey_full"]["mean"]["std_err"], rel=0.005)


def test_by_default_only_a_mean_is_corrected_for_a_finite_population(survey):
    def ratio(formula):
        one, other = (fit(formula, survey, "calibrated", **DESIGNS[k]) for k in ("fpc", "full"))
        return (one.bse / other.bse).iloc[-1]

    assert ratio("Y ~ 1 | 1") < 0.95 and ratio("Y ~ A | W") == 1


def test_dropped_rows_and_subgroups_keep_the_design(survey):
    design, theirs = tp.Survey("weight", **FULL), R["survey_domain"]
    holed = survey.assign(Y=survey["Y"].where(survey["older"] == 1))
    dropped = tp.tmle("Y ~ 1 | 1", holed, design=design, missing_outcome="drop")
    groups = tp.tmle("Y ~ 1 | 1", survey, design=design, by="older")
    for model, name in ((dropped, "mean"), (groups, "mean | older=1")):
        row = model.fit("glm", variance="ic").summary_frame().loc[name, "tmle"]
        assert row["std_err"] == pytest.approx(theirs["mean"]["std_err"])
        assert row["ci_upper"] - row["estimate"] == pytest.approx(2.1199053 * row["std_err"])


def test_the_bootstrap_is_rescaled_for_two_psus(survey):
    res = fit("Y ~ 1 | 1", survey[survey["psu"] <= 2], **FULL)
    assert res.bootstrap(600).bse.item() == pytest.approx(res.bse.item(), rel=0.1)


def test_folds_hold_whole_psus_from_different_strata(survey):
    sampling = tp.tmle("Y ~ A | W", survey, design=tp.Survey(**FULL))._encoded.data.sampling
    folds = survey.assign(fold=sampling.folds(10, survey["A"].to_numpy(), 0))
    assert (folds.groupby("unit")["fold"].nunique() == 1).all()
    assert (folds.groupby(["stratum", "fold"])["unit"].nunique() == 1).all()


def jackknife(data):
    sizes = data.groupby("stratum")["unit"].transform("nunique")
    for unit, rows in data.groupby("unit"):
        same, size = data["stratum"] == rows["stratum"].iloc[0], sizes[rows.index[0]]
        yield np.where(same, (data["unit"] != unit) * size / (size - 1), 1), (size - 1) / size


def fay(data):
    for signs in hadamard(16)[:, 1:]:
        yield 1 + 0.5 * signs[data["stratum"]] * (3 - 2 * data["psu"]), 1 / (16 * 0.25)


@pytest.mark.parametrize("method", [jackknife, fay])
def test_replicate_weights_give_the_replicated_variance(survey, method):
    data = survey[survey["psu"] <= 2] if method is fay else survey
    factors, scales = map(np.array, zip(*method(data), strict=True))
    weights = factors * data["weight"].to_numpy()
    means = weights @ data["Y"] / weights.sum(axis=1)
    replicated = data.assign(**{f"rep{i}": line for i, line in enumerate(weights)})
    for given in ({}, {"scale": scales}):
        res = fit("Y ~ 1 | 1", replicated, replicates="rep", **given)
        assert res.bse.item() ** 2 == pytest.approx(scales @ (means - means.mean()) ** 2)
    effect = fit("Y ~ A | W", replicated, replicates="rep").bse["ate"]
    assert effect == pytest.approx(fit("Y ~ A | W", data, **FULL).bse["ate"], rel=0.05)
    with pytest.raises(tp.TmlepyError, match=r"^Replicate weights"):
        res.bootstrap(10)
    with pytest.raises(tp.TmlepyError, match="vary as if"):
        fit("Y ~ 1 | 1", replicated, replicates="rep", scale=20)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"strata": "lone", "psu": "psu"}, r"lone = \d+ has only one PSU"),
        (FULL | {"fpc": "psu"}, "fpc='psu' must"),
        (FULL | {"replicates": "rep"}, "take the place"),
        ({"replicates": ["W", "Z"]}, "whole weights"),
        ({"strata": "stratun"}, "Did you mean 'stratum'"),
    ],
)
def test_refusals(survey, design, message):
    with pytest.raises(tp.TmlepyError, match=message):
        fit("Y ~ 1 | 1", survey, **design)


def test_a_subset_is_yes_or_no(survey):
    holed = survey.assign(older=survey["older"].replace({0: np.nan}), sex=survey["W"] + 1)
    for subset, message in (("sex", "must be yes or no"), ("older == 1", "is unknown in")):
        with pytest.raises(tp.TmlepyError, match=message):
            fit("Y ~ 1 | 1", holed, subset=subset, **FULL)
    design = tp.Survey("weight", subset="older == 1", **FULL)
    res = tp.tmle("Y ~ 1 | 1", holed, design=design, missing="drop").fit("glm", variance="ic")
    assert res.bse.item() == pytest.approx(R["survey_domain"]["mean"]["std_err"])


def test_a_flag_is_no_replicate(survey):
    weights = {f"rep{i}": one * survey["weight"] for i, (one, _) in enumerate(jackknife(survey))}
    with pytest.raises(tp.TmlepyError, match="such as 'rep'"):
        fit("Y ~ 1 | 1", survey.assign(**weights, rep=1), replicates="rep")


def test_the_bootstrap_allows_for_few_degrees_of_freedom(survey):
    res = fit("Y ~ 1 | 1", survey.query("psu <= 2 and stratum <= 5"), **FULL)
    lengths = [np.ptp(one.conf_int().to_numpy()) for one in (res, res.bootstrap(400))]
    assert lengths[1] > 0.8 * lengths[0]


def test_the_bootstrap_keeps_the_weight_of_a_stratum_with_few_psus():
    psu = np.arange(220) // 10
    data = pd.DataFrame({"psu": psu, "stratum": psu < 2, "weight": np.where(psu < 2, 10, 1)})
    data["Y"] = 10 * data["stratum"] + np.random.default_rng(0).normal(size=220)
    low, high = fit("Y ~ 1 | 1", data, **FULL).bootstrap(50).conf_int().iloc[0]
    assert low < 5 < high
