"""Table 23.1: a trait locus among interacting ones, adjusted for its flanking markers."""

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.book.recipe import Recipe, Run
from tmlepy.learners.glm import GLM
from tmlepy.questions.semiparametric.question import semiparametric
from tmlepy.simulation.drawing import Scenario

POSITIONS = np.array([60, 80, 90, 100, 120, 140, 150])


def _backcross(n: int, rng: np.random.Generator) -> dict[str, Floats]:
    """Under Haldane's map the markers are a Markov chain, so those not used need no drawing."""
    switch = np.r_[0.5, (1 - np.exp(-np.diff(POSITIONS) / 50)) / 2]
    m = dict(zip(POSITIONS, (rng.random((n, len(switch))) < switch).cumsum(1).T % 2.0, strict=True))
    pairs = m[60] * m[90] + m[90] * m[120] + m[120] * m[150] + m[150] * m[60]
    y = 5 + 1.2 * m[100] - 0.8 * pairs + rng.exponential(np.sqrt(10), n)
    return {"Y": y, **{f"M{place}": marker for place, marker in m.items()}}


def _analysis(data: pd.DataFrame) -> dict[str, float]:
    estimates = {}
    for flank in (40, 20):
        model = semiparametric(f"Y ~ M100 | M{100 - flank} + M{100 + flank}", data)
        results = model.fit(outcome_model="~ M100", treatment_model=GLM(family="gaussian"))
        estimates["initial"] = results["gcomp"].params["M100"]
        estimates[f"tmle_{flank}"] = results.params["M100"]
    return {f"initial_univariate_n600 {name}": value for name, value in estimates.items()}


TABLES = {
    "23.1": Recipe(
        "A simulated trait locus, adjusted for flanking markers",
        "the univariate column reproduces; the one from composite interval mapping is left out",
        500,
        lambda reps: [Run(Scenario(_backcross), _analysis, n=600)],
        r"(?P<column>.*)_n600",
        "600 backcross subjects; the locus at 100 cM has an effect of 1.2. The initial fit is "
        "univariate, and g is linear in the markers 20 or 40 cM to each side.",
        "The printed figures need markers coded 0 and 1. No estimate is centred on 1.2, because "
        "interacting markers lie inside the flanks.",
    )
}
