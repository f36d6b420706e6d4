"""Finds a plugin, imports it as Hermes would, and runs its `register`."""

import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec
from pathlib import Path

from hookwire_host._callback import resolve
from hookwire_host._context import PluginContext
from hookwire_host._errors import CannotLoad
from hookwire_host._manifest import Manifest
from hookwire_host._settings import hermes_home

ENTRY_POINTS = "hermes_agent.plugins"
FOLDER_PACKAGE = "hermes_plugins"


def load(target: str, ignore: Collection[str]) -> PluginContext:
    manifest, imported = _import(target)
    register = getattr(imported, "register", imported)
    if not callable(register):
        raise CannotLoad("it has no `register(ctx)` function; check that `hermes_plugin` names a Hermes plugin")
    context = PluginContext(manifest, ignore)
    try:
        resolve(register(context))
    finally:
        context.close_registration()
    return context


def _import(target: str) -> tuple[Manifest, object]:
    if target.startswith("/"):
        return _import_folder(Path(target), key=Path(target).name, source="user")
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINTS, name=target):
        return _import_entry_point(entry_point)
    try:
        key, folder = _find_bundled(target)
    except CannotLoad:
        # Later versions of Hermes install some plugins that they once bundled, such as Langfuse, into the profile.
        folder = hermes_home() / "plugins" / Path(target).name
        if not (folder / "__init__.py").is_file():
            raise
        return _import_folder(folder, key=folder.name, source="user")
    return _import_folder(folder, key=key, source="bundled")


def _import_entry_point(entry_point: importlib.metadata.EntryPoint) -> tuple[Manifest, object]:
    if entry_point.module == "hookwire_hermes":
        raise CannotLoad("it is hookwire's own bridge, which belongs in Hermes; take it out of hookwire.yaml")
    imported = entry_point.load()
    manifest = Manifest(entry_point.name, entry_point.name, "entrypoint", entry_point.value)
    for folder in getattr(sys.modules[entry_point.module], "__path__", ()):
        manifest = manifest.completed_from(Path(folder))
    return manifest, imported


def _import_folder(folder: Path, *, key: str, source: str) -> tuple[Manifest, object]:
    # The name that Hermes would give it, by which a plugin may import its own modules.
    name = f"{FOLDER_PACKAGE}.{key.replace('/', '__').replace('-', '_').replace('.', '_')}"
    file = folder / "__init__.py"
    spec = importlib.util.spec_from_file_location(name, file, submodule_search_locations=[str(folder)])
    if not file.is_file() or spec is None or spec.loader is None:
        raise CannotLoad(f"there is no {file}; set `hermes_plugin` to the folder that holds the plugin's __init__.py")
    manifest = Manifest(folder.name, key, source, str(folder)).completed_from(folder)
    sys.modules[FOLDER_PACKAGE] = importlib.util.module_from_spec(ModuleSpec(FOLDER_PACKAGE, None, is_package=True))
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return manifest, module


def _find_bundled(name: str) -> tuple[str, Path]:
    """Its key and folder. A plugin in a category, such as `observability/langfuse`, may be named without it."""
    root = _bundled_plugins()
    if root is None:
        raise CannotLoad(f"{sys.executable} has neither Hermes nor such an entry point; set `python` to one that has")
    if (root / name / "__init__.py").is_file():
        return name, root / name
    keys = sorted(f"{it.name}/{name}" for it in root.iterdir() if (it / name / "__init__.py").is_file())
    if not keys:
        raise CannotLoad(
            f"it is neither an entry point in {ENTRY_POINTS} nor bundled with Hermes; "
            f"install it for {sys.executable}, or write ./{name} if it is a folder"
        )
    if len(keys) > 1:
        raise CannotLoad(f"Hermes bundles several of that name; write one of {', '.join(keys)}")
    return keys[0], root / keys[0]


def _bundled_plugins() -> Path | None:
    if moved := os.environ.get("HERMES_BUNDLED_PLUGINS"):
        return Path(moved)
    hermes = importlib.util.find_spec("hermes_cli")
    return Path(hermes.origin).resolve().parents[1] / "plugins" if hermes and hermes.origin else None
