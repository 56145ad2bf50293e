"""Chapter 10's checks of positivity, and others that say when not to trust a fit."""

from __future__ import annotations

import html
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, count
from tmlepy.estimators.analysis import Analysis, Answer, Fits
from tmlepy.estimators.learning import CENSORING, Prediction
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.inference.reported import Reported
from tmlepy.results import footnotes
from tmlepy.results.question import Question
from tmlepy.results.table import WIDTH

MOST_TRUNCATED = 0.1
FEWEST_EVENTS = 5
FEWEST_EFFECTIVE_SHARE = 0.25
MOST_VARIANCE_SHARE = 0.2
SHOWN = 3
NARROWER = "Compare truncation_path(), run eta_bias(), or narrow the question with trim()."


class Finding(NamedTuple):
    """One check. It has `advice` only if something needs attention."""

    check: str
    finding: str
    advice: str = ""

    def __str__(self) -> str:
        return f"{self.finding} {self.advice}".strip()


@dataclass(frozen=True, repr=False)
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
            f"<li><b>{one.check}.</b> {html.escape(one.finding)} <i>{html.escape(one.advice)}</i></li>"
            for one in self.findings
        )
        return f'<ul class="tex2jax_ignore mathjax_ignore">{"".join(items)}</ul>'

    __str__ = __repr__ = as_text
    _repr_html_ = as_html


def serious(
    question: Question, analysis: Analysis, splits: Sequence[Fits], answers: Mapping[str, Answer]
) -> list[Finding]:
    """What warns at `fit` and stands under the table."""
    weighted = [
        answers[label].nuisances
        for label, estimator in analysis.estimators.items()
        if "truncation" in estimator.kind.options
    ]
    findings = [
        *(_truncation(nuisances, analysis) for nuisances in weighted[-1:]),
        *_separation(splits[0]),
        *_scarcity(question, analysis),
        _learners(splits),
        _convergence(answers),
    ]
    return [finding for finding in findings if finding.advice]


def diagnose(
    question: Question,
    analysis: Analysis,
    splits: Sequence[Fits],
    answers: Mapping[str, Answer],
    nuisances: Nuisances,
    reported: Reported,
) -> Diagnostics:
    findings = [
        Finding("Overlap", footnotes.overlap(nuisances, question) or "No weights are needed."),
        _truncation(nuisances, analysis),
        *_weights(nuisances, question),
        *_influence(reported, question),
        *_separation(nuisances.fits),
        *_scarcity(question, analysis),
        _learners([*splits, dict(nuisances.fits)]),
    ]
    if any(answer.targeted is not None for answer in answers.values()):
        findings.append(_convergence(answers))
    return Diagnostics(findings)


def _truncation(nuisances: Nuisances, analysis: Analysis) -> Finding:
    rows, population = nuisances.truncated.any(axis=0), analysis.targets[0].population
    rows = rows if population is None else rows[population > 0]
    number = np.count_nonzero(rows)
    finding = f"The probability of some arm was truncated in {count(number, 'row')} ({number / len(rows):.1%})."
    advice = f"The data say little about such rows, so the estimate leans on the models. {NARROWER}"
    return Finding("Truncation", finding, advice * bool(number > MOST_TRUNCATED * len(rows)))


def _separation(fits: Mapping[str, Prediction]) -> Iterator[Finding]:
    for role, fit in fits.items():
        regression = fit.regression
        if regression is None or (regression.root.converged and not regression.root.separated):
            continue
        if not regression.root.converged:
            yield Finding("Separation", f"The {role} model did not converge.", "Use fewer terms.")
        # A group in which nobody's outcome is missing does no harm.
        elif role != CENSORING or regression.predictions.min() < 1e-6:
            finding = f"The {role} model shows separation: it predicts some rows with certainty."
            yield Finding(
                "Separation", finding, "Merge rare categories, or use fewer terms or 'lasso'."
            )


def _scarcity(question: Question, analysis: Analysis) -> Iterator[Finding]:
    support = analysis.support
    numbers = support.scarcer if support.binary else support.outcomes
    for arm in np.flatnonzero(numbers < FEWEST_EVENTS):
        noun = "event" if support.events[arm] == numbers[arm] else "non-event"
        few = count(numbers[arm], noun if support.binary else "observed outcome")
        advice = "Its mean is poorly known, and ratios worse; more data are the only cure."
        yield Finding("Few events", f"The rows with {question.arm(arm)} have {few}.", advice)


def _learners(splits: Sequence[Fits]) -> Finding:
    failures = {
        f"In the {role} model, {row.learner} failed ({row.error}).": None
        for fits in splits
        for role, fit in fits.items()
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


def inverse_weights(nuisances: Nuisances) -> Floats:
    """Each row's weight in each arm: its sampling weight over g, or zero."""
    sample = nuisances.sample
    return sample.received * sample.sampling.weights / nuisances.g


def _weights(nuisances: Nuisances, question: Question) -> Iterator[Finding]:
    weights, counts = inverse_weights(nuisances), nuisances.sample.counts
    effective = weights.sum(axis=1) ** 2 / (weights**2).sum(axis=1)
    sizes = (
        f"{size:,.0f} of {counts[arm]:,.0f} rows with {question.arm(arm)}"
        for arm, size in enumerate(effective)
    )
    advice = f"A few rows carry an arm. {NARROWER}" * bool(
        min(effective / counts) < FEWEST_EFFECTIVE_SHARE
    )
    yield Finding("Effective sample size", "; ".join(sizes) + ".", advice)
    own = weights.sum(axis=0)
    yield Finding("Largest weights", _largest(own, ".1f", question) + ".")


def _influence(reported: Reported, question: Question) -> Iterator[Finding]:
    name = question.headline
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


def balance(nuisances: Nuisances, question: Question, population: Floats | None) -> pd.DataFrame:
    """Standardized differences in each column of the design, before and after weighting."""
    sample, x, arms = nuisances.sample, question.baseline.x[:, 1:], question.arms
    if not x.shape[1]:
        raise TmlepyError("There are no covariates to balance.")
    within = 1 if population is None else population
    before, after = sample.assigned * sample.sampling.weights, inverse_weights(nuisances)
    pairs = {"observed vs all": (0, 1)}
    if arms is None:
        before, after = np.vstack([sample.received * before, before]), np.vstack([after, before])
    else:
        base = arms.labels[arms.reference]
        pairs = {
            f"{one} vs {base}": (i, arms.reference)
            for i, one in enumerate(arms.labels)
            if one != base
        }
    before, after = (w * within / (w * within).sum(axis=1, keepdims=True) for w in (before, after))
    means, weighted = before @ x, after @ x
    variances = np.stack([w @ (x - mean) ** 2 for w, mean in zip(before, means, strict=True)])
    names = pd.Index(question.baseline.columns.names[1:], name="covariate")
    frames = {}
    for contrast, (one, other) in pairs.items():
        spread = np.sqrt((variances[one] + variances[other]) / 2)
        spread[spread == 0] = np.inf
        columns = {"before": means[one] - means[other], "after": weighted[one] - weighted[other]}
        frames[contrast] = pd.DataFrame(columns, names).div(spread, axis=0)
    return pd.concat(frames, names=["contrast"]) if len(frames) > 1 else frames.popitem()[1]
