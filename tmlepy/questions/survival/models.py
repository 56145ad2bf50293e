"""From the ways of writing a hazard's model to a learner and its design."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.nuisance import CENSORING, OUTCOME, Learned, Model
from tmlepy.errors import TmlepyError
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.formula import Term, main_terms
from tmlepy.inputs.known import KnownValue
from tmlepy.inputs.models import ModelReader
from tmlepy.learners.families import BINOMIAL
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM, Mean
from tmlepy.learners.library import as_learner
from tmlepy.questions.survival.follow_up import DROPOUT, ENTRY, FollowUp, Node
from tmlepy.questions.survival.hazards import person_periods
from tmlepy.record import record

# The pooled hazard of each period, from which even a linear learner gets the shape over time.
BASELINE = "baseline hazard"


@record
class HazardReader:
    """Reads one model for the hazards in these `roles`."""

    encoded: EncodedData
    follow_up: FollowUp
    roles: Sequence[str]
    default = None

    def read(self, given: Any, extras: list[Term]) -> dict[str, Model]:
        return {
            role: read_hazard(given, role, self.encoded, self.follow_up, extras)
            for role in self.roles
        }


def read_hazard(
    given: Any, role: str, encoded: EncodedData, follow_up: FollowUp, extras: list[Term]
) -> Learned:
    """A plain GLM sees each person once, beside an intercept for each period; others see all."""
    if isinstance(given, KnownValue):
        raise TmlepyError(
            "A hazard cannot be known. For censoring that ignores the covariates, give 'mean'."
        )
    learner = as_learner(given)
    if isinstance(learner, Mean):
        return Learned(GLM(), Features.intercept(len(encoded.features.x)))
    if isinstance(learner, GLM) and learner.formula is None:
        return Learned(learner, encoded.features)
    name = {DROPOUT: CENSORING, ENTRY: ENTRY}.get(role, OUTCOME)
    node, ends = follow_up.nodes[role], follow_up.ends
    # People are lost after one period's events, and so before the next.
    time = np.r_[(follow_up.starts[0] + ends[0]) / 2, ends[:-1]] if role == DROPOUT else ends
    baseline = BINOMIAL.link((node.happened.sum(axis=1) + 0.5) / (node.at_risk.sum(axis=1) + 1))
    long = by_period(encoded, node, {time_name(encoded): time, BASELINE: baseline})
    model = ModelReader(long, name, (), wider=True).model(learner, extras)
    assert isinstance(model, Learned)
    features = model.features
    if isinstance(learner, GLM):
        # A formula is for the rate, so a longer period has the greater chance.
        widths = follow_up.ends - follow_up.starts
        widths = np.maximum(widths, widths.sum() / 1e3)
        offset = np.log(widths / widths.mean()).repeat(len(follow_up.time))
        features = replace(
            features, offset=offset if features.offset is None else offset + features.offset
        )
    return Learned(model.learner, features, repeated=len(follow_up.ends))


def time_name(encoded: EncodedData) -> str:
    """What a formula calls the period's time."""
    taken = [*encoded.covariates.columns, *encoded.variables.reserved["treatment"]]
    return "period_end" if "t" in taken else "t"


def by_period(encoded: EncodedData, node: Node, columns: Mapping[str, Floats]) -> EncodedData:
    """The study with a row for each period of each person, and some `columns` on the periods."""
    periods, people = node.at_risk.shape
    table = encoded.rows.table.select(np.tile(np.arange(people), periods))
    table = table.with_columns({name: line.repeat(people) for name, line in columns.items()})
    data = person_periods(encoded.data, node)
    outcome = replace(encoded.outcome, y=data.y, observed=np.ones(len(table), dtype=bool))
    others = {
        key: [f for f in factors if set(f.columns).isdisjoint(columns)]
        for key, factors in encoded.variables.others.items()
    }
    variables = replace(encoded.variables, others=others).adjusting_for(main_terms(columns))
    long = replace(encoded, rows=replace(encoded.rows, table=table), outcome=outcome, data=data)
    return long.recast(variables, leaks=False)
