"""CPU time of survival and of treatments over time: beside the peers, and at the largest sizes.

python benchmarks/speed_periods.py --python CLEVERLY/bin/python --rscript LMTP/bin/Rscript
python benchmarks/speed_periods.py --large survival|longitudinal
"""

import speed  # First, since it limits the threads.  # isort: skip

import argparse
import resource
import tempfile
import time
import warnings
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit

import tmlepy as tp
from tmlepy.estimators.survival import pooled
from tmlepy.inference import sandwich

TEXTBOOK = {"estimators": "tmle", "variance": "ic"}
TREES = tp.learners.XGBoost(n_estimators=100)
LEARNERS = {"glm": "glm", "trees": TREES, "both": ["glm", TREES]}


def followed(n, covariates, periods):
    data, rng = speed.simulated(n, covariates).drop(columns="Y"), np.random.default_rng(1)
    event = rng.geometric(expit(0.4 * data["W0"] - 0.3 * data["A"]) / periods)
    lost = np.minimum(rng.geometric(expit(0.3 * data["W1"]) / (2 * periods)), periods)
    return data.assign(time=np.minimum(event, lost), status=(event <= lost) * 1)


def survival(data, learners="glm", **options):
    last = data["time"].max()
    return (
        tp.survival("Surv(time, status) ~ A | .", data, times=[last // 2, last])
        .fit(learners, **options)
        .bse
    )


def treated(n, periods):
    """Three baseline covariates, and three that change."""
    rng, columns = np.random.default_rng(0), {}
    w, level, a = rng.normal(size=(3, n)), np.zeros((3, n)), np.zeros(n)
    for t in range(periods):
        level = 0.6 * level + 0.2 * a + rng.normal(size=(3, n))
        a = (rng.random(n) < expit(0.4 * level[0] + 0.2 * w[0] + 4 * (a - 0.5) * (t > 0))) * 1
        columns |= {f"L{i}_{t}": line for i, line in enumerate(level)} | {f"A{t}": a}
    y = (rng.random(n) < expit(level[0] + w[1] - a)) * 1
    return pd.DataFrame({f"W{i}": line for i, line in enumerate(w)} | columns | {"Y": y})


def longitudinal(data, learners="glm", **options):
    treatments = [name for name in data if name[0] == "A"]
    parts = (" + ".join(f"L{i}_{name[1:]}" for i in range(3)) for name in treatments)
    formula = f"Y ~ {' + '.join(treatments)} | W0 + W1 + W2 + {' | '.join(parts)}"
    return tp.longitudinal(formula, data).fit(learners, **options).bse


def beside_peers(python, rscript):
    small = {
        "Survival, 1,000 x 5, 10 periods": (survival, followed(1000, 5, 10)),
        "Longitudinal, 1,000 people, 4 periods": (longitudinal, treated(1000, 4)),
    }
    big = {
        "Survival, 10,000 x 20, 30 periods": (survival, followed(10_000, 20, 30)),
        "Longitudinal, 20,000 people, 10 periods": (longitudinal, treated(20_000, 10)),
    }
    peers = {python: "time_cleverly_periods.py", rscript: "time_lmtp.R"}
    print("| Work | Models | tmlepy | cleverly | lmtp | Ratio | tmlepy, all estimators |")
    print("|---|---|--:|--:|--:|--:|--:|")
    rounds = ("glm", small, 9), ("glm", big, 1), ("trees", small, 1), ("both", small, 1)
    for kind, works, repeats in rounds:
        for name, (work, data) in works.items():
            with tempfile.TemporaryDirectory() as folder:
                data.to_csv(file := Path(folder) / "data.csv", index=False)
                theirs = [
                    speed.last_json(program, Path(__file__).with_name(script), file, repeats, kind)
                    for program, script in peers.items()
                ]
            run = partial(work, data, LEARNERS[kind], progress=False)
            run()
            ours, whole = (speed.seconds(partial(run, **more), repeats) for more in (TEXTBOOK, {}))
            times = " | ".join(f"{seconds:.3g} s" for seconds in (ours, *theirs))
            print(
                f"| {name} | {kind} | {times} | {min(theirs) / ours:.1f} | {whole:.3g} s |",
                flush=True,
            )


def large(question):
    work, data = (
        (survival, followed(100_000, 20, 50))
        if question == "survival"
        else (longitudinal, treated(50_000, 17))
    )
    for name, options in (("TMLE, textbook", TEXTBOOK), ("All, calibrated", {})):
        with timing((sandwich, "quick_start"), (sandwich, "newton"), (pooled, "newton")) as spent:
            whole = speed.seconds(partial(work, data, **options))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{name}: {whole:.2f} s, {whole / sum(spent):.2f} times its regressions; "
            f"peak {peak:.0f} MB"
        )


@contextmanager
def timing(*functions):
    """Gather the CPU time of every call of these (module, name) functions."""
    spent = []

    def timed(function, *args, **options):
        start = time.process_time()
        result = function(*args, **options)
        spent.append(time.process_time() - start)
        return result

    with ExitStack() as stack:
        for module, name in functions:
            stack.enter_context(patch.object(module, name, partial(timed, getattr(module, name))))
        yield spent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python")
    parser.add_argument("--rscript")
    parser.add_argument("--large", choices=["survival", "longitudinal"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", tp.TmlepyWarning)
    return large(args.large) if args.large else beside_peers(args.python, args.rscript)


if __name__ == "__main__":
    main()
