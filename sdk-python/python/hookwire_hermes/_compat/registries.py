"""Puts tools, commands and skills into Hermes's tables, and takes them out again."""

import dataclasses
import functools
import importlib.util
import inspect
import re
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

from hookwire_hermes._compat.internals import find

# Hermes handles these tools before it looks at its registry.
RESERVED_TOOLS = ("tool_search", "tool_describe", "tool_call")
_TABLES = {
    "command": "_plugin_commands",
    "subcommand": "_cli_commands",
    "skill": "_plugin_skills",
}


def context_for(ctx: Any, *, name: str, key: str) -> Any:
    """Returns a `PluginContext` that acts for the plugin with this name and key."""
    manifest = dataclasses.replace(ctx.manifest, name=name, key=key, source="user")
    return type(ctx)(manifest, ctx._manager)


def is_built_in(kind: str, name: str) -> bool:
    """Returns whether Hermes itself has a provision of this kind and name."""
    if kind == "tool":
        # Hermes may load its plugins first, so its registry can still lack its tools.
        toolsets = (find("toolsets", "TOOLSETS") or {}).values()
        is_listed = any(name in toolset.get("tools", ()) for toolset in toolsets)
        return is_listed or name in RESERVED_TOOLS
    if kind == "command":
        resolve_command = find("hermes_cli.commands", "resolve_command")
        return resolve_command is not None and resolve_command(name) is not None
    return kind == "subcommand" and name in _built_in_subcommands()


def is_taken(ctx: Any, kind: str, name: str) -> bool:
    """Returns whether the profile of `ctx` has a provision of this kind and name."""
    if is_built_in(kind, name):
        return True
    if kind != "tool":
        return name in getattr(ctx._manager, _TABLES[kind])
    scope = getattr(ctx._manager, "scope_key", None)
    keywords = {} if scope is None else {"scope": scope}
    return find("tools.registry", "registry").get_entry(name, **keywords) is not None


def remover(ctx: Any, kind: str, name: str, handle: Any) -> Callable[[], object]:
    """Returns what undoes the call of `ctx.register_*` that returned `handle`."""
    if handle is not None:
        dispose: Callable[[], object] = handle.dispose
        return dispose
    # Earlier versions of Hermes return no handle.
    if kind == "tool":
        return lambda: find("tools.registry", "registry").deregister(name)
    return lambda: getattr(ctx._manager, _TABLES[kind]).pop(name, None)


def register_skill(
    ctx: Any, name: str, path: Path, description: str, frontmatter: object
) -> Any:
    """Registers a skill. Only later versions of Hermes take its `frontmatter`."""
    if "frontmatter" in inspect.signature(ctx.register_skill).parameters:
        return ctx.register_skill(name, path, description, frontmatter)
    return ctx.register_skill(name, path, description)


def around_plugin_loads(
    ctx: Any, around: Callable[[], AbstractContextManager[None]]
) -> None:
    """Has Hermes load each further plugin of the user's within `around()`."""
    manager = ctx._manager

    def load_plugin(manifest: Any) -> None:
        with nullcontext() if manifest.source == "bundled" else around():
            type(manager)._load_plugin(manager, manifest)

    manager._load_plugin = load_plugin


@functools.cache
def _built_in_subcommands() -> list[str]:
    """Reads the names from the source, as importing the module starts Hermes."""
    hermes = importlib.util.find_spec("hermes_cli")
    if hermes is None or hermes.origin is None:
        return []
    source = Path(hermes.origin).with_name("main.py").read_text(encoding="utf-8")
    listing = re.search(r"^_BUILTIN_SUBCOMMANDS\b[^{]*\{([^}]*)", source, re.MULTILINE)
    return re.findall(r'"([\w-]+)"', listing[1]) if listing else []
