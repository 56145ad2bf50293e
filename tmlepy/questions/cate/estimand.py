"""The best linear projection of the conditional effect (Semenova and Chernozhukov 2021)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.data import Data
from tmlepy.core.estimand import Estimand
from tmlepy.core.fitting import CrossFitting
from tmlepy.core.nuisance import Fits, Model
from tmlepy.core.scores import scores
from tmlepy.core.support import Gap
from tmlepy.core.variance import ErrorTerms, Solved
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.calibration import repair
from tmlepy.inference.sandwich import FittedGLM
from tmlepy.learners.families import GAUSSIAN
from tmlepy.learners.features import Features
from tmlepy.learners.linalg import gram, invert
from tmlepy.parallel import Resources
from tmlepy.record import record


@record
class Projected(Estimand):
    """Least squares on a `design`, of the scores of one `pair` of the `means`: treated less not.

    With `loads`, the gaps are those of other sums, in which each row's score has these weights.
    """

    estimators = ("aiptw",)
    of_outcome, splits_rows = False, True

    means: Estimand
    pair: list[int]
    design: Features
    loads: Floats | None = None

    def followers(self, data: Data) -> list[Flags]:
        return [data.observed] * self.design.x.shape[1]

    def take(self, rows: Ints) -> Projected:
        return replace(self, means=self.means.take(rows), design=self.design.take(rows))

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        return self.means.roles(estimator)

    def learn(
        self, data: Data, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        return self.means.learn(data, models, plan, resources)

    def truncated(self, nuisances: BoundedFits) -> Flags:
        return self.means.truncated(nuisances)

    def _pulls(self, sampling: Sampling) -> Floats:
        """Each row's weight in each coefficient."""
        x = self.design.x
        return invert(gram(x, sampling.weights) / len(x)) @ x.T

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        each = self.means.gaps(analysis)
        return [
            [gap.times(pull) for mean in self.pair for gap in each[mean]]
            for pull in (self._pulls(analysis.data.sampling) if self.loads is None else self.loads)
        ]

    def scores(self, nuisances: BoundedFits, analysis: Analysis) -> Floats:
        return np.subtract(*scores(self.means, nuisances, analysis)[self.pair])

    def estimate(
        self, estimators: Sequence[Estimator], nuisances: BoundedFits, analysis: Analysis
    ) -> list[Solved]:
        sampling, y = nuisances.data.sampling, self.scores(nuisances, analysis)
        glm, terms = FittedGLM(self.design, y, GAUSSIAN, sampling), None
        if analysis.variance:
            pulls = self._pulls(sampling)
            terms = ErrorTerms(pulls * (y - glm.root.mean))
            if analysis.variance == "calibrated":  # HC3, which needs no other factor.
                error = repair(0.0, glm).error(terms.error, pulls)
                terms = ErrorTerms(error * np.sqrt(1 - 1 / sampling.n_rows), pulls)
        solved = Solved.of(glm.root.coef, 0.0, terms, sampling)
        return [replace(solved, truncated=self.truncated(nuisances))] * len(estimators)
