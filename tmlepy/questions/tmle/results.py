"""The results of `tp.tmle`, which can also be retold, trimmed and stress-tested."""

from dataclasses import replace
from typing import Any, Self

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_between, check_choice, checks_keywords, count
from tmlepy.inference.parameters import Parameter
from tmlepy.questions.tmle import sensitivity, trials
from tmlepy.questions.tmle.bayes import submodel
from tmlepy.questions.tmle.estimand import Means
from tmlepy.questions.tmle.explanation import Explanation, explain
from tmlepy.questions.tmle.sensitivity import BiasBound
from tmlepy.results.arms import PointResults
from tmlepy.results.imputation import over_sets
from tmlepy.results.table import Table


class TMLEResults(PointResults):
    """Means under levels or rules, and their contrasts, by each estimator."""

    @property
    def _means(self) -> Means:
        assert isinstance(self._analysis.estimand, Means)
        return self._analysis.estimand

    def _likelihood(self, parameter: Parameter) -> Floats | None:
        return submodel(self._means, self._estimator, self._answer.nuisances, parameter)

    @checks_keywords
    @over_sets(None)
    def permutation_test(self, n: int = 9999, *, seed: int = 0) -> trials.PermutationTest:
        """In a trial, test that the treatment changed nobody's outcome, by `n` new randomizations.

        The outcome model is fitted once, blind to the arms, and the arms' mean residuals are
        compared. The p-value is exact in a trial of any size, whatever the model.
        """
        return trials.permute(self._labels, self._analysis, n, seed)

    @over_sets(None)
    def explain(self) -> Explanation:
        """Retell this TMLE step by step, with each step's formula, its numbers and a few rows.

        Examples
        --------
        >>> import tmlepy as tp
        >>> res = tp.tmle("death ~ qsmk | age", tp.datasets.load("nhefs")).fit("glm")
        >>> res.explain().steps[3].title
        'Build the clever covariate'
        """
        nuisances = self._answer.nuisances
        return explain(self._labels, self._analysis, self._estimator, nuisances, self._reported)

    def trim(self, level: float = 0.1) -> Self:
        """The effect among rows in which every arm has a probability of at least `level`.

        This is another estimand, and the table says so. The group is the one that the fitted
        treatment model picks out, and intervals take it as given.
        """
        check_between("level", level, 0, 0.5)
        labels, means = self._labels, self._means
        if labels.arms is None or labels.trimmed is not None:
            raise TmlepyError("trim() needs a treatment, and results that are not yet trimmed.")
        kept = (self._nuisances.propensity.min(axis=0) >= level) * 1.0
        note = (
            f"Trimmed: a different estimand, for the {count(int(kept.sum()), 'row')} of "
            f"{len(kept):,} in which every arm has a probability of at least {level:g}."
        )
        means = replace(means, interventions=[one.within(kept) for one in means.interventions])
        analysis = replace(self._analysis, estimand=means)
        if not analysis.event_counts.outcomes.all():
            raise TmlepyError(
                f"Trimming at {level:g} leaves an arm without rows. Use a lower level."
            )
        labels = replace(
            labels, title=f"{labels.title}, trimmed", notes=[note, *labels.notes], trimmed=kept
        )
        return type(self)(labels, analysis, self._splits)

    def sensitivity(
        self, outcome_r2: float = 0.03, treatment_r2: float = 0.03, alpha: float = 0.05
    ) -> Table:
        """The E-value, the causal gap, and the omitted-confounder bound with its robustness value.

        The bound is for a confounder that explains these shares of what the covariates leave
        unexplained in the outcome and in the treatment. The table's `frame` has the figures.
        """
        binary = self._analysis.data.binary
        return sensitivity.sensitivity_table(
            self._effects(alpha), self._title, binary, outcome_r2, treatment_r2
        )

    def _effects(self, alpha: float) -> dict[str, BiasBound]:
        return sensitivity.effects(
            self._labels, self._means, self._nuisances, self._reported, alpha
        )

    def _plot_sensitivity(self, ax: Any, alpha: float, name: str = "") -> Any:
        effects, name = self._effects(alpha), name or self._labels.featured[0]
        check_choice("difference", name, effects)
        return sensitivity.plot(ax, effects[name], name)
