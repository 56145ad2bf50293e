"""Figure 29.2: one adaptive trial as it grows."""

from typing import Any

import numpy as np
import pandas as pd

import tmlepy as tp
from tmlepy.book.chapter_29 import CORRECTIONS, EFFECT, FIXED, SETTINGS, STRATA, _designs
from tmlepy.book.drawings.drawing import TRUTH, Drawing
from tmlepy.results.plots import styled

SIZES = np.unique(np.geomspace(4, 200, 40).round().astype(int)) * 25


def _trajectory(reps: None, seed: int, **options: Any) -> pd.DataFrame:
    trial = tp.AdaptiveTrial(
        "Y ~ A | U",
        strata={"V": [1, 2, 3]},
        p_treated="p",
        burn_in=5,
        floor=0.01,
        wait_for_all=True,
    )
    patients = tp.scenarios.adaptive_trial().sample(SIZES[-1], seed)
    data, rows = trial.enrol(patients, update_every=25, seed=seed), []
    for n in SIZES:
        res, next_ones = trial.fit(data[:n], variance="ic"), trial.allocation(data[:n])
        lower, upper = res.conf_int().loc["ate"]
        rows.append(
            {"n": n, "estimate": res.params["ate"], "ci_lower": lower, "ci_upper": upper}
            | {f"allocation_v{v}": next_ones.loc[v, "p_treated"] for v in STRATA}
            | {"variance": n * res.bse["ate"] ** 2}
        )
    return pd.DataFrame(rows)


def _sequences(figure: Any, frame: pd.DataFrame) -> None:
    effect, allocation, variance = figure.subplots(3, sharex=True)
    effect.plot("n", "estimate", "k", data=frame, label="estimate")
    band = {"color": "0.88", "label": "95% interval", "zorder": 0}
    effect.fill_between("n", "ci_lower", "ci_upper", data=frame, **band)
    effect.axhline(EFFECT, label="truth or optimum", **TRUTH)
    for (v, best), colour, _, dash in styled(zip(STRATA, FIXED["optimal"], strict=True)):
        line = frame[f"allocation_v{v}"]
        allocation.plot(frame["n"], line, color=colour, linestyle=dash, label=f"stratum {v}")
        allocation.axhline(best, **TRUTH | {"color": colour})
    variance.plot(frame["n"], frame["variance"], "k")
    variance.axhline(_designs(frame)["optimal design eic_variance"], **TRUTH)
    effect.set_ylabel("Effect")
    allocation.set_ylabel("Probability of treatment")
    variance.set(xscale="log", xlabel="Patients so far", ylabel="Variance times n")
    ticks = [100, 250, 500, 1000, 2500, 5000]
    variance.set_xticks(ticks, map("{:,}".format, ticks))
    figure.align_ylabels()


FIGURES = {
    "29.2": Drawing(
        "One adaptive trial as it grows",
        "a new trial, as the book's own cannot be drawn again",
        _trajectory,
        _sequences,
        SETTINGS,
        f"{CORRECTIONS} Our variance counts the balanced start, so it tends to near the optimum "
        "from above; the book's comes from below.",
        size=(7.2, 7),
    )
}
