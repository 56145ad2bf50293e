"""The mean under one arm, with a later variable Z drawn as under another.

Step one averages Q(a, Z, W) over the rows of the other arm. Step two takes those predictions as
its outcome, and is the usual mean under that arm, with the nested regression as its Q.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.expansion import Derivatives, Expansion, plug_in
from tmlepy.estimators.learning import (
    CENSORING,
    OUTCOME,
    TREATMENT,
    CrossFitting,
    Model,
    View,
    learn,
)
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits
from tmlepy.estimators.sample import Sample
from tmlepy.estimators.targets import Target
from tmlepy.parallel import Resources

# The treatment given Z and W, and the regression of Q(a, Z, W) on the treatment and W.
ODDS, NESTED = "odds", "nested"


def nested_role(arm: int) -> str:
    return f"{NESTED}[{arm}]"


def learn_in_two_steps(
    sample: Sample,
    models: Mapping[str, Model],
    plan: CrossFitting,
    resources: Resources,
    views: Mapping[str, View],
    at_own_value: Callable[[Fits], Fits] = dict,
) -> Fits:
    """Fit the other models, then regress each arm's predictions on what came before Z.

    `at_own_value` reads a fit made for set values of Z at each row's own.
    """
    first = {role: model for role, model in models.items() if not role.startswith(NESTED)}
    fits = at_own_value(learn(sample, first, plan, resources, views))
    nested = {
        nested_role(arm): View(_predicted(sample, fits[OUTCOME].values[arm]), OUTCOME)
        for arm in range(sample.n_arms)
        if nested_role(arm) in models
    }
    return fits | learn(sample, {role: models[role] for role in nested}, plan, resources, nested)


def _predicted(sample: Sample, y: Floats) -> Sample:
    if sample.bounds is not None or sample.binary:
        y = np.clip(y, *(sample.bounds or (0, 1)))
    return replace(sample, y=y, observed=np.ones(len(y), dtype=bool))


def given_later(nuisances: Nuisances) -> Nuisances:
    """The models that condition on Z, with the odds model as g."""
    return nuisances.view({OUTCOME: OUTCOME, TREATMENT: ODDS, CENSORING: CENSORING})


def two_step_mean(estimator: Estimator, nuisances: Nuisances, arm: int, drawn_as: int) -> Expansion:
    sample, outer = nuisances.sample, Target.static(drawn_as)
    before = nuisances.view({TREATMENT: TREATMENT}, _predicted(sample, sample.y))
    population = None if estimator.name == "gcomp" else 1 / before.g[drawn_as]
    inner = replace(Target.static(arm), population=population, among=drawn_as)
    (first,) = estimator.means(given_later(nuisances), [inner])

    if estimator.name.startswith("iptw"):
        second = Expansion(
            first.value, outer, before, first.plug_in, lambda: 0 * sample.y, Derivatives
        )
    else:
        roles = {TREATMENT: TREATMENT, OUTCOME: nested_role(arm)}
        (second,) = estimator.means(nuisances.view(roles, _predicted(sample, first.q[0])), [outer])
    correction = (
        first.value - plug_in(first.q, inner, nuisances)[0] if estimator.name == "aiptw" else 0.0
    )

    def first_derivatives() -> Derivatives:
        terms = first.derivatives()
        if terms.by_q is None:
            return terms
        return replace(terms, by_q=terms.by_q + _outcome_weights(second) - inner.weights(sample))

    def first_residual() -> Floats:
        if estimator.name != "gcomp":
            return first.residual()
        dependence = first.nuisances.dependence_on_q(inner.arms, _outcome_weights(second))
        return dependence.model.influence(dependence.derivative) if dependence else 0 * sample.y

    def second_derivatives() -> Derivatives:
        terms, earlier = second.derivatives(), first.derivatives().by_log_g
        if earlier is None:
            return terms
        # Step one's weights have this step's g in their denominator too.
        earlier = earlier + correction * inner.share(sample)
        return replace(terms, by_log_g=earlier + (0 if terms.by_log_g is None else terms.by_log_g))

    return replace(
        second,
        value=second.value + correction,
        plug_in=second.plug_in - correction * inner.share(sample),
        derivatives=second_derivatives,
        earlier=replace(first, residual=first_residual, derivatives=first_derivatives),
    )


def _outcome_weights(step: Expansion) -> Floats:
    """How much each of a step's outcomes moves it, directly and through a parametric Q."""
    terms = step.derivatives()
    weights = (
        np.zeros((1, len(step.nuisances.sample.y))) if terms.weights is None else terms.weights
    )
    assert terms.by_q is not None
    if dependence := step.nuisances.dependence_on_q(step.target.arms, terms.by_q):
        return weights + dependence.model.outcome_weights(dependence.derivative)
    return weights
