"""A crude curve's columns at every event time, in a time that grows only with the rows.

The risks and Greenwood's variance are exact everywhere. What a design, an imputation or the
calibration does to an interval needs whole influence curves, so it is found at some knots, and
carried between them in proportion to Greenwood's error.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.intervals import wald_interval
from tmlepy.lazy import special
from tmlepy.questions.survival.kaplan_meier import KaplanMeier

# A small study can afford more knots, or one at every step.
FEWEST_KNOTS, KNOT_CELLS = 24, 200_000


def at_every_time(
    sets: Sequence[KaplanMeier],
    times: Floats,
    asked: Floats,
    estimated: Callable[[Floats], Estimate],
    measure: str,
    alpha: float,
) -> dict[str, Floats]:
    """`sets` has the curve in each imputed set, and `estimated` its estimate at any knots. The
    times that were `asked` for are always among those."""
    each = [
        np.array([one.risk, one.variances(), one.jitters().cumsum()])[:, one.place(times)]
        for one in sets
    ]
    risk, variance, jitter = np.mean(each, axis=0)
    moved = np.diff(risk, prepend=-1) > 0
    steps, number = np.flatnonzero(moved), moved.cumsum()
    chosen = _denser_at_the_ends(len(steps), max(FEWEST_KNOTS, KNOT_CELLS // sets[0].n_rows))
    knots = np.union1d(steps[chosen], np.searchsorted(times, asked))
    known = estimated(times[knots])
    skewed = None if known.df_rule is None else np.ones(len(knots), dtype=bool)
    joint = band_level(np.diff(jitter[steps], prepend=0), variance[steps], alpha)
    # A knot without any error is the first or the last, and has another beside it.
    spread = np.sqrt(variance) + 1e-6 * np.sqrt(variance.max()) * (variance == 0) + 1e-100

    def between(line: Floats) -> Floats:
        filled = np.interp(number, number[knots], line / spread[knots]) * spread
        filled[knots] = line
        return filled

    values = risk if measure == "risk" else 1 - risk
    columns = {measure: values, "std_err": between(known.std_err)}
    for kind, level in {"ci": alpha, "band": joint}.items():
        below, above = wald_interval(known, level, skewed, proportion=True) - known.values
        columns[f"{kind}_lower"] = (values + between(below)).clip(0, 1)
        columns[f"{kind}_upper"] = (values + between(above)).clip(0, 1)
    return columns


def _denser_at_the_ends(size: int, most: int) -> Ints:
    """An interval's shape changes fastest with the first few events, and the last few people."""
    if size <= most:
        return np.arange(size)
    reach = np.log(size)
    spaced = np.round(size * special().expit(np.linspace(-reach, reach, most))).astype(int)
    return np.unique(np.r_[0, 1, 2, 3, spaced, size - 2, size - 1].clip(0, size - 1))


def band_level(jitters: Floats, variances: Floats, alpha: float) -> float:
    """The level at which intervals hold together, if the errors of a curve's steps are independent.

    It is Siegmund's (1985) rate at which such a walk, seen at its steps, crosses a bound.
    """
    moves = (variances > 1e-12 * variances.max()) & (jitters > 0)
    shares = np.minimum(jitters[moves] / variances[moves], 1 - 1e-9)[1:]
    lengths, counts = np.unique(np.round(np.log(-np.log1p(-shares)), 2), return_counts=True)
    z, root = np.linspace(0.05, 8, 400)[:, None], np.exp(lengths / 2)
    half = z * root / 2
    below, density = special().ndtr(half), np.exp(-(half**2) / 2) / np.sqrt(2 * np.pi)
    overshoot = (below - 0.5) / half / (half * below + density)
    z = z.ravel()
    crossings = z * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) * (overshoot @ (counts * root**2))
    tail = 2 * special().ndtr(-z)
    chance = np.maximum.accumulate((tail - (1 - tail) * np.expm1(-crossings))[::-1])
    return min(alpha, float(np.exp(np.interp(np.log(alpha), np.log(chance), np.log(tail[::-1])))))
