"""`tp.tmle` with a frame as its population: how that frame is read, and what the results show."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from tmlepy.arrays import Floats
from tmlepy.core.nuisance import OUTCOME, Model
from tmlepy.errors import Note, TmlepyError, count, listing
from tmlepy.inference.calibration import effective_size
from tmlepy.inputs.codes import check_codes
from tmlepy.inputs.cohort import Cohort
from tmlepy.inputs.designs import Survey
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.encoding import Encoder
from tmlepy.inputs.formula import Term
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.known import KnownValue
from tmlepy.inputs.models import ONLY_THE_DESIGN, ModelReader, Reader, as_model, outcome_reader
from tmlepy.inputs.rows import Rows, describe_missing, fill
from tmlepy.questions.tmle.retelling import InOtherRows
from tmlepy.questions.tmle.transport import POPULATION, Carried, OnBoth, Transported
from tmlepy.record import record
from tmlepy.results.arms import PointResults
from tmlepy.results.balance import Weighted
from tmlepy.results.findings import Finding
from tmlepy.results.policies import LEAST_EFFECTIVE

ABSENT = {
    name: f"{name}() is for an effect in the study's own population. Ask without population=."
    for name in ("trim", "sensitivity", "permutation_test", "eta_bias")
}


class Elsewhere:
    """The other population's rows, with weights and clusters if it has the study's columns."""

    def __init__(self, frame: Any, encoded: EncodedData, weights: str | None) -> None:
        source, table = encoded.source, Frame.of(frame)
        needed = [name for name in encoded.covariates.columns if name in source.table.keys]
        if absent := [name for name in needed if name not in table.keys]:
            raise TmlepyError(
                f"The population lacks {listing(absent)}. It needs every covariate of the formula."
            )
        survey = source.design.sampling
        own = (
            (survey.weights, survey.psu)
            if isinstance(survey, Survey)
            else (source.weights, source.cluster)
        )
        shared, cluster = (one if one in table.keys else None for one in own)
        weights = shared if weights is None else table.find(weights, "population_weights")
        rows = Rows(fill(table, encoded.rows.fills)).without_idle(
            (needed or table.names)[0], weights
        )
        if holed := rows.table.holed(needed):
            if source.missing != "drop":
                raise TmlepyError(
                    f"The population lacks values in {describe_missing(rows.table, holed)}. Fill "
                    "them in, or give missing='drop'."
                )
            rows = rows.without(
                rows.missing_any(holed),
                Note(
                    "of the population, with a gap,",
                    "of the target population with a missing value",
                ),
            )
        try:
            check_codes(encoded.covariates.factors, rows.table)
        except TmlepyError as error:
            raise TmlepyError(f"In the population: {error}") from error
        self.encoded, self.table = encoded, rows.table
        self.sampling = rows.sampling(weights, cluster)
        how = (
            f" weighted by {weights}" if weights else " without weights"
        ) + f" in clusters of {cluster}" * bool(cluster)
        size = count(len(self.table), "row")
        self.notes = [
            Note(
                f"The population is a sample of {size}{how}, whose error counts too.",
                f"The target population was represented by a sample of {size}{how}.",
            ),
            *rows.notes,
        ]

    def design(self, encoder: Encoder, arm: int) -> Floats:
        assert self.encoded.treatment is not None
        rows = np.full(len(self.table), arm)
        given = {name: values[rows] for name, values in self.encoded.treatment.values.items()}
        try:
            return encoder.encode(self.table.with_columns(given))
        except TmlepyError as error:
            raise TmlepyError(f"In the population: {error}") from error

    def below(self, cohort: Cohort) -> Cohort:
        covariates = replace(cohort.covariates, below=self.table)
        return replace(cohort, covariates=covariates, elsewhere=self.sampling.weights)

    def estimand(self) -> Transported:
        width = self.encoded.baseline.x.shape[1]
        return Transported(self.design(self.encoded.encoder, 0)[:, :width], self.sampling)

    def readers(self) -> dict[str, Reader | str]:
        membership = ModelReader(self.encoded, POPULATION, (), by_arm=False)
        return {
            OUTCOME: Extended(outcome_reader(self.encoded), self),
            POPULATION: Extended(membership, self),
        }


@record
class Extended:
    """Reads a model, and sets the `other` population's rows below its design."""

    reader: ModelReader
    other: Elsewhere
    default = None

    def read(self, given: Any, extras: list[Term]) -> dict[str, Model]:
        if isinstance(given, KnownValue):
            raise TmlepyError(ONLY_THE_DESIGN)
        model, encoders = self.reader.learned(as_model(given), extras)
        if (features := model.features).offset is not None:
            raise TmlepyError(
                "In another population, a model takes no offset. Make it a covariate."
            )

        def under(arm: int) -> Floats:
            each = (self.other.design(one, arm) for one in encoders)
            if not self.reader.by_arm:
                each = (
                    np.delete(x, one.columns.varying, 1)
                    for x, one in zip(each, encoders, strict=True)
                )
            return np.vstack([features.under(arm), np.hstack([*each])])

        varying, rows = features.columns.varying, len(features.x)
        settings = np.array([under(arm).T[varying] for arm in range(len(features.settings))])
        x = np.asfortranarray(np.vstack([features.x, under(0)[rows:]]))
        both = replace(features, x=x, settings=settings)
        return {self.reader.name: OnBoth(model.learner, both, others=len(x) - rows)}


class TransportedResults(PointResults):
    """Means and effects in another population. `balance` sets each arm against it."""

    _retelling = InOtherRows

    def _weights(self) -> Floats:
        data = self._analysis.data
        lines = [Carried(self._nuisances, arm).values[0] for arm in range(data.n_arms)]
        return lines * data.received * data.sampling.weights

    def _own_methods(self) -> Iterator[str]:
        if self._estimator.kind.uses_g:
            carried = Carried(self._answer.nuisances, 0)
            yield (
                "The weights included the ratio of the covariates' density in the target "
                f"population to that in the study, capped at {carried.most:.3g}"
            )

    @property
    def _randomized(self) -> bool:
        return False

    def _comparisons(self) -> Iterator[pd.DataFrame]:
        data, labels, estimand = self._analysis.data, self._labels, self._analysis.estimand
        assert isinstance(estimand, Transported) and labels.arms is not None
        other, groups = estimand.sampling.weights, [*labels.arms.labels, "population"]
        before, after = (
            np.block([[own, np.zeros((len(own), len(other)))], [0 * own[0], other]])
            for own in (data.received * data.sampling.weights, self._weights())
        )
        pairs = {f"{labels.arm(arm)} vs population": (arm, -1) for arm in range(data.n_arms)}
        lines = [*labels.cohort.covariates.lines()]
        return Weighted(lines, groups, before, after).differences(pairs)

    def _first_notes(self) -> Iterator[str]:
        yield from (one.finding for one in self._own_findings() if not one.advice)

    def _own_findings(self) -> Iterator[Finding]:
        if POPULATION in self._analysis.roles:
            effective = sum(map(effective_size, self._weights()))
            rows = self._analysis.data.counts.sum()
            finding = f"For the population, the study's {rows:,.0f} rows count as {effective:,.0f}."
            advice = "Ask about the part of the population that resembles the study."
            yield Finding("Population", finding, advice * bool(effective < LEAST_EFFECTIVE * rows))
