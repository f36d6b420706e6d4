"""Gives a plugin access to its settings and state in the Hermes profile's files.

The broker sets `HERMES_HOME` to the profile's home before the sidecar starts, so
Hermes's own code reads the right files in this process too.
"""

import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from hookwire_host._errors import NotInSidecar
from hookwire_host._yaml import read_mapping

# `lookup` returns this for a key that is absent, since None is a valid setting.
MISSING = object()


def hermes_home() -> Path:
    return Path(os.environ.get("HERMES_HOME") or "~/.hermes").expanduser()


def lookup(*keys: str) -> Any:
    """Returns a value from `plugins` in the profile's configuration, or MISSING."""
    value = _load_configuration()
    for key in ("plugins", *keys):
        if not isinstance(value, dict) or key not in value:
            return MISSING
        value = value[key]
    return value


def _load_configuration() -> Any:
    # Hermes's own reader is preferred, because it also expands variables and applies
    # an administrator's settings.
    if importlib.util.find_spec("hermes_cli"):
        return importlib.import_module("hermes_cli.config").load_config()
    file = hermes_home() / "config.yaml"
    if not file.exists():
        return {}
    return read_mapping(file)


def import_from_hermes(module: str, name: str, *, needed_by: str) -> Any:
    """Returns a function or class of Hermes's that needs only the profile's files.

    If this interpreter lacks it, raises `NotInSidecar` for the feature `needed_by`.
    """
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise NotInSidecar(needed_by) from error
