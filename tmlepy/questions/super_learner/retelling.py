"""The explanation of a super learner."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tmlepy.learners.ensemble import Ensemble
from tmlepy.results.explanation import NO_ROWS, ExplainedStep, Shown, for_each, step, tabled


def ensemble_steps(
    ensemble: Ensemble,
    shown: Shown,
    risks: pd.DataFrame,
    predictions: pd.DataFrame,
    notes: Sequence[str],
) -> Iterator[ExplainedStep]:
    """`shown` are some of the rows that the candidates were fitted to."""
    held_out = {
        ("Z", name): own for name, own in zip(ensemble.fits, ensemble.out_of_fold, strict=True)
    }
    candidates, own = risks.iloc[:-1], risks.iloc[-1]
    yield step(
        "State the question",
        [r"\bar Q = \operatorname{argmin} E[L(O, \bar Q(W))]"],
        [
            "The aim is the function of the predictors W with the least loss L in new people, "
            "whose data are O.",
            *notes,
        ],
        NO_ROWS,
    )
    yield step(
        "Predict each row without it",
        [r"Z_{i,j} = \bar Q_{j, \text{without the fold of } i}(W_i)"],
        ["Each candidate j is fitted without each fold in turn, and predicts that fold."],
        shown.table(held_out),
    )
    yield step(
        "Measure each candidate's risk",
        [r"R_j = \frac{1}{n} \sum_i L(O_i, Z_{i,j})"],
        [
            "The risk is the average loss of those predictions, with any weights for sampling or "
            "censoring. A hazard's loss is summed over a person's periods. The best single "
            f"candidate is {candidates['cv_risk'].idxmin()}."
        ],
        tabled(candidates[["cv_risk", "std_err"]]),
    )
    yield step(
        "Weigh the candidates",
        [
            r"\alpha = \operatorname{argmin} \sum_i L\left(O_i, \sum_j \alpha_j Z_{i,j}\right)",
            r"\alpha_j \ge 0, \qquad \sum_j \alpha_j = 1",
        ],
        [
            "The discrete method gives all the weight to one candidate, and the convex one may "
            f"share it out. Here alpha is {for_each(ensemble.weights, ensemble.fits)}."
        ],
        shown.table(held_out | {("", "mixed"): np.dot(ensemble.weights, ensemble.out_of_fold)}),
    )
    yield step(
        "Predict with the mixture",
        [r"\bar Q(W) = \sum_j \alpha_j \bar Q_j(W)"],
        [
            "The fitted values come from the candidates as fitted to all the data. The "
            "cross-validated ones come from candidates that never saw the row, and give the "
            f"super learner's own risk: {own['cv_risk']:.4g}, with the standard error "
            f"{own['std_err']:.4g}."
        ],
        tabled(predictions, (f"row {label}" for label in predictions.index)),
    )
