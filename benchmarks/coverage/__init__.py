"""Simulations of how often intervals cover and tests reject."""

from functools import partial

from benchmarks.tables import percent


def by_parameter(run, title, scenarios, analyse, columns):
    """The TMLE's coverage of each true value. A column is (learners, n, replicates)."""
    labels = (f"{'GLMs' if learners else 'Learners'}, n = {n:,}" for learners, n, _ in columns)
    yield title, "Parameter", *labels
    for name, scenario in scenarios.items():
        shares = [
            run.simulate(scenario, partial(analyse, name, learners), n, reps)["coverage"]
            for learners, n, reps in columns
        ]
        for parameter in scenario.truth:
            yield name, f"`{parameter}`", *(percent(one[parameter, "tmle"]) for one in shares)
