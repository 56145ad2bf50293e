"""What a study is, and the settings that it runs under."""

import importlib
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import joblib

import tmlepy as tp

FOLDERS = "coverage", "speed", "peers"
SEED = 2011


@dataclass(frozen=True)
class Study:
    """`rows` takes a `Run` and yields a header, then rows. `needs` names the runner's options."""

    rows: Callable
    needs: tuple[str, ...]


def study(*needs):
    return lambda rows: Study(rows, needs)


def discover():
    """Every study, named by its folder and its function."""
    found = {}
    for folder in FOLDERS:
        for module in pkgutil.iter_modules([Path(__file__).with_name(folder)]):
            members = vars(importlib.import_module(f"benchmarks.{folder}.{module.name}"))
            found |= {f"{folder}/{k}": v for k, v in members.items() if isinstance(v, Study)}
    return found


def note(text):
    """For what is worth seeing but is no part of the table."""
    print(text, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Run:
    """The runner's options."""

    quick: bool = False
    reps: int | None = None
    jobs: int = 1
    python: Path | None = None
    zepid: Path | None = None
    econml: Path | None = None
    rscript: Path | None = None
    genes: Path | None = None
    acic: Path | None = None

    def count(self, usual):
        """The number of replicates."""
        return 2 if self.quick else self.reps or usual

    def size(self, usual, tiny=300):
        """The size of a timed job."""
        return min(usual, tiny) if self.quick else usual

    def replicates(self, usual):
        """The keywords that tmlepy's simulations share."""
        return {"reps": self.count(usual), "n_jobs": self.jobs, "progress": False}

    def simulate(self, scenario, analysis, n, reps):
        """The figures of `tp.simulate`. It leaves out refused samples, so they are noted."""
        done = tp.simulate(scenario, analysis, n=n, seed=SEED, **self.replicates(reps))
        for reason, times in done.failures["reason"].value_counts().items():
            note(f"{times} failed at n = {n:,}: {reason}")
        return done.summary_frame()

    def map(self, function, items):
        """For studies that seed their own samples, or measure what `tp.simulate` does not."""
        return joblib.Parallel(self.jobs)(map(joblib.delayed(function), items))
