"""Bracket the operators that bind differently in R, so that Python's parser reads them as R would.

From the tightest, R has `^`, a sign, `:`, the `%` operators, and then `*` and `/`.
"""

import keyword
import re
from collections.abc import Iterator, Mapping

RANGE = {":": "_range({}, {})"}
PERCENT = {"%%": "({} % {})", "%/%": "({} // {})", "%in%": "({} in {})"}
SIGNS = ("+", "-", "~")
LOOSER_THAN_NOT = ("and", "or", ",", "if", "else")


def bracketed(words: Iterator[str], opener: str = "") -> str:
    """Python's code for the words, up to the bracket that closes `opener`."""
    items: list[str] = []
    closer = ""
    for word in words:
        if opener and word in (")", "]"):
            closer = word
            break
        follows = bool(items) and _is_operand(items[-1]) and bool(re.match(r"[(\[]|\.\D", word))
        if word.endswith(("(", "[")):
            word += bracketed(words, "index" if follows and word == "[" else word)
        items.append(items.pop() + word if follows else word)
    return _bound(items, ranges=opener != "index") + closer


def _bound(items: list[str], ranges: bool) -> str:
    for at in reversed([i for i, item in enumerate(items) if item == "!"]):
        end = next((i for i in range(at, len(items)) if items[i] in LOOSER_THAN_NOT), None)
        items[at:end] = [f"(not {_bound(items[at + 1 : end], ranges)})"]
    return " ".join(_joined(_joined(items, RANGE if ranges else {}), PERCENT))


def _joined(items: list[str], operators: Mapping[str, str]) -> list[str]:
    """Make one item of each of these operators and its operands, from the left."""
    while at := next((i for i, item in enumerate(items[:-1]) if item in operators), None):
        start, end = at - 1, at + 2
        while start and (_is_tight(items, start - 1) or items[start] == "**"):
            start -= 1
        while end < len(items) and (_is_tight(items, end - 1) or items[end] == "**"):
            end += 1
        operands = " ".join(items[start:at]), " ".join(items[at + 1 : end])
        items[start:end] = [operators[items[at]].format(*operands)]
    return items


def _is_tight(items: list[str], at: int) -> bool:
    """Whether it is a power, or a sign that belongs to what follows."""
    return items[at] == "**" or (items[at] in SIGNS and not (at and _is_operand(items[at - 1])))


def _is_operand(item: str) -> bool:
    joins = keyword.iskeyword(item) and item.islower()
    return not joins and (item[-1].isalnum() or item[-1] in "_.'\")]")
