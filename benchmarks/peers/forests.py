"""The error of each person's effect, beside grf's causal forest and econml."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import tmlepy as tp
from benchmarks.heterogeneous import DESIGNS, UNSEEN, cohort
from benchmarks.measure import timed
from benchmarks.studies import SEED, study
from benchmarks.tables import ROOT, duration


def peer(program, script, data):
    """The lines of numbers that a script prints."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(file := Path(folder, "data.csv"), index=False)
        command = [program, f"benchmarks/peers/scripts/{script}", file]
        lines = subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL).splitlines()
    return [np.array(line.split(), dtype=float) for line in lines]


def ours(data):
    return tp.cate("Y ~ A | . - tau", data).fit(progress=False).predictions["effect"]


def error(effects, data):
    return np.sqrt(np.mean((effects - data["tau"]) ** 2))


@study("rscript")
def forests(run):
    """The RMSE of out-of-fold effects in 2,000 people, and the time of the whole fit."""
    yield "Design", "tmlepy", "grf", "Ratio", "tmlepy's time", "grf's time"
    ours(cohort(DESIGNS["linear"], 200, np.random.default_rng(0)))  # Imports are not timed.
    ratios = []
    for name, design in (DESIGNS | UNSEEN).items():
        found = []
        for number in range(run.count(3)):
            data = cohort(design, run.size(2000), np.random.default_rng([SEED, number]))
            effects, seconds = timed(partial(ours, data))
            theirs = peer(run.rscript, "forest.R", data)[0] if run.rscript else np.full(2, np.nan)
            found.append([error(effects, data), error(theirs[:-1], data), seconds, theirs[-1]])
        own, grf, *times = np.mean(found, axis=0)
        ratios.append(own / grf)
        label = name + " *" * (name in UNSEEN)
        yield label, f"{own:.3f}", f"{grf:.3f}", f"{own / grf:.2f}", *map(duration, times)
    yield "Geometric mean", "", "", f"{np.exp(np.log(ratios).mean()):.2f}", "", ""


@study("acic", "econml")
def acic_effects(run):
    """The RMSE of each child's effect over the outcome's SD, in every tenth ACIC 2016 setting."""
    yield "Setting", "tmlepy", "econml's forest", "econml's DR-learner", "One effect for all"
    if not (run.acic and run.econml):
        return
    x = pd.get_dummies(pd.read_csv(run.acic.with_name("x.csv.gz")), drop_first=True, dtype=float)
    x, found = x.set_axis([f"X{k}" for k in range(x.shape[1])], axis=1), []
    for setting, own in [*pd.read_csv(run.acic).groupby("setting")][3 :: 77 if run.quick else 10]:
        data = x.assign(A=own["z"].to_numpy(), Y=own["y"].to_numpy(), tau=own["effect"].to_numpy())
        each = ours(data), *peer(run.econml, "effects_econml.py", data), data["tau"].mean()
        found.append([error(effects, data) / data["Y"].std() for effects in each])
        yield setting, *(f"{one:.3f}" for one in found[-1])
    yield "Mean", *(f"{one:.3f}" for one in np.mean(found, axis=0))
