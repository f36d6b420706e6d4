"""A plugin's manifest: how it was found, and what its optional plugin.yaml declares."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hookwire_host._errors import LoadError
from hookwire_host._yaml import read_mapping

FILE_NAMES = ("plugin.yaml", "plugin.yml")
# These fields say how the plugin was found, so its own file cannot set them.
LOADER_FIELDS = {"key", "source", "path"}


@dataclass
class Manifest:
    """The object that a plugin finds in `ctx.manifest`, with Hermes's field names."""

    name: str
    key: str
    """The plugin's folder, after its category if it has one, or its entry point."""
    source: str
    """One of "user", "bundled" and "entrypoint"."""
    path: str
    kind: str = "standalone"
    version: str = ""
    description: str = ""
    author: str = ""
    requires_env: list[str | dict[str, Any]] = field(default_factory=list)
    """Each variable that the plugin needs, as a name or as a mapping with a `name`."""
    provides_tools: list[str] = field(default_factory=list)
    provides_hooks: list[str] = field(default_factory=list)

    def merged_with_file_in(self, folder: Path) -> "Manifest":
        """Returns this manifest, updated from the folder's plugin.yaml if any."""
        for file_name in FILE_NAMES:
            file = folder / file_name
            if file.is_file():
                return self._merged_with(file)
        return self

    def _merged_with(self, file: Path) -> "Manifest":
        field_names = {known.name for known in dataclasses.fields(self)}
        declared = {}
        for name, value in read_mapping(file).items():
            if name in field_names and name not in LOADER_FIELDS and value is not None:
                declared[name] = value
        merged = dataclasses.replace(self, **declared)

        # YAML reads a version such as 1.5 as a number.
        merged.version = str(merged.version)
        is_list = isinstance(merged.requires_env, list)
        if not is_list or "" in merged.required_variables():
            raise LoadError(f"`requires_env` in {file} is not a list of names; fix it")
        return merged

    def required_variables(self) -> list[str]:
        """Returns the names of the environment variables in `requires_env`."""
        names = []
        for entry in self.requires_env:
            name = entry.get("name", "") if isinstance(entry, dict) else entry
            names.append(str(name))
        return names
