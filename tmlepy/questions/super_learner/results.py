"""What a super learner's `fit` returns."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_choice
from tmlepy.inputs.cohort import Cohort
from tmlepy.inputs.new_data import NewData
from tmlepy.inputs.rows import Alignment
from tmlepy.learners.ensemble import Ensemble, Risk
from tmlepy.questions.super_learner.discrimination import Rankings
from tmlepy.questions.super_learner.retelling import ensemble_steps
from tmlepy.results import numbers, plots
from tmlepy.results.explanation import Explanation, Shown
from tmlepy.results.page import Block
from tmlepy.results.prose import Written
from tmlepy.results.report import Reportable, pictured
from tmlepy.results.risks import risk_frame
from tmlepy.results.table import Table


class RiskTable(Reportable, Written):
    """The cross-validated risk of a super learner's candidates, and of itself."""

    _rankings: Rankings | str = (
        "The AUC and the ROC curve need an outcome that is 0 or 1, not a censored time."
    )

    def __init__(
        self, risks: Sequence[Risk], heading: tuple[str, str], notes: Sequence[str]
    ) -> None:
        self._table, self._heading, self._notes = risks, heading, notes

    @property
    def cv_risk(self) -> float:
        """The ensemble's own cross-validated risk."""
        return self._table[-1].cv_risk

    @property
    def learners(self) -> pd.DataFrame:
        """Each candidate's cross-validated risk, its standard error, and its weight."""
        return self.summary_frame().iloc[:-1]

    @property
    def weights(self) -> pd.Series:
        """The candidates' weights in the ensemble."""
        return self.learners["weight"]

    def summary_frame(self) -> pd.DataFrame:
        """The risk table, with the ensemble in the last row."""
        return self._risks().droplevel("model")

    def _risks(self) -> pd.DataFrame:
        return risk_frame({"": self._table})

    def summary(self) -> Table:
        """The risk table, with ``as_text()``, ``as_html()`` and ``as_latex()``."""
        frame = self.summary_frame()
        write = numbers.formatter(frame["cv_risk"], frame["std_err"])
        rows = [
            [
                name,
                write(risk) or "failed",
                write(error),
                "" if np.isnan(weight) else f"{weight:.3f}",
            ]
            for name, risk, error, weight, _ in frame.itertuples()
        ]
        header, (title, subtitle) = ["", "CV risk", "std. err.", "weight"], self._heading
        return Table(title, header, rows, self._notes, subtitle, frame)

    def explain(self, *, all_rows: bool = False) -> Explanation:
        """Retell the fit step by step: held-out predictions, risks, weights and the mixture."""
        rows = slice(None if all_rows else 4)
        ensemble, shown, predictions = self._trained(rows)
        steps = ensemble_steps(
            ensemble, shown, self.summary_frame(), predictions.iloc[rows], self._notes
        )
        return Explanation(f"{self._heading[0]}, step by step", [*steps])

    def _trained(self, rows: slice) -> tuple[Ensemble, Shown, pd.DataFrame]:
        """The ensemble, some of the rows that it was fitted to, and all the predictions."""
        raise NotImplementedError

    def auc(self, alpha: float = 0.05) -> pd.DataFrame:
        """The cross-validated area under the ROC curve of each candidate and of the ensemble.

        It is the mean of the folds' areas, with an interval from its influence curve. The outcome
        must be 0 or 1.

        Examples
        --------
        >>> import tmlepy as tp
        >>> model = tp.super_learner("death ~ sex + age", tp.datasets.load("nhefs"))
        >>> model.fit(["mean", "glm"]).auc()["estimate"].round(1).to_dict()
        {'mean': 0.5, 'glm': 0.8, 'super learner': 0.8}
        """
        return self._ranked().frame(alpha)

    def plot(self, kind: str = "learners", *, ax: Any = None) -> Any:
        """Draw the ``"learners"``' risks and weights or their ``"roc"`` curves; return the axes."""
        check_choice("plot", kind, ("learners", "roc"))
        return self._ranked().plot(ax) if kind == "roc" else plots.learners(ax, self._risks())

    def bootstrap(self, *args: Any, **options: Any) -> NoReturn:
        """Refused: a resampled row would be both trained on and held out."""
        raise TmlepyError("A super learner has no bootstrap. summary() has its risks' errors.")

    def _on(self, cohort: Cohort) -> Self:
        return self._about(
            cohort,
            Assumptions="The errors hold for new people who are drawn as these were. A "
            "predictor's part in the prediction is not its effect.",
        )

    def _estimate_blocks(self) -> Iterator[Block]:
        yield pictured(self, "learners")
        if not isinstance(self._rankings, str):
            rows = [
                [name, f"{row['estimate']:.3f}", f"({row['ci_lower']:.3f}, {row['ci_upper']:.3f})"]
                for name, row in self.auc().dropna(subset="estimate").iterrows()
            ]
            yield Table("Cross-validated area under the ROC curve", ["", "AUC", "95% CI"], rows)
            yield pictured(self, "roc")

    def _ranked(self) -> Rankings:
        if isinstance(self._rankings, str):
            raise TmlepyError(self._rankings)
        return self._rankings


class SuperLearnerResults(RiskTable):
    """A prediction function, with the cross-validated risk of its candidates and of itself."""

    def __init__(
        self,
        ensemble: Ensemble,
        risk: Risk,
        predictions: dict[str, Floats],
        rankings: Rankings | str,
        new_data: NewData,
        alignment: Alignment,
        heading: tuple[str, str],
        notes: Sequence[str],
    ) -> None:
        super().__init__([*ensemble.risks, risk], heading, notes)
        self._ensemble, self._predictions, self._rankings = ensemble, predictions, rankings
        self._new_data, self._alignment = new_data, alignment

    @property
    def nobs(self) -> int:
        """The number of rows that it was fitted on."""
        return self._ensemble.out_of_fold.shape[1]

    @property
    def predictions(self) -> pd.DataFrame:
        """Each row's `fitted` value, and its `cross_validated` one from folds that never saw it."""
        return self._alignment.frame(self._predictions)

    def _trained(self, rows: slice) -> tuple[Ensemble, Shown, pd.DataFrame]:
        fitted = np.flatnonzero(~np.isnan(self._predictions["cross_validated"]))[rows]
        shown = Shown.of(fitted, self._alignment)._replace(positions=np.arange(len(fitted)))
        return self._ensemble, shown, self.predictions

    def predict(self, new_data: Any = None) -> pd.Series:
        """Predict the outcome, or its probability, for a frame; by default the one fitted."""
        if new_data is None:
            return self.predictions["fitted"].rename("prediction")
        x, alignment = self._new_data.encode(new_data)
        return alignment.frame({"prediction": self._ensemble.predict_new(x)})["prediction"]

    def predict_each(self, new_data: Any) -> pd.DataFrame:
        """Each candidate's own predictions for a frame."""
        x, alignment = self._new_data.encode(new_data)
        return alignment.frame(self._ensemble.predict_each(x))
