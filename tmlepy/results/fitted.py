"""Estimates that keep their fitted models, and so can be estimated again in other ways."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags
from tmlepy.core.analysis import Analysis, Answer
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.estimand import Estimand
from tmlepy.core.nuisance import Fits
from tmlepy.errors import TmlepyError, Unavailable, check_choice, checks_keywords
from tmlepy.inference.estimate import Estimate
from tmlepy.inputs.options import read_options
from tmlepy.parallel import Resources
from tmlepy.results import (
    bands,
    imputation,
    resampling,
)
from tmlepy.results.estimates import Estimates, Figures
from tmlepy.results.imputation import Imputation, averaged, over_sets, pooled, stacked
from tmlepy.results.labels import Labels
from tmlepy.results.risks import risk_frame

TRUNCATION_LEVELS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1)


class Resampled(NamedTuple):
    """How a bootstrap was made: with BCa intervals, and with Q and g `held` fixed."""

    bca: bool
    held: bool


class Fitted(Estimates):
    """The figures of `Results`."""

    def __init__(
        self,
        question: Labels,
        analysis: Analysis,
        splits: Sequence[Fits],
        answers: Mapping[str, Answer] | None = None,
        resampled: Resampled | None = None,
    ) -> None:
        self._labels, self._analysis, self._splits = question, analysis, splits
        self._resampled, bca = resampled, bool(resampled and resampled.bca)
        self._answers = answers or analysis.estimate(splits)
        chosen = analysis.estimators
        tmles = [
            label for label, one in chosen.items() if one.kind.targets and not one.kind.searches
        ]
        super().__init__(
            {k: question.report(one.means, analysis, bca) for k, one in self._answers.items()},
            "tmle" if "tmle" in tmles else (tmles or [*chosen])[-1],
            question.alignment,
            question.title,
            {
                label: question.headings.get(label, one.kind.title) if label == one.name else label
                for label, one in chosen.items()
            },
        )

    def _pooled(self, sets: Sequence[Self], imputation: Imputation) -> Self:
        whole, labels = super()._pooled(sets, imputation), self._labels
        whole._labels = replace(labels, notes=[imputation.note, *labels.notes], complete=False)
        return whole

    @over_sets(pooled)
    def __getitem__(self, label: str) -> Self:
        only = {label: self._analysis.estimators[self._checked(label)]}
        analysis, answers = replace(self._analysis, estimators=only), {label: self._answers[label]}
        return type(self)(self._labels, analysis, self._splits, answers, self._resampled)

    @property
    def _answer(self) -> Answer:
        return self._answers[self._main]

    @property
    def _estimator(self) -> Estimator:
        return self._analysis.estimators[self._main]

    @property
    def _has_intervals(self) -> bool:
        return any(np.isfinite(one.working.std_err).any() for one in self._columns.values())

    @cached_property
    def _nuisances(self) -> BoundedFits:
        """Q and g under the main estimator's options, also any that no estimator needed."""
        return self._analysis.completed(self._answer.nuisances)

    def _estimated(self, estimand: Estimand) -> Estimate:
        """Another estimand, by the main estimator and from the same fits."""
        only = {self._main: self._estimator}
        analysis = replace(self._analysis, estimand=estimand, estimators=only)
        return analysis.estimate(self._splits)[self._main].means

    def _printed(self, name: str) -> tuple[str, str]:
        return self._labels.printed(name, self._analysis.data.binary or self._reported.binary)

    def effect_modification(self, by: str | None = None) -> Any:
        """Test that the difference of means is the same in every subgroup of a variable.

        With several variables in `by=`, name one, or get a frame with a row for each.
        """
        names, gaps = [*self._labels.subgroups], self._labels.modification
        if not gaps:
            raise TmlepyError("There are no subgroups to compare. Ask with by=.")
        if by is None and len(names) > 1:
            return pd.DataFrame(map(self.effect_modification, names), pd.Index(names, name="by"))
        by = names[0] if by is None else f"({by})" if f"({by})" in names else by
        check_choice("variable in by", by, names)
        return self.wald_test([f"{gap} = 0" for gap, name in gaps.items() if name == by])

    def _frame_of(self, figures: Figures) -> pd.DataFrame:
        frame = super()._frame_of(figures)
        for name, levels in self._labels.subgroups.items():
            frame[name] = frame.index.get_level_values("parameter").map(levels.get)
        return frame

    @property
    @over_sets(averaged)
    def learners(self) -> pd.DataFrame:
        """Each super learner's candidates, with their cross-validated risks and weights."""
        question = self._labels
        tables = {
            question.role(role) + (question.suffix(arm) if len(fit.risks) > 1 else ""): table
            for role, fit in self._splits[0].items()
            if role in self._analysis.models
            for arm, table in enumerate(fit.risks)
        }
        return risk_frame(tables)

    @property
    @over_sets(stacked)
    def repeats(self) -> pd.DataFrame:
        """The estimates from each repeat of the cross-fitting."""
        natural = self._reported.natural
        splits = natural.values[None] if natural.splits is None else natural.splits
        return pd.DataFrame(splits, columns=self.params.index).rename_axis("repeat")

    @checks_keywords
    def bootstrap(
        self,
        n: int = 1000,
        *,
        method: str = "percentile",
        refit: str = "all",
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> Self:
        """The same estimates, with intervals from `n` resamples of the independent units.

        Parameters
        ----------
        method
            ``"percentile"`` or ``"bca"``.
        refit
            ``"all"`` fits every model again. ``"targeting"`` keeps each row's Q and g and
            repeats only the last step, which is cheap; g-computation then gets no interval.
        """
        check_choice("method", method, ("percentile", "bca"))
        check_choice("refit", refit, ("all", "targeting"))
        if self.sets and method == "bca":
            raise TmlepyError("Rubin's rules pool each set's variance, so there is no 'bca'.")
        return self._bootstrapped(n, method == "bca", refit, seed, Resources(n_jobs, progress))

    @over_sets(pooled)
    def _bootstrapped(self, n: int, bca: bool, refit: str, seed: int, resources: Resources) -> Self:
        question, analysis = self._labels, self._analysis
        kept = self._splits if refit == "targeting" else None
        draws = resampling.bootstrap(analysis, kept, n, seed, resources)
        risks = analysis.event_counts.binary
        answers = {
            label: replace(answer, means=answer.means.with_draws(draws[label], risks))
            for label, answer in self._answers.items()
        }
        resampled = Resampled(bca, held=kept is not None)
        return type(self)(question, analysis, self._splits, answers, resampled)

    def _own_methods(self) -> Iterable[str]:
        """What a question adds to the methods section's account of its estimator."""
        return ()

    def truncation_path(
        self, levels: Sequence[float] = TRUNCATION_LEVELS, alpha: float = 0.05
    ) -> pd.DataFrame:
        """`summary_frame` at each level of truncation, without refitting or resampling."""
        self._require("truncation_path")
        frames = {}
        for level in np.atleast_1d(levels).tolist():
            results = self._truncated_at(level)
            share = np.mean([one._truncated.mean() for one in results.sets or [results]])
            frames[level] = results.summary_frame(alpha).assign(truncated=share)
        if not frames:
            raise TmlepyError("levels is empty. Give at least one truncation level.")
        return pd.concat(frames, names=["truncation"])

    @over_sets(pooled)
    def _truncated_at(self, level: float) -> Self:
        bound, analysis = read_options(truncation=level).truncation, self._analysis
        estimators = {k: one.given(truncation=bound) for k, one in analysis.estimators.items()}
        return type(self)(self._labels, replace(analysis, estimators=estimators), self._splits)

    def __getattr__(self, name: str) -> Any:
        if "_labels" in vars(self):
            self._require(name)
        return object.__getattribute__(self, name)

    def _require(self, name: str) -> None:
        if name in self._labels.absent:
            raise Unavailable(self._labels.absent[name])

    @cached_property
    def _truncated(self) -> Flags:
        return self._analysis.estimand.truncated(self._nuisances)

    @property
    def imputed(self) -> dict[str, pd.DataFrame]:
        """For each imputed column, the values put in its gaps, by row and set."""
        return {name: one.imputed for name, one in self._filled().items()}

    def _filled(self) -> Mapping[str, imputation.Filled]:
        if self._imputation is None:
            raise Unavailable("Nothing was imputed. See missing='impute' and tp.Imputed.")
        return self._imputation.filled()

    @property
    @over_sets(stacked)
    def path(self) -> pd.DataFrame:
        """The C-TMLE's search: the term that entered g at each step, its loss and its estimate."""
        for label in (self._main, *self._answers):
            if (path := self._answers[label].path) is not None:
                steps = pd.DataFrame(path._asdict()).rename_axis("step")
                return steps.assign(chosen=steps.index == path.chosen)
        raise TmlepyError("Only the collaborative TMLE has a path. Add 'ctmle' to estimators.")

    def odds_curve(self, alpha: float = 0.05) -> pd.DataFrame:
        """The mean under each `tp.odds_times`, with pointwise intervals and a simultaneous band.

        Over time, it is that of the last time asked for.
        """
        return bands.over_odds(self._labels, self._reported, alpha)
