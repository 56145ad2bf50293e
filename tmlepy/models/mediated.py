"""`tp.mediation`: how much of an effect passes through mediators (chapter 8)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.errors import TmlepyError, checks_keywords
from tmlepy.estimators.catalogue import DEFAULT_ESTIMATORS
from tmlepy.estimators.learning import CENSORING, OUTCOME, TREATMENT
from tmlepy.estimators.mediation import MEDIATOR, Mediation
from tmlepy.estimators.two_steps import NESTED, ODDS, nested_role
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inputs.columns import as_levels
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.study import Source, Study, read_study
from tmlepy.inputs.variables import one_treatment, read_variables, variable
from tmlepy.models import contrasts
from tmlepy.models.effect import Effect, Slot, split_effect
from tmlepy.results.question import Question

ASSUMPTIONS = (
    "the covariates hold every confounder of treatment and outcome and, with the treatment, of "
    "mediator and outcome. nde and nie also need that for treatment and mediator, and that nothing "
    "affected by the treatment confounds mediator and outcome"
)


@checks_keywords
def mediation(
    formula: str,
    data: Any,
    *,
    mediator: str | Sequence[str],
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: str = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> MediatedEffect:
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
    source = Source.of(data, weights, cluster, missing, missing_outcome, design, bounds)
    given = mediator if isinstance(mediator, list | tuple) and mediator else [mediator]
    others = {"mediator": [variable(one, source.names, "mediator") for one in given]}
    treatments = [one_treatment(treatment, source.names)]
    variables = read_variables(source.names, outcome, treatments, covariates, source.taken, others)
    return MediatedEffect(read_study(source, variables, reference))


class MediatedEffect(Effect):
    """The question that `tp.mediation` asks. Print it to read it, and call `fit` to answer it."""

    _estimators = DEFAULT_ESTIMATORS

    def __init__(self, study: Study) -> None:
        super().__init__(study)
        study = self._study
        assert study.treatment is not None
        arms, variables = study.treatment.arms, study.variables
        if len(arms.labels) != 2:
            raise TmlepyError("tp.mediation compares two arms. Keep the rows of two levels.")
        if not arms.chosen:
            arms = replace(arms, reference=arms.baseline("A natural direct effect"))
        self._arms, self._study = (
            arms,
            replace(study, treatment=replace(study.treatment, arms=arms)),
        )
        self._mediators = variables.others["mediator"]
        self._names = " and ".join(factor.label for factor in self._mediators)
        free = replace(variables, others={})
        self._given_mediators = study.recast(free.adjusting_for((z,) for z in self._mediators))
        self._joint: Study | None = None
        levels = as_levels(evaluate(self._mediators[0], study.rows.table, study.context))
        if len(self._mediators) == 1 and len(levels.levels) == 2:
            cells = (2 * study.sample.arm + levels.codes)[study.sample.observed]
            if np.bincount(cells, minlength=4).all():
                self._joint = study.recast(
                    replace(free, treatments=[*variables.treatments, *self._mediators])
                )

    def _estimand(self) -> Mediation:
        return Mediation(self._arms.reference, self._joint.sample.arm % 2 if self._joint else None)

    def _slots(self) -> dict[str, Slot | str]:
        study, later, slots = self._study, self._joint or self._given_mediators, super()._slots()
        for role in (OUTCOME, CENSORING):
            if isinstance(slots[role], Slot):
                slots[role] = Slot([role], role, later)
        binary = Slot([MEDIATOR], CENSORING, study, self._mediators[0].label)
        return slots | {
            MEDIATOR: binary if self._joint else "there are no controlled effects to estimate",
            ODDS: Slot([ODDS], TREATMENT, self._given_mediators),
            NESTED: Slot([nested_role(0), nested_role(1)], OUTCOME, study),
        }

    def _question(self) -> Question:
        arms, allowed = self._arms, contrasts.scales(self._study)
        (other,), base = arms.others, arms.reference
        one, zero, pair = arms.labels[other], arms.labels[base], arms.versus(other)
        means = {zero: 0, one: 1, f"{one}, mediators as under {zero}": 2}
        effects = {"ate": (1, 0), "nde": (2, 0), "nie": (1, 2), "nde_exposed": (4, 3)}
        labels = [f"{arms.name} = {label}" for label in (zero, one, one, zero, one)]
        notes = [f"nde_exposed is the direct effect in those with {labels[1]}."]
        if self._joint and self._joint.treatment:
            joint = self._joint.treatment
            means |= {label: 5 + cell for cell, label in enumerate(joint.arms.labels)}
            labels += [f"{joint.arms.name} = {label}" for label in joint.arms.labels]
            notes.append(f"mean[a,z] has {joint.arms.name} set to a and z.")
            for z, level in enumerate(joint.parts[1].labels):
                effects[f"cde[{level}]"] = 5 + 2 * other + z, 5 + 2 * base + z
        else:
            notes.append(
                "Controlled effects need one binary mediator, with both levels in both arms."
            )
        members = [Parameter(f"mean[{label}]", {i: 1}, tested=False) for label, i in means.items()]
        members += [Parameter(name + pair, {i: 1, j: -1}) for name, (i, j) in effects.items()]
        if "risk_ratio" in allowed:
            ratios = {"risk_ratio": "ate", "nde_ratio": "nde", "nie_ratio": "nie"}
            for name, (i, j) in ((name, effects[effect]) for name, effect in ratios.items()):
                members.append(Parameter(name + pair, {i: 1, j: -1}, "log"))
        outcome = self._study.outcome.description
        title = f"Effect of {arms.name} ({arms.comparison}) on {outcome}, through {self._names}"
        return self._ask(
            title,
            Parameters(members),
            labels,
            notes=notes,
            strong_assumptions=True,
            shown=[name + pair for name in effects],
        )

    def _estimand_in_words(self) -> str:
        return (
            f"the effect of {self._arms.name} with {self._names} as it would be under the "
            "reference (nde) or set to a level (cde), and the rest of the effect (nie)"
        )

    def _assumptions(self) -> str:
        return ASSUMPTIONS
