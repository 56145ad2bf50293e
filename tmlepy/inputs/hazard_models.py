"""From the ways of writing a hazard's model to a learner and its design."""

from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.errors import TmlepyError
from tmlepy.estimators.learning import CENSORING, Learned
from tmlepy.estimators.survival.follow_up import DROPOUT, FollowUp
from tmlepy.estimators.survival.hazards import ByPeriod, person_periods
from tmlepy.inputs.formula import Term, main_terms
from tmlepy.inputs.known import KnownValue
from tmlepy.inputs.models import HAZARD, read_model
from tmlepy.inputs.study import Study
from tmlepy.learners.families import BINOMIAL
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM, Mean
from tmlepy.learners.library import as_learner

# The pooled hazard of each period, from which even a linear learner gets the shape over time.
BASELINE = "baseline hazard"


def read_hazard(
    given: Any, role: str, study: Study, follow_up: FollowUp, extras: list[Term]
) -> Learned:
    """A plain GLM sees each person once, beside an intercept for each period; others see all."""
    if isinstance(given, KnownValue):
        raise TmlepyError(
            "A hazard cannot be known. For censoring that ignores the covariates, give 'mean'."
        )
    learner = as_learner(given)
    if isinstance(learner, Mean):
        return Learned(GLM(), Features.fixed(study.features.x[:, :1], ["Intercept"], np.zeros(1)))
    if isinstance(learner, GLM) and learner.formula is None:
        return Learned(learner, study.features)
    model = read_model(learner, CENSORING, by_period(study, follow_up, role), HAZARD, extras)
    assert isinstance(model, Learned)
    features = model.features
    if isinstance(learner, GLM):
        # A formula is for the rate, so a longer period has the greater chance.
        widths = np.maximum(np.diff(follow_up.ends, prepend=0), follow_up.ends[-1] / 1e3)
        offset = np.log(widths / widths.mean()).repeat(len(follow_up.time))
        features = replace(
            features, offset=offset if features.offset is None else offset + features.offset
        )
    return ByPeriod(model.learner, features, periods=len(follow_up.ends))


def by_period(study: Study, follow_up: FollowUp, role: str) -> Study:
    """The study with a row for each period of each person, and the period's time as `t`."""
    node, ends, people = follow_up.nodes[role], follow_up.ends, len(follow_up.time)
    # People are lost after one period's events, and so before the next.
    time = np.r_[ends[0] / 2, ends[:-1]] if role == DROPOUT else ends
    baseline = BINOMIAL.link((node.happened.sum(axis=1) + 0.5) / (node.at_risk.sum(axis=1) + 1))
    taken = [*study.covariates.columns, *study.variables.reserved["treatment"]]
    columns = {"period_end" if "t" in taken else "t": time, BASELINE: baseline}
    table = study.rows.table.select(np.tile(np.arange(people), len(ends)))
    table = table.with_columns({name: line.repeat(people) for name, line in columns.items()})
    sample = person_periods(study.sample, node)
    outcome = replace(study.outcome, y=sample.y, observed=np.ones(len(table), dtype=bool))
    others = {
        key: [f for f in factors if set(f.columns).isdisjoint(columns)]
        for key, factors in study.variables.others.items()
    }
    variables = replace(study.variables, others=others).adjusting_for(main_terms(columns))
    long = replace(study, rows=replace(study.rows, table=table), outcome=outcome, sample=sample)
    return long.recast(variables, leaks=False)
