"""A plugin's plugin.yaml, which is optional."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hookwire_host._errors import CannotLoad
from hookwire_host._yaml import read_mapping


@dataclass
class Manifest:
    """What a plugin finds in `ctx.manifest`."""

    name: str
    key: str
    source: str
    path: str
    kind: str = "standalone"
    version: str = ""
    description: str = ""
    author: str = ""
    requires_env: list[str | dict[str, Any]] = field(default_factory=list)
    provides_tools: list[str] = field(default_factory=list)
    provides_hooks: list[str] = field(default_factory=list)

    def completed_from(self, folder: Path) -> "Manifest":
        """With what the folder's manifest declares, if it has one."""
        file = next((it for it in (folder / "plugin.yaml", folder / "plugin.yml") if it.is_file()), None)
        if file is None:
            return self
        declarable = {it.name for it in dataclasses.fields(self)} - {"key", "source", "path"}
        declared = {
            name: value for name, value in read_mapping(file).items() if name in declarable and value is not None
        }
        completed = dataclasses.replace(self, **declared)
        completed.version = str(completed.version)
        if not isinstance(completed.requires_env, list) or not all(completed.required_variables()):
            raise CannotLoad(f"`requires_env` in {file} is not a list of names; mend it")
        return completed

    def required_variables(self) -> list[str]:
        return [str(it.get("name", "") if isinstance(it, dict) else it) for it in self.requires_env]
