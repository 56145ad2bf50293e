"""Table 7.1: logistic and linear fluctuations of a continuous outcome."""

from tmlepy.book.recipe import Recipe, Run, Specifications, at_bounds, book_tmle
from tmlepy.simulation.scenarios import bounded_outcome


def _runs(reps: int) -> list[Run]:
    estimators = at_bounds(
        {"": (0.01, 0.99)},
        mle="gcomp",
        iptw="iptw",
        aiptw="aiptw",
        tmle_logistic=book_tmle(winsorize=0.01),
        tmle_linear=book_tmle("single_linear", winsorize=0.01),
    )
    runs = []
    for number in (1, 2):
        models = {
            f"sim{number}_q_correct": {},
            f"sim{number}_q_misspecified": {"outcome_model": "~ A"},
        }
        runs.append(
            Run(bounded_outcome(number), Specifications("Y ~ A | W1 + W2 + W3", models, estimators))
        )
    return runs


TABLES = {
    "7.1": Recipe(
        "Estimators of a continuous outcome's effect under good and poor overlap",
        "reproduces, with two choices that the book does not state",
        1000,
        _runs,
        r"(?P<block>sim\d)_(?P<column>.*)",
        "Samples of 1,000 rows; the true effect is 1. The logistic g is correct and kept between "
        "0.01 and 0.99; the misspecified Q is Y ~ A. The TMLEs have one clever covariate.",
        "The printed figures need normalized IPTW weights, and, for the TMLEs alone, an outcome "
        "winsorized at its 1st and 99th percentiles. The row printed as 'TMLE' is the linear one.",
    )
}
