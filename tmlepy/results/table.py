"""The one table renderer: text, HTML and LaTeX, with the user's text kept as text."""

import html
import re
import textwrap
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import field, replace
from itertools import groupby, takewhile, zip_longest
from typing import Any

import pandas as pd

from tmlepy.record import record
from tmlepy.results import latex

WIDTH = 100
NARROWEST_STUB, WIDEST_STUB = 14, 44
WIDEST_HEADING = 28
GAP = 2


class Displayed(ABC):
    """An object that shows itself as text in a terminal, and as HTML in a notebook."""

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()

    @abstractmethod
    def as_text(self) -> str: ...

    @abstractmethod
    def as_html(self) -> str: ...


def wrapped(text: str, width: int = WIDTH, **options: Any) -> list[str]:
    """As `textwrap.wrap`, which is slow to find that most cells fit on one line."""
    if len(text) <= width and text.isprintable() and "initial_indent" not in options:
        return [text.rstrip()] if text.strip() else []
    return textwrap.wrap(text, width, **options)


def plain_html(tag: str, inside: str) -> str:
    """The classes keep a notebook from typesetting a label's dollar signs as mathematics."""
    return f'<{tag} class="tex2jax_ignore mathjax_ignore">{inside}</{tag}>'


@record
class Table(Displayed):
    """A table that displays itself. `frame` holds its figures, unrounded.

    A row of one cell is a heading for the rows below it. `groups` has a label for each column,
    shown once over each run of equal ones. In a `tight` table, the header may wrap. `main` is the
    heading of a column that comes first if the table is cut for paper.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    subtitle: str = ""
    frame: pd.DataFrame = field(default_factory=pd.DataFrame)
    groups: Sequence[str] = ()
    tight: bool = False
    main: str = ""

    def _main_first(self) -> Table:
        if self.main not in self.header[1:] or any(self.groups):
            return self
        start = self.header.index(self.main, 1)
        end = start + 1 + len([*takewhile(latex.FOLLOWS.search, self.header[start + 1 :])])
        return self._of_columns(
            [*range(start, end), *range(1, start), *range(end, len(self.header))]
        )

    def _of_columns(self, columns: Sequence[int]) -> Table:
        """The labels of the rows, and these columns after them."""
        header, *rows = (
            [row[0], *(row[i] for i in columns if len(row) > 1)]
            for row in (self.header, *self.rows)
        )
        return replace(self, header=header, rows=rows)

    def _spans(self, columns: Iterable[int]) -> list[tuple[str, list[int]]]:
        """Runs of columns that stay together, with their label."""
        if not any(self.groups):
            return [("", [column]) for column in columns]
        return [(label, [*run]) for label, run in groupby(columns, self.groups.__getitem__)]

    def as_text(self) -> str:
        """The table within 100 columns; one that is wider is cut into panels."""
        panels = list(self._panels())
        width = max(len(line) for panel in panels for line in panel)
        width = min(WIDTH, max(width, 72, len(self.title) + GAP + len(self.subtitle)))
        lines = [*wrapped(self.title, width), *wrapped(self.subtitle, width)]
        if len(self.title) + GAP + len(self.subtitle) <= width:
            lines = [(self.title + self.subtitle.rjust(width - len(self.title))).rstrip()]
        lines.append("=" * width)
        for panel in panels:
            lines += [*panel, "-" * width]
        for note in self.notes:
            lines += wrapped(note, width, subsequent_indent="  ", break_on_hyphens=False)
        return "\n".join(lines)

    def _panels(self) -> Iterator[list[str]]:
        full = [row for row in self.rows if len(row) > 1]
        stub = min(WIDEST_STUB, max(len(row[0]) for row in [self.header, *full]))
        widths = [
            GAP + max(min(len(heading), WIDEST_HEADING), *(len(row[i]) for row in full), 1)
            for i, heading in enumerate(self.header)
        ]
        # Headings and then labels wrap before the table is cut.
        if self.tight and stub + sum(widths[1:]) > WIDTH:
            widths = [
                GAP + max(map(len, [*_lines(heading, 11), *(row[i] for row in full)]))
                for i, heading in enumerate(self.header)
            ]
        if (room := WIDTH - sum(widths[1:])) >= NARROWEST_STUB and not any(self.groups):
            stub = min(stub, room)
        chosen: list[int] = []
        for label, run in self._spans(range(1, len(self.header))):
            widths[run[0]] += max(bool(label), len(label) + GAP - sum(widths[i] for i in run))
            if chosen and stub + sum(widths[i] for i in chosen + run) > WIDTH:
                yield self._panel(stub, chosen, widths)
                chosen = []
            chosen += run
        yield self._panel(stub, chosen, widths)

    def _panel(self, stub: int, columns: list[int], widths: list[int]) -> list[str]:
        lines = []
        if any(self.groups):
            spans = ((label, sum(widths[i] for i in run)) for label, run in self._spans(columns))
            ruled = (
                (one and f" {one} ".center(room - GAP, "-")).rjust(room) for one, room in spans
            )
            lines.append(" " * stub + "".join(ruled))
        for row in [self.header, *self.rows]:
            if len(row) == 1:
                lines += wrapped(row[0], WIDTH) or [""]
                continue
            cells = [_lines(row[i], widths[i] - GAP) for i in columns]
            for first, *rest in zip_longest(_stub_lines(row[0], stub), *cells, fillvalue=""):
                aligned = map(str.rjust, rest, map(widths.__getitem__, columns), strict=True)
                lines.append((first.ljust(stub) + "".join(aligned)).rstrip())
        return lines

    def as_html(self) -> str:
        def line(row: Sequence[str], tag: str) -> str:
            first, *rest = map(html.escape, row)
            if not rest:
                span = f'colspan="{len(self.header)}"'
                return f'<tr><th {span} style="text-align:left"><i>{first}</i></th></tr>'
            # An interval stays on one line.
            looks = (";white-space:nowrap" * cell.startswith("(") for cell in rest)
            cells = "".join(
                f'<{tag} style="text-align:right{look}">{cell}</{tag}>'
                for cell, look in zip(rest, looks, strict=True)
            )
            return f'<tr><th style="text-align:left;white-space:pre-wrap">{first}</th>{cells}</tr>'

        spans = "".join(
            f'<th colspan="{len(run)}" style="text-align:center">{html.escape(label)}</th>'
            for label, run in self._spans(range(len(self.groups)))
        )
        over = f"<tr>{spans}</tr>" * any(self.groups)
        notes = "<br>".join(map(html.escape, self.notes))
        return "\n".join(
            [
                '<table class="tmlepy tex2jax_ignore mathjax_ignore">',
                f'<caption style="caption-side:top;text-align:left"><b>{html.escape(self.title)}'
                f"</b><br>{html.escape(self.subtitle)}</caption>",
                f"<thead>{over}{line(self.header, 'th')}</thead><tbody>",
                *(line(row, "td") for row in self.rows),
                f'</tbody><tfoot><tr><td colspan="{len(self.header)}" '
                f'style="text-align:left;min-width:{24 * bool(notes)}em">'
                # The notes fill the table's width, and do not add to it.
                f'<div style="width:0;min-width:100%">{notes}</div></td></tr></tfoot></table>',
            ]
        )

    def as_latex(self) -> str:
        """LaTeX that needs no package. A wide table is cut into panels, a long one into pages."""
        caption = ". ".join(filter(None, [self.title, self.subtitle]))
        own = self._main_first() if latex.is_cut(self.header, self.rows, self.groups) else self
        return latex.table(caption, own.header, own.rows, own.groups, own.notes)


def under_headings(blocks: Iterable[tuple[str, Iterable[list[str]]]]) -> list[list[str]]:
    """Blocks of rows, with a heading wherever it changes. Among others, a blank one is overall."""
    runs = [(heading, [*run]) for heading, run in groupby(blocks, lambda block: block[0])]
    headed = any(heading for heading, _ in runs)
    return [
        row
        for heading, run in runs
        for rows in ([[f"{heading or 'Overall'}:"]] * headed, *(rows for _, rows in run))
        for row in rows
    ]


def _lines(cell: str, width: int) -> list[str]:
    """textwrap would not break "g-computation" at its hyphen."""
    if len(cell) > width and len(parts := re.split("(?<=[a-z]-)", cell)) == 2:
        return [line for part in parts for line in wrapped(part, width)]
    return wrapped(cell, width)


def _stub_lines(label: str, width: int) -> list[str]:
    """A name that must break does so before its bracket."""
    if len(label) <= width:
        return [label]
    if max(map(len, label.split()), default=0) > width:
        label = label.replace("[", " [")
    return wrapped(label, width) or [""]


class Summarized:
    """An object that displays as its summary."""

    def summary(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
