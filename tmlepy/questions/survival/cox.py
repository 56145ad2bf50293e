"""Cox's partial likelihood on the exact times, for the hazard ratios that papers compare with."""

from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.data import Data
from tmlepy.errors import TmlepyError
from tmlepy.inference.estimate import Estimate
from tmlepy.learners.features import Features
from tmlepy.learners.linalg import gram, invert
from tmlepy.learners.newton import MOST_STEPS
from tmlepy.questions.survival.follow_up import EVENT, Lives

TIES = ("breslow", "efron")
# Breslow's handling of ties shrinks a log ratio by about half the share of those at risk who tie.
MOST_TIED = 0.1


class PartialLikelihood:
    """Sums over the risk set of each event, in the order of their times."""

    def __init__(self, lives: Lives, weights: Floats, ties: str | None) -> None:
        time, self.weights = lives.time, weights
        entry = np.full(len(time), -np.inf) if lives.entry is None else lives.entry
        events = np.flatnonzero(lives.status == EVENT)
        self.events = events = events[np.argsort(time[events], kind="stable")]
        self.entered, self.left = (np.searchsorted(time[events], t, "right") for t in (entry, time))
        self.start, self.stop = np.searchsorted(time[events], time[events]), self.left[events]
        tied, self.part = self.stop - self.start, np.zeros(len(events))
        heavy = np.mean((tied - 1) / self._at_risk(np.ones((1, len(time))))) > MOST_TIED
        self.ties = ties or TIES[int(heavy)]
        if self.ties == "efron":  # The tied leave the risk set little by little.
            self.part = (np.arange(len(events)) - self.start) / tied
        self.mass = self._tied(weights[None, events])[0] / tied

    def _tied(self, by_event: Floats) -> Floats:
        sums = _running(by_event)
        return sums[:, self.stop] - sums[:, self.start]

    def _at_risk(self, lines: Floats) -> Floats:
        size = len(self.events) + 1
        changes = [
            np.bincount(self.left, one, size) - np.bincount(self.entered, one, size)
            for one in lines
        ]
        return np.cumsum(np.array(changes)[:, ::-1], axis=1)[:, -2::-1]

    def _exposed(self, by_event: Floats) -> Floats:
        """Each person's sum over the events for which they were at risk."""
        sums = _running(by_event)
        sums = sums[:, self.left] - sums[:, self.entered]
        sums[:, self.events] -= self._tied(by_event * self.part)
        return sums

    def at(self, x: Floats, coef: Floats) -> tuple[Floats, Floats]:
        """Each person's score, and the information."""
        risk = np.exp(x @ coef)
        lines = np.vstack([np.ones(len(x)), x.T]) * (risk * self.weights)
        sums = self._at_risk(lines) - self.part * self._tied(lines[:, self.events])
        means, hazard = sums[1:] / sums[0], self.mass / sums[0]
        exposed = self._exposed(np.vstack([hazard, means * hazard])) * risk
        scores = exposed[1:] - x.T * exposed[0]
        scores[:, self.events] += x.T[:, self.events] - self._tied(means) / (self.stop - self.start)
        return scores, gram(x, self.weights * exposed[0].clip(0)) - gram(means.T, self.mass)


def _running(lines: Floats) -> Floats:
    return np.pad(lines.cumsum(axis=1), ((0, 0), (1, 0)))


def log_hazard_ratios(
    likelihood: PartialLikelihood, features: Features, data: Data, reference: int, robust: bool
) -> Estimate:
    """Each other arm against the reference. An arm needs an event."""
    if features.settings.shape[2] > 1:
        raise TmlepyError("A hazard ratio needs a treatment whose effect is the same in all rows.")
    sampling, x = data.sampling, features.x - features.x.mean(axis=0)
    coef = np.zeros(x.shape[1])
    for _ in range(MOST_STEPS):
        scores, information = likelihood.at(x, coef)
        inverse, gradient = invert(information), scores @ sampling.weights
        step = inverse @ gradient
        coef = coef + step / max(1, np.abs(x @ step).max() / 5)
        if gradient @ step < 1e-9:
            break
    others, settings = np.arange(data.n_arms) != reference, features.settings[..., 0]
    loadings = (settings[others] - settings[reference]) @ np.eye(len(coef))[
        features.columns.varying
    ]
    eventful = data.assigned[:, likelihood.events].any(axis=1)
    loadings[~(eventful[others] & eventful[reference])] = np.nan
    scores, information = likelihood.at(x, coef)
    pull = loadings @ invert(information)
    logs = Estimate.of(
        loadings @ coef, pull @ scores * sampling.weights * sampling.n_rows, sampling
    )
    return logs if robust else replace(logs, covariance=pull @ loadings.T)
