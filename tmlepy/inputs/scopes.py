"""Where a formula's own names are looked for, and how they travel to workers."""

import gc
import pickle
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import pandas as pd

from tmlepy.lazy import load

type Scope = Mapping[str, Any]

# Packages that may stand between the user's code and ours, and whose names mean nothing here.
LIBRARIES = sys.stdlib_module_names | {
    *("tmlepy", "joblib", "dask", "distributed", "tornado", "IPython", "ipykernel"),
    *("numpy", "pandas", "polars", "scipy", "sklearn"),
}
CONTAINERS = {"builtins", "collections", "functools", "types", "tmlepy"}
# The search for formulas goes outwards from an analysis, and must not tour a whole program.
MOST_SEARCHED = 200_000


def scopes() -> Iterator[Scope]:
    """The caller's names, then those of its callers: the formula may come through a helper."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code is _within.__code__:
            yield from frame.f_locals["outer"]
            return
        if _is_users(frame.f_globals.get("__name__")):
            yield ChainMap(frame.f_locals, frame.f_globals)
        frame = frame.f_back


def carrying[Result](function: Callable[..., Result], *sources: Any) -> Callable[..., Result]:
    """The function, seeing wherever it runs the names that formulas in the `sources` see here."""
    outer = list(scopes())
    words, homes = _reachable(sources, outer)

    def needed(scope: Scope) -> dict[str, Any]:
        # All constants go, since a name may be put together only when it is used.
        return {
            name: value
            for name, value in scope.items()
            if type(value) in (bool, int, float, str) or (name in words and _travels(value))
        }

    # cloudpickle sends the globals that code names, and keeps one module's functions together.
    anchors = [
        eval(f"lambda: [{', '.join(filter(str.isidentifier, needed(home)))}]", home)
        for home in homes
    ]
    return partial(_within, [*map(needed, outer)], anchors, function)


def _within(outer: list[Scope], anchors: Any, function: Callable[..., Any], *args: Any) -> Any:
    """The frame at which `scopes` turns from the stack to `outer`."""
    return function(*args)


def _reachable(sources: Iterable[Any], outer: list[Scope]) -> tuple[set[str], list[dict[str, Any]]]:
    """The words of all text that the sources lead to, and the globals of their functions."""
    words: set[str] = set()
    homes: dict[int, dict[str, Any]] = {}
    seen: dict[int, Any] = {}
    found = list(sources)
    while fresh := {id(one): one for one in found if id(one) not in seen}:
        if len(seen) > MOST_SEARCHED:
            break
        seen |= fresh
        found = []
        for one in fresh.values():
            if isinstance(one, str):
                words.update(re.findall(r"[^\W\d]\w*", one))
            elif isinstance(one, CodeType):
                found += [*one.co_consts, *one.co_names]
            elif isinstance(one, FunctionType):
                if _is_users(one.__module__):
                    homes[id(one.__globals__)] = one.__globals__
                    found += [one.__code__, one.__closure__, one.__defaults__, one.__kwdefaults__]
            elif _may_hold_text(one):
                found += gc.get_referents(one)
        for scope in (*outer, *homes.values()):
            found += [scope[word] for word in words.intersection(scope)]
    return words, list(homes.values())


def _may_hold_text(one: Any) -> bool:
    if isinstance(one, type):
        return _is_users(one.__module__)
    package = type(one).__module__.partition(".")[0]
    return not isinstance(one, ModuleType | FrameType) and (
        package in CONTAINERS or _is_users(package)
    )


def _is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in LIBRARIES


def _travels(value: Any) -> bool:
    """A word may match a name by chance, such as that of the data or of an open file."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return False
    try:
        pickle.dumps(load("joblib").wrap_non_picklable_objects([value]))
    except Exception:  # Pickling runs the object's own code.
        return False
    return True
