"""What a scenario is, and the pieces from which the book's are drawn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError, check_count


@dataclass(frozen=True)
class Scenario:
    """A way to draw data, and the true values of its parameters.

    Parameters
    ----------
    generate
        A function of ``(n, rng)``, with a NumPy generator, that returns a data frame or a dict
        of columns.
    truth
        By parameter, as in ``{"ate": 1}``. A lone number is the truth of the effect.

    Examples
    --------
    >>> import tmlepy as tp
    >>> def generate(n, rng):
    ...     a = rng.integers(2, size=n)
    ...     return {"A": a, "Y": 2 * a + rng.normal(size=n)}
    >>> tp.Scenario(generate, truth={"ate": 2}).sample(100).shape
    (100, 2)
    """

    generate: Callable[[int, Generator], Any]
    truth: Mapping[str, float] | float | None = None
    name: str = ""

    def sample(self, n: int, seed: int = 0) -> pd.DataFrame:
        """Draw `n` rows. The same seed gives the same rows."""
        check_count("n", n, 1)
        return pd.DataFrame(self.generate(n, np.random.default_rng(seed)), copy=False)


def check_number(number: object, choices: range) -> None:
    if number not in choices:
        raise TmlepyError(f"The book has {choices[0]} to {choices[-1]} here, not {number!r}.")


def coin(rng: Generator, probability: Any, size: Any = None) -> Floats:
    return (rng.random(size or np.shape(probability)) < probability).astype(float)


def numbered(prefix: str, lines: Any) -> dict[str, Floats]:
    return {f"{prefix}{number}": line for number, line in enumerate(lines, 1)}
