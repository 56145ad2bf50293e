"""What an analysis estimates."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS, Estimator
from tmlepy.core.data import Data
from tmlepy.core.estimators import MeanEstimate
from tmlepy.core.fitting import CrossFitting, learn
from tmlepy.core.nuisance import (
    CENSORING,
    OUTCOME,
    TREATMENT,
    Fits,
    Model,
    Nuisance,
    usual_nuisances,
)
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.support import Gap
from tmlepy.core.variance import Solved, average
from tmlepy.errors import TmlepyError, listing
from tmlepy.inference.calibration import EventCounts
from tmlepy.parallel import Resources

if TYPE_CHECKING:
    from tmlepy.core.analysis import Analysis


class Estimand(ABC):
    """Some means, or numbers estimated like them, from which a question's parameters follow.

    It holds only arrays, so that workers and the bootstrap can run it again on other rows.
    """

    # The estimators and the fluctuations that it allows; the first fluctuation is the default.
    estimators: Sequence[str] = (*DEFAULT_ESTIMATORS, "unadjusted")
    fluctuations: ClassVar[Sequence[str]] = ("covariate", "weighted", "linear")
    # The models behind Q, and those behind H.
    q_roles: ClassVar[tuple[str, ...]] = (OUTCOME,)
    g_roles: ClassVar[tuple[str, ...]] = (TREATMENT, CENSORING)
    # Whether each number is a mean of the outcome, and so a risk if that is binary.
    of_outcome: ClassVar[bool] = True
    # Whether Q and g are all the models, so that data can be drawn from them.
    self_contained: ClassVar[bool] = False
    # Whether Q is fitted anew to each targeted prediction.
    refits: ClassVar[bool] = False
    # Whether a skewed influence curve shows a skewed outcome, and not merely one heavy weight.
    leans: ClassVar[bool] = True
    # Whether it needs folds whatever the models are.
    splits_rows: ClassVar[bool] = False

    @abstractmethod
    def followers(self, data: Data) -> list[Flags]:
        """The rows whose outcomes each number rests on."""

    @abstractmethod
    def take(self, rows: Ints) -> Estimand:
        """The same, for some rows."""

    @abstractmethod
    def estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        """Run some estimators on the same fits."""

    @abstractmethod
    def truncated(self, nuisances: BoundedFits) -> Flags:
        """The rows in which truncation changed a weight."""

    @abstractmethod
    def gaps(self, analysis: Analysis) -> Sequence[Sequence[Gap]]:
        """For each number, the parts of its population that have no followers like them."""

    def outcomes(self, data: Data) -> Floats:
        """Those that were observed."""
        return data.y[data.observed]

    def nuisances(self, data: Data) -> dict[str, Nuisance]:
        """What each model predicts."""
        return usual_nuisances(data)

    def learn(
        self, data: Data, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        return learn(data, self.nuisances(data), models, plan, resources)

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        """The models that an estimator needs."""
        return self.q_roles * estimator.kind.uses_q + self.g_roles * estimator.kind.uses_g

    def event_counts(self, data: Data, followers: Flags) -> EventCounts:
        outcomes, events = (
            np.array([np.count_nonzero(rows) for rows in lines])
            for lines in (followers, followers & (data.y != 0))
        )
        return EventCounts(outcomes, events, data.binary and self.of_outcome)

    def check(self, estimator: Estimator, data: Data) -> None:
        """Refuse an estimator, or an option of it, that does not answer this question."""
        options = estimator.options
        if estimator.name not in self.estimators:
            raise TmlepyError(
                f"The estimator {estimator.name!r} does not answer this question. The choices are "
                f"{listing(self.estimators, 16)}."
            )
        if options.winsorize is not None and not self.self_contained:
            raise TmlepyError("This question has more models than Q and g, so takes no winsorize.")
        if options.fluctuation not in (None, *self.fluctuations):
            single = ", which has no single clever covariate" * estimator.submodel.single
            allowed = " or ".join(map(repr, self.fluctuations))
            raise TmlepyError(f"Use fluctuation={allowed} in this question{single}.")


class Staged(Estimand):
    """An estimand whose numbers are means, each a list of stages. Most new ones start here."""

    @abstractmethod
    def means(self, nuisances: BoundedFits) -> list[MeanOutcome]:
        """Build the stages from whichever models were fitted."""

    def estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        means = self.means(nuisances)
        solved = [self.solve(one, means, nuisances, analysis) for one in estimators]
        if analysis.variance is None:
            return solved
        rows = truncated_rows(means)
        return [replace(one, truncated=rows) for one in solved]

    def solve(
        self,
        estimator: Estimator,
        means: Sequence[MeanOutcome],
        nuisances: BoundedFits,
        analysis: Analysis,
    ) -> Solved:
        return averages(estimator.each(means), nuisances, analysis.variance_of(estimator))

    def truncated(self, nuisances: BoundedFits) -> Flags:
        return truncated_rows(self.means(nuisances))


def truncated_rows(means: Sequence[MeanOutcome]) -> Flags:
    nobody = np.zeros(means[0].sampling.n_rows, dtype=bool)
    return reduce(np.logical_or, (mean.weighting.truncated() for mean in means), nobody)


def averages(
    groups: Iterable[Sequence[MeanEstimate]], nuisances: BoundedFits, variance: str | None
) -> Solved:
    """Each group's means. Q* under each arm is kept from the first mean that targets it there."""
    parts, targeted, fit = [], None, nuisances.fits.get(OUTCOME)
    for group in groups:
        parts.append(average(group, variance))
        for last in (one.fitted[-1] for one in group if one.fitted and variance):
            if last.update and fit and last.initial.fit is fit:
                targeted = np.full(fit.values.shape, np.nan) if targeted is None else targeted
                lines = targeted[last.initial.lines]
                np.copyto(lines, last.q, where=np.isnan(lines) & (last.stage.rule != 0))
    return Solved.join(parts, targeted)
