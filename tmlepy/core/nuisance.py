"""Q and g: what is to be fitted, the model chosen for it, and the fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import field, replace
from functools import partial, reduce

import numpy as np

from tmlepy.arrays import ALL_LINES, Flags, Floats, Ints
from tmlepy.core.data import Data
from tmlepy.errors import TmlepyError, count
from tmlepy.inference.calibration import Dependence
from tmlepy.inference.sandwich import FittedGLM
from tmlepy.learners.base import Learner
from tmlepy.learners.ensemble import Risk, mean_table
from tmlepy.learners.families import regression_name
from tmlepy.learners.features import Features
from tmlepy.learners.glm import GLM
from tmlepy.learners.newton import GLMSolution
from tmlepy.record import record

OUTCOME, TREATMENT, CENSORING = ("outcome", "treatment", "censoring")
SECOND_TREATMENT = "second treatment"


@record
class Nuisance:
    """A regression to be fitted: of `y`, or of the `classes` that its whole numbers stand for.

    `binary` says that predictions are probabilities. `weights` multiply the sampling weights, and
    are zero where `y` is missing. If the rows are not the data's own, each belongs to a `person`.
    Where `y` is itself a prediction, `targets` has it as made without each fold; `by_fold` asks
    for such lines in turn.
    """

    y: Floats | Ints
    binary: bool = True
    classes: int = 0
    weights: Floats | None = None
    person: Ints | None = None
    targets: Floats | None = None
    by_fold: bool = False


def usual_nuisances(data: Data) -> dict[str, Nuisance]:
    """The outcome where it was observed, the arm, and being observed."""
    observed = None if data.complete else data.observed * 1.0
    usual = {
        OUTCOME: Nuisance(data.y, data.binary, weights=observed),
        TREATMENT: Nuisance(data.arm, classes=data.n_arms),
    }
    return usual if observed is None else usual | {CENSORING: Nuisance(observed)}


class Model(ABC):
    """What the user chose for a nuisance."""

    @property
    def size(self) -> int:
        """How many learners it cross-fits."""
        return 0

    @abstractmethod
    def take(self, rows: Ints) -> Model:
        """The same, for some rows of the data."""


@record
class Known(Model):
    """Values under each arm that need no fitting: (arms, rows), or one row for all."""

    values: Floats

    def take(self, rows: Ints) -> Known:
        return self if self.values.shape[1] == 1 else Known(self.values[:, rows])


@record
class Learned(Model):
    """A GLM or a super learner, and its design, which may hold the data's rows `repeated`."""

    learner: Learner
    features: Features
    repeated: int | None = None

    @property
    def size(self) -> int:
        return 0 if isinstance(self.learner, GLM) else self.learner.size

    def take(self, rows: Ints) -> Learned:
        if self.repeated is not None:
            starts = np.arange(0, len(self.features.x), len(self.features.x) // self.repeated)
            rows = (starts[:, None] + rows).ravel()
        return replace(self, features=self.features.take(rows))


@record
class NuisanceFit:
    """A model's values under each arm. `risks` has a table for each super learner fitted.

    `steps` turn a derivative in these values back into one in the GLM's predictions. `by_fold`
    has the values from each fold's learners, if they were asked for.
    """

    values: Floats
    glm: FittedGLM | None = None
    risks: list[list[Risk]] = field(default_factory=list)
    known: bool = False
    steps: tuple[Callable[[Floats], Floats], ...] = ()
    by_fold: Floats | None = None

    @property
    def root(self) -> GLMSolution | None:
        return None if self.glm is None else self.glm.root

    @property
    def description(self) -> str:
        """What was fitted, for a footnote."""
        if self.glm is not None:
            return (
                f"{regression_name(self.glm.family)} regression, "
                f"{count(self.glm.root.coef.size, 'coefficient')}"
            )
        if not self.risks:
            return "known"
        table = sorted(mean_table(self.risks), key=lambda row: -row.weight)
        if len(table) == 1:
            return table[0].learner
        shown = [f"{row.learner} {row.weight:.2f}" for row in table if row.weight >= 0.005]
        return f"super learner ({', '.join(shown)})"

    def take(self, rows: Ints) -> NuisanceFit:
        return NuisanceFit(self.values[..., rows], None, self.risks, self.known)

    def dependence(self, derivative: Floats, lines: slice = ALL_LINES) -> Dependence:
        """Pass (sums, lines, rows) derivatives in some of these values on to the GLM."""
        assert self.glm is not None
        if not self.steps:
            return Dependence(self.glm, derivative, lines)
        whole, shape = derivative, (len(derivative), *self.values.shape)
        if derivative.shape != shape or lines != ALL_LINES:
            whole = np.zeros(shape)
            whole[:, lines] = derivative
        return Dependence(self.glm, reduce(lambda lines, step: step(lines), self.steps, whole))

    def select(self, lines: Ints, complement: Flags | bool = False) -> NuisanceFit:
        """Other arms' values: each is one of these `lines`, or its `complement` to 1."""
        chosen = np.take_along_axis(self.values, lines, axis=0)
        back = partial(_unselect, lines, np.where(complement, -1, 1), len(self.values))
        by_fold = None if self.by_fold is None else np.take_along_axis(self.by_fold, lines[None], 1)
        values = np.where(complement, 1 - chosen, chosen)
        return replace(self, values=values, steps=(back, *self.steps), by_fold=by_fold)


type Fits = dict[str, NuisanceFit]


def _unselect(lines: Ints, signs: Ints, n_lines: int, derivative: Floats) -> Floats:
    return np.stack(
        [(derivative * signs * (lines == line)).sum(axis=1) for line in range(n_lines)], axis=1
    )


SPARE_ROWS = 5
# With more coefficients for each row than this, separation is as likely chance as a real effect.
SEPARABLE = 1 / 3


def check_room(role: str, x: Floats, fitted: Flags, exact: bool) -> None:
    """Refuse a design that leaves the `fitted` rows no room, or is wide and predicts `exact`ly."""
    rows = int(np.count_nonzero(fitted))
    most = SEPARABLE * rows if exact else max(rows - SPARE_ROWS, 2 * SEPARABLE * rows)
    if (
        x.shape[1] > most
        and np.linalg.matrix_rank(x[fitted] / (np.abs(x).max(axis=0) + 1e-300)) > most
    ):
        raise TmlepyError(too_wide(role, x.shape[1], rows))


def too_wide(role: str, terms: int, rows: int) -> str:
    return (
        f"The {role} model has {count(terms, 'coefficient')} for {count(rows, 'row')}, too many "
        "for a standard error. Adjust for fewer, or use 'lasso' in place of the GLM."
    )
