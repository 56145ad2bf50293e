"""One expression of a formula, such as `log(a.b)`, translated from R's spelling to Python's.

Columns and the caller's own names become aliases that spell the name in hexadecimal, so any
name is safe in code and can be read back from it.
"""

import ast
import builtins
import keyword
import re
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from types import FrameType
from typing import Any

import pandas as pd

from tmlepy.errors import TmlepyError, caller, unknown
from tmlepy.inputs.functions import FUNCTIONS

TOKEN = re.compile(
    r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
      | (?P<quoted>`[^`]*`|Q\((?:"[^"]*"|'[^']*')\))
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<name>(?:\w+::)?\.?[^\W\d][\w.]*)
      | (?P<sign>\*\*|%in%|%%|%/%|[<>=!]=|&&|\|\||\S)""",
    re.VERBOSE,
)
ALIAS = re.compile(r"\b[vu]_((?:[0-9a-f]{2})*)_\b")
# R's 1:3, or text or an index, in which a colon is something else.
RANGE = re.compile(r"""("[^"]*"|'[^']*'|\[[^]]*\])|\b(\d+) : (\d+)""")
SPELLINGS = {
    "^": "**",
    "%in%": "in",
    "%%": "%",
    "%/%": "//",
    "TRUE": "True",
    "FALSE": "False",
    "&": "and",
    "&&": "and",
    "|": "or",
    "||": "or",
    "!": "not",
    "{": "I(",
    "}": ")",
    "factor": "C",
    "as.factor": "C",
    "as.numeric": "as_numeric",
    "as.integer": "as_integer",
}
SHORT_BOOLEANS = {"T": "True", "F": "False"}
MISPLACED = {
    "offset": "offset() belongs in a GLM given as outcome_model, as a term of its own.",
    "Surv": "Surv() is the whole left side of tp.survival or tp.super_learner.",
    "s": "There is no s() or column 's'. For a spline, write ns(x, 3) or use the learner 'gam'.",
}
# Summaries of a column, which must keep their value when the treatment is set or the rows are new.
SUMMARY = re.compile(r"(nan)?(mean|median|std|sd|var|min|max|sum|quantile|percentile)")


@dataclass(frozen=True)
class Factor:
    """`plain` says that it is a column as it stands or, if `declared`, as categories."""

    label: str
    code: str
    columns: tuple[str, ...]
    plain: bool = False
    declared: bool = False
    names: tuple[str, ...] = ()
    comparisons: tuple[tuple[str, Any], ...] = ()

    @property
    def outermost(self) -> ast.expr:
        return ast.parse(self.code, mode="eval").body

    @property
    def is_test(self) -> bool:
        """Whether it is true or false, which the translation turns into 1 or 0."""
        node = self.outermost
        while isinstance(node, ast.Call) and ast.unparse(node.func) in ("I", "np.float64"):
            node = node.args[0]
        if isinstance(node, ast.BinOp):
            return isinstance(node.left, ast.Compare)
        return isinstance(node, ast.Call) and ast.unparse(node.func).startswith(
            ("np.logical", "np.isin")
        )

    @classmethod
    def column(cls, name: str, declared: bool = False) -> Factor:
        code = f"C({alias(name)})" if declared else alias(name)
        return cls(name, code, (name,), plain=True, declared=declared)


def alias(name: str, kind: str = "v") -> str:
    return f"{kind}_{name.encode(errors='surrogatepass').hex()}_"


def unalias(text: str) -> str:
    return ALIAS.sub(lambda match: bytes.fromhex(match[1]).decode(errors="surrogatepass"), text)


def unquote(token: str) -> str:
    return token[1:-1] if token.startswith("`") else token[3:-2]


def unknown_column(name: str, columns: Iterable[str]) -> TmlepyError:
    error = unknown("column", name, columns)
    if any(name in column and not column.replace(".", "_").isidentifier() for column in columns):
        return TmlepyError(f"{error} Write a name with spaces or signs in `backticks`.")
    return error


@lru_cache(maxsize=1024)
def expression(text: str, columns: tuple[str, ...]) -> Factor:
    """Translate one expression over these columns."""
    if text in columns:
        return Factor.column(text)
    tokens = list(TOKEN.finditer(text))
    words = [token[0] for token in tokens]
    translation = _Translation(columns)
    code = [
        translation.word(token, before, after)
        for token, before, after in zip(tokens, ["", *words], [*words[1:], ""], strict=False)
    ]
    try:
        tree = _Vectorize(translation.comparisons).visit(
            ast.parse(RANGE.sub(_sequence, " ".join(code)), mode="eval")
        )
    except SyntaxError as error:
        raise TmlepyError(f"{text!r} in the formula cannot be read: {error.msg}.") from None
    source, used, names = ast.unparse(tree), tuple(translation.used), tuple(translation.names)
    if not used:
        raise unknown_column(next((name for name in names if name not in FUNCTIONS), text), columns)
    if source == alias(used[0]):
        return Factor.column(used[0])
    declared = source == f"C({alias(used[0])})"
    return Factor(text, source, used, declared, declared, names, tuple(translation.comparisons))


def _sequence(match: re.Match[str]) -> str:
    return match[1] or f"seq({match[2]}, {match[3]})"


class _Translation:
    """Translates tokens, and notes the columns and other names that they use."""

    def __init__(self, columns: Collection[str]) -> None:
        self.columns = columns
        self.used: dict[str, None] = {}
        self.names: dict[str, None] = {}
        self.comparisons: list[tuple[str, Any]] = []

    def word(self, token: re.Match[str], before: str, after: str) -> str:
        word = token[0]
        if token.lastgroup == "quoted":
            return self._column(unquote(word))
        if token.lastgroup != "name":
            return SPELLINGS.get(word, word)
        if word.startswith(".") and before[-1:] in (")", "]", "`"):
            return word
        if after == "=":
            return word.replace(".", "_")
        word = word.rpartition("::")[2]
        if word in self.columns and after != "(":
            return self._column(word)
        for end in reversed([i for i, letter in enumerate(word) if letter == "."]):
            if word[:end] in self.columns and hasattr(pd.Series, word[end + 1 :].split(".")[0]):
                return self._column(word[:end]) + word[end:]
        word = SPELLINGS.get(word) or SHORT_BOOLEANS.get(word, word)
        if keyword.iskeyword(word):
            return word
        self.names[word] = None
        return word if word.partition(".")[0] in FUNCTIONS else alias(word, "u")

    def _column(self, name: str) -> str:
        if name not in self.columns:
            raise unknown_column(name, self.columns)
        self.used[name] = None
        return alias(name)


class _Vectorize(ast.NodeTransformer):
    """Make logic work on whole columns, and have summaries remembered."""

    def __init__(self, comparisons: list[tuple[str, Any]]) -> None:
        self.comparisons = comparisons

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        name = "np.logical_and" if isinstance(node.op, ast.And) else "np.logical_or"
        return reduce(lambda left, right: _call(name, left, right), map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("np.logical_not", self.visit(node.operand))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        left, right, test = node.left, node.comparators[0], node.ops[0]
        if isinstance(test, ast.Eq | ast.NotEq | ast.In | ast.NotIn):
            self._note_literals(left, right)
            self._note_literals(right, left)
        # Numbers, not booleans: in R the sum of two tests counts them.
        if isinstance(test, ast.In | ast.NotIn):
            inverted = ast.Constant(False), ast.Constant(isinstance(test, ast.NotIn))
            return _call("np.float64", _call("np.isin", left, right, *inverted))
        return ast.BinOp(node, ast.Mult(), ast.Constant(1.0))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        # Missing values never reach a formula.
        node.keywords = [keyword for keyword in node.keywords if keyword.arg != "na_rm"]
        if SUMMARY.fullmatch(unalias(ast.unparse(node.func)).rpartition(".")[2]):
            return _call("_remember", ast.Constant(ast.unparse(node)), node)
        return node

    def _note_literals(self, column: ast.expr, other: ast.expr) -> None:
        if isinstance(column, ast.Name) and column.id.startswith("v_"):
            listed = isinstance(other, ast.Call) and ast.unparse(other.func) == "c"
            items = getattr(other, "args" if listed else "elts", [other])
            literals = [item.value for item in items if isinstance(item, ast.Constant)]
            self.comparisons += [(unalias(column.id), literal) for literal in literals]


def _call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.parse(function, mode="eval").body, list(arguments), [])


class Memory(dict[str, Any]):
    """Gives each summary the value that it had the first time."""

    def __call__(self, key: str, value: Any) -> Any:
        return value if isinstance(value, pd.Series) else self.setdefault(key, value)


def capture(factors: Iterable[Factor], columns: Collection[str]) -> dict[str, Any]:
    """What the factors' other names mean where the user called us."""
    context: dict[str, Any] = {"_remember": Memory()}
    for name in {name for factor in factors for name in factor.names}:
        if name.partition(".")[0] not in FUNCTIONS:
            context[alias(name, "u")] = _look_up(name, columns)
            continue
        # The user's own `log` wins, but one that was merely imported, as from math, does not.
        own = next(_scopes()).get(name)
        if getattr(own, "__globals__", None) is caller()[0].f_globals:
            context[name] = own
    return context


def _scopes() -> Iterator[Mapping[str, Any]]:
    """The caller's names, then those of its callers: the formula may come through a helper."""
    frame: FrameType | None = caller()[0]
    while frame:
        yield ChainMap(frame.f_locals, frame.f_globals)
        frame = frame.f_back


def _look_up(name: str, columns: Collection[str]) -> Any:
    root, *attributes = name.split(".")
    if root in MISPLACED and root not in next(_scopes()):
        raise TmlepyError(MISPLACED[root])
    scope = next((scope for scope in _scopes() if root in scope), vars(builtins))
    try:
        value = reduce(getattr, attributes, scope[root])
    except KeyError, AttributeError:
        raise unknown("column or function", name, [*columns, *FUNCTIONS]) from None
    if isinstance(value, pd.Series | pd.DataFrame):
        raise TmlepyError(
            f"{name!r} in the formula is not a column of the data, so its rows might not line "
            "up. Add it to the data frame and use its name."
        )
    return value


def arguments(text: str, function: str) -> list[str] | None:
    """The arguments of a call to that function, or None if the text is no such call."""
    if not (call := re.fullmatch(rf"(?:\w+::)?{function}\s*\((.*)\)", text, re.DOTALL)):
        return None
    inside, cuts, depth = call[1], [-1], 0
    for token in TOKEN.finditer(inside):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        cuts += [token.start()] * (depth == 0 and token[0] == ",")
    return [
        inside[start + 1 : end].strip() for start, end in zip(cuts, [*cuts[1:], None], strict=True)
    ]
