"""A trial's frame while it fills: strata, arms, recorded probabilities and pending outcomes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.errors import TmlepyError, count, listing
from tmlepy.inputs.columns import Levels, as_levels, label
from tmlepy.inputs.encoded import EncodedData, read_data
from tmlepy.inputs.encoding import encode
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor, capture
from tmlepy.inputs.formula import Terms, parse
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.rows import Rows, describe_missing
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.treatment import AS_DIGITS
from tmlepy.inputs.variables import Variables, one_treatment, read_variables, variable
from tmlepy.questions.adaptive_trial.allocation import Patients
from tmlepy.record import record

EVERYONE = "all"
MOST_UNLISTED = 30
# A log-likelihood ratio that true probabilities ever reach in under one trial in a million.
DECISIVE = 14


def written(level: Any) -> str:
    return AS_DIGITS.get(label(level), label(level))


@record
class Layout:
    """Where a trial's frame keeps things. `levels` are the strata, if the protocol lists them."""

    outcome: str
    treatment: str
    covariates: str
    outcome_model: str | None
    arms: Sequence[Any]
    strata: str | None
    levels: Sequence[Any] | None
    p_treated: str
    missing: str

    def variables(self, table: Frame) -> Variables:
        treatment = one_treatment(self.treatment, table.names)
        if not treatment.plain:
            raise TmlepyError(f"A trial's treatment must be a column, not {self.treatment!r}.")
        others = {"recorded probability": [Factor.column(table.find(self.p_treated, "p_treated"))]}
        return read_variables(table.names, self.outcome, [treatment], self.covariates, (), others)

    def read(self, table: Frame) -> Enrolment:
        variables = self.variables(table)
        levels, stratum = self._strata(table, variables)
        observed = ~Rows(table).missing_any(variables.outcome.columns)
        treatment, recorded = variables.treatments[0].columns[0], table.find(self.p_treated, "")
        randomized = observed | ~table.missing(treatment)
        arm, p_treated = np.full(len(table), -1), np.full(len(table), np.nan)
        if randomized.any():
            rows = table.take(randomized)
            _check_complete(rows, [treatment, recorded])
            arm[randomized] = _positions(rows.levels(treatment), self.arms, treatment, "arms")
            p_treated[randomized] = _probabilities(rows, recorded)
            if _contradicted(arm[randomized], p_treated[randomized], stratum[randomized]):
                raise TmlepyError(
                    f"The arms received contradict {recorded!r}. In every row it must hold the "
                    f"probability of {treatment} = {written(self.arms[1])}, whichever arm the "
                    "patient then received."
                )
        return Enrolment(self, table, variables, levels, stratum, arm, p_treated, observed)

    def _strata(self, table: Frame, variables: Variables) -> tuple[Sequence[Any], Ints]:
        if self.strata is None:
            return [EVERYONE], np.zeros(len(table), dtype=np.intp)
        factor = variable(self.strata, table.names, "strata")
        variables.check(Terms(((factor,),)), "a stratum")
        _check_complete(table, factor.columns)
        column = as_levels(evaluate(factor, table, capture([factor], table.names)))
        if self.levels is not None:
            return self.levels, _positions(column, self.levels, factor.label, "strata")
        if len(column.levels) > MOST_UNLISTED:
            raise TmlepyError(
                f"{factor.label!r} has {len(column.levels):,} values, too many for strata. Group "
                f"them or, if each is a stratum, list them: strata={{{self.strata!r}: [...]}}."
            )
        whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in column.levels)
        return list(whole), column.codes


@record
class Enrolment:
    """Every row so far. One that is not yet randomized has arm -1."""

    layout: Layout
    table: Frame
    variables: Variables
    levels: Sequence[Any]
    stratum: Ints
    arm: Ints
    p_treated: Floats
    observed: Flags

    def tally(self, chosen: Flags) -> Ints:
        return np.bincount(self.stratum[chosen], minlength=len(self.levels))

    @property
    def informative(self) -> bool:
        """Whether both arms have outcomes, and these differ."""
        if len(np.unique(self.arm[self.observed])) < 2:
            return False
        outcome, table = self.variables.outcome, self.table.take(self.observed)
        return len(as_levels(evaluate(outcome, table, capture([outcome], table.names))).levels) > 1

    def completed(self) -> tuple[Patients, EncodedData]:
        """The patients who have an outcome."""
        layout, table = self.layout, self.table
        source = DataOptions(table, None, None, layout.missing, "drop", None, imputable=False)
        encoded = read_data(source, self.variables)
        assert encoded.treatment is not None
        features, kept = encoded.features, encoded.rows.table
        if layout.outcome_model is not None:
            terms = parse(layout.outcome_model, table.names)
            if not terms.intercept or terms.offsets:
                raise TmlepyError("A trial's outcome_model takes no '0', '- 1' or offset().")
            self.variables.check(terms, "in outcome_model", self.variables.treatments[0].columns)
            _check_complete(kept, terms.columns)
            kept = kept.with_columns(encoded.treatment.columns)
            context = capture(terms.factors, table.names)
            terms = encoded.rows.with_indicators(terms)
            features, _ = encode(terms, kept, context, encoded.treatment.values)
        arms = [encoded.treatment.arms.position(level, "arm") for level in layout.arms]
        rows = table.positions(kept)
        patients = Patients(
            encoded.outcome.y,
            self.arm[rows],
            self.stratum[rows],
            self.p_treated[rows],
            np.stack([features.under(arm).T for arm in arms]),
            len(self.levels),
            encoded.outcome.binary,
        )
        return patients, encoded


def _check_complete(table: Frame, names: Sequence[str]) -> None:
    if holed := [name for name in names if table.missing(name).any()]:
        raise TmlepyError(f"Values are missing in {describe_missing(table, holed)}. Fill them in.")


def _positions(column: Levels, known: Sequence[Any], name: str, option: str) -> Ints:
    positions = {written(level): position for position, level in enumerate(known)}
    labels = [*map(written, column.levels)]
    if strange := [one for one in labels if one not in positions]:
        raise TmlepyError(
            f"{name!r} holds {listing(strange)}, but the trial's {option} are {listing(known)}. "
            f"Correct the data, or the protocol's {option}=."
        )
    return np.array([positions[one] for one in labels])[column.codes]


def _probabilities(table: Frame, name: str) -> Floats:
    column = table[name]
    if not isinstance(column, np.ndarray):
        raise TmlepyError(f"{name!r} must hold numbers. Convert it with pd.to_numeric.")
    if outside := int(((column <= 0) | (column >= 1)).sum()):
        raise TmlepyError(
            f"{name!r} must hold probabilities above 0 and below 1, unlike {count(outside, 'row')}."
        )
    return column


def _contradicted(arm: Ints, p_treated: Floats, stratum: Ints) -> bool:
    """Whether some stratum's arms are far likelier under reversed or much sharper odds.

    Recording the probability of control, or of the arm received, has one of these effects.
    """
    g = np.where(arm, p_treated, 1 - p_treated)
    rivals = (1 - g, g**3 / (g**3 + (1 - g) ** 3))
    return any(np.bincount(stratum, np.log(rival / g)).max() > DECISIVE for rival in rivals)
