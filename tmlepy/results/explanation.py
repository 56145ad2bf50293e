"""An explanation's steps, their tables, and how they are displayed."""

import html
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags, Floats, Ints
from tmlepy.inputs.rows import Alignment
from tmlepy.record import record
from tmlepy.results.table import WIDTH, Displayed, Table, plain_html, wrapped

# Lines with a value for each row, by their heading or by a group and a heading.
type Columns = Mapping[Any, Any]

SIGNS = {
    r"\mid": "|",
    r"\le": "<=",
    r"\ge": ">=",
    r"\qquad": "  ",
    r"\left": "",
    r"\right": "",
    r"\bar ": "",
    r"\hat": "",
    r"\propto": "is proportional to",
    r"\approx": "~",
    "^*": "*",
    r"^\top": "'",
}


class ExplainedStep(NamedTuple):
    """`latex` has a formula on each line, and `formula` the same as plain text."""

    title: str
    latex: str
    words: str
    rows: Table

    @property
    def formula(self) -> str:
        return "\n".join(map(plain, self.latex.splitlines()))


def step(title: str, formulas: Iterable[str], words: Iterable[str], rows: Table) -> ExplainedStep:
    """What several means have in common is said once."""
    latex, sentences = (dict.fromkeys(filter(None, parts)) for parts in (formulas, words))
    return ExplainedStep(title, "\n".join(latex), " ".join(sentences), rows)


def for_each(values: Iterable[float], names: Iterable[str]) -> str:
    """Write '0.1 for a; 0.2 for b'."""
    return "; ".join(f"{value:.4g} for {name}" for value, name in zip(values, names, strict=True))


def plain(latex: str) -> str:
    """A formula for a terminal."""

    def grouped(part: str) -> str:
        return f"({part})" if " " in re.sub(r"\([^()]*\)|\[[^]]*\]", "", part) else part

    def fraction(parts: re.Match[str]) -> str:
        whole = f"{grouped(parts[1])} / {grouped(parts[2])}"
        return f"({whole})" if parts.string.startswith((r" \,", r" \sum"), parts.end()) else whole

    signs = "|".join(map(re.escape, sorted(SIGNS, key=len, reverse=True)))
    text, before = re.sub(signs, lambda sign: SIGNS[sign[0]], latex), ""
    while text != before:
        before, text = text, re.sub(r"\\(?:text|operatorname)\{([^{}]*)\}", r"\1", text)
        text = re.sub(r"_\{([^{}]*)\}|_(\w)", r"[\1\2]", text)
        text = re.sub(r"(\^|\\sqrt)\{([^{}]*)\}", r"\1(\2)", text)
        text = re.sub(r"\\frac\{([^{}]*)\}\{([^{}]*)\}", fraction, text)
    return " ".join(re.sub(r"\\,?", "", text).split())


@record
class Explanation(Displayed):
    """The `steps` of a fit. Each has its formulas, its words, and its numbers as `rows.frame`.

    Examples
    --------
    >>> import tmlepy as tp
    >>> res = tp.tmle("death ~ qsmk | age", tp.datasets.load("nhefs")).fit("glm")
    >>> res.explain().steps[3].formula
    'H(a, W) = 1 / g(a | W)'
    """

    title: str
    steps: Sequence[ExplainedStep]

    def as_text(self) -> str:
        lines = wrapped(self.title)
        for number, one in enumerate(self.steps, 1):
            lines += ["", *wrapped(f"{number}. {one.title}")]
            lines += chain(*(_indented(formula, 5) for formula in one.formula.splitlines()))
            lines += _indented(one.words, 3)
            if one.rows.rows:
                lines += [line for line in one.rows.as_text().splitlines() if line.strip("=- ")]
        return "\n".join(lines)

    def as_html(self) -> str:
        return "\n".join(self._blocks("<p>$${}$$</p>"))

    def _repr_markdown_(self) -> str:
        """For a site that typesets formulas in Markdown, but not in HTML."""
        return "\n\n".join(self._blocks("$${}$$"))

    def _blocks(self, formula: str) -> Iterable[str]:
        """Only the formulas are typeset; the user's own labels stay text."""
        yield plain_html("p", f"<b>{html.escape(self.title)}</b>")
        for number, one in enumerate(self.steps, 1):
            yield plain_html("h4", html.escape(f"{number}. {one.title}"))
            yield from map(formula.format, one.latex.splitlines())
            yield plain_html("p", html.escape(one.words))
            if one.rows.rows:
                yield one.rows.as_html()


def _indented(text: str, indent: int) -> list[str]:
    return [" " * indent + line for line in wrapped(text, WIDTH - indent)]


def tabled(frame: pd.DataFrame, names: Iterable[str] | None = None) -> Table:
    """Figures to four digits. Two levels of columns are groups and their headings."""

    def written(value: Any) -> str:
        return (
            value if isinstance(value, str) else "" if math.isnan(value) else f"{value + 0.0:.4g}"
        )

    lines = zip(
        map(str, frame.index) if names is None else names, frame.to_numpy().tolist(), strict=True
    )
    header, groups = (["", *map(str, frame.columns.get_level_values(at))] for at in (-1, 0))
    if frame.columns.nlevels == 1:
        groups = []
    elif len({*groups} - {""}) == sum(map(bool, groups)):  # No group has two columns.
        pairs = zip(header, groups, strict=True)
        header, groups = [f"{one} for {group}" if group else one for one, group in pairs], []
    cells = [[name, *map(written, line)] for name, line in lines]
    return Table("", header, cells, frame=frame, groups=groups)


NO_ROWS = Table("", [""], [])


def first_of_each(groups: Iterable[Flags], most: int) -> Ints:
    """Up to so many rows for each group, none of them twice."""
    groups = [*groups]
    most *= len(groups)
    turns = chain(*zip_longest(*(np.flatnonzero(rows)[:most] for rows in groups)))
    return np.sort([row for row in dict.fromkeys(turns) if row is not None][:most])


class Shown(NamedTuple):
    """The rows that the tables show, with their `labels` in the user's frame."""

    positions: Ints
    labels: Sequence[Any]
    names: Sequence[str]

    @classmethod
    def of(cls, positions: Ints, alignment: Alignment, noun: str = "row") -> Shown:
        labels = alignment.labels(positions)
        return cls(positions, labels, [f"{noun} {label}" for label in labels])

    def _frame(self, columns: Columns) -> pd.DataFrame:
        """A line is one value for all, or ends with the last row that is still followed."""

        def shown(line: Floats) -> Floats:
            rows, values = self.positions * (len(line) > 1), np.full(len(self.positions), np.nan)
            values[rows < len(line)] = line[rows[rows < len(line)]]
            return values

        return pd.DataFrame({key: shown(np.ravel(line)) for key, line in columns.items()})

    def table(self, columns: Columns) -> Table:
        return tabled(self._frame(columns).set_axis(pd.Index(self.labels)), self.names)

    def over(self, periods: Mapping[str, Columns]) -> Table:
        """Each row in each of some periods or stages."""
        if len(periods) == 1:
            return self.table(*periods.values())
        frame = pd.concat({name: self._frame(own) for name, own in periods.items()}).swaplevel()
        frame = frame.iloc[np.argsort(frame.index.get_level_values(0), kind="stable")]
        keys = [*dict.fromkeys(chain(*periods.values()))]
        groups = [group for group, _ in keys]
        frame = frame[sorted(keys, key=lambda key: groups.index(key[0]))].dropna(how="all")
        names = [f"{self.names[row]}, {when}" for row, when in frame.index]
        index = pd.MultiIndex.from_tuples([(self.labels[row], when) for row, when in frame.index])
        return tabled(frame.set_axis(index), names)
