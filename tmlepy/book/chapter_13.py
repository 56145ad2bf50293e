"""Table 13.1, and the finite populations from which case-control studies are drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.random import Generator

from tmlepy.arrays import Ints
from tmlepy.book.recipe import Recipe, Run
from tmlepy.inputs.designs import CaseControl
from tmlepy.inputs.options import estimator
from tmlepy.questions.tmle.question import tmle
from tmlepy.simulation.drawing import Scenario
from tmlepy.simulation.scenarios import rare_disease

POPULATIONS = 25
QUESTION = "Y ~ A | ."
# The true Q and g of each simulation.
CORRECT = {
    1: ("~ A * log(W1) + I((1 - A) * sin(W1^2))", "~ W1 + I(W1^2)"),
    2: ("~ A * W1", "~ sin(W1)"),
}
SIZES = {
    1: [(250, 250), (500, 500), (500, 1000), (1000, 1000), (1000, 2000)],
    2: [(100, 250), (250, 250), (250, 500), (500, 500)],
}


@dataclass(frozen=True)
class Population:
    """Some people, and the odds ratio from the correct model fitted to all of them."""

    people: pd.DataFrame
    odds_ratio: float
    cases: Ints
    controls: Ints

    @classmethod
    def of(cls, people: pd.DataFrame, outcome_model: str) -> Population:
        fit = tmle(QUESTION, people).fit(
            outcome_model=outcome_model, estimators="gcomp", variance="ic"
        )
        return cls(
            people, fit.params["odds_ratio"], *(np.flatnonzero(people["Y"] == y) for y in (1, 0))
        )

    @property
    def prevalence(self) -> float:
        return len(self.cases) / len(self.people)

    def rows(self, *chosen: Ints) -> pd.DataFrame:
        return self.people.take(np.concatenate(chosen))


def seeds() -> Scenario:
    """Each replicate draws its own studies, from a seed. The analysis returns their errors."""
    return Scenario(_seed, {"mean": 0.0})


def _seed(n: int, rng: Generator) -> dict[str, Ints]:
    return {"seed": rng.integers(2**62, size=1)}


def seeded(study: Callable[[Generator], dict[str, float]], data: pd.DataFrame) -> dict[str, float]:
    return study(np.random.default_rng(data["seed"].item()))


@cache
def _population(simulation: int, number: int) -> Population:
    people = rare_disease(simulation).sample((120_000, 80_000)[simulation - 1], number)
    return Population.of(people, CORRECT[simulation][0])


def _errors(simulation: int, rng: Generator) -> dict[str, float]:
    population = _population(simulation, int(rng.integers(POPULATIONS)))
    q, g = ({"c": correct, "m": "glm"} for correct in CORRECT[simulation])
    iptw, targeted = (estimator(name, truncation=0) for name in ("iptw_rare", "tmle"))
    fits = {
        "cc": {"iptw_c": iptw, "ccw_mle_c": estimator("gcomp"), "ccw_tmle_cc": targeted},
        "cm": {"iptw_m": iptw, "ccw_tmle_cm": targeted},
        "mc": {"ccw_mle_m": estimator("gcomp"), "ccw_tmle_mc": targeted},
    }
    errors = {}
    for cases, controls in SIZES[simulation]:
        study = population.rows(
            rng.choice(population.cases, cases, replace=False),
            rng.choice(population.controls, controls, replace=False),
        )
        model = tmle(QUESTION, study, design=CaseControl(population.prevalence))
        for key, estimators in fits.items():
            res = model.fit(
                outcome_model=q[key[0]],
                treatment_model=g[key[1]],
                estimators=estimators,
                variance="ic",
            )
            for label, value in res.summary_frame().loc["odds_ratio", "estimate"].items():
                errors[f"sim{simulation}_cases{cases}_controls{controls} {label}"] = (
                    value - population.odds_ratio
                )
    return errors


def _runs(reps: int) -> list[Run]:
    return [Run(seeds(), partial(seeded, partial(_errors, simulation))) for simulation in SIZES]


TABLES = {
    "13.1": Recipe(
        "Odds ratios from independent case-control studies",
        "does not reproduce: every cell is relative to an IPTW figure that cannot be had",
        1000,
        _runs,
        r"(?P<block>sim\d)_(?P<column>.*)",
        f"Studies are drawn from {POPULATIONS} finite populations, each scored against its own "
        "odds ratio. The letters give Q and then g: c is correct, and m has main terms. g is not "
        "bounded.",
        "Simulation 2's exp must be expit. The printed MSE of IPTW does not fall with the sample "
        "size, and ours does. Dividing it by a printed RE gives an MSE that ours is near.",
        baseline="iptw_m",
    )
}
