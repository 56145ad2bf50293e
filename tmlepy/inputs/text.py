"""Text that is probably not the categories that it would be read as."""

import re
import unicodedata

from tmlepy.errors import TmlepyError, count, listing
from tmlepy.inputs.columns import Levels
from tmlepy.inputs.spelling import as_code

MISSING_MARK = re.compile(
    r"\.[a-z_]?|\?+|--+|#?n/?a|nan|nat|null|<na>|#[a-z/0]+[!?]", re.IGNORECASE
)
NUMBER = re.compile(r"\s*[-+\u2212$€£]?\s*[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?\s*%?\s*")
CODE = re.compile(r"-?\d+")
DATE = re.compile(r"\s*\d{1,4}([-/.]\w{1,3}[-/.]|[A-Za-z]{3})\d{1,4}\b.*")
MOST_CODES = 10
MOST_TEXT_LEVELS = 50


def check_spelling(column: Levels, name: str) -> None:
    """Refuse marks for missing values, and levels that differ only in case or spaces."""
    counts = {
        level: number
        for level, number in zip(column.levels, column.counts.tolist(), strict=True)
        if isinstance(level, str) and number
    }
    if marks := [level for level in counts if MISSING_MARK.fullmatch(level.strip())]:
        raise TmlepyError(
            f"{name!r} holds the text {listing(marks)} in "
            f"{count(sum(map(counts.__getitem__, marks)), 'row')}, which looks like a mark for "
            f"a missing value. Read the file with na_values={marks!r}, convert numbers with "
            "pd.to_numeric, or rename the level if it is a real one."
        )
    spellings: dict[str, str] = {}
    for level in counts:
        other = spellings.setdefault(_bare(level), level)
        if other != level:
            raise TmlepyError(
                f"{name!r} has levels that differ only in case, spaces or spelling: {other!r} "
                f"({count(counts[other], 'row')}) and {level!r} ({count(counts[level], 'row')}). "
                "Merge them, as with .str.strip().str.lower(), or rename one."
            )


def _bare(level: str) -> str:
    """Without case, spaces, a final stop, or the several ways of storing one letter."""
    letters = unicodedata.normalize("NFKC", level).casefold()
    return "".join(filter(str.isprintable, letters)).replace(" ", "").removesuffix(".")


def check_not_numbers(column: Levels, name: str) -> None:
    """Refuse numbers or dates held as text. A few whole numbers pass as codes."""
    if column.declared:
        return
    levels, rows = column.levels, count(len(column), "row")
    if sum(bool(DATE.fullmatch(level)) for level in levels) > len(levels) / 2:
        raise TmlepyError(
            f"{name!r} holds dates as text in {rows}, such as {listing(levels, 2)}. Turn them "
            f"into numbers, or write C({as_code(name)}) if each date is a category."
        )
    numbers = [level for level in levels if NUMBER.fullmatch(level)]
    odd = [level for level in numbers if not CODE.fullmatch(level)]
    if len(numbers) > MOST_CODES or (odd and len(numbers) > len(levels) / 2):
        others = [level for level in levels if not NUMBER.fullmatch(level)]
        raise TmlepyError(
            f"{name!r} holds numbers as text in {rows}, such as "
            f"{listing(others[:2] + (odd or numbers)[:3])}, and would be read as "
            f"{len(levels):,} categories. Convert it with pd.to_numeric (for decimal commas, read "
            f"the file with decimal=','), or write C({as_code(name)}) if they are categories."
        )


def check_not_identifier(column: Levels, name: str) -> None:
    """Refuse a covariate that tells the rows apart."""
    levels, rows = len(column.levels), len(column)
    crowded = not column.declared and levels > max(MOST_TEXT_LEVELS, rows / 10)
    if crowded or levels > max(MOST_CODES, rows / 2) or levels == rows > 4:
        raise TmlepyError(
            f"{name!r} has {levels:,} different values in {count(rows, 'row')}, so it looks like "
            f"an identifier. Take it out of the formula (after a '.', write '. - {as_code(name)}') "
            f"and, if it marks rows that belong together, give it as cluster={name!r}."
            + (f" Or write C({as_code(name)}) to adjust for it." if levels <= rows / 2 else "")
        )
