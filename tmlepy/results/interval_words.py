"""How the intervals were made, in the words of a paper."""

from collections.abc import Iterator

import numpy as np

from tmlepy.designs.schemes import Blocks
from tmlepy.errors import count, joined
from tmlepy.inference.rubin import Pooled
from tmlepy.results.fitted import Fitted


def intervals(results: Fitted) -> Iterator[str]:
    analysis, resampled = results._analysis, results._resampled
    if (repeats := analysis.plan.repeats) > 1:
        spread = ", with the spread between splits added to its variance" * (not resampled)
        yield f"The fit was repeated on {repeats} random splits, and we report the median{spread}"
    if not np.isfinite(results._reported.working.std_err).any():
        reason = analysis.why_no_interval(results._estimator)
        yield "No confidence intervals were computed" + f", because {reason}" * bool(reason)
    elif resampled:
        yield _bootstrap(results)
        yield (
            "The fitted models were held fixed, and only the final step was repeated"
            if resampled.held
            else "The models were refitted in each sample"
        )
    else:
        yield f"Standard errors were estimated from the influence curve{_allowing(results)}"
        yield from _corrections(results)


def _bootstrap(results: Fitted) -> str:
    working = results._reported.working
    draws = working.resampled if isinstance(working, Pooled) else len(working.draws)  # type: ignore[arg-type]
    samples = count(draws, "bootstrap sample")
    if results._labels.design.sampling:
        samples += " that followed the sampling design"
    elif results._analysis.data.sampling.clusters is not None:
        samples += " of whole clusters"
    if results.sets:
        return f"The variance within each imputed data set was estimated from {samples}"
    how = "bias-corrected and accelerated" if results._reported.bca else "percentile"
    return f"Confidence intervals were {how} intervals from {samples}"


def _allowing(results: Fitted) -> str:
    labels, sampling, allowed = results._labels, results._analysis.data.sampling, []
    if labels.design.sampling:
        allowed.append("the sampling design")
    elif sampling.clusters is not None:
        allowed.append(
            "the pairing" if labels.trial and labels.trial.design.pairs else "clustering"
        )
    if isinstance(sampling.scheme, Blocks):
        allowed.append("the balanced randomization")
    return f", allowing for {joined(allowed)}" if allowed else ""


def _corrections(results: Fitted) -> Iterator[str]:
    analysis, reported, kind = results._analysis, results._reported, results._estimator.kind
    weights_alone = kind.mean and kind.uses_g and not kind.uses_q
    if analysis.variance == "ic":
        if weights_alone:
            yield "They took the weights as known"
        yield "Confidence intervals were of the Wald type"
    else:
        if weights_alone and analysis.adaptive():
            yield "They took any learned weights as known"
        fitting = " and for the fitting of any parametric models" * bool(kind.mean or kind.targets)
        yield f"They were corrected for small samples{fitting}"
        yield "Confidence intervals used Student's t distribution"
        if kind.searches:
            yield "The variance was enlarged to allow for the collaborative selection"
    if reported.parameters.ratios.any() and not reported.parameters.quotients:
        yield "Those for ratios were formed on the logarithmic scale"
    if reported.fractions:
        yield "Those for quotients were Fieller's"
    if analysis.widened and analysis.estimand.roles(results._estimator):
        yield (
            "The intervals were widened, because for some kinds of people almost no outcomes "
            "were observed under a treatment of interest"
        )
