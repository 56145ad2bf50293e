"""The explanation of a point on a dose-response curve."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.nuisance import CENSORING
from tmlepy.core.ratio import RATIO
from tmlepy.questions.dose_response.estimand import DoseMeans, Near, Scores
from tmlepy.results.explanation import Columns, ExplainedStep, for_each, step, tabled
from tmlepy.results.retelling import Retelling
from tmlepy.results.retold_stages import OBSERVED, PREDICTION


class OfCurve(Retelling):
    @cached_property
    def scores(self) -> Scores:
        assert isinstance(self.analysis.estimand, DoseMeans)
        return Scores(self.analysis.estimand, self.nuisances)

    def body(self) -> Iterator[ExplainedStep]:
        scores, fits, table = self.scores, self.nuisances.fits, self.shown.table
        dose, lost, y = scores.means.dose, CENSORING in fits, self.data.y
        yield step(
            "Predict the outcome",
            [PREDICTION, rf"m(a) = {self.average} \bar Q(a, W_i)"],
            [
                *self.models(of_g=False),
                f"Q is found at {len(scores.means.knots)} doses, and is linear between them. The "
                "curve m would be g-computation. The table has both at each row's own dose.",
            ],
            table({"A": dose, "Q": y - scores.residuals, "m": scores.expected}),
        )
        observed = {"pi": fits[CENSORING].values[0]} if lost else {}
        yield step(
            "Model the dose and what was observed",
            [
                OBSERVED * lost,
                r"r = \frac{p(A)}{g(A \mid W)}, \qquad u = r"
                + r" \, I(Y \text{ observed}) / \pi" * lost,
            ],
            [
                *self.models(of_g=True),
                "r is the dose's density in everyone, over that in rows like this one. With the "
                "weights u, after any truncation, the dose no longer depends on the covariates.",
            ],
            table({"r": fits[RATIO].values[0], **observed, "u": scores.weights}),
        )
        columns, lines = dict[tuple[str, str], Floats](), {}
        for number in self.numbers:
            name, near = self.mean_name(number), Near(scores, scores.means.at[number])
            plain, local = near.plain, near.weighted
            columns |= {
                (name, "x"): plain.x[:, 1],
                (name, "L"): plain.pull,
                (name, "H"): local.pull,
            }
            lines[name] = plain.fit(scores.expected)[0], local.fit(scores.residuals)[0]
        yield step(
            "Build the clever covariate",
            [r"k = \exp(-x^2 / 2)"],
            [
                "Hardly anyone had exactly the dose asked about, so the rows near it count. x is "
                "a row's distance from it in bandwidths, on a scale that evens out skewed doses. "
                "In a regression on x and its square, L is each row's weight in the intercept if "
                "the rows are weighted by k, and H if they are weighted by k u."
            ],
            table(columns),
        )
        each = for_each((epsilon for _, epsilon in lines.values()), lines)
        yield step(
            "Fit epsilon",
            [rf"\epsilon = {self.average} H_i \, (Y_i - \bar Q_i)"],
            [f"It is the residuals' level at that dose: {each}."],
            table(
                {("", "Y - Q"): np.where(self.data.observed, scores.residuals, np.nan)}
                | dict(self.weights)
            ),
        )
        frame = pd.DataFrame([*lines.values()], [*lines], ["smoothed m", "epsilon"])
        yield step(
            "Update the curve",
            [rf"\hat\psi = {self.average} L_i \, m(A_i) + \epsilon"],
            ["The curve m is smoothed alike, moved by epsilon, and kept in any known range."],
            tabled(frame.assign(psi=self.answer.means.values[self.numbers])),
        )

    def curve(self) -> tuple[Sequence[str], str, Columns]:
        formula = (
            r"D(\psi) = H \, e_1 + L \, e_2"
            r" + \frac{1}{n} \sum_j w_j \, L_j \, (\bar Q(A_j, W) - m(A_j))"
        )
        words = (
            "e1 is what the local quadratic leaves of a row's Y - Q, and e2 what it leaves of m. "
            "The last part is the pull of the row's covariates on m."
        )
        return [formula if self.weights else formula.replace(r" w_j \,", "")], words, {}
