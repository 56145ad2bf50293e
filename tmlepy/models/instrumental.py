"""`tp.iv`: the effect of a treatment, from an instrument that moves it (A.14)."""

from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.errors import checks_keywords
from tmlepy.estimators.instrument import UPTAKE, Instrument
from tmlepy.estimators.learning import CENSORING, OUTCOME, TREATMENT
from tmlepy.estimators.two_steps import NESTED, nested_role
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inputs.study import Source, Study, read_study
from tmlepy.inputs.treatment import read_dose
from tmlepy.inputs.variables import one_treatment, read_variables, variable
from tmlepy.models.effect import Effect, Slot, split_effect
from tmlepy.results.question import Question

CLEARLY = 2.5  # Standard errors.
ASSUMPTIONS = (
    "given the covariates, the instrument is as good as randomized, and affects the outcome only "
    "through the treatment. iv is the effect in those whom it moves, if none move the other way"
)


@checks_keywords
def iv(
    formula: str,
    data: Any,
    *,
    instrument: str,
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: str = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> InstrumentalEffect:
    """Estimate the effect in ``"Y ~ A | W"`` from an instrument with two or more levels.

    `iv` is the instrument's effect on the outcome (`itt`) over its effect on the treatment
    (`first_stage`). The treatment is a number or has two levels, of which `reference` counts
    as none. In `fit`, `treatment_model` is the treatment's mean given the instrument and
    covariates, and `instrument_model` the instrument's probability.

    Parameters
    ----------
    formula
        ``"outcome ~ treatment | covariates"``.
    data
        A pandas or polars data frame.
    instrument
        A column or an expression.
    reference, weights, cluster, design, missing, missing_outcome, bounds
        As in `tp.tmle`.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs = tp.datasets.load("nhefs")
    >>> formula = "wt82_71 ~ qsmk | sex + age"
    >>> model = tp.iv(formula, nhefs, instrument="price82 >= 1.5", missing="drop")
    >>> model.fit("glm").params.index.tolist()
    ['iv', 'itt', 'first_stage']
    """
    outcome, treatment, covariates = split_effect(formula, "Y ~ A | W1 + W2")
    source = Source.of(data, weights, cluster, missing, missing_outcome, design, bounds)
    others = {"treatment taken": [one_treatment(treatment, source.names)]}
    arms = [variable(instrument, source.names, "instrument")]
    variables = read_variables(
        source.names, outcome, arms, covariates, source.taken, others, "instrument"
    )
    return InstrumentalEffect(read_study(source, variables), reference)


class InstrumentalEffect(Effect):
    """The question that `tp.iv` asks. Print it to read it, and call `fit` to answer it."""

    def __init__(self, study: Study, reference: Any) -> None:
        super().__init__(study)
        assert study.treatment is not None
        (self._factor,) = study.variables.others["treatment taken"]
        self._dose = read_dose(self._factor, study.rows.table, study.context, reference)
        self._arms = replace(study.treatment.arms, reference=self._baseline())

    def _baseline(self) -> int:
        """The first level, unless it clearly lies between others, whose contrasts would cancel.

        Of several without an order, it is the one with the least treatment.
        """
        assert self._study.treatment is not None
        arms = self._study.treatment.arms
        doses = [self._dose.values[rows] for rows in self._study.sample.assigned]
        means = np.array([dose.mean() for dose in doses])
        errors = self._dose.values.std() * np.sqrt([1 / len(d) + 1 / len(doses[0]) for d in doses])
        z = (means - means[0]) / errors
        between = z.min() < -CLEARLY and z.max() > CLEARLY
        return int(means.argmin()) if between or (len(means) > 2 and not arms.ordered) else 0

    def _estimand(self) -> Instrument:
        sample = self._study.sample
        return Instrument(self._dose.values, self._dose.binary, sample.n_arms, not sample.complete)

    def _slots(self) -> dict[str, Slot | str]:
        study, slots = self._study, super()._slots()
        slots |= {
            "instrument": slots[TREATMENT],
            TREATMENT: Slot([UPTAKE], CENSORING, study, self._factor.label),
            NESTED: "no outcome is missing",
        }
        if not study.sample.complete:
            later = study.recast(
                replace(study.variables, others={}).adjusting_for([(self._factor,)]), leaks=False
            )
            slots |= {role: Slot([role], role, later) for role in (OUTCOME, CENSORING)}
            slots[NESTED] = Slot([*map(nested_role, range(study.sample.n_arms))], OUTCOME, study)
        return slots

    def _question(self) -> Question:
        study, arms = self._study, self._arms
        levels, shares = len(arms.labels), study.sample.sampling.mean(study.sample.assigned)
        # With several levels, each one's contrast counts by its share of the rows.
        base = arms.reference
        itt = {i: float(shares[i] / (1 - shares[base])) for i in arms.others} | {base: -1.0}
        first_stage = {levels + i: weight for i, weight in itt.items()}
        name = "iv" + self._dose.direction
        members = [
            Parameter(name, itt, over=first_stage),
            Parameter("itt", itt),
            Parameter("first_stage", first_stage),
        ]
        for i in arms.others if levels > 2 else ():
            over = {levels + i: 1.0, levels + base: -1.0}
            members.append(Parameter(name + arms.versus(i), {i: 1, base: -1}, over=over))
        return self._ask(
            f"Effect of {self._dose.description} on {study.outcome.description}, "
            f"with the instrument {arms.name}",
            Parameters(members),
            [f"{arms.name} = {label}" for label in arms.labels] * 2,
            notes=[f"itt and first_stage compare the instrument's levels {arms.comparison}."],
            strong_assumptions=True,
            shown=[name],
            role_names={TREATMENT: "instrument", UPTAKE: "treatment"},
            first_stage="first_stage",
        )

    def _estimand_in_words(self) -> str:
        return f"{self._arms.name}'s effect on the outcome, over its effect on {self._factor.label}"

    def _assumptions(self) -> str:
        return ASSUMPTIONS
