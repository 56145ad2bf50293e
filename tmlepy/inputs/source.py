"""The frame, and the arguments that every question takes about it."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

from tmlepy.errors import TmlepyError, check_choice
from tmlepy.inputs.designs import Design, read_design
from tmlepy.inputs.frame import Frame
from tmlepy.inputs.imputed import Impute, Imputed, is_long
from tmlepy.inputs.outcome import check_bounds
from tmlepy.inputs.rows import Count
from tmlepy.record import record


@record
class DataOptions:
    table: Frame
    weights: str | None
    cluster: str | None
    missing: str
    missing_outcome: str
    bounds: tuple[float, float] | None
    design: Design = field(default_factory=Design)
    imputable: bool = True
    # Columns that mark rows outside the question, by what is said of those rows.
    ineligible: Mapping[str, str] = field(default_factory=dict)
    # How the table came from the user's frame, where a person's rows were joined.
    flow: tuple[Count, ...] = ()

    @classmethod
    def of(
        cls,
        data: Any,
        weights: str | None,
        cluster: str | None,
        missing: str,
        missing_outcome: str,
        design: Any,
        bounds: Any = None,
        unimputed: str = "",
    ) -> DataOptions:
        """A question that cannot impute says why it is left `unimputed`."""
        if isinstance(data, Imputed) or is_long(data):
            raise TmlepyError(f"This question takes no imputed sets. {unimputed}")
        if unimputed and (isinstance(missing, Impute) or missing == "impute"):
            raise TmlepyError(f"This question does not impute. {unimputed}")
        check_choice("missing", missing, ("raise", "impute", "drop", "indicator"))
        check_choice("missing_outcome", missing_outcome, ("model", "drop"))
        table = Frame.of(data)
        weights = None if weights is None else table.find(weights, "weights")
        cluster = None if cluster is None else table.find(cluster, "cluster")
        design = read_design(design, weights, cluster)
        bounds = check_bounds(bounds)
        return cls(table, weights, cluster, missing, missing_outcome, bounds, design, not unimputed)

    @property
    def names(self) -> tuple[str, ...]:
        return self.table.names

    @property
    def taken(self) -> set[str | None]:
        return {self.weights, self.cluster, *self.design.columns(self.names)}
