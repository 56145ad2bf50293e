"""The cross-validated ROC curve and its area (LeDell, Petersen and van der Laan 2015).

Rows are ranked only within a fold, since each fold's predictions come from another model.
"""

from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.errors import TmlepyError, check_between, warn
from tmlepy.inference.intervals import critical_value
from tmlepy.lazy import special
from tmlepy.learners.base import Fit, Task
from tmlepy.learners.ensemble import Ensemble
from tmlepy.learners.wrappers import NestedFits
from tmlepy.record import record
from tmlepy.results import plots

FALSE_POSITIVES = np.linspace(0, 1, 501)


@record
class Rankings:
    """Held-out `predictions` of a 0/1 outcome by each candidate and, last, by the ensemble."""

    names: list[str]
    predictions: Floats
    y: Floats
    fold: Ints
    sampling: Sampling

    @classmethod
    def of(
        cls, task: Task, ensemble: Ensemble, honest: Fit | None, held_out: Floats
    ) -> Rankings | str:
        """The rankings, or the reason that there are none."""
        if not np.isin(task.y, (0, 1)).all():
            return "The AUC and the ROC curve need an outcome that is 0 or 1."
        if honest is None:
            return (
                "With nested=False the super learner has seen every fold, so its AUC would be too "
                "high. Fit with nested=True."
            )
        # Candidates are taken from the nested fit, where they were tuned without the fold.
        lines = dict(zip(ensemble.fits, ensemble.out_of_fold.copy(), strict=True))
        if isinstance(honest, NestedFits):
            for inner, rows in zip(honest.fits, task.held_out, strict=True):
                assert isinstance(inner, Ensemble)
                for name, own in inner.predict_each(task.x[rows]).items():
                    if name in lines:
                        lines[name][rows] = own
        # Equal rows must tie, although a matrix product may round them differently.
        digits, exponents = np.frexp([*lines.values(), held_out])
        predictions = np.ldexp(digits.round(12), exponents)
        return cls([*lines, "super learner"], predictions, task.y, task.fold, task.sampling)

    def frame(self, alpha: float) -> pd.DataFrame:
        check_between("alpha", alpha, 0, 1)
        folds, sampling = self._folds(), self.sampling
        areas, curves = zip(*(self._area(line, folds) for line in self.predictions), strict=True)
        area, influence = np.array(areas), np.array(curves)
        error = np.linalg.norm(sampling.deviations(influence), axis=1)
        df = np.full(len(area), sampling.n_units - 1.0)
        if sampling.has_design_df:
            df = sampling.design_df(influence)
        # On the logit scale; a perfect ranking shows no variation to build an interval on.
        inside = np.where((area > 1e-12) & (area < 1 - 1e-12), area, np.nan)
        reach = critical_value(df, alpha) * error / (inside * (1 - inside))
        lower, upper = special().expit(special().logit(inside) + np.outer([-1, 1], reach))
        columns = {"estimate": area, "std_err": error, "ci_lower": lower, "ci_upper": upper}
        return pd.DataFrame(columns, index=pd.Index(self.names, name="learner"))

    def plot(self, ax: Any) -> Any:
        folds, ax, legend = self._folds(), plots.axes(ax), dict[str, Any]()
        lines = zip(self.names[::-1], self.predictions[::-1], strict=True)
        for (name, line), colour, _, dashes in plots.styled(lines):
            look = {"color": colour, "ls": dashes, "lw": 1 if legend else 2.5}
            found = np.mean([self._sensitivity(line, rows) for rows in folds], axis=0)
            drawn = ax.plot(np.r_[0, FALSE_POSITIVES], np.r_[0, found], **look)[0]
            legend[f"{name} (AUC {self._area(line, folds)[0]:.3f})"] = drawn
        ax.plot([0, 1], [0, 1], **plots.GUIDE)
        title = "Cross-validated ROC curves, averaged over folds"
        return plots.finish(ax, title, "1 - specificity", "Sensitivity", legend)

    def _folds(self) -> list[Ints]:
        """The rows of each fold that has a case and a non-case to compare."""
        counted = self.sampling.weights > 0
        every = [np.flatnonzero(counted & (self.fold == one)) for one in np.unique(self.fold)]
        folds: list[Ints] = [rows for rows in every if len(np.unique(self.y[rows])) == 2]
        if len(folds) < 2:
            raise TmlepyError(
                "The AUC compares cases with non-cases within folds, and fewer than two folds have "
                "both. Fit with fewer folds."
            )
        if len(folds) < len(every):
            warn(
                f"The AUC uses only the {len(folds)} of {len(every)} folds that have both cases "
                "and non-cases. Fit with fewer folds to use every row."
            )
        return folds

    def _shares(self, line: Floats, rows: Ints) -> tuple[Ints, Floats, Floats]:
        """Each row's rank, and the shares of the cases and of the non-cases at each rank."""
        rank = np.unique(line[rows], return_inverse=True)[1]
        y, weights = self.y[rows], self.sampling.weights[rows]
        cases, others = np.bincount(rank, weights * y), np.bincount(rank, weights * (1 - y))
        return rank, cases / cases.sum(), others / others.sum()

    def _sensitivity(self, line: Floats, rows: Ints) -> Floats:
        _, cases, others = self._shares(line, rows)
        false, true = (np.r_[0, shares[::-1].cumsum()] for shares in (others, cases))
        return np.interp(FALSE_POSITIVES, false, true)

    def _area(self, line: Floats, folds: list[Ints]) -> tuple[float, Floats]:
        """The mean of the folds' areas, and its influence curve."""
        own, placed, share, part = np.zeros((4, len(line)))
        for rows in folds:
            rank, cases, others = self._shares(line, rows)
            case, weights = self.y[rows] == 1, self.sampling.weights[rows]
            beats, beaten = others.cumsum() - others / 2, 1 - cases.cumsum() + cases / 2
            own[rows] = cases @ beats
            placed[rows] = np.where(case, beats[rank], beaten[rank])
            share[rows] = weights / np.where(case, weights @ case, weights @ ~case)
            squares = share[rows] ** 2
            part[rows] = np.where(case, squares @ case, squares @ ~case) / squares.sum()
        area = float(np.mean([own[rows[0]] for rows in folds]))
        # Centring within a fold hides the spread of its few cases. The fold's own departure gives
        # that back, divided between cases and non-cases as their shares of the variance are.
        influence = share * (placed - own + part * (own - area))
        return area, influence * len(line) / len(folds)
