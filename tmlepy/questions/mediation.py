"""`tp.mediation`: how much of an effect passes through mediators (chapter 8)."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import DEFAULT_ESTIMATORS, Estimator
from tmlepy.core.data import Data
from tmlepy.core.estimand import averages
from tmlepy.core.intervention import Intervention
from tmlepy.core.nuisance import (
    CENSORING,
    OUTCOME,
    SECOND_TREATMENT,
    TREATMENT,
    Fits,
    Learned,
    Nuisance,
    usual_nuisances,
)
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.support import Gap
from tmlepy.core.variance import Solved
from tmlepy.errors import Note, TmlepyError, checks_keywords
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.columns import as_levels
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.models import ModelReader, treatment_reader, usual_readers
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.treatment import Arms, Treatment
from tmlepy.inputs.variables import one_treatment, read_variables, variable
from tmlepy.questions import contrasts
from tmlepy.questions.base import Question, labelled, read, split_effect
from tmlepy.questions.imputation import imputable
from tmlepy.questions.retold_two_steps import ThroughMediators
from tmlepy.questions.tmle.estimand import target_q_and_g
from tmlepy.questions.two_steps import (
    NESTED,
    ODDS,
    InTwoSteps,
    given_later,
    nested_reader,
    nested_role,
    two_step_mean,
)
from tmlepy.record import record
from tmlepy.results.arms import PointResults
from tmlepy.results.labels import Labels

MEDIATOR = "mediator"
# The treatment and the binary mediator in each of their four joint arms.
ARM_OF, LEVEL_OF = np.array([[0], [0], [1], [1]]), np.array([[0], [1], [0], [1]])
ASSUMPTIONS = Note(
    "the covariates hold every confounder of treatment and outcome and, with the treatment, of "
    "mediator and outcome. nde and nie also need that for treatment and mediator, and that nothing "
    "affected by the treatment confounds mediator and outcome",
    "the covariates include every confounder of treatment and outcome, of treatment and mediator "
    "and (with the treatment) of mediator and outcome; that nothing affected by the treatment "
    "confounds mediator and outcome; and that each level of treatment is possible at every value "
    "of the covariates and mediators",
)


@checks_keywords
@imputable
def mediation(
    formula: str,
    data: Any,
    *,
    mediator: str | Sequence[str],
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: Any = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> Question:
    """Split the effect in ``"Y ~ A | W"`` into a direct part and a part through mediators.

    The results hold the natural direct and indirect effects (`nde`, `nie`), the direct effect
    among the exposed (`nde_exposed`) and, for one binary mediator, the controlled direct effects
    (`cde`).

    `fit` also takes `mediator_model`, for a binary mediator; `odds_model`, for the treatment
    given mediators and covariates; and `nested_model`, which regresses the outcome model's
    predictions on the treatment and covariates.

    Parameters
    ----------
    formula
        ``"outcome ~ treatment | covariates"``, for a treatment with two levels.
    data
        A pandas or polars data frame.
    mediator
        A column or a list of them, of any kind, taken together.
    reference, weights, cluster, design, missing, missing_outcome, bounds
        As in `tp.tmle`.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs = tp.datasets.load("nhefs")
    >>> formula = "death ~ qsmk | sex + age + wt71"
    >>> res = tp.mediation(formula, nhefs, mediator="wt82_71", missing="drop").fit("glm")
    >>> res.params[["ate", "nde", "nie"]].round(3).tolist()
    [-0.006, 0.013, -0.019]
    """
    outcome, treatment, covariates = split_effect(formula, "Y ~ A | W1 + W2")
    source = DataOptions.of(data, weights, cluster, missing, missing_outcome, design, bounds)
    given = mediator if isinstance(mediator, list | tuple) and mediator else [mediator]
    others = {"mediator": [variable(one, source.names, "mediator") for one in given]}
    treatments = [one_treatment(treatment, source.names)]
    variables = read_variables(source.names, outcome, treatments, covariates, source.taken, others)
    return _question(read(source, variables, reference))


def _question(encoded: EncodedData) -> Question:
    assert encoded.treatment is not None
    arms, mediators = encoded.treatment.arms, encoded.variables.others["mediator"]
    if len(arms.labels) != 2:
        raise TmlepyError("tp.mediation compares two arms. Keep the rows of two levels.")
    if not arms.chosen:
        arms = replace(arms, reference=arms.baseline("A natural direct effect"))
        encoded = replace(encoded, treatment=replace(encoded.treatment, arms=arms))
    data, free = encoded.data, replace(encoded.variables, others={})
    later = given_mediators = encoded.recast(free.adjusting_for((z,) for z in mediators))
    levels, joint = as_levels(evaluate(mediators[0], encoded.rows.table, encoded.context)), None
    if len(mediators) == 1 and len(levels.levels) == 2:
        cells = (2 * data.arm + levels.codes)[data.observed]
        if np.bincount(cells, minlength=4).all():
            joint = later = encoded.recast(replace(free, treatments=[*free.treatments, *mediators]))
    readers = usual_readers(later) | {
        TREATMENT: treatment_reader(encoded),
        MEDIATOR: ModelReader(encoded, MEDIATOR, mediators)
        if joint
        else "there are no controlled effects to estimate",
        ODDS: replace(treatment_reader(given_mediators, ODDS), default=None),
        NESTED: nested_reader(encoded),
    }
    estimand = Mediation(arms.reference, joint.data.arm % 2 if joint else None)
    labels = _labels(encoded, arms, joint.treatment if joint else None)
    return Question(encoded, estimand, labels, readers, results=MediationResults)


class MediationResults(PointResults):
    """Direct and indirect effects, by each estimator."""

    _retelling = ThroughMediators


def _labels(encoded: EncodedData, arms: Arms, joint: Treatment | None) -> Labels:
    allowed = contrasts.scales(encoded)
    (other,), base = arms.others, arms.reference
    one, zero, pair = arms.labels[other], arms.labels[base], arms.versus(other)
    means = {zero: 0, one: 1, f"{one}, mediators as under {zero}": 2}
    effects = {"ate": (1, 0), "nde": (2, 0), "nie": (1, 2), "nde_exposed": (4, 3)}
    labels = [f"{arms.name} = {label}" for label in (zero, one, one, zero, one)]
    notes = [Note(f"nde_exposed is the direct effect in those with {labels[1]}.")]
    if joint:
        means |= {label: 5 + cell for cell, label in enumerate(joint.arms.labels)}
        labels += [f"{joint.arms.name} = {label}" for label in joint.arms.labels]
        notes.append(Note(f"mean[a,z] has {joint.arms.name} set to a and z."))
        for z, level in enumerate(joint.parts[1].labels):
            effects[f"cde[{level}]"] = 5 + 2 * other + z, 5 + 2 * base + z
    else:
        notes.append(
            Note("Controlled effects need one binary mediator, with both levels in both arms.")
        )
    members = [Parameter(f"mean[{label}]", {i: 1}, tested=False) for label, i in means.items()]
    members += [Parameter(name + pair, {i: 1, j: -1}) for name, (i, j) in effects.items()]
    if "risk_ratio" in allowed:
        ratios = {"risk_ratio": "ate", "nde_ratio": "nde", "nie_ratio": "nie"}
        for name, (i, j) in ((name, effects[effect]) for name, effect in ratios.items()):
            members.append(Parameter(name + pair, {i: 1, j: -1}, "log"))
    names = " and ".join(factor.label for factor in encoded.variables.others["mediator"])
    return labelled(
        encoded,
        f"Effect of {arms.name} ({arms.comparison}) on {encoded.outcome.description}, "
        f"through {names}",
        Note(
            f"the effect of {arms.name} with {names} as it would be under the reference (nde) or "
            "set to a level (cde), and the rest of the effect (nie)",
            f"the total effect of {arms.name} ({one} versus {zero}) on "
            f"{encoded.outcome.description}, its natural direct effect (with {names} as under "
            f"level {zero}) and its natural indirect effect through {names}. We also estimated the "
            f"direct effect among those with level {one}"
            + f", and the controlled direct effect at each level of {names}"
            * bool(joint),
        ),
        members,
        labels,
        assumptions=ASSUMPTIONS,
        notes=notes,
        strong_assumptions=True,
        shown=[name + pair for name in effects],
    )


@record
class Mediation(InTwoSteps):
    """In order: the means under the `reference`, under the other arm, and under the other arm
    with the reference's mediators; the first two again, for the exposed with their own mediators;
    and, given a binary `mediator`, the four means with it set.
    """

    estimators = DEFAULT_ESTIMATORS
    q_roles = OUTCOME, nested_role(0), nested_role(1)
    g_roles = TREATMENT, CENSORING, ODDS, MEDIATOR

    reference: int
    mediator: Ints | None

    @property
    def _order(self) -> tuple[int, int]:
        return self.reference, 1 - self.reference

    def take(self, rows: Ints) -> Mediation:
        return replace(self, mediator=None if self.mediator is None else self.mediator[rows])

    def _joint(self, data: Data) -> Data:
        assert self.mediator is not None
        return replace(data, arm=2 * data.arm + self.mediator, n_arms=4)

    def followers(self, data: Data) -> list[Flags]:
        base, other = self._order
        rows = data.received[[base, other, other, base, other]]
        return [*(rows > 0), *(() if self.mediator is None else self._joint(data).received > 0)]

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        (base, other), odds = self._order, analysis.models[ODDS]
        before = analysis.arm_support()
        # An arm must also have rows with the mediators that the other arm gives. Known odds
        # come with no design to search.
        later = before
        if isinstance(odds, Learned):
            later = replace(before, features=odds.features, randomized=False)
        crossed = replace(Intervention.static(other), among=base).gaps(later)
        found = [before.moved[base], before.moved[other], crossed + before.moved[base]]
        found += [one.gaps(later) for one in self._exposed]
        if self.mediator is None:
            return found
        return found + replace(before, data=self._joint(analysis.data), randomized=False).moved

    def nuisances(self, data: Data) -> dict[str, Nuisance]:
        usual = usual_nuisances(data)
        mediator = {} if self.mediator is None else {MEDIATOR: Nuisance(self.mediator)}
        return usual | {ODDS: usual[TREATMENT]} | mediator

    def at_own_value(self, fits: Fits) -> Fits:
        if self.mediator is not None:
            # One fit serves both: at each joint arm, and at each row's own mediator.
            for role in {OUTCOME, CENSORING} & fits.keys():
                fits[f"joint {role}"] = fits[role]
                fits[role] = fits[role].select(np.array([[0], [2]]) + self.mediator)
        return fits

    @property
    def _exposed(self) -> list[Intervention]:
        return [replace(Intervention.static(arm), among=self._order[1]) for arm in self._order]

    def means(self, nuisances: BoundedFits) -> list[MeanOutcome]:
        (base, other), later = self._order, given_later(nuisances)
        means = [
            two_step_mean(nuisances, later, *pair)
            for pair in ((base, base), (other, other), (other, base))
        ]
        means += [one.mean(later) for one in self._exposed]
        if self.mediator is None:
            return means
        joint = nuisances.view(
            {role: f"joint {role}" for role in (OUTCOME, CENSORING)}, self._joint(nuisances.data)
        )
        if MEDIATOR in nuisances.fits:
            weighting = {
                TREATMENT: nuisances.fits[TREATMENT].select(ARM_OF),
                SECOND_TREATMENT: nuisances.fits[MEDIATOR].select(ARM_OF, complement=LEVEL_OF == 0),
            }
            joint = replace(joint, fits={**joint.fits, **weighting})
        return means + [Intervention.static(arm).mean(joint) for arm in range(4)]

    def solve(
        self,
        estimator: Estimator,
        means: Sequence[MeanOutcome],
        nuisances: BoundedFits,
        analysis: Analysis,
    ) -> Solved:
        if not estimator.kind.targets:
            return super().solve(estimator, means, nuisances, analysis)
        exposed, _, rested = target_q_and_g(
            estimator, given_later(nuisances), self._exposed, [(1, 0)]
        )
        groups = chain(estimator.each(means[:3]), exposed, estimator.each(means[5:]))
        solved = averages(groups, nuisances, analysis.variance)
        return replace(solved, converged=solved.converged and rested)
