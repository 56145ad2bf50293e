"""A formula's parts and terms."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import chain

from tmlepy.errors import TmlepyError
from tmlepy.inputs.algebra import Sum, expand, total
from tmlepy.inputs.expressions import TOKEN, Factor, divided, expression, unquote
from tmlepy.inputs.frame import normalized
from tmlepy.inputs.header import unknown_column
from tmlepy.record import record

type Term = tuple[Factor, ...]

OPERATORS = {"+", "-", "*", "/", ":", "^", "**", "(", ")", "%in%"}
INTERCEPT = ("1",)


@record
class Terms:
    """One part of a formula."""

    terms: tuple[Term, ...]
    intercept: bool = True
    offsets: tuple[Factor, ...] = ()

    @cached_property
    def factors(self) -> list[Factor]:
        return [*dict.fromkeys(chain(*self.terms)), *self.offsets]

    @cached_property
    def columns(self) -> list[str]:
        return columns_of(self.factors)

    @property
    def labels(self) -> list[str]:
        return [":".join(factor.label for factor in term) for term in self.terms]

    def mapped(self, function: Callable[[Factor], Factor]) -> Terms:
        return replace(self, terms=tuple(tuple(map(function, term)) for term in self.terms))


def columns_of(factors: Iterable[Factor]) -> list[str]:
    return [*dict.fromkeys([name for factor in factors for name in factor.columns])]


def main_terms(columns: Iterable[str]) -> tuple[Term, ...]:
    return tuple((Factor.column(name),) for name in columns)


def split(formula: object, example: str) -> tuple[str, list[str]]:
    """The left side, and the parts of the right side between bars."""
    if not isinstance(formula, str):
        raise TmlepyError(
            f"The formula comes first, as text such as {example!r}, not {type(formula).__name__}."
        )
    formula = normalized(formula)
    if (sides := divided(formula, "~")) is None:
        raise TmlepyError(f"The brackets in {formula!r} do not match.")
    if len(sides) != 2:
        raise TmlepyError(f"A formula has one '~', as in {example!r}, unlike {formula!r}.")
    left, parts = sides[0], divided(sides[1], "|") or [""]
    if not all(parts):
        raise TmlepyError(f"Part of {formula!r} is empty. Write 1 for no terms.")
    return left, parts


def split_model(formula: str) -> tuple[str, str]:
    """The two sides of a model's own formula."""
    left, (right, *more) = split(formula, "~ A * W1 + W2")
    if more:
        raise TmlepyError(f"A model's formula has no '|', unlike {formula!r}.")
    return left, right


@lru_cache(maxsize=256)
def parse(text: str, columns: tuple[str, ...], dot: tuple[Term, ...] = ()) -> Terms:
    """Expand one part into terms; `dot` holds those that '.' stands for."""
    names = [name.strip() for name in text.split("+")]
    if all(map(str.isidentifier, names)) and set(columns).issuperset(names):
        return Terms(main_terms(dict.fromkeys(names)))
    items: list[Sum | str] = [total([INTERCEPT]), "+"]
    offsets = []
    for piece in _pieces(text, columns):
        if isinstance(piece, Factor):
            if piece.label.startswith("offset(") and items[-1] == "+":
                offsets.append(expression(piece.label.removeprefix("offset"), columns))
                items.pop()
            else:
                items.append(total([(piece,)]))
        elif piece == "." and not dot:
            raise TmlepyError("'.' stands for no columns here. Write 1 for no covariates.")
        # With a sum for b, R's `a %in% b` is neither a:b nor anything else that is usual.
        elif piece in ("(", ".") and _follows_in(items):
            raise TmlepyError(f"%in% takes no brackets or '.' after it in {text!r}. Write a:b:c.")
        elif piece == "0":
            items += ["-", total([INTERCEPT])]
        else:
            items.append(
                total(dot) if piece == "." else total([(piece,)]) if piece.isdecimal() else piece
            )
    try:
        found = expand(items if text.strip() else items[:1])
        terms = tuple(term for term in found if term != INTERCEPT)
        if any(isinstance(factor, str) for term in terms for factor in term):
            raise SyntaxError
    except SyntaxError:
        raise TmlepyError(
            f"{text!r} in the formula cannot be read. Join terms with +, -, *, : or ^, and put "
            "arithmetic inside I(), as in I(2 * x)."
        ) from None
    return Terms(terms, len(terms) < len(found), tuple(offsets))


def _follows_in(items: list[Sum | str]) -> bool:
    """Whether what comes next belongs to the right side of an %in%."""
    operators = (item for item in reversed(items) if isinstance(item, str) and item != ":")
    return next(operators, None) == "%in%"


def _pieces(text: str, columns: tuple[str, ...]) -> Iterator[Factor | str]:
    """The factors, and the operators and numbers between them."""
    tokens, known, position = list(TOKEN.finditer(text)), set(columns), 0
    while position < len(tokens):
        first, end = tokens[position], _end_of_factor(tokens, position)
        word = first[0]
        if end > position + 1:
            yield expression(text[first.start() : tokens[end - 1].end()], columns)
        elif first.lastgroup in ("name", "quoted"):
            name = word if first.lastgroup == "name" else unquote(word)
            if name not in known:
                raise unknown_column(name, columns)
            yield Factor.column(name)
        elif word in OPERATORS or word == "." or word.isdecimal():
            yield word
        else:
            raise TmlepyError(
                f"{word!r} cannot stand alone in {text!r}. Put an expression inside I(), as in "
                "I(age > 50), and a name with spaces or signs in `backticks`."
            )
        position = end


def _end_of_factor(tokens: list[re.Match[str]], start: int) -> int:
    """Where a call that begins at `start` ends, with any methods called on it."""
    if tokens[start].lastgroup not in ("name", "quoted") and tokens[start][0] != "{":
        return start + 1
    depth = int(tokens[start][0] == "{")
    for end in range(start + 1, len(tokens)):
        word = tokens[end][0]
        method = word.startswith(".") and tokens[end].start() == tokens[end - 1].end()
        if not depth and word not in ("(", "[") and not method:
            return end
        depth += (word in "([{") - (word in ")]}")
    return len(tokens)
