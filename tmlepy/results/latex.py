"""A table as LaTeX that needs no package, and fits the page in width and in length."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate, groupby

from tmlepy.lazy import load

# The standard article's page in 8-point type: its width in ems, and its length in lines.
WIDTH, LINES = 40.5, 52
GAP, NARROWEST_STUB, WIDEST_CELL = 0.8, 9.0, 14.0
ESCAPES = {
    **{sign: "\\" + sign for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # After a line break, a bracket or a star would be read as that command's argument.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
# Columns that stay beside the estimate before them.
FOLLOWS = re.compile("% CI$|^p-value$|^missing info$")
INTERVAL = r"\(-?(?:\d[\d.,e+-]*|inf), -?(?:\d[\d.,e+-]*|inf)\)"
WORD = re.compile(rf"{INTERVAL}\S*|\S+")
# Letters and marks that LaTeX's default font encoding lacks.
NEEDS_T1 = re.compile(r"\\(k|th|dh|dj|ng|guil\w+|quot\w+base)\b", re.IGNORECASE)
# What pylatexenc writes outside mathematics, or with packages that \ifdefined would miss.
UNUSABLE = re.compile(
    r"^\{?\\(varepsilon|acute|Upsilon|flat|natural|sharp)|\\(sqsu.set\b|leadsto|boldsymbol)"
)

type Rows = Sequence[Sequence[str]]


@cache
def _character(one: str) -> str:
    if one.isspace() or unicodedata.category(one) == "Cc":
        return " "
    if one.isascii():
        return ESCAPES.get(one, one)
    encode = load("pylatexenc.latexencode").unicode_to_latex
    code = encode(one, unknown_char_policy="keep", unknown_char_warning=False)
    if NEEDS_T1.search(code):
        return rf"{{\fontencoding{{T1}}\selectfont{code}}}"
    # XeLaTeX and LuaLaTeX read any character. Where pdflatex cannot, it shows the number.
    otherwise = rf"\ifdefined\Umathchar {one}\else{{[U+{ord(one):04X}]}}\fi{{}}"
    commands = [name for name in re.findall(r"\\[A-Za-z]+", code) if name != r"\ensuremath"]
    if code == one or UNUSABLE.search(code):
        return otherwise
    if not commands or re.fullmatch("[\u0391-\u03c9≤≥±≠]", one):
        return f"{{{code}}}"
    return rf"\ifdefined{commands[-1]}{{{code}}}\else{otherwise}\fi{{}}"


def escaped(text: str) -> str:
    text = unicodedata.normalize("NFC", text).replace("<=", "≤").replace(">=", "≥")
    return "".join(map(_character, text))


def _ems(text: str) -> float:
    """About how wide text is in LaTeX's own font, and seldom less than that."""
    wide = sum(one.isupper() or one in "mw%+-<=>&#@" or not one.isascii() for one in text)
    narrow = sum(one in " .,:;()[]|!'fijlrt" for one in text)
    unwritten = sum(ord(one) >= 0x400 and one.isalpha() for one in text)
    return 0.52 * len(text) + 0.28 * wide - 0.17 * narrow + 4 * unwritten


def _depth(text: str, width: float) -> int:
    """The lines that text takes."""
    lines, used = 1, 0.0
    for size in map(_ems, WORD.findall(text)):
        if used and used + size > width:
            lines, used = lines + 1, 0
        lines, used = lines + int(size // (width + 0.01)), used + size + _ems(" ")
    return lines


def _cell(text: str, width: float) -> str:
    """A word or an interval breaks only if too long, and best at a bracket or an underscore."""
    words = (
        re.findall(r".[^\[_]{0,10}_?", word) if _ems(word) > width else [word]
        for word in WORD.findall(text)
    )
    each = (r"\allowbreak{}".join(map(escaped, parts)) for parts in words)
    written = " ".join(rf"\mbox{{{one}}}" if re.fullmatch(INTERVAL, one) else one for one in each)
    return r"\quad " * text.startswith(" ") + re.sub(r"(^|[ (])-(?=\d)", r"\1$-$", written)


def _panels(header: Sequence[str], rows: Rows, groups: Sequence[str]) -> Iterator[dict[int, float]]:
    """The width of each column in each panel. Cells wrap before the table is cut."""
    columns = [*zip(header, *(row for row in rows if len(row) > 1), strict=True)]
    stub = max(_ems(cell) + cell.startswith(" ") for cell in columns[0]) + 0.5
    least = min(stub, NARROWEST_STUB)
    words = [max(map(_ems, WORD.findall(" ".join(column))), default=1) for column in columns]
    whole = [max(word, *map(_ems, one[1:]), 1) for word, one in zip(words, columns, strict=True)]
    headed = [max(size, _ems(heading)) for size, heading in zip(whole, header, strict=True)]
    for sizes in (headed, whole, words):
        widths = {i: min(size, WIDEST_CELL) for i, size in enumerate(sizes) if i}
        if least + sum(widths.values()) + GAP * len(header) <= WIDTH:
            break
    else:
        widths = {i: min(size, WIDEST_CELL) for i, size in enumerate(whole) if i}

    def room(chosen: Sequence[int]) -> float:
        return WIDTH - GAP - sum(widths[i] + GAP for i in chosen)

    panels: list[list[int]] = [[]]
    owners = [*accumulate(not FOLLOWS.search(heading) for heading in header)]
    for _, members in groupby(widths, lambda i: groups[i] if any(groups) else owners[i]):
        run = [*members]
        for together in [run] if room(run) >= least else [[i] for i in run]:
            if panels[-1] and room(panels[-1] + together) < least:
                panels.append([])
            panels[-1] += together
    for chosen in panels:
        yield {0: min(stub, room(chosen))} | {i: widths[i] for i in chosen}


def is_cut(header: Sequence[str], rows: Rows, groups: Sequence[str]) -> bool:
    return len([*_panels(header, rows, groups)]) > 1


def _share(width: float) -> str:
    return rf"{math.floor(1e3 * width / WIDTH) / 1e3:.3f}\linewidth"


def _span(label: str, widths: Sequence[float], style: str) -> tuple[str, int]:
    """The code of a cell over several columns, and the lines that it takes."""
    width = sum(widths) + GAP * (len(widths) - 1)
    code = (
        rf"\multicolumn{{{len(widths)}}}{{p{{{_share(width)}}}}}{{{style} {_cell(label, width)}}}"
    )
    return code, _depth(label, width)


def _row(row: Sequence[str], widths: dict[int, float]) -> tuple[str, int]:
    """A row's code, and the lines that it takes."""
    if len(row) == 1:
        code, depth = _span(row[0], [*widths.values()], r"\raggedright\itshape")
        return code + r" \tabularnewline", depth
    first, *rest = (_cell(row[i], width) for i, width in widths.items())
    code = " & ".join([rf"\raggedright {first}", *(rf"\raggedleft {cell}" for cell in rest)])
    return code + r" \tabularnewline", max(_depth(row[i], width) for i, width in widths.items())


def _top(header: Sequence[str], groups: Sequence[str], widths: dict[int, float]) -> tuple[str, int]:
    """The start of a tabular, down to the rule under its header."""
    columns = "".join(f"p{{{_share(width)}}}" for width in widths.values())
    runs = groupby(widths, groups.__getitem__) if any(groups) else ()
    spans = [_span(label, [widths[i] for i in run], r"\centering") for label, run in runs]
    over = [" & ".join(code for code, _ in spans) + r" \tabularnewline"] * bool(spans)
    code, depth = _row(header, widths)
    lines = [rf"\begin{{tabular}}{{{columns}}}", r"\hline", *over, code, r"\hline"]
    return "\n".join(lines), depth + max((depth for _, depth in spans), default=0) + 1


def _blocks(rows: Rows) -> Iterator[list[Sequence[str]]]:
    """Rows that stay on one page: an estimate with its interval, under any heading."""
    block: list[Sequence[str]] = []
    for row in rows:
        if block and len(block[-1]) > 1 and (len(block) > 8 or not row[0].startswith(" ")):
            yield block
            block = []
        block.append(row)
    yield block


def table(
    caption: str, header: Sequence[str], rows: Rows, groups: Sequence[str], notes: Sequence[str]
) -> str:
    """A table environment for each page. Those after the first continue it, under its number."""
    pages: list[list[str]] = [[]]
    room = length = LINES - 2 * _depth(caption, 0.7 * WIDTH)
    end = "\\hline\n\\end{tabular}\\par\\smallskip"
    for widths in _panels(header, rows, groups):
        (top, top_depth), begun = _top(header, groups, widths), False
        for block in _blocks(rows):
            lines = [_row(row, widths) for row in block]
            depth = sum(depth for _, depth in lines)
            if pages[-1] and depth + top_depth * (not begun) > room:
                pages[-1] += [end] * begun
                pages.append([])
                room, begun = length, False
            pages[-1] += [top] * (not begun) + [code for code, _ in lines]
            room, begun = room - depth - top_depth * (not begun), True
        pages[-1].append(end)
    for note in notes:
        if (depth := _depth(note, WIDTH)) > room:
            pages.append([])
            room = length
        pages[-1].append(rf"{{\raggedright {_cell(note, WIDTH)}\par}}")
        room -= depth
    return "\n".join(
        line
        for number, page in enumerate(pages)
        for line in (
            r"\begin{table}[!htbp]",
            *[r"\addtocounter{table}{-1}"] * bool(number),
            rf"\caption{'[]' * bool(number)}{{{escaped(caption)}{' (continued)' * bool(number)}}}",
            r"\smallskip\centering\fontsize{8}{9.5}\selectfont",
            rf"\setlength{{\tabcolsep}}{{{_share(GAP / 2)}}}",
            *page,
            r"\end{table}",
        )
    )
