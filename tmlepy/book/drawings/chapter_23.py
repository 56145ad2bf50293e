"""Figure 23.2: the scan of the Listeria cross for additive and dominant effects."""

from typing import Any

import numpy as np
import pandas as pd

from tmlepy.book.chapter_23 import CIM, mice, scan
from tmlepy.book.drawings.drawing import TRUTH, Drawing, panels
from tmlepy.questions.importance.results import adjusted, along_chromosomes
from tmlepy.results.plots import styled

KINDS = {"add": "Additive", "dom": "Dominant"}


def _numbers(reps: None, *, seed: int, **_: Any) -> pd.DataFrame:
    found = scan(mice(116, np.random.default_rng(seed)), range(1, 20), trial=False)
    q_values = found.groupby(["method", "kind"])["p_value"].transform(adjusted, "fdr_bh")
    return found.assign(q_value=q_values).rename(columns={"method": "panel", "cM": "position"})


def _picture(figure: Any, frame: pd.DataFrame) -> None:
    for ax, rows in panels(figure, frame, 1, sharey=True):
        placed = rows.assign(x=along_chromosomes(ax, rows), height=-np.log10(rows["q_value"]))
        for (kind, label), colour, _, dash in styled(KINDS.items()):
            for _, line in placed[placed["kind"] == kind].groupby("chromosome"):
                ax.plot(line["x"], line["height"], color=colour, ls=dash, lw=1, label=label)
        ax.axhline(-np.log10(0.05), label="q-value of 0.05", **TRUTH)
        ax.set(xlabel="Chromosome", ylabel="-log10 q-value")


FIGURES = {
    "23.2": Drawing(
        "Trait loci for survival after Listeria",
        "the peaks on chromosomes 5 and 13 reproduce; most others are not significant",
        _numbers,
        _picture,
        "The analysis of Table 23.3, on all 19 autosomes. The false discovery rate is controlled "
        f"for each method and kind of effect. {CIM}",
        size=(8, 5.6),
    )
}
