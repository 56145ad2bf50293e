"""Expressions and terms in the words of a paper."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

from tmlepy.errors import TmlepyError, count, joined
from tmlepy.inputs.expressions import TOKEN, as_written, divided, unalias
from tmlepy.inputs.formula import main_terms, parse
from tmlepy.record import record

MOST_NAMED, EVERY = 60, "each variable"
# What follows a factor in the name of a design's column: a level, or a spline's number.
LEVEL = re.compile(r"(?<=\S)\[.*?\]+(?=:|$)")
OPERATORS = {
    ast.Add: "{} plus {}",
    ast.Sub: "{} minus {}",
    ast.Mult: "{} times {}",
    ast.Div: "{} divided by {}",
    ast.FloorDiv: "{} divided by {} and rounded down",
    ast.Mod: "{} modulo {}",
    ast.Pow: "{} to the power {}",
}
TESTS = {
    ast.Eq: "equal to",
    ast.NotEq: "other than",
    ast.Lt: "below",
    ast.LtE: "at most",
    ast.Gt: "above",
    ast.GtE: "at least",
    ast.In: "one of",
    ast.NotIn: "none of",
}
# By their number of arguments. The others are called a function of their columns.
CALLS = {
    **dict.fromkeys([("I", 1), ("as_numeric", 1), ("as_character", 1)], "{}"),
    **dict.fromkeys([("scale", 1), ("standardize", 1)], "{} (standardized)"),
    **dict.fromkeys([("pmin", 2), ("minimum", 2)], "the smaller of {} and {}"),
    **dict.fromkeys([("pmax", 2), ("maximum", 2)], "the larger of {} and {}"),
    **dict.fromkeys([("ifelse", 3), ("where", 3)], "{1} if {0}, and otherwise {2}"),
    ("center", 1): "{} (centred)",
    ("log", 1): "the logarithm of {}",
    ("log", 2): "the base-{1} logarithm of {0}",
    ("log2", 1): "the base-2 logarithm of {}",
    ("log10", 1): "the base-10 logarithm of {}",
    ("log1p", 1): "the logarithm of one plus {}",
    ("exp", 1): "the exponential of {}",
    ("sqrt", 1): "the square root of {}",
    ("abs", 1): "the absolute value of {}",
    ("sin", 1): "the sine of {}",
    ("cos", 1): "the cosine of {}",
    ("round", 1): "{} rounded",
    ("floor", 1): "{} rounded down",
    ("ceiling", 1): "{} rounded up",
    ("mean", 1): "the mean of {}",
    ("median", 1): "the median of {}",
    ("sd", 1): "the standard deviation of {}",
    ("min", 1): "the minimum of {}",
    ("max", 1): "the maximum of {}",
    ("quantile", 1): "the quartiles of {}",
    ("quantile", 2): "the quantile of {} at {}",
    ("lag", 1): "the previous value of {}",
    ("lag", 2): "{} at lag {}",
    ("baseline", 1): "the baseline value of {}",
    ("_range", 2): "the whole numbers from {} to {}",
}
# Each one's name, and its arguments after the column.
CURVES = {
    "ns": ("natural cubic spline", ("df", "knots")),
    "bs": ("B-spline", ("df", "knots", "degree")),
    "cr": ("cubic regression spline", ("df", "knots")),
    "cc": ("cyclic cubic spline", ("df", "knots")),
    "poly": ("polynomial", ("degree",)),
    "cut": ("categorical", ("breaks",)),
    **dict.fromkeys(("C", "factor", "ordered", "relevel"), ("categorical", ())),
}
SETTINGS = {"df": "{} degrees of freedom", "knots": "knots at {}", "degree": "degree {}"}


@record
class English:
    """For a frame with these `columns`, and a question that has these `expressions`."""

    columns: Collection[str] = ()
    expressions: Collection[str] = ()

    def spelled(self, text: str) -> str:
        """A sentence, with the question's expressions in words."""
        coded = {one for one in self.expressions if one in text and one not in self.columns}
        if not coded:
            return text
        pattern = "|".join(map(re.escape, sorted(coded, key=len, reverse=True)))
        return re.sub(pattern, lambda found: self.term(found[0], "being"), text)

    def term(self, label: str, verb: str = "") -> str:
        """Without a `verb`, a test is an indicator."""
        if label in self.columns:
            return label
        if (name := label.removesuffix(" (missing)")) != label:
            return f"an indicator that {name} was missing"
        parts = label.split(" and ")  # A joint treatment.
        if parts[1:] and all(one in self.columns or one in self.expressions for one in parts):
            return f"each combination of {joined(map(self.term, parts))}"
        if len(factors := divided(label, ":") or []) > 1:
            return f"the interaction of {' with '.join(self.term(one) for one in factors)}"
        if (node := self.read(label)) is None:
            return label
        return in_words(node, verb).removesuffix(" (categorical)") if verb else quantity(node)

    def terms(self, labels: Iterable[str], design: Sequence[str] = ()) -> list[str]:
        """A plain column that has several in the `design` is categorical."""
        widths, labels = Counter(map(self.stem, design)), [*labels]
        named = [
            self.term(one) + " (categorical)" * (one in self.columns and widths[one] > 1)
            for one in labels[:MOST_NAMED]
        ]
        rest = len(labels) - MOST_NAMED
        return [*dict.fromkeys(named), *[count(rest, "further term")] * (rest > 0)]

    def formula(self, text: str) -> str:
        """The right side of a model's formula, in which '.' is every variable."""
        names = (one[0] for one in TOKEN.finditer(text) if one.lastgroup == "name")
        try:
            terms = parse(text, (*self.columns, *names, EVERY), main_terms([EVERY]))
        except TmlepyError:
            return "terms of its own"
        if EVERY in terms.columns and {"-", "^", "**"} & {one[0] for one in TOKEN.finditer(text)}:
            return "terms formed from the variables" + " and their interactions" * ("^" in text)
        return f"terms for {joined(self.terms(terms.labels))}" if terms.terms else "no terms"

    def stem(self, name: str) -> str:
        """The term to which a design's column belongs."""
        return name if name in self.columns else LEVEL.sub("", name)

    def read(self, text: str) -> ast.expr | None:
        """None if it is no expression of the columns."""
        node = as_written(re.sub(r"`(baseline\([^`]*\))`", r"\1", text), self.columns)
        while isinstance(node, ast.Call) and ast.unparse(node.func) == "I" and node.args:
            node = node.args[0]
        return node


def is_test(node: ast.expr) -> bool:
    negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not | ast.Invert)
    return negated or isinstance(node, ast.Compare | ast.BoolOp)


def quantity(node: ast.expr) -> str:
    return "an indicator that " * is_test(node) + in_words(node, "was")


def _operand(node: ast.expr) -> str:
    """In brackets, where it could otherwise be read in two ways."""
    simple = isinstance(node, ast.Name | ast.Constant | ast.UnaryOp) and not is_test(node)
    return quantity(node) if simple else f"({quantity(node)})"


def in_words(node: ast.expr, verb: str) -> str:
    match node:
        case ast.Name(name):
            return {"Inf": "infinity"}.get(unalias(name), unalias(name))
        case ast.Constant(value):
            return str(value)
        case ast.List(items) | ast.Tuple(items):
            return joined(map(quantity, items))
        case ast.UnaryOp(ast.USub(), operand):
            return f"-{_operand(operand)}"
        case ast.UnaryOp(ast.Not() | ast.Invert(), operand):
            return f"it {verb} false that {_clause(operand, verb)}"
        case ast.BoolOp(op, values):
            word = " and " if isinstance(op, ast.And) else " or "
            return word.join(_clause(one, verb) for one in values)
        case ast.Compare(left, ops, rights):
            sides = pairwise(map(quantity, [left, *rights]))
            tests = zip(ops, sides, strict=True)
            return " and ".join(f"{a} {verb} {TESTS[type(op)]} {b}" for op, (a, b) in tests)
        case ast.BinOp(left, ast.Pow(), ast.Constant(2 | 3 as power)):
            return f"{_operand(left)} {'squared' if power == 2 else 'cubed'}"
        case ast.BinOp(left, op, right) if type(op) in OPERATORS:
            return OPERATORS[type(op)].format(_operand(left), _operand(right))
        case ast.Call() if words := _call(node):
            return words
    names = (one.id for one in ast.walk(node) if isinstance(one, ast.Name))
    columns = dict.fromkeys(unalias(name) for name in names if name.startswith("v_"))
    return f"a function of {joined(columns)}" if columns else "given values"


def _clause(node: ast.expr, verb: str) -> str:
    if isinstance(node, ast.BoolOp):
        return f"({in_words(node, verb)})"
    return in_words(node, verb) + f" {verb} true" * (not is_test(node))


def _call(node: ast.Call) -> str:
    name, args = unalias(ast.unparse(node.func)).removeprefix("np."), node.args
    if name == "C" and args and (is_test(args[0]) or "(categorical" in quantity(args[0])):
        return quantity(args[0])
    if name in CURVES and args:
        kind, keys = CURVES[name]
        given = dict(zip(keys, args[1:], strict=False)) | {k.arg: k.value for k in node.keywords}
        breaks = given.get("breaks")
        ends = "cut into {} intervals" if isinstance(breaks, ast.Constant) else "cut at {}"
        forms = SETTINGS | {"breaks": ends}
        settings = (forms[key].format(quantity(given[key])) for key in keys if key in given)
        return f"{quantity(args[0])} ({', '.join([kind, *settings])})"
    if name in ("c", "interaction"):
        return "the combinations of " * (name != "c") + joined(map(quantity, args))
    if node.keywords or (form := CALLS.get((name, len(args)))) is None:
        return ""
    if name in ("ifelse", "where"):
        return form.format(_clause(args[0], "was"), *map(quantity, args[1:]))
    nested = name != "I"
    return form.format(
        *(_operand(one) if nested and isinstance(one, ast.BinOp) else quantity(one) for one in args)
    )
