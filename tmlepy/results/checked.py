"""Which checks warn at `fit`, and which are in `diagnostics`."""

from collections.abc import Iterable

from tmlepy.results import (
    diagnostics,
    imputation,
    support,
)
from tmlepy.results.findings import Diagnostics, Finding
from tmlepy.results.fitted import Fitted
from tmlepy.results.imputation import gathered, over_sets


class Checked(Fitted):
    """Results with `diagnostics`."""

    def _own_findings(self) -> Iterable[Finding]:
        """A question's own checks, which also warn at `fit`."""
        return ()

    def _weight_findings(self) -> Iterable[Finding]:
        return [diagnostics.truncation(self._truncated, self._labels)]

    def _support_findings(self) -> Iterable[Finding]:
        can_trim = hasattr(type(self), "trim") and self._labels.trimmed is None
        return support.findings(self._labels, self._analysis, can_trim, self._has_intervals)

    @over_sets(gathered)
    def _serious(self) -> list[Finding]:
        """What warns at `fit` and stands under the table."""
        labels, analysis, answers = self._labels, self._analysis, self._answers
        weighted = [one.truncated for one in answers.values() if one.truncated is not None]
        findings = [
            *(self._support_findings() if analysis.variance == "calibrated" else ()),
            *(diagnostics.truncation(rows, labels) for rows in weighted[-1:]),
            *diagnostics.separation(self._splits[0], labels, analysis),
            *diagnostics.scarcity(labels, analysis),
            *self._own_findings(),
            diagnostics.failures(self._splits, labels, analysis),
            diagnostics.convergence(answers),
        ]
        return [finding for finding in findings if finding.advice]

    def diagnostics(self) -> Diagnostics:
        """A plain-language report on overlap, weights, influence, learners and targeting."""
        pooling = (
            [imputation.finding(self._reported, self._labels.featured[0])] if self.sets else []
        )
        return Diagnostics([*pooling, *self._findings()])

    @over_sets(gathered)
    def _findings(self) -> list[Finding]:
        labels, analysis, fits = self._labels, self._analysis, self._nuisances.fits
        findings = [
            *self._weight_findings(),
            *self._support_findings(),
            *diagnostics.influence(self._reported, labels),
            *diagnostics.separation(fits, labels, analysis),
            *self._own_findings(),
            *diagnostics.scarcity(labels, analysis),
            diagnostics.failures([*self._splits, dict(fits)], labels, analysis),
        ]
        if any(one.kind.targets for one in analysis.estimators.values()):
            findings.append(diagnostics.convergence(self._answers))
        return findings
