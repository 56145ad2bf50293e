"""The decorator of the package's many small classes of arrays."""

from dataclasses import dataclass, field
from typing import dataclass_transform


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def record[Record](cls: type[Record]) -> type[Record]:
    """A dataclass that only mypy keeps frozen, and that is equal only to itself.

    Arrays cannot be compared or hashed anyway, and writing those methods would be most of the
    time that the package takes to import.
    """
    return dataclass(cls, eq=False, repr=False)
