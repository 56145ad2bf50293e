"""Chapter 10's checks of positivity, and others that say when not to trust a fit."""

import html
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import count
from tmlepy.estimators.analysis import Analysis, Answer
from tmlepy.estimators.instrument import UPTAKE
from tmlepy.estimators.learning import CENSORING
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits, Prediction
from tmlepy.inference.calibration import effective_size
from tmlepy.inference.intervals import z_scores
from tmlepy.inference.reported import Reported
from tmlepy.record import record
from tmlepy.results import footnotes
from tmlepy.results.balance import inverse_weights
from tmlepy.results.question import Question
from tmlepy.results.table import WIDTH

MOST_TRUNCATED = 0.1
FEWEST_EVENTS = 5
FEWEST_EFFECTIVE_SHARE = 0.25
MOST_VARIANCE_SHARE = 0.2
WEAK_INSTRUMENT = 10
SHOWN = 3


class Finding(NamedTuple):
    """One check. It has `advice` only if something needs attention."""

    check: str
    finding: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.finding} {self.advice}".strip()


@record
class Diagnostics:
    """A short report. `frame` has one row for each check."""

    findings: Sequence[Finding]

    @property
    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.findings).set_index("check")

    def as_text(self) -> str:
        lines = []
        for one in self.findings:
            start = f"{'!' if one.advice else ' '} {one.check:<23}"
            lines += textwrap.wrap(
                str(one), WIDTH, initial_indent=start, subsequent_indent=" " * 25
            )
        return "\n".join(lines)

    def as_html(self) -> str:
        items = (
            f"<li><b>{one.check}.</b> {html.escape(one.finding)} "
            f"<i>{html.escape(one.advice)}</i></li>"
            for one in self.findings
        )
        return f'<ul class="tex2jax_ignore mathjax_ignore">{"".join(items)}</ul>'

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def serious(
    question: Question,
    analysis: Analysis,
    splits: Sequence[Fits],
    answers: Mapping[str, Answer],
    reported: Reported,
) -> list[Finding]:
    """What warns at `fit` and stands under the table."""
    weighted = [answer.truncated for answer in answers.values() if answer.truncated is not None]
    findings = [
        *(_truncation(rows, question) for rows in weighted[-1:]),
        *_separation(splits[0], question, analysis),
        *_scarcity(question, analysis),
        *_weak_instrument(reported, question),
        _learners(splits, question, analysis),
        _convergence(answers),
    ]
    return [finding for finding in findings if finding.advice]


def diagnose(
    question: Question,
    analysis: Analysis,
    splits: Sequence[Fits],
    answers: Mapping[str, Answer],
    nuisances: Nuisances,
    truncated: Flags,
    reported: Reported,
) -> Diagnostics:
    findings = [
        Finding(
            "Overlap", footnotes.overlap(nuisances, truncated, question) or "No weights are needed."
        ),
        _truncation(truncated, question),
        *_weights(nuisances, question),
        *_influence(reported, question),
        *_separation(nuisances.fits, question, analysis),
        *_weak_instrument(reported, question),
        *_scarcity(question, analysis),
        _learners([*splits, dict(nuisances.fits)], question, analysis),
    ]
    if any(answer.targeted is not None for answer in answers.values()):
        findings.append(_convergence(answers))
    return Diagnostics(findings)


def _remedy(question: Question) -> str:
    if question.periodic:
        return "Compare truncation_path(), or ask about an earlier time."
    return "Compare truncation_path(), run eta_bias(), or narrow the question with trim()."


def _truncation(rows: Flags, question: Question) -> Finding:
    number = int(np.count_nonzero(rows))
    share = number / (len(rows) if question.trimmed is None else question.trimmed.sum())
    finding = f"The probability of some arm was truncated in {count(number, 'row')} ({share:.1%})."
    advice = (
        "The data say little about such rows, so the estimate leans on the models. "
        f"{_remedy(question)}"
    )
    return Finding("Truncation", finding, advice * bool(share > MOST_TRUNCATED))


def _separation(
    fits: Mapping[str, Prediction], question: Question, analysis: Analysis
) -> Iterator[Finding]:
    for role in analysis.models:
        root = fits[role].root if role in fits else None
        if root is None:
            continue
        model = f"The {question.role(role)} model"
        # It does no harm that a group has no missing outcomes, or no access to the treatment.
        harmless = role in (UPTAKE, "dropout") or (
            role == CENSORING and fits[role].values.min() > 1e-6
        )
        if not root.converged:
            yield Finding("Separation", f"{model} did not converge.", "Use fewer terms.")
        elif root.separated and not harmless:
            finding = f"{model} shows separation: it predicts some rows with certainty."
            yield Finding(
                "Separation", finding, "Merge rare categories, or use fewer terms or 'lasso'."
            )


def _scarcity(question: Question, analysis: Analysis) -> Iterator[Finding]:
    support = analysis.support
    found: dict[str, None] = {}
    numbers = support.scarcer if support.binary else support.outcomes
    for mean in np.flatnonzero(np.minimum(numbers, analysis.units) < FEWEST_EVENTS).tolist():
        noun = "event" if support.events[mean] == numbers[mean] else "non-event"
        few = f"have {count(numbers[mean], noun if support.binary else 'observed outcome')}"
        if numbers[mean] >= FEWEST_EVENTS:
            few = f"come from {count(analysis.units[mean], 'cluster')}"
        found[f"The rows with {question.labels[mean]} {few}."] = None
    if found:
        advice = "What rests on them is poorly known, and its interval may be too short."
        yield Finding("Few events", " ".join(list(found)[:SHOWN]), advice)


def _weak_instrument(reported: Reported, question: Question) -> Iterator[Finding]:
    if question.first_stage is not None:
        position = reported.parameters.names.index(question.first_stage)
        strength = z_scores(reported.working)[position] ** 2
        advice = "It is weak: trust only the interval, which may have no limits."
        finding = f"The instrument's first-stage F is {strength:.1f}."
        yield Finding("Instrument", finding, advice * bool(strength < WEAK_INSTRUMENT))


def _learners(splits: Sequence[Fits], question: Question, analysis: Analysis) -> Finding:
    failures = {
        f"In the {question.role(role)} model, {row.learner} failed ({row.error}).": None
        for fits in splits
        for role, fit in fits.items()
        if role in analysis.models
        for table in fit.risks
        for row in table
        if row.error
    }
    if not failures:
        return Finding("Learners", "None failed.")
    return Finding("Learners", " ".join(failures), "The fit went on without; mend or remove it.")


def _convergence(answers: Mapping[str, Answer]) -> Finding:
    if stuck := [label for label, answer in answers.items() if not answer.converged]:
        finding = f"The targeting step of {', '.join(stuck)} did not converge."
        return Finding("Targeting", finding, "Raise truncation, or try fluctuation='weighted'.")
    return Finding("Targeting", "It converged.")


def _weights(nuisances: Nuisances, question: Question) -> Iterator[Finding]:
    weights, counts = inverse_weights(nuisances, question), nuisances.sample.counts
    effective = np.array([effective_size(line) for line in weights])
    sizes = (
        f"{size:,.0f} of {counts[arm]:,.0f} rows with {question.arm(arm)}"
        for arm, size in enumerate(effective)
    )
    advice = f"A few rows carry an arm. {_remedy(question)}" * bool(
        min(effective / counts) < FEWEST_EFFECTIVE_SHARE
    )
    yield Finding("Effective sample size", "; ".join(sizes) + ".", advice)
    own = weights.sum(axis=0)
    yield Finding("Largest weights", _largest(own, ".1f", question) + ".")


def _influence(reported: Reported, question: Question) -> Iterator[Finding]:
    name = question.featured[0]
    curve = reported.working.influence[reported.parameters.names.index(name)]
    if np.isfinite(curve).all() and curve.any():
        shares = curve**2 / (curve @ curve)
        finding = f"Share of the variance of {name}: {_largest(shares, '.1%', question)}."
        heavy = shares.max() > max(MOST_VARIANCE_SHARE, 12 / len(shares))
        yield Finding("Influential rows", finding, "Check those rows for errors." * bool(heavy))


def _largest(values: Floats, style: str, question: Question) -> str:
    rows = np.argsort(-values, kind="stable")[:SHOWN]
    labels = question.alignment.labels(rows)
    return ", ".join(
        f"{values[r]:{style}} (row {label})" for r, label in zip(rows, labels, strict=True)
    )
