"""Time and memory. The peers' environments import this too, so it needs no other package."""

import multiprocessing
import re
import statistics
import time
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def timed(work, clock=time.process_time):
    """What the work returns, and the seconds that it took."""
    start = clock()
    return work(), clock() - start


def seconds(work, repeats=1, clock=time.process_time):
    return statistics.median(timed(work, clock)[1] for _ in range(repeats))


def traced_megabytes(work):
    """The peak of Python's and numpy's memory; xgboost's own is not seen."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def peak_megabytes():
    """This process's peak, on Linux. `getrusage` would count its parent's too."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def apart(function, *arguments):
    """Call it in a new process, so that the peak of memory is its own."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, warnings.simplefilter, ("ignore",)) as pool:
        return pool.submit(function, *arguments).result()
