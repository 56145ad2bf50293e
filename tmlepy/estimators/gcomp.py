"""G-computation (section 6.1): average the outcome model's predictions."""

from tmlepy.arrays import Floats
from tmlepy.estimators.expansion import Derivatives, Expansion, plug_in
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.targets import Target


def gcomp(nuisances: Nuisances, target: Target) -> Expansion:
    value, deviation = plug_in(nuisances.q[target.arms], target, nuisances)
    by_q = target.weights(nuisances.sample)

    def error_of_q() -> Floats:
        dependence = nuisances.dependence_on_q(target.arms, by_q)
        if dependence is None:
            return 0 * deviation
        return dependence.model.influence(dependence.derivative)

    return Expansion(
        value, target, nuisances, deviation, error_of_q, lambda: Derivatives(by_q=by_q)
    )
