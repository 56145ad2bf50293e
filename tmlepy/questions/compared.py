"""What a question about one treatment compares: its levels or some regimes, in a population."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.intervention import Intervention
from tmlepy.core.nuisance import Fits
from tmlepy.errors import TmlepyError, check_choice
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.regimes import Feasible, check_regimes, read_regime, with_tailoring
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.subgroups import Subgroups, grouping, read_subgroups
from tmlepy.inputs.treatment import Arms
from tmlepy.inputs.variables import Variables
from tmlepy.questions.base import read
from tmlepy.record import record

DIFFERENCES = {"all": "ate", "treated": "att", "untreated": "atc"}


def needed_for(
    variables: Variables, source: DataOptions, by: Factor | None, regimes: Any
) -> Variables:
    """Adjust for whatever defines the subgroups and the rules."""
    if by is not None:
        variables = variables.adjusting_for([(grouping(by, source.table),)], modifiers=True)
    if regimes is None or not variables.treatments:
        return variables
    return with_tailoring(variables, check_regimes(regimes), source.table)


@record
class Compared:
    """What is `compared`: the treatment's levels or some regimes, each with one of the `rules`."""

    encoded: EncodedData
    compared: Arms | None
    rules: Sequence[Intervention]
    feasible: Mapping[int, Feasible]
    population: str
    subgroups: Subgroups | None

    @classmethod
    def read(
        cls,
        source: DataOptions,
        variables: Variables,
        reference: Any,
        population: str,
        by: Factor | None,
        regimes: Any,
    ) -> Self:
        check_choice("population", population, DIFFERENCES)
        if not variables.treatments and (population != "all" or regimes is not None):
            raise TmlepyError("population and regimes need a treatment in the formula.")
        encoded = read(source, variables, reference if regimes is None else None)
        if regimes is None:
            compared = encoded.treatment.arms if encoded.treatment else None
            rules = [Intervention.static(arm) for arm in range(encoded.data.n_arms)]
        else:
            regimes = check_regimes(regimes)
            compared = Arms("regime", list(regimes), named=True).against(reference)
            rules = [read_regime(name, regime, encoded) for name, regime in regimes.items()]
        given = enumerate((regimes or {}).values())
        feasible = {i: one for i, one in given if isinstance(one, Feasible)}
        subgroups = None if by is None else read_subgroups(by, encoded)
        return cls(encoded, compared, rules, feasible, population, subgroups)

    @property
    def arms(self) -> Arms | None:
        return self.encoded.treatment.arms if self.encoded.treatment else None

    @property
    def of_regimes(self) -> bool:
        return self.compared is not self.arms

    @property
    def among(self) -> int | None:
        if self.population == "all" or self.arms is None:
            return None
        if len(self.arms.labels) != 2:
            raise TmlepyError(f"population={self.population!r} needs a treatment with two levels.")
        untreated = self.arms.baseline(f"population={self.population!r}", not self.of_regimes)
        return 1 - untreated if self.population == "treated" else untreated

    def in_population(self, rules: Sequence[Intervention]) -> Sequence[Intervention]:
        among = self.among
        return rules if among is None else [replace(one, among=among) for one in rules]

    def settled(self, analysis: Analysis, fits: Fits) -> list[Intervention]:
        """The rules, once the fitted treatment model says what is feasible."""
        g = analysis.completed(BoundedFits(analysis.data, fits)).propensity
        rules = enumerate(self.rules)
        return [self.feasible[i].target(one, g) if i in self.feasible else one for i, one in rules]

    @property
    def notes(self) -> list[str]:
        taken = "A rule that depends on the fitted treatment model is taken as given."
        return [taken] * bool(self.feasible)

    def title(self, outcome: str) -> str:
        """For a question that has a treatment."""
        arms, compared, among = self.arms, self.compared, self.among
        assert arms is not None and compared is not None
        title = f"Effect of {arms.name} ({arms.comparison}) on {outcome}"
        if self.of_regimes:
            title = f"Rules for {arms.name} ({compared.comparison}): effect on {outcome}"
        return title + (
            "" if among is None else f", among those with {arms.name} = {arms.labels[among]}"
        )

    @property
    def intervention(self) -> str:
        """In words: who is given what."""
        assert self.arms is not None
        who = "everyone" if self.among is None else f"the {self.population}"
        what = f"received each level of {self.arms.name}"
        return f"{who} {'followed each rule' if self.of_regimes else what}"
