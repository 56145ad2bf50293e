"""A rule for one decision: each arm's learned benefit, and who is treated within a budget."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints, take_rows
from tmlepy.core.analysis import Analysis
from tmlepy.core.scores import EffectModel, Effects
from tmlepy.errors import warn
from tmlepy.inputs.columns import Column, Levels
from tmlepy.inputs.new_data import NewData
from tmlepy.inputs.rows import Alignment, marker
from tmlepy.inputs.treatment import Arms
from tmlepy.questions.optimal_rule import tree
from tmlepy.record import record


class Goal(NamedTuple):
    """Raise the outcome times `sign`, treating at most a `budget`, by a tree of some `depth`."""

    sign: int
    budget: float | None
    depth: int | None


class Cut(NamedTuple):
    """Treat those whose benefit is above the `threshold`, and a share of those `tied` with it."""

    threshold: float = 0.0
    tied: float = 0.0

    @classmethod
    def within(cls, budget: float | None, gains: Floats, weights: Floats) -> Cut:
        if budget is None:
            return cls()
        threshold = float(np.quantile(gains, 1 - budget, weights=weights, method="inverted_cdf"))
        if threshold <= 0:
            return cls()
        above, tied = (
            weights @ rows / weights.sum() for rows in (gains > threshold, gains == threshold)
        )
        return cls(threshold, float(np.clip((budget - above) / tied, 0, 1)))


@record
class Decision:
    """A choice among `arms`, which have these `values`."""

    arms: Arms
    values: Floats | Levels
    model: EffectModel
    new_data: NewData
    # A value of each of the modifiers' columns.
    examples: Mapping[str, Column]

    @property
    def base(self) -> int:
        """The arm without cost."""
        return self.arms.control

    @property
    def others(self) -> list[int]:
        return [arm for arm in range(len(self.arms.labels)) if arm != self.base]

    def learn(self, scores: Floats, g: Floats, rows: Ints, analysis: Analysis, goal: Goal) -> Rule:
        """From some rows' (arms, rows) scores. The rule is not yet kept to any budget."""
        model, base, effects = self.model, self.base, []
        for arm in self.others:
            benefit = goal.sign * (scores[arm] - scores[base])
            effects.append(model.train(benefit, model.precision(g[[arm, base]]), rows, analysis))
        rule = Rule(self, effects)
        if goal.depth is None:
            return rule
        x, weights = take_rows(model.features.x, rows), analysis.data.sampling.weights[rows]
        benefits = rule.benefits(x)
        cut = Cut.within(goal.budget, benefits.max(axis=0), weights)
        worth = np.vstack([benefits, np.full(len(x), cut.threshold)])
        stakes = np.diff(np.sort(worth, axis=0)[-2:], axis=0)[0]
        stakes += stakes.mean() / 20  # Those tied with a budget's threshold count too.
        choice = worth.argmax(axis=0)
        shape = tree.grow(self.written(x), choice, stakes, benefits, weights, goal.depth)
        return Rule(self, shape=shape)

    def written(self, x: Floats) -> Floats:
        return x + self.model.features.columns.origin


@record
class Rule:
    """A learned rule. Print it to read it, or give it as a regime to a fit on other data.

    It follows the `effects` of each arm but the base, or else the `shape` of a tree.
    """

    decision: Decision
    effects: Sequence[Effects] = ()
    shape: tree.Tree | None = None
    cut: Cut = Cut()
    # The sampling weights of the rows that it was learned from, once it is final.
    weights: Floats | None = None

    def benefits(self, x: Floats) -> Floats:
        """A line for each arm but the base."""
        if self.shape is None:
            return np.array([one(x) for one in self.effects])
        return tree.predict(self.shape, self.decision.written(x))

    def within(self, budget: float | None, x: Floats, weights: Floats) -> Rule:
        """With the threshold that keeps these rows to the budget."""
        if budget is None:
            return self
        return replace(self, cut=Cut.within(budget, self.benefits(x).max(axis=0), weights))

    def chances(self, x: Floats) -> Floats:
        """Each row's chance of each arm."""
        benefits, decision, (threshold, tied) = self.benefits(x), self.decision, self.cut
        gains, chances = benefits.max(axis=0), np.zeros((len(benefits) + 1, len(x)))
        treated = (gains > threshold) + tied * (gains == threshold)
        chances[np.array(decision.others)[benefits.argmax(axis=0)], np.arange(len(x))] = treated
        chances[decision.base] = 1 - treated
        return chances

    @cached_property
    def columns(self) -> list[str]:
        """Those that it reads. A tree reads only what it asks about."""
        encoders = self.decision.new_data.encoders
        terms = [
            term for one in encoders for term in [(), *(t for b in one.blocks for t in b.terms)]
        ]
        used = terms if self.shape is None else [terms[k] for k in tree.columns(self.shape)]
        names = (name for term in used for factor in term for name in factor.columns)
        return [*dict.fromkeys(name.removesuffix(marker("")) for name in names)]

    def _encode(self, data: Any) -> tuple[Floats, Alignment]:
        examples = self.decision.examples.items()
        given = {k: one for k, one in examples if k.removesuffix(marker("")) not in self.columns}
        return replace(self.decision.new_data, given=given).encode(data)

    def predict(self, new_data: Any, seed: int | None = None) -> pd.Series:
        """Each row's treatment. Those tied at a budget's threshold are chosen by a new lottery,
        which a `seed` makes repeatable."""
        x, alignment = self._encode(new_data)
        lots = np.random.default_rng(seed).random(len(x))
        arm = (lots > self.chances(x).cumsum(axis=0)[:-1]).sum(axis=0)
        values = self.decision.values
        levels = pd.Series(values.levels if isinstance(values, Levels) else values).convert_dtypes()
        arms = alignment.frame({"": arm * 1.0})[""].rename(self.decision.arms.name)
        return arms.map(dict(enumerate(levels.tolist())))

    def __call__(self, frame: Any) -> pd.Series:
        x = self._encode(frame)[0]
        read = np.ptp(x, axis=0) > 0
        own, new = (np.sort(one[:, read], axis=0) for one in (self._x, x))
        if own.shape == new.shape and read.any() and np.allclose(own, new):
            warn(
                "This rule was learned from these very rows, so it will look better than it is. "
                "Its honest value is in the results of tp.optimal_rule."
            )
        return self.predict(frame, seed=0)

    @cached_property
    def _x(self) -> Floats:
        assert self.weights is not None
        return self.decision.model.features.x[: len(self.weights)]

    def _given(self, rows: Flags) -> str:
        """What some rows get."""
        assert self.weights is not None
        shares = np.average(self.chances(self._x[rows]), axis=1, weights=self.weights[rows])
        arms, shares = self.decision.arms, shares.round(9)
        parts = (
            f"{arms.name} = {label}" + f" for {share:.0%}" * bool(share < 1)
            for label, share in zip(arms.labels, shares, strict=True)
            if share
        )
        return ", ".join(parts)

    def lines(self) -> Iterator[str]:
        assert self.weights is not None
        if self.shape is None:
            yield f"The rule gives {self._given(self.weights > 0)}."
            return
        written, columns = self.decision.written(self._x), self.decision.model.features.columns
        found: list[tuple[list[tree.Condition], Flags, str]] = []
        for conditions, rows in tree.leaves(self.shape, written, columns):
            found.append((conditions, rows, self._given(rows)))
            # Two sides of a split that get the same are one.
            while (
                found[1:]
                and found[-2][0][:-1] == found[-1][0][:-1]
                and found[-2][2] == found[-1][2]
            ):
                (conditions, one, given), (_, other, _) = found.pop(), found.pop()
                found.append((conditions[:-1], one | other, given))
        for conditions, rows, given in found:
            share = self.weights[rows].sum() / self.weights.sum()
            who = (
                f"If {tree.joined(conditions)} ({share:.0%} of people)"
                if conditions
                else "Everyone"
            )
            yield f"{who}: {given}."

    def __repr__(self) -> str:
        return "\n".join(self.lines())


class Rules(list[Rule]):
    """A rule for each decision in turn, which together are a regime of `tp.longitudinal`."""

    def __repr__(self) -> str:
        return "\n".join(map(repr, self))
