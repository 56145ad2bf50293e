"""What every effect's explanation shares: the question, the contrast and the standard error.

`fit` keeps nothing for it. The estimator is run again on the fitted models, and watched.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, evenly_spaced
from tmlepy.core.analysis import Analysis, Answer
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.nuisance import Fits
from tmlepy.errors import TmlepyError, check_choice, count
from tmlepy.inference.parameters import Parameter
from tmlepy.inference.reported import Reported
from tmlepy.inference.rubin import Pooled
from tmlepy.results.explanation import (
    NO_ROWS,
    Columns,
    ExplainedStep,
    Explanation,
    Shown,
    first_of_each,
    for_each,
    step,
    tabled,
)
from tmlepy.results.labels import Labels

MOST_PERIODS = 3
ON_SCALE = {
    "identity": "{}",
    "log": r"\log {}",
    "logit": r"\operatorname{{logit}} {}",
    "cloglog": r"\log(-\log(1 - {}))",
    "loglog": r"\log(-\log {})",
}
SPREAD = r"\text{SE} = \frac{\operatorname{sd}(D)}{\sqrt{n}}"


class Retelling(ABC):
    """One parameter of one fit. A question supplies the `body`, and the `curve` that follows."""

    follows: ClassVar[str] = "tmle"

    def __init__(
        self,
        labels: Labels,
        analysis: Analysis,
        fits: Fits,
        estimator: Estimator,
        reported: Reported,
        name: str | None,
        all_rows: bool,
    ) -> None:
        if estimator.name != self.follows:
            raise TmlepyError(
                f"explain() follows the estimator {self.follows!r}, and these results are those "
                f"of {estimator.name!r}. Add {self.follows!r} to estimators, and ask its results."
            )
        self.labels, self.analysis, self.fits, self.estimator = labels, analysis, fits, estimator
        self.data, self.reported, self.all_rows = analysis.data, reported, all_rows
        self.name = self.default() if name is None else name
        check_choice("parameter", self.name, labels.parameters.names)
        self.place = labels.parameters.names.index(self.name)
        self.parameter = labels.parameters.members[self.place]
        self.numbers = _numbers(self.parameter)

    def default(self) -> str:
        """The first effect, at the last of its times."""
        members = self.labels.parameters.members
        first = members[self.labels.parameters.names.index(self.labels.featured[0])]
        later = [one.name for one in members if one.timeless and one.timeless == first.timeless]
        return (later or [first.name])[-1]

    @abstractmethod
    def body(self) -> Iterable[ExplainedStep]:
        """From the initial fits to the estimand's numbers."""

    @abstractmethod
    def curve(self) -> tuple[Sequence[str], str, Columns]:
        """The influence curve's formulas, a sentence on them, and its parts."""

    def explanation(self) -> Explanation:
        title = f"{self.labels.title}: the {self.estimator.kind.title}, step by step"
        return Explanation(title, [self.question(), *self.body(), *self.contrast(), self.error()])

    @property
    def watched(self) -> Estimator:
        return self.estimator

    @cached_property
    def _textbook(self) -> Analysis:
        plan, estimators = next(iter(self.analysis.plan.splits())), {"": self.watched}
        return replace(self.analysis, plan=plan, estimators=estimators, variance="ic")

    @cached_property
    def answer(self) -> Answer:
        """That of the first split, with the textbook curves."""
        return self._textbook.estimate([self.fits])[""]

    @cached_property
    def found(self) -> Reported:
        return self.labels.report(self.answer.means, self._textbook)

    @property
    def nuisances(self) -> BoundedFits:
        return self.answer.nuisances

    def for_parameters(self, values: Iterable[float]) -> str:
        return for_each(values, self.labels.parameters.names)

    def mean_name(self, number: int) -> str:
        members = self.labels.parameters.members
        own = (one.name for one in members if one.terms == {number: 1} and not one.tested)
        return next(own, self.labels.means[number])

    def followers(self) -> list[Flags]:
        each = self.analysis.estimand.followers(self.data)
        return [each[number] for number in self.numbers]

    @cached_property
    def shown(self) -> Shown:
        labels, followers = self.labels, self.followers()
        rows = first_of_each(followers, 3 if len(followers) == 1 else 2 - labels.periodic)
        rows = np.arange(len(self.data.y)) if self.all_rows else rows
        shown = Shown.of(rows, labels.alignment, "row" if labels.periods is None else "person")
        if labels.arms is None or labels.periods is not None:
            return shown
        pairs = zip(shown.names, self.data.arm[rows], strict=True)
        return shown._replace(names=[f"{name}, {labels.arm(arm)}" for name, arm in pairs])

    def some(self, size: int, most: int = MOST_PERIODS) -> list[int]:
        """The periods or means that the tables have room for."""
        return evenly_spaced(size, size if self.all_rows else most).tolist()

    @property
    def weights(self) -> Columns:
        """The sampling weights, as a column if they differ."""
        weights = self.data.sampling.weights
        return {("", "w"): weights} if np.ptp(weights) else {}

    @property
    def average(self) -> str:
        return r"\frac{1}{n} \sum_i" + " w_i" * bool(self.weights)

    def models(self, of_g: bool, g_roles: Sequence[str] = ()) -> list[str]:
        """What was fitted, behind Q or behind H."""
        estimand, fits = self.analysis.estimand, self.nuisances.fits
        roles = [
            role
            for role in estimand.roles(self.estimator)
            if role in fits and (role in (g_roles or estimand.g_roles)) == of_g
        ]
        words = [f"The {self.labels.role(r)} model is: {fits[r].description}." for r in roles]
        models = self.analysis.models
        if self.analysis.plan.folds != 1 and any(models[r].size for r in roles if r in models):
            words.append("Each row is predicted by learners that never saw it.")
        cut = self.answer.truncated
        if of_g and roles and cut is not None and "truncation_path" not in self.labels.absent:
            some = f"Truncation changed the weights of {count(cut.sum(), 'row')}."
            words.append(some if cut.any() else "No weight was truncated.")
        return words

    def question(self) -> ExplainedStep:
        labels, sampling = self.labels, self.data.sampling
        words = [
            f"The estimand is {labels.words.estimand}.",
            f"Assumes: {labels.words.assumptions}." * bool(labels.words.assumptions),
            f"These steps follow {self.name}, in {labels.size(sampling)}.",
            self.notation(),
            "Every fit and average uses the sampling weights w." * bool(self.weights),
        ]
        return step("State the question", self.estimand(), words, NO_ROWS)

    def estimand(self) -> Sequence[str]:
        return [r"\psi = E[Y(a)]"]

    def notation(self) -> str:
        return (
            "A is the treatment, W the covariates, Y the outcome, and Y(a) the outcome that a "
            "person would have under a."
        )

    def contrast(self) -> Iterator[ExplainedStep]:
        value = self.found.natural.values[self.place]
        return combining(self.parameter, self.mean_name, self.answer.means.values, value)

    def spread(self) -> tuple[str, str]:
        """The formula of the standard error, where it is a simple one, and the same in words."""
        sampling = self.data.sampling
        if sampling.scheme is not None or sampling.counted:
            return "", "Its spread, with what the design fixed taken out,"
        if sampling.clusters is not None:
            return "", "The spread of its totals over the clusters"
        return SPREAD, "Its spread"

    def error(self) -> ExplainedStep:
        (formulas, about, parts), (spread, how) = self.curve(), self.spread()
        found, repeats = self.found.natural, self.analysis.plan.repeats
        words = [
            about,
            f"D is each row's pull on {self.name}"
            + ", from those of its means by the delta method" * (len(self.numbers) > 1)
            + ", times w" * bool(self.weights)
            + ".",
            f"{how} gives the textbook standard error {found.std_err[self.place]:.4g}.",
            f"These steps are the first of {repeats} splits, whose median is in the summary."
            * (repeats > 1),
            verdict(self.reported, self.place, self.analysis.variance),
        ]
        rows = self.shown.table({**parts, ("", "D"): found.influence[self.place]})
        return step(
            "Get the standard error from the influence curve", [*formulas, spread], words, rows
        )


def _numbers(parameter: Parameter) -> list[int]:
    """The places of the means that it is made of."""
    return sorted({*parameter.terms, *(parameter.over or ())})


def combining(
    parameter: Parameter, name: Callable[[int], str], means: Floats, value: float
) -> Iterator[ExplainedStep]:
    """From the means to a parameter's `value`, unless it is just one of them."""
    numbers = _numbers(parameter)
    if [*parameter.terms.values()] != [1] or parameter.constant:
        symbols = {number: rf"\hat\psi_{{{k}}}" for k, number in enumerate(numbers)}
        names = [f"psi[{k}]: {name(number)}" for k, number in enumerate(numbers)]
        frame = pd.DataFrame(
            {"estimate": [*means[numbers], value]}, [*names, f"theta: {parameter.name}"]
        )
        words = [f"So {parameter.name} is {value:.4g}."]
        yield step("Combine the means", [_formula(parameter, symbols)], words, tabled(frame))


def verdict(reported: Reported, place: int, variance: str | None) -> str:
    value, error, low, high, _ = reported.figures(0.05)[:, place]
    how = "textbook" if variance == "ic" else "calibrated, which also counts the models' error"
    how = how if reported.working.draws is None else "from the bootstrap"
    return (
        f"The summary has {value:.4g}, with the standard error {error:.4g} ({how}) and a 95% "
        f"interval of {low:.4g} to {high:.4g}."
    )


def _formula(parameter: Parameter, symbols: Mapping[int, str]) -> str:
    scale = ON_SCALE[parameter.scale]

    def added(terms: Mapping[int, float]) -> str:
        parts = [
            "+-"[size < 0] + rf" {abs(size):.4g} \," * (abs(size) != 1) + f" {scale.format(one)}"
            for one, size in zip(map(symbols.get, terms), map(float, terms.values()), strict=True)
        ]
        return " ".join(parts).removeprefix("+ ")

    right = added(parameter.terms) + f" + {parameter.constant:.4g}" * bool(parameter.constant)
    if parameter.over:
        right = rf"\frac{{{right}}}{{{added(parameter.over)}}}"
    return r"\log " * parameter.is_ratio + rf"\hat\theta = {right}"


def pooling(reported: Reported, name: str) -> ExplainedStep:
    """Rubin's rules, after the steps of the first imputed set."""
    pooled, place = reported.working, reported.parameters.names.index(name)
    assert isinstance(pooled, Pooled)
    lines = [(one.values[place], one.std_err[place]) for one in (*pooled.sets, pooled)]
    names = [*(f"set {number}" for number in range(1, len(lines))), "pooled"]
    value, error, low, high, _ = reported.figures(0.05)[:, place]
    formulas = [
        r"\hat\theta = \frac{1}{m} \sum_j \hat\theta_j",
        r"\text{SE}^2 = \frac{1}{m} \sum_j \text{SE}_j^2"
        r" + \left(1 + \frac{1}{m}\right) \operatorname{var}(\hat\theta_j)",
    ]
    words = [
        f"The steps above are those of the first of m = {len(pooled.sets)} imputed sets. Rubin's "
        "rules average the sets' estimates, and add their disagreement to the variance.",
        "A ratio is pooled as its logarithm." * bool(reported.parameters.ratios[place]),
        f"So {name} is {value:.4g}, with the standard error {error:.4g} and a 95% interval of "
        f"{low:.4g} to {high:.4g}.",
    ]
    rows = tabled(pd.DataFrame(lines, names, ["estimate", "std_err"]))
    return step("Pool the imputed sets", formulas, words, rows)
