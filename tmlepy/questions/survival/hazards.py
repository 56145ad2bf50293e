"""Fit the hazards of the event, of competing events and of censoring, under each arm."""

from collections.abc import Mapping

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.core.data import Data
from tmlepy.core.fitting import CrossFitting, learn
from tmlepy.core.nuisance import (
    OUTCOME,
    Fits,
    Learned,
    Model,
    Nuisance,
    NuisanceFit,
    check_room,
    usual_nuisances,
)
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError, count
from tmlepy.learners.families import BINOMIAL, FAMILIES, CLogLog, Family
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.newton import GLMSolution
from tmlepy.parallel import Resources
from tmlepy.questions.survival.follow_up import COMPETING, HAZARD, FollowUp, Node
from tmlepy.questions.survival.pooled import Baselines, Pooled, Written
from tmlepy.record import record

# The Cox comparator's own models, and the hazard that each is of.
COX_OF_EVENT = "Cox"
COX = {COX_OF_EVENT: HAZARD, "competing Cox": COMPETING}


@record
class Hazard(NuisanceFit):
    """Its values are (arms, periods, people)."""

    pooled: Pooled | None = None

    @property
    def root(self) -> GLMSolution | None:
        return None if self.pooled is None else self.pooled.root

    @property
    def description(self) -> str:
        if self.pooled is None:
            return super().description
        design = self.pooled.design
        if isinstance(design, Written):
            return f"pooled regression, {count(len(self.pooled.root.coef), 'coefficient')}"
        slopes = count(design.n_slopes, "slope")
        return f"a baseline for each {'arm and ' * (design.n_strata > 1)}period, and {slopes}"


def pooled_model(fits: Mapping[str, NuisanceFit], role: str) -> Pooled | None:
    """The GLM behind a hazard, if it was fitted and is one."""
    fit = fits.get(role)
    return fit.pooled if isinstance(fit, Hazard) else None


def is_flat(fit: NuisanceFit) -> bool:
    """Whether a fit has only an intercept for each arm and, if it is of a hazard, each period."""
    if not isinstance(fit, Hazard):
        return not np.ptp(fit.values, axis=-1).any()
    design = fit.pooled and fit.pooled.design
    return fit.known or (isinstance(design, Baselines) and not design.n_slopes)


def person_periods(data: Data, node: Node) -> Data:
    """One hazard's data as a sample of its own, in which a person is a cluster."""
    periods, people = len(node.at_risk), data.sampling.by_row(np.arange(data.sampling.n_units))
    sampling = Sampling(np.tile(data.sampling.weights, periods), np.tile(people, periods))
    y, arm = node.happened.ravel() * 1.0, np.tile(data.arm, periods)
    return Data(y, node.at_risk.ravel(), arm, data.n_arms, sampling, binary=True)


def crude(node: Node, members: Floats) -> Floats:
    """The (groups, periods) hazards, from each person's weight in each group."""
    at_risk = members @ node.at_risk.T
    return np.minimum(members @ node.happened.T / np.where(at_risk > 0, at_risk, 1), 1)


def learn_hazards(
    data: Data,
    follow_up: FollowUp,
    models: Mapping[str, Model],
    plan: CrossFitting,
    resources: Resources,
) -> Fits:
    """Fit every model, on folds that keep a person's periods together."""
    hazards = (role for role in models if role in COX or role in follow_up.nodes)
    nodes = {role: follow_up.nodes[COX.get(role, role)] for role in hazards}
    adaptive = {
        role: node for role, node in nodes.items() if models[role].size and node.happened.any()
    }
    nuisances = usual_nuisances(data) | {
        role: Nuisance(
            node.happened.ravel() * 1.0,
            weights=_informative(node).ravel() * 1.0,
            person=np.tile(np.arange(len(data.y)), len(node.at_risk)),
        )
        for role, node in adaptive.items()
    }
    usual = {role: model for role, model in models.items() if role in adaptive or role not in nodes}
    fits = learn(data, nuisances, usual, plan, resources)
    for role, node in nodes.items():
        model = models[role]
        assert isinstance(model, Learned)
        if role in adaptive:
            fits[role] = _recalibrated(data, node, fits[role])
        elif not node.happened.any():
            fits[role] = Hazard(
                np.broadcast_to(0.0, (data.n_arms, *node.at_risk.shape)), known=True
            )
        elif model.repeated:
            fits[role] = _as_written(data, node, model)
        else:
            family = CLogLog() if role in COX else _family(model)
            fits[role] = with_baselines(data, node, model.features, family, by_arm=role not in COX)
        if isinstance(model.learner, GLM) and role == HAZARD:
            # However many periods there are, each person has one outcome at most.
            people = len(data.y)
            check_room(OUTCOME, model.features.x[:people], np.ones(people, dtype=bool), exact=True)
    return fits


def _lines(data: Data, features: Features) -> int:
    """One for each arm or, with a dose, for each of its settings."""
    return max(data.n_arms, len(features.settings))


def _informative(node: Node) -> Flags:
    """The rows of periods in which something happened. In the others the hazard is zero."""
    return node.at_risk & node.happened.any(axis=1, keepdims=True)


def _family(model: Learned) -> Family:
    assert isinstance(model.learner, GLM)
    if model.learner.family not in (None, "binomial", "probit"):
        raise TmlepyError("A hazard is a probability: use family='binomial' or 'probit'.")
    return FAMILIES[model.learner.family or "binomial"]


def _as_written(data: Data, node: Node, model: Learned) -> Hazard:
    design = Written(model.features, len(node.at_risk))
    family, rows = _family(model), _informative(node)
    offset = 0.0 if model.features.offset is None else model.features.offset
    pooled = Pooled.fit(design, node.happened * 1.0, rows, data.sampling, family, offset)
    values = np.array(
        [
            family.mean(design.under(pooled.root.coef, arm))
            for arm in range(_lines(data, model.features))
        ]
    )
    return Hazard(values * rows.any(axis=1, keepdims=True), pooled=pooled)


def with_baselines(
    data: Data,
    node: Node,
    features: Features,
    family: Family = BINOMIAL,
    by_arm: bool = True,
    offsets: Floats | None = None,
) -> Hazard:
    """Regress on a person's features, with an intercept for each period.

    Where nobody or everybody at risk had the event, that is the hazard, as in Kaplan-Meier.
    """
    stratum, strata = (data.arm, data.n_arms) if by_arm else (0 * data.arm, 1)
    cells = crude(node, (stratum == np.arange(strata)[:, None]) * data.sampling.weights)
    free = (cells > 0) & (cells < 1 - 1e-9)
    start = family.link(np.where(free, cells, 0.5)) if offsets is None else 0 * cells
    offset = start.T[:, stratum]
    if offsets is not None:
        offset += np.take_along_axis(offsets, data.arm[None, None], 0)[0]
    design = Baselines(features, stratum, strata, len(node.at_risk))
    rows = node.at_risk & free.T[:, stratum]
    pooled = Pooled.fit(design, node.happened * 1.0, rows, data.sampling, family, offset.ravel())
    values = np.empty((_lines(data, features) if offsets is None else len(offsets), *rows.shape))
    for arm, lines in enumerate(values):
        own = arm % strata
        eta = design.under(pooled.root.coef, arm) + (
            start[own, :, None] if offsets is None else offsets[arm]
        )
        lines[:] = family.mean(eta)
        lines[~free[own]] = cells[own, ~free[own], None]
    return Hazard(values, pooled=pooled)


def _recalibrated(data: Data, node: Node, fit: NuisanceFit) -> Hazard:
    """Give a learner's hazards each arm's own number of events in each period."""
    values = np.broadcast_to(fit.values, (max(data.n_arms, len(fit.values)), node.at_risk.size))
    offsets = BINOMIAL.link(values.clip(1e-6, 1 - 1e-6)).reshape(-1, *node.at_risk.shape)
    hazard = with_baselines(data, node, Features.intercept(len(data.arm)), offsets=offsets)
    return Hazard(hazard.values, risks=fit.risks)
