"""Estimates side by side, with the members that statsmodels' results have."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import check_between, check_choice
from tmlepy.inference.intervals import joint_test, simultaneous_alpha, z_scores
from tmlepy.inference.reported import Reported
from tmlepy.inference.rubin import Pooled, pooled_report
from tmlepy.inputs.rows import Alignment
from tmlepy.results import numbers
from tmlepy.results.hypotheses import WaldTest, linear_hypotheses, null_note, smooth_function
from tmlepy.results.imputation import Imputation, check_alike, over_sets, pooled
from tmlepy.results.table import Summarized, Table, under_headings

FIGURES = ["estimate", "std_err", "ci_lower", "ci_upper", "p_value"]
OF_IMPUTATION = ["df", "fmi", "mc_error"]

# By parameter and estimator.
type Figures = dict[str, dict[str, Any]]


def name_index(names: Iterable[str]) -> pd.Index:
    """An index of text is slow to build. A view of one can be renamed without harm."""
    return _index(tuple(names)).view()


@lru_cache(maxsize=64)
def _index(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names, dtype="str")


class Estimates(Summarized):
    """Parameters estimated in one or more ways.

    The summaries show every estimator. The other members describe the TMLE, or the last
    estimator where there is none; ``estimates["iptw"]`` gives them for another.
    """

    # With multiple imputation: each set's own results, of which these are the pool.
    sets: Sequence[Any] = ()
    _imputation: Imputation | None = None

    def __init__(
        self,
        columns: Mapping[str, Reported],
        main: str,
        alignment: Alignment,
        title: str,
        headings: Mapping[str, str],
        notes: Sequence[str] = (),
        wording: Mapping[str, tuple[str, str]] | None = None,
    ) -> None:
        self._wording = wording or {}
        self._columns, self._main, self._alignment = columns, main, alignment
        self._title, self._headings, self._notes = title, headings, notes

    def _pooled(self, sets: Sequence[Self], imputation: Imputation) -> Self:
        """These results, as the first of some imputed `sets`, with the figures of all."""
        check_alike([one._reported.parameters.names for one in sets])
        whole = copy.copy(self)
        whole.sets, whole._imputation = tuple(sets), imputation
        whole._columns = {
            k: pooled_report([one._columns[k] for one in sets]) for k in self._columns
        }
        whole._notes = [*self._notes, imputation.note]
        return whole

    @property
    def _reported(self) -> Reported:
        return self._columns[self._main]

    def _series(self, values: Any) -> pd.Series:
        return pd.Series(values, index=name_index(self._reported.parameters.names), copy=True)

    @property
    def estimators(self) -> list[str]:
        """The labels of the estimators."""
        return list(self._columns)

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self._series(self._reported.natural.values)

    @property
    def bse(self) -> pd.Series:
        """The standard errors, on the natural scale."""
        return self._series(self._reported.natural.std_err)

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided tests of no effect. Means have none."""
        return self._series(self._reported.p_values)

    @property
    def nobs(self) -> int:
        """The number of rows analysed."""
        return self._reported.working.sampling.n_rows

    @property
    @over_sets(None)
    def influence(self) -> pd.DataFrame:
        """The influence curves behind the standard errors, on the data's own index."""
        curves = self._reported.natural.influence
        return self._alignment.frame(dict(zip(self.params.index, curves, strict=True)))

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates, on the natural scale."""
        names = self._reported.parameters.names
        return pd.DataFrame(
            self._reported.natural.covariance, name_index(names), name_index(names), copy=True
        )

    def conf_int(
        self, alpha: float = 0.05, *, simultaneous: bool | Sequence[str] = False
    ) -> pd.DataFrame:
        """Confidence intervals; columns 0 and 1 hold the lower and upper limits.

        With `simultaneous`, the intervals hold together: those of every parameter, or those of
        the parameters in a list.
        """
        reported, names = self._reported, self._reported.parameters.names
        chosen = (
            names if isinstance(simultaneous, bool) else [*np.atleast_1d(simultaneous).tolist()]
        )
        if simultaneous:
            check_between("alpha", alpha, 0, 1)
            for name in chosen:
                check_choice("parameter", name, names)
            alpha = simultaneous_alpha(reported.working, np.isin(names, chosen), alpha)
        frame = pd.DataFrame(reported.interval(alpha).T, name_index(names))
        return frame if chosen is names else frame.loc[chosen]

    def t_test(self, hypotheses: Any) -> Tests:
        """Test linear hypotheses one by one, written as ``"ate = 2"`` or as a matrix."""
        columns = {self._main: linear_hypotheses(self._reported, hypotheses)}
        return Tests(columns, self._main, self._alignment, self._title, self._headings)

    def wald_test(self, hypotheses: Any) -> WaldTest:
        """Test linear hypotheses jointly, as in ``"mean[a] = mean[b], mean[a] = mean[c]"``."""
        return WaldTest(*joint_test(linear_hypotheses(self._reported, hypotheses).departure))

    @over_sets(pooled)
    def contrast(
        self, function: Callable[[pd.Series], Any], *, null: float | Mapping[str, float] = 0
    ) -> Estimates:
        """Estimate a smooth function of the parameters, by the delta method.

        `function` takes `params` and returns a number or a dict of numbers, as in
        ``lambda p: {"nnt": 1 / p["ate"]}``. The p-values test that each equals `null`:
        a number, such as 1 for a ratio, or a dict by name, in which those left out are 0.
        """
        columns = {
            label: smooth_function(one, function, null) for label, one in self._columns.items()
        }
        notes = [null_note(columns[self._main])]
        return Estimates(columns, self._main, self._alignment, self._title, self._headings, notes)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """Every figure, indexed by parameter and estimator. Keep results in this form.

        Further columns hold any time, and any subgroup's level.
        """
        return self._frame_of(self._figures(alpha))

    def _frame_of(self, figures: Figures) -> pd.DataFrame:
        rows, labels = list(figures.values()), self.estimators
        codes = [(i, labels.index(label)) for i, row in enumerate(rows) for label in row]
        # Levels in their own order, not the alphabet's, keep the index sorted for lookups.
        index = pd.MultiIndex(
            [name_index(figures), name_index(labels)],
            np.array(codes).T,
            names=["parameter", "estimator"],
            verify_integrity=False,
        )
        lines = np.array([line for row in rows for line in row.values()])
        return pd.DataFrame(
            lines, index, name_index((FIGURES + OF_IMPUTATION)[: lines.shape[1]]), copy=False
        )

    def _figures(self, alpha: float) -> Figures:
        figures: Figures = {}
        imputed = any(isinstance(one.working, Pooled) for one in self._columns.values())
        for label, reported in self._columns.items():
            lines = reported.figures(alpha)
            if imputed:
                lines = np.vstack([lines, _of_imputation(reported)])
            for name, line in zip(reported.parameters.names, lines.T, strict=True):
                figures.setdefault(name, {})[label] = line
        return figures

    def summary(self, alpha: float = 0.05) -> Table:
        """The estimators side by side, with ``as_text()``, ``as_html()`` and ``as_latex()``."""
        figures = self._figures(alpha)
        rows = under_headings(
            (heading, self._rows(label, figures[name], alpha))
            for name in filter(self._shown, figures)
            for heading, label in [self._printed(name)]
        )
        header = ["", *(self._headings[label] for label in self._columns)]
        subtitle, notes = self._describe()
        frame, main = self._frame_of(figures), self._headings[self._main]
        return Table(self._title, header, rows, notes, subtitle, frame, main=main)

    def _shown(self, name: str) -> bool:
        return True

    def _printed(self, name: str) -> tuple[str, str]:
        """The heading that a parameter is printed under, if any, and its label there."""
        return self._wording.get(name, ("", name))

    def _label(self, name: str) -> str:
        """A parameter where it stands alone, as on an axis."""
        return ", ".join(filter(None, reversed(self._printed(name))))

    def _rows(self, name: str, figures: dict[str, Any], alpha: float) -> Iterator[list[str]]:
        absent = np.nan * next(iter(figures.values()))
        lines = np.array([figures.get(label, absent) for label in self._columns])
        values, errors, lower, upper, p_values, *imputed = lines.T.tolist()
        write = numbers.formatter(values, errors)
        yield [name, *(write(value) or "-" for value in values)]
        pairs = zip(map(write, lower), map(write, upper), strict=True)
        below = {
            f"{numbers.level(alpha)} CI": [low and f"({low}, {high})" for low, high in pairs],
            "p-value": [*map(numbers.p_value, p_values)],
        }
        if imputed:
            below["missing information"] = [f"{x:.0%}" if x >= 0 else "" for x in imputed[1]]
        yield from ([f"  {what}", *cells] for what, cells in below.items() if any(cells))

    def _describe(self) -> tuple[str, Sequence[str]]:
        """The subtitle and the footnotes."""
        return "", self._notes

    def __getitem__(self, label: str) -> Estimates:
        columns = {label: self._columns[self._checked(label)]}
        described = self._title, self._headings, self._notes, self._wording
        return Estimates(columns, label, self._alignment, *described)

    def _checked(self, label: str) -> str:
        check_choice("estimator", label, self._columns)
        return label

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def _ipython_key_completions_(self) -> list[str]:
        return self.estimators


def _of_imputation(reported: Reported) -> Floats:
    if not isinstance(natural := reported.natural, Pooled):
        return np.full((len(OF_IMPUTATION), len(natural.values)), np.nan)
    figures = [natural.df, natural.missing_information, natural.monte_carlo_error]
    return np.where(np.isfinite(natural.std_err), figures, np.nan)


class Tests(Estimates):
    """The outcome of `t_test`, also under statsmodels' names."""

    @property
    def effect(self) -> Any:
        return self._reported.natural.values

    @property
    def sd(self) -> Any:
        return self._reported.natural.std_err

    @property
    def tvalue(self) -> Any:
        return z_scores(self._reported.departure).squeeze()[()]

    statistic = tvalue

    @property
    def pvalue(self) -> Any:
        return self._reported.p_values.squeeze()[()]
