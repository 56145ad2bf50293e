"""The largest design that we build, checked before anything is allocated."""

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


def check_products(number: int) -> None:
    """Refuse powers and products whose terms would take long merely to list."""
    if number > MOST_PRODUCTS:
        raise TmlepyError(
            f"The formula multiplies out to more terms than the limit of {MOST_COLUMNS:,} "
            f"columns allows. {REMEDY}"
        )
