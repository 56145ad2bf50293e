"""Table 22.1: the leukaemia genes that univariate regression ranks first."""

import re
from typing import Any

import pandas as pd

from tmlepy.datasets import shipped
from tmlepy.errors import TmlepyError, listing
from tmlepy.questions.importance.question import importance
from tmlepy.results.table import Table

TITLE = "Leukaemia genes by univariate regression"
NEEDS = (
    "it needs data=, the golub set of Bioconductor's multtest, with a row for each patient, a "
    "column for each probe and the outcome as aml"
)


def _label(probe: str) -> str:
    return "golub_" + re.sub(r"\W", "_", probe.removesuffix("_at")).lower()


def leukaemia_genes(data: Any, **resources: Any) -> Table:
    """The book's ten genes, with our coefficient and rank above each printed one."""
    scan = (
        importance("aml ~ . | 1", data, max_correlation=0.75, max_adjusted=0)
        .fit(**resources)
        .summary_frame()
    )
    ours = pd.DataFrame(
        {"coefficient": scan["univariate"], "p_value_rank": scan["univariate_p_value"].rank()}
    )
    probes = {_label(probe): probe for probe in ours.index}
    cells = pd.read_csv(shipped("book_tables.csv"), dtype=str).query("table == '22.1'")
    if absent := sorted(set(cells["scenario"]) - set(probes)):
        names = (name.removeprefix("golub_").upper() for name in absent)
        raise TmlepyError(f"The data lack the probes {listing(names)}: {NEEDS}.")
    frame = cells.drop(columns="table").reset_index(drop=True).astype({"published": float})
    frame["reproduced"] = [
        ours.at[probes[gene], metric] for gene, metric in frame[["scenario", "metric"]].to_numpy()
    ]
    agrees = (frame["reproduced"] - frame["published"]).abs() <= 0.0005
    frame = frame.assign(mc_error=0.0, agrees=agrees.astype("boolean"))
    rows = []
    for gene, part in frame.groupby("scenario", sort=False):
        marks = ["" if one else "*" for one in part["agrees"]]
        (slope, rank), printed = part["reproduced"], part["published"].tolist()
        rows.append([probes[str(gene)], f"{slope:.3f}{marks[0]}", f"{rank:.0f}{marks[1]}"])
        rows.append(["  book", f"{printed[0]:.3f}", f"{printed[1]:.0f}"])
    notes = [
        f"{agrees.sum()} of {len(agrees)} cells agree with the book; * marks those that do not.",
        "Settings: least squares of aml on each gene, with an intercept.",
        "Corrections and cautions: the order is by p-value, not by effect size as captioned.",
    ]
    header = ["", "coefficient", "rank"]
    return Table(f"Table 22.1. {TITLE}", header, rows, notes, f"{len(ours):,} genes", frame)
