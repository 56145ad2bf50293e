"""Which variable plays which part in a question."""

import ast
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import field, replace
from itertools import chain

from tmlepy.errors import TmlepyError
from tmlepy.inputs.expressions import Factor, expression
from tmlepy.inputs.formula import Term, Terms, columns_of, main_terms, parse
from tmlepy.inputs.frame import normalized
from tmlepy.record import record


@record
class Variables:
    """`others` are neither treatment nor covariate, such as mediators, by the name of their role.

    The default outcome model lets the effect vary with each of the `modifiers`. They and the
    `defining` columns are part of the question, so their gaps cannot be filled in.
    """

    outcome: Factor
    treatments: Sequence[Factor]
    covariates: Terms
    others: Mapping[str, Sequence[Factor]] = field(default_factory=dict)
    modifiers: Sequence[Term] = ()
    arms_role: str = "treatment"
    defining: Sequence[str] = ()
    # The outcome only marks who had an event, so it may be 1 for all and may follow the arm.
    censored: bool = False
    # The treatment must be a column, and no expression.
    columns_only: bool = False
    # If the treatments are doses and not arms: Q's lines, of which the first is as received.
    lines: int = 0

    @property
    def doses(self) -> list[str]:
        return self.reserved[self.arms_role] if self.lines else []

    @property
    def reserved(self) -> dict[str, list[str]]:
        """The columns of the treatment and of each other role."""
        roles = {self.arms_role: self.treatments, **self.others}
        return {role: columns_of(factors) for role, factors in roles.items()}

    @property
    def factors(self) -> list[Factor]:
        """Those of every role."""
        roles = [self.outcome], self.treatments, *self.others.values(), self.covariates.factors
        return [*chain(*roles)]

    @property
    def columns(self) -> list[str]:
        return columns_of(self.factors)

    def adjusting_for(self, terms: Iterable[Term], *, modifiers: bool = False) -> Variables:
        """Add covariates that the question needs, such as those that define its subgroups."""
        terms = tuple(terms)
        covariates = Terms(tuple(dict.fromkeys(self.covariates.terms + terms)))
        return replace(
            self, covariates=covariates, modifiers=terms if modifiers else self.modifiers
        )

    def check(self, terms: Terms, where: str, allowed: Collection[str] = ()) -> None:
        """Refuse terms that use the outcome, or a reserved column that is not `allowed`."""
        # A change from baseline may be adjusted for the baseline.
        if set(self.outcome.columns) <= set(terms.columns):
            raise misplaced(self.outcome.columns[0], "outcome", where)
        for role, names in self.reserved.items():
            for name in names:
                if name in terms.columns and name not in allowed:
                    raise misplaced(name, role, where)


def misplaced(name: str, role: str, where: str) -> TmlepyError:
    return TmlepyError(f"{name!r} is the {role}, so it cannot be {where}. Take it out.")


def variable(text: object, names: tuple[str, ...], argument: str) -> Factor:
    """A column or an expression that an argument names."""
    if not isinstance(text, str):
        raise TmlepyError(f"{argument} must be the name of a column, not {type(text).__name__}.")
    factor = expression(normalized(text), names)
    if isinstance(node := factor.outermost, ast.BinOp) and isinstance(node.op, ast.Add):
        raise TmlepyError(
            f"{argument}={text!r} could mean a sum or several variables. Put a sum inside I(); "
            "give several as a list or, for their combinations, as interaction(a, b)."
        )
    return factor


def read_variables(
    names: tuple[str, ...],
    outcome: str,
    treatments: Sequence[Factor],
    covariates: str,
    taken: Collection[str | None],
    others: Mapping[str, Sequence[Factor]] | None = None,
    arms_role: str = "treatment",
) -> Variables:
    """'.' among the covariates is every column that has no other role and is not `taken`."""
    if not outcome:
        raise TmlepyError("The formula needs an outcome on the left of '~'.")
    roles = Variables(
        expression(outcome, names), treatments, Terms(()), others or {}, (), arms_role
    )
    used = dict.fromkeys(roles.outcome.columns, "outcome")
    for role, columns in roles.reserved.items():
        for name in columns:
            if used.setdefault(name, role) != role:
                raise misplaced(name, used[name], f"the {role}")
    rest = (name for name in names if name not in used and name not in taken)
    dot = main_terms(rest) if "." in covariates else ()
    return replace(roles, covariates=listed(covariates, names, dot))


def one_treatment(text: str, names: tuple[str, ...]) -> Factor:
    factors = listed(text, names).factors
    if len(factors) != 1:
        raise TmlepyError(f"This question takes one treatment before the '|', not {text!r}.")
    return factors[0]


def listed(text: str, names: tuple[str, ...], dot: tuple[Term, ...] = ()) -> Terms:
    terms = parse(text, names, dot)
    if not terms.intercept or terms.offsets:
        raise TmlepyError(
            "The question's formula takes no '0', '- 1' or offset(). "
            "Those are only for the formula of a model such as outcome_model."
        )
    return terms
