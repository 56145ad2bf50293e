"""Say who has no support, in their own covariates, and what can be asked instead."""

import re
from collections.abc import Iterator

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.core.analysis import Analysis
from tmlepy.core.support import Gap
from tmlepy.errors import count
from tmlepy.learners.features import Features
from tmlepy.results.diagnostics import SHOWN, SMALLER_CHANGE, incremental
from tmlepy.results.findings import Finding
from tmlepy.results.labels import Labels

# The shares of a population from which a gap warns: a hole, and a thin end.
MATERIAL = {True: 0.01, False: 0.1}
MOST_CONDITIONS = 6
# A limit must shut out this share of the other rows, and this many for each row described.
LEAST_GAIN, NEAR_ENOUGH = 0.2, 0.05
DUMMY = re.compile(r"(?:C\()?([^:]*?)\)?\[T\.([^:]*)\]")


def findings(
    question: Labels, analysis: Analysis, can_trim: bool, has_intervals: bool
) -> Iterator[Finding]:
    """One finding on the largest gaps, if any estimator adjusts for anything."""
    if not analysis.roles:
        return
    weighed = [
        (abs(float(analysis.data.sampling.mean(gap.mass))), mean, gap)
        for mean, own in enumerate(analysis.gaps)
        for gap in own
    ]
    weighed = [one for one in weighed if one[0]]
    material = [one for one in weighed if one[0] >= MATERIAL[one[2].sharp]]
    if not weighed:
        yield Finding("Support", "No kind of person was found to lack followers.")
        return
    # Each gap is told once, for the first mean that has it. Subgroups come last.
    told: dict[int, tuple[int, Gap]] = {}
    for _, mean, gap in material or [max(weighed, key=lambda one: one[0])]:
        told.setdefault(id(gap.longest), (mean, gap))
    said: dict[str, list[str]] = {}
    for mean, gap in sorted(told.values(), key=lambda one: not one[1].sharp)[: 2 * SHOWN]:
        said.setdefault(_people(gap, question), []).append(question.means[mean])
    sentences = [
        f"For {' and for '.join(dict.fromkeys(means[:2]))}, almost no outcome comes from people "
        f"like {people}."
        for people, means in [*said.items()][:SHOWN]
    ]
    sharp = any(gap.sharp for _, gap in told.values())
    widened = "The textbook interval does not allow for this."
    if analysis.variance == "calibrated":
        widened = "Intervals are widened to allow for " + (
            "any outcome in them, within its observed range."
            if sharp
            else "an error in extending the models to them."
        )
    advice = _advice(question, can_trim and question.arms is not None) * bool(material)
    yield Finding("Support", " ".join(sentences + [widened] * has_intervals), advice)


def _people(gap: Gap, question: Labels) -> str:
    if gap.elsewhere:
        size = count(int(gap.longest.sum()), "row")
        return f"the population's {size} {who(gap.features, gap.longest)}"
    members = gap.mass[: len(gap.longest)] != 0
    rows = gap.longest & members if (gap.longest & members).any() else gap.longest
    words = f"the {count(int(rows.sum()), 'row')} {who(gap.features, rows)}"
    if (rest := members & ~rows).sum() > rows.sum() / 5:
        words += f", or the {rest.sum():,} {who(gap.features, rest)}"
    if gap.period is None or question.periods is None:
        return words
    return f"{words} in period {question.periods[gap.period]}"


def _advice(question: Labels, can_trim: bool) -> str:
    if question.doses:
        return SMALLER_CHANGE if question.regimes else "Ask about a narrower range of doses."
    other = ", or about a rule that they do follow (regimes=)" * can_trim
    if question.periodic:
        other = ", about an earlier time, or about a regime that they do follow"
    overlap = " With learners for the treatment, trim() keeps those in whom both arms occur."
    advice = f"Ask about the cohort without such people{other}."
    return advice + overlap * can_trim + incremental(question)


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
    for key in [one for one in limits if one.endswith(" at least")]:
        if limits.get(top := key.replace(" at least", " at most")) == limits[key]:
            limits[key.replace(" at least", " =")] = limits.pop(key)
            del limits[top]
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
    for column in 1 + np.argsort(-np.abs(shifts[1:]))[: min(SHOWN, len(x) - 1)]:
        name, low = features.columns.names[column], bool(shifts[column] < 0)
        values = np.unique(x[column]) + features.columns.origin[column]
        level = " ".join(_condition(name, values, low, values[0 if low else -1]))
        words.append(level if len(values) == 2 else f"{'low' if low else 'high'} {name}")
    return f"that tend to have {', '.join(words)}"
