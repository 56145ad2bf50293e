"""The mean outcome under a change to the doses received (Diaz and van der Laan 2012).

Q has a line for the doses as observed, and one for each policy. The density ratio takes the place
of 1 / g, and is a weight in the fluctuation.
"""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.data import Data
from tmlepy.core.estimand import Estimand
from tmlepy.core.fitting import CrossFitting, Fitter
from tmlepy.core.move import Move
from tmlepy.core.nuisance import CENSORING, Fits, Learned, Model
from tmlepy.core.ratio import RATIO, Ratio, Ratios, each_policy, expected_doses, fit_ratio
from tmlepy.core.stage import Stage, Weighting
from tmlepy.core.support import Following, Gap, Support
from tmlepy.core.truncation import SMALLEST_PROBABILITY, lower_bound
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.calibration import Dependence
from tmlepy.learners.features import Features
from tmlepy.parallel import Resources
from tmlepy.record import record

# Of Q's two lines, the outcome was observed on the first and the mean is over the second.
RECEIVED, GIVEN = np.eye(2)[..., None]


class Dosed(Estimand):
    """It is about a dose, so a density ratio is learned beside its other models."""

    fluctuations = ("weighted",)

    @abstractmethod
    def n_fits(self) -> int:
        """How many times the ratio's model is fitted, for the progress bar."""

    @abstractmethod
    def ratios(self, fitter: Fitter, model: Learned, resources: Resources) -> Ratios: ...

    def learn(
        self, data: Data, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        usual = {role: model for role, model in models.items() if role != RATIO}
        fits = super().learn(data, usual, plan, resources)
        if isinstance(model := models.get(RATIO), Learned):
            with Fitter.open(data, plan, resources, model.size * self.n_fits()) as fitter:
                fits[RATIO] = self.ratios(fitter, model, resources)
        return fits


class Moving(Dosed):
    """It is about some `moves` of the `doses`, which share every model but the ratio."""

    moves: Sequence[Move]
    doses: Sequence[str]

    def n_fits(self) -> int:
        return sum(len(move.piles) for move in self.moves)

    def ratios(self, fitter: Fitter, model: Learned, resources: Resources) -> Ratios:
        def fit(fitter: Fitter, policy: tuple[int, Move]) -> Ratio:
            return fit_ratio(fitter, model, *policy)

        moving = sum(1 for move in self.moves if move.moved.any())
        return Ratios.of(each_policy(fit, [*enumerate(self.moves, 1)], moving, fitter, resources))

    def moved_gaps(self, analysis: Analysis) -> list[list[Gap]]:
        data = analysis.data
        return [
            policy_gaps(move, analysis.covariates, self.doses, data.observed, data.sampling)
            for move in self.moves
        ]


@record
class RatioWeighting(Weighting):
    """The ratio on one `line`, over the chance of an observed outcome."""

    nuisances: BoundedFits
    line: int = 0
    # The default bound is raised this many times.
    caution: float = 1

    @cached_property
    def _observed(self) -> Floats:
        fit = self.nuisances.fits.get(CENSORING)
        return np.ones(1) if fit is None else np.maximum(fit.values[0], SMALLEST_PROBABILITY)

    @cached_property
    def untruncated(self) -> Floats:
        fit = self.nuisances.fits.get(RATIO)
        ratio = np.ones(len(self.nuisances.data.y)) if fit is None else fit.values[self.line]
        return ratio / self._observed

    def floors(self) -> Floats:
        data, bound = self.nuisances.data, self.nuisances.truncation
        censoring = self.nuisances.fits.get(CENSORING)
        floor = lower_bound(
            bound,
            float(data.counts.sum()),
            data.sampling.mean(data.received[0]),
            self._observed if censoring and censoring.known else np.ones(1),
            lambda: self.untruncated * data.observed,
        )
        return floor * (self.caution if bound is None else 1)

    @cached_property
    def values(self) -> Floats:
        return np.minimum(self.untruncated, 1 / self.floors())

    def stage(self, line: int, factor: Floats | float) -> Stage:
        """With the doses on this `line` of Q, and these weights times a `factor` as H."""
        data, q = self.nuisances.data, self.nuisances.initial(slice(0, line + 1, line))
        return Stage(data.y, q, GIVEN, RECEIVED * data.observed, (self.values * factor)[None])

    def truncated(self) -> Flags:
        return (self.values != self.untruncated) & self.nuisances.data.observed

    def dependences(self, by_log_g: Sequence[Floats]) -> Iterator[Dependence]:
        fits, by_log = self.nuisances.fits, by_log_g[0].sum(axis=1) * ~self.truncated()
        if isinstance(ratios := fits.get(RATIO), Ratios):
            yield from ratios.each[self.line].dependences(-by_log)
        if (fit := fits.get(CENSORING)) and fit.glm:
            yield fit.dependence((by_log / self._observed)[:, None])


def policy_gaps(
    move: Move, covariates: Features, names: Sequence[str], observed: Flags, sampling: Sampling
) -> list[Gap]:
    """Those whom a policy sends to doses at which nobody like them has an `observed` outcome.

    Their copies are searched together with the rows as observed, which are the followers.
    """
    if not (move.moved | ~observed)[move.seen].any():
        return []
    rows, x, columns = len(observed), covariates.x, covariates.columns
    names, origin = [*columns.names, *names], np.pad(columns.origin, (0, len(names)))
    doses = np.hstack([move.before, move.alike])
    both = Features.fixed(np.vstack([np.tile(x.T, 2), doses]).T, names, origin)
    clusters = None if sampling.clusters is None else np.tile(sampling.clusters[:rows], 2)
    support = Support(
        both,
        Sampling(np.ones(2 * rows), clusters, copied=sampling.copied),
        scores=[*(doses - np.tile(expected_doses(move, x), 2))] * (x.shape[1] > 1),
    )
    followed = np.r_[observed & move.seen, np.zeros(rows, dtype=bool)]
    gaps = support.gaps(Following(followed), followed | np.r_[followed[rows:], move.seen])
    copies = Features.fixed(np.vstack([x.T, move.after]).T, names, origin)
    return [
        Gap(one.mass[rows:] * move.seen, one.sharp, one.longest[rows:], copies)
        for one in gaps
        if one.longest[rows:].any()
    ]
