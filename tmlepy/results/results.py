"""What every effect's `fit` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags
from tmlepy.errors import TmlepyError, check_choice, checks_keywords, count
from tmlepy.estimators import resampling
from tmlepy.estimators.analysis import Analysis, Answer, truncated_rows
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.estimands import Means
from tmlepy.estimators.learning import CENSORING, TREATMENT
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits
from tmlepy.parallel import Resources
from tmlepy.results import diagnostics, footnotes, numbers, plots, positivity, sensitivity, trials
from tmlepy.results.balance import balance
from tmlepy.results.estimates import Estimates
from tmlepy.results.hypotheses import WaldTest
from tmlepy.results.question import Question
from tmlepy.results.risks import risk_frame
from tmlepy.results.sensitivity import Effect
from tmlepy.results.table import Table

if TYPE_CHECKING:
    from tmlepy.results.explanation import Explanation
    from tmlepy.results.posterior import Posterior

PLOTS = (
    "forest",
    "overlap",
    "balance",
    "learners",
    "influence",
    "truncation",
    "sensitivity",
    "path",
)
TRUNCATION_LEVELS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1)


class Resampled(NamedTuple):
    """How a bootstrap was made: with BCa intervals, and with Q and g `held` fixed."""

    bca: bool
    held: bool


class Results(Estimates):
    """Estimates side by side, with the fitted models and the checks that go with them.

    `summary` and `summary_frame` show every estimator. The other members describe the TMLE, or
    the last estimator where there is none; ``results["iptw"]`` gives them for another.
    """

    def __init__(
        self,
        question: Question,
        analysis: Analysis,
        splits: Sequence[Fits],
        answers: Mapping[str, Answer] | None = None,
        resampled: Resampled | None = None,
    ) -> None:
        self._question, self._analysis, self._splits = question, analysis, splits
        self._resampled, bca = resampled, bool(resampled and resampled.bca)
        self._answers = answers or analysis.estimate(splits)
        chosen = analysis.estimators
        tmles = [label for label, one in chosen.items() if one.name == "tmle"]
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

    def __getitem__(self, label: str) -> Self:
        only = {label: self._analysis.estimators[self._checked(label)]}
        analysis, answers = replace(self._analysis, estimators=only), {label: self._answers[label]}
        return type(self)(self._question, analysis, self._splits, answers, self._resampled)

    @property
    def _answer(self) -> Answer:
        return self._answers[self._main]

    @property
    def _estimator(self) -> Estimator:
        return self._analysis.estimators[self._main]

    @cached_property
    def _nuisances(self) -> Nuisances:
        """Q and g under the main estimator's options, also any that no estimator needed."""
        return self._analysis.completed(self._answer.nuisances)

    @cached_property
    def _truncated(self) -> Flags:
        return truncated_rows(self._analysis.estimand.means(Estimator("iptw"), self._nuisances))

    def _means(self, what: str) -> Means:
        if not isinstance(self._analysis.estimand, Means):
            raise TmlepyError(f"{what} is only for the results of tp.tmle.")
        return self._analysis.estimand

    def _serious(self) -> list[diagnostics.Finding]:
        return diagnostics.serious(
            self._question, self._analysis, self._splits, self._answers, self._reported
        )

    def _describe(self) -> tuple[str, Sequence[str]]:
        question, analysis = self._question, self._analysis
        answer = self._answer
        nuisances, truncated = answer.nuisances, answer.truncated
        notes = [
            *self._modification_note(),
            trials.precision_note(
                question, analysis, self._splits[0], self._reported, self._headings[self._main]
            ),
            f"Assumes: {question.words.assumptions}." * question.strong_assumptions,
            *question.notes,
            footnotes.models(
                {question.role(role): nuisances.fits[role] for role in analysis.roles}
            ),
            "" if truncated is None else footnotes.overlap(nuisances, truncated, question),
            footnotes.intervals(analysis, self._reported),
            footnotes.HELD * bool(self._resampled and self._resampled.held),
            *footnotes.repeats(self._reported, question, self._headings[self._main]),
            *footnotes.estimators(analysis, self._answers, self._columns, self._headings),
            *(f"Warning: {finding}" for finding in self._serious()),
        ]
        size = (
            f"{question.size(analysis.sample.sampling)}, "
            f"{count(question.n_covariates, 'covariate')}"
        )
        if analysis.adaptive():
            size += ", not cross-fitted" if analysis.plan.folds == 1 else ", cross-fitted"
        return size, [note for note in notes if note]

    def _modification_note(self) -> list[str]:
        if self._question.subgroups is None:
            return []
        if np.isnan((test := self.effect_modification()).pvalue):
            return []
        return [
            f"Test that the subgroups of {self._question.subgroups[0]} do not differ "
            f"({self._headings[self._main]}): chi-square {test.statistic:.2f} on {test.df} df, "
            f"p {numbers.p_value(test.pvalue)}."
        ]

    def effect_modification(self) -> WaldTest:
        """Test that the difference of means is the same in every subgroup of `by`."""
        if not self._question.modification:
            raise TmlepyError("There are no subgroups to compare. Ask with by=.")
        return self.wald_test([f"{name} = 0" for name in self._question.modification])

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Every figure, indexed by parameter and estimator, and with any subgroup's level."""
        frame = super().summary_frame(alpha)
        if self._question.subgroups is not None:
            name, levels = self._question.subgroups
            frame[name] = frame.index.get_level_values("parameter").map(levels.get)
        return frame

    @property
    def predictions(self) -> pd.DataFrame:
        """Each row's predictions under each arm, on the data's own index.

        ``q`` is the initial outcome model and ``q_targeted`` the TMLE's. ``g`` is the treatment
        model, and ``observed`` the censoring model; ``g_truncated`` is their bounded product.
        """
        nuisances = self._nuisances
        values = {role: fit.values for role, fit in nuisances.fits.items()}
        kinds = {
            "q": nuisances.q,
            "q_targeted": self._answer.targeted,
            "g": values.get(TREATMENT),
            "observed": values.get(CENSORING),
            "g_truncated": nuisances.g,
        }
        return self._alignment.frame(
            {
                kind + self._question.suffix(arm): line
                for kind, lines in kinds.items()
                for arm, line in enumerate(() if lines is None else lines)
            }
        )

    @property
    def learners(self) -> pd.DataFrame:
        """Each super learner's candidates, with their cross-validated risks and weights."""
        question = self._question
        tables = {
            question.role(role) + (question.suffix(arm) if len(fit.risks) > 1 else ""): table
            for role, fit in self._splits[0].items()
            if role in self._analysis.models
            for arm, table in enumerate(fit.risks)
        }
        return risk_frame(tables)

    @property
    def path(self) -> pd.DataFrame:
        """The C-TMLE's search: the term that entered g at each step, its loss and its estimate."""
        for label in (self._main, *self._answers):
            if (path := self._answers[label].path) is not None:
                steps = pd.DataFrame(path._asdict()).rename_axis("step")
                return steps.assign(chosen=steps.index == path.chosen)
        raise TmlepyError("Only the collaborative TMLE has a path. Add 'ctmle' to estimators.")

    @property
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
        question, analysis = self._question, self._analysis
        kept = self._splits if refit == "targeting" else None
        draws = resampling.bootstrap(analysis, kept, n, seed, Resources(n_jobs, progress))
        answers = {
            label: replace(answer, means=answer.means.with_draws(draws[label]))
            for label, answer in self._answers.items()
        }
        resampled = Resampled(bca=method == "bca", held=kept is not None)
        return type(self)(question, analysis, self._splits, answers, resampled)

    @checks_keywords
    def permutation_test(self, n: int = 9999, *, seed: int = 0) -> trials.PermutationTest:
        """In a trial, test that the treatment changed nobody's outcome, by `n` new randomizations.

        The outcome model is fitted once, blind to the arms, and the arms' mean residuals are
        compared. The p-value is exact in a trial of any size, whatever the model.
        """
        self._means("permutation_test()")
        return trials.permute(self._question, self._analysis, n, seed)

    def explain(self) -> Explanation:
        """Retell this TMLE step by step, with each step's formula, its numbers and a few rows.

        Examples
        --------
        >>> import tmlepy as tp
        >>> res = tp.tmle("death ~ qsmk | age", tp.datasets.load("nhefs")).fit("glm")
        >>> res.explain().steps[3].title
        'Build the clever covariate'
        """
        from tmlepy.results.explanation import explain

        nuisances = self._answer.nuisances
        return explain(self._question, self._analysis, self._estimator, nuisances, self._reported)

    def methods_text(self) -> str:
        """The methods paragraph of a paper, from the estimand to the versions used.

        Examples
        --------
        >>> import tmlepy as tp
        >>> res = tp.tmle("death ~ qsmk | age", tp.datasets.load("nhefs")).fit("glm")
        >>> res.methods_text()[:30]
        'We estimated the risk of death'
        """
        from tmlepy.results.methods_text import methods_text

        answer = self._answer
        return methods_text(
            self._question, self._analysis, answer, self._reported, self._main, self._headings
        )

    def diagnostics(self) -> diagnostics.Diagnostics:
        """A plain-language report on overlap, weights, influence, learners and targeting."""
        return diagnostics.diagnose(
            self._question,
            self._analysis,
            self._splits,
            self._answers,
            self._nuisances,
            self._truncated,
            self._reported,
        )

    def balance(self) -> pd.DataFrame:
        """Standardized differences between the arms, `before` and `after` weighting."""
        return balance(self._nuisances, self._question)

    @checks_keywords
    def eta_bias(
        self,
        n: int = 200,
        *,
        noise: float | None = None,
        seed: int = 0,
        n_jobs: int | None = None,
        progress: bool = True,
    ) -> pd.DataFrame:
        """Each estimator's bias where the fitted Q and g are the truth (chapter 10).

        A `bias` near `std_err` in size points to a lack of positivity, or to truncation. It is
        a warning sign, never a correction. A continuous outcome's noise is drawn from the fit's
        own residuals or, given `noise`, is normal with that standard deviation.
        """
        resources = Resources(n_jobs, progress)
        bias, error = positivity.eta_bias(
            self._question, self._analysis, self._nuisances, noise, n, seed, resources
        )
        return self.summary_frame()[["estimate", "std_err"]].assign(bias=bias, mc_error=error)

    def truncation_path(
        self, levels: Sequence[float] = TRUNCATION_LEVELS, alpha: float = 0.05
    ) -> pd.DataFrame:
        """`summary_frame` at each level of truncation, without refitting or resampling."""
        frames = {}
        for level in np.atleast_1d(levels).tolist():
            analysis = positivity.truncated_at(level, self._analysis)
            results = type(self)(self._question, analysis, self._splits)
            share = results._truncated.mean()
            frames[level] = results.summary_frame(alpha).assign(truncated=share)
        if not frames:
            raise TmlepyError("levels is empty. Give at least one truncation level.")
        return pd.concat(frames, names=["truncation"])

    def trim(self, level: float = 0.1) -> Self:
        """The effect among rows in which every arm has a probability of at least `level`.

        This is another estimand, and the table says so. The group is the one that the fitted
        treatment model picks out, and intervals take it as given.
        """
        means = self._means("trim()")
        question, means = positivity.trim(level, self._question, means, self._nuisances)
        analysis = replace(self._analysis, estimand=means)
        if not analysis.support.outcomes.all():
            raise TmlepyError(
                f"Trimming at {level:g} leaves an arm without rows. Use a lower level."
            )
        return type(self)(question, analysis, self._splits)

    def sensitivity(
        self, outcome_r2: float = 0.03, treatment_r2: float = 0.03, alpha: float = 0.05
    ) -> Table:
        """The E-value, the causal gap, and the omitted-confounder bound with its robustness value.

        The bound is for a confounder that explains these shares of what the covariates leave
        unexplained in the outcome and in the treatment. The table's `frame` has the figures.
        """
        binary = self._analysis.sample.binary
        return sensitivity.sensitivity_table(
            self._effects(alpha), self._title, binary, outcome_r2, treatment_r2
        )

    def _effects(self, alpha: float) -> dict[str, Effect]:
        return sensitivity.effects(
            self._question, self._means("sensitivity()"), self._nuisances, self._reported, alpha
        )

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
        from tmlepy.estimators.bayes import submodel
        from tmlepy.results.posterior import Posterior

        name = self._question.featured[0] if parameter is None else parameter
        shape = partial(submodel, self._analysis, self._estimator, self._answer.nuisances)
        return Posterior(
            prior, name, self._reported, shape, self._title, self._headings[self._main]
        )

    def plot(
        self,
        kind: str = "forest",
        *,
        ax: Any = None,
        parameter: str | None = None,
        alpha: float = 0.05,
    ) -> Any:
        """Draw a picture, and return its matplotlib axes.

        Parameters
        ----------
        kind
            ``"forest"``, ``"overlap"``, ``"balance"``, ``"learners"``, ``"influence"``,
            ``"truncation"``, ``"sensitivity"`` or ``"path"``.
        parameter
            For the kinds that show one; by default the first effect. The forest plot shows
            every effect.
        """
        check_choice("plot", kind, PLOTS)
        question, parameters = self._question, self._question.parameters
        if parameter is not None and kind in ("overlap", "balance", "learners", "path"):
            raise TmlepyError(f"The {kind} plot is the same for every parameter.")
        name = parameter or question.featured[0]
        check_choice("parameter", name, parameters.names)
        position = parameters.names.index(name)
        match kind:
            case "forest":
                names = [name] if parameter else question.featured
                frame = self.summary_frame(alpha).loc[list(names)].rename(self._headings, level=1)
                null = (
                    float(parameters.ratios[position]) if parameters.contrasts[position] else None
                )
                what = name if len(names) == 1 else "Estimate"
                measure = f"{what} with {numbers.level(alpha)} confidence interval"
                return plots.forest(ax, frame, self._title, measure, null)
            case "overlap":
                return plots.overlap(ax, self._nuisances, question)
            case "path":
                return plots.path(ax, self.path, name)
            case "balance":
                return plots.love(ax, self.balance())
            case "learners":
                if self.learners.empty:
                    raise TmlepyError(
                        "This fit has no super learner, so there are no risks to plot."
                    )
                return plots.learners(ax, self.learners)
            case "influence":
                shift = self._reported.natural.influence[position] / self.nobs
                return plots.influence(ax, shift, self._nuisances, question, name)
            case "truncation":
                path = self.truncation_path(alpha=alpha).xs(name, level="parameter")
                order = sorted(self._headings, key=self._main.__eq__)
                return plots.truncation(ax, path, {k: self._headings[k] for k in order}, name)
        effects = self._effects(alpha)
        check_choice("difference", name, effects)
        return plots.sensitivity(ax, effects[name], name)
