"""What every effect's `fit` returns."""

import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats
from tmlepy.core.analysis import Analysis, Answer
from tmlepy.core.bounded import BoundedFits
from tmlepy.core.catalogue import Estimator
from tmlepy.core.estimand import Estimand
from tmlepy.core.nuisance import Fits
from tmlepy.errors import TmlepyError, Unavailable, check_choice, checks_keywords, count
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.cohort import Cohort
from tmlepy.inputs.options import read_options
from tmlepy.parallel import Resources
from tmlepy.results import (
    bands,
    diagnostics,
    dose_plots,
    footnotes,
    imputation,
    numbers,
    plots,
    resampling,
    subgroup_forest,
    support,
)
from tmlepy.results.estimates import Estimates, Figures
from tmlepy.results.explanation import Explanation
from tmlepy.results.findings import Diagnostics, Finding
from tmlepy.results.imputation import Imputation, averaged, gathered, over_sets, pooled, stacked
from tmlepy.results.labels import Labels
from tmlepy.results.page import Block
from tmlepy.results.posterior import Posterior
from tmlepy.results.report import Reportable, pictured
from tmlepy.results.retelling import Retelling, pooling
from tmlepy.results.retold_stages import Stages
from tmlepy.results.risks import risk_frame

TRUNCATION_LEVELS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1)


class Resampled(NamedTuple):
    """How a bootstrap was made: with BCa intervals, and with Q and g `held` fixed."""

    bca: bool
    held: bool


class Results(Reportable, Estimates):
    """Estimates side by side, with the fitted models and the checks that go with them.

    `summary` and `summary_frame` show every estimator. The other members describe the TMLE, or
    the last estimator where there is none; ``results["iptw"]`` gives them for another.
    """

    _retelling: type[Retelling] = Stages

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

    def _describe(self) -> tuple[str, Sequence[str]]:
        question, analysis = self._labels, self._analysis
        answer = self._answer
        nuisances, truncated = answer.nuisances, answer.truncated
        fitted = [
            footnotes.models(
                {question.role(role): nuisances.fits[role] for role in analysis.roles}
            ),
            "" if truncated is None else footnotes.overlap(nuisances, truncated, question),
        ]
        notes = [
            *self._modification_note(),
            *self._first_notes(),
            f"Assumes: {question.words.assumptions}." * question.strong_assumptions,
            *question.notes,
            *(f"First set: {note}" if self.sets else note for note in fitted if note),
            footnotes.intervals(analysis, self._reported) * self._has_intervals,
            footnotes.HELD * bool(self._resampled and self._resampled.held),
            *footnotes.repeats(self._reported, question, self._headings[self._main]),
            *footnotes.estimators(analysis, self._answers, self._columns, self._headings),
            *(f"Warning: {finding}" for finding in self._serious()),
        ]
        size = (
            f"{question.size(analysis.data.sampling)}, {count(question.n_covariates, 'covariate')}"
        )
        if analysis.adaptive():
            size += ", not cross-fitted" if analysis.plan.folds == 1 else ", cross-fitted"
        return size, [note for note in notes if note]

    def _modification_note(self) -> list[str]:
        if (groupings := self._labels.groupings) is None:
            return []
        tested = groupings.each if self._labels.modification else ()
        tests = [(one.title, self.effect_modification(one.name)) for one in tested]
        when = " at any time" * bool(self._labels.times)
        return groupings.notes + [
            f"Test that the subgroups of {name} do not differ{when} "
            f"({self._headings[self._main]}): {test.figures}."
            for name, test in tests
            if not np.isnan(test.pvalue)
        ]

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

    def methods_text(self) -> str:
        """The methods section of a paper, from the estimand to the software and references.

        Examples
        --------
        >>> import tmlepy as tp
        >>> res = tp.tmle("death ~ qsmk | age", tp.datasets.load("nhefs")).fit("glm")
        >>> res.methods_text()[:30]
        'We estimated the risk of death'
        """
        from tmlepy.results.methods_text import Methods

        return (self._labels.words.writer or Methods)(self).text()

    def _own_methods(self) -> Iterable[str]:
        """What a question adds to the methods section's account of its estimator."""
        return ()

    @checks_keywords
    def explain(self, parameter: str | None = None, *, all_rows: bool = False) -> Explanation:
        """Retell this fit step by step, with each step's formulas, its numbers and a few rows.

        Parameters
        ----------
        parameter
            By default the first effect, at the last time asked for.
        all_rows
            Put every row and period in the steps' tables, whose figures are in ``rows.frame``.

        Examples
        --------
        >>> import tmlepy as tp
        >>> res = tp.tmle("death ~ qsmk | age", tp.datasets.load("nhefs")).fit("glm")
        >>> res.explain().steps[3].title
        'Build the clever covariate'
        """
        one = self.sets[0] if self.sets else self
        fit = one._labels, one._analysis, one._splits[0], one._estimator, one._reported
        retelling = self._retelling(*fit, parameter, all_rows)
        found = retelling.explanation()
        last = [pooling(self._reported, retelling.name)] if self.sets else []
        return replace(found, steps=[*found.steps, *last])

    def _question(self) -> tuple[Cohort, Mapping[str, str]]:
        labels, cohort = self._labels, self._labels.cohort.by_exposure()
        if labels.trimmed is not None:
            cohort = cohort.without(labels.trimmed == 0, "by trimming")
        return cohort, {
            "Design": labels.trial.note if labels.trial else "",
            "Population": "Only those with enough overlap." * (labels.trimmed is not None),
        }

    def _estimate_blocks(self) -> Iterator[Block]:
        # A bootstrap covers no whole curves.
        kind = (
            "forest" if self._resampled and self._default_plot == "curves" else self._default_plot
        )
        for one in dict.fromkeys([kind, *["forest"] * bool(self._labels.subgroups)]):
            yield pictured(self, one)

    def _check_blocks(self) -> Iterator[Block]:
        yield self.diagnostics()
        yield from self._weight_blocks()
        if self._imputation and self._filled():
            yield pictured(self, "imputation")
        if len(self.learners) > 1:
            yield pictured(self, "learners")

    def _weight_blocks(self) -> Iterable[Block]:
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

    def _first_notes(self) -> Iterable[str]:
        """What a question says under its table before anything else."""
        return ()

    def _own_findings(self) -> Iterable[Finding]:
        """A question's own checks, which also warn at `fit`."""
        return ()

    def _weight_findings(self) -> Iterable[Finding]:
        return [diagnostics.truncation(self._truncated, self._labels)]

    def _support_findings(self) -> Iterable[Finding]:
        can_trim = hasattr(type(self), "trim") and self._labels.trimmed is None
        return support.findings(self._labels, self._analysis, can_trim, self._has_intervals)

    @over_sets(gathered)
    def _serious(self) -> list[Finding]:
        """What warns at `fit` and stands under the table."""
        labels, analysis, answers = self._labels, self._analysis, self._answers
        weighted = [one.truncated for one in answers.values() if one.truncated is not None]
        findings = [
            *(self._support_findings() if analysis.variance == "calibrated" else ()),
            *(diagnostics.truncation(rows, labels) for rows in weighted[-1:]),
            *diagnostics.separation(self._splits[0], labels, analysis),
            *diagnostics.scarcity(labels, analysis),
            *self._own_findings(),
            diagnostics.failures(self._splits, labels, analysis),
            diagnostics.convergence(answers),
        ]
        return [finding for finding in findings if finding.advice]

    def diagnostics(self) -> Diagnostics:
        """A plain-language report on overlap, weights, influence, learners and targeting."""
        pooling = (
            [imputation.finding(self._reported, self._labels.featured[0])] if self.sets else []
        )
        return Diagnostics([*pooling, *self._findings()])

    @over_sets(gathered)
    def _findings(self) -> list[Finding]:
        labels, analysis, fits = self._labels, self._analysis, self._nuisances.fits
        findings = [
            *self._weight_findings(),
            *self._support_findings(),
            *diagnostics.influence(self._reported, labels),
            *diagnostics.separation(fits, labels, analysis),
            *self._own_findings(),
            *diagnostics.scarcity(labels, analysis),
            diagnostics.failures([*self._splits, dict(fits)], labels, analysis),
        ]
        if any(one.kind.targets for one in analysis.estimators.values()):
            findings.append(diagnostics.convergence(self._answers))
        return findings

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

    @checks_keywords
    def posterior(self, prior: Any, parameter: str | None = None) -> Posterior:
        """Update a prior on one effect with the data (chapter 28).

        Parameters
        ----------
        prior
            A continuous scipy distribution, on the parameter's natural scale.
        parameter
            By default the first difference.

        Examples
        --------
        >>> import tmlepy as tp
        >>> from scipy import stats
        >>> res = tp.tmle("fev ~ smoke | age + ht", tp.datasets.load("fev")).fit("glm")
        >>> lower, upper = res.posterior(stats.norm(0, 0.2)).credible_interval()
        """
        name = self._labels.featured[0] if parameter is None else parameter
        # A submodel belongs to one data set.
        likelihood = (lambda _: None) if self.sets else self._likelihood
        heading = self._headings[self._main]
        words = self._title, heading, self._label(str(name))
        return Posterior(prior, name, self._reported, likelihood, *words)

    def _likelihood(self, parameter: Parameter) -> Floats | None:
        """The likelihood along a submodel through the TMLE, where the question has one."""
        return None

    def plot(
        self,
        kind: str | None = None,
        *,
        ax: Any = None,
        parameter: str | None = None,
        alpha: float = 0.05,
    ) -> Any:
        """Draw a picture, and return its matplotlib axes.

        Parameters
        ----------
        kind
            ``"forest"``, ``"learners"``, ``"truncation"``, ``"path"``, ``"imputation"``, or a
            question's own, such as ``"overlap"``, ``"balance"``, ``"influence"``,
            ``"sensitivity"`` and ``"curves"``.
        parameter
            For the kinds that show one; by default the first effect. The forest plot shows
            every effect or, with `by=`, the subgroups with their counts.
        """
        kind = self._default_plot if kind is None else kind
        kinds = [
            name.removeprefix("_plot_") for name in dir(type(self)) if name.startswith("_plot_")
        ]
        if kind not in kinds:
            self._require(str(kind))
        check_choice("plot", kind, kinds)
        draw = getattr(self, f"_plot_{kind}")
        if parameter is None:
            return draw(ax, alpha)
        if "name" not in inspect.signature(draw).parameters:
            raise TmlepyError(f"The {kind} plot is the same for every parameter.")
        check_choice("parameter", parameter, self._labels.parameters.names)
        return draw(ax, alpha, parameter)

    @property
    def _default_plot(self) -> str:
        return "odds" if len(self._labels.odds) > 2 else "forest"

    def odds_curve(self, alpha: float = 0.05) -> pd.DataFrame:
        """The mean under each `tp.odds_times`, with pointwise intervals and a simultaneous band.

        Over time, it is that of the last time asked for.
        """
        return bands.over_odds(self._labels, self._reported, alpha)

    def _plot_odds(self, ax: Any, alpha: float) -> Any:
        measure = f"Mean outcome: {self._headings[self._main]}"
        words = "Factor on the odds of treatment", measure, numbers.level(alpha)
        if (groupings := self._labels.groupings) is None:
            ax = dose_plots.banded(ax, self.odds_curve(alpha), self._title, *words)
            return dose_plots.on_odds(ax)
        names = ["everyone", *groupings.descriptions]
        curves = {
            name: bands.over_odds(self._labels, self._reported, alpha, suffix)
            for name, suffix in zip(names, ["", *groupings.suffixes], strict=True)
        }
        ax = dose_plots.by_subgroup(ax, curves, self._title, *words, groupings.notes)
        return dose_plots.on_odds(ax)

    def _subgroup_forest(self, ax: Any, alpha: float, names: Sequence[str]) -> Any:
        """Of several times, the last."""
        labels = self._labels
        effects = [one for one in labels.parameters.members if one.name in names]
        effects = [one for one in effects if one.time == effects[-1].time]
        null, heading = float(effects[0].is_ratio), self._headings[self._main]
        rows = [
            row
            for one in effects
            for row in subgroup_forest.lines(
                one,
                self._label(one.name),
                labels,
                self._reported,
                np.mean([each._events(one) for each in self.sets or [self]], axis=0),
                lambda gaps: self.wald_test([f"{gap} = {null}" for gap in gaps]).pvalue,
                alpha,
            )
        ]
        return subgroup_forest.draw(ax, rows, effects[0], labels, heading, bool(self.sets))

    def _events(self, parameter: Parameter) -> Floats:
        """The rows behind each mean and, for risks, their events."""
        outcomes, events, binary = self._analysis.event_counts
        return np.array([outcomes, events][: 1 + binary], dtype=float)

    def _plot_forest(self, ax: Any, alpha: float, name: str = "") -> Any:
        parameters, names = self._labels.parameters, [name] if name else [*self._labels.featured]
        if self._labels.groupings and (overall := [n for n in names if not self._printed(n)[0]]):
            return self._subgroup_forest(ax, alpha, overall)
        frame = self.summary_frame(alpha).loc[names].rename(self._headings, level=1)
        frame = frame.rename({one: self._label(one) for one in names}, level=0)
        first = parameters.members[parameters.names.index(names[0])]
        what = self._label(names[0]) if len(names) == 1 else "Estimate"
        measure = f"{what} with {numbers.level(alpha)} confidence interval"
        return plots.forest(
            ax, frame, self._title, measure, float(first.is_ratio) if first.tested else None
        )

    @over_sets(None)
    def _plot_path(self, ax: Any, alpha: float) -> Any:
        return plots.path(ax, self.path, self._labels.featured[0])

    def _plot_imputation(self, ax: Any, alpha: float) -> Any:
        return plots.imputations(ax, self._filled())

    def _plot_learners(self, ax: Any, alpha: float) -> Any:
        if self.learners.empty:
            raise TmlepyError("This fit has no super learner, so there are no risks to plot.")
        return plots.learners(ax, self.learners)

    def _plot_truncation(self, ax: Any, alpha: float, name: str = "") -> Any:
        name = name or self._labels.featured[0]
        path = self.truncation_path(alpha=alpha).xs(name, level="parameter")
        order = sorted(self._headings, key=self._main.__eq__)
        return plots.truncation(ax, path, {k: self._headings[k] for k in order}, self._label(name))
