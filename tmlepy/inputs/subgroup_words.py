"""Subgroups as a paper names them: "age 30 to 40", whatever expression made them."""

import re

import numpy as np

from tmlepy.arrays import Ints
from tmlepy.inputs.columns import Levels, label
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.evaluation import evaluate_levels
from tmlepy.inputs.expressions import TOKEN, Factor, call, expression

END = r"-?(?:inf|[\d.]+(?:e[-+]?\d+)?)"
INTERVAL = re.compile(rf"([(\[])({END}), ?({END})([)\]])", re.IGNORECASE)
COMPARISON = re.compile(r"([^<>=!&|]+?) *([<>]=?|[=!]=) *([^<>=!&|]+)")
OPPOSITES = {">": "<=", ">=": "<", "<": ">=", "<=": ">", "==": "!=", "!=": "=="}
WRAPPERS = ("I", "C", "factor", "as.factor", "ordered", "as.ordered")


def in_words(factor: Factor, encoded: EncodedData, rows: Ints) -> tuple[str, list[str], list[str]]:
    """The variable's name, the groups of some `rows`, and any notes on the ends of its ranges."""
    table = encoded.rows.table
    function, arguments = ("", []) if factor.plain else call(factor.label)
    arguments = [one for one in arguments if one and not re.match(r"[\w.]+ *=(?!=)", one)]
    if function == "interaction" or (function in WRAPPERS and len(arguments) == 1):
        each = (in_words(expression(one, table.names), encoded, rows) for one in arguments)
        names, parts, notes = zip(*each, strict=True)
        joined = [", ".join(own) for own in zip(*parts, strict=True)]
        return " and ".join(dict.fromkeys(names)), joined, [note for own in notes for note in own]
    name = (arguments[0] if function == "cut" and arguments else factor.label).replace("`", "")
    levels = evaluate_levels(factor, table, encoded.context)
    name, groups, remarks = _groups(name, levels, factor, function == "cut")
    return name, [groups[code] for code in levels.codes[rows]], remarks


def _groups(
    name: str, levels: Levels, factor: Factor, cut: bool
) -> tuple[str, list[str], list[str]]:
    ranges = [found for one in levels.labels if (found := INTERVAL.fullmatch(one))]
    if len(ranges) == len(levels.labels):
        tokens = [] if factor.plain else TOKEN.finditer(factor.label)
        written = [float(one["number"].rstrip("L")) for one in tokens if one["number"]]
        groups = [f"{name} {_range(one, written)}" for one in ranges]
        if not any(one[1] + one[4] == "(]" and "inf" not in one[0].lower() for one in ranges):
            return name, groups, []
        lowest = ", but the first includes both" * (ranges[0][1] == "[")
        return name, groups, [f"A range of {name} includes its upper end, not its lower{lowest}."]
    if factor.is_test and levels.labels == ["0", "1"]:
        if not (test := COMPARISON.fullmatch(name)):
            return name, [f"not ({name})", name], []
        left, sign, right = test[1], test[2], test[3].strip("'\"")
        signs = (one.replace("==", "=") for one in (OPPOSITES[sign], sign))
        return left, [f"{left} {one} {right}" for one in signs], []
    return name, [f"{name} {'group' if cut else '='} {one}" for one in levels.labels], []


def _range(interval: re.Match[str], written: list[float]) -> str:
    def end(text: str) -> str:
        # cut() rounds its labels to three digits, so look for the break as it was written.
        value = float(text)
        near = [one for one in written if float(f"{one:.3g}") == abs(value)]
        return label(np.copysign(near[0], value) if len(near) == 1 else value)

    low, high = end(interval[2]), end(interval[3])
    opening, closing = interval[1], interval[4]
    if low == "-inf":
        return f"{'<=' if closing == ']' else '<'} {high}"
    if high == "inf":
        return f"{'>=' if opening == '[' else '>'} {low}"
    return f"{'>' * (opening + closing == '()')}{low} to {'<' * (closing == ')')}{high}"
