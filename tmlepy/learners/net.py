"""A small smooth network, for curved surfaces in a few covariates."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import check_between, check_count
from tmlepy.lazy import load
from tmlepy.learners.base import Fit, Learner, RecodedFits, SeparateFits, Task
from tmlepy.learners.families import GAUSSIAN, Family
from tmlepy.learners.shapes import Shape, unskewed
from tmlepy.record import record

FIRST_STEPS = 12
# The steps are doubled for as long as that takes this share off the held-out risk.
LEAST_GAIN = 0.01
REMEMBERED_STEPS = 30


@dataclass(frozen=True, kw_only=True)
class Net(Learner):
    """Two tanh layers beside a linear term, on covariates with their skewness taken out.

    Parameters
    ----------
    width
        The units in each layer.
    alpha
        The ridge penalty on their weights.
    max_iter
        The most steps of L-BFGS. It stops sooner when the held-out risk no longer falls.
    max_rows
        Beyond this many rows it fits a random sample, which keeps rare events.

    Examples
    --------
    >>> import tmlepy as tp
    >>> fev = tp.datasets.load("fev")
    >>> learner = tp.learners.Net(width=4)
    >>> fit = tp.super_learner("fev ~ age + ht", fev).fit(["glm", learner], folds=2)
    >>> fit.weights.index.tolist()
    ['glm', 'net']
    """

    name = "net"
    width: int = 12
    alpha: float = 0.005
    max_iter: int = 768
    max_rows: int = 10_000

    def __post_init__(self) -> None:
        check_count("width", self.width, 1)
        check_count("max_iter", self.max_iter, 1)
        check_count("max_rows", self.max_rows, 100)
        check_between("alpha", self.alpha, 0, np.inf)

    @property
    def tunes(self) -> bool:
        return True

    def fit(self, task: Task) -> Fit:
        task = task.thinned(self.max_rows)
        centre, spread = task.units
        network = Network([*map(unskewed, task.x.T)], self.width, task.family, centre, spread)
        z, (start, penalized) = network.inputs(task.x), network.start(task.seed)
        weights = np.tile(start, (len(task.models), 1))

        def train(model: int, steps: int) -> Floats:
            rows = np.flatnonzero(task.fold != model)
            y = (task.target(model)[rows] - centre) / spread
            data = z.T.take(rows, axis=1), *np.array([y, task.weights[rows]], dtype=np.float32)
            found = load("scipy.optimize").minimize(
                network.objective,
                weights[model],
                args=(*data, self.alpha * penalized),
                jac=True,
                method="L-BFGS-B",
                options={"maxiter": steps, "ftol": 0, "gtol": 0, "maxcor": REMEMBERED_STEPS},
            )
            task.threads.checkpoint()
            return found.x

        done, risks, fits = 0, [np.inf], []
        while done < self.max_iter and (len(risks) < 3 or risks[-1] < (1 - LEAST_GAIN) * risks[-2]):
            steps = min(max(done, FIRST_STEPS), self.max_iter - done)
            weights = np.array(task.threads.map(partial(train, steps=steps), task.models))
            fits.append(SeparateFits([partial(network.predict, own) for own in weights]))
            risks.append(task.risk(fits[-1].predict(z, task.fold)))
            done += steps
        return RecodedFits(network.inputs, fits[int(np.argmin(risks[1:]))])


@record
class Network:
    """The layers' shapes and sums. A continuous outcome has a `centre` and a `spread`."""

    scores: Sequence[Shape]
    width: int
    family: Family
    centre: float
    spread: float

    def inputs(self, x: Floats) -> Floats:
        lines = [score(column) for score, column in zip(self.scores, x.T, strict=True)]
        return np.array([np.ones(len(x)), *lines[1:]], dtype=np.float32).T

    @property
    def _sizes(self) -> list[int]:
        """Those of the first layer, the second, its intercepts, the output and the linear term."""
        inputs, units = len(self.scores), self.width
        return [units * inputs, units * units, units, units, inputs]

    def start(self, seed: int) -> tuple[Floats, Floats]:
        """Random weights, and which of them are penalized."""
        inputs, units = len(self.scores), self.width
        spreads = np.repeat([inputs**-0.5, units**-0.5, 0, 0.1 * units**-0.5, 0], self._sizes)
        return np.random.default_rng(seed).normal(0, spreads), (spreads > 0) * 1.0

    def _layers(self, weights: Floats) -> list[Floats]:
        flat, ends = weights.astype(np.float32), np.cumsum([0, *self._sizes]).tolist()
        first, second, *rest = (flat[start:end] for start, end in pairwise(ends))
        return [first.reshape(self.width, -1), second.reshape(self.width, -1), *rest]

    def _forward(self, layers: list[Floats], z: Floats) -> tuple[Floats, Floats, Floats]:
        first, second, intercepts, output, linear = layers
        lower = np.tanh(first @ z)
        upper = np.tanh(second @ lower + intercepts[:, None])
        return lower, upper, output @ upper + linear @ z

    def predict(self, weights: Floats, z: Floats) -> Floats:
        eta = self._forward(self._layers(weights), z.T)[-1].astype(float)
        return self.centre + self.spread * self.family.mean(eta)

    def objective(
        self, weights: Floats, z: Floats, y: Floats, row_weights: Floats, penalty: Floats
    ) -> tuple[float, Floats]:
        """The penalized loss for each row, and its gradient."""
        _, second, _, output, _ = layers = self._layers(weights)
        lower, upper, eta = self._forward(layers, z)
        error = self.family.mean(eta) - y
        loss = error * error / 2 if self.family is GAUSSIAN else np.logaddexp(0, eta) - y * eta
        error *= row_weights
        by_upper = (1 - upper * upper) * error * output[:, None]
        by_lower = (1 - lower * lower) * (second.T @ by_upper)
        parts = by_lower @ z.T, by_upper @ lower.T, by_upper.sum(axis=1), upper @ error, z @ error
        total = float(loss.astype(float) @ row_weights + penalty @ weights**2 / 2)
        return total / len(y), (np.concatenate(parts, axis=None) + penalty * weights) / len(y)
