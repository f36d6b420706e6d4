"""Finds out what a loaded plugin will ask of Hermes, for `hookwire hermes import`.

Some plugins reach into Hermes's live state, which a sidecar has no part in. Such a
plugin would load and report good health, and yet do nothing, so it has to stay in
Hermes (promise P10). What it does at a later call shows only in its source.
"""

import ast
import dis
import importlib.util
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType

from hookwire_hermes._compat import registries
from hookwire_host._context import PluginContext

MAX_FILES = 2000
CALLBACKS = ("dispatch_tool", "llm", "inject_message")
# The members of `ctx` and of Hermes's modules that need Hermes's own process.
LIVE_MEMBERS = (
    "_cli_ref",
    "call_mcp",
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
    """What one plugin's code refers to. `source` is its folder, or its one file."""

    def __init__(self, plugin: PluginContext, source: Path) -> None:
        self._plugin = plugin
        self._source = source
        self._members: set[str] = set()
        self._imports: set[str] = set()
        for node in _nodes_in(source):
            self._note(node)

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
        match node:
            case ast.Attribute(attr=name):
                self._members.add(name)
            case ast.Call(ast.Name("getattr"), [_, ast.Constant(str(name)), *_]):
                self._members.add(name)
            case ast.Call(
                ast.Attribute(attr="import_module"), [ast.Constant(str(name))]
            ):
                self._imports.add(name)
            case ast.Import(aliases):
                self._imports.update(alias.name for alias in aliases)
            case ast.ImportFrom(str(module), aliases, 0):
                self._members.update(alias.name for alias in aliases)
                self._imports.update(f"{module}.{alias.name}" for alias in aliases)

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

    def _is_own(self, file: str) -> bool:
        return Path(file).is_relative_to(self._source)


def _nodes_in(source: Path) -> Iterator[ast.AST]:
    files = (
        file for file in source.rglob("*.py") if _is_code(file.relative_to(source))
    )
    for file in itertools.islice([source] if source.is_file() else files, MAX_FILES):
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError, OSError):
            # The plugin cannot import such a file either.
            continue
        yield from ast.walk(tree)


def _is_code(file: Path) -> bool:
    """Returns False for a plugin's tests, examples and environments."""
    others = ("test", "conftest", "example", ".", "venv", "node_modules")
    return not any(part.startswith(others) for part in file.parts)
