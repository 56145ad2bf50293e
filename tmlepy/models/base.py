"""What every question shares: it says in words what it will estimate."""

import html
import textwrap
from collections.abc import Iterator, Sequence

from tmlepy.errors import count
from tmlepy.inputs.study import Study
from tmlepy.inputs.trials import read_trial
from tmlepy.results.table import WIDTH

MOST_TERMS = 30


def abridged(labels: Sequence[str], most: int) -> str:
    return ", ".join(labels[:most]) + (f" and {len(labels) - most:,} more" if labels[most:] else "")


class Model:
    """A checked question about a data frame. Nothing is fitted until `fit`."""

    def __init__(self, study: Study) -> None:
        self._study, self._trial = read_trial(study)

    def _statement(self) -> Iterator[str]:
        raise NotImplementedError

    def _covariates(self) -> str:
        return abridged(self._adjusted(), MOST_TERMS) or "nothing"

    def _adjusted(self) -> Sequence[str]:
        return self._study.covariates.labels

    def _sampling_notes(self) -> list[str]:
        study = self._study
        notes = list(study.rows.notes)
        if study.source.weights is not None:
            notes.append(f"Weighted by {study.source.weights}.")
        if study.source.cluster is not None:
            notes.append(f"The independent unit is {study.source.cluster}.")
        return notes

    def _missing_outcomes(self) -> str:
        missing = int((~self._study.sample.observed).sum())
        return f"The outcome is missing in {count(missing, 'row')}" if missing else ""

    def __repr__(self) -> str:
        return "\n".join(
            textwrap.fill(one, WIDTH, subsequent_indent="  ") for one in self._statement()
        )

    def _repr_html_(self) -> str:
        lines = "<br>".join(map(html.escape, self._statement()))
        return f'<p class="tex2jax_ignore mathjax_ignore">{lines}</p>'
