"""What an analysis estimates: most often, the means under some rules."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar

from tmlepy.arrays import Flags, Ints
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.collaboration import Path
from tmlepy.estimators.ctmle import Collaborative
from tmlepy.estimators.expansion import Expansion
from tmlepy.estimators.learning import CrossFitting, Model, learn
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits
from tmlepy.estimators.sample import Sample
from tmlepy.estimators.targets import Target
from tmlepy.estimators.treated import target_q_and_g
from tmlepy.inference.calibration import Support
from tmlepy.parallel import Resources
from tmlepy.record import record


class Estimand(ABC):
    """Some means, or numbers estimated like them, from which a question's parameters follow."""

    # Whether each is a mean of the outcome, and so a risk if that is binary.
    of_outcome: ClassVar[bool] = True
    # Whether Q and g are all the models, so that data can be drawn from them.
    self_contained: ClassVar[bool] = True

    def means(self, estimator: Estimator, nuisances: Nuisances) -> list[Expansion]:
        """Estimate each one, unless the question has an analysis of its own."""
        raise NotImplementedError

    @abstractmethod
    def followers(self, sample: Sample) -> list[Flags]:
        """The rows whose outcomes each one rests on."""

    @abstractmethod
    def take(self, rows: Ints) -> Estimand:
        """The same, for some rows."""

    def collaborate(
        self, estimator: Estimator, nuisances: Nuisances, models: Mapping[str, Model], fold: Ints
    ) -> tuple[list[Expansion], Path]:
        """Estimate each one by the collaborative TMLE, in the questions that offer it."""
        raise NotImplementedError

    def support(self, sample: Sample, followers: Flags) -> Support:
        events = (followers & (sample.y != 0)).sum(axis=1)
        return Support(followers.sum(axis=1), events, sample.binary and self.of_outcome)

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        """The models that an estimator needs."""
        return estimator.kind.roles

    def learn(
        self, sample: Sample, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        return learn(sample, models, plan, resources)


@record
class Means(Estimand):
    """The mean of each target. Each of `pairs` holds the two targets of a difference."""

    targets: Sequence[Target]
    pairs: Sequence[tuple[int, int]] = ()

    def means(self, estimator: Estimator, nuisances: Nuisances) -> list[Expansion]:
        if estimator.name == "tmle" and self.targets[0].among is not None:
            return target_q_and_g(estimator, nuisances, self.targets, self.pairs)
        return estimator.means(nuisances, self.targets)

    def collaborate(
        self, estimator: Estimator, nuisances: Nuisances, models: Mapping[str, Model], fold: Ints
    ) -> tuple[list[Expansion], Path]:
        problem = Collaborative(estimator, nuisances, models, self.pairs)
        step, path = estimator.search.run(problem, nuisances.sample.sampling, fold)
        return problem.means(step, self.targets), path

    def followers(self, sample: Sample) -> list[Flags]:
        return [target.followers(sample) for target in self.targets]

    def take(self, rows: Ints) -> Means:
        return Means([target.take(rows) for target in self.targets], self.pairs)
