"""Import heavy libraries on first use, so that `import tmlepy` and GLM fits never pay for them."""

import importlib
import threading
import warnings
from functools import cache
from typing import Any

_importing = threading.RLock()


@cache
def load(module: str) -> Any:
    """Import a module, undoing any warning filters that it installs."""
    with _importing, warnings.catch_warnings():
        return importlib.import_module(module)
