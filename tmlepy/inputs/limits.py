"""The largest design that we build, checked before anything is allocated."""

import re

from tmlepy.errors import TmlepyError

MOST_COLUMNS = 5_000
MOST_CELLS = 1_000_000_000
MOST_PERIODS = 1_000
MOST_PERSON_PERIODS = 50_000_000
MOST_PRODUCTS = 200_000
REMEDY = "Use fewer interactions, or group the levels of the largest categories."


def check_size(rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS or rows * columns > MOST_CELLS:
        raise TmlepyError(
            f"The design matrix would have {rows:,} rows and {columns:,} columns. The limit is "
            f"{MOST_COLUMNS:,} columns and {MOST_CELLS:,} cells. {REMEDY}"
        )


def check_expansion(algebra: str) -> None:
    """Refuse powers and products whose terms would take long merely to list."""
    # Innermost brackets first, each group is replaced by a bound on its number of terms.
    sizes = re.sub(r"f\d+", "1", algebra.replace("**", "^").replace(" ", ""))
    sizes = f"({sizes})"
    while group := re.search(r"\(([^()]*)\)", sizes):
        total = sum(map(_product_size, re.split(r"[-+]", group[1])))
        if total > MOST_PRODUCTS:
            raise TmlepyError(
                f"The formula multiplies out to more terms than the limit of {MOST_COLUMNS:,} "
                f"columns allows. {REMEDY}"
            )
        sizes = f"{sizes[: group.start()]}{total}{sizes[group.end() :]}"


def _product_size(product: str) -> int:
    size = 1
    for operator, base, power in re.findall(r"([*]?)(\d+)(?:\^(\d+))?", product):
        terms = int(base) ** min(int(power or 1), 64)
        size = size * terms + (size + terms if operator else 0)
    return size
