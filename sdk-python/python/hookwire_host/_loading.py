"""Finds a plugin, imports it as Hermes would, and calls its `register` function.

The target, which is the value of `hermes_plugin:`, is tried as each of these in turn:

1. the absolute path of a folder;
2. the name of an entry point;
3. the name of a plugin that is bundled with Hermes;
4. the name of a folder in the profile's `plugins/`.
"""

import importlib.metadata
import importlib.util
import os
import sys
from collections.abc import Collection
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import NamedTuple

from hookwire_host._callback import await_if_needed
from hookwire_host._context import PluginContext, plugin_id
from hookwire_host._errors import LoadError
from hookwire_host._manifest import Manifest
from hookwire_host._settings import hermes_home
from hookwire_host._surroundings import Surroundings

ENTRY_POINT_GROUP = "hermes_agent.plugins"
# Hermes imports each folder plugin as a subpackage of this package.
PARENT_PACKAGE = "hermes_plugins"


class _ImportedPlugin(NamedTuple):
    manifest: Manifest
    entry: object
    """The plugin's module, or its `register` function if an entry point names that."""
    sources: list[Path]
    """The folder with the plugin's code, or its one file."""


def load(
    target: str, ignore: Collection[str], surroundings: Surroundings
) -> tuple[PluginContext, list[Path]]:
    """Loads a plugin. Returns the context that holds what it registered, and its code.

    Raises `LoadError`, or whatever the plugin's own code raises.
    """
    plugin = _import_plugin(target)
    register = getattr(plugin.entry, "register", plugin.entry)
    if not callable(register):
        raise LoadError(
            "it has no `register(ctx)` function; "
            "check that `hermes_plugin` names a Hermes plugin"
        )
    context = PluginContext(plugin.manifest, ignore, surroundings)
    try:
        await_if_needed(register(context))
    finally:
        # If the plugin has unsupported middleware, that error replaces any other.
        context.close_registration()
    # A plugin's folder may hold no more than an import from an installed package.
    return context, [*plugin.sources, *_source_of(getattr(register, "__module__", ""))]


def _source_of(module: str) -> list[Path]:
    """Returns the folder of a module's top-level package, or else the module's file."""
    # A namespace package has no file, and its folders hold other people's code too.
    for name in (module.partition(".")[0], module):
        file = getattr(sys.modules.get(name), "__file__", None)
        if file is not None:
            return [Path(file).parent if Path(file).stem == "__init__" else Path(file)]
    return []


def _import_plugin(target: str) -> _ImportedPlugin:
    if target.startswith("/"):
        folder = Path(target)
        return _import_folder(folder, key=folder.name, source="user")

    entry_points = list(
        importlib.metadata.entry_points(group=ENTRY_POINT_GROUP, name=target)
    )
    if entry_points:
        return _import_entry_point(entry_points[0])

    try:
        key, folder = _find_bundled(target)
    except LoadError:
        # Later versions of Hermes install some plugins that they once bundled, such as
        # Langfuse, into the profile.
        folder = hermes_home() / "plugins" / Path(target).name
        if not _is_package(folder):
            raise
        return _import_folder(folder, key=folder.name, source="user")
    return _import_folder(folder, key=key, source="bundled")


def _import_entry_point(entry_point: importlib.metadata.EntryPoint) -> _ImportedPlugin:
    if entry_point.module == "hookwire_hermes":
        raise LoadError(
            "it is hookwire's own bridge, which belongs in Hermes; "
            "take it out of hookwire.yaml"
        )
    entry = entry_point.load()
    manifest = Manifest(
        name=entry_point.name,
        key=entry_point.name,
        source="entrypoint",
        path=entry_point.value,
    )
    # Only a package has a `__path__`, and so a folder that may hold a plugin.yaml.
    for folder in getattr(sys.modules[entry_point.module], "__path__", ()):
        manifest = manifest.merged_with_file_in(Path(folder))
    return _ImportedPlugin(manifest, entry, _source_of(entry_point.module))


def _import_folder(folder: Path, *, key: str, source: str) -> _ImportedPlugin:
    manifest = Manifest(name=folder.name, key=key, source=source, path=str(folder))
    manifest = manifest.merged_with_file_in(folder)
    # A plugin may import its own modules by their full names, so the package must have
    # the name that Hermes would give it.
    module_name = _module_name(plugin_id(manifest))
    init_file = folder / "__init__.py"
    spec = importlib.util.spec_from_file_location(
        module_name, init_file, submodule_search_locations=[str(folder)]
    )
    if not init_file.is_file() or spec is None or spec.loader is None:
        raise LoadError(
            f"there is no {init_file}; "
            "set `hermes_plugin` to the folder that holds the plugin's __init__.py"
        )

    # Both packages must be in `sys.modules` before the plugin's code runs, or its
    # relative imports fail.
    parent_spec = ModuleSpec(PARENT_PACKAGE, None, is_package=True)
    sys.modules[PARENT_PACKAGE] = importlib.util.module_from_spec(parent_spec)
    module = importlib.util.module_from_spec(spec)
    sys.modules[module_name] = module
    # A plugin that was written for a sidecar may go by its folder's name.
    sys.modules[_module_name(key)] = module
    spec.loader.exec_module(module)
    return _ImportedPlugin(manifest, module, [folder])


def _module_name(key: str) -> str:
    subpackage = key.replace("/", "__").replace("-", "_").replace(".", "_")
    return f"{PARENT_PACKAGE}.{subpackage}"


def _find_bundled(name: str) -> tuple[str, Path]:
    """Returns the key and the folder of a plugin that is bundled with Hermes.

    A plugin in a category, such as `observability/langfuse`, may be named without the
    category if that is unambiguous.
    """
    root = _bundled_plugins_folder()
    if root is None:
        raise LoadError(
            f"{sys.executable} has neither Hermes nor such an entry point; "
            "set `python` to one that has"
        )
    if _is_package(root / name):
        return name, root / name

    keys = []
    for category in root.iterdir():
        if _is_package(category / name):
            keys.append(f"{category.name}/{name}")
    if not keys:
        raise LoadError(
            f"it is neither an entry point in {ENTRY_POINT_GROUP} nor bundled with "
            f"Hermes; install it for {sys.executable}, or write ./{name} if it is a "
            "folder"
        )
    if len(keys) > 1:
        choices = ", ".join(sorted(keys))
        raise LoadError(f"Hermes bundles several of that name; write one of {choices}")
    return keys[0], root / keys[0]


def _bundled_plugins_folder() -> Path | None:
    """Returns None if this interpreter has no Hermes."""
    override = os.environ.get("HERMES_BUNDLED_PLUGINS")
    if override:
        return Path(override)
    hermes = importlib.util.find_spec("hermes_cli")
    if hermes is None or not hermes.origin:
        return None
    hermes_cli_folder = Path(hermes.origin).resolve().parent
    return hermes_cli_folder.parent / "plugins"


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()
