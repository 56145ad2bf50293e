"""Hypotheses and functions that users write over the parameters' names."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.utils.constraints import LinearConstraints

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_between, check_choice, listing, unknown
from tmlepy.inference.estimate import numerical_jacobian
from tmlepy.inference.parameters import Parameter, Parameters
from tmlepy.inference.reported import Reported
from tmlepy.lazy import special
from tmlepy.results import numbers


class WaldTest(NamedTuple):
    """A test that several hypotheses hold at once."""

    statistic: float
    df: int
    pvalue: float

    def __repr__(self) -> str:
        return f"Wald test: {self.figures}"

    @property
    def figures(self) -> str:
        plain = special().chdtrc(self.df, self.statistic)
        by_f = " (by the F distribution)" * bool(self.pvalue > 1.02 * plain + 5e-4)
        p_value = numbers.p_value(self.pvalue)
        return f"chi-square {self.statistic:.2f} on {self.df} df, p {p_value}{by_f}"


def linear_hypotheses(reported: Reported, hypotheses: Any) -> Reported:
    """Each hypothesis's left side, to be tested against its right. A lone ratio stays a ratio."""
    parameters = reported.parameters
    matrix, null = _constraints(hypotheses, parameters.names)
    members, fractions = [], {}
    for row, coefficients in enumerate(matrix):
        used = np.flatnonzero(coefficients)
        if not len(used):
            raise TmlepyError(f"The hypothesis {hypotheses!r} names no parameter.")
        terms = " + ".join(f"{coefficients[i]:g} * {parameters.names[i]}" for i in used)
        name = re.sub(r"(^|[ -])1 \* ", r"\1", terms).replace("+ -", "- ") + f" = {null[row]:g}"
        if len(used) == 1 and used[0] in reported.fractions:
            fractions[row] = reported.fractions[used[0]].linear(np.diag([coefficients[used[0]], 1]))
        lone_ratio = len(used) == 1 and parameters.ratios[used[0]] and coefficients[used[0]] > 0
        members.append(Parameter(name, {}, "log" if lone_ratio and null[row] > 0 else "identity"))
    tested = Parameters(members)
    ratios = tested.ratios

    def working(natural: Floats) -> Floats:
        sums = np.where(matrix != 0, natural[..., None, :], 0) * matrix
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(ratios, np.log(sums.sum(axis=-1)), sums.sum(axis=-1))

    scale = np.where(ratios, tested.natural(working(reported.natural.values)), 1)
    estimate = reported.natural.transform(working, matrix / scale[:, None])
    null = np.log(null, out=null, where=ratios)
    return replace(reported.derived(tested, estimate, null), fractions=fractions)


def _constraints(hypotheses: Any, names: list[str]) -> tuple[Floats, Floats]:
    # Names such as "ate[drug vs placebo]" are not identifiers, so they are numbered.
    aliases = {name: f"_{number}_" for number, name in enumerate(names)}
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))

    def numbered(match: re.Match[str]) -> str:
        if match[0] not in aliases:
            raise unknown("parameter", match[0], names)
        return aliases[match[0]]

    if isinstance(hypotheses, list | tuple) and all(isinstance(one, str) for one in hypotheses):
        hypotheses = ", ".join(hypotheses)
    written = hypotheses
    if isinstance(hypotheses, str):
        pattern = rf"(?<![\w.])(?:(?:{known})(?![\w\[])|[^\W\d]\w*(?:\[[^]]*\])?)"
        written = re.sub(pattern, numbered, hypotheses)
        written = ", ".join(map(_equations, written.split(",")))
        # formulaic reads no exponents.
        written = re.sub(r"[\d.]+[eE][-+]?\d+", lambda n: f"{Decimal(n[0]):f}", written)
    try:
        constraints = LinearConstraints.from_spec(written, variable_names=list(aliases.values()))
    except Exception as error:  # The parser raises errors of many classes.
        raise TmlepyError(
            f"{hypotheses!r} is not a linear hypothesis. Write one like '{names[-1]} = 1', or "
            f"give a matrix with a column for each of {listing(names)}."
        ) from error
    if not np.size(constraints.constraint_matrix):
        raise TmlepyError("There is no hypothesis to test.")
    return constraints.constraint_matrix * 1.0, constraints.constraint_values * 1.0


def _equations(chain: str) -> str:
    """`a = b = c` is two. The brackets let formulaic read a sign straight after '='."""
    sides = re.split("==?", chain)
    return ", ".join(f"({left}) = ({right})" for left, right in pairwise(sides)) or chain


def smooth_function(
    reported: Reported, function: Callable[[pd.Series], Any], null: float | Mapping[str, float]
) -> Reported:
    """The delta method, or the bootstrap, for a function of the named parameters."""
    names = pd.Index(reported.parameters.names)
    if not callable(function):
        raise TmlepyError(
            "contrast takes a function, such as lambda p: 1 / p['ate']. For text, use t_test."
        )

    def named(values: Floats) -> pd.Series:
        try:
            with np.errstate(all="ignore"):
                result = function(pd.Series(values, names))
        except KeyError as error:
            raise unknown("parameter", error.args[0], names) from error
        except AttributeError as error:
            raise unknown("parameter", error.name or str(error), names) from error
        if not isinstance(result, Mapping | pd.Series) and np.ndim(result) == 0:
            result = {"contrast": result}
        return pd.Series(result, dtype=float)

    def evaluate(values: Floats) -> Floats:
        return np.apply_along_axis(lambda one: named(one).to_numpy(), -1, values)

    natural = reported.natural
    members = [Parameter(str(name), {}) for name in named(natural.values).index]
    estimate = natural.transform(evaluate, numerical_jacobian(evaluate, natural))
    parameters = Parameters(members)
    return reported.derived(parameters, estimate, _null_values(null, parameters.names))


def _null_values(null: float | Mapping[str, float], names: list[str]) -> Floats:
    given = null if isinstance(null, Mapping) else dict.fromkeys(names, null)
    for name, value in given.items():
        check_choice("contrast in null", name, names)
        check_between("null", value, -np.inf, np.inf)
    return np.array([given.get(name, 0) for name in names], dtype=float)


def null_note(reported: Reported) -> str:
    """What the p-values of a smooth function test."""
    assert reported.null is not None
    pairs = zip(reported.parameters.names, reported.null, strict=True)
    tests = ", ".join(f"{name} = {value:g}" for name, value in pairs)
    advice = "" if reported.null.any() else " For a ratio, give null=1."
    return f"P-values test against the null {tests}.{advice}"
