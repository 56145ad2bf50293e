"""The explanation of a working model in a dose."""

from collections.abc import Sequence

from tmlepy.core.knots import AtKnots
from tmlepy.core.nuisance import CENSORING
from tmlepy.results.retold_models import Projecting
from tmlepy.results.retold_stages import Behind


class OverKnots(Projecting):
    def mean_names(self) -> Sequence[str]:
        estimand = self.analysis.estimand
        assert isinstance(estimand, AtKnots)
        each = ([f"dose {knot:.{digits}g}" for knot in estimand.knots] for digits in range(4, 18))
        return next(names for names in each if len({*names}) == len(names))

    def projected(self, own: Behind) -> Behind:
        lost = r" / \pi(A, W)" * (CENSORING in self.nuisances.fits)
        return own._replace(
            g=[r"r(a, W) = \frac{p(a)}{g(a \mid W)}", *own.g[1:]],
            h=[rf"H = k_a(A) \, r(A, W){lost}"],
            words=[
                "r is the dose's density in everyone, over that in rows like this one, and is "
                "capped by any truncation. The means are found at some doses a, and k shares each "
                "row between the two beside its own. Each of those doses counts in the working "
                "model by h, the average of its H."
            ],
        )
