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

# The limits on what a file's aliases may expand to. The parser shares an aliased value,
# but whatever prints or encodes the content writes each copy out.
MAX_VALUES = 1_000_000
MAX_ALIASED_CHARACTERS = 32 << 20


def read_mapping(file: Path) -> dict[str, Any]:
    """Returns the mapping that a YAML file holds. An empty file counts as one."""
    yaml = _import_parser()
    try:
        content = yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise LoadError(f"{file} is not valid YAML ({error}); fix it") from error
    if not isinstance(content, dict):
        raise LoadError(f"{file} is not a mapping; fix it")
    if _is_too_large(content, file.stat().st_size + MAX_ALIASED_CHARACTERS):
        raise LoadError(f"the aliases in {file} expand too far; use fewer of them")
    return content


def _is_too_large(content: object, characters_left: int) -> bool:
    values_left = MAX_VALUES
    unvisited = [content]
    while unvisited and values_left >= 0 and characters_left >= 0:
        value = unvisited.pop()
        if isinstance(value, str | bytes):
            characters_left -= len(value)
        elif isinstance(value, dict):
            values_left -= 2 * len(value)
            unvisited += [*value, *value.values()]
        elif isinstance(value, list | tuple | set):
            values_left -= len(value)
            unvisited += value
    return values_left < 0 or characters_left < 0


def _import_parser() -> ModuleType:
    # Later versions of Hermes have a module of their own in place of PyYAML.
    if importlib.util.find_spec("hermes_yaml"):
        return importlib.import_module("hermes_yaml")
    return importlib.import_module("yaml")
