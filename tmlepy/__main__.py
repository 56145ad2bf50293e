"""The command line: `python -m tmlepy` and `python -m tmlepy table 7.1`."""

import argparse
from collections.abc import Sequence

import tmlepy as tp

FORMULA = (
    "wt82_71 ~ qsmk | sex + race + age + C(education) + smokeintensity + smokeyrs"
    " + C(exercise) + C(active) + wt71"
)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tmlepy",
        description="With no command, compare four estimators on the NHEFS data.",
    )
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("tables", help="list the book's tables")
    table = commands.add_parser("table", help="reproduce one of the book's tables")
    table.add_argument("number", help="such as 7.1")
    table.add_argument("--reps", type=int, help="replicates (default: as in the book)")
    table.add_argument("--seed", type=int, default=0)
    table.add_argument("--jobs", type=int, help="workers; -1 for every core")
    table.add_argument("--format", choices=["text", "html", "latex"], default="text")
    args = parser.parse_args(arguments)
    if args.command is None:
        print(tp.tmle(FORMULA, tp.datasets.load("nhefs")).fit().summary())
    elif args.command == "tables":
        for number, title, runs, status in tp.book.tables().itertuples():
            print(f"{number:<5} {title}\n      {'runs' if runs else 'does not run'}: {status}")
    else:
        try:
            result = tp.book.table(args.number, reps=args.reps, seed=args.seed, n_jobs=args.jobs)
        except tp.TmlepyError as error:
            parser.error(str(error))
        print(getattr(result, f"as_{args.format}")())


if __name__ == "__main__":
    main()
