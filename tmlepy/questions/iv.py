"""`tp.iv`: the effect of a treatment, from an instrument that moves it (A.14)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.data import Data
from tmlepy.core.intervention import Intervention
from tmlepy.core.nuisance import (
    CENSORING,
    OUTCOME,
    TREATMENT,
    Nuisance,
    usual_nuisances,
)
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.support import Gap
from tmlepy.errors import Note, checks_keywords
from tmlepy.inference.intervals import z_scores
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.models import (
    ModelReader,
    Reader,
    censoring_reader,
    outcome_reader,
    treatment_reader,
    usual_readers,
)
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.treatment import Arms, Dose, read_dose
from tmlepy.inputs.variables import one_treatment, read_variables, variable
from tmlepy.questions.base import Question, labelled, read, split_effect
from tmlepy.questions.imputation import imputable
from tmlepy.questions.retold_two_steps import ByInstrument
from tmlepy.questions.two_steps import (
    NESTED,
    InTwoSteps,
    given_later,
    nested_reader,
    nested_role,
    two_step_mean,
)
from tmlepy.record import record
from tmlepy.results.arms import PointResults
from tmlepy.results.findings import Finding
from tmlepy.results.labels import Labels

# The regression of the treatment on the instrument and the covariates.
UPTAKE = "uptake"
CLEARLY = 2.5  # Standard errors.
WEAK = 10  # The first stage's F.
ASSUMPTIONS = Note(
    "given the covariates, the instrument is as good as randomized, and affects the outcome only "
    "through the treatment. iv is the effect in those whom it moves, if none move the other way",
    "given the covariates, the instrument is as good as randomized, changes the treatment, and "
    "affects the outcome only through it; and, for the estimate to be the effect in those whose "
    "treatment it changes, that it moves nobody in the opposite direction (monotonicity)",
)


@checks_keywords
@imputable
def iv(
    formula: str,
    data: Any,
    *,
    instrument: str,
    reference: Any = None,
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: Any = "raise",
    missing_outcome: str = "model",
    bounds: tuple[float, float] | None = None,
) -> Question:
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
    source = DataOptions.of(data, weights, cluster, missing, missing_outcome, design, bounds)
    others = {"treatment taken": [one_treatment(treatment, source.names)]}
    arms = [variable(instrument, source.names, "instrument")]
    variables = read_variables(
        source.names, outcome, arms, covariates, source.taken, others, "instrument"
    )
    return _question(read(source, variables), reference)


def _question(encoded: EncodedData, reference: Any) -> Question:
    data, (taken,) = encoded.data, encoded.variables.others["treatment taken"]
    dose = read_dose(taken, encoded.rows.table, encoded.context, reference)
    readers: dict[str, Reader | str] = usual_readers(encoded) | {
        TREATMENT: ModelReader(encoded, TREATMENT, [taken], [UPTAKE]),
        "instrument": replace(treatment_reader(encoded, "instrument"), roles=[TREATMENT]),
        NESTED: "no outcome is missing",
    }
    if not data.complete:
        later = encoded.recast(
            replace(encoded.variables, others={}).adjusting_for([(taken,)]), leaks=False
        )
        readers |= {
            OUTCOME: outcome_reader(later),
            CENSORING: censoring_reader(later),
            NESTED: nested_reader(encoded),
        }
    estimand = Instrument(dose.values, dose.binary, data.n_arms)
    return Question(encoded, estimand, _labels(encoded, taken, dose), readers, results=IVResults)


def _against_baseline(arms: Arms, data: Data, dose: Floats) -> Arms:
    """The reference is the first level, unless it clearly lies between others, whose contrasts
    would cancel. Then, and among several without an order, it is the one with least treatment."""
    doses = [dose[rows] for rows in data.assigned]
    means = np.array([own.mean() for own in doses])
    z = (means - means[0]) / (dose.std() * np.sqrt([1 / len(d) + 1 / len(doses[0]) for d in doses]))
    between = z.min() < -CLEARLY and z.max() > CLEARLY
    lowest = between or (len(means) > 2 and not arms.ordered)
    return replace(arms, reference=int(means.argmin()) if lowest else 0)


def _labels(encoded: EncodedData, taken: Factor, dose: Dose) -> Labels:
    assert encoded.treatment is not None
    arms = _against_baseline(encoded.treatment.arms, encoded.data, dose.values)
    levels, shares = len(arms.labels), encoded.data.sampling.mean(encoded.data.assigned)
    # With several levels, each one's contrast counts by its share of the rows.
    base = arms.reference
    itt = {i: float(shares[i] / (1 - shares[base])) for i in arms.others} | {base: -1.0}
    first_stage = {levels + i: weight for i, weight in itt.items()}
    name = "iv" + dose.direction
    members = [
        Parameter(name, itt, over=first_stage),
        Parameter("itt", itt),
        Parameter("first_stage", first_stage),
    ]
    for i in arms.others if levels > 2 else ():
        over = {levels + i: 1.0, levels + base: -1.0}
        members.append(Parameter(name + arms.versus(i), {i: 1, base: -1}, over=over))
    return labelled(
        encoded,
        f"Effect of {dose.description} on {encoded.outcome.description}, "
        f"with the instrument {arms.name}",
        Note(
            f"{arms.name}'s effect on the outcome, over its effect on {taken.label}",
            f"the effect of {dose.description} on {encoded.outcome.description}, with {arms.name} "
            "as an instrumental variable. The estimate was the instrument's effect on the outcome "
            f"divided by its effect on {taken.label}",
        ),
        members,
        [f"{arms.name} = {label}" for label in arms.labels] * 2,
        assumptions=ASSUMPTIONS,
        notes=[
            Note(
                f"itt and first_stage compare the instrument's levels {arms.comparison}.",
                f"The instrument's reference level was {arms.labels[base]}.",
            )
        ],
        strong_assumptions=True,
        shown=[name],
        role_names={TREATMENT: "instrument", UPTAKE: "treatment"},
        harmless=[UPTAKE],
    )


@record
class Instrument(InTwoSteps):
    """The mean outcome under each level of the instrument, and then the mean treatment.

    The arms are the instrument's levels. Where outcomes are missing, that may depend on the
    treatment taken, so the outcome's means take two steps.
    """

    of_outcome = False
    q_roles = OUTCOME, UPTAKE

    treatment: Floats
    binary: bool
    n_levels: int

    def take(self, rows: Ints) -> Instrument:
        return replace(self, treatment=self.treatment[rows])

    def roles(self, estimator: Estimator) -> tuple[str, ...]:
        nested = tuple(map(nested_role, range(self.n_levels)))
        return super().roles(estimator) + nested * estimator.kind.uses_q

    def followers(self, data: Data) -> list[Flags]:
        return [*(data.received > 0), *data.assigned]

    def gaps(self, analysis: Analysis) -> list[list[Gap]]:
        data = analysis.data
        uptake = replace(analysis, data=data.with_outcome(self.treatment, self.binary))
        # The allowance is reckoned in the outcome's units.
        units = float(np.ptp(self.treatment) / (np.ptp(data.y) or 1))
        return analysis.arm_support().moved + [
            [gap.times(units) for gap in own] for own in uptake.arm_support().moved
        ]

    def nuisances(self, data: Data) -> dict[str, Nuisance]:
        return usual_nuisances(data) | {UPTAKE: Nuisance(self.treatment, self.binary)}

    def means(self, nuisances: BoundedFits) -> list[MeanOutcome]:
        levels = range(self.n_levels)
        data = nuisances.data.with_outcome(self.treatment, self.binary)
        if nuisances.fits.keys().isdisjoint([CENSORING, nested_role(0)]):
            outcomes = [Intervention.static(level).mean(nuisances) for level in levels]
        else:
            later = given_later(nuisances)
            outcomes = [two_step_mean(nuisances, later, level, level) for level in levels]
        uptake = nuisances.view({OUTCOME: UPTAKE, TREATMENT: TREATMENT}, data)
        return outcomes + [Intervention.static(level).mean(uptake) for level in levels]


class IVResults(PointResults):
    """An instrument's effects, and their ratio, by each estimator."""

    _retelling = ByInstrument

    def _own_findings(self) -> Iterator[Finding]:
        place = self._labels.parameters.names.index("first_stage")
        strength = z_scores(self._reported.working)[place] ** 2
        advice = "It is weak: trust only the interval, which may have no limits."
        finding = f"The instrument's first-stage F is {strength:.1f}."
        yield Finding("Instrument", finding, advice if strength < WEAK else "")
