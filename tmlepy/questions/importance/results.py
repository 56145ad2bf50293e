"""The results of `tp.importance`: a ranked table, and its two pictures."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import (
    TmlepyError,
    check_between,
    check_choice,
    check_count,
    count,
    listing,
    prose,
)
from tmlepy.inference.intervals import critical_value
from tmlepy.inference.rubin import barnard_rubin
from tmlepy.lazy import load, special
from tmlepy.questions.importance.retelling import scan_steps
from tmlepy.results import numbers, plots
from tmlepy.results.explanation import Explanation
from tmlepy.results.imputation import Imputation
from tmlepy.results.page import Block
from tmlepy.results.prose import Paragraph, Written
from tmlepy.results.report import Reportable, pictured
from tmlepy.results.table import Table

FDR_METHODS = {"fdr_bh": "Benjamini-Hochberg", "fdr_by": "Benjamini-Yekutieli"}
FIRST = ["estimate", "std_err", "ci_lower", "ci_upper", "p_value", "q_value", "univariate"]
LABELLED = 3
INSEPARABLE = "inseparable_from"


def adjusted(p_values: Any, method: str) -> Floats:
    """q-values. An exposure without a test still counts, with a p-value of 1."""
    control = load("scipy.stats").false_discovery_control
    return np.atleast_1d(
        control(np.nan_to_num(p_values, nan=1), method=method.removeprefix("fdr_"))
    )


def _with_q_values(frame: pd.DataFrame, method: str) -> pd.DataFrame:
    p_values = frame["p_value"]
    if "screened_out" in frame:
        p_values = p_values.mask(frame["screened_out"], 1.0)
    # Only the strongest of inseparable exposures is tested, and it stands for the others.
    rank = p_values.rank(method="first", na_option="bottom").to_dict()
    groups = frame[INSEPARABLE].items()
    led = [any(rank[other] < rank[name] for other in group) for name, group in groups]
    tested = p_values.mask(np.array(led))
    q_values = np.where(tested.isna(), np.nan, adjusted(tested, method))
    return frame.assign(p_value=p_values, q_value=q_values)


def _and_then(paragraph: Paragraph, note: str) -> list[str]:
    return [*paragraph(), prose(note)]


class ImportanceResults(Reportable, Written):
    """Each exposure's estimate, test and q-value, from the strongest evidence to the weakest."""

    def __init__(
        self,
        frame: pd.DataFrame,
        link: str,
        method: str,
        heading: tuple[str, str],
        notes: list[str],
    ) -> None:
        """`frame` holds ratios as logarithms, in the order of the data."""
        self._frame, self._ratios = _with_q_values(frame, method), link == "log"
        self._method, (self._title, self._size), self._notes = method, heading, notes

    def _pooled(
        self, sets: Sequence[ImportanceResults], imputation: Imputation
    ) -> ImportanceResults:
        """Rubin's rules for each exposure. One that any set could not estimate has no figures."""
        names = "estimate", "std_err", "df", "p_value", "univariate", "univariate_p_value"
        values, errors, df, p_values, crude, crude_p = (
            np.array([one._frame[name] for one in sets], dtype=float) for name in names
        )
        mean, between = values.mean(axis=0), (1 + 1 / len(sets)) * values.var(axis=0, ddof=1)
        total = np.mean(errors**2, axis=0) + between
        pooled = barnard_rubin(between / total, len(sets), np.minimum(df, 1e9).mean(axis=0))
        # A set's p-value may rest on a larger variance than its interval.
        tested = np.fmax(errors, np.abs(values) / critical_value(df, p_values.clip(0, 0.999)))
        z = np.abs(mean) / np.sqrt(np.mean(tested**2, axis=0) + between)
        figures = (
            mean,
            total**0.5,
            pooled,
            2 * special().stdtr(pooled, -z),
            crude.mean(axis=0),
            np.median(crude_p, axis=0),
        )
        frame = self._frame.assign(**dict(zip(names, figures, strict=True)))
        for name in {"error", "warning", "screened_out"} & set(frame):
            frame[name] = pd.concat(one._frame[name] for one in sets).groupby(level=0).max()
        whole = copy(self)
        whole._frame, whole._imputation = _with_q_values(frame, self._method), imputation
        whole._notes = [imputation.note, *self._notes]
        question, data, *rest = self._methods
        return whole._with_methods(question, partial(_and_then, data, imputation.note), *rest)

    def _serious(self) -> list[str]:
        """A scan's warnings are given as it runs."""
        return []

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """One row for each exposure, sorted by p-value. The intervals hold one at a time."""
        check_between("alpha", alpha, 0, 1)
        frame = self._frame.sort_values(["p_value", "univariate_p_value"], kind="stable")
        estimate = frame["estimate"]
        reach = critical_value(frame.pop("df").to_numpy(), alpha) * frame["std_err"]
        frame = frame.assign(ci_lower=estimate - reach, ci_upper=estimate + reach)
        if self._ratios:
            logs = ["estimate", "ci_lower", "ci_upper", "univariate"]
            frame[logs] = np.exp(frame[logs])
            frame["std_err"] *= frame["estimate"]
        return frame[[*dict.fromkeys([*FIRST, "univariate_p_value", *frame])]]

    @property
    def params(self) -> pd.Series:
        """The estimates."""
        return self.summary_frame()["estimate"]

    @property
    def bse(self) -> pd.Series:
        """The standard errors."""
        return self.summary_frame()["std_err"]

    @property
    def pvalues(self) -> pd.Series:
        """Two-sided tests of no effect, one at a time."""
        return self.summary_frame()["p_value"]

    def bootstrap(self, *args: Any, **options: Any) -> NoReturn:
        """Refused: a scan keeps no fits to resample."""
        raise TmlepyError("A scan has no bootstrap. Use tp.semiparametric for one exposure.")

    def discoveries(self, fdr: float = 0.05) -> pd.DataFrame:
        """The rows of `summary_frame` that pass at this false discovery rate.

        One row stands for itself and for the exposures in its `inseparable_from`.
        """
        check_between("fdr", fdr, 0, 1)
        frame = self.summary_frame()
        return frame[frame["q_value"] <= fdr]

    def explain(self, *, all_rows: bool = False) -> Explanation:
        """Retell the scan step by step, with the figures of its strongest exposures."""
        frame, rows = self.summary_frame(), None if all_rows else 4
        steps = scan_steps(frame, rows, self._ratios, FDR_METHODS[self._method], self._notes)
        return Explanation(f"{self._title}, step by step", [*steps])

    def summary(self, alpha: float = 0.05, top: int = 20) -> Table:
        """The first `top` exposures, with ``as_text()``, ``as_html()`` and ``as_latex()``."""
        check_count("top", top, 1)
        frame, rows = self.summary_frame(alpha), []
        for name, row in frame.head(top).iterrows():
            write = numbers.formatter([row["estimate"], row["univariate"]], [row["std_err"]])
            low, high = write(row["ci_lower"]), write(row["ci_upper"])
            rows.append(
                [
                    f"{name} ({row['contrast']})" if row.get("contrast") else str(name),
                    write(row["estimate"]) or "-",
                    low and f"({low}, {high})",
                    *map(numbers.p_value, row[["p_value", "q_value"]]),
                    write(row["univariate"]),
                ]
            )
        header = ["", "TMLE", f"{numbers.level(alpha)} CI", "p-value", "q-value", "Univariate"]
        found = (
            f"{len(rows):,} of {count(len(frame), 'exposure')} shown; "
            f"{len(self.discoveries(alpha)):,} with a q-value of at most {alpha:g} "
            f"({FDR_METHODS[self._method]})."
        )
        groups = frame[INSEPARABLE].head(top)[frame["q_value"].head(top) <= alpha]
        standing = [
            f"{name} cannot be told from {listing(group)}, and stands for all of them."
            for name, group in groups.items()
            if group
        ]
        return Table(self._title, header, rows, [found, *standing, *self._notes], self._size, frame)

    def _estimate_blocks(self) -> Iterator[Block]:
        if self._frame["estimate"].notna().any():
            yield pictured(self, "manhattan" if "chromosome" in self._frame else "volcano")

    def plot(self, kind: str = "volcano", *, ax: Any = None, fdr: float = 0.05) -> Any:
        """Draw the ``"volcano"`` or ``"manhattan"`` plot, and return its matplotlib axes."""
        check_choice("plot", kind, ("volcano", "manhattan"))
        found, frame = self.discoveries(fdr).index, self._frame
        if frame["estimate"].isna().all():
            raise TmlepyError("No exposure passed the screen, so there is nothing to plot.")
        ax = plots.axes(ax)
        height = -np.log10(frame["p_value"].clip(lower=1e-300)).where(frame["estimate"].notna())
        if kind == "volcano":
            x, along = frame["estimate"], "Logarithm of the ratio" if self._ratios else "Slope"
            ax.axvline(0, **plots.GUIDE)
        elif "chromosome" in frame:
            x, along = along_chromosomes(ax, frame), "Chromosome"
        else:
            x, along = pd.Series(range(1, len(frame) + 1), frame.index), "Exposure, in order"
        rest, look = frame.index.difference(found), {"ms": 4, "rasterized": True}
        ax.plot(x[rest], height[rest], ".", color=plots.COLOURS[0], **look)
        marks = ax.plot(x[found], height[found], "^", color=plots.COLOURS[1], **look)[0]
        for name, rise in zip(found[:LABELLED], (4, -3, -10), strict=False):
            where = {"xytext": (5, rise), "textcoords": "offset points", "fontsize": "x-small"}
            ax.annotate(plots.plain(name), (x[name], height[name]), **where)
        legend = {f"q-value at most {fdr:g}": marks} if len(found) else None
        return plots.finish(ax, self._title, along, "-log10 p-value", legend)


def along_chromosomes(ax: Any, frame: pd.DataFrame) -> pd.Series:
    """Lay the chromosomes end to end, shade every other one, and return each marker's place."""
    groups = frame.groupby("chromosome", sort=False)["position"]
    first, length = groups.min(), groups.max() - groups.min()
    gap = 0.01 * length.sum() or 1
    start = (length + gap).cumsum() - length
    for left, width in zip(start.iloc[1::2], length.iloc[1::2], strict=True):
        ax.axvspan(left - gap / 2, left + width + gap / 2, color="0.94", zorder=0)
    ax.set_xticks(start + length / 2, map(plots.plain, start.index), fontsize="x-small")
    return frame["position"] + frame["chromosome"].map(start - first)
