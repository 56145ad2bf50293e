"""A rule for one treatment, cut into parts that each give one arm."""

from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.data import Data
from tmlepy.core.intervention import Intervention


class Piece(NamedTuple):
    """The part of a rule that gives one `arm`: to people with these `weights` and, with `among`,
    only to those who received that arm. A change to a dose has a `setting` of its own."""

    arm: int
    among: int | None
    weights: Floats
    needs_overlap: bool = True
    setting: int | None = None

    @property
    def lines(self) -> list[int]:
        """Of the hazards: the one that its people were observed on, and then any other."""
        return [self.arm] if self.setting is None else [self.arm, self.setting]

    def followers(self, data: Data) -> Floats:
        """The weights of those who received its arm."""
        return data.assigned[self.arm] * abs(self.weights) * data.sampling.weights

    def members(self, data: Data) -> Floats:
        return self.weights if self.among is None else self.weights * data.assigned[self.among]


def pieces(rule: Intervention, data: Data) -> list[Piece]:
    inside, found = np.ones(len(data.y)) if rule.population is None else rule.population, []
    for arm, chances in zip(range(data.n_arms)[rule.arms], rule.rule, strict=True):
        found.append(Piece(arm, rule.among, inside * chances, rule.needs_overlap))
        if rule.stay_as_observed is not None and rule.among in (None, arm):
            found.append(Piece(arm, arm, inside * rule.stay_as_observed))
    return [piece for piece in found if piece.members(data).any()]
