"""A scan of many exposures, beside a loop of single fits."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

import tmlepy as tp
from benchmarks.measure import seconds, timed, traced_megabytes
from benchmarks.studies import note, study
from benchmarks.tables import duration
from benchmarks.workloads import (
    COMPARISON,
    clinical,
    comparison,
)


def drawn(genes):
    values = np.random.default_rng(0).normal(size=(38, genes))
    return pd.DataFrame(values).add_prefix("g").assign(aml=np.arange(38) < 11)


def scan(data):
    return tp.importance("aml ~ . | 1", data).fit(progress=False).summary_frame()


def single(data, gene, others):
    formula = f"aml ~ `{gene}` | " + (" + ".join(f"`{other}`" for other in others) or "1")
    model = tp.semiparametric(formula, data[["aml", gene, *others]])
    return model.fit("glm", estimators=["tmle"]).summary_frame().iloc[0]


def loop(data, adjusted_for):
    fits = {}
    for gene, others in adjusted_for.items():
        # One of Golub's genes splits the outcome exactly, so is refused as a covariate.
        with suppress(tp.TmlepyError):
            fits[gene] = single(data, gene, others)
    return pd.DataFrame(fits).T


@study("genes")
def importance(run):
    """A scan of genes, beside a loop of single fits."""
    yield COMPARISON
    data = pd.read_csv(run.genes).copy() if run.genes else drawn(run.size(3051))
    scan(drawn(10))  # Imports are not timed.
    table, shared = timed(partial(scan, data))
    fits, alone = timed(partial(loop, data, table["adjusted_for"]))
    note(f"{len(table) - len(fits)} single fits were refused")
    figures = ["estimate", "std_err", "ci_lower", "ci_upper"]
    np.testing.assert_allclose(
        table.loc[fits.index, figures], fits[figures].astype(float), rtol=1e-6, atol=1e-10
    )
    source = "Golub's" if run.genes else "Simulated,"
    yield comparison(f"{source} {len(table):,} genes", shared, "a loop of single fits", alone)
    for genes in map(run.size, (3_000, 12_000)):
        note(f"{genes:,} genes: peak {traced_megabytes(partial(scan, drawn(genes))):.1f} MB")


@study()
def exposures(run):
    """A scan of ten times the exposures."""
    yield "Rows", "Exposures", "Time", "Growth"

    def spent(rows, columns):
        model = partial(tp.importance, "Y ~ . | A", clinical(rows, columns))
        return seconds(lambda: model().fit(progress=False).summary_frame(), 3)

    spent(100, 5)  # Imports are not timed.
    for rows, columns in (2000, 20), (500, 100), (100, 1000):
        rows, columns = run.size(rows), run.size(columns, 3)
        few, many = spent(rows, columns), spent(rows, 10 * columns)
        times = f"{duration(few)} and {duration(many)}"
        yield rows, f"{columns:,} and {10 * columns:,}", times, f"{many / few:.1f}"
