"""New rows, encoded as the fitted ones were."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.errors import TmlepyError
from tmlepy.inputs.encoding import Encoder
from tmlepy.inputs.rows import Alignment, Rows, describe_missing, fill
from tmlepy.inputs.table import Table


@dataclass(frozen=True)
class NewData:
    """With `drop`, a row that lacks a covariate gets no prediction; otherwise it is refused."""

    encoders: Sequence[Encoder]
    fills: Mapping[str, Any]
    drop: bool

    def encode(self, data: Any) -> tuple[Floats, Alignment]:
        rows = Rows(fill(Table.of(data), self.fills))
        names = [*dict.fromkeys(name for encoder in self.encoders for name in encoder.sources)]
        if holed := [name for name in names if rows.table.missing(name).any()]:
            if not self.drop:
                raise TmlepyError(
                    f"The new data lack values in {describe_missing(rows.table, holed)}. Fill "
                    "them in or remove those rows."
                )
            rows = rows.without(rows.missing_any(holed), "with a missing covariate")
        x = np.hstack([encoder.encode(rows.table) for encoder in self.encoders])
        return x, rows.alignment
