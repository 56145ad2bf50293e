"""Run the estimators of a treatment over time side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tmlepy.estimators.analysis import Analysis, Answer
from tmlepy.estimators.catalogue import Estimator
from tmlepy.estimators.learning import OUTCOME, CrossFitting
from tmlepy.estimators.longitudinal.designs import Stepwise
from tmlepy.estimators.longitudinal.estimand import Regimes
from tmlepy.estimators.longitudinal.regressions import Regressions
from tmlepy.estimators.longitudinal.run import Run, Sums
from tmlepy.estimators.nuisances import Nuisances
from tmlepy.estimators.predictions import Fits, Prediction
from tmlepy.inference.estimate import Estimate
from tmlepy.learners.ensemble import Risk
from tmlepy.parallel import threads
from tmlepy.record import record


@record
class Outcome(Prediction):
    """Stands for the regressions, which are not kept. Its values are each mean's at baseline."""

    @property
    def description(self) -> str:
        return super().description if self.risks else "a GLM in each period"


@record
class LongitudinalAnalysis(Analysis):
    estimand: Regimes

    def _estimate(self, fits: Fits, plan: CrossFitting) -> dict[str, Answer]:
        runs = {label: self._run(one, fits) for label, one in self.estimators.items()}
        chains: dict[object, dict[str, Run]] = {}
        for label, run in runs.items():
            if run.chain is not None:
                chains.setdefault(run.chain, {})[label] = run

        sums, risks = self._sequences([*chains.values()], plan) if chains else ({}, [])
        return {label: self._solve(run, sums.get(label), risks) for label, run in runs.items()}

    def _sequences(
        self, chains: Sequence[Mapping[str, Run]], plan: CrossFitting
    ) -> tuple[dict[str, list[list[Sums]]], list[list[Risk]]]:
        """Every chain's sums, and the risk table of any super learner at each step."""
        estimand, model, sums = self.estimand, self.models[OUTCOME], {}
        assert isinstance(model, Stepwise)
        work = len(chains) * estimand.n_regressions * model.learner.size
        with threads(estimand.resources, work) as pool:
            fitting = estimand.fitting(self.sample, plan, estimand.resources)
            regressions = Regressions(fitting, model, None, pool)
            for chain in chains:
                sums.update(self._regress(chain, regressions))
        return sums, [table for _, table in sorted(regressions.risks.items())]

    def _run(self, estimator: Estimator, fits: Fits) -> Run:
        options, roles = estimator.options, self.estimand.roles(estimator)
        used = {role: fit for role, fit in fits.items() if role in roles}
        nuisances = Nuisances(self.sample, used, options.truncation, options.clip)
        variance = None if self.why_no_interval(estimator) else self.variance
        return Run(self.estimand, estimator.name, nuisances, variance)

    def _regress(
        self, chain: Mapping[str, Run], regressions: Regressions
    ) -> dict[str, list[list[Sums]]]:
        """Each estimator's sums by projection and cells, from regressions that they all share."""
        first = next(iter(chain.values()))
        projections = self.estimand.projections
        sums: dict[str, list[list[Sums]]] = {label: [[] for _ in projections] for label in chain}
        for number, projection in enumerate(projections):
            for cells, basis in zip(projection.cells, first.bases(projection), strict=True):
                stages = first.regress(regressions, cells, basis)
                for label, run in chain.items():
                    sums[label][number].append(run.sums(cells, basis, stages))
                del stages  # Or two sequences would be in memory at once.
        return sums

    def _solve(self, run: Run, sums: list[list[Sums]] | None, risks: list[list[Risk]]) -> Answer:
        projections = self.estimand.projections
        if sums is None:
            solved = [*map(run.from_weights, projections)]
        else:
            solved = [*map(run.from_regressions, projections, sums, strict=True)]
        baseline = [line for own in sums or () for line in own[0].predicted]
        fits = {**run.nuisances.fits, OUTCOME: Outcome(np.array(baseline), risks=risks)}
        nuisances = replace(run.nuisances, fits=fits)
        values = np.concatenate([one.values for one in solved])
        if run.variance is None:
            return Answer(Estimate.of(values, None, self.sample.sampling), nuisances, True)
        curves = np.concatenate([one.curves for one in solved if one.curves is not None])
        if run.name in ("gcomp", "unadjusted"):
            return Answer(self.from_curves(values, curves), nuisances, True)
        truncated = np.any([one.truncated for one in run.regimes], axis=0)
        means = self.from_curves(values, curves, run.effective())
        return Answer(means, nuisances, True, truncated=truncated)
