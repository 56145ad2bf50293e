"""CPU time on one thread, beside the peers, in one run.

    python benchmarks/speed.py --scripts FOLDER --environments FOLDER

`--environments` holds a virtual environment named after each Python peer, and `r` with R's tmle.
`--scripts` holds `time_python_peer.py` and `time_r_tmle.R`. Each takes (a peer,) a CSV file, the
outcome, the treatment, the columns to leave out and a mode, "glm" or "matched", and prints the
CPU seconds of the fit alone as JSON. Without these options only our own times are printed.
"""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from tmlepy.inputs import expressions, formula

PEERS = ("cleverly", "zepid", "doubleml", "causalestimate")
# R's tmle 2.1.1 with its own defaults, from an earlier timing: too slow to run each time.
R_DEFAULT_SECONDS = 1069
MATCHED = ["mean", "glm", "lasso", tp.learners.XGBoost(n_estimators=100)]


def simulated(n, p):
    rng = np.random.default_rng(0)
    w = rng.normal(size=(p, n))
    a = (rng.random(n) < expit(0.5 * w[0] - 0.3 * w[1])).astype(int)
    y = (rng.random(n) < expit(0.5 * a + w[0] + 0.3 * w[2])).astype(int)
    return pd.DataFrame({"Y": y, "A": a, **{f"W{i}": line for i, line in enumerate(w)}}, copy=False)


def coded_rhc():
    rhc = tp.datasets.load("rhc")
    w = pd.get_dummies(rhc.drop(columns=["los", "death", "rhc"]), drop_first=True).astype(float)
    w.columns = [f"W{i}" for i in range(w.shape[1])]
    return pd.concat([rhc["los"].rename("Y"), rhc["rhc"].rename("A"), w], axis=1)


def question(data):
    return tp.tmle("Y ~ A | " + " + ".join(data.columns[2:]), data)


def one_estimator(data):
    return question(data).fit("glm", estimators=["tmle"], variance="ic").bse


def four_estimators(data):
    return question(data).fit("glm").summary_frame()


def seconds(work, repeats=1, clock=time.process_time):
    times = []
    for _ in range(repeats):
        # Every timed call parses its formula anew.
        formula.parse.cache_clear()
        expressions.expression.cache_clear()
        start = clock()
        work()
        times.append(clock() - start)
    return statistics.median(times)


def last_json(*command, **environment):
    output = subprocess.check_output(
        list(map(str, command)), env=os.environ | environment, stderr=subprocess.DEVNULL, text=True
    )
    return json.loads(output.splitlines()[-1])


class Peers:
    def __init__(self, scripts, environments, folder):
        self.scripts, self.environments, self.file = (
            scripts,
            environments,
            Path(folder) / "data.csv",
        )

    def fastest(self, data, mode, repeats):
        if not self.scripts:
            return "", np.nan
        data.to_csv(self.file, index=False, float_format="%.9g")
        script, times = self.scripts / "time_python_peer.py", {}
        for peer in PEERS:
            python = self.environments / peer / "bin" / "python"
            record = last_json(
                python, script, peer, self.file, "Y", "A", "", mode, REPEATS=str(repeats)
            )
            times[peer] = record["cpu_seconds"]
        return min(times.items(), key=lambda item: item[1])

    def r_matched(self):
        if not self.scripts:
            return "", np.nan
        rscript, script = (
            self.environments / "r" / "bin" / "Rscript",
            self.scripts / "time_r_tmle.R",
        )
        return "R tmle", last_json(rscript, script, self.file, "Y", "A", "-", "matched")["cpu_s"]


def report(work, ours, name, theirs):
    def written(value):
        return f"{1000 * value:.3g} ms" if value < 1 else f"{value:,.4g} s"

    print(
        f"| {work} | {written(ours)} | {name} {written(theirs)} | {theirs / ours:.2f} |", flush=True
    )


def import_seconds(modules):
    code = f"import time; t = time.process_time(); import {modules}; print(time.process_time() - t)"
    return last_json(sys.executable, "-c", code)


def peak_megabytes(work):
    code = (
        f"import speed; speed.{work}(speed.simulated(1_000_000, 20));"
        "print([line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line][0])"
    )
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    return last_json(sys.executable, "-c", code, PYTHONPATH=path) / 1024


def glms(peers, label, data, repeats):
    name, theirs = peers.fastest(data, "glm", repeats)
    report(f"GLM TMLE, {label}", seconds(lambda: one_estimator(data), repeats), name, theirs)
    report(
        f"All four, calibrated, {label}",
        seconds(lambda: four_estimators(data), repeats),
        name,
        theirs,
    )
    return name, theirs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scripts", type=Path)
    parser.add_argument("--environments", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore", tp.TmlepyWarning)
    small, rhc = simulated(1000, 4), coded_rhc()
    question(small).fit(progress=False)  # Imports are not timed, for us or for the peers.
    print("| Work | tmlepy | Compared with | Ratio |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        peers = Peers(args.scripts, args.environments, folder)
        name, single = glms(peers, "1,000 x 4", small, 200)
        res = question(small).fit("glm")
        ours = seconds(lambda: res.bootstrap(1000, progress=False), 3)
        report("1,000 bootstrap refits of all four", ours, f"250 fits in {name}", 250 * single)
        name, single = peers.fastest(tp.scenarios.bounded_outcome(2).sample(1000), "glm", 200)
        ours = seconds(lambda: tp.book.table("7.1", progress=False))
        report("Table 7.1", ours, f"4,000 fits in {name}", 4000 * single)
        glms(peers, "RHC, 5,735 x 62", rhc, 20)
        glms(peers, "1,000,000 x 20", simulated(1_000_000, 20), 1)

        fastest = peers.fastest(rhc, "matched", 1)
        ours = seconds(lambda: question(rhc).fit(MATCHED, folds=10, progress=False), 3)
        report("RHC, 10-fold super learners", ours, *fastest)
        report("The same", ours, *peers.r_matched())

    model = question(rhc)
    one, two = (
        seconds(lambda n=n: model.fit(n_jobs=n, progress=False), 3, time.perf_counter)
        for n in (1, 2)
    )
    report(
        "RHC, each package's defaults",
        seconds(lambda: question(rhc).fit(progress=False)),
        "R tmle",
        R_DEFAULT_SECONDS,
    )
    report("The same with `n_jobs=2`, by the clock", two, "one thread", one)
    pairs = [(import_seconds("tmlepy"), import_seconds("pandas, formulaic")) for _ in range(9)]
    ours, theirs = np.median(pairs, axis=0)
    report("`import tmlepy`", ours, "`import pandas, formulaic`", theirs)
    one, four = map(peak_megabytes, ("one_estimator", "four_estimators"))
    print(f"\nPeak memory of the process at 1,000,000 x 20: {one:.0f} MB; all four, {four:.0f} MB")


if __name__ == "__main__":
    main()
