"""Super learners' risk tables as a data frame."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple, fields

import pandas as pd

from tmlepy.learners.ensemble import Risk


def risk_frame(tables: Mapping[str, Sequence[Risk]]) -> pd.DataFrame:
    """One row for each model and learner; `error` says why a learner failed."""
    rows = [(model, *astuple(row)) for model, table in tables.items() for row in table]
    columns = ["model", *(field.name for field in fields(Risk))]
    return pd.DataFrame(rows, columns=columns).set_index(["model", "learner"])
