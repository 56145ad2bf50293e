"""The models for g that a collaborative search chooses among."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tmlepy.arrays import Floats
from tmlepy.estimators.predictions import Fits, Prediction
from tmlepy.learners.features import Features
from tmlepy.record import record


def cached[Value](function: Callable[..., Value], cells: int) -> Callable[..., Value]:
    """Keep fitted models of this size for the folds to share, within about 100 MB.

    The function must not be a method of what holds the cache, or that would outlive the search.
    """
    return lru_cache(max(2, 2**20 // cells))(function)


class Term(NamedTuple):
    """Some columns of the design of one role's model."""

    role: str
    label: str
    columns: list[int]


@record
class Candidates:
    """Each role's design, and the terms that may be left out of it. The treatment never is."""

    designs: Mapping[str, Features]
    terms: Sequence[Term]

    @classmethod
    def of(cls, designs: Mapping[str, Features]) -> Candidates:
        """A category's dummies, or a spline's columns, make one term."""
        terms: dict[tuple[str, str], dict[str, int]] = {}
        for role, features in designs.items():
            names = features.columns.names
            for column in np.setdiff1d(
                np.flatnonzero(np.ptp(features.x, axis=0)), features.columns.varying
            ):
                label = re.sub(r"\[[^\]]*\](?=:|$)", "", names[column])
                terms.setdefault((role, label), {}).setdefault(names[column], int(column))
        return cls(designs, [Term(*key, [*columns.values()]) for key, columns in terms.items()])

    @property
    def labels(self) -> list[str]:
        return [f"{t.label} ({t.role})" if len(self.designs) > 1 else t.label for t in self.terms]

    def of_role(self, role: str, terms: frozenset[int]) -> frozenset[int]:
        return frozenset(term for term in terms if self.terms[term].role == role)

    def fitter(
        self, fit: Callable[[str, Features], Prediction], cells: int
    ) -> Callable[[frozenset[int]], Fits]:
        """From some terms to each role's model. A step changes one role, and the others stay."""
        one = cached(lambda role, terms: fit(role, self.design(role, terms)), cells)
        return lambda terms: {role: one(role, self.of_role(role, terms)) for role in self.designs}

    def design(self, role: str, terms: frozenset[int]) -> Features:
        features = self.designs[role]
        columns = [
            column for term in self.of_role(role, terms) for column in self.terms[term].columns
        ]
        kept = np.union1d([0, *columns], features.columns.varying)
        return replace(features, x=features.x.T[kept].T, columns=features.columns.take(kept))


def with_scores(features: Features, scores: Mapping[str, Floats]) -> Features:
    """Add the (lines, rows) values of fitted models to a design, each as one more term."""
    if not scores:
        return features
    names = [f"{name}[{i}]" for name, lines in scores.items() for i in range(len(lines))]
    extra = Features.fixed(np.concatenate([*scores.values()]).T, names, np.zeros(len(names)))
    return replace(Features.join([features, extra]), offset=features.offset)
