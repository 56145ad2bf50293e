"""Markdown tables, and their places in the docs."""

import re
from math import isnan
from pathlib import Path

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"(<!-- study (\S+) -->\n).*?(<!-- end \2 -->)", re.DOTALL)


def percent(share):
    return "" if isnan(share) else f"{100 * share:.1f}"


def duration(seconds):
    if isnan(seconds):
        return ""
    if seconds < 0.9995:
        return f"{1000 * seconds:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:,.0f} s"


def line(row):
    cells = (f"{cell:,}" if isinstance(cell, int) else str(cell) for cell in row)
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def markdown(rows):
    """The first row is the header. A column of figures is set to the right."""
    header, *body = rows
    rule = "".join(
        "--:|" if all(re.match(r"-?\d|$", str(cell)) for cell in cells) else "---|"
        for _, *cells in zip(*rows, strict=True)
    )
    return "\n".join([line(header), f"|{rule}", *map(line, body)])


def write(name, rows, docs=ROOT / "docs"):
    """Replace what lies between this study's markers, and return the page."""
    for page in docs.glob("*.md"):
        text = page.read_text(encoding="utf-8")
        for block in BLOCK.finditer(text):
            if block[2] == name:
                before, after = text[: block.end(1)], text[block.start(3) :]
                page.write_text(f"{before}\n{markdown(rows)}\n\n{after}", encoding="utf-8")
                return page
    raise LookupError(f"No page in {docs} has the markers of {name}.")
