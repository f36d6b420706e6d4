"""Reads YAML with the parser that the interpreter's Hermes brings, as hookwire installs nothing there."""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

from hookwire_host._errors import CannotLoad


def read_mapping(file: Path) -> dict[str, Any]:
    # Later versions of Hermes have a module of their own in place of PyYAML.
    yaml = importlib.import_module("hermes_yaml" if importlib.util.find_spec("hermes_yaml") else "yaml")
    try:
        content = yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise CannotLoad(f"{file} is not valid YAML ({error}); fix it") from error
    if not isinstance(content, dict):
        raise CannotLoad(f"{file} is not a mapping; fix it")
    return content
