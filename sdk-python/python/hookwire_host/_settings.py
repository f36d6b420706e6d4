"""What a profile's files in Hermes hold for one plugin."""

import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from hookwire_host._errors import NotInSidecar
from hookwire_host._yaml import read_mapping

MISSING = object()


def hermes_home() -> Path:
    return Path(os.environ.get("HERMES_HOME") or "~/.hermes").expanduser()


def lookup(*keys: str) -> Any:
    """A value in the `plugins` section of the profile's configuration, or MISSING."""
    value: Any = _configuration()
    for key in ("plugins", *keys):
        if not isinstance(value, dict) or key not in value:
            return MISSING
        value = value[key]
    return value


def _configuration() -> Any:
    # Hermes's own reader also expands variables and applies an administrator's settings.
    if importlib.util.find_spec("hermes_cli"):
        return importlib.import_module("hermes_cli.config").load_config()
    file = hermes_home() / "config.yaml"
    return read_mapping(file) if file.exists() else {}


def from_hermes(module: str, name: str, needed_by: str) -> Any:
    """A function or class of Hermes that works on the profile's files, and so works in any process."""
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise NotInSidecar(needed_by) from error
