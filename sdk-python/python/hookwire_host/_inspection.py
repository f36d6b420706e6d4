"""Finds out what a loaded plugin will ask of Hermes, for `hookwire hermes import`.

Some plugins reach into Hermes's live state, which a sidecar has no part in. Such a
plugin would load and report good health, and yet do nothing, so it has to stay in
Hermes (promise P10). What it does at a later call shows only in its source.
"""

import ast
import dis
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType

from hookwire_hermes._compat import registries
from hookwire_host._context import PluginContext

CALLBACKS = ("dispatch_tool", "llm", "inject_message")
# The members of `ctx` and of Hermes's modules that need Hermes's own process.
LIVE_MEMBERS = (
    "_cli_ref",
    "call_mcp",
    "ctx.emit",
    "current_cron_execution",
    "get_plugin_manager",
    "has_plugin",
    "iter_hook_callbacks",
    "platform_actions",
    "subagent_lifecycle",
)
# The modules and objects whose state is that of the process that imports them.
LIVE_IMPORTS = (
    "gateway.run",
    "gateway.session_context",
    "model_tools",
    "tools.approval",
    "tools.process_registry",
    "tools.registry.registry",
    "tools.terminal_tool",
)
# The arguments of `pre_gateway_dispatch` that cannot leave Hermes's process.
LIVE_ARGUMENTS = ("gateway", "session_store")
HERMES_PACKAGES = ("agent", "cli", "gateway", "hermes_cli", "run_agent", "tools")


class Inspection:
    """What one plugin's code refers to. `sources` are its folders and files."""

    def __init__(self, plugin: PluginContext, sources: list[Path]) -> None:
        self._plugin = plugin
        self._sources = sources
        self._members: set[str] = set()
        self._imports: set[str] = set()
        self._read_code()

    def callbacks(self) -> list[str]:
        """Returns the kinds of callback that the plugin may make."""
        return [kind for kind in CALLBACKS if kind in self._members]

    def obstacles(self) -> list[str]:
        """Returns the reasons why the plugin would not work in a sidecar."""
        used = [name for name in LIVE_MEMBERS if name in self._members]
        for live in LIVE_IMPORTS:
            if any(f"{name}.".startswith(f"{live}.") for name in self._imports):
                used.append(live)
        used += self._live_arguments()
        obstacles = []
        if used:
            names = ", ".join(f"`{name}`" for name in used)
            obstacles.append(f"it uses the state of Hermes's own process: {names}")
        if importlib.util.find_spec("hermes_cli"):
            obstacles += [f"it replaces Hermes's `{name}`" for name in self._patched()]
            for kind, name in self._plugin.provisions.handlers:
                if kind == "tool" and registries.is_built_in(kind, name):
                    obstacles.append(f"it replaces Hermes's tool `{name}`")
        return obstacles

    def _note(self, node: ast.AST) -> None:
        self._imports.update(_imported_by(node))
        match node:
            # Too many other objects have an `emit` for that name alone to count.
            case ast.Attribute(ast.Name(owner) | ast.Attribute(attr=owner), "emit"):
                if owner.lower().endswith(("ctx", "context")):
                    self._members.add("ctx.emit")
            case ast.Attribute(attr=name) | ast.alias(name):
                self._members.add(name)
            case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), *_]):
                self._members.add(name)

    def _live_arguments(self) -> list[str]:
        """Returns those of `LIVE_ARGUMENTS` that a callback reads."""
        read = set()
        for callback in self._plugin.callbacks.get("pre_gateway_dispatch", ()):
            code = getattr(callback.function, "__code__", None)
            for step in dis.get_instructions(code) if code else ():
                if "LOAD" in step.opname and "ATTR" not in step.opname:
                    read.update(step.argrepr.replace("'", "").split(", "))
        return [name for name in LIVE_ARGUMENTS if name in read]

    def _patched(self) -> Iterator[str]:
        """Yields each function of Hermes's that the plugin has replaced."""
        for module_name, module in list(sys.modules.items()):
            if module_name.partition(".")[0] not in HERMES_PACKAGES:
                continue
            members = list(getattr(module, "__dict__", {}).items())
            for name, value in members.copy():
                if isinstance(value, type) and value.__module__ == module_name:
                    members += [
                        (f"{name}.{key}", it) for key, it in vars(value).items()
                    ]
            for name, value in members:
                is_function = isinstance(value, FunctionType)
                if is_function and self._is_own(value.__code__.co_filename):
                    yield f"{module_name}.{name}"

    def _is_own(self, file: str | Path) -> bool:
        return any(Path(file).is_relative_to(source) for source in self._sources)

    def _read_code(self) -> None:
        """Notes the plugin's modules that are loaded, and those that they may import.

        A package's other files, such as its tests, say nothing about the plugin.
        """
        modules = list(sys.modules.values())
        files = [getattr(module, "__dict__", {}).get("__file__") for module in modules]
        unread = [Path(file) for file in files if isinstance(file, str)]
        read = set()
        while unread:
            file = unread.pop()
            if file not in read and self._is_own(file):
                read.add(file)
                for node in _nodes_in(file):
                    self._note(node)
                    unread += self._files_imported_by(node, file)

    def _files_imported_by(self, node: ast.AST, file: Path) -> Iterator[Path]:
        # A folder plugin may put its own folder on the path.
        folders = [*self._sources, *(source.parent for source in self._sources)]
        for name in _imported_by(node):
            level = len(name) - len(name.lstrip("."))
            for folder in file.parents[level - 1 : level] if level else folders:
                for part in filter(None, name.split(".")):
                    yield from (folder / f"{part}.py", folder / part / "__init__.py")
                    folder /= part


def _imported_by(node: ast.AST) -> list[str]:
    """Returns the dotted names that a node imports. A relative one starts with dots."""
    match node:
        case ast.Import(aliases):
            return [alias.name for alias in aliases]
        case ast.ImportFrom(module, aliases, level):
            prefix = "." * level + (f"{module}." if module else "")
            return [prefix + alias.name for alias in aliases]
        case ast.Call(
            ast.Attribute(attr="import_module") | ast.Name("import_module"),
            [ast.Constant(str(name)), *_],
        ):
            return [name]
    return []


def _nodes_in(file: Path) -> Iterator[ast.AST]:
    try:
        return ast.walk(ast.parse(file.read_bytes()))
    except (SyntaxError, ValueError, OSError):
        # The file is not Python's source, or does not exist.
        return iter(())
