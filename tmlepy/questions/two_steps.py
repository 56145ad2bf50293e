"""The mean under one arm, with a later variable Z drawn as under another. It has two stages.

The later one regresses Y on the arm, Z and W. The earlier one, the nested regression, takes those
predictions as its outcome, and is the usual mean under the other arm.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.data import Data
from tmlepy.core.estimand import Staged
from tmlepy.core.fitting import CrossFitting, learn
from tmlepy.core.intervention import ArmWeighting, Intervention
from tmlepy.core.nuisance import CENSORING, OUTCOME, TREATMENT, Fits, Model, Nuisance
from tmlepy.core.stage import MeanOutcome, Weighting
from tmlepy.inference.calibration import Dependence
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.models import ModelReader
from tmlepy.parallel import Resources
from tmlepy.record import record

# The treatment given Z and W, and the regression of Q(a, Z, W) on the treatment and W.
ODDS, NESTED = "odds", "nested"


def nested_role(arm: int) -> str:
    return f"{NESTED}[{arm}]"


def nested_reader(encoded: EncodedData) -> ModelReader:
    roles = [*map(nested_role, range(encoded.data.n_arms))]
    return ModelReader(encoded, NESTED, [encoded.variables.outcome], roles)


class InTwoSteps(Staged):
    """An estimand whose nested regressions are fitted after its other models."""

    def learn(
        self, data: Data, models: Mapping[str, Model], plan: CrossFitting, resources: Resources
    ) -> Fits:
        nested = {
            role: models[role] for role in map(nested_role, range(data.n_arms)) if role in models
        }
        nuisances = self.nuisances(data)
        first = {role: model for role, model in models.items() if role not in nested}
        # Each fold regresses its own predictions, or a row's outcome would reach it by others.
        outcome = replace(nuisances[OUTCOME], by_fold=any(one.size for one in nested.values()))
        fits = self.at_own_value(
            learn(data, nuisances | {OUTCOME: outcome}, first, plan, resources)
        )
        limits, targets = data.bounds or ((0, 1) if data.binary else (-np.inf, np.inf)), {}
        for arm, role in enumerate(nested):
            q, by_fold = fits[OUTCOME].values[arm], fits[OUTCOME].by_fold
            each = None if by_fold is None else by_fold[:, arm].clip(*limits)
            targets[role] = Nuisance(q.clip(*limits), data.binary, targets=each)
        fits = {role: replace(fit, by_fold=None) for role, fit in fits.items()}
        return fits | learn(data, targets, nested, plan, resources)

    def at_own_value(self, fits: Fits) -> Fits:
        """Read any fit that was made for set values of Z at each row's own."""
        return fits


def given_later(nuisances: BoundedFits) -> BoundedFits:
    """The models that condition on Z, with the odds model as g."""
    return nuisances.view({OUTCOME: OUTCOME, TREATMENT: ODDS, CENSORING: CENSORING})


def two_step_mean(
    nuisances: BoundedFits, later: BoundedFits, arm: int, drawn_as: int
) -> MeanOutcome:
    """`later` is `given_later(nuisances)`, which all the means can share."""
    data = replace(nuisances.data, observed=np.ones(len(nuisances.data.y), dtype=bool))
    before = nuisances.view({TREATMENT: TREATMENT, OUTCOME: nested_role(arm)}, data)
    outer = ArmWeighting(Intervention.static(drawn_as), before)
    inner = ArmWeighting(replace(Intervention.static(arm), among=drawn_as), later)
    first = outer.intervention.stage(before, outer.ratio)
    second = inner.intervention.stage(later, first.h * inner.ratio)
    if first.q and second.q:
        low, high = np.transpose([first.q.bounds, second.q.bounds])
        first = replace(first, q=replace(first.q, bounds=(float(low.min()), float(high.max()))))
    return MeanOutcome([first, second], data.sampling, TwoWeightings(outer, inner))


@record
class TwoWeightings(Weighting):
    """The later stage's H is the earlier one's, times a ratio of its own."""

    outer: ArmWeighting
    inner: ArmWeighting

    def dependences(self, by_log_g: Sequence[Floats]) -> Iterator[Dependence]:
        first, second = by_log_g
        yield from self.outer.dependences([first + second])
        yield from self.inner.dependences([second])

    def floors(self) -> Floats:
        return np.r_[self.outer.floors(), self.inner.floors()]

    def truncated(self) -> Flags:
        return self.outer.truncated() | self.inner.truncated()
