"""Names and levels as a formula spells them, so that a message's remedy works when pasted."""

import keyword
import re
from typing import TYPE_CHECKING, Any

from tmlepy.inputs.columns import label

if TYPE_CHECKING:
    from tmlepy.inputs.expressions import Factor


def as_code(name: str) -> str:
    """A column's name as a formula must spell it."""
    plain = re.fullmatch(r"[^\W\d][\w.]*", name) and not keyword.iskeyword(name)
    return name if plain else f"`{name}`"


def written(factor: Factor) -> str:
    """A factor as it must stand inside a longer expression."""
    if factor.plain:
        return as_code(factor.columns[0])
    return factor.label if re.fullmatch(r"[\w.]+\([^()]*\)", factor.label) else f"({factor.label})"


def as_literal(level: Any) -> str:
    """A level as a formula must spell it."""
    return repr(level) if isinstance(level, str) else label(level)
