"""One Newton step under an L1 penalty."""

import numpy as np
from scipy.linalg import lapack

from tmlepy.arrays import Floats, Ints
from tmlepy.lazy import load

# In log odds. With few events a full Newton step can overshoot, and never come back.
LONGEST_MOVE = 2.0
MOST_GUESSES = 4
# Descent takes over if the other columns leave less than this share of one's sum of squares.
COLLINEAR = 1e-6
# Coordinate descent would otherwise draw from NumPy's global generator.
UNUSED_RANDOM_STATE = np.random.RandomState(0)


class Quadratic:
    """A log-likelihood's `hessian`, with the unpenalized, `free` columns profiled out of it."""

    def __init__(self, hessian: Floats, free: Ints) -> None:
        self.hessian, self.free = hessian, free
        self.shrunk = np.delete(np.arange(len(hessian)), free)
        self.free_inverse = np.linalg.pinv(hessian[np.ix_(free, free)])
        cross = hessian[np.ix_(free, self.shrunk)]
        self.projection = self.free_inverse @ cross
        self.gram = hessian[np.ix_(self.shrunk, self.shrunk)] - cross.T @ self.projection
        # Coordinate descent divides by the diagonal, which is zero for a dummy absent here.
        self.gram.flat[:: len(self.gram) + 1] += 1e-10

    def step(
        self,
        coef: Floats,
        gradient: Floats,
        alpha: float,
        scale: float,
        l1_ratio: float = 1.0,
        tolerance: float = 1e-5,
    ) -> Floats:
        """From `coef` to the penalized maximum, within `tolerance` times the loss's `scale`."""
        step, coef = np.zeros(len(coef)), coef[self.shrunk]
        pull = gradient[self.shrunk] - gradient[self.free] @ self.projection
        target = self.gram @ coef + pull
        found = self._by_signs(coef, pull, target, alpha * l1_ratio, alpha * (1 - l1_ratio))
        if found is None:
            total = scale + abs(coef @ (target + pull))
            found = self._by_descent(coef, target, total, alpha, l1_ratio, tolerance)
        step[self.shrunk] = found - coef
        step[self.free] = (
            self.free_inverse @ gradient[self.free] - self.projection @ step[self.shrunk]
        )
        return step

    def _by_signs(
        self, coef: Floats, pull: Floats, target: Floats, l1: float, l2: float
    ) -> Floats | None:
        """The exact maximum, if its signs are soon guessed. That is quicker than descent."""
        signs = np.where(coef, np.sign(coef), np.sign(pull) * (np.abs(pull) > l1))
        for _ in range(MOST_GUESSES):
            used, coef = signs.nonzero()[0], np.zeros(len(signs))
            if len(used):
                block = self.gram.take(used, axis=0).take(used, axis=1)
                block.flat[:: len(used) + 1] += l2
                root, coef[used], failed = lapack.dposv(block, (target - l1 * signs)[used])
                if failed or (root.diagonal() ** 2 / block.diagonal()).min() < COLLINEAR:
                    return None
            pull = target - self.gram @ coef
            leaving, entering = coef * signs < 0, (np.abs(pull) > l1) & (signs == 0)
            if not (leaving | entering).any():
                return coef
            signs = np.where(entering, np.sign(pull), signs * ~leaving)
        return None

    def _by_descent(
        self, coef: Floats, target: Floats, total: float, alpha: float, l1_ratio: float, tol: float
    ) -> Floats:
        """scikit-learn's coordinate descent, until the duality gap is `tol` times the `total`."""
        with load("sklearn").config_context(skip_parameter_validation=True):
            # Given a Gram matrix, X only supplies a row count, and y a sum of squares.
            return load("sklearn.linear_model").enet_path(
                np.zeros((1, len(coef))),
                np.sqrt([total]),
                l1_ratio=l1_ratio,
                alphas=[alpha],
                precompute=self.gram,
                Xy=target,
                coef_init=coef.copy(),
                check_input=False,
                random_state=UNUSED_RANDOM_STATE,
                tol=tol,
                max_iter=100_000,
            )[1][:, 0]

    def size(self, step: Floats) -> float:
        """Twice the log-likelihood that a full Newton step gains."""
        return float(step @ self.hessian @ step)


def damping(move: Floats) -> float:
    """The share to take of a step that would `move` the log odds by so much."""
    return LONGEST_MOVE / max(float(np.abs(move).max()), LONGEST_MOVE)
