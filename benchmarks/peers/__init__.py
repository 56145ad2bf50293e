"""Time beside other packages, each run by a script in `scripts` in its own environment."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.tables import ROOT

# The runner's option that names each peer's interpreter, where that is not --python.
OPTIONS = {"zepid": "zepid"} | dict.fromkeys(["tmle", "lmtp", "lmtp_shift", "mice"], "rscript")


def peer_seconds(run, peers, data, task, repeats=1):
    """Each peer's median CPU time, or NaN if its interpreter was not given."""
    times = pd.Series(np.nan, peers)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data.csv")
        for peer in peers:
            option = OPTIONS.get(peer, "python")
            if not (program := getattr(run, option)):
                continue
            if not file.exists():
                data.to_csv(file, index=False, float_format="%.9g")
            script = ["-m", f"benchmarks.peers.scripts.time_{peer}"]
            if option == "rscript":
                script = [f"benchmarks/peers/scripts/time_{peer}.R"]
            command = [program, *script, file, str(repeats), task]
            times[peer] = float(subprocess.check_output(command, cwd=ROOT).split()[-1])
    return times
