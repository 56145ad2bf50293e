"""How a study was sampled or randomized, as the user describes it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from tmlepy.designs.survey import LONELY
from tmlepy.errors import TmlepyError, check_between, check_choice, check_count
from tmlepy.inputs.variables import variable

# Whether each scheme keeps the arms in balance within every stratum.
SCHEMES = {"simple": False, "permuted-block": True, "biased-coin": True, "minimization": False}


def _listed(columns: str | Sequence[str] | None) -> list[str]:
    if columns is None:
        return []
    return list(columns) if isinstance(columns, list | tuple) else [columns]  # type: ignore[list-item]


@dataclass(frozen=True)
class Randomized:
    """A randomized trial. For a cluster trial, also give the question `cluster=`.

    Parameters
    ----------
    probability
        The allocation, as for `tp.known`: a number, a column, or a dict by arm. Left out, it is
        read from the arms' sizes in each stratum.
    strata
        The column or columns within which the randomization was balanced.
    pairs
        The column that names matched pairs, or matched sets with one unit for each arm.
    scheme
        ``"permuted-block"`` (the default with `strata`), ``"biased-coin"``, ``"minimization"``
        or ``"simple"``. The last two get the variance of simple randomization.

    Examples
    --------
    >>> import tmlepy as tp
    >>> trial = tp.datasets.load("colon")
    >>> res = tp.tmle("event > 0 ~ rx | age + node4", trial, design=tp.Randomized(1 / 3)).fit("glm")
    """

    probability: float | str | Mapping[Any, float | str] | None = None
    _: KW_ONLY
    strata: str | Sequence[str] | None = None
    pairs: str | None = None
    scheme: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "strata", tuple(_listed(self.strata)))
        if self.pairs is not None and (self.strata or self.scheme):
            raise TmlepyError(
                "Pairs are the finest strata, so give pairs without strata or scheme."
            )
        if self.pairs is None:
            scheme = self.scheme or ("permuted-block" if self.strata else "simple")
            check_choice("scheme", scheme, SCHEMES)
            object.__setattr__(self, "scheme", scheme)

    def _columns(self) -> list[Any]:
        given = self.probability
        allocation = given.values() if isinstance(given, Mapping) else [given]
        return [*_listed(self.strata), self.pairs, *allocation]


@dataclass(frozen=True)
class CaseControl:
    """A case-control study, weighted back to its population (chapters 13 and 14).

    Parameters
    ----------
    prevalence
        The share of the population that are cases.
    case
        The column or expression that marks the cases; by default the outcome.
    sets, stratum_risk
        For a matched study: the columns that name each row's matched set, and that hold the
        population's risk in its matching stratum. Frequency matching has no sets.
    cohort_size
        The number of people from whom the prevalence and the risks were estimated. Left out,
        they are taken as exact.

    Examples
    --------
    >>> import tmlepy as tp
    >>> cohort = tp.datasets.load("nwtco")
    >>> study = cohort.groupby("rel").sample(500, random_state=0)
    >>> design = tp.CaseControl(cohort["rel"].mean(), cohort_size=len(cohort))
    >>> res = tp.tmle("rel ~ histol | C(stage) + age", study, design=design).fit("glm")
    """

    prevalence: float
    _: KW_ONLY
    case: str | None = None
    sets: str | None = None
    stratum_risk: str | None = None
    cohort_size: int | None = None

    def __post_init__(self) -> None:
        check_between("prevalence", self.prevalence, 0, 1)
        if self.cohort_size is not None:
            check_count("cohort_size", self.cohort_size, 2)
        if self.sets is not None and self.stratum_risk is None:
            raise TmlepyError(
                "Matched controls are no sample of all controls, so the prevalence cannot weigh "
                "them. Give stratum_risk: a column with the risk in each row's matching stratum."
            )

    def _columns(self) -> list[Any]:
        return [self.sets, self.stratum_risk]


@dataclass(frozen=True)
class TwoPhase:
    """A cohort in which some variables were measured only in a sample (chapter 15).

    Give the question the whole cohort. This covers nested case-control and case-cohort studies.

    Parameters
    ----------
    sampled
        The column or expression that marks the sample; by default, the rows without gaps.
    strata
        Columns, known for everyone, on which the sampling depended. A binary outcome always
        counts as one. Each row then stands for its share of its stratum.
    probability
        In place of strata, the column with each row's known chance of being sampled.

    Examples
    --------
    >>> import tmlepy as tp
    >>> cohort = tp.datasets.load("nwtco")
    >>> cohort["histol"] = cohort["histol"].where(cohort["in_subcohort"] | (cohort["rel"] == 1))
    >>> res = tp.tmle("rel ~ histol | C(stage) + age", cohort, design=tp.TwoPhase()).fit("glm")
    """

    sampled: str | None = None
    _: KW_ONLY
    strata: str | Sequence[str] | None = None
    probability: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "strata", tuple(_listed(self.strata)))
        if self.strata and self.probability is not None:
            raise TmlepyError("strata and probability both set the weights. Give one of them.")

    def _columns(self) -> list[Any]:
        return [*_listed(self.strata), self.probability]


@dataclass(frozen=True)
class Survey:
    """A complex survey. Give the question all of its rows, and name any subpopulation here.

    Parameters
    ----------
    weights, strata, psu
        The columns with the sampling weights, the strata and the primary sampling units. A
        unit's label counts within its stratum. Without `psu`, each row is one.
    fpc
        A column with each stratum's number of PSUs in the population, or the fraction drawn.
    subset
        A column or an expression that marks the subpopulation.
    lonely
        For a stratum with one PSU: ``"raise"``, ``"adjust"`` (centre it at the grand mean),
        ``"average"`` (give it the others' mean variance) or ``"certainty"`` (give it none).
    replicates
        In place of strata and PSUs: the columns of replicate weights, or how their names start.
    scale, df
        The replicates' multiplier in the variance, or one for each, and their degrees of
        freedom. Left out, both are worked out from the replicates.

    Examples
    --------
    >>> import tmlepy as tp
    >>> design = tp.Survey("WTMEC2YR", strata="SDMVSTRA", psu="SDMVPSU", subset="age >= 20")
    """

    weights: str | None = None
    _: KW_ONLY
    strata: str | Sequence[str] | None = None
    psu: str | None = None
    fpc: str | None = None
    subset: str | None = None
    lonely: str = "raise"
    replicates: str | Sequence[str] | None = None
    scale: float | Sequence[float] | None = None
    df: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "strata", tuple(_listed(self.strata)))
        check_choice("lonely", self.lonely, LONELY)
        if self.df is not None:
            check_count("df", self.df, 1)
        if self.replicates is None:
            if self.scale is not None or self.df is not None:
                raise TmlepyError("scale and df describe replicate weights. Give replicates too.")
        elif self.weights is None or any([self.strata, self.psu, self.fpc, self.lonely != "raise"]):
            raise TmlepyError(
                "replicates go with weights, and take the place of strata, psu, fpc and lonely."
            )

    def replicate_columns(self, names: Sequence[str]) -> list[str]:
        if isinstance(start := self.replicates, str):
            return [name for name in names if name.startswith(start) and name != self.weights]
        return [] if start is None else list(start)

    def _columns(self) -> list[Any]:
        return [self.weights, *_listed(self.strata), self.psu, self.fpc]


class Design(NamedTuple):
    """How the treatment was assigned, and how the rows were chosen."""

    trial: Randomized | None = None
    sampling: CaseControl | TwoPhase | Survey | None = None

    def columns(self, names: tuple[str, ...]) -> list[str]:
        """The columns that have a part in the design."""
        given = [name for part in self if part for name in part._columns() if isinstance(name, str)]
        for argument in ("case", "sampled"):
            if (marker := getattr(self.sampling, argument, None)) is not None:
                given += variable(marker, names, argument).columns
        if isinstance(self.sampling, Survey):
            given += self.sampling.replicate_columns(names)
        return given


def read_design(given: Any, weights: str | None, cluster: str | None) -> Design:
    parts = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    trials = [part for part in parts if isinstance(part, Randomized)]
    samplings = [part for part in parts if isinstance(part, CaseControl | TwoPhase | Survey)]
    if len(trials) > 1 or len(samplings) > 1 or len(trials + samplings) < len(parts):
        raise TmlepyError(
            "design takes tp.Randomized(...), tp.CaseControl(...), tp.TwoPhase(...) or "
            f"tp.Survey(...), or a list of the first with one of the others, not {given!r}."
        )
    design = Design(*(found[0] if found else None for found in (trials, samplings)))  # type: ignore[arg-type]
    if design.sampling:
        name = f"tp.{type(design.sampling).__name__}"
        if weights is not None or cluster is not None:
            raise TmlepyError(f"{name} sets the weights and units: leave out weights and cluster.")
        if design.trial and design.trial.pairs is not None:
            raise TmlepyError(f"{name} sets the units, so it cannot go with matched pairs.")
    return design
