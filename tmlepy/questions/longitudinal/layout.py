"""Lay the periods' columns side by side in one matrix, and the follow-up out as steps."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.inputs.encoded import EncodedData
from tmlepy.questions.longitudinal.panel import Panel, Step, dummies
from tmlepy.questions.longitudinal.records import Records


class PeriodColumns(NamedTuple):
    """(columns, people) `lines` of one period, or of the baseline (-1)."""

    period: int
    is_arm: bool
    lines: Floats
    names: list[str]
    origin: Floats


def read_panel(
    records: Records,
    studies: Sequence[EncodedData],
    steps: Sequence[Step],
    later: Sequence[EncodedData] | None,
) -> Panel:
    """`later` are the studies as they stand once a visit's outcome is known."""
    arm = np.array([one.data.arm[row] for one, row in zip(studies, records.row, strict=True)])
    fixed = _fixed(records, studies[0])
    blocks = [*_blocks(records, studies, arm, fixed)]
    after = [block.lines for block in _blocks(records, later, arm, fixed)] if later else None
    widths = [len(block.names) for block in blocks]
    return Panel(
        x=np.concatenate([block.lines for block in blocks]).T,
        names=tuple(name for block in blocks for name in block.names),
        origin=np.concatenate([block.origin for block in blocks]),
        measured=np.repeat([block.period for block in blocks], widths),
        is_arm=np.repeat([block.is_arm for block in blocks], widths),
        arm=arm,
        n_arms=[encoded.data.n_arms for encoded in studies],
        settled=_settled(arm, records.treated, studies),
        steps=steps,
        lost_first=records.lost_first,
        after=np.concatenate(after).T if after else None,
    )


def _fixed(records: Records, study: EncodedData) -> Flags:
    """A long frame's baseline is what never changes, and a wide one's its first part."""
    lines = study.baseline.x.T
    if records.time is None:
        return np.ones(len(lines), dtype=bool)
    start = np.broadcast_to(records.row[0], records.row.shape)[records.present]
    return np.array([np.array_equal(line[start], line) for line in lines])


def _blocks(
    records: Records, studies: Sequence[EncodedData], arm: Ints, fixed: Flags
) -> Iterator[PeriodColumns]:
    def covariates(period: int, columns: Ints) -> PeriodColumns:
        features, rows = studies[max(period, 0)].features, records.row[max(period, 0)]
        names = [features.columns.names[column] for column in columns]
        lines = features.x.T.take(rows, axis=1)[columns]
        return PeriodColumns(period, False, lines, names, features.columns.origin[columns])

    yield covariates(-1, np.flatnonzero(fixed))
    for period, encoded in enumerate(studies):
        if records.time is not None:
            yield covariates(period, np.flatnonzero(~fixed))
        elif period:
            yield covariates(period, np.arange(1, len(encoded.baseline.columns.names)))
        if encoded.treatment is not None:
            arms = encoded.treatment.arms
            names = [f"{arms.name}[T.{level}]" for level in arms.labels[1:]]
            lines = dummies(arm[[period]], [len(arms.labels)])
            yield PeriodColumns(period, True, lines, names, np.zeros(len(names)))
        elif encoded.variables.doses:
            yield covariates(period, encoded.features.columns.varying)._replace(is_arm=True)


def read_steps(records: Records, y: Floats) -> Iterator[Step]:
    """Each step holds those who have not ended before it. `y` is the dead's wherever they died."""
    before, after = records.died & records.unmeasured, records.exits
    for period, size in enumerate(records.present.sum(axis=1)):
        lost, died = records.lost[period, :size], before[period, :size]
        yield Step(period, True, lost, y[period, :size], died)
        staying = records.present[period + 1 : period + 2].sum()
        exits = [(lost[period], died[period]) for lost, died in after]
        for number, (lost, died) in enumerate(exits):
            if (lost | died).any():
                size = staying + np.any(exits[number:], axis=(0, 1)).sum()
                # Those who died after this outcome have the value of the dead in the next.
                dead = died[:size]
                yield Step(period, False, lost[:size], y[period + 1, :size] * dead, dead)


def _settled(arm: Ints, seen: Flags, studies: Sequence[EncodedData]) -> Flags:
    """Those whose last arm is one that nobody ever leaves."""
    levels = [encoded.treatment and encoded.treatment.arms.labels for encoded in studies]
    same_levels = np.array([bool(a) and a == b for a, b in pairwise(levels)], dtype=bool)
    comparable = seen[1:] & same_levels[:, None]
    left = np.bincount(arm[:-1][comparable & (arm[1:] != arm[:-1])], minlength=arm.max() + 1) > 0
    return np.vstack([np.zeros_like(seen[0]), comparable & ~left[arm[:-1]]])
