"""The results of `tp.semiparametric`, whose exposure has no arms to weight."""

from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tmlepy.arrays import Flags
from tmlepy.errors import TmlepyError
from tmlepy.estimators.learning import CENSORING, OUTCOME
from tmlepy.estimators.partially_linear import Exposure
from tmlepy.estimators.slope import EXPOSURE, ROLES, Slope, Steps
from tmlepy.results.diagnostics import Diagnostics, Finding
from tmlepy.results.results import Results

LEAST_LEFT = 0.05


def _refuse(what: str) -> NoReturn:
    raise TmlepyError(
        f"{what} is about weighted arms, and tp.semiparametric weights none. diagnostics() says "
        "how much of the exposure the covariates leave."
    )


class SlopeResults(Results):
    """The coefficients of a partially linear model, by each estimator."""

    @property
    def _exposure(self) -> Exposure:
        assert isinstance(self._analysis.estimand, Slope)
        return self._analysis.estimand.exposure

    @cached_property
    def _truncated(self) -> Flags:
        return self._nuisances.truncated[0]

    @property
    def predictions(self) -> pd.DataFrame:
        """Each row's predictions at its own exposure, on the data's own index.

        ``q`` is the outcome model in the partially linear form, and ``q_targeted`` the TMLE's.
        ``g`` is the exposure's mean, and ``observed`` the censoring model.
        """
        exposure, fits = self._exposure, self._nuisances.fits
        steps = Steps(exposure, self._nuisances, ROLES["tmle"])
        lines = {"q": steps.initial.q(exposure), "q_targeted": steps.fit.q(exposure)}
        roles = {"g": EXPOSURE, "observed": CENSORING}
        lines |= {name: fits[role].values[0] for name, role in roles.items() if role in fits}
        return self._alignment.frame(lines)

    def diagnostics(self) -> Diagnostics:
        """A plain-language report on the exposure's variation, influence and learners."""
        exposure, mean = self._exposure, self._analysis.sample.sampling.mean
        a, g = exposure.a + exposure.origin, self._nuisances.fits[EXPOSURE].values[0]
        left = float(mean((a - g) ** 2) / mean((a - mean(a)) ** 2))
        advice = "The estimate rests on that little. Adjust for fewer of its close correlates."
        finding = f"The covariates leave {left:.1%} of the exposure's variance."
        findings = [Finding("Exposure", finding, advice * (left < LEAST_LEFT))]
        if exposure.log and self._analysis.sample.binary:
            above = int(np.sum(self.predictions["q_targeted"] > 1))
            advice = "A constant relative risk may not suit them." * bool(above)
            findings.append(Finding("Risks", f"Fitted risks above 1: {above:,}.", advice))
        idle = ("Overlap", "Truncation", "Effective sample size", "Largest weights")
        weighted = set(self._nuisances.fits) - {OUTCOME, EXPOSURE}
        others = super().diagnostics().findings
        return Diagnostics(findings + [one for one in others if weighted or one.check not in idle])

    def balance(self) -> pd.DataFrame:
        """Refused: no arms are weighted."""
        _refuse("balance()")

    def truncation_path(self, *args: Any, **options: Any) -> pd.DataFrame:
        """Only for the probability of an observed outcome, as nothing else is truncated."""
        if self._analysis.sample.complete:
            _refuse("truncation_path()")
        return super().truncation_path(*args, **options)

    def trim(self, level: float = 0.1) -> NoReturn:
        """Refused: no arms are weighted."""
        _refuse("trim()")

    def plot(self, kind: str = "forest", **options: Any) -> Any:
        """Draw the ``"forest"`` or the ``"learners"`` plot, and return its matplotlib axes."""
        if kind in ("overlap", "influence"):
            _refuse(f"The {kind} plot")
        return super().plot(kind, **options)
