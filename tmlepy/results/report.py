"""What goes into a report. Each kind of results adds the sections that have a meaning for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

from tmlepy.errors import TmlepyError, checks_keywords
from tmlepy.inputs.cohort import Cohort
from tmlepy.results.imputation import Imputation
from tmlepy.results.page import Block, Figure, Report
from tmlepy.results.prose import version
from tmlepy.results.table import Summarized, Table
from tmlepy.results.table_one import flow_table, table_one

MOST_ROWS, MOST_NAMES = 150, 60
SHORT_NAMES = {
    "ate": "average treatment effect (a difference)",
    "att": "average effect among the treated",
    "atc": "average effect among the untreated",
    "ato": "average effect in the overlap population",
    "cde": "controlled direct effect",
    "nde": "natural direct effect",
    "nie": "natural indirect effect",
    "itt": "intention-to-treat effect",
    "rmst": "restricted mean survival time",
}
CAPTIONS = {
    "forest": "The estimates, with their 95% confidence intervals.",
    "curves": "The estimated curves. Shading shows their uncertainty.",
    "odds": "The mean outcome as everyone's odds of treatment are multiplied.",
    "effect": "The fitted working model, with pointwise 95% confidence intervals.",
    "groups": "The effect in groups sorted by their predicted effect.",
    "volcano": "Each exposure's estimate, against the evidence for it.",
    "manhattan": "The evidence for each marker, along the chromosomes.",
    "roc": "Cross-validated ROC curves.",
    "learners": "The candidates' cross-validated risks, and their weights in the super learner.",
    "balance": "Balance before and after weighting. The dashed line is the usual limit of 0.1.",
    "overlap": "The fitted probabilities behind the weights. One near 0 makes a large weight.",
    "support": "The doses that were received, and the weights that the question puts on them.",
    "weights": "The cumulative weights of those who follow each regime.",
    "imputation": "The imputed values, beside those that were recorded.",
    "sensitivity": "The effect after the worst bias from a hidden confounder of each strength.",
}


class Reportable(Summarized):
    """Results with `report`, `table_one` and `flow`."""

    _asked: tuple[Cohort, Mapping[str, str]]
    _imputation: Imputation | None = None
    methods_text: Callable[..., str]

    def _about(self, cohort: Cohort, **statement: str) -> Self:
        """Tell results without labels whom they are about, and any further terms."""
        self._asked = cohort, statement
        return self

    def _question(self) -> tuple[Cohort, Mapping[str, str]]:
        return self._asked

    def _participants(self) -> Cohort:
        filled = self._imputation.filled() if self._imputation else {}
        return self._question()[0].before_imputation({k: one.gaps for k, one in filled.items()})

    def _estimate_blocks(self) -> Iterator[Block]:
        """What follows the summary."""
        yield from ()

    def _check_blocks(self) -> Iterator[Block]:
        yield from ()

    def _sensitivity_blocks(self) -> Iterator[Block]:
        yield from ()

    def flow(self) -> Table:
        """How many rows were given, left out and analysed, and what became of each arm.

        Examples
        --------
        >>> import tmlepy as tp
        >>> res = tp.tmle("wt82_71 ~ qsmk | age", tp.datasets.load("nhefs")).fit("glm")
        >>> res.flow().frame.loc["Outcome missing"].tolist()
        [63, 38, 25]
        """
        return flow_table(self._participants())

    def table_one(self) -> Table:
        """The participants by arm: mean (SD) or n (%), missing values and standardized differences.

        It uses any sampling weights. The table's `frame` has the figures.

        Examples
        --------
        >>> import tmlepy as tp
        >>> res = tp.tmle("death ~ qsmk | age + sex", tp.datasets.load("nhefs")).fit("glm")
        >>> res.table_one().rows[1]
        ['age, mean (SD)', '43.9 (12.2)', '42.9 (11.9)', '46.7 (12.5)', '0.31']
        """
        return table_one(self._participants())

    @checks_keywords
    def report(self, title: str | None = None) -> Report:
        """The whole analysis on one self-contained page, with ``save(path)`` and ``as_html()``.

        It has the question, the flow of participants, Table 1, the estimates, the checks, any
        sensitivity analysis, the methods and the software's versions.

        Examples
        --------
        >>> import tmlepy as tp
        >>> res = tp.tmle("death ~ qsmk | age", tp.datasets.load("nhefs")).fit("glm")
        >>> "Flow of participants" in res.report("Quitting and death").as_text()
        True
        """
        if not isinstance(title, str | None):
            raise TmlepyError(f"title must be text, not {type(title).__name__}.")
        cohort, statement, summary = self._participants(), self._question()[1], self.summary()
        text, _, references = self.methods_text().partition("\n\nReferences\n\n")
        question, *methods, software = text.split("\n\n")
        terms = {"Covariates": _covariates(cohort), **statement}
        sections: dict[str, Sequence[Block]] = {
            "Question": [question, {term: words for term, words in terms.items() if words}],
            "Flow of participants": [replace(flow_table(cohort), title="")],
            "Participants": [shortened(table_one(cohort), "table_one")] if cohort.described else [],
            "Estimates": [_with_key(summary), *self._estimate_blocks()],
            "Checks": [*self._check_blocks()],
            "Sensitivity to unmeasured confounding": [*self._sensitivity_blocks()],
            "Methods": methods,
            "Software": [f"{software} {_readers()}"],
            "References": [*filter(None, references.split("\n\n"))],
        }
        return Report(title or summary.title, sections)


def pictured(results: Any, kind: str) -> Figure:
    return Figure(partial(results.plot, kind), CAPTIONS[kind])


def _with_key(table: Table) -> Table:
    """A report's reader has not seen the manual."""
    stems = {row[0].split("[")[0].split(" at ")[0] for row in table.rows if len(row) > 1}
    key = "; ".join(f"{name}, {words}" for name, words in SHORT_NAMES.items() if name in stems)
    return replace(table, notes=[f"Abbreviations: {key}.", *table.notes]) if key else table


def shortened(table: Table, source: str) -> Table:
    if len(table.rows) <= MOST_ROWS:
        return table
    note = f"These are the first {MOST_ROWS} of {len(table.rows):,} rows. {source}() has them all."
    return replace(table, rows=table.rows[:MOST_ROWS], notes=[note, *table.notes])


def _covariates(cohort: Cohort) -> str:
    """The covariates of all periods."""
    parts = [cohort.covariates, *(period[0] for period in cohort.periods)]
    names = [*dict.fromkeys(name for one in parts for name in one.recorded)]
    more = f" and {len(names) - MOST_NAMES:,} more" * (len(names) > MOST_NAMES)
    return ", ".join(names[:MOST_NAMES]) + more or "None"


def _readers() -> str:
    return (
        f"The data were read with pandas {version('pandas')} and formulaic {version('formulaic')}."
    )
