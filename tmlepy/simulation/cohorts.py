"""Simulated cohorts with treatments over time. None of them holds a real patient."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import check_count
from tmlepy.simulation.drawing import Scenario, coin

# A regime's treatment from the period, the covariate and the last treatment.
type Rule = Callable[[int, Floats, Floats], Flags]
TRUTH_PEOPLE = 400_000


def _long(periods: list[dict[str, Floats]], time: str, endings: tuple[str, ...]) -> pd.DataFrame:
    """Stack the periods, each with only those whose follow-up has not ended."""
    frames, present = [], np.ones(len(periods[0][endings[0]]), dtype=bool)
    for number, columns in enumerate(periods, 1):
        frames.append(
            pd.DataFrame({"id": np.arange(len(present)) + 1, time: number, **columns})[present]
        )
        present = present & ~np.any([columns[name] == 1 for name in endings], axis=0)
    long = pd.concat(frames).sort_values(["id", time], ignore_index=True)
    return long.astype({name: int for name in long if (long[name] % 1 == 0).all()})


def _risks(
    draw: Callable[..., list[dict[str, Floats]]], event: str, rules: dict[str, Rule]
) -> dict[str, float]:
    """The truth, from a large cohort that follows each rule and is never censored."""
    truth, risks = {}, {}
    for name, rule in rules.items():
        periods = draw(TRUTH_PEOPLE, np.random.default_rng(0), rule)
        risks[name] = 1 - np.cumprod(
            [1 - period[f"{event} hazard"] for period in periods], axis=0
        ).mean(axis=1)
        first = next(iter(risks))
        for time, (risk, base) in enumerate(
            zip(risks[name].tolist(), risks[first].tolist(), strict=True), 1
        ):
            truth[f"risk[{name}] at {time}"] = risk
            truth |= {f"ate[{name} vs {first}] at {time}": risk - base} if name != first else {}
    return truth


def _period(
    rng: Generator, event: str, hazard: Floats, loss: Floats, rule: Rule | None
) -> dict[str, Floats]:
    if rule is not None:
        return {f"{event} hazard": hazard}
    lost = coin(rng, loss)
    return {"lost": lost, event: np.where(lost, np.nan, coin(rng, hazard))}


def _starting(
    periods: int, n: int, rng: Generator, rule: Rule | None = None
) -> list[dict[str, Floats]]:
    age, root, art, rows = (
        rng.normal(40, 9, n).round().clip(1),
        rng.normal(19.5, 3.2, n),
        np.zeros(n),
        [],
    )
    for period in range(periods):
        root = np.maximum(root + (period > 0) * (2 * art - 1.2 + rng.normal(0, 1.2, n)), 2)
        cd4, chance = (root**2).round(), expit(-0.6 - 0.45 * (root - 17) + 0.02 * (age - 40))
        art = np.maximum(art, coin(rng, chance) if rule is None else rule(period, cd4, art))
        hazard = expit(-2.7 - 0.22 * (root - 17) + 0.03 * (age - 40) - 0.9 * art)
        ending = _period(rng, "aids", hazard, expit(-3 + 0.08 * (root - 17) - 0.4 * art), rule)
        rows.append({"age": age, "cd4": cd4, "art": art, **ending})
    return rows


def _cohort(
    draw: Callable[..., list[dict[str, Floats]]], time: str, event: str, n: int, rng: Generator
) -> pd.DataFrame:
    return _long(draw(n, rng), time, ("lost", event))


@cache
def when_to_start(periods: int = 4) -> Scenario:
    """Chapter 26's question in a simulated HIV cohort: start therapy below a CD4 of 350, or of 200?

    A long frame of `id`, `visit`, `age`, `cd4`, `art` (which never stops), `lost` and `aids`. The
    truth is for the regimes ``late`` (200) and ``early`` (350).

    Examples
    --------
    >>> import tmlepy as tp
    >>> cohort = tp.scenarios.when_to_start().sample(500)
    """
    check_count("periods", periods, 1)
    draw = partial(_starting, periods)
    truth = _risks(
        draw,
        "aids",
        {"late": lambda t, cd4, art: cd4 < 200, "early": lambda t, cd4, art: cd4 < 350},
    )
    return Scenario(
        partial(_cohort, draw, "visit", "aids"), truth, "Simulated HIV cohort: when to start"
    )


def _switching(
    periods: int, n: int, rng: Generator, rule: Rule | None = None
) -> list[dict[str, Floats]]:
    root, load, switched, rows = rng.normal(16, 3, n), rng.normal(4, 0.7, n), np.zeros(n), []
    for period in range(periods):
        if period:
            load = 0.7 * load + 1.25 - 0.6 * switched + rng.normal(0, 0.35, n)
            root = np.maximum(root + 0.9 * (3.2 - load) + rng.normal(0, 1, n), 2)
        cd4, chance = (root**2).round(), expit(-1.2 - 0.15 * (root - 16) + 0.6 * (load - 4))
        switched = np.maximum(
            switched, coin(rng, chance) if rule is None else rule(period, cd4, switched)
        )
        hazard = expit(-3.1 - 0.2 * (root - 16) + 0.4 * (load - 4) - 0.3 * switched)
        ending = _period(rng, "death", hazard, expit(-3.3 + 0.3 * (load - 4)), rule)
        rows.append({"cd4": cd4, "viral_load": load.round(2), "switched": switched, **ending})
    return rows


@cache
def when_to_switch(periods: int = 6) -> Scenario:
    """Chapter 24's question in a simulated HIV cohort: how soon to switch a failing therapy?

    A long frame of `id`, `visit`, `cd4`, `viral_load` (log10), `switched` (for good), `lost` and
    `death`. The truth is for the regimes ``never`` and ``always``.

    Examples
    --------
    >>> import tmlepy as tp
    >>> cohort = tp.scenarios.when_to_switch().sample(500)
    """
    check_count("periods", periods, 1)
    draw = partial(_switching, periods)
    truth = _risks(
        draw, "death", {"never": lambda t, cd4, a: cd4 < 0, "always": lambda t, cd4, a: cd4 >= 0}
    )
    return Scenario(
        partial(_cohort, draw, "visit", "death"), truth, "Simulated HIV cohort: when to switch"
    )


# Table 25.1, by centre and cycle: the coefficients of success, and of going on to the cycle.
SUCCESS = (
    np.array(
        [
            [(61, -55, 4.5), (13, -45, 1.2), (60, -40, 1.5)],
            [(65, -70, 3.3), (19, -49, 1.7), (80, -50, 1)],
        ]
    )
    / 100
)
GOING_ON = np.array([[(40, 10), (-45, 32), (-30, 5)], [(40, 9), (-50, 34), (-40, 6)]]) / 100


def _women(n: int, rng: Generator) -> tuple[dict[str, Floats], Floats, Floats]:
    """Their baseline, and their chances of success and of going on in each later cycle."""
    centre, age = coin(rng, 0.517, n), rng.normal(33, 4.4, n)
    embryos = np.minimum(rng.negative_binomial(3.3**2 / 4.2, 3.3 / 7.5, n), 23) * 1.0
    terms, own = (
        np.array([age**0, np.log(age), np.log(5 + np.minimum(embryos, 5) ** 5)]),
        centre.astype(int),
    )
    success = expit(np.einsum("njk,kn->jn", SUCCESS[own], terms))
    going_on = expit(np.einsum("njk,kn->jn", GOING_ON[own], [age**0, embryos]))
    return (
        {"centre": centre, "age": age, "embryos": embryos, "L0": coin(rng, 0.21, n)},
        success,
        going_on,
    )


def _cycles(n: int, rng: Generator) -> dict[str, Floats]:
    columns, success, going_on = _women(n, rng)
    trying, done = 1 - columns["L0"], columns["L0"]
    for cycle in range(3):
        trying = trying * coin(rng, going_on[cycle])
        columns[f"A{cycle}"] = trying + done
        won = trying * coin(rng, success[cycle])
        trying, done = trying - won, done + won
        columns[f"L{cycle + 1}"] = done
    return columns


@cache
def fertility() -> Scenario:
    """Chapter 25: up to four cycles of in vitro fertilization, with a stand-in for the baseline.

    `L0` to `L3` mark success so far, and `A0` to `A2` going on. Both stay 1 after a success, and 0
    after giving up. The truth is the chance of success had nobody given up.

    Examples
    --------
    >>> import tmlepy as tp
    >>> round(tp.scenarios.fertility().truth["mean"], 2)
    0.65
    """
    _, success, _ = _women(TRUTH_PEOPLE, np.random.default_rng(0))
    return Scenario(
        _cycles, {"mean": 1 - 0.79 * float((1 - success).prod(axis=0).mean())}, "Chapter 25"
    )
