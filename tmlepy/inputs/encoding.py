"""Turn terms into a design matrix, and remember how, for other treatments and new rows.

Plain columns, arithmetic on them and their usual interactions are coded directly, which is many
times faster than formulaic. Everything else goes through formulaic.
"""

import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.parser import types as parser

from tmlepy.arrays import Floats, Ints
from tmlepy.errors import TmlepyError, count, listing
from tmlepy.inputs.columns import Levels, not_dates
from tmlepy.inputs.evaluation import (
    LARGEST,
    Context,
    check_comparisons,
    check_finite,
    evaluate,
    explained,
    is_arithmetic,
    variables,
)
from tmlepy.inputs.expressions import Factor
from tmlepy.inputs.formula import Term, Terms
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.functions import NAMESPACE
from tmlepy.inputs.limits import check_size
from tmlepy.inputs.text import check_not_identifier, check_not_numbers
from tmlepy.learners.features import Columns, Features, shift_to_origin
from tmlepy.learners.linalg import invert
from tmlepy.record import record

# Each treatment's value under every arm or, for a dose, the column that holds each of its lines.
type Settings = Mapping[str, Floats | Levels | tuple[str, ...]]

NO_ARMS: Settings = {}


@record
class Direct:
    """A product of factors: numbers, or a dummy for each of their `levels` but the first."""

    term: Term
    levels: Sequence[Sequence[str] | None]

    @property
    def terms(self) -> list[Term]:
        return [self.term] * len(self.names)

    @cached_property
    def names(self) -> list[str]:
        names, *others = (
            [factor.label] if levels is None else [f"{factor.label}[T.{one}]" for one in levels[1:]]
            for factor, levels in zip(self.term, self.levels, strict=True)
        )
        for more in others:  # As in formulaic, the first factor varies fastest.
            names = [f"{name}:{other}" for other in more for name in names]
        return names

    def lines(self, table: Frame) -> Floats:
        product, *others = map(_plain_lines, itertools.repeat(table), self.term, self.levels)
        for lines in others:
            product = (lines[:, None] * product).reshape(-1, product.shape[1])
        return product


def _plain_lines(table: Frame, factor: Factor, levels: Sequence[str] | None) -> Floats:
    name = factor.columns[0]
    if levels is not None:
        return _recode(table.levels(name), levels, name) == np.arange(1, len(levels))[:, None]
    column = evaluate(factor, table, {})
    if isinstance(column, Levels):
        raise TmlepyError(f"{name!r} held numbers in the fit, but holds categories here.")
    return column[None]


@record
class Materialized:
    """The `kept` columns of a matrix that formulaic builds, and the term of each."""

    factors: Sequence[Factor]
    spec: ModelSpec
    context: Context
    levels: Mapping[str, Sequence[Any]]
    kept: Sequence[int]
    terms: Sequence[Term]

    @property
    def names(self) -> list[str]:
        labels = {factor.code: factor.label for factor in self.factors}
        codes = re.compile("|".join(map(re.escape, sorted(labels, key=len, reverse=True))))
        names = (codes.sub(lambda code: labels[code[0]], name) for name in self.spec.column_names)
        written = [re.sub(r"(?<=\d)\.0]", "]", name) for name in names]
        return [written[position] for position in self.kept]

    def lines(self, table: Frame) -> Floats:
        for name, levels in self.levels.items():
            known = Levels(np.arange(0), levels)
            codes = _recode(table.levels(name), known.labels, name)
            table = table.with_columns({name: replace(known, codes=codes)})
        return self.select(_materialize(self.spec, self.factors, table, self.context))

    def select(self, matrix: Any) -> Floats:
        lines = np.asarray(matrix, dtype=float).T[list(self.kept)]
        if not np.abs(lines).max(initial=0) < LARGEST:
            for line, name in zip(lines, self.names, strict=True):
                check_finite(line, name)
        return lines


type Block = Direct | Materialized


class _Entry(NamedTuple):
    """A block, whether it depends on the treatment, and its lines if they are already built."""

    block: Block
    varies: bool
    lines: Floats | None = None


def _recode(column: Levels, known: Sequence[str], name: str) -> Any:
    """Number a column's levels as they were numbered in the fit."""
    labels = column.labels
    if labels == known:
        return column.codes
    position = {level: number for number, level in enumerate(known)}
    recode = np.array([position.get(level, -1) for level in labels])
    if (recode < 0).any():
        raise TmlepyError(
            f"{name!r} has {listing(level for level in labels if level not in position)} in "
            f"{count(column.counts[recode < 0].sum(), 'row')}, which the fit never saw. "
            f"Its levels were {listing(known)}."
        )
    return recode[column.codes]


def _materialize(spec: ModelSpec, factors: Sequence[Factor], table: Frame, context: Context) -> Any:
    frame = pd.DataFrame(variables(factors, table), copy=False)
    with explained(factors):
        matrix = spec.get_model_matrix(frame, context={**NAMESPACE, **context})
        np.asarray(matrix, dtype=float)
    return matrix


@record
class Encoder:
    """The blocks of a design, after the intercept, and the `sources` that they read."""

    blocks: Sequence[Block]
    columns: Columns
    sources: Sequence[str]

    def in_order_of(self, terms: Terms) -> list[int]:
        """The columns in the order of their terms, where the design has the treatment's last."""
        places = [terms.terms.index(term) for block in self.blocks for term in block.terms]
        return np.argsort([-1, *places], kind="stable").tolist()

    def as_written(self, x: Floats, terms: Terms) -> tuple[Floats, list[str]]:
        """A design's columns in the user's own units and order, with their names."""
        order = self.in_order_of(terms)
        return (x + self.columns.origin)[:, order], [self.columns.names[i] for i in order]

    def encode(self, table: Frame) -> Floats:
        """The design of new rows."""
        check_size(len(table), len(self.columns.names))
        lines = [np.ones((1, len(table))), *(block.lines(table) for block in self.blocks)]
        return np.concatenate(lines).T - self.columns.origin


def check_distinct(x: Floats, names: Sequence[str]) -> None:
    """Refuse a model whose coefficients are reported, if its columns are collinear."""
    if aliased := [*itertools.compress(names, invert(x.T @ x).diagonal() == 0)]:
        raise TmlepyError(f"The model's {listing(aliased)} repeats its other terms. Use fewer.")


def encode(
    terms: Terms, table: Frame, context: Context, arms: Settings = NO_ARMS
) -> tuple[Features, Encoder]:
    """Build a design, which knows what it would be under each of the `arms`."""
    factors = dict.fromkeys(factor for term in terms.terms for factor in term)
    treated = {factor for factor in factors if not arms.keys().isdisjoint(factor.columns)}
    levels = {factor: _levels(factor, table, factor not in treated) for factor in factors}
    widths = {factor: len(found) if found else 1 for factor, found in levels.items()}
    check_size(len(table), 1 + sum(math.prod(map(widths.__getitem__, t)) for t in terms.terms))

    expressions = [factor for factor in factors if not factor.plain]
    unusual = _lacking_margins(terms, levels)
    rest = _linked(terms, {*expressions, *itertools.chain(*unusual)})
    direct = [term for term in terms.terms if term not in rest]
    if not unusual and all(is_arithmetic(factor, table, context) for factor in expressions):
        direct, rest = [*direct, *rest], {}
    entries = [
        _Entry(Direct(term, [*map(levels.get, term)]), not treated.isdisjoint(term))
        for term in direct
    ]
    if rest:
        entries += _through_formulaic(list(rest), terms.intercept, table, context, arms)
    entries.sort(key=lambda entry: entry.varies)

    names = [block.names for block, _, _ in entries]
    edges = [*itertools.accumulate(map(len, names), initial=1)]
    check_size(len(table), edges[-1])
    x = np.empty((len(table), edges[-1]), order="F")
    x[:, 0] = terms.intercept
    for (block, _, lines), start, stop in zip(entries, edges, edges[1:], strict=False):
        x.T[start:stop] = block.lines(table) if lines is None else lines
    origin = shift_to_origin(x) if terms.intercept else np.zeros(x.shape[1])

    varying = [block for block, varies, _ in entries if varies]
    first = edges[len(entries) - len(varying)]
    columns = Columns(
        ("Intercept", *(name for block in names for name in block)),
        origin,
        np.arange(first, edges[-1]),
    )
    settings = _settings(varying, table, arms) - origin[first:, None]
    offsets = [_offset(factor, table, context) for factor in terms.offsets]
    features = Features(x, columns, settings, np.sum(offsets, axis=0) if offsets else None)
    return features, Encoder([block for block, _, _ in entries], columns, terms.columns)


def _levels(factor: Factor, table: Frame, is_covariate: bool) -> list[str] | None:
    """The levels of a column that enters as categories."""
    if not factor.plain:
        return None
    name = factor.columns[0]
    column = not_dates(table[name], name)
    if not factor.declared and not isinstance(column, Levels):
        return None
    column = table.levels(name)
    if is_covariate:
        checked = replace(column, declared=True) if factor.declared else column
        check_not_numbers(checked, name)
        check_not_identifier(checked, name)
    return column.labels


def _lacking_margins(terms: Terms, levels: Mapping[Factor, Sequence[str] | None]) -> list[Term]:
    """The terms in which some category needs a dummy for its first level too."""
    if not terms.intercept:
        return [*terms.terms]
    products = [term for term in terms.terms if len(term) > 1]
    present = {*map(frozenset, terms.terms)} if products else set()
    return [
        term
        for term in products
        if any(frozenset(term) - {one} not in present for one in term if levels[one] is not None)
    ]


def _linked(terms: Terms, factors: set[Factor]) -> dict[Term, None]:
    """The terms that hold one of these factors, and those whose coding depends on them."""
    while True:
        linked = dict.fromkeys(term for term in terms.terms if not factors.isdisjoint(term))
        if (wider := {*itertools.chain(*linked)}) == factors:
            return linked
        factors = wider


def _through_formulaic(
    terms: Sequence[Term],
    intercept: bool,
    table: Frame,
    context: Context,
    treatments: Collection[str],
) -> list[_Entry]:
    """The columns without the treatment and those with it, as two blocks."""
    factors = [*dict.fromkeys(factor for term in terms for factor in term)]
    check_comparisons(factors, table)
    written = [parser.Term(parser.Factor(f.code, eval_method="python") for f in t) for t in terms]
    one = [parser.Term([parser.Factor("1", eval_method="literal")])] * intercept
    spec = ModelSpec(formula=SimpleFormula(one + written), output="numpy", na_action="raise")
    matrix = _materialize(spec, factors, table, context)
    spec = matrix.model_spec
    read = {name: table[name] for factor in factors for name in factor.columns}
    levels = {name: column.levels for name, column in read.items() if isinstance(column, Levels)}
    entries: list[_Entry] = []
    for varies in (False, True):
        kept = {
            position: term
            for term, formulaic_term in zip(terms, written, strict=True)
            if varies == any(name in treatments for factor in term for name in factor.columns)
            for position in spec.term_indices[formulaic_term]
        }
        if kept:
            block = Materialized(factors, spec, context, levels, list(kept), list(kept.values()))
            entries.append(_Entry(block, varies, block.select(matrix)))
    return entries


def _settings(varying: Sequence[Block], table: Frame, arms: Settings) -> Floats:
    """The varying columns under each arm, for one row where they depend on nothing else."""
    n_arms = max(map(len, arms.values()), default=1)
    if not varying:
        return np.empty((n_arms, 0, 1))

    def lines(rows: Ints) -> Floats:
        setting = {
            name: table[one[rows[0]]] if isinstance(one, tuple) else one[rows]
            for name, one in arms.items()
        }
        return np.concatenate([block.lines(table.with_columns(setting)) for block in varying])

    alike = {name for name, one in arms.items() if not isinstance(one, tuple)}
    if all(
        isinstance(b, Direct) and all(alike.issuperset(f.columns) for f in b.term) for b in varying
    ):
        return lines(np.arange(n_arms)).T[:, :, None]
    check_size(len(table) * n_arms, sum(len(block.names) for block in varying))
    return np.stack([lines(np.full(len(table), arm)) for arm in range(n_arms)])


def _offset(factor: Factor, table: Frame, context: Context) -> Floats:
    column = evaluate(factor, table, context)
    if isinstance(column, Levels):
        raise TmlepyError(f"The offset {factor.label!r} must be numbers.")
    return column
