"""The package's error and warning, and the checks of options that raise them."""

import difflib
import functools
import inspect
import sys
import warnings
from annotationlib import Format
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral, Real
from types import FrameType
from typing import Any, SupportsIndex

COLLECTED: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class TmlepyError(ValueError):
    """The question, the data or an option cannot be used as given.

    Examples
    --------
    >>> import tmlepy as tp
    >>> try:
    ...     tp.tmle("fev ~ smokes | age", tp.datasets.load("fev"))
    ... except tp.TmlepyError as error:
    ...     print("smokes" in str(error))
    True
    """


class Unavailable(TmlepyError, AttributeError):
    """A member that other questions' results have, but these do not."""


class TmlepyWarning(UserWarning):
    """The fit went on, but something about it needs attention.

    Examples
    --------
    >>> import tmlepy as tp
    >>> import warnings
    >>> model = tp.tmle("fev ~ smoke | age", tp.datasets.load("fev"))  # Few children smoke.
    >>> with warnings.catch_warnings(action="ignore", category=tp.TmlepyWarning):
    ...     res = model.fit("glm")
    """


def caller() -> tuple[FrameType, int]:
    """Return the nearest frame outside the package, and how many calls away it is."""
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "tmlepy":
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def warn(message: str) -> None:
    """Warn at the user's own line."""
    if (collected := COLLECTED.get()) is None:
        warnings.warn(message, TmlepyWarning, stacklevel=caller()[1])
    else:
        collected.append(message)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Gather our warnings in a list. Unlike a warning filter, this is safe among threads."""
    collected: list[str] = []
    token = COLLECTED.set(collected)
    try:
        yield collected
    finally:
        COLLECTED.reset(token)


def count(number: SupportsIndex, noun: str) -> str:
    """Write '1 row' or '1,200 rows'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def capitalized(text: str) -> str:
    """Unlike `str.capitalize`, this leaves the user's own capitals alone."""
    return text[:1].upper() + text[1:]


def reason(error: Exception) -> str:
    """An exception in one line."""
    return f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items."""
    quoted = [repr(item) for item in items]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def unknown(what: str, value: object, choices: Iterable[str]) -> TmlepyError:
    """Return the error for a misspelt name, with the nearest match."""
    folded = {choice.casefold(): choice for choice in choices}
    message = f"Unknown {what} {value!r}."
    for match in difflib.get_close_matches(str(value).casefold(), folded, n=1):
        message += f" Did you mean {folded[match]!r}?"
    return TmlepyError(f"{message} The choices are {listing(folded.values(), 14)}.")


def checks_keywords[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Answer a misspelt keyword with the nearest match."""
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    names = [name for name in signature.parameters if name != "self"]

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for name in kwargs:
            check_choice("option", name, names)
        return function(*args, **kwargs)

    return checked


def check_choice(what: str, value: object, choices: Iterable[str]) -> None:
    """Refuse anything but one of the named choices."""
    if not isinstance(value, str) or value not in choices:
        raise unknown(what, value, choices)


def check_count(what: str, value: object, least: int) -> None:
    """Refuse anything but a whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise TmlepyError(f"{what} must be a whole number of at least {least}, not {value!r}.")


def check_between(what: str, value: Any, low: float, high: float, *, closed: bool = False) -> None:
    """Refuse anything but a number between two limits; `closed` admits the lower one."""
    number = isinstance(value, Real) and not isinstance(value, bool)
    if not (number and (low < value < high or (closed and value == low))):
        start = f"at least {low:g}" if closed else f"above {low:g}"
        raise TmlepyError(f"{what} must be a number {start} and below {high:g}, not {value!r}.")


def joined(items: Iterable[str], word: str = "and") -> str:
    """Write 'a, b and c'."""
    *first, last = [*items] or [""]
    return f"{', '.join(first)} {word} {last}" if first else last


class Note(str):
    """A line for the screen, with the `prose` that says the same in a paper, if anything does."""

    prose: str

    def __new__(cls, text: str, prose: str = "") -> Note:
        note = super().__new__(cls, text)
        note.prose = prose
        return note


def together(*parts: str) -> Note:
    """Join the parts of a line, and those of its prose."""
    return Note("".join(parts), "".join(map(prose, parts)))


def prose(text: str) -> str:
    return text.prose if isinstance(text, Note) else text
