"""Looks up names in Hermes's modules that only some versions of Hermes have."""

import functools
import importlib
from typing import Any


@functools.cache
def find(module: str, name: str) -> Any:
    """Returns `module.name`, or None if this version of Hermes lacks it."""
    try:
        return getattr(importlib.import_module(module), name, None)
    except ModuleNotFoundError as error:
        if error.name and module.startswith(error.name):
            return None
        # The module exists but cannot import something else. A broken Hermes must not
        # be mistaken for an older one.
        raise
