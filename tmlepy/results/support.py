"""Say who has no support, in their own covariates, and what can be asked instead."""

import re
from collections.abc import Iterator

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.core.analysis import Analysis
from tmlepy.core.support import Gap
from tmlepy.errors import count
from tmlepy.learners.features import Features
from tmlepy.results.diagnostics import SHOWN, Finding
from tmlepy.results.labels import Labels

# The shares of a population from which a gap warns: a hole, and a thin end.
MATERIAL = {True: 0.01, False: 0.1}
MOST_CONDITIONS = 6
# A limit must shut out this share of the other rows, and this many for each row described.
LEAST_GAIN, NEAR_ENOUGH = 0.2, 0.05
DUMMY = re.compile(r"(?:C\()?([^:]*?)\)?\[T\.([^:]*)\]")


def findings(question: Labels, analysis: Analysis, can_trim: bool) -> Iterator[Finding]:
    """One finding on the largest gaps, if any estimator adjusts for anything."""
    if not analysis.roles:
        return
    weighed = [
        (abs(float(analysis.data.sampling.mean(gap.mass))), mean, gap)
        for mean, own in enumerate(analysis.gaps)
        for gap in own
    ]
    said: dict[bytes, str] = {}
    sharp = material = False
    for share, mean, gap in sorted(weighed, key=lambda one: -one[0] / MATERIAL[one[2].sharp]):
        large = share >= MATERIAL[gap.sharp]
        if (large or (share and not said)) and len(said) < SHOWN:
            said.setdefault(gap.longest.tobytes(), _sentence(gap, question.means[mean], question))
            sharp, material = sharp or gap.sharp, material or large
    if not said:
        yield Finding("Support", "No kind of person was found to lack followers.")
        return
    widened = "The textbook interval does not allow for this."
    if analysis.variance == "calibrated":
        widened = "Intervals are widened to allow for " + (
            "any outcome in such people." if sharp else "an error in extending the models to them."
        )
    yield Finding(
        "Support", " ".join([*said.values(), widened]), _advice(question, can_trim) * material
    )


def _sentence(gap: Gap, mean: str, question: Labels) -> str:
    when = ""
    if gap.period is not None and question.periods is not None:
        when = f" in period {question.periods[gap.period]}"
    rows = gap.longest & (gap.mass[: len(gap.longest)] != 0)
    rows = rows if rows.any() else gap.longest
    return (
        f"For {mean}, almost no outcome comes from people like the "
        f"{count(int(rows.sum()), 'row')} {who(gap.features, rows)}{when}."
    )


def _advice(question: Labels, can_trim: bool) -> str:
    if question.periodic:
        return (
            "The data can answer for the other people, for an earlier time, or for a regime that "
            "such people do follow."
        )
    if not can_trim:
        return "The data can answer for the other people: leave such people out of the question."
    return (
        "The data can answer for the people in whom both arms occur (trim()), or for a rule that "
        "such people do follow (tp.realistic)."
    )


def who(features: Features, rows: Flags) -> str:
    """A few limits on the covariates that hold these rows, and shut out most others."""
    x, (names, origin) = features.x.T, (features.columns.names, features.columns.origin)
    low, high = x[:, rows].min(axis=1), x[:, rows].max(axis=1)
    outside = np.concatenate([x < low[:, None], x > high[:, None]])
    others, limits = ~rows, dict[str, list[str]]()
    for _ in range(MOST_CONDITIONS):
        gains = np.count_nonzero(outside & others, axis=1)
        if gains.max() <= max(LEAST_GAIN * others.sum(), NEAR_ENOUGH * rows.sum()):
            break
        upper, column = divmod(int(gains.argmax()), len(x))
        limit = (high if upper else low)[column] + origin[column]
        subject, value = _condition(names[column], x[column], bool(upper), limit)
        limits.setdefault(subject, []).append(value)
        others &= ~outside[gains.argmax()]
    if not limits or others.sum() > rows.sum():
        return _tendencies(features, rows)
    return "with " + " and ".join(f"{key} {', '.join(sorted(own))}" for key, own in limits.items())


def _condition(name: str, values: Floats, upper: bool, limit: float) -> tuple[str, str]:
    if level := DUMMY.fullmatch(name):
        return f"{level[1]} {'other than' if upper else '='}", level[2]
    relation = "=" if len(np.unique(values)) == 2 else "at most" if upper else "at least"
    return f"{name} {relation}", f"{limit:z.4g}"


def _tendencies(features: Features, rows: Flags) -> str:
    """Where no limits fit: the covariates in which these rows differ most from the rest."""
    x, words = features.x.T, []
    shifts = (x[:, rows].mean(axis=1) - x.mean(axis=1)) / (x.std(axis=1) + 1e-300)
    for column in np.argsort(-np.abs(shifts))[: min(SHOWN, len(x) - 1)]:
        name, low = features.columns.names[column], bool(shifts[column] < 0)
        dummy = DUMMY.fullmatch(name) and " ".join(_condition(name, x[column], low, 0))
        words.append(dummy or f"{'low' if low else 'high'} {name}")
    return f"that tend to have {', '.join(words)}"
