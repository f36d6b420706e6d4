"""Reads YAML files with the parser that the interpreter already has.

hookwire installs nothing in Hermes's environment, so it cannot bring a parser of its
own. The parser is imported on first use, so a plugin without YAML files needs none.
"""

import importlib
import importlib.util
from pathlib import Path
from types import ModuleType
from typing import Any

from hookwire_host._errors import LoadError


def read_mapping(file: Path) -> dict[str, Any]:
    """Returns the mapping that a YAML file holds. An empty file counts as one."""
    yaml = _import_parser()
    try:
        content = yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise LoadError(f"{file} is not valid YAML ({error}); fix it") from error
    if not isinstance(content, dict):
        raise LoadError(f"{file} is not a mapping; fix it")
    return content


def _import_parser() -> ModuleType:
    # Later versions of Hermes have a module of their own in place of PyYAML.
    if importlib.util.find_spec("hermes_yaml"):
        return importlib.import_module("hermes_yaml")
    return importlib.import_module("yaml")
