"""The results of `tp.cate`: each person's effect, and what a ranking by it is worth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats, Ints, take_rows
from tmlepy.core.nuisance import NuisanceFit
from tmlepy.core.scores import EffectModel, Effects, splits
from tmlepy.errors import TmlepyError, check_choice, check_count, checks_keywords
from tmlepy.inference import ranking
from tmlepy.inference.calibration import DegreesOfFreedom
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inference.ranking import Ranked
from tmlepy.inference.reported import Reported
from tmlepy.inputs.codes import check_codes
from tmlepy.inputs.columns import Levels, as_levels, not_dates
from tmlepy.inputs.evaluation import evaluate
from tmlepy.inputs.expressions import capture, expression
from tmlepy.inputs.frame import Frame, normalized
from tmlepy.inputs.new_data import NewData
from tmlepy.lazy import special
from tmlepy.learners.library import SuperLearner
from tmlepy.questions.cate import plots
from tmlepy.questions.cate.estimand import Projected
from tmlepy.questions.cate.retelling import OfScores
from tmlepy.results import footnotes, numbers
from tmlepy.results.arms import ArmResults
from tmlepy.results.estimates import Estimates
from tmlepy.results.page import Block
from tmlepy.results.prose import library_words
from tmlepy.results.risks import risk_frame

FOLDS, BINS = 10, 6
SIGNS = {"higher": 1, "lower": -1}
TOPS = np.arange(2, 21) / 20
LINEAR = SuperLearner(["glm"])
SEQUENTIAL = "Each fold is ranked by a model of the folds before it, so the first is left out."


class Learning(NamedTuple):
    """The effect's `model`, how it reads `new_data`, and the `table` that it learns from."""

    model: EffectModel
    new_data: NewData
    table: Frame


class HeterogeneityTest(NamedTuple):
    """Its statistic is positive if those ranked higher have larger effects."""

    statistic: float
    pvalue: float

    def __repr__(self) -> str:
        return f"Test of heterogeneity: z = {self.statistic:.2f}, p {numbers.p_value(self.pvalue)}"


class CateResults(ArmResults):
    """A conditional effect. The parameters are those of its best linear projection."""

    _retelling = OfScores

    _default_plot = "groups"

    @property
    def _learning(self) -> Learning:
        return self._labels.predictor

    @property
    def _projected(self) -> Projected:
        assert isinstance(self._analysis.estimand, Projected)
        return self._analysis.estimand

    def _own_methods(self) -> Iterator[str]:
        how = library_words(
            self._learning.model.learner, self._effects.fit.risks, self._labels.words.english
        )
        folds = self._effects.fold.max() + 1
        yield "The projection was a least-squares regression of each person's doubly robust score"
        yield f"The effect itself was learned from the same scores, in {folds} folds, by {how}"

    @cached_property
    def _scores(self) -> Floats:
        return self._projected.scores(self._answer.nuisances, self._analysis)

    def _trained(self, model: EffectModel, rows: Ints, *folds: int | Ints) -> Effects:
        weights = model.precision(self._answer.nuisances.g)
        return model.train(self._scores, weights, rows, self._analysis, *folds)

    @cached_property
    def _effects(self) -> Effects:
        plan = self._analysis.plan
        number = plan.folds if plan.folds and plan.folds > 1 else FOLDS
        folds = number if plan.given is None else plan.given
        return self._trained(self._learning.model, np.arange(self.nobs), folds)

    @cached_property
    def _held_out(self) -> Floats:
        return self._effects.held_out(self._learning.model.features.x)

    @cached_property
    def _sequence(self) -> list[tuple[Ranked, Effects]]:
        """Each fold's rows, ranked by the effect learned before them. If that is the same for all,
        a linear one ranks them, or the test would be too slow to reject."""
        model, found = self._learning.model, []
        for before, own in (map(np.flatnonzero, pair) for pair in splits(self._analysis)):
            for one in (model, replace(model, learner=LINEAR)):
                effects = self._trained(one, before)
                priority = effects(take_rows(model.features.x, own))
                if np.ptp(priority) >= 1e-6 * self._scores.std():
                    break
            found.append((Ranked(own, priority), effects))
        return found

    def _ranked(self, priority: Any) -> list[Ranked]:
        if priority is None:
            return [part for part, _ in self._sequence]
        if not isinstance(priority, str):
            raise TmlepyError("priority must be the name of a column, or an expression.")
        table = self._learning.table
        factor = expression(normalized(priority), table.names)
        check_codes([factor], table)
        column = evaluate(factor, table, capture([factor], table.names))
        if isinstance(column, Levels):
            raise TmlepyError(f"The priority {priority!r} must be numbers.")
        return [Ranked(np.arange(self.nobs), column)]

    def _estimates(
        self, title: str, names: Sequence[str], sums: ranking.Sums, notes: Sequence[str] = ()
    ) -> Estimates:
        analysis = replace(self._analysis, estimand=replace(self._projected, loads=sums.loads))
        rule = DegreesOfFreedom(kurtosis=True) if analysis.variance == "calibrated" else None
        sampling, parameters = analysis.data.sampling, Parameters([Parameter(k, {}) for k in names])
        working = Estimate.of(sums.values, sampling.weighted(sums.curves), sampling, rule)
        if analysis.widened:
            extra = analysis.allowance(self._estimator, sums.values, self._answer.nuisances)
            working = working.allowing(extra)
            notes = [*notes, "Intervals are widened for people without support."]
        columns = {self._main: Reported(parameters, working, parameters.contrasts)}
        title = f"{title}: {self._title.removeprefix('Best linear projection of ')}"
        return Estimates(columns, self._main, self._alignment, title, self._headings, notes)

    @property
    def predictions(self) -> pd.DataFrame:
        """Each row's `effect`, from a model that never saw it, and its doubly robust `score`."""
        return self._alignment.frame({"effect": self._held_out, "score": self._scores})

    def predict(self, new_data: Any) -> pd.Series:
        """The effect in new people. A single person's has no valid interval."""
        x, alignment = self._learning.new_data.encode(new_data)
        return alignment.frame({"effect": self._effects(x)})["effect"]

    @property
    def learners(self) -> pd.DataFrame:
        """Each super learner's candidates, with their cross-validated risks and weights."""
        others, own = super().learners, risk_frame({"effect": self._effects.fit.risks})
        return pd.concat([others, own]) if len(others) else own

    @checks_keywords
    def groups(self, n: int = 5, *, priority: str | None = None) -> Estimates:
        """The mean effect in each of `n` groups, from the lowest predicted effect to the highest.

        `priority` is a column or an expression to sort by, in place of the learned effect. It must
        not have been fitted to these outcomes.
        """
        check_count("The number of groups", n, 2)
        sampling = self._analysis.data.sampling
        rng = np.random.default_rng(self._analysis.plan.seed) if priority is None else None
        group = np.ceil(n * ranking.positions(self._ranked(priority), sampling.weights, rng) - 1e-9)
        found = np.unique(group[group > 0])
        members = (group == found[:, None]) * 1.0
        if len(found) < 2 or members.sum(axis=1).min() < 2:
            raise TmlepyError(f"There are too few rows, or priorities, for {n} groups.")
        names = [f"group {number + 1}" for number in range(len(found))]
        each = np.eye(len(found))
        sums = ranking.group_effects(self._scores, members, sampling)
        return self._estimates(
            "Sorted groups",
            [*names, f"{names[-1]} vs {names[0]}"],
            sums.linear(np.vstack([each, each[-1] - each[0]])),
            [SEQUENTIAL] * (priority is None),
        )

    @checks_keywords
    def rate(self, *, priority: str | None = None, better: str = "higher") -> Estimates:
        """What is gained by treating in order of benefit, over treating as many at random.

        ``autoc`` averages that gain over every share treated, and so is most sensitive to a few
        who benefit much. ``qini`` weighs each share by its size. If lower outcomes are `better`,
        the learned order is reversed. A given `priority` is always taken from the highest down.
        """
        sampling = self._analysis.data.sampling
        scores, parts = self._benefits(priority, better)
        notes = [SEQUENTIAL] * (priority is None)
        notes.append(f"{better.capitalize()} outcomes count as better.")
        rates = ranking.rates(scores, parts, sampling)
        return self._estimates("Rank-weighted average effect", ["autoc", "qini"], rates, notes)

    def _benefits(self, priority: str | None, better: str) -> tuple[Floats, list[Ranked]]:
        check_choice("better", better, SIGNS)
        sign, parts = SIGNS[better], self._ranked(priority)
        if priority is None:
            parts = [one._replace(priority=sign * one.priority) for one in parts]
        return sign * self._scores, parts

    def heterogeneity_test(self, priority: str | None = None) -> HeterogeneityTest:
        """Test that the effect is the same for everyone.

        The alternative is that it rises with the learned effect, or that it either rises or falls
        with a given `priority`.
        """
        z, p_value = self._agreement(self._ranked(priority))
        return HeterogeneityTest(
            z, p_value if priority is None else float(2 * special().ndtr(-abs(z)))
        )

    def _agreement(self, parts: Sequence[Ranked]) -> HeterogeneityTest:
        sampling, lines = self._analysis.data.sampling, np.zeros(self.nobs)
        for part in parts:
            both = (
                ranking.centred(one, part, sampling)
                for one in (part.priority, self._scores[part.rows])
            )
            lines[part.rows] = np.multiply(*both)
        z = ranking.pooled_z(lines, parts, sampling)
        return HeterogeneityTest(z, float(special().ndtr(-z)))

    def importance(self) -> pd.DataFrame:
        """Which modifiers matter, by shuffling each in turn.

        `change` is the typical shift in a person's effect, and `share` its part in the total of
        their squares. `p_value` is for the modifier's adding to the ranking.
        """
        return self._importance.copy()

    @cached_property
    def _importance(self) -> pd.DataFrame:
        (_, new_data, table), sampling = self._learning, self._analysis.data.sampling
        names = [*dict.fromkeys(name for one in new_data.encoders for name in one.sources)]
        order = np.random.default_rng(self._analysis.plan.seed).permutation(self.nobs)
        rows = {}
        for name in names:
            shuffled = table.with_columns({name: table[name][order]})
            x = np.hstack([one.encode(shuffled) for one in new_data.encoders])
            lost = [
                Ranked(part.rows, part.priority - effects(take_rows(x, part.rows)))
                for part, effects in self._sequence
            ]
            squares = sampling.mean((self._held_out - self._effects.held_out(x)) ** 2) / 2
            rows[name] = squares**0.5, squares, self._agreement(lost).pvalue
        frame = pd.DataFrame(
            rows.values(), pd.Index(rows, name="modifier"), ["change", "share", "p_value"]
        )
        frame["share"] /= frame["share"].sum() or 1
        return frame.sort_values("change", ascending=False, kind="stable")

    def _first_notes(self) -> Iterator[str]:
        sampling, test = self._analysis.data.sampling, self.heterogeneity_test()
        low, high = np.quantile(self._held_out, [0.05, 0.95])
        mean = float(sampling.mean(self._scores))
        write = numbers.formatter([mean], [self._scores.std() / self.nobs**0.5])
        yield (
            f"The average effect is {write(mean)}, and 90% of the learned effects lie between "
            f"{write(low)} and {write(high)}. {test}. See groups(), rate() and importance()."
        )
        fit = NuisanceFit(self._held_out, risks=[self._effects.fit.risks])
        yield footnotes.models({"effect": fit})

    def _estimate_blocks(self) -> Iterator[Block]:
        yield self.groups().summary()
        yield from super()._estimate_blocks()

    def plot(
        self,
        kind: str | None = None,
        *,
        ax: Any = None,
        parameter: str | None = None,
        alpha: float = 0.05,
        modifier: str | None = None,
        better: str | None = None,
    ) -> Any:
        """Draw the ``"groups"``, the ``"effect"`` along a `modifier`, or the ``"gain"`` from
        treating by priority, for which lower outcomes may be `better`. Other kinds are as usual."""
        if modifier is not None and kind in (None, "effect"):
            return self._plot_effect(ax, alpha, modifier)
        if better is not None and kind == "gain":
            return self._plot_gain(ax, alpha, better)
        if modifier is not None or better is not None:
            raise TmlepyError("modifier is for plot('effect'), and better for plot('gain').")
        return super().plot(kind, ax=ax, parameter=parameter, alpha=alpha)

    def _plot_groups(self, ax: Any, alpha: float) -> Any:
        groups, mean = self.groups(), float(self._analysis.data.sampling.mean(self._scores))
        return plots.groups(ax, groups.summary_frame(alpha)[:-1], mean, groups._title, alpha)

    def _plot_effect(self, ax: Any, alpha: float, modifier: str | None = None) -> Any:
        table, sampling = self._learning.table, self._analysis.data.sampling
        names = self._learning.new_data.encoders[0].sources
        modifier = self._importance.index[0] if modifier is None else normalized(modifier)
        check_choice("modifier", modifier, names)
        column = not_dates(table[modifier], modifier)
        labels: Sequence[str] = ()
        if isinstance(column, Levels) or len(np.unique(column)) <= BINS:
            levels = as_levels(column)
            labels, group, along = levels.labels, levels.codes, levels.codes * 1.0
        else:
            edges = np.unique(np.quantile(column, np.arange(1, BINS) / BINS))
            group, along = edges.searchsorted(column), column
        members = (group == np.unique(group)[:, None]) * 1.0
        sums = ranking.group_effects(self._scores, members, sampling)
        found = self._estimates("Effect", [*map(str, range(len(members)))], sums)
        frame = found.summary_frame(alpha).assign(
            at=sampling.mean(members * along) / sampling.mean(members)
        )
        people = np.array([along, self._held_out])
        title = f"Along {modifier}{found._title.removeprefix('Effect')}"
        return plots.along(ax, frame, people, labels, title, modifier, alpha)

    def _plot_gain(self, ax: Any, alpha: float, better: str = "higher") -> Any:
        sampling, (scores, parts) = self._analysis.data.sampling, self._benefits(None, better)
        place = ranking.positions(parts, sampling.weights, np.random.default_rng(0))
        sums = ranking.group_effects(scores, (place > 1 - TOPS[:, None]) * 1.0, sampling)
        each = np.eye(len(TOPS))
        gains = self._estimates("Gain", [*map(str, TOPS)], sums.linear(each - each[-1]))
        return plots.gain(ax, 100 * TOPS, gains.summary_frame(alpha), gains._title, better, alpha)
