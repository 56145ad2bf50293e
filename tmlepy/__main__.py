"""`python -m tmlepy` prints the NHEFS comparison."""

import tmlepy as tp

FORMULA = (
    "wt82_71 ~ qsmk | sex + race + age + C(education) + smokeintensity + smokeyrs"
    " + C(exercise) + C(active) + wt71"
)


def main() -> None:
    print(tp.tmle(FORMULA, tp.datasets.load("nhefs")).fit().summary())


if __name__ == "__main__":
    main()
