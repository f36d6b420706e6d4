"""The `ctx` that a plugin's `register` is given."""

import asyncio
import atexit
import functools
import os
from collections.abc import Callable, Collection, Coroutine
from pathlib import Path
from typing import Any, NoReturn

from hookwire_host import _settings
from hookwire_host._arguments import LeftInHermes
from hookwire_host._callback import Callback
from hookwire_host._errors import CannotLoad, NotInSidecar
from hookwire_host._manifest import Manifest

REQUEST_MIDDLEWARE = ("tool_request", "llm_request")


class PluginContext:
    """Its methods and their parameters bear Hermes's names, as plugins pass arguments by keyword too."""

    def __init__(self, manifest: Manifest, ignore: Collection[str]) -> None:
        self.manifest = manifest
        self.profile_name = os.environ.get("HOOKWIRE_PROFILE", "default")
        self.plugin_id = _plugin_id(manifest)
        self.llm = LeftInHermes("ctx.llm")
        self.platform_actions = LeftInHermes("ctx.platform_actions")
        self.subagent_lifecycle = LeftInHermes("ctx.subagent_lifecycle")
        self.call_mcp = LeftInHermes("ctx.call_mcp")
        self.current_cron_execution = LeftInHermes("ctx.current_cron_execution")
        self.callbacks: dict[str, list[Callback]] = {}
        self._ignore = ignore
        self._ignored: set[str] = set()
        self._wrappers: set[str] = set()
        self._is_registering = True

    def register_hook(self, hook_name: str, callback: Callable[..., object]) -> None:
        if hook_name in self._ignore:
            self._ignored.add(f"hook {hook_name}")
        elif not self._is_registering:
            raise NotInSidecar(f"registering {hook_name} after `register` has returned")
        elif not isinstance(hook_name, str):
            raise TypeError("a hook's name must be a string")
        else:
            self.callbacks.setdefault(hook_name, []).append(Callback(hook_name, callback))

    def register_middleware(self, kind: str, callback: Callable[..., object]) -> None:
        if kind in self._ignore:
            self._ignored.add(f"middleware {kind}")
        elif kind in REQUEST_MIDDLEWARE or not self._is_registering:
            self.register_hook(kind, callback)
        else:
            # Refused once `register` is over, where the plugin cannot catch the refusal.
            self._wrappers.add(kind)

    def __getattr__(self, method: str) -> Callable[..., None]:
        """Accepts and ignores every other `register_*`, those of later versions of Hermes included."""
        if not method.startswith("register_"):
            raise AttributeError(f"a plugin's context has no `{method}` in a sidecar")
        kind = method.removeprefix("register_")

        def ignore(*args: object, **kwargs: object) -> None:
            subject = kwargs.get("name") or next(iter([*args, *kwargs.values()]), None)
            name = subject if isinstance(subject, str) else type(subject).__name__
            if self._is_registering:
                self._ignored.add(f"command /{name.lstrip('/')}" if kind == "command" else f"{kind} {name}")

        return ignore

    def get_config(self, key: str, default: Any = None) -> Any:
        """A setting from Hermes's `plugins.entries.ID.settings`, or else from the older `config` beside it."""
        for section in ("settings", "config"):
            value = _settings.lookup("entries", self.plugin_id, section, *key.split("."))
            if value is not _settings.MISSING:
                return value
        return default

    def set_config(self, key: str, value: Any) -> None:
        save = _settings.from_hermes("hermes_cli.plugins_state", "save_plugin_setting", "ctx.set_config")
        save(self.plugin_id, tuple(key.split(".")), value)

    @functools.cached_property
    def state(self) -> Any:
        return _settings.from_hermes("hermes_cli.plugins_state", "PluginState", "ctx.state")(self.plugin_id)

    def has_capability(self, capability: str) -> bool:
        module = "hermes_cli.plugin_capabilities"
        is_granted = _settings.from_hermes(module, "plugin_capability_granted", "ctx.has_capability")
        return bool(is_granted(self.plugin_id, capability))

    def has_plugin(self, plugin_id: str) -> bool:
        """A sidecar holds one plugin, so no other is there to be called."""
        return plugin_id in (self.plugin_id, self.manifest.name)

    def on_unload(self, callback: Callable[[], None]) -> None:
        atexit.register(callback)

    def spawn_task(self, coro: Coroutine[Any, Any, Any], *, name: str | None = None) -> asyncio.Task[Any]:
        return asyncio.get_running_loop().create_task(coro, name=name)

    def emit(self, event: str, payload: dict[str, Any] | None = None) -> int:
        """Returns how many plugins hear the event. Those in Hermes's process cannot."""
        return 0

    def subscribe(self, event: str, callback: Callable[..., object]) -> None:
        self._ignored.add(f"subscription {event}")

    def dispatch_tool(self, *_: object, **__: object) -> NoReturn:
        raise NotInSidecar("ctx.dispatch_tool")

    def inject_message(self, *_: object, **__: object) -> NoReturn:
        raise NotInSidecar("ctx.inject_message")

    def close_registration(self) -> None:
        self._is_registering = False
        if wrappers := ", ".join(sorted(self._wrappers)):
            raise CannotLoad(
                f"it registers {wrappers} middleware, which cannot run in a sidecar and may be a gate; "
                f"leave it in Hermes, or add `ignore: [{wrappers}]` to run it without"
            )

    def registration(self) -> tuple[list[str], list[str]]:
        """The hooks that it registered, and what is ignored."""
        return list(self.callbacks), sorted(self._ignored)


def _plugin_id(manifest: Manifest) -> str:
    """As in Hermes: `category/folder` for a plugin in a category, and otherwise the name in its manifest."""
    folder = Path(manifest.path)
    if manifest.source == "user" and folder.parent.parent == _settings.hermes_home() / "plugins":
        return f"{folder.parent.name}/{folder.name}"
    return manifest.key if "/" in manifest.key or manifest.source == "entrypoint" else manifest.name
