"""Rules that assign a treatment: static, dynamic, stochastic, realistic and intention-to-treat."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.intervention import Intervention
from tmlepy.errors import TmlepyError, check_between, check_choice, count, listing, reason
from tmlepy.inputs.columns import Levels, as_levels, not_dates, read_column
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import Factor, expression
from tmlepy.inputs.formula import Terms, main_terms
from tmlepy.inputs.frame import Frame, normalized
from tmlepy.inputs.known import by_level
from tmlepy.inputs.treatment import Arms
from tmlepy.inputs.variables import Variables

OBSERVED = "observed"
ODDS = (0.1, 0.15, 0.2, 0.3, 0.5, 0.7, 1, 1.5, 2, 3, 5, 7, 10)


class Received(Enum):
    AS_IS = "the treatment as it was received"


@dataclass(frozen=True)
class Feasible:
    """A rule that gives way where the fitted chance of its level is at most `alpha`."""

    regime: Any
    alpha: float
    stays: bool

    def __post_init__(self) -> None:
        check_between("alpha", self.alpha, 0, 0.5)
        if isinstance(self.regime, Feasible | OddsTimes):
            raise TmlepyError("That regime gives way to the treatment model already. Use it alone.")

    def target(self, intended: Intervention, g: Floats) -> Intervention:
        policy, possible = intended.over_all(len(g)).rule, g > self.alpha
        kept, moved = policy * possible, policy * ~possible
        if self.stays:
            return Intervention.of(
                kept,
                moved.sum(axis=0)
                + (0 if intended.stay_as_observed is None else intended.stay_as_observed),
            )
        arms = np.arange(len(g))[:, None]
        for arm, share in enumerate(moved):
            # Between two levels equally near, the likelier; with none possible, the likeliest.
            nearest = (np.where(possible, np.abs(arms - arm), len(g)) - g / 2).argmin(axis=0)
            kept = kept + share * (arms == nearest)
        return Intervention.of(kept, intended.stay_as_observed)


def realistic(regime: Any, alpha: float = 0.05) -> Feasible:
    """Follow a regime where its level has a chance above `alpha`, else the nearest that has.

    Parameters
    ----------
    regime
        A level or a rule, as in the `regimes` of `tp.tmle`.
    alpha
        The fitted chance above which a level counts as possible.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs = tp.datasets.load("nhefs")
    >>> regimes = {"never": 0, "if feasible": tp.realistic(1, alpha=0.2)}
    >>> model = tp.tmle("wt82_71 ~ qsmk | sex + age", nhefs, regimes=regimes)
    >>> model.fit("glm").params.index.tolist()
    ['mean[never]', 'mean[if feasible]', 'ate[if feasible vs never]']
    """
    return Feasible(regime, alpha, stays=False)


def intention_to_treat(regime: Any, alpha: float = 0.05) -> Feasible:
    """Follow a regime where its level has a chance above `alpha`, else the level received.

    Parameters
    ----------
    regime
        A level or a rule, as in the `regimes` of `tp.tmle`.
    alpha
        The fitted chance above which a level counts as possible.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs = tp.datasets.load("nhefs")
    >>> regimes = {"never": 0, "if feasible": tp.intention_to_treat(1, alpha=0.2)}
    >>> model = tp.tmle("wt82_71 ~ qsmk | sex + age", nhefs, regimes=regimes)
    >>> model.fit("glm").params.index.tolist()
    ['mean[never]', 'mean[if feasible]', 'ate[if feasible vs never]']
    """
    return Feasible(regime, alpha, stays=True)


@dataclass(frozen=True)
class OddsTimes:
    """What `tp.odds_times` returns. Once it is read, it knows which arm is `treated`."""

    factor: float
    treated: int = 1

    def of(self, arms: Arms) -> OddsTimes:
        if len(arms.labels) != 2:
            raise TmlepyError(f"odds_times needs two arms, and {arms.name!r} has more.")
        return replace(self, treated=1 - arms.baseline("odds_times", by_reference=False))

    @property
    def factors(self) -> Floats:
        return np.where(np.c_[:2] == self.treated, self.factor, 1.0)

    def target(self, intended: Intervention, g: Floats) -> Intervention:
        return intended if self.factor == 1 else Intervention.incremental(self.factors, g)


def odds_times(factor: float | Sequence[float] = ODDS) -> Any:
    """Multiply everyone's odds of treatment: an incremental effect, which needs no positivity.

    Parameters
    ----------
    factor
        One number gives a regime. Several give a whole `regimes`, whose results plot as a curve;
        by default they run from 0.1 to 10.

    Examples
    --------
    >>> import tmlepy as tp
    >>> nhefs = tp.datasets.load("nhefs")
    >>> model = tp.tmle("wt82_71 ~ qsmk | sex + age", nhefs, regimes={"more": tp.odds_times(2)})
    >>> model.fit("glm").params.index.tolist()
    ['mean[observed]', 'mean[more]', 'ate[more vs observed]']
    """
    if np.ndim(factor) and np.size(factor):
        each = map(odds_times, np.ravel(factor).tolist())
        return {name: one for regime in each for name, one in check_regimes(regime).items()}
    check_between("The factor in odds_times", factor, 0, np.inf)
    return OddsTimes(float(factor))  # type: ignore[arg-type]


def check_regimes(regimes: Any) -> dict[str, Any]:
    if isinstance(regimes, OddsTimes):
        return {f"odds x {regimes.factor:.4g}": regimes}
    if not isinstance(regimes, Mapping) or not regimes:
        raise TmlepyError("regimes must name its rules, as in {'never': 0, 'if old': 'age > 60'}.")
    return {str(name): regime for name, regime in regimes.items()}


def with_observed(regimes: Mapping[str, Any], reference: Any, dosed: bool) -> dict[str, Any]:
    """A change to what was received is compared with no change, unless another is named."""
    relative = dosed or any(odds_of(one) for one in regimes.values())
    if reference == OBSERVED or (relative and reference is None):
        return {OBSERVED: Received.AS_IS, **regimes}
    return dict(regimes)


def odds_of(regime: Any) -> list[OddsTimes]:
    return [one for one in parts(regime) if isinstance(one, OddsTimes)]


def by_dose(regime: Any, doses: Sequence[str]) -> bool:
    """Whether it is a dict with a rule for each of some doses."""
    named = isinstance(regime, Mapping) and {*map(normalized, regime)}
    return bool(named and named <= {*doses})


def parts(regime: Any) -> Iterator[Any]:
    """The rules, levels and chances inside a regime."""
    if isinstance(regime, Feasible | StartWhen):
        yield from parts(regime.regime if isinstance(regime, Feasible) else regime.condition)
    elif isinstance(regime, list | tuple | Mapping):
        for one in regime.values() if isinstance(regime, Mapping) else regime:
            yield from parts(one)
    else:
        yield regime


def with_tailoring(variables: Variables, regimes: Mapping[str, Any], table: Frame) -> Variables:
    """A rule may only use what is adjusted for, so its columns join the covariates."""
    columns = (table[name] for name in variables.reserved["treatment"])
    levels = [one for column in columns if isinstance(column, Levels) for one in column.labels]
    for text in (one for one in parts(regimes) if isinstance(one, str) and one not in levels):
        if (factor := _rule(text, table)) and not _is_treatment(factor, variables.treatments):
            variables.check(Terms(((factor,),)), "part of a rule", allowed=variables.doses)
            read = [name for name in factor.columns if name not in variables.doses]
            new = [name for name in read if name not in variables.covariates.columns]
            variables = variables.adjusting_for(main_terms(new))
            variables = replace(variables, defining=(*variables.defining, *read))
    return variables


def names_treatment(regime: Any, variables: Variables, table: Frame) -> bool:
    """Whether it is the treatment's own expression, which leaves everyone as they were."""
    factor = _rule(alone(regime), table)
    return factor is not None and _is_treatment(factor, variables.treatments)


def _rule(regime: Any, table: Frame) -> Factor | None:
    """Text that is no expression may be a level of a derived treatment. If not, reading says so."""
    try:
        return expression(normalized(regime), table.names) if isinstance(regime, str) else None
    except TmlepyError:
        return None


def _is_treatment(factor: Factor, treatments: Sequence[Factor]) -> bool:
    (treatment, *more), plain = treatments, factor.plain and treatments[0].plain
    return not more and (
        factor.columns == treatment.columns if plain else factor.code == treatment.code
    )


def alone(regime: Any) -> Any:
    """A list for one period is its only entry."""
    return regime[0] if isinstance(regime, list) and len(regime) == 1 else regime


def read_regime(name: str, regime: Any, encoded: EncodedData) -> Intervention:
    """The rule as it is intended, whether or not every row could follow it."""
    assert encoded.treatment is not None
    arms, table = encoded.treatment.arms, encoded.rows.table
    nearest = isinstance(regime, Feasible) and not regime.stays
    if nearest and len(arms.labels) > 2 and not arms.ordered:
        raise TmlepyError(
            f"The regime {name!r} moves people to the nearest possible level, but those of "
            f"{arms.name!r} have no order. Make them numbers or ordered categories."
        )
    regime = alone(regime.regime if isinstance(regime, Feasible) else regime)
    if isinstance(regime, Received | OddsTimes):
        return Intervention.as_received(encoded.data)
    if isinstance(regime, Mapping):
        return Intervention.of(_checked(by_level(regime, encoded), name))
    if callable(regime):
        series = _call(regime, name, encoded)
        column = not_dates(read_column(series, name), name)
        return _by_row(column, arms, name, is_test=series.dtype.kind == "b")
    if isinstance(regime, Real) and 0 < float(regime) < 1 and not arms.has(regime):
        return _by_row(np.array([regime], dtype=float), arms, name)
    if not isinstance(regime, str) or arms.has(regime):
        return Intervention.static(arms.position(regime, f"level in the regime {name!r}"))
    try:
        factor = expression(normalized(regime), encoded.source.names)
    except TmlepyError as error:
        raise TmlepyError(
            f"The regime {regime!r} is neither a level ({listing(arms.labels)}) nor a rule. {error}"
        ) from None
    if _is_treatment(factor, encoded.variables.treatments):
        return Intervention.as_received(encoded.data)
    return _by_row(evaluate(factor, table), arms, name, is_test=factor.is_test)


def _call(rule: Any, name: str, encoded: EncodedData) -> pd.Series:
    frame = encoded.rows.frame(
        [name for name in encoded.covariates.columns if name in encoded.source.names]
    )
    try:
        chosen = rule(frame)
        if isinstance(chosen, pd.Series) and not chosen.index.equals(frame.index):
            chosen = chosen.loc[frame.index]
        series = pd.Series(np.broadcast_to(np.asarray(chosen), len(frame))).infer_objects()
    except Exception as error:  # The user's function can raise anything.
        raise TmlepyError(
            f"The regime {name!r} failed ({reason(error)}). It gets a frame of the covariates "
            f"({listing(frame)}), and must return one treatment for each row."
        ) from error
    if (missing := series.isna()).any():
        raise TmlepyError(
            f"The regime {name!r} gives no treatment in {count(missing.sum(), 'row')}."
        )
    return series


def _by_row(column: Floats | Levels, arms: Arms, name: str, is_test: bool = False) -> Intervention:
    """Levels or, with two arms, the chance of treatment, of which true and false are a case."""
    levels, two_arms = as_levels(column), len(arms.labels) == 2
    if is_test and not two_arms:
        raise TmlepyError(
            f"With {len(arms.labels)} arms, the regime {name!r} must give levels, "
            "not true or false. Use ifelse()."
        )
    chances = isinstance(column, np.ndarray) and column.min() >= 0 and column.max() <= 1
    if two_arms and chances and (is_test or not all(map(arms.has, levels.levels))):
        assert isinstance(column, np.ndarray)
        if arms.untreated is None:
            raise TmlepyError(
                f"It is not clear which level the regime {name!r} means by true, or by a chance. "
                f"Give levels, as in ifelse(..., {arms.labels[1]!r}, {arms.labels[0]!r}), or a "
                "dict of chances."
            )
        return Intervention.of(
            np.array([column, 1 - column] if arms.untreated else [1 - column, column])
        )
    position = np.array(
        [arms.position(level, f"level in the regime {name!r}") for level in levels.levels]
    )
    return Intervention.of((position[levels.codes] == np.arange(len(arms.labels))[:, None]) * 1.0)


def _checked(policy: Floats, name: str) -> Floats:
    if policy.min() < 0 or np.abs(policy.sum(axis=0) - 1).max() > 1e-6:
        raise TmlepyError(f"The chances in the regime {name!r} must be positive and add up to 1.")
    return policy


@dataclass(frozen=True)
class StartWhen:
    """What `tp.start_when` returns."""

    condition: Any


def start_when(condition: Any) -> StartWhen:
    """A regime over time: start the treatment once a condition holds, and stay on it.

    Parameters
    ----------
    condition
        An expression or a function of the frame or, for a wide frame, a list of them.

    Examples
    --------
    >>> import tmlepy as tp
    >>> regimes = {"late": tp.start_when("cd4 < 200"), "early": tp.start_when("cd4 < 350")}
    """
    return StartWhen(condition)


@dataclass(frozen=True)
class WorkingModel:
    """A marginal structural model over regimes, for the `msm` of `tp.longitudinal`.

    Parameters
    ----------
    formula
        Its terms, in ``regime``, ``time``, ``start``, ``dose`` (the periods treated), the
        `summaries`, and the covariates at the start.
    hazard
        Model the chance of the event in each period, and not the risk so far.
    summaries
        More variables, as ``{name: {regime: value}}``. A value may be a list by period.
    projection
        ``"uniform"``, or ``"empirical"`` to weigh each regime by the share who followed it.
    starts, eligible
        For a history-adjusted model: the periods in which to begin the regimes, and a condition
        for who may, such as ``"lag(A) == 0"``.

    Examples
    --------
    >>> import tmlepy as tp
    >>> model = tp.WorkingModel("~ time + dose", hazard=True)
    """

    formula: str
    _: KW_ONLY
    hazard: bool = False
    summaries: Mapping[str, Mapping[Any, Any]] | None = None
    projection: str = "uniform"
    starts: Sequence[Any] | None = None
    eligible: str | None = None

    def __post_init__(self) -> None:
        check_choice("projection", self.projection, ("uniform", "empirical"))
        if self.hazard and self.projection != "uniform":
            raise TmlepyError("A working model for the hazard has a uniform projection.")
