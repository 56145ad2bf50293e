"""What was asked, in the user's own words: the labels that the arrays do not carry."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tmlepy.errors import count
from tmlepy.estimators.analysis import Analysis
from tmlepy.inference.estimate import Estimate
from tmlepy.inference.parameters import Parameters
from tmlepy.inference.reported import Reported
from tmlepy.inputs.rows import Alignment
from tmlepy.inputs.treatment import Arms
from tmlepy.learners.features import Features


@dataclass(frozen=True)
class Question:
    """`baseline` is the design of the covariates."""

    title: str
    arms: Arms | None
    parameters: Parameters
    baseline: Features
    n_covariates: int
    alignment: Alignment
    notes: Sequence[str]

    @property
    def effects(self) -> list[int]:
        parameters = self.parameters
        return np.flatnonzero(parameters.contrasts & ~parameters.ratios).tolist()

    @property
    def headline(self) -> str:
        """The parameter to show where there is room for one."""
        return self.parameters.names[next(iter(self.effects), 0)]

    def arm(self, position: int) -> str:
        return (
            "the data" if self.arms is None else f"{self.arms.name} = {self.arms.labels[position]}"
        )

    def suffix(self, position: int) -> str:
        return "" if self.arms is None else f"[{self.arms.labels[position]}]"

    def size(self, analysis: Analysis) -> str:
        sampling = analysis.sample.sampling
        clusters = "" if sampling.clusters is None else f" in {count(sampling.n_units, 'cluster')}"
        return f"{count(sampling.n_rows, 'row')}{clusters}, {count(self.n_covariates, 'covariate')}"

    def report(self, means: Estimate, analysis: Analysis, bca: bool = False) -> Reported:
        """The parameters that follow from one estimator's means."""
        parameters, support = self.parameters, analysis.support
        working, tested = parameters.derive(means, support), parameters.contrasts
        if not analysis.sample.binary:
            return Reported(parameters, working, tested, bca=bca)
        limits = (
            np.where(tested & ~parameters.ratios, -1, 0),
            np.where(parameters.ratios, np.inf, 1),
        )
        return Reported(parameters, working, tested, None, limits, bca)
