"""What every effect's `fit` returns."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import checks_keywords, count
from tmlepy.inference.parameters import Parameter
from tmlepy.inputs.cohort import Cohort
from tmlepy.results import (
    footnotes,
)
from tmlepy.results.checked import Checked
from tmlepy.results.explanation import Explanation
from tmlepy.results.methods_text import Methods
from tmlepy.results.page import Block
from tmlepy.results.plotted import Plotted
from tmlepy.results.posterior import Posterior
from tmlepy.results.report import Reportable, pictured
from tmlepy.results.retelling import Retelling, pooling
from tmlepy.results.retold_stages import Stages


class Results(Reportable, Checked, Plotted):
    """Estimates side by side, with the fitted models and the checks that go with them.

    `summary` and `summary_frame` show every estimator. The other members describe the TMLE, or
    the last estimator where there is none; ``results["iptw"]`` gives them for another.
    """

    _retelling: type[Retelling] = Stages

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

    def _first_notes(self) -> Iterable[str]:
        """What a question says under its table before anything else."""
        return ()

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

    def methods_text(self) -> str:
        """The methods section of a paper, from the estimand to the software and references.

        Examples
        --------
        >>> import tmlepy as tp
        >>> res = tp.tmle("death ~ qsmk | age", tp.datasets.load("nhefs")).fit("glm")
        >>> res.methods_text()[:30]
        'We estimated the risk of death'
        """
        return (self._labels.words.writer or Methods)(self).text()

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
