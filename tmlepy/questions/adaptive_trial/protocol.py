"""The protocol of an adaptive trial, and what it makes of the data so far (chapter 29)."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import (
    TmlepyError,
    check_between,
    check_choice,
    check_count,
    checks_keywords,
    count,
    listing,
)
from tmlepy.inference.parameters import Parameters
from tmlepy.inference.reported import Reported
from tmlepy.inference.sequential import SPENDING, alpha_spent, boundaries, futility_bounds
from tmlepy.inference.tails import Leaning
from tmlepy.inputs.cohort import Cohort
from tmlepy.inputs.formula import split
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.treatment import Arms
from tmlepy.lazy import special
from tmlepy.questions import contrasts
from tmlepy.questions.adaptive_trial.allocation import Allocation, Patients, targeted_means
from tmlepy.questions.adaptive_trial.enrolment import EVERYONE, Layout, written
from tmlepy.questions.adaptive_trial.methods import about_analysis, about_design
from tmlepy.questions.adaptive_trial.results import (
    CONTINUE,
    FUTILE,
    REJECT,
    RETAIN,
    Monitoring,
    TrialEstimates,
)
from tmlepy.questions.adaptive_trial.retelling import retold
from tmlepy.questions.base import Described, split_effect
from tmlepy.results import numbers
from tmlepy.results.prose import Study

NEW = "(new)"
# The least share of the trial between looks, which keeps the boundaries' grid small.
CLOSEST = 0.005
FOUND = ["estimate", "std_err", "ci_lower", "ci_upper", "z", "decision"]


class Protocol(Described):
    """The rules of a trial. It holds no data: each method takes the frame so far."""

    @checks_keywords
    def __init__(
        self,
        formula: str,
        *,
        p_treated: str,
        strata: str | Mapping[str, Sequence[Any]] | None = None,
        arms: Sequence[Any] = (0, 1),
        looks: Sequence[int] | None = None,
        alpha: float = 0.05,
        spending: str | float = "obrien-fleming",
        futility: float | None = None,
        burn_in: int = 10,
        floor: float = 0.1,
        wait_for_all: bool = False,
        fixed: float | Mapping[Any, float] | None = None,
        outcome_model: str | None = None,
        missing: str = "raise",
    ) -> None:
        outcome, treatment, covariates = split_effect(formula, "Y ~ A | W1 + W2")
        check_count("burn_in", burn_in, 2)
        check_between("floor", floor, 0, 0.5)
        check_between("alpha", alpha, 0, 1)
        check_choice("missing", missing, ("raise", "drop", "indicator"))
        if isinstance(spending, str):
            check_choice("spending", spending, SPENDING)
        else:
            check_between("spending, as a power,", spending, 0, np.inf)
        if futility is not None:
            check_between("futility, a conditional power,", futility, 0, 0.5)
            if looks is None or len(_distinct(looks, "looks")) < 2:
                raise TmlepyError(
                    "futility stops a trial at an interim look. Give two or more looks."
                )
        if len(arms := _distinct(arms, "arms")) != 2:
            raise TmlepyError(f"A trial has two arms, (control, treated), not {listing(arms)}.")
        model, (name, levels) = _right_side(outcome_model), _strata(strata)
        if levels is None and (wait_for_all or isinstance(fixed, Mapping)):
            raise TmlepyError(
                "wait_for_all, and fixed probabilities by stratum, need the strata listed, as in "
                "strata={'site': ['north', 'south']}."
            )
        if wait_for_all and fixed is not None:
            raise TmlepyError("A fixed allocation has nothing to wait for. Leave out wait_for_all.")
        self._layout = Layout(
            outcome, treatment, covariates, model, arms, name, levels, p_treated, missing
        )
        self._arms = Arms(treatment, [*map(written, arms)])
        self._allocation = Allocation(burn_in, floor, wait_for_all, _fixed(fixed, levels))
        self._alpha, self._spending, self._futility = alpha, spending, futility
        self._plan = None if looks is None else self._schedule(looks)

    def _schedule(self, looks: Sequence[int]) -> pd.DataFrame:
        for size in (sizes := _distinct(looks, "looks")):
            check_count("Each of the looks", size, 1)
        fractions = np.array(sizes) / sizes[-1]
        if np.diff(fractions, prepend=0).min() < CLOSEST:
            raise TmlepyError(
                f"looks are numbers of patients that rise by at least {CLOSEST:.1%} of the last, "
                f"unlike {listing(sizes)}."
            )
        spent = alpha_spent(fractions, self._alpha, self._spending)
        limits = boundaries(fractions, spent)
        plan = {"n": sizes, "alpha_spent": spent, "boundary": limits}
        if self._futility is not None:
            plan["futility"] = futility_bounds(fractions, limits[-1], self._futility)
        return pd.DataFrame(plan, pd.RangeIndex(1, len(sizes) + 1, name="look"))

    @property
    def boundaries(self) -> pd.DataFrame:
        """Each look's number of patients, the alpha spent by then, and the |z| that rejects.

        With `futility`, it also has the |z| below which to stop for that.
        """
        if self._plan is None:
            raise TmlepyError("The protocol plans no looks. Give them as in looks=[200, 400, 600].")
        return self._plan.copy()

    def allocation(self, data: Any) -> pd.DataFrame:
        """The next patients' probability of treatment, by stratum, with the counts behind it.

        Unless the protocol lists its strata, a last row, "(new)", stands for any not yet seen.
        """
        layout, rule = self._layout, self._allocation
        levels = [EVERYONE] if layout.strata is None else layout.levels or []
        counts, p_treated = np.zeros((3, len(levels)), dtype=int), rule.at_first(len(levels))
        if not _is_empty(data):
            so_far = layout.read(Frame.of(data))
            levels, seen, arm = so_far.levels, so_far.observed, so_far.arm
            groups = (seen & (arm == 0), seen & (arm == 1), ~seen)
            counts, p_treated = np.array([*map(so_far.tally, groups)]), rule.at_first(len(levels))
            if counts[:2].min(axis=0).max() >= rule.burn_in and so_far.informative:
                p_treated = rule(so_far.completed()[0])
        if layout.strata is not None and layout.levels is None:
            levels, p_treated = [*levels, NEW], np.r_[p_treated, rule.at_first(1)]
            counts = np.pad(counts, [(0, 0), (0, 1)])
        columns = dict(zip(["n_control", "n_treated", "n_pending"], counts, strict=True))
        return pd.DataFrame(
            {"p_treated": p_treated, **columns}, pd.Index(levels, name=layout.strata)
        )

    @checks_keywords
    def fit(self, data: Any, *, variance: str = "calibrated") -> TrialEstimates:
        """The TMLE of each arm's mean and their contrasts, from the patients with an outcome.

        `variance="ic"` is the book's, which runs short in small trials.
        """
        check_choice("variance", variance, ("calibrated", "ic"))
        patients, encoded = self._layout.read(Frame.of(data)).completed()
        means = targeted_means(patients, self._allocation, variance == "calibrated")
        scales = contrasts.scales(encoded)
        parameters = Parameters(contrasts.means_and_contrasts(self._arms, scales))
        tested, limits = parameters.contrasts, None
        if patients.binary:
            limits = np.where(tested, [[-1.0], [np.inf]], [[0], [1]])
            limits[1, ~parameters.ratios] = 1
        working = parameters.derive(means, patients.event_counts)
        notes = [f"{count(len(patients.y), 'patient')}. {self._recorded()}", *encoded.rows.notes]
        if self._plan is not None and len(self._plan) > 1:
            notes.append("These intervals and p-values ignore the looks; those of monitor do not.")
        tail = patients.tail if variance == "calibrated" else 0.0
        reported = Reported(parameters, working, tested, None, limits, patients.binary, tail=tail)
        title, alignment = self._title(encoded.outcome.description), encoded.rows.alignment
        results = TrialEstimates(
            {"tmle": reported}, "tmle", alignment, title, {"tmle": "TMLE"}, notes
        )
        results._about(
            Cohort.of(encoded),
            Assumptions="Each patient was randomized with the recorded probability, and those "
            "without an outcome are like the others.",
        )
        results._retold = partial(retold, patients, self._allocation, self._arms, variance)
        study, binary = Study.of(encoded, encoded.rows.notes), encoded.data.binary
        looks = [] if self._plan is None else [*self._plan["n"]]
        return results._with_methods(
            partial(about_design, self._layout, self._allocation, study, binary),
            partial(about_analysis, self._layout, study, binary, variance == "calibrated", looks),
        )

    @checks_keywords
    def monitor(self, data: Any, *, missing_outcome: str = "wait") -> Monitoring:
        """Test for no effect at each look reached, from rows in the order of enrolment.

        A look at n uses the first n rows and waits for all their outcomes, so later data cannot
        change it. With `missing_outcome="drop"`, outcomes still missing are taken as lost.
        """
        check_choice("missing_outcome", missing_outcome, ("wait", "drop"))
        plan, notes = self.boundaries, list[str]()

        def reached(table: Frame) -> Iterator[Patients | None]:
            for look, size in plan["n"][plan["n"] <= len(table)].items():
                so_far = self._layout.read(table.take(np.arange(len(table)) < size))
                if missing_outcome == "wait" and (pending := int((~so_far.observed).sum())):
                    notes.append(
                        f"Look {look} waits for {count(pending, 'outcome')}. If they are lost for "
                        "good, give missing_outcome='drop'."
                    )
                    return
                if not so_far.informative:
                    yield None
                    continue
                patients, encoded = so_far.completed()
                notes.extend(f"Look {look}: {note}" for note in encoded.rows.notes)
                yield patients

        found = [] if _is_empty(data) else self._test(reached(Frame.of(data)), plan)
        frame = plan.join(pd.DataFrame(found, plan.index[: len(found)], FOUND))
        notes.append(
            f"{self._tests()} The repeated intervals hold together with probability "
            f"{numbers.level(self._alpha)}, wherever the trial stops."
        )
        frame = frame.astype(dict.fromkeys(FOUND[:-1], float))
        return Monitoring(frame, self._title(self._layout.outcome), notes)

    def _test(self, looks: Iterable[Patients | None], plan: pd.DataFrame) -> list[tuple[Any, ...]]:
        """What is `FOUND` at each look, up to the first that rejects.

        A look that can estimate nothing, as before the first event, rejects nothing. One that
        finds the trial futile does not bind it, so any later looks are still taken.
        """
        found: list[tuple[Any, ...]] = []
        limits, floors = plan["boundary"], plan.get("futility", 0 * plan["n"])
        for patients, boundary, floor in zip(looks, limits, floors, strict=False):
            value = error = z = low = high = np.nan
            if patients is not None and patients.estimable:
                means = targeted_means(patients, self._allocation, calibrated=True)
                effect = means.linear(np.array([[-1.0, 1]]))
                value, error = effect.values[0], effect.std_err[0]
                z, low, high = value / error, value - boundary * error, value + boundary * error
                if patients.tail:
                    leaning = Leaning.of(effect, patients.tail, *np.zeros((2, 1), dtype=bool))
                    z = np.copysign(special().ndtri(leaning.p_values(effect)[0] / 2), value)
                    low, high = leaning.interval(effect, 2 * special().ndtr(-boundary))[:, 0]
            last = len(found) + 1 == len(limits)
            decision = REJECT if abs(z) >= boundary else RETAIN if last else CONTINUE
            decision = FUTILE if decision == CONTINUE and abs(z) < floor else decision
            found.append((value, error, low, high, z, decision))
            if decision == REJECT:
                break
        return found

    def _title(self, outcome: str) -> str:
        return f"Adaptive trial of {self._arms.name} ({self._arms.comparison}) on {outcome}"

    def _recorded(self) -> str:
        return (
            f"{self._layout.p_treated} holds each one's probability of {self._arms.name} = "
            f"{self._arms.labels[1]} when randomized."
        )

    def _tests(self) -> str:
        spending = SPENDING.get(str(self._spending), f"power {self._spending}")
        tests = f"The tests are two-sided, at {self._alpha:g} in all, with {spending} spending."
        if self._futility is None:
            return tests
        return (
            f"{tests} The trial may stop for futility where its power, under the trend so far, "
            f"is below {self._futility:.0%}."
        )

    def _statement(self) -> Iterator[str]:
        layout, rule = self._layout, self._allocation
        within = "" if layout.strata is None else f" within each stratum of {layout.strata}"
        terms = layout.outcome_model or f"{layout.treatment} + {layout.covariates}"
        yield f"{self._title(layout.outcome)}."
        if rule.fixed is None:
            yield (
                f"Allocation{within}: 1/2 until each arm has {rule.burn_in} outcomes"
                f"{' in every stratum' * rule.wait_for_all}, then in proportion to the arms' "
                f"residual standard deviations, between {rule.floor:g} and {1 - rule.floor:g}."
            )
        else:
            yield f"Allocation{within}: fixed at {', '.join(f'{p:.3g}' for p in rule.fixed)}."
        yield f"Working model{within}: {layout.outcome} ~ {terms.removesuffix(' + 1')}."
        yield f"The rows are patients, and {self._recorded()}"
        if self._plan is not None:
            yield f"Looks at {', '.join(map(str, self._plan['n']))} patients. {self._tests()}"


def _is_empty(data: Any) -> bool:
    return hasattr(data, "columns") and hasattr(data, "__len__") and not len(data)


def _distinct(values: Any, what: str) -> list[Any]:
    listed = [*values] if isinstance(values, Iterable) and not isinstance(values, str | set) else []
    if not listed or len({*map(written, listed)}) < len(listed):
        raise TmlepyError(f"{what} must be a list of different values, not {values!r}.")
    return listed


def _strata(strata: Any) -> tuple[str | None, list[Any] | None]:
    if strata is None or isinstance(strata, str):
        return strata, None
    if not isinstance(strata, Mapping) or len(strata) != 1:
        raise TmlepyError(
            "strata is one column, as in 'site' or {'site': ['north', 'south']}. Cross several "
            "with 'interaction(site, sex)'."
        )
    ((name, levels),) = strata.items()
    return name, _distinct(levels, "The strata")


def _fixed(given: Any, levels: Sequence[Any] | None) -> Floats | None:
    """One probability for everyone, or one for each stratum in the protocol's order."""
    if given is None:
        return None
    chances = [given]
    if isinstance(given, Mapping):
        named, labels = {written(k): p for k, p in given.items()}, [*map(written, levels or ())]
        if named.keys() != {*labels}:
            raise TmlepyError(f"fixed needs a probability for just the strata {listing(labels)}.")
        chances = [named[label] for label in labels]
    for chance in chances:
        check_between("fixed, a probability of treatment,", chance, 0, 1)
    return np.array(chances, dtype=float)


def _right_side(model: object) -> str | None:
    if model is None:
        return None
    left, parts = split(model, "~ A * W") if isinstance(model, str) else ("", [])
    if left or len(parts) != 1:
        raise TmlepyError(
            "A trial's outcome_model is a formula such as '~ A * W', with nothing on the left. "
            "The theory does not cover learners."
        )
    return parts[0]
