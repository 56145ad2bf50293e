"""Run the studies behind the docs' tables. Without names, list them."""

import argparse
import os
import warnings
from pathlib import Path

# Before numpy loads: every time is for one thread, and small fits are slower on several.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MPLBACKEND="Agg")

import tmlepy as tp
from benchmarks import tables
from benchmarks.studies import Run, discover


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add("names", nargs="*", help="studies, or folders of them")
    mode("--write", action="store_true", help="replace each study's table in the docs")
    mode("--quick", action="store_true", help="a tiny trial, whose figures mean nothing")
    mode("--reps", type=int, help="another number of replicates")
    add("--jobs", type=int, default=1, help="processes for a coverage study; -1 for every core")
    # Not resolved, since a virtual environment's Python is a link to one without its packages.
    path = {"type": lambda text: Path(text).absolute()}
    add("--python", **path, help="a Python with cleverly, doubleml and causalestimate")
    add("--zepid", **path, help="a Python with zepid")
    add("--econml", **path, help="a Python with econml")
    add("--rscript", **path, help="an Rscript with tmle, lmtp, mice and grf")
    add("--genes", **path, help="Golub's data: a CSV with a column for each gene, and aml")
    add("--acic", **path, help="ACIC 2016's draws.csv.gz, with its other files beside it")
    options = vars(parser.parse_args())
    names, write, studies = options.pop("names"), options.pop("write"), discover()
    if not names:
        for name, study in studies.items():
            print(f"{name:34}{study.rows.__doc__.splitlines()[0]}")
        return

    # Refuse at once, not after hours of the studies that come first.
    chosen = {}
    for asked in names:
        found = {k: v for k, v in studies.items() if asked.rstrip("/") in (k, k.split("/")[0])}
        if not found:
            parser.error(f"there is no study or folder {asked!r}; give no name to list them")
        chosen |= found
    for option, value in options.items():
        if isinstance(value, Path) and not value.is_file():
            parser.error(f"--{option}: there is no file {value}")
    for name, study in chosen.items():
        if write and (absent := [f"--{need}" for need in study.needs if not options[need]]):
            parser.error(f"to write its whole table, {name} needs {' and '.join(absent)}")

    warnings.simplefilter("ignore", tp.TmlepyWarning)
    for name, study in chosen.items():
        print(f"\n{name}", flush=True)
        rows = []
        for row in study.rows(Run(**options)):
            rows.append(row)
            print(tables.line(row), flush=True)
        if write:
            print("Written to", tables.write(name, rows))


if __name__ == "__main__":
    main()
