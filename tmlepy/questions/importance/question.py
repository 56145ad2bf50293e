"""`tp.importance`: the slope of each of many exposures (chapters 22 and 23)."""

from collections.abc import Iterator, Mapping
from itertools import batched, chain
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.errors import (
    TmlepyError,
    check_between,
    check_choice,
    checks_keywords,
    count,
    listing,
    warn,
)
from tmlepy.inputs.cohort import Cohort
from tmlepy.inputs.encoded import EncodedData, read_data
from tmlepy.inputs.expressions import TOKEN
from tmlepy.inputs.scopes import carrying
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.trials import read_trial
from tmlepy.inputs.variables import read_variables
from tmlepy.learners.glm import GLM
from tmlepy.parallel import Resources, replicate
from tmlepy.questions.base import Described, at_random, listed_covariates, split_effect
from tmlepy.questions.importance.adjustment import FLANK, Adjustment, Correlated, Flanking, read_map
from tmlepy.questions.importance.exposures import Exposures, exposure_names
from tmlepy.questions.importance.least_squares import FIGURES, univariate
from tmlepy.questions.importance.methods import paragraphs
from tmlepy.questions.importance.results import (
    FDR_METHODS,
    INSEPARABLE,
    ImportanceResults,
    adjusted,
)
from tmlepy.questions.importance.scans import LinearScan, SeparateFits
from tmlepy.questions.imputation import imputable
from tmlepy.questions.semiparametric.question import LINKS

BLOCK, BLOCK_CELLS = 64, 2**17


@checks_keywords
@imputable
def importance(
    formula: str,
    data: Any,
    *,
    max_correlation: float | None = None,
    max_adjusted: int | None = None,
    screen: float | None = None,
    genetic_map: Any = None,
    flank: float | None = None,
    link: str = "identity",
    weights: str | None = None,
    cluster: str | None = None,
    design: Any = None,
    missing: Any = "raise",
    missing_outcome: str = "model",
) -> Importance:
    """Estimate the slope of each exposure in ``"Y ~ . | W"``, adjusted for W and other exposures.

    Parameters
    ----------
    max_correlation
        An exposure is adjusted only for those correlated with it by less. By default 0.95, and
        closer ones count as one discovery. The book has 0.75, at which an exposure is also found
        for being correlated with a true one.
    max_adjusted
        Of those, for this many of the most correlated. By default all, if they number at most
        100 and half the rows; otherwise one for every ten rows, up to 100.
    screen
        Estimate only the exposures whose univariate test passes at this false discovery rate.
    genetic_map, flank
        A frame of `marker`, `chromosome` and `position`. Each marker is then adjusted for the
        nearest on each side that is at least `flank` away, by default 20.
    link
        As in `tp.semiparametric`.

    Examples
    --------
    >>> import tmlepy as tp
    >>> scan = tp.importance("fev ~ ht + smoke + sex | age", tp.datasets.load("fev")).fit()
    >>> table = scan.summary_frame()
    """
    outcome, text, covariates = split_effect(formula, "Y ~ . | W1 + W2")
    why = "The models could not hold every exposure. Impute elsewhere, and give tp.Imputed."
    source = DataOptions.of(data, weights, cluster, missing, missing_outcome, design, None, why)
    check_choice("link", link, LINKS)
    if screen is not None:
        check_between("screen", screen, 0, 1)
    if source.design.trial:
        raise TmlepyError("tp.Randomized describes one treatment. Use tp.semiparametric for it.")
    left, right = ("." in [t[0] for t in TOKEN.finditer(part)] for part in (text, covariates))
    if left and right:
        raise TmlepyError("'.' can stand for the exposures or for the covariates, but not both.")
    names = [] if left else exposure_names(text, source.names, ())
    variables = read_variables(source.names, outcome, [], covariates, {*source.taken, *names})
    used = {*variables.outcome.columns, *variables.covariates.columns, *source.taken}
    names = names or exposure_names(text, source.names, used)
    if twice := [name for name in names if name in used]:
        raise TmlepyError(f"{listing(twice)} cannot be an exposure and have another role too.")
    encoded = read_data(source, variables)

    if genetic_map is None:
        if flank is not None:
            raise TmlepyError("flank is a distance on a map, so it needs genetic_map.")
        rule: Correlated | Flanking = Correlated.of(
            max_correlation, max_adjusted, len(names), encoded
        )
        return Importance(encoded, names, len(names), rule, screen, link)
    if max_correlation is not None or max_adjusted is not None:
        raise TmlepyError(
            "With genetic_map, flank takes the place of max_correlation and max_adjusted."
        )
    flank = FLANK if flank is None else flank
    check_between("flank", flank, 0, np.inf)
    places = read_map(genetic_map)
    if absent := [name for name in names if name not in places.index]:
        raise TmlepyError(f"genetic_map lacks {listing(absent)}. Add them, or leave them out.")
    usable = set(source.names) - used - set(names)
    markers = [*names, *(name for name in places.index if name in usable)]
    return Importance(
        encoded, markers, len(names), Flanking(places.loc[markers], flank), screen, link
    )


class Importance(Described):
    """The question that `tp.importance` asks. Print it to read it, and call `fit` to answer it."""

    def __init__(
        self,
        encoded: EncodedData,
        names: list[str],
        n_exposures: int,
        rule: Correlated | Flanking,
        screen: float | None,
        link: str,
    ) -> None:
        """The `names` after the first `n_exposures` are only adjusted for."""
        self._encoded = read_trial(encoded)
        self._n, self._rule, self._screen, self._link = n_exposures, rule, screen, link
        self._exposures = Exposures.of(names, encoded.rows.table)
        self._gaps = self._exposures.gaps
        if self._gaps.any() and (
            encoded.source.missing != "drop" or encoded.source.design.sampling
        ):
            raise TmlepyError(
                f"Values are missing in {listing(names[i] for i in np.flatnonzero(self._gaps))}. "
                "Fill them in or, without a design, give missing='drop': each exposure is then "
                "fitted to the rows that have it and those that it is adjusted for."
            )

    @property
    def _title(self) -> str:
        return f"Importance of {count(self._n, 'exposure')} for {self._encoded.outcome.description}"

    def _notes(self) -> Iterator[str]:
        what = "slope" if self._link == "identity" else "ratio of means per unit"
        yield f"Estimand: each exposure's {what}, adjusted for {self._rule}."
        yield f"Covariates: {listed_covariates(self._encoded.covariates.labels)}."
        if self._screen is not None:
            yield f"Screened by univariate tests at a false discovery rate of {self._screen:g}."
        if self._link == "identity" and self._encoded.data.sampling.clusters is None:
            yield "A p-value is the larger of the interval's and the one with a pooled variance."
        if self._gaps.any():
            yield "Each fit leaves out the rows that lack one of its exposures."
        if missing := self._encoded.missing_outcomes:
            yield at_random(missing)
        yield from self._encoded.effect_notes

    def _columns(self) -> list[str]:
        return [*self._encoded.covariates.columns, *self._exposures.names]

    def _statement(self) -> Iterator[str]:
        yield self._title
        yield from self._notes()

    def fit(
        self,
        learners: Any = "glm",
        *,
        fdr_method: str = "fdr_bh",
        n_jobs: int | None = None,
        progress: bool = True,
        **options: Any,
    ) -> ImportanceResults:
        """Estimate each slope, and control the false discovery rate.

        Parameters
        ----------
        learners, options
            As in the `fit` of `tp.semiparametric`. The default is least squares, whose work the
            exposures share. Anything else fits them one by one.
        fdr_method
            statsmodels' ``"fdr_bh"``, or ``"fdr_by"``, which holds under any dependence.
        n_jobs, progress
            The number of joblib workers, and whether a slow scan shows a progress bar.
        """
        check_choice("fdr_method", fdr_method, FDR_METHODS)
        if "estimators" in options:
            raise TmlepyError(
                "A scan takes no estimators: it gives the TMLE and the univariate one."
            )
        encoded, exposures, data = self._encoded, self._exposures, self._encoded.data
        size = int(np.clip(BLOCK_CELLS // len(data.y), 1, BLOCK))
        lines = np.split(exposures.values[: self._n], range(size, self._n, size))
        slopes, p_values = np.concatenate([univariate(block, data) for block in lines], axis=1)
        passed = adjusted(p_values, "fdr_bh") <= (self._screen or 1)
        adjustment = self._rule.choose(exposures.values, encoded)

        linear = learners == "glm" and self._link == "identity"
        shared = linear and not options and data.complete and data.sampling.clusters is None
        options["learners"] = learners
        if linear:
            options.setdefault("treatment_model", GLM(family="gaussian"))
        scan = (
            LinearScan.of(encoded, exposures, adjustment.others)
            if shared
            else SeparateFits(encoded, exposures, adjustment.others, self._link, options, passed)
        )
        # A ratio that was screened out still needs a fit, for its univariate estimate.
        tried = np.flatnonzero(passed | (self._link == "log")).tolist()
        tried = [one for one in tried if one not in exposures.errors]
        blocks = [*batched(tried, size if shared else 1, strict=False)] or [()]
        work = carrying(scan.rows, options, encoded.covariates)
        rows = replicate(work, blocks, Resources(n_jobs, progress), "exposure")

        frame = self._table(dict(zip(tried, chain(*rows), strict=True)), adjustment)
        frame["univariate_p_value"] = p_values
        if self._link == "identity":
            frame["univariate"] = slopes
        if self._screen is not None:
            frame["screened_out"] = ~passed & (frame["error"] == "")
        if exposures.contrasts:
            frame["contrast"] = [exposures.contrasts.get(i, "") for i in range(self._n)]
        if isinstance(self._rule, Flanking):
            frame = frame.join(self._rule.places)
        notes = [*self._notes(), *_troubles(frame, bool(passed.any()))]
        heading = self._title, count(len(data.y), "row")
        results = ImportanceResults(frame, self._link, fdr_method, heading, notes)
        asked = self._n, self._rule, self._link, bool(self._gaps.any())
        return results._about(Cohort.of(encoded))._with_methods(
            *paragraphs(encoded, *asked, options, frame, self._screen, fdr_method)
        )

    def _table(self, found: Mapping[int, dict[str, Any]], adjustment: Adjustment) -> pd.DataFrame:
        """A row for each exposure, with whatever was `found` for it."""
        names, rows = np.array(self._exposures.names, dtype=object), []
        for one in range(self._n):
            row = {"error": self._exposures.errors.get(one, ""), "warning": ""} | found.get(one, {})
            row["adjusted_for"] = tuple(names[adjustment.others[one]]) if "estimate" in row else ()
            rows.append(row | {INSEPARABLE: tuple(names[adjustment.twins[one]])})
        columns = [*FIGURES, "univariate", "adjusted_for", INSEPARABLE, "error", "warning"]
        return pd.DataFrame(rows, pd.Index(names[: self._n], name="exposure"), columns)


def _troubles(frame: pd.DataFrame, tried: bool) -> Iterator[str]:
    """Warn of the exposures that failed or had a warning, and give the notes that say so."""
    for column, verb in (("error", "failed"), ("warning", "had a warning")):
        if len(found := frame[column][frame[column] != ""]):
            first = f"{found.index[0]!r}: {found.iloc[0]}"
            if column == "error" and frame["estimate"].isna().all() and tried:
                raise TmlepyError(f"Every exposure that was tried failed. {first}")
            warn(note := f"{count(len(found), 'exposure')} {verb}; see {column!r}. {first}")
            yield note
