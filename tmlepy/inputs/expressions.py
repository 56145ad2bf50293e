"""One expression of a formula, such as `log(a.b)`, translated from R's spelling to Python's.

Columns and the caller's own names become aliases that spell the name in hexadecimal, so any
name is safe in code and can be read back from it.
"""

import ast
import builtins
import keyword
import re
from collections.abc import Collection, Iterable
from functools import lru_cache, reduce
from itertools import pairwise
from numbers import Number
from typing import Any, NamedTuple

import pandas as pd

from tmlepy.errors import TmlepyError
from tmlepy.inputs.functions import CATEGORICAL, FUNCTIONS
from tmlepy.inputs.header import unknown_column
from tmlepy.inputs.precedence import bracketed
from tmlepy.inputs.scopes import scopes

TOKEN = re.compile(
    r"""(?P<text>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')
      | (?P<quoted>`[^`]*`|Q\((?:"[^"]*"|'[^']*')\))
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?L?)
      | (?P<name>(?:\w+::)?\.?[^\W\d][\w.]*)
      | (?P<sign>\*\*|%in%|%%|%/%|[<>=!]=|&&|\|\||\S)""",
    re.VERBOSE,
)
# What divides a formula. Text and quoted names are matched only to be passed over.
MARK = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|`[^`]*`|\|\||::|[][(){}~|:,]""")
ALIAS = re.compile(r"\b[vu]_((?:[0-9a-f]{2})*)_\b")
SPELLINGS = {
    "^": "**",
    "NULL": "None",
    "TRUE": "True",
    "FALSE": "False",
    "&": "and",
    "&&": "and",
    "|": "or",
    "||": "or",
    "{": "I(",
    "}": ")",
    "as.factor": "factor",
    "as.ordered": "ordered",
    "as.character": "as_character",
    "as.double": "as_numeric",
    "as.numeric": "as_numeric",
    "as.integer": "as_integer",
}
KEYWORDS = {"from": "from_", "length": "length_out"}
COMPARISONS = {"Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge"}
TESTS = re.compile(r"_(both|compare|either|negate|within)|np\.(isin|logical_\w+)")
ROW_WISE = re.compile(r"I|_counted|_negate|(np\.)?(abs|cos|exp|floor|log(1p|2|10)?|sign|sin|sqrt)")
UNKNOWN_NAME = "column or function"
MISPLACED = {
    "offset": "offset() belongs in a GLM given as outcome_model, as a term of its own.",
    "Surv": "Surv() is the whole left side of a formula or, in tp.longitudinal, competing=.",
    "s": "There is no s() or column 's'. For a spline, write ns(x, 3) or use the learner 'gam'.",
}
# Summaries of a column, which must keep their value when the treatment is set or the rows are new.
SUMMARY = re.compile(r"(nan)?(mean|median|std|sd|var|min|max|sum|quantile|percentile)")


class Factor(NamedTuple):
    """`plain` says that it is a column as it stands or, if `declared`, as categories.

    `converted` are the columns that it gives to as.numeric() as they stand. It is `row_wise` if
    it holds nothing but arithmetic, tests and functions such as log().
    """

    label: str
    code: str
    columns: tuple[str, ...]
    plain: bool = False
    declared: bool = False
    names: tuple[str, ...] = ()
    comparisons: tuple[tuple[str, Any], ...] = ()
    converted: tuple[str, ...] = ()
    row_wise: bool = False

    @property
    def outermost(self) -> ast.expr:
        return ast.parse(self.code, mode="eval").body

    @property
    def is_test(self) -> bool:
        """Whether it is true or false, which the translation turns into 1 or 0."""
        return bool(TESTS.fullmatch(_called(_unwrapped(self.outermost))))

    @property
    def orders_levels(self) -> bool:
        """Whether its outermost call states the order of its levels."""
        node = None if self.plain else _unwrapped(self.outermost, ("I", "C", "factor", "ordered"))
        if not isinstance(node, ast.Call):
            return False
        name, named = _called(node), {keyword.arg for keyword in node.keywords}
        stated = bool(named & {"levels", "labels"}) or (name != "C" and len(node.args) > 1)
        return name == "relevel" or (name in ("C", "factor", "ordered") and stated)

    @classmethod
    def column(cls, name: str, declared: bool = False) -> Factor:
        code = f"C({alias(name)})" if declared else alias(name)
        return cls(name, code, (name,), True, declared)


def alias(name: str, kind: str = "v") -> str:
    return f"{kind}_{name.encode(errors='surrogatepass').hex()}_"


def unalias(text: str) -> str:
    return ALIAS.sub(lambda match: bytes.fromhex(match[1]).decode(errors="surrogatepass"), text)


def unquote(token: str) -> str:
    return token[1:-1] if token.startswith("`") else token[3:-2]


@lru_cache(maxsize=1024)
def expression(text: str, columns: tuple[str, ...]) -> Factor:
    """Translate one expression over these columns."""
    if text in columns:
        return Factor.column(text)
    translation = _Translation(columns)
    try:
        tree = _Vectorize(translation, text).visit(translation.tree(text))
    except SyntaxError as error:
        raise TmlepyError(f"{text!r} in the formula cannot be read: {error.msg}.") from None
    source, used, names = ast.unparse(tree), tuple(translation.used), tuple(translation.names)
    if not used:
        raise unknown_column(next((name for name in names if name not in FUNCTIONS), text), columns)
    if source == alias(used[0]):
        return Factor.column(used[0])
    if source in (f"C({alias(used[0])})", f"factor({alias(used[0])})"):
        return Factor.column(used[0], declared=True)._replace(label=text)
    noted = tuple(translation.comparisons), tuple(translation.converted)
    return Factor(text, source, used, False, False, names, *noted, _is_row_wise(tree.body))


def as_written(text: str, columns: Collection[str]) -> ast.expr | None:
    """The tree of an expression over these columns, or None if the text is not one."""
    translation = _Translation(columns)
    try:
        tree = translation.tree(text)
    except SyntaxError, TmlepyError, IndexError:
        return None
    return tree.body if translation.used else None


class _Translation:
    """Translates tokens, and notes the columns and other names that they use."""

    def __init__(self, columns: Collection[str]) -> None:
        self.columns = columns
        self.used: dict[str, None] = {}
        self.names: dict[str, None] = {}
        self.comparisons: list[tuple[str, Any]] = []
        self.converted: list[str] = []

    def tree(self, text: str) -> ast.Expression:
        tokens = list(TOKEN.finditer(text))
        words = [token[0] for token in tokens]
        code = [*map(self.word, tokens, ["", *words], [*words[1:], ""], strict=False)]
        return ast.parse(bracketed(iter(code)), mode="eval")

    def word(self, token: re.Match[str], before: str, after: str) -> str:
        word = token[0]
        if token.lastgroup == "quoted":
            return self._column(unquote(word))
        if token.lastgroup == "number":
            return word.removesuffix("L")
        if token.lastgroup != "name":
            return SPELLINGS.get(word, word)
        if word.startswith(".") and before[-1:] in (")", "]", "`"):
            return word
        if after == "=":
            return KEYWORDS.get(word, word.replace(".", "_"))
        word = word.rpartition("::")[2]
        if word in self.columns and after != "(":
            return self._column(word)
        for end in reversed([i for i, letter in enumerate(word) if letter == "."]):
            if word[:end] in self.columns and hasattr(pd.Series, word[end + 1 :].split(".")[0]):
                return self._column(word[:end]) + word[end:]
        word = SPELLINGS.get(word, word)
        if keyword.iskeyword(word):
            return word
        self.names[word] = None
        ours = word.partition(".")[0] in FUNCTIONS and (after == "(" or "." in word)
        return word if ours else alias(word, "u")

    def _column(self, name: str) -> str:
        if name not in self.columns:
            raise unknown_column(name, self.columns)
        self.used[name] = None
        return alias(name)


class _Vectorize(ast.NodeTransformer):
    """Make logic work on whole columns, and have summaries remembered."""

    def __init__(self, notes: _Translation, text: str) -> None:
        self.notes, self.text = notes, text
        self.calls: set[str] = set()

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        name = "_both" if isinstance(node.op, ast.And) else "_either"
        return reduce(lambda left, right: _call(name, left, right), map(self.visit, node.values))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        operand = self.visit(node.operand)
        if isinstance(node.op, ast.Not | ast.Invert):
            return _call("_negate", operand)
        return ast.UnaryOp(node.op, _counted(operand))

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return ast.BinOp(_counted(self.visit(node.left)), node.op, self.visit(node.right))

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        tests = map(self._test, node.ops, pairwise([node.left, *node.comparators]), strict=True)
        return reduce(lambda left, right: _call("_both", left, right), tests)

    def _test(self, test: ast.cmpop, sides: tuple[ast.expr, ast.expr]) -> ast.expr:
        left, right = sides
        if isinstance(test, ast.Is | ast.IsNot):
            raise self._refusal("'is' does not compare values. Write == or !=.")
        if isinstance(test, ast.Eq | ast.NotEq | ast.In | ast.NotIn):
            self._note_literals(left, right)
            self._note_literals(right, left)
        if name := COMPARISONS.get(type(test).__name__):
            return _call("_compare", left, ast.Constant(name), right)
        within = _call("_within", left, right)
        return within if isinstance(test, ast.In) else _call("_negate", within)

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        self.generic_visit(node)
        if TESTS.fullmatch(_called(node.slice)):
            node.slice = _call("np.equal", node.slice, ast.Constant(1))
        elif _is_column(node.value) or _is_vector(node.value):
            raise self._refusal(
                "R counts positions from 1 and Python from 0. Select by a test, as in x[z == 1], "
                "or ask for the one value, as in quantile(x, 0.25)."
            )
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        # Missing values never reach a formula.
        node.keywords = [keyword for keyword in node.keywords if keyword.arg != "na_rm"]
        name = _called(node)
        if name in FUNCTIONS and node.keywords and node.keywords[0].arg == "x":
            node.args.insert(0, node.keywords.pop(0).value)
        given = [*map(_unwrapped, [*node.args, *(keyword.value for keyword in node.keywords)])]
        if name in ("as_numeric", "as_integer") and len(given) == 1:
            if _called(given[0]) == "interaction":
                raise self._refusal("To number the combinations, put factor() around them.")
            if _called(given[0]) in CATEGORICAL:
                return _call("_positions", given[0])
            if _is_column(given[0]):
                self.notes.converted.append(unalias(ast.unparse(given[0])))
        if name == "ifelse" and not CATEGORICAL.isdisjoint(map(_called, given)):
            raise self._refusal(
                "In ifelse(), R drops a factor's labels. Put as.character() or as.numeric() "
                "around the factor."
            )
        if name == "np.where" and len(given) == 3:
            return _call("_where", *given)
        # Of two calls that are written alike, formulaic gives only one its state for new rows.
        if node.args and hasattr(FUNCTIONS.get(name), "__is_stateful_transform__"):
            while ast.unparse(node) in self.calls:
                node.args[0] = _call("I", node.args[0])
            self.calls.add(ast.unparse(node))
        if SUMMARY.fullmatch(unalias(name).rpartition(".")[2]):
            return _call("_remember", ast.Constant(ast.unparse(node)), node)
        return node

    def _refusal(self, reason: str) -> TmlepyError:
        return TmlepyError(f"{self.text!r} in the formula is ambiguous. {reason}")

    def _note_literals(self, column: ast.expr, other: ast.expr) -> None:
        if _is_column(column):
            items = getattr(other, "args" if _called(other) == "c" else "elts", [other])
            literals = [item.value for item in items if isinstance(item, ast.Constant)]
            self.notes.comparisons += [(unalias(ast.unparse(column)), one) for one in literals]


def _call(function: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.parse(function, mode="eval").body, list(arguments), [])


def _called(node: ast.expr) -> str:
    if not isinstance(node, ast.Call):
        return ""
    return node.func.id if isinstance(node.func, ast.Name) else ast.unparse(node.func)


def _is_column(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id.startswith("v_")


def _is_row_wise(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(left, op, right) if not isinstance(op, ast.MatMult):
            return _is_row_wise(left) and _is_row_wise(right)
        case ast.Call(ast.Name("_compare" | "_both" | "_either"), [left, *_, right]):
            return _is_row_wise(left) and _is_row_wise(right)
        case ast.Call(_, [inner], []) if ROW_WISE.fullmatch(_called(node)):
            return _is_row_wise(inner)
        case ast.UnaryOp(_, inner):
            return _is_row_wise(inner)
    return _is_column(node) or (isinstance(node, ast.Constant) and type(node.value) in (int, float))


def _is_vector(node: ast.expr) -> bool:
    """Whether it is a call of one of R's functions."""
    if isinstance(node, ast.Call) and _called(node) == "_remember":
        node = node.args[1]
    return _called(node) in (*FUNCTIONS, "_range")


def _unwrapped(node: ast.expr, wrappers: Collection[str] = ("I",)) -> ast.expr:
    match node:
        case ast.Call(args=[inner], keywords=[]) if _called(node) in wrappers:
            return _unwrapped(inner, wrappers)
    return node


def _counted(node: ast.expr) -> ast.expr:
    """A method or the user's own function may give booleans."""
    return _call("_counted", node) if isinstance(node, ast.Call | ast.Attribute) else node


class Memory(dict[str, Any]):
    """Gives each summary the value that it had the first time."""

    def __call__(self, key: str, value: Any) -> Any:
        return value if isinstance(value, pd.Series) else self.setdefault(key, value)


def capture(factors: Iterable[Factor], columns: Collection[str]) -> dict[str, Any]:
    """What the factors' other names mean where the user called us."""
    context: dict[str, Any] = {"_remember": Memory()}
    for factor in factors:
        for name in factor.names:
            if alias(name, "u") in factor.code:
                context[alias(name, "u")] = _look_up(name, columns)
            # The user's own `log` wins, but one that was merely imported, as from math, does not.
            if name in FUNCTIONS and callable(own := (scope := next(scopes(), {})).get(name)):
                home = getattr(own, "__globals__", None)
                if home is not None and home.get("__name__") == scope.get("__name__"):
                    context[name] = own
    return context


def _look_up(name: str, columns: Collection[str]) -> Any:
    root, *attributes = name.split(".")
    if root in MISPLACED and root not in next(scopes(), {}):
        raise TmlepyError(MISPLACED[root])
    holders = (scope for scope in scopes() if root in scope)
    if root in FUNCTIONS:
        # As in R, a constant named `c` or `T` hides ours.
        holders = (one for one in holders if isinstance(one[root], Number | Collection))
    scope = next(holders, vars(builtins) | FUNCTIONS)
    try:
        value = reduce(getattr, attributes, scope[root])
    except KeyError, AttributeError:
        raise unknown_column(name, columns, UNKNOWN_NAME, FUNCTIONS) from None
    if isinstance(value, pd.Series | pd.DataFrame):
        raise TmlepyError(
            f"{name!r} in the formula is not a column of the data, so its rows might not line "
            "up. Add it to the data frame and use its name."
        )
    return value


def divided(text: str, separator: str) -> list[str] | None:
    """The parts between separators outside all brackets, or None if the brackets do not match."""
    cuts, depth = [-1], 0
    for token in MARK.finditer(text):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if depth < 0:
            return None
        if token[0] == separator and not depth:
            cuts.append(token.start())
    return None if depth else [text[a + 1 : b].strip() for a, b in pairwise([*cuts, len(text)])]


def call(text: str) -> tuple[str, list[str]]:
    """The function and its arguments, if all of the text is one call."""
    found = re.fullmatch(r"(?:\w+::)?([\w.]+)\s*\((.*)\)", text, re.DOTALL)
    given = found and divided(found[2], ",")
    return (found[1], given) if found and given else ("", [])


def arguments(text: str, function: str) -> list[str] | None:
    """The arguments of a call to that function, or None if the text is no such call."""
    name, given = call(text)
    return given if name == function else None
