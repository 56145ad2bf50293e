"""Find the outcome or the treatment among the covariates, also in disguise."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from tmlepy.arrays import Floats, Ints, take_rows
from tmlepy.errors import TmlepyError, count, listing
from tmlepy.inputs.outcome import Outcome
from tmlepy.inputs.treatment import Treatment
from tmlepy.learners.linalg import invert

# The share of a variable's variance that the covariates must leave unexplained.
UNEXPLAINED = 1e-8
# With fewer rows to spare than this, an exact fit can be chance.
SPARE_ROWS = 5
FEWEST_VALUES = 12


def check_leaks(
    x: Floats, names: Sequence[str], outcome: Outcome, treatment: Treatment | None
) -> None:
    """Look at a spread of rows first: an exact relation holds there too. Most data stop there."""
    observed = np.flatnonzero(outcome.observed)
    some = observed[:: max(1, len(observed) // (100 + 2 * x.shape[1]))]
    if _leak(x, names, outcome, treatment, some) and (
        message := _leak(x, names, outcome, treatment, observed, final=True)
    ):
        raise TmlepyError(message)


def _leak(
    x: Floats,
    names: Sequence[str],
    outcome: Outcome,
    treatment: Treatment | None,
    rows: Ints,
    final: bool = False,
) -> str | None:
    x, y = take_rows(x, rows), outcome.y[rows]
    suspects, roles = y[None], [f"outcome {outcome.name!r}"]
    if treatment is not None:
        arms = len(treatment.arms.labels)
        suspects = np.concatenate([suspects, treatment.arm[rows] == np.arange(arms)[:, None]])
        roles += [f"treatment {treatment.arms.name!r}"] * arms
    suspects = suspects - suspects.mean(axis=1, keepdims=True)
    inverse = invert(x.T @ x)
    coefs = suspects @ x @ inverse
    total = (suspects**2).sum(axis=1)
    exact = ((suspects - coefs @ x.T) ** 2).sum(axis=1) <= UNEXPLAINED * total
    spare = len(rows) - np.count_nonzero(inverse.diagonal())
    for line in np.flatnonzero(exact).tolist():
        involved = np.abs(coefs[line]) * x.std(axis=0) > 1e-3 * np.sqrt(total[line] / len(rows))
        if spare >= SPARE_ROWS or involved.sum() == 1 or not final:
            return _message([*compress(names, involved)], roles[line], len(rows))

    # A code or a dose has a value that marks an arm, though no straight line shows it.
    for line, members in enumerate(suspects[1:] > 0, 1):
        if members.sum() >= SPARE_ROWS:
            marks = ((x == x[members.argmax()]) == members[:, None]).all(axis=0)
            if marks.any():
                return _message([*compress(names, marks)], roles[line], len(rows))

    # A copy on another scale, such as the logarithm, rises or falls in step with the outcome.
    order = np.argsort(y)
    steps = np.sign(np.diff(y[order]))
    if not outcome.binary and steps.sum() >= FEWEST_VALUES:
        moves = np.sign(np.diff(x[order], axis=0))
        copies = np.abs(steps @ moves) == np.maximum(np.abs(moves).sum(axis=0), steps.sum())
        if copies.any():
            return _message([*compress(names, copies)], roles[0], len(rows))
    return None


def _message(columns: Sequence[str], role: str, rows: int) -> str:
    return (
        f"The {role} is determined exactly by {listing(columns)} in all {count(rows, 'row')}, so "
        "the covariates hold it in disguise. Adjust only for what came before the treatment: "
        "take out the copy, as in '. - name'."
    )
