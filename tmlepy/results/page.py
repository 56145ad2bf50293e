"""A report's page: numbered tables and figures in one HTML file that needs nothing else."""

import base64
import io
import itertools
import math
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from tmlepy.errors import TmlepyError
from tmlepy.lazy import load
from tmlepy.results.findings import Diagnostics
from tmlepy.results.table import WIDTH, Displayed, Table

# In characters, on paper.
LINE, WIDEST_STUB = 112, 30
DPI = 180
STYLE = """
@page { margin: 18mm }
body { max-width: 52rem; margin: 2rem auto; padding: 0 1.2rem; color: #1a1a1a; background: #fff;
  font: 16px/1.5 Georgia, "Times New Roman", serif; overflow-wrap: break-word }
h1, h2, table, figcaption, dt, .checks { font-family: system-ui, Arial, sans-serif }
h1 { font-size: 1.55em; line-height: 1.25 }
h2 { font-size: 1.15em; margin-top: 2em; border-bottom: 1px solid #bbb; break-after: avoid }
p { white-space: pre-wrap }
dl { display: grid; grid-template-columns: 8em minmax(0, 1fr); gap: .4em 1em }
dt { font-weight: 600; font-size: .9em; padding-top: .1em }
dd { margin: 0 }
.table { overflow-x: auto; margin: 1.4em 0 }
table { width: 100%; border-collapse: collapse; font-size: .82em;
  font-variant-numeric: tabular-nums }
table:not(:has(td + td)) { max-width: 34em }
caption:has(b:empty) { display: none }
caption { padding-bottom: .4em; break-after: avoid }
th, td { padding: .15em .5em; vertical-align: top }
thead { border-top: 2px solid; border-bottom: 1px solid }
thead th { vertical-align: bottom }
tbody { border-bottom: 2px solid }
tbody th { font-weight: normal; white-space: pre-wrap; min-width: 10.5em }
tbody td { white-space: nowrap }
tfoot { display: table-row-group; color: #444; font-size: .92em }
tfoot td { padding-top: .5em }
tr, figure, .short, .checks div { break-inside: avoid }
figure { margin: 1.6em 0 }
img { display: block; max-width: 100%; max-height: 220mm; object-fit: contain; margin: auto }
figcaption { font-size: .82em; margin-top: .4em }
.checks { font-size: .86em }
.checks div { display: grid; grid-template-columns: 11em minmax(0, 1fr); gap: 1em;
  padding: .25em .6em; border-left: 4px solid transparent }
.checks .flagged { border-color: #d55e00; background: #fdf3ec }
@media print { body { max-width: none; margin: 0; padding: 0; font-size: 10.5pt }
  .table { overflow: visible } }
"""


class Figure(NamedTuple):
    """`draw` returns matplotlib axes. It is called only once the page is needed."""

    draw: Callable[[], Any]
    caption: str


# A paragraph, terms with their definitions, or something that displays itself.
type Block = str | Mapping[str, str] | Table | Diagnostics | Figure


class Report(Displayed):
    """An analysis on one page. `save` writes it to a file, and a notebook displays it."""

    def __init__(self, title: str, sections: Mapping[str, Sequence[Block]]) -> None:
        self._title = title
        self._sections = {heading: blocks for heading, blocks in sections.items() if blocks}

    def as_html(self) -> str:
        """The whole page, with its figures inside it."""
        return self._page

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page to a file, such as ``"report.html"``."""
        path = Path(path).expanduser()
        if path.suffix.lower() not in (".html", ".htm"):
            raise TmlepyError(
                f"A report is a web page, so its name must end in .html, unlike {path.name!r}. "
                "For a PDF, print that page from a browser."
            )
        path.write_text(self._page, encoding="utf-8", errors="xmlcharrefreplace")

    def as_text(self) -> str:
        """The same without its figures."""
        parts = [self._title]
        for heading, blocks in self._sections.items():
            parts += [f"{heading}\n{'~' * len(heading)}", *filter(None, map(_text, blocks))]
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        """In a frame, the page and the notebook cannot restyle each other."""
        return (
            f'<iframe title="Report" sandbox srcdoc="{escape(self._page)}" '
            'style="width:100%;height:45em;border:1px solid #bbb"></iframe>'
        )

    @cached_property
    def _page(self) -> str:
        title, body = escape(self._title), []
        tables, figures = itertools.count(1), itertools.count(1)
        for heading, blocks in self._sections.items():
            body.append(f"<h2>{escape(heading)}</h2>")
            for block in blocks:
                if isinstance(block, Figure):
                    body.append(_figure(block, next(figures)))
                elif isinstance(block, Table):
                    body += _tables(block, tables)
                else:
                    body.append(_words(block))
        return (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"<title>{title}</title><style>{STYLE}</style></head>\n"
            f"<body><h1>{title}</h1>\n{'\n'.join(body)}\n</body></html>\n"
        )


def _text(block: Block) -> str:
    if isinstance(block, Figure):
        return ""
    if isinstance(block, Displayed):
        return block.as_text()
    lines = block.splitlines() if isinstance(block, str) else map(": ".join, block.items())
    return "\n".join(textwrap.fill(line, WIDTH) for line in lines)


def _words(block: str | Mapping[str, str] | Diagnostics) -> str:
    if isinstance(block, str):
        return f"<p>{escape(block)}</p>"
    if isinstance(block, Diagnostics):
        rows = (
            f"<div{' class="flagged"' * bool(advice)}><b>{escape(check)}</b>"
            f"<span>{escape(finding)} <i>{escape(advice)}</i></span></div>"
            for check, finding, advice in block.findings
        )
        return f'<div class="checks">{"".join(rows)}</div>'
    terms = (f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in block.items())
    return f"<dl>{''.join(terms)}</dl>"


def _tables(table: Table, numbers: Iterator[int]) -> Iterator[str]:
    """One that is too wide for paper is continued below. Only one with a title has a number."""
    name, width = table.title and f"Table {next(numbers)}", len(table.header)
    full = [row for row in table.rows if len(row) > 1]
    stub, *others = (max(8, *map(len, column)) + 2 for column in zip(*full, strict=True))
    parts = 1 if any(table.groups) else math.ceil(sum(others) / (LINE - min(stub, WIDEST_STUB)))
    table = table._main_first() if parts > 1 else table
    size = math.ceil((width - 1) / parts)
    for columns in itertools.batched(range(1, width), size, strict=False):
        title = name and (f"{name}. {table.title}" if columns[0] == 1 else f"{name}, continued")
        notes = table.notes if columns[-1] == width - 1 else ()
        part = replace(table._of_columns(columns), title=title, notes=notes)
        yield f'<div class="table{" short" * (len(part.rows) < 25)}">{part.as_html()}</div>'


def _figure(figure: Figure, number: int) -> str:
    pyplot, file = load("matplotlib.pyplot"), io.BytesIO()
    with pyplot.ioff():
        drawn = figure.draw().get_figure(root=True)
        drawn.savefig(file, format="png", dpi=DPI, metadata={"Software": None})
        pyplot.close(drawn)
    source, caption = base64.b64encode(file.getvalue()).decode(), escape(figure.caption)
    return (
        f'<figure><img src="data:image/png;base64,{source}" alt="{caption}" '
        f'width="{drawn.get_figwidth() * 92:.0f}">'
        f"<figcaption><b>Figure {number}.</b> {caption}</figcaption></figure>"
    )
