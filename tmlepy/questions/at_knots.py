"""What the questions about the mean at every dose share: their data, models and wording."""

from dataclasses import replace
from typing import Any

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.core.knots import knots_of
from tmlepy.core.nuisance import TREATMENT
from tmlepy.core.ratio import RATIO
from tmlepy.errors import Note, TmlepyError
from tmlepy.inputs.columns import Levels
from tmlepy.inputs.encoded import EncodedData
from tmlepy.inputs.models import ModelReader, Reader, usual_readers
from tmlepy.inputs.source import DataOptions
from tmlepy.inputs.variables import Variables
from tmlepy.questions.base import read
from tmlepy.results.policies import ABSENT

FEWEST_DOSES = 5


def read_at_knots(
    source: DataOptions, variables: Variables, most: int
) -> tuple[EncodedData, Floats, Floats]:
    """The data with a line of Q for each knot, the dose, and the knots."""
    encoded = read(source, replace(variables, lines=1))
    (name,) = encoded.variables.doses
    dose = encoded.rows.table[name]
    if not isinstance(dose, np.ndarray) or len(knots := knots_of(dose, most)) < FEWEST_DOSES:
        why = "holds categories" if isinstance(dose, Levels) else "has too few values for a curve"
        raise TmlepyError(f"{name!r} {why}. tp.tmle gives the mean under each of its levels.")
    settings = [{name: np.broadcast_to(knot, len(dose))} for knot in knots]
    return encoded.with_doses(settings), dose, knots


def readers(encoded: EncodedData) -> dict[str, Reader | str]:
    """The treatment model predicts the dose."""
    density = ModelReader(encoded, TREATMENT, encoded.variables.treatments, [RATIO], by_arm=False)
    return usual_readers(encoded) | {TREATMENT: density}


def wording(encoded: EncodedData) -> dict[str, Any]:
    return {
        "assumptions": Note(
            "the covariates come before the dose and hold all its confounders, and each dose is "
            "possible at every value of them",
            "the covariates come before the dose and include all its confounders "
            "(exchangeability), and that each dose is possible at every value of them (positivity)",
        ),
        "doses": [encoded.variables.doses],
        "role_names": {RATIO: "dose"},
        "absent": ABSENT,
    }
