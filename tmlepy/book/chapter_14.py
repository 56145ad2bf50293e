"""Tables 14.2 to 14.4: matched against independent controls."""

import itertools
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.random import Generator

from tmlepy.arrays import Ints
from tmlepy.book.chapter_13 import POPULATIONS, QUESTION, Population, seeded, seeds
from tmlepy.book.recipe import Recipe, Run
from tmlepy.inputs.designs import CaseControl
from tmlepy.questions.tmle.question import tmle
from tmlepy.simulation.scenarios import matching_risks, nine_confounders

PEOPLE, CASES = 35_000, 1045


def _standardized_risks(data: pd.DataFrame) -> dict[str, float]:
    """Set one covariate, and leave the treatment and the others as they were."""
    w = np.array([*itertools.product([0.0, 1.0], repeat=9)]).T
    g, risks = matching_risks(w)[0], {}
    for index, value in itertools.product(range(9), (0, 1)):
        q = matching_risks(np.where(np.arange(9)[:, None] == index, value, w))[1]
        risks[f"w{index + 1}_is_{value} population standardised_risk"] = np.mean(
            g * q[1] + (1 - g) * q[0]
        )
    return risks


@cache
def _population(number: int) -> Population:
    """One with the book's number of cases."""
    people = nine_confounders().sample(2 * PEOPLE, number)
    kept = people.groupby("Y").cumcount() < np.where(people["Y"] == 1, CASES, PEOPLE - CASES)
    return Population.of(people[kept], "glm")


def _error(population: Population, study: pd.DataFrame, **matching: str) -> float:
    model = tmle(QUESTION, study, design=CaseControl(population.prevalence, **matching))  # type: ignore[arg-type]
    fit = model.fit("glm", estimators="gcomp", variance="ic")
    return fit.params["odds_ratio"] - population.odds_ratio


def _matches(wanted: Ints, offered: Ints) -> Ints:
    """The places of the first offered controls that fill the numbers wanted at each level."""
    return np.concatenate(
        [np.flatnonzero(offered == level)[:number] for level, number in enumerate(wanted)]
    )


def _errors(screened: bool, rng: Generator) -> dict[str, float]:
    """With `screened`, the independent study keeps all the controls that matching looked at."""
    population, errors = _population(int(rng.integers(POPULATIONS))), {}
    people = population.people
    for number, ratio in itertools.product((200, 500, 1000), (1, 2)):
        cases = rng.choice(population.cases, number, replace=False)
        offered = rng.choice(population.controls, 10 * number * ratio, replace=False)
        independent = None
        for index in range(1, 10):
            w = people[f"W{index}"].to_numpy(np.intp)
            places = _matches(ratio * np.bincount(w[cases], minlength=2), w[offered])
            risk = np.bincount(w, people["Y"]) / np.bincount(w)
            study = population.rows(cases, offered[places])
            study["risk"] = risk[study[f"W{index}"].to_numpy(np.intp)]
            controls = number * ratio
            if screened:  # Each search for a match starts afresh.
                chance = np.bincount(w[population.controls]) / len(population.controls)
                controls = rng.geometric(chance[w[cases]].repeat(ratio)).sum()
            if screened or independent is None:
                independent = _error(population, population.rows(cases, offered[:controls]))
            key = f"match_w{index}_1to{ratio}_cases{number}"
            errors[f"{key} ccw_matched"] = _error(population, study, stratum_risk="risk")
            errors[f"{key} ccw_independent"] = independent
            errors[f"{key} ccw_independent mean_controls"] = controls
    return errors


def _runs(screened: bool, reps: int) -> list[Run]:
    return [Run(seeds(), partial(seeded, partial(_errors, screened)))]


TABLES = {
    "14.2": Recipe(
        "The risk with one covariate set to 0 or 1",
        "close: ours is exact, and the book's is from one population",
        2,
        lambda reps: [Run(seeds(), _standardized_risks)],
        r"(?P<row>w\d)_(?P<column>.*)",
        "The average of the true Q over the treatment and the other covariates; nothing is "
        "simulated.",
    ),
    **{
        number: Recipe(
            f"Matched against {controls}",
            "close, but only without targeting",
            1000,
            partial(_runs, screened),
            r"(?P<block>match_w\d)_(?P<column>.*)",
            f"The odds ratio in studies drawn from {POPULATIONS} populations of {PEOPLE:,} with "
            f"{CASES:,} cases, each scored against its own. An RE above 1 favours not matching.",
            "The estimator is weighted g-computation from the correct Q. Overlap is so poor that "
            "a TMLE has several times the printed MSE; the book's behaves like an update that does "
            "nothing.",
            baseline="ccw_matched",
            usual_reps=200,
        )
        for number, screened, controls in (
            ("14.3", False, "as many independent controls"),
            ("14.4", True, "all the controls screened for matching"),
        )
    },
}
