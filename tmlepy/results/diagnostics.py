"""Chapter 10's checks of positivity, and others that say when not to trust a fit."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.core.analysis import Analysis, Answer
from tmlepy.core.nuisance import CENSORING, Fits, NuisanceFit
from tmlepy.errors import count
from tmlepy.inference.reported import Reported
from tmlepy.results.findings import Finding
from tmlepy.results.labels import Labels

MOST_TRUNCATED = 0.1
FEWEST_EVENTS = 5
FEWEST_EFFECTIVE_SHARE = 0.25
MOST_VARIANCE_SHARE = 0.2
SHOWN = 3
SMALLER_CHANGE = "Ask about a smaller change, or one that stops at a dose that such people had."
INCREMENTAL = " An incremental effect, regimes=tp.odds_times(2), needs no overlap."


def remedy(question: Labels) -> str:
    if question.doses:
        return "Compare truncation_path(), or ask about doses nearer to those received."
    if question.periodic:
        return "Compare truncation_path(), or ask about an earlier time." + incremental(question)
    advice = "Compare truncation_path(), run eta_bias(), or narrow the question with trim()."
    return advice + incremental(question)


def incremental(question: Labels) -> str:
    """The offer of a question that needs no overlap, where it can be asked."""
    each = [arms for arms in question.period_arms or [question.arms] if arms]
    two_arms = bool(each) and all(len(arms.labels) == 2 for arms in each)
    return INCREMENTAL * (two_arms and question.takes_regimes and not question.odds)


def truncation(rows: Flags, question: Labels) -> Finding:
    number = int(np.count_nonzero(rows))
    share = number / (len(rows) if question.trimmed is None else question.trimmed.sum())
    what = "The weight" if question.doses else "The probability of some arm"
    finding = f"{what} was truncated in {count(number, 'row')} ({share:.1%})."
    advice = (
        "The data say little about such rows, so the estimate leans on the models. "
        f"{remedy(question)}"
    )
    return Finding("Truncation", finding, advice * bool(share > MOST_TRUNCATED))


def separation(
    fits: Mapping[str, NuisanceFit], question: Labels, analysis: Analysis
) -> Iterator[Finding]:
    for role in analysis.models:
        root = fits[role].root if role in fits else None
        if root is None:
            continue
        model = f"The {question.role(role)} model"
        # It does no harm that a group has no missing outcomes, or no access to the treatment.
        harmless = role in question.harmless or (
            role == CENSORING and fits[role].values.min() > 1e-6
        )
        if not root.converged:
            yield Finding("Separation", f"{model} did not converge.", "Use fewer terms.")
        elif root.separated and not harmless:
            finding = f"{model} shows separation: it predicts some rows with certainty."
            yield Finding(
                "Separation", finding, "Merge rare categories, or use fewer terms or 'lasso'."
            )


def scarcity(question: Labels, analysis: Analysis) -> Iterator[Finding]:
    event_counts = analysis.event_counts
    found: dict[str, None] = {}
    numbers = event_counts.scarcer if event_counts.binary else event_counts.outcomes
    for mean in np.flatnonzero(np.minimum(numbers, analysis.units) < FEWEST_EVENTS).tolist():
        noun = "event" if event_counts.events[mean] == numbers[mean] else "non-event"
        few = f"have {count(numbers[mean], noun if event_counts.binary else 'observed outcome')}"
        if numbers[mean] >= FEWEST_EVENTS:
            few = f"come from {count(analysis.units[mean], 'cluster')}"
        found[f"The rows with {question.means[mean]} {few}."] = None
    if found:
        advice = "What rests on them is poorly known, and its interval may be too short."
        yield Finding("Few events", " ".join(list(found)[:SHOWN]), advice)


def failures(splits: Sequence[Fits], question: Labels, analysis: Analysis) -> Finding:
    failed = {
        f"In the {question.role(role)} model, {row.learner} failed ({row.error}).": None
        for fits in splits
        for role, fit in fits.items()
        if role in analysis.models
        for table in fit.risks
        for row in table
        if row.error
    }
    if not failed:
        return Finding("Learners", "None failed.")
    return Finding("Learners", " ".join(failed), "The fit went on without; mend or remove it.")


def convergence(answers: Mapping[str, Answer]) -> Finding:
    if stuck := [label for label, answer in answers.items() if not answer.converged]:
        finding = f"The targeting step of {', '.join(stuck)} did not converge."
        return Finding("Targeting", finding, "Raise truncation, or try fluctuation='weighted'.")
    return Finding("Targeting", "It converged.")


def influence(reported: Reported, question: Labels) -> Iterator[Finding]:
    name = question.featured[0]
    curve = reported.working.influence[reported.parameters.names.index(name)]
    if np.isfinite(curve).all() and curve.any():
        shares = curve**2 / (curve @ curve)
        finding = f"Share of the variance of {name}: {largest(shares, '.1%', question)}."
        heavy = shares.max() > max(MOST_VARIANCE_SHARE, 12 / len(shares))
        yield Finding("Influential rows", finding, "Check those rows for errors." * bool(heavy))


def largest(values: Floats, style: str, question: Labels) -> str:
    near = np.flatnonzero(~(values < np.sort(values)[-SHOWN:][0]))
    rows = near[np.argsort(-values[near], kind="stable")[:SHOWN]]
    labels = question.alignment.labels(rows)
    return ", ".join(
        f"{values[r]:{style}} (row {label})" for r, label in zip(rows, labels, strict=True)
    )
