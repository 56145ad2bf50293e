"""The lines under the summary table: how the figures were made, and why some are absent."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tmlepy.arrays import Flags
from tmlepy.core.analysis import Analysis, Answer
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.nuisance import CENSORING, TREATMENT, NuisanceFit
from tmlepy.errors import capitalized, count, listing
from tmlepy.inference.reported import Reported
from tmlepy.inference.rubin import Pooled
from tmlepy.results import numbers
from tmlepy.results.labels import Labels

HELD = "The bootstrap held Q and g fixed, which leaves g-computation no interval."


def models(fits: Mapping[str, NuisanceFit]) -> str:
    return " ".join(f"{capitalized(role)} model: {fit.description}." for role, fit in fits.items())


def overlap(nuisances: BoundedFits, truncated: Flags, question: Labels) -> str:
    data, parts = nuisances.data, []
    if TREATMENT in nuisances.fits:
        g, what = nuisances.fits[TREATMENT].values, "Propensity"
        if data.n_arms == 2 and question.arms is not None:
            treated = question.arms.shown
            g, what = g[treated], f"Propensity of {question.arm(treated)}:"
        parts.append(f"{what} {numbers.span(g, 3)}")
    if CENSORING in nuisances.fits:
        least = nuisances.fits[CENSORING].values.min()
        parts.append(f"{'c' if parts else 'C'}hance of an observed outcome at least {least:.3g}")
    if question.periodic:
        parts.append(f"{count(truncated.sum(), 'row')} truncated in some period")
    elif question.doses or question.odds or question.in_overlap:
        parts.append(f"{count(truncated.sum(), 'weight')} truncated")
    elif nuisances.floor.any():
        parts.append(
            f"{count(truncated.sum(), 'row')} truncated at {numbers.span(nuisances.floor, 2)}"
        )
    return "; ".join(parts) + "." if parts else ""


def estimators(
    analysis: Analysis,
    answers: Mapping[str, Answer],
    columns: Mapping[str, Reported],
    headings: Mapping[str, str],
) -> Iterator[str]:
    """What a reader of each column needs to know."""
    for label, estimator in analysis.estimators.items():
        heading, options, kind = headings[label], estimator.options, estimator.kind
        if reason := analysis.why_no_interval(estimator):
            yield f"{heading} has no interval: {reason}."
        resampled = answers[label].means.draws is not None
        if kind.mean and not kind.uses_q and analysis.adaptive(estimator) and not resampled:
            yield f"{heading}'s interval takes the learned weights as given; prefer the TMLE."
        if estimator.submodel.single:
            yield f"{heading} targets only the difference, not the means or ratios."
        if (path := answers[label].path) is not None:
            kept = path.term[1 : path.chosen + 1]
            steps = listing(kept[-1:] if options.search == "truncation" else kept) or "no step"
            yield f"{heading}'s search over g chose {steps}."
        if kind.caveat:
            yield f"{heading} {kind.caveat}."
        if options.winsorize:
            yield f"{heading} winsorizes the outcome by {options.winsorize:.3g} a side."
    if analysis.units.min() < 2:
        yield "What rests on a single independent unit has no interval."
    if any(reported.fractions for reported in columns.values()):
        yield "A quotient's interval is Fieller's: it has no limits if the denominator may be 0."
    if any(np.isnan(reported.natural.values).any() for reported in columns.values()):
        yield "A ratio is absent where an arm has no events, or a mean is out of the ratio's range."


def intervals(analysis: Analysis, reported: Reported) -> str:
    if (draws := reported.working.draws) is not None:
        method = "BCa" if reported.bca else "percentile"
        return f"Intervals: {method} bootstrap, {len(draws):,} samples."
    if isinstance(reported.working, Pooled) and (samples := reported.working.resampled):
        return f"Intervals: from the variance of {samples:,} bootstrap samples in each set."
    kind = "textbook" if analysis.variance == "ic" else "calibrated"
    fewest = reported.working.df[np.isfinite(reported.working.std_err)].min(initial=np.inf)
    wider = f", with Student's t on as few as {fewest:.0f} degrees of freedom" * bool(fewest < 30)
    if analysis.widened:
        wider += ", widened for people without support (see diagnostics())"
    return f"Intervals: {kind} influence curve{wider}."


def repeats(reported: Reported, question: Labels, heading: str) -> Sequence[str]:
    natural, position = reported.natural, reported.parameters.names.index(question.featured[0])
    if natural.splits is None:
        return []
    splits = natural.splits[:, position]
    write = numbers.formatter(splits, [natural.std_err[position], np.ptp(splits)])
    return [
        f"Median of {len(splits)} repeats of the cross-fitting, over which {heading}'s "
        f"{question.featured[0]} ran from {write(splits.min())} to {write(splits.max())}."
    ]
