"""Lay each period's encoded covariates and arms side by side, with a row for each person."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.estimators.longitudinal.panel import Panel, Step, dummies
from tmlepy.inputs.longitudinal.records import Records
from tmlepy.inputs.study import Study


class Block(NamedTuple):
    """(columns, people) `lines` of one period, or of the baseline (-1)."""

    period: int
    is_arm: bool
    lines: Floats
    names: list[str]


def build_panel(records: Records, studies: Sequence[Study], y: Floats) -> Panel:
    arm = np.array([study.sample.arm[row] for study, row in zip(studies, records.row, strict=True)])
    blocks, lost_first = list(_blocks(records, studies, arm)), records.lost_first
    widths = [len(block.names) for block in blocks]
    return Panel(
        x=np.concatenate([block.lines for block in blocks]).T,
        names=tuple(name for block in blocks for name in block.names),
        measured=np.repeat([block.period for block in blocks], widths),
        is_arm=np.repeat([block.is_arm for block in blocks], widths),
        arm=arm,
        n_arms=[study.sample.n_arms for study in studies],
        settled=_settled(arm, records.present & ~(records.lost & lost_first), studies),
        steps=list(_steps(records, y)),
        lost_first=lost_first,
    )


def _blocks(records: Records, studies: Sequence[Study], arm: Ints) -> Iterator[Block]:
    # A long frame's baseline is what never changes, and a wide one's its first part.
    first = studies[0].baseline.x.T
    fixed = np.ones(len(first), dtype=bool)
    if records.time is not None:
        start = np.broadcast_to(records.row[0], records.row.shape)[records.present]
        fixed = np.array([np.array_equal(line[start], line) for line in first])

    def covariates(period: int, columns: Ints) -> Block:
        features, rows = studies[max(period, 0)].features, records.row[max(period, 0)]
        names = [features.columns.names[column] for column in columns]
        return Block(period, False, features.x.T[np.ix_(columns, rows)], names)

    yield covariates(-1, np.flatnonzero(fixed))
    for period, study in enumerate(studies):
        if records.time is not None:
            yield covariates(period, np.flatnonzero(~fixed))
        elif period:
            yield covariates(period, np.arange(1, study.baseline.x.shape[1]))
        if study.treatment is not None:
            arms = study.treatment.arms
            names = [f"{arms.name}[T.{level}]" for level in arms.labels[1:]]
            yield Block(period, True, dummies(arm[[period]], [len(arms.labels)]), names)


def _steps(records: Records, y: Floats) -> Iterator[Step]:
    sizes = records.present.sum(axis=1)
    for period, size in enumerate(sizes):
        last = records.roles.final is not None and period == len(sizes) - 1
        outcome = y if last else records.event[period] * 1.0
        yield Step(period, True, records.lost[period, :size], outcome[:size])
        if leaving := records.left[period].sum():
            size = leaving + sizes[period + 1]
            yield Step(period, False, records.left[period, :size], np.zeros(size))


def _settled(arm: Ints, seen: Flags, studies: Sequence[Study]) -> Flags:
    """Those whose last arm is one that nobody ever leaves."""
    levels = [study.treatment and study.treatment.arms.labels for study in studies]
    same_levels = np.array([bool(a) and a == b for a, b in pairwise(levels)], dtype=bool)
    comparable = seen[1:] & same_levels[:, None]
    left = np.bincount(arm[:-1][comparable & (arm[1:] != arm[:-1])], minlength=arm.max() + 1) > 0
    return np.vstack([np.zeros_like(seen[0]), comparable & ~left[arm[:-1]]])
