"""Ten clusters, treated whole: the same samples, asked through three questions."""

from functools import partial

import numpy as np
from scipy.special import ndtr

import tmlepy as tp
from benchmarks.studies import study
from benchmarks.tables import percent

# Each question's formula, options, parameter and true value.
# Under either arm Y is normal with variance 4, and the event comes by time 1 if Y is negative.
QUESTIONS = {
    "tmle": ("Y ~ A | W + X", {}, "ate", 1),
    "longitudinal": ("Y ~ A | W + X", {}, "ate[always vs never]", 1),
    "survival": ("Surv(time, status) ~ A | W + X", {"times": [1]}, "ate at 1", ndtr(-0.5) - 0.5),
}


def generate(n, rng):
    """A cluster shares its arm, the covariate `W`, and a level that no model sees."""
    site = np.arange(10).repeat(n // 10)
    a = rng.permutation(np.arange(10) % 2)[site]
    w, level = rng.normal(size=(2, 10))[:, site]
    x, noise = rng.normal(size=(2, n))
    y = a + w + x + level + noise
    event, lost = np.exp(y / 2), rng.exponential(5, n)
    follow_up = {"time": np.minimum(event, lost), "status": (event <= lost) * 1}
    return {"Y": y, "A": a, "W": w, "X": x, "site": site, **follow_up}


def analyse(name, formula, options, data):
    model = getattr(tp, name)(formula, data, cluster="site", **options)
    return model.fit("glm", estimators=["tmle"])


@study()
def ten_clusters(run):
    """Ten clusters treated whole, through three questions."""
    yield "Question", "Parameter", "Samples answered", "Coverage"
    for name, (formula, options, parameter, truth) in QUESTIONS.items():
        scenario = tp.Scenario(generate, {parameter: truth})
        frame = run.simulate(scenario, partial(analyse, name, formula, options), 200, 600)
        row = frame.loc[parameter, "tmle"]
        yield f"`tp.{name}`", f"`{parameter}`", int(row["reps"]), percent(row["coverage"])
