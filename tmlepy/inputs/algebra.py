"""Multiply out a formula's `+`, `-`, `*`, `/`, `:` and `^`.

formulaic's parser would take longer than a small fit, and time in the square of a sum's length.
"""

from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from typing import Any

from tmlepy.inputs.limits import check_products

# Terms in order, by their set of factors, so that b:a is a:b. A number is a factor too, as text.
type Sum = dict[frozenset[Hashable], tuple[Any, ...]]

SIGNS = ("+", "-")


def total(terms: Iterable[tuple[Any, ...]]) -> Sum:
    found: Sum = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    return found


def expand(items: Sequence[Sum | str]) -> list[tuple[Any, ...]]:
    """The terms, main terms first. Nonsense raises a SyntaxError."""
    return sorted(_sum(deque([*items, "end"]), "end").values(), key=len)


def _sum(rest: deque[Any], end: str) -> Sum:
    terms: Sum = {}
    while True:
        removed = False
        while rest[0] in SIGNS:
            removed ^= rest.popleft() == "-"
        for key, term in _product(rest).items():
            if removed:
                terms.pop(key, None)
            else:
                terms.setdefault(key, term)
        if rest[0] not in SIGNS:
            if rest.popleft() != end:
                raise SyntaxError
            return terms


def _product(rest: deque[Any]) -> Sum:
    left = _interaction(rest)
    while rest[0] in ("*", "/"):
        nested, right = rest.popleft() == "/", _interaction(rest)
        if nested and not left:
            raise SyntaxError
        outer = total([(*chain(*left.values()),)])
        added = [_crossed(outer, right)] if nested else [right, _crossed(left, right)]
        left = total(term for part in (left, *added) for term in part.values())
    return left


def _interaction(rest: deque[Any]) -> Sum:
    left = _power(rest)
    while rest[0] in (":", "%in%"):
        rest.popleft()
        left = _crossed(left, _power(rest))
    return left


def _power(rest: deque[Any]) -> Sum:
    terms = base = _operand(rest)
    if rest[0] in ("^", "**"):
        rest.popleft()
        match [*_operand(rest).values()]:
            case [(str(power),)]:
                for _ in range(1, min(int(power), len(base))):
                    terms = _crossed(terms, base)
            case _:
                raise SyntaxError
    return terms


def _operand(rest: deque[Any]) -> Sum:
    if isinstance(item := rest.popleft(), dict):
        return item
    if item != "(":
        raise SyntaxError
    return _sum(rest, ")")


def _crossed(left: Sum, right: Sum) -> Sum:
    check_products(len(left) * len(right))
    return total((*dict.fromkeys(a + b),) for a in left.values() for b in right.values())
