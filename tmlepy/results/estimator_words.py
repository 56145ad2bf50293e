"""Estimators and their options, in the words of a paper."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, cast

import numpy as np

from tmlepy.core.catalogue import Estimator
from tmlepy.core.collaborative import LEVELS
from tmlepy.core.fluctuation import FLUCTUATIONS, Submodel
from tmlepy.core.truncation import Percentile
from tmlepy.errors import joined
from tmlepy.inputs.english import English
from tmlepy.results.fitted import Fitted
from tmlepy.results.prose import (
    TMLE,
)

ESTIMATORS = {
    "unadjusted": "the unadjusted estimator",
    "gcomp": "g-computation",
    "iptw": "inverse probability weighting with normalized weights",
    "iptw_ht": "inverse probability weighting with unnormalized (Horvitz-Thompson) weights",
    "iptw_rare": "inverse probability weighting with the treatment model fitted among the controls",
    "aiptw": "augmented inverse probability weighting",
    "sdr": "the sequentially doubly robust estimator",
    "tmle": TMLE,
    "ctmle": f"collaborative {TMLE}",
    "tmle_likelihood": f"{TMLE} of each factor of the likelihood",
    "gcomp_likelihood": "the g-formula with a model for each factor of the likelihood",
    "cox": "standardization of a proportional hazards model",
    "wls": "g-computation from a regression weighted by the inverse probability of treatment",
    "strata": "stratification on fifths of the propensity score",
    "matching": "nearest-neighbour matching on the propensity score, with replacement",
    "ancova": "analysis of covariance",
    "ancova_ii": "analysis of covariance with treatment-covariate interactions",
    "koch": "Koch's covariance adjustment",
    "leon": "the augmented estimator of Leon and colleagues",
    "targeted_ancova": "targeted analysis of covariance",
}
OPTIONS = {
    "truncation": "probabilities truncated at {}",
    "clip": "initial predictions kept {} of the range from its limits",
    "winsorize": "the outcome winsorized by {} at each end",
}
SEARCH = {
    "search": "the {} search",
    "loss": "the {} loss",
    "penalty": "",
    "scores": "the propensity score, truncated at {}, among the candidate terms",
    "patience": "a stop after {} steps without improvement",
    "screen": "indicators of the covariates screened at a false discovery rate of {}",
}


def fluctuation(submodel: Submodel) -> str:
    where = "as regression weights" if submodel.weighted else "in the clever covariate"
    form = "linear" if submodel.linear else "logistic"
    single = "single " * submodel.single
    return f"a {single}{form} fluctuation, with the inverse probability weights {where}"


def settings(options: Mapping[str, Any], form: str) -> str:
    each = (_setting(key, value) for key, value in options.items())
    return form.format(joined(each)) if options else ""


def _setting(key: str, value: Any) -> str:
    if value is None:
        return "no winsorizing" if key == "winsorize" else f"the default {key}"
    if isinstance(value, Percentile):
        return f"the weights capped at percentile {value.percent:g}"
    if key == "fluctuation":
        return fluctuation(FLUCTUATIONS[value])
    if key == "penalty":
        return "a penalized loss" if value else "an unpenalized loss"
    return (SEARCH | OPTIONS)[key].format(joined(map(str, np.ravel(value))).replace("_", " "))


def variant(other: Estimator, main: Estimator) -> str:
    """How a comparator's options differ from the main estimator's."""
    given, own = other.options.given(), main.options.given()
    differing = {
        key: given.get(key)
        for key in other.kind.options
        if given.get(key) != own.get(key) and (key in given or not other.kind.searches)
    }
    return settings(differing, " (with {})")


def search(results: Fitted, label: str) -> Iterator[str]:
    """What a collaborative estimator chose, and how."""
    analysis, english = results._analysis, results._labels.words.english
    if (path := results._answers[label].path) is None:
        return
    folds = len(np.unique(analysis.search_folds()))
    how = f"by {folds}-fold cross-validation of the targeted fit (seed {analysis.plan.seed})"
    first = " in the first imputed data set" * bool(results.sets)
    first += " in the first repeat" * (analysis.plan.repeats > 1)
    kept = path.term[1 : path.chosen + 1]
    if (options := analysis.estimators[label].options).search == "truncation":
        highest = max(LEVELS[0], cast(float, options.truncation or 0))
        level = kept[-1].removeprefix("truncation ") if kept else f"{highest:g}"
        yield f"The collaborative estimator chose its lower bound on the probabilities {how}"
        yield f"The bound chosen{first} was {level}"
        return
    yield (
        "The collaborative estimator rebuilt the weights from regressions, adding one term at "
        f"a time, and chose the number of terms {how}"
    )
    parts = (re.fullmatch(r"(.*?)(?: \((treatment|censoring)\))?", one) for one in kept)
    roles: dict[str, list[str]] = {}
    for term, role in (one.groups("") for one in parts if one):
        roles.setdefault(role and f" for {role}", []).append(_candidate(term, english))
    each = "; and ".join(joined(terms) + role for role, terms in roles.items())
    yield f"It selected {each or 'no terms'}{first}"


def _candidate(term: str, english: English) -> str:
    if term.startswith("fitted score"):
        return f"the {term.replace(' at ', ' truncated at ')} from the full model"
    if cut := re.fullmatch(r"(.+) > (\w+ percentile)", term):
        return f"{english.term(cut[1])} above its {cut[2]}"
    return english.term(term)
