"""Run every table at its default number of replicates, and count the cells that agree.

    python benchmarks/book_tables.py [NUMBER ...] [--reps N]

Prints a Markdown table, with each run's CPU time and peak memory, and then every cell that does
not agree.
"""

import speed  # noqa: F401  First, since it limits the threads.  # isort: skip

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pandas as pd

import tmlepy as tp


def measured(reps, number):
    start = time.process_time()
    frame = tp.book.table(number, reps=reps, n_jobs=1, progress=False).frame
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return frame, f"{time.process_time() - start:,.1f} s | {peak:,.0f} MB"


def main():
    listed, frames = tp.book.tables().query("runs"), {}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", default=listed.index)
    parser.add_argument("--reps", type=int)
    args = parser.parse_args()
    print("| Table | Cells that agree | Time | Memory | Status |\n|---|--:|--:|--:|---|")
    # A new process for each table, so that the peak is its own.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        runs = pool.map(partial(measured, args.reps), args.numbers)
        for number, (frame, cost) in zip(args.numbers, runs, strict=True):
            frames[number] = frame
            agrees, status = frame["agrees"].dropna(), listed.loc[number, "status"]
            print(f"| {number} | {agrees.sum()} of {len(agrees)} | {cost} | {status} |", flush=True)
    cells = pd.concat(frames).droplevel(1)
    print("\n" + cells[~cells["agrees"].fillna(True)].drop(columns="agrees").to_string())


if __name__ == "__main__":
    main()
