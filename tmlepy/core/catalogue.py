"""The estimators by name, with what each one needs and the options that it takes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.collaborative import Search
from tmlepy.core.estimators import MeanEstimate, aiptw, gcomp, iptw, iptw_ht, sdr, tmle
from tmlepy.core.fluctuation import FLUCTUATIONS, Submodel
from tmlepy.core.stage import MeanOutcome
from tmlepy.core.truncation import Truncation
from tmlepy.errors import TmlepyError


class Kind(NamedTuple):
    """An estimator that `uses_q`, `uses_g`, both or neither.

    `mean` estimates one mean from its stages. The TMLEs have none, since they may target several
    at once, and nor have comparators, which their own question runs. One that `refits` needs a
    GLM, not only its predictions. `caveat` is for a footnote.
    """

    title: str
    uses_q: bool
    uses_g: bool
    options: tuple[str, ...] = ()
    mean: Callable[[MeanOutcome], MeanEstimate] | None = None
    refits: bool = False
    no_interval: str = ""
    caveat: str = ""

    @property
    def targets(self) -> bool:
        return "fluctuation" in self.options

    @property
    def searches(self) -> bool:
        return "search" in self.options


_OF_Y, _OF_G = ("winsorize",), ("truncation", "winsorize")
_OF_TMLE = ("clip", *_OF_G, "fluctuation")
LINEAR_ADJUSTMENTS = {
    "ancova": Kind("ANCOVA", False, False, refits=True),
    "ancova_ii": Kind("ANCOVA II", False, False, refits=True),
    "koch": Kind("Koch", False, False, refits=True),
    "leon": Kind("Leon", False, False, refits=True),
    "targeted_ancova": Kind(
        "Targeted ANCOVA",
        False,
        False,
        refits=True,
        caveat="shrinks the effect toward zero, by about the covariates' share of the rows",
    ),
}
OF_LIKELIHOOD = {
    "gcomp_likelihood": Kind("MLE (likelihood)", True, False, ("clip",)),
    "tmle_likelihood": Kind("TMLE (likelihood)", True, True, ("clip", "truncation", "fluctuation")),
}
KINDS = {
    "unadjusted": Kind("Unadjusted", False, False, _OF_Y, iptw),
    "gcomp": Kind("g-computation", True, False, ("clip", *_OF_Y), gcomp),
    "iptw": Kind("IPTW", False, True, _OF_G, iptw),
    "iptw_ht": Kind("IPTW (HT)", False, True, _OF_G, iptw_ht),
    "aiptw": Kind("A-IPTW", True, True, ("clip", *_OF_G), aiptw),
    "sdr": Kind("SDR", True, True, ("clip", *_OF_G), sdr),
    "tmle": Kind("TMLE", True, True, _OF_TMLE),
    "ctmle": Kind(
        "C-TMLE",
        True,
        True,
        (*_OF_TMLE, "search", "loss", "penalty", "scores", "patience", "screen"),
    ),
    "cox": Kind("Cox", False, False),
    "wls": Kind("WLS", True, True, _OF_G, refits=True),
    "strata": Kind("Strata", False, True, _OF_Y),
    "matching": Kind(
        "Matching",
        False,
        True,
        _OF_Y,
        no_interval="neither an influence curve nor the bootstrap is valid for nearest neighbours",
    ),
    "iptw_rare": Kind(
        "IPTW (rare)",
        False,
        True,
        ("truncation",),
        refits=True,
        caveat="fits g among the controls, which suits only a rare disease",
    ),
    **LINEAR_ADJUSTMENTS,
    **OF_LIKELIHOOD,
}
DEFAULT_ESTIMATORS = ("gcomp", "iptw", "aiptw", "tmle")


@dataclass(frozen=True)
class Options:
    """Choices of method that may differ between estimators. None leaves the default."""

    fluctuation: str | None = None
    truncation: Truncation | None = None
    clip: float | None = None
    winsorize: float | None = None
    search: str | None = None
    loss: str | None = None
    penalty: bool | None = None
    scores: Sequence[float] | None = None
    patience: int | None = None
    screen: float | None = None

    def given(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


@dataclass(frozen=True)
class Estimator:
    """An estimator with options of its own."""

    name: str
    options: Options = Options()

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    @property
    def submodel(self) -> Submodel:
        return FLUCTUATIONS[self.options.fluctuation or "covariate"]

    @property
    def search(self) -> Search:
        options = self.options
        return Search(
            options.search, options.penalty is None or bool(options.penalty), options.patience
        )

    def given(self, **options: Any) -> Estimator:
        return Estimator(self.name, replace(self.options, **options))

    def together(self, means: Sequence[MeanOutcome], *basis: Floats) -> list[MeanEstimate]:
        """Estimate some means, which a TMLE targets with the same epsilons."""
        if self.kind.mean is None:
            return tmle(means, self.submodel, *basis)
        return [*map(self.kind.mean, means)]

    def each(self, means: Sequence[MeanOutcome]) -> Iterator[list[MeanEstimate]]:
        """Estimate the means one by one or, with a single clever covariate, their difference."""
        if not self.submodel.single:
            return (self.together([mean]) for mean in means)
        if len(means) != 2:
            raise TmlepyError(
                "A single clever covariate targets the difference of two means. "
                "Use fluctuation='covariate'."
            )
        return iter([self.together(means, np.array([[[-1.0], [1.0]]]), np.ones((2, 1)))])
