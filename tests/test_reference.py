"""R's `tmle` 2.1.1 and `drtmle` 1.1.2, in estimate, variance and interval.

`reference/` holds the cases on shipped and simulated data. Set TMLEPY_REFERENCE to another
`r_values.json` to run its cases too; their data paths are relative to it.
"""

import json
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tmlepy as tp

FILES = [Path(__file__).parent / "reference" / "r_values.json", os.environ.get("TMLEPY_REFERENCE")]
CASES = {
    case["id"]: (case, Path(file).parent)
    for file in filter(None, FILES)
    for case in json.loads(Path(file).read_text())["cases"]
    if case["function"] in ("tmle", "drtmle") and "mediator" not in case
}
NAMES = {"EY0": "mean[0]", "EY1": "mean[1]", "ATE": "ate", "RR": "risk_ratio", "OR": "odds_ratio"}


def fit_as_r_does(case, folder):
    path = folder / case["data"]
    data = pd.read_csv(path) if path.exists() else tp.datasets.load(path.stem)
    data = data.dropna(subset=case.get("drop_rows_missing") or [])
    options, formulas, y = case["options"], case["formulas"], data[case["outcome"]].dropna()
    words = re.findall(r"[\w.]+", formulas["Q"].partition("~")[2])
    covariates = [name for name in data if name in words and name != case["treatment"]]
    is_tmle = case["function"] == "tmle"
    model = tp.tmle(
        f"{case['outcome']} ~ {case['treatment'] or 1} | {' + '.join(covariates)}",
        data,
        weights=options.get("obsWeights"),
        cluster=options.get("id"),
        bounds=(y.min(), y.max()) if is_tmle else None,
    )
    r_bound = 5 / (np.sqrt(len(y)) * np.log(len(y)))
    return model.fit(
        outcome_model=formulas["Q"],
        treatment_model=formulas.get("g"),
        censoring_model=formulas.get("delta"),
        truncation=options.get("gbound", options.get("tolg", r_bound)),
        fluctuation="weighted" if options.get("target.gwt") else options.get("fluctuation"),
        clip=0.0005 if is_tmle else None,
        variance="ic",
    )


@pytest.mark.parametrize("name", CASES)
def test_matches_r(name):
    case, folder = CASES[name]
    frame = fit_as_r_does(case, folder).summary_frame()
    compared = 0
    for key, expected in case["results"].items():
        estimator, _, quantity = key.rpartition("_")
        if quantity not in NAMES:
            continue
        ours = frame.loc[(NAMES[quantity] if case["treatment"] else "mean", estimator or "tmle")]
        assert ours["estimate"] == pytest.approx(expected["estimate"], rel=1e-6, abs=1e-6), key
        compared += 1
        if expected["check"] == "all" and "ci" in expected:
            on_log = "log_variance" in expected
            variance = (ours["std_err"] / (ours["estimate"] if on_log else 1)) ** 2
            wanted = expected["log_variance" if on_log else "variance"]
            assert variance == pytest.approx(wanted, rel=1e-6), key
            limits = [ours["ci_lower"], ours["ci_upper"]]
            assert limits == pytest.approx(expected["ci"], rel=1e-6, abs=1e-6), key
    assert compared >= 2
