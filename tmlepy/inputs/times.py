"""Times that differ only by rounding, as float32 or 3 * 0.1 leave them, are one time."""

import numpy as np

from tmlepy.arrays import Floats

TOLERANCE = 1e-6


def snapped(times: Floats, marks: Floats | None = None) -> Floats:
    """Give near-equal times one value: a round one, or that of any of the `marks` among them."""
    everything = times if marks is None else np.r_[times, marks]
    if not (everything % 1).any():
        return times
    values, place = np.unique(everything, return_inverse=True)
    # A difference of two large numbers has their rounding error, however small it is itself.
    slack = TOLERANCE * np.maximum(np.abs(values), np.abs(values[len(values) // 2]))
    is_first = np.diff(values, prepend=-np.inf) > slack
    group, firsts = is_first.cumsum() - 1, values[is_first]
    # Closely packed times can form a long chain, which is no rounding.
    last = np.r_[np.flatnonzero(is_first)[1:], len(values)] - 1
    tight = (values[last] - firsts <= 2 * slack[last])[group]
    unit = 10 ** (4 - np.floor(np.log10(slack[last] / TOLERANCE + 1e-280)))
    rounded = np.round(firsts * unit) / unit
    chosen = np.where(np.abs(rounded - firsts) <= slack[last], rounded, firsts)
    if marks is not None:
        chosen[group[place[len(times) :]]] = marks
    return np.where(tight, chosen[group], values)[place[: len(times)]]
