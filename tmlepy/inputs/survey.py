"""Read a survey's design from the whole frame, before any row is left out."""

from dataclasses import replace

import numpy as np

from tmlepy.arrays import Floats, Ints
from tmlepy.designs.sampling import Sampling
from tmlepy.designs.survey import Replicates, Strata, implied_scale
from tmlepy.errors import Note, TmlepyError, count, listing
from tmlepy.inputs.designs import Survey
from tmlepy.inputs.evaluation import evaluate_levels
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.meanings import meanings
from tmlepy.inputs.rows import Rows, read_weights
from tmlepy.inputs.spelling import as_literal, written
from tmlepy.inputs.variables import variable
from tmlepy.record import record

# A stated scale is refused if the variance would be off by more than this factor.
MOST_MISMATCH = 3

LONE = {
    "adjust": "were centred at the grand mean",
    "average": "were given the mean variance of the others",
    "certainty": "added no variance",
}


@record
class Surveyed:
    """The whole survey, with the `scheme` of all the rows of its `table`."""

    design: Survey
    table: Frame
    scheme: Strata | Replicates

    def sampling(self, rows: Rows) -> tuple[Rows, Sampling]:
        design, scheme = self.design, self.scheme.take(self.table.positions(rows.table))
        clusters = scheme.psu if design.psu is not None and isinstance(scheme, Strata) else None
        sampling = Sampling.of(read_weights(rows.table, design.weights), clusters, scheme)
        if sampling.n_units < 2:
            raise TmlepyError("The rows analysed are all in one PSU. A standard error needs two.")
        (df,) = sampling.design_df(np.ones((1, sampling.n_rows)))
        if isinstance(scheme, Strata):
            strata = int(scheme.stratum.max()) + 1
            how = count(len(scheme.stratum), "PSU") + f" in {strata:,} strata" * (strata > 1)
        else:
            implied = " as they imply" * (design.scale is None)
            how = (
                f"{len(scheme.scale):,} replicate weights (scale {scheme.scale.mean():.4g}"
                f"{implied})"
            )
        weighted = "" if design.weights is None else f", weighted by {design.weights}"
        notes = [
            Note(
                f"Survey of {how}{weighted}; {count(int(df), 'design degree')} of freedom.",
                f"The survey had {how.replace('PSU', 'primary sampling unit')} and "
                f"{count(int(df), 'design degree')} of freedom"
                + weighted.replace(", w", ", and was w"),
            )
        ]
        if isinstance(scheme, Strata) and (lone := np.sum(np.bincount(scheme.stratum) == 1)):
            notes.append(
                Note(
                    f"Strata with one PSU: {lone:,}, handled by lonely={design.lonely!r}.",
                    f"Strata with a single sampling unit ({lone:,}) {LONE.get(design.lonely)}.",
                )
            )
        if design.fpc is not None:
            notes.append(
                Note(
                    "The finite population correction is applied only to a fully observed mean, or "
                    "under variance='ic', and never in a bootstrap: even a census leaves an effect "
                    "uncertain.",
                    "A finite population correction was specified, which applies only to the "
                    "textbook standard error or to that of a fully observed mean.",
                )
            )
        return replace(rows, notes=(*rows.notes, *notes)), sampling


def surveyed(design: Survey, rows: Rows, drops: bool) -> tuple[Surveyed, Rows]:
    """The whole design, and the subpopulation. One that `drops` gaps does so there too."""
    whole = rows.table
    if design.subset is not None:
        rows = _subpopulation(design.subset, rows, drops)
    rows = rows.without(read_weights(rows.table, design.weights) == 0, "with weight zero")
    if design.replicates is None:
        return Surveyed(design, whole, _strata(design, whole)), rows
    return Surveyed(design, rows.table, _replicates(design, rows.table)), rows


def _subpopulation(text: str, rows: Rows, drops: bool) -> Rows:
    factor = variable(text, rows.table.names, "subset")
    if (gaps := rows.missing_any(factor.columns)).any() and not drops:
        raise TmlepyError(
            f"subset={text!r} is unknown in {count(gaps.sum(), 'row')}, which have a missing "
            "value. Give missing='drop' to leave them out, or make a column without gaps."
        )
    rows = rows.without(gaps, f"for which {text} is unknown")
    levels = evaluate_levels(factor, rows.table)
    signs = np.array(meanings(levels.labels))
    if not signs.all():
        raise TmlepyError(
            f"subset={text!r} must be yes or no, unlike {listing(levels.labels, 4)}. Write a test, "
            f"such as {written(factor)} == {as_literal(levels.levels[0])}."
        )
    return rows.without(
        signs[levels.codes] < 0,
        Note(f"outside the subpopulation {text}", f"outside the subpopulation defined by {text}"),
    )


def _strata(design: Survey, table: Frame) -> Strata:
    names = list(design.strata or ())
    stratum = table.groups(names, "strata")
    psu: Ints = np.arange(len(table))
    if design.psu is not None:
        psu = table.groups([*names, design.psu], "psu")
    first = np.unique(psu, return_index=True)[1]
    sizes = np.bincount(stratum[first])
    fraction = (
        np.zeros(len(table))
        if design.fpc is None
        else _fractions(design.fpc, table, sizes[stratum])
    )
    if np.ptp(fraction - fraction[np.unique(stratum, return_index=True)[1]][stratum]):
        raise TmlepyError(f"fpc={design.fpc!r} must be the same in all rows of a stratum.")
    lone = (sizes[stratum] == 1) & (fraction < 1)
    if names and sizes.max() == 1:
        raise TmlepyError("Every stratum has one PSU. Merge strata, or check strata and psu.")
    if names and lone.any() and design.lonely == "raise":
        raise TmlepyError(
            f"The stratum with {table.describe(names, lone.argmax())} has only one PSU, so its "
            "variance is unknown. If you removed rows, give the whole survey and use subset=. "
            "Otherwise merge it with another, or give lonely='adjust', 'average' or 'certainty'."
        )
    return Strata(psu, stratum[first], fraction[first], design.lonely)


def _fractions(name: str, table: Frame, drawn: Ints) -> Floats:
    """A column holds the sampling fractions, or else each stratum's number of PSUs."""
    given = table[table.find(name, "fpc")]
    if isinstance(given, np.ndarray) and given.min() >= 0:
        if given.max() <= 1:
            return given
        if (given >= drawn).all():
            return drawn / given
    raise TmlepyError(
        f"fpc={name!r} must hold sampling fractions, or each stratum's number of PSUs in the "
        "population, which cannot be fewer than were drawn."
    )


def _replicates(design: Survey, table: Frame) -> Replicates:
    names, full = design.replicate_columns(table.names), read_weights(table, design.weights)
    if len(names) < 2:
        raise TmlepyError(
            f"replicates must list two or more columns, or be how their names start, unlike "
            f"{design.replicates!r}."
        )
    weights = np.array([read_weights(table, name, signed=True) for name in names])
    factors = weights / full
    largest = factors.max(axis=1)
    odd = (largest > 0) & (largest < 0.2) | (np.ptp(weights, axis=1) == 0) & (largest > 0) & (
        np.ptp(full) > 0
    )
    if odd.any() or not 0.5 < factors.mean() < 2 or not np.ptp(factors, axis=0).any():
        raise TmlepyError(
            f"The replicates, such as {names[odd.argmax()]!r}, must be whole weights that vary "
            f"around {design.weights!r}. If they are factors, multiply them by it; if that column "
            "is no replicate, list the others."
        )
    scale = implied_scale(factors)
    if design.scale is not None:
        if np.shape(design.scale) not in ((), scale.shape):
            raise TmlepyError(
                f"scale must be one number, or one for each of {len(names)} replicates."
            )
        implied, scale = scale.mean(), np.broadcast_to(design.scale, scale.shape) * 1.0
        if scale.min() < 0 or not 1 / MOST_MISMATCH < scale.mean() / implied < MOST_MISMATCH:
            raise TmlepyError(
                f"These replicates vary as if their scale were {implied:.3g}, not "
                f"{scale.mean():.3g}. It multiplies the sum of their squared deviations."
            )
    rank = np.linalg.matrix_rank(factors @ factors.T, rtol=1e-10, hermitian=True)
    return Replicates(weights, full, scale, design.df or max(int(rank) - 1, 1))
