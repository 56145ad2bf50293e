"""What the weights do to each covariate, for arms, periods, doses and populations alike."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError, capitalized, listing
from tmlepy.inference.calibration import effective_size
from tmlepy.inputs.columns import label
from tmlepy.inputs.measured import Line
from tmlepy.lazy import special
from tmlepy.results import plots
from tmlepy.results.findings import Finding
from tmlepy.results.imputation import averaged, gathered, over_sets
from tmlepy.results.page import Block
from tmlepy.results.report import pictured
from tmlepy.results.results import Results
from tmlepy.results.table import Table
from tmlepy.results.table_one import decimal, moments, standardized

MOST_IMBALANCE = 0.1
# Beyond this a regression cannot be trusted to adjust, whatever the cause.
LARGE_IMBALANCE = 0.5
# How often a randomized trial of the same size would have some covariate flagged.
FALSE_ALARMS = 0.01
LONGEST_TABLE = 70
STAGES = ["before", "after"]


class Weighted(NamedTuple):
    """Some `groups`, with their (groups, rows) weights `before` and `after` the models' own."""

    lines: Sequence[Line]
    groups: Sequence[str]
    before: Floats
    after: Floats
    clusters: Ints | None = None

    def differences(self, pairs: Mapping[str, tuple[int, int]]) -> Iterator[pd.DataFrame]:
        """For each pair, the rows of `balance` and the standard error that `chance` gives them."""
        if not self.lines:
            return
        x = [line.values for line in self.lines]
        both = moments(x, np.vstack([self.before, self.after]))
        (means, weighted), (variances, _) = (np.split(one, 2) for one in both)
        stages = {"before": means, "after": weighted}
        columns = {
            f"mean_{stage}[{group}]": line
            for stage, own in stages.items()
            for group, line in zip(self.groups, own, strict=True)
        }
        for contrast, (one, other) in pairs.items():
            spread = np.sqrt((variances[one] + variances[other]) / 2)
            gaps = {k: standardized(own[one], own[other], spread) for k, own in stages.items()}
            chance = self._chance(x, means, spread, one, other)
            yield under(indexed(gaps | columns | {"chance": chance}, self.lines), contrast=contrast)

    def _chance(self, x: Sequence[Floats], means: Floats, spread: Floats, *pair: int) -> Floats:
        simple = np.sqrt(sum(1 / max(effective_size(self.before[k]), 1) for k in pair))
        if self.clusters is None:
            return np.full(len(x), simple)
        one, other = (self.before[k] / self.before[k].sum() for k in pair)
        pulls = (
            np.nan_to_num((line - first) * one - (line - second) * other)
            for line, first, second in zip(x, *means[[*pair]], strict=True)
        )
        totals = np.array([np.bincount(self.clusters, own) for own in pulls])
        return np.fmax(simple, standardized(np.linalg.norm(totals, axis=1), 0 * spread, spread))


def indexed(columns: Mapping[str, Any], lines: Sequence[Line]) -> pd.DataFrame:
    return pd.DataFrame(columns, pd.Index([line.label for line in lines], name="covariate"))


def under(frame: pd.DataFrame, **keys: Any) -> pd.DataFrame:
    """With further outer levels on its index."""
    own = frame.index
    inner = own if isinstance(own, pd.MultiIndex) else pd.MultiIndex.from_arrays([own])
    levels = [*([key] for key in keys.values()), *inner.levels]
    codes = [*np.zeros((len(keys), len(own)), dtype=int), *inner.codes]
    names = [*keys, *own.names]
    return frame.set_axis(pd.MultiIndex(levels, codes, names=names, verify_integrity=False))


def _where(frame: pd.DataFrame, key: Any) -> str:
    """A row's contrast, regime and period, as far as the table has them."""
    levels = frame.index.names[:-1]
    return ", ".join(f"{level} {label(one)}" for level, one in zip(levels, key, strict=False))


class Balanced(Results):
    """Results with `balance`, its plot, and its check in `diagnostics`."""

    _imbalance = "standardized difference"

    @abstractmethod
    def _comparisons(self) -> Iterator[pd.DataFrame]:
        """The parts of the table, from `Weighted.differences`."""

    @property
    def _no_balance(self) -> str:
        """The reason, if there is no table."""
        return "There are no covariates to balance." * self._balance.empty

    @property
    def _randomized(self) -> bool:
        """Whether nothing but chance sets the groups apart."""
        return False

    @cached_property
    def _balance(self) -> pd.DataFrame:
        if not (frames := [*self._comparisons()]):
            return pd.DataFrame(columns=[*STAGES, "chance"])
        frame = pd.concat(frames)
        alone = "contrast" in frame.index.names and len(frame.index.unique("contrast")) == 1
        return frame.droplevel("contrast") if alone else frame

    @over_sets(averaged)
    def balance(self) -> pd.DataFrame:
        """Each covariate's standardized difference `before` and `after` weighting, and its means.

        There is a row for each variable of the data, whatever the formula makes of it, and for
        each level of a category. Arms are compared with the reference or with another population,
        and over time in each period. For a policy, the weighted rows are compared with the cohort
        under it. Along a dose, `before` and `after` are correlations with it.

        Examples
        --------
        >>> import tmlepy as tp
        >>> res = tp.tmle("death ~ qsmk | ns(age, 3)", tp.datasets.load("nhefs")).fit("glm")
        >>> res.balance().loc["age", ["mean_before[0]", "mean_before[1]"]].round().tolist()
        [43.0, 47.0]
        """
        if self._no_balance:
            raise TmlepyError(self._no_balance)
        return self._balance.drop(columns="chance")

    def _plot_balance(self, ax: Any, alpha: float) -> Any:
        return plots.love(ax, self.balance()[STAGES], f"Absolute {self._imbalance}")

    def _weight_blocks(self) -> Iterator[Block]:
        if self._no_balance:
            return
        frame, rows = self.balance()[STAGES], list[list[str]]()
        # As in a trial, weights that change nothing would only repeat Table 1.
        if np.allclose(frame["before"], frame["after"], atol=0.005):
            return
        for where, run in groupby(frame.itertuples(), lambda row: _where(frame, row[0])):
            rows += [[capitalized(where)]] * bool(where)
            rows += [[key[-1] if where else key, *map(decimal, own)] for key, *own in run]
        # Over many periods or policies, the figure alone gives each covariate's worst.
        if len(rows) <= LONGEST_TABLE:
            header = ["", "Before weighting", "After weighting"]
            yield Table(f"Balance: each covariate's {self._imbalance}", header, rows)
        yield pictured(self, "balance")

    @over_sets(gathered)
    def _findings(self) -> list[Finding]:
        findings = super()._findings()
        return findings if self._no_balance else [*findings, self._balance_finding()]

    def _balance_finding(self) -> Finding:
        frame = self._balance
        size = frame["after"].abs().fillna(0)
        # One over the squared error is about the size of the smaller group.
        error = frame["chance"].to_numpy()
        by_chance = -special().stdtrit(error**-2, FALSE_ALARMS / 2 / len(frame)) * error
        limit = np.fmin(np.fmax(by_chance, MOST_IMBALANCE), LARGE_IMBALANCE)
        faulty = size[size.to_numpy() > (LARGE_IMBALANCE if self._randomized else limit)]
        row = int(size.argmax())
        name = frame.index.get_level_values("covariate")[row]
        where = ", ".join(filter(None, [name, _where(frame, frame.index[row])]))
        finding = (
            f"After weighting, the largest {self._imbalance} is {size.iloc[row]:.2f} ({where})."
        )
        if self._randomized and faulty.empty:
            return Finding("Balance", f"{finding} In a randomized trial, that is chance.")
        if faulty.empty:
            small = " A study of this size can show that by chance."
            return Finding("Balance", finding + small * bool(size.max() > MOST_IMBALANCE))
        names = faulty.sort_values(ascending=False).index.unique("covariate")
        remedy = "Look for a lack of overlap, or let the model behind the weights bend more."
        if self._randomized:
            remedy = "Chance can do this in a small trial. In a large one, check the allocation."
        return Finding(
            "Balance",
            f"{finding} The weights leave imbalance in {listing(names, 4)}.",
            "The estimate leans on the outcome model there. " + remedy,
        )
