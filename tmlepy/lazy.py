"""Import heavy libraries on first use, so that `import tmlepy` and GLM fits never pay for them."""

import importlib
import random
import threading
import warnings
from functools import cache
from typing import Any

_importing = threading.RLock()


@cache
def load(module: str) -> Any:
    """Import a module quietly, undoing its changes to the warning filters and random state."""
    with _importing, warnings.catch_warnings(action="ignore"):
        state = random.getstate()
        imported = importlib.import_module(module)
        random.setstate(state)
    return imported


def special() -> Any:
    return load("scipy.special")
