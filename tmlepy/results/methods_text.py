"""The methods paragraph of a paper."""

import platform
import textwrap
from collections.abc import Iterator, Mapping
from importlib import metadata

from tmlepy.core.analysis import Analysis, Answer
from tmlepy.core.catalogue import Estimator
from tmlepy.core.nuisance import NuisanceFit
from tmlepy.core.truncation import Percentile
from tmlepy.errors import count
from tmlepy.inference.reported import Reported
from tmlepy.inference.rubin import Pooled
from tmlepy.lazy import load
from tmlepy.learners.ensemble import mean_table
from tmlepy.results import numbers
from tmlepy.results.labels import Labels
from tmlepy.results.table import WIDTH


class Paragraph(str):
    """Text that displays as itself."""

    def __repr__(self) -> str:
        return textwrap.fill(self, WIDTH, break_on_hyphens=False)


def _joined(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def methods_text(
    question: Labels,
    analysis: Analysis,
    answer: Answer,
    reported: Reported,
    main: str,
    headings: Mapping[str, str],
) -> Paragraph:
    estimator, (estimand, assumptions, adjusted) = analysis.estimators[main], question.words
    method, fits = estimator.kind.method or headings[main], answer.nuisances.fits
    sentences = [
        f"We estimated {estimand}",
        f"The analysis had {question.size(analysis.data.sampling)}, and used {method}",
        f"We adjusted for {_joined([*adjusted]) if adjusted else 'no covariates'}",
    ]
    if assumptions:
        sentences.append(f"A causal reading assumes that {assumptions}")
    sentences += question.notes
    if question.complete and not question.periodic:
        sentences.append("No values were missing")
    roles = [role for role in analysis.estimand.roles(estimator) if role in fits]
    sentences += [_model(question.role(role), fits[role]) for role in roles]
    sentences += _cross_fitting(analysis, estimator)
    sentences += _truncation(question, estimator, answer)
    sentences += _intervals(analysis, estimator, reported)
    if others := [heading for label, heading in headings.items() if label != main]:
        sentences.append(f"For comparison we report {_joined(others)}")
    packages = ["numpy", "scipy"] + ["scikit-learn"] * analysis.adaptive()
    versions = [f"{name} {metadata.version(name)}" for name in packages]
    versions += [f"xgboost {load('xgboost').__version__}"] if analysis.adaptive() else []
    sentences.append(
        f"We used tmlepy {load('tmlepy').__version__} with Python {platform.python_version()}, "
        f"{_joined(versions)}"
    )
    return Paragraph(" ".join(one.removesuffix(".") + "." for one in sentences))


def _model(role: str, fit: NuisanceFit) -> str:
    if fit.known:
        return f"The {role} model needed no fitting"
    if fit.risks and len(fit.risks[0]) > 1:
        return (
            f"The {role} model was a super learner of "
            f"{_joined([row.learner for row in mean_table(fit.risks)])}"
        )
    fitted = fit.description if fit.glm is None else fit.description.replace(", ", " with ")
    return f"The {role} model was {'' if fit.risks or fitted.startswith('a ') else 'a '}{fitted}"


def _cross_fitting(analysis: Analysis, estimator: Estimator) -> Iterator[str]:
    plan, folds = analysis.plan, analysis.plan.n_folds(analysis.data)
    given = "" if plan.given is None else "prespecified "
    if analysis.adaptive(estimator):
        how = (
            f"tuned on {folds} folds and refitted on all rows"
            if plan.folds == 1
            else f"cross-fitted in {folds} {given}{'nested ' * plan.nested}folds"
        )
        yield f"Learners were {how} (seed {plan.seed})"
    if estimator.kind.searches:
        yield f"The terms of the weights were chosen by cross-validation (seed {plan.seed})"
    if plan.repeats > 1:
        yield f"We report the median of {plan.repeats} splits, and add their spread to the variance"


def _truncation(question: Labels, estimator: Estimator, answer: Answer) -> Iterator[str]:
    if answer.truncated is None:
        return
    bound, affected = estimator.options.truncation, count(int(answer.truncated.sum()), "row")
    if isinstance(bound, Percentile):
        yield (
            f"Weights were capped at their {bound.percent:g}th percentile in each arm, which "
            f"affected {affected}"
        )
    elif question.odds or question.in_overlap:
        yield f"Weights rested on untruncated propensities; other bounds affected {affected}"
    elif question.doses and not question.periodic:
        level = "by a rule that allows for the sample's size"
        level = f"at {1 / bound:g}" if isinstance(bound, float) and bound else level
        yield f"Weights were capped {level}, which affected {affected}"
    elif question.periodic:
        level = (
            "by a rule that allows for the length of follow-up"
            if bound is None
            else f"at {bound:g}"
        )
        yield f"Cumulative probabilities were bounded below {level}, which affected {affected}"
    elif (floor := answer.nuisances.floor).any():
        level = numbers.span(floor, 2)
        above = f" and above at {bound[1]:g}" if isinstance(bound, tuple) else ""
        yield f"Probabilities were bounded below at {level}{above}, which affected {affected}"


def _intervals(analysis: Analysis, estimator: Estimator, reported: Reported) -> Iterator[str]:
    if (draws := reported.working.draws) is not None:
        yield (
            f"Intervals are from the {'BCa' if reported.bca else 'percentile'} bootstrap with "
            f"{len(draws):,} samples"
        )
    elif isinstance(reported.working, Pooled) and (samples := reported.working.resampled):
        yield f"Each set's variance is from {samples:,} bootstrap samples"
    elif not analysis.why_no_interval(estimator):
        repair = ", with corrections for small samples and for the fitting of parametric models"
        yield "Intervals are from the influence curve" + repair * (
            analysis.variance == "calibrated"
        )
    if analysis.widened and analysis.estimand.roles(estimator):
        yield "They were widened to allow for people of whose kind almost no outcome was observed"
