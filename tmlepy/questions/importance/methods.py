"""What a methods section says of a scan of many exposures."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from tmlepy.errors import count
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.known import KnownValue
from tmlepy.inputs.models import as_model
from tmlepy.learners.base import Learner
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import SuperLearner
from tmlepy.questions.base import at_random
from tmlepy.questions.importance.adjustment import Correlated, Flanking
from tmlepy.questions.importance.results import FDR_METHODS, INSEPARABLE
from tmlepy.questions.semiparametric.question import LINKS
from tmlepy.results.prose import BOOK, TMLE, Paragraph, Study, learner_words, library_words

CITATIONS = {"fdr_bh": "Benjamini and Hochberg, 1995", "fdr_by": "Benjamini and Yekutieli, 2001"}
MODELS = {
    "outcome": "outcome",
    "treatment": "exposure",
    "censoring": "probability of an observed outcome",
}


def paragraphs(
    encoded: EncodedData,
    n: int,
    rule: Correlated | Flanking,
    link: str,
    gaps: bool,
    options: Mapping[str, Any],
    frame: pd.DataFrame,
    screen: float | None,
    method: str,
) -> list[Paragraph]:
    """From the `options` of the fit, since each exposure has models of its own."""
    data, missing = encoded.data, encoded.missing_outcomes
    study = Study.of(encoded, [*encoded.effect_notes, *[at_random(missing)] * bool(missing)])
    models: dict[str, Learner | None] = {}
    for stem in [*MODELS][: 2 if data.complete else 3]:
        given = options.get(f"{stem}_model")
        given = options["learners"] if given is None else given
        models[stem] = None if isinstance(given, KnownValue) else as_model(given)
    level = options.get("truncation", "a level set from the sample size")
    level = "the level that was specified" if "max_weight" in options else level
    folds = options.get("folds") or data.sampling.default_folds()
    folds = folds if isinstance(folds, int) else "prespecified"
    return [
        partial(about_scan, study, n, rule, link),
        partial(about_data, study, gaps),
        partial(about_fit, study, link, models, level, folds, options.get("seed", 0)),
        partial(about_tests, frame, data.sampling.clusters is None, link, screen, method),
    ]


def about_scan(study: Study, n: int, rule: Correlated | Flanking, link: str) -> list[str]:
    others = f"{rule} on the genetic map"
    if isinstance(rule, Correlated):
        others = (
            f"up to {count(rule.most, 'other exposure')}, chosen as the most correlated with it "
            f"of those whose correlation was below {rule.cutoff:g}"
        )
    return [
        f"For each of {count(n, 'exposure')}, we estimated the "
        f"{'ratio of' if link == 'log' else 'difference in'} the mean of "
        f"{study.english.spelled(study.outcome)} per unit of the exposure, in a "
        f"partially linear model with the {link} link",
        f"Each was adjusted for any covariates and for {others}",
        "These are adjusted associations, and are causal only if that adjustment removes all "
        "confounding",
    ]


def about_data(study: Study, gaps: bool) -> list[str]:
    return [
        *study.sentences(),
        "Each fit left out the observations that lacked one of its exposures" * gaps,
    ]


def about_fit(
    study: Study,
    link: str,
    models: Mapping[str, Learner | None],
    level: Any,
    folds: int | str,
    seed: int,
) -> list[str]:
    """A model that is None was known."""
    sentences = [f"We used {TMLE} ({BOOK}), with a fluctuation that is linear on the {link} scale"]
    adaptive = False
    for stem, learner in models.items():
        name = MODELS[stem]
        if learner is None:
            sentences.append(f"The {name} was taken as known")
            continue
        if isinstance(learner, GLM):
            family = {"outcome": LINKS[link], "censoring": "binomial"}
            learner = GLM(learner.formula, family=learner.family or family.get(stem))
        how = learner_words(learner, study.english)
        if isinstance(learner, SuperLearner):
            how = library_words(learner, (), study.english)
        adaptive |= not isinstance(learner, GLM)
        seen = f", given the {'exposure and the ' * (stem != 'treatment')}adjustment variables,"
        written = isinstance(learner, GLM) and learner.formula
        sentences.append(f"The {name}{seen * (not written)} was modelled by {how}")
    if "censoring" in models:
        sentences.append(f"Any estimated probability of that kind was truncated at {level}")
    if adaptive:
        how = "refitted on all the data" if folds == 1 else f"cross-fitted in {folds} folds"
        sentences.append(f"The learners were {how} (seed {seed})")
    return sentences


def about_tests(
    frame: pd.DataFrame, pooled: bool, link: str, screen: float | None, method: str
) -> list[str]:
    failed = int((frame["error"] != "").sum())
    return [
        "Standard errors were estimated from the influence curve, and confidence intervals were "
        "not adjusted for multiplicity",
        "Each p-value was the larger of the one from that standard error and the one from a "
        "pooled residual variance" * (link == "identity" and pooled),
        ""
        if screen is None
        else f"Exposures were first screened by univariate tests at a false discovery rate of "
        f"{screen:g}, and those screened out were given a p-value of 1",
        "Of exposures too highly correlated to be told apart, only the strongest was tested"
        * any(frame[INSEPARABLE]),
        f"The false discovery rate was controlled by the {FDR_METHODS[method]} procedure "
        f"({CITATIONS[method]})",
        f"No estimate could be made for {count(failed, 'exposure')}" * bool(failed),
    ]
