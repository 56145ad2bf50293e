"""What a question about one treatment compares: its levels or some regimes, in a population."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from tmlepy.core.analysis import Analysis
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.intervention import InOverlap, Intervention
from tmlepy.core.move import Move
from tmlepy.core.nuisance import Fits
from tmlepy.errors import Note, TmlepyError, check_choice, joined, together
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.policies import changes_dose, pile_note, read_policies
from tmlepy.inputs.regimes import (
    OBSERVED,
    Feasible,
    OddsTimes,
    alone,
    check_regimes,
    names_treatment,
    read_regime,
    with_observed,
    with_tailoring,
)
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.subgroups import Groupings, grouping, read_subgroups
from tmlepy.inputs.treatment import Arms, is_continuous
from tmlepy.inputs.variables import Variables
from tmlepy.questions.base import CONFOUNDERS, read, usual_assumptions
from tmlepy.record import record
from tmlepy.results import policies
from tmlepy.results.regime_words import defined

DIFFERENCES = {"all": "ate", "treated": "att", "untreated": "atc", "overlap": "ato"}
ODDS_NOTE: str = Note(
    "An effect of multiplied odds needs a right treatment model: it is not doubly robust.",
    "The incremental effects of multiplying the odds (Kennedy, 2019) require a correct model for "
    "treatment, and are not doubly robust.",
)


def needed_for(
    variables: Variables, source: DataOptions, by: Sequence[Factor], regimes: Any
) -> Variables:
    """Adjust for whatever defines the subgroups and the rules."""
    if by:
        terms = [(grouping(one, source.table),) for one in by]
        variables = variables.adjusting_for(terms, modifiers=True)
    if regimes is None or not variables.treatments:
        return variables
    regimes, doses = check_regimes(regimes), variables.reserved["treatment"]
    rules = [one for one in regimes.values() if not names_treatment(one, variables, source.table)]
    numbers = (
        source.table[f.columns[0]] for f in variables.treatments if f.plain and not f.declared
    )
    if any(changes_dose(one, doses, source.table) for one in rules) or any(
        map(is_continuous, numbers)
    ):
        variables = replace(variables, lines=1)
    return with_tailoring(variables, regimes, source.table)


@record
class Compared:
    """What is `compared`: the treatment's levels or some regimes, each with one of the `rules`.

    Some rules are settled only by the `fitted` treatment model. Those for doses have `moves`.
    """

    encoded: EncodedData
    compared: Arms | None
    rules: Sequence[Intervention]
    fitted: Mapping[int, Feasible | OddsTimes]
    population: str
    subgroups: Groupings | None
    moves: Sequence[Move] = ()
    # The regimes in words.
    definitions: str = ""

    @classmethod
    def read(
        cls,
        source: DataOptions,
        variables: Variables,
        reference: Any,
        population: str = "all",
        by: Sequence[Factor] = (),
        regimes: Any = None,
    ) -> Self:
        check_choice("population", population, DIFFERENCES)
        if not variables.treatments and (population != "all" or regimes is not None):
            raise TmlepyError("population and regimes need a treatment in the formula.")
        encoded = read(source, variables, reference if regimes is None else None)
        arms = compared = encoded.treatment.arms if encoded.treatment else None
        rules = [Intervention.static(arm) for arm in range(encoded.data.n_arms)]
        moves: Sequence[Move] = ()
        fitted: dict[int, Feasible | OddsTimes] = {}
        if regimes is not None:
            regimes = with_observed(check_regimes(regimes), reference, arms is None)
            compared = Arms("regime", list(regimes), named=True).against(reference)
            if arms is None:
                rules, (encoded, moves) = rules * len(regimes), read_policies(regimes, encoded)
            else:
                rules = [read_regime(name, regime, encoded) for name, regime in regimes.items()]
                fitted = {
                    number: one.of(arms) if isinstance(one, OddsTimes) else one
                    for number, one in enumerate(map(alone, regimes.values()))
                    if isinstance(one, Feasible | OddsTimes)
                }
        subgroups = Groupings([read_subgroups(one, encoded) for one in by]) if by else None
        asked = cls(encoded, compared, rules, fitted, population, subgroups, moves)
        if regimes is not None:
            words = defined(encoded.english, regimes, asked.treatment, arms.labels if arms else ())
            asked = replace(asked, definitions=words)
        if population != "all" and (moves or asked.odds):
            raise TmlepyError(
                f"population={population!r} is for regimes that set an arm, not for a change to "
                "what was received. Leave it out, or use by=."
            )
        staying = [one.stay_as_observed is not None for one in rules]
        staying += [isinstance(one, Feasible) and one.stays for one in fitted.values()]
        if population == "overlap" and any(staying):
            raise TmlepyError("population='overlap' is for regimes that set everyone's arm.")
        return asked

    @property
    def odds(self) -> dict[str, float]:
        names, fitted = self.compared.labels if self.compared else [], self.fitted.items()
        return {names[i]: one.factor for i, one in fitted if isinstance(one, OddsTimes)}

    @property
    def treatment(self) -> str:
        return self.arms.name if self.arms else " and ".join(self.encoded.variables.doses)

    @property
    def assumptions(self) -> str:
        if self.moves:
            received = "each new dose is one that some people like them received"
            return together(CONFOUNDERS, Note(", and ", ", and that "), received)
        incremental = (
            self.odds
            and len(self.rules) <= len(self.odds) + 1
            and OBSERVED in self.labels["regimes"]
        )
        return (
            CONFOUNDERS
            if incremental or self.population == "overlap"
            else usual_assumptions(self.encoded)
        )

    @property
    def labels(self) -> dict[str, Any]:
        """What results need to know of the regimes and the subgroups."""
        names = self.compared.labels if self.compared and self.of_regimes else []
        labels: dict[str, Any] = {"takes_regimes": True, "regimes": names, "odds": self.odds}
        labels["groupings"] = self.subgroups
        if not self.moves:
            return labels
        doses, pairs = self.encoded.variables.doses, zip(names, self.moves, strict=True)
        caps = [note for name, move in pairs if (note := pile_note(name, move, doses))]
        return labels | {"doses": [doses], "caps": caps, "absent": policies.ABSENT}

    @property
    def arms(self) -> Arms | None:
        return self.encoded.treatment.arms if self.encoded.treatment else None

    @property
    def of_regimes(self) -> bool:
        return self.compared is not self.arms

    @property
    def among(self) -> int | None:
        if self.population in ("all", "overlap") or self.arms is None:
            return None
        if len(self.arms.labels) != 2:
            raise TmlepyError(f"population={self.population!r} needs a treatment with two levels.")
        untreated = self.arms.baseline(f"population={self.population!r}", not self.of_regimes)
        return 1 - untreated if self.population == "treated" else untreated

    def in_population(self, rules: Sequence[Intervention]) -> Sequence[Intervention]:
        if self.population == "overlap":
            return [replace(InOverlap(**vars(one)), needs_overlap=False) for one in rules]
        among = self.among
        return rules if among is None else [replace(one, among=among) for one in rules]

    def settled(self, analysis: Analysis, fits: Fits) -> list[Intervention]:
        """The rules, once the fitted treatment model says what is feasible."""
        g = analysis.completed(BoundedFits(analysis.data, fits)).propensity
        rules = enumerate(self.rules)
        return [self.fitted[i].target(one, g) if i in self.fitted else one for i, one in rules]

    @property
    def notes(self) -> list[str]:
        taken: str = Note(
            "A rule that depends on the fitted treatment model is taken as given.",
            "Rules that depend on the fitted treatment model were treated as fixed.",
        )
        return [taken] * (len(self.fitted) > len(self.odds)) + [ODDS_NOTE] * bool(self.odds)

    def title(self, outcome: str) -> str:
        """For a question that has a treatment."""
        arms, compared, among = self.arms, self.compared, self.among
        assert compared is not None
        title = f"Effect of {self.treatment} ({compared.comparison}) on {outcome}"
        if self.of_regimes:
            which = "the odds multiplied" if len(self.odds) > 2 else compared.comparison
            title = f"Rules for {self.treatment} ({which}): effect on {outcome}"
        if arms is None or among is None:
            return title + ", in the overlap population" * (self.population == "overlap")
        return f"{title}, among those with {arms.name} = {arms.labels[among]}"

    def in_paper(self, estimand: str) -> str:
        """An estimand with its subgroups, and then what was compared with what."""
        estimand = estimand.replace("each rule", "each regime").replace("every row", "everyone")
        if self.subgroups:
            names = joined(
                self.encoded.english.term(one.name, "being") for one in self.subgroups.each
            )
            estimand += f", overall and within each level of {names}"
        if (compared := self.compared) is None:
            return estimand
        reference = compared.labels[compared.reference]
        if self.of_regimes:
            return f"{estimand}. {self.definitions} The reference was “{reference}”"
        levels = [f"({one})" if "," in one else one for one in compared.labels]
        first = levels[compared.reference]
        return f"{estimand}. The levels were {joined(levels)}, with {first} as reference"

    @property
    def intervention(self) -> str:
        """In words: who is given what."""
        who = "everyone" if self.among is None else f"the {self.population}"
        if self.population == "overlap":
            who = (
                "the overlap population (people weighted by how much their treatment was in doubt)"
            )
        what = f"received each level of {self.treatment}"
        return f"{who} {'followed each rule' if self.of_regimes else what}"
