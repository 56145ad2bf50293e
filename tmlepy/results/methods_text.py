"""The methods section of a paper about an effect."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.density import Density
from tmlepy.core.estimand import Staged
from tmlepy.core.knots import AtKnots
from tmlepy.core.nuisance import CENSORING, TREATMENT, Known, Learned, Model, NuisanceFit
from tmlepy.core.ratio import RATIO, Ratio, Ratios
from tmlepy.core.truncation import SMALLEST_PROBABILITY, Percentile
from tmlepy.errors import capitalized, joined, prose
from tmlepy.inputs.regimes import OBSERVED
from tmlepy.learners.ensemble import mean_table
from tmlepy.learners.families import regression_name
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.library import SuperLearner
from tmlepy.results import dose_words
from tmlepy.results.estimator_words import (
    ESTIMATORS,
    SEARCH,
    fluctuation,
    search,
    settings,
    variant,
)
from tmlepy.results.fitted import Fitted
from tmlepy.results.interval_words import intervals
from tmlepy.results.prose import (
    BOOK,
    Prose,
    covariates,
    library_words,
    noted,
    regression,
    section,
    unwrapped,
)

# What each role's model predicts.
RESPONSES = {
    "outcome": "the outcome",
    "treatment": "the probability of treatment",
    "censoring": "the probability that the outcome was observed",
    "instrument": "the probability of each level of the instrument",
    "uptake": "the treatment taken",
    "exposure": "the mean of the exposure",
    "mediator": "the mediator",
    "odds": "the probability of treatment given the mediators",
    "nested": "the prediction from the outcome model, in a second step,",
    "population": "membership of the target population rather than the study",
    "dose": "the mean dose",
    RATIO: "the ratio of the dose's density under a regime to that observed, found by classifying "
    "observed and modified copies of the data,",
}
# By the start of the parameters' names.
CONTRASTS = {
    r"at[etco]\b|\w+_difference": "differences",
    r"(risk|survival|event_free)_ratio": "ratios",
    r"(survival_)?odds_ratio": "odds ratios",
}


def spanning(
    values: Floats | Sequence[float], style: str = ".3g", lead: str = "values from"
) -> str:
    low, high = (format(end, style) for end in (np.min(values), np.max(values)))
    return low if low == high else f"{lead} {low} to {high}"


class Methods:
    """Says what was done for some results' main estimator. Questions over time refine it."""

    # Whom the rows stand for, and what it is that truncation bounds.
    noun = "observation"
    bounded = ""

    def __init__(self, results: Fitted) -> None:
        self.results, self.labels, self.analysis = results, results._labels, results._analysis
        self.estimator, self.answer = results._estimator, results._answer
        self.english, self.fits = self.labels.words.english, self.answer.nuisances.fits
        self._libraries: set[str] = set()

    def text(self) -> Prose:
        parts = self._question(), self._data(), self._estimation(), self._models()
        return section([*parts, intervals(self.results)])

    def _question(self) -> Iterator[str]:
        labels, spelled = self.labels, self.english.spelled
        yield f"We estimated {spelled(prose(labels.words.estimand))}".replace(" vs ", " versus ")
        names = labels.parameters.names
        kinds = [
            kind for key, kind in self.contrasts().items() if any(re.match(key, n) for n in names)
        ]
        if kinds and self.analysis.estimand.of_outcome:
            yield f"Effects were expressed as {joined(kinds)}"
        if assumptions := spelled(prose(labels.words.assumptions)):
            if not labels.cohort.exposures.factors:
                yield f"The analysis assumes that {assumptions}"
                return
            yield f"A causal interpretation assumes that {assumptions}"
            yield "It also assumes consistency, and no interference between independent units"

    def contrasts(self) -> Mapping[str, str]:
        return CONTRASTS

    def _data(self) -> Iterator[str]:
        labels, sampling = self.labels, self.analysis.data.sampling
        size = labels.size(sampling)
        if labels.trimmed is not None:
            size = f"{labels.trimmed.sum():,.0f} of the {size} to which the models were fitted"
        size = f"The analysis included {size}"
        yield from noted([size.replace("PSU", "primary sampling unit")], self.english)
        yield covariates(self.english.terms(labels.words.adjusted, labels.baseline.columns.names))
        if labels.complete and labels.periods is None:
            yield "No values were missing in the sample"
        yield from noted(labels.notes, self.english)

    def _estimation(self) -> Iterator[str]:
        estimator, options = self.estimator, self.estimator.options
        cited = f" ({self.citation()})" * estimator.kind.targets
        own = {key: value for key, value in options.given().items() if key in SEARCH}
        yield f"We used {self._name(self.results._main)}{cited}{settings(own, ', with {}')}"
        if estimator.kind.targets:
            yield from self.targeting()
            yield "The targeting step did not converge" * (not self.answer.converged)
        yield "It does not use the covariates" * bool(
            estimator.name == "unadjusted" and self.labels.words.adjusted
        )
        yield from search(self.results, self.results._main)
        yield from self.results._own_methods()
        if options.clip is not None and "clip" in estimator.kind.options:
            yield (
                f"Initial predictions were kept {options.clip:g} of the outcome's range away from "
                "its limits"
            )
        if options.winsorize:
            yield f"The outcome was winsorized by a fraction of {options.winsorize:g} at each end"
        if others := [one for one in self.analysis.estimators if one != self.results._main]:
            every = self.analysis.estimators
            each = (self._name(one) + variant(every[one], estimator) for one in others)
            yield f"For comparison, we also used {joined(each)}"
            for label in others:
                yield from search(self.results, label)

    def _name(self, label: str) -> str:
        name = self.analysis.estimators[label].name
        if name == "unadjusted" and name in self.labels.headings:
            return f"the unadjusted {self.labels.headings[name]} estimator"
        return ESTIMATORS[name]

    def citation(self) -> str:
        return BOOK + "; van der Laan and Gruber, 2010" * self.estimator.kind.searches

    def targeting(self) -> Iterator[str]:
        if own := self.labels.words.targeting:
            yield own
            return
        data, submodel = self.analysis.data, self.estimator.submodel
        yield f"The initial outcome predictions were updated by {fluctuation(submodel)}"
        if submodel.single:
            yield "It targeted the difference, and not each mean"
        if not (submodel.linear or data.binary):
            limits = "its limits, {:g} and {:g}".format(*data.bounds) if data.bounds else ""
            by = limits or "the range of the observed and predicted values"
            yield f"For this step the outcome was rescaled to the unit interval by {by}"
        if self.labels.among is not None and not self.fits[TREATMENT].known:
            yield "The propensity score was fluctuated in turn, for as long as that was needed"

    def _models(self) -> Iterator[str]:
        analysis, subjects = self.analysis, dict[str, dict[str, None]]()
        for role in (role for role in analysis.roles if role in self.fits):
            if response := self.response(role):
                subjects.setdefault(self.fitted(role), {})[response] = None
        told: list[str] = []
        for how, own in subjects.items():
            verb = "were each" if len(own) > 1 else "was"
            for words in told:
                how = how.replace(words, "a super learner with the same library")
            # Only while there is one, or "the same" could be either.
            told = [
                one for one in self._libraries if one in how and len(self._libraries) == 1
            ] or told
            yield f"{capitalized(joined(own))} {verb} {how}"
        yield from self._doses()
        yield "The full models for the weights supplied the candidate terms" * (
            self.estimator.kind.searches and self.estimator.options.search != "truncation"
        )
        yield from self._folds()
        yield from self._truncation()

    def ratios(self) -> Sequence[Ratio]:
        return fit.each if isinstance(fit := self.fits.get(RATIO), Ratios) else ()

    def _doses(self) -> Iterator[str]:
        match self.ratios(), self.analysis.estimand:
            case [Density() as fit], AtKnots(dose=dose):
                yield from dose_words.density(fit, self.analysis.models[RATIO], dose)
            case ratios, _:
                yield from dose_words.classifiers(ratios)

    def response(self, role: str) -> str:
        """What a model predicts. Nothing, if an estimator's name says it all."""
        stem = role.partition("[")[0]
        known = RESPONSES.get(self.labels.role(stem)) if stem in (TREATMENT, RATIO) else None
        return known or RESPONSES.get(stem, "")

    def fitted(self, role: str) -> str:
        """What follows 'the outcome was'."""
        model, fit, trial = self.analysis.models[role], self.fits[role], self.labels.trial
        if isinstance(model, Known):
            return "taken as known"
        assert isinstance(model, Learned)
        if trial and model is trial.allocation:
            within = ", pooled over strata with a like allocation" * bool(trial.design.strata)
            return f"estimated by the observed share of each arm{within}"
        default = "gaussian" if isinstance(self.analysis.estimand, AtKnots) else "binomial"
        return self.modelled(model, fit, default) + ", with an offset" * (
            model.features.offset is not None
        )

    def modelled(self, model: Model, fit: NuisanceFit, family: str, pooled: str = "") -> str:
        """`family` is that of a GLM which neither the fit nor the user names."""
        assert isinstance(model, Learned)
        learner, variables = model.learner, self.variables(model.features)
        if isinstance(learner, SuperLearner):
            return self.learned(learner, fit, variables)
        assert isinstance(learner, GLM)
        name = regression(regression_name(fit.glm.family) if fit.glm else learner.family or family)
        return f"modelled by {pooled}{name} " + (
            f"on {variables}" if variables else "without covariates"
        )

    def learned(self, library: SuperLearner, fit: NuisanceFit, variables: str) -> str:
        own = map(unwrapped, library.library.values())
        if all(isinstance(one, GLM) and one.formula for one in own):
            variables = ""
        words = library_words(library, mean_table(fit.risks) if fit.risks else (), self.english)
        self._libraries |= {words} if words.startswith("a super learner") else set()
        return f"predicted {f'from {variables} ' * bool(variables)}by {words}"

    def variables(self, features: Features) -> str:
        """Those of a design or, if it joins several, of the first."""
        first, *names = features.columns.names
        names = names[: names.index(first)] if first in names else names
        stems, adjusted = (
            dict.fromkeys(map(self.english.stem, names)),
            {*self.labels.words.adjusted},
        )
        if not adjusted or not adjusted <= stems.keys():
            return joined(self.terms([*stems], names))
        return joined(
            ["the covariates", *self.terms([n for n in stems if n not in adjusted], names)]
        )

    def terms(self, labels: Sequence[str], design: Sequence[str]) -> list[str]:
        return self.english.terms(labels, design)

    def _folds(self) -> Iterator[str]:
        analysis, plan = self.analysis, self.analysis.plan
        if not analysis.adaptive():
            return
        folds = f"{plan.n_folds(analysis.data)} {'prespecified ' * (plan.given is not None)}folds"
        folds += f" (seed {plan.seed})"
        if plan.folds == 1:
            yield f"The learners were cross-validated in {folds}, and then refitted on all the data"
            return
        yield (
            f"The learners were cross-fitted in {folds}, so that each prediction came from fits "
            "to the other folds"
        )
        yield (
            "Any tuning and weighting of learners was nested within each training sample"
            if plan.nested
            else "The same folds served for any tuning and weighting of learners"
        )

    def floors(self) -> Floats:
        """The lower bounds on the probabilities in the weights."""
        estimand, nuisances = self.analysis.estimand, self.answer.nuisances
        if isinstance(estimand, AtKnots):
            return estimand.weighting(nuisances).floors()
        if isinstance(estimand, Staged) and not self.estimator.kind.searches:
            return np.concatenate([one.weighting.floors() for one in estimand.means(nuisances)])
        return nuisances.floor

    def _truncation(self) -> Iterator[str]:
        labels, options = self.labels, self.estimator.options
        if self.answer.truncated is None or options.search == "truncation":
            return
        roles = [role for role in self.analysis.estimand.g_roles if role in self.fits]
        lost = any(labels.role(role) == CENSORING and not self.fits[role].known for role in roles)
        alone = labels.in_overlap or bool(
            labels.odds and {*labels.regimes} <= {*labels.odds, OBSERVED}
        )
        if labels.in_overlap or labels.odds:
            yield "The propensity scores were not truncated" + " for multiplied odds" * (not alone)
            if alone and not lost:
                return
        sets, bound = self.results.sets or [self.results], options.truncation
        floors = np.concatenate([type(self)(one).floors().ravel() for one in sets])
        floors = floors[floors > 10 * SMALLEST_PROBABILITY]
        if not len(floors) or all(self.fits[role].known for role in roles):
            yield "No weights were truncated" * bool(self.analysis.estimand.fluctuations)
            return
        if isinstance(bound, Percentile):
            what = f"The weights were capped at percentile {bound.percent:g} of their distribution"
            what += f" (at {spanning(1 / floors)})"
        elif alone:
            what = (
                "Only the probability of remaining observed was bounded below (at "
                f"{spanning(floors)}, alone or multiplied by the propensity score)"
            )
        elif labels.doses:
            what = f"The weights were capped at {spanning(1 / floors)}"
        else:
            treated = TREATMENT in roles or self.bounded
            events = [*["each treatment level"] * bool(treated), *["an observed outcome"] * lost]
            what = self.bounded or f"probability of {' and of '.join(events)}"
            what = f"The {'joint ' * (len(events) > 1 and not self.bounded)}{what}"
            what = (
                "Each probability in the weights"
                if "odds" in roles or "uptake" in self.analysis.models
                else what
            )
            what += f" was bounded below at {spanning(floors)}"
            what += f" and above at {bound[1]:g}" if isinstance(bound, tuple) else ""
        yield what + self._affected([int(one._answer.truncated.sum()) for one in sets])
        if bound is None:
            yield (
                "The bound followed a rule based on the sample size (after Gruber et al., 2022)"
                + (
                    ", and was lower where few people stood behind an estimate"
                    * bool(np.ptp(floors) > 1e-3 * floors.max() and len(sets) == 1)
                )
            )

    def _affected(self, sizes: Sequence[int]) -> str:
        kept = self.labels.trimmed
        rows = self.analysis.data.sampling.n_rows if kept is None else int(kept.sum())
        total = f"{rows:,} {self.noun}s".replace("persons", "people")
        return (
            f", which affected {spanning(sizes, ',', 'from') if any(sizes) else 'none'} of the "
            f"{total}"
            + " in each imputed data set" * bool(self.results.sets)
            + " in the first repeat" * (self.analysis.plan.repeats > 1)
            + " before any terms were left out" * self.estimator.kind.searches
        )
