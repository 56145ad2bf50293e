"""The times to report, and the periods into which the follow-up is cut."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tmlepy.arrays import Flags, Floats
from tmlepy.errors import TmlepyError, check_count
from tmlepy.inputs.columns import label
from tmlepy.inputs.limits import MOST_PERIODS, MOST_PERSON_PERIODS
from tmlepy.inputs.times import snapped
from tmlepy.questions.survival.follow_up import (
    CENSORED,
    COMPETING,
    FollowUp,
    Lives,
    choose_ends,
)

PERIODS_PER_STAY, MOST_FOR_STAYS, MOST_PASSED_OVER = 5, 300, 1 / 3
FEWEST_AT_RISK, LEAST_SHARE_AT_RISK = 10, 0.1


def _increasing(given: Any, what: str, origin: float) -> Floats:
    try:
        values = np.atleast_1d(np.asarray(given))
        values = np.unique(values.astype(float)) if values.dtype.kind in "iufO" else np.empty(0)
    except TypeError, ValueError:
        values = np.empty(0)
    values = values[values != origin]  # Nothing has happened at the start.
    if not (len(values) and values[0] > origin and np.isfinite(values).all()):
        raise TmlepyError(
            f"{what} must be numbers above {label(origin)}, in the unit of the follow-up time, not "
            f"{given!r}."
        )
    return values


def read_periods(
    lives: Lives, groups: Mapping[str, Any], times: Any, grid: Any, needed: bool = True
) -> tuple[Floats, FollowUp]:
    """The times to report, and the follow-up cut into periods that end at them.

    Unless the periods are `needed` for the usual estimates, they may be too long for them.
    """
    if times is not None:
        times = np.unique(snapped(_increasing(times, "times", lives.origin)))
    if np.ndim(grid):
        grid = np.unique(snapped(_increasing(grid, "grid", lives.origin), times))
    elif grid is not None:
        check_count("grid, unless a list of times,", grid, 1)
    marks = np.hstack([[], *(one for one in (grid, times) if np.ndim(one))])
    if lives.entry is None:
        lives = lives._replace(time=snapped(lives.time, marks))
    else:
        time, entry = np.split(snapped(np.r_[lives.time, lives.entry], marks), 2)
        lives = lives._replace(time=time, entry=np.minimum(entry, np.nextafter(time, -np.inf)))
    times = _reported_times(times, lives, groups)
    follow_up = _cut(lives, times, grid)
    missed, events = follow_up.passed_over
    if needed and missed > MOST_PASSED_OVER * events + FEWEST_AT_RISK:
        raise TmlepyError(
            f"The {len(follow_up.ends):,} periods are long beside each person's follow-up: "
            f"{missed:,} of {events:,} events come in the period of entry, and would not count. "
            "Give a larger grid=, a later origin= or earlier times."
        )
    for name, rows in groups.items() if lives.entry is not None else ():
        size, period = thinnest(follow_up, rows, times[-1])
        if not size:
            raise TmlepyError(
                f"Nobody with {name} is followed through {follow_up.starts[period]:.4g} to "
                f"{follow_up.ends[period]:.4g}, so their later risk is unknown. "
                + later_origin(lives, groups.values())
            )
    return times, follow_up


def _reported_times(times: Floats | None, lives: Lives, groups: Mapping[str, Any]) -> Floats:
    """The times asked for, or some round ones at which every group still has people at risk."""
    time, status, origin = lives.time, lives.status, lives.origin
    ordered = {name: np.sort(time[rows]) for name, rows in groups.items()}
    if times is None:
        reach = min(
            own[-max(min(FEWEST_AT_RISK, len(own) // 2), int(LEAST_SHARE_AT_RISK * len(own)), 1)]
            for own in ordered.values()
        )
        if reach <= origin:
            raise TmlepyError("Nearly everyone's follow-up time is 0. Check it, or give times.")
        steps = np.array([1, 2, 5]) * 10 ** np.floor(np.log10((reach - origin) / 2))
        step = max(steps[steps <= (reach - origin) / 2].max(), float((time % 1 == 0).all()))
        ended = np.mean(time == reach) >= LEAST_SHARE_AT_RISK
        return np.union1d(
            np.round(step * np.arange(np.floor(origin / step + 1.5), reach / step + 1e-9), 12),
            [reach] * bool(ended),
        )
    for name, own in ordered.items():
        # If the last to leave all had events, nothing is unknown.
        if times[-1] > own[-1] and CENSORED in status[groups[name] & (time == own[-1])]:
            raise TmlepyError(
                f"The time {label(times[-1])} is beyond follow-up: those with {name} were followed "
                f"until {label(own[-1])} at most."
            )
    return times


def _cut(lives: Lives, times: Floats, grid: Any) -> FollowUp:
    time = lives.time
    if grid is None or np.ndim(grid) == 0:
        ends = choose_ends(lives, times, grid and min(grid, len(time)))
        if grid is None and (needed := _for_short_stays(lives, times[-1])) > len(ends):
            ends = choose_ends(lives, times, needed)
    else:
        ends = np.union1d(grid, times)
    if len(ends) > MOST_PERIODS or len(ends) * len(time) > MOST_PERSON_PERIODS:
        raise TmlepyError(
            f"{len(time):,} people in {len(ends):,} periods are too many. The limit is "
            f"{MOST_PERIODS:,} periods and {MOST_PERSON_PERIODS:,} person-periods: use fewer "
            "times, or a coarser grid."
        )
    return FollowUp.of(lives, ends)


def _for_short_stays(lives: Lives, last: float) -> int:
    """With late entry, so many periods that a usual person is followed through several."""
    if lives.entry is None:
        return 0
    needed = PERIODS_PER_STAY * (last - lives.origin) / np.median(lives.time - lives.entry)
    return int(min(needed, MOST_FOR_STAYS, MOST_PERSON_PERIODS / 5 / len(lives.time)))


def thinnest(follow_up: FollowUp, rows: Flags, last: float) -> tuple[int, int]:
    """With late entry: the fewest of these people who get through a period, and which period.

    It looks only until most of those who enter by the `last` time have done so.
    """
    assert follow_up.first is not None
    periods = int(np.searchsorted(follow_up.ends, last)) + 1
    at_risk, ended = follow_up.nodes[COMPETING]
    counts = (at_risk & ~ended)[:periods, rows].sum(axis=1)
    entered = follow_up.first[rows & (follow_up.first < periods)]
    period = int(np.argmin(counts[: int(np.quantile(entered, 0.9)) + 1])) if len(entered) else 0
    return int(counts[period]), period


def later_origin(lives: Lives, groups: Iterable[Flags]) -> str:
    """Advice: a time by which every group has enough people at risk."""
    assert lives.entry is not None
    starts = []
    for rows in groups:
        entry, time = np.sort(lives.entry[rows]), np.sort(lives.time[rows])
        counts = np.arange(1, len(entry) + 1) - np.searchsorted(time, entry, side="right")
        starts.append(entry[np.argmax(counts >= min(FEWEST_AT_RISK, int(counts.max())))])
    unit = 10 ** np.floor(np.log10(np.ptp(np.r_[lives.time, lives.origin]) / 20))
    origin = label(round(float(np.ceil(max(starts) / unit) * unit), 12))
    return f"Give a later start, such as origin={origin}, for the risk in those who got that far."
