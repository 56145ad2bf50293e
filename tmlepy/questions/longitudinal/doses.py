"""Changes to a dose over time (Diaz et al. 2023): each period has a density ratio of its own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field, replace

import numpy as np

from tmlepy.arrays import Floats, Ints, padded
from tmlepy.core.fitting import Fitter
from tmlepy.core.move import Move
from tmlepy.core.nuisance import Learned
from tmlepy.core.policy import GIVEN, policy_gaps
from tmlepy.core.ratio import Ratio, Ratios, each_policy, fit_ratio
from tmlepy.core.support import Gap
from tmlepy.designs.sampling import Sampling
from tmlepy.inference.calibration import Dependence
from tmlepy.learners.newton import GLMSolution
from tmlepy.parallel import Resources
from tmlepy.questions.longitudinal.designs import Stepwise, recent
from tmlepy.questions.longitudinal.mechanism import Mechanism
from tmlepy.questions.longitudinal.panel import Panel, Regime, Step
from tmlepy.record import record


@record
class DoseRegime(Regime):
    """For each period with a dose: its `move`, and its (2, columns, people) `lines` in the panel,
    as received and as given. `doses` has their names."""

    moves: Mapping[int, Move] = field(kw_only=True)
    lines: Mapping[int, Floats] = field(kw_only=True)
    doses: Sequence[Sequence[str]] = field(kw_only=True)

    def take(self, rows: Ints, panel: Panel) -> DoseRegime:
        moves = {period: move.take(rows) for period, move in self.moves.items()}
        lines = {period: one[..., rows] for period, one in self.lines.items()}
        return replace(self, panel=panel, moves=moves, lines=lines)

    def branches(self, step: Step) -> Floats | None:
        return GIVEN if step.treats and step.period in self.moves else None

    def settings(self, step: Step) -> Floats:
        return self.lines[step.period][..., : step.size]

    def steps(self, last: int) -> Iterator[tuple[int, Step, Move]]:
        """Those with a dose up to the `last` period, with their numbers and moves."""
        for number, step in enumerate(self.panel.steps):
            if step.period <= last and self.branches(step) is not None:
                yield number, step, self.moves[step.period].take(np.arange(step.size))

    def gaps(self, last: int, sampling: Sampling) -> Iterator[Gap]:
        """Each person counts in the first period in which they lack support."""
        left = np.ones(sampling.n_rows, dtype=bool)
        for _, step, move in self.steps(last):
            names = self.doses[step.period]
            for gap in policy_gaps(move, recent(self.panel, step), names, move.seen, sampling):
                mass = padded(gap.mass, len(left)) * left
                yield gap._replace(mass=mass, period=step.period)
                left &= mass == 0


@record
class RatioMechanism(Mechanism):
    """Its values are 1 over the `ratios`, of which each regime has one for each step."""

    ratios: Sequence[Mapping[int, Ratio]] = ()

    @classmethod
    def fit(
        cls,
        fitter: Fitter,
        regimes: Sequence[DoseRegime],
        model: Stepwise,
        last: int,
        resources: Resources,
    ) -> RatioMechanism:
        def fit(fitter: Fitter, regime: DoseRegime) -> dict[int, Ratio]:
            own = {}
            for number, step, move in regime.steps(last):
                chosen = model.periods[step.period]
                assert chosen.learner is not None
                learned = Learned(chosen.learner, model.under(step, regime))
                own[number] = fit_ratio(fitter, learned, 1, move)
            return own

        moving = sum(any(move.moved.any() for move in one.moves.values()) for one in regimes)
        ratios = each_policy(fit, regimes, moving, fitter, resources)
        values = np.ones((len(regimes), len(regimes[0].panel.steps), len(fitter.data.y)))
        with np.errstate(divide="ignore"):
            for own, lines in zip(ratios, values, strict=True):
                for number, ratio in own.items():
                    lines[number, : len(ratio.values)] = 1 / ratio.values
        steps = ([own[number] for own in ratios] for number in ratios[0])
        return cls(values, risks=[t for own in steps for t in Ratios.of(own).risks], ratios=ratios)

    @property
    def root(self) -> GLMSolution | None:
        roots = (Ratios.of([one]).root for own in self.ratios for one in own.values())
        return next(filter(None, roots), None)

    @property
    def description(self) -> str:
        return super().description if self.risks else "a logistic regression in each period"

    def dependences(self, stratum: int, by_log: Mapping[int, Floats]) -> Iterator[Dependence]:
        for number in by_log.keys() & self.ratios[stratum].keys():
            yield from self.ratios[stratum][number].dependences(-by_log[number])
