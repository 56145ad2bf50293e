"""Chapter 16: losses for censored data, as regressions whose rows belong to people."""

from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats, Ints, running, take_rows
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError
from tmlepy.estimators.survival.follow_up import CENSORED, EVENT, FollowUp, Node
from tmlepy.learners.base import Task
from tmlepy.learners.ensemble import Risk, measure_risk
from tmlepy.learners.features import Features
from tmlepy.learners.losses import Loss
from tmlepy.record import record


@record
class Observed:
    """A response `y` on some `rows` of a design that repeats the people, with each row's weight."""

    rows: Ints
    y: Floats
    weights: Floats
    binary: bool

    @classmethod
    def hazard(cls, node: Node) -> Observed:
        rows = np.flatnonzero(node.at_risk)
        return cls(rows, node.happened.ravel()[rows] * 1.0, np.ones(len(rows)), True)

    @classmethod
    def ipcw(cls, follow_up: FollowUp, period: int, dropout: Floats, restricted: bool) -> Observed:
        """Those whose fate by a period's end is known stand in for those lost before it."""
        rows = np.flatnonzero((follow_up.status != CENSORED) | (follow_up.exit > period))
        known = follow_up.take(rows)
        staying = running(1 - dropout, np.multiply)[np.minimum(known.exit, period), rows]
        event = (known.status == EVENT) & (known.exit <= period)
        y = np.where(event, known.time, known.ends[period]) if restricted else event * 1.0
        return cls(rows, y, 1 / staying, not restricted)

    def task(self, people: Task, features: Features) -> Task:
        """The regression, on the folds of the `people`."""
        person, sampling = self.rows % len(people.y), people.sampling
        if np.ptp(people.fold[person]) == 0:
            raise TmlepyError("Too few people have a known outcome. Ask about an earlier time.")
        units = sampling.by_row(np.arange(sampling.n_units))
        return replace(
            people,
            x=take_rows(features.x, self.rows),
            y=self.y,
            columns=features.columns,
            sampling=Sampling.of(people.weights[person] * self.weights, units[person]),
            binary=self.binary,
            fold=people.fold[person],
        )

    def risk(self, name: str, held_out: Floats, people: Task, loss: Loss, weight: float) -> Risk:
        """The mean over people of each one's summed loss."""
        size = len(people.y)
        totals = np.bincount(self.rows % size, self.weights * loss(self.y, held_out), size)
        return measure_risk(name, totals.astype(float), people, lambda _, summed: summed, weight)
